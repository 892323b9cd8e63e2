"""Data frames, arrays, NumPy's files, Parquet, Excel and JSON. Each says how large it is before it is read."""

import contextlib
import datetime
import json
import math
import re
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from operator import itemgetter
from typing import IO, Any

import numpy as np
import pandas as pd

from jaxminimax.tables.reshape import transposed
from jaxminimax.tables.sheet import OUTCOME_NAMES, Sheet, TableError, check_bytes, check_size, listed
from jaxminimax.tables.text import SAMPLE, Record, columns_of, find_header, lines, to_sheet

Place = tuple[int, int]  # a row's number from 1, and a column's from 0


def from_frame(label: str, frame: pd.DataFrame) -> Sheet:
    """Make a sheet whose first columns are the index, if that says anything."""
    check_size(label, frame.size)
    if isinstance(frame.columns, pd.MultiIndex):
        frame = frame.set_axis([" ".join(map(str, levels)) for levels in frame.columns], axis=1)
    if not has_index(frame):
        return Sheet(label, frame.reset_index(drop=True))
    depth, wide = frame.index.nlevels, frame.reset_index(allow_duplicates=True)
    # set_index(drop=False) leaves a copy of the index among the columns.
    kept = [k for k in range(wide.shape[1]) if k >= depth or wide.columns[k] not in frame.columns]
    aside = frozenset(str(wide.columns[k]).strip() for k in kept if k < depth)
    return Sheet(label, wide.iloc[:, kept], aside=aside)


def has_index(frame: pd.DataFrame | pd.Series) -> bool:
    return frame.index.name is not None or not frame.index.equals(pd.RangeIndex(len(frame)))


def from_array(label: str, array: np.ndarray) -> Sheet:
    if array.ndim not in (1, 2):
        raise TableError(f"{label} has shape {array.shape}: give a row per round and a column per expert.")
    check_size(label, array.size)
    frame = pd.DataFrame(np.ma.getdata(array).astype(array.dtype.newbyteorder("="), copy=False))
    if np.ma.isMaskedArray(array):
        frame = frame.mask(pd.DataFrame(np.ma.getmaskarray(array)))
    if array.dtype.names:
        return Sheet(label, frame)
    notes = [f"The columns of {label} are numbered from 1."] if array.ndim == 2 else []
    return Sheet(label, frame.set_axis(range(1, frame.shape[1] + 1), axis=1), notes=notes)


def load_array(label: str, stream: IO[bytes]) -> np.ndarray:
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    check_size(label, math.prod(shape))
    check_bytes(label, math.prod(shape) * dtype.itemsize)
    if dtype.hasobject:
        raise TableError(f"{label} holds pickled objects, which are not safe to load: save numbers or strings.")
    stream.seek(0)
    return npy.read_array(stream)


def read_zip(label: str, stream: IO[bytes], transpose: bool) -> Sheet:
    """Read an .xlsx or an .npz file."""
    with zipfile.ZipFile(stream) as archive:
        members, unpacked = archive.namelist(), sum(member.file_size for member in archive.infolist())
        check_bytes(label, unpacked)
        if members and all(name.endswith(".npy") for name in members):
            arrays = {name.removesuffix(".npy"): load_array(label, archive.open(name)) for name in members}
            return _from_arrays(label, arrays, transpose)
    if "xl/workbook.xml" not in members:
        raise TableError(f"{label} is an archive, but no .xlsx or .npz file: unpack it, or save it as CSV.")
    check_bytes(label, unpacked, packed=stream.seek(0, 2))
    return transposed(_read_workbook(label, stream)) if transpose else _read_workbook(label, stream)


def _from_arrays(label: str, arrays: dict[str, np.ndarray], transpose: bool) -> Sheet:
    """Read one matrix of predictions, and vectors as further columns. Their length says which way it lies."""
    names = arrays.pop("names", None)
    singular = {key: key.removesuffix("s") for key in arrays if key.removesuffix("s").lower() in OUTCOME_NAMES}
    vectors = {singular.get(key, key): array for key, array in arrays.items() if array.ndim == 1}
    matrices = [key for key, array in arrays.items() if array.ndim > 1]
    lengths = {len(vector) for vector in vectors.values()}
    shapes = ", ".join(f"{key} {array.shape}" for key, array in arrays.items())
    if len(matrices) > 1 or len(lengths) > 1 or (matrices and lengths - set(arrays[matrices[0]].shape)):
        raise TableError(f"{label} holds {shapes}: save one matrix, and vectors with an entry per round.")
    if not matrices:
        return Sheet(label, pd.DataFrame(vectors))
    matrix = arrays[matrices[0]]
    flip = transpose or matrices[0] == "experts"  # the library's own name for an (N, T) array
    if lengths and matrix.shape[0] != matrix.shape[1]:
        flip = matrix.shape[1] in lengths
    frame = from_array(label, matrix.T if flip else matrix).frame
    if names is not None:
        if names.shape != (frame.shape[1],):
            raise TableError(f"{label} has {names.size} names for {frame.shape[1]} experts: give one each.")
        frame.columns = names.astype(str)
    note = f"Read {matrices[0]!r} of {label} with a row per {'expert' if flip else 'round'}."
    frame = pd.concat([frame, pd.DataFrame(vectors, index=frame.index)], axis=1)
    return Sheet(label, frame, notes=[note], aside=frozenset(vectors))


def _read_workbook(label: str, stream: IO[bytes]) -> Sheet:
    """Read the likeliest worksheet. A formula gives its saved value."""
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
        header.notes.append(f"Read the sheet {page.title!r} of {label}, and left out {listed(others)}.")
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
    """Yield the rows that hold something, whatever is formatted. Add the places of formulas to `formulas`."""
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


def is_json(data: bytes) -> bool:
    """Whether the text opens as JSON does, perhaps under a comment or a fence."""
    return re.match(rb'((//|#|```).*\n)*\s*(\[\s*)?[\[{]\s*["\d]', data[:500]) is not None


def read_records(label: str, data: bytes, notes: list[str]) -> Sheet:
    """Read an object per line, or an array of them. Numbers stay as written, so that a long id keeps its digits."""
    decoder = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
    is_array = re.match(rb"\s*\[", data) is not None
    records = {}
    for number, piece in enumerate([data.decode()] if is_array else lines(data), 1):
        try:
            value = decoder.decode(piece) if piece.strip() else {}
        except (ValueError, RecursionError) as error:
            value, number = None, getattr(error, "lineno", 1) if is_array else number
        items = enumerate(value, 1) if is_array and value else [(number, value)] * bool(piece.strip())
        for k, record in items:
            place = f"{'record' if is_array and value else 'line'} {k}"
            if not isinstance(record, dict):
                mend = "write an object per line or an array of objects, or pass a data frame from pandas.read_json"
                raise TableError(f"{label}, {place}: this is not one whole JSON object: {mend}.")
            records[place] = _flat(record)
    check_size(label, len(records) * len(set().union(*records.values())))
    frame, places = pd.DataFrame(list(records.values()), dtype=object), list(records)
    return Sheet(label, frame, lambda row, name: f"{places[row]}, field {name!r}", notes)


def _flat(record: dict, prefix: str = "") -> dict[str, str | None]:
    fields: dict[str, str | None] = {}
    for name, value in record.items():
        if isinstance(value, dict):
            fields |= _flat(value, f"{prefix}{name}.")
        else:
            plain = value is None or isinstance(value, str)
            fields[prefix + name] = value if plain else json.dumps(value, ensure_ascii=False)
    return fields
