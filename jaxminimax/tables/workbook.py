"""Excel's workbooks. Only cells that hold something count, whatever is formatted."""

import contextlib
import datetime
import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from operator import itemgetter
from typing import IO, Any

from jaxminimax.tables.layout import SAMPLE, Record, columns_of, find_header, to_sheet
from jaxminimax.tables.sheet import OUTCOME_NAMES, Sheet, TableError, check_size, counted, listed

Place = tuple[int, int]  # a row's number from 1, and a column's from 0


def read_workbook(label: str, stream: IO[bytes]) -> Sheet:
    """The cells of the likeliest worksheet. A formula gives its saved value."""
    formulas: list[Place] = []
    with _opened(stream, data_only=False) as book:
        page = max(book.worksheets, key=lambda page: (page.sheet_state == "visible", _promise(label, page)))
        others = [other.title for other in book.worksheets if other is not page]
        records = list(_rows(label, page, formulas))
    unsaved = _put_saved_values(stream, page.title, records, formulas) if formulas else []

    width = max((len(record.cells) for record in records), default=0)
    records = [row._replace(cells=row.cells + [""] * (width - len(row.cells))) for row in records if any(row.cells)]
    header = find_header(label, records[:SAMPLE])
    if others:
        header.notes.append(
            f"Read the sheet {page.title!r} of {label}, and left out {counted(len(others), 'other')}: {listed(others)}."
        )
    body = [record for record in records if record.line > header.last]
    sheet = to_sheet(label, header, columns_of([row for _, _, row in body], width), lambda k: f"row {body[k].line}")

    first = {header.names[k] or f"Unnamed: {k}": line for line, k in reversed(unsaved) if line > header.last}
    problem = "this formula has no saved value: open the file in a spreadsheet and save it, or pass --ignore"
    flaws = {name: TableError(f"{label}, row {first[name]}, column {name!r}: {problem} {name!r}.") for name in first}
    return replace(sheet, flaws=dict(reversed(flaws.items())))


@contextlib.contextmanager
def _opened(stream: IO[bytes], *, data_only: bool) -> Iterator[Any]:
    import openpyxl

    with (
        warnings.catch_warnings(action="ignore", category=UserWarning),  # about styles, which are not read
        contextlib.closing(openpyxl.load_workbook(stream, read_only=True, data_only=data_only)) as book,
    ):
        for page in book.worksheets:
            page.reset_dimensions()  # some programs record too few, and a format far away makes too many
        yield book


def _spell(cell: object) -> str:
    if isinstance(cell, datetime.datetime):
        return str(cell).removesuffix(" 00:00:00")
    return "" if cell is None else str(cell).strip()


def _rows(label: str, page: Any, formulas: list[Place]) -> Iterator[Record]:
    """The rows that hold something, up to their last such cell. The places of formulas are added to `formulas`."""
    count = width = 0
    for line, row in filter(itemgetter(1), enumerate(page.iter_rows(), 1)):
        filled = {k: text for k, cell in enumerate(row) if cell.value is not None and (text := _spell(cell.value))}
        if filled:
            count, width = count + 1, max(width, max(filled) + 1)
            check_size(label, count * width)
            formulas += [(line, k) for k in filled if row[k].data_type == "f"]
            yield Record(line, line, [filled.get(k, "") for k in range(max(filled) + 1)])


def _promise(label: str, page: Any) -> tuple[bool, bool]:
    """Rank a worksheet above cover pages and notes: it has rows of several cells, and names an outcome."""
    rows = [row for _, _, row in islice(_rows(label, page, []), SAMPLE) if sum(map(bool, row)) > 1]
    return len(rows) > 1, any(cell.lower() in OUTCOME_NAMES for row in rows for cell in row)


def _put_saved_values(stream: IO[bytes], title: str, records: list[Record], formulas: list[Place]) -> list[Place]:
    """Replace formulas by their values, and return the places of those that have none."""
    rows, wanted, unsaved = {record.line: record.cells for record in records}, set(formulas), []
    with _opened(stream, data_only=True) as book:
        for line, row in enumerate(book[title].iter_rows(max_row=formulas[-1][0]), 1):
            for k in (k for k in range(len(rows.get(line, ()))) if (line, k) in wanted):
                if row[k].value is None and row[k].data_type == "n":  # a saved "" has the type of a string
                    unsaved.append((line, k))
                else:
                    rows[line][k] = _spell(row[k].value)
    return unsaved
