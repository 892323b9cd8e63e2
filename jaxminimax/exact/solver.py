"""Solve a short game, and prove the answer before returning it."""

import functools
import time
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput, Scalar
from jaxminimax._pytrees import Result, built_in
from jaxminimax.engine.protocol import Bound, Decision, Feedback, Key, Row, drawn
from jaxminimax.engine.stepping import Forecaster, Querying
from jaxminimax.exact.programs import (
    SKIPPED,
    Strategy,
    expected_losses,
    reaches,
    solve_deterministic,
    solve_masked,
    solve_random,
)
from jaxminimax.exact.stochastic import as_rules, least_masked_loss, least_querying_loss, sequence_losses
from jaxminimax.game.rules import Game, binary_table
from jaxminimax.kernels import Flag, Index, coins
from jaxminimax.kernels.reductions import certain
from jaxminimax.values.position import Position

MOST_MASKED_ROUNDS = 14
MOST_RANDOM_ROUNDS = 8
MOST_DETERMINISTIC_ROUNDS = 5
# The widest gap allowed between the forecaster's worst case and the lower bound on every forecaster's.
TOLERANCE = 1e-6
_HINT = "pass the table given to exact.solve, less the columns of any history, or solve this one"


class Solution(Result):
    """A solved game, in float64.

    Attributes:
        value: the worst expected regret plus label costs of `forecaster`. After a history it leaves out the player's
            loss on the rounds observed so far, as `game_value` does.
        forecaster: an optimal strategy. After a history it plays the rounds that remain, `experts[:, t:]`.
        distribution: (2^T,) chances of those rounds' sequences, against which no player does better. The first round
            is the top bit of an index. Deterministic queries have None.

    Example:
        >>> jm.exact.solve([[0, 0], [1, 1]]).distribution.tolist()
        [0.25, 0.25, 0.25, 0.25]
    """

    value: float
    forecaster: Forecaster
    distribution: Float[np.ndarray, " sequences"] | None


def solve(
    experts: ArrayInput,
    *,
    history: ArrayInput | Position = None,
    observed: ArrayInput = None,
    cost: float | None = None,
    randomized: bool = True,
    time_limit: float | None = None,
) -> Solution:
    """Find a short game's value to within 1e-6, a forecaster that attains it, and the adversary's distribution.

    It runs on the host, so not under `jit`. The forecaster that it returns does.

    Args:
        experts: (N, T) predictions in [0, 1].
        history: (t,) the outcomes so far, or a `Position`, which may hold hidden rounds. The limits below count only
            the rounds that remain.
        observed: flags for the outcomes that the player will see, by default all: (T,), or (T − t,) for the rounds
            that remain. Up to 14 rounds.
        cost: in place of a mask, the price at which the player may buy any label. Up to 8 rounds.
        randomized: whether a query at a cost may depend on a coin. If not, up to 5 rounds.
        time_limit: seconds after which to stop HiGHS, by default none.

    Returns:
        A `Solution`, with the `value`, the `forecaster` and the `distribution`.

    Raises:
        RuntimeError: if HiGHS fails or is stopped, or its answer does not pass the check.

    Example:
        >>> round(float(jm.exact.solve([[0, 0], [0, 1], [1, 0]], cost=0.25).value), 6)
        0.875
    """
    given = {"experts": experts, "history": history, "observed": observed, "cost": cost, "time_limit": time_limit}
    for name, value in given.items():
        if checks.is_traced(value):
            raise ValueError(f"{name} is traced: call solve outside jit, vmap and grad, or use stochastic_value.")
    table = checks.table_shape(binary_table(experts, "exact.solve"))
    played = _rounds_played(table.shape, history)
    left = table.shape[1] - played
    mask, price = as_rules((len(table), left), _remaining_mask(table.shape, played, observed, history), cost)
    cost, randomized = None if price is None else float(price), checks.as_flag("randomized", randomized)
    seconds = np.inf if time_limit is None else float(checks.as_nonnegative("time_limit", time_limit))
    _check_size(left, played, cost, randomized)
    checks.check_table_values(table)

    deadline, table = time.monotonic() + seconds, np.asarray(checks.snapped(table))
    rest, so_far = table[:, played:].astype(np.float64), _losses_so_far(table[:, :played], history)
    best = _best_losses(rest, so_far - so_far.min())
    strategy, distribution, lower = _optimise(best, np.asarray(mask) != 0, cost, randomized, deadline)
    # The value is what the strategy achieves, so the solver's tolerances cannot make it too small.
    losses = expected_losses(strategy, cost or 0.0)
    upper = (losses - best).max()
    if not abs(upper - lower) <= TOLERANCE:
        raise RuntimeError(
            f"HiGHS reported an optimum that fails the check: its strategy and its lower bound differ by "
            f"{abs(upper - lower):.2g}, above {TOLERANCE:g}."
        )
    # Its own bound must be for the game that it is handed, in which the experts start level.
    alone = (losses - _best_losses(rest, 0 * so_far)).max() if played else upper
    forecaster = Solved.of(strategy, rest, np.maximum(alone, 0.0), cost)
    value = np.maximum(upper, 0.0) - so_far.min()
    return Solution(value, forecaster, distribution if cost is None or randomized else None)


