"""Minimax in the binary game, against a table or a class. Each decision comes from playouts of the rounds to come."""

import functools
from dataclasses import KW_ONLY, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput, Scalar
from jaxminimax._pytrees import NONNEGATIVE, Range, Result, Settings, ranged, settings
from jaxminimax.advisers.leader import split
from jaxminimax.classes.norm_balls import Ball
from jaxminimax.classes.oracle import Draws, Rounds
from jaxminimax.engine.protocol import (
    Bound,
    Decision,
    Feedback,
    Key,
    Learner,
    Row,
    Weights,
    drawn,
    importance,
    or_ones,
)
from jaxminimax.game import rules
from jaxminimax.game.rules import Game
from jaxminimax.kernels import PerRound, coins, sweeps, tracing
from jaxminimax.kernels.blocks import entry
from jaxminimax.kernels.devices import by_platform
from jaxminimax.kernels.reductions import certain, clip_rounding, median, median_and_penalty, safe_sqrt
from jaxminimax.values import quantities
from jaxminimax.values.playouts import (
    EXACT_BY_DEFAULT,
    ExactWhenShort,
    Method,
    Playouts,
    PlayoutsInput,
    as_method,
    for_game,
)
from jaxminimax.values.position import Position, advance, charges, opening
from jaxminimax.values.totals import class_signs, opening_totals, shared_signs, sweep_game

DEFAULT_COUNT, FRESH_COUNT = 256, 32


def _as_mask(name: str, flags: ArrayInput) -> Array:
    checks.check_binary(name, flags := checks.flat(name, flags))
    return checks.as_float(flags, jnp.float32)


MASK = Range(_as_mask, lambda flags: checks.is_binary(flags).all())


@settings
class Sampler(Settings):
    """A forecaster's choice of playouts: shared by all rounds, `fresh` on each, or exact. Fair without `chances`."""

    playouts: PlayoutsInput
    fresh: bool = False
    chances: Array | None = None

    @property
    def default_count(self) -> int:
        """The count of playouts if none is given."""
        return FRESH_COUNT if self.fresh else DEFAULT_COUNT

    @property
    def kind(self) -> Playouts:
        """The playouts of a game that is too long to be exact by default."""
        kind = as_method(self.default_count if self.playouts is None else self.playouts)
        return kind.biased(self.chances) if kind.sampled else kind

    def is_exact(self, rounds: int) -> bool:
        """Whether every playout of a game this long is used."""
        return rounds <= EXACT_BY_DEFAULT if self.playouts is None else self.kind.exact

    def redraws(self, rounds: int) -> bool:
        """Whether each round has its own playouts. Exact ones do: 2^24 totals an expert would not fit the memory."""
        return self.fresh or self.is_exact(rounds)

    def method(self, rounds: int, key: Key) -> Method:
        """Return the playouts for a game, or raise if they do not suit it or lack a key."""
        method = for_game(self.playouts, rounds, key, self.default_count)
        return ExactWhenShort(method) if self.fresh and self.playouts is None and not method.exact else method

    def bound(self, game: Game, key: Key, count: int | None, temperature: Scalar | None = None) -> Bound:
        """Return the game value as a bound, from the forecaster's own playouts if they are exact or given."""
        sampled = None if game.rounds <= EXACT_BY_DEFAULT else count
        value = quantities.binary_value(
            game,
            key=None if key is None else coins.stream(key, "bound"),
            playouts=sampled if self.kind.sampled else self.playouts,
            temperature=temperature,
        )
        if self.is_exact(game.rounds):
            return Bound(value, safe_delay=0, deviation=jnp.zeros((), game.dtype))
        if not self.fresh:
            return Bound(value)
        return Bound(value, 1, deviation=safe_sqrt((rules.spreads(game) ** 2).sum() / (2 * self.kind.independent)))


