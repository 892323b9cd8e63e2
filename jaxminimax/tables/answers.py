"""Add the answers of plans and labels files to a table. They never change how the table itself is read."""

import math
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from jaxminimax.tables import cells, kinds
from jaxminimax.tables.ids import named_as_id
from jaxminimax.tables.kinds import Words, same_positive
from jaxminimax.tables.predictions import without_separators
from jaxminimax.tables.reader import read_plain
from jaxminimax.tables.sheet import TableError, as_list, counted, listed
from jaxminimax.tables.stamps import Stamp, Stamped, choose_terms, fingerprint, id_texts, is_piped
from jaxminimax.tables.table import Table


@dataclass(frozen=True)
class StoredAnswer:
    """A row of a stamped file: its place there, its round, the cell, and the outcome, NaN if blank or skipped."""

    file: Stamped
    index: int
    row: int
    text: str
    value: float
    skipped: bool = False

    @property
    def stamp(self) -> Stamp | None:
        return self.file.stamps[self.index]

    @property
    def given(self) -> bool:
        return not math.isnan(self.value)


class Origin(NamedTuple):
    """A file whose rows a forecaster chose, and the stamp that says on which terms."""

    file: Stamped
    stamp: Stamp


class Answered(NamedTuple):
    """A table with the answers of stamped files, and `bare` without.

    `keywords` are those of `tables.read`, and `skipped` the rounds that somebody passed over and nobody answered.
    """

    table: Table
    bare: Table
    files: Sequence[Stamped]
    answers: Sequence[StoredAnswer]
    keywords: Mapping[str, Any]
    skipped: frozenset[int] = frozenset()

    @property
    def words(self) -> Words:
        return Words.of(self.table, self.keywords.get("positive"), bool(self.keywords.get("percent")))

    def with_answer(self, row: int, value: float | None) -> "Answered":
        """Return it with one more outcome, or with None a skip. `answers` stay as they were read."""
        if value is None:
            return self._replace(skipped=self.skipped | {row})
        outcomes = self.table.outcomes.copy()
        outcomes[row] = value
        return self._replace(table=replace(self.table, outcomes=outcomes), skipped=self.skipped - {row})

    def origin(self, cost: float | None = None, budget: int | None = None, seed: int | None = None) -> Origin | None:
        """The terms that chose the most rows, as a top-up's do, among those that agree with the settings given."""
        own = (self.keywords.get("loss") or "zero-one", self.keywords.get("level"))
        made = [Origin(file, stamp) for file in self.files for stamp in file.stamps if stamp and not stamp.picked]
        made = [each for each in made if (each.stamp.scoring["loss"] or "zero-one", each.stamp.scoring["level"]) == own]
        counts = Counter((id(file), stamp.terms) for file, stamp in made)

        def rank(origin: Origin) -> tuple[bool, int, int]:
            terms = origin.stamp.terms
            agrees = choose_terms(cost, budget, seed, origin.stamp) == terms
            return agrees, counts[id(origin.file), terms], terms.budget or 0

        return max(made, key=rank, default=None)


def read(source: Any, files: Sequence[Stamped], keywords: Mapping[str, Any], *, strict: bool) -> Answered:
    """Read a table, then the files' answers.

    A file that was made for another table is refused if `strict`, and otherwise joined on its ids, with a note.
    """
    keywords = {**keywords, "positive": _positive(files, keywords.get("positive"))}
    if keywords.get("loss") is None and keywords.get("level") is None:
        keywords |= next((each.scoring for file in files for each in file.stamps if each and not each.picked), {})
    own: dict[str, Any] = keywords | ({"unlabelled": True} if files else {})
    try:
        bare = read_plain(source, **own)
    except TableError as error:
        column = keywords.get("outcome")
        if column is not None and any(file.sheet and file.sheet.find(column) for file in files):
            own["outcome"] = None  # the column is the files' alone
        if not files or not (found := _read_again(source, own) or _as_stamped(source, files, own, str(error))):
            raise
        bare = found
    notes = [note for file in files for note in _check_table(file, bare, source, own, strict)]
    return added(replace(bare, notes=(*bare.notes, *notes)), files, keywords)


