"""Tell the experts from the other columns and read their numbers, which may be any real numbers."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from jaxminimax.tables import cells, ids
from jaxminimax.tables.outcomes import Column, Outcomes
from jaxminimax.tables.sheet import Flags, Sheet, TableError, listed

BOOKKEEPING = ("fold", "split", "weight")  # they can lie in [0, 1] too
LARGEST = 1e18  # the square of a difference then fits float32
SPACES = " \u00a0\u202f\u2009'’"  # which may separate thousands
LEAD = r"^[-+−]?[1-9]\d{0,2}"
DECIMAL = r"^[-+]?(0?\.\d+|\d+\.(\d\d?|\d{4,}))$"  # whose point cannot separate thousands
MARKED = rf"^\s*[-+−]?\d*(,|[{SPACES}]\d|\.\d+[.,])[\d.,{SPACES}]*$"


@dataclass
class Reading:
    """The arrays of a `Table`, before any gap is filled in."""

    experts: np.ndarray
    outcomes: np.ndarray
    columns: Mapping[str, list[str]]  # for each expert, those that its predictions came from
    loss: str | None
    left_out: Mapping[str, list[str]]  # the columns that turned out to be no experts, by the reason
    notes: list[str]
    classes: Mapping[str, int] = field(default_factory=dict)
    class_names: tuple[str, ...] = ()

    @property
    def is_binary(self) -> bool:
        """Whether the experts give the chance of a 1."""
        return self.experts.ndim == 2 and self.experts.dtype.kind == "f" and bool(self.class_names)

    def named(self, mask: np.ndarray | np.bool_) -> list[str]:
        return [name for name, chosen in zip(self.columns, np.ravel(mask), strict=True) if chosen]


def collect(
    sheet: Sheet, names: Sequence[str], votes: Mapping[str, np.ndarray], flags: Flags
) -> tuple[np.ndarray, list[str], dict[str, list[str]]]:
    """Return the experts' rows and names, and why each other column is left out. --experts rules out guessing."""
    matrix = np.empty((len(names), len(sheet.frame)))
    left_out: dict[str, list[str]] = defaultdict(list)
    experts: list[str] = []
    numbers = cells.each_numbers(sheet.frame, [name for name in names if name not in votes], flags.sentinels)
    for name in names:
        parsed = cells.Numbers(votes[name]) if name in votes else next(numbers)
        reason = _why_no_expert(sheet, name, parsed, flags)
        if reason is None:
            matrix[len(experts)] = parsed.values if name in votes else _shares(sheet, name, parsed, flags.percent)
        (left_out[reason] if reason else experts).append(name)
    if not experts:
        mend = "give numbers in [0, 1], or pass --positive VALUE if the experts name classes"
        mend = "give each expert a column of numbers" if flags.is_real else mend
        raise TableError(f"{sheet.label} has no column of predictions among {listed(sheet.names)}: {mend}.")
    return matrix[: len(experts)], experts, left_out


def _why_no_expert(sheet: Sheet, name: str, parsed: cells.Numbers, flags: Flags) -> str | None:
    if parsed.unreadable is not None:
        # Prose may hold a stray "1", and an expert a stray word. The one varies more than it predicts.
        top = np.inf if flags.is_real else 100 if flags.percent or parsed.percent is not None else 1
        count = np.count_nonzero(np.abs(parsed.values) <= top)
        if flags.experts or (count and sheet.frame[name].loc[parsed.unreadable].astype(str).nunique() <= 2 * count):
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
        mend = f"pass --ignore {name!r}, or name the experts with --experts"
        raise TableError(f"{sheet.label}, column {name!r} is named like no expert: {mend}.")


def _shares(sheet: Sheet, name: str, parsed: cells.Numbers, percent: bool) -> np.ndarray:
    """Divide the percentages among the numbers by 100."""
    values = parsed.values
    if percent:
        return values / 100 if parsed.truth is None else np.where(parsed.truth, values, values / 100)
    if parsed.percent is None:
        return values
    if (bare := ~parsed.percent & (values > 0)).any():
        raise sheet.error(bare, name, "has no % sign, unlike others in its column: add one, or pass --percent")
    return np.where(parsed.percent, values / 100, values)


