"""Turn a path, standard input or an object in memory into a sheet. A file's first bytes tell its format."""

import collections
import contextlib
import gzip
import io
import math
import os
import sys
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxminimax.tables import binary, reshape
from jaxminimax.tables.delimited import read_text
from jaxminimax.tables.sheet import Sheet, TableError, check_bytes, check_size

Source = str | os.PathLike[str] | pd.DataFrame | pd.Series | np.ndarray | list | Sheet

BLOCK = 2**20
GZIP, PARQUET, NPY, ZIP = b"\x1f\x8b", b"PAR1", b"\x93NUMPY", (b"PK\x03\x04", b"PK\x05\x06")
# Old Excel, bzip2, xz, Zstandard, pickle, HDF5, Feather and PDF.
FOREIGN = (
    b"\xd0\xcf\x11",
    b"BZh9",
    b"\xfd7zXZ",
    b"\x28\xb5\x2f\xfd",
    b"\x80\x04",
    b"\x80\x05",
    b"\x89HDF",
    b"ARROW1",
    b"%PDF",
)


def paths(*sources: object) -> tuple[str, ...]:
    """The files among the sources, by names that outlast a change of directory."""
    names = [os.fspath(source) for source in sources if isinstance(source, str | os.PathLike)]
    return tuple(name if name == "-" else os.path.abspath(os.path.expanduser(name)) for name in names)


def load(source: Source, *, transpose: bool = False, role: str = "table", ignore: Iterable[str] = ()) -> Sheet:
    """Load the cells. Messages call a source without a file name by its `role`. Columns in `ignore` may be flawed."""
    label = f"the {role}"
    if isinstance(source, Sheet):
        sheet = source
    elif isinstance(source, str | os.PathLike):
        sheet, transpose = _load_file(os.fspath(source), transpose)
        _check_flaws(sheet, ignore)
    elif isinstance(source, pd.DataFrame | pd.Series):
        sheet = binary.from_frame(label, pd.DataFrame(source))
    elif isinstance(source, list | tuple) or hasattr(source, "__array__"):
        array = _as_array(label, source)
        sheet, transpose = binary.from_array(label, array.T if transpose else array), False
    else:
        raise TableError(f"{label} is a {type(source).__name__}: give a path, '-' or a data frame.")
    return reshape.transposed(sheet) if transpose else sheet


def _check_flaws(sheet: Sheet, ignore: Iterable[str] = ()) -> Sheet:
    ignored = sheet.select(ignore, "--ignore") if sheet.flaws else set()
    for name in (name for name in sheet.flaws if name not in ignored):
        raise sheet.flaws[name]
    return sheet


def _as_array(label: str, source: Any) -> np.ndarray:
    """An array that keeps its mask, or those of its rows."""
    rows = source if isinstance(source, list | tuple) else []
    check_size(label, len(rows) * np.size(rows[0]) if rows else math.prod(getattr(source, "shape", ())))
    try:
        return np.ma.asarray(source) if any(map(np.ma.isMaskedArray, [source, *rows])) else np.asarray(source)
    except ValueError:
        raise TableError(f"the rows of {label} differ in length: give rows of one length.") from None


def _load_file(path: str, transpose: bool) -> tuple[Sheet, bool]:
    label = "standard input" if path == "-" else path
    if path == "-" and (sys.stdin is None or sys.stdin.isatty()):
        raise TableError("standard input holds no table: pipe one in, or give a file's name.")
    with (
        _blaming(label),
        contextlib.nullcontext(_stdin()) if path == "-" else open(os.path.expanduser(path), "rb") as file,
    ):
        return _load_stream(label, file, transpose)


def load_bytes(label: str, data: bytes) -> Sheet:
    """Load the cells of a file that is already in memory."""
    with _blaming(label):
        return _check_flaws(_load_stream(label, io.BytesIO(data), transpose=False)[0])


@contextlib.contextmanager
def _blaming(label: str) -> Iterator[None]:
    """Turn whatever a parser raises into one line about the file."""
    try:
        yield
    except TableError:
        raise
    except (
        OSError,
        EOFError,
        ValueError,
        KeyError,
        SyntaxError,
        zlib.error,
        zipfile.BadZipFile,
        pa.ArrowException,
    ) as error:
        if isinstance(error, OSError) and error.strerror:
            raise TableError(f"cannot open {label} ({error.strerror}): give the path of a readable file.") from None
        raise TableError(f"{label} is damaged or cut short ({error}): save or copy it again.") from error


def _stdin() -> IO[bytes]:
    return sys.stdin.buffer if hasattr(sys.stdin, "buffer") else io.BytesIO(sys.stdin.read().encode())


def _load_stream(label: str, file: IO[bytes], transpose: bool) -> tuple[Sheet, bool]:
    """Read a file of any format, and say whether it is still to be transposed."""
    if not file.seekable():
        file = io.BytesIO(b"".join(_blocks(label, file)))
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    stream: Any = gzip.GzipFile(fileobj=file) if file.read(2) == GZIP else file
    file.seek(0)
    start = stream.read(BLOCK)
    if not start.startswith((*ZIP, PARQUET, NPY, *FOREIGN)):
        check_size(label, _cells_in(start) * size / max(file.tell(), 1))
        check_bytes(label, size)
    stream.seek(0)
    if stream is not file:  # its start may say little of the rest, so unpack it once without keeping any
        collections.deque(_blocks(label, stream, packed=size), maxlen=0)
        stream.seek(0)
    if start.startswith(ZIP):
        return binary.read_zip(label, stream, transpose)
    if start.startswith(PARQUET):
        return binary.read_parquet(label, stream), transpose
    if start.startswith(NPY):
        array = binary.load_array(label, stream)
        if array.dtype.names:
            return binary.from_array(label, array), transpose
        return binary.from_array(label, array.T if transpose else array), False
    if start.startswith(FOREIGN):
        raise TableError(f"{label} is in a format that is not read: save it as CSV, .xlsx or .parquet.")
    return read_text(label, stream.read()), transpose


def _cells_in(block: bytes) -> float:
    """About how many cells a piece of text holds, whatever its separator."""
    start = block[: BLOCK // 16]
    ends, marks = start.count(b"\n"), max(start.count(separator) for separator in b",;\t|")
    count = marks + ends if marks > ends / 2 else len(start.split())
    return count * len(block) / max(len(start), 1)


def _blocks(label: str, stream: IO[bytes], packed: int | None = None) -> Iterator[bytes]:
    """Read a stream of unknown length, but stop once it is too large."""
    size, count, is_text = 0, 0.0, None
    while block := stream.read(BLOCK):
        is_text = not block.startswith((*ZIP, PARQUET, NPY, GZIP)) if is_text is None else is_text
        size, count = size + len(block), count + (_cells_in(block) if is_text else 0)
        check_size(label, count)
        check_bytes(label, size, packed)
        yield block
