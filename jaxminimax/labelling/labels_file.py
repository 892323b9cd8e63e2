"""The file to which `label` and `pick` add each answer, in whatever shape a person or a spreadsheet left it."""

import codecs
import contextlib
import csv
import os
import re
import secrets
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxminimax import _files
from jaxminimax.tables import answers, cells, stamps, writer
from jaxminimax.tables.answers import Answered
from jaxminimax.tables.sheet import counted
from jaxminimax.tables.stamps import LABELS_COLUMN, Stamp, Stamped, fingerprint, id_texts

# A layout is the separator, what each column holds, and the line break.
_PLAIN = ",", ["id", "answer", "stamp"], "\n"


class Line(NamedTuple):
    """A row of the file: its round, the answer as written, whether that is a skip, and its stamp."""

    row: int
    text: str
    skipped: bool
    stamp: Stamp | None

    @property
    def said(self) -> tuple[int, str]:
        return self.row, cells.word(self.text)


def load(name: str, path: Path) -> Stamped:
    """Read a labels file. It holds nothing if it is missing, empty, or was cut short in its header."""
    data = path.read_bytes() if path.exists() else b""
    has_lines = data.strip() and (b"\n" in data or b"\r" in data)
    found = stamps.parse(name, data) if has_lines else Stamped(name)
    if found is None or found.is_plan:
        raise _no_labels_file(name)
    found.path = str(path)
    return found


def _no_labels_file(name: str) -> ValueError:
    return ValueError(f"{name} is not a labels file: give --labels a new name, and pass any answers as --outcomes.")


class LabelsFile:
    """A labels file that this process has locked. No editor heeds the lock, so each step first looks for changes.

    Attributes:
        known: the table with every answer, this file's included.
        lines: the answers and skips, in the file's order.
    """

    def __init__(self, file: Stamped, known: Answered, tell: Callable[[str], None]) -> None:
        self.name, self._path, self._tell = file.name, Path(file.path or file.name), tell
        self.known, self._ids = known, id_texts(known.bare)
        self.lines: list[Line] = []
        self._others = [other for other in known.files if other is not file]
        self._tables = {fingerprint(known.bare), *(stamp.table for stamp in file.stamps if stamp)}
        self._bits = file.holds_bits
        self._undone: set[tuple[int, str]] = set()
        self._seen: bytes | None = None
        self._layout, self._names = _PLAIN, [str(known.bare.ids.name), "outcome", LABELS_COLUMN]

    def add(self, row: int, text: str, stamp: Stamp) -> None:
        """Return once the answer, or the word for a skip, is on the disk."""
        words, word = self.known.words, self.known.words.word(text)
        line = self._stored(Line(row, text, words.is_skip(word), stamp.marked(row=row + 1)))
        self._undone.discard(line.said)
        with self._editing(line):
            if not np.isnan(self.known.table.outcomes[row]):
                self._tell(f"{self.name} was given an answer for this row meanwhile, and that one stays.")
                return
            self._append([line])
            if line.skipped or word in words.values:
                self.known = self.known.with_answer(row, words.values.get(word))
            else:
                self._merge()  # a new class

    def copy(self, lines: Sequence[Line]) -> None:
        """Add answers that were read from another file."""
        with self._editing():
            self._append([self._stored(line) for line in lines])

    def undo(self) -> Line | None:
        """Take the last answer or skip out of the file."""
        with self._editing():
            last = self.lines[-1] if self.lines else None
            if last:
                self._undone.add(last.said)
                self._merge()
        return last

    def refresh(self) -> None:
        """Take in what another program wrote, and put back the answers that this lost."""
        with self._editing():
            pass

    def _stored(self, line: Line) -> Line:
        """The line as this file spells it."""
        words, word = self.known.words, self.known.words.word(line.text)
        text, stamp = words.stored(word) if word in words.values else line.text, line.stamp
        if line.skipped:  # any other program would take a word for a class
            text, stamp = "", stamp and stamp.marked(skipped="")
        elif words.binary and words.positive is None and word == "-1":
            text = "0"
        if self._bits:
            text, stamp = text and str(words.values[cells.word(text)]), stamp and stamp.marked(bits="")
        return line._replace(text=text, stamp=stamp)

    def _bytes(self) -> bytes:
        return self._path.read_bytes() if self._path.exists() else b""

    def _read(self) -> tuple[Stamped, Answered]:
        file = load(self.name, self._path)
        if any(stamp and stamp.table not in self._tables for stamp in file.stamps):
            raise ValueError(f"{self.name} now holds answers for another table.")
        return file, answers.added(self.known.bare, [*self._others, file], self.known.keywords)

    def _merge(self) -> int:
        """Make the file hold its own answers and ours, less those that were undone. Return how many it lacked."""
        file, known = self._read()
        lines = {
            answer.index: Line(answer.row, answer.text, answer.skipped, answer.stamp)
            for answer in known.answers
            if answer.file is file and (answer.given or answer.skipped)
        }
        undone = {index for index, line in lines.items() if line.said in self._undone}
        kept = [line for index, line in lines.items() if index not in undone]
        there, answered = {line.row for line in kept}, {line.row for line in kept if not line.skipped}
        ours = [line for line in self.lines if line.said not in self._undone]
        lost = [line for line in ours if line.row not in (there if line.skipped else answered)]
        self._tidy(file, undone)
        self._append(lost)
        self.lines, self.known = kept + lost, self._read()[1] if lost or undone else known
        return len(lost)

    def _tidy(self, file: Stamped, undone: Collection[int]) -> None:
        """Leave the file as plain UTF-8 that ends in a whole line, and learn its columns."""
        data = self._bytes()
        if file.sheet is None:
            mark = not "".join([*self._names, *self._ids, *self.known.words.values]).isascii()  # Excel needs it
            fresh, self._layout = codecs.BOM_UTF8 * mark + _line(self._names), _PLAIN
            if not (LABELS_COLUMN.encode() in data or fresh.startswith(data.strip())):
                raise _no_labels_file(self.name)
            self._replace(fresh)
            return
        answer = file.answer_column(self.known.keywords.get("outcome"), self.known.bare.outcome)
        roles = {answers.id_column(file, self.known.bare, answer): "id", answer: "answer", LABELS_COLUMN: "stamp"}
        data = file.lines + file.unended
        header = _header(data, answer)
        if header is None or undone:
            if header is None:
                copy = self._beside("before")
                self._write(copy, self._bytes())
                self._tell(f"Saved {self.name} again as UTF-8 CSV, to add to it. As it was, it is in {copy.name}.")
            frame = pd.DataFrame({name: file.texts(name) for name in file.sheet.names}).drop(index=list(undone))
            data = writer.as_text(frame, header[0] if header else ",")
            header = _header(data, answer)
        assert header is not None
        self._layout = header[0], [roles.get(name, "") for name in header[1]], header[2]
        self._replace(data if data.endswith(b"\n") else data + header[2].encode())

    def _replace(self, data: bytes) -> None:
        if data != self._bytes():
            self._write(self._path, data)
        self._seen = data

    def _write(self, path: Path, data: bytes) -> None:
        with writer.replacing(path) as file:
            file.write(data)
        with contextlib.suppress(OSError):  # make a new file's name outlast a power cut, where the system can
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    def _text(self, lines: Sequence[Line], separator: str, roles: Sequence[str], ending: str) -> bytes:
        rows = ({"id": self._ids[line.row], "answer": line.text, "stamp": str(line.stamp or "")} for line in lines)
        quoted = {line.text for line in lines if not self.known.words.shows_any_cut(line.text)}
        return b"".join(_line([row.get(role, "") for role in roles], separator, ending, quoted) for row in rows)

    def _append(self, lines: Sequence[Line]) -> None:
        assert self._seen is not None
        data = self._text(lines, *self._layout)
        try:
            with open(self._path, "ab") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise ValueError(f"cannot write {self.name} ({error.strerror}): make room, or close it.") from error
        self._seen += data
        self.lines += lines

    def _beside(self, what: str) -> Path:
        return self._path.with_name(f"{self._path.stem}.{what}-{secrets.token_hex(2)}.csv")

    @contextlib.contextmanager
    def _editing(self, *new: Line) -> Iterator[None]:
        """Take in other programs' changes first. If the file cannot be read or added to, keep the answers elsewhere."""
        try:
            if (seen := self._seen) != self._bytes():
                lost = self._merge()
                if seen is not None:
                    back = f"Put back {counted(lost, 'answer')} that it lacked" if lost else "It lacks no answer"
                    self._tell(f"{self.name} was changed by another program, and was read again. {back}.")
            yield
        except (ValueError, OSError) as error:
            lines = [*self.lines, *(line for line in new if line not in self.lines)]
            lines = [line for line in lines if line.said not in self._undone]
            if not lines:
                raise
            try:
                self._write(path := self._beside("rescued"), _line(self._names) + self._text(lines, *_PLAIN))
            except ValueError:
                raise error from None
            raise ValueError(f"{error} Every answer is safe in {path.name}: go on with that as --labels.") from error


