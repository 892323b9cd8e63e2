"""The value of any game: the value itself where it is known, and bounds on both sides where it is not.

A short game is solved by backward induction. The mean regret of the best reply to a random adversary is a lower bound.
A loss that is played against its tangent has an upper bound on every sequence, the soft potential:

    Φ_t(r) = ln Σ_f exp(η · r_f + Σ_{u≥t} ln E exp(η · w_u · g_u[f])) / η

Here g is a round's predictions less a centre, and w is the slope B with chance A/(A + B), and −A otherwise.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxminimax import _checks as checks
from jaxminimax._pytrees import brief
from jaxminimax.game import rules
from jaxminimax.game.regret import total
from jaxminimax.game.rules import Experts, Game
from jaxminimax.kernels import Flag, Index, Number, PerExpert, Rounds, Scanned, Table, coins, indices, tracing
from jaxminimax.kernels.blocks import matmul
from jaxminimax.kernels.reductions import Estimate, average, certain, hard_maximum, safe_sqrt
from jaxminimax.losses.categorical import ZeroOne, are_labels
from jaxminimax.losses.loss import Column, Loss, Prediction
from jaxminimax.values import quantities, rankings, small_loss
from jaxminimax.values.playouts import Exact, Independent, PlayoutsInput, as_playouts

DEFAULT_COUNT = 1024
# The most sequences of outcomes that backward induction takes by default, and when it is asked for.
_BY_DEFAULT, _ON_REQUEST = 2**12, 2**16
# Rates lie on a grid of this many to the octave, so that the best one stays put as the experts move a little.
_STEPS = 8
# In a longer game each round's term is nearly quadratic, and the rate that this suggests needs no search.
_SEARCHED_ROUNDS = 1024
# Below this a series is good to float32's precision, where the closed form would cancel.
_SMALL = 0.125


def is_short(game: Game, sequences: int = _BY_DEFAULT) -> bool:
    """Whether the game has at most that many sequences. A real outcome has two that matter: the extremes."""
    return game.rounds < sequences.bit_length() and (game.loss.outcome_count or 2) ** game.rounds <= sequences


def solve(game: Game, behind: PerExpert, first: Index | int) -> tuple[Number, Prediction]:
    """The value and the optimal prediction before round `first`, when the experts have lost `behind` so far."""
    if not is_short(game, _ON_REQUEST):
        raise ValueError(
            f"playouts=Exact() takes at most {_ON_REQUEST:,} sequences of outcomes under this loss, and the game has "
            f"{game.loss.outcome_count or 2}^{game.rounds}: leave playouts at its default."
        )
    rounds = indices(game.rounds)
    columns = rules.columns(game, rounds)[0]
    losses = jax.vmap(game.loss.branches)(columns).astype(game.dtype)
    # The rounds already played stay in the tree, with nothing at stake, so that its shape is fixed.
    totals = -behind[None]
    for branches in jnp.where((rounds >= first)[:, None, None], losses, 0):
        totals = (totals[:, None] - branches[None]).reshape(-1, game.count)
    values = hard_maximum(totals, 1)
    equalise = game.loss.equalise if game.best_loss is None else small_loss.equalise
    values = values if game.best_loss is None else small_loss.ruled_out(game, values)
    found = [(values[0], jnp.zeros(game.loss.shape, game.dtype))]
    for column in columns[::-1]:
        predictions, values = jax.vmap(equalise, (0, None))(values.reshape(-1, losses.shape[1]), column)
        found.insert(0, (values[0], predictions[0]))
    value, prediction = (jnp.stack(each)[first] for each in zip(*found, strict=True))
    if game.best_loss is not None:
        return small_loss.unless_broken(game, value, prediction, behind, columns[first])
    return value, prediction


class Tuning(NamedTuple):
    """η, whether the centre is the midrange or else the mean, and each expert's sum over the whole game."""

    rate: Number
    midrange: Flag
    ahead: PerExpert

    @property
    def bound(self) -> Number:
        """Φ_0(0), which bounds the regret."""
        return jax.nn.logsumexp(self.ahead) / self.rate


