"""Vovk's aggregating algorithm, for Brier and square loss. Under log loss it is Bayes's mixture."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxminimax.advisers.leaders import Tally
from jaxminimax.engine.protocol import Decision
from jaxminimax.engine.stepwise import Move, Round
from jaxminimax.forecasters.potentials.potential import Potential, Standing
from jaxminimax.game import rules
from jaxminimax.game.rules import Game
from jaxminimax.kernels.reductions import Estimate, certain
from jaxminimax.losses.loss import Column, Loss, Prediction
from jaxminimax.values.bounds import mixing_bound


@dataclass(frozen=True, eq=False, repr=False)
class Aggregating(Potential):
    """Its potential is logsumexp(η · r) / η, which needs no future."""

    def _move(self, memory: Standing, now: Round, game: Game) -> tuple[Standing, Move]:
        return memory, Move(Decision(aggregate(game.loss, memory.tally, now.column)))

    def _play(self, memory: Standing, rounds: Array, outcomes: Array, game: Game) -> tuple[Standing, Decision]:
        columns, loss = rules.columns(game, rounds)[0], game.loss
        tally, before = memory.tally.through(jax.vmap(loss.charges)(columns, loss.within(outcomes)))
        return Standing(tally, None), Decision(jax.vmap(aggregate, (None, 0, 0))(loss, before, columns))

    def _bound(self, game: Game, key: PRNGKeyArray | None, playouts: int | None) -> Estimate:
        return certain(mixing_bound(game))


def aggregate(loss: Loss, tally: Tally, column: Column) -> Prediction:
    """The prediction that loses no more than the potential falls, whatever the outcome."""
    rate = jnp.asarray(loss.mixability, column.dtype)
    if loss.exp_concavity is not None:
        return loss.mix(column, tally.weights(rate))
    values = jax.nn.logsumexp(-rate * (tally.behind[None] + loss.branches(column)), axis=1) / rate
    return loss.equalise(values, column)[0]