def _check_size(rounds: int, played: int, cost: float | None, randomized: bool) -> None:
    if cost is None:
        limit, game, hint = MOST_MASKED_ROUNDS, "a fixed mask", "use Masked, or Minimax if every round is observed"
    elif randomized:
        limit, game, hint = MOST_RANDOM_ROUNDS, "random queries", "use LabelEfficient, with regret_bound"
    else:
        limit, game = MOST_DETERMINISTIC_ROUNDS, "deterministic queries"
        hint = f"use Threshold, or randomized=True for up to {MOST_RANDOM_ROUNDS} rounds"
    if rounds > limit:
        after = " after the history" if played else ""
        raise ValueError(f"experts has {rounds} rounds{after}, above the limit of {limit} for {game}: {hint}.")


def _optimise(
    best: np.ndarray, mask: np.ndarray, cost: float | None, randomized: bool, deadline: float
) -> tuple[Strategy, Any, float]:
    """Find a strategy, a worst distribution if there is one, and a lower bound on the value."""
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


def _rounds_played(shape: tuple[int, ...], history: ArrayInput | Position) -> int:
    """Check a history's shape against a table's, and count its rounds."""
    if not isinstance(history, Position):
        played = 0 if history is None else len(checks.per_round("history", history, shape, partial=True))
    elif history.behind.shape == shape[:1]:
        played = int(history.round)
    else:
        raise ValueError(f"history holds losses of shape {history.behind.shape}: pass one position of this table.")
    if not 0 <= played < shape[1]:
        raise ValueError(f"history has {played} rounds, so the game of {shape[1]} is over: pass a shorter history.")
    return played


def _remaining_mask(shape: tuple[int, ...], played: int, observed: ArrayInput, history: Any) -> ArrayInput:
    """Return the flags of the rounds that remain, from those alone or from the whole game's."""
    if observed is None or not played:
        return observed
    flags, left = checks.flat("observed", observed), shape[1] - played
    if len(flags) not in (left, shape[1]):
        raise ValueError(
            f"observed has {len(flags)} entries: give {left}, for the rounds after the history, or all {shape[1]}."
        )
    checks.check_binary("observed", flags)
    if not isinstance(history, Position):
        past = np.asarray(flags[:-left])
        hint = "a hidden round's charge depends on its prediction, so pass history=position(…, predictions=…)"
        checks.reject_first("observed", past, past == 0, hint)
    return flags[-left:]


def _losses_so_far(past: np.ndarray, history: ArrayInput | Position) -> Float[np.ndarray, " experts"]:
    if isinstance(history, Position):
        losses = np.asarray(history.behind, float) + np.asarray(history._residue, float) + float(history.leader_loss)
        checks.reject_first("history.losses", losses, ~np.isfinite(losses), "pass a position of valid outcomes")
        return losses
    outcomes = np.asarray(() if history is None else history, np.float64)
    hint = "give 0 or 1, or for a hidden round pass history=position(…, observed=…, predictions=…)"
    checks.reject_first("history", outcomes, (outcomes != 0) & (outcomes != 1), hint)
    return outcomes.sum() + past @ (1 - 2 * outcomes)