@contextlib.contextmanager
def appending(file: Stamped, known: Answered, tell: Callable[[str], None]) -> Iterator[LabelsFile]:
    """Lock the file, and create it if need be. `tell` gets a sentence on each change that it was not asked for."""
    path = Path(file.path or file.name)
    # A lock on the file itself would be lost when an editor replaces it.
    lock = path.with_name(f".{path.name[:200]}.lock")
    with _files.locked(lock, f"{file.name} is in use by another run: stop that one first."):
        try:
            opened = LabelsFile(file, known, tell)
            opened.refresh()
            yield opened
        finally:
            with contextlib.suppress(OSError):
                lock.unlink()


def _header(data: bytes, answer: str) -> tuple[str, list[str], str] | None:
    """The separator, the names and the line break, if this is UTF-8 whose first line names the columns."""
    try:
        first = data.decode("utf-8-sig").partition("\n")[0]
    except UnicodeDecodeError:
        return None
    for separator in ",;\t" if "\r" not in first.rstrip() else "":
        names = [name.strip() for name in next(csv.reader([first], delimiter=separator, skipinitialspace=True), [])]
        if answer in names and LABELS_COLUMN in names:
            unguarded = [re.sub(cells.GUARDED, r"\1", name) for name in names]
            return separator, unguarded, "\r\n" if first.endswith("\r") else "\n"
    return None


def _line(row: Sequence[str], separator: str = ",", ending: str = "\n", quoted: Collection[str] = ()) -> bytes:
    def written(cell: str) -> str:
        text = cell if re.fullmatch(r"-\d+(\.\d+)?", cell) else writer.guard(cell)
        return '"{}"'.format(text.replace('"', '""')) if cell in quoted or re.search(r'[,;\t|"\r\n]', cell) else text

    return f"{separator.join(map(written, row))}{ending}".encode()
