"""One new user's game, played by the forecasters and by two classic recommenders."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxminimax.engine.play import play
from jaxminimax.forecasters.guarded import Guarded
from jaxminimax.forecasters.label_efficient.forecaster import LabelEfficient
from jaxminimax.values.position import absolute_loss

METHODS = ("item popularity", "nearest neighbours", "label-efficient", "guarded", "guarded neighbours")
# Opinions are 1 for a like, 0 for a dislike, and 1/2 where there is no rating.
Opinions = Float[Array, "users items"]


def popularity(opinions: Opinions) -> Float[Array, " items"]:
    """The majority's opinion of each item, or 1/2 on a tie. Under absolute loss that beats the share of likes."""
    return (1 + jnp.sign((2 * opinions - 1).sum(axis=0))) / 2


def nearest_neighbours(
    opinions: Opinions, outcomes: Float[Array, " items"], asked: Bool[Array, " items"], count: int
) -> Float[Array, " items"]:
    """The majority's opinion among the `count` raters of each item who are nearest, and any who tie with them.

    Nearness is agreements less disagreements with the answers on earlier items.
    """
    votes = 2 * opinions - 1
    agreements = votes * jnp.where(asked, 2 * outcomes - 1, 0)[None]
    nearness = jnp.where(votes != 0, jnp.cumsum(agreements, axis=1) - agreements, -jnp.inf)
    last = lax.top_k(nearness.T, min(count, len(votes)))[0][:, -1]
    return popularity(jnp.where(nearness >= last[None], opinions, 0.5))


@functools.partial(jax.jit, static_argnames="neighbours")
def serve(
    opinions: Opinions, outcomes: Array, real: Bool[Array, " items"], cost: Array, key: Any, neighbours: int
) -> dict[str, Float[Array, " methods"]]:
    """Each method's mistakes, questions and regret. Rounds that are not `real` are padding, with 0 everywhere."""
    forecaster = LabelEfficient(cost).prepare(opinions, key=key)
    plain = play(forecaster, opinions, outcomes, key=key)
    # With one key the guard repeats its inner forecaster's questions, so the advice uses only answers that it has.
    advice = nearest_neighbours(opinions, outcomes, plain.queried, neighbours)
    guarded = [play(Guarded(forecaster, advice=given), opinions, outcomes, key=key) for given in (None, advice)]
    # The rival gets as many questions, and asks them first, when they help the most.
    first = real & (jnp.cumsum(real, dtype=jnp.int32) <= plain.labels)

    rivals = [popularity(opinions), nearest_neighbours(opinions, outcomes, first, neighbours)]
    predictions = jnp.stack([*rivals, *(record.predictions for record in (plain, *guarded))])
    mistakes = jnp.where(real[None], absolute_loss(predictions, outcomes[None]), 0).sum(axis=1)
    questions = jnp.stack([jnp.int32(0), plain.labels, *(record.labels for record in (plain, *guarded))])
    best = absolute_loss(opinions, outcomes[None]).sum(axis=1).min()
    return {"mistakes": mistakes, "questions": questions, "regret": mistakes - best}
