"""Batches of rows to label in a spreadsheet, and the test of whether an output file is safe to replace."""

import contextlib
import hashlib
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxminimax.tables import Table, cells
from jaxminimax.tables.answers import Answered
from jaxminimax.tables.kinds import Words
from jaxminimax.tables.sheet import OUTCOME_NAMES
from jaxminimax.tables.stamps import LABELS_COLUMN, PLAN_COLUMN, Stamp, fingerprint, id_texts

ANSWERS_SHEET = "allowed answers"
_WIDEST, _LONGEST_LIST = 60, 255  # characters


def beside_ids(table: Table, rows: Any, results: Mapping[str, Any], details: Iterable[str] = ()) -> pd.DataFrame:
    """The ids and details of some rounds, then the results. A column of the table's gives way to a result's name."""
    own = pd.concat([table.ids, table.details[list(details)]], axis=1).iloc[rows].reset_index(drop=True)
    return own.rename(columns={name: f"{name} in table" for name in results}).assign(**results)


def batch(known: Answered, rows: Sequence[int], stamps: Sequence[Stamp]) -> pd.DataFrame:
    """The rows with their stamps, and an outcome column that is blank unless the answer is known."""
    table, names = known.table, known.words.names
    # A second column named like an outcome would make the filled-in file ambiguous.
    details = [name for name in table.details.columns if name.lower() not in OUTCOME_NAMES]
    values = table.outcomes[list(rows)] * (100 if known.keywords.get("percent") and not names else 1)
    answers = [None if np.isnan(value) else names[int(value)] if names else f"{value:.15g}" for value in values]
    cells = [
        str(stamp.marked(row=row + 1, width=len(details) + 3, **({} if answer is None else {"known": ""})))
        for row, stamp, answer in zip(rows, stamps, answers, strict=True)
    ]
    dtype: Any = {("0", "1"): "Int64", (): "Float64"}.get(names, "string")
    filled = pd.Series(answers, dtype="string").astype(dtype)
    return beside_ids(table, list(rows), {PLAN_COLUMN: cells, table.outcome or "outcome": filled}, details)


def style(words: Words, page: Any) -> None:
    """Give a worksheet readable columns, a header that stays in view, and a list of answers in its last column."""
    from openpyxl.styles import Alignment, Font
    from openpyxl.worksheet.datavalidation import DataValidation

    allowed, wrapped = [*words.allowed(), words.skip], Alignment(wrap_text=True, vertical="top")
    page.freeze_panes = "A2"
    *shown, stamps, answers = page.iter_cols()
    for column in shown:
        width = max(len(str(cell.value or "")) for cell in column)
        page.column_dimensions[column[0].column_letter].width = min(width, _WIDEST) + 3
        for cell in column:
            cell.alignment = wrapped
    page.column_dimensions[stamps[0].column_letter].width = len(PLAN_COLUMN) + 3
    for cell in stamps[1:]:  # text that is too long would otherwise run over the blank answer beside it
        cell.alignment = Alignment(horizontal="fill", vertical="top")
    letter = answers[0].column_letter
    page.column_dimensions[letter].width = min(max(map(len, [*allowed, answers[0].value])), _WIDEST) + 5
    for cell in page[1]:
        cell.font = Font(bold=True)
    if words.names not in (("0", "1"), ()):
        for cell in answers:
            cell.number_format = "@"  # or a class such as 1-2 would become a date
    if len(answers) > 1 and words.names:
        # A warning and no ban, since the true class may be one that no expert names.
        choice = DataValidation("list", _listing(allowed, page.parent), errorStyle="warning", allow_blank=True)
        choice.showErrorMessage, choice.error = True, "This is not in the list of answers."
        choice.add(f"{letter}2:{letter}{len(answers)}")
        page.add_data_validation(choice)


def _listing(allowed: list[str], book: Any) -> str:
    """The formula for a list: the words themselves, or a hidden worksheet if they are many or hold commas."""
    text = ",".join(allowed)
    if len(text) <= _LONGEST_LIST and text.count(",") < len(allowed) and '"' not in text:
        return f'"{text}"'
    page = book.create_sheet(ANSWERS_SHEET)
    page.sheet_state = "hidden"
    for row, word in enumerate(allowed, 1):
        page.cell(row, 1, word).data_type = "s"
    return f"'{ANSWERS_SHEET}'!$A$1:$A${len(allowed)}"


