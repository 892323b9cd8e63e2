"""Named columns that remember where each cell came from, the errors that point there, and the reader's flags."""

import numbers
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from jaxminimax.tables import cells

MAX_CELLS = 500_000_000
MAX_BYTES = 8 * 10**9
# A compressed file may unpack to this many bytes, or to this many times its size.
FREE_BYTES, MAX_RATIO = 500 * 10**6, 100
OUTCOME_NAMES = ("outcome", "label", "gold", "obs", "y", "target", "truth")
OBSERVED = ("oracle_value", "observation", "observed")  # the outcome, where it cannot be an expert
CLASS_LOSSES = ("zero-one", "brier", "log")
REAL_LOSSES = ("absolute", "square", "pinball")
MISSING = ("half", "mean", "error")

Names = str | Iterable[str] | None
Values = str | float | Iterable[str | float] | None


class TableError(ValueError):
    """A table cannot be read or written as asked. The message is one line: the place, the cause, the mend.

    Args:
        message: its lines are joined into one.

    Example:
        >>> try:
        ...     jm.tables.read([[0.5, 1], [73, 0]], outcome="2")
        ... except jm.tables.TableError as error:
        ...     print(str(error)[:53])
        the table, row 2, column '1': '73' is outside [0, 1]:
    """

    def __init__(self, message: str) -> None:
        super().__init__(" ".join(message.splitlines()))


@dataclass
class Sheet:
    """A file's cells before any is given a meaning. Columns from text stay text, so an id of 007 survives."""

    label: str
    frame: pd.DataFrame
    place: Callable[[int, str], str] = lambda row, name: f"row {row + 1}, column {name!r}"
    notes: list[str] = field(default_factory=list)
    aside: frozenset[str] = frozenset()  # columns that the layout itself says are no experts
    key: str | None = None  # the column of ids, if a flag or the layout settles it
    foreign_key: str | None = None  # what --id says a file of outcomes calls that column
    labels: bool = False  # whether the layout says that the columns not set aside name classes
    keys: tuple[str, ...] = ()  # the columns that together name a round, if the layout settles them
    level: str | None = None  # the column of quantile levels, if a forecast has a row for each
    flaws: Mapping[str, TableError] = field(default_factory=dict)  # why a column cannot be used

    def __post_init__(self) -> None:
        check_size(self.label, self.frame.size)
        names = [str(name).strip() or f"Unnamed: {k}" for k, name in enumerate(self.names)]
        if names != self.names:
            self.frame = self.frame.set_axis(names, axis=1)
        if self.frame.columns.has_duplicates:
            twice = names[self.frame.columns.duplicated().argmax()]
            raise TableError(f"{self.label} uses the name {twice!r} twice: rename or delete one of them.")
        if self.frame.empty:
            raise TableError(f"{self.label} has no rows of data: give a header and a row per round.")

    @property
    def names(self) -> list[str]:
        return self.frame.columns.tolist()

    def error(self, where: np.ndarray | int, name: str, problem: str) -> TableError:
        """Blame the cell of a column in a given row, or in the first row of a mask."""
        row = int(where.argmax() if isinstance(where, np.ndarray) else where)
        cell = cells.text(self.frame[name].iloc[row : row + 1])[0].as_py()
        shown = repr(cell if len(cell) <= 40 else cell[:40] + "...") if cell else "an empty cell"
        return TableError(f"{self.label}, {self.place(row, name)}: {shown} {problem}.")

    def find(self, name: str) -> str | None:
        """Find the column of that name, in any case."""
        name = str(name).strip()
        if name in self.frame.columns:
            return name
        found = [column for column in self.names if column.casefold() == name.casefold()]
        return found[0] if len(found) == 1 else None

    def need(self, name: str, flag: str) -> str:
        """Find the column that a flag names."""
        if (found := self.find(name)) is None:
            raise TableError(f"{self.label} has no column {name!r}: give {flag} one of {listed(self.names)}.")
        return found

    def find_outcome(self, given: str | None, ignored: Collection[str] = ()) -> str | None:
        """Find the column that --outcome names, or else the one with a usual name."""
        if given is not None:
            return self.find(given)
        found = [name for name in self.names if name.lower() in OUTCOME_NAMES and name not in ignored]
        if len(found) > 1:
            mend = "choose with --outcome COLUMN"
            raise TableError(f"{self.label} has several columns that may be the outcome, {listed(found)}: {mend}.")
        return found[0] if found else None

    def text(self, name: str) -> cells.Text:
        return cells.text(self.frame[name])

    @cached_property
    def first_row(self) -> dict[str, str]:
        return dict(zip(self.names, cells.text(self.frame.iloc[0].astype(object)).to_pylist(), strict=True))

    def groups(self, names: Iterable[str]) -> np.ndarray:
        """Number the rows in order of appearance, so that two have the same number if they agree in these columns."""
        numbers = np.zeros(len(self.frame), np.int64)
        for codes, distinct in (cells.factorize(self.frame[name]) for name in names):
            numbers = pd.factorize(numbers * len(distinct) + codes)[0]
        return numbers

    def rows(self, kept: np.ndarray) -> "Sheet":
        frame = self.frame.iloc[kept].reset_index(drop=True)
        return replace(self, frame=frame, place=lambda row, name: self.place(kept[row], name))

    def combined(self, spelled: str, flag: str, separator: str = "/") -> tuple["Sheet", str]:
        """Find the column that a flag names. For "a+b" that is a new one, which holds the cells of both."""
        if self.find(spelled) or "+" not in spelled:
            return self, self.need(spelled, flag)
        parts = [self.need(part, flag) for part in spelled.split("+")]
        groups = self.groups(parts)
        firsts = self.rows(np.flatnonzero(~pd.Index(groups).duplicated()))
        texts, name = list(map(firsts.text, parts)), "+".join(parts)
        for part, text in zip(parts, texts, strict=True):
            if (blank := np.asarray(pc.equal(text, ""))).any():
                raise firsts.error(blank, part, "names nothing: fill it in, or delete the row")
        frame = self.frame.assign(**{name: cells.series(pc.binary_join_element_wise(*texts, separator).take(groups))})
        return replace(self, frame=frame, aside=self.aside | {*parts, name}), name

    def select(self, patterns: str | Iterable[str] | None, flag: str) -> set[str]:
        """Find the columns that a flag picks by name, by wildcard or by a list with commas."""
        chosen: set[str] = set()
        for pattern in map(str, as_list(patterns)):
            for part in [pattern] if self.find(pattern) else pattern.split(","):
                wildcard = part.strip().casefold()
                matches = [] if self.find(part) else [n for n in self.names if fnmatchcase(n.casefold(), wildcard)]
                chosen.update(matches or [self.need(part, flag)])
        return chosen


