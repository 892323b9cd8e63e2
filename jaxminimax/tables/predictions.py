"""Tell the experts from the other columns, bring their predictions into [0, 1], and fill in the gaps."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from . import cells, ids
from .sheet import Sheet, TableError, counted, listed

MISSING = ("half", "mean", "error")
BOOKKEEPING = ("fold", "split", "weight")  # they can lie in [0, 1] too


def collect(
    sheet: Sheet,
    names: Sequence[str],
    votes: Mapping[str, np.ndarray],
    *,
    chosen: bool,
    percent: bool,
    sentinels: frozenset[str],
) -> tuple[np.ndarray, list[str], dict[str, list[str]]]:
    """The experts' rows and names, and the other columns by why they are left out. `chosen` rules out guessing."""
    matrix = np.empty((len(names), len(sheet.frame)))

    def read_column(k: int) -> str | None:
        name = names[k]
        parsed = cells.Numbers(votes[name]) if name in votes else cells.numbers(sheet.frame[name], sentinels)
        reason = _why_no_expert(sheet, name, parsed, chosen, percent)
        if reason is None:
            matrix[k] = parsed.values if name in votes else _shares(sheet, name, parsed, percent)
        return reason

    experts: list[str] = []
    left_out: dict[str, list[str]] = defaultdict(list)
    for k, reason in enumerate(cells.each(read_column, range(len(names)), len(sheet.frame))):
        if reason is None:
            matrix[len(experts)] = matrix[k]
        (left_out[reason] if reason else experts).append(names[k])
    return matrix[: len(experts)], experts, left_out


def _why_no_expert(sheet: Sheet, name: str, parsed: cells.Numbers, chosen: bool, percent: bool) -> str | None:
    if parsed.unreadable is not None:
        if chosen or not _is_text(sheet, name, parsed, percent):
            mend = f"mend it, or pass --missing-value if it marks a gap, or --ignore {name!r}"
            raise sheet.error(parsed.unreadable, name, f"is not a prediction: {mend}")
        return "text"
    if np.isnan(parsed.values[0]) and np.isnan(parsed.values).all():
        return "no predictions"
    if not chosen and ids.counts_rows(parsed.values):
        return "ids or dates"
    if not chosen and name.lower() in BOOKKEEPING:
        raise TableError(
            f"{sheet.label}, column {name!r} is named like no expert: pass --ignore {name!r}, or name "
            "the experts with --experts."
        )
    return None


def _is_text(sheet: Sheet, name: str, parsed: cells.Numbers, percent: bool) -> bool:
    """Prose may hold a stray "1", and an expert a stray word. The one varies more than it predicts."""
    top = 100 if percent or parsed.percent is not None else 1
    predictions = np.count_nonzero(np.abs(parsed.values) <= top)
    prose = sheet.frame[name].loc[np.asarray(parsed.unreadable)] if predictions else None
    return prose is None or bool(prose.astype(str).nunique() > 2 * predictions)


def _shares(sheet: Sheet, name: str, parsed: cells.Numbers, percent: bool) -> np.ndarray:
    values = parsed.values
    if percent:
        return values / 100 if parsed.truth is None else np.where(parsed.truth, values, values / 100)
    if parsed.percent is None:
        return values
    if (bare := ~parsed.percent & (values > 0)).any():
        raise sheet.error(bare, name, "has no % sign, unlike others in its column: add one, or pass --percent")
    return np.where(parsed.percent, values / 100, values)


def rescale(sheet: Sheet, matrix: np.ndarray, names: Sequence[str], *, percent: bool, signs: bool) -> list[str]:
    """Check the range, and turn ±1 into 0 and 1 in place. `signs` says that the outcomes do not speak against it."""
    low, high = np.fmin.reduce(matrix, axis=1), np.fmax.reduce(matrix, axis=1)
    if low.min() >= 0 and high.max() <= 1:
        small = [name for name, top in zip(names, high, strict=True) if percent and 0 < top <= 0.01]
        doubt = [f"Check that these are percentages too, since none is over 1%: {listed(small)}."] if small else []
        return ["Read the numbers as percentages.", *doubt] if percent else []
    # One column of -1 and 1 proves nothing: a rule that only ever says 1 or abstains looks the same.
    only_signs = low.min() == -1 and all(((np.abs(row) == 1) | np.isnan(row)).all() for row in matrix)
    if only_signs and signs:
        np.maximum(matrix, 0, out=matrix)
        return ["Read the experts' -1 as 0."]

    floor = -1 if low.min() < -1 or high.max() > 1 else 0  # a -1 may be innocent, so blame it last
    k = int(((low < floor) | (high > 1)).argmax())
    name, row = names[k], matrix[k]
    bad = (row < floor) | (row > 1)
    odd = np.unique(row[bad]) * (100 if percent else 1)
    mends = []
    if only_signs:
        mends.append("--positive 1 if the experts vote ±1")
    elif not percent and low[k] >= 0 and high[k] <= 100:
        mends.append("--percent if predictions run from 0 to 100")
        if high.max() <= 20 and not cells.fractional(row).any():
            mends.append("--positive VALUE if they are classes")
    if np.isfinite(odd[0]) and (len(odd) == 1 or odd[0] < 0 <= odd[1]):
        mends.insert(0 if odd[0] < 0 else len(mends), f"--missing-value {odd[0]:.7g} if that marks a gap")
    mends.append(f"--ignore {name!r} or --experts PATTERN if it is no expert")
    raise sheet.error(bad, name, f"is outside [0, {100 if percent else 1}]: pass {', or '.join(mends)}")


def fill(sheet: Sheet, matrix: np.ndarray, names: Sequence[str], missing: str) -> list[str]:
    """Fill in the gaps in place."""
    gaps = np.isnan(matrix)
    count = int(np.count_nonzero(gaps))
    if not count:
        return []
    if missing == "error":
        row = int(gaps.any(axis=0).argmax())
        mend = "fill it in, or pass --missing half or --missing mean"
        raise sheet.error(row, names[gaps[:, row].argmax()], f"is a missing prediction: {mend}")
    filler, described = np.full(matrix.shape[1], 0.5), "1/2"
    if missing == "mean":
        present = len(matrix) - gaps.sum(axis=0)
        np.divide(matrix.sum(axis=0, where=~gaps), present, out=filler, where=present > 0)
        described = "the round's mean"
        if silent := int(np.count_nonzero(present == 0)):
            described += f", or with 1/2 in the {counted(silent, 'round')} that had none"
    np.putmask(matrix, gaps, filler)  # which repeats the filler for each expert
    return [f"Filled in {counted(count, 'missing prediction')} of {matrix.size:,} with {described}."]


def no_outcome_note(matrix: np.ndarray, names: Collection[str]) -> str:
    """Where no column was taken for the outcome, point to the experts that could be one."""
    binary = [name for name, row in zip(names, matrix, strict=True) if not ((row > 0) & (row < 1)).any()]
    if not binary:
        return "No column of the table was taken for the outcome."
    return (
        f"No column of the table was taken for the outcome, so these columns of 0 and 1 are experts: "
        f"{listed(binary, 4)}. If one is the outcome, pass --outcome COLUMN."
    )
