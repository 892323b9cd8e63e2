"""The chance of a mistake among K classes. A table of integers holds labels, and one of floats holds chances."""

from dataclasses import dataclass, field
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput
from jaxminimax.kernels.maxima import hard_maximum
from jaxminimax.losses.categorical import Categorical, fill
from jaxminimax.losses.loss import Column, Number, PerExpert, Prediction

GAP = -1
# Stands for a traced label that was no class.
_BAD = -2
# Outcomes are held as floats, so that NaN can mark an unknown one.
_MOST_CLASSES = 2**24


def are_labels(table: Any) -> bool:
    """Whether a checked table or column holds labels, and not chances."""
    return jnp.issubdtype(table.dtype, jnp.integer)


@dataclass(frozen=True, eq=False, repr=False)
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
        if table.ndim == 3:
            return super().checked(table)
        xp: Any = jnp if checks.is_traced(table) else np
        labels = xp.asarray(table)
        labels = labels.astype(np.int32) if labels.dtype == bool else labels
        if are_labels(labels):
            bad = (labels < GAP if labels.dtype.kind == "i" else False) | (labels.astype(np.float32) >= self.classes)
        else:
            labels = xp.where(xp.isnan(labels), GAP, labels)
            bad = ~self.are_outcomes(labels) & (labels != GAP)
        if xp is np:
            checks.reject_first("experts", labels, bad, f"{self.outcome_mend}, −1 for a gap, or (N, T, K) chances")
        return jnp.asarray(xp.where(bad, _BAD, labels.astype(np.int32)))

    def for_table(self, table: Any) -> Self:
        return self

    def is_table(self, table: Array) -> Bool[Array, ""]:
        return ((table >= GAP) & (table < self.classes)).all() if are_labels(table) else super().is_table(table)

    def awake(self, table: Array) -> Bool[Array, "experts *rounds"]:
        return table != GAP if are_labels(table) else super().awake(table)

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
        return (
            (column != column[expert]).astype(jnp.float32) if are_labels(column) else super().distances(column, expert)
        )

    def tangent_regrets(self, prediction: Prediction, column: Column, outcome: Number) -> PerExpert:
        return self.regrets(prediction, column, outcome)

    def branches(self, column: Column) -> Float[Array, "outcomes experts"]:
        return 1 - (jax.nn.one_hot(column, self.classes, dtype=jnp.float32) if are_labels(column) else column).T

    def equalise(self, values: Float[Array, " outcomes"], column: Column) -> tuple[Prediction, Number]:
        prediction, level = fill(values)
        return prediction, 1 + level

    def saving(self, prediction: Prediction, target: Prediction, outcome: Number) -> Partial:
        return Partial(jnp.multiply, self(prediction, outcome) - self(target, outcome))
