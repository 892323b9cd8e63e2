"""Online ridge regression of the outcome on the experts' deviations from their mean, for square loss."""

from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxminimax._pytrees import Result
from jaxminimax.advisers.protocol import Row
from jaxminimax.advisers.weighing import ratio, running_size
from jaxminimax.kernels import tracing
from jaxminimax.losses.loss import Number, PerExpert

# A round costs N², so a wider table goes without.
MOST_EXPERTS = 128
# The share of the past that each regression forgets in the time that an outcome takes to arrive.
_FORGETTING = (0.0, 0.1)
_STEPS = 4


class Ridge(Result):
    """Each regression's normal equations and their solution, in units of `size`, the experts' typical deviation."""

    gram: Float[Array, "regressions terms terms"]
    moments: Float[Array, "regressions terms"]
    solution: Float[Array, "regressions terms"]
    size: Number

    @classmethod
    def opening(cls, count: int, dtype: jnp.dtype) -> Self:
        """No rounds yet. The last term is the intercept."""
        zeros = jnp.zeros((len(_FORGETTING), count + 1), dtype)
        return cls(jnp.zeros((*zeros.shape, count + 1), dtype), zeros, zeros, zeros[0, 0])

    def weights(self, even: PerExpert) -> tuple[Float[Array, "regressions experts"], Float[Array, " regressions"]]:
        """Weights that sum to 1 on those who have an `even` share, and the intercepts."""
        slopes = jnp.where(even[None] > 0, self.solution[:, :-1], 0)
        return slopes + (1 - slopes.sum(axis=1, keepdims=True)) * even[None], self.solution[:, -1] * self.size

    def after(self, row: Row, even: PerExpert, outcome: Number, count: Number, delay: Number) -> "Ridge":
        """The regressions after label number `count`. Rounds that are open together count as one observation."""
        mean = row.loss.mix(row.predictions, even)
        deviations = jnp.where(row.awake, row.predictions - mean, 0)
        size = running_size(self.size, count, jnp.sqrt((even * deviations**2).sum() + 1e-36))
        terms = jnp.append(ratio(deviations, size), jnp.ones_like(size))
        units = jnp.append(jnp.full_like(even, ratio(self.size, size)), jnp.ones_like(size))
        kept = 1 - jnp.asarray(_FORGETTING, even.dtype)[:, None] / (delay + 1)
        gram = kept[..., None] * self.gram * jnp.outer(units, units)[None] + jnp.outer(terms, terms)[None]
        # While the experts all but agree, their deviations are no measure of a miss.
        miss = jnp.where(size > 1e-17, jnp.clip(ratio(outcome - mean, size), -1e4, 1e4), 0)
        moments = kept * self.moments * (units * units[0])[None] + (terms * miss)[None]
        solution = jax.vmap(_improved, (0, 0, 0, None))(gram, moments, self.solution, len(even) * (delay + 1))
        return Ridge(gram, moments, solution, size)


def _improved(gram: Array, moments: Array, solution: Array, penalty: Number) -> Array:
    """A few steps of conjugate gradients from the last solution, which one more round has moved only a little."""

    def times(vector: Array) -> Array:
        return (gram * vector[None]).sum(axis=1) + penalty * vector

    def step(carry: tuple[Array, Array, Array], _: None) -> tuple[tuple[Array, Array, Array], None]:
        solution, residual, direction = carry
        bent, before = times(direction), (residual**2).sum() + 1e-12
        length = (residual * direction).sum() / ((direction * bent).sum() + 1e-12)
        residual = residual - length * bent
        return (solution + length * direction, residual, residual + (residual**2).sum() / before * direction), None

    residual = moments - times(solution)
    return tracing.scan(step, (solution, residual, residual), None, length=_STEPS)[0][0]
