"""The greedy and active covers, which are jitted and whose results have a fixed shape."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, Shaped

from jaxminimax._checks import ArrayInput, as_count, check_binary, is_binary, is_traced, numeric
from jaxminimax.teaching.receiver import are_classes, as_hypotheses, as_target

if TYPE_CHECKING:
    import pandas as pd

_FUSED_READS, _MOST_LANES = 16, 16
_SCREENED_COLUMNS = 64
_MOST_COVERS = 100_000
Index = int | Array
Table = Shaped[Array, "hypotheses points"]


def _row(table: Table, index: Array) -> Shaped[Array, " points"]:
    return lax.dynamic_index_in_dim(table, index, keepdims=False, allow_negative_indices=False)


def _is_gap(labels: Array) -> Array:
    return labels.astype(jnp.int32) < 0


def count_differences(table: Table, labels: Array, chosen: Bool[Array, " hypotheses"]) -> Int[Array, " points"]:
    """Count on each point the chosen rows that differ from the labels, reading no other rows."""
    count, pool = table.shape
    width = min(_MOST_LANES, 1 + count // 256)
    per_step = _FUSED_READS * width
    places, room = jnp.cumsum(chosen, dtype=jnp.int32), count + per_step
    indices = jnp.arange(count, dtype=jnp.int32)
    rows = jnp.zeros(room, jnp.int32).at[jnp.where(chosen, places - 1, room)].set(indices, mode="drop")

    def read(block: Array) -> Array:
        return table.at[block].get(mode="promise_in_bounds", wrap_negative_indices=False) != labels[None]

    def add(step: Array, lanes: Array) -> Array:
        blocks = lax.dynamic_slice_in_dim(rows, step * per_step, per_step).reshape(_FUSED_READS, width)
        # Spelled out, the sum fuses with the reads and stays in bytes, and threads share the lanes.
        # One gather and a reduction took several times as long.
        return lanes + jnp.asarray(sum(read(block).astype(jnp.uint8) for block in blocks), lanes.dtype)

    steps = -(-places[-1] // per_step)
    lanes = jnp.zeros((width, pool), jnp.uint16 if room < width * 2**16 else jnp.int32)
    total = sum(lane.astype(jnp.int32) for lane in lax.fori_loop(jnp.int32(0), steps, add, lanes))
    padding = steps * per_step - places[-1]  # the last block was filled up with row 0
    return total - jnp.where(table[0] != labels, padding, 0)


def _hash(rows: Shaped[Array, "... points"], salt: int) -> Array:
    """Hash each row linearly, so that two different rows all but never agree."""
    weights = np.random.default_rng(salt).integers(2**32, size=rows.shape[-1], dtype=np.uint32)
    terms = rows.astype(jnp.int32).astype(jnp.uint32) * jnp.broadcast_to(weights, rows.shape)
    return terms.sum(-1, dtype=jnp.uint32)


def first_copies(table: Table) -> Int[Array, " hypotheses"]:
    """Find for each row the index of the first row that equals it."""
    indices = jnp.arange(len(table), dtype=jnp.int32)

    def match() -> Array:
        hashes = lax.map(lambda row: (_hash(row, 0), _hash(row, 1)), table)
        *_, order = lax.sort((*hashes, indices), num_keys=3)
        # Hashes only bring equal rows together. Comparing neighbours in full never merges different ones.
        pairs = order, jnp.roll(order, 1)
        is_new = lax.map(lambda pair: jnp.any(_row(table, pair[0]) != _row(table, pair[1])), pairs)
        return indices.at[order].set(order[lax.cummax(jnp.where(is_new, indices, 0))])

    # Rows that differ early on are distinct, and the rest of them need not be read.
    starts = jnp.sort(_hash(table[:, :_SCREENED_COLUMNS], 0))
    return lax.cond(jnp.any(starts[1:] == starts[:-1]), match, lambda: indices)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Cover:
    """A lesson as a count for every point of the pool. Bad traced input makes every entry -1.

    Attributes:
        counts: (T,) how often each point is sent.
        labels: (T,) the target's labels.
        order: (T,) the step on which each point is first sent, or -1.
        covers: (T,) how many distinct rivals differ from the target on each point.
        length: the number of examples.
        lower_bound: no lesson is shorter.
    """

    counts: Int[Array, " points"]
    labels: Int[Array, " points"]
    order: Int[Array, " points"]
    covers: Int[Array, " points"]
    length: Int[Array, ""]
    lower_bound: Int[Array, ""]

    def to_frame(self) -> "pd.DataFrame":
        """List a row per point of the pool, or under `vmap` per lesson and point."""
        import pandas as pd

        columns = {name: np.ravel(getattr(self, name)) for name in ("counts", "labels", "order", "covers")}
        index = pd.MultiIndex.from_product([range(n) for n in self.counts.shape]) if self.counts.ndim > 1 else None
        return pd.DataFrame(columns, index=index)

    def __repr__(self) -> str:
        with np.printoptions(threshold=12):
            return f"Cover(length={self.length}, lower_bound={self.lower_bound})"


class _Progress(NamedTuple):
    owed: Int[Array, " hypotheses"]  # the covers that each rival still needs
    paid: Bool[Array, " hypotheses"]  # the rivals that the last example covered
    gains: Int[Array, " points"]  # the sum of `owed`, before that example, over the rivals that each point covers
    bound: Float[Array, ""]
    cover: Cover


def most_covers(count: int) -> int:
    """Limit the covers per rival in a class of `count` rows: sums must fit in int32."""
    return min(_MOST_COVERS, (2**31 - 1) // (count + 1))


def covers_needed(slack: Any, flips: Any, count: int) -> int:
    """Count how often each rival must be covered on a channel without noise."""
    need = as_count("slack", slack, minimum=0) + 2 * as_count("flips", flips, minimum=0) + 1
    if need > most_covers(count):
        raise ValueError(
            f"slack and flips ask for {need:,} covers, above the limit of {most_covers(count):,}: lower them."
        )
    return need


@jax.jit
def distinct_rivals(table: Table, target: Array, acceptable: Bool[Array, " hypotheses"]) -> tuple[Array, Array]:
    """Mark one copy of each row that contradicts the target and is not acceptable; also give `first_copies`."""
    firsts, gaps = first_copies(table), _is_gap(labels := _row(table, target))
    if table.dtype != bool:
        acceptable |= lax.cond(
            gaps.any(), lambda: ((table == labels[None]) | gaps[None]).all(axis=1), lambda: acceptable
        )
    rivals = jnp.zeros(len(table), bool).at[firsts].max(~acceptable)
    return rivals.at[firsts[target]].set(False), firsts


@jax.jit
def cover_rivals(table: Table, source: Array, rivals: Bool[Array, " hypotheses"], need: Array, active: Array) -> Cover:
    """Send the labels of row `source` until each of the rivals is covered `need` times."""
    labels = _row(table, source)

    def send(progress: _Progress) -> _Progress:
        owed, paid, gains, bound, cover = progress
        left, most, total = owed > 0, owed.max(), owed.sum(dtype=jnp.int32)
        # Subtract the rivals just covered, or sum those left if they are fewer and all owe the same.
        is_first = cover.length == 0
        afresh = is_first | (jnp.all(~left | (owed == most)) & (left.sum() < paid.sum()))
        counted = count_differences(table, labels, jnp.where(afresh, left, paid))
        gains = jnp.where(_is_gap(labels), 0, jnp.where(afresh, most * counted, gains - counted))

        # The active learner still holds the source, with weight `need`, and wants an even split.
        point = jnp.argmax(jnp.where(active, jnp.minimum(gains, total + need - gains), gains))
        # Any lesson collects at least need * total of today's weights, and at most gains.max() an example.
        best = gains.max()
        bound = jnp.maximum(bound, jnp.float32(need) * jnp.float32(total) / jnp.float32(jnp.maximum(best, 1)))

        # Reading a column misses the cache on every row, so rivals that are done read the source's instead.
        rows = jnp.where(left, jnp.arange(len(table), dtype=jnp.int32), source)
        paid = table[rows, point.astype(jnp.int32)] != labels[point]
        cover = replace(
            cover,
            counts=cover.counts.at[point].add(1),
            order=cover.order.at[point].set(jnp.where(cover.counts[point] > 0, cover.order[point], cover.length)),
            covers=jnp.where(is_first, gains // need, cover.covers),
            length=cover.length + 1,
        )
        return _Progress(jnp.where(best > 0, owed - paid.astype(jnp.int32), 0), paid, gains, bound, cover)

    zeros, zero = jnp.zeros(table.shape[1], jnp.int32), jnp.int32(0)
    empty = Cover(zeros, labels.astype(jnp.int32), zeros - 1, zeros, zero, zero)
    start = _Progress(jnp.where(rivals, need, 0), rivals, zeros, jnp.float32(0), empty)
    end = jax.lax.while_loop(lambda progress: jnp.any(progress.owed > 0), send, start)
    # Shaving off more than float32's rounding keeps the bound valid.
    return replace(end.cover, lower_bound=jnp.ceil(end.bound * (1 - 1e-6)).astype(jnp.int32))


@partial(jax.jit, static_argnames=["active", "check_table"])
def _cover_if_valid(
    table: Array, target: Array, slack: Array, flips: Array, acceptable: Array, active: bool, check_table: bool
) -> Cover:
    limit = most_covers(len(table))
    valid = are_classes(table, -1).all() if check_table else jnp.array(True)
    valid &= is_binary(acceptable.astype(jnp.float32)).all()
    for number, end in (target, len(table)), (slack, limit), (flips, limit):
        valid &= (number >= 0) & (number.astype(jnp.float32) < end)
    target, slack, flips = (number.astype(jnp.int32) for number in (target, slack, flips))
    need = slack + 2 * flips + 1
    valid &= need <= limit
    rivals, _ = distinct_rivals(table, target, acceptable.astype(bool))
    cover = cover_rivals(table, target, rivals & valid, need, jnp.array(active))
    return jax.tree.map(lambda leaf: jnp.where(valid, leaf, -1), cover)


def _checked_cover(hypotheses: ArrayInput, target: Any, slack: Any, flips: Any, acceptable: Any, active: bool) -> Cover:
    table = as_hypotheses(hypotheses)
    count = len(table)
    for name, number in {"target": target, "slack": slack, "flips": flips}.items():
        if is_traced(number) and (jnp.ndim(number) or not jnp.issubdtype(number.dtype, jnp.integer)):
            raise ValueError(f"{name} is not one integer: give an int, and map over several with jax.vmap.")
    if not is_traced(target):
        target = as_target(target, count)
    covers_needed(0 if is_traced(slack) else slack, 0 if is_traced(flips) else flips, count)
    mask = np.zeros(count, bool) if acceptable is None else numeric("acceptable", acceptable)
    if mask.shape != (count,):
        raise ValueError(f"acceptable has shape {mask.shape}: give a bool for each of the {count} hypotheses.")
    check_binary("acceptable", mask)
    return _cover_if_valid(table, target, slack, flips, mask, active, is_traced(table))


def greedy_cover(
    hypotheses: ArrayInput, target: Index, *, slack: Index = 0, flips: Index = 0, acceptable: ArrayInput = None
) -> Cover:
    """Find the greedy lesson, at most 1 + ln N times as long as the shortest. Any argument may be traced.

    Args:
        hypotheses: (N, T) classes from 0, a row each, with −1 for no answer.
        target: the row to send. The labels are always its own.
        slack: the receiver may return any row within this many mistakes of the best.
        flips: an adversary may flip this many labels.
        acceptable: an (N,) mask of rows that need not be ruled out.

    Returns:
        The lesson, as (T,) counts.

    Example:
        >>> jm.teaching.greedy_cover(jm.teaching.classes.thresholds(8), 3).counts.tolist()
        [0, 0, 1, 1, 0, 0, 0, 0]
    """
    return _checked_cover(hypotheses, target, slack, flips, acceptable, active=False)


def active_cover(
    hypotheses: ArrayInput, target: Index, *, slack: Index = 0, flips: Index = 0, acceptable: ArrayInput = None
) -> Cover:
    """Choose the points that best halve the hypotheses left: a heuristic. Any argument may be traced.

    Args:
        hypotheses: (N, T) classes from 0, a row each, with −1 for no answer.
        target: the row to send. The labels are always its own.
        slack: the receiver may return any row within this many mistakes of the best.
        flips: an adversary may flip this many labels.
        acceptable: an (N,) mask of rows that need not be ruled out.

    Returns:
        The lesson, as (T,) counts.

    Example:
        >>> int(jm.teaching.active_cover(jm.teaching.classes.thresholds(15), 5).length)
        4
    """
    return _checked_cover(hypotheses, target, slack, flips, acceptable, active=True)
