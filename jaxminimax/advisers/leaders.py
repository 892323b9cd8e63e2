"""The experts' running losses, and who leads.

Experts are tied if they differ by no more than rounding can explain: 16 units in the last place, times the root of
the number of rounds. So 0.1 + 0.2 ties with 0.3, and the order of a sum does not change the leaders.
"""

from typing import Self

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxminimax._pytrees import Result
from jaxminimax.game.rules import Game
from jaxminimax.kernels.blocks import add_exactly, sums_before
from jaxminimax.losses.loss import Loss

# Multiples of this step add up exactly, in any order, until they pass 65,536.
_GRID = 2.0**-8


class Tally(Result):
    """How far each expert is behind the leader, as `behind + residue`, and the summed squares of the rounds' sizes."""

    behind: Float[Array, "*block experts"]
    residue: Float[Array, "*block experts"]
    squares: Float[Array, "*block"]

    @classmethod
    def opening(cls, game: Game) -> Self:
        """The tally before the first round."""
        zeros = jnp.zeros(game.count, game.dtype)
        return cls(zeros, zeros, zeros[0])

    def after(self, charges: Float[Array, " experts"], size: Array | float = 0.0) -> "Tally":
        """The tally after one more round."""
        lead = lax.stop_gradient((self.behind + charges).min())
        return Tally(*add_exactly(self.behind, self.residue, charges - lead), self.squares + size**2)

    def through(self, charges: Float[Array, "block experts"], sizes: Array | None = None) -> tuple["Tally", "Tally"]:
        """The tally after a block of rounds, and the one before each of them."""
        squares = jnp.zeros_like(charges[:, 0]) if sizes is None else sizes**2
        parts, (coarse, fine) = split(charges), split(self.behind)
        sums = sums_before((*parts, squares))
        coarse, fine = coarse[None] + sums[0], (fine + self.residue)[None] + sums[1]
        before = _relative(coarse, fine, self.squares + sums[2])
        last = _relative(coarse[-1] + parts[0][-1], fine[-1] + parts[1][-1], before.squares[-1] + squares[-1])
        return last, before

    def leaders(self, awake: Bool[Array, " experts"] | bool = True) -> Float[Array, " experts"]:
        """1 for each expert who is tied for the least loss among those awake, and 0 for the others."""
        behind = jnp.where(awake | ~jnp.any(awake), self.behind, jnp.inf)
        return (behind <= behind.min() + tie_margin(self.squares)).astype(behind.dtype)

    def weights(self, rate: Array | float) -> Float[Array, " experts"]:
        """exp(−rate · loss), scaled so that the leader's weight is 1."""
        return jnp.exp(-rate * (self.behind - lax.stop_gradient(self.behind.min())))


def tie_margin(squares: Float[Array, ""]) -> Float[Array, ""]:
    """The difference that rounding can explain, after rounds whose squared sizes have this sum."""
    return 16 * jnp.finfo(squares.dtype).eps * jnp.sqrt(lax.stop_gradient(squares))


def round_size(loss: Loss, charges: Float[Array, "*block experts"]) -> Float[Array, "*block"]:
    """The scale of a round's rounding errors: 1 for chances, and otherwise the least loss."""
    least = lax.stop_gradient(jnp.abs(charges).min(axis=-1))
    return jnp.ones_like(least) if loss.outcome_count else least


def split(values: Array) -> tuple[Array, Array]:
    """A part that adds up exactly, and a small remainder."""
    coarse = lax.stop_gradient(jnp.round(values / _GRID) * _GRID)
    return coarse, values - coarse


def _relative(coarse: Array, fine: Array, squares: Array) -> Tally:
    lead = lax.stop_gradient(jnp.round((coarse + fine).min(axis=-1, keepdims=True) / _GRID) * _GRID)
    return Tally(*add_exactly(coarse - lead, jnp.zeros_like(fine), fine), squares)
