"""Solve a short game, and prove the answer before returning it."""

import time
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput
from jaxminimax._pytrees import Result
from jaxminimax.exact.chosen_queries import solve_deterministic, solve_random
from jaxminimax.exact.fixed_mask import solve_masked
from jaxminimax.exact.forecaster import Solved
from jaxminimax.exact.sequences import best_losses, least_masked_loss, least_querying_loss
from jaxminimax.exact.stochastic import as_rules
from jaxminimax.exact.strategy import Strategy, expected_losses
from jaxminimax.forecasters.protocol import Forecaster

MOST_MASKED_ROUNDS = 14
MOST_RANDOM_ROUNDS = 8
MOST_DETERMINISTIC_ROUNDS = 5
# The widest gap allowed between the forecaster's worst case and the lower bound on every forecaster's.
TOLERANCE = 1e-6


class Solution(Result):
    """A solved game, in float64. `value` is the worst expected regret plus label costs of `forecaster`.

    `distribution` is one against which no player does better, with round 0 as the top bit of its index.
    Deterministic queries have none.
    """

    value: float
    forecaster: Forecaster
    distribution: Float[np.ndarray, " sequences"] | None


def solve(
    experts: ArrayInput,
    *,
    observed: ArrayInput = None,
    cost: float | None = None,
    randomized: bool = True,
    time_limit: float | None = None,
) -> Solution:
    """The value of a short game to within 1e-6, a forecaster that attains it, and the adversary's distribution.

    It runs on the host, so not under `jit`. The forecaster that it returns does.

    Args:
        experts: (N, T) predictions in [0, 1].
        observed: (T,) flags for the outcomes that the player will see, by default all. Up to 14 rounds.
        cost: in place of a mask, the price at which the player may buy any label. Up to 8 rounds.
        randomized: whether a query at a cost may depend on a coin. If not, up to 5 rounds.
        time_limit: seconds after which to stop HiGHS, by default none.

    Raises:
        RuntimeError: if HiGHS fails or is stopped, or its answer does not pass the check.

    >>> round(float(solve([[0, 0], [0, 1], [1, 0]], cost=0.25).value), 6)
    0.875
    """
    for name, value in ("experts", experts), ("observed", observed), ("cost", cost), ("time_limit", time_limit):
        if checks.is_traced(value):
            raise ValueError(f"{name} is traced: call solve outside jit, vmap and grad, or use stochastic_value.")
    table = checks.table_shape(experts)
    mask, price = as_rules(table.shape, observed, cost)
    cost, randomized = None if price is None else float(price), checks.as_flag("randomized", randomized)
    seconds = np.inf if time_limit is None else float(checks.as_nonnegative("time_limit", time_limit))
    _check_size(table.shape[1], cost, randomized)
    checks.check_table_values(table)

    deadline, table = time.monotonic() + seconds, np.asarray(table, np.float64)
    best = best_losses(table)
    strategy, distribution, lower = _optimise(best, np.asarray(mask) != 0, cost, randomized, deadline)
    # The value is what the strategy achieves, so the solver's tolerances cannot make it too small.
    upper = (expected_losses(strategy, cost or 0.0) - best).max()
    if not abs(upper - lower) <= TOLERANCE:
        raise RuntimeError(
            f"HiGHS reported an optimum that fails the check: its strategy and its lower bound differ by "
            f"{abs(upper - lower):.2g}, above {TOLERANCE:g}."
        )
    value = np.maximum(upper, 0.0)
    forecaster = Solved.of(strategy, table, value, cost)
    return Solution(value, forecaster, distribution if cost is None or randomized else None)


def _check_size(rounds: int, cost: float | None, randomized: bool) -> None:
    if cost is None:
        limit, game, mend = MOST_MASKED_ROUNDS, "a fixed mask", "use Masked, or Minimax if every round is observed"
    elif randomized:
        limit, game, mend = MOST_RANDOM_ROUNDS, "random queries", "use LabelEfficient, with regret_bound"
    else:
        limit, game = MOST_DETERMINISTIC_ROUNDS, "deterministic queries"
        mend = f"use Threshold, or randomized=True for up to {MOST_RANDOM_ROUNDS} rounds"
    if rounds > limit:
        raise ValueError(f"experts has {rounds} rounds, above the limit of {limit} for {game}: {mend}.")


def _optimise(
    best: np.ndarray, mask: np.ndarray, cost: float | None, randomized: bool, deadline: float
) -> tuple[Strategy, Any, float]:
    """A strategy, a worst distribution if there is one, and a lower bound on the value."""
    rounds = len(mask)
    if cost is None:
        strategy, distribution = solve_masked(best, mask, deadline)
        return strategy, distribution, least_masked_loss(np, distribution, mask) - distribution @ best
    if cost == 0 or cost >= (rounds - 1) / 2:
        # Free labels need no coin, and no label saves more than 1/2 on each round after it.
        strategy, distribution = solve_masked(best, (np.arange(rounds) < rounds - 1) & (cost == 0), deadline)
    elif randomized:
        strategy, distribution = solve_random(best, cost, deadline)
    else:
        strategy, lower = solve_deterministic(best, cost, deadline)
        return strategy, None, lower
    return strategy, distribution, least_querying_loss(np, distribution, cost) - distribution @ best