def _best_losses(experts: np.ndarray, behind: np.ndarray) -> Float[np.ndarray, " sequences"]:
    """Find the best expert's loss on each sequence, from so far `behind`, taking a cacheful of experts at a time."""
    step = max(2**18 >> experts.shape[1], 1)
    groups = (slice(start, start + step) for start in range(0, len(experts), step))
    bests = ((behind[some, None] + sequence_losses(np, experts[some])).min(axis=0) for some in groups)
    return functools.reduce(np.minimum, bests)


class SolvedState(Result):
    history: Index
    # False on another table, or after a skip that the strategy had ruled out.
    on_course: Flag
    key: PRNGKeyArray | None


@built_in
class Solved(Querying):
    """An optimal strategy for one table, as `exact.solve` returns it. It needs a key only if `randomized`."""

    value: Scalar
    cost: Scalar | None
    randomized: bool
    _branches: tuple[int, ...]
    # In float32, so that the table is recognised in either precision.
    _experts: Any
    # An entry for each history, round after round.
    _predictions: Any
    _chances: Any

    @classmethod
    def of(cls, strategy: Strategy, experts: np.ndarray, value: float, cost: float | None) -> "Solved":
        """Make the forecaster that plays a strategy."""
        predictions, chances = np.concatenate(strategy.predictions), np.concatenate(strategy.chances)
        tosses = (np.concatenate(reaches(strategy)) > 0) & (chances > 0) & (chances < 1)
        return cls(value, cost, bool(tosses.any()), strategy.branches, experts.astype(np.float32), predictions, chances)

    def for_game(self, game: Game) -> "Solved":
        """Reject a table other than the one that was solved, as far as its values are concrete."""
        table = binary_table(game, "a solved forecaster")
        if not checks.is_traced(table, self._experts):
            self._check_shape(game)
            host = np.asarray(table, np.float32)
            differs = host != np.asarray(self._experts)
            checks.reject_first("experts", host, differs, f"that is not the game solved, so {_HINT}")
        return self

    def _check_shape(self, game: Game) -> None:
        if game.shape != self._experts.shape:
            raise ValueError(f"experts has shape {game.shape}, but the game solved has {self._experts.shape}: {_HINT}.")

    def _is_own(self, game: Game) -> Flag | bool:
        return game.shape == self._experts.shape and (game.table.astype(jnp.float32) == self._experts).all()

    def init(self, game: Game, key: Key) -> SolvedState:
        self._check_shape(game)
        stream = coins.stream(checks.need_key(key, "querying at random"), "queries") if self.randomized else None
        return SolvedState(jnp.int32(0), jnp.asarray(self._is_own(game)), stream)

    def draw(self, state: SolvedState, rows: Row) -> Array | None:
        return None if state.key is None else coins.words(state.key, rows.index)[:, 0]

    def _look_up(self, table: Any, state: SolvedState, row: Row) -> Array:
        sizes = np.cumprod([1, *self._branches[:-1]])
        starts = jnp.asarray(sizes.cumsum() - sizes, jnp.int32)
        return jnp.asarray(table)[starts[row.index] + state.history].astype(row.dtype)

    def step(self, state: SolvedState, row: Row) -> tuple[SolvedState, Decision]:
        chance = self._look_up(self._chances, state, row)
        queried = coins.succeeds(drawn(self, state, row), chance) if self.randomized else chance > 0
        decision = Decision(self._look_up(self._predictions, state, row), chance, queried)
        return state, checks.nan_unless(state.on_course, decision)

    def observe(self, state: SolvedState, row: Row, feedback: Feedback) -> SolvedState:
        decision = feedback.decision
        chance, radix = self._look_up(self._chances, state, row), jnp.asarray(self._branches, jnp.int32)[row.index]
        # A label that the strategy never asks for is ignored, which keeps its bound.
        digit = jnp.where(decision.queried & (chance > 0), feedback.outcome.astype(jnp.int32), SKIPPED) % radix
        on_course = state.on_course & (decision.queried | (chance < 1))
        return SolvedState(state.history * radix + digit, on_course, state.key)

    def bound(self, game: Game, key: Key, playouts: int | None) -> Bound:
        value = checks.nan_unless(self._is_own(game), certain(jnp.asarray(self.value, game.dtype)))
        # An adversary who learns how the coins fell can steer to the histories that do worse than the average.
        return Bound(value, None if self.randomized else 0)
