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
from dataclasses import replace
from pathlib import PurePath
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxminimax.tables import cells, formats, ids, reshape, text
from jaxminimax.tables.sheet import Flags, Names, Sheet, TableError, check_bytes, check_size, counted, listed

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


def table_sources(source: Source) -> list[Source]:
    """List the sources in `source`. A list is one array, unless it holds paths."""
    if isinstance(source, list | tuple) and source and all(isinstance(item, str | os.PathLike) for item in source):
        return list(source)
    return [source]


def load_wide(sources: list[Source], flags: Flags) -> Sheet:
    """Load a table of any shape, with a row per round."""
    if len(sources) > 1:
        return _join_models(sources, flags)
    sheet = load(sources[0], transpose=flags.transpose, ignore=flags.ignore)
    return ids.keyed(reshape.widened(sheet, flags.long_columns, flags.outcome) if flags.is_long else sheet, flags.id)


def load(source: Source, *, transpose: bool = False, role: str = "table", ignore: Names = None) -> Sheet:
    """Load the cells. Messages call a source without a file name by its `role`. Columns in `ignore` may be flawed."""
    label = f"the {role}"
    if isinstance(source, str | os.PathLike):
        path = os.fspath(source)
        if path == "-" and (sys.stdin is None or sys.stdin.isatty()):
            raise TableError("standard input holds no table: pipe one in, or give a file's name.")
        opener = _stdin if path == "-" else lambda: open(os.path.expanduser(path), "rb")  # noqa: SIM115
        return _load_file("standard input" if path == "-" else path, opener, transpose, ignore)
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


def _join_models(sources: list[Source], flags: Flags) -> Sheet:
    """Join a file per model on the ids, with the rounds in order of appearance."""
    if flags.transpose or flags.is_long:
        raise TableError("several tables need a row per round each: leave out --transpose and --long, or give one.")
    names = _model_names(paths(*sources))
    sheets = [ids.keyed(load(source), flags.id) for source in sources]
    key, rounds, rows = _align(sheets)
    count = len(rows[0])

    parts: dict[str, list[tuple[int, str]]] = {}  # for each column, the files and columns that it comes from
    aside, notes = {key} if key else set(), []
    outcome = next(filter(None, (sheet.find_outcome(flags.outcome) for sheet in sheets)), None)
    for k, (name, sheet) in enumerate(zip(names, sheets, strict=True)):
        own = sheet.find_outcome(flags.outcome)
        columns = _predictions(sheet, {own, sheet.key or (key and sheet.find(key))})
        parts |= {name if len(columns) == 1 else f"{name}:{column}": [(k, column)] for column in columns}
        if own and outcome:
            parts.setdefault(outcome, []).append((k, own))
        rest = [column for column in sheet.names if column not in {*columns, own, sheet.key, key and sheet.find(key)}]
        for column in (column for column in rest if column not in parts):
            parts[column] = [(k, column)]
            aside.add(column)
        notes += sheet.notes
    check_size("the table that the files make together", count * len(parts))

    merged = {name: _merged([(sheets[k], column, rows[k]) for k, column in origins]) for name, origins in parts.items()}
    frame = pd.DataFrame(({key: cells.series(rounds)} if key else {}) | merged)

    def place(row: int, name: str) -> str:
        for k, column in parts.get(name, []):
            if rows[k][row] >= 0:
                return f"{sheets[k].label}, {sheets[k].place(rows[k][row], column)}"
        return f"round {rounds[row].as_py()!r}, column {name!r}"

    notes.append(f"Read {len(sheets)} files, a model each, {f'joined on {key!r}' if key else 'matched row by row'}.")
    return Sheet("the table", frame, place, notes, frozenset(aside), key, sheets[0].foreign_key)


def _model_names(files: tuple[str, ...]) -> list[str]:
    """Name each model by its file or, where those names repeat, by as much of its path as differs."""
    if len(set(files)) < len(files):
        twice = next(name for name in files if files.count(name) > 1)
        raise TableError(f"{twice} is given twice: give each model's file once.")
    stems = [PurePath(name.removesuffix(".gz")).with_suffix("") for name in files]
    shared = PurePath(os.path.commonpath([os.path.abspath(stem.parent) for stem in stems]))
    folders = [os.path.relpath(stem.parent, shared) for stem in stems]
    ways = ([stem.name for stem in stems], folders, [os.path.relpath(name, shared) for name in files])
    return next(names for names in ways if len(set(names)) == len(files))


