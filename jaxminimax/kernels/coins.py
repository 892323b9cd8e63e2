"""Random bits that depend on the key and the round alone, never on how rounds are grouped in blocks.

The Walsh–Hadamard transform sums M playouts of pairwise independent signs in O(T + M log M) per expert.
"""

import functools
import zlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt32

from jaxminimax.kernels import Rounds, Table
from jaxminimax.kernels.blocks import indices, matmul


def seeded(seed: int) -> PRNGKeyArray:
    """Return the key that a seed under 2^32 has under JAX's default settings, whatever its settings are."""
    return jax.random.wrap_key_data(jax.device_put(np.array([0, seed], np.uint32)), impl="threefry2x32")


def stream(key: PRNGKeyArray, name: str) -> PRNGKeyArray:
    """A key for one purpose, independent of the keys for all others."""
    # `words` reads a folded key as random bits, which is sound for Threefry.
    if jax.random.key_impl(key) != "threefry2x32":
        key = jax.random.wrap_key_data(jax.random.bits(key, (2,), jnp.uint32), impl="threefry2x32")
    return jax.random.fold_in(key, jnp.uint32(zlib.crc32(name.encode())))


def words(key: PRNGKeyArray, rounds: Int[Array, "*rounds"]) -> UInt32[Array, "*rounds 2"]:
    """Two uniform words for each round, from a `stream`."""
    keys = jax.vmap(lambda index: jax.random.fold_in(key, index))(rounds.ravel())
    return jax.random.key_data(keys).reshape(*rounds.shape, 2)


def signs_of(bits: Array, dtype: jnp.dtype) -> Float[Array, "..."]:
    """+1 where the lowest bit is clear, and −1 where it is set."""
    return 1 - 2 * (bits & 1).astype(jnp.int32).astype(dtype)


def fair_signs(key: PRNGKeyArray, rounds: Rounds, count: int, dtype: jnp.dtype) -> Float[Array, "block count"]:
    """`count` independent signs for each round, 32 from each random word."""

    def draw(index: Array) -> Array:
        return jax.random.bits(jax.random.fold_in(key, index), (-(-count // 32),), jnp.uint32)

    return unpacked(jax.vmap(draw)(rounds), count, dtype)


def unpacked(words: UInt32[Array, "block words"], count: int, dtype: jnp.dtype) -> Float[Array, "block count"]:
    """The first `count` bits of each row of words, as signs."""
    bits = words[:, :, None] >> jnp.arange(32, dtype=jnp.uint32)[None, None]
    return signs_of(bits, dtype).reshape(len(words), -1)[:, :count]


def succeeds(word: UInt32[Array, "..."], probability: Float[Array, "..."]) -> Bool[Array, "..."]:
    """A coin from the top 31 bits of a word. A float32 uniform could not draw chances under 2^−23."""
    return ((word >> 1).astype(jnp.int32).astype(probability.dtype) < probability * 2.0**31) | (probability >= 1)


def biased_signs(
    key: PRNGKeyArray, rounds: Int[Array, " block"], numbers: Int[Array, " count"], chances: Float[Array, " rounds"]
) -> Float[Array, "block count"]:
    """Draw the signs of the playouts with these numbers, each +1 with its round's chance."""
    # Each sign needs a word of its own, and Threefry for all of them would cost more than the sums that they enter.
    seeds = words(key, rounds)
    drawn = mixed(seeds[:, :1] + (seeds[:, 1:] | 1) * numbers.astype(jnp.uint32)[None])
    return jnp.where(succeeds(drawn, chances[rounds][:, None]), 1, -1).astype(chances.dtype)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def score_weights(chances: Array, key: PRNGKeyArray, count: int) -> Float[Array, " playouts"]:
    """Return ones, with the slope of each playout's log likelihood. A sampled sign has no slope of its own."""
    return jnp.ones(count, chances.dtype)


@score_weights.defjvp
def _scores(count: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    chances, key = primals
    signs = biased_signs(key, indices(len(chances)), indices(count), chances)
    # Taking off the other playouts' mean keeps the estimate unbiased, and lowers its variance.
    scores = matmul(tangents[0] / (2 * chances * (1 - chances)), signs - signs.mean(axis=1, keepdims=True))
    return score_weights(chances, key, count), scores * count / max(count - 1, 1)


def mixed(words: UInt32[Array, "..."]) -> UInt32[Array, "..."]:
    """A cheap bijection that makes related words look unrelated, for where Threefry would cost more than the game."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):  # the constants of MurmurHash3's finaliser
        words = (words ^ (words >> shift)) * jnp.uint32(factor)
    return words ^ (words >> 16)


# Five butterfly stages as one 32 × 32 product: XLA runs that several times faster than the butterflies.
_STAGE_BITS = 5


def walsh_hadamard(values: Float[Array, "size width"]) -> Float[Array, "size width"]:
    """Row j of the result is the sum over k of (−1)^popcount(j & k) · values[k]. `size` is a power of two."""
    size, width = values.shape
    bits = size.bit_length() - 1
    for stages_left in range(-(-bits // _STAGE_BITS), 0, -1):
        stage = -(-bits // stages_left)
        bits -= stage
        index = np.arange(2**stage)
        matrix = jnp.asarray((-1.0) ** np.bitwise_count(index[:, None] & index), values.dtype)
        # Transform the top bits of the flat index and put them last. The product does the transposing, with no copy.
        values = matmul(values.reshape(len(index), -1).T, matrix)
    return values.reshape(width, size).T


def bucket_totals(gains: Table, buckets: Int[Array, " rounds"], size: int) -> Float[Array, "experts size"]:
    """Column j is the sum over rounds u of (−1)^popcount(j & buckets[u]) · gains[:, u]."""
    sums = jnp.zeros((size, len(gains)), gains.dtype).at[buckets].add(gains.T, mode="promise_in_bounds")
    return walsh_hadamard(sums).T
