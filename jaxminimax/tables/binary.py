"""Workbooks, Parquet files and NumPy's files. Each says how large it is before its cells are read."""

import datetime
import math
import warnings
import zipfile
from collections.abc import Iterator
from itertools import islice
from typing import IO, Any

import numpy as np
import pandas as pd

from .layout import SAMPLE, Record, columns_of, find_header, to_sheet
from .sheet import OUTCOME_NAMES, Sheet, TableError, check_size, counted, listed


def from_frame(label: str, frame: pd.DataFrame) -> Sheet:
    """An index that says anything becomes the first columns."""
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
    frame = pd.DataFrame(array.astype(array.dtype.newbyteorder("="), copy=False))
    if array.dtype.names:
        return Sheet(label, frame)
    notes = [f"The columns of {label} are numbered from 1."] if array.ndim == 2 else []
    return Sheet(label, frame.set_axis(range(1, frame.shape[1] + 1), axis=1), notes=notes)


def read_parquet(label: str, stream: IO[bytes]) -> Sheet:
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(stream)
    check_size(label, file.metadata.num_rows * file.metadata.num_columns)
    return from_frame(label, file.read().to_pandas(integer_object_nulls=True))


def load_array(label: str, stream: IO[bytes]) -> np.ndarray:
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    check_size(label, math.prod(shape))
    if dtype.hasobject:
        raise TableError(f"{label} holds pickled objects, which are not safe to load: save numbers or strings.")
    stream.seek(0)
    return npy.read_array(stream)


def read_zip(label: str, stream: IO[bytes], transpose: bool) -> tuple[Sheet, bool]:
    """Read an .xlsx or an .npz file, and say whether it is still to be transposed."""
    with zipfile.ZipFile(stream) as archive:
        members = archive.namelist()
        if members and all(name.endswith(".npy") for name in members):
            arrays = {name.removesuffix(".npy"): load_array(label, archive.open(name)) for name in members}
            return _from_arrays(label, arrays, transpose), False
    if "xl/workbook.xml" not in members:
        raise TableError(f"{label} is an archive, but no .xlsx or .npz file: unpack it, or save it as CSV.")
    return _read_workbook(label, stream), transpose


def _from_arrays(label: str, arrays: dict[str, np.ndarray], transpose: bool) -> Sheet:
    """One matrix of predictions, and vectors that are further columns. Their length says which way it lies."""
    names = arrays.pop("names", None)
    vectors = {
        key[:-1] if key[:-1].lower() in OUTCOME_NAMES and key.endswith("s") else key: array.ravel()
        for key, array in arrays.items()
        if array.ndim == 1
    }
    matrices = [key for key, array in arrays.items() if array.ndim > 1]
    lengths = {len(vector) for vector in vectors.values()}
    shapes = ", ".join(f"{key} {array.shape}" for key, array in arrays.items())
    misfit = TableError(f"{label} holds {shapes}: save one matrix, and vectors with an entry per round.")
    if len(matrices) > 1 or len(lengths) > 1:
        raise misfit
    if not matrices:
        return Sheet(label, pd.DataFrame(vectors))
    matrix = arrays[matrices[0]]
    if lengths and not lengths & set(matrix.shape):
        raise misfit
    flip = transpose or matrices[0] == "experts"  # the library's own name for an (N, T) array
    if lengths and matrix.shape[0] != matrix.shape[1]:
        flip = matrix.shape[1] in lengths
    frame = from_array(label, matrix.T if flip else matrix).frame
    if names is not None:
        if names.shape != (frame.shape[1],):
            raise TableError(f"{label} has {names.size} names for {frame.shape[1]} experts: give one each.")
        frame = frame.set_axis(names.astype(str), axis=1)
    note = f"Read {matrices[0]!r} of {label} with a row per {'expert' if flip else 'round'}."
    frame = pd.concat([frame, pd.DataFrame(vectors, index=frame.index)], axis=1)
    return Sheet(label, frame, notes=[note], aside=frozenset(vectors))


def _spell(cell: object) -> str:
    if isinstance(cell, datetime.datetime):
        return str(cell).removesuffix(" 00:00:00")
    return "" if cell is None else str(cell).strip()


def _rows(worksheet: Any) -> Iterator[Record]:
    worksheet.reset_dimensions()  # some programs record too few
    for line, row in enumerate(worksheet.iter_rows(values_only=True), 1):
        if any(spelled := [_spell(cell) for cell in row]):
            yield Record(line, line, spelled)


def _promise(worksheet: Any) -> tuple[bool, bool]:
    """Rank a worksheet above cover pages and notes: it has rows of several cells, and names an outcome."""
    rows = [row for _, _, row in islice(_rows(worksheet), SAMPLE) if sum(map(bool, row)) > 1]
    return len(rows) > 1, any(cell.lower() in OUTCOME_NAMES for row in rows for cell in row)


def _read_workbook(label: str, stream: IO[bytes]) -> Sheet:
    import openpyxl

    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about styles, which are not read
        book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        sizes = {page.title: (page.max_row or 0) * (page.max_column or 0) for page in book.worksheets}
        page = max(book.worksheets, key=lambda page: (page.sheet_state == "visible", _promise(page)))
        check_size(label, sizes[page.title])
        records = list(_rows(page))
        book.close()
    width = max((len(record.cells) for record in records), default=0)
    records = [record._replace(cells=record.cells + [""] * (width - len(record.cells))) for record in records]
    header = find_header(label, records[:SAMPLE])
    if others := [title for title in sizes if title != page.title]:
        header.notes.append(
            f"Read the sheet {page.title!r} of {label}, and left out {counted(len(others), 'other')}: {listed(others)}."
        )
    body = [record for record in records if record.line > header.last]
    return to_sheet(label, header, columns_of([row for _, _, row in body], width), lambda k: f"row {body[k].line}")