def _align(sheets: list[Sheet]) -> tuple[str | None, cells.Text, list[np.ndarray]]:
    """Return the name of the ids, all of them, and each file's row for each (or -1)."""
    first = sheets[0]
    shared = [name for name in ids.candidates(first, ()) if all(sheet.key or sheet.find(name) for sheet in sheets)]
    key = next((name for name in shared if ids.is_key(first.text(name))), None)
    if key is None:
        return None, pa.array(range(1, len(first.frame) + 1)), [_in_order(first, sheet, shared) for sheet in sheets]

    rounds = pa.array([], pa.string())
    found: list[np.ndarray] = []
    for sheet in sheets:
        sheet = sheet if sheet.key else ids.keyed(sheet, [str(sheet.find(key))])
        theirs = cells.joined(cells.text(sheet.frame[sheet.key]))
        positions = ids.locate(rounds, theirs).copy()
        new = positions < 0
        if found and new.all():
            raise sheet.error(0, str(sheet.key), f"and the other ids are none of {first.label}'s: see --id")
        positions[new] = len(rounds) + np.arange(new.sum())
        rounds = pa.concat_arrays([rounds, theirs.filter(new)])
        found.append(positions)
    rows = np.full((len(sheets), len(rounds)), -1)
    for row, positions in zip(rows, found, strict=True):
        row[positions] = np.arange(len(positions))
    return key, rounds, list(rows)


def _in_order(first: Sheet, sheet: Sheet, shared: list[str]) -> np.ndarray:
    """Match rows by their position, unless anything says that their order differs."""
    ours, theirs = ids.candidates(first, ()), ids.candidates(sheet, ())
    pairs = [(name, sheet.need(name, "--id")) for name in shared] or list(zip(ours[:1], theirs[:1], strict=False))
    pairs = [(a, b) for a, b in pairs if ids.named_as_id(a) or ids.named_as_id(b)]
    differ = any(first.text(a).to_pylist() != sheet.text(b).to_pylist() for a, b in pairs)
    if differ or len(sheet.frame) != len(first.frame):
        raise TableError(
            f"the {counted(len(sheet.frame), 'row')} of {sheet.label} do not match the {len(first.frame):,} of "
            f"{first.label}: give every file a column of distinct ids under one name, and name it with --id."
        )
    return np.arange(len(first.frame))


def _predictions(sheet: Sheet, taken: set[str | None]) -> list[str]:
    """List the columns of a model's file that may be its predictions."""
    rest = [name for name in sheet.names if name not in taken and name not in sheet.aside]
    rest = [name for name in rest if not ids.is_id(name, sheet.frame[name]) or len(rest) == 1]
    if len(rest) > 1:
        named = reshape.find_parts(replace(sheet, frame=sheet.frame[rest]), {"": reshape.LONG_NAMES["prediction"]})[""]
        rest = [named] if named else rest
    if not rest:
        mend = "if its predictions are named like an outcome, name the true one with --outcome COLUMN"
        raise TableError(f"{sheet.label} has no column of predictions among {listed(sheet.names)}: {mend}.")
    return rest


def _merged(origins: list[tuple[Sheet, str, np.ndarray]]) -> pd.Series:
    """Make one column from the files that have it, which must agree."""
    taken = (cells.joined(sheet.text(name)).take(pa.array(rows, mask=rows < 0)) for sheet, name, rows in origins)
    merged, *later = map(cells.series, taken)
    for column, (sheet, name, rows) in zip(later, origins[1:], strict=True):
        known, said = (np.array(words, object)[codes] for codes, words, _ in map(cells.spoken, (merged, column)))
        if (clash := (said != "") & (known != "") & (said != known)).any():
            raise sheet.error(int(rows[clash.argmax()]), name, "contradicts an earlier file's outcome: make them agree")
        merged = merged.where(known != "", column)
    return merged
