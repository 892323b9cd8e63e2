"""The best expert's total on each playout, for a table or a class. Every quantity is a reduction of these.

A whole game shares one set of playouts, whose totals `sweep_game` follows from round to round.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxminimax._checks import Scalar, in_unit_interval, nan_unless
from jaxminimax.classes.oracle import Draws, Oracle
from jaxminimax.kernels import (
    Index,
    PerExpert,
    PerRound,
    Rounds,
    Scanned,
    Table,
    Totals,
    coins,
    indices,
    sweeps,
    tracing,
)
from jaxminimax.kernels.blocks import matmul, scan_game, take
from jaxminimax.kernels.devices import by_platform
from jaxminimax.kernels.reductions import clip_rounding, larger, maximum
from jaxminimax.kernels.sweeps import Lead, PerPlayout
from jaxminimax.values.playouts import Key, Playouts, check_shared

# Below any total, yet finite, so that gradients stay finite too.
_LOWEST = -1e18
_ACCELERATOR_CELLS = 2**26


def best_totals(
    experts: Table,
    offsets: Float[Array, "cases experts"],
    weights: PerRound,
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
    in_groups = functools.partial(_in_groups, experts, offsets, weights, playouts, key, temperature, mesh=mesh)
    on_cpu = min(playouts.cpu_group(rounds), count)
    elsewhere = min(max(_ACCELERATOR_CELLS // max(rounds, playouts.size), 1), count)
    if on_cpu == elsewhere:
        return in_groups(group=on_cpu)
    return by_platform(cpu=lambda: in_groups(group=on_cpu), accelerator=lambda: in_groups(group=elsewhere))


def _in_groups(
    experts: Table, offsets: Array, weights: Array, playouts: Playouts, *options: Any, mesh: Mesh | None, group: int
) -> Array:
    """A tile is one batch of playouts for one group of experts. Tiles bound the memory and spread over devices."""
    groups, sides = -(-len(experts) // group), (1, -1) if playouts.mirrored else (1,)

    def run(batches: Array, numbers: Array, inputs: tuple[Any, ...]) -> tuple[Array, Array]:
        """The best total and the sum of totals over the groups with these numbers, for each of the batches."""
        experts, offsets, weights, playouts, key, temperature = inputs
        # Any centre serves until the mean is known. The first expert leaves exact zeros where all agree.
        centres = lax.stop_gradient(experts[0]) if playouts.centred else jnp.full_like(weights, 0.5)

        def tile(batch: Array, carry: tuple[Array, Array], number: Array) -> Scanned:
            # The last group overlaps the one before it, and a device may have a group to spare.
            first = jnp.minimum(number * group, len(experts) - group)
            new = first + indices(group) >= number * group
            totals = playouts.totals(key, batch, lax.dynamic_slice_in_dim(experts, first, group), centres, weights)
            shifts = jnp.where(new[None], lax.dynamic_slice_in_dim(offsets, first, group, axis=1), _LOWEST)
            tops = jnp.stack([maximum(side * totals[None] + shifts[:, :, None], 1, temperature) for side in sides])
            best = (
                larger(carry[0], tops) if temperature is None else maximum(jnp.stack([carry[0], tops]), 0, temperature)
            )
            return (best, carry[1] + jnp.where(new[:, None], totals, 0).sum(axis=0)), None

        def one_batch(batch: Array) -> tuple[Array, Array]:
            lowest = jnp.full((len(sides), len(offsets), playouts.size), _LOWEST, experts.dtype)
            return tracing.scan(functools.partial(tile, batch), (lowest, jnp.zeros_like(lowest[0, 0])), numbers)[0]

        if len(batches) == 1:
            return jax.tree.map(lambda part: part[None], one_batch(batches[0]))
        return lax.map(jax.checkpoint(one_batch), batches)

    def on_device(batches: Array, numbers: Array, inputs: tuple[Any, ...]) -> tuple[Array, ...]:
        assert mesh is not None
        axes, by_batch = mesh.axis_names, len(batches) >= min(groups, mesh.size)
        share = -(-(len(batches) if by_batch else groups) // mesh.size)
        own = lax.axis_index(axes) * share + indices(share)
        if by_batch:
            return tuple(lax.all_gather(part, axes, tiled=True)[: len(batches)] for part in run(own, numbers, inputs))
        best, sums = run(batches, own, inputs)
        return maximum(lax.all_gather(best, axes), 0, inputs[-1]), lax.psum(sums, axes)

    spread: Callable[..., Any] = run
    if mesh is not None:
        # Under `portable` the mesh in force is this one with its axes made automatic.
        in_force, whole = jax.sharding.get_abstract_mesh(), PartitionSpec()
        where = in_force if in_force.shape == mesh.shape else mesh
        spread = jax.shard_map(on_device, mesh=where, in_specs=whole, out_specs=whole, check_vma=False)
    batches, numbers = indices(playouts.batches), indices(groups)
    best, sums = spread(batches, numbers, (experts, offsets, weights, playouts, *options))
    if playouts.centred:
        best = best - jnp.stack([side * sums for side in sides], axis=1)[:, :, None] / len(experts)
    best = best.transpose(2, 1, 0, 3).reshape(len(offsets), -1)[:, : playouts.count]
    # A maximum may drop a NaN, but a sum keeps it. Exact playouts read only the last columns, and would miss others.
    return nan_unless(~jnp.isnan(sums).any() & (not playouts.exact or in_unit_interval(experts)), best)


def class_signs(
    playouts: Playouts, key: Key, batch: Any, size: int, rounds: Rounds, dtype: Any
) -> Float[Array, "block size"]:
    """The signs of one batch of playouts on any rounds. No transform can help an oracle, so sampled ones are plain."""
    numbers = batch * size + indices(size)
    if playouts.sampled and key is not None:
        if playouts.chances is not None:
            return coins.biased_signs(key, rounds, numbers, playouts.chances)
        # Threefry for every 32 signs would cost more than most oracles, so a round's two words are spread further.
        seeds = coins.words(jax.random.fold_in(key, batch), rounds)
        words = coins.mixed(seeds[:, :1] + (seeds[:, 1:] | 1) * jnp.arange(-(-size // 32), dtype=jnp.uint32)[None])
        return coins.unpacked(words, size, dtype)
    if playouts.exact:
        # The last rounds, which alone remain, each read a bit of their own.
        return coins.signs_of(numbers[None] >> rounds[:, None] % max(playouts.count.bit_length() - 1, 1), dtype)
    return 2 * playouts.sigma[numbers[None], rounds[:, None]].astype(dtype) - 1  # type: ignore[attr-defined]


def in_batches(experts: Oracle, count: int, compute: Callable[[Array, int], Array]) -> Float[Array, "... playouts"]:
    """Join `compute(batch, size)`, whose last axis has that size, over batches that fit the memory."""
    batches = -(-count // experts._batch_size)
    size = -(-count // batches)
    parts = lax.map(jax.checkpoint(lambda batch: compute(batch, size)), indices(batches))
    return jnp.moveaxis(parts, 0, -2).reshape(*parts.shape[1:-1], -1)[..., :count]


def centred_bests(experts: Oracle, draws: Draws, random: Draws) -> Float[Array, " playouts"]:
    """h of each of the draws, less a term of mean 0 in their `random` part that carries most of its variance."""
    heights, centres = experts._bests(draws), experts._centres()
    if centres is None:
        return heights

    def step(heights: Array, rounds: Rounds) -> Scanned:
        return heights - matmul(centres[rounds] - 0.5, random.at(rounds)), None

    return scan_game(step, heights, experts.rounds, draws.count)[0]


def class_totals(experts: Oracle, weights: Array, first: Index, playouts: Playouts, key: Key) -> Float[Array, " count"]:
    """h on each playout of the rounds from `first` on, where the weights are 0."""

    def batch_of(batch: Array, size: int) -> Array:
        def later(rounds: Rounds, before: Array | float = 0.0) -> Array:
            return jnp.where(
                (rounds >= first)[:, None], class_signs(playouts, key, batch, size, rounds, weights.dtype), before
            )

        draws = Draws(lambda rounds: later(rounds, weights[rounds, None]), size)
        return centred_bests(experts, draws, Draws(later, size)) if playouts.centred else experts._bests(draws)

    return in_batches(experts, playouts.count, batch_of)


def _join(per_batch: Callable[[Array], Array], playouts: Playouts) -> Array:
    parts = jax.vmap(per_batch, out_axes=1)(indices(playouts.batches))
    return parts.reshape(len(parts), -1)[:, : playouts.count]


def opening_totals(experts: Table, playouts: Playouts, key: PRNGKeyArray | None) -> Totals:
    """Each expert's total over the whole game on each playout."""
    check_shared(playouts.count, experts.shape)
    middle = playouts.centres(experts)
    return _join(lambda batch: playouts.totals(key, batch, experts, middle, jnp.ones_like(middle)), playouts)


