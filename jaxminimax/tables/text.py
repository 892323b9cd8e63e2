"""Text files: their encoding, separator, header and rows. Worksheets share the rules for the header.

pandas' own parser pads a short row with NaN, which would pass for missing predictions. So Arrow's parser
takes regular files, and `csv`, which is slower but knows its line, takes the rest.
"""

import codecs
import csv
import io
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jaxminimax.tables import cells
from jaxminimax.tables.ids import named_as_id
from jaxminimax.tables.sheet import OUTCOME_NAMES, Sheet, TableError, counted

# The library would take some valid UTF-8 for UTF-16 without a byte-order mark, which in a table is half zeros.
NARROW = ["utf_8", "utf_16", "utf_32", "cp1252"]
WIDE = ["utf_16", "utf_32", "utf_16_le", "utf_16_be"]
SAMPLE, SAMPLE_SIZE = 60, 2**15  # the rows and the characters that show the layout
# A probability. The spelling of any other number may matter: 1.10 can be a class, and 1.020 over a thousand.
SHARE = r"(?:-?(?:0(?:[.,][0-9]+)?|1(?:[.,]0+)?|[01](?:[.,][0-9]+)?[eE][-+]?[0-9]+)|NA|)"


def as_utf8(label: str, data: bytes) -> tuple[bytes, list[str]]:
    """Convert text to UTF-8, with a note if its encoding was a guess."""
    allowed = WIDE if 4 * data[:200].count(0) > len(data[:200]) else NARROW
    matches = charset_normalizer.from_bytes(data, cp_isolation=allowed, threshold=math.inf, preemptive_behaviour=False)
    if any("utf_8" in match.could_be_from_charset for match in matches):
        return data.removeprefix(codecs.BOM_UTF8), []
    best = matches.best()
    if best is None:
        raise TableError(f"{label} is no text in a known encoding: save it as UTF-8 CSV.")
    guessed = [f"{label} is not UTF-8, so it was read as Windows-1252."] if best.encoding == "cp1252" else []
    return str(best).encode(), guessed


def lines(data: bytes) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", newline="")


