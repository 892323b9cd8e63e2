"""A user's own forecaster in the built-in layer, so that the guard and a delay can wrap it like any other."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxminimax._checks import Scalar
from jaxminimax.engine.protocol import Decision, Forecaster, as_arrays, bound_of, call_hook, check_forecaster, shown
from jaxminimax.engine.stepwise import Move, Round, Stepwise, is_built_in
from jaxminimax.game import rules
from jaxminimax.game.rules import Experts, Game
from jaxminimax.kernels.reductions import Estimate


@dataclass(frozen=True, eq=False, repr=False)
class Foreign(Stepwise):
    """Its memory is the user's state."""

    forecaster: Forecaster
    _takes_classes: ClassVar[bool] = True

    @property
    def label_cost(self) -> Scalar:
        return self.forecaster.label_cost

    def check_table(self, experts: Experts) -> None:
        self.forecaster.check_table(experts)

    def _start(self, game: Game, key: PRNGKeyArray | None) -> Any:
        return call_hook(self.forecaster, "start", game, key=key)

    def _move(self, memory: Any, now: Round, game: Game) -> tuple[Any, Move]:
        return memory, Move(self.forecaster.decide(rules.as_given(game), memory))

    def _learn(self, memory: Any, now: Round, move: Move, outcome: Array, game: Game) -> Any:
        return self.forecaster.update(rules.as_given(game), memory, move.decision, shown(jnp.asarray(outcome), game))

    def _play(self, memory: Any, rounds: Array, outcomes: Array, game: Game) -> tuple[Any, Decision]:
        memory, decisions = self.forecaster.play_block(rules.as_given(game), memory, outcomes)
        return memory, as_arrays(decisions, game, outcomes.shape)

    def _bound(self, game: Game, key: PRNGKeyArray | None, playouts: int | None) -> Estimate | None:
        return bound_of(self.forecaster, game, key, playouts)

    def _safe_delay(self, game: Game) -> int | None:
        return self.forecaster.safe_delay(game.rounds)

    def _reads_ahead(self, game: Game) -> bool:
        return True

    def _planner(self) -> Forecaster | None:
        return self.forecaster._planner() if isinstance(self.forecaster, Stepwise) else None

    def _deviation(self, game: Game, failure: Array) -> Array | None:
        own = self.forecaster
        return own._for(game)._deviation(game, failure) if isinstance(own, Stepwise) else None

    def _compiles(self) -> bool:
        # Stepped by hand, it may branch on its values in Python.
        return False


def layered(forecaster: Forecaster) -> Stepwise:
    """Any forecaster in the built-in layer."""
    return forecaster if isinstance(forecaster, Stepwise) and is_built_in(forecaster) else Foreign(forecaster)


def enforced(forecaster: Forecaster, game: Game) -> Forecaster:
    """A forecaster whose public methods keep to the game's delay."""
    return layered(forecaster) if game.delay else forecaster


def playable(forecaster: Forecaster, experts: Experts) -> Game:
    """Check a forecaster and its game together, and put the table on the device."""
    check_forecaster(forecaster)
    game = rules.as_game(experts)
    forecaster.check_table(rules.as_given(game))
    layered(forecaster)._driver(game)
    return game


def safe_delay(forecaster: Forecaster, game: Game) -> int | None:
    """`Forecaster.safe_delay` for this very game, whose loss may need no playouts."""
    return layered(forecaster)._driver(game)._safe_delay(game)