def gaps(column: Column, midrange: Array | float) -> PerExpert:
    """Compute g, from a centre that share of the way from the mean to the midrange. It is 0 where all experts agree."""
    apart, share = column - column[0], jnp.asarray(midrange, column.dtype)
    return apart - share * (apart.min() + apart.max()) / 2 - (1 - share) * apart.mean()


def cumulants(loss: Loss, column: Column, rate: Number, midrange: Array | float) -> PerExpert:
    """ln E exp(η · w · g) for one round."""
    down, up = loss.slopes(column)
    # w is (A + B) times a coin that shows 1 with this chance, less its mean.
    chance, z = down / (down + up), (down + up) * rate * gaps(column, midrange)
    variance, skew, small = chance * (1 - chance), 1 - 2 * chance, jnp.clip(z, -_SMALL, _SMALL)
    terms = (1 / 2, skew / 6, (1 - 6 * variance) / 24, skew * (1 - 12 * variance) / 120)
    series = variance * small**2 * (terms[0] + small * (terms[1] + small * (terms[2] + small * terms[3])))
    # Taking out the larger exponent leaves one exponential, which cannot overflow.
    larger = jnp.where(z > 0, chance, 1 - chance)
    closed = (1 - larger) * jnp.abs(z) + jnp.log(larger + (1 - larger) * jnp.exp(-jnp.abs(z)))
    return jnp.where(jnp.abs(z) < _SMALL, series, closed)


def tune(game: Game) -> Tuning:
    """The centre and the rate with the least bound, as far as a search finds them. The bound holds for any."""
    frozen, loss = lax.stop_gradient(game), lax.stop_gradient(game.loss)

    def halved_variances(column: Column) -> tuple[Array, ...]:
        return tuple(math.prod(loss.slopes(column)) * gaps(column, midrange) ** 2 / 2 for midrange in (False, True))

    def best(rates: Array, ahead: Array) -> tuple[Array, Array]:
        bounds = jax.nn.logsumexp(ahead, axis=-1) / rates
        index = jnp.argmin(bounds.ravel())
        return jnp.broadcast_to(rates, bounds.shape).ravel()[index], index >= bounds.shape[1]

    variances = total(frozen, halved_variances)
    guess = jnp.round(jnp.log2(math.log(max(game.count, 2)) / jnp.maximum(variances.max(), 1e-30)) / 2)
    rates = 2 ** (guess + jnp.arange(-3 * _STEPS, 3 * _STEPS, dtype=game.dtype) / _STEPS)[None]
    rate, midrange = best(rates, rates[..., None] ** 2 * variances[:, None])
    if game.rounds <= _SEARCHED_ROUNDS:
        near = rate * 2 ** (jnp.arange(-3, 5, dtype=game.dtype) / 4)
        sums = total(frozen, lambda column: jax.vmap(lambda rate: cumulants(loss, column, rate, midrange))(near))
        rate = best(near[None], sums[None])[0]
    return Tuning(rate, midrange, total(game, lambda column: cumulants(game.loss, column, rate, midrange)))


def best_above_mean(totals: Float[Array, "experts playouts"]) -> Estimate:
    """The mean of the best total, if each expert's has mean 0. Taking off their mean then only lowers the variance."""
    return average(hard_maximum(totals, 0) - totals.mean(axis=0), exact=False)


def _uniforms(key: PRNGKeyArray, rounds: Array, playouts: int, game: Game) -> Float[Array, "block playouts"]:
    return (rankings.words(key, rounds, playouts) >> 8).astype(jnp.int32).astype(game.dtype) / 2**24


def lopsided_coins(game: Game, key: PRNGKeyArray, playouts: int) -> Estimate:
    """Outcomes above or below all experts, at odds that make every prediction as good. It is the value itself."""

    def step(totals: Array, rounds: Array) -> Scanned:
        columns = rules.columns(game, rounds)[0]
        down, up = (side[:, None] for side in jax.vmap(game.loss.slopes)(columns))
        weights = jnp.where(_uniforms(key, rounds, playouts, game) < down / (down + up), up, -down)
        return totals + matmul((columns - columns[:, :1]).T, weights), None

    return best_above_mean(rules.scan_rounds(step, jnp.zeros((game.count, playouts), game.dtype), game, playouts)[0])


