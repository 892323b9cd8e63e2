"""Minimax on the soft potential, for absolute and pinball loss and for a user's own. It competes with every mixture."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxminimax.engine.protocol import Decision
from jaxminimax.engine.stepwise import Move, Round
from jaxminimax.forecasters.potentials.potential import Potential, Standing
from jaxminimax.game.rules import Game
from jaxminimax.kernels.blocks import add_exactly
from jaxminimax.kernels.reductions import Estimate, certain
from jaxminimax.values import bounds
from jaxminimax.values.bounds import Tuning


@dataclass(frozen=True, eq=False, repr=False)
class Soft(Potential):
    """Each round's slope depends on the prediction, so it plays one round at a time."""

    def _future(self, game: Game, key: PRNGKeyArray | None) -> tuple[Tuning, Array]:
        return bounds.tune(game), jnp.zeros(game.count, game.dtype)

    def _draw(self, memory: Standing, block: Round, game: Game) -> Array:
        rate, midrange, _ = memory.future[0]
        return jax.vmap(lambda column: bounds.cumulants(game.loss, column, rate, midrange))(block.column)

    def _move(self, memory: Standing, now: Round, game: Game) -> tuple[Standing, Move]:
        tuning, residue = memory.future
        ahead, residue = add_exactly(tuning.ahead, residue, -now.drawn)
        exponents = ahead[None] - tuning.rate * (memory.tally.behind[None] + game.loss.branches(now.column))
        prediction, _ = game.loss.equalise(jax.nn.logsumexp(exponents, axis=1) / tuning.rate, now.column)
        return Standing(memory.tally, (tuning._replace(ahead=ahead), residue)), Move(Decision(prediction))

    def _bound(self, game: Game, key: PRNGKeyArray | None, playouts: int | None) -> Estimate:
        return certain(bounds.tune(game).bound)
