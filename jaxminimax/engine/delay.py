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
    Weights,
    Wrapper,
    checked_bound,
    checked_observe,
    checked_step,
    checked_sweep,
    feedback_on,
    first_state,
    or_ones,
    rows_at,
    with_draws,
    without_loss,
)
from jaxminimax.game import rules
from jaxminimax.game.rules import Game
from jaxminimax.game.timing import Delay, Timing
from jaxminimax.kernels import PerRound, tracing
from jaxminimax.kernels.blocks import empty_ring, entry, with_entry
from jaxminimax.kernels.reductions import Estimate, safe_sqrt


def bind(learner: Learner, game: Game) -> Learner:
    """Fit a learner to a game. A driver may then give each outcome at once, and it is held until it is due."""
    return held_back(with_delay(learner, game), game)


def held_back(learner: Learner, game: Game) -> Learner:
    """Keep each outcome from a fitted learner until the game allows it."""
    return Late(learner, rules.schedule(game)) if game.is_late and not isinstance(learner, WholeGame) else learner


def with_delay(learner: Learner, game: Game) -> Learner:
    """Fit a learner to a game in which several rounds may be open at once.

    It simply waits for their outcomes, unless it has a bound that does not allow for that. Then copies take turns.
    """
    fitted = learner.for_game(game)
    if not isinstance(fitted, Learner):
        raise ValueError(f"{type(learner).__name__}.for_game returned {fitted!r}: return a forecaster, such as self.")
    if isinstance(fitted, Wrapper | WholeGame):
        return fitted
    if game.is_late and type(fitted).bound is not Learner.bound:
        bound = _first_copys_bound.eval_shape(learner, game, jax.eval_shape(jax.random.key, 0))
        fitted = fitted if bound is None or bound.allows_delay else Copies(learner, rules.schedule(game))
    return SeenOnly(fitted) if game.timing else fitted


def safe_delay(learner: Learner, game: Game) -> int | None:
    """Find the `safe_delay` of a learner's bound in a game, without computing the bound."""
    bound = _traced_bound.eval_shape(learner, game, jax.eval_shape(jax.random.key, 0))
    return bound and bound.safe_delay


@jax.jit
def _traced_bound(learner: Learner, game: Game, key: Key) -> Bound | None:
    return checked_bound(with_delay(learner, game), game, key, None)


@jax.jit
def _first_copys_bound(learner: Learner, game: Game, key: Key) -> Bound | None:
    return _traced_bound(learner, rules.on_time(game, rules.split_by_slot(game)[0]), key)


@settings
class Copies(Learner):
    """A copy plays the rounds of each slot. A maximum of sums is at most the sum of maxima, so the bounds add up.

    Its state holds each copy, fitted to its own rounds, beside that copy's state.
    """

    learner: Learner
    schedule: Delay | Timing

    def _shares(self, game: Game, key: Key) -> tuple[Array, Key]:
        return rules.split_by_slot(game), None if key is None else jax.random.split(key, self.schedule.slots)

    def init(self, game: Game, key: Key) -> Any:
        def start(table: Array, key: Key) -> tuple[Learner, Any]:
            copy = self.learner.for_game(share := rules.on_time(game, table))
            return copy, first_state(copy, share, key)

        return jax.vmap(start)(*self._shares(game, key))

    def _in_turn(self, state: Any, row: Row) -> tuple[Array, Learner, Any, Row]:
        """Return whose turn a round is, that copy, its state, and the round as it sees it."""
        turn, index = self.schedule.place(row.index)
        copy, own = entry(state, turn)
        return turn, copy, own, with_draws(copy, own, replace(row, index=index))

    def step(self, state: Any, row: Row) -> tuple[Any, Decision]:
        turn, copy, own, row = self._in_turn(state, row)
        own, decision = checked_step(copy, own, row)
        return (state[0], with_entry(state[1], turn, own)), decision

    def observe(self, state: Any, row: Row, feedback: Feedback) -> Any:
        turn, copy, own, row = self._in_turn(state, row)
        return state[0], with_entry(state[1], turn, checked_observe(copy, own, row, feedback))

    def bound(self, game: Game, key: Key, playouts: int | None) -> Bound:
        def one(own: tuple[Array, Key]) -> Bound | None:
            share = rules.on_time(game, own[0])
            return checked_bound(self.learner.for_game(share), share, own[1], playouts)

        each = jax.lax.map(one, jax.tree.map(lambda leaf: leaf[: game.most_open], self._shares(game, key)))
        total = Estimate(each.estimate.mean.sum(), safe_sqrt((each.estimate.stderr**2).sum()))
        # Under a delay, a copy's last decision is as many rounds old as there are copies.
        safe = each.safe_delay and (each.safe_delay - 1) * self.schedule.slots + 1
        return Bound(total, None if game.timing and safe else safe, allows_delay=True)


