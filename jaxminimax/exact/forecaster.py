"""The forecaster that plays a solved game by looking its decisions up."""

import itertools
import operator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from jaxminimax import _checks as checks
from jaxminimax._checks import Scalar
from jaxminimax._pytrees import Result, built_in
from jaxminimax.engine.protocol import Bound, Decision, Feedback, Key, Row, drawn
from jaxminimax.engine.stepping import Querying
from jaxminimax.exact.programs import SKIPPED, Strategy, reaches
from jaxminimax.game.rules import Game, binary_table
from jaxminimax.kernels import coins
from jaxminimax.kernels.reductions import certain

_HINT = "pass the table given to exact.solve, less the columns of any history, or solve this one"


class SolvedState(Result):
    history: Int[Array, ""]
    # False on another table, or after a skip that the strategy had ruled out.
    on_course: Bool[Array, ""]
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
        """The forecaster that plays a strategy."""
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

    def _is_own(self, game: Game) -> Bool[Array, ""] | bool:
        return game.shape == self._experts.shape and (game.table.astype(jnp.float32) == self._experts).all()

    def init(self, game: Game, key: Key) -> SolvedState:
        self._check_shape(game)
        stream = coins.stream(checks.need_key(key, "querying at random"), "queries") if self.randomized else None
        return SolvedState(jnp.int32(0), self._is_own(game), stream)

    def draw(self, state: SolvedState, rows: Row) -> Array | None:
        return None if state.key is None else coins.words(state.key, rows.index)[:, 0]

    def _look_up(self, table: Any, state: SolvedState, row: Row) -> Array:
        sizes = np.array(list(itertools.accumulate(self._branches[:-1], operator.mul, initial=1)))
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
        return SolvedState(
            state.history * radix + digit, state.on_course & (decision.queried | (chance < 1)), state.key
        )

    def bound(self, game: Game, key: Key, playouts: int | None) -> Bound:
        value = checks.nan_unless(self._is_own(game), certain(jnp.asarray(self.value, game.dtype)))
        # An adversary who learns how the coins fell can steer to the histories that do worse than the average.
        return Bound(value, None if self.randomized else 0)
