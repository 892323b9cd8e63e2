"""Means, medians and their standard errors, over playouts on the last axis."""

import math
from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxminimax._pytrees import brief, frame
from jaxminimax.kernels.medians import median, roughly_ranked

if TYPE_CHECKING:
    import pandas


class Estimate(NamedTuple):
    """A Monte Carlo mean and its standard error, which is 0 for an exact result.

    Attributes:
        mean: the estimate.
        stderr: of the same shape. It is infinite after one playout.

    Example:
        >>> mean, stderr = jm.game_value([[0, 0, 0], [1, 1, 1]])
        >>> float(mean), float(stderr)
        (0.75, 0.0)
    """

    mean: Float[Array, "..."]
    stderr: Float[Array, "..."]

    def __repr__(self) -> str:
        return f"Estimate(mean={brief(self.mean)}, stderr={brief(self.stderr)})"

    def to_frame(self) -> "pandas.DataFrame":
        """A data frame with the columns `mean` and `stderr`."""
        return frame(self)


def certain(value: Array) -> Estimate:
    """An estimate without sampling error."""
    return Estimate(value, jnp.zeros_like(value))


def safe_sqrt(values: Array) -> Array:
    """A square root whose gradient at 0 is 0."""
    return jnp.where(values <= 0, 0, jnp.sqrt(jnp.where(values <= 0, 1, values)))


def clip_rounding(values: Array, low: Array | float, high: Array | float) -> Array:
    """Clip values that only rounding can have pushed outside their range, and leave their gradient alone."""
    return lax.stop_gradient(jnp.clip(values, low, high)) + (values - lax.stop_gradient(values))


def average(samples: Float[Array, "... playouts"], *, exact: bool, spread: Array | float = 0.0) -> Estimate:
    """The mean of pairwise independent samples. One sample has an infinite standard error.

    M samples cannot see an event rarer than 1/M, so the standard error is at least `spread` / M, where
    `spread` is how far such an event could move a sample.
    """
    count = samples.shape[-1]
    mean = samples.mean(axis=-1)
    if exact:
        return certain(mean)
    if count == 1:
        return Estimate(mean, jnp.full_like(mean, jnp.inf))
    stderr = safe_sqrt(((samples - mean[..., None]) ** 2).sum(axis=-1) / (count * (count - 1.0)))
    return Estimate(mean, jnp.maximum(stderr, spread / count))


def median_stderr(samples: Float[Array, "... playouts"], middle: Array, spread: Array) -> Float[Array, "..."]:
    """Half the reach of the median's 95% interval, which spans the ranks M/2 ± √M whatever the distribution."""
    count, middle = samples.shape[-1], lax.stop_gradient(middle)
    if count == 1:
        return jnp.full_like(spread, jnp.inf)
    rank = max(round((count - 1) / 2 - math.sqrt(count)), 0)
    low, high = roughly_ranked(samples, rank, count - 1 - rank)
    return jnp.maximum(jnp.sqrt(((middle - low) ** 2 + (high - middle) ** 2) / 2) / 2, spread / count)


def median_and_penalty(
    differences: Float[Array, "... playouts"], *, exact: bool, spread: Array | float = 0.0
) -> tuple[Float[Array, "..."], Estimate]:
    """The best prediction for a round that stays hidden, and what hiding it adds to the value."""
    middle = median(differences)
    return middle, average(jnp.abs(differences - middle[..., None]), exact=exact, spread=spread)
