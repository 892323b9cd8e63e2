"""The soft potential, for losses played against their tangent. It needs no playouts, and holds on every sequence.

    Φ_t(r) = ln Σ_f exp(η · r_f + Σ_{u≥t} ln E exp(η · w_u · g_u[f])) / η

Here g is a round's predictions less a centre, and w is the slope B with chance A/(A + B), and −A otherwise.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxminimax.game.regret import total
from jaxminimax.game.rules import Game
from jaxminimax.losses.loss import Column, Loss, Number

# Rates lie on a grid of this many to the octave, so that the best one stays put as the experts move a little.
_STEPS = 8
# In a longer game each round's term is nearly quadratic, and the rate that this suggests needs no search.
_SEARCHED_ROUNDS = 1024
# Below this a series is good to float32's precision, where the closed form would cancel.
_SMALL = 0.125


class Tuning(NamedTuple):
    """η, whether the centre is the midrange or else the mean, and each expert's sum over the whole game."""

    rate: Number
    midrange: Bool[Array, ""]
    ahead: Float[Array, " experts"]

    @property
    def bound(self) -> Number:
        """Φ_0(0), which bounds the regret."""
        return jax.nn.logsumexp(self.ahead) / self.rate


def gaps(column: Column, midrange: Bool[Array, ""] | bool) -> Float[Array, " experts"]:
    """g, exactly 0 where all experts agree."""
    apart = column - column[0]
    return apart - jnp.where(midrange, (apart.min() + apart.max()) / 2, apart.mean())


def cumulants(loss: Loss, column: Column, rate: Number, midrange: Bool[Array, ""] | bool) -> Float[Array, " experts"]:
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
