"""Textbook classes, as (N, T) arrays of bools. `empty=True` appends the empty set as the last row."""

from collections.abc import Callable
from functools import reduce

import numpy as np
from jaxtyping import Bool

from jaxminimax._checks import as_count

__all__ = ["intervals", "monomials", "singletons", "thresholds", "warmuth"]

_MOST_ENTRIES = 2**30
_Class = Bool[np.ndarray, "hypotheses points"]


def _checked(name: str, value: int, entries: Callable[[int], int]) -> int:
    if entries(value := as_count(name, value)) > _MOST_ENTRIES:
        raise ValueError(f"{name} is {value}, above the limit of {_MOST_ENTRIES:,} entries in a class: give fewer.")
    return value


def _with_empty(table: _Class, empty: bool) -> _Class:
    return np.pad(table, [(0, 1), (0, 0)]) if empty else table


def singletons(points: int, *, empty: bool = False) -> _Class:
    """Build the class whose row i is 1 on point i alone. The empty set among these is the teacher's worst case.

    Args:
        points: T, the number of points.
        empty: append the empty set as the last row.

    Returns:
        (T, T) bools, with one more row if `empty`.

    Example:
        >>> jm.teaching.classes.singletons(2, empty=True).astype(int).tolist()
        [[1, 0], [0, 1], [0, 0]]
    """
    points = _checked("points", points, lambda n: n**2)
    return _with_empty(np.eye(points, dtype=bool), empty)


def thresholds(points: int) -> _Class:
    """Build the class whose row i, for i from 0 to `points`, is 1 from point i on.

    Args:
        points: T, the number of points.

    Returns:
        (T + 1, T) bools.

    Example:
        >>> jm.teaching.classes.thresholds(2).astype(int).tolist()
        [[1, 1], [0, 1], [0, 0]]
    """
    points = _checked("points", points, lambda n: n * (n + 1))
    return np.arange(points) >= np.arange(points + 1)[:, None]


def intervals(points: int, *, empty: bool = False) -> _Class:
    """Build every nonempty run of ones, ordered by its first point and then by its last.

    Args:
        points: T, the number of points.
        empty: append the empty set as the last row.

    Returns:
        (T(T + 1)/2, T) bools, with one more row if `empty`.

    Example:
        >>> jm.teaching.classes.intervals(2).astype(int).tolist()
        [[1, 0], [1, 1], [0, 1]]
    """
    points = _checked("points", points, lambda n: n**2 * (n + 1) // 2)
    (first, last), pool = np.triu_indices(points), np.arange(points)
    return _with_empty((first[:, None] <= pool) & (pool <= last[:, None]), empty)


def monomials(variables: int, *, monotone: bool = False, empty: bool = False) -> _Class:
    """Build conjunctions over the 2^variables assignments. Bit v of a point's index is the value of variable v.

    Digit v of a row's index, in base 3, leaves variable v out (0), asks for it (1) or asks for its negation
    (2). `monotone` drops the negations, and the base is then 2.

    Args:
        variables: n, the number of variables.
        monotone: leave out the negations.
        empty: append the empty set as the last row.

    Returns:
        (3ⁿ, 2ⁿ) bools, or (2ⁿ, 2ⁿ) if `monotone`, with one more row if `empty`.

    Example:
        >>> jm.teaching.classes.monomials(1).astype(int).tolist()
        [[1, 1], [0, 1], [1, 0]]
    """
    literals = np.array([[1, 1], [0, 1], [1, 0]], bool)[: 2 if monotone else 3]
    variables = _checked("variables", variables, lambda n: literals.size ** min(n, 64))
    return _with_empty(reduce(np.kron, [literals] * variables), empty)


def warmuth() -> _Class:
    """Build Warmuth's 10 hypotheses on 5 points, whose recursive teaching dimension exceeds their VC dimension.

    Returns:
        (10, 5) bools.

    Example:
        >>> jm.teaching.classes.warmuth()[:2].astype(int).tolist()
        [[1, 0, 0, 0, 1], [1, 1, 0, 0, 0]]
    """
    patterns = np.array([[1, 0, 0, 0, 1], [1, 0, 1, 0, 1]], bool)
    return np.array([np.roll(pattern, shift) for pattern in patterns for shift in range(5)])
