"""The shortest cover as an integer program for HiGHS."""

import math
import threading
import time
from collections.abc import Callable
from concurrent import futures
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from jaxminimax.teaching.noise import Noise

# HiGHS reads its clock too seldom on larger programs.
MOST_ENTRIES = 2_000_000
_SOLVED, _INFEASIBLE = 0, 2


def distinct_rows(table: Bool[np.ndarray, "rows columns"]) -> Int[np.ndarray, " distinct"]:
    """The index of the first copy of each row, in order."""
    packed = np.ascontiguousarray(np.packbits(table, axis=1))
    return np.sort(np.unique(packed.view(f"V{packed.shape[1]}"), return_index=True)[1])


def _check_size(entries: int) -> None:
    if entries > MOST_ENTRIES:
        raise ValueError(
            f"method is 'optimal', and its integer program would have {entries:,} nonzero entries, above the "
            f"limit of {MOST_ENTRIES:,}: use method='greedy', whose lesson also carries a lower bound."
        )


def _constraints(
    differs: Bool[np.ndarray, "rivals points"], need: int, noise: Noise | None, longest: int, spend: float
) -> tuple[Any, np.ndarray, np.ndarray]:
    """The rows and their limits. The first variables count the points, and the last row is the length."""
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
    future: futures.Future = futures.Future()

    def work() -> None:
        try:
            future.set_result(solve(*arguments, **keywords))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    while not future.done():
        futures.wait([future], timeout=0.1)  # Windows does not interrupt a wait without a timeout
    return future.result()


def shorter_cover(
    differs: Bool[np.ndarray, "rivals points"], need: int, noise: Noise | None, beat: int, deadline: float
) -> tuple[Int[np.ndarray, " points"] | None, int]:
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
