"""Stamps, and the plans and labels files that carry one on each row. docs/commands.md gives the formats."""

import contextlib
import csv
import hashlib
import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
import pandas as pd

from jaxminimax.tables import cells, kinds, sources
from jaxminimax.tables.outcomes import several
from jaxminimax.tables.sheet import OUTCOME_NAMES, Sheet, TableError, as_list, listed
from jaxminimax.tables.table import Table

FORMAT = 2
PLAN_COLUMN, LABELS_COLUMN = "jaxminimax_plan", "jaxminimax_labels"
# Every stamp ends so, which tells a whole line from one that was cut short.
ENDING = "table=[0-9a-f]{16}"
MOST_COST, MOST_SEED = 1e9, 2**32 - 1
_WHOLE_NUMBERS = ("row", "width", "turn", "brought")

Flags = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Terms:
    """The settings that decide which labels are bought."""

    cost: float | None = None
    budget: int | None = None
    seed: int = 0

    @property
    def buys(self) -> bool:
        return self.cost is not None or self.budget is not None

    def spelled(self, form: str = "--{} {!r}") -> str:
        return " ".join(form.format(name, value) for name, value in vars(self).items() if value is not None)


@dataclass(frozen=True)
class Stamp:
    """The terms that chose a row, the table's fingerprint, the flags that read it, and marks such as the row."""

    terms: Terms
    table: str
    flags: Flags = ()
    marks: Mapping[str, str] = field(default_factory=dict)
    format: int = FORMAT

    @classmethod
    def of(cls, table: Table, terms: Terms, keywords: Mapping[str, Any]) -> "Stamp":
        """The stamp of a table that `tables.read` gave for these keywords."""
        flags = tuple(
            (name.replace("_", "-"), "" if value is True else str(value))
            for name, values in keywords.items()
            if name not in ("outcomes", "unlabelled") and values is not False
            for value in as_list(values)
        )
        return cls(terms, fingerprint(table), flags)

    def marked(self, **marks: object) -> "Stamp":
        return replace(self, marks={**self.marks, **{name: str(value) for name, value in marks.items()}})

    def without(self, mark: str) -> "Stamp":
        return replace(self, marks={name: value for name, value in self.marks.items() if name != mark})

    @property
    def positive(self) -> str | None:
        return dict(self.flags).get("positive")

    @property
    def scoring(self) -> dict[str, Any]:
        """The reader's keywords `loss` and `level`, on which the choice of rows depends."""
        flags = dict(self.flags)
        return {"loss": flags.get("loss"), "level": float(flags["level"]) if "level" in flags else None}

    @property
    def row(self) -> int | None:
        """The round's index. The stamp counts from 1, as people do."""
        return int(self.marks["row"]) - 1 if "row" in self.marks else None

    @property
    def picked(self) -> bool:
        """Whether `pick` chose the row, and no forecaster."""
        return "confidence" in self.marks

    def spelled_flags(self) -> str:
        return " ".join(f"--{name} {shlex.quote(value)}" if value else f"--{name}" for name, value in self.flags)

    def __str__(self) -> str:
        # Quoting leaves no space, separator or quote in a value, and nothing that an encoding could change.
        pairs = [*((f"--{name}", value) for name, value in self.flags), *self.marks.items()]
        more = [f"{name}={quote(value, safe='*+/:')}".removesuffix("=") for name, value in pairs]
        return " ".join([f"format={self.format}", self.terms.spelled("{}={!r}"), *more, f"table={self.table}"])

    @classmethod
    def parse(cls, cell: str) -> "Stamp":
        """Read a cell. An error says what is wrong with it, and the caller adds where it is."""
        if (later := re.match(r"format=(\d+)", cell)) and int(later[1]) > FORMAT:
            raise ValueError("is of a newer format than this release reads: upgrade jaxminimax")
        terms = r"(?: cost=(\d+(?:\.\d+)?(?:e[-+]\d+)?))?(?: budget=(\d+))? seed=(\d+)"
        if found := re.fullmatch(rf"format=([12]){terms}((?: \S+)*) ({ENDING})", " ".join(cell.split())):
            version, cost, budget, seed, more, ending = found.groups()
            pairs = [(name, unquote(value)) for name, _, value in (part.partition("=") for part in more.split())]
            marks = {name: value for name, value in pairs if not name.startswith("--")}
            if float(cost or 0) > MOST_COST or int(seed) > MOST_SEED:
                raise ValueError(f"has a cost over {MOST_COST:g} or a seed over {MOST_SEED:,}: empty the cell")
            if all(marks.get(name, "1").isdecimal() for name in _WHOLE_NUMBERS):
                chosen = Terms(float(cost) if cost else None, int(budget) if budget else None, int(seed))
                flags = tuple((name[2:], value) for name, value in pairs if name.startswith("--"))
                return cls(chosen, ending.removeprefix("table="), flags, marks, int(version))
        raise ValueError("is not what jaxminimax wrote there: empty the cell, and the row goes by its id")


