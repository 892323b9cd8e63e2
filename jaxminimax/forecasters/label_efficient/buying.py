"""`LabelEfficient` against a class: the rule of `Minimax`, with other weights and chances of a query below 1."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxminimax import _checks as checks
from jaxminimax._pytrees import Result
from jaxminimax.classes.oracle import Draws, Rounds
from jaxminimax.engine.protocol import Decision
from jaxminimax.engine.stepwise import Move, Round
from jaxminimax.forecasters.label_efficient.members import queried
from jaxminimax.forecasters.label_efficient.playouts import inverse
from jaxminimax.forecasters.label_efficient.queries import FRACTIONS, is_trusted
from jaxminimax.forecasters.weighing import Walking, Weighing, weight_of
from jaxminimax.game.rules import Game
from jaxminimax.kernels import coins
from jaxminimax.kernels.reductions import Estimate


class Plan(Result):
    """q̄, the count of labels so far, and if q adapts, a second walk whose playouts choose it and predict nothing."""

    chances: Float[Array, " rounds"]
    labels: Int[Array, ""]
    choosing: Any


class Buying(Weighing):
    """It plays for `rule`, a `LabelEfficient` whose count of playouts is settled."""

    def _afresh(self, game: Game) -> bool:
        return False

    def _plans_queries(self) -> bool:
        return not self.rule._adapts

    def _future(self, memory: Walking, game: Game, name: str = "predicting") -> Draws:
        assert memory.key is not None
        return queried(coins.stream(memory.key, name), memory.plan.chances, self.rule.playouts)

    def _start(self, game: Game, key: PRNGKeyArray | None) -> Walking:
        key = checks.need_key(key, "querying at random")
        memory = Walking(None, key, Plan(self.rule._plan(game, key)[2], jnp.int32(0), None))
        choosing = game.experts._open(self._future(memory, game, "choosing")) if self.rule._adapts else None
        plan = replace(memory.plan, choosing=lax.stop_gradient(choosing))
        return Walking(game.experts._open(self._future(memory, game)), key, plan)

    def _adapted(self, memory: Walking, now: Round, game: Game) -> tuple[Any, Float[Array, ""]]:
        """The second walk, and the share of q̄ with the least J(q) = q · cost + q/2 · (W(1/q) + W(−1/q) − 2 W(0))."""
        memory, experts, cost = lax.stop_gradient((memory, game.experts, jnp.asarray(self.label_cost, game.dtype)))
        future, scheduled = self._future(memory, game, "choosing"), memory.plan.chances[now.index]
        fractions = jnp.asarray(FRACTIONS, game.dtype)
        reach = inverse(scheduled * fractions)
        jumps = jnp.concatenate([jnp.zeros_like(reach[:1]), reach, -reach])
        walk, heights = experts._probe(memory.plan.choosing, now.index, future.at(now.index[None])[0], jumps, future)
        risks = (heights[1:] - heights[:1]).mean(axis=1).reshape(2, -1).mean(axis=0)
        trusted = is_trusted(future.count, cost, scheduled, jnp.ptp(now.column) / 2)
        return walk, jnp.where(trusted, fractions[jnp.argmin(fractions * (cost + risks))], 1)

    def _queries(self, memory: Walking, rounds: Rounds, game: Game, share: Any = 1) -> tuple[Array, Decision]:
        assert memory.key is not None
        chances, coin = (
            share * memory.plan.chances[rounds],
            coins.words(coins.stream(memory.key, "queries"), rounds)[:, 0],
        )
        wanted = coins.succeeds(coin, chances).astype(jnp.int32)
        offered = self.rule._buyer(game).offered(chances, memory.plan.labels + jnp.cumsum(wanted) - wanted)
        return chances, Decision(chances, offered, coins.succeeds(coin, offered))

    def _move(self, memory: Walking, now: Round, game: Game) -> tuple[Walking, Move]:
        if not self.rule._adapts:
            return super()._move(memory, now, game)
        choosing, share = self._adapted(memory, now, game)
        memory = replace(memory, plan=replace(memory.plan, choosing=choosing))
        return self._move_at(memory, now, game, *self._queries(memory, now.index[None], game, share))

    def _learn(self, memory: Walking, now: Round, move: Move, outcome: Array, game: Game) -> Walking:
        choosing, weight = memory.plan.choosing, weight_of(move.note, outcome, move.decision, game)
        if self.rule._adapts:
            choosing = lax.stop_gradient(game.experts._settle(choosing, now.index, weight))
        plan = Plan(memory.plan.chances, memory.plan.labels + move.decision.queried.astype(jnp.int32), choosing)
        return replace(super()._learn(memory, now, move, outcome, game), plan=plan)

    def _play(self, memory: Walking, rounds: Rounds, outcomes: Array, game: Game) -> tuple[Walking, Decision]:
        after, decisions = super()._play(memory, rounds, outcomes, game)
        labels = memory.plan.labels + decisions.queried.sum(dtype=jnp.int32)
        return replace(after, plan=replace(after.plan, labels=labels)), decisions

    def _bound(self, game: Game, key: PRNGKeyArray | None, playouts: int | None) -> Estimate:
        return self.rule._bound(game, key, playouts or min(game.experts._position_playouts, 1024))
