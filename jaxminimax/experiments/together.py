"""Collaborative filtering as one game: every rating is a round, and the experts are the matrices of low trace norm."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxminimax.advisers.advise import advise
from jaxminimax.classes.norm_balls import TraceNorm
from jaxminimax.classes.oracle import class_regret
from jaxminimax.engine.play import play
from jaxminimax.experiments.biases import Biases
from jaxminimax.forecasters.guarded import DEFAULT_SHARE, Guarded
from jaxminimax.forecasters.minimax import Minimax
from jaxminimax.values.values import game_value

METHODS = ("online item popularity", "biases", "trace norm", "guarded biases")


def online_popularity(items: Int[np.ndarray, " rounds"], likes: Bool[np.ndarray, " rounds"]) -> np.ndarray:
    """The majority's opinion among the earlier ratings of each round's item, or 1/2 on a tie."""
    votes = pd.Series(np.where(likes, 1, -1))
    return (1 + np.sign((votes.groupby(items).cumsum() - votes).to_numpy())) / 2


def play_together(
    users: Int[np.ndarray, " rounds"],
    items: Int[np.ndarray, " rounds"],
    likes: Bool[np.ndarray, " rounds"],
    radius: float | None,
    key: PRNGKeyArray,
) -> pd.DataFrame:
    """A row for each method, on the ratings in this order."""
    if radius is None:
        radius = math.sqrt(len(np.unique(users)) * len(np.unique(items))) / 4
    popular = online_popularity(items, likes).astype(np.float32)
    mistakes, regrets, value = jax.device_get(
        _play(TraceNorm(users, items, radius), likes.astype(np.float32), popular, key)
    )
    found = {"method": METHODS, "ratings": len(likes), "radius": radius, "mistakes": mistakes.astype(float)}
    bounds = [np.nan, np.nan, float(value), (1 + DEFAULT_SHARE) * float(value)]
    return pd.DataFrame(found | {"share": mistakes / mistakes[0], "regret": regrets.astype(float), "bound": bounds})


@jax.jit
def _play(
    experts: TraceNorm, outcomes: Array, popular: Array, key: PRNGKeyArray
) -> tuple[Float[Array, " methods"], Float[Array, " methods"], Float[Array, ""]]:
    value = game_value(experts, key=jax.random.fold_in(key, 1)).mean

    def guarded(slack: Array) -> Array:
        return play(Guarded(Minimax(), slack, Biases()), experts, outcomes, key=key).predictions

    # With no slack the guard is the plain forecaster, so the two share one pass over the singular values.
    insured = jax.vmap(guarded)(jnp.array([0, DEFAULT_SHARE], value.dtype) * value)
    predictions = jnp.stack([popular, advise(Biases(), experts, outcomes).predictions, *insured])
    regrets = jax.lax.map(lambda own: class_regret(experts, own, outcomes), predictions)
    return jnp.abs(predictions - outcomes[None]).sum(axis=1), regrets, value
