"""Turn paths, standard input or objects in memory into one sheet. A file's first bytes tell its format."""

import collections
import contextlib
import gzip
import io
import math
import os
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxminimax.tables import formats, reshape, text
from jaxminimax.tables.sheet import Names, Sheet, TableError, check_bytes, check_size

Source = str | os.PathLike[str] | pd.DataFrame | pd.Series | np.ndarray | list | Sheet

BLOCK = 2**20
GZIP, PARQUET, NPY, ZIP = b"\x1f\x8b", b"PAR1", b"\x93NUMPY", (b"PK\x03\x04", b"PK\x05\x06")
# Old Excel, bzip2, xz, Zstandard, pickle, HDF5, Feather and PDF.
FOREIGN = tuple(b"\xd0\xcf\x11 BZh9 \xfd7zXZ \x28\xb5\x2f\xfd \x80\x04 \x80\x05 \x89HDF ARROW1 %PDF".split())
DAMAGE = (OSError, EOFError, ValueError, KeyError, SyntaxError, zlib.error, zipfile.BadZipFile, pa.ArrowException)


def paths(*sources: object) -> tuple[str, ...]:
    """List the files among the sources, by names that outlast a change of directory."""
    names = [os.fspath(source) for source in sources if isinstance(source, str | os.PathLike)]
    return tuple(name if name == "-" else os.path.abspath(os.path.expanduser(name)) for name in names)


def load(source: Source, *, transpose: bool = False, role: str = "table", ignore: Names = None) -> Sheet:
    """Load the cells. Messages call a source without a file name by its `role`. Columns in `ignore` may be flawed."""
    label = f"the {role}"
    if isinstance(source, str | os.PathLike):
        path = os.fspath(source)
        if path == "-" and (sys.stdin is None or sys.stdin.isatty()):
            raise TableError("standard input holds no table: pipe one in, or give a file's name.")
        opener = _stdin if path == "-" else lambda: open(os.path.expanduser(path), "rb")  # noqa: SIM115
        return _load_file("standard input" if path == "-" else path, opener, transpose, ignore)
    if hasattr(source, "__arrow_c_stream__") and hasattr(source, "schema"):  # a table of Arrow, or of Polars
        source = pa.table(source).to_pandas(integer_object_nulls=True)
    if isinstance(source, Sheet | pd.DataFrame | pd.Series):
        sheet = source if isinstance(source, Sheet) else formats.from_frame(label, pd.DataFrame(source))
        return reshape.transposed(sheet) if transpose else sheet
    if not isinstance(source, list | tuple) and not hasattr(source, "__array__"):
        raise TableError(f"{label} is a {type(source).__name__}: give a path, '-' or a data frame.")
    rows = source if isinstance(source, list | tuple) else []
    check_size(label, len(rows) * np.size(rows[0]) if rows else math.prod(getattr(source, "shape", ())))
    try:
        array = np.ma.asarray(source) if any(map(np.ma.isMaskedArray, [source, *rows])) else np.asarray(source)
    except ValueError:
        raise TableError(f"the rows of {label} differ in length: give rows of one length.") from None
    return formats.from_array(label, array.T if transpose else array)


def load_bytes(label: str, data: bytes) -> Sheet:
    return _load_file(label, lambda: io.BytesIO(data))


def _stdin() -> contextlib.nullcontext[IO[bytes]]:
    binary = sys.stdin.buffer if hasattr(sys.stdin, "buffer") else io.BytesIO(sys.stdin.read().encode())
    return contextlib.nullcontext(binary)


def _load_file(label: str, opener: Callable[[], Any], transpose: bool = False, ignore: Names = None) -> Sheet:
    """Parse the file that `opener` opens, and turn whatever goes wrong into one line about it."""
    try:
        with opener() as file:
            sheet = _parse(label, file if file.seekable() else io.BytesIO(b"".join(_blocks(label, file))), transpose)
    except TableError:
        raise
    except DAMAGE as error:
        if isinstance(error, OSError) and error.strerror:
            raise TableError(f"cannot open {label} ({error.strerror}): give the path of a readable file.") from None
        raise TableError(f"{label} is damaged or cut short ({error}): save or copy it again.") from error
    ignored = sheet.select(ignore, "--ignore") if sheet.flaws else set()
    for name in (name for name in sheet.flaws if name not in ignored):
        raise sheet.flaws[name]
    return sheet


def _parse(label: str, file: IO[bytes], transpose: bool) -> Sheet:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    stream: Any = gzip.GzipFile(fileobj=file) if file.read(2) == GZIP else file
    file.seek(0)
    start = stream.read(BLOCK)
    if start.startswith(FOREIGN):
        raise TableError(f"{label} is in a format that is not read: save it as CSV, .xlsx or .parquet.")
    if not start.startswith((*ZIP, PARQUET, NPY)):
        check_size(label, _cells_in(start) * size / max(file.tell(), 1))
        check_bytes(label, size)
    stream.seek(0)
    if stream is not file:  # its start may say little of the rest, so unpack it once without keeping any
        collections.deque(_blocks(label, stream, packed=size), maxlen=0)
        stream.seek(0)
    if start.startswith(ZIP):
        return formats.read_zip(label, stream, transpose)
    if start.startswith(NPY):
        array = formats.load_array(label, stream)
        if not array.dtype.names:
            return formats.from_array(label, array.T if transpose else array)
        sheet = formats.from_array(label, array)
    elif start.startswith(PARQUET):
        import pyarrow.parquet

        parquet = pyarrow.parquet.ParquetFile(stream)
        check_size(label, parquet.metadata.num_rows * parquet.metadata.num_columns)
        sheet = formats.from_frame(label, parquet.read().to_pandas(integer_object_nulls=True))
    else:
        data, notes = text.as_utf8(label, stream.read())
        sheet = (formats.read_records if formats.is_json(data) else text.read_delimited)(label, data, notes)
    return reshape.transposed(sheet) if transpose else sheet


def _cells_in(block: bytes) -> float:
    """Estimate how many cells a piece of text holds, whatever its separator."""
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
