"""`LabelEfficient` against a class: the rule of `Minimax`, with other weights and chances of a query below 1."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxminimax import _checks as checks
from jaxminimax._pytrees import Result, settings
from jaxminimax.classes.oracle import Draws, Rounds
from jaxminimax.engine.protocol import Bound, Decision, Feedback, Key, Learner, Row, Weights
from jaxminimax.forecasters.label_efficient.members import queried
from jaxminimax.forecasters.label_efficient.playouts import inverse
from jaxminimax.forecasters.label_efficient.queries import FRACTIONS, is_trusted
from jaxminimax.forecasters.lookahead import OracleMinimax, OracleState, oracle_weight
from jaxminimax.game.rules import Game
from jaxminimax.kernels import PerRound, coins


class Plan(Result):
    """q̄, the count of labels so far, and if q adapts, a second walk whose playouts choose it and predict nothing."""

    chances: Float[Array, " rounds"]
    labels: Int[Array, ""]
    choosing: Any


@settings
class OracleLabelEfficient(OracleMinimax):
    """It plays for `rule`, a `LabelEfficient` whose count of playouts is settled."""

    rule: Any
    _redraws = False

    @property
    def _plans_queries(self) -> bool:
        return not self.rule._adapts

    def prepare(self, game: Game, key: Key) -> Learner:
        return self._replace(rule=self.rule.prepare(game, key))

    def _future(self, state: OracleState, name: str = "predicting") -> Draws:
        assert state.key is not None
        return queried(coins.stream(state.key, name), state.plan.chances, self.rule.playouts)

    def init(self, game: Game, key: PRNGKeyArray | None) -> OracleState:
        key = checks.need_key(key, "querying at random")
        state = OracleState(None, key, Plan(self.rule._plan(game, key)[2], jnp.int32(0), None))
        choosing = game.experts._open(self._future(state, "choosing")) if self.rule._adapts else None
        plan = replace(state.plan, choosing=lax.stop_gradient(choosing))
        return OracleState(game.experts._open(self._future(state)), key, plan)

    def _adapted(self, state: OracleState, row: Row) -> tuple[Any, Float[Array, ""]]:
        """The second walk, and the share of q̄ with the least J(q) = q · cost + q/2 · (W(1/q) + W(−1/q) − 2 W(0))."""
        state, experts, cost = lax.stop_gradient(
            (state, self.game.experts, jnp.asarray(self.rule.label_cost, row.dtype))
        )
        future, scheduled = self._future(state, "choosing"), state.plan.chances[row.index]
        fractions = jnp.asarray(FRACTIONS, row.dtype)
        reach = inverse(scheduled * fractions)
        jumps = jnp.concatenate([jnp.zeros_like(reach[:1]), reach, -reach])
        walk, heights = experts._probe(state.plan.choosing, row.index, future.at(row.index[None])[0], jumps, future)
        risks = (heights[1:] - heights[:1]).mean(axis=1).reshape(2, -1).mean(axis=0)
        trusted = is_trusted(future.count, cost, scheduled, jnp.ptp(row.predictions) / 2)
        return walk, jnp.where(trusted, fractions[jnp.argmin(fractions * (cost + risks))], 1)

    def _queries(self, state: OracleState, rounds: Rounds, share: Any = 1) -> tuple[Array, Decision]:
        assert state.key is not None
        chances, coin = (
            share * state.plan.chances[rounds],
            coins.words(coins.stream(state.key, "queries"), rounds)[:, 0],
        )
        wanted = coins.succeeds(coin, chances).astype(jnp.int32)
        offered = self.rule._buyer(self.game).offered(chances, state.plan.labels + jnp.cumsum(wanted) - wanted)
        return chances, Decision(chances, offered, coins.succeeds(coin, offered))

    def step(self, state: OracleState, row: Row) -> tuple[OracleState, Decision]:
        if not self.rule._adapts:
            return super().step(state, row)
        choosing, share = self._adapted(state, row)
        state = replace(state, plan=replace(state.plan, choosing=choosing))
        return self._step_with(state, row, self._queries(state, row.index[None], share))

    def observe(self, state: OracleState, row: Row, feedback: Feedback) -> OracleState:
        choosing, made = state.plan.choosing, feedback.decision
        if self.rule._adapts:
            weight = oracle_weight(made.note, feedback.outcome, feedback.weight)
            choosing = lax.stop_gradient(self.game.experts._settle(choosing, row.index, weight))
        plan = Plan(state.plan.chances, state.plan.labels + made.queried.astype(jnp.int32), choosing)
        return replace(super().observe(state, row, feedback), plan=plan)

    def sweep(
        self, state: OracleState, rows: Row, outcomes: PerRound, weights: Weights = None
    ) -> tuple[OracleState, Decision]:
        after, decisions = super().sweep(state, rows, outcomes, weights)
        labels = state.plan.labels + decisions.queried.sum(dtype=jnp.int32)
        return replace(after, plan=replace(after.plan, labels=labels)), decisions

    def bound(self, game: Game, key: Key, playouts: int | None) -> Bound:
        return self.rule.bound(game, key, playouts or min(game.experts._position_playouts, 1024))
