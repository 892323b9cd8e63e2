"""The risk of a lesson under noise, and the shortest cover as an integer program for HiGHS."""

import math
import time
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from multiprocessing.pool import ThreadPool
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import bdtrc

from jaxminimax._checks import as_nonnegative

# HiGHS reads its clock too seldom on larger programs.
_MOST_ENTRIES = 2_000_000
_MOST_CLASS_COVERS = 10_000
_SOLVED, _INFEASIBLE = 0, 2
Differs = Bool[np.ndarray, "rivals points"]
Counts = Int[np.ndarray, " points"]


@dataclass(frozen=True)
class Noise:
    """The chance that a label becomes a uniform other class, a budget for failure, and the lead to be kept."""

    rate: float
    failure: float
    need: int
    classes: int = 2

    @property
    def budget(self) -> float:
        """`failure`, with room for rounding, so that a risk that equals it passes."""
        return self.failure * (1 + 1e-12)

    def risk(self, covers: Any) -> Float[np.ndarray, "..."]:
        """Compute the chance that a rival covered so often ends fewer than `need` mistakes behind."""
        covers = np.asarray(covers, np.int64)
        if self.classes > 2:
            return self._risks[np.minimum(covers, len(self._risks) - 1)]
        # After x flips it is covers - 2x behind.
        harmless = (covers - self.need) // 2
        return np.where(harmless < 0, 1.0, bdtrc(np.maximum(harmless, 0), covers, self.rate))

    @cached_property
    def _risks(self) -> Float[np.ndarray, " covers"]:
        """The risks until they are negligible. A cover moves the lead by −1, 0 or 1, and so never raises the risk."""
        other = self.rate / (self.classes - 1)
        leads, risks = np.ones(1), [1.0]
        while risks[-1] > 1e-18 * self.failure and len(risks) <= _MOST_CLASS_COVERS:
            leads = np.convolve(leads, [other, self.rate - other, 1 - self.rate])
            risks.append(leads[: len(risks) + self.need].sum())
        return np.array(risks)

    def levels(self, rivals: int, limit: int) -> tuple[int, int]:
        """Find the count that every rival needs, and a count that suffices if every rival has at least it."""
        # Two more covers always lower the risk. With two classes it dips at need + 2j, and peaks one cover later.
        step, limit = (2, limit) if self.classes == 2 else (1, min(limit, _MOST_CLASS_COVERS))
        dips, peaks = range(self.need, limit + 1, step), range(self.need + step - 1, limit + 1, step)
        needed = bisect_left(dips, True, key=lambda level: bool(self.risk(level) <= self.budget))
        enough = bisect_left(peaks, True, key=lambda level: bool(rivals * self.risk(level) <= self.failure))
        if enough == len(peaks):
            raise ValueError(
                f"noise is {self.rate}, so a failure rate of {self.failure:g} takes more than {limit:,} "
                "covers of each rival, which is the limit: lower noise or raise failure."
            )
        return dips[needed], peaks[enough]

    def least_total(self, rivals: int, low: int, high: int) -> float:
        """Bound the sum of the rivals' counts from below, given their `levels`."""
        # For any price, the sum is at least Σ (count + price * risk) - price * budget. Try some slopes.
        counts = np.arange(low, high + 3)
        risks = self.risk(counts) / self.budget
        prices = 2 / np.maximum(risks[:-2] - risks[2:], 1e-12)[:: 1 + len(counts) // 64]
        least = np.minimum((counts + prices[:, None] * risks).min(axis=1), counts[-1] + 1)
        return float((rivals * least - prices).max())

    def allows(self, differs: Differs, counts: Counts) -> bool:
        """Test whether the rivals' risks fit the budget when each point is sent so often."""
        return bool(self.risk(differs @ counts).sum() <= self.budget)

    def trim(self, differs: Differs, counts: Counts) -> Counts:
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


def as_noise(noise: Any, failure: Any, need: int, classes: int) -> Noise | None:
    """Check a request. A channel without noise gives None."""
    rate, budget = float(as_nonnegative("noise", noise)), float(as_nonnegative("failure", failure))
    if rate >= (chance := (classes - 1) / classes):
        raise ValueError(f"noise is {rate:g}, at which no number of examples helps: give a rate below {chance:.3g}.")
    if budget >= 1:
        raise ValueError(f"failure is {budget:g}, which asks for nothing: give a probability below 1.")
    if rate and not budget:
        raise ValueError("failure is 0, but noise may flip every label: raise it, or use flips in place of noise.")
    return Noise(rate, budget, need, classes) if rate else None


def distinct_rows(table: np.ndarray) -> Int[np.ndarray, " distinct"]:
    """Find the index of the first copy of each row, in order."""
    packed = np.ascontiguousarray(np.packbits(table, axis=1) if table.dtype == bool else table)
    return np.sort(np.unique(packed.view(f"V{packed[0].nbytes}"), return_index=True)[1])


def _check_size(entries: int) -> None:
    if entries > _MOST_ENTRIES:
        raise ValueError(
            f"the optimal method's integer program would have {entries:,} nonzero entries, above the limit of "
            f"{_MOST_ENTRIES:,}: use the greedy method, whose lesson also carries a lower bound."
        )


def _constraints(
    differs: Differs, need: int, noise: Noise | None, longest: int, spend: float
) -> tuple[Any, np.ndarray, np.ndarray]:
    """Build the rows and their limits. The first variables count the points, and the last row is the length."""
    from scipy import sparse

    rivals, points = differs.shape
    _check_size(int(np.count_nonzero(differs)))
    cover, length = sparse.csr_array(differs, dtype=float), np.ones((1, points))
    if noise is None:
        lower = np.r_[np.full(rivals, need), 0]
        return sparse.vstack([cover, length]), lower, np.r_[np.full(rivals, np.inf), longest]

    # Risk is not monotone in the count, so each rival picks its exact count with a row of 0/1 variables.
    levels = np.arange(need, longest + 1)
    levels = levels[noise.risk(levels) <= noise.budget]
    _check_size(cover.nnz + 3 * rivals * len(levels))
    each = sparse.eye_array(rivals)
    rows = [
        [cover, -sparse.kron(each, levels[None], format="csr")],
        [None, sparse.kron(each, np.ones((1, len(levels))), format="csr")],
        [None, np.tile(noise.risk(levels) / noise.budget, (1, rivals))],
        [length, None],
    ]
    picks = np.repeat([0, 1], rivals)
    return sparse.block_array(rows), np.r_[picks, 0, 0], np.r_[picks, spend, longest]


def _interruptibly(solve: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Wait for a call in another thread, since HiGHS never looks for Ctrl-C. Left behind, it ends at its time limit."""
    with ThreadPool(1) as pool:  # its thread is a daemon, unlike those of concurrent.futures
        result = pool.apply_async(solve, arguments, keywords)
        while not result.ready():
            result.wait(0.1)  # Windows does not interrupt a wait without a timeout
    return result.get()


def shorter_cover(
    differs: Differs, need: int, noise: Noise | None, beat: int, deadline: float
) -> tuple[Counts | None, int]:
    """Search for the shortest cover of fewer than `beat` examples until `time.monotonic()` is `deadline`.

    Returns the counts of the best one found, if any, and a lower bound on every cover that is at most `beat`.
    """
    from scipy.optimize import milp

    useful = distinct_rows(differs.T)
    useful = useful[differs[:, useful].any(axis=0)]
    reduced, bound = differs[:, useful], 0
    # First the relaxation, whose bound often settles the matter. The last pass runs only if HiGHS's
    # tolerance let a lesson overspend the failure budget; it asks for less, and so proves no bound.
    for integral, spend in (False, 1.0), (True, 1.0), (True, 1 - 1e-4):
        constraints = _constraints(reduced, need, noise, beat - 1, spend)
        seconds = deadline - time.monotonic()
        if seconds <= 0 or bound >= beat:
            break
        is_point = np.arange(constraints[0].shape[1]) < len(useful)
        result = _interruptibly(
            milp,
            is_point.astype(float),
            integrality=int(integral),
            bounds=(0, np.where(is_point, need if noise is None else beat, 1)),
            constraints=constraints,
            options={"time_limit": seconds, "mip_rel_gap": 0, "presolve": False},
        )
        if result.status == _INFEASIBLE:
            return None, beat if spend == 1 else bound
        proven = result.fun if result.status == _SOLVED else result.mip_dual_bound if integral else None
        if spend == 1 and proven is not None and np.isfinite(proven):
            bound = max(bound, math.ceil(proven - 1e-4))
        if integral and result.x is not None:
            counts = np.zeros(differs.shape[1], np.int64)
            counts[useful] = np.rint(result.x[is_point])
            if noise.allows(differs, counts) if noise else (differs @ counts >= need).all():
                return counts, bound
    return None, bound