def _find_separator(data: bytes) -> str:
    """Find the separator that Excel's "sep=" line declares, or else the one that fits the first lines best."""
    if declared := re.match(rb'"?sep=([,;\t|])', data):
        return declared[1].decode()
    # What is quoted cannot separate, and prose would fill the sample.
    start = re.sub(r'"[^"]*"', "0", data[: 32 * SAMPLE_SIZE].decode(errors="ignore").replace("\0", ""))
    rows = list(islice(filter(str.strip, io.StringIO(start, newline=None)), SAMPLE // 2))
    sample = "".join(row.strip(" \n")[: SAMPLE_SIZE // len(rows)] + "\n" for row in rows)
    # Without a number in the last of them, words with spaces between them are one column.
    last = sample.splitlines()[-1:]
    spaces = " " if any(" " in row and any(map(cells.is_value, row.split())) for row in last) else ""
    candidates = [mark for mark in ",;\t|" + spaces if mark in sample]
    if candidates in ([], [","]):
        return ","
    import clevercsv  # which takes a quarter of a second

    dialect = clevercsv.Detector().detect(sample, delimiters=candidates)
    return (dialect and dialect.delimiter) or ","


class Record(NamedTuple):
    """A row of cells, and the lines of the file on which it starts and ends."""

    line: int
    last: int
    cells: list[str]


class Header(NamedTuple):
    names: list[str]
    last: int  # the line after which the data starts
    notes: list[str]


def _usual_width(rows: Sequence[list[str]]) -> int:
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _reach(row: list[str]) -> int:
    return max((k + 1 for k, cell in enumerate(row) if cell), default=0)


def _header_position(rows: list[list[str]], width: int) -> int:
    """Find the fullest row above the first row of values. Titles and notes such as "Rows, 92" are narrower."""
    reach = sorted(map(_reach, rows))[len(rows) // 2]
    holds_data = (any(map(cells.is_value, row)) and _reach(row) >= min(reach, 3) for row in rows)
    first = next((k for k, found in enumerate(holds_data) if found), len(rows))
    if first == 0:
        return 0
    named = [1 + sum(map(bool, row[1:])) for row in rows]  # the first cell is often empty, above an index
    best = max(range(first), key=lambda k: (len(rows[k]) <= width + 1, min(named[k], width)))
    if first == len(rows) or 2 * named[best] > named[first]:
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
    words = set(map(cells.word, second)) - {"", *cells.TRUTH}
    shares = all(cells.is_number(word) and not float(word).is_integer() for word in words)
    if len(set(first)) < len(first) or (named_as_id(names[0]) and shares):
        return False  # the ids are where the header has them, so the spare cell is elsewhere
    if all(cell.isdecimal() for cell in first):
        return int(first[0]) > 0 and all(int(a) < int(b) for a, b in pairwise(first)) and int(first[-1]) > 1
    return not any(map(cells.is_value, first))


def find_header(label: str, sample: Sequence[Record]) -> Header:
    sample = [record for record in sample if any(record.cells)]
    if not sample:
        raise TableError(f"{label} is empty: give a header and a row per round.")
    rows = [record.cells for record in sample]
    position = _header_position(rows, _usual_width(rows))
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
    width = _usual_width(below)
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


def _empty_rows(body: pa.Table) -> np.ndarray:
    empty = pa.repeat(True, len(body))
    for column in sorted(body.columns, key=lambda column: column.type == pa.string()):  # floats are quick
        empty = pc.and_(empty, _blank(column))
        if not pc.any(empty).as_py():
            break
    return np.flatnonzero(empty)


def to_sheet(label: str, header: Header, body: pa.Table, line_of: Callable[[int], str]) -> Sheet:
    """Drop the rows, and the unnamed columns, that are empty. `line_of` locates a row of `body`."""
    named = [k for k, name in enumerate(header.names) if name or not np.all(_blank(body[k]))]
    arrays = body.columns
    frame = cells.side_by_side([arrays[k] for k in named], [header.names[k] or f"Unnamed: {k}" for k in named])
    empty = _empty_rows(body)
    sheet = Sheet(label, frame, lambda row, name: f"{line_of(row)}, column {name!r}", list(header.notes))
    if not len(empty):
        return sheet
    sheet.notes.append(f"Skipped {counted(len(empty), 'empty row')} of {label}.")
    return sheet.rows(np.delete(np.arange(len(frame)), empty))


def read_delimited(label: str, data: bytes, notes: list[str]) -> Sheet:
    separator = _find_separator(data)
    sample = list(islice(_records(label, data, separator), SAMPLE))
    header = find_header(label, sample)

    def rows() -> Iterator[Record]:
        return (record for record in _records(label, data, separator) if record.line > header.last)

    floats, point = _float_columns(header, sample)
    body = _regular(data, separator, header, floats, point) if floats else None
    body = body or _regular(data, separator, header) or _irregular(label, rows(), len(header.names))
    if b"'" in data and re.search(b"'" + cells.FORMULA.encode(), data):  # undo the writer's guard against formulas
        header = header._replace(names=[re.sub(cells.GUARDED, r"\1", name) for name in header.names])
        for k, column in enumerate(body.columns):
            if column.type == pa.string() and pc.any(pc.starts_with(column, "'")).as_py():
                body = body.set_column(k, str(k), pc.replace_substring_regex(column, cells.GUARDED, r"\1"))
    header.notes[:0] = notes
    return to_sheet(label, header, body, lambda row: f"line {next(islice(rows(), row, None)).line}")


def _records(label: str, data: bytes, separator: str) -> Iterator[Record]:
    """Yield the rows of the file, without its empty lines."""
    csv.field_size_limit(2**31 - 1)
    raw: list[str] = []

    def remember() -> Iterator[str]:
        for line in lines(data):
            raw.append(line)
            yield line.strip().removeprefix("# ") if separator == " " else line  # as numpy.savetxt writes

    reader = csv.reader(remember(), delimiter=separator, skipinitialspace=True)
    for row in reader:
        line = reader.line_num - len(raw) + 1
        if len(raw) > 1:  # a stray quote would swallow the rows that follow
            try:
                tight = re.sub(f'" +(?=[{separator}\r\n])', '"', "".join(raw))
                next(csv.reader([tight], delimiter=separator, skipinitialspace=True, strict=True))
            except csv.Error:
                raise TableError(f"{label}, line {line}: a quote is left open: close it or delete it.") from None
        if len(row) > 1 or raw[0].strip():
            yield Record(line, reader.line_num, [cell.strip() for cell in row])
        raw.clear()


def _float_columns(header: Header, sample: list[Record]) -> tuple[list[int], str]:
    """Find the columns that are worth parsing straight to floats, and their decimal mark."""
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
    if floats and len(_empty_rows(body)) and data.find(b"NA", start) >= 0:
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
        for line, _, row in (record for record in block if len(record.cells) != width and any(record.cells)):
            mend = "fill it out, undo a stray line break, or delete the line if it is no row"
            mend = "name every column, and quote any cell that holds the separator" if len(row) > width else mend
            raise TableError(f"{label}, line {line}: {counted(len(row), 'cell')} where the header has {width}: {mend}.")
        blocks.append(columns_of([row if any(row) else [""] * width for _, _, row in block], width))
    return pa.concat_tables(blocks)