def seal(path: Path) -> None:
    """Mark a file of results as untouched: put its checksum in the fraction of a second of its modification time.

    That adds no column and no file, and any edit breaks it. A file system with coarser times keeps no seal.
    """
    with contextlib.suppress(OSError):
        status = path.stat()
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns - (status.st_mtime_ns - _checksum(path)) % 10**9))


def _checksum(path: Path) -> int:
    """A count of nanoseconds under a second, in the steps of 100 that Windows keeps."""
    with open(path, "rb") as file:
        return 100 * (1 + int(hashlib.file_digest(file, "sha256").hexdigest(), 16) % (10**7 - 1))


def may_hold_answers(path: Path, known: Answered, results: pd.DataFrame | None = None, *, early: bool = False) -> bool:
    """False only for a file that is empty, sealed or a blank batch, or all of whose cells are in the new `results`.

    If it is too `early` to have those, any file of forecasts passes for now.
    """
    if not path.exists() or (path.stat().st_size < 100 and not path.read_bytes().strip()):
        return False
    try:
        if path.stat().st_mtime_ns % 10**9 == _checksum(path):
            return False
        frame = _as_written(path)
        if list(frame.columns[-2:-1]) == [PLAN_COLUMN]:
            return not _is_blank_plan(frame, known.table, known.words)
        if results is not None and not frame.empty:
            return not all(_agree(frame[name], results[name][: len(frame)]) for name in frame)
    except Exception:  # whatever stops the reading or the comparing, the file is not as it was written
        return True
    return not (early and "prediction" in frame) and not (frame.empty and LABELS_COLUMN in frame)


def _agree(old: pd.Series, new: pd.Series) -> bool:
    """Whether each old cell is blank, or the same as the new one."""
    if new.dtype.kind == "f":
        same = np.array([cell or "nan" for cell in old], new.to_numpy().dtype) == new.to_numpy()
    else:
        same = old.map(_plain).to_numpy() == [_plain(cell) for cell in cells.text(new).to_pylist()]
    return bool((same | (old == "")).all())


def _as_written(path: Path) -> pd.DataFrame:
    """The cells as text, read in just the way that they are written. A file that was saved in another is touched."""
    name = path.name.lower()
    if name.endswith(".parquet"):
        frame = pd.read_parquet(path)
    elif name.endswith(".xlsx"):
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            pages = pd.read_excel(path, None, dtype=object, keep_default_na=False)
        (frame,) = (page for title, page in pages.items() if title != ANSWERS_SHEET)
    else:
        separator = "\t" if name.endswith((".tsv", ".tsv.gz")) else ","
        rows = pd.read_csv(path, sep=separator, dtype=str, header=None, keep_default_na=False)
        rows = rows.replace(cells.GUARDED, r"\1", regex=True)
        frame = rows[1:].set_axis(rows.iloc[0], axis=1)
    return pd.DataFrame({str(column): cells.text(frame[column]).to_pylist() for column in frame}, dtype=object)


def _is_blank_plan(frame: pd.DataFrame, table: Table, words: Words) -> bool:
    stamps, details = [Stamp.parse(cell) for cell in frame[PLAN_COLUMN]], frame.columns[1:-2]
    answers, own = frame.iloc[:, -1], fingerprint(table)
    if any(int(stamp.marks.get("width", frame.shape[1])) != frame.shape[1] for stamp in stamps):
        return False
    if not all(name in table.details or f"{name}".removesuffix(" in table") in table.details for name in details):
        return all("width" in stamp.marks for stamp in stamps) and not any(answers)
    if any(stamp.table != own for stamp in stamps):
        return not any(answers)
    rounds = {name: row for row, name in enumerate(id_texts(table))}
    rows = [rounds[name] for name in frame.iloc[:, 0]]
    for name in (name for name in details if name in table.details):  # an answer may be typed in the wrong column
        original = cells.text(table.details[name].iloc[rows]).to_pylist()
        if any(_plain(cell) not in ("", _plain(was)) for cell, was in zip(frame[name], original, strict=True)):
            return False
    carried = np.array(["known" in stamp.marks for stamp in stamps], bool)
    given = [words.values.get(words.word(answer), np.nan) for answer in answers]
    in_table = np.isclose(given, table.outcomes[rows], rtol=1e-13, atol=0)
    return bool(((answers == "") | (carried & in_table)).all())


def _plain(cell: str) -> str:
    return " ".join(cells.word(cell.removesuffix(" 00:00:00")).split())
