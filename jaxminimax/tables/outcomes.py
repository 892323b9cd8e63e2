"""Find the outcomes, in the table or in other files, and say which of their words is 1."""

import copy
import os
import shlex
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from jaxminimax.tables import cells, ids, panels
from jaxminimax.tables.cells import TRUTH
from jaxminimax.tables.formats import has_index
from jaxminimax.tables.sheet import OBSERVED, OUTCOME_NAMES, Flags, Sheet, TableError, is_unnamed, listed
from jaxminimax.tables.sources import Source, load, paths

SUFFIXES = (".csv", ".tsv", ".txt", ".gz", ".xlsx", ".parquet", ".npy", ".npz", ".jsonl")
PAIRS = ({"0", "1"}, {"-1", "1"}, {"false", "true"}, {"no", "yes"}, {"n", "y"})


@dataclass
class Column:
    """One column of outcomes."""

    sheet: Sheet
    name: str
    rounds: np.ndarray | None = None  # the round that each row speaks of, unless this is the table itself

    def __post_init__(self) -> None:
        if self.rounds is not None and (self.rounds < 0).any() and (lost := (self.rounds < 0) & ~self.says({""})).any():
            raise self.sheet.error(lost, self.name, "has no id beside it: fill that in")

    @cached_property
    def spoken(self) -> cells.Words:
        return cells.spoken(self.sheet.frame[self.name])

    def says(self, words: Collection[str]) -> np.ndarray:
        return self.spoken.lookup(dict.fromkeys(words, True), False)


@dataclass
class Outcomes:
    """The columns of outcomes, the table's own first, and notes on where they were found."""

    columns: list[Column]
    rounds: int
    flags: Flags
    notes: list[str]

    @property
    def own(self) -> Column | None:
        return next((column for column in self.columns if column.rounds is None), None)

    @cached_property
    def seen(self) -> list[str]:
        """The classes that occur. Without --missing-outcome, --missing-value holds here, unless they look binary."""
        seen = list(dict.fromkeys(word for column in self.columns for word in column.spoken.words if word))
        # The first few answers in another file may all be 0.
        answers = set(seen) <= {"0", "1"} and not (self.own and any(self.own.spoken.words))
        if self.flags.missing_outcome or not (set(seen) in PAIRS or answers):
            return [word for word in seen if word not in self.flags.outcome_sentinels]
        if "-1" in self.flags.sentinels and "-1" in seen and self.flags.positive is None:
            mend = "pass --positive 1 if it is a class, or else --missing-outcome -1"
            raise self.error("-1", f"may be a class here or a missing outcome: {mend}")
        return seen

    def spelled_twice(self) -> dict[str, list[str]]:
        """Find the classes that the table's own outcomes spell in several ways, such as a and A, or 3.1 and 3.10."""
        spellings: dict[str, set[str]] = {word: set() for word in self.seen}
        if self.own and not self.flags.release and not is_usual(self.seen):
            for word, spelling in zip(self.own.spoken.words, self.own.spoken.keeping(spellings).words, strict=True):
                spellings.get(word, set()).add(spelling)
        return {word: sorted(ways) for word, ways in spellings.items() if len(ways) > 1}

    def keeping(self, apart: Collection[str]) -> "Outcomes":
        """Tell the spellings of these words apart."""
        columns = [copy.copy(column) for column in self.columns]
        for column in columns:
            column.spoken = column.spoken.keeping(apart)
        return replace(self, columns=columns)

    def error(self, word: str, problem: str) -> TableError:
        """Blame the first outcome that is this word."""
        column = next(column for column in self.columns if word in column.spoken.words)
        return column.sheet.error(column.says({word}), column.name, problem)

    def merged(self, read: Callable[[Column], np.ndarray]) -> np.ndarray:
        """Read the outcome of each round. Where two cells speak of one round, they must agree."""
        outcomes = np.array(read(self.own), float) if self.own else np.full(self.rounds, np.nan)
        for column in self.columns:
            if column.rounds is None:
                continue
            values = read(column)
            rows = np.flatnonzero(~np.isnan(values))
            fresh = rows[np.isnan(outcomes[column.rounds[rows]])][::-1]  # reversed, so that the first one stays
            outcomes[column.rounds[fresh]] = values[fresh]
            if len(clashes := rows[outcomes[column.rounds[rows]] != values[rows]]):
                problem = "contradicts an earlier outcome of the same round: make them agree"
                raise column.sheet.error(int(clashes[0]), column.name, problem)
        return outcomes

    def numbered(self, classes: Mapping[str, int]) -> np.ndarray:
        """Give each round the number of its class, and NaN if it has no outcome."""
        known = {word: classes[word] for word in self.seen}
        return self.merged(lambda column: column.spoken.lookup(known, np.nan))

    def bits(self) -> dict[str, int]:
        """Give each word among the outcomes its 0 or 1."""
        seen, positive = self.seen, self.flags.target
        if positive is not None and (positive in TRUTH or cells.is_value(positive) or not is_usual(seen)):
            if "1" in seen and positive not in TRUTH and not cells.is_value(positive):
                raise self.error("1", f"stands among words, and may mean {positive!r}: write the class in words")
            return {word: int(is_positive(word, positive)) for word in seen}
        if is_usual(seen):
            return {word: TRUTH.get(word, 0) for word in seen}

        odd = next((word for word in seen if word not in TRUTH and word != "-1"), "-1")
        shown, mends = listed(sorted(seen), 6), []
        numbers = [word for word in seen if cells.is_number(word.removesuffix("%").strip())]
        if all(word in TRUTH for word in seen if word != odd) and (len(seen) > 2 or odd == "-1"):
            mends.append(f"--missing-outcome {shlex.quote(odd)} if it marks an unknown outcome")
        if 2 * len(numbers) > len(seen):
            mends.append("--loss square, absolute or pinball if the outcomes are real numbers")
        if len(seen) <= 2 and odd != "-1":
            mend = ", or pass ".join([f"say which of {shown} counts as 1 with --positive VALUE", *mends])
            raise self.error(odd, f"is not 0 or 1: {mend}")
        if all(word.lstrip("-").isdigit() for word in numbers):
            mends += ["--loss zero-one if the experts name classes", "--positive VALUE for one class against the rest"]
        raise self.error(odd, f"is not binary, but one of {len(seen):,} values ({shown}): pass {', or '.join(mends)}")


