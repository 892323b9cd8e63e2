"""Bayesian probit regression by assumed-density filtering, under a few priors side by side.

With one slot its score is that of a 1. With a slot for each class, a label is taken as one comparison: its class
against a soft maximum of the others. So a label costs a rank-one update, however many classes there are.
"""

import jax
import jax.numpy as jnp
from jax.scipy.special import erfcx
from jaxtyping import Array, Float, Int

from jaxminimax._pytrees import Result

Slots = Float[Array, "slots features"]

# The logistic function at this slope is within 0.01 of the normal distribution function.
_SLOPE = 1.7


class Filters(Result):
    """A normal belief about the features' weights, for each prior."""

    means: Float[Array, "filters features"]
    covariances: Float[Array, "filters features features"]

    def logits(self, slots: Slots) -> Float[Array, "filters slots"]:
        """Return each filter's log odds, shrunk by its variance along the comparison that matters most."""

        def one(mean: Array, covariance: Array) -> Array:
            totals = _times(slots, mean)
            direction = slots[0] if len(slots) == 1 else _comparison(slots, totals, totals.argmax())[0]
            return _SLOPE * totals / _gain_and_spread(covariance, direction)[1]

        return jax.vmap(one)(self.means, self.covariances)

    def after(self, slots: Slots, answer: Int[Array, ""], seen: Float[Array, ""] | float = 1.0) -> "Filters":
        """Update the beliefs with a label, which changes nothing if `seen` is 0."""

        def one(mean: Array, covariance: Array) -> tuple[Array, Array]:
            totals = _times(slots, mean)
            direction, margin = (slots[0], totals[0]) if len(slots) == 1 else _comparison(slots, totals, answer)
            sign = (2 * answer - 1).astype(mean.dtype) if len(slots) == 1 else 1
            gain, spread = _gain_and_spread(covariance, direction)
            z = sign * margin / spread
            # The normal density over the distribution function, in a form that is exact far into the lower tail.
            pull = seen * (2 / jnp.pi) ** 0.5 / erfcx(-jnp.minimum(z, 7) / 2**0.5)
            narrowing = jnp.clip(pull * (pull + z), 0, 1) / spread**2
            return mean + sign * pull / spread * gain, covariance - narrowing * jnp.outer(gain, gain)

        return Filters(*jax.vmap(one)(self.means, self.covariances))


def _times(matrix: Array, vector: Array) -> Array:
    return (matrix * vector[None]).sum(axis=1)


def _gain_and_spread(covariance: Array, direction: Array) -> tuple[Array, Array]:
    """Σφ, and √(1 + φ·Σφ)."""
    gain = (covariance * direction[:, None]).sum(axis=0)
    return gain, jnp.sqrt(1 + jnp.maximum((direction * gain).sum(), 0))


def _comparison(slots: Slots, totals: Array, chosen: Array) -> tuple[Array, Array]:
    """The gradient in the weights of one class's lead over the others, and that lead."""
    others = jnp.arange(len(totals), dtype=chosen.dtype) != chosen
    rivals = jax.nn.softmax(_SLOPE * totals, where=others)
    lead = totals[chosen] - jax.nn.logsumexp(_SLOPE * totals, where=others) / _SLOPE
    return slots[chosen] - _times(slots.T, rivals), lead
