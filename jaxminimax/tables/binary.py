"""Data frames, arrays, Parquet files and NumPy's files. Each says how large it is before its cells are read."""

import math
import zipfile
from typing import IO

import numpy as np
import pandas as pd

from jaxminimax.tables.sheet import OUTCOME_NAMES, Sheet, TableError, check_bytes, check_size
from jaxminimax.tables.workbook import read_workbook


def from_frame(label: str, frame: pd.DataFrame) -> Sheet:
    """An index that says anything becomes the first columns."""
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
    check_bytes(label, math.prod(shape) * dtype.itemsize)
    if dtype.hasobject:
        raise TableError(f"{label} holds pickled objects, which are not safe to load: save numbers or strings.")
    stream.seek(0)
    return npy.read_array(stream)


def read_zip(label: str, stream: IO[bytes], transpose: bool) -> tuple[Sheet, bool]:
    """Read an .xlsx or an .npz file, and say whether it is still to be transposed."""
    with zipfile.ZipFile(stream) as archive:
        members, unpacked = archive.namelist(), sum(member.file_size for member in archive.infolist())
        check_bytes(label, unpacked)
        if members and all(name.endswith(".npy") for name in members):
            arrays = {name.removesuffix(".npy"): load_array(label, archive.open(name)) for name in members}
            return _from_arrays(label, arrays, transpose), False
    if "xl/workbook.xml" not in members:
        raise TableError(f"{label} is an archive, but no .xlsx or .npz file: unpack it, or save it as CSV.")
    check_bytes(label, unpacked, packed=stream.seek(0, 2))
    return read_workbook(label, stream), transpose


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
