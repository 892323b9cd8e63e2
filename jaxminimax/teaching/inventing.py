"""Lessons of invented points, for models that can be called.

Bisect between two points that the target labels differently. A rival that gives both ends one label is wrong on one of
them, so as the ends close in on the target's boundary they rule out every rival whose boundary passes elsewhere.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput
from jaxminimax.teaching import receiver
from jaxminimax.teaching.covers import covers_needed
from jaxminimax.teaching.sender import Lesson, teach

Model = Callable[[np.ndarray], ArrayInput]
_MOST_HALVINGS, _MOST_CHECKS = 60, 8


def invent(
    models: Sequence[Model],
    target: int,
    pool: ArrayInput,
    *,
    pairs: int = 16,
    min_distance: float = 0.0,
    rounding: Callable[[np.ndarray], ArrayInput] | None = None,
    **options: Any,
) -> Lesson:
    """Teach a model with points on both sides of its decision boundary. Two are usually enough.

    The lesson is checked by calling every model on it. A model that agrees with the target on every point tried counts
    as a copy, and is marked in the lesson's `acceptable`.

    Args:
        models: N functions, in JAX or not, from (n, d) points to (n,) classes, or to (n, K) scores of the classes.
        target: the index of the model to teach.
        pool: (T, d) points to start from. Invented points have their dtype, so integers stay integers.
        pairs: how many pairs of points to bisect. Models that share parts of a boundary, as trees do, need more.
        min_distance: the least Euclidean distance to which a pair is closed.
        rounding: rounds a batch of points as the receiver will.
        **options: keywords of `teach`. A tolerance counts errors on the pool, and the lesson never lies.

    Returns:
        A lesson whose `points` have shape (length, d). Its lower bound holds for any points at all.

    Example:
        >>> models = [lambda points, cut=cut: points[:, 0] > cut for cut in (0.3, 0.4, 0.45)]
        >>> jm.teaching.invent(models, 1, [[0.0], [1.0]]).points.tolist()
        [[0.375], [0.4375]]
    """
    receiver.require_concrete("invent", "call it on concrete points", target, pool)
    if callable(models) or not all(map(callable, models := list(models))):
        raise ValueError("models is not a list of functions: give one for each model, or pass a table to teach.")
    target, points = receiver.as_target(target, len(models)), np.asarray(checks.numeric("pool", pool))
    if points.ndim < 2 or not points.size:
        raise ValueError(f"pool has shape {points.shape}: give (T, d) points, such as pool[:, None] for numbers.")
    checks.reject_first("pool", points, ~np.isfinite(points), "give finite numbers")
    pairs, distance = checks.as_count("pairs", pairs), float(checks.as_nonnegative("min_distance", min_distance))
    need = covers_needed(options.get("slack", 0), options.get("flips", 0), len(models))

    def predict(batch: np.ndarray, chosen: Sequence[int] = range(len(models))) -> np.ndarray:
        return np.stack([_classes(f"models[{index}]", models[index](batch.copy()), len(batch)) for index in chosen])

    def rounded(batch: np.ndarray) -> np.ndarray:
        return np.asarray(batch if rounding is None else rounding(batch)).astype(points.dtype)

    size = len(points)
    points, ends = _bisect(lambda batch: predict(batch, [target])[0], rounded(points), pairs, distance, rounded)
    outcomes, tolerance = options.pop("outcomes", None), options.pop("tolerance", None)
    predictions = predict(points)
    classes = np.unique(predictions) if outcomes is None else np.union1d(predictions, outcomes)
    table = classes.searchsorted(predictions).astype(np.int32)
    if tolerance is not None or outcomes is not None:
        truth = None if outcomes is None else classes.searchsorted(outcomes)
        table[receiver.acceptable_rows(table[:, :size], target, tolerance, truth, len(classes))] = table[target]

    for _ in range(_MOST_CHECKS):
        lesson, columns = _shortest(table, target, size, ends, options)
        if len(columns):
            # Next to a boundary, rounding may depend on the batch that a point comes in.
            unsteady = (predict(points[columns]) != predictions[:, columns]).any(axis=0)
            if unsteady.any():
                table[:, columns[unsteady]] = 0
                continue
        bound = need if len(columns) else 0
        return replace(lesson, points=points[columns], labels=predictions[target, columns], lower_bound=bound)
    raise ValueError("models give other classes when they are called again: fix their seeds, or raise min_distance.")


def _classes(name: str, output: ArrayInput, count: int) -> np.ndarray:
    values = np.asarray(output)
    if values.ndim not in (1, 2) or len(values) != count or values.shape[1:] == (1,):
        raise ValueError(f"{name} gave shape {values.shape} for {count} points: return (n,) classes or (n, K) scores.")
    if values.dtype.kind == "f":
        bad = np.isnan(values) if values.ndim == 2 else values != values.round()
        checks.reject_first(f"the output of {name}", values, bad, "return classes, or a score for each class")
    return values.argmax(axis=1) if values.ndim == 2 else values


def _bisect(label: Model, pool: np.ndarray, pairs: int, distance: float, rounded: Model) -> tuple[np.ndarray, ...]:
    """Give the pool followed by the midpoints, and the (halvings + 1, 2, pairs) indices of the pairs' ends."""
    labels = label(pool)
    firsts = np.unique(np.linspace(0, len(pool) - 1, pairs).astype(int))
    # Each one's partner is the next point with another label, or itself if there is none.
    seconds = (firsts + [np.roll(labels != labels[first], -first).argmax() for first in firsts]) % len(pool)
    points, ends, pair = [pool], [np.array([firsts, seconds])], pool[[firsts, seconds]]
    for _ in range(_MOST_HALVINGS):
        middles = rounded(pair.mean(axis=0, dtype=float))
        halves = np.linalg.norm((pair.astype(float) - middles).reshape(2, len(firsts), -1), axis=2).min(axis=0)
        if not (moving := (halves > 0) & (halves >= distance)).any():
            break
        is_like_first = label(middles) == labels[firsts]
        replaced = moving & np.array([is_like_first, ~is_like_first])
        pair[replaced] = np.array([middles, middles])[replaced]
        ends.append(np.where(replaced, sum(map(len, points)) + np.arange(len(firsts)), ends[-1]))
        points.append(middles)
    return np.concatenate(points), np.array(ends)


def _shortest(table: np.ndarray, target: int, size: int, ends: np.ndarray, options: dict) -> tuple[Lesson, np.ndarray]:
    """Teach with every useful point, and with the best pair alone. Give the shorter lesson and its columns."""
    differs = table != table[target]
    covered = differs[:, ends].any(axis=2).sum(axis=0)
    # A pair is closed no further than it needs to be, which keeps its points clear of rounding.
    depths = covered.argmax(axis=0)
    useful = np.arange(len(ends))[:, None] <= depths
    choices = [np.union1d(np.arange(size), ends.swapaxes(1, 2)[useful])]
    if len(complete := np.argwhere(covered >= differs[:, choices[0]].any(axis=1).sum())):
        choices.append(ends[complete[0, 0], :, complete[0, 1]])
    lessons = [(teach(table[:, columns], target, **options), columns) for columns in choices]
    lesson, columns = min(lessons, key=lambda each: len(each[0]))
    return lesson, columns[lesson.points]
