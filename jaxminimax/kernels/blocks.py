"""Loops over a long game, a block of rounds at a time: little memory, few kernel launches, and no drift in float32."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxminimax.kernels import Flag, Index, Rounds, Scanned, Totals, indices, tracing
from jaxminimax.kernels.devices import by_platform

Carry = TypeVar("Carry")
Step = Callable[[Any, Rounds], Scanned]

BLOCK = 256
_ACCELERATOR_CELLS = 2**23
# Sums inside a block are plain float32 ones.
_LONGEST_BLOCK = 2**14
# An accelerator holds the totals after each of so many cells' worth of rounds.
_PIECE_CELLS = 2**24
_sharers = jax.make_user_context(1)


def matmul(left: Array, right: Array) -> Array:
    """A product at full precision. A GPU's default, TF32, keeps only three digits."""
    return jnp.matmul(left, right, precision=lax.Precision.HIGHEST)


@jax.custom_batching.custom_vmap
def any_in_batch(flag: Flag) -> Flag:
    """The flag, or under `vmap` whether any is set. A `cond` on this stays a branch, and does not run both sides."""
    return flag


@any_in_batch.def_vmap
def _any_in_batch(size: int, batched: list[bool], flags: Array) -> tuple[Array, bool]:
    return any_in_batch(flags.any()), False


def take(values: Array, rounds: Rounds) -> Array:
    """The entries for consecutive `rounds`, along the last axis."""
    return lax.dynamic_slice_in_dim(values, rounds[0], len(rounds), axis=-1)


def rows_of(table: Array, rounds: Rounds) -> Array:
    """A table's columns for consecutive rounds, as rows."""

    def stored(values: Array) -> Array:
        # XLA on a CPU would stride through the whole table again for each use. It cannot fuse across a branch.
        return tracing.cond(rounds[0] >= 0, lambda own: own, jnp.zeros_like, values)

    block = lax.dynamic_slice_in_dim(table, rounds[0], len(rounds), axis=1)
    if len(rounds) in (1, table.shape[1]):
        return block.swapaxes(0, 1)
    return by_platform(cpu=lambda: stored(stored(block).swapaxes(0, 1)), accelerator=lambda: block.swapaxes(0, 1))


