"""Find the outcomes, in the table or in a second file."""

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from jaxminimax.tables import cells, ids, joins
from jaxminimax.tables.binary import has_index
from jaxminimax.tables.sheet import OUTCOME_NAMES, Sheet, TableError, is_unnamed, listed
from jaxminimax.tables.sources import Source, load, paths

SUFFIXES = (".csv", ".tsv", ".txt", ".gz", ".xlsx", ".parquet", ".npy", ".npz", ".jsonl")


@dataclass
class Labels:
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

    @property
    def words(self) -> list[str]:
        return self.spoken.words

    def values(self, classes: Mapping[str, int]) -> np.ndarray:
        """The number of each row's class, and NaN for any other word."""
        return np.array([classes.get(word, np.nan) for word in self.words], float)[self.spoken.codes]

    def says(self, words: Collection[str]) -> np.ndarray:
        return np.array([word in words for word in self.words])[self.spoken.codes]


def find_column(sheet: Sheet, outcome: str | None, ignored: Collection[str] = ()) -> str | None:
    """The column that --outcome names, or else the one with a usual name."""
    if outcome is not None:
        return sheet.find(outcome)
    found = [name for name in sheet.names if name.lower() in OUTCOME_NAMES and name not in ignored]
    if len(found) > 1:
        raise TableError(
            f"{sheet.label} has several columns that may be the outcome, {listed(found)}: choose with --outcome COLUMN."
        )
    return found[0] if found else None


def second_column(other: Sheet, outcome: str | None, ignored: Collection[str]) -> str:
    """The outcome column of a second file, where it may also be the only one beside the ids."""
    found = find_column(other, outcome, ignored) or find_column(other, None, ignored)
    rest = [name for name in other.names if not ids.named_as_id(name) and name not in {*other.aside, other.key}]
    if not rest[1:] and not found and (rest or is_unnamed(other.names[-1])):
        return (rest or other.names)[-1]
    if not found:
        raise TableError(
            f"{other.label} has no outcome column: choose among {listed(other.names)} with --outcome COLUMN."
        )
    return found


def no_column(sheet: Sheet) -> TableError:
    first = cells.text(sheet.frame.iloc[:10_000, 0]).to_pylist()
    if rows := [cell for cell in first if cell.lower() in OUTCOME_NAMES and len(cell) > 1]:
        return TableError(
            f"{sheet.label} has a row {rows[0]!r} but no such column: pass --transpose if the experts are in "
            "rows, or else --outcome COLUMN."
        )
    return TableError(
        f"{sheet.label} has no column named {', '.join(OUTCOME_NAMES[:-1])} or {OUTCOME_NAMES[-1]}: choose among "
        f"{listed(sheet.names, 6)} with --outcome COLUMN, or pass --outcomes FILE, or --unlabelled if there are none."
    )


def several(outcomes: Source | None) -> list[Source]:
    """The sources in `outcomes`. A list is one column of outcomes, unless it holds paths or frames."""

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


def _load_outcomes(source: Source, outcomes: Source) -> Sheet:
    if isinstance(source, pd.DataFrame) and isinstance(outcomes, pd.Series):
        if has_index(source) != has_index(outcomes):
            raise TableError(
                "only one of the table and its outcomes has an index: give both one, or pass outcomes.to_numpy()."
            )
        outcomes = outcomes.rename("outcome") if outcomes.name is None else outcomes
    return load(outcomes, role="outcomes")


def gather(
    files: list[Source], sheet: Sheet, outcomes: list[Source], outcome: str | None, ignored: Collection[str]
) -> tuple[list[Labels], list[str]]:
    """The table's own outcomes, those of other files, which add to them, and notes on where they were found."""
    if paths(*files, *outcomes).count("-") > 1:
        raise TableError("standard input cannot be both the table and --outcomes: give a file for one of them.")
    others = [_load_outcomes(files[0], source) for source in outcomes]
    name = find_column(sheet, outcome, ignored)
    if outcome is not None and not any(other.find(outcome) for other in others):
        name = (others[0] if others and not name else sheet).need(outcome, "--outcome")
    columns, notes = [], []
    for other in others:
        second = second_column(joins.with_foreign_key(sheet, other), outcome, ignored)
        if name is None and outcome is None and not second.isdigit() and sheet.find(second) not in ignored:
            name = sheet.find(second)
        other, rounds, how = joins.join(sheet, other, second)
        columns.append(Labels(other, second, rounds))
        notes += [*other.notes, f"Took outcomes from column {second!r} of {other.label}, {how}."]
    if name:
        return [Labels(sheet, name), *columns], [*sheet.notes, f"The outcome is column {name!r}.", *notes]
    return columns, sheet.notes + notes


def blame(columns: list[Labels], word: str, problem: str) -> TableError:
    """Point to the first outcome that is this word."""
    labels = next(labels for labels in columns if word in labels.words)
    return labels.sheet.error(labels.says({word}), labels.name, problem)


def merge(columns: list[Labels], read: Callable[[Labels], np.ndarray], rounds: int) -> np.ndarray:
    """The outcome of each round, the table's own first. Where two cells speak of one round, they must agree."""
    outcomes = np.full(rounds, np.nan)
    for labels in columns:
        values = read(labels)
        if labels.rounds is None:
            outcomes = np.array(values)
            continue
        rows = np.flatnonzero(~np.isnan(values))
        fresh = rows[np.isnan(outcomes[labels.rounds[rows]])][::-1]  # reversed, so that the first one stays
        outcomes[labels.rounds[fresh]] = values[fresh]
        if len(clashes := rows[outcomes[labels.rounds[rows]] != values[rows]]):
            raise labels.sheet.error(
                int(clashes[0]),
                labels.name,
                "contradicts an earlier outcome of the same round: make them agree",
            )
    return outcomes
