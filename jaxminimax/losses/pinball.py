"""Losses with two straight pieces. Their slopes are bounded, so outcomes need no range."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput, Scalar
from jaxminimax.losses.loss import Column, Loss, Number, PerExpert, Prediction, as_floats


class Piecewise(Loss):
    """A subclass gives `prices`: what a unit too high costs, and a unit too low."""

    tight: ClassVar[bool] = True

    def prices(self, dtype: Any) -> tuple[Number, Number]:
        """A and B."""
        raise NotImplementedError

    def __call__(self, prediction: ArrayInput, outcome: ArrayInput) -> Float[Array, "..."]:
        prediction, outcome = as_floats(prediction, outcome)
        over, under = self.prices(prediction.dtype)
        return jnp.maximum(over * (prediction - outcome), under * (outcome - prediction))

    def for_table(self, table: Any) -> Self:
        return self

    def slopes(self, column: Column) -> tuple[Number, Number]:
        return self.prices(column.dtype)

    def gradient(self, prediction: Prediction, outcome: Number) -> Prediction:
        over, under = self.prices(prediction.dtype)
        return jnp.where(prediction > outcome, over, jnp.where(prediction < outcome, -under, 0))

    def extremes(self, low: Number, high: Number) -> Float[Array, " 2"]:
        return jnp.stack([low, high])

    def charges(self, column: Column, outcome: Number) -> PerExpert:
        # Beyond the experts an outcome costs them all alike, and a huge one would drown their differences.
        return self.of_experts(column, jnp.clip(outcome, column.min(), column.max()))

    def regrets(self, prediction: Prediction, column: Column, outcome: Number) -> PerExpert:
        over, under = self.prices(prediction.dtype)
        between = self(prediction, outcome) - self(column, outcome)
        above, below = outcome >= jnp.maximum(prediction, column), outcome <= jnp.minimum(prediction, column)
        return jnp.where(above, under * (column - prediction), jnp.where(below, over * (prediction - column), between))


@dataclass(frozen=True, eq=False, repr=False)
class Absolute(Piecewise):
    """|prediction − outcome|, for (N, T) real predictions and any real outcomes. It rewards the median.

    Example:
        >>> float(jm.losses.Absolute()(2.0, 5.0))
        3.0
    """

    def prices(self, dtype: Any) -> tuple[Number, Number]:
        return jnp.ones((), dtype), jnp.ones((), dtype)


@dataclass(frozen=True, eq=False, repr=False)
class Pinball(Piecewise):
    """The loss that rewards a quantile, for (N, T) real predictions and any real outcomes.

    Args:
        level: the quantile, strictly between 0 and 1. A unit too low costs `level`, and a unit too high `1 − level`.

    Example:
        >>> float(jm.losses.Pinball(0.75)(2.0, 6.0))
        3.0
    """

    level: Scalar

    def __post_init__(self) -> None:
        level = checks.as_number("level", self.level)
        if isinstance(level, float) and not 0 < level < 1:
            raise ValueError(f"level is {level:g}: give a quantile strictly between 0 and 1, such as 0.9.")
        self._set(level=level)

    def is_sound(self) -> Bool[Array, ""]:
        return jnp.asarray((self.level > 0) & (self.level < 1))

    def prices(self, dtype: Any) -> tuple[Number, Number]:
        level = jnp.asarray(self.level, dtype)
        return 1 - level, level