class LookaheadState(Result):
    """`totals` are those of shared playouts over the rounds still to play, or None if each round draws its own."""

    position: Position
    totals: Any
    key: Key


@settings
class Lookahead(Learner):
    """Predicts the mean, over playouts, of the difference that the round's outcome makes to the best total.

    It keeps the `game` only if each round draws its own playouts.
    """

    sampler: Sampler
    game: Game | None = None
    temperature: Scalar | None = ranged(NONNEGATIVE, default=None)

    def for_game(self, game: Game) -> Self:
        return self._replace(game=game if self.sampler.redraws(game.rounds) else None)

    @property
    def _pads(self) -> bool:
        # Fresh playouts turn exact near the end, which padding would move.
        return type(self) is Lookahead and self.game is None and self.sampler.kind.sampled

    def _choose(self, differences: Float[Array, " playouts"], row: Row) -> Decision:
        return Decision(differences.mean())

    def init(self, game: Game, key: Key) -> LookaheadState:
        self.sampler.method(game.rounds, key)
        key = None if key is None else coins.stream(key, "playouts")
        totals = opening_totals(game.table, self.sampler.kind, key) if self.game is None else None
        return LookaheadState(opening(game.count, game.dtype), totals, key)

    def draw(self, state: LookaheadState, rows: Row) -> tuple[Array, Array] | None:
        if self.game is not None:
            return None
        playouts = self.sampler.kind
        return playouts.centres(rows.predictions.T), shared_signs(playouts, state.key, rows.index, rows.dtype)

    def step(self, state: LookaheadState, row: Row) -> tuple[LookaheadState, Decision]:
        column, game = row.predictions, self.game

        def choose(differences: Array) -> Decision:
            decision = self._choose(differences, row)
            # Rounding can carry a mean past the experts' range.
            prediction = clip_rounding(decision.prediction, column.min(), column.max())
            return Decision(prediction, jnp.ones_like(prediction), jnp.asarray(decision.queried))

        if game is not None:
            position = replace(state.position, round=row.index)

            def afresh(playouts: Playouts) -> Decision:
                key = None if state.key is None else jax.random.fold_in(state.key, row.index)
                own = playouts.biased(self.sampler.chances)
                return choose(own.weighted(quantities.differences(game.table, position, own, key, self.temperature)[0]))

            return state, self.sampler.method(game.rounds, state.key).run(afresh, game.rounds - row.index)
        (centre, signs), behind = drawn(self, state, row), state.position.behind
        gains = column - centre
        totals = sweeps.take_out(state.totals, gains, signs)
        if_one, if_zero = sweeps.best_with(totals, jnp.stack([gains - behind, -gains - behind]), self.temperature)
        return replace(state, totals=totals), choose(sweeps.differences(column, centre, if_one, if_zero))

    def observe(self, state: LookaheadState, row: Row, feedback: Feedback) -> LookaheadState:
        queried = feedback.decision.queried
        losses = charges(row.predictions, feedback.outcome, queried, feedback.decision.prediction)
        moved = functools.partial(advance, state.position, jnp.where(queried, feedback.weight, 1) * losses)
        # Finding the leader would cost a GPU two more launches a round, and the forecaster's own loss stays near it.
        own = feedback.weight * jnp.abs(feedback.decision.prediction - feedback.as_float)
        return replace(state, position=by_platform(cpu=moved, accelerator=lambda: moved(lead=split(own)[0])))

    def sweep(
        self, state: LookaheadState, rows: Row, outcomes: PerRound, weights: Weights = None
    ) -> tuple[LookaheadState, Decision]:
        return self._sweep(state, rows, outcomes, weights, None)

    def _sweep(
        self, state: LookaheadState, rows: Row, outcomes: PerRound, weights: Weights, observed: Array | None
    ) -> Any:
        """Play a block of which it is known in advance which rounds are `observed`."""
        if state.totals is None or weights is not None:
            return super().sweep(state, rows, outcomes, weights)
        past, signs = state.position, 2 * outcomes - 1
        options: Any = {"first": rows.index[0], "observed": observed, "temperature": self.temperature}
        totals, behind, predictions = sweep_game(
            rows.predictions, self.sampler.kind, state.key, state.totals, past.behind, signs, **options
        )
        # Only differences between experts matter to a prediction, so the leader's own loss is left as it was.
        state = LookaheadState(advance(past, behind - past.behind, len(outcomes)), totals, state.key)
        return state, Decision(predictions, queried=True if observed is None else observed)

    def bound(self, game: Game, key: Key, playouts: int | None) -> Bound | None:
        return self.sampler.bound(game, key, playouts, self.temperature)

    def _bound_paying(self, game: Game, most: Array) -> Bound | None:
        """Bound a game in which each round adds its penalty or `most`, whichever is less. It needs exact playouts."""
        if not self.sampler.is_exact(game.rounds):
            return None
        # No penalty exceeds half its round's range, and the last is 0.
        paid = jnp.minimum(most, rules.spreads(game) / 2)
        return Bound(certain(self.sampler.bound(game, None, None).estimate.mean + paid[:-1].sum()), safe_delay=0)


