"""Shared playouts: hold each expert's total on each, and take out a round at a time. A whole game is then O(MNT).

Totals are over the rounds still to play, and of `advice − centre`. Round t takes `gains[t] · weights[t]` out of them,
and asks for the best of `totals + offsets[t] ± jumps[t]`. A CPU updates the totals in place in its cache. An
accelerator pays for each step of a loop with kernel launches, so it takes many lanes of 256 rounds in each.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxminimax._checks import Scalar
from jaxminimax.kernels import Number, PerExpert, Scanned, Totals, indices, tracing
from jaxminimax.kernels.blocks import add_exactly, entry, matmul, scan_game, sums_before
from jaxminimax.kernels.devices import by_platform
from jaxminimax.kernels.reductions import best_expert, clip_rounding, maximum, median

# A GPU reduces the last axis best.
Lanes = Float[Array, "lanes playouts experts"]
Gains = Float[Array, "block experts"]
PerPlayout = Float[Array, "block playouts"]
Swept = tuple[Totals, PerPlayout, PerPlayout]

LANE = 256


def take_out(totals: Totals, gains: PerExpert, weights: Float[Array, " playouts"]) -> Totals:
    """The totals without one round."""
    return totals - gains[:, None] * weights[None]


def best_with(
    totals: Totals, offsets: Float[Array, "cases experts"], temperature: Scalar | None = None
) -> Float[Array, "cases playouts"]:
    """The best expert's total on each playout, for each row of offsets."""
    return by_platform(
        cpu=lambda: best_expert(lambda rows: totals[None, rows] + offsets[:, rows, None], len(totals), temperature),
        # Apart, these fuse with whatever makes the totals. Stacked, they make a GPU store and transpose the totals.
        accelerator=lambda: jnp.stack([maximum(totals + offset[:, None], 0, temperature) for offset in offsets]),
    )


def _two_maxima(
    totals: Totals, gains: Gains, weights: PerPlayout, offsets: Gains, jumps: Gains, temperature: Scalar | None
) -> Swept:
    """The totals after the block, and each round's best totals with its jumps added, and taken away."""
    columns = (gains, weights, offsets + jumps, offsets - jumps)

    def in_turn(totals: Totals, now: tuple[Array, ...]) -> Scanned:
        gain, weight, *sides = now
        totals = take_out(totals, gain, weight)
        return totals, best_with(totals, jnp.stack(sides), temperature)

    def in_lanes(totals: Lanes, gain: Array, weight: Array, *sides: Array) -> Scanned:
        totals = totals - weight[:, :, None] * gain[:, None]
        return totals, [maximum(totals + side[:, None], -1, temperature) for side in sides]

    def on_accelerator() -> tuple[Totals, Array]:
        starts, parts = _lanes(totals, columns)
        ends, best = _scan_lanes(in_lanes, starts, parts)
        return ends[-1].T, best[: len(gains)]

    totals, best = by_platform(cpu=lambda: tracing.scan(in_turn, totals, columns), accelerator=on_accelerator)
    return totals, best[:, 0], best[:, 1]


def _one_maximum(
    totals: Totals, gains: Gains, signs: PerPlayout, offsets: Gains, moves: Array, temperature: Scalar | None
) -> Swept:
    """`_two_maxima` at half the work, where the jumps are the gains, and the offsets grow by ±1 times them: `moves`.

    The maximum for a playout's own coin is then known from the round before, and only the flipped one is new.
    """
    columns = (gains, signs, offsets, moves[:, None])

    def in_turn(carry: tuple[Totals, Array], now: tuple[Array, ...]) -> Scanned:
        (totals, known), (gain, sign, offset, move) = carry, now
        totals = take_out(totals, gain, sign)
        flipped = best_expert(
            lambda rows: take_out(totals[rows] + offset[rows, None], gain[rows], sign), len(totals), temperature
        )
        return (totals, jnp.where(sign == move, known, flipped)), jnp.stack([known, flipped])

    def in_lanes(carry: tuple[Lanes, Array], *now: Array) -> Scanned:
        (totals, known), (gain, sign, offset, move) = carry, now
        own = sign[:, :, None] * gain[:, None]
        totals = totals - own
        flipped = maximum(totals + offset[:, None] - own, -1, temperature)
        return (totals, jnp.where(sign == move, known, flipped)), [known, flipped]

    def on_cpu() -> tuple[Totals, Array]:
        (end, _), best = tracing.scan(in_turn, (totals, best_with(totals, offsets[:1], temperature)[0]), columns)
        return end, best

    def on_accelerator() -> tuple[Totals, Array]:
        starts, parts = _lanes(totals, columns)
        (ends, _), best = _scan_lanes(in_lanes, (starts, maximum(starts + parts[2][:, :1], -1, temperature)), parts)
        return ends[-1].T, best[: len(gains)]

    totals, best = by_platform(cpu=on_cpu, accelerator=on_accelerator)
    return totals, jnp.where(signs > 0, best[:, 0], best[:, 1]), jnp.where(signs > 0, best[:, 1], best[:, 0])


