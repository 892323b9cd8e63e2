"""Ranking playouts, for 0-1 loss on K classes.

A playout puts each round's k disputed labels in a random order, and label y scores Z_y = 3 · (rank/(k + 1) − 1/2).
Disputed labels are renumbered into `slots`, so hard labels cost the same however many classes go unnamed.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt32

from jaxminimax.game import rules
from jaxminimax.game.rules import Game
from jaxminimax.kernels import Index, Number, Rounds, Scanned, Totals, coins, indices
from jaxminimax.kernels.blocks import add_up, matmul
from jaxminimax.kernels.reductions import hard_maximum
from jaxminimax.losses.categorical import GAP, are_labels, fill
from jaxminimax.losses.loss import Column, Prediction

Scores = Float[Array, "slots playouts"]

# Up to this many labels get a true ranking, from a table of every order. More get independent uniform scores,
# which keep the bound at √((k + 1)/k) times the spread.
RANKED = 7


class Slots(NamedTuple):
    """A round's `size` labels in play. `of` gives each class's slot, and the last slot for all others."""

    of: Int[Array, "*block classes"]
    size: Int[Array, "*block"]


def width(game: Game) -> int:
    """The most slots that a round can need, and one more for the labels that are not in play."""
    classes = game.loss.shape[0]
    return 1 + (min(classes, game.count) if are_labels(game.experts) else classes)


def named(column: Column, game: Game) -> Bool[Array, " classes"]:
    """The labels to which some expert gives a chance."""
    if not are_labels(column):
        return column.max(axis=0) > 0
    classes = game.loss.shape[0]
    return jnp.zeros(classes, bool).at[jnp.where(column == GAP, classes, column)].set(True, mode="drop")


def slots_of(in_play: Bool[Array, " classes"], game: Game) -> Slots:
    """Number the labels in play from 0."""
    numbers = jnp.cumsum(in_play, dtype=jnp.int32)
    return Slots(jnp.where(in_play, numbers - 1, width(game) - 1), numbers[-1])


def disputed(column: Column, game: Game) -> Slots:
    """The labels to which the experts give different chances. A lone hard label is among them, and scores 0."""
    return slots_of(named(column, game) if are_labels(column) else column.max(axis=0) != column.min(axis=0), game)


@functools.cache
def _orders() -> tuple[np.ndarray, np.ndarray]:
    """Every order of 0, 1, 2 … labels, with four bits for each label's rank; and where each size's orders start."""
    orders = [
        sum(rank << 4 * slot for slot, rank in enumerate(order))
        for size in range(RANKED + 1)
        for order in itertools.permutations(range(1, size + 1))
    ]
    return np.array(orders, np.uint32), np.cumsum([0] + [math.factorial(size) for size in range(RANKED + 1)])


def words(key: PRNGKeyArray, rounds: Rounds, playouts: int) -> UInt32[Array, "block playouts"]:
    """A random word for each round and playout."""
    return jax.vmap(lambda index: jax.random.bits(jax.random.fold_in(key, index), (playouts,), jnp.uint32))(rounds)


def scores(drawn: UInt32[Array, " playouts"], count: Index, game: Game) -> Scores:
    """Z for each slot and playout. Slots that are not in play score 0."""
    orders, starts = (jnp.asarray(each, jnp.uint32) for each in _orders())
    slots, size = jnp.arange(width(game), dtype=jnp.uint32)[:, None], jnp.minimum(count, RANKED)
    order = orders[starts[size] + drawn % (starts[size + 1] - starts[size])]
    ranks = (order[None] >> 4 * jnp.minimum(slots, RANKED)) & 15
    shares = ranks.astype(jnp.int32).astype(game.dtype) / (size + 1).astype(game.dtype)
    if width(game) - 1 > RANKED:
        uniform = coins.mixed(drawn[None] + slots * jnp.uint32(0x9E3779B9)) >> 8
        shares = jnp.where(count > RANKED, (uniform.astype(jnp.int32).astype(game.dtype) + 0.5) / 2**24, shares)
    return jnp.where(slots.astype(jnp.int32) < count, 3 * (shares - 0.5), 0)


def _slot_said(column: Column, slots: Slots, last: int) -> Int[Array, " experts"]:
    return jnp.where(column == GAP, last, slots.of[column])


def one_hot(column: Column, game: Game) -> Float[Array, "slots experts"]:
    """Mark the slot of each expert's hard label. A gap has none."""
    return jax.nn.one_hot(_slot_said(column, disputed(column, game), -1), width(game), dtype=game.dtype, axis=0)


def moves(column: Column, slots: Slots, scores: Scores) -> Totals:
    """Σ_y Z_y · F[f, y] for each expert and playout, less a term that all experts share."""
    if not are_labels(column):
        return matmul(column - column[:1], scores[slots.of])
    return scores[_slot_said(column, slots, len(scores) - 1)]


def ranking_moves(game: Game, column: Column, slots: Slots, drawn: UInt32[Array, " playouts"]) -> Totals:
    return moves(column, slots, scores(drawn, slots.size, game))


def totals(game: Game, key: PRNGKeyArray, playouts: int, first: Index | int = 0) -> Totals:
    """Each expert's total over the rounds from `first` on, in each ranking playout."""

    def describe(column: Column, index: Array) -> Slots:
        slots = disputed(column, game)
        return slots._replace(size=jnp.where(index >= first, slots.size, 0))

    return sum_moves(game, describe, functools.partial(ranking_moves, game), key, playouts)


def sum_moves(
    game: Game, describe: Callable[..., Slots], move: Callable[..., Totals], key: PRNGKeyArray, playouts: int
) -> Totals:
    """The sum over rounds of `move(column, describe(column, round), words)`."""

    def step(sums: Totals, rounds: Array) -> Scanned:
        columns = rules.columns(game, rounds)[0]
        return add_up(move, sums, (columns, jax.vmap(describe)(columns, rounds), words(key, rounds, playouts))), None

    return rules.scan_rounds(step, jnp.zeros((game.count, playouts), game.dtype), game, playouts)[0]


def gains_by_label(totals: Totals, column: Column, slots: Slots, game: Game, jump: Number | float = 1.0) -> Array:
    """The mean over playouts of how much the best total rises when a label's backers gain `jump`.

    Chances give an entry for each class. Hard labels give one for each slot, which is −∞ if nobody named it.
    """
    if not are_labels(column):
        totals = totals - hard_maximum(totals, 0)[None]
        return hard_maximum(totals[None] + jump * column.T[:, :, None], 1).mean(axis=1)
    last = width(game) - 1
    best = jnp.full((last + 1, totals.shape[1]), -1e30, totals.dtype).at[_slot_said(column, slots, last)].max(totals)
    rises = jnp.maximum(best - hard_maximum(best, 0)[None] + jump, 0)
    return jnp.where(indices(last + 1) < slots.size, rises.mean(axis=1), -jnp.inf)


def prediction(gains: Array, slots: Slots, game: Game) -> Prediction:
    """Water-fill the result of `gains_by_label`. A label that nobody named gets no chance."""
    if not are_labels(game.experts):
        return fill(gains)[0]
    chances = fill(jnp.where(slots.size > 0, gains, 0))[0]
    return jnp.where(slots.size > 0, chances[slots.of], 1 / game.loss.shape[0])