def named_labels(game: Game, key: PRNGKeyArray, playouts: int) -> Estimate:
    """One of the k labels that some expert gives a chance, uniformly. No prediction is right more than 1 time in k."""

    def move(column: Column, slots: rankings.Slots, drawn: Array) -> Array:
        chosen = (drawn % jnp.maximum(slots.size, 1).astype(jnp.uint32)).astype(jnp.int32)
        hits = (indices(rankings.width(game))[:, None] == chosen[None]) & (slots.size > 0)
        return rankings.moves(column, slots, hits.astype(game.dtype))

    def shortfall(column: Column) -> Array:
        """By how much the experts' mean falls short of 1/k, which it does only where labels are missing."""
        count = rankings.named(column, game).sum(dtype=game.dtype)
        missing = (~game.loss.awake(column)).mean(dtype=game.dtype) if are_labels(column) else 0
        return (missing / jnp.where(count > 0, count, game.loss.shape[0]))[None]

    totals = rankings.sum_moves(
        game, lambda column, _: rankings.slots_of(rankings.named(column, game), game), move, key, playouts
    )
    mean, stderr = best_above_mean(totals)
    return Estimate(mean - total(game, shortfall)[0], stderr)


def _scan_drawn(step: Callable[..., Any], carry: Any, game: Game, key: PRNGKeyArray, playouts: int) -> Any:
    """The last carry of `step(carry, column, a uniform number for each playout)` over the game."""

    def block(carry: Any, rounds: Rounds) -> Scanned:
        inputs = (rules.columns(game, rounds)[0], _uniforms(key, rounds, playouts, game))
        return tracing.scan(lambda carry, now: (step(carry, *now), None), carry, inputs)

    return rules.scan_rounds(block, carry, game, playouts)[0]


def _outcome_chances(game: Game, column: Column) -> Float[Array, "outcomes experts"]:
    """Each expert as a distribution over the loss's branches, whose mean is its prediction."""
    if game.loss.outcome_count:
        return column.T if game.loss.has_classes else jnp.stack([1 - column, column])
    low, high = game.loss.extremes(column[0], column[0])
    share = jnp.clip((column - low) / jnp.where(high > low, high - low, 1), 0, 1)
    return jnp.stack([1 - share, share])


def _drawn(chances: Float[Array, "outcomes playouts"], uniforms: Float[Array, " playouts"]) -> Array:
    running = jnp.cumsum(lax.stop_gradient(chances), axis=0)
    return (running[:-1] <= uniforms[None] * running[-1:]).sum(axis=0, dtype=jnp.int32)


def _likelihoods(chances: Float[Array, "outcomes experts"], outcomes: Array) -> Float[Array, "playouts experts"]:
    return jnp.log(jnp.maximum(chances, jnp.finfo(chances.dtype).tiny))[outcomes]