@settings
class MaskedLookahead(Lookahead):
    """Predicts the median on the rounds that are not `observed`."""

    _: KW_ONLY
    observed: Array = ranged(MASK)

    def _choose(self, differences: Array, row: Row) -> Decision:
        seen = self.observed[row.index] > 0
        # A real branch, so observed rounds do not pay for a median.
        return Decision(tracing.cond(seen, jnp.mean, median, differences), queried=seen)

    def sweep(
        self, state: LookaheadState, rows: Row, outcomes: PerRound, weights: Weights = None
    ) -> tuple[LookaheadState, Decision]:
        observed = rules.during(self.observed, rows.index) > 0
        return self._sweep(state, rows, jnp.where(observed, outcomes, 0), weights, observed)

    def bound(self, game: Game, key: Key, playouts: int | None) -> Bound | None:
        return self._bound_paying(game, (self.observed == 0).astype(game.dtype))


@settings
class ThresholdLookahead(Lookahead):
    """Queries where the penalty for not seeing the outcome exceeds the `cost`."""

    _: KW_ONLY
    cost: Scalar = ranged(NONNEGATIVE)

    sweep = Learner.sweep

    def _choose(self, differences: Array, row: Row) -> Decision:
        middle, penalty = median_and_penalty(differences, exact=True)
        # Rounding leaves a true penalty of 0 slightly above it, which would buy worthless labels at no cost.
        noise = 64 * jnp.finfo(differences.dtype).eps
        worth_it = penalty.mean > jnp.asarray(self.cost, differences.dtype) + noise
        return Decision(jnp.where(worth_it, differences.mean(), middle), queried=worth_it)

    def bound(self, game: Game, key: Key, playouts: int | None) -> Bound | None:
        return self._bound_paying(game, jnp.asarray(self.cost, game.dtype))


class OracleState(Result):
    """The class's walk through shared playouts, or the past's weights if each round draws its own.

    `plan` is whatever a subclass needs in order to choose its queries.
    """

    walk: Any
    key: Key
    plan: Any = None


def oracle_weight(unclipped: Array, outcome: Array, weight: Array) -> Float[Array, "..."]:
    """Sign an outcome's weight. It is 0 where the prediction was already beyond the outcome's end of [0, 1]."""
    # That is the slope of a hinge, which is at least the clipped loss and equals a member's loss inside [0, 1].
    sign = 2 * outcome - 1
    return jnp.where(sign * (unclipped - outcome) > checks.ROUNDING, 0, sign * weight)


