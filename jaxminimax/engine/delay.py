"""When outcomes arrive. `bind` fits a learner to a game, so that no learner needs to know."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxminimax._pytrees import settings
from jaxminimax.engine.protocol import (
    Bound,
    Decision,
    Feedback,
    Key,
    Learner,
    Row,
    Wrapper,
    checked_bound,
    checked_observe,
    checked_step,
    feedback_on,
    first_state,
    rows_at,
    with_draws,
    without_loss,
)
from jaxminimax.game import rules
from jaxminimax.game.rules import Game
from jaxminimax.kernels import tracing
from jaxminimax.kernels.blocks import empty_ring, entry, with_entry
from jaxminimax.kernels.reductions import Estimate, safe_sqrt


def bind(learner: Learner, game: Game) -> Learner:
    """Fit a learner to a game. A driver may then give each outcome at once, and it is held until it is due."""
    return on_time(with_delay(learner, game), game)


def on_time(learner: Learner, game: Game) -> Learner:
    """Hold each outcome back from a fitted learner until the game allows it."""
    return Late(learner, min(game.delay, game.rounds)) if game.delay else learner


def with_delay(learner: Learner, game: Game) -> Learner:
    """Fit a learner to a game in which several rounds may be open at once.

    It simply waits for their outcomes, unless it has a bound that does not allow for that. Then copies take turns.
    """
    fitted = learner.for_game(game)
    if not isinstance(fitted, Learner):
        raise ValueError(f"{type(learner).__name__}.for_game returned {fitted!r}: return a forecaster, such as self.")
    if not game.delay or isinstance(fitted, Wrapper) or type(fitted).bound is Learner.bound:
        return fitted
    bound = _first_copys_bound.eval_shape(learner, game, jax.eval_shape(jax.random.key, 0))
    return fitted if bound is None or bound.allows_delay else Copies(learner, min(game.delay + 1, game.rounds))


def safe_delay(learner: Learner, game: Game) -> int | None:
    """Find the `safe_delay` of a learner's bound in a game, without computing the bound."""
    bound = _traced_bound.eval_shape(learner, game, jax.eval_shape(jax.random.key, 0))
    return bound and bound.safe_delay


@jax.jit
def _traced_bound(learner: Learner, game: Game, key: Key) -> Bound | None:
    return checked_bound(with_delay(learner, game), game, key, None)


@jax.jit
def _first_copys_bound(learner: Learner, game: Game, key: Key) -> Bound | None:
    return _traced_bound(learner, _share_of(game, rules.split_round_robin(game)[0]), key)


def _share_of(game: Game, table: Array) -> Game:
    return game._replace(experts=table, delay=0)


@settings
class Copies(Learner):
    """Copy i plays rounds i, i + count, …. A maximum of sums is at most the sum of maxima, so the bounds add up.

    Its state holds each copy, fitted to its own rounds, beside that copy's state.
    """

    learner: Learner
    count: int

    def _shares(self, game: Game, key: Key) -> tuple[Array, Key]:
        return rules.split_round_robin(game), None if key is None else jax.random.split(key, self.count)

    def init(self, game: Game, key: Key) -> Any:
        def start(table: Array, key: Key) -> tuple[Learner, Any]:
            copy = self.learner.for_game(share := _share_of(game, table))
            return copy, first_state(copy, share, key)

        return jax.vmap(start)(*self._shares(game, key))

    def _in_turn(self, state: Any, row: Row) -> tuple[Array, Learner, Any, Row]:
        """Return whose turn a round is, that copy, its state, and the round as it sees it."""
        turn = row.index % self.count
        copy, own = entry(state, turn)
        return turn, copy, own, with_draws(copy, own, replace(row, index=row.index // self.count))

    def step(self, state: Any, row: Row) -> tuple[Any, Decision]:
        turn, copy, own, row = self._in_turn(state, row)
        own, decision = checked_step(copy, own, row)
        return (state[0], with_entry(state[1], turn, own)), decision

    def observe(self, state: Any, row: Row, feedback: Feedback) -> Any:
        turn, copy, own, row = self._in_turn(state, row)
        return state[0], with_entry(state[1], turn, checked_observe(copy, own, row, feedback))

    def bound(self, game: Game, key: Key, playouts: int | None) -> Bound:
        def one(own: tuple[Array, Key]) -> Bound | None:
            share = _share_of(game, own[0])
            return checked_bound(self.learner.for_game(share), share, own[1], playouts)

        each = jax.lax.map(one, self._shares(game, key))
        total = Estimate(each.estimate.mean.sum(), safe_sqrt((each.estimate.stderr**2).sum()))
        # A copy's last decision is `count` rounds old.
        return Bound(total, each.safe_delay and (each.safe_delay - 1) * self.count + 1, allows_delay=True)


@settings
class Late(Wrapper):
    """Keeps each round with its feedback in a ring, and lets the learner observe it only `delay` rounds later."""

    delay: int

    def init(self, game: Game, key: Key) -> tuple[Any, Any]:
        def held(state: Any, game: Game) -> tuple[Row, Feedback]:
            row = with_draws(self.learner, state, rows_at(game, jnp.int32(0)))
            return without_loss(row), feedback_on(row, checked_step(self.learner, state, row)[1], jnp.zeros(()))

        state = super().init(game, key)
        return state, empty_ring(jax.eval_shape(held, state, game), self.delay)

    def draw(self, state: Any, rows: Row) -> Any:
        return super().draw(state[0], rows)

    def step(self, state: Any, row: Row) -> tuple[Any, Decision]:
        own, decision = super().step(state[0], row)
        return (own, state[1]), decision

    def observe(self, state: Any, row: Row, feedback: Feedback) -> tuple[Any, Any]:
        (own, ring), slot = state, row.index % self.delay
        then, arrived = entry(ring, slot)

        def learned(own: Any) -> Any:
            return checked_observe(self.learner, own, replace(then, loss=row.loss), arrived)

        own = tracing.cond(row.index >= self.delay, learned, lambda own: own, own)
        return own, with_entry(ring, slot, (without_loss(row), feedback))
