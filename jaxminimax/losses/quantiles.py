"""The loss of a set of quantiles."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput
from jaxminimax._pytrees import Range, ranged, settings
from jaxminimax.kernels import Flag, Number, PerExpert
from jaxminimax.kernels.reductions import clip_rounding
from jaxminimax.losses.loss import Absolute, Column, Piecewise, Prediction


def _are_levels(levels: Any) -> Any:
    return (levels > 0) & (levels < 1) & (levels > checks.library(levels).append(-levels[:1], levels[:-1]))


def _as_levels(name: str, levels: ArrayInput) -> Any:
    if not len(levels := checks.flat(name, levels)):
        raise ValueError("levels is empty: give rising quantiles, such as [0.1, 0.5, 0.9].")
    if checks.is_traced(levels):
        return levels
    levels = np.asarray(levels, float)
    checks.reject_first(name, levels, ~_are_levels(levels), "give rising quantiles strictly between 0 and 1")
    return levels


@settings
class Quantiles(Piecewise):
    """The sum of the pinball losses at several levels, for (N, T, L) predictions and any real outcomes.

    Twice its mean over the levels is the weighted interval score (WIS). An expert who lacks a level of a round has a
    gap there. Built-in forecasts are sorted, so their quantiles never cross. Sorting never raises this loss.

    Args:
        levels: (L,) rising quantiles, strictly between 0 and 1.

    Example:
        >>> float(jm.losses.Quantiles([0.25, 0.75])([1.0, 3.0], 5.0))
        2.5
    """

    levels: ArrayInput = ranged(Range(_as_levels, lambda levels: _are_levels(levels).all()))
    tight = False

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.levels),)

    def prices(self, dtype: Any) -> tuple[Array, Array]:
        levels = jnp.asarray(self.levels, dtype)
        return 1 - levels, levels

    def _total(self, misses: Array) -> Array:
        """Sum over the last axis the cost of predictions that are too high by so much."""
        over, under = (jnp.broadcast_to(price, misses.shape) for price in self.prices(misses.dtype))
        return jnp.maximum(over * misses, -under * misses).sum(axis=-1)

    def __call__(self, prediction: ArrayInput, outcome: ArrayInput) -> Float[Array, "..."]:
        prediction = checks.as_float(checks.numeric("prediction", prediction))
        if prediction.shape[-1:] != self.shape:
            raise ValueError(f"prediction has shape {prediction.shape}: give {self.shape[0]} levels on its last axis.")
        return self._total(
            jnp.subtract(*jnp.broadcast_arrays(prediction, jnp.asarray(outcome, prediction.dtype)[..., None]))
        )

    def checked(self, experts: ArrayInput) -> Any:
        table = checks.numeric("experts", experts)
        if table.ndim != 3 or table.shape[2:] != self.shape or not table.size:
            raise ValueError(f"experts has shape {table.shape}: give (N, T, {self.shape[0]}), a number for each level.")
        xp = checks.library(table)
        table = xp.where(
            xp.isnan(table).any(axis=2, keepdims=True), np.nan, table.astype(np.result_type(table.dtype, np.float32))
        )
        if xp is np:
            Absolute().checked(np.take_along_axis(table, np.abs(table).argmax(axis=2, keepdims=True), 2)[..., 0])
        return checks.as_float(table)

    def is_table(self, table: Array) -> Flag:
        return ~jnp.isinf(table).any() & self.awake(table).any(axis=0).all()

    def are_predictions(self, predictions: Array) -> Bool[Array, "..."]:
        return jnp.isfinite(predictions).all(axis=-1)

    def awake(self, table: Array) -> Bool[Array, "experts *rounds"]:
        return ~jnp.isnan(table).any(axis=-1)

    def mix(self, column: Column, weights: PerExpert) -> Prediction:
        mean = (weights[:, None] * column).sum(axis=0) / weights.sum()
        return self.tidy(clip_rounding(mean, column.min(axis=0), column.max(axis=0)))

    def tidy(self, prediction: Prediction) -> Prediction:
        return jnp.sort(prediction)

    def regrets(self, prediction: Prediction, column: Column, outcome: Number) -> PerExpert:
        low, high = jnp.minimum(column.min(), prediction.min()), jnp.maximum(column.max(), prediction.max())
        return self(prediction, near := jnp.clip(outcome, low, high)) - self(column, near)

    def worst_regrets(self, prediction: Prediction, column: Column) -> PerExpert:
        # Each level has its own worst outcome, so this is an upper bound.
        return self._total(prediction[None] - column)

    def spread(self, column: Column) -> Number:
        # The sorted ends hold every sorted mean, even of experts whose quantiles cross.
        low, high = column.min(axis=0), column.max(axis=0)
        width = jnp.maximum(high, jnp.sort(high)) - jnp.minimum(low, jnp.sort(low))
        return (jnp.maximum(*self.prices(column.dtype)) * width).sum()

    def distances(self, column: Column, expert: Array) -> PerExpert:
        gaps = column - column[expert][None]
        return jnp.maximum(self._total(gaps), self._total(-gaps))

    def slopes(self, column: Column) -> tuple[Number, Number]:
        raise ValueError(
            "Quantiles loss has no minimax rule, which this needs: play Guarded(baselines.AdaHedge()), "
            "or one level under Pinball loss."
        )
