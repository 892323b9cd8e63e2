"""Random queries in the binary game, where a round moves a playout by its weight times g = F − m."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxminimax.forecasters.label_efficient.playouts import Draws, Kind, PerRound, Sizes, inverse
from jaxminimax.kernels.blocks import matmul
from jaxminimax.kernels.reductions import clip_rounding, safe_sqrt
from jaxminimax.kernels.sweeps import Lead, Totals, best_with, sweep_block
from jaxminimax.losses.loss import Number, PerExpert


class Gains(NamedTuple):
    """g, the experts' mean m, and their least and greatest prediction."""

    gains: Float[Array, "*block experts"]
    centre: PerRound
    low: PerRound
    high: PerRound

    def equalising(self, chance: PerRound, if_one: Array, if_zero: Array) -> PerRound:
        """m + (q/2) · (W(g/q) − W(−g/q)), or the midrange where q is 0."""
        prediction = clip_rounding(self.centre + chance / 2 * (if_one - if_zero).mean(axis=-1), self.low, self.high)
        return jnp.where(chance > 0, prediction, (self.low + self.high) / 2)


def _centred(advice: Float[Array, "experts block"]) -> Float[Array, "experts block"]:
    """g, exactly 0 where all experts agree."""
    gaps = advice - advice[:1]
    return gaps - gaps.mean(axis=0, keepdims=True)


class Signs(Kind):
    """The binary game."""

    def facts(self, columns: Float[Array, "block experts"]) -> Gains:
        advice, gains = columns.T, _centred(columns.T)
        return Gains(gains.T, advice[0] - gains[0], advice.min(axis=0), advice.max(axis=0))

    def sizes(self, columns: Float[Array, "block experts"]) -> Sizes:
        spread = columns.T.max(axis=0) - columns.T.min(axis=0)
        # A float32 deviation may be 0 where the experts differ.
        deviation = jnp.maximum(safe_sqrt((_centred(columns.T) ** 2).mean(axis=0)), 1e-12)
        return Sizes(jnp.where(spread == 0, 0, deviation), spread, spread / 2, spread / 2)

    def added(self, totals: Totals, facts: Gains, draws: Draws) -> Totals:
        return totals + matmul(facts.gains.T, draws.weights)

    def predictions(
        self, totals: Totals, behind: PerExpert, facts: Gains, draws: Draws, chances: PerRound, charges: Array
    ) -> tuple[Totals, Array]:
        jumps = facts.gains * inverse(chances)[:, None]
        (totals, _), *best = sweep_block(totals, Lead.of(behind), facts.gains, draws.weights, -charges, jumps)
        return totals, facts.equalising(chances, *best)

    def unit(self, facts: Gains, words: Array | None) -> Float[Array, "experts 1"]:
        return facts.gains[:, None]

    def charges(self, facts: Gains, outcome: Number, weight: Number) -> PerExpert:
        return weight * (1 - 2 * outcome) * facts.gains

    def prediction(self, later: Totals, behind: PerExpert, facts: Gains, chance: Number) -> Number:
        return facts.equalising(chance, *_either_way(later, behind, facts, chance))

    def risk(self, later: Totals, behind: PerExpert, facts: Gains) -> Callable[[Number], Number]:
        (still,) = best_with(later, -behind[None])

        def half_curvature(chance: Number) -> Number:
            if_one, if_zero = _either_way(later, behind, facts, chance)
            return (if_one + if_zero - 2 * still).mean() / 2

        return half_curvature

    @property
    def options(self) -> int:
        return 2

    def every_unit(self, facts: Gains) -> Float[Array, "2 experts"]:
        return jnp.stack([-facts.gains, facts.gains])

    def stand_in(self, key: PRNGKeyArray) -> tuple[Float[Array, "experts rounds"], float]:
        return self.game.table, 1.0


def _either_way(later: Totals, behind: PerExpert, facts: Gains, chance: Number) -> Float[Array, "2 playouts"]:
    """Each playout's best total after a query that shows a 1, and after one that shows a 0."""
    jump = inverse(chance) * facts.gains
    return best_with(later, jnp.stack([jump - behind, -jump - behind]))
