"""Minimax under other losses, and against norm balls. Each algorithm equalises a potential over the outcomes."""

import functools
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxminimax import _checks as checks
from jaxminimax._pytrees import Result, settings
from jaxminimax.advisers.leader import Tally
from jaxminimax.baselines.hedge import tallies, weighted_mean
from jaxminimax.classes.norm_balls import Ball
from jaxminimax.classes.oracle import no_playout
from jaxminimax.engine.protocol import (
    Bound,
    Decision,
    Feedback,
    Key,
    Learner,
    Row,
    Weights,
    drawn,
    map_rows,
    scan_or_swept,
    without_loss,
)
from jaxminimax.forecasters.lookahead import Sampler, oracle_weight
from jaxminimax.game import rules
from jaxminimax.game.rules import Game
from jaxminimax.kernels import PerRound, coins
from jaxminimax.kernels.blocks import add_exactly, sums_before, take_away
from jaxminimax.kernels.recurrences import NARROW, guess_and_check, tolerance
from jaxminimax.kernels.reductions import certain
from jaxminimax.losses.loss import Number
from jaxminimax.values import bounds, rankings
from jaxminimax.values.playouts import Exact
from jaxminimax.values.quantities import class_prediction
from jaxminimax.values.rankings import Slots, Totals


def potential_for(game: Game, sampler: Sampler) -> "Potential":
    """Choose the best sound algorithm: the exact one in a short game, unless ranking playouts were given a count."""
    loss, playouts = game.loss, sampler.playouts
    count, samples = (
        bounds.as_count(playouts, game, sampler.default_count),
        not loss.linearised and loss.mixability is None,
    )
    if isinstance(playouts, Exact) or (bounds.is_short(game) and (playouts is None or not samples)):
        return Solving(game)
    if samples:
        return Ranking(game if sampler.fresh else rules.outline(game), count, sampler.fresh)
    return Soft() if loss.linearised else Aggregating()


class PotentialState(Result):
    """The position, and whatever the algorithm knows of the rounds to come."""

    tally: Tally
    future: Any = None


class Potential(Learner):
    """The base of the algorithms, which moves the position by each outcome."""

    @property
    def _pads(self) -> bool:
        return True

    def init(self, game: Game, key: Key) -> PotentialState:
        return PotentialState(Tally.opening(game))

    def observe(self, state: PotentialState, row: Row, feedback: Feedback) -> PotentialState:
        loss, decision, column = row.loss, feedback.decision, row.predictions
        outcome = loss.within(feedback.as_float)
        if loss.linearised:
            charges = -feedback.weight * loss.tangent_regrets(decision.prediction, column, outcome)
        else:
            charges = feedback.weight * loss.charges(column, outcome)
        if loss.has_classes:
            # A hidden round is charged at its worst case.
            charges = jnp.where(decision.queried, charges, -loss.worst_regrets(decision.prediction, column))
        return PotentialState(state.tally.after(charges), state.future)


def on_every_sequence(bound: Number) -> Bound:
    """Wrap a bound that holds for each run, against any adversary."""
    return Bound(certain(bound), safe_delay=0, deviation=jnp.zeros_like(bound))


@settings
class Solving(Potential):
    """Exact minimax for a short game under any loss. It solves the rest of the game afresh on each round."""

    game: Game
    _pads = False

    def step(self, state: PotentialState, row: Row) -> tuple[PotentialState, Decision]:
        return state, Decision(bounds.solve(self.game, state.tally.behind, row.index)[1])

    def bound(self, game: Game, key: Key, playouts: int | None) -> Bound:
        return on_every_sequence(bounds.solve(game, jnp.zeros(game.count, game.dtype), 0)[0])


@settings
class Aggregating(Potential):
    """Vovk's aggregating algorithm for Brier and square loss, and Bayes's mixture for log loss.

    Its potential is logsumexp(η · r) / η, which needs no future.
    """

    def step(self, state: PotentialState, row: Row) -> tuple[PotentialState, Decision]:
        return state, _aggregate(row, state.tally)

    def sweep(
        self, state: PotentialState, rows: Row, outcomes: PerRound, weights: Weights = None
    ) -> tuple[PotentialState, Decision]:
        tally, before = tallies(state.tally, rows, outcomes, weights)
        return PotentialState(tally), map_rows(_aggregate, rows, before)

    def bound(self, game: Game, key: Key, playouts: int | None) -> Bound:
        return on_every_sequence(bounds.mixing_bound(game))


