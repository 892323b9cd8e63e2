"""A forecaster for a game in which some outcomes are known beforehand to stay unseen."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput
from jaxminimax.forecasters.lookahead import Lookahead, Memory
from jaxminimax.forecasters.protocol import Decision
from jaxminimax.forecasters.stepwise import Round
from jaxminimax.game import methods
from jaxminimax.game.estimates import Estimate, median
from jaxminimax.game.methods import PlayoutsInput


@dataclass(frozen=True, eq=False, repr=False)
class Masked(Lookahead):
    """Predicts the mean on observed rounds and the median on hidden ones.

    Each prediction is optimal if no later round is hidden. Otherwise it is a heuristic, since it does not
    plan for the skips to come. `exact.solve` does, in short games.

    Args:
        observed: (T,) flags for the outcomes that it will see.
        playouts: as for `Minimax`. It has a bound only with exact ones.
    """

    observed: ArrayInput
    playouts: PlayoutsInput = None

    def __post_init__(self) -> None:
        observed = checks.flat("observed", self.observed)
        checks.check_binary("observed", observed)
        self._set(observed=checks.as_float(observed, jnp.float32), playouts=methods.as_playouts(self.playouts))

    def _is_sound(self) -> Bool[Array, ""]:
        return super()._is_sound() & checks.is_binary(self.observed).all()

    def _start(self, experts: Array, key: Any) -> Memory:
        checks.per_round("observed", self.observed, experts.shape)
        return super()._start(experts, key)

    def _choose(self, differences: Array, now: Round) -> Decision:
        seen = self.observed[now.index] > 0
        # A real branch, so observed rounds do not pay for a median.
        return Decision(lax.cond(seen, jnp.mean, median, differences), queried=seen)

    def bound(self, experts: Array, *, key: Any = None, playouts: int | None = None) -> Estimate | None:
        hidden = checks.per_round("observed", self.observed, experts.shape) == 0
        return self._bound_paying(experts, hidden.astype(experts.dtype))
