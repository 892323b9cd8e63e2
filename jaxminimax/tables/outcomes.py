"""Find the outcomes, in the table or in a second file, and say which of their words is 1."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from . import cells, ids
from .cells import TRUTH
from .sheet import OUTCOME_NAMES, Sheet, TableError, is_unnamed, listed

PAIRS = ({"0", "1"}, {"-1", "1"}, {"false", "true"}, {"no", "yes"}, {"n", "y"})


@dataclass
class Labels:
    """One column of outcomes, as words."""

    sheet: Sheet
    name: str
    rounds: np.ndarray | None  # the round that each row speaks of, unless this is the table itself
    codes: np.ndarray
    words: list[str]

    @classmethod
    def of(cls, sheet: Sheet, name: str, rounds: np.ndarray | None = None) -> "Labels":
        labels = cls(sheet, name, rounds, *cells.words(sheet.frame[name]))
        if rounds is not None and (lost := (rounds < 0) & ~labels.says({""})).any():
            raise sheet.error(lost, name, "has no id beside it: fill that in")
        return labels

    def says(self, words: Collection[str]) -> np.ndarray:
        return np.array([word in words for word in self.words])[self.codes]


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
    rest = [name for name in other.names if not ids.named_as_id(name) and name not in other.aside]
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


def seen_words(columns: list[Labels], sentinels: frozenset[str], positive: str | None) -> list[str]:
    """The classes that occur. A sentinel is blank here too, unless it is half of a usual pair."""
    seen = list(dict.fromkeys(word for labels in columns for word in labels.words if word))
    if set(seen) not in PAIRS:
        return [word for word in seen if word not in sentinels]
    if "-1" in sentinels and "-1" in seen and positive is None:
        raise _blame(columns, "-1", "may be a class here or a missing outcome: pass --positive 1, or empty such cells")
    return seen


def meanings(columns: list[Labels], seen: list[str], positive: str | None) -> dict[str, int]:
    """The 0 or 1 for each word among the outcomes."""
    usual = set(seen) <= set(TRUTH) or set(seen) <= {"-1", "1"}
    if positive is not None and (positive in TRUTH or cells.is_value(positive) or not usual):
        if "1" in seen and positive not in TRUTH and not cells.is_value(positive):
            raise _blame(columns, "1", f"stands among words, and may mean {positive!r}: write the class in words")
        return {word: int(is_positive(word, positive)) for word in seen}
    if usual:
        return {word: TRUTH.get(word, 0) for word in seen}

    odd = next((word for word in seen if word not in TRUTH and word != "-1"), "-1")
    shown = listed(sorted(seen), 6)
    if len(seen) <= 2 and odd != "-1":
        raise _blame(columns, odd, f"is not 0 or 1: say which of {shown} counts as 1 with --positive VALUE")
    mend = "pass --positive VALUE for one class against the rest"
    if all(word in TRUTH for word in seen if word != odd):
        mend += f", or --missing-value {odd!r} if it marks an unknown outcome"
    raise _blame(columns, odd, f"is one of {len(seen):,} classes ({shown}), but outcomes are binary: {mend}")


def is_positive(word: str, positive: str) -> bool:
    return TRUTH.get(word, word) == TRUTH.get(positive, positive)


def with_positive(classes: dict[str, int], positive: str, seen: list[str], complete: bool) -> dict[str, int]:
    """Refuse a --positive that looks misspelled: no cell has it, though enough outcomes are known."""
    usual = positive in TRUTH and (1 in classes.values() or set(seen) <= {*TRUTH, "-1"})
    if positive not in classes and not usual and (complete or len(seen) > 1):
        raise TableError(f"--positive is {positive!r}, which no cell has: give one of {listed(seen)}.")
    return {positive: 1} | classes


def completed(classes: dict[str, int]) -> dict[str, int]:
    """Add the other half of a usual pair, which the first few labels may lack."""
    if len(set(classes.values())) < 2 and all(TRUTH.get(word, 0) == value for word, value in classes.items()):
        pair = next((pair for pair in PAIRS if set(classes) <= pair), set())
        classes = classes | {word: TRUTH.get(word, 0) for word in pair}
    return dict(sorted(classes.items(), key=lambda item: item[::-1]))


def merge(columns: list[Labels], classes: dict[str, int], rounds: int) -> np.ndarray:
    """The outcome of each round, the table's own first. Where two cells speak of one round, they must agree."""
    outcomes = np.full(rounds, np.nan)
    for labels in columns:
        values = np.array([classes.get(word, np.nan) for word in labels.words], float)[labels.codes]
        if labels.rounds is None:
            outcomes = values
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


def _blame(columns: list[Labels], word: str, problem: str) -> TableError:
    labels = next(labels for labels in columns if word in labels.words)
    return labels.sheet.error(labels.says({word}), labels.name, problem)
