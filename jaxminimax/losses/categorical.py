"""The losses on classes. A prediction is a chance for each class, or one number: the chance of a 1."""

from dataclasses import field
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput
from jaxminimax._pytrees import settings
from jaxminimax.kernels import Flag, Number, PerExpert
from jaxminimax.kernels.reductions import clip_rounding, hard_maximum
from jaxminimax.losses.loss import Column, Loss, Prediction, as_floats, parabola

# How far from 1 a round's chances may sum: enough for a few that were each rounded to two places.
SUM_TOLERANCE = 0.02
GAP = -1
# Stands for a traced label that was no class.
_BAD = -2
# Outcomes are held as floats, so that NaN can mark an unknown one.
_MOST_CLASSES = 2**24


def are_labels(table: Any) -> bool:
    """Whether a checked table or column holds labels, and not chances."""
    return jnp.issubdtype(table.dtype, jnp.integer)


class Categorical(Loss):
    """`classes` is None where a prediction is the chance of a 1."""

    classes: int | None = None
    _takes_labels = False
    linearised = False
    tight = True

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.classes is None else (self.classes,)

    @property
    def has_classes(self) -> bool:
        return self.classes is not None

    @property
    def outcome_count(self) -> int:
        return self.classes or 2

    @property
    def outcome_hint(self) -> str:
        return "give 0 or 1" if self.outcome_count == 2 else f"give a class from 0 to {self.outcome_count - 1}"

    @property
    def prediction_hint(self) -> str:
        return f"predict {self.classes} chances that sum to 1" if self.has_classes else "keep the prediction in [0, 1]"

    def on_labels(self, classes: int) -> Self:
        """This loss for (N, T) labels, each a chance of 1 for its class. Only a block at a time is widened."""
        return self._replace(classes=classes, _takes_labels=True)

    def _checked_labels(self, table: Any) -> Array:
        xp = checks.library(table)
        labels = xp.asarray(table)
        labels = labels.astype(np.int32) if labels.dtype == bool else labels
        if are_labels(labels):
            bad = (labels.astype(np.float32) < GAP) | (labels.astype(np.float32) >= self.outcome_count)
        else:
            labels = xp.where(xp.isnan(labels), GAP, labels)
            bad = ~self.are_outcomes(labels) & (labels != GAP)
        if xp is np:
            checks.reject_first("experts", labels, bad, f"{self.outcome_hint}, −1 for a gap, or (N, T, K) chances")
        return jnp.asarray(xp.where(bad, _BAD, labels.astype(np.int32)))

    def checked(self, experts: ArrayInput) -> Any:
        table = checks.table_shape(experts, classes=True)
        if self._takes_labels and table.ndim == 2:
            return self._checked_labels(table)
        if not checks.is_traced(table):
            host = np.asarray(table)
            checks.check_unit_interval("experts", host, gaps=True)
            if table.ndim == 3:
                gaps, sums = np.isnan(host), host.sum(axis=2)
                partly = gaps & ~gaps.all(axis=2, keepdims=True)
                checks.reject_first("experts", host, partly, "give every class's chance, or NaN for all of them")
                hint = "make each expert's chances for a round sum to 1, along the last axis"
                checks.reject_first("the sum of experts", sums, np.abs(sums - 1) > SUM_TOLERANCE, hint)
            self.check_precision(host)
        table = checks.snapped(table)
        if table.ndim == 3:
            xp = checks.library(table)
            table = xp.asarray(table).astype(checks.float_dtype(table))
            sums = xp.nan_to_num(table, nan=1 / table.shape[2]).sum(axis=2, keepdims=True)
            # A gap is kept out of the division, where it would spoil the gradient.
            scaled = xp.nan_to_num(table) / xp.where(xp.abs(sums - 1) > SUM_TOLERANCE, 1, sums)
            table = xp.where(xp.isnan(table), np.nan, scaled)
        return checks.as_float(table)

    def spoiled_by_float32(self, table: Any, outcomes: Any = None) -> bool:
        return False

    def for_table(self, table: Any) -> Self:
        return self if self._takes_labels else self._replace(classes=table.shape[2] if table.ndim == 3 else None)

    def is_table(self, table: Array) -> Flag:
        if are_labels(table):
            return ((table >= GAP) & (table < self.outcome_count)).all()
        return (
            self.are_predictions(table) | (jnp.isnan(table).all(axis=-1) if self.has_classes else jnp.isnan(table))
        ).all()

    def are_outcomes(self, outcomes: Any) -> Any:
        return (outcomes >= 0) & (outcomes < self.outcome_count) & (outcomes == outcomes.round())

    def are_predictions(self, predictions: Array) -> Bool[Array, "..."]:
        in_range = jnp.abs(predictions - 0.5) <= 0.5 + checks.ROUNDING
        return in_range.all(axis=-1) & (jnp.abs(predictions.sum(axis=-1) - 1) <= 1e-3) if self.has_classes else in_range

    def awake(self, table: Array) -> Bool[Array, "experts *rounds"]:
        return table != GAP if are_labels(table) else ~jnp.isnan(table[..., 0] if self.has_classes else table)

    def filled(self, table: Array) -> Array:
        if are_labels(table):
            chances = jax.nn.one_hot(table, self.outcome_count, dtype=jnp.float32)
            table = jnp.where(table[..., None] == GAP, jnp.nan, chances)
        nobody = jnp.isnan(table).all(axis=0, keepdims=True)
        return super().filled(jnp.where(nobody, 1 / self.outcome_count, table))

    def mix(self, column: Column, weights: PerExpert) -> Prediction:
        weights = weights[:, None] if self.has_classes else weights
        return self.tidy(clip_rounding((weights * column).sum(axis=0) / weights.sum(), 0, 1))

    def within(self, outcome: Array) -> Array:
        return outcome

    def chance_of(self, predictions: ArrayInput, outcomes: ArrayInput) -> Float[Array, "..."]:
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
        return jnp.moveaxis(predictions, -1, 0) if self.has_classes else jnp.stack([1 - predictions, predictions])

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


