"""How a table is to be played, and the combinations that the maths does not cover. It loads no JAX."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxminimax.tables import Table
from jaxminimax.tables.stamps import Terms

if TYPE_CHECKING:
    from jaxminimax import Adviser


@dataclass(frozen=True)
class Mode:
    """The flags of `forecast` that choose the game, and whether the rows are played in a random order."""

    advice: str | None = None
    live: bool = False
    delay: int = 0
    switches: int | None = None
    lag: str | float | None = None
    interval: float | None = None
    shuffled: bool = False

    @property
    def can_buy(self) -> bool:
        return not self.live and not self.delay and self.switches is None

    def for_table(self, table: Table, terms: Terms, dates_repeat: bool = False) -> "Mode":
        """With the default adviser filled in. It raises for flags that do not suit the table or each other."""
        if terms.buys:
            if table.levels or self.advice == "skill":
                instead = "keep one level with --level P" if table.levels else "use --advice mixture"
                raise ValueError(f"labels are bought one row and one quantile at a time: {instead}.")
            if not self.can_buy:
                flag = "--live" if self.live else "--delay" if self.delay else "--switches"
                raise ValueError(f"{flag} sees every outcome: leave it out, or leave out --cost and --budget.")
        if self.advice == "stack" and self.live:
            raise ValueError("--advice stack reads the whole table first, which --live must not: use --advice mixture.")
        if self.advice == "stack" and not table.class_names:
            raise ValueError(
                f"--advice stack needs classes, and --loss {table.loss} has numbers: use --advice mixture."
            )
        if self.advice == "skill" and table.class_names:
            raise ValueError("--advice skill needs real outcomes, and the table has classes: use --advice stack.")
        if self.interval is not None and (table.class_names or table.levels):
            kind = "quantiles, which give intervals themselves" if table.levels else "classes"
            raise ValueError(f"--interval is for point forecasts of numbers, and the table has {kind}: leave it out.")
        if self.switches is not None:
            self._check_switches(table)
        votes = bool(table.class_names) and not self.live and self.switches is None
        many = not table.class_names and (dates_repeat or table.levels is not None)
        return replace(self, advice=self.advice or ("stack" if votes else "skill" if many else "mixture"))

    def _check_switches(self, table: Table) -> None:
        mend = "leave it out, as --advice mixture also follows a change of leader"
        if table.loss is not None:
            raise ValueError(f"--switches covers only outcomes of 0 or 1, with no --loss: {mend}.")
        if self.live or self.delay:
            raise ValueError(f"--switches cannot go with {'--live' if self.live else '--delay'}: {mend}.")
        if np.isnan(table.outcomes).all():
            raise ValueError("--switches needs outcomes, and the table has none: add some, or leave it out.")

    @property
    def adviser(self) -> "Adviser":
        from jaxminimax import advisers

        assert self.advice is not None
        return getattr(advisers, self.advice.title())()


class Units(NamedTuple):
    """The name of the `score`, the name of the `total` loss, and the score as a function of the mean loss."""

    score: str
    total: str
    of_mean: Callable[[float], float] = float

    def of(self, loss: float, rounds: int) -> float:
        """The score of a total loss."""
        return self.of_mean(loss / rounds) if rounds else math.nan


_UNITS = {
    "zero-one": Units("accuracy", "expected mistakes", lambda mean: 1 - mean),
    "brier": Units("Brier score", "total Brier loss"),
    "log": Units("mean log loss", "total log loss"),
    "absolute": Units("mean absolute error", "total absolute error"),
    "square": Units("RMSE", "total squared error", math.sqrt),
    "pinball": Units("mean pinball loss", "total pinball loss"),
}


def units_of(table: Table) -> Units:
    """Look up the table's units. A set of quantiles is scored by the mean over its levels."""
    units, levels = _UNITS[table.loss or "zero-one"], len(table.levels or ())
    return units._replace(of_mean=lambda mean: mean / levels) if levels else units