def choose_terms(cost: float | None, budget: int | None, seed: int | None, stamp: Stamp | None) -> Terms:
    """The settings given, and a file's own for what was left out."""
    stored = stamp.terms if stamp else Terms()
    if cost in (None, stored.cost) and budget in (None, stored.budget):
        cost, budget = stored.cost, stored.budget
    return Terms(None if cost is None else abs(cost), budget, stored.seed if seed is None else seed)


def id_texts(table: Table) -> list[str]:
    return cells.text(table.ids).to_pylist()


def fingerprint(table: Table) -> str:
    """A hash of the predictions and the ids. Stored files hold it, so it must never change."""
    digest = hashlib.sha256("{} {}\n".format(*table.experts.shape).encode())
    if kinds.has_classes(table):
        count = kinds.named_classes(table)
        digest.update("".join(f"{cells.word(name)}\n" for name in table.class_names[:count]).encode())
        rows = (np.nan_to_num(row, nan=-1) + 0.0 for row in kinds.with_classes(table.experts, count))
    else:
        rows = (np.abs(row) if table.class_names else np.nan_to_num(row, nan=np.inf) + 0.0 for row in table.experts)
    for row in rows:
        digest.update(row.astype("<f4" if table.class_names else "<f8").tobytes())
    digest.update("\n".join(id_texts(table)).encode())
    return digest.hexdigest()[:16]


_HEAD = 2**16
# A header may have been tidied, as to "Jaxminimax Labels".
_COLUMN = re.compile(r"(?i)\s*jaxminimax[ _.-]?(plan|labels)\s*")


@dataclass
class Stamped:
    """A file that `plan`, `label` or `pick` wrote, and a person may have changed.

    `sheet` is None if there is only a header. A row that somebody added has no stamp. A labels file's bytes are its
    whole `lines`, and then an `unended` row with no stamp and no line break, or the `torn` end of a write.
    """

    name: str
    is_plan: bool = False
    sheet: Sheet | None = None
    stamps: list[Stamp | None] = field(default_factory=list)
    path: str | None = None
    lines: bytes = b""
    unended: bytes = b""
    torn: bytes = b""

    @property
    def column(self) -> str:
        return PLAN_COLUMN if self.is_plan else LABELS_COLUMN

    @property
    def holds_bits(self) -> bool:
        """Whether 1 stands for the positive class, whatever that is called, as in a labels file begun in format 1."""
        return not self.is_plan and any(stamp and (stamp.format == 1 or "bits" in stamp.marks) for stamp in self.stamps)

    def texts(self, name: str | None) -> list[str]:
        if self.sheet is None or name is None:
            return [""] * len(self.stamps)
        return cells.text(self.sheet.frame[name]).to_pylist()

    def answer_column(self, *names: str | None) -> str:
        """The first of the names, or of the usual ones, under which there are answers."""
        assert self.sheet is not None
        own = [found for name in (*names, "outcome") if name and (found := self.sheet.find(name))]
        usual = [name for name in self.sheet.names if name.lower() in OUTCOME_NAMES and name not in own]
        if filled := next((name for name in own if any(self.texts(name))), None):
            return filled
        # A labels file is added to under its own column, so no other may stand in for that.
        others = [name for name in usual if any(self.texts(name))] if self.is_plan or not own else []
        if len(others) == 1 or (not others and own + usual):
            return (others + own + usual)[0]
        choice = others or [name for name in self.sheet.names if name != self.column]
        raise TableError(f"{self.name} has no one outcome column: choose among {listed(choice)} with --outcome COLUMN.")