@settings
class OracleMinimax(Learner):
    """Minimax against a class: it predicts 1/2 + q · (h(1/q) − h(−1/q)) / 2, where q = 1 unless a subclass queries.

    A position is a weight for each round, and the class says how h follows it.
    """

    sampler: Sampler
    game: Game

    @property
    def _redraws(self) -> bool:
        return self.sampler.redraws(self.game.rounds)

    def _queries(self, state: OracleState, rounds: Rounds) -> tuple[PerRound, Decision]:
        """Return the q to predict with on each round, and the decisions apart from their predictions."""
        ones = jnp.ones(len(rounds), self.game.dtype)
        return ones, Decision(ones, ones, ones > 0)

    def _future(self, state: OracleState) -> Draws:
        playouts = self.sampler.kind
        signs = functools.partial(class_signs, playouts, state.key, 0, playouts.count, dtype=self.game.dtype)
        return Draws(signs, playouts.count)

    def init(self, game: Game, key: Key) -> OracleState:
        self.sampler.method(game.rounds, key)
        state = OracleState(jnp.zeros(game.rounds, game.dtype), None if key is None else coins.stream(key, "playouts"))
        return state if self._redraws else replace(state, walk=game.experts._open(self._future(state)))

    def draw(self, state: OracleState, rows: Row) -> Array | None:
        return None if self._redraws else self._future(state).at(rows.index)

    def step(self, state: OracleState, row: Row) -> tuple[OracleState, Decision]:
        experts, (chance, query) = self.game.experts, entry(self._queries(state, row.index[None]), 0)

        def afresh(playouts: Playouts) -> Array:
            key = None if state.key is None else jax.random.fold_in(state.key, row.index)
            own = playouts.biased(self.sampler.chances)
            return own.weighted(quantities.class_differences(experts, state.walk, row.index, own, key)[0]).mean() - 0.5

        if self._redraws:
            walk, rise = (
                state.walk,
                self.sampler.method(experts.rounds, state.key).run(afresh, experts.rounds - row.index),
            )
        else:
            jumps = jnp.array([1, -1], row.dtype) / jnp.where(chance > 0, chance, 1)
            walk, (up, down) = experts._probe(
                state.walk, row.index, drawn(self, state, row), jumps, self._future(state)
            )
            rise = (up - down).mean() / 2
        prediction, unclipped = quantities.class_prediction(rise, chance, row.predictions)
        return replace(state, walk=walk), replace(query, prediction=prediction, note=unclipped)

    def observe(self, state: OracleState, row: Row, feedback: Feedback) -> OracleState:
        weight = oracle_weight(feedback.decision.note, feedback.outcome, feedback.weight)
        if self._redraws:
            return replace(state, walk=state.walk.at[row.index].set(weight))
        return replace(state, walk=self.game.experts._settle(state.walk, row.index, weight))

    def sweep(
        self, state: OracleState, rows: Row, outcomes: PerRound, weights: Weights = None
    ) -> tuple[OracleState, Decision]:
        if self._redraws or not self.game.experts._stays_inside:
            return super().sweep(state, rows, outcomes, weights)
        # No prediction is clipped, so every weight is known before any prediction is.
        chances, queries = self._queries(state, rows.index)
        signed = (2 * outcomes - 1) * or_ones(weights, outcomes) * importance(queries)
        jumps = 1 / jnp.where(chances > 0, chances, 1)
        walk, rises = self.game.experts._sweep(state.walk, rows.index, jumps, signed, self._future(state))
        predictions = quantities.class_prediction(rises, chances, rows.predictions)[0]
        return replace(state, walk=walk), replace(queries, prediction=predictions)

    def bound(self, game: Game, key: Key, playouts: int | None) -> Bound | None:
        # Outside [0, 1] the weights may depend on the playouts. A game with chances has no member there.
        if isinstance(game.experts, Ball) and game.chances is None and not self.sampler.is_exact(game.rounds):
            return None
        bound = self.sampler.bound(game, key, playouts)
        return bound if game.experts._stays_inside else replace(bound, deviation=None)
