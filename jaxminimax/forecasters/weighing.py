"""Minimax against a class. A position is a weight for each round, and the class says how h follows it."""

import functools
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxminimax import _checks as checks
from jaxminimax._checks import Scalar
from jaxminimax._pytrees import Result
from jaxminimax.classes.oracle import Draws, Rounds
from jaxminimax.engine.protocol import Decision, importance
from jaxminimax.engine.stepwise import Move, Round
from jaxminimax.engine.wrapper import Wrapper
from jaxminimax.game import rules
from jaxminimax.game.rules import Game
from jaxminimax.kernels import coins
from jaxminimax.kernels.blocks import entry
from jaxminimax.kernels.reductions import Estimate, clip_rounding
from jaxminimax.values import quantities
from jaxminimax.values.playouts import EXACT_BY_DEFAULT, Playouts
from jaxminimax.values.totals import class_signs


class Walking(Result):
    """The class's walk through shared playouts, or the past's weights if each round draws its own.

    `plan` is whatever a subclass needs in order to choose its queries.
    """

    walk: Any
    key: PRNGKeyArray | None
    plan: Any = None


def decided(rise: Array, chance: Array | float, column: Array) -> tuple[Array, Array]:
    """1/2 + q · rise, or the midrange where q is 0: within [0, 1], and before that clipping."""
    low, high = column.min(axis=-1), column.max(axis=-1)
    free = jnp.where(chance > 0, clip_rounding(0.5 + chance * rise, low, high), (low + high) / 2)
    return quantities.into_range(free), free


def weight_of(free: Array, outcome: Array, decision: Decision, game: Game) -> Float[Array, "..."]:
    """s/q on a query, and 0 on a skip or where the prediction was already beyond the outcome's end of [0, 1]."""
    # That is the slope of a hinge, which is at least the clipped loss and equals a member's loss inside [0, 1].
    sign = 2 * outcome - 1
    counts = game.loss.are_outcomes(outcome) & ~(sign * (free - outcome) > checks.ROUNDING)
    return jnp.where(counts, sign * importance(decision), 0)


@dataclass(frozen=True, eq=False, repr=False)
class Weighing(Wrapper):
    """It plays for `rule`, a `Minimax`, and predicts 1/2 + q · (h(1/q) − h(−1/q)) / 2 with q = 1."""

    rule: Any
    _takes_classes: ClassVar[bool] = True

    @property
    def label_cost(self) -> Scalar:
        return self.rule.label_cost

    def _afresh(self, game: Game) -> bool:
        return self.rule._reads_ahead(game)

    def _plans_queries(self) -> bool:
        """Whether `_queries` can tell a whole block's before any outcome."""
        return True

    def _queries(self, memory: Walking, rounds: Rounds, game: Game) -> tuple[Float[Array, " block"], Decision]:
        """The q to predict with on each round, and the decisions apart from their predictions."""
        ones = jnp.ones(len(rounds), game.dtype)
        return ones, Decision(ones, ones, ones > 0)

    def _future(self, memory: Walking, game: Game) -> Draws:
        playouts = self.rule._shared()
        signs = functools.partial(class_signs, playouts, memory.key, 0, playouts.count, dtype=game.dtype)
        return Draws(signs, playouts.count)

    def _start(self, game: Game, key: PRNGKeyArray | None) -> Walking:
        self.rule._method(game.rounds, key)  # raises if the playouts do not suit this game or lack a key
        memory = Walking(jnp.zeros(game.rounds, game.dtype), None if key is None else coins.stream(key, "playouts"))
        return memory if self._afresh(game) else replace(memory, walk=game.experts._open(self._future(memory, game)))

    def _draw(self, memory: Walking, block: Round, game: Game) -> Array | None:
        return None if self._afresh(game) else self._future(memory, game).at(block.index)

    def _move(self, memory: Walking, now: Round, game: Game) -> tuple[Walking, Move]:
        return self._move_at(memory, now, game, *self._queries(memory, now.index[None], game))

    def _move_at(self, memory: Walking, now: Round, game: Game, *queries: Any) -> tuple[Walking, Move]:
        """The move, given the `_queries` of a block that holds this round alone."""

        def afresh(playouts: Playouts) -> Array:
            key = None if memory.key is None else jax.random.fold_in(memory.key, now.index)
            return quantities.class_differences(game.experts, memory.walk, now.index, playouts, key)[0].mean() - 0.5

        chance, query = entry(queries, 0)
        if self._afresh(game):
            method = self.rule._method(game.rounds, memory.key)
            walk, rise = memory.walk, method.run(afresh, game.rounds - now.index)
        else:
            jumps = jnp.array([1, -1], game.dtype) / jnp.where(chance > 0, chance, 1)
            walk, (up, down) = game.experts._probe(memory.walk, now.index, now.drawn, jumps, self._future(memory, game))
            rise = (up - down).mean() / 2
        prediction, free = decided(rise, chance, now.column)
        return replace(memory, walk=walk), Move(replace(query, prediction=prediction), free)

    def _learn(self, memory: Walking, now: Round, move: Move, outcome: Array, game: Game) -> Walking:
        weight = weight_of(move.note, outcome, move.decision, game)
        if self._afresh(game):
            return replace(memory, walk=memory.walk.at[now.index].set(weight))
        return replace(memory, walk=game.experts._settle(memory.walk, now.index, weight))

    def _play(self, memory: Walking, rounds: Rounds, outcomes: Array, game: Game) -> tuple[Walking, Decision]:
        if self._afresh(game) or not (game.experts._stays_inside and self._plans_queries()):
            return super()._play(memory, rounds, outcomes, game)
        # No prediction is clipped, so every weight is known before any prediction is.
        chances, queries = self._queries(memory, rounds, game)
        jumps, weights = 1 / jnp.where(chances > 0, chances, 1), weight_of(outcomes, outcomes, queries, game)
        walk, rises = game.experts._sweep(memory.walk, rounds, jumps, weights, self._future(memory, game))
        predictions = decided(rises, chances, rules.columns(game, rounds)[0])[0]
        return replace(memory, walk=walk), replace(queries, prediction=predictions)

    def _bound(self, game: Game, key: PRNGKeyArray | None, playouts: int | None) -> Estimate:
        count = None if game.rounds <= EXACT_BY_DEFAULT else playouts
        key = None if key is None else coins.stream(key, "bound")
        own = count if self.rule._shared().sampled else self.rule.playouts
        return quantities.binary_value(game.experts, key=key, playouts=own)

    def _deviation(self, game: Game, failure: Array) -> Array | None:
        return self.rule._deviation(game, failure) if game.experts._stays_inside else None