def shtarkov(game: Game, key: PRNGKeyArray, playouts: int) -> Estimate:
    """The value under log loss: ln Σ_f E max_g (g's posterior), with the outcomes drawn from expert f."""
    sources = indices(max(-(-playouts // game.count), 2) * game.count) % game.count

    def step(totals: Array, column: Column, uniforms: Array) -> Array:
        chances = _outcome_chances(game, column)
        totals = totals + _likelihoods(chances, _drawn(chances[:, sources], uniforms))
        return totals - lax.stop_gradient(jnp.take_along_axis(totals, sources[:, None], axis=1))

    totals = _scan_drawn(step, jnp.zeros((len(sources), game.count), game.dtype), game, key, len(sources))
    # The sequences came from the mean of the experts. Holding that fixed, as a proposal, makes the gradient right.
    ratios = jnp.exp(hard_maximum(totals, 1) - lax.stop_gradient(jax.nn.logsumexp(totals, axis=1)))
    mean, stderr = average(ratios, exact=False)
    return Estimate(jnp.log(game.count * mean), stderr / mean)


def one_true_expert(game: Game, key: PRNGKeyArray, playouts: int) -> Estimate:
    """Outcomes drawn from a random expert. Under Brier and square loss the best reply is the posterior mean."""
    sources = jax.random.randint(coins.stream(key, "sources"), (playouts,), 0, game.count)

    def step(carry: tuple[Array, Array], column: Column, uniforms: Array) -> Scanned:
        (likelihoods, regrets), loss, chances = carry, game.loss, _outcome_chances(game, column)
        drawn = _drawn(chances[:, sources], uniforms)
        outcomes = drawn.astype(game.dtype) if loss.outcome_count else loss.extremes(column[0], column[0])[drawn]
        replies = matmul(jax.nn.softmax(likelihoods, axis=1), loss.within(column))
        regrets = regrets + jax.vmap(loss.regrets, (0, None, 0))(replies, column, outcomes)
        return likelihoods + _likelihoods(chances, drawn), regrets

    zeros = jnp.zeros((playouts, game.count), game.dtype)
    return average(hard_maximum(_scan_drawn(step, (zeros, zeros), game, key, playouts)[1], 1), exact=False)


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
    game, playouts = rules.as_game(game), as_playouts(playouts)
    kind, count = (None, playouts) if isinstance(playouts, int) else (playouts, None)
    return _bounds(game if is_capped(game) else game._replace(best_loss=None), checks.as_key(key), kind, count)


@jax.jit(static_argnames="count")
def _bounds(game: Game, key: Any, kind: Any, count: int | None) -> ValueBounds:
    playouts = count if kind is None else kind
    upper = upper_bound(game, key, playouts, "sampling playouts")
    if game.assumes:
        # No forecaster loses less than nothing. The value itself may be negative.
        lower = upper if is_known(game, playouts) else certain(-jnp.asarray(game.best_loss, game.dtype))
        return checks.nan_unless(rules.is_valid(game), ValueBounds(lower, upper))
    lower = upper if is_known(game, playouts) else _lower_bound(game, key, playouts)
    if not game.is_late and isinstance(game.loss, ZeroOne) and not is_known(game, playouts):
        lower = _where(jnp.isnan(two_labels(game)).any(), lower, upper)
    lower = _where(lower.mean > upper.mean, upper, _where(lower.mean < 0, certain(jnp.zeros_like(lower.mean)), lower))
    return checks.nan_unless(rules.is_valid(game), ValueBounds(lower, upper))


def _where(first: Array, one: Estimate, other: Estimate) -> Estimate:
    return jax.tree.map(functools.partial(jnp.where, first), one, other)


def is_solved(game: Game, playouts: PlayoutsInput) -> bool:
    """Whether these playouts ask for backward induction, which a short game gets by default."""
    return isinstance(playouts, Exact) or is_short(game)


def is_capped(game: Game) -> bool:
    """Whether the game has a `best_loss` that may rule out some outcomes. One of T or more is the plain game."""
    return game.best_loss is not None and (checks.is_traced(game.best_loss) or game.best_loss < game.rounds)


def is_known(game: Game, playouts: PlayoutsInput) -> bool:
    """Whether `upper_bound` is the value on every table of this shape."""
    loss = game.loss
    if game.is_late or not loss.tight:
        return False
    if game.best_loss is not None:
        return is_solved(game, playouts)
    return game.is_binary or loss.linearised or loss.exp_concavity is not None or is_solved(game, playouts)


def as_count(playouts: PlayoutsInput, game: Game, default: int = DEFAULT_COUNT) -> int:
    """The number of independent playouts to draw. The other kinds are signs, which only the binary game has."""
    if isinstance(playouts, Independent):
        return playouts.count
    if playouts is not None and not isinstance(playouts, int | Exact):
        raise ValueError(
            f"playouts is {playouts!r}, which suits only the binary game, not one with {rules.describe(game)}: "
            "give a count."
        )
    return playouts if isinstance(playouts, int) else default


def hedge_bound(game: Game) -> Number:
    """√(ln N · Σ_t range_t² / 2), which exponential weights achieve. The range is that of the experts' losses."""
    return safe_sqrt(math.log(game.count) * (rules.spreads(game) ** 2).sum() / 2)


def ranking_bound(game: Game, key: PRNGKeyArray, count: int) -> Estimate:
    return best_above_mean(rankings.totals(game, key, count))


def mixing_bound(game: Game) -> Number:
    """ln N / η, which the aggregating algorithm achieves."""
    return math.log(game.count) / jnp.asarray(game.loss.mixability, game.dtype)


def upper_bound(game: Game, key: Any, playouts: PlayoutsInput, purpose: str) -> Estimate:
    """The least bound known on the value. `purpose` is what needs the key."""
    loss = game.loss
    if game.is_late:
        # Copies take turns, each with no delay, and their bounds add.
        copies, prompt = rules.split_by_slot(game)[: game.most_open], rules.on_time(game, game.experts)
        inputs = (copies, None if key is None else jax.random.split(key, len(copies)))
        each = lax.map(lambda own: upper_bound(prompt._replace(experts=own[0]), own[1], playouts, purpose), inputs)
        return Estimate(each.mean.sum(), safe_sqrt((each.stderr**2).sum()))
    if game.best_loss is not None:
        if is_solved(game, playouts):
            return certain(solve(game, jnp.zeros(game.count, game.dtype), 0)[0])
        plain, small = upper_bound(game._replace(best_loss=None), key, playouts, purpose), small_loss.tune(game)[1]
        return _where(small < plain.mean, certain(small), plain)
    if game.is_binary:
        short = is_short(game) and isinstance(playouts, int)
        if isinstance(playouts, int) and not short:
            checks.need_key(key, purpose)
        return quantities.binary_value(game, key=key, playouts=None if short else playouts)
    count = as_count(playouts, game)
    if is_solved(game, playouts):
        return certain(solve(game, jnp.zeros(game.count, game.dtype), 0)[0])
    if loss.linearised and not loss.tight:
        return certain(tune(game).bound)
    if loss.mixability is not None and loss.exp_concavity is None:
        return certain(mixing_bound(game))
    key = coins.stream(checks.need_key(key, purpose), "playouts")
    if not isinstance(loss, ZeroOne):
        return (lopsided_coins if loss.linearised else shtarkov)(game, key, count)
    ranked, hedge = ranking_bound(game, key, count), hedge_bound(game)
    return _where(hedge < ranked.mean, certain(hedge), ranked)


def _lower_bound(game: Game, key: Any, playouts: PlayoutsInput) -> Estimate:
    if game.timing and game.is_late:
        return certain(jnp.zeros((), game.dtype))
    if game.delay:
        prompt = game._replace(delay=0)
        lower = value_bounds(prompt, key=key, playouts=playouts).lower
        if not (game.is_binary or (game.loss.linearised and game.loss.tight)):
            return lower
        # An adversary may keep to one side for d + 1 rounds, none of which is seen before they are over.
        copies = rules.split_by_slot(game._replace(experts=game.table))
        repeated = upper_bound(prompt._replace(experts=copies.mean(axis=0)), key, playouts, "sampling playouts")
        repeated = Estimate(len(copies) * repeated.mean, len(copies) * repeated.stderr)
        return _where(repeated.mean > lower.mean, repeated, lower)
    if not game.loss.tight:
        return certain(jnp.zeros((), game.dtype))
    key, count = coins.stream(checks.need_key(key, "sampling playouts"), "lower"), as_count(playouts, game)
    return (named_labels if isinstance(game.loss, ZeroOne) else one_true_expert)(game, key, count)


@jax.jit
def two_labels(game: Game) -> Table:
    """A 0-1 game as a binary table: each expert's chance of the round's last named label. NaN if a round has more."""

    def reduced(column: Array) -> Array:
        named = rankings.named(column, game)
        last = len(named) - 1 - jnp.argmax(named[::-1]).astype(jnp.int32)
        chances = (column == last).astype(game.dtype) if are_labels(column) else column[:, last]
        return jnp.where((named.sum() <= 2) & game.loss.awake(column).all(), chances, jnp.nan)

    return rules.each_round(reduced, game).T