def _chunk(lanes: int, rounds: int) -> int:
    """The rounds that a step unrolls. More take longer to compile, which only a long game repays."""
    return 32 if lanes > 2 else min(rounds, 16)


def _lanes(totals: Totals, columns: Sequence[Array]) -> tuple[Lanes, list[Float[Array, "lanes length width"]]]:
    """Cut a block's gains, weights and other columns into lanes, and find each lane's first totals by a product."""
    block = len(columns[0])
    lanes = -(-block // LANE)
    spare = -block % (lanes * _chunk(lanes, block))
    parts = [jnp.pad(each, ((0, spare), (0, 0))).reshape(lanes, -1, each.shape[1]) for each in columns]
    return totals.T[None] - sums_before(matmul(parts[1].mT, parts[0])), parts


def _scan_lanes(one_round: Callable[..., Any], carry: Any, parts: list[Array]) -> tuple[Any, Array]:
    """Take a round of every lane at once, and return the last carry and the outputs in the order of the rounds.

    A step unrolls a chunk of rounds, of which XLA fuses eight maxima into a kernel. A gradient keeps a carry a step.
    """
    lanes, length, _ = parts[0].shape
    chunk, one_round = _chunk(lanes, length), jax.jit(one_round)

    def step(carry: Any, rounds: list[Array]) -> Scanned:
        outputs = []
        for now in zip(*rounds, strict=True):
            carry, pair = one_round(carry, *now)
            outputs += pair
        return carry, jnp.stack(outputs)

    steps = [each.swapaxes(0, 1).reshape(length // chunk, chunk, lanes, -1) for each in parts]
    carry, outputs = tracing.scan(jax.checkpoint(step, prevent_cse=False), carry, steps)
    return carry, jnp.moveaxis(outputs, 2, 0).reshape(lanes * length, 2, -1)


# The most observed rounds that an accelerator skips in one step, on its way to a hidden one.
_WINDOW = 64


class Lead(NamedTuple):
    """The position r = −c, as `level + ahead + residue`. Holding the leader's apart keeps the rest small."""

    level: Number
    ahead: PerExpert
    residue: PerExpert

    @classmethod
    def of(cls, behind: PerExpert) -> "Lead":
        return cls(jnp.zeros_like(behind[0]), -behind, jnp.zeros_like(behind))

    def moved(self, moves: PerExpert) -> "Lead":
        rise = lax.stop_gradient((self.ahead + moves).max())
        return Lead(self.level + rise, *add_exactly(self.ahead, self.residue, moves - rise))


def differences(
    advice: Float[Array, "*block experts"], centre: Array, if_one: Array, if_zero: Array
) -> Float[Array, "*block playouts"]:
    """d = (1 + Φ_0 − Φ_1) / 2, from the best totals under the two outcomes."""
    low, high = advice.min(axis=-1, keepdims=True), advice.max(axis=-1, keepdims=True)
    return clip_rounding(centre[..., None] + (if_one - if_zero) / 2, low, high)


def scan_sweep(step: Callable[..., Any], totals: Totals, lead: Lead, rounds: int) -> tuple[tuple[Totals, Lead], Any]:
    """Scan `step((totals, lead), consecutive rounds)` over a game, in blocks that suit `sweep_block` on each device."""
    return scan_game(step, (totals, lead), rounds, max(*totals.shape, totals.size // LANE))


def sweep_block(
    totals: Totals,
    lead: Lead,
    gains: Gains,
    weights: PerPlayout,
    moves: Float[Array, " block"] | Gains,
    jumps: Gains | None = None,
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
        totals, up, down = _one_maximum(*arguments, moves, temperature)
    else:
        totals, up, down = _two_maxima(*arguments, gains if jumps is None else jumps, temperature)
    return (totals, lead.moved(added.sum(axis=0))), up, down


class Block(NamedTuple):
    """Consecutive rounds, or one, with the playouts' signs on them."""

    advice: Float[Array, "*block experts"]
    centres: Float[Array, "*block"]
    signs: Float[Array, "*block playouts"]

    @property
    def gains(self) -> Float[Array, "*block experts"]:
        return self.advice - self.centres[..., None]

    def moves(self, signs: Array, observed: Array, predictions: Array) -> Float[Array, "*block experts"]:
        """The rounds' additions to the position, but for a term that all experts share."""
        hidden = jnp.abs(self.advice - predictions[..., None])
        return jnp.where(observed[..., None], signs[..., None] * self.gains, hidden)


def sweep_observed(
    totals: Totals, lead: Lead, block: Block, moves: Array, temperature: Scalar | None
) -> tuple[Any, Array]:
    """The totals and the lead after a block of observed rounds, each of which predicts the mean of d."""
    carry, if_one, if_zero = sweep_block(totals, lead, block.gains, block.signs, moves, None, temperature)
    return carry, block.centres + (if_one - if_zero).mean(axis=1) / 2


def sweep_masked(*arguments: Any) -> tuple[tuple[Totals, Lead], Array]:
    """Like `sweep_observed`, with `observed` after `moves`. A hidden round predicts the median of d."""
    return by_platform(cpu=lambda: _masked_in_turn(*arguments), accelerator=lambda: _masked_by_leaps(*arguments))


def _next_differences(later: Totals, lead: Lead, now: Block, temperature: Scalar | None) -> Array:
    if_one, if_zero = best_with(later, jnp.stack([lead.ahead + now.gains, lead.ahead - now.gains]), temperature)
    return differences(now.advice, now.centres, if_one, if_zero)


def _masked_in_turn(
    totals: Totals, lead: Lead, block: Block, moves: Array, observed: Array, temperature: Scalar | None
) -> tuple[tuple[Totals, Lead], Array]:
    def step(carry: tuple[Totals, Lead], inputs: tuple[Block, Array, Array]) -> Scanned:
        (totals, lead), (now, move, seen) = carry, inputs
        totals = take_out(totals, now.gains, now.signs)
        # A real branch, so observed rounds do not pay for a median.
        prediction = tracing.cond(seen, jnp.mean, median, _next_differences(totals, lead, now, temperature))
        return (totals, lead.moved(now.moves(move, seen, prediction))), prediction

    return tracing.scan(step, (totals, lead), (block, moves, observed))


@jax.custom_jvp
def _masked_by_leaps(
    totals: Totals, lead: Lead, block: Block, moves: Array, observed: Array, temperature: Scalar | None
) -> tuple[tuple[Totals, Lead], Array]:
    """Leap from one hidden round to the next to find their medians. All moves are then known, so sweep the rest."""
    length, gains = len(moves), block.gains
    window, rounds = min(length, _WINDOW), indices(length)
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
        now = entry(block, stop)
        middle = median(_next_differences(totals, lead, now, temperature))
        lead = lead.moved(now.moves(moves[stop], observed[stop], middle))
        return stop + 1, totals, lead, medians.at[stop].set(middle)

    last_hidden = jnp.where(observed, -1, rounds).max()
    start = (jnp.int32(0), totals, lead, jnp.zeros_like(moves))
    medians = tracing.while_loop(lambda state: state[0] <= last_hidden, leap, start)[-1]
    carry, means = sweep_observed(totals, lead, block, block.moves(moves, observed, medians), temperature)
    return carry, jnp.where(observed, means, medians)


# A loop of unknown length has no gradient in reverse.
_masked_by_leaps.defjvp(functools.partial(jax.jvp, _masked_in_turn))