@settings
class Binary(Categorical):
    """|p − y| for y of 0 or 1: the chance of a mistake when answering 1 with chance p."""

    def __call__(self, prediction: ArrayInput, outcome: ArrayInput) -> Float[Array, "..."]:
        prediction, outcome = as_floats(prediction, outcome)
        # This form's gradient is right at p = y, where that of abs is not.
        return outcome + prediction * (1 - 2 * outcome)

    def checked(self, experts: ArrayInput) -> Any:
        return super().checked(checks.table_shape(experts))

    def for_table(self, table: Any) -> Self:
        return self

    def regrets(self, prediction: Prediction, column: Column, outcome: Number) -> PerExpert:
        return (2 * outcome - 1) * (column - prediction)

    def worst_regrets(self, prediction: Prediction, column: Column) -> PerExpert:
        return jnp.abs(column - prediction)

    def branches(self, column: Column) -> Float[Array, "2 experts"]:
        return jnp.stack([column, 1 - column])

    def equalise(self, values: Float[Array, " 2"], column: Column) -> tuple[Prediction, Number]:
        return clip_rounding((1 + values[1] - values[0]) / 2, 0, 1), (1 + values.sum()) / 2

    def tidy(self, prediction: Prediction) -> Prediction:
        return clip_rounding(prediction, 0, 1)

    def saving(self, prediction: Prediction, target: Prediction, outcome: Number) -> Partial:
        return Partial(jnp.multiply, (2 * outcome - 1) * (target - prediction))


