"""Find the columns that name the rounds, and match the rows of a second file to them."""

import functools
import itertools
import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from jaxminimax.tables import cells
from jaxminimax.tables.sheet import Sheet, TableError, as_list, counted, is_unnamed, listed, row_numbers

ID_NAME = r"(?i:(.*[ _.-])?(id|uid|uuid|idx|key)|id[ _.-].*|qid)|.*[a-z](Id|ID)"
ROUND_NAME = r"#|no\.?|index|row([ _]?number)?|round|item|task|question|example|sample|name"
DATE_NAME = r"(.*[ _.-])?(date|time|datetime|timestamp)|year|month|week|day"
SERIES_NAME = (
    r"series|store|shop|branch|site|station|location|place|region|state|country|county|city|zone|fips|zip|sku|item"
    r"|product|sensor|meter|ticker|symbol|.*[ _.-](id|code|no|nr|num|number)|(?-i:.*[a-z](Id|ID))"
)
HORIZON_NAME = r"(.*[ _.-])?horizon|lead[ _.-]?time|(weeks|days|hours|steps)[ _.-]ahead"
LEVEL_NAME = r"(quantile[ _.-]?)?level|quantile|tau|q|output_type_id"
_NAMES = re.compile(f"{ID_NAME}|(?i:{ROUND_NAME}|{DATE_NAME})")
SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average", "median", "std", "overall", "accuracy")


def holds_predictions(column: pd.Series) -> bool:
    """Whether the column starts with numbers that are no larger than 1, or are percentages."""
    parsed = cells.numbers(column.iloc[: cells.PROBE])
    return parsed.unreadable is None and (parsed.percent is not None or not (parsed.values > 1).any())


def counts_rows(values: np.ndarray) -> bool:
    """Whether the values run 0, 1, 2, ... or 1, 2, 3, ..."""
    return list(values[:3]) in ([0, 1, 2], [1, 2, 3]) and bool((np.diff(values) == 1).all())


def named_as_id(name: str) -> bool:
    return is_unnamed(name) or _NAMES.fullmatch(name) is not None


def named_as_key(name: str) -> bool:
    """Whether the name says that the column helps to tell the rows apart."""
    return named_as_id(name) or re.fullmatch(f"{SERIES_NAME}|{HORIZON_NAME}|{LEVEL_NAME}", name, re.I) is not None


def is_id(name: str, column: pd.Series) -> bool:
    """Whether the name says id or date. The cells must agree, for an expert may be called "time" too."""
    if is_unnamed(name) or column.dtype.kind == "M":
        return True
    if not named_as_id(name):
        return False
    if len(column) <= 2 and set(cells.spoken(column).words) <= {"0", "1"}:
        return bool(re.fullmatch(r"(?i)id|index|row|round", name))
    parsed = cells.numbers(column.iloc[: cells.PROBE])
    fractions = cells.fractional(parsed.values) & (parsed.values <= (1 if parsed.percent is None else 100))
    return not holds_predictions(column) and not (parsed.unreadable is not None and fractions.any())


def _are_short(start: pd.Series) -> bool:
    """Whether the cells could be ids: no predictions, no measurements and no prose."""
    numbers = holds_predictions(start) or cells.fractional(cells.numbers(start).values).any()
    return not numbers and all(len(cell) <= 80 and cell.count(" ") < 3 for cell in cells.text(start).to_pylist())


def candidates(sheet: Sheet, exclude: Collection[str]) -> list[str]:
    """List the columns that may be the rounds' ids, the likeliest first."""
    if sheet.key is not None:
        return [sheet.key]
    ranked = []
    for position, name in enumerate(sheet.names):
        if name in exclude or not (position == 0 or named_as_id(name) or name in sheet.aside):
            continue
        column = sheet.frame[name]
        if is_id(name, column) or (position == 0 and (name in sheet.aside or _are_short(column.iloc[: cells.PROBE]))):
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