def scan_blocks(
    step: Step,
    carry: Carry,
    rounds: int,
    block: int = BLOCK,
) -> tuple[Carry, Any]:
    """Scan `step(carry, consecutive rounds)` over a game, and join its outputs along their first axis.

    A gradient keeps only the carry between blocks, and recomputes the rest.
    """
    step = jax.checkpoint(step, prevent_cse=False)
    if rounds <= 2 * block:
        return step(carry, indices(rounds))
    # A size that divides the game spares compiling `step` again for a last, shorter block.
    size = next((size for size in range(block, block // 4, -1) if rounds % size == 0), block)
    whole = rounds - rounds % size
    offsets = indices(size)
    starts = jnp.arange(0, whole, size, dtype=jnp.int32)
    carry, outputs = tracing.scan(lambda carry, start: step(carry, start + offsets), carry, starts)
    outputs = jax.tree.map(lambda leaf: leaf.reshape(whole, *leaf.shape[2:]), outputs)
    if whole == rounds:
        return carry, outputs
    carry, rest = step(carry, jnp.arange(whole, rounds, dtype=jnp.int32))
    return carry, jax.tree.map(lambda *parts: jnp.concatenate(parts), outputs, rest)


def shared_by(count: int) -> contextlib.AbstractContextManager[None]:
    """Within this context, an accelerator's blocks leave room for that many games under `vmap`."""
    return _sharers(count)


def accelerator_block(width: int) -> int:
    """The number of rounds that an accelerator takes at once, if the arrays of a round have `width` cells."""
    return max(min(_ACCELERATOR_CELLS // (width * _sharers.value), _LONGEST_BLOCK), 16)


def scan_game(
    step: Step,
    carry: Carry,
    rounds: int,
    width: int,
    block: int = BLOCK,
) -> tuple[Carry, Any]:
    """`scan_blocks`, in blocks that fit a CPU's cache or fill an accelerator. A round's arrays have `width` cells."""
    wide = accelerator_block(width)
    if rounds <= 2 * min(block, wide):
        return scan_blocks(step, carry, rounds, block)
    return by_platform(
        cpu=lambda: scan_blocks(step, carry, rounds, block), accelerator=lambda: scan_blocks(step, carry, rounds, wide)
    )


def map_wide(function: Callable[[Any], Any], inputs: Any, width: int) -> Any:
    """`lax.map` over items of `width` cells each, of which an accelerator takes as many at once as fit its memory."""
    most = 2 * _ACCELERATOR_CELLS // width
    if most < 2:
        return lax.map(function, inputs)
    return by_platform(
        cpu=lambda: lax.map(function, inputs), accelerator=lambda: lax.map(function, inputs, batch_size=most)
    )


def sums_before(values: Carry) -> Carry:
    """Entry t of each array is the sum of its entries before t. No later one affects it, even by rounding."""
    zeros = jax.tree.map(lambda leaf: jnp.zeros_like(leaf[0]), values)

    def shifted(zero: Array, leaf: Array) -> Array:
        return jnp.cumsum(jnp.concatenate([zero[None], leaf[:-1]]), axis=0)

    return by_platform(
        cpu=lambda: tracing.scan(lambda total, value: (jax.tree.map(jnp.add, total, value), total), zeros, values)[1],
        accelerator=lambda: jax.tree.map(shifted, zeros, values),
    )


def add_exactly(total: Array, residue: Array, term: Array) -> tuple[Array, Array]:
    """Add to a sum held as `total + residue`, where the residue keeps what rounding would lose."""
    term = term + residue
    rounded = total + term
    absorbed = rounded - total
    return rounded, lax.stop_gradient((total - (rounded - absorbed)) + (term - absorbed))


def empty_ring(like: Any, size: int) -> Any:
    """Room for `size` entries shaped like this pytree, stacked along a first axis."""
    return jax.tree.map(lambda leaf: jnp.zeros((size, *leaf.shape), leaf.dtype), like)


def entry(ring: Any, slot: Index | int) -> Any:
    return jax.tree.map(lambda leaf: leaf[slot], ring)


def with_entry(ring: Any, slot: Index | int, new: Any) -> Any:
    return jax.tree.map(lambda leaf, value: leaf.at[slot].set(value), ring, new)


def _in_pieces(step: Callable[[Totals, Any], tuple[Totals, Any]], totals: Totals, inputs: Any) -> tuple[Totals, Any]:
    """Scan over pieces of as many rounds as fit the memory."""
    rounds, size = len(jax.tree.leaves(inputs)[0]), max(_PIECE_CELLS // totals.size, 1)

    def piece(totals: Totals, some: Rounds) -> tuple[Totals, Any]:
        cut = functools.partial(lax.dynamic_slice_in_dim, slice_size=len(some), allow_negative_indices=False)
        return step(totals, jax.tree.map(lambda leaf: cut(leaf, some[0]), inputs))

    return scan_blocks(piece, totals, rounds, size)


def add_up(move: Callable[..., Totals], totals: Totals, inputs: tuple[Any, ...]) -> Totals:
    """The totals plus `move(*inputs)` for every round."""
    return by_platform(
        cpu=lambda: tracing.scan(lambda sums, now: (sums + move(*now), None), totals, inputs),
        accelerator=lambda: _in_pieces(lambda sums, some: (sums + jax.vmap(move)(*some).sum(0), None), totals, inputs),
    )[0]


def take_away(
    move: Callable[..., Totals], read: Callable[..., Any], totals: Totals, inputs: tuple[Any, ...], extras: Any
) -> tuple[Totals, Any]:
    """Take `move(*inputs)` off the totals for each round, and stack `read(what is left, extras, *inputs)`."""

    def one(totals: Totals, now: tuple[Any, Any]) -> Scanned:
        totals = totals - move(*now[0])
        return totals, read(totals, now[1], *now[0])

    def many(totals: Totals, some: tuple[Any, Any]) -> Scanned:
        left = totals[None] - jnp.cumsum(jax.vmap(move)(*some[0]), axis=0)
        return left[-1], jax.vmap(read)(left, some[1], *some[0])

    return by_platform(
        cpu=lambda: tracing.scan(one, totals, (inputs, extras)),
        accelerator=lambda: _in_pieces(many, totals, (inputs, extras)),
    )