def as_list(values: object) -> list:
    """List an option that may be given never, once or several times."""
    if isinstance(values, Iterable) and not isinstance(values, str):
        return list(values)
    return [] if values is None else [values]


def row_numbers(rounds: int, name: str = "row") -> pd.Series:
    """Make the ids of a table that has none."""
    return pd.Series(np.arange(1, rounds + 1), name=name)


def is_unnamed(name: str) -> bool:
    return name.startswith("Unnamed") and re.fullmatch(r"Unnamed: \d+(\.\d+)?", name) is not None


def check_size(label: str, count: float) -> None:
    if count > MAX_CELLS:
        raise TableError(f"{label} has about {count:,.0f} cells, and the limit is {MAX_CELLS:,}: keep fewer of them.")


def check_bytes(label: str, count: float, packed: int | None = None) -> None:
    """Refuse so many bytes, which a compressed file of `packed` bytes may hold."""
    if count > MAX_BYTES:
        raise TableError(f"{label} holds more than the limit of {MAX_BYTES:,} bytes: keep fewer rows or columns.")
    if packed is not None and count > max(FREE_BYTES, MAX_RATIO * packed):
        problem = f"unpacks to more than {MAX_RATIO} times its size, and the limit is then {FREE_BYTES:,} bytes"
        raise TableError(f"{label} {problem}: unpack it yourself if it really is a table.")


def listed(names: Sequence[str], most: int = 10) -> str:
    """Quote the names, or the first few and the last of many."""
    if len(names) <= most:
        return ", ".join(map(repr, names))
    return f"{listed(names[: most - 1], most)}, ... ({len(names) - most:,} more), {names[-1]!r}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@dataclass(frozen=True)
class Flags:
    """The keywords of `read`, which describes them. `release` reads as an earlier one did, for its stamps."""

    outcome: str | None = None
    unlabelled: bool = False
    positive: str | float | None = None
    percent: bool = False
    experts: Names = None
    ignore: Names = None
    missing: str | None = None
    missing_value: Values = None
    transpose: bool = False
    long: bool = False
    long_columns: str | Sequence[str] | None = None
    loss: str | None = None
    level: float | None = None
    id: str | Sequence[str] | None = None
    missing_outcome: Values = None
    live: bool = False
    date: str | None = None
    issued: str | None = None
    series: Names = None
    release: str | None = None

    def __post_init__(self) -> None:
        for name in ("experts", "ignore", "series", "missing_value", "missing_outcome"):
            object.__setattr__(self, name, as_list(getattr(self, name)))
        if self.missing not in (None, *MISSING):
            raise TableError(f"--missing is {self.missing!r}: give one of {listed(MISSING)}.")
        if self.transpose and self.is_long:
            raise TableError("--transpose and --long describe different shapes: pass one of them.")
        if self.target == "" or self.target in self.sentinels | self.outcome_sentinels:
            raise TableError(f"--positive is {self.positive!r}, which marks a missing cell: give one of the classes.")
        if self.loss not in (None, *CLASS_LOSSES, *REAL_LOSSES):
            raise TableError(f"--loss is {self.loss!r}: give one of {listed(CLASS_LOSSES + REAL_LOSSES)}.")
        if self.level is not None and self.loss != "pinball":
            raise TableError("--level is the quantile of the pinball loss: pass --loss pinball, or leave it out.")
        if self.level is not None and not (isinstance(self.level, numbers.Real) and 0 < self.level < 1):
            raise TableError(f"--level is {self.level!r}: give a number between 0 and 1, such as 0.9.")
        if self.is_real and self.positive is not None:
            raise TableError(f"--positive names a class, but --loss {self.loss} is for numbers: pass one of them.")

    @property
    def is_real(self) -> bool:
        return self.loss in REAL_LOSSES

    @property
    def is_long(self) -> bool:
        return bool(self.long or self.long_columns)

    @cached_property
    def target(self) -> str | None:
        """The positive class, as a word."""
        return None if self.positive is None else cells.word(self.positive)

    @cached_property
    def sentinels(self) -> frozenset[str]:
        """The words that mark a missing prediction."""
        return frozenset(map(cells.word, as_list(self.missing_value)))

    @cached_property
    def outcome_sentinels(self) -> frozenset[str]:
        """The words that mark a missing outcome."""
        return frozenset(map(cells.word, as_list(self.missing_outcome))) or self.sentinels