def _aggregate(row: Row, tally: Tally) -> Decision:
    """Make the prediction that loses no more than the potential falls, whatever the outcome."""
    loss, column, rate = row.loss, row.predictions, jnp.asarray(row.loss.mixability, row.dtype)
    if loss.exp_concavity is not None:
        return weighted_mean(row, tally.weights(rate))
    values = jax.nn.logsumexp(-rate * (tally.behind[None] + loss.branches(column)), axis=1) / rate
    return Decision(loss.equalise(values, column)[0])


@settings
class Soft(Potential):
    """The soft potential, for absolute and pinball loss and for a user's own. It competes with every mixture."""

    def init(self, game: Game, key: Key) -> PotentialState:
        return PotentialState(Tally.opening(game), (bounds.tune(game), jnp.zeros(game.count, game.dtype)))

    def draw(self, state: PotentialState, rows: Row) -> Array:
        rate, midrange, _ = state.future[0]
        return jax.vmap(lambda column: bounds.cumulants(rows.loss, column, rate, midrange))(rows.predictions)

    def step(self, state: PotentialState, row: Row) -> tuple[PotentialState, Decision]:
        tuning, residue = state.future
        ahead, residue = add_exactly(tuning.ahead, residue, -drawn(self, state, row))
        prediction = self._equalised(row, ahead, state.tally.behind, tuning.rate)
        return PotentialState(state.tally, (tuning._replace(ahead=ahead), residue)), Decision(prediction)

    def _equalised(self, row: Row, ahead: Array, behind: Array, rate: Number) -> Array:
        exponents = ahead[None] - rate * (behind[None] + row.loss.branches(row.predictions))
        return row.loss.equalise(jax.nn.logsumexp(exponents, axis=1) / rate, row.predictions)[0]

    def sweep(self, state: Any, rows: Row, outcomes: PerRound, weights: Weights = None) -> tuple[Any, Decision]:
        return scan_or_swept(self, Soft._swept, state, rows, outcomes, weights)

    def _swept(self, state: PotentialState, rows: Row, outcomes: PerRound, weights: PerRound) -> tuple[Any, Decision]:
        # A prediction moves the position only by the loss's slope there, so a guess stands if that slope does.
        def attempt(first: Array, inputs: tuple[Any, ...], guesses: PerRound) -> tuple[Array, Array, Array]:
            some, ahead, outcomes, weights = replace(inputs[0], loss=rows.loss), *inputs[1:]
            slopes = weights * jax.vmap(rows.loss.gradient)(guesses, outcomes)
            moves = first[None] + sums_before(slopes[:, None] * (some.predictions - some.predictions[:, :1]))
            behind = state.tally.behind[None] + moves
            new = map_rows(functools.partial(self._equalised, rate=tuning.rate), some, ahead, behind)
            errors = jnp.abs(weights * jax.vmap(rows.loss.gradient)(new, outcomes) - slopes)
            return moves, new, ~(errors > tolerance(errors.dtype) * jnp.abs(slopes))

        (tuning, residue), passed = state.future, jnp.cumsum(self.draw(state, rows), axis=0)
        inputs = without_loss(rows), (tuning.ahead + residue)[None] - passed, rows.loss.within(outcomes), weights
        moved, predictions = guess_and_check(attempt, jnp.zeros_like(residue), inputs, rows.predictions.mean(1), NARROW)
        ahead, residue = add_exactly(tuning.ahead, residue, -passed[-1])
        return PotentialState(state.tally.after(moved), (tuning._replace(ahead=ahead), residue)), Decision(predictions)

    def bound(self, game: Game, key: Key, playouts: int | None) -> Bound:
        return on_every_sequence(bounds.tune(game).bound)


