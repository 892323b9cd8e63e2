"""Shared playouts: draw them once, hold each expert's total on each, and take out a round at a time.

That makes a whole game O(MNT). Totals are over the rounds still to play, and of `advice − centre`.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxminimax._checks import Scalar
from jaxminimax.kernels import lanes, tracing
from jaxminimax.kernels.blocks import add_exactly, matmul, rows_of, scan_game, sums_before, take
from jaxminimax.kernels.devices import by_platform
from jaxminimax.kernels.estimates import clip_rounding
from jaxminimax.kernels.lanes import PerExpert, PerPlayout, Totals, best_with, take_out
from jaxminimax.kernels.medians import median
from jaxminimax.values.playouts import Playouts, check_shared

# The most observed rounds that an accelerator skips in one step, on its way to a hidden one.
_WINDOW = 64


class Lead(NamedTuple):
    """The position r = −c, as `level + ahead + residue`. Holding the leader's apart keeps the rest small."""

    level: Float[Array, ""]
    ahead: Float[Array, " experts"]
    residue: Float[Array, " experts"]

    @classmethod
    def of(cls, behind: Float[Array, " experts"]) -> "Lead":
        return cls(jnp.zeros_like(behind[0]), -behind, jnp.zeros_like(behind))

    def moved(self, moves: Float[Array, " experts"]) -> "Lead":
        rise = lax.stop_gradient((self.ahead + moves).max())
        return Lead(self.level + rise, *add_exactly(self.ahead, self.residue, moves - rise))


def _join(per_batch: Callable[[Array], Array], playouts: Playouts) -> Array:
    parts = jax.vmap(per_batch, out_axes=1)(jnp.arange(playouts.batches, dtype=jnp.int32))
    return parts.reshape(len(parts), -1)[:, : playouts.count]


def opening_totals(experts: Float[Array, "experts rounds"], playouts: Playouts, key: PRNGKeyArray | None) -> Totals:
    """Each expert's total over the whole game on each playout."""
    check_shared(playouts.count, experts.shape)
    middle = playouts.centres(experts)
    return _join(lambda batch: playouts.totals(key, batch, experts, middle, jnp.ones_like(middle)), playouts)


def signs(playouts: Playouts, key: PRNGKeyArray | None, rounds: Int[Array, " block"], dtype: jnp.dtype) -> PerPlayout:
    """The signs that `opening_totals` gave these rounds."""
    return _join(lambda batch: playouts.signs(key, batch, rounds, dtype), playouts)


def differences(
    advice: Float[Array, "*block experts"], centre: Array, if_one: Array, if_zero: Array
) -> Float[Array, "*block playouts"]:
    """d = (1 + Φ_0 − Φ_1) / 2, from the best totals under the two outcomes."""
    low, high = advice.min(axis=-1, keepdims=True), advice.max(axis=-1, keepdims=True)
    return clip_rounding(centre[..., None] + (if_one - if_zero) / 2, low, high)


