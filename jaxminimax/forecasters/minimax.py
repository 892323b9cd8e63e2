"""The minimax forecaster, and its two relatives that leave outcomes unseen. Each picks the algorithm for a game."""

from dataclasses import KW_ONLY, replace
from typing import Any

from jaxtyping import Array

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput, Scalar
from jaxminimax._pytrees import FLAG, NONNEGATIVE, Range, built_in, ranged, settings
from jaxminimax.classes.norm_balls import Ball
from jaxminimax.engine.protocol import Decision, Key, Learner, Row, Wrapper
from jaxminimax.engine.stepping import Forecaster, Querying
from jaxminimax.forecasters.lookahead import (
    MASK,
    Lookahead,
    MaskedLookahead,
    OracleMinimax,
    Sampler,
    ThresholdLookahead,
)
from jaxminimax.forecasters.potentials import BallMinimax, potential_for
from jaxminimax.game import rules
from jaxminimax.game.rules import Game
from jaxminimax.losses.categorical import ZeroOne
from jaxminimax.values.playouts import PlayoutsInput, as_playouts
from jaxminimax.values.quantities import as_temperature

PLAYOUTS = Range(lambda name, playouts: as_playouts(playouts))


@built_in
class Minimax(Forecaster):
    """Predicts so that no outcomes can push the expected regret past its bound, which is the game value if known.

    It gains nothing from easy data, so for real forecasts wrap it in `Guarded`. It is exact in a game of up to 4,096
    sequences of outcomes, or 12 rounds of real ones. In a longer game it uses playouts under 0-1 loss, the soft
    potential under absolute and pinball loss, the aggregating algorithm under Brier and square loss, and Bayes's
    mixture under log loss. Against `Linear` and `TraceNorm` it plays their potentials.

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

    playouts: PlayoutsInput = ranged(PLAYOUTS, default=None)
    fresh: bool = ranged(FLAG, default=False)
    _: KW_ONLY
    temperature: Scalar | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(temperature=as_temperature(self.temperature))
        if self.fresh and not ((kind := Sampler(self.playouts).kind).sampled or kind.exact):
            raise ValueError("fresh is True, but Given playouts cannot be drawn again: give a count instead.")

    def for_game(self, game: Game) -> Learner:
        sampler = Sampler(self.playouts, self.fresh)
        if game.is_class:
            if self.temperature is not None:
                raise checks.needs_table(game.experts, "temperature")
            samples = sampler.kind.sampled and not sampler.is_exact(game.rounds)
            if samples and isinstance(game.experts, Ball) and game.experts._built_in:
                return BallMinimax(game.experts)
            by_default = self.playouts is None and not sampler.redraws(game.rounds)
            return OracleMinimax(Sampler(game.experts._game_playouts) if by_default else sampler, game)
        if game.is_binary:
            return Lookahead(sampler, temperature=self.temperature).for_game(game)
        if self.temperature is not None:
            raise ValueError(
                f"temperature suits only the binary game, not one with {rules.describe(game)}: leave it out."
            )
        return potential_for(game, sampler)


@built_in
class Masked(Querying):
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

    observed: ArrayInput = ranged(MASK)
    playouts: PlayoutsInput = ranged(PLAYOUTS, default=None)

    def for_game(self, game: Game) -> Learner:
        rules.need_table(game, "Masked")
        super().for_game(game)
        checks.per_round("observed", self.observed, game.shape)
        if game.is_binary:
            return MaskedLookahead(Sampler(self.playouts), observed=self.observed).for_game(game)
        if not isinstance(game.loss, ZeroOne):
            raise ValueError(
                f"Masked covers the binary game and ZeroOne loss, not {rules.describe(game)}: "
                "use Minimax, which sees every outcome, or advise(…, observed=)."
            )
        return Hiding(potential_for(game, Sampler(self.playouts)), self.observed)


@settings
class Hiding(Wrapper):
    """Plays as its learner does, but queries only the `observed` rounds, and so has no bound."""

    observed: Array = ranged(MASK)

    def step(self, state: Any, row: Row) -> tuple[Any, Decision]:
        state, decision = super().step(state, row)
        return state, replace(decision, queried=self.observed[row.index] > 0)

    def bound(self, game: Game, key: Key, playouts: int | None) -> None:
        return None


@built_in
class Threshold(Querying):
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

    cost: Scalar = ranged(NONNEGATIVE)
    playouts: PlayoutsInput = ranged(PLAYOUTS, default=None)

    def for_game(self, game: Game) -> Learner:
        rules.need_table(game, "Threshold")
        super().for_game(game)
        if not game.is_binary:
            raise ValueError(
                f"Threshold covers only the binary game, not {rules.describe(game)}: "
                "use LabelEfficient for ZeroOne loss, and otherwise Minimax."
            )
        return ThresholdLookahead(Sampler(self.playouts), cost=self.cost).for_game(game)
