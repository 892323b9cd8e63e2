"""Write a data frame so that nothing is lost: not the old file, not an input, not an id."""

import contextlib
import csv
import gzip
import math
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa

from jaxminimax import _files
from jaxminimax.tables.cells import FORMULA
from jaxminimax.tables.formats import has_index
from jaxminimax.tables.sheet import TableError, as_list
from jaxminimax.tables.table import Ratings, Table

Name = str | os.PathLike[str]
Inputs = Name | Table | Ratings | Iterable[Name | Table | Ratings]
Style = Callable[[Any], None] | None

SUFFIXES = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".xlsx", ".parquet")
SHEET_ROWS, SHEET_COLUMNS, CELL_LENGTH = 2**20, 2**14, 2**15 - 1
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def write(frame: pd.DataFrame, path: Name, *, inputs: Inputs) -> None:
    """Write the frame in the format of the path's suffix, whole or not at all.

    Text that starts with =, +, - or @ stays text in a spreadsheet, and `read` gives it back unchanged.
    An index is written unless it only counts the rows. What a format has no type for is written as text: an
    infinity or a whole number of over 15 digits in a worksheet, and a column of mixed types in Parquet.

    Args:
        frame: what to write, such as `table.ids.to_frame().assign(forecast=forecasts)`.
        path: a .csv, .tsv, .txt, .csv.gz, .tsv.gz, .xlsx or .parquet file. Without a suffix it is CSV.
        inputs: the tables and paths that the results come from. None of them is ever replaced.

    Raises:
        TableError: the path is an input or cannot be written, or its format cannot hold the frame.

    Example:
        >>> import pathlib, tempfile
        >>> table = jm.tables.example()
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "means.csv")
        ...     jm.tables.write(table.ids.to_frame().assign(mean=table.experts.mean(axis=0)), path, inputs=table)
        ...     path.exists()
        True
    """
    write_styled(frame, path, inputs)


def write_styled(frame: pd.DataFrame, path: Name, inputs: Inputs, style: Style = None) -> None:
    """As `write`. If the file is a workbook, `style` gets its worksheet before it is saved."""
    target = check_output(path, inputs)
    if has_index(frame):
        frame = frame.reset_index(allow_duplicates=True)
    frame = frame.set_axis([str(name) for name in frame.columns], axis=1)
    if frame.columns.has_duplicates:
        twice = frame.columns[frame.columns.duplicated()][0]
        raise TableError(f"{path} would have two columns named {twice!r}: rename one of them.")
    name = Path(path).name.lower()
    try:
        with replacing(target) as file:
            if name.endswith(".xlsx"):
                _write_workbook(frame, file, path, style)
            elif name.endswith(".parquet"):
                pd.DataFrame({name: _of_one_type(frame[name]) for name in frame}).to_parquet(file, index=False)
            else:
                data = as_text(frame, "\t" if name.endswith((".tsv", ".tsv.gz")) else ",")
                file.write(gzip.compress(data, compresslevel=6, mtime=0) if name.endswith(".gz") else data)
    except UnicodeEncodeError as error:
        broken = error.object[max(error.start - 20, 0) : error.end + 20]
        raise TableError(f"{path} cannot hold {broken!r}, which is no Unicode text: mend that cell.") from None


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[IO[bytes]]:
    """Replace a file atomically, or fail with one line."""
    try:
        with _files.replacing(target) as file:
            yield file
    except OSError as error:
        raise TableError(f"cannot write {target} ({error.strerror or error}): choose another place.") from error


def check_output(path: Name, inputs: Inputs, suffixes: tuple[str, ...] = SUFFIXES) -> Path:
    """Return the file that `write` would replace. Call it before long work, to refuse early."""
    name, target = Path(path).name.lower(), Path(os.path.realpath(os.path.expanduser(path)))
    if name == "-" or (target.exists() and not target.is_file()):
        raise TableError(f"{path} is not a file that can be written: give a file's name.")
    for item in as_list(inputs):
        for source in item.sources if isinstance(item, Table | Ratings) else [item]:
            with contextlib.suppress(OSError):  # one of the two is no file
                status = os.fstat(sys.stdin.fileno()) if source == "-" else os.stat(os.path.expanduser(source))
                if os.path.samestat(status, target.stat()):
                    raise TableError(f"{path} is an input, and is never replaced: choose another name.")
    if Path(name).suffix and not name.endswith(suffixes):
        raise TableError(f"{path} is of a format that is not written: end it in one of {', '.join(suffixes)}.")
    if not target.parent.is_dir():
        raise TableError(f"cannot write {path}, since there is no such folder: make it, or choose another.")
    if target.exists() and not os.access(target, os.W_OK):
        raise TableError(f"cannot write {path}, which is read-only: make it writable, or choose another name.")
    try:
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise TableError(f"cannot write {path} ({error.strerror}): choose another folder.") from None
    return target


def check_fits(frame: pd.DataFrame, path: Name) -> None:
    """Refuse what the format of the path cannot hold. Call it before long work, on the columns known by then."""
    if not os.fspath(path).lower().endswith(".xlsx"):
        return
    if len(frame) >= SHEET_ROWS or frame.shape[1] > SHEET_COLUMNS:
        raise TableError(f"{path} would have more rows or columns than a worksheet holds: write .csv or .parquet.")
    for name, column in frame.items():
        for row, text in enumerate(map(str, [name, *([] if column.dtype.kind in "biufM" else column)]), 1):
            if len(text) > CELL_LENGTH or _NOT_XML.search(text):
                raise TableError(f"{path}, row {row}, column {name!r}: a worksheet cannot hold this text: write .csv.")


def guard(cell: Any) -> Any:
    """Keep text from being run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and re.match(FORMULA, cell) else cell


def as_text(frame: pd.DataFrame, separator: str) -> bytes:
    guarded = frame.reset_index(drop=True)
    for name in (name for name, dtype in frame.dtypes.items() if dtype.kind not in "biufM"):
        guarded[name] = pd.Series(map(guard, frame[name]), dtype=object)
    guarded = guarded.rename(columns=guard)
    text = guarded.to_csv(index=False, sep=separator, lineterminator="\n")
    # A spreadsheet set to another separator, or a lone carriage return, would start a new cell inside bare text.
    if any(mark in text for mark in ",;\t|\r" if mark != separator):
        text = guarded.to_csv(index=False, sep=separator, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    return text.encode("ascii" if text.isascii() else "utf-8-sig")  # Excel knows UTF-8 only by its mark


def _of_one_type(column: pd.Series) -> pd.Series:
    try:
        pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        return column.astype(object).map(str, na_action="ignore")
    return column


def _write_workbook(frame: pd.DataFrame, file: IO[bytes], path: Name, style: Style) -> None:
    import openpyxl

    check_fits(frame, path)
    book = openpyxl.Workbook()
    page = book.active
    for k, (name, column) in enumerate(frame.items(), 1):
        for row, (value, gap) in enumerate(zip([name, *column.tolist()], [False, *column.isna()], strict=True), 1):
            # A worksheet keeps 15 digits of a whole number, no infinity and no time zone.
            if (isinstance(value, float) and math.isfinite(value)) or (isinstance(value, int) and abs(value) < 10**15):
                page.cell(row, k, value)
            elif not gap:
                text = str(value).removesuffix(" 00:00:00") if column.dtype.kind == "M" else str(value)
                cell = page.cell(row, k, text)
                cell.data_type, cell.number_format = "s", "@"
    if style:
        style(page)
    book.save(file)
