"""Find the header among the first rows of a text file or a worksheet, and make a sheet of what follows."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxminimax.tables import cells
from jaxminimax.tables.columns import side_by_side
from jaxminimax.tables.ids import named_as_id
from jaxminimax.tables.sheet import OUTCOME_NAMES, Sheet, TableError, counted

SAMPLE = 60  # rows


class Record(NamedTuple):
    """A row of cells, and the lines of the file on which it starts and ends."""

    line: int
    last: int
    cells: list[str]


class Header(NamedTuple):
    names: list[str]
    last: int  # the line after which the data starts
    notes: list[str]


def usual_width(records: Sequence[Record]) -> tuple[int, int]:
    """The commonest number of cells, and how many rows have it."""
    counts = Counter(len(record.cells) for record in records)
    return max(counts.items(), key=lambda pair: pair[::-1], default=(0, 0))


def _reach(row: list[str]) -> int:
    return max((k + 1 for k, cell in enumerate(row) if cell), default=0)


def _named(row: list[str]) -> int:
    return 1 + sum(map(bool, row[1:]))  # the first cell is often empty, above an index


def _header_position(rows: list[list[str]], width: int) -> int:
    """The fullest row above the first row of values. Titles and notes such as "Rows, 92" are narrower."""
    reach = sorted(map(_reach, rows))[len(rows) // 2]
    holds_data = (any(map(cells.is_value, row)) and _reach(row) >= min(reach, 3) for row in rows)
    first = next((k for k, found in enumerate(holds_data) if found), len(rows))
    if first == 0:
        return 0
    best = max(range(first), key=lambda k: (len(rows[k]) <= width + 1, min(_named(rows[k]), width)))
    if first == len(rows) or 2 * _named(rows[best]) > _named(rows[first]):
        return best
    return best if _reach(rows[best]) >= _reach(rows[first]) else first


def _is_data(label: str, line: int, row: list[str], below: list[list[str]]) -> bool:
    """Whether the would-be header is a row like the others. Names may be numbers, but distinct ones."""
    if any(len(cell) > 1 and cell.lower() in OUTCOME_NAMES for cell in row[1:]):
        return False
    values = [cells.word(cell) for cell in row if cells.is_value(cell)]
    if not values:
        return False
    for k, cell in enumerate(row):
        if len(cell) > 1 and named_as_id(cell):
            return False
        is_name = cells.word(cell) and not cells.is_value(cell)
        if is_name and any(cells.is_value(other[k]) for other in below if k < len(other)):
            return False
    if row == ["0", "1"]:
        raise TableError(f"{label}, line {line}: '0' and '1' may be names or data: name the columns in words.")
    numbered = all(value.isdigit() for value in values) and len(set(values)) == len(values)
    return not (numbered and (row[0] == "" or any(value not in ("0", "1") for value in values)))


def _has_row_names(names: list[str], below: list[list[str]]) -> bool:
    """Whether every row has one cell more than the header, and the first is a name or a rising number."""
    if any(len(row) != len(names) + 1 for row in below) or not any(row[-1] for row in below):
        return False
    first, second = ([row[k] for row in below] for k in (0, 1))
    if len(set(first)) < len(first) or (named_as_id(names[0]) and all(map(_is_share, second))):
        return False  # the ids are where the header has them, so the spare cell is elsewhere
    if all(cell.isdecimal() for cell in first):
        return int(first[0]) > 0 and all(int(a) < int(b) for a, b in pairwise(first)) and int(first[-1]) > 1
    return not any(map(cells.is_value, first))


def _is_share(cell: str) -> bool:
    word = cells.word(cell)
    return word in ("", *cells.TRUTH) or (cells.is_number(word) and not float(word).is_integer())


def find_header(label: str, sample: Sequence[Record]) -> Header:
    sample = [record for record in sample if any(record.cells)]
    if not sample:
        raise TableError(f"{label} is empty: give a header and a row per round.")
    rows = [record.cells for record in sample]
    position = _header_position(rows, usual_width(sample)[0])
    (line, last, names), below = sample[position], rows[position + 1 :]
    notes = [f"Skipped {counted(position, 'row')} above line {line} of {label} as a title."] if position else []
    if _is_data(label, line, names, below):
        notes.append(f"{label} has no header, so its columns are numbered from 1.")
        return Header([str(k + 1) for k in range(len(names))], line - 1, notes)
    if all(cells.is_value(name) for name in names[1:] or names):
        notes.append(f"Took the numbers on line {line} of {label} for the columns' names.")

    if _has_row_names(names, below):
        notes.append(f"The header of {label} is one cell short, as R writes it, so the first column names the rows.")
        return Header(["", *names], last, notes)

    # A separator may end every row but the header, or the header alone.
    width = usual_width(sample[position + 1 :])[0]
    if below and _reach(names) <= width and all(_reach(row) <= len(names) for row in below):
        names = [*names, *[""] * width][:width]
    return Header(names, last, notes)


def columns_of(rows: Sequence[list[str]], width: int) -> pa.Table:
    columns = [pa.array([row[k] or None for row in rows], pa.string()) for k in range(width)]
    return pa.table(columns, names=[str(k) for k in range(width)])


def _blank(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if column.type != pa.string():
        return column.is_null()
    return pc.fill_null(pc.or_(pc.equal(pc.binary_length(column), 0), pc.utf8_is_space(column)), True)


def empty_rows(body: pa.Table) -> np.ndarray:
    """The numbers of the rows that hold nothing."""
    empty = pa.repeat(True, len(body))
    for column in sorted(body.columns, key=lambda column: column.type == pa.string()):  # floats are quick
        empty = pc.and_(empty, _blank(column))
        if not pc.any(empty).as_py():
            break
    return np.flatnonzero(empty)


def to_sheet(label: str, header: Header, body: pa.Table, line_of: Callable[[int], str]) -> Sheet:
    """Drop the rows, and the unnamed columns, that are empty. `line_of` locates a row of `body`."""
    kept_columns = [k for k, name in enumerate(header.names) if name or not np.all(_blank(body[k]))]
    arrays = body.columns
    frame = side_by_side([arrays[k] for k in kept_columns], [header.names[k] or f"Unnamed: {k}" for k in kept_columns])
    empty = empty_rows(body)
    kept: np.ndarray | range = range(len(frame))
    notes = list(header.notes)
    if len(empty):
        kept = np.delete(np.arange(len(frame)), empty)
        frame = frame.iloc[kept].reset_index(drop=True)
        notes.append(f"Skipped {counted(len(empty), 'empty row')} of {label}.")
    return Sheet(label, frame, lambda row, name: f"{line_of(kept[row])}, column {name!r}", notes)