def sort_out(outcomes: Any, table: Any) -> tuple[list[Stamped], Any]:
    """Split the outcomes of a table into the stamped files and the rest, as the plain reader takes it."""
    # The reader refuses to take both from standard input.
    items = [item if is_piped(item) and is_piped(table) else _recognised(item) for item in several(outcomes)]
    files = [item for item in items if isinstance(item, Stamped)]
    rest = [item for item in items if not isinstance(item, Stamped)]
    return files, rest[0] if len(rest) == 1 and not isinstance(rest[0], str) else rest or None


def is_piped(source: Any) -> bool:
    """Whether a source, or one of a list of them, is standard input."""
    return any(isinstance(item, str) and item == "-" for item in (source if isinstance(source, list) else [source]))


def _recognised(source: Any) -> Any:
    if isinstance(source, pd.DataFrame) and any(_COLUMN.fullmatch(str(name)) for name in source.columns):
        return _from_sheet(sources.load(source, role="outcomes"))
    if not isinstance(source, str | os.PathLike):
        return source
    name = os.fspath(source)
    if os.path.isfile(path := os.path.expanduser(name)):
        with contextlib.suppress(OSError):  # the reader words that error
            with open(path, "rb") as file:
                is_text = LABELS_COLUMN.encode() in file.read(_HEAD)
            found = parse(name, Path(path).read_bytes()) if is_text else _from_sheet(sources.load(source))
            if found:
                found.path = os.path.abspath(path)
                return found
    elif name == "-" or (os.path.exists(path) and not os.path.isdir(path)):  # a pipe can be read only once
        return _from_sheet(sheet := sources.load(source)) or sheet
    return source


def parse(name: str, data: bytes) -> Stamped | None:
    """Read a stamped file from its bytes, or return None if it has no column of stamps."""
    lines, unended, torn = data, b"", b""
    if LABELS_COLUMN.encode() in data[:_HEAD] and not data.startswith((b"PK\x03", b"PAR1", b"\x1f\x8b")):
        lines, unended, torn = _split_last_line(data)
        body = (lines + unended).partition(LABELS_COLUMN.encode())[2].replace(b"\r", b"\n").partition(b"\n")[2]
        if not body.strip(b",;\t \n"):
            return Stamped(name, torn=torn)
    found = _from_sheet(sources.load_bytes(name, lines + unended))
    return found and replace(found, lines=lines, unended=unended, torn=torn)


def _split_last_line(data: bytes) -> tuple[bytes, bytes, bytes]:
    """Split a labels file into its whole lines, an `unended` row with its missing cells added, and a `torn` one."""
    header = re.search(rf"(.*){LABELS_COLUMN}.*", data[:_HEAD].decode("latin-1").replace("\r", "\n"))
    assert header is not None
    separator = max(",;\t", key=header[0].count)
    start = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
    ended = re.compile(rf"{ENDING}|{LABELS_COLUMN}|\A[,;\t \x1a]+\Z".encode())
    # An id may hold a line break, so a write can also stop after one, inside its quotes.
    while data.count(b'"', 0, start) % 2 and not ended.search(data[start:]):
        start = data.rfind(b"\n", 0, start - 1) + 1
    lines, last = data[:start], data[start:]
    if ended.search(last):
        return data, b"", b""
    row = [cell.strip() for cell in next(csv.reader([last.decode("latin-1")], delimiter=separator), [])]
    at = header[1].count(separator)
    if last.count(b'"') % 2 or sum(map(bool, row)) < 2 or any(row[at : at + 1]):
        return lines, b"", last
    return lines, last + separator.encode() * (header[0].count(separator) + 1 - len(row)), b""


def _from_sheet(sheet: Sheet) -> Stamped | None:
    columns = {name: f"jaxminimax_{found[1].lower()}" for name in sheet.names if (found := _COLUMN.fullmatch(name))}
    if not columns:
        return None
    if len(columns) > 1:
        raise TableError(
            f"{sheet.label} has two columns of stamps: keep their files apart, and pass each as --outcomes."
        )
    (column,), sheet.frame = columns.values(), sheet.frame.rename(columns=columns)
    stamps: list[Stamp | None] = []
    for row, cell in enumerate(cells.text(sheet.frame[column]).to_pylist()):
        try:
            stamps.append(Stamp.parse(cell) if cells.word(cell) else None)
        except ValueError as error:
            raise sheet.error(row, column, str(error)) from None
    return Stamped(sheet.label, column == PLAN_COLUMN, sheet, stamps)
