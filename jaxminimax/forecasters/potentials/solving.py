"""Exact minimax, for a short game under any loss."""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from jaxminimax.engine.protocol import Decision
from jaxminimax.engine.stepwise import Move, Round
from jaxminimax.forecasters.potentials.potential import Potential, Standing
from jaxminimax.game.rules import Game
from jaxminimax.kernels.reductions import Estimate, certain
from jaxminimax.values import bounds


@dataclass(frozen=True, eq=False, repr=False)
class Solving(Potential):
    """Solves the rest of the game afresh on each round."""

    def _move(self, memory: Standing, now: Round, game: Game) -> tuple[Standing, Move]:
        return memory, Move(Decision(bounds.solve(game, memory.tally.behind, now.index)[1]))

    def _bound(self, game: Game, key: PRNGKeyArray | None, playouts: int | None) -> Estimate:
        return certain(bounds.solve(game, jnp.zeros(game.count, game.dtype), 0)[0])

    def _reads_ahead(self, game: Game) -> bool:
        return True
