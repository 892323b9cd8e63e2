"""Maxima over experts, and means and medians over playouts with their standard errors."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxminimax._checks import Scalar
from jaxminimax._pytrees import brief, frame
from jaxminimax.kernels import Scanned, tracing
from jaxminimax.kernels.devices import by_platform


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def hard_maximum(values: Array, axis: int) -> Array:
    """The maximum, with the gradient of the first entry that attains it.

    JAX's own rule compares the entries with the maximum. XLA may compute them twice and round a multiply-add
    differently, so that none is equal and the gradient is NaN.
    """
    return values.max(axis=axis)


@hard_maximum.defjvp
def _hard_maximum_jvp(axis: int, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (values,), axis = primals, axis % primals[0].ndim
    winner = jnp.expand_dims(lax.argmax(values, axis, jnp.int32), axis)
    wins = lax.broadcasted_iota(jnp.int32, values.shape, axis) == winner
    return hard_maximum(values, axis), jnp.where(wins, tangents[0], 0).sum(axis=axis)


def larger(one: Array, other: Array) -> Array:
    """The greater of each pair. A CPU vectorises this better than `jnp.maximum`, but it may drop a NaN."""
    return jnp.where(other > one, other, one)


def maximum(values: Array, axis: int, temperature: Scalar | None) -> Array:
    """The maximum along an axis, or with a temperature τ the softer τ · log Σ exp(value / τ)."""
    if temperature is None:
        return hard_maximum(values, axis)
    scale = jnp.maximum(jnp.asarray(temperature, values.dtype), 1e-9)
    peak = lax.stop_gradient(values.max(axis=axis, keepdims=True))
    return peak.squeeze(axis) + scale * jnp.log(jnp.exp((values - peak) / scale).sum(axis=axis))


def best_expert(
    totals: Callable[[slice], Float[Array, "... some playouts"]], experts: int, temperature: Scalar | None = None
) -> Float[Array, "... playouts"]:
    """The maximum over experts of `totals(rows)`, which computes the totals of a slice of them.

    XLA on a CPU stores the whole input of a reduction. Comparing four quarters first, in the loop that
    computes them, stores a quarter of that and is nearly three times faster.
    """
    if temperature is not None:
        return maximum(totals(slice(None)), -2, temperature)

    def by_quarters() -> Array:
        rows = -(-experts // 4)
        starts = sorted({min(quarter * rows, experts - rows) for quarter in range(4)})
        quarters = (totals(slice(start, start + rows)) for start in starts)
        return hard_maximum(functools.reduce(lambda one, other: larger(other, one), quarters), -2)

    return by_platform(cpu=by_quarters, accelerator=lambda: hard_maximum(totals(slice(None)), -2))


_ROUGH_BITS = 10


def _select(keys: Int[Array, "... playouts"], rank: int, bits: int) -> Int[Array, "..."]:
    """The key with `rank` others before it, for keys under 2^bits. Sorting is slow on a CPU, which bisects the bits."""

    def step(found: Array, bit: Array) -> Scanned:
        below = (keys < (found | bit)[..., None]).sum(axis=-1, dtype=jnp.int32)
        return jnp.where(below <= rank, found | bit, found), None

    places = 1 << jnp.arange(bits - 1, -1, -1, dtype=keys.dtype)
    return by_platform(
        cpu=lambda: tracing.scan(step, jnp.zeros_like(keys[..., 0]), places)[0],
        accelerator=lambda: lax.sort(keys, is_stable=False)[..., rank],
    )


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


def roughly_ranked(samples: Float[Array, "... playouts"], *ranks: int) -> list[Float[Array, "..."]]:
    """The samples of these ranks, to a thousandth of the samples' range, and without a gradient."""
    samples = lax.stop_gradient(samples)
    least = samples.min(axis=-1)
    unit = (samples.max(axis=-1) - least) / (2**_ROUGH_BITS - 1)
    keys = jnp.round((samples - least[..., None]) / jnp.where(unit > 0, unit, 1)[..., None]).astype(jnp.int32)
    return [least + unit * _select(keys, rank, _ROUGH_BITS).astype(unit.dtype) for rank in ranks]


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
    return Estimate(value, jnp.zeros_like(value))


def negligible(size: float, like: Array) -> float:
    """Scale a size that counts as 0 in float32 to an array's precision, so that float64 serves any real unit."""
    return size**8 if like.dtype == jnp.float64 else size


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
