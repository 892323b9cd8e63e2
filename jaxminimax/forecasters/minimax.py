"""The minimax forecaster, which sees every outcome."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxminimax import _checks as checks
from jaxminimax._checks import Scalar
from jaxminimax.engine.protocol import Decision
from jaxminimax.engine.stepwise import Round, Stepwise
from jaxminimax.forecasters.lookahead import DEFAULT_COUNT, Lookahead, Memory
from jaxminimax.forecasters.potentials.choice import method_for
from jaxminimax.forecasters.weighing import Weighing
from jaxminimax.game import rules
from jaxminimax.game.rules import Game
from jaxminimax.kernels.reductions import Estimate, safe_sqrt
from jaxminimax.values.playouts import ExactWhenShort, Method, PlayoutsInput, as_playouts, for_game
from jaxminimax.values.quantities import as_temperature

FRESH_COUNT = 32


@dataclass(frozen=True, eq=False, repr=False)
class Minimax(Lookahead):
    """Predicts so that no outcomes can push the expected regret past its bound, which is the game value if known.

    It gains nothing from easy data, so for real forecasts wrap it in `Guarded`. It is exact in a game of up to 4,096
    sequences of outcomes, or 12 rounds of real ones. In a longer game it uses playouts under 0-1 loss, the soft
    potential under absolute and pinball loss, the aggregating algorithm under Brier and square loss, and Bayes's
    mixture under log loss.

    Args:
        playouts: as for `game_value`, by default 256 shared playouts or 32 fresh ones. Only 0-1 loss needs any.
        fresh: draw new playouts each round, in O(MNT²) for the game. Shared playouts take O(MNT), but an
            adversary who sees earlier predictions can exploit them.
        temperature: in the binary game, softens the maximum over experts. That raises the bound by at most
            temperature · ln N.

    Example:
        >>> game = jm.Game([[0.2, 0.2], [0.8, 0.8]], jm.losses.Brier())
        >>> [f"{jm.play(jm.Minimax(), game, outcomes).regret:.4f}" for outcomes in ([0, 0], [1, 0])]
        ['0.2100', '0.2100']
    """

    playouts: PlayoutsInput = None
    fresh: bool = False
    _: KW_ONLY
    temperature: Scalar | None = None
    _takes_classes: ClassVar[bool] = True

    def __post_init__(self) -> None:
        self._set(
            playouts=as_playouts(self.playouts),
            fresh=checks.as_flag("fresh", self.fresh),
            temperature=as_temperature(self.temperature),
        )
        if self.fresh and not (self._shared().sampled or self._shared().exact):
            raise ValueError("fresh is True, but Given playouts cannot be drawn again: give a count instead.")

    def _softness(self) -> Scalar | None:
        return self.temperature

    def _for(self, game: Game) -> Stepwise:
        if game.is_class:
            if self.temperature is not None:
                raise checks.needs_table(game.experts, "temperature")
            by_default = self.playouts is None and not self._reads_ahead(game)
            return Weighing(self._replace(playouts=game.experts._game_playouts) if by_default else self)
        if game.is_binary:
            return self
        if self.temperature is not None:
            raise ValueError(
                f"temperature suits only the binary game, not one with {rules.describe(game)}: leave it out."
            )
        return method_for(game, self.playouts, FRESH_COUNT if self.fresh else DEFAULT_COUNT, self.fresh)

    def _reads_ahead(self, game: Game) -> bool:
        return self.fresh or self._is_exact(game.rounds)

    def _method(self, rounds: int, key: Any) -> Method:
        if self.fresh and self.playouts is None and not self._is_exact(rounds):
            return ExactWhenShort(for_game(None, rounds, key, FRESH_COUNT))
        return super()._method(rounds, key)

    def _choose(self, differences: Array, now: Round) -> Decision:
        return Decision(differences.mean())

    def _play(self, memory: Memory, rounds: Array, outcomes: Array, game: Game) -> tuple[Memory, Decision]:
        return self._sweep(memory, rounds, outcomes, game)

    def _bound(self, game: Game, key: PRNGKeyArray | None, playouts: int | None) -> Estimate:
        return self._game_value(game, key, playouts)

    def _safe_delay(self, game: Game) -> int | None:
        if self._is_exact(game.rounds):
            return 0
        return 1 if self.fresh else None

    def _deviation(self, game: Game, failure: Array) -> Array | None:
        if self._is_exact(game.rounds):
            return jnp.zeros_like(failure)
        count = FRESH_COUNT if self.playouts is None else self._shared().independent
        return safe_sqrt((rules.spreads(game) ** 2).sum() * -jnp.log(failure) / (2 * count)) if self.fresh else None

    def _pads(self) -> bool:
        # Fresh playouts turn exact near the end, which padding would move.
        return self._shared().sampled and not self.fresh
