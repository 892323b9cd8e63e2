"""The loss of the binary game, which a bare array of experts stands for."""

from dataclasses import dataclass
from typing import Any, Self

import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, Float

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput
from jaxminimax.kernels.estimates import clip_rounding
from jaxminimax.losses.categorical import Categorical
from jaxminimax.losses.loss import Column, Number, PerExpert, Prediction, as_floats


@dataclass(frozen=True, eq=False, repr=False)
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
