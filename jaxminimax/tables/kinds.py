"""The kinds of table that labels are bought for, and the words that people answer with."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Shaped

from jaxminimax.tables import cells
from jaxminimax.tables.cells import TRUTH
from jaxminimax.tables.predictions import LARGEST
from jaxminimax.tables.table import Table


def has_classes(table: Table) -> bool:
    return (table.experts.ndim == 3 and table.levels is None) or table.experts.dtype.kind == "i"


def counts_mistakes(table: Table) -> bool:
    """Whether the loss is the chance of a wrong answer."""
    return table.loss in (None, "zero-one")


def named_classes(table: Table) -> int:
    """Count the classes that the experts name. Those come first, and no answer changes them."""
    return count_named(table.experts) if table.experts.ndim == 3 or has_classes(table) else 2


def count_named(experts: Shaped[np.ndarray, "experts rounds *classes"]) -> int:
    """Count the classes up to the last that an expert names, or gives a chance."""
    return int((np.flatnonzero((experts > 0).any(axis=(0, 1))) if experts.ndim == 3 else experts).max(initial=0)) + 1


def with_classes(experts: Shaped[np.ndarray, "experts rounds *classes"], count: int) -> np.ndarray:
    """The predictions among `count` classes, where those that are added or dropped have no chance."""
    if experts.ndim < 3 or experts.shape[2] >= count:
        return experts[..., :count] if experts.ndim == 3 else experts
    return np.concatenate([experts, np.repeat(0 * experts[..., :1], count - experts.shape[2], axis=2)], axis=2)


def are_disputed(table: Table) -> Bool[np.ndarray, " rounds"]:
    spread = np.fmax.reduce(table.experts) > np.fmin.reduce(table.experts)
    return spread.any(axis=1) if spread.ndim == 2 else spread


SKIPS = ("skip", "skipped", "?")
_SHOWN = 14
_PARTNERS = {"0": "1", "1": "0", "no": "yes", "yes": "no", "false": "true", "true": "false", "n": "y", "y": "n"}


@dataclass(frozen=True)
class Numbers(Mapping[str, float]):
    """The value of every word that is a number or a percentage. They are too many to list."""

    percent: bool

    def __getitem__(self, word: str) -> float:
        digits = word.removesuffix("%").rstrip()
        if "," in digits or not cells.is_number(digits) or abs(float(digits)) > LARGEST:
            raise KeyError(word)
        return float(digits) / (100 if self.percent or word.endswith("%") else 1)

    def __iter__(self) -> Iterator[str]:
        return iter(())

    def __len__(self) -> int:
        return 0


@dataclass(frozen=True)
class Words:
    """The answers that a table allows.

    Attributes:
        values: the outcome for each word that needs no second thought.
        names: for each outcome, the word that is offered and stored. Real outcomes have none.
        own: the words that are classes, which are stored as they were given.
        positive: the class that is 1 in a game of one class against the rest.
        binary: whether outcomes are 0 or 1, and not classes.
        rest: the class of any other word, if the table may not gain a class.
    """

    values: Mapping[str, Any]
    names: tuple[str, ...]
    own: frozenset[str]
    positive: str | None = None
    binary: bool = True
    rest: int | None = None

    @classmethod
    def of(cls, table: Table, positive: object = None, percent: bool = False) -> "Words":
        if not table.class_names:
            return cls(Numbers(percent), (), frozenset(), binary=False)
        if has_classes(table):
            last = len(table.class_names) - 1
            rest = None if counts_mistakes(table) or named_classes(table) > last else last
            return cls(table.classes, table.class_names, frozenset(table.classes), binary=False, rest=rest)
        if positive is None:
            return cls(TRUTH, ("0", "1"), frozenset())
        return cls.against_the_rest(cells.word(positive), table.classes)

    @classmethod
    def against_the_rest(cls, positive: str, classes: Mapping[str, int]) -> "Words":
        """The classes, then 0, 1, yes and no, unless a class could be mistaken for one of those."""
        own = {positive: 1, **({_PARTNERS[positive]: 0} if positive in _PARTNERS else {}), **classes}
        plain = TRUTH | {"-1": 0}
        doubtful = any(plain.get(word) != value for word, value in own.items() if word in plain or cells.is_value(word))
        rest = "rest" if positive == "other" else "other"
        zeros = [word for word, value in own.items() if not value]
        values = {rest: 0} | ({} if doubtful else TRUTH) | own
        return cls(values, (zeros[0] if len(zeros) == 1 else rest, positive), frozenset(own), positive)

    @property
    def skip(self) -> str:
        return next(word for word in SKIPS if word not in self.values)

    def word(self, text: str) -> str:
        """Read an answer in any case, unless it is exactly one of two spellings that the table keeps apart."""
        if not self.names and re.fullmatch(r"\s*[-+−]?[1-9]\d?\d?,\d{3}\s*", text):
            return text  # 1,020 may be either of two numbers
        return text.strip() if text.strip() in self.values else cells.word(text)

    def is_skip(self, word: str) -> bool:
        return word in SKIPS and word not in self.values

    def stored(self, word: str) -> str:
        """Spell one of `values` for a labels file: as a class, which means the same under any flags."""
        return word if not self.names or (self.binary and word in self.own) else self.names[self.values[word]]

    def shows_any_cut(self, text: str) -> bool:
        """Whether this answer, cut short anywhere, could not pass for another. If it could, it is stored in quotes."""
        word, starts = cells.word(text), [cells.word(text[:size]) for size in range(1, len(text))]
        unmistakable = all(start not in self.values and word.startswith(start) for start in starts)
        return text.isascii() and unmistakable and (word in self.own or not starts or self.binary)

    def allowed(self) -> list[str]:
        """One word for each answer that a person could give."""
        if not self.binary:
            return list(self.names or ["a number such as 1020.5"])
        others = sorted(word for word in self.own if not self.values[word]) if self.names[0] not in self.own else []
        return [self.names[1], *others, self.names[0]]

    def spelled(self, *, skip: bool = True) -> str:
        """The answers in a sentence, or the first few of many."""
        words = [*self.allowed(), *([self.skip] if skip else [])]
        if len(words) > _SHOWN:
            words[_SHOWN - 2 : -1] = [f"... ({len(words) - _SHOWN + 1:,} more)"]
        return " or ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def same_positive(one: object, other: object) -> bool:
    """Whether two values of --positive, either of which may be None, make the same class 1."""
    first, second = ("1" if value is None else cells.word(value) for value in (one, other))
    return TRUTH.get(first, first) == TRUTH.get(second, second)
