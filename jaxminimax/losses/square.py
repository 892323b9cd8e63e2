"""Square loss on real outcomes."""

from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput, Scalar
from jaxminimax.kernels.maxima import hard_maximum
from jaxminimax.losses.loss import Column, Loss, Number, PerExpert, Prediction, as_floats


@dataclass(frozen=True, eq=False, repr=False)
class Square(Loss):
    """(prediction − outcome)², for (N, T) real predictions and real outcomes. It rewards the mean.

    Args:
        low: the least outcome for which bounds hold, by default the table's least prediction.
        high: the greatest. An outcome outside the range is still scored truly.

    Example:
        >>> float(jm.losses.Square()(2.0, 5.0))
        9.0
    """

    low: Scalar | None = None
    high: Scalar | None = None
    linearised: ClassVar[bool] = False
    tight: ClassVar[bool] = True

    def __post_init__(self) -> None:
        ends = {"low": self.low, "high": self.high}
        self._set(**{name: checks.as_number(name, end) for name, end in ends.items() if end is not None})
        if isinstance(self.low, float) and isinstance(self.high, float) and self.low >= self.high:
            raise ValueError(f"low is {self.low:g} and high is {self.high:g}: give a low that is below high.")

    def __call__(self, prediction: ArrayInput, outcome: ArrayInput) -> Float[Array, "..."]:
        prediction, outcome = as_floats(prediction, outcome)
        return (prediction - outcome) ** 2

    def regrets(self, prediction: Prediction, column: Column, outcome: Number) -> PerExpert:
        return (prediction - column) * ((prediction - outcome) + (column - outcome))

    @property
    def mixability(self) -> Scalar | None:
        if self.low is None or self.high is None:
            return None
        return 2 / jnp.maximum((self.high - self.low) ** 2, 1e-30)

    def branches(self, column: Column) -> Float[Array, "2 experts"]:
        # Regret is convex in the outcome, so the adversary takes an end. Losses are relative to the first expert's.
        return jnp.stack([-self.regrets(column[0], column, end) for end in self.extremes(column[0], column[0])])

    def equalise(self, values: Float[Array, " 2"], column: Column) -> tuple[Prediction, Number]:
        low, high = self.extremes(column[0], column[0])
        width = jnp.where(high > low, high - low, 1)
        prediction = jnp.clip(column[0] + (values[1] - values[0]) / (2 * width), low, high)
        totals = jnp.stack([self.regrets(prediction, column[:1], end)[0] for end in (low, high)]) + values
        return prediction, hard_maximum(totals, 0)
