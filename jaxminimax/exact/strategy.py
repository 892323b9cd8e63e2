"""A strategy as a table over the histories that the player can tell apart, and its exact worst case."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

# A round is named by how many ways a history can go on. A history's index has these counts as its radices, round 0
# first. A chosen round's digit is the outcome, or SKIPPED.
HIDDEN, OBSERVED, CHOSEN = 1, 2, 3
SKIPPED = 2
_AGREES = {HIDDEN: [[1.0], [1.0]], OBSERVED: [[1.0, 0], [0, 1]], CHOSEN: [[1.0, 0, 1], [0, 1, 1]]}


class Strategy(NamedTuple):
    """For each round, its kind, and the prediction and the chance of a query after each history."""

    branches: tuple[int, ...]
    predictions: list[np.ndarray]
    chances: list[np.ndarray]


def agreements(branches: tuple[int, ...]) -> list[Any]:
    """For each round, the sparse 0/1 matrix of which histories (columns) each run of earlier outcomes allows."""
    from scipy import sparse

    matrices = [sparse.csr_array([[1.0]])]
    for kind in branches[:-1]:
        matrices.append(sparse.kron(matrices[-1], sparse.csr_array(_AGREES[kind]), format="csr"))
    return matrices


def reaches(strategy: Strategy) -> list[np.ndarray]:
    """For each round, the chance of each history, given outcomes that agree with it."""
    found = [np.ones(1)]
    for kind, chance in zip(strategy.branches[:-1], strategy.chances, strict=False):
        shares = np.stack([chance, chance, 1 - chance], axis=1) if kind == CHOSEN else np.ones((1, kind))
        found.append((found[-1][:, None] * shares).ravel())
    return found


def expected_losses(strategy: Strategy, cost: float) -> Float[np.ndarray, " sequences"]:
    """The strategy's expected loss plus label costs on each outcome sequence."""
    totals = np.zeros(1)
    rounds = zip(agreements(strategy.branches), reaches(strategy), strategy.predictions, strategy.chances, strict=True)
    for agrees, reach, prediction, chance in rounds:
        paid, mean = totals + cost * (agrees @ (reach * chance)), agrees @ (reach * prediction)
        totals = np.stack([paid + mean, paid + 1 - mean], axis=1).ravel()
    return totals
