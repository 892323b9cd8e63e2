"""What the reader returns."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Float


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """Experts' predictions and the outcomes, with what is needed to talk about them to a person.

    Attributes:
        experts: (N, T) predictions in [0, 1], with the missing ones filled in.
        outcomes: (T,) values of 0 or 1, and NaN where the outcome is blank.
        names: the N experts' names.
        ids: (T,) distinct ids under the id column's name, or else numbers from 1 under the name "row".
        details: the other columns that were left out, a row per round.
        outcome: the outcome column's name, or None if there is none.
        classes: the 0 or 1 that each word for an outcome stands for, in lower case.
        notes: sentences on what was taken for the outcome, left out and filled in. Show them to the user.
        sources: the files that were read, which `write` will not replace.
    """

    experts: Float[np.ndarray, "experts rounds"]
    outcomes: Float[np.ndarray, " rounds"]
    names: tuple[str, ...]
    ids: pd.Series
    details: pd.DataFrame
    outcome: str | None
    classes: Mapping[str, int]
    notes: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self.experts.flags.writeable = self.outcomes.flags.writeable = False

    def __repr__(self) -> str:
        count, rounds = self.experts.shape
        known = np.count_nonzero(~np.isnan(self.outcomes))
        return f"Table({count:,} experts, {rounds:,} rounds, {known:,} outcomes)"


def row_numbers(rounds: int, name: str = "row") -> pd.Series:
    """The ids of a table that has none."""
    return pd.Series(np.arange(1, rounds + 1), name=name)
