"""Text files with a separator, and rows of equal length.

pandas' own parser pads a short row with NaN, which would pass for missing predictions. So Arrow's parser
takes regular files, and `csv`, which is slower but knows its line, takes the rest.
"""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jaxminimax.tables import cells
from jaxminimax.tables.ids import named_as_id
from jaxminimax.tables.layout import SAMPLE, Header, Record, columns_of, empty_rows, find_header, to_sheet
from jaxminimax.tables.records import is_json, read_records
from jaxminimax.tables.sheet import Sheet, TableError, counted
from jaxminimax.tables.text import as_utf8, find_separator, lines

SHARE = r"(?:-?[01](?:[.,][0-9]+)?(?:[eE][-+]?[0-9]+)?|NA|)"


def read_text(label: str, data: bytes) -> Sheet:
    """The cells of a text file, in any layout."""
    data, notes = as_utf8(label, data)
    if is_json(data):
        return read_records(label, data, notes)
    separator = find_separator(data)
    sample = list(islice(_records(label, data, separator), SAMPLE))
    header = find_header(label, sample)

    def rows() -> Iterator[Record]:
        return (record for record in _records(label, data, separator) if record.line > header.last)

    floats, point = _float_columns(header, sample)
    body = _regular(data, separator, header, floats, point) if floats else None
    if body is None:
        body = _regular(data, separator, header)
    if body is None:
        body = _irregular(label, rows(), len(header.names))
    if b"'" in data and re.search(
        b"'" + cells.FORMULA.encode(), data
    ):  # the writer's guard against formulas comes off again
        header = header._replace(names=[re.sub(cells.GUARDED, r"\1", name) for name in header.names])
        body = pa.table(list(map(_unguarded, body.columns)), body.column_names)
    header = header._replace(notes=notes + header.notes)
    return to_sheet(label, header, body, lambda row: f"line {next(islice(rows(), row, None)).line}")


def _unguarded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if column.type == pa.string() and pc.any(pc.starts_with(column, "'")).as_py():
        return pc.replace_substring_regex(column, cells.GUARDED, r"\1")
    return column


def _records(label: str, data: bytes, separator: str, *, check_quotes: bool = True) -> Iterator[Record]:
    """The rows of the file, without its empty lines."""
    csv.field_size_limit(2**31 - 1)
    raw: list[str] = []

    def remember() -> Iterator[str]:
        for line in lines(data):
            raw.append(line)
            yield line.strip().removeprefix("# ") if separator == " " else line  # as numpy.savetxt writes

    reader = csv.reader(remember(), delimiter=separator, skipinitialspace=True)
    for row in reader:
        line = reader.line_num - len(raw) + 1
        if check_quotes and len(raw) > 1:  # a stray quote would swallow the rows that follow
            try:
                tight = re.sub(f'" +(?=[{separator}\r\n])', '"', "".join(raw))
                next(csv.reader([tight], delimiter=separator, skipinitialspace=True, strict=True))
            except csv.Error:
                raise TableError(f"{label}, line {line}: a quote is left open: close it or delete it.") from None
        if len(row) > 1 or raw[0].strip():
            yield Record(line, reader.line_num, [cell.strip() for cell in row])
        raw.clear()


def _float_columns(header: Header, sample: list[Record]) -> tuple[list[int], str]:
    """The columns that are worth parsing straight to floats, and their decimal mark."""
    rows = [row for line, _, row in sample if line > header.last and len(row) == len(header.names)]
    if 2 * len(rows) < SAMPLE:
        return [], "."
    columns = ["\n".join(column) for column in zip(*rows, strict=True)]
    floats = [k for k, column in enumerate(columns) if re.fullmatch(f"(?:{SHARE}\n)*+{SHARE}", column)]
    floats = [k for k in floats if columns[k].strip() and not named_as_id(header.names[k])]
    return floats, "," if any("," in columns[k] for k in floats) else "."


def _regular(
    data: bytes, separator: str, header: Header, floats: Sequence[int] = (), point: str = "."
) -> pa.Table | None:
    """Parse the rows under the header, unless something about them needs a closer look."""
    start = sum(len(line.encode()) for line in islice(lines(data), header.last))
    quoted = data.find(b'"', start) >= 0
    names = [str(k) for k in range(len(header.names))]
    if separator == " " or len(names) == 1:
        return None
    try:
        body = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(data)[start:]),
            pyarrow.csv.ReadOptions(column_names=names, block_size=max(2**20, min(2**14 * len(names), 2**28))),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=quoted),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()) | {names[k]: pa.float64() for k in floats},
                null_values=["", "NA"],  # for floats alone, since an id may be NA
                decimal_point=point,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid:
        return None
    for column in (body[k] for k in floats):
        # Whole numbers that go on beyond 1 may be ids after all, which must stay text.
        if not cells.fractional(np.asarray(column[:SAMPLE])).any() and (pc.max(column).as_py() or 0) > 1:
            return None
    if floats and len(empty_rows(body)) and data.find(b"NA", start) >= 0:
        return None  # a row of NA is a round and an empty row is not, but as floats they look alike
    if quoted:
        # Arrow does not see a quote that follows a space, nor one that is left open.
        suspect = data.count(b"\n", start) - data.endswith(b"\n") >= len(body) or b"\n" not in data
        texts = (column for column in body.columns if suspect and column.type == pa.string())
        broken = any(pc.any(pc.match_substring_regex(column, "[\r\n]")).as_py() for column in texts)
        if broken or f'{separator} "'.encode() in data:
            return None
    return body


def _irregular(label: str, records: Iterator[Record], width: int) -> pa.Table:
    blocks = [columns_of([], width)]
    while block := list(islice(records, 10_000)):
        for line, _, row in block:
            if len(row) != width and any(row):
                mend = "fill it out, undo a stray line break, or delete the line if it is no row"
                if len(row) > width:
                    mend = "name every column, and quote any cell that holds the separator"
                raise TableError(
                    f"{label}, line {line}: {counted(len(row), 'cell')} where the header has {width}: {mend}."
                )
        blocks.append(columns_of([row if any(row) else [""] * width for _, _, row in block], width))
    return pa.concat_tables(blocks)
