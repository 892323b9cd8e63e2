"""The game without a table, in which an adversary picks the experts' losses as it goes."""

import dataclasses
from typing import Any, ClassVar

import jax
import numpy as np

from jaxminimax import _checks as checks
from jaxminimax._checks import Scalar
from jaxminimax._pytrees import brief
from jaxminimax.game.rules import Game
from jaxminimax.losses.categorical import Binary

MOST_EXPERTS, MOST_ROUNDS = 10**7, 10**9


def _no_table(game: Any) -> Any:
    raise ValueError(
        "experts is an OpenGame, which has no table to read ahead: play it in simulate or a study, with a forecaster "
        "that only weighs the experts, such as baselines.Hedge(), or Minimax() if the game has a best_loss."
    )


@dataclasses.dataclass(frozen=True, eq=False, repr=False, init=False)
class OpenGame(Game):
    """A game for `simulate` and studies, in which the adversary picks a loss in [0, 1] for each expert on each round.

    The forecaster first commits to its decision's `weights`, and pays their product with the losses. It then learns
    as in a binary game whose experts predicted those losses, and whose outcome was 0.

    Args:
        count: N, the number of experts, up to 10^7.
        rounds: T, up to 10^9.
        best_loss: assume that the best expert loses at most this much, which `Minimax` needs.

    Example:
        >>> game, hurt, key = jm.OpenGame(2, 4), jm.adversaries.HurtLeader(), jax.random.key(0)
        >>> jm.simulate(jm.baselines.FollowTheLeader(), game, hurt, games=1, key=key).regret.tolist()
        [1.0]
    """

    experts: ClassVar[Any] = property(_no_table)  # type: ignore[misc]
    shape: tuple[int, int] = (0, 0)
    dtype: np.dtype = dataclasses.field(default=np.dtype(np.float32))
    is_open, is_class = True, False

    def __init__(self, count: int, rounds: int, best_loss: Scalar | None = None) -> None:
        shape = checks.as_count("count", count), checks.as_count("rounds", rounds)
        if count > MOST_EXPERTS or rounds > MOST_ROUNDS:
            raise ValueError(f"count and rounds are {shape}, above the limits of 10^7 and 10^9: give fewer.")
        best_loss = None if best_loss is None else checks.as_nonnegative("best_loss", best_loss)
        self._set(shape=shape, dtype=jax.dtypes.canonicalize_dtype(float), loss=Binary(), best_loss=best_loss)

    def __repr__(self) -> str:
        return f"OpenGame(count={self.count}, rounds={self.rounds}, best_loss={brief(self.best_loss)})"

    @property
    def count(self) -> int:
        """N, the number of experts."""
        return self.shape[0]