def _no_ids(strings: cells.Text) -> np.ndarray:
    """Mark the rows that are blank or repeat an earlier one."""
    labels = pd.Index(strings.to_pylist())
    return labels.duplicated() | (labels == "")


def numbering(sheet: Sheet) -> pd.Series:
    """Number the rows, under a name that the table does not use."""
    names = (f"row{' number' * k}" for k in itertools.count())
    return row_numbers(len(sheet.frame), next(name for name in names if not sheet.find(name)))


def keyed(sheet: Sheet, given: str | Sequence[str] | None) -> Sheet:
    """Settle on the ids that --id names. An unnamed first column answers to any name, and to none."""
    first = sheet.names[0]
    if cells.word(sheet.frame[first].iloc[-1]).rstrip(":") in SUMMARIES:  # it would pass for a round
        raise sheet.error(len(sheet.frame) - 1, first, "looks like a summary and no round: delete or rename the row")
    if given is None:
        return sheet
    parts = given.split(",") if isinstance(given, str) and not sheet.find(given) else list(map(str, as_list(given)))
    if len(parts) not in (1, 2):
        raise TableError(f"--id got {listed(parts)}: give the table's column, then the outcomes' if it differs.")
    sheet = with_key(sheet, parts[0])
    if (bad := _no_ids(sheet.text(str(sheet.key)))).any():
        mend = "give each row one of its own, or join columns that together are one, as --id A+B"
        raise sheet.error(bad, str(sheet.key), f"is no id: {mend}")
    return replace(sheet, foreign_key=parts[-1])


def with_key(sheet: Sheet, name: str) -> Sheet:
    if not sheet.find(name) and "+" not in name and is_unnamed(sheet.names[0]):
        name = sheet.names[0]
    sheet, name = sheet.combined(name, "--id")
    return replace(sheet, key=name)


def ids_and_details(sheet: Sheet, used: set[str], empty: list[str]) -> tuple[pd.Series, pd.DataFrame]:
    """Return the rounds' ids, and the other columns that are neither `used` nor `empty`."""
    text = functools.cache(sheet.text)
    key = next((name for name in candidates(sheet, used) if is_key(text(name))), None)

    def shown(name: str) -> pd.Series:
        column = sheet.frame[name]
        if isinstance(column.dtype, pd.ArrowDtype) and column.dtype.kind == "U":
            return pd.Series(pd.arrays.ArrowStringArray(text(name)), name=name)
        return column.copy()

    skipped = {key, *used, *empty}
    details = pd.DataFrame({name: shown(name) for name in sheet.names if name not in skipped}, index=sheet.frame.index)
    return shown(key) if key else numbering(sheet), details


def with_foreign_key(sheet: Sheet, other: Sheet) -> Sheet:
    """Find the column of a file of outcomes that answers to the table's settled ids."""
    for name in filter(None, (sheet.foreign_key, sheet.key)):
        if other.find(name) or all(map(other.find, name.split("+"))):
            return with_key(other, name)
    return other if sheet.foreign_key is None else with_key(other, sheet.foreign_key)


