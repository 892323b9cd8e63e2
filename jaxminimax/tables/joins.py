"""Match the rows of a second file to the table's rounds."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from jaxminimax.tables import cells
from jaxminimax.tables.ids import candidates, counts_rows, is_key, numbering, with_key
from jaxminimax.tables.sheet import Sheet, TableError, counted, is_unnamed, listed


def with_foreign_key(sheet: Sheet, other: Sheet) -> Sheet:
    """A file of outcomes, with the column that answers to the table's settled ids."""
    if sheet.key is None:
        return other
    for name in filter(None, (sheet.foreign_key, sheet.key)):
        if other.find(name) or all(map(other.find, name.split("+"))):
            return with_key(other, name)
    return other if sheet.foreign_key is None else with_key(other, sheet.foreign_key)


def join(sheet: Sheet, other: Sheet, outcome: str) -> tuple[Sheet, np.ndarray, str]:
    """The rows of `other` that are of use, the row of `sheet` for each (-1 without an id), and how they matched."""
    other = with_foreign_key(sheet, other)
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
        if cells.text(column).to_pylist() != cells.text(other.frame[name]).to_pylist():
            labels = pd.Index(cells.text(column).to_pylist())
            bad = labels.duplicated() | (labels == "")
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


def _respelled(ids: cells.Text) -> cells.Text:
    """Undo what programs do to an id: 007 and 7.0 are 7, and a date at midnight is that date."""
    ids = pc.replace_substring_regex(ids, r"^0*([0-9]+)(\.0+)?$", r"\1")
    ids = pc.replace_substring_regex(ids, r"^(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d:\d\d)(\.0+)?", r"\1 \2")
    return pc.replace_substring_regex(ids, r" 00:00:00$", "")


def locate(ours: cells.Text, theirs: cells.Text) -> np.ndarray:
    """The position of each of their ids among ours, or -1."""
    rows = pc.index_in(theirs, ours)
    if rows.null_count:
        plain = _respelled(ours)
        if len(pc.unique(plain)) == len(plain):
            rows = pc.index_in(_respelled(theirs), plain)
    return np.asarray(pc.fill_null(rows, -1))


def _joined(sheet: Sheet, column: pd.Series, other: Sheet, name: str) -> tuple[Sheet, np.ndarray, str]:
    theirs = cells.text(other.frame[name])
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
    note = (
        f"Left unused {counted(len(unused), 'row')} of {other.label} for ids that the table lacks: {listed(unused, 4)}."
    )
    kept = np.flatnonzero(~unknown)
    return replace(other.rows(kept), notes=[*other.notes, note]), rows[kept], f"joined on {name!r}"
