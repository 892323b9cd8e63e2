"""What the losses on classes share. A prediction is a chance for each class, or one number: the chance of a 1."""

from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput
from jaxminimax.kernels.estimates import clip_rounding
from jaxminimax.kernels.maxima import hard_maximum
from jaxminimax.losses.loss import Column, Loss, Number, PerExpert, Prediction, as_floats

# How far from 1 a round's chances may sum: enough for a few that were each rounded to two places.
SUM_TOLERANCE = 0.02


class Categorical(Loss):
    """`classes` is None where a prediction is the chance of a 1."""

    classes: int | None = None
    linearised: ClassVar[bool] = False
    tight: ClassVar[bool] = True

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.classes is None else (self.classes,)

    @property
    def outcome_count(self) -> int:
        return self.classes or 2

    @property
    def outcome_mend(self) -> str:
        return "give 0 or 1" if self.outcome_count == 2 else f"give a class from 0 to {self.outcome_count - 1}"

    @property
    def prediction_mend(self) -> str:
        return f"predict {self.classes} chances that sum to 1" if self.shape else "keep the prediction in [0, 1]"

    def checked(self, experts: ArrayInput) -> Any:
        table = checks.table_shape(experts, classes=True)
        if not checks.is_traced(table):
            host = np.asarray(table)
            checks.check_unit_interval("experts", host, gaps=True)
            if table.ndim == 3:
                gaps, sums = np.isnan(host), host.sum(axis=2)
                partly = gaps & ~gaps.all(axis=2, keepdims=True)
                checks.reject_first("experts", host, partly, "give every class's chance, or NaN for all of them")
                mend = "make each expert's chances for a round sum to 1, along the last axis"
                checks.reject_first("the sum of experts", sums, np.abs(sums - 1) > SUM_TOLERANCE, mend)
        table = checks.snapped(table)
        if table.ndim == 3:
            xp: Any = jnp if checks.is_traced(table) else np
            table = xp.asarray(table).astype(checks.float_dtype(table))
            sums = xp.nan_to_num(table, nan=1 / table.shape[2]).sum(axis=2, keepdims=True)
            # A gap is kept out of the division, where it would spoil the gradient.
            scaled = xp.nan_to_num(table) / xp.where(xp.abs(sums - 1) > SUM_TOLERANCE, 1, sums)
            table = xp.where(xp.isnan(table), np.nan, scaled)
        return checks.as_float(table)

    def for_table(self, table: Any) -> Self:
        return self._replace(classes=table.shape[2] if table.ndim == 3 else None)

    def is_table(self, table: Array) -> Bool[Array, ""]:
        return (self.are_predictions(table) | (jnp.isnan(table).all(axis=-1) if self.shape else jnp.isnan(table))).all()

    def are_outcomes(self, outcomes: Any) -> Any:
        return (outcomes >= 0) & (outcomes < self.outcome_count) & (outcomes == outcomes.round())

    def are_predictions(self, predictions: Array) -> Bool[Array, "..."]:
        in_range = jnp.abs(predictions - 0.5) <= 0.5 + checks.ROUNDING
        return in_range.all(axis=-1) & (jnp.abs(predictions.sum(axis=-1) - 1) <= 1e-3) if self.shape else in_range

    def awake(self, table: Array) -> Bool[Array, "experts *rounds"]:
        return ~jnp.isnan(table[..., 0] if self.shape else table)

    def filled(self, table: Array) -> Array:
        nobody = jnp.isnan(table).all(axis=0, keepdims=True)
        return super().filled(jnp.where(nobody, 1 / self.outcome_count, table))

    def mix(self, column: Column, weights: PerExpert) -> Prediction:
        weights = weights[:, None] if self.shape else weights
        return self.tidy(clip_rounding((weights * column).sum(axis=0) / weights.sum(), 0, 1))

    def within(self, outcome: Array) -> Array:
        return outcome

    def chance_of(self, predictions: ArrayInput, outcomes: ArrayInput) -> Float[Array, "..."]:
        """The chance that each prediction gave its outcome."""
        if not self.has_class_axis(predictions, outcomes):
            predictions, outcomes = as_floats(predictions, outcomes)
            return jnp.where(outcomes > 0, predictions, 1 - predictions)
        (predictions,) = as_floats(predictions)
        index = jnp.broadcast_to(jnp.asarray(outcomes).astype(jnp.int32), predictions.shape[:-1])
        return jnp.take_along_axis(predictions, index[..., None], axis=-1)[..., 0]

    def has_class_axis(self, predictions: ArrayInput, outcomes: ArrayInput) -> bool:
        """Whether predictions end in an axis of classes. A loss that has met no table tells by the shapes."""
        if "classes" in vars(self):
            return self.classes is not None
        return np.ndim(predictions) > np.ndim(outcomes)

    def by_outcome(self, predictions: Array) -> Float[Array, "outcomes ..."]:
        """The chances with the outcomes on the first axis."""
        return jnp.moveaxis(predictions, -1, 0) if self.shape else jnp.stack([1 - predictions, predictions])

    def worst_regrets(self, prediction: Prediction, column: Column) -> PerExpert:
        return hard_maximum(self.branches(prediction[None]) - self.branches(column), 0)


def water_level(values: Float[Array, " outcomes"]) -> Number:
    """The λ for which (values − λ)₊ sums to 1. That is min over chances p of max (values − p)."""
    frozen = lax.stop_gradient(values)
    falling = -jnp.sort(-frozen)
    level = ((jnp.cumsum(falling) - 1) / jnp.arange(1, len(values) + 1, dtype=values.dtype)).max()
    return level + jnp.mean(values - frozen, where=frozen > level)


def fill(values: Float[Array, " outcomes"]) -> tuple[Float[Array, " outcomes"], Number]:
    """The nearest chances to `values`, and their water level."""
    top = lax.stop_gradient(values.max())
    level = water_level(values - top)
    return jnp.maximum(values - top - level, 0), top + level
