"""A forecaster that buys a label when it is worth more than it costs."""

from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxminimax import _checks as checks
from jaxminimax._checks import Scalar
from jaxminimax.engine.protocol import Decision
from jaxminimax.engine.stepwise import Round, Stepwise
from jaxminimax.forecasters.lookahead import Lookahead
from jaxminimax.game import rules
from jaxminimax.game.rules import Game
from jaxminimax.kernels.reductions import Estimate, median_and_penalty
from jaxminimax.values.playouts import PlayoutsInput, as_playouts


@dataclass(frozen=True, eq=False, repr=False)
class Threshold(Lookahead):
    """Queries and predicts the mean if the penalty exceeds `cost`, and otherwise predicts the median.

    It is optimal among deterministic rules for up to two rounds, and a heuristic beyond. In a long game its
    regret plus label costs grows linearly, so use `LabelEfficient` there.

    Args:
        cost: the price of a label, in units of loss.
        playouts: as for `Minimax`. It has a bound only with exact ones.

    Example:
        >>> jm.play(jm.Threshold(0.25), [[0, 0], [1, 1]], [1, 1]).queried.tolist()
        [True, False]
    """

    cost: Scalar
    playouts: PlayoutsInput = None
    _under_delay: ClassVar[str] = "refuses"

    def __post_init__(self) -> None:
        self._set(cost=checks.as_nonnegative("cost", self.cost), playouts=as_playouts(self.playouts))

    def _for(self, game: Game) -> Stepwise:
        if not game.is_binary:
            raise ValueError(
                f"Threshold covers only the binary game, not {rules.describe(game)}: "
                "use LabelEfficient for ZeroOne loss, and otherwise Minimax."
            )
        return self

    def _choose(self, differences: Array, now: Round) -> Decision:
        median, penalty = median_and_penalty(differences, exact=True)
        # Rounding leaves a true penalty of 0 slightly above it, which would buy worthless labels at no cost.
        noise = 64 * jnp.finfo(differences.dtype).eps
        worth_it = penalty.mean > jnp.asarray(self.cost, differences.dtype) + noise
        return Decision(jnp.where(worth_it, differences.mean(), median), queried=worth_it)

    def _bound(self, game: Game, key: PRNGKeyArray | None, playouts: int | None) -> Estimate | None:
        return self._bound_paying(game, jnp.asarray(self.cost, game.dtype))
