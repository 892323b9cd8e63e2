"""The dynamic programme for sequences of experts with few switches.

Entry (j, n) of a `Table` is the best total of some rounds with at most j switches, if the next round is expert n's.
The rule is the same forwards and backwards, and h is the best sum of a table from each side.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxminimax.kernels import tracing
from jaxminimax.kernels.maxima import hard_maximum

Table = Float[Array, "levels experts playouts"]
Past = Float[Array, "levels experts"]
Gains = Float[Array, "rounds experts"]

# A CPU is twice as fast on a few small arrays as on one that holds every level.
_PARTS = 8


def _larger(one: Array, other: Array) -> Array:
    return jnp.where(other > one, other, one)


def forward(past: Past, gains: Float[Array, " experts"]) -> tuple[Past, Float[Array, ""]]:
    """The past's table after one more round, held relative to its best so that it does not drift; and that best."""
    totals = past + gains[None]
    tops = hard_maximum(totals, 1)
    lead = lax.stop_gradient(tops[-1])
    return _larger(totals, jnp.append(-jnp.inf, tops[:-1])[:, None]) - lead, lead


def _parts(levels: Array) -> list[Array]:
    return jnp.array_split(levels, min(len(levels), _PARTS))


def extended(
    table: Table,
    gains: Gains,
    weights: Float[Array, "rounds playouts"],
    read: Callable[..., Any] | None = None,
    *extras: Array,
) -> tuple[Table, Any]:
    """The table after these rounds, and `read(its parts, the round's gains, *its extras)` before each, stacked."""

    def switched(totals: list[Array], tops: list[Array]) -> list[Array]:
        # Switching at the start of the next round, and not at the end of this one, lets XLA update in place.
        below = jnp.concatenate([jnp.full_like(tops[0][:1], -jnp.inf), *tops])[:-1]
        rivals = _parts(below) if len(totals) < len(table) else [below[:1], *tops[:-1]]
        return [_larger(part, rival[:, None]) for part, rival in zip(totals, rivals, strict=True)]

    def step(carry: tuple[list[Array], list[Array]], now: tuple[Array, ...]) -> tuple[Any, Any]:
        (gain, weight, *others), parts = now, switched(*carry)
        totals = [part + gain[None, :, None] * weight[None, None] for part in parts]
        return (totals, [hard_maximum(part, 1) for part in totals]), read and read(parts, gain, *others)

    parts = _parts(table)
    carry, reads = tracing.scan(step, (parts, [hard_maximum(part, 1) for part in parts]), (gains, weights, *extras))
    return jnp.concatenate(switched(*carry)), reads


def meet(later: list[Array], gains: Array, past: Past, jumps: Float[Array, " jumps"]) -> Float[Array, "jumps playouts"]:
    """Each playout's best total, with each jump as the weight of the round between the past and the later rounds."""
    spare = _parts(past[::-1]) if len(later) > 1 else [past[::-1]]
    sums = [hard_maximum(part + rest[:, :, None], 0) for part, rest in zip(later, spare, strict=True)]
    through = functools.reduce(_larger, sums)
    return jnp.stack([hard_maximum(through + jump * gains[:, None], 0) for jump in jumps])


@jax.jit
def best_total(empty: Past, gains: Gains) -> Float[Array, ""]:
    """The greatest sum of gains along any sequence. `empty` is a table of zeros."""
    table, leads = tracing.scan(forward, empty, gains)
    # The last term keeps a NaN, which a maximum may drop.
    return leads.sum() + hard_maximum(table[-1], 0) + 0 * gains.sum()


@jax.jit
def best_path(empty: Past, gains: Gains) -> Int[Array, " rounds"]:
    """The experts of a sequence that attains `best_total` with the fewest switches."""

    def onwards(past: Past, column: Array) -> tuple[Past, tuple[Array, Array]]:
        totals = past + column[None]
        beaten = jnp.pad(totals[:-1].max(axis=1, keepdims=True) > totals[1:], ((1, 0), (0, 0)))
        return forward(past, column)[0], (beaten, lax.argmax(totals, 1, jnp.int32))

    def backwards(at: tuple[Array, Array], now: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
        (level, expert), (beaten, leaders) = at, now
        switched = beaten[level, expert]
        level, expert = jnp.where(switched, level - 1, level), jnp.where(switched, leaders[level - 1], expert)
        return (level, expert), expert

    table, trail = tracing.scan(onwards, empty, gains)
    # The table is relative to its best, so this is the first level that rounding cannot tell from that.
    level = lax.argmax(table.max(axis=1) >= -16 * jnp.finfo(gains.dtype).eps * len(gains) ** 0.5, 0, jnp.int32)
    return tracing.scan(backwards, (level, trail[1][-1, level]), trail, reverse=True)[1]
