"""The bound of a schedule q̄, and the search for the λ with the least bound in q̄ = min(1, λ · a round's deviation).

Stored plans and labels files are replayed from their seeds, so a change here that moves λ makes them unreadable.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, PRNGKeyArray

from jaxminimax._checks import need_key
from jaxminimax.engine.protocol import Key
from jaxminimax.forecasters.label_efficient.playouts import (
    BinaryPlayouts,
    Chances,
    Facts,
    OraclePlayouts,
    PerRound,
    RoundDraws,
    Sizes,
    inverse,
    query_playouts,
)
from jaxminimax.game import rules
from jaxminimax.game.rules import Game
from jaxminimax.kernels import coins, tracing
from jaxminimax.kernels.blocks import map_wide
from jaxminimax.kernels.reductions import Estimate, average, certain, hard_maximum
from jaxminimax.kernels.sweeps import Totals
from jaxminimax.losses.loss import Number
from jaxminimax.values.playouts import Hadamard
from jaxminimax.values.totals import best_totals

# A study sweeps the budget as a traced float.
Budget = int | Number | None

# In the binary game that is up to 8 rounds.
_EXACT_PLAYOUTS = 2**14
# The fewest queries that all playouts together must hold for their mean to be trusted.
_ENOUGH_QUERIES = 64
_SLOPE_PLAYOUTS = 512
_SHORT_GAME = 64
_SHORT_PLAYOUTS = 2048
_LONG_PLAYOUTS = 256
_COARSE = 8
# log2 of a λ so large that every round with a disagreement is queried.
_ALWAYS = 60.0


def offered(chance: PerRound, labels: Array, budget: Budget) -> PerRound:
    """Return the true chance of a query after that many labels, which is 0 once the budget is spent."""
    if budget is None:
        return chance
    return jnp.where(labels >= budget if isinstance(budget, int) else labels.astype(chance.dtype) >= budget, 0, chance)


def best_rate(kind: BinaryPlayouts, sizes: Sizes, cost: Number, budget: Budget, key: Key) -> Number:
    """The λ that minimises the bound, as far as a sampled search finds it. The bound holds for any λ."""
    game, sizes, cost = lax.stop_gradient((kind.game, sizes, cost))
    kind, horizon = type(kind)(game), rules.horizon(game)
    if game.rounds > _SHORT_GAME and not game.is_class:
        table, scale = kind.stand_in(need_key(key, "sampling the schedule"))

    def objective(power: Number) -> Number:
        chances = jnp.minimum(2**power * sizes.deviation, 1)
        if game.rounds <= _SHORT_GAME:
            return schedule_bound(kind, sizes, chances, cost, budget, key, _SHORT_PLAYOUTS).mean
        # Weights ±1/√q̄ have the variance of the true ones, and Hadamard playouts sum them in O(NT). The same
        # signs serve every λ, so the objective is smooth, and rare queries raise it where they would fool the bound.
        weights = jnp.sqrt(inverse(chances))
        if isinstance(kind, OraclePlayouts):
            regret = kind.rough_regret(weights, key)
        else:
            level = jnp.zeros((1, game.count), game.dtype)
            regret = scale * best_totals(table, level, weights, Hadamard(_LONG_PLAYOUTS), key).mean()
        return regret + cost * chances.sum() + overrun(sizes.spread, chances, budget)

    # From half a label in all to 32 times a certain query. Whole powers keep λ constant as the experts move a little.
    lowest = -1 - jnp.round(jnp.log2(jnp.maximum(sizes.deviation.sum(), 1e-12)))
    with jax.enable_x64():  # so that its last bit is the same on every device, and for a traced horizon
        stride = ((6 + jnp.log2(horizon.astype(jnp.float64))) / (_COARSE - 1)).astype(game.dtype)
    # A budget needs a fine search, as the bound is steep where it runs out.
    moves = np.outer(0.5 ** np.arange(1, 5 if budget is None else 9), [1, -1]).ravel()
    grid = jnp.append(lowest + stride * jnp.arange(_COARSE, dtype=game.dtype), _ALWAYS)

    def attempt(best: tuple[Array, Array], step: tuple[Array, Array]) -> tuple[tuple[Array, Array], None]:
        number, is_move = step
        power = jnp.where(is_move, best[0] + number, number)
        value = objective(power)
        return (jnp.where(value <= best[1], power, best[0]), jnp.minimum(value, best[1])), None

    numbers = jnp.concatenate([grid, stride * jnp.asarray(moves, game.dtype)])
    start = (lowest, jnp.asarray(jnp.inf, game.dtype))
    (power, least), _ = tracing.scan(attempt, start, (numbers, jnp.arange(len(numbers)) >= len(grid)))
    cap = jnp.inf if budget is None else jnp.asarray(budget, game.dtype)
    # Free labels without a cap are all worth having, which sampling noise must not overrule.
    rate = jnp.where((least < sizes.blind.sum()) & (cap > 0), 2**power, 0)
    return jnp.where((cost == 0) & (cap >= horizon), 2**_ALWAYS, rate)


def sampling_key(kind: BinaryPlayouts, key: Key, purpose: str) -> Key:
    """Return the key for one purpose, or None if the game is short enough to list every playout."""
    is_exact = (1 + kind.options) ** min(kind.game.rounds, 15) <= _EXACT_PLAYOUTS
    return None if is_exact else coins.stream(need_key(key, f"sampling the {purpose}"), purpose)


def schedule_bound(
    kind: BinaryPlayouts,
    sizes: Sizes,
    chances: Chances,
    cost: Number,
    budget: Budget,
    key: Key,
    count: int,
) -> Estimate:
    """Compute cost · Σ q̄ + `overrun` + E max_f (a playout's total): exactly if there is no key, or from playouts."""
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


def overrun(spread: Chances, chances: Chances, budget: Budget) -> Number:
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


def _too_rare(spread: Chances, chances: Chances, count: int) -> Bool[Array, " rounds"]:
    """The rounds whose jumps of spread/q̄ are so large and rare that the playouts would miss them."""
    octaves = jnp.clip(jnp.frexp(lax.stop_gradient(spread * inverse(chances)))[1] + 32, 0, 63)
    queries = jnp.zeros(64, chances.dtype).at[octaves].add(count * lax.stop_gradient(chances))
    as_large = jnp.cumsum(queries[::-1])[::-1]
    return (chances == 0) | (as_large[octaves] < _ENOUGH_QUERIES)


def _enumerated(kind: BinaryPlayouts, chances: Chances) -> Number:
    facts = kind.facts(rules.columns(kind.game, jnp.arange(len(chances), dtype=jnp.int32))[0])
    moves = jnp.pad(jax.vmap(kind.every_unit)(facts) * inverse(chances)[:, None, None], ((0, 0), (1, 0), (0, 0)))
    odds = jnp.concatenate([1 - chances[:, None], jnp.repeat(chances[:, None] / kind.options, kind.options, 1)], 1)
    totals = functools.reduce(lambda so_far, move: (so_far[:, None] + move[None]).reshape(-1, move.shape[1]), moves)
    return (functools.reduce(jnp.kron, odds) * kind.best(totals)).sum()


def _sampled(kind: BinaryPlayouts, chances: Chances, key: PRNGKeyArray, count: int) -> Estimate:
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
    kind = query_playouts(game)
    if isinstance(kind, OraclePlayouts):
        return _through_chances(*primals), (lax.stop_gradient(kind.slopes(chances, key)) * tangents[0]).sum()

    def expected(others: Totals, unit: Array, chance: Number) -> Number:
        """E max with this round's own weight averaged exactly, and the other rounds as sampled."""
        queried = sum(hard_maximum(chance * others + side * unit, 0) for side in (1, -1)) / 2
        return (queried + (1 - chance) * others.max(axis=0)).mean()

    def slope(now: tuple[Facts, RoundDraws, Number]) -> Number:
        facts, draws, chance = now
        at = functools.partial(expected, totals - kind.move(facts, draws), kind.unit(facts, draws.words))
        return jax.jvp(at, (chance,), (jnp.ones_like(chance),))[1]

    def step(_: None, rounds: Array) -> tuple[None, Array]:
        now, facts = rules.during(chances, rounds), kind.facts(rules.columns(game, rounds)[0])
        return None, map_wide(slope, (facts, kind.draws(key, rounds, now, totals.shape[1]), now), totals.size)

    slopes = lax.stop_gradient(rules.scan_rounds(step, None, game, totals.shape[1])[1])
    return _through_chances(*primals), (slopes * tangents[0]).sum()
