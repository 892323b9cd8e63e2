"""The default schedule q̄_u = min(1, λ · the deviation of round u), and the search for the λ with the least bound.

Stored plans and labels files are replayed from their seeds, so a change here that moves λ makes them unreadable.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from jaxminimax._checks import need_key
from jaxminimax.forecasters.label_efficient import bound
from jaxminimax.forecasters.label_efficient.bound import Budget
from jaxminimax.forecasters.label_efficient.members import Members
from jaxminimax.forecasters.label_efficient.playouts import Kind, PerRound, Sizes, inverse
from jaxminimax.game import rules
from jaxminimax.kernels import tracing
from jaxminimax.losses.loss import Number
from jaxminimax.values.playouts import Hadamard
from jaxminimax.values.totals import best_totals

_SHORT_GAME = 64
_SHORT_PLAYOUTS = 2048
_LONG_PLAYOUTS = 256
_COARSE = 8
# log2 of a λ so large that every round with a disagreement is queried.
_ALWAYS = 60.0


def chances_at(rate: Number, deviations: PerRound) -> PerRound:
    """q̄ for λ = `rate`."""
    return jnp.minimum(rate * deviations, 1)


def best_rate(kind: Kind, sizes: Sizes, cost: Number, budget: Budget, key: PRNGKeyArray | None) -> Number:
    """The λ that minimises the bound, as far as a sampled search finds it. The bound holds for any λ."""
    game, sizes, cost = lax.stop_gradient((kind.game, sizes, cost))
    kind, horizon = type(kind)(game), rules.horizon(game)
    if game.rounds > _SHORT_GAME and not game.is_class:
        table, scale = kind.stand_in(need_key(key, "sampling the schedule"))

    def objective(power: Number) -> Number:
        chances = chances_at(2**power, sizes.deviation)
        if game.rounds <= _SHORT_GAME:
            return bound.schedule_bound(kind, sizes, chances, cost, budget, key, _SHORT_PLAYOUTS).mean
        # Weights ±1/√q̄ have the variance of the true ones, and Hadamard playouts sum them in O(NT). The same
        # signs serve every λ, so the objective is smooth, and rare queries raise it where they would fool the bound.
        weights = jnp.sqrt(inverse(chances))
        if isinstance(kind, Members):
            regret = kind.rough_regret(weights, key)
        else:
            level = jnp.zeros((1, game.count), game.dtype)
            regret = scale * best_totals(table, level, weights, Hadamard(_LONG_PLAYOUTS), key).mean()
        return regret + cost * chances.sum() + bound.overrun(sizes.spread, chances, budget)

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
