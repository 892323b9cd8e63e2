"""The bound of a schedule q̄: cost · Σ q̄ + E max_f (a playout's total), plus what a hard budget can add."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxminimax.forecasters.label_efficient.kinds import kind_of
from jaxminimax.forecasters.label_efficient.members import Members
from jaxminimax.forecasters.label_efficient.playouts import Draws, Facts, Kind, Sizes, inverse
from jaxminimax.game import rules
from jaxminimax.game.rules import Game
from jaxminimax.kernels.blocks import map_wide
from jaxminimax.kernels.reductions import Estimate, average, certain, hard_maximum
from jaxminimax.kernels.sweeps import Totals
from jaxminimax.losses.loss import Number

Chances = Float[Array, " rounds"]
# A study sweeps the budget as a traced float.
Budget = int | Number | None

# In the binary game that is up to 8 rounds.
_EXACT_PLAYOUTS = 2**14
# The fewest queries that all playouts together must hold for their mean to be trusted.
_ENOUGH_QUERIES = 64
_SLOPE_PLAYOUTS = 512


def is_exact(kind: Kind) -> bool:
    """Whether the game is short enough to list every playout."""
    return (1 + kind.options) ** min(kind.game.rounds, 15) <= _EXACT_PLAYOUTS


def schedule_bound(
    kind: Kind, sizes: Sizes, chances: Chances, cost: Number, budget: Budget, key: PRNGKeyArray | None, count: int
) -> Estimate:
    """The bound, exact in a short game, which has no key, and otherwise from `count` playouts."""
    if key is None:
        kept = chances > 0
        regret = certain(_enumerated(kind, chances))
    else:
        kept = ~_too_rare(sizes.spread, chances, count)
        regret = _sampled(kind, jnp.where(kept, chances, 0), key, count)
    # Any round can be charged on its own instead.
    alone = jnp.where(chances > 0, sizes.reach, sizes.blind)
    total = jnp.minimum(regret.mean + jnp.where(kept, 0, alone).sum(), alone.sum())
    return Estimate(cost * chances.sum() + overrun(sizes.spread, chances, budget) + total, regret.stderr)


def overrun(spread: Float[Array, " rounds"], chances: Chances, budget: Budget) -> Number:
    """Σ_t spread_t · P(more than `budget` queries before t), with Chernoff's bound for that chance."""
    if budget is None or (isinstance(budget, int) and budget >= len(chances)):
        return jnp.zeros((), spread.dtype)
    expected = jnp.cumsum(chances) - chances
    trials = (jnp.cumsum(chances > 0, dtype=jnp.int32) - (chances > 0).astype(jnp.int32)).astype(spread.dtype)
    possible = (trials > budget) & (expected > 0)
    in_tail = possible & (expected < budget + 1)
    mean, size = jnp.where(in_tail, expected, 0.5), jnp.where(in_tail, trials, budget + 2)
    over, under = budget + 1, size - (budget + 1)
    exponent = over * jnp.log(mean / over) + under * jnp.log1p((over - mean) / jnp.maximum(under, 1))
    return (spread * jnp.where(in_tail, jnp.exp(exponent), possible.astype(spread.dtype))).sum()


def _too_rare(spread: Float[Array, " rounds"], chances: Chances, count: int) -> Bool[Array, " rounds"]:
    """The rounds whose jumps of spread/q̄ are so large and rare that the playouts would miss them."""
    octaves = jnp.clip(jnp.frexp(lax.stop_gradient(spread * inverse(chances)))[1] + 32, 0, 63)
    queries = jnp.zeros(64, chances.dtype).at[octaves].add(count * lax.stop_gradient(chances))
    as_large = jnp.cumsum(queries[::-1])[::-1]
    return (chances == 0) | (as_large[octaves] < _ENOUGH_QUERIES)


def _enumerated(kind: Kind, chances: Chances) -> Number:
    facts = kind.facts(rules.columns(kind.game, jnp.arange(len(chances), dtype=jnp.int32))[0])
    moves = jnp.pad(jax.vmap(kind.every_unit)(facts) * inverse(chances)[:, None, None], ((0, 0), (1, 0), (0, 0)))
    odds = jnp.concatenate([1 - chances[:, None], jnp.repeat(chances[:, None] / kind.options, kind.options, 1)], 1)
    totals = functools.reduce(lambda so_far, move: (so_far[:, None] + move[None]).reshape(-1, move.shape[1]), moves)
    return (functools.reduce(jnp.kron, odds) * kind.best(totals)).sum()


def _sampled(kind: Kind, chances: Chances, key: PRNGKeyArray, count: int) -> Estimate:
    totals = kind.totals(lax.stop_gradient(chances), key, count)
    mean, stderr = average(totals.max(axis=0), exact=False)
    frozen = lax.stop_gradient((kind.game, totals[:, :_SLOPE_PLAYOUTS]))
    return Estimate(mean + _through_chances(chances, *frozen, key), stderr)


@jax.custom_jvp
def _through_chances(chances: Chances, game: Game, totals: Totals, key: PRNGKeyArray) -> Number:
    """0, with the gradient of E max in the chances. Freezing the draws would get that wrong by a factor of 2."""
    return jnp.zeros_like(chances[0])


@_through_chances.defjvp
def _through_chances_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Number, Number]:
    chances, game, totals, key = primals
    kind = kind_of(game)
    if isinstance(kind, Members):
        return _through_chances(*primals), (lax.stop_gradient(kind.slopes(chances, key)) * tangents[0]).sum()

    def expected(others: Totals, unit: Array, chance: Number) -> Number:
        """E max with this round's own weight averaged exactly, and the other rounds as sampled."""
        queried = sum(hard_maximum(chance * others + side * unit, 0) for side in (1, -1)) / 2
        return (queried + (1 - chance) * others.max(axis=0)).mean()

    def slope(now: tuple[Facts, Draws, Number]) -> Number:
        facts, draws, chance = now
        at = functools.partial(expected, totals - kind.move(facts, draws), kind.unit(facts, draws.words))
        return jax.jvp(at, (chance,), (jnp.ones_like(chance),))[1]

    def step(_: None, rounds: Array) -> tuple[None, Array]:
        now, facts = rules.during(chances, rounds), kind.facts(rules.columns(game, rounds)[0])
        return None, map_wide(slope, (facts, kind.draws(key, rounds, now, totals.shape[1]), now), totals.size)

    slopes = lax.stop_gradient(rules.scan_rounds(step, None, game, totals.shape[1])[1])
    return _through_chances(*primals), (slopes * tangents[0]).sum()
