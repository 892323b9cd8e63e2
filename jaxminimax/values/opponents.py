"""Adversaries who draw outcomes at random. The mean regret of the best reply to one bounds the value from below."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxminimax.game import rules
from jaxminimax.game.regret import total
from jaxminimax.game.rules import Game
from jaxminimax.kernels import coins, tracing
from jaxminimax.kernels.blocks import matmul
from jaxminimax.kernels.estimates import Estimate, average
from jaxminimax.kernels.maxima import hard_maximum
from jaxminimax.losses.loss import Column
from jaxminimax.losses.zero_one import are_labels
from jaxminimax.values import rankings


def best_above_mean(totals: Float[Array, "experts playouts"]) -> Estimate:
    """The mean of the best total, if each expert's has mean 0. Taking off their mean then only lowers the variance."""
    return average(hard_maximum(totals, 0) - totals.mean(axis=0), exact=False)


def _uniforms(key: PRNGKeyArray, rounds: Array, playouts: int, game: Game) -> Float[Array, "block playouts"]:
    return (rankings.words(key, rounds, playouts) >> 8).astype(jnp.int32).astype(game.dtype) / 2**24


def lopsided_coins(game: Game, key: PRNGKeyArray, playouts: int) -> Estimate:
    """Outcomes above or below all experts, at odds that make every prediction as good. It is the value itself."""

    def step(totals: Array, rounds: Array) -> tuple[Array, None]:
        columns = rules.columns(game, rounds)[0]
        down, up = (side[:, None] for side in jax.vmap(game.loss.slopes)(columns))
        weights = jnp.where(_uniforms(key, rounds, playouts, game) < down / (down + up), up, -down)
        return totals + matmul((columns - columns[:, :1]).T, weights), None

    return best_above_mean(rules.scan_rounds(step, jnp.zeros((game.count, playouts), game.dtype), game, playouts)[0])


def named_labels(game: Game, key: PRNGKeyArray, playouts: int) -> Estimate:
    """One of the k labels that some expert gives a chance, uniformly. No prediction is right more than 1 time in k."""

    def move(column: Column, slots: rankings.Slots, drawn: Array) -> Array:
        chosen = (drawn % jnp.maximum(slots.size, 1).astype(jnp.uint32)).astype(jnp.int32)
        hits = (jnp.arange(rankings.width(game), dtype=jnp.int32)[:, None] == chosen[None]) & (slots.size > 0)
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


def _outcome_chances(game: Game, column: Column) -> Float[Array, "outcomes experts"]:
    """Each expert as a distribution over the loss's branches, whose mean is its prediction."""
    if game.loss.outcome_count:
        return column.T if game.loss.shape else jnp.stack([1 - column, column])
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
    sources = jnp.arange(max(-(-playouts // game.count), 2) * game.count, dtype=jnp.int32) % game.count

    def one(totals: Array, now: tuple[Array, Array]) -> tuple[Array, None]:
        chances = _outcome_chances(game, now[0])
        totals = totals + _likelihoods(chances, _drawn(chances[:, sources], now[1]))
        return totals - lax.stop_gradient(jnp.take_along_axis(totals, sources[:, None], axis=1)), None

    def step(totals: Array, rounds: Array) -> tuple[Array, None]:
        return tracing.scan(one, totals, (rules.columns(game, rounds)[0], _uniforms(key, rounds, len(sources), game)))

    totals = rules.scan_rounds(step, jnp.zeros((len(sources), game.count), game.dtype), game, len(sources))[0]
    # The sequences came from the mean of the experts. Holding that fixed, as a proposal, makes the gradient right.
    ratios = jnp.exp(hard_maximum(totals, 1) - lax.stop_gradient(jax.nn.logsumexp(totals, axis=1)))
    mean, stderr = average(ratios, exact=False)
    return Estimate(jnp.log(game.count * mean), stderr / mean)


def one_true_expert(game: Game, key: PRNGKeyArray, playouts: int) -> Estimate:
    """Outcomes drawn from a random expert. Under Brier and square loss the best reply is the posterior mean."""
    sources = jax.random.randint(coins.stream(key, "sources"), (playouts,), 0, game.count)

    def one(carry: tuple[Array, Array], now: tuple[Array, Array]) -> tuple[tuple[Array, Array], None]:
        (likelihoods, regrets), (column, uniforms) = carry, now
        chances = _outcome_chances(game, column)
        drawn = _drawn(chances[:, sources], uniforms)
        outcomes = (
            drawn.astype(game.dtype) if game.loss.outcome_count else game.loss.extremes(column[0], column[0])[drawn]
        )
        replies = matmul(jax.nn.softmax(likelihoods, axis=1), game.loss.within(column))
        regrets = regrets + jax.vmap(game.loss.regrets, (0, None, 0))(replies, column, outcomes)
        return (likelihoods + _likelihoods(chances, drawn), regrets), None

    def step(carry: tuple[Array, Array], rounds: Array) -> tuple[tuple[Array, Array], None]:
        return tracing.scan(one, carry, (rules.columns(game, rounds)[0], _uniforms(key, rounds, playouts, game)))

    zeros = jnp.zeros((playouts, game.count), game.dtype)
    return average(hard_maximum(rules.scan_rounds(step, (zeros, zeros), game, playouts)[0][1], 1), exact=False)
