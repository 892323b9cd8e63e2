"""Log loss on the chances of classes."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, Float

from jaxminimax._checks import ArrayInput
from jaxminimax.kernels.estimates import clip_rounding
from jaxminimax.kernels.maxima import hard_maximum
from jaxminimax.losses.categorical import Categorical
from jaxminimax.losses.loss import Column, Number, PerExpert, Prediction

# What a forecaster charges an expert for a chance of 0. Its weight exp(−charge) is 0 in any precision.
_RULED_OUT = 1024.0


@dataclass(frozen=True, eq=False, repr=False)
class Log(Categorical):
    """−ln of the chance given to the outcome, for (N, T) chances of a 1 or (N, T, K) chances of classes.

    An expert who gives the outcome no chance has an infinite loss. Built-in forecasters never predict exactly 0.

    Example:
        >>> round(float(jm.losses.Log()([0.25, 0.5, 0.25], 1)), 4)
        0.6931
    """

    exp_concavity: ClassVar[float | None] = 1.0

    def __call__(self, prediction: ArrayInput, outcome: ArrayInput) -> Float[Array, "..."]:
        return _surprise(self.chance_of(prediction, outcome), jnp.inf)

    def tidy(self, prediction: Prediction) -> Prediction:
        limits = jnp.finfo(prediction.dtype)
        if not self.shape:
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

    @property
    def mixability(self) -> float:
        return 1.0

    def branches(self, column: Column) -> Float[Array, "outcomes experts"]:
        return _surprise(self.by_outcome(column), _RULED_OUT)

    def equalise(self, values: Float[Array, " outcomes"], column: Column) -> tuple[Prediction, Number]:
        chances = jax.nn.softmax(values)
        return self.tidy(chances if self.shape else chances[1]), jax.nn.logsumexp(values)

    def strain(self, prediction: Prediction, target: Prediction) -> Number:
        own, wanted = self.by_outcome(prediction), self.by_outcome(target)
        falls = wanted < own
        return hard_maximum(jnp.where(falls, own - wanted, 0) / jnp.where(falls, own, 1), 0)

    def allowance(self, risk: Float[Array, "*block"]) -> Float[Array, "*block"]:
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