@settings
class Ranking(Potential):
    """Ranking playouts, for 0-1 loss on K classes. Its `game` holds the table only if they are `fresh`.

    The mean of `count` sampled maxima is itself a potential, so any count keeps the bound on the mean regret.
    """

    game: Game
    count: int
    fresh: bool

    @property
    def _pads(self) -> bool:
        return not self.fresh

    def init(self, game: Game, key: Key) -> PotentialState:
        key = coins.stream(checks.need_key(key, "sampling playouts"), "playouts")
        return PotentialState(
            Tally.opening(game), (key, None if self.fresh else rankings.totals(game, key, self.count))
        )

    def draw(self, state: PotentialState, rows: Row) -> tuple[Slots, Array]:
        slots = jax.vmap(lambda column: rankings.disputed(column, self.game))(rows.predictions)
        return slots, rankings.words(state.future[0], rows.index, self.count)

    def _gains(self, later: Totals, behind: Array, column: Array, slots: Slots, *_: Any) -> Array:
        return rankings.gains_by_label(later - behind[:, None], column, slots, self.game)

    def step(self, state: PotentialState, row: Row) -> tuple[PotentialState, Decision]:
        (key, totals), (slots, words) = state.future, drawn(self, state, row)
        if self.fresh:
            later = rankings.totals(self.game, jax.random.fold_in(key, row.index), self.count, row.index + 1)
        else:
            later = totals = totals - rankings.ranking_moves(self.game, row.predictions, slots, words)
        gains = self._gains(later, state.tally.behind, row.predictions, slots)
        return PotentialState(state.tally, (key, totals)), Decision(rankings.prediction(gains, slots, self.game))

    def sweep(
        self, state: PotentialState, rows: Row, outcomes: PerRound, weights: Weights = None
    ) -> tuple[PotentialState, Decision]:
        if self.fresh:
            return super().sweep(state, rows, outcomes, weights)
        (key, totals), (slots, words) = state.future, self.draw(state, rows)
        tally, before = tallies(state.tally, rows, outcomes, weights)
        move = functools.partial(rankings.ranking_moves, self.game)
        totals, gains = take_away(move, self._gains, totals, (rows.predictions, slots, words), before.behind)
        predictions = jax.vmap(lambda gains, slots: rankings.prediction(gains, slots, self.game))(gains, slots)
        return PotentialState(tally, (key, totals)), Decision(predictions)

    def bound(self, game: Game, key: Key, playouts: int | None) -> Bound:
        key = coins.stream(checks.need_key(key, "sampling the bound"), "bound")
        estimate = bounds.ranking_bound(game, key, playouts or bounds.DEFAULT_COUNT)
        return Bound(estimate, 1 if self.fresh else None, versus_hedge=(bounds.hedge_bound(game), estimate.mean))


@settings
class BallMinimax(Learner):
    """Equalises the potential of `Linear` or `TraceNorm`. The state is the class's walk and its tuning."""

    experts: Ball

    def init(self, game: Game, key: Key) -> tuple[Any, Any]:
        tuning = self.experts._tuning()
        return self.experts._open(no_playout(game.dtype)), tuning

    def step(self, state: tuple[Any, Any], row: Row) -> tuple[tuple[Any, Any], Decision]:
        def after(weight: Number) -> Number:
            return self.experts._potential(self.experts._settle(state[0], row.index, weight), state[1], row.index + 1)

        up, down = jax.lax.map(after, jnp.array([1, -1], row.dtype))
        prediction, unclipped = class_prediction((up - down) / 2, 1.0, row.predictions)
        return state, Decision(prediction, note=(unclipped, (up + down) / 2))

    def observe(self, state: tuple[Any, Any], row: Row, feedback: Feedback) -> tuple[Any, Any]:
        weight = oracle_weight(feedback.decision.note[0], feedback.outcome, feedback.weight)
        return self.experts._settle(state[0], row.index, weight), state[1]

    def bound(self, game: Game, key: Key, playouts: int | None) -> Bound:
        return on_every_sequence(self.experts._potential(*self.init(game, key), 0))