def added(bare: Table, files: Sequence[Stamped], keywords: Mapping[str, Any]) -> Answered:
    """The table with the answers of files that are known to be its own."""
    if not files:
        return Answered(bare, bare, (), (), keywords)
    outcomes, classes = bare.outcomes.copy(), dict(bare.classes)
    notes = [note for note in bare.notes if not note.startswith("The outcome is blank")]
    answers: list[StoredAnswer] = []
    for file in files:
        found = _answers(file, bare, keywords, classes, notes)
        for answer in (answer for answer in found if answer.given):
            known = outcomes[answer.row]
            if np.isnan(known):
                outcomes[answer.row] = answer.value
            elif not math.isclose(known, answer.value, rel_tol=1e-13) and not _is_respelling(answer, bare):
                raise _contradiction(answer, [*answers, *found], bare, keywords)
        answers += found
    paths = tuple(file.path for file in files if file.path)
    names = list(bare.class_names)
    for answer in answers:
        if names and answer.value == len(names):  # a new class, as it was first written
            names.append(answer.text)
    table = replace(
        bare,
        experts=kinds.with_classes(bare.experts, len(names)),
        class_names=tuple(names),
        outcomes=outcomes,
        outcome=bare.outcome or "outcome",
        classes=classes,
        notes=tuple(notes),
        sources=(*bare.sources, *paths),
    )
    skipped = frozenset(answer.row for answer in answers if answer.skipped and np.isnan(outcomes[answer.row]))
    return Answered(table, bare, files, answers, keywords, skipped)


def _positive(files: Sequence[Stamped], given: object) -> Any:
    """The positive class, which the stamps give if the caller does not."""
    made = [(file, stamp) for file in files for stamp in file.stamps if stamp and stamp.format > 1]
    if given is None:
        given = next((stamp.positive for _, stamp in made if stamp.positive is not None), None)
    for file, stamp in made:
        # A plan that was made without one has not said what to answer with, so its words may need one.
        if not same_positive(stamp.positive, given) and not (file.is_plan and stamp.positive is None):
            was = "without --positive" if stamp.positive is None else f"with --positive {shlex.quote(stamp.positive)}"
            raise TableError(
                f"{file.name} was made {was}, and --positive {shlex.quote(str(given))} would change what its answers "
                "mean: leave that flag out, or use another file."
            )
    return given


def _check_table(file: Stamped, table: Table, source: Any, keywords: Mapping[str, Any], strict: bool) -> list[str]:
    own = fingerprint(table)
    foreign = {stamp.table: stamp for stamp in file.stamps if stamp and stamp.table != own}
    # Another loss lays the same predictions out in another way, and an earlier release may have read them otherwise.
    notes = []
    for release, loss in product((None, "0.2.0", "0.1.0"), {None, keywords.get("loss")}):
        other = _read_again(source, {**keywords, "loss": loss, "release": release}) if foreign else None
        if other and len(other.ids) == len(table.ids) and foreign.pop(fingerprint(other), None) and release:
            notes.append(f"Release {release} read the table otherwise for {file.name}, so other rows may be wanted.")
    if file.holds_bits and kinds.has_classes(table):
        raise TableError(f"{file.name} holds 1 for one class and 0 for the others: name that class with --positive.")
    if not foreign:
        return notes
    stamp = next(iter(foreign.values()))
    if not strict and (stamp.format == 1 or not _are_numbered(table)):
        file.stamps = [stamp and stamp.without("row") for stamp in file.stamps]
        return [f"{file.name} was made for another table, or with other flags, so its answers go by their ids alone."]
    flags = "the table and flags that made it"
    if stamp.format > 1:
        flags = f"the table that made it, with {stamp.spelled_flags() or 'no flag that changes how it is read'}"
    otherwise = f"delete the column {file.column!r} and any 'skip', and pass it as --outcomes to go by its ids"
    if file.holds_bits and not same_positive(keywords.get("positive"), None):
        otherwise = f"write the classes in place of 0 and 1, then {otherwise}"
    raise TableError(
        f"{file.name} was {'planned' if file.is_plan else 'made'} for another table, or for this one read with other "
        f"flags: pass {flags}, or {otherwise}."
    )


def _read_again(source: Any, keywords: Mapping[str, Any]) -> Table | None:
    try:
        return None if is_piped(source) else read_plain(source, **keywords)
    except TableError:
        return None


def _as_stamped(source: Any, files: Sequence[Stamped], keywords: Mapping[str, Any], problem: str) -> Table | None:
    """Read a table that is now refused as an earlier release did, if that release made the files for it."""
    hashes = {stamp.table for file in files for stamp in file.stamps if stamp}
    for release in ("0.2.0", "0.1.0"):
        if (table := _read_again(source, {**keywords, "release": release})) and fingerprint(table) in hashes:
            warning = f"Warning: read the table as release {release} did, for the stored answers. But {problem}"
            return replace(table, notes=(*table.notes, warning))
    return None


