"""Random queries under 0-1 loss on K classes, where a round moves a playout by its weight times a ranking's scores."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from jaxminimax.forecasters.label_efficient import playouts
from jaxminimax.forecasters.label_efficient.playouts import Draws, Kind, PerRound, Sizes, inverse
from jaxminimax.game import rules
from jaxminimax.kernels import coins
from jaxminimax.kernels.blocks import add_up, sums_before, take_away
from jaxminimax.kernels.reductions import safe_sqrt
from jaxminimax.kernels.sweeps import Totals
from jaxminimax.losses.categorical import are_labels, fill, water_level
from jaxminimax.losses.loss import Column, Number, PerExpert, Prediction
from jaxminimax.values import rankings

# Scores lie in (−3/2, 3/2), so two experts' moves differ by less than this.
_SPAN = 3.0


class Disputes(NamedTuple):
    """A round's column, and the labels on which its experts differ."""

    column: Column
    slots: rankings.Slots


class Ranks(Kind):
    """0-1 loss, with hard labels or chances."""

    def facts(self, columns: Array) -> Disputes:
        return Disputes(columns, jax.vmap(lambda column: rankings.disputed(column, self.game))(columns))

    def sizes(self, columns: Array) -> Sizes:
        return jax.vmap(self._size)(self.facts(columns))

    def _size(self, facts: Disputes) -> Sizes:
        column, dtype, k = facts.column, self.game.dtype, facts.slots.size.astype(self.game.dtype)
        if are_labels(column):
            awake = self.game.loss.awake(column).astype(dtype)
            shares = jnp.zeros(rankings.width(self.game), dtype).at[facts.slots.of[column]].add(awake) / len(column)
            variance, widest, ranges = awake.mean() - (shares**2).sum(), jnp.ones_like(k), k
            blind = jnp.where(k > 0, 1 - inverse(k), 0)
        else:
            gaps = column.max(axis=0) - column.min(axis=0)
            variance, widest, ranges = (column - column[:1]).var(axis=0).sum(), gaps.max(), gaps.sum()
            blind = water_level(column.max(axis=0))
        deviation = jnp.maximum(safe_sqrt(3 * k / (4 * k + 4) * variance), 1e-12)
        # Water-filling moves a chance by at most 1 − 1/K of the spread of the changes in its inputs.
        spread = jnp.minimum(2 * (1 - 1 / self.game.loss.shape[0]) * widest, 1)
        # No expert gains more than the top score, or than each positive score times its label's range.
        positive = 3 / 8 * jnp.where(k > rankings.RANKED, 1, k / (k + 1))
        reach = jnp.minimum(3 * (k / (k + 1) - 0.5), positive * ranges)
        deviation, spread, reach = (jnp.where(k > 1, size, 0) for size in (deviation, spread, reach))
        return Sizes(deviation, spread, reach, blind)

    def draws(self, key: PRNGKeyArray, rounds: Int[Array, " block"], chances: PerRound, count: int) -> Draws:
        weights = super().draws(key, rounds, chances, count).weights
        return Draws(weights, playouts.words(coins.stream(key, "rankings"), rounds, count))

    def added(self, totals: Totals, facts: Disputes, draws: Draws) -> Totals:
        totals = add_up(self.move, totals, (facts, draws))
        return totals - totals.mean(axis=0, keepdims=True)

    def predictions(
        self, totals: Totals, behind: PerExpert, facts: Disputes, draws: Draws, chances: PerRound, charges: Array
    ) -> tuple[Totals, Array]:
        def read(later: Totals, before: tuple[Array, Array], facts: Disputes, _: Draws) -> Array:
            return self._gains(later, before[0], facts, before[1])

        totals, gains = take_away(
            self.move, read, totals, (facts, draws), (behind[None] + sums_before(charges), chances)
        )
        return totals, jax.vmap(self._filled)(gains, facts, chances)

    def unit(self, facts: Disputes, words: UInt32[Array, " playouts"] | None) -> Totals:
        assert words is not None
        return rankings.ranking_moves(self.game, *facts, words)

    def charges(self, facts: Disputes, outcome: Number, weight: Number) -> PerExpert:
        losses = self.game.loss.of_experts(facts.column, outcome)
        return weight * (losses - losses[0])

    def _gains(self, later: Totals, behind: PerExpert, facts: Disputes, chance: Number) -> Array:
        """a_y = q · (W(F_y/q) − W(0)). Where q is 0 it is unused, and only kept finite."""
        chance = jnp.where(chance > 0, chance, 1)
        gains = rankings.gains_by_label(later - behind[:, None], *facts, self.game, 1 / chance)
        return jnp.where(gains > -jnp.inf, chance * jnp.maximum(gains, 0), -jnp.inf)

    def _filled(self, gains: Array, facts: Disputes, chance: Number) -> Prediction:
        # As q falls to 0, a_y rises to max_f F_y.
        blind = jnp.where(gains > -jnp.inf, 1, gains) if are_labels(facts.column) else facts.column.max(axis=0)
        return rankings.prediction(jnp.where(chance > 0, gains, blind), facts.slots, self.game)

    def prediction(self, later: Totals, behind: PerExpert, facts: Disputes, chance: Number) -> Prediction:
        return self._filled(self._gains(later, behind, facts, chance), facts, chance)

    def risk(self, later: Totals, behind: PerExpert, facts: Disputes) -> Callable[[Number], Number]:
        # An outcome that nobody named has a_y = 0, so the level of the rest counts only above that.
        return lambda chance: jnp.maximum(fill(self._gains(later, behind, facts, chance))[1], 0) * inverse(chance)

    @property
    def options(self) -> int:
        # The orders of fewer labels divide these evenly. More labels than are ranked give too many to list.
        return math.factorial(min(rankings.width(self.game) - 1, rankings.RANKED + 1))

    def every_unit(self, facts: Disputes) -> Float[Array, "options experts"]:
        return self.unit(facts, jnp.arange(self.options, dtype=jnp.uint32)).T

    def stand_in(self, key: PRNGKeyArray) -> tuple[Float[Array, "experts rounds"], float]:
        """One ranking of each round, which the signs then flip."""

        def step(_: None, rounds: Array) -> tuple[None, Array]:
            facts = self.facts(rules.columns(self.game, rounds)[0])
            moves = jax.vmap(self.unit)(facts, playouts.words(coins.stream(key, "rankings"), rounds, 1))[..., 0]
            return None, (moves - moves.min(axis=1, keepdims=True)) / _SPAN

        return jnp.minimum(rules.scan_rounds(step, None, self.game)[1].T, 1), _SPAN
