"""The reader's keywords, checked and in one spelling."""

import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from jaxminimax.tables import cells
from jaxminimax.tables.sheet import TableError, as_list, listed

CLASS_LOSSES = ("zero-one", "brier", "log")
REAL_LOSSES = ("absolute", "square", "pinball")
MISSING = ("half", "mean", "error")

Names = str | Iterable[str] | None
Values = str | float | Iterable[str | float] | None


@dataclass(frozen=True)
class Flags:
    """The keywords of `read`, which describes them. `as_0_1` turns off the rules that release 0.1.0 lacked."""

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
    as_0_1: bool = False

    def __post_init__(self) -> None:
        for name in ("experts", "ignore", "missing_value", "missing_outcome"):
            object.__setattr__(self, name, as_list(getattr(self, name)))
        if self.missing not in (None, *MISSING):
            raise TableError(f"--missing is {self.missing!r}: give one of {listed(MISSING)}.")
        if self.transpose and self.is_long:
            raise TableError("--transpose and --long describe different shapes: pass one of them.")
        if self.target == "" or self.target in self.sentinels | self.outcome_sentinels:
            raise TableError(f"--positive is {self.positive!r}, which marks a missing cell: give one of the classes.")
        self._check_loss()

    def _check_loss(self) -> None:
        if self.loss not in (None, *CLASS_LOSSES, *REAL_LOSSES):
            raise TableError(f"--loss is {self.loss!r}: give one of {listed(CLASS_LOSSES + REAL_LOSSES)}.")
        if self.loss == "pinball" and self.level is None:
            raise TableError("--loss pinball needs the quantile that the experts predict: pass --level, such as 0.9.")
        if self.level is not None and self.loss != "pinball":
            raise TableError("--level is the quantile of the pinball loss: pass --loss pinball, or leave it out.")
        if self.level is not None and not (isinstance(self.level, numbers.Real) and 0 < self.level < 1):
            raise TableError(f"--level is {self.level!r}: give a number between 0 and 1, such as 0.9.")
        if self.loss in REAL_LOSSES and self.positive is not None:
            raise TableError(f"--positive names a class, but --loss {self.loss} is for numbers: pass one of them.")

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