def _answers(
    file: Stamped, table: Table, keywords: Mapping[str, Any], classes: dict[str, int], notes: list[str]
) -> list[StoredAnswer]:
    """The file's rows. Classes that are new are added to `classes`, and what was assumed to `notes`."""
    words = Words.of(table, keywords.get("positive"), bool(keywords.get("percent")))
    if file.sheet and file.unended:
        last = cells.word(file.texts(file.answer_column(keywords.get("outcome"), table.outcome))[-1])
        if last and last not in words.values and any(word.startswith(last) for word in words.values):
            file.sheet.frame, file.stamps = file.sheet.frame[:-1], file.stamps[:-1]
            file.torn, file.unended = file.unended, b""
    if file.torn:
        notes.append(f"Dropped the unfinished last line of {file.name}: {file.torn.decode(errors='replace')[:80]!r}.")
    if file.sheet is None:
        return []
    column = file.answer_column(keywords.get("outcome"), table.outcome)
    if file.is_plan and not words.names:
        file.sheet = without_separators(file.sheet, [column])
    texts = file.texts(column)
    said = list(map(words.word, texts))
    rows = _rounds(file, table, column, np.array([bool(word) for word in said]))
    values = _meanings(file, column, words, keywords, classes, notes)
    skips = [
        words.is_skip(word) or (not word and stamp is not None and "skipped" in stamp.marks)
        for word, stamp in zip(said, file.stamps, strict=True)
    ]
    found = [
        StoredAnswer(file, index, int(row), texts[index], values[said[index]], skips[index])
        for index, row in enumerate(rows)
        if row >= 0
    ]
    given = len({answer.row for answer in found if answer.given})
    notes += [*file.sheet.notes, f"Took {counted(given, 'answer')} from column {column!r} of {file.name}."]
    if file.is_plan and not given and found:
        notes.append("If the answers are in another column, name it with --outcome COLUMN.")
    return found


def _is_respelling(answer: StoredAnswer, table: Table) -> bool:
    """Whether the answer is the table's own outcome in another spelling, which the table keeps apart."""
    own, names = table.outcomes[answer.row], table.class_names
    return bool(names) and not np.isnan(own) and cells.word(names[int(own)]) == cells.word(answer.text)


def _contradiction(
    answer: StoredAnswer, others: Sequence[StoredAnswer], table: Table, keywords: Mapping[str, Any]
) -> TableError:
    assert answer.file.sheet is not None
    column = answer.file.answer_column(keywords.get("outcome"), table.outcome)
    where = "the table's outcome"
    if np.isnan(table.outcomes[answer.row]):
        first = next(other for other in others if other.row == answer.row and other.given)
        where = f"the answer {first.text!r} in {'an earlier row' if first.file is answer.file else first.file.name}"
    name = id_of(table, answer.row)
    return answer.file.sheet.error(answer.index, column, f"contradicts {where} for {name!r}: make them agree")


def _meanings(
    file: Stamped, column: str, words: Words, keywords: Mapping[str, Any], classes: dict[str, int], notes: list[str]
) -> dict[str, float]:
    """The outcome for each word of a column. New classes are added to `classes`, and what was assumed to `notes`."""
    assert file.sheet is not None
    said = list(map(words.word, file.texts(column)))
    known = {word: words.values[word] for word in (*words.values, *said) if word in words.values}
    known |= {"0": 0, "1": 1} if file.holds_bits else {}
    marked, gaps = (set(map(cells.word, as_list(keywords.get(name)))) for name in ("missing_outcome", "missing_value"))
    # A mark for a missing prediction may well be an answer, and what a labels file was given is never a mark.
    blank = {"", *(marked if marked and file.is_plan else (marked or gaps) - set(known))}
    counts = Counter(word for word in said if word not in blank - {"-1"} and not words.is_skip(word))
    if words.binary and words.positive is None and "-1" in set(counts) - marked and set(counts) <= {"-1", "1"}:
        if "-1" in blank:
            problem = "may be a class here or a missing outcome: write 0 for the class, or pass --missing-outcome -1"
            raise file.sheet.error(said.index("-1"), column, problem)
        known["-1"] = 0
        notes.append(f"Read '-1' in {file.name} as 0. If it marks a missing outcome, pass --missing-outcome -1.")

    new = [word for word in counts if word not in known and word not in blank]
    for word in new:
        if why := _why_no_class(word, file, words):
            raise file.sheet.error(said.index(word), column, why)
        value = int(same_positive(word, words.positive)) if words.binary else words.rest or max(classes.values()) + 1
        known[word] = classes.setdefault(word, value)
    if strange := [word for word in new if not (words.binary and known[word])]:
        rows = sum(counts[word] for word in strange)
        if file.is_plan and len(strange) > 1:
            _check_not_all_strange(file, words, strange, rows, counts.total())
        how = "as 0" if words.binary else "as a class that no expert names"
        notes.append(f"Read {listed(strange)} in {file.name} {how}, in {counted(rows, 'row')}: check the spelling.")
    return {word: math.nan if word in blank else float(known.get(word, math.nan)) for word in said}