def is_usual(words: Iterable[str]) -> bool:
    """Whether these words are 0 and 1 without being told so."""
    return set(words) <= set(TRUTH) or set(words) <= {"-1", "1"}


def is_positive(word: str, positive: str) -> bool:
    return TRUTH.get(word, word) == TRUTH.get(positive, positive)


def several(outcomes: Source | None) -> list[Source]:
    """List the sources in `outcomes`. A list is one column of outcomes, unless it holds paths or frames."""

    def is_source(item: object) -> bool:
        if not isinstance(item, str):
            return isinstance(item, os.PathLike | pd.DataFrame | pd.Series | Sheet)
        path = os.path.expanduser(item)
        return item.lower().endswith(SUFFIXES) or (os.path.exists(path) and not os.path.isdir(path))

    if isinstance(outcomes, list | tuple):
        lone = len(outcomes) == 1 and isinstance(outcomes[0], str) and not cells.is_value(outcomes[0])
        if lone or not outcomes or any(map(is_source, outcomes)):
            return list(outcomes)
    return [] if outcomes is None else [outcomes]


def gather(files: list[Source], sheet: Sheet, roles: panels.Roles, sources: list[Source], flags: Flags) -> Outcomes:
    """Find the table's own outcomes, and join those of other sources to its rounds."""
    if paths(*files, *sources).count("-") > 1:
        raise TableError("standard input cannot be both the table and --outcomes: give a file for one of them.")
    others, given = [_load(files[0], source) for source in sources], flags.outcome
    ignored = {*sheet.select(flags.ignore, "--ignore"), *sheet.keys}
    name = sheet.find_outcome(given, ignored)
    if given is not None and not any(other.find(given) for other in others):
        name = (others[0] if others and not name else sheet).need(given, "--outcome")
    columns, notes = [], []
    for other in others:
        other = ids.with_foreign_key(sheet, other)
        keys = {*ignored, *filter(None, map(other.find, sheet.keys))}
        second = (given and other.find(given)) or other.find("oracle_value") or other.find_outcome(None, keys)
        second = second or _only_column(other, roles)
        if name is None and given is None and not second.isdigit() and sheet.find(second) not in ignored:
            name = sheet.find(second)
        other, rounds, how = panels.join(sheet, roles, other, second) or ids.join(sheet, other, second)
        columns.append(Column(other, second, rounds))
        notes += [*other.notes, f"Took outcomes from column {second!r} of {other.label}, {how}."]
    if name is None and given is None and sheet.keys:
        name = next((found for found in map(sheet.find, OBSERVED) if found in sheet.aside - ignored), None)
    if name:
        columns, notes = [Column(sheet, name), *columns], [f"The outcome is column {name!r}.", *notes]
    if columns or flags.unlabelled:
        return Outcomes(columns, len(sheet.frame), flags, notes)

    first = cells.text(sheet.frame.iloc[:10_000, 0]).to_pylist()
    if rows := [cell for cell in first if cell.lower() in OUTCOME_NAMES and len(cell) > 1]:
        mend = "pass --transpose if the experts are in rows, or else --outcome COLUMN"
        raise TableError(f"{sheet.label} has a row {rows[0]!r} but no such column: {mend}.")
    raise TableError(
        f"{sheet.label} has no column named {', '.join(OUTCOME_NAMES[:-1])} or {OUTCOME_NAMES[-1]}: choose among "
        f"{listed(sheet.names, 6)} with --outcome COLUMN, or pass --outcomes FILE, or --unlabelled if there are none."
    )


def _load(table: Source, outcomes: Source) -> Sheet:
    if isinstance(table, pd.DataFrame) and isinstance(outcomes, pd.Series):
        if has_index(table) != has_index(outcomes):
            mend = "give both one, or pass outcomes.to_numpy()"
            raise TableError(f"only one of the table and its outcomes has an index: {mend}.")
        outcomes = outcomes.rename("outcome") if outcomes.name is None else outcomes
    return load(outcomes, role="outcomes")


def _only_column(other: Sheet, roles: panels.Roles) -> str:
    """Find the column of a file of outcomes that is named as hubs name it, or the only one that holds no ids."""
    if found := next(filter(None, map(other.find, OBSERVED)), None):
        return found
    keys = {*other.aside, other.key, *roles.keys}
    rest = [name for name in other.names if not ids.named_as_id(name) and name not in keys]
    if not rest[1:] and (rest or is_unnamed(other.names[-1])):
        return (rest or other.names)[-1]
    raise TableError(f"{other.label} has no outcome column: choose among {listed(other.names)} with --outcome COLUMN.")
