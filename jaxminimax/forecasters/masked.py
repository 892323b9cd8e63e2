"""A forecaster for a game in which some outcomes are known beforehand to stay unseen."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Bool, PRNGKeyArray

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput
from jaxminimax.engine.protocol import Decision
from jaxminimax.engine.stepwise import Move, Round, Stepwise
from jaxminimax.engine.wrapper import Wrapper
from jaxminimax.forecasters.lookahead import DEFAULT_COUNT, Lookahead, Memory
from jaxminimax.forecasters.potentials.choice import method_for
from jaxminimax.game import rules
from jaxminimax.game.rules import Game
from jaxminimax.kernels import tracing
from jaxminimax.kernels.reductions import Estimate, median
from jaxminimax.losses.categorical import ZeroOne
from jaxminimax.values.playouts import PlayoutsInput, as_playouts


@dataclass(frozen=True, eq=False, repr=False)
class Masked(Lookahead):
    """Predicts the mean on observed rounds and the median on hidden ones.

    Each prediction is optimal if no later round is hidden. Otherwise it is a heuristic, since it does not
    plan for the skips to come. `exact.solve` does, in short games. With K classes it predicts as `Minimax` does, and
    charges a hidden round at its worst case.

    Args:
        observed: (T,) flags for the outcomes that it will see.
        playouts: as for `Minimax`. It has a bound only with exact ones, in the binary game.

    Example:
        >>> record = jm.play(jm.Masked([True, False]), [[0, 0], [1, 1]], [1, np.nan])
        >>> record.queried.tolist(), float(record.certified_regret)
        ([True, False], 0.5)
    """

    observed: ArrayInput
    playouts: PlayoutsInput = None
    _under_delay: ClassVar[str] = "refuses"

    def __post_init__(self) -> None:
        observed = checks.flat("observed", self.observed)
        checks.check_binary("observed", observed)
        self._set(observed=checks.as_float(observed, jnp.float32), playouts=as_playouts(self.playouts))

    def _is_sound(self) -> Bool[Array, ""]:
        return super()._is_sound() & checks.is_binary(self.observed).all()

    def _for(self, game: Game) -> Stepwise:
        checks.per_round("observed", self.observed, game.experts.shape)
        if game.is_binary:
            return self
        if not isinstance(game.loss, ZeroOne):
            raise ValueError(
                f"Masked covers the binary game and ZeroOne loss, not {rules.describe(game)}: "
                "use Minimax, which sees every outcome, or advise(…, observed=)."
            )
        return Hiding(method_for(game, self.playouts, DEFAULT_COUNT), self.observed)

    def _choose(self, differences: Array, now: Round) -> Decision:
        seen = self.observed[now.index] > 0
        # A real branch, so observed rounds do not pay for a median.
        return Decision(tracing.cond(seen, jnp.mean, median, differences), queried=seen)

    def _play(self, memory: Memory, rounds: Array, outcomes: Array, game: Game) -> tuple[Memory, Decision]:
        observed = rules.during(self.observed, rounds) > 0
        return self._sweep(memory, rounds, jnp.where(observed, outcomes, 0), game, observed)

    def _bound(self, game: Game, key: PRNGKeyArray | None, playouts: int | None) -> Estimate | None:
        return self._bound_paying(game, (self.observed == 0).astype(game.dtype))


@dataclass(frozen=True, eq=False, repr=False)
class Hiding(Wrapper):
    """Plays as its rule does, but queries only the `observed` rounds."""

    observed: Array

    def _move(self, memory: Any, now: Round, game: Game) -> tuple[Any, Move]:
        memory, move = self.rule._move(memory, now, game)
        return memory, Move(Decision(move.decision.prediction, queried=self.observed[now.index] > 0), move.note)

    def _bound(self, game: Game, key: PRNGKeyArray | None, playouts: int | None) -> None:
        return None

    def _is_sound(self) -> Bool[Array, ""]:
        return super()._is_sound() & checks.is_binary(self.observed).all()
