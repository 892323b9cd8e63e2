"""Tell the experts from the other columns, and read their numbers."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from jaxminimax.tables import cells, ids
from jaxminimax.tables.columns import each_numbers
from jaxminimax.tables.flags import REAL_LOSSES, Flags
from jaxminimax.tables.sheet import Sheet, TableError, counted, listed

ROUNDING = 1e-4
BOOKKEEPING = ("fold", "split", "weight")  # they can lie in [0, 1] too


def collect(
    sheet: Sheet, names: Sequence[str], votes: Mapping[str, np.ndarray], flags: Flags
) -> tuple[np.ndarray, list[str], dict[str, list[str]]]:
    """The experts' rows and names, and the other columns by why they are left out. --experts rules out guessing."""
    matrix = np.empty((len(names), len(sheet.frame)))

    experts: list[str] = []
    left_out: dict[str, list[str]] = defaultdict(list)
    numbers = each_numbers(sheet.frame, [name for name in names if name not in votes], flags.sentinels)
    for name in names:
        parsed = cells.Numbers(votes[name]) if name in votes else next(numbers)
        reason = _why_no_expert(sheet, name, parsed, flags)
        if reason is None:
            matrix[len(experts)] = parsed.values if name in votes else shares(sheet, name, parsed, flags.percent)
        (left_out[reason] if reason else experts).append(name)
    if not experts:
        mend = "give numbers in [0, 1], or pass --positive VALUE if the experts name classes"
        raise TableError(
            f"{sheet.label} has no column of predictions among {listed(sheet.names)}: "
            f"{'give each expert a column of numbers' if flags.loss in REAL_LOSSES else mend}."
        )
    return matrix[: len(experts)], experts, left_out


def _why_no_expert(sheet: Sheet, name: str, parsed: cells.Numbers, flags: Flags) -> str | None:
    if parsed.unreadable is not None:
        if flags.experts or not _is_text(sheet, name, parsed, flags):
            mend = f"mend it, or pass --missing-value if it marks a gap, or --ignore {name!r}"
            raise sheet.error(parsed.unreadable, name, f"is not a prediction: {mend}")
        return "text"
    if not flags.live and math.isnan(parsed.values[0]) and np.isnan(parsed.values).all():
        return "no predictions"
    if not flags.experts and ids.counts_rows(parsed.values):
        return "ids or dates"
    check_name(sheet, name, flags)
    return None


def check_name(sheet: Sheet, name: str, flags: Flags) -> None:
    """Refuse a column that would pass for an expert, but is named like none."""
    if not flags.experts and name.lower() in BOOKKEEPING:
        raise TableError(
            f"{sheet.label}, column {name!r} is named like no expert: pass --ignore {name!r}, or name "
            "the experts with --experts."
        )


def _is_text(sheet: Sheet, name: str, parsed: cells.Numbers, flags: Flags) -> bool:
    """Prose may hold a stray "1", and an expert a stray word. The one varies more than it predicts."""
    top = np.inf if flags.loss in REAL_LOSSES else 100 if flags.percent or parsed.percent is not None else 1
    predictions = np.count_nonzero(np.abs(parsed.values) <= top)
    prose = sheet.frame[name].loc[np.asarray(parsed.unreadable)] if predictions else None
    return prose is None or bool(prose.astype(str).nunique() > 2 * predictions)


def shares(sheet: Sheet, name: str, parsed: cells.Numbers, percent: bool) -> np.ndarray:
    """The numbers, with percentages divided by 100."""
    values = parsed.values
    if percent:
        return values / 100 if parsed.truth is None else np.where(parsed.truth, values, values / 100)
    if parsed.percent is None:
        return values
    if (bare := ~parsed.percent & (values > 0)).any():
        raise sheet.error(bare, name, "has no % sign, unlike others in its column: add one, or pass --percent")
    return np.where(parsed.percent, values / 100, values)


def in_range(matrix: np.ndarray) -> bool:
    """Whether every number lies in [0, 1]."""
    ends = cells.each(lambda end: end.reduce(matrix, axis=None, initial=0), (np.fmin, np.fmax), matrix.shape[1])
    return ends[0] >= 0 and ends[1] <= 1


def clip_rounding(matrix: np.ndarray) -> list[str]:
    """Clip, in place, the numbers that rounding has left just outside [0, 1]."""
    slack = ROUNDING * (1 + 1e-3)  # 1.0001 is a little more than that as a float
    near = ((matrix < 0) & (matrix >= -slack)) | ((matrix > 1) & (matrix <= 1 + slack))
    np.clip(matrix, 0, 1, out=matrix, where=near)
    count = int(np.count_nonzero(near))
    return [f"Clipped {counted(count, 'prediction')} that lay outside [0, 1] by {ROUNDING} or less."] if count else []