@settings
class ZeroOne(Categorical):
    """The chance of answering the wrong class, when each class is answered with its predicted chance.

    Experts give (N, T) integer labels, with −1 for a gap, which counts as wrong, or (N, T, K) chances.

    Args:
        classes: K, the number of classes. Outcomes are 0 … K − 1, and a prediction has shape (K,).

    Example:
        >>> float(jm.losses.ZeroOne(3)([0.25, 0.75, 0.0], 1))
        0.25
    """

    classes: int = field()
    _takes_labels = True

    def __post_init__(self) -> None:
        self._set(classes=checks.as_count("classes", self.classes, minimum=2))
        if self.classes > _MOST_CLASSES:
            raise ValueError(f"classes is {self.classes:,}: give at most {_MOST_CLASSES:,}.")

    def __call__(self, prediction: ArrayInput, outcome: ArrayInput) -> Float[Array, "..."]:
        return 1 - self.chance_of(prediction, outcome)

    def checked(self, experts: ArrayInput) -> Any:
        table = checks.table_shape(experts, classes=True)
        if table.ndim == 3 and table.shape[2] != self.classes:
            raise ValueError(f"experts has {table.shape[2]} chances a round: pass ZeroOne({table.shape[2]}).")
        return super().checked(table)

    def filled(self, table: Array) -> Array:
        return table if are_labels(table) else super().filled(table)

    def _said(self, values: Float[Array, " classes"], column: Column, gap: Array | float) -> PerExpert:
        """The entry of `values` for each expert's label."""
        return jnp.where(column == GAP, gap, values[column])

    def mix(self, column: Column, weights: PerExpert) -> Prediction:
        if not are_labels(column):
            return super().mix(column, weights)
        # An expert with no label is wrong whatever happens, so any answer in its place is as good.
        votes = jnp.zeros(self.classes, weights.dtype).at[column].add(jnp.where(column == GAP, 0, weights))
        total = votes.sum()
        return jnp.where(total > 0, votes / jnp.where(total > 0, total, 1), 1 / self.classes)

    def of_experts(self, column: Column, outcome: Number) -> PerExpert:
        if not are_labels(column):
            return super().of_experts(column, outcome)
        return (column != outcome.astype(jnp.int32)).astype(checks.float_dtype(outcome))

    def worst_regrets(self, prediction: Prediction, column: Column) -> PerExpert:
        if not are_labels(column):
            return hard_maximum(column - prediction[None], 1)
        return self._said(1 - prediction, column, hard_maximum(-prediction, 0))

    def spread(self, column: Column) -> Number:
        return (column != column[0]).any().astype(jnp.float32) if are_labels(column) else super().spread(column)

    def distances(self, column: Column, expert: Array) -> PerExpert:
        if not are_labels(column):
            return super().distances(column, expert)
        return (column != column[expert]).astype(jnp.float32)

    def tangent_regrets(self, prediction: Prediction, column: Column, outcome: Number) -> PerExpert:
        return self.regrets(prediction, column, outcome)

    def branches(self, column: Column) -> Float[Array, "outcomes experts"]:
        return 1 - (jax.nn.one_hot(column, self.classes, dtype=jnp.float32) if are_labels(column) else column).T

    def equalise(self, values: Float[Array, " outcomes"], column: Column) -> tuple[Prediction, Number]:
        prediction, level = fill(values)
        return prediction, 1 + level

    def saving(self, prediction: Prediction, target: Prediction, outcome: Number) -> Partial:
        return Partial(jnp.multiply, self(prediction, outcome) - self(target, outcome))


@settings
class Brier(Categorical):
    """The squared distance from the chances to the outcome. It rewards honest probabilities.

    For (N, T) chances of a 1 it is (p − y)². For (N, T, K) chances it sums over the classes, so that with two
    classes it is twice as large.

    Example:
        >>> float(jm.losses.Brier()(0.75, 1)), float(jm.losses.Brier()([0.25, 0.75], 1))
        (0.0625, 0.125)
    """

    def __call__(self, prediction: ArrayInput, outcome: ArrayInput) -> Float[Array, "..."]:
        if not self.has_class_axis(prediction, outcome):
            prediction, outcome = as_floats(prediction, outcome)
            return (prediction - outcome) ** 2
        (prediction,) = as_floats(prediction)
        return (prediction**2).sum(axis=-1) - 2 * self.chance_of(prediction, outcome) + 1

    @property
    def mixability(self) -> float:
        return 1.0 if self.has_classes else 2.0

    def branches(self, column: Column) -> Float[Array, "outcomes experts"]:
        if not self.has_classes:
            return jnp.stack([column, 1 - column]) ** 2
        return (column**2).sum(axis=1)[None] - 2 * column.T + 1

    def equalise(self, values: Float[Array, " outcomes"], column: Column) -> tuple[Prediction, Number]:
        if not self.has_classes:
            prediction = clip_rounding((1 + values[1] - values[0]) / 2, 0, 1)
            return prediction, prediction**2 + values[0]
        prediction, level = fill(values / 2)
        return prediction, (prediction**2).sum() + 1 + 2 * level

    def saving(self, prediction: Prediction, target: Prediction, outcome: Number) -> Partial:
        curvature = ((target - prediction) ** 2).sum()
        return Partial(parabola, self(prediction, outcome) - self(target, outcome), curvature)


