"""Sequences of a table's experts with few switches, by dynamic programming.

Entry (j, n) of a table is the best total of some rounds with at most j switches, if the next round is expert n's.
The rule is the same forwards and backwards, and h is the best sum of a table from each side.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput
from jaxminimax._pytrees import Settings, settings
from jaxminimax.classes.oracle import Draws, Heights, Oracle, as_weights, check_walk
from jaxminimax.kernels import Flag, Index, Number, PerExpert, PerRound, Rounds, Scanned, Table, indices, tracing
from jaxminimax.kernels.blocks import matmul, scan_blocks, take
from jaxminimax.kernels.reductions import hard_maximum, larger

Later = Float[Array, "levels experts playouts"]
Earlier = Float[Array, "levels experts"]
Gains = Float[Array, "rounds experts"]

# A CPU is twice as fast on a few small arrays as on one that holds every level.
_PARTS = 8


def forward(past: Earlier, gains: PerExpert) -> tuple[Earlier, Number]:
    """The past's table after one more round, held relative to its best so that it does not drift; and that best."""
    totals = past + gains[None]
    tops = hard_maximum(totals, 1)
    lead = lax.stop_gradient(tops[-1])
    return larger(totals, jnp.append(-jnp.inf, tops[:-1])[:, None]) - lead, lead


def _parts(levels: Array) -> list[Array]:
    return jnp.array_split(levels, min(len(levels), _PARTS))


def extended(
    table: Later,
    gains: Gains,
    weights: Float[Array, "rounds playouts"],
    read: Callable[..., Any] | None = None,
    *extras: Array,
) -> tuple[Later, Any]:
    """The table after these rounds, and `read(its parts, the round's gains, *its extras)` before each, stacked."""

    def switched(totals: list[Array], tops: list[Array]) -> list[Array]:
        # Switching at the start of the next round, and not at the end of this one, lets XLA update in place.
        below = jnp.concatenate([jnp.full_like(tops[0][:1], -jnp.inf), *tops])[:-1]
        rivals = _parts(below) if len(totals) < len(table) else [below[:1], *tops[:-1]]
        return [larger(part, rival[:, None]) for part, rival in zip(totals, rivals, strict=True)]

    def step(carry: tuple[list[Array], list[Array]], now: tuple[Array, ...]) -> Scanned:
        (gain, weight, *others), parts = now, switched(*carry)
        totals = [part + gain[None, :, None] * weight[None, None] for part in parts]
        return (totals, [hard_maximum(part, 1) for part in totals]), read and read(parts, gain, *others)

    parts = _parts(table)
    carry, reads = tracing.scan(step, (parts, [hard_maximum(part, 1) for part in parts]), (gains, weights, *extras))
    return jnp.concatenate(switched(*carry)), reads


def meet(
    later: list[Array], gains: Array, past: Earlier, jumps: Float[Array, " jumps"]
) -> Float[Array, "jumps playouts"]:
    """Each playout's best total, with each jump as the weight of the round between the past and the later rounds."""
    spare = _parts(past[::-1]) if len(later) > 1 else [past[::-1]]
    sums = [hard_maximum(part + rest[:, :, None], 0) for part, rest in zip(later, spare, strict=True)]
    through = functools.reduce(larger, sums)
    return jnp.stack([hard_maximum(through + jump * gains[:, None], 0) for jump in jumps])


@jax.jit
def best_total(empty: Earlier, gains: Gains) -> Number:
    """The greatest sum of gains along any sequence. `empty` is a table of zeros."""
    table, leads = tracing.scan(forward, empty, gains)
    # The last term keeps a NaN, which a maximum may drop.
    return leads.sum() + hard_maximum(table[-1], 0) + 0 * gains.sum()


@jax.jit
def best_path(empty: Earlier, gains: Gains) -> Int[Array, " rounds"]:
    """The experts of a sequence that attains `best_total` with the fewest switches."""

    def onwards(past: Earlier, column: Array) -> Scanned:
        totals = past + column[None]
        beaten = jnp.pad(totals[:-1].max(axis=1, keepdims=True) > totals[1:], ((1, 0), (0, 0)))
        return forward(past, column)[0], (beaten, lax.argmax(totals, 1, jnp.int32))

    def backwards(at: tuple[Array, Array], now: tuple[Array, Array]) -> Scanned:
        (level, expert), (beaten, leaders) = at, now
        switched = beaten[level, expert]
        level, expert = jnp.where(switched, level - 1, level), jnp.where(switched, leaders[level - 1], expert)
        return (level, expert), expert

    table, trail = tracing.scan(onwards, empty, gains)
    # The table is relative to its best, so this is the first level that rounding cannot tell from that.
    level = lax.argmax(table.max(axis=1) >= -16 * jnp.finfo(gains.dtype).eps * len(gains) ** 0.5, 0, jnp.int32)
    return tracing.scan(backwards, (level, trail[1][-1, level]), trail, reverse=True)[1]


