"""Columns that name the rounds."""

import functools
import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from jaxminimax.tables import cells
from jaxminimax.tables.sheet import Sheet, TableError, as_list, is_unnamed, listed
from jaxminimax.tables.table import row_numbers

ID_NAME = r"(?i:(.*[ _.-])?(id|uid|uuid|idx|key)|id[ _.-].*|qid)|.*[a-z](Id|ID)"
ROUND_NAME = r"#|no\.?|index|row([ _]?number)?|round|item|task|question|example|sample|name"
DATE_NAME = r"(.*[ _.-])?(date|time|datetime|timestamp)|year|month|week|day"
_NAMES = re.compile(f"{ID_NAME}|(?i:{ROUND_NAME}|{DATE_NAME})")
SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average", "median", "std", "overall", "accuracy")


def holds_predictions(column: pd.Series) -> bool:
    """Whether the column starts with numbers that are no larger than 1, or are percentages."""
    parsed = cells.numbers(column.iloc[: cells.PROBE])
    return parsed.unreadable is None and (parsed.percent is not None or not (parsed.values > 1).any())


def counts_rows(values: np.ndarray) -> bool:
    """Whether the values run 0, 1, 2, ... or 1, 2, 3, ..."""
    return (
        len(values) > 2
        and values[0] in (0, 1)
        and values[2] == values[0] + 2
        and np.array_equal(values, values[0] + np.arange(len(values)))
    )


def named_as_id(name: str) -> bool:
    return is_unnamed(name) or _NAMES.fullmatch(name) is not None


def is_id(name: str, column: pd.Series) -> bool:
    """Whether the name says id or date. The cells must agree, for an expert may be called "time" too."""
    if is_unnamed(name) or column.dtype.kind == "M":
        return True
    if not named_as_id(name):
        return False
    if len(column) <= 2 and set(cells.words(column)[1]) <= {"0", "1"}:
        return bool(re.fullmatch(r"(?i)id|index|row|round", name))
    parsed = cells.numbers(column.iloc[: cells.PROBE])
    fractions = cells.fractional(parsed.values) & (parsed.values <= (1 if parsed.percent is None else 100))
    return not holds_predictions(column) and not (parsed.unreadable is not None and fractions.any())


def _short_names(column: pd.Series) -> bool:
    """Whether the column starts with cells that could be ids: no predictions, no measurements and no prose."""
    start = column.iloc[: cells.PROBE]
    if holds_predictions(start) or cells.fractional(cells.numbers(start).values).any():
        return False
    return all(len(cell) <= 80 and cell.count(" ") < 3 for cell in cells.text(start).to_pylist())


def candidates(sheet: Sheet, exclude: Collection[str]) -> list[str]:
    """The columns that may be the rounds' ids, the likeliest first."""
    if sheet.key is not None:
        return [sheet.key]
    ranked = []
    for position, name in enumerate(sheet.names):
        if name in exclude or not (position == 0 or named_as_id(name) or name in sheet.aside):
            continue
        column = sheet.frame[name]
        if is_id(name, column) or (position == 0 and (name in sheet.aside or _short_names(column))):
            # An index may have been renumbered, and is a poor key beside a real id.
            ranked.append((not re.fullmatch(ID_NAME, name), is_unnamed(name) or name == "index", position, name))
    return [name for *_, name in sorted(ranked)]


def is_key(strings: cells.Text) -> bool:
    """Whether every row has a value of its own."""
    sizes = np.asarray(pc.binary_length(strings))
    if sizes.min() == 0:
        return False
    width = 8 * (int(sizes.max()) // 8 + 1)
    if width <= 48:  # sorting fingerprints is several times quicker than hashing strings
        padded = cells.joined(pc.ascii_rpad(strings, width))
        words = np.frombuffer(padded.buffers()[2], np.uint64, len(sizes) * width // 8).reshape(len(sizes), -1)
        prints = words @ np.uint64(0x9E3779B97F4A7C15) ** np.arange(1, width // 8 + 1, dtype=np.uint64)
        halves = (prints.compress(half) for half in (prints < 2**63, prints >= 2**63))
        if all((half[1:] != half[:-1]).all() for half in cells.each(np.sort, halves, len(prints))):
            return True
    return len(pc.unique(strings)) == len(strings)


def numbering(sheet: Sheet) -> pd.Series:
    """Row numbers, under a name that the table does not use."""
    name = "row"
    while sheet.find(name):
        name += " number"
    return row_numbers(len(sheet.frame), name)


def keyed(sheet: Sheet, given: str | Sequence[str] | None) -> Sheet:
    """The sheet with the ids that --id names. An unnamed first column answers to any name, and to none."""
    if given is None:
        return sheet
    parts = given.split(",") if isinstance(given, str) and not sheet.find(given) else list(map(str, as_list(given)))
    if len(parts) not in (1, 2):
        raise TableError(f"--id got {listed(parts)}: give the table's column, then the outcomes' if it differs.")
    sheet = with_key(sheet, parts[0])
    labels = pd.Index(cells.text(sheet.frame[sheet.key]).to_pylist())
    if (bad := labels.duplicated() | (labels == "")).any():
        mend = "give each row one of its own, or join columns that together are one, as --id A+B"
        raise sheet.error(bad, str(sheet.key), f"is no id: {mend}")
    return replace(sheet, foreign_key=parts[-1])


def with_key(sheet: Sheet, name: str) -> Sheet:
    if not sheet.find(name) and "+" not in name and is_unnamed(sheet.names[0]):
        name = sheet.names[0]
    sheet, name = sheet.combined(name, "--id")
    return replace(sheet, key=name)


def ids_and_details(sheet: Sheet, used: set[str], empty: list[str]) -> tuple[pd.Series, pd.DataFrame]:
    """The rounds' ids, and the other columns that are neither `used` nor `empty`."""

    @functools.cache
    def text(name: str) -> cells.Text:
        return cells.text(sheet.frame[name])

    key = next((name for name in candidates(sheet, used) if is_key(text(name))), None)

    def shown(name: str) -> pd.Series:
        column = sheet.frame[name]
        if isinstance(column.dtype, pd.ArrowDtype) and column.dtype.kind == "U":
            return pd.Series(pd.arrays.ArrowStringArray(text(name)), name=name)
        return column.copy()

    skipped = {key, *used, *empty}
    details = pd.DataFrame({name: shown(name) for name in sheet.names if name not in skipped}, index=sheet.frame.index)
    return shown(key) if key else numbering(sheet), details


def check_no_summary(sheet: Sheet) -> None:
    """A row of means under the table would pass for a round."""
    first = sheet.names[0]
    if cells.word(sheet.frame[first].iloc[-1]).rstrip(":") in SUMMARIES:
        raise sheet.error(len(sheet.frame) - 1, first, "looks like a summary and no round: delete or rename the row")
