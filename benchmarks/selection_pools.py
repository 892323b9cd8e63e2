"""Made-up pools of models for the selection benchmark."""

import numpy as np


def pool(seed: int, models: int, rows: int, classes: int, *, soft: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Predictions and outcomes. Rows differ in ease, and models err together, most of all within a family.

    The seed also decides how skilled the models are, how much they differ, and how alike their errors are.
    """
    rng = np.random.default_rng(seed)
    outcomes = rng.integers(classes, size=rows)
    skills = rng.uniform(1.5, 3.5) * np.exp(rng.uniform(0.1, 0.5) * rng.normal(size=models))
    ease = rng.gamma(3, 1 / 3, size=rows)
    common = rng.uniform(0.5, 1.2) * rng.standard_normal((rows, classes), np.float32)
    families = rng.uniform(0.3, 0.8) * rng.standard_normal((max(models // 5, 1), rows, classes), np.float32)
    own, predictions = rng.uniform(0.3, 0.8), []
    for model, skill in enumerate(skills):
        logits = common + families[model % len(families)] + own * rng.standard_normal((rows, classes), np.float32)
        logits[np.arange(rows), outcomes] += skill * ease
        if soft:
            odds = np.exp(2 * (logits - logits.max(axis=1, keepdims=True)))
            predictions.append(odds / odds.sum(axis=1, keepdims=True))
        else:
            predictions.append(logits.argmax(axis=1))
    return np.array(predictions), outcomes


def equal_pool(seed: int, models: int = 90, rows: int = 2000) -> tuple[np.ndarray, np.ndarray]:
    """Models that are each right on exactly 80% of the rows, so that a leader only ever leads by luck."""
    rng = np.random.default_rng(seed)
    outcomes = rng.integers(2, size=rows)
    return np.array([outcomes ^ (rng.permutation(rows) < rows // 5) for _ in range(models)]), outcomes