@settings
class Late(Wrapper):
    """Keeps each round with its feedback in its slot, and lets the learner observe it only when it is due."""

    schedule: Delay | Timing

    def init(self, game: Game, key: Key) -> tuple[Any, Any]:
        def held(state: Any, game: Game) -> tuple[Row, Feedback]:
            row = with_draws(self.learner, state, rows_at(game, jnp.int32(0)))
            return without_loss(row), feedback_on(row, checked_step(self.learner, state, row)[1], jnp.zeros(()))

        state = super().init(game, key)
        return state, empty_ring(jax.eval_shape(held, state, game), self.schedule.slots)

    def draw(self, state: Any, rows: Row) -> Any:
        return super().draw(state[0], rows)

    def step(self, state: Any, row: Row) -> tuple[Any, Decision]:
        own, decision = super().step(state[0], row)
        return (own, state[1]), decision

    def observe(self, state: Any, row: Row, feedback: Feedback) -> tuple[Any, Any]:
        ring = with_entry(state[1], self.schedule.place(row.index)[0], (without_loss(row), feedback))

        def arrive(own: Any, due: tuple[Array, Array]) -> tuple[Any, None]:
            def learned(own: Any) -> Any:
                then, arrived = entry(ring, self.schedule.place(due[0])[0])
                return checked_observe(self.learner, own, replace(then, loss=row.loss), arrived)

            return tracing.cond(due[1], learned, lambda own: own, own), None

        if len((due := self.schedule.arrivals(row.index))[0]) == 1:
            return arrive(state[0], entry(due, 0))[0], ring
        return tracing.cond(due[1][0], lambda own: tracing.scan(arrive, own, due)[0], lambda own: own, state[0]), ring


@settings
class SeenOnly(Wrapper):
    """Does not tell its learner of an outcome that it asked for and that never came."""

    def for_game(self, game: Game) -> Learner:
        return SeenOnly(with_delay(self.learner, game))

    def observe(self, state: Any, row: Row, feedback: Feedback) -> Any:
        told = (feedback.weight > 0) | ~feedback.decision.queried
        return tracing.cond(told, lambda own: checked_observe(self.learner, own, row, feedback), lambda own: own, state)

    def sweep(self, state: Any, rows: Row, outcomes: PerRound, weights: Weights = None) -> tuple[Any, Decision]:
        if type(self.learner).sweep is Learner.sweep:
            return super().sweep(state, rows, outcomes, weights)
        return checked_sweep(self.learner, state, rows, outcomes, weights)

    @property
    def _pads(self) -> bool:
        return self.learner._pads


@settings
class WholeGame(Learner):
    """A learner that plays its game a day at a time, all in one call, and keeps to the timing itself.

    Its state is the outcomes so far. A single step plays the whole game again with those, which is slow but the same.
    """

    game: Game

    def _play_all(self, outcomes: PerRound, weights: PerRound, key: Key) -> Decision:
        raise NotImplementedError

    def init(self, game: Game, key: Key) -> tuple[PerRound, PerRound, Key]:
        return jnp.zeros(game.rounds, game.dtype), jnp.zeros(game.rounds, game.dtype), key

    def step(self, state: Any, row: Row) -> tuple[Any, Decision]:
        made = self._play_all(*state)
        return state, jax.tree.map(lambda leaf: leaf[row.index] if jnp.ndim(leaf) else leaf, made)

    def observe(self, state: Any, row: Row, feedback: Feedback) -> Any:
        return (*with_entry(state[:2], row.index, (feedback.as_float, feedback.weight)), state[2])

    def sweep(self, state: Any, rows: Row, outcomes: PerRound, weights: Weights = None) -> tuple[Any, Decision]:
        return self.step(
            self.observe(state, rows, Feedback(outcomes, or_ones(weights, outcomes), Decision(None))), rows
        )
