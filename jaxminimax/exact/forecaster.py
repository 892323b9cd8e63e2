"""The forecaster that plays a solved game by looking its decisions up."""

import itertools
import operator
from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from jaxminimax import _checks as checks
from jaxminimax._checks import Scalar
from jaxminimax._pytrees import Result
from jaxminimax.engine.protocol import Decision
from jaxminimax.engine.stepwise import Move, Round, Stepwise
from jaxminimax.exact.programs import SKIPPED, Strategy, reaches
from jaxminimax.game.rules import Experts, Game, binary_table
from jaxminimax.kernels import coins
from jaxminimax.kernels.reductions import Estimate, certain

_MEND = "pass the table given to exact.solve, less the columns of any history, or solve this one"


class Memory(Result):
    history: Int[Array, ""]
    # False on another table, or after a skip that the strategy had ruled out.
    on_course: Bool[Array, ""]
    key: PRNGKeyArray | None


@dataclass(frozen=True, eq=False, repr=False)
class Solved(Stepwise):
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
    _under_delay: ClassVar[str] = "refuses"

    @classmethod
    def of(cls, strategy: Strategy, experts: np.ndarray, value: float, cost: float | None) -> "Solved":
        """The forecaster that plays a strategy."""
        predictions, chances = np.concatenate(strategy.predictions), np.concatenate(strategy.chances)
        tosses = (np.concatenate(reaches(strategy)) > 0) & (chances > 0) & (chances < 1)
        return cls(value, cost, bool(tosses.any()), strategy.branches, experts.astype(np.float32), predictions, chances)

    def check_table(self, experts: Experts) -> None:
        """Reject a table other than the one that was solved, as far as its values are concrete."""
        table = checks.table_shape(binary_table(experts, "a solved forecaster"))
        if table.shape != self._experts.shape:
            raise ValueError(
                f"experts has shape {table.shape}, but the game solved has {self._experts.shape}: {_MEND}."
            )
        if not checks.is_traced(table, self._experts):
            checks.check_table_values(table)
            host = np.asarray(table, np.float32)
            differs = host != np.asarray(self._experts)
            checks.reject_first("experts", host, differs, f"that is not the game solved, so {_MEND}")

    def _is_own(self, experts: Array) -> Bool[Array, ""]:
        self.check_table(experts)
        return (jnp.asarray(experts, jnp.float32) == self._experts).all()

    def _start(self, game: Game, key: Any) -> Memory:
        stream = coins.stream(checks.need_key(key, "querying at random"), "queries") if self.randomized else None
        return Memory(jnp.int32(0), self._is_own(game.table), stream)

    def _draw(self, memory: Memory, block: Round, game: Game) -> Array | None:
        return None if memory.key is None else coins.words(memory.key, block.index)[:, 0]

    def _look_up(self, table: Any, memory: Memory, now: Round) -> Array:
        sizes = np.array(list(itertools.accumulate(self._branches[:-1], operator.mul, initial=1)))
        starts = jnp.asarray(sizes.cumsum() - sizes, jnp.int32)
        return jnp.asarray(table)[starts[now.index] + memory.history].astype(now.column.dtype)

    def _move(self, memory: Memory, now: Round, game: Game) -> tuple[Memory, Move]:
        chance = self._look_up(self._chances, memory, now)
        queried = coins.succeeds(now.drawn, chance) if self.randomized else chance > 0
        decision = Decision(self._look_up(self._predictions, memory, now), chance, queried)
        return memory, Move(checks.nan_unless(memory.on_course, decision))

    def _learn(self, memory: Memory, now: Round, move: Move, outcome: Array, game: Game) -> Memory:
        decision = move.decision
        chance, radix = self._look_up(self._chances, memory, now), jnp.asarray(self._branches, jnp.int32)[now.index]
        # A label that the strategy never asks for is ignored, which keeps its bound.
        digit = jnp.where(decision.queried & (chance > 0), outcome.astype(jnp.int32), SKIPPED) % radix
        return Memory(memory.history * radix + digit, memory.on_course & (decision.queried | (chance < 1)), memory.key)

    def _bound(self, game: Game, key: PRNGKeyArray | None, playouts: int | None) -> Estimate:
        return checks.nan_unless(self._is_own(game.table), certain(jnp.asarray(self.value, game.dtype)))

    def _safe_delay(self, game: Game) -> int | None:
        # An adversary who learns how the coins fell can steer to the histories that do worse than the average.
        return None if self.randomized else 0
