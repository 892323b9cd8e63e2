"""The value of any game: the value itself where it is known, and bounds on both sides where it is not."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxminimax import _checks as checks
from jaxminimax._pytrees import brief
from jaxminimax.game import padding, rules
from jaxminimax.game.rules import Experts, Game
from jaxminimax.kernels import coins
from jaxminimax.kernels.estimates import Estimate, certain, safe_sqrt
from jaxminimax.losses.zero_one import ZeroOne, are_labels
from jaxminimax.values import class_positions, induction, methods, opponents, potential, quantities, rankings
from jaxminimax.values.methods import PlayoutsInput
from jaxminimax.values.playouts import Exact, Independent

DEFAULT_COUNT = 1024
Bound = TypeVar("Bound", bound=Estimate | None)


class ValueBounds(NamedTuple):
    """Estimates of a `lower` and an `upper` bound on a game's value."""

    lower: Estimate
    upper: Estimate

    def __repr__(self) -> str:
        return f"ValueBounds(lower={brief(self.lower)}, upper={brief(self.upper)})"


def value_bounds(game: Experts, *, key: PRNGKeyArray | None = None, playouts: PlayoutsInput = None) -> ValueBounds:
    """Bounds on the worst-case regret of the best forecaster. They are equal where that value is known.

    Args:
        game: a `Game`, or (N, T) predictions in [0, 1].
        key: needed unless the game is short enough to solve.
        playouts: a count, by default 1,024, or `Exact()`. The binary game takes all that `game_value` does.

    Returns:
        `lower` and `upper`, each an `Estimate` of one number.

    Example:
        >>> game = jm.Game(np.arange(3)[:, None] * np.ones(60, int), jm.losses.ZeroOne(3))
        >>> [round(float(side.mean)) for side in jm.value_bounds(game, key=jax.random.key(0))]
        [4, 5]
    """
    return _bounds(rules.as_game(game), checks.as_key(key), methods.as_playouts(playouts))


@jax.jit(static_argnames="count")
def _with_count(game: Game, key: Any, kind: Any, count: int | None) -> ValueBounds:
    playouts = count if kind is None else kind
    upper = upper_bound(game, key, playouts, "sampling playouts")
    lower = upper if is_known(game, playouts) else _lower_bound(game, key, playouts)
    if not game.delay and isinstance(game.loss, ZeroOne) and not is_known(game, playouts):
        lower = _where(jnp.isnan(two_labels(game)).any(), lower, upper)
    lower = _where(lower.mean > upper.mean, upper, _where(lower.mean < 0, certain(jnp.zeros_like(lower.mean)), lower))
    return checks.nan_unless(rules.is_valid(game), ValueBounds(lower, upper))


def _bounds(game: Game, key: Any, playouts: PlayoutsInput) -> ValueBounds:
    return _with_count(game, key, *((None, playouts) if isinstance(playouts, int) else (playouts, None)))


def _where(first: Array, one: Estimate, other: Estimate) -> Estimate:
    return jax.tree.map(functools.partial(jnp.where, first), one, other)


def is_solved(game: Game, playouts: PlayoutsInput) -> bool:
    """Whether these playouts ask for backward induction, which a short game gets by default."""
    if isinstance(playouts, Exact):
        induction.check_short(game)
    return isinstance(playouts, Exact) or induction.is_short(game)


def is_known(game: Game, playouts: PlayoutsInput) -> bool:
    """Whether `upper_bound` is the value on every table of this shape."""
    loss = game.loss
    if game.delay or not loss.tight:
        return False
    return game.is_binary or loss.linearised or loss.exp_concavity is not None or is_solved(game, playouts)


def as_count(playouts: PlayoutsInput, game: Game, default: int = DEFAULT_COUNT) -> int:
    """How many independent playouts to draw. The other kinds are signs, which only the binary game has."""
    if isinstance(playouts, Independent):
        return playouts.count
    if playouts is not None and not isinstance(playouts, int | Exact):
        raise ValueError(
            f"playouts is {playouts!r}, which suits only the binary game, not one with {rules.describe(game)}: "
            "give a count."
        )
    return playouts if isinstance(playouts, int) else default


