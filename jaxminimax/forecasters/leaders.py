"""Weights on the experts from their losses, as the guard and the baselines use them."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxminimax.forecasters.protocol import Decision
from jaxminimax.game.estimates import clip_rounding


def importance(decision: Decision) -> Float[Array, "..."]:
    """1/q on a query and 0 on a skip, which makes a weighted loss unbiased."""
    return jnp.where(decision.queried, 1 / jnp.where(decision.queried, decision.query_probability, 1), 0)


def weighted_mean(advice: Float[Array, "... experts"], weights: Float[Array, "... experts"]) -> Float[Array, "..."]:
    """The mean of the advice under weights that need not sum to 1."""
    return clip_rounding((weights * advice).sum(axis=-1) / weights.sum(axis=-1), 0, 1)


def leaders(losses: Float[Array, " experts"]) -> Float[Array, " experts"]:
    """1 for each expert with the least loss, and 0 for the others."""
    return (losses == losses.min()).astype(losses.dtype)


def leaders_mean(advice: Float[Array, " experts"], losses: Float[Array, " experts"]) -> Float[Array, ""]:
    """The mean prediction of the experts with the least loss."""
    return weighted_mean(advice, leaders(losses))


def exponential_weights(losses: Float[Array, "... experts"], rate: Array | float) -> Float[Array, "... experts"]:
    """exp(−rate · loss), scaled so that the leader's weight is 1."""
    return jnp.exp(-rate * (losses - losses.min(axis=-1, keepdims=True)))
