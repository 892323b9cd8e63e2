"""The binary game in which the best expert loses at most k: exact steps for a short game, and a bound for any."""

import math

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxminimax.game import assumptions
from jaxminimax.game.rules import Game
from jaxminimax.kernels import Number, PerExpert
from jaxminimax.losses.loss import Column

# The value of a position that breaks the assumption. It stands for −∞, of which no difference can be taken.
_RULED_OUT = -1e4
# Below the least rate, float32 would lose the difference of two potentials.
_LEAST_RATE, _GREATEST_RATE = 2**-10, 30


def ruled_out(game: Game, values: Float[Array, " sequences"]) -> Float[Array, " sequences"]:
    """Rule out the ends of the game at which the best loss, which is minus the value, is over k."""
    return jnp.where(assumptions.meets_best_loss(game, -values), values, _RULED_OUT)


def equalise(values: Float[Array, " 2"], column: Column) -> tuple[Number, Number]:
    """Return the best prediction and its value, where the two outcomes' values may differ by more than 1."""
    return jnp.clip((1 + values[1] - values[0]) / 2, 0, 1), jnp.maximum(values.max(), (1 + values.sum()) / 2)


def unless_broken(game: Game, value: Number, best: Number, losses: PerExpert, column: Column) -> tuple[Number, Number]:
    """Return a solved value and prediction, or −∞ and the potential's prediction if no outcomes can still meet k."""
    broken = value < _RULED_OUT / 2
    return jnp.where(broken, -jnp.inf, value), jnp.where(broken, predict(tune(game)[0], losses, column), best)


def _scale(rate: Array) -> Array:
    """Return κ, for which 1/κ = 2 · ln(2 / (1 + exp(−η)))."""
    return -0.5 / jnp.log1p(jnp.expm1(-rate) / 2)


def tune(game: Game) -> tuple[Number, Number]:
    """Return the rate η with the least bound on the regret, (κη − 1) · k + κ · ln N, and that bound."""

    def bound(rate: Array) -> Array:
        return (_scale(rate) * rate - 1) * jnp.asarray(game.best_loss, game.dtype) + _scale(rate) * math.log(game.count)

    low, high = jnp.asarray([_LEAST_RATE, _GREATEST_RATE], game.dtype)
    for _ in range(3):
        rates = lax.stop_gradient(low * (high / low) ** jnp.linspace(0, 1, 65, dtype=game.dtype))
        best = bound(rates).argmin()
        low, high = rates[jnp.maximum(best - 1, 0)], rates[jnp.minimum(best + 1, 64)]
    return rates[best], bound(rates[best])


def predict(rate: Number, losses: PerExpert, column: Column) -> Number:
    """Equalise the potential κ · ln Σ exp(−η · loss) over the two outcomes."""
    after = (losses - lax.stop_gradient(losses.min()))[None] + jnp.stack([column, 1 - column])
    return equalise(_scale(rate) * jax.nn.logsumexp(-rate * after, axis=1), column)[0]