def hedge_bound(game: Game) -> Float[Array, ""]:
    """√(ln N · Σ_t range_t² / 2), which exponential weights achieve. The range is that of the experts' losses."""
    return safe_sqrt(math.log(game.count) * (rules.spreads(game) ** 2).sum() / 2)


def ranking_bound(game: Game, key: PRNGKeyArray, count: int) -> Estimate:
    """The mean of the best total over ranking playouts."""
    return opponents.best_above_mean(rankings.totals(game, key, count))


def mixing_bound(game: Game) -> Float[Array, ""]:
    """ln N / η, which the aggregating algorithm achieves."""
    return math.log(game.count) / jnp.asarray(game.loss.mixability, game.dtype)


def summed_over_hands(bound: Callable[[Game, Any], Bound], game: Game, key: Any) -> Bound:
    """A bound for a game with a delay: the sum of the bounds of the games that are dealt from it."""
    hands = padding.dealt(game)
    keys = None if key is None else jax.random.split(key, len(hands))
    each = jax.lax.map(lambda own: bound(game._replace(experts=own[0], delay=0), own[1]), (hands, keys))
    return each and each._replace(mean=each.mean.sum(), stderr=safe_sqrt((each.stderr**2).sum()))


def upper_bound(game: Game, key: Any, playouts: PlayoutsInput, purpose: str) -> Estimate:
    """The least bound known on the value. `purpose` is what needs the key."""
    loss = game.loss
    if game.delay:
        return summed_over_hands(lambda hand, key: upper_bound(hand, key, playouts, purpose), game, key)
    if game.is_binary:
        short = induction.is_short(game) and isinstance(playouts, int)
        if isinstance(playouts, int) and not short:
            checks.need_key(key, purpose)
        if game.is_class:
            return class_positions.evaluate(class_positions.value, game.experts, None, key, None if short else playouts)
        return quantities.binary_value(game.table, key=key, playouts=None if short else playouts)
    count = as_count(playouts, game)
    if is_solved(game, playouts):
        return certain(induction.solve(game, jnp.zeros(game.count, game.dtype), 0)[0])
    if loss.linearised and not loss.tight:
        return certain(potential.tune(game).bound)
    if loss.mixability is not None and loss.exp_concavity is None:
        return certain(mixing_bound(game))
    key = coins.stream(checks.need_key(key, purpose), "playouts")
    if not isinstance(loss, ZeroOne):
        return (opponents.lopsided_coins if loss.linearised else opponents.shtarkov)(game, key, count)
    ranked, hedge = ranking_bound(game, key, count), hedge_bound(game)
    return _where(hedge < ranked.mean, certain(hedge), ranked)


def _lower_bound(game: Game, key: Any, playouts: PlayoutsInput) -> Estimate:
    if game.delay:
        prompt = game._replace(delay=0)
        lower = _bounds(prompt, key, playouts).lower
        if not (game.is_binary or (game.loss.linearised and game.loss.tight)):
            return lower
        # An adversary may keep to one side for d + 1 rounds, none of which is seen before they are over.
        hands = padding.dealt(game._replace(experts=game.table))
        repeated = upper_bound(prompt._replace(experts=hands.mean(axis=0)), key, playouts, "sampling playouts")
        repeated = Estimate(len(hands) * repeated.mean, len(hands) * repeated.stderr)
        return _where(repeated.mean > lower.mean, repeated, lower)
    if not game.loss.tight:
        return certain(jnp.zeros((), game.dtype))
    key, count = coins.stream(checks.need_key(key, "sampling playouts"), "lower"), as_count(playouts, game)
    return (opponents.named_labels if isinstance(game.loss, ZeroOne) else opponents.one_true_expert)(game, key, count)


def two_labels(game: Game) -> Float[Array, "experts rounds"]:
    """A 0-1 game as a binary table: each expert's chance of the round's last named label. NaN if a round has more."""

    def reduced(column: Array) -> Array:
        named = rankings.named(column, game)
        last = len(named) - 1 - jnp.argmax(named[::-1]).astype(jnp.int32)
        chances = (column == last).astype(game.dtype) if are_labels(column) else column[:, last]
        return jnp.where((named.sum() <= 2) & game.loss.awake(column).all(), chances, jnp.nan)

    return rules.each_round(reduced, game).T