def scan_sweep(step: Callable[..., Any], totals: Totals, lead: Lead, rounds: int) -> tuple[tuple[Totals, Lead], Any]:
    """Scan `step((totals, lead), consecutive rounds)` over a game, in blocks that suit `sweep_block` on each device."""
    return scan_game(step, (totals, lead), rounds, max(*totals.shape, totals.size // lanes.LANE))


def sweep_block(
    totals: Totals,
    lead: Lead,
    gains: PerExpert,
    weights: PerPlayout,
    moves: Float[Array, " block"] | PerExpert,
    jumps: PerExpert | None = None,
    temperature: Scalar | None = None,
) -> tuple[tuple[Totals, Lead], PerPlayout, PerPlayout]:
    """The totals and the lead after a block, and each round's best totals with `jumps` added, and taken away.

    The maxima leave out `lead.level`, and no round's depend on its own move or a later one, even by rounding.

    Args:
        totals: over the block's rounds and all later ones.
        lead: the position before the block.
        gains: each round's centred advice.
        weights: each playout's weight on those gains.
        moves: what each round adds to the position. One number a round stands for that sign, ±1, times its gains.
            It needs weights of ±1 and the default jumps, and halves the work.
        jumps: by default the gains.
        temperature: softens the maxima.
    """
    added = moves[:, None] * gains if moves.ndim == 1 else moves
    arguments = (totals, gains, weights, (lead.ahead + lead.residue)[None] + sums_before(added))
    if moves.ndim == 1:
        totals, up, down = lanes.one_maximum(*arguments, moves, temperature)
    else:
        totals, up, down = lanes.two_maxima(*arguments, gains if jumps is None else jumps, temperature)
    return (totals, lead.moved(added.sum(axis=0))), up, down


def sweep_game(
    experts: Float[Array, "experts rounds"],
    playouts: Playouts,
    key: PRNGKeyArray | None,
    totals: Totals,
    behind: Float[Array, " experts"],
    moves: Float[Array, " length"],
    *,
    first: Int[Array, ""] | int = 0,
    observed: Bool[Array, " length"] | None = None,
    temperature: Scalar | None = None,
) -> tuple[Totals, Float[Array, " experts"], Float[Array, " length"]]:
    """Play `len(moves)` rounds from round `first`: the totals and `behind` after them, and their predictions.

    Args:
        experts: the whole table.
        playouts, key: those that gave the totals.
        totals: over the rounds from `first` on.
        behind: how far each expert's loss is behind the leader's.
        moves: s = 2y − 1 for each round.
        first: may be traced.
        observed: by default all. An observed round predicts the mean of d. A hidden one predicts its median and is
            charged at its worst case, and its move is ignored but must be finite.
        temperature: softens the maximum over experts.
    """

    def step(carry: tuple[Totals, Lead], rounds: Array) -> tuple[tuple[Totals, Lead], Array]:
        advice, drawn = take(experts, first + rounds), signs(playouts, key, first + rounds, experts.dtype)
        block = _Block(rows_of(experts, first + rounds), playouts.centres(advice), drawn)
        if observed is None:
            carry, predictions = _means(*carry, block, take(moves, rounds), temperature)
        else:
            arguments = (*carry, block, take(moves, rounds), take(observed, rounds), temperature)
            carry, predictions = by_platform(
                cpu=lambda: _masked_in_turn(*arguments), accelerator=lambda: _masked_by_leaps(*arguments)
            )
        return carry, clip_rounding(predictions, advice.min(axis=0), advice.max(axis=0))

    (totals, lead), predictions = scan_sweep(step, totals, Lead.of(behind), len(moves))
    return totals, -lead.ahead, predictions


class _Block(NamedTuple):
    advice: Float[Array, "*block experts"]
    centres: Float[Array, "*block"]
    signs: Float[Array, "*block playouts"]

    @property
    def gains(self) -> Float[Array, "*block experts"]:
        return self.advice - self.centres[..., None]

    def moves(self, signs: Array, observed: Array, predictions: Array) -> Float[Array, "*block experts"]:
        """What the rounds add to the position, but for a term that all experts share."""
        hidden = jnp.abs(self.advice - predictions[..., None])
        return jnp.where(observed[..., None], signs[..., None] * self.gains, hidden)


def _means(totals: Totals, lead: Lead, block: _Block, moves: Array, temperature: Scalar | None) -> tuple[Any, Array]:
    carry, if_one, if_zero = sweep_block(totals, lead, block.gains, block.signs, moves, None, temperature)
    return carry, block.centres + (if_one - if_zero).mean(axis=1) / 2


def _next_differences(later: Totals, lead: Lead, now: _Block, temperature: Scalar | None) -> Array:
    if_one, if_zero = best_with(later, jnp.stack([lead.ahead + now.gains, lead.ahead - now.gains]), temperature)
    return differences(now.advice, now.centres, if_one, if_zero)


def _masked_in_turn(
    totals: Totals, lead: Lead, block: _Block, moves: Array, observed: Array, temperature: Scalar | None
) -> tuple[tuple[Totals, Lead], Array]:
    def step(carry: tuple[Totals, Lead], inputs: tuple[_Block, Array, Array]) -> tuple[tuple[Totals, Lead], Array]:
        (totals, lead), (now, move, seen) = carry, inputs
        totals = take_out(totals, now.gains, now.signs)
        # A real branch, so observed rounds do not pay for a median.
        prediction = tracing.cond(seen, jnp.mean, median, _next_differences(totals, lead, now, temperature))
        return (totals, lead.moved(now.moves(move, seen, prediction))), prediction

    return tracing.scan(step, (totals, lead), (block, moves, observed))


@jax.custom_jvp
def _masked_by_leaps(
    totals: Totals, lead: Lead, block: _Block, moves: Array, observed: Array, temperature: Scalar | None
) -> tuple[tuple[Totals, Lead], Array]:
    """Leap from one hidden round to the next to find their medians. All moves are then known, so sweep the rest."""
    length, gains = len(moves), block.gains
    window, rounds = min(length, _WINDOW), jnp.arange(length, dtype=jnp.int32)
    next_hidden = lax.cummin(jnp.where(observed, length, rounds), reverse=True)

    def leap(state: tuple[Array, Totals, Lead, Array]) -> tuple[Array, Totals, Lead, Array]:
        start, totals, lead, medians = state
        stop = jnp.minimum(next_hidden[start], start + window - 1)
        near, gain, sign, move = (
            lax.dynamic_slice_in_dim(each, start, window) for each in (rounds, gains, block.signs, moves)
        )
        gain = jnp.where(((near >= start) & (near <= stop))[:, None], gain, 0)
        totals = totals - matmul(gain.T, sign)
        lead = lead.moved(jnp.where((near < stop)[:, None], move[:, None] * gain, 0).sum(axis=0))
        now = jax.tree.map(lambda each: each[stop], block)
        middle = median(_next_differences(totals, lead, now, temperature))
        return (
            stop + 1,
            totals,
            lead.moved(now.moves(moves[stop], observed[stop], middle)),
            medians.at[stop].set(middle),
        )

    last_hidden = jnp.where(observed, -1, rounds).max()
    start = (jnp.int32(0), totals, lead, jnp.zeros_like(moves))
    medians = tracing.while_loop(lambda state: state[0] <= last_hidden, leap, start)[-1]
    carry, means = _means(totals, lead, block, block.moves(moves, observed, medians), temperature)
    return carry, jnp.where(observed, means, medians)


# A loop of unknown length has no gradient in reverse.
_masked_by_leaps.defjvp(functools.partial(jax.jvp, _masked_in_turn))
