"""Brier loss: square loss on the chances of classes."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, Float

from jaxminimax._checks import ArrayInput
from jaxminimax.kernels.estimates import clip_rounding
from jaxminimax.losses.categorical import Categorical, fill
from jaxminimax.losses.loss import Column, Number, Prediction, as_floats


@dataclass(frozen=True, eq=False, repr=False)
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
        return 1.0 if self.shape else 2.0

    def branches(self, column: Column) -> Float[Array, "outcomes experts"]:
        if not self.shape:
            return jnp.stack([column, 1 - column]) ** 2
        return (column**2).sum(axis=1)[None] - 2 * column.T + 1

    def equalise(self, values: Float[Array, " outcomes"], column: Column) -> tuple[Prediction, Number]:
        if not self.shape:
            prediction = clip_rounding((1 + values[1] - values[0]) / 2, 0, 1)
            return prediction, prediction**2 + values[0]
        prediction, level = fill(values / 2)
        return prediction, (prediction**2).sum() + 1 + 2 * level

    def saving(self, prediction: Prediction, target: Prediction, outcome: Number) -> Partial:
        curvature = ((target - prediction) ** 2).sum()
        return Partial(_parabola, self(prediction, outcome) - self(target, outcome), curvature)


def _parabola(at_target: Number, curvature: Number, share: Number) -> Number:
    return share * (at_target + (1 - share) * curvature)
