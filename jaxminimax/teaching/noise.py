"""What a channel that flips each label by chance asks of a lesson."""

from bisect import bisect_left
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import bdtrc

from jaxminimax._checks import as_nonnegative


@dataclass(frozen=True)
class Noise:
    """A chance of a flip, a budget for failure, and the lead in mistakes that the sender must keep."""

    rate: float
    failure: float
    need: int

    @property
    def budget(self) -> float:
        """`failure`, with room for rounding, so that a risk that equals it passes."""
        return self.failure * (1 + 1e-12)

    def risk(self, covers: Any) -> Float[np.ndarray, "..."]:
        """The chance that a rival covered so often ends fewer than `need` mistakes behind."""
        covers = np.asarray(covers, np.int64)
        # After x flips it is covers - 2x behind.
        harmless = (covers - self.need) // 2
        return np.where(harmless < 0, 1.0, bdtrc(np.maximum(harmless, 0), covers, self.rate))

    def levels(self, rivals: int, limit: int) -> tuple[int, int]:
        """The count that every rival needs, and a count that suffices if every rival has at least it."""
        # Two more covers always lower the risk. It dips at need + 2j, and peaks one cover later.
        dips, peaks = range(self.need, limit + 1, 2), range(self.need + 1, limit + 1, 2)
        needed = bisect_left(dips, True, key=lambda level: bool(self.risk(level) <= self.budget))
        enough = bisect_left(peaks, True, key=lambda level: bool(rivals * self.risk(level) <= self.failure))
        if enough == len(peaks):
            raise ValueError(
                f"noise is {self.rate}, so a failure rate of {self.failure:g} takes more than {limit:,} "
                "covers of each rival, which is the limit: lower noise or raise failure."
            )
        return dips[needed], peaks[enough]

    def fewest_in_all(self, rivals: int, low: int, high: int) -> float:
        """A lower bound on the sum of the rivals' counts, given their `levels`."""
        # For any price, the sum is at least Σ (count + price * risk) - price * budget. Try some slopes.
        counts = np.arange(low, high + 3)
        risks = self.risk(counts) / self.budget
        prices = 2 / np.maximum(risks[:-2] - risks[2:], 1e-12)[:: 1 + len(counts) // 64]
        least = np.minimum((counts + prices[:, None] * risks).min(axis=1), counts[-1] + 1)
        return float((rivals * least - prices).max())

    def allows(self, differs: Bool[np.ndarray, "rivals points"], counts: Int[np.ndarray, " points"]) -> bool:
        """Whether the rivals' risks fit the budget when each point is sent so often."""
        return bool(self.risk(differs @ counts).sum() <= self.budget)

    def trim(
        self, differs: Bool[np.ndarray, "rivals points"], counts: Int[np.ndarray, " points"]
    ) -> Int[np.ndarray, " points"]:
        """Drop examples while the budget allows, the most harmless first."""
        counts, weights = counts.copy(), differs.astype(float)
        covers = differs @ counts
        while True:
            now = self.risk(covers)
            for step in 1, 2:  # risk zigzags, so two copies may go where one may not
                added = (self.risk(np.maximum(covers - step, 0)) - now) @ weights
                point = np.where(counts >= step, added, np.inf).argmin()
                fewer = np.maximum(covers - step * differs[:, point], 0)
                if counts[point] >= step and self.risk(fewer).sum() <= self.budget:
                    counts[point] -= step
                    covers = fewer
                    break
            else:
                return counts


def as_noise(noise: Any, failure: Any, need: int) -> Noise | None:
    """Check a request. A channel without noise gives None."""
    rate, budget = float(as_nonnegative("noise", noise)), float(as_nonnegative("failure", failure))
    if rate >= 0.5:
        raise ValueError(
            f"noise is {rate:g}, so a label is at least as likely wrong as right and no number of examples "
            "helps: give a rate below 0.5."
        )
    if budget >= 1:
        raise ValueError(f"failure is {budget:g}, which asks for nothing: give a probability below 1.")
    if rate and not budget:
        raise ValueError(
            "failure is 0, but noise may flip every label of any lesson: give a positive probability, "
            "or use flips= for a guarantee against a bounded number of flips."
        )
    return Noise(rate, budget, need) if rate else None
