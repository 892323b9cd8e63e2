"""Means, medians and their standard errors, over playouts on the last axis."""

import math
from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxminimax._pytrees import brief, frame

if TYPE_CHECKING:
    import pandas


class Estimate(NamedTuple):
    """A Monte Carlo mean and its standard error, which is 0 for an exact result."""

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


def _select(keys: Int[Array, "... playouts"], rank: int, bits: int) -> Int[Array, "..."]:
    """The key with `rank` others before it, found a bit at a time. On a CPU that beats a sort."""

    def step(found: Array, bit: Array) -> tuple[Array, None]:
        below = (keys < (found | bit)[..., None]).sum(axis=-1, dtype=jnp.int32)
        return jnp.where(below <= rank, found | bit, found), None

    places = 1 << jnp.arange(bits - 1, -1, -1, dtype=keys.dtype)
    return lax.scan(step, jnp.zeros(keys.shape[:-1], keys.dtype), places)[0]


def median(samples: Float[Array, "... playouts"]) -> Float[Array, "..."]:
    """The midpoint of the two middle values, for samples in [0, 1]."""
    count, width = samples.shape[-1], 8 * samples.dtype.itemsize
    frozen = jnp.abs(lax.stop_gradient(samples))
    # Floats in [0, 1] sort as their bits do, and the top two bits are clear.
    found = _select(lax.bitcast_convert_type(frozen, jnp.dtype(f"int{width}")), (count - 1) // 2, width - 2)
    lower = lax.bitcast_convert_type(found, samples.dtype)[..., None]
    repeats = (frozen <= lower).sum(axis=-1, keepdims=True) > count // 2
    upper = jnp.where(repeats, lower, jnp.where(frozen > lower, frozen, 1).min(axis=-1, keepdims=True))

    def carrying_gradient(middle: Array) -> Array:
        return middle[..., 0] + jnp.mean(samples - lax.stop_gradient(samples), axis=-1, where=frozen == middle)

    return (carrying_gradient(lower) + carrying_gradient(upper)) / 2


def median_stderr(samples: Float[Array, "... playouts"], middle: Array, spread: Array) -> Float[Array, "..."]:
    """Half the reach of the median's 95% interval, which spans the ranks M/2 ± √M whatever the distribution."""
    count, bits = samples.shape[-1], 10
    if count == 1:
        return jnp.full_like(spread, jnp.inf)
    samples, middle = lax.stop_gradient((samples, middle))
    least = samples.min(axis=-1)
    unit = (samples.max(axis=-1) - least) / (2**bits - 1)
    keys = jnp.round((samples - least[..., None]) / jnp.where(unit > 0, unit, 1)[..., None]).astype(jnp.int32)
    rank = max(round((count - 1) / 2 - math.sqrt(count)), 0)
    low, high = (least + unit * _select(keys, end, bits).astype(unit.dtype) for end in (rank, count - 1 - rank))
    return jnp.maximum(jnp.sqrt(((middle - low) ** 2 + (high - middle) ** 2) / 2) / 2, spread / count)


def median_and_penalty(
    differences: Float[Array, "... playouts"], *, exact: bool, spread: Array | float = 0.0
) -> tuple[Float[Array, "..."], Estimate]:
    """The best prediction for a round that stays hidden, and what hiding it adds to the value."""
    middle = median(differences)
    return middle, average(jnp.abs(differences - middle[..., None]), exact=exact, spread=spread)