def join(sheet: Sheet, other: Sheet, outcome: str) -> tuple[Sheet, np.ndarray, str]:
    """Return the useful rows of `other`, the row of `sheet` for each (-1 without an id), and how they matched."""
    if sheet.key and other.key:
        return _joined(sheet, sheet.frame[sheet.key], other, other.key)
    ours, theirs = candidates(sheet, [outcome]), candidates(other, [outcome])
    shared = [(sheet.frame[name], found) for name in ours if (found := other.find(name))]
    numbers = numbering(sheet)
    if found := other.find(str(numbers.name)):
        shared.append((numbers, found))
    elif ours and theirs and not other.find(ours[0]) and not sheet.find(theirs[0]) and not is_unnamed(theirs[0]):
        raise TableError(
            f"{sheet.label} has its ids in {ours[0]!r} and {other.label} in {theirs[0]!r}: pass --id "
            f"{ours[0] + ',' + theirs[0]!r} to join on them, or delete the second to match the rows in order."
        )
    for column, name in shared:
        if is_key(cells.text(column)):
            return _joined(sheet, column, other, name)

    rounds, given = len(sheet.frame), len(other.frame)
    for column, name in shared:
        if cells.text(column).to_pylist() != other.text(name).to_pylist():
            bad = _no_ids(cells.text(column))
            raise sheet.error(bad, str(column.name), "cannot be joined on: give each row an id of its own")
    if given != rounds:
        mend = f"add a column {listed([*ours[:1], str(numbers.name)]).replace(', ', ' or ')}, or write NA for each gap"
        if given == sheet.frame.shape[1]:
            mend = "pass --transpose if the experts are in rows"
        raise TableError(f"{other.label} has {counted(given, 'row')} for {counted(rounds, 'round')}: {mend}.")
    for name in theirs:
        values = cells.numbers(other.frame[name]).values
        if not sheet.find(name) and counts_rows(np.sort(values)) and not counts_rows(values):
            raise TableError(
                f"{other.label} is not in the order of its column {name!r}, which {sheet.label} lacks: sort it, "
                f"or number the rounds from 1 in a column {numbers.name!r}."
            )
    return other, np.arange(rounds), "matched row by row"


def respelled(ids: cells.Text) -> cells.Text:
    """Undo what programs do to an id: 007 and 7.0 are 7, midnight is its date, and an accent has one form."""
    ids = pc.replace_substring_regex(pc.utf8_normalize(ids, "NFKC"), r"^0*([0-9]+)(\.0+)?$", r"\1")
    ids = pc.replace_substring_regex(ids, r"^(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d:\d\d)(\.0+)?", r"\1 \2")
    return pc.replace_substring_regex(ids, r" 00:00:00$", "")


def alike(column: pd.Series) -> pd.Series:
    """Write the ids that differ only as `respelled` allows in the way that came first, and a blank as NA."""
    codes, distinct = cells.factorize(column)
    distinct = pc.if_else(pc.equal(distinct, ""), "NA", distinct)
    plain = respelled(distinct)
    return cells.series(distinct.take(pc.index_in(plain, plain)).take(codes))


def locate(ours: cells.Text, theirs: cells.Text) -> np.ndarray:
    """Find the position of each of their ids among ours, or -1."""
    rows = pc.index_in(theirs, ours)
    if rows.null_count:
        plain = respelled(ours)
        if len(pc.unique(plain)) == len(plain):
            rows = pc.index_in(respelled(theirs), plain)
    return np.asarray(pc.fill_null(rows, -1))


def _joined(sheet: Sheet, column: pd.Series, other: Sheet, name: str) -> tuple[Sheet, np.ndarray, str]:
    theirs = other.text(name)
    rows = locate(cells.text(column), theirs)
    unknown = (rows < 0) & np.asarray(pc.not_equal(theirs, ""))
    if not unknown.any():
        return other, rows, f"joined on {name!r}"
    # While a round lacks its row, an unknown id may be that round's, misspelled. Row numbers allow no more rounds.
    found, numbered = len(np.unique(rows[rows >= 0])), not sheet.find(str(column.name))
    if numbered or not found or (found < len(column) and sheet.foreign_key is None):
        skip = "" if numbered or not found else f", or pass --id {column.name!r} to leave such rows out"
        raise other.error(unknown, name, f"is no round of {sheet.label}: write the id as it stands there{skip}")
    unused = theirs.filter(unknown).to_pylist()
    note = f"Left unused {counted(len(unused), 'row')} of {other.label}, which the table lacks: {listed(unused, 4)}."
    kept = np.flatnonzero(~unknown)
    return replace(other.rows(kept), notes=[*other.notes, note]), rows[kept], f"joined on {name!r}"
