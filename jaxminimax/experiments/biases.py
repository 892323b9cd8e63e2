"""A small learned recommender, as advice for the game of all users' ratings."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxminimax._pytrees import Result
from jaxminimax.advisers.protocol import Advice, Adviser, Label, Row
from jaxminimax.classes.norm_balls import TraceNorm
from jaxminimax.game.rules import Game


class Beliefs(Result):
    """A normal belief about each bias, and the three biases that each round adds up."""

    means: Float[Array, " biases"]
    variances: Float[Array, " biases"]
    places: Int[Array, "rounds 3"]


@dataclass(frozen=True, eq=False, repr=False)
class Biases(Adviser):
    """Advice against `TraceNorm`: a logistic model of an overall bias, the row's and the column's, learned online.

    Each bias starts as a standard normal, and a label updates its three by one Newton step, so there is nothing to
    tune. It advises the likelier outcome, and has no guarantee of its own.

    Example:
        >>> ratings = jm.classes.TraceNorm(["ann", "bob", "cy"], ["jaws", "jaws", "jaws"], radius=1)
        >>> jm.advise(jm.experiments.Biases(), ratings, [1, 1, 0]).predictions.tolist()
        [0.5, 1.0, 1.0]
    """

    def _check(self, game: Game) -> None:
        if not isinstance(game.experts, TraceNorm):
            raise ValueError("experts has no rows and columns for Biases to learn: pass a classes.TraceNorm.")

    def start(self, game: Game) -> Beliefs:
        rows, columns, shape = game.experts.rows, game.experts.columns, game.experts._shape
        places = jnp.stack([jnp.zeros_like(rows), 1 + rows, 1 + shape[0] + columns], axis=1)
        return Beliefs(jnp.zeros(1 + sum(shape), game.dtype), jnp.ones(1 + sum(shape), game.dtype), places)

    def predict(self, state: Beliefs, row: Row) -> Advice:
        logit = state.means[state.places[row.index]].sum()
        return Advice((1 + jnp.sign(logit)) / 2, jax.nn.sigmoid(logit))

    def learn(self, state: Beliefs, row: Row, label: Label) -> Beliefs:
        own, chance = state.places[row.index], label.advice.probabilities
        variances, curvature = state.variances[own], chance * (1 - chance)
        gains = variances / (1 + curvature * variances.sum())
        means = state.means.at[own].add(gains * (label.outcome - chance))
        return Beliefs(means, state.variances.at[own].multiply(1 - curvature * gains), state.places)