def read_reals(sheet: Sheet, names: list[str], truth: Outcomes, flags: Flags) -> Reading:
    """Read real outcomes. Any column of numbers is an expert, unless it counts the rows."""
    sheet = without_separators(sheet, [*names, truth.own.name] if truth.own else names)

    def read(column: Column) -> np.ndarray:
        source = sheet if column.rounds is None else without_separators(column.sheet, [column.name])
        parsed = cells.numbers(source.frame[column.name], flags.outcome_sentinels)
        if parsed.unreadable is not None:
            mend = "mend it, or pass --missing-outcome if it marks an unknown outcome"
            problem = f"is not a number, which --loss {flags.loss} needs: {mend}"
            raise source.error(parsed.unreadable, column.name, problem)
        _check_size(source, column.name, parsed.values, "--missing-outcome")
        return _shares(source, column.name, parsed, flags.percent)

    outcomes = truth.merged(read)
    matrix, names, left_out = collect(sheet, names, {}, flags)
    k = int(np.fmax.reduce(np.abs(matrix), axis=1, initial=0).argmax())
    _check_size(sheet, names[k], matrix[k], "--missing-value")
    notes = ["Read the numbers as percentages."] if flags.percent else []
    return Reading(matrix, outcomes, {name: [name] for name in names}, flags.loss, left_out, notes)


def _check_size(sheet: Sheet, name: str, values: np.ndarray, flag: str) -> None:
    if (huge := np.abs(values) > LARGEST).any():
        mend = f"use a larger unit, or pass {flag} if it marks a gap"
        raise sheet.error(huge, name, f"is beyond the limit of ±{LARGEST:g}: {mend}")


def _has_marks(column: pd.Series) -> bool:
    strings = cells.as_strings(column)
    unusual = pc.not_equal(pc.ascii_trim(strings, "0123456789-"), ".")  # much quicker than the pattern
    return bool(pc.any(pc.match_substring_regex(strings.filter(unusual), MARKED)).as_py())


def without_separators(sheet: Sheet, names: Sequence[str]) -> Sheet:
    """Take out separators of thousands. "1,234" may be either of two numbers, so other cells must show the point."""
    names = [str(name) for name, dtype in sheet.frame[list(names)].dtypes.items() if dtype.kind not in "biufM"]
    rows = len(sheet.frame)
    marks_seen = any(cells.each(_has_marks, [sheet.frame[name] for name in names], rows))
    start = cells.text(cells.end_to_end(sheet.frame[names].iloc[: cells.PROBE])) if names else None
    if not marks_seen and (start is None or pc.any(pc.match_substring_regex(start, DECIMAL)).as_py()):
        return sheet
    text = cells.text(cells.end_to_end(sheet.frame[names]))
    if not marks_seen and not pc.any(pc.match_substring(text, ".")).as_py():
        return sheet

    def matches(pattern: str) -> np.ndarray:
        return np.asarray(pc.match_substring_regex(text, pattern))

    def grouped(marks: str, point: str) -> np.ndarray:
        return matches(rf"{LEAD}([{marks}]\d{{3}})+([{point}]\d+)?$")

    doubtful, points = {mark: matches(rf"{LEAD}[{mark}]\d{{3}}$") for mark in ",."}, set()
    for point, mark in (".,", ",."):
        decimal = matches(rf"^[-+−]?[\d{SPACES}]*[{point}]\d+$") & ~doubtful[point]
        if decimal.any() or (grouped(mark, point) & ~doubtful[mark]).any():
            points.add(point)
    unclear = doubtful[","] & (len(points) != 1)
    if not points and doubtful["."].any() and (bare := matches(r"^[-+−]?[1-9]\d\d?$")).any():
        # 1.234 is what programs write, but hardly beside 980, or as 1.020 in a column that also has a bare 70.
        values = np.abs(cells.numbers(cells.series(text)).values)
        apart = np.median(values[bare]) > 10 * np.median(values[doubtful["."]])
        mixed = np.repeat(bare.reshape(-1, rows).any(axis=1), rows) & doubtful["."]
        if apart and mixed.any():
            points = {","}
            sheet.notes.append(f"Took the points in the numbers of {sheet.label} for separators of thousands.")
        else:
            unclear |= doubtful["."] if apart else mixed & matches("0$")
    if unclear.any():
        k, row = divmod(int(unclear.argmax()), rows)
        mend = "save the numbers with a decimal point, and without separators of thousands"
        raise sheet.error(row, names[k], f"may have decimals or a separator of thousands: {mend}")

    marks = SPACES + ("".join({",", "."} - points) if len(points) == 1 else "")
    if not (marked := grouped(marks, "".join(points) or ".,")).any():
        return sheet
    changed = cells.cut_into(pc.if_else(marked, pc.replace_substring_regex(text, f"[{marks}]", ""), text), names)
    return replace(sheet, frame=pd.concat([sheet.frame.drop(columns=names), changed], axis=1)[sheet.names])