# What a forecaster charges an expert for a chance of 0. Its weight exp(−charge) is 0 in any precision.
_RULED_OUT = 1024.0


@settings
class Log(Categorical):
    """−ln of the chance given to the outcome, for (N, T) chances of a 1 or (N, T, K) chances of classes.

    An expert who gives the outcome no chance has an infinite loss. Built-in forecasters never predict exactly 0.

    Example:
        >>> round(float(jm.losses.Log()([0.25, 0.5, 0.25], 1)), 4)
        0.6931
    """

    exp_concavity = mixability = 1.0
    centring_hint = "keep each chance 1e-6 from 1 and 1e-37 from 0, since centring cannot help a chance"

    def __call__(self, prediction: ArrayInput, outcome: ArrayInput) -> Float[Array, "..."]:
        return _surprise(self.chance_of(prediction, outcome), jnp.inf)

    def spoiled_by_float32(self, table: Any, outcomes: Any = None) -> bool:
        if (table := np.asarray(table)).dtype != np.float64:
            return False
        high = table[(table > 1 - 1e-6) & (table < 1)] if table.ndim == 2 else np.zeros(0)
        blurred = abs(high.astype(np.float32) - high) > (1 - high) / 10
        return bool(blurred.any() or ((table > 0) & (table < np.finfo(np.float32).tiny)).any())

    def tidy(self, prediction: Prediction) -> Prediction:
        limits = jnp.finfo(prediction.dtype)
        if not self.has_classes:
            # Floats near 1 are coarse, so rounding must not take from the small chance of a 0.
            prediction = jnp.where(prediction > 1 - 2**-12, clip_rounding(prediction, 0, 1) - limits.epsneg, prediction)
        return clip_rounding(prediction, float(limits.tiny) * 2**10, 1)

    def charges(self, column: Column, outcome: Number) -> PerExpert:
        return _surprise(jax.vmap(self.chance_of, (0, None))(column, outcome), _RULED_OUT)

    def regrets(self, prediction: Prediction, column: Column, outcome: Number) -> PerExpert:
        return _difference(self(prediction, outcome), self.of_experts(column, outcome))

    def worst_regrets(self, prediction: Prediction, column: Column) -> PerExpert:
        own, theirs = (_surprise(self.by_outcome(chances), jnp.inf) for chances in (prediction[None], column))
        return hard_maximum(_difference(own, theirs), 0)

    def spread(self, column: Column) -> Number:
        losses = _surprise(self.by_outcome(column), jnp.inf)
        return _difference(losses.max(axis=1), losses.min(axis=1)).max()

    def branches(self, column: Column) -> Float[Array, "outcomes experts"]:
        return _surprise(self.by_outcome(column), _RULED_OUT)

    def equalise(self, values: Float[Array, " outcomes"], column: Column) -> tuple[Prediction, Number]:
        chances = jax.nn.softmax(values)
        return self.tidy(chances if self.has_classes else chances[1]), jax.nn.logsumexp(values)

    def worst_extra_loss(self, prediction: Prediction, target: Prediction) -> Number:
        own, wanted = self.by_outcome(prediction), self.by_outcome(target)
        falls = wanted < own
        return hard_maximum(jnp.where(falls, own - wanted, 0) / jnp.where(falls, own, 1), 0)

    def affordable_extra_loss(self, risk: Float[Array, "*block"]) -> Float[Array, "*block"]:
        # Every chance then keeps a share exp(−risk) of itself. The cap keeps that share above rounding.
        return -jnp.expm1(-jnp.minimum(risk, 12))

    def saving(self, prediction: Prediction, target: Prediction, outcome: Number) -> Partial:
        return Partial(_log_ratio, self.chance_of(prediction, outcome), self.chance_of(target, outcome))


def _surprise(chances: Array, at_zero: float) -> Array:
    impossible = chances <= 0
    return jnp.where(impossible, at_zero, -jnp.log(jnp.where(impossible, 1, chances)))


def _difference(one: Array, other: Array) -> Array:
    """Two who both ruled the outcome out are level."""
    return jnp.where(jnp.isinf(one) & jnp.isinf(other), 0, one - other)


def _log_ratio(own: Number, wanted: Number, share: Number) -> Number:
    return _surprise(own, _RULED_OUT) - _surprise((1 - share) * own + share * wanted, _RULED_OUT)
