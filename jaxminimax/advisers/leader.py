"""The experts' running losses, who leads, and the advice to follow the leaders.

Experts are tied if they differ by no more than rounding can explain: 16 units in the last place, times the root of
the number of rounds. So 0.1 + 0.2 ties with 0.3, and the order of a sum does not change the leaders.
"""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxminimax._pytrees import Result, built_in, settings
from jaxminimax.advisers.protocol import Advice, Adviser, Label, as_decision
from jaxminimax.classes.oracle import Oracle, no_playout
from jaxminimax.engine.protocol import Decision, Row, Weights, map_rows, or_ones
from jaxminimax.game.rules import Game
from jaxminimax.kernels import PerRound
from jaxminimax.kernels.blocks import add_exactly, sums_before
from jaxminimax.losses.loss import Loss
from jaxminimax.values.quantities import class_prediction

# Multiples of this step add up exactly, in any order, until they pass 65,536.
_GRID = 2.0**-8
# Small beside a round's weight, yet large beside the rounding in a class's oracle.
_NUDGE = 2.0**-4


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


@built_in
class Leader(Adviser):
    """The mean prediction of the experts with the least loss, among those awake. A label counts 1/q times.

    Example:
        >>> jm.advise(jm.advisers.Leader(), [[0, 0, 0], [1, 1, 1]], [1, 0, 0]).predictions.tolist()
        [0.5, 1.0, 0.5]
    """

    def for_game(self, game: Game) -> Adviser:
        return BestMember(game.experts) if game.is_class else self

    def start(self, game: Game) -> Tally:
        return Tally.opening(game)

    def predict(self, state: Tally, row: Row) -> Advice:
        leaders = state.leaders(row.awake)
        prediction = row.loss.mix(row.predictions, leaders)
        return Advice(prediction, prediction, leaders / leaders.sum())

    def learn(self, state: Tally, row: Row, label: Label) -> Tally:
        charges = row.loss.charges(row.predictions, label.outcome.astype(label.weight.dtype))
        return state.after(label.weight * charges, label.weight * round_size(row.loss, charges))

    def sweep(self, state: Tally, rows: Row, outcomes: PerRound, weights: Weights = None) -> tuple[Tally, Decision]:
        charges, weights = jax.vmap(rows.loss.charges)(rows.predictions, outcomes), or_ones(weights, outcomes)
        state, before = state.through(weights[:, None] * charges, weights * round_size(rows.loss, charges))
        return state, as_decision(map_rows(lambda row, tally: self.predict(tally, row), rows, before))

    _pads = True


@settings
class BestMember(Adviser):
    """`Leader` against a class: 1/2 + ∇h at the weights so far. A central difference averages tied leaders."""

    experts: Oracle

    def start(self, game: Game) -> Any:
        return self.experts._open(no_playout(self.experts._dtype))

    def _probe(self, state: Any, row: Row) -> tuple[Any, Array]:
        jumps = jnp.array([_NUDGE, -_NUDGE], self.experts._dtype)
        return self.experts._probe(state, row.index, jnp.zeros_like(jumps[:1]), jumps, no_playout(self.experts._dtype))

    def predict(self, state: Any, row: Row) -> Array:
        up, down = self._probe(state, row)[1][:, 0]
        return class_prediction((up - down) / 2, 1 / _NUDGE, row.predictions)[0]

    def learn(self, state: Any, row: Row, label: Label) -> Any:
        return self.experts._settle(self._probe(state, row)[0], row.index, label.weight * (2 * label.outcome - 1))

    def sweep(self, state: Any, rows: Row, outcomes: PerRound, weights: Weights = None) -> tuple[Any, Decision]:
        nudges, signed = jnp.full_like(outcomes, _NUDGE), or_ones(weights, outcomes) * (2 * outcomes - 1)
        state, rises = self.experts._sweep(state, rows.index, nudges, signed, no_playout(self.experts._dtype))
        return state, Decision(class_prediction(rises, 1 / _NUDGE, rows.predictions)[0])
