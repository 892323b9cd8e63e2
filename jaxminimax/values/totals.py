"""The best expert's total on each playout. Every quantity is a reduction of these."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Float

from jaxminimax._checks import Scalar, nan_unless
from jaxminimax.kernels import tracing
from jaxminimax.kernels.devices import by_platform
from jaxminimax.kernels.maxima import maximum
from jaxminimax.values.playouts import Key, Playouts

# Below any total, yet finite, so that gradients stay finite too.
_LOWEST = -1e18
_ACCELERATOR_CELLS = 2**26
# A CPU is slow to reduce over so few experts, so each keeps a running maximum of its own until the last group.
_NARROW_GROUP = 16


def best_totals(
    experts: Float[Array, "experts rounds"],
    offsets: Float[Array, "cases experts"],
    weights: Float[Array, " rounds"],
    playouts: Playouts,
    key: Key,
    temperature: Scalar | None = None,
    mesh: Mesh | None = None,
) -> Float[Array, "cases playouts"]:
    """max_f (offsets[k, f] + Σ_u ε_u · weights_u · (F[f, u] − m_u)) for each case k and playout ε.

    m_u is the experts' mean, or 1/2 for `Given` playouts. A bad prediction gives NaN.
    """
    playouts = playouts.on_table(experts, weights)
    count, rounds = experts.shape
    in_groups = functools.partial(_in_groups, experts, offsets, weights, playouts, key, temperature, mesh)
    on_cpu = min(playouts.cpu_group(rounds), count)
    elsewhere = min(max(_ACCELERATOR_CELLS // max(rounds, playouts.size), 1), count)
    if on_cpu == elsewhere:
        return in_groups(on_cpu)
    return by_platform(cpu=lambda: in_groups(on_cpu), accelerator=lambda: in_groups(elsewhere))


def _in_groups(
    experts: Array,
    offsets: Array,
    weights: Array,
    playouts: Playouts,
    key: Key,
    temperature: Scalar | None,
    mesh: Mesh | None,
    group: int,
) -> Array:
    """A tile is one batch of playouts for one group of experts. Tiles bound the memory and spread over devices."""
    groups, centred = -(-len(experts) // group), playouts.centred
    sides = (1, -1) if playouts.mirrored else (1,)
    narrow = temperature is None and groups > 1 and group * len(offsets) <= _NARROW_GROUP

    def run(batches: Array, numbers: Array, inputs: tuple[Any, ...]) -> tuple[Array, Array]:
        """The best total and the sum of totals over the groups with these numbers, for each of the batches."""
        experts, offsets, weights, playouts, key, temperature = inputs
        # Any centre serves until the mean is known. The first expert leaves exact zeros where all agree.
        centres = lax.stop_gradient(experts[0]) if centred else jnp.full_like(weights, 0.5)

        def tile(batch: Array, carry: tuple[list[Array], Array], number: Array) -> tuple[Any, None]:
            # The last group overlaps the one before it, and a device may have a group to spare.
            first = jnp.minimum(number * group, len(experts) - group)
            new = first + jnp.arange(group, dtype=jnp.int32) >= number * group
            totals = playouts.totals(key, batch, lax.dynamic_slice_in_dim(experts, first, group), centres, weights)
            shifts = jnp.where(new[None], lax.dynamic_slice_in_dim(offsets, first, group, axis=1), _LOWEST)
            tops = [side * totals[None] + shifts[:, :, None] for side in sides]
            added = jnp.where(new[:, None], totals, 0)
            if not narrow:
                tops, added = [maximum(top, 1, temperature) for top in tops], added.sum(axis=0)
            return (list(map(higher, carry[0], tops)), carry[1] + added), None

        def higher(best: Array, top: Array) -> Array:
            if temperature is None:
                return jnp.where(top > best, top, best)
            return maximum(jnp.stack([best, top]), 0, temperature)

        def one_batch(batch: Array) -> tuple[Array, Array]:
            shape = (len(offsets), group, playouts.size) if narrow else (len(offsets), playouts.size)
            lowest = jnp.full(shape, _LOWEST, experts.dtype)
            start = ([lowest] * len(sides), jnp.zeros_like(lowest[0]))
            best, sums = tracing.scan(functools.partial(tile, batch), start, numbers)[0]
            return (maximum(jnp.stack(best), -2, None), sums.sum(axis=0)) if narrow else (jnp.stack(best), sums)

        if len(batches) == 1:
            best, sums = one_batch(batches[0])
            return best[None], sums[None]
        return lax.map(jax.checkpoint(one_batch), batches)

    batches, numbers = jnp.arange(playouts.batches, dtype=jnp.int32), jnp.arange(groups, dtype=jnp.int32)
    inputs = (experts, offsets, weights, playouts, key, temperature)
    if mesh is None:
        best, sums = run(batches, numbers, inputs)
    else:
        axes = mesh.axis_names

        def own(count: int) -> Array:
            share = -(-count // mesh.size)
            return lax.axis_index(axes) * share + jnp.arange(share, dtype=jnp.int32)

        def on_device(batches: Array, numbers: Array, inputs: tuple[Any, ...]) -> tuple[Array, ...]:
            if len(batches) >= min(groups, mesh.size):
                parts = run(own(len(batches)), numbers, inputs)
                return tuple(lax.all_gather(part, axes, tiled=True)[: len(batches)] for part in parts)
            best, sums = run(batches, own(groups), inputs)
            return maximum(lax.all_gather(best, axes), 0, inputs[-1]), lax.psum(sums, axes)

        # Under `portable` the mesh in force is this one with its axes made automatic.
        in_force = jax.sharding.get_abstract_mesh()
        where = in_force if in_force.shape == mesh.shape else mesh
        spread = jax.shard_map(
            on_device, mesh=where, in_specs=PartitionSpec(), out_specs=PartitionSpec(), check_vma=False
        )
        best, sums = spread(batches, numbers, inputs)
    if centred:
        best = best - jnp.stack([side * sums for side in sides], axis=1)[:, :, None] / len(experts)
    best = best.transpose(2, 1, 0, 3).reshape(len(offsets), -1)[:, : playouts.count]
    # A maximum may drop a NaN, but a sum keeps it.
    return nan_unless(~jnp.isnan(sums).any(), best)
