"""Four exact dimensions of a class. The searches hold sets of hypotheses as the bits of an int."""

import itertools
import math
from collections.abc import Callable
from functools import cache, partial

import numpy as np
from jaxtyping import Bool

from jaxminimax._checks import ArrayInput, as_count, check_binary
from jaxminimax.teaching.program import distinct_rows
from jaxminimax.teaching.receiver import as_hypotheses, require_concrete
from jaxminimax.teaching.sender import teach

_MOST_ENTRIES = 12_000
_LONGEST_SEARCHED = 9
_Class = Bool[np.ndarray, "hypotheses points"]


def _reduced(hypotheses: ArrayInput, limit: int, alternative: str) -> _Class:
    """Keep one of each row, and one point for each way of splitting the rows. No dimension changes."""
    require_concrete("A dimension", "call it on a concrete class", hypotheses)
    table, limit = np.asarray(as_hypotheses(hypotheses)), as_count("limit", limit)
    check_binary("hypotheses", table)
    table = table.astype(bool)
    rows = distinct_rows(table)
    size = f"{len(rows):,} distinct rows"
    if len(rows) * math.log2(len(rows)) <= limit:  # telling N rows apart takes log2 N points
        splits = table[rows] != table[0]
        splits = splits[:, distinct_rows(splits.T)]
        splits = splits[:, splits.any(axis=0)]
        if splits.size <= limit:
            return splits
        size += f" and {splits.shape[1]:,} distinct points"
    raise ValueError(
        f"hypotheses has {size}, and the exact search, which can take exponential time, has a limit of "
        f"{limit:,} for rows times points: raise limit=, or {alternative}."
    )


def _bitsets(table: Bool[np.ndarray, "sets members"]) -> list[int]:
    return [int.from_bytes(row.tobytes(), "little") for row in np.packbits(table, axis=1, bitorder="little")]


def vc_dimension(hypotheses: ArrayInput, *, limit: int = _MOST_ENTRIES) -> int:
    """Compute the size of the largest set of points that the class labels in every way.

    Args:
        hypotheses: (N, T) labels, 0 or 1, a row each.
        limit: the most distinct rows times distinct points, since the search is exponential at worst.

    Returns:
        The exact dimension.

    Example:
        >>> jm.teaching.vc_dimension(jm.teaching.classes.thresholds(8))
        1
    """
    table = _reduced(hypotheses, limit, "use the bound of log2 N")

    def shatters(cells: list[int], points: list[int], more: int) -> bool:
        """Test whether `more` of the points cut every cell in all 2^more ways."""
        least = 1 << (more - 1)
        for cell in sorted(cells, key=int.bit_count):
            most = cell.bit_count() - least
            points = [point for point in points if least <= (cell & point).bit_count() <= most]
            if len(points) < more:
                return False
        return more == 1 or any(
            shatters([part for cell in cells for part in (cell & point, cell & ~point)], points[i + 1 :], more - 1)
            for i, point in enumerate(points[: 1 - more])
        )

    return next(
        size for size in itertools.count() if not shatters([(1 << len(table)) - 1], _bitsets(table.T), size + 1)
    )


def littlestone_dimension(hypotheses: ArrayInput, *, limit: int = _MOST_ENTRIES) -> int:
    """Compute the most mistakes that an adversary who picks the points can force on any online learner.

    Args:
        hypotheses: (N, T) labels, 0 or 1, a row each.
        limit: as for `vc_dimension`.

    Returns:
        The exact dimension.

    Example:
        >>> jm.teaching.littlestone_dimension(jm.teaching.classes.thresholds(8))
        3
    """
    table = _reduced(hypotheses, limit, "use the bound of log2 N")
    points = _bitsets(table.T)

    @cache
    def forces(rows: int, mistakes: int) -> bool:
        if mistakes == 1:
            return rows.bit_count() > 1
        least = 1 << (mistakes - 1)  # the rows that each side of a point must keep
        even = (point for point in points if least <= (rows & point).bit_count() <= rows.bit_count() - least)
        return any(forces(rows & point, mistakes - 1) and forces(rows & ~point, mistakes - 1) for point in even)

    return next(mistakes for mistakes in itertools.count() if not forces((1 << len(table)) - 1, mistakes + 1))


def _teachable(table: _Class, target: int) -> Callable[[int, int], bool]:
    """Make a test of whether so many examples tell the target from a set of rivals."""
    differs = table != table[target]
    nearest_first = [1 << row for row in np.argsort(differs.sum(axis=1)).tolist()]

    def coverable(covers: list[int], rivals: int, examples: int) -> bool:
        if not rivals or not examples:
            return not rivals
        if examples == 1:
            return any(cover & rivals == rivals for cover in covers)
        covers = sorted({cover & rivals for cover in covers}, key=int.bit_count, reverse=True)
        # A lesson has a point that covers its share of the rivals, and one that covers the nearest rival.
        # Branch on whichever kind is rarer.
        share, nearest = rivals.bit_count() / examples, next(row for row in nearest_first if row & rivals)
        large = [cover for cover in covers if cover.bit_count() >= share]
        for cover in min(large, [cover for cover in covers if cover & nearest], key=len):
            covers.remove(cover)
            if coverable(covers, rivals & ~cover, examples - 1):
                return True
        return False

    return partial(coverable, _bitsets(differs.T))


def teaching_dimension(hypotheses: ArrayInput, *, limit: int = _MOST_ENTRIES) -> int:
    """Compute the length of the shortest lesson for the hypothesis that is hardest to teach.

    Args:
        hypotheses: (N, T) labels, 0 or 1, a row each.
        limit: as for `vc_dimension`.

    Returns:
        The exact dimension.

    Example:
        >>> jm.teaching.teaching_dimension(jm.teaching.classes.thresholds(8))
        2
    """
    table = _reduced(hypotheses, limit, "take the longest greedy_cover, which is an upper bound")
    count = len(table)
    if count == 1:
        return 0
    greedy = [teach(table, target) for target in range(count)]
    dimension = max(int(lesson.lower_bound) for lesson in greedy)
    for lesson in sorted(greedy, key=len, reverse=True):
        if len(lesson) <= dimension:
            break
        # Short lessons have weak relaxations, so a direct search beats HiGHS there.
        if len(lesson) <= _LONGEST_SEARCHED:
            teachable, rivals = _teachable(table, lesson.target), (1 << count) - 1 - (1 << lesson.target)
            while dimension < len(lesson) and not teachable(rivals, dimension):
                dimension += 1
        else:
            dimension = max(dimension, len(teach(table, lesson.target, method="optimal", time_limit=None)))
    return dimension


def recursive_teaching_dimension(hypotheses: ArrayInput, *, limit: int = _MOST_ENTRIES) -> int:
    """Compute the longest lesson needed if the hypotheses that are easiest to teach are removed in turn.

    Args:
        hypotheses: (N, T) labels, 0 or 1, a row each.
        limit: as for `vc_dimension`.

    Returns:
        The exact dimension.

    Example:
        >>> jm.teaching.recursive_teaching_dimension(jm.teaching.classes.thresholds(8))
        1
    """
    table = _reduced(hypotheses, limit, "use the bound of log2 N")
    tests = {1 << row: _teachable(table, row) for row in range(len(table))}
    left, dimension = sum(tests), 0
    # Removing a row makes no other harder to teach, so any that fits the current length may go at once.
    while left:
        before = left
        for row, teachable in tests.items():
            if left & row and teachable(left & ~row, dimension):
                left &= ~row
        dimension += left == before
    return dimension
