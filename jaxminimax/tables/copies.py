"""Columns that may be no experts, though they were kept: the outcome under another name, or another's complement."""

import numpy as np

from jaxminimax.tables.flags import REAL_LOSSES
from jaxminimax.tables.reading import Reading
from jaxminimax.tables.sheet import listed

ENOUGH = 8  # rounds. On fewer, a true expert is often perfect.


def no_outcome_note(found: Reading) -> str:
    """Where no column was taken for the outcome, point to the experts that could be one."""
    start = "No column of the table was taken for the outcome"
    if found.experts.ndim == 3 or found.experts.dtype.kind == "i" or found.loss in REAL_LOSSES:
        return f"{start}."
    hard = ~np.ravel(((found.experts > 0) & (found.experts < 1)).any(axis=1))
    if not hard.any():
        return f"{start}."
    return (
        f"{start}, so these columns of 0 and 1 are experts: {listed(_names(found, hard), 4)}. "
        "If one is the outcome, pass --outcome COLUMN."
    )


def warnings(found: Reading) -> list[str]:
    """Name each column that is the outcome, 1 less the outcome or 1 less another expert."""
    matrix, known = found.experts, np.flatnonzero(~np.isnan(found.outcomes))
    if matrix.ndim == 3:
        return []
    are_chances = matrix.dtype.kind == "f" and found.loss not in REAL_LOSSES
    suspects = {}
    # A good expert is often right on the few rounds that were labelled.
    if len(known) >= max(ENOUGH, len(found.outcomes) / 2) and np.ptp(found.outcomes[known]):
        suspects["the outcome in every round"] = _names(found, _equal(matrix, known, found.outcomes))
        if are_chances:
            suspects["1 less the outcome in every round"] = _names(found, _equal(matrix, known, 1 - found.outcomes))
    if are_chances and matrix.shape[1] >= ENOUGH:
        names = list(found.columns)
        suspects |= {f"1 less {names[first]!r} in every round": [names[k]] for k, first in _complements(matrix)[:5]}
    return [
        f"Warning: {listed(names)} {'is' if len(names) == 1 else 'are'} {what}. "
        f"If that is no true expert, pass --ignore {','.join(names[:10])!r}."
        for what, names in suspects.items()
        if names
    ]


def _names(found: Reading, mask: np.ndarray) -> list[str]:
    return [name for name, chosen in zip(found.columns, mask, strict=True) if chosen]


def _equal(matrix: np.ndarray, rounds: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Which rows hold `values` in these rounds. The first few rounds rule out nearly all."""
    same = (matrix[:, rounds[:64]] == values[rounds[:64]]).all(axis=1)
    same[same] = (matrix[same][:, rounds] == values[rounds]).all(axis=1)
    return same


def _complements(matrix: np.ndarray) -> list[tuple[int, int]]:
    """Pairs of a row and an earlier one that add up to 1 throughout. Constant rows are fair experts."""
    start = np.nan_to_num(matrix[:, :256], nan=0.5)
    codes = np.rint(start * 1e6).astype(np.int64)
    # Many hard votes on few rounds hold opposites by chance.
    telling = ((start > 0) & (start < 1)).any(axis=1) | (len(matrix) ** 2 < 2 ** (start.shape[1] - 5))
    earlier: dict[bytes, int] = {}
    pairs = []
    for k in map(int, np.flatnonzero(telling & (np.ptp(codes, axis=1) > 0))):
        first = earlier.get((10**6 - codes[k]).tobytes())
        if first is not None and np.allclose(matrix[k], 1 - matrix[first], rtol=0, atol=2e-6, equal_nan=True):
            pairs.append((k, first))
        earlier.setdefault(codes[k].tobytes(), k)
    return pairs