def _why_no_class(word: str, file: Stamped, words: Words) -> str | None:
    """Why a word that is none of the table's cannot be one more class."""
    if not words.names:
        return f"is no outcome: write {words.spelled()}"
    if words.binary and (words.positive is None or file.holds_bits):
        mend = ", or say which class counts as 1 with --positive VALUE" if file.is_plan and word != "-1" else ""
        mend += ", or pass --missing-outcome -1" * (word == "-1")
        return f"is no outcome: write 1, 0 or {words.skip}{mend}"
    is_mark = not any(map(str.isalnum, word)) or (word == "-1" and words.positive != "1")
    if file.is_plan and is_mark and not same_positive(word, words.positive):
        return f"may mark a gap: write {words.spelled()}, or pass it as --missing-outcome"
    return None


def _check_not_all_strange(file: Stamped, words: Words, strange: list[str], rows: int, answers: int) -> None:
    """Answers of which most are no class of the table were given in other words than the table's."""
    if words.binary and rows == answers and len(words.own) == 1:
        raise TableError(f"--positive is {words.positive!r}, which {file.name} lacks: give one of {listed(strange)}.")
    if (rows == answers or not words.binary) and 2 * rows > answers > 4:
        raise TableError(
            f"most answers in {file.name} are no class of the table, such as {listed(strange, 4)}: write "
            f"{words.spelled()}. If they are classes, delete the column {file.column!r}."
        )


def id_of(table: Table, row: int) -> str:
    return cells.text(table.ids.iloc[row : row + 1])[0].as_py()


def _are_numbered(table: Table) -> bool:
    """Whether the table has no ids of its own."""
    return str(table.ids.name).startswith("row") and id_texts(table) == [str(k + 1) for k in range(len(table.ids))]


def id_column(file: Stamped, table: Table, answers: str) -> str | None:
    """The column that is named as the table's ids are, or else the likeliest."""
    assert file.sheet is not None
    rest = [name for name in file.sheet.names if name != answers and name != file.column]
    if found := file.sheet.find(f"{table.ids.name} in table") or file.sheet.find(str(table.ids.name)):
        return found
    if all(stamp and stamp.row is not None for stamp in file.stamps):
        return None
    return next((name for name in rest if named_as_id(name) and "Unnamed" not in name), rest[0] if rest else None)


def _rounds(file: Stamped, table: Table, answers: str, filled: Bool[np.ndarray, " rows"]) -> Int[np.ndarray, " rows"]:
    """The round of each row, by its stamp or else its id. It is −1 for a row that names none and is not filled in."""
    assert file.sheet is not None
    column, ids = id_column(file, table, answers), id_texts(table)
    exact, respelled = {name: row for row, name in enumerate(ids)}, None
    rows = np.full(len(file.stamps), -1)
    stamped = Counter(stamp.row for stamp in file.stamps if stamp)
    for index, (name, stamp) in enumerate(zip(file.texts(column), file.stamps, strict=True)):
        row = stamp.row if stamp else None
        if row is None:
            if name not in exact and respelled is None:
                respelled = _respellings(ids)
            row = exact[name] if name in exact else (respelled or {}).get(_plain_id(name))
            if row is None and filled[index]:
                raise file.sheet.error(
                    index, column or answers, "is no round of the table: write its id as it is there"
                )
        elif not 0 <= row < len(ids):
            raise file.sheet.error(index, file.column, "names no row of the table: empty the cell")
        elif column and exact.get(name, row) != row and not _could_become(ids[row], name):
            # Either a stamp was copied to an added row, or some columns were sorted without the others.
            if stamped[row] == 1:
                problem = f"stands beside the stamp of {ids[row]!r}: undo any sorting of only some columns"
                raise file.sheet.error(index, column, f"{problem}, or empty the stamp if the id is right")
            row = exact[name]
        rows[index] = -1 if row is None else row
    return rows


def _plain_id(name: str) -> str:
    """One spelling for 007, 7 and 7.0, for true and TRUE, and for a date and its midnight."""
    return cells.word(name.removeprefix("'").removesuffix(" 00:00:00").removesuffix("T00:00:00"))


def _respellings(ids: list[str]) -> dict[str, int]:
    """The round for each plain spelling that only one id has."""
    plain = [_plain_id(name) for name in ids]
    counts = Counter(plain)
    return {name: row for row, name in enumerate(plain) if counts[name] == 1 and name}


def _could_become(original: str, name: str) -> bool:
    """Whether a spreadsheet could have turned the one id into the other. It keeps 15 digits."""
    try:
        return math.isclose(float(original), float(name), rel_tol=1e-14 if len(original) > 15 else 0)
    except ValueError:
        return _plain_id(original) == _plain_id(name)
