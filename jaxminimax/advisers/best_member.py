"""What `Leader` comes to against a class."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from jaxminimax.advisers.protocol import Advice, Adviser, Label, Row
from jaxminimax.classes.oracle import Draws, Oracle
from jaxminimax.engine.stepwise import Round
from jaxminimax.forecasters.weighing import decided
from jaxminimax.game.rules import Game

# Small beside a round's weight, yet large beside the rounding in h.
_NUDGE = 2.0**-4


@dataclass(frozen=True, eq=False, repr=False)
class BestMember(Adviser):
    """1/2 + ∇h at the weights so far, by a central difference, so that tied leaders give the middle of their range."""

    experts: Oracle

    @property
    def _future(self) -> Draws:
        return Draws(lambda rounds: jnp.zeros((len(rounds), 1), self.experts._dtype), 1)

    def start(self, game: Game) -> Any:
        return self.experts._open(self._future)

    def _probe(self, state: Any, row: Row) -> tuple[Any, Array]:
        jumps = jnp.array([_NUDGE, -_NUDGE], self.experts._dtype)
        return self.experts._probe(state, row.index, jnp.zeros_like(jumps[:1]), jumps, self._future)

    def predict(self, state: Any, row: Row) -> Array:
        up, down = self._probe(state, row)[1][:, 0]
        return decided((up - down) / 2, 1 / _NUDGE, row.predictions)[0]

    def learn(self, state: Any, row: Row, label: Label) -> Any:
        return self.experts._settle(self._probe(state, row)[0], row.index, label.weight * (2 * label.outcome - 1))

    def _advise_block(self, state: Any, block: Round, outcomes: Array, weights: Array, game: Game) -> Any:
        nudges, weights = jnp.full_like(weights, _NUDGE), weights * (2 * outcomes - 1)
        state, rises = self.experts._sweep(state, block.index, nudges, weights, self._future)
        predictions = decided(rises, 1 / _NUDGE, block.column)[0]
        return state, Advice(predictions, predictions)