# The past's table, and the playouts' tables of the rounds after each stretch between checkpoints.
Walk = tuple[Earlier, Float[Array, "checkpoints levels experts playouts"]]

_CHECKPOINT_CELLS = 2**24
# The most experts × rounds × switches.
SIZE_LIMIT = 10**9


@settings
class Switching(Oracle):
    """Every sequence of a table's experts that changes expert at most `switches` times.

    With k switches a playout costs O(kNT), and so does a whole game for each playout. Advisers see the table's rows.

    Args:
        experts: (N, T) predictions in [0, 1].
        switches: an int. With 0 this is the table's own game. Experts × rounds × switches may be at most 10⁹.

    Example:
        >>> jm.game_value(jm.classes.Switching([[0, 0, 0], [1, 1, 1]], switches=1))
        Estimate(mean=1.25, stderr=0)
    """

    experts: ArrayInput
    switches: int
    _built_in = _stays_inside = True
    _batch_size = 256

    def __post_init__(self) -> None:
        if isinstance(self.experts, Oracle):
            raise checks.needs_table(self.experts, "Switching")
        game: Any = self.experts if isinstance(self.experts, Settings) else None
        if game and (game.is_late or not game.is_binary):
            raise ValueError("Switching covers only the binary game without a delay: pass an (N, T) array in [0, 1].")
        if game and game.assumes:
            raise ValueError(f"experts is a game with {game.assumes}: pass its table, and put the class in a Game.")
        table = checks.as_experts(game.table if game else self.experts)
        self._set(experts=table, switches=checks.as_count("switches", self.switches, minimum=0))
        if table.size * self.switches > SIZE_LIMIT:
            raise ValueError(
                f"switches is {self.switches:,}, so experts × rounds × switches is {table.size * self.switches:,}, "
                f"over the limit of {SIZE_LIMIT:,}: give far fewer, as the time grows with that product."
            )

    @property
    def rounds(self) -> int:  # type: ignore[override]
        """T, the number of rounds."""
        return self.experts.shape[1]

    @property
    def binary(self) -> Flag:
        """Whether every prediction is 0 or 1."""
        return checks.is_binary(self.experts).all()

    def best(self, weights: ArrayInput) -> Number:
        gains = as_weights(self, weights)[None] * (self.experts - 0.5)
        return checks.nan_unless(self._is_sound(), best_total(self._no_past, gains.T))

    def best_sequence(self, outcomes: ArrayInput) -> Int[Array, " rounds"]:
        """The member with the least loss, and among those one with the fewest switches.

        Args:
            outcomes: (T,) outcomes of 0 or 1. A round whose outcome is NaN does not count.

        Returns:
            (T,) the index of the expert that it follows on each round.

        Example:
            >>> jm.classes.Switching([[0] * 5, [1] * 5], 1).best_sequence([0, 0, 1, 1, 0]).tolist()
            [0, 0, 1, 1, 1]
        """
        seen = checks.per_round("outcomes", outcomes, self.experts.shape)
        checks.check_binary("outcomes", seen, allow_nan=True)
        signs = jnp.nan_to_num(2 * checks.as_float(seen, self._dtype) - 1)
        return best_path(self._no_past, signs[:, None] * (self.experts.T - 0.5))

    def _is_sound(self) -> Flag:
        return checks.in_unit_interval(self.experts)

    def _listed(self) -> Table:
        return self.experts

    def _columns(self, rounds: Rounds) -> Float[Array, "block experts"]:
        return take(self.experts, rounds).T

    def _centres(self) -> PerRound:
        return self.experts.mean(axis=0)

    def _worst_regret(self, predictions: Array, signs: Array, observed: Array) -> Number:
        gaps = self.experts - predictions[None]
        return best_total(self._no_past, jnp.where(observed[None], signs[None] * gaps, jnp.abs(gaps)).T)

    def _empty(self, count: int) -> Later:
        levels = min(self.switches, self.rounds - 1) + 1
        check_walk(self, 4 * levels * len(self.experts), count)
        return jnp.zeros((levels, len(self.experts), count), self._dtype)

    @property
    def _no_past(self) -> Earlier:
        return self._empty(1)[:, :, 0]

    def _gains(self, rounds: Rounds) -> tuple[Float[Array, "block experts"], Float[Array, " block"]]:
        """Each prediction less its round's mean, and that mean less 1/2."""
        columns = self.experts[:, rounds].T
        centres = lax.stop_gradient(columns.mean(axis=1))
        return columns - centres[:, None], centres - 0.5

    def _bests(self, draws: Draws) -> Float[Array, " playouts"]:
        def step(carry: tuple[Later, Array], rounds: Rounds) -> Scanned:
            (gains, centres), weights = self._gains(rounds), draws.at(rounds)
            table = extended(carry[0], gains, weights)[0]
            lead = lax.stop_gradient(table[-1].max(axis=0))
            return (table - lead[None, None], carry[1] + lead + matmul(centres, weights)), None

        table = self._empty(draws.count)
        table, shared = scan_blocks(step, (table, table[0, 0]), self.rounds)[0]
        return shared + hard_maximum(table[-1], 0)

    def _stride(self, count: int) -> int:
        """The rounds between checkpoints: a power of two, so that blocks tend to end on one."""
        kept = max(_CHECKPOINT_CELLS // self._empty(count).size, 1)
        return min(1 << (-(-self.rounds // kept) - 1).bit_length(), 256)

    def _back(self, table: Later, first: Index, stride: int, future: Draws) -> Later:
        """The table of the rounds from `first` on, from that of the next checkpoint."""
        rounds = (first // stride + 1) * stride - 1 - indices(stride)
        real, rounds = (rounds >= first) & (rounds < self.rounds), jnp.minimum(rounds, self.rounds - 1)
        # A round of weight 0 changes nothing, since two switches in a row are no better than one.
        return extended(table, self._gains(rounds)[0], jnp.where(real[:, None], future.at(rounds), 0))[0]

    def _open(self, future: Draws) -> Walk:
        stride, empty = self._stride(future.count), self._empty(future.count)
        firsts = jnp.arange(0, self.rounds, stride, dtype=jnp.int32)
        check_walk(self, len(firsts) * empty[:, :, 0].size, future.count)
        step = jax.checkpoint(lambda table, first: (self._back(table, first, stride, future), table))
        return self._no_past, tracing.scan(step, empty, firsts, reverse=True)[1]

    def _after(self, walk: Walk, index: Index, future: Draws) -> Later:
        """The playouts' table of the rounds after this one."""
        stride = self._stride(future.count)
        table = walk[1][index // stride]
        if stride == 1:
            return table
        at_end = (index + 1) % stride == 0
        return tracing.cond(at_end, lambda: table, lambda: self._back(table, index + 1, stride, future))

    def _probe(self, walk: Walk, index: Index, drawn: Array, jumps: Array, future: Draws) -> tuple[Walk, Heights]:
        (gains,), (centre,) = self._gains(index[None])
        return walk, meet([self._after(walk, index, future)], gains, walk[0], jumps) + centre * jumps[:, None]

    def _settle(self, walk: Walk, index: Index, weight: Array) -> Walk:
        return forward(walk[0], weight * self._gains(index[None])[0][0])[0], walk[1]

    def _sweep(self, walk: Walk, rounds: Rounds, jumps: Array, weights: Array, future: Draws) -> tuple[Walk, Array]:
        def rise(later: list[Array], gains: Array, past: Earlier, jump: Array) -> Array:
            up, down = meet(later, gains, past, jnp.stack([jump, -jump]))
            return (up - down).mean() / 2

        # With the past's tables at hand, one pass backwards meets each in turn, and stores none of its own.
        gains, centres = self._gains(rounds)
        last, pasts = tracing.scan(lambda past, now: (forward(past, now)[0], past), walk[0], weights[:, None] * gains)
        later, drawn = self._after(walk, rounds[-1], future), future.at(rounds[::-1])
        rises = extended(later, gains[::-1], drawn, rise, pasts[::-1], jumps[::-1])[1]
        return (last, walk[1]), rises[::-1] + centres * jumps
