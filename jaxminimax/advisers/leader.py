"""The simplest advice: that of the leading experts, or a list given in advance."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxminimax.advisers.best_member import BestMember
from jaxminimax.advisers.leaders import Tally, round_size
from jaxminimax.advisers.protocol import Advice, Adviser, Label, Row
from jaxminimax.engine.stepwise import Round
from jaxminimax.game import rules
from jaxminimax.game.regret import as_predictions
from jaxminimax.game.rules import Game


@dataclass(frozen=True, eq=False, repr=False)
class Leader(Adviser):
    """The mean prediction of the experts with the least loss, among those awake. A label counts 1/q times.

    Example:
        >>> jm.advise(jm.advisers.Leader(), [[0, 0, 0], [1, 1, 1]], [1, 0, 0]).predictions.tolist()
        [0.5, 1.0, 0.5]
    """

    def _for(self, game: Game) -> Adviser:
        return BestMember(game.experts) if game.is_class and type(self) is Leader else self

    def start(self, game: Game) -> Tally:
        return Tally.opening(game)

    def predict(self, state: Tally, row: Row) -> Advice:
        leaders = state.leaders(row.awake)
        prediction = row.loss.mix(row.predictions, leaders)
        return Advice(prediction, prediction, leaders / leaders.sum())

    def learn(self, state: Tally, row: Row, label: Label) -> Tally:
        charges = row.loss.charges(row.predictions, label.outcome.astype(label.weight.dtype))
        return state.after(label.weight * charges, label.weight * round_size(row.loss, charges))

    def _pads(self) -> bool:
        return True

    def _advise_block(self, state: Tally, block: Round, outcomes: Array, weights: Array, game: Game) -> Any:
        charges = jax.vmap(game.loss.charges)(block.column, outcomes)
        state, before = state.through(weights[:, None] * charges, weights * round_size(game.loss, charges))
        predict = jax.vmap(lambda tally, now: self.predict(tally, Row(now.index, now.column, now.awake, game.loss)))
        return state, predict(before, block)


@dataclass(frozen=True, eq=False, repr=False)
class Listed(Adviser):
    """A prediction for each round, fixed in advance."""

    predictions: Array

    def _check(self, game: Game) -> None:
        as_predictions(game, "advice", self.predictions)

    def _is_sound(self, game: Game) -> Bool[Array, ""]:
        return game.loss.are_predictions(self.predictions).all()

    def start(self, game: Game) -> tuple[()]:
        return ()

    def predict(self, state: tuple[()], row: Row) -> Array:
        return self.predictions[row.index]

    def learn(self, state: tuple[()], row: Row, label: Label) -> tuple[()]:
        return state

    def _advise_block(self, state: Any, block: Round, outcomes: Array, weights: Array, game: Game) -> Any:
        predictions = jnp.asarray(rules.during(self.predictions, block.index), game.dtype)
        return state, Advice(predictions, predictions)