def shared_signs(playouts: Playouts, key: PRNGKeyArray | None, rounds: Rounds, dtype: jnp.dtype) -> PerPlayout:
    """The signs that `opening_totals` gave these rounds."""
    return _join(lambda batch: playouts.signs(key, batch, rounds, dtype), playouts)


def sweep_game(
    columns: Float[Array, "length experts"],
    playouts: Playouts,
    key: PRNGKeyArray | None,
    totals: Totals,
    behind: PerExpert,
    moves: Float[Array, " length"],
    *,
    first: Index | int = 0,
    observed: Bool[Array, " length"] | None = None,
    temperature: Scalar | None = None,
) -> tuple[Totals, PerExpert, Float[Array, " length"]]:
    """Play the `columns` from round `first` on: the totals and `behind` after them, and their predictions.

    `totals` are those of these playouts over the rounds from `first` on, and `moves` are the signs 2y − 1. An observed
    round predicts the mean of d. A hidden one predicts its median and is charged at its worst case, and its move is
    ignored but must be finite.
    """

    def step(carry: tuple[Totals, Lead], rounds: Array) -> Scanned:
        own = lax.dynamic_slice_in_dim(columns, rounds[0], len(rounds))
        advice, drawn = own.T, shared_signs(playouts, key, first + rounds, own.dtype)
        block = sweeps.Block(own, playouts.centres(advice), drawn)
        if observed is None:
            carry, predictions = sweeps.sweep_observed(*carry, block, take(moves, rounds), temperature)
        else:
            seen = take(observed, rounds)
            carry, predictions = sweeps.sweep_masked(*carry, block, take(moves, rounds), seen, temperature)
        return carry, clip_rounding(predictions, advice.min(axis=0), advice.max(axis=0))

    (totals, lead), predictions = sweeps.scan_sweep(step, totals, Lead.of(behind), len(moves))
    return totals, -lead.ahead, predictions
