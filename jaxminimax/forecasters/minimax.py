"""The minimax forecaster, and its two relatives that leave outcomes unseen. Each picks the algorithm for a game."""

from dataclasses import KW_ONLY, replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput, Scalar
from jaxminimax._pytrees import FLAG, NONNEGATIVE, Range, built_in, ranged, settings
from jaxminimax.advisers.leader import Tally
from jaxminimax.baselines.hedge import tallies, weighted_losses
from jaxminimax.classes.norm_balls import Ball
from jaxminimax.engine.protocol import (
    Bound,
    Decision,
    Feedback,
    Key,
    Learner,
    PerRound,
    Row,
    Weights,
    Wrapper,
    checked_sweep,
)
from jaxminimax.engine.stepping import Forecaster, Querying
from jaxminimax.forecasters.lookahead import (
    MASK,
    Lookahead,
    MaskedLookahead,
    OracleMinimax,
    Sampler,
    ThresholdLookahead,
)
from jaxminimax.forecasters.potentials import BallMinimax, PotentialState, Solving, potential_for
from jaxminimax.game import assumptions, rules
from jaxminimax.game.assumptions import meets_best_loss
from jaxminimax.game.rules import Game
from jaxminimax.kernels import PerExpert, coins
from jaxminimax.kernels.blocks import matmul
from jaxminimax.kernels.reductions import Estimate, certain
from jaxminimax.losses.categorical import ZeroOne
from jaxminimax.values import bounds, small_loss
from jaxminimax.values.playouts import Exact, Independent, PlayoutsInput, as_playouts, check_biased
from jaxminimax.values.quantities import as_temperature, forced

PLAYOUTS = Range(lambda name, playouts: as_playouts(playouts))
# Where the two bounds are too close for this many playouts to tell, either forecaster will do.
_CHOICE_PLAYOUTS = 512
_GAMMA_NODES = 96


@built_in
class Minimax(Forecaster):
    """Predicts so that no outcomes can push the expected regret past its bound, which is the game value if known.

    It gains nothing from easy data, so for real forecasts wrap it in `Guarded`. It is exact in a game of up to 4,096
    sequences of outcomes, or 12 rounds of real ones. In a longer game it uses playouts under 0-1 loss, the soft
    potential under absolute and pinball loss, the aggregating algorithm under Brier and square loss, and Bayes's
    mixture under log loss. Against `Linear` and `TraceNorm` it plays their potentials. It uses a game's `chances` or
    `best_loss`, and its bound then assumes them. In an `OpenGame` it follows Gamma playouts: as many fresh ones as
    `playouts` says, or by default their exact mean.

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
        if game.is_open:
            return _lives_for(game, self.playouts, self.temperature)
        if game.chances is not None:
            check_biased(self.playouts)
            chances = assumptions.hardest_chances(game)
            return Forcing(self._fitted(game, Sampler(self.playouts, self.fresh, chances)), chances)
        if bounds.is_capped(game) and self.temperature is None and bounds.is_solved(game, self.playouts):
            return SolvingSmallLoss(game)
        fitted = self._fitted(game, Sampler(self.playouts, self.fresh))
        return SmallLoss(fitted) if bounds.is_capped(game) else fitted

    def _fitted(self, game: Game, sampler: Sampler) -> Learner:
        if game.is_class:
            if self.temperature is not None:
                raise checks.needs_table(game.experts, "temperature")
            samples = sampler.kind.sampled and not sampler.is_exact(game.rounds) and game.chances is None
            if samples and isinstance(game.experts, Ball) and game.experts._built_in:
                return BallMinimax(game.experts)
            by_default = self.playouts is None and not sampler.redraws(game.rounds)
            return OracleMinimax(
                sampler._replace(playouts=game.experts._game_playouts) if by_default else sampler, game
            )
        if game.is_binary:
            return Lookahead(sampler, temperature=self.temperature).for_game(game)
        if self.temperature is not None:
            raise ValueError(
                f"temperature suits only the binary game, not one with {rules.describe(game)}: leave it out."
            )
        return potential_for(game, sampler)


@settings
class Forcing(Wrapper):
    """Predicts the likelier outcome on a forced round. On an open one it follows its learner, on biased playouts."""

    chances: Array

    def step(self, state: Any, row: Row) -> tuple[Any, Decision]:
        state, decision = super().step(state, row)
        return state, replace(decision, prediction=forced(self.chances[row.index], decision.prediction))

    def sweep(self, state: Any, rows: Row, outcomes: PerRound, weights: Weights = None) -> tuple[Any, Decision]:
        state, decisions = checked_sweep(self.learner, state, rows, outcomes, weights)
        return state, replace(decisions, prediction=forced(self.chances[rows.index], decisions.prediction))

    def bound(self, game: Game, key: Key, playouts: int | None) -> Bound | None:
        bound = super().bound(game, key, playouts)
        return bound and replace(bound, deviation=None, assumes="chances")


@settings
class SolvingSmallLoss(Solving):
    """Exact minimax for a short game with a `best_loss`, which needs the whole losses, and not only their gaps."""

    def observe(self, state: PotentialState, row: Row, feedback: Feedback) -> PotentialState:
        return PotentialState(replace(state.tally, behind=state.tally.behind + weighted_losses(row, feedback)[0]))

    def bound(self, game: Game, key: Key, playouts: int | None) -> Bound:
        return replace(super().bound(game, key, playouts), assumes="best_loss")


@settings
class SmallLoss(Wrapper):
    """Plays the small-loss potential or its learner, whichever promises less. A `rate` of 0 stands for the learner."""

    rate: Array | None = None

    def prepare(self, game: Game, key: Key) -> "SmallLoss":
        if self.rate is not None:
            return self
        (rate, small), plain = small_loss.tune(game), super().bound(game, key, _CHOICE_PLAYOUTS)
        return self._replace(rate=jnp.where(small < plain.estimate.mean, rate, 0))  # type: ignore[union-attr]

    def init(self, game: Game, key: Key) -> tuple[Any, Tally, Any]:
        return super().init(game, key), Tally.opening(game), self.prepare(game, key).rate

    def draw(self, state: Any, rows: Row) -> Any:
        return super().draw(state[0], rows)

    def step(self, state: Any, row: Row) -> tuple[Any, Decision]:
        own, decision = super().step(state[0], row)
        return (own, *state[1:]), Decision(_chosen(state[2], state[1], row.predictions, decision.prediction))

    def observe(self, state: Any, row: Row, feedback: Feedback) -> Any:
        return super().observe(state[0], row, feedback), state[1].after(weighted_losses(row, feedback)[0]), state[2]

    def sweep(self, state: Any, rows: Row, outcomes: PerRound, weights: Weights = None) -> tuple[Any, Decision]:
        own, decisions = checked_sweep(self.learner, state[0], rows, outcomes, weights)
        tally, before = tallies(state[1], rows, outcomes, weights)
        predictions = jax.vmap(_chosen, (None, 0, 0, 0))(state[2], before, rows.predictions, decisions.prediction)
        return (own, tally, state[2]), Decision(predictions)

    def bound(self, game: Game, key: Key, playouts: int | None) -> Bound:
        small, plain = small_loss.tune(game)[1], super().bound(game, key, playouts)
        mean, stderr = plain.estimate  # type: ignore[union-attr]
        least = Estimate(jnp.minimum(small, mean), jnp.where(small < mean, 0, stderr))
        return replace(plain, estimate=least, assumes="best_loss")  # type: ignore[type-var,return-value]


def _chosen(rate: Array, tally: Tally, column: Array, plain: Array) -> Array:
    return jnp.where(rate > 0, small_loss.predict(jnp.where(rate > 0, rate, 1), tally.behind, column), plain)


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


def _gamma_nodes(lives: PerExpert) -> tuple[Array, Array, Array]:
    """Return nodes less the most lives, and each expert's mass and log distribution function at them.

    They are evenly spaced in the cube root, where a Gamma is nearly normal, and cover the leader's range.
    """
    most, powers = lives.max(), 3 * lives[:, None] - 1
    low, high = jnp.maximum(-2 / jnp.sqrt(most), -1), 2.5 / jnp.sqrt(most)
    width = (high - low) / _GAMMA_NODES
    offsets = (low + width * (jnp.arange(_GAMMA_NODES, dtype=lives.dtype) + 0.5))[None]
    excess = most * offsets * (3 + offsets * (3 + offsets))
    masses = jax.nn.softmax(powers * jnp.log1p(offsets) - excess)
    # The trapezoid rule, with Euler and Maclaurin's correction.
    slopes = powers / (1 + offsets) - 3 * most * (1 + offsets) ** 2
    below = jnp.cumsum(masses, axis=1) - masses * (0.5 + width * slopes / 12)
    return excess[0], masses, jnp.log(jnp.clip(below, jnp.maximum(masses / 16, 1e-30), 1))


@settings
class Lives(Learner):
    """Minimax in an open game whose best expert loses at most k (Abernethy, Warmuth and Yellin).

    An expert with the loss c ≤ k has k + 1 − c lives. Each of `count` playouts, or with None of infinitely many,
    draws X ~ Gamma(lives) for each, and follows the greatest. A round lowers E max X by at least the player's loss.
    """

    game: Game
    count: int | None

    def init(self, game: Game, key: Key) -> Any:
        stream = self.count and coins.stream(checks.need_key(key, "sampling playouts"), "lives")
        return jnp.zeros(game.count, game.dtype), stream

    def step(self, state: Any, row: Row) -> tuple[Any, Decision]:
        losses, key = state
        # If the promise is broken, the leaders play on with one life each.
        alive = meets_best_loss(self.game, losses) | (losses == losses.min())
        lives = jnp.maximum(jnp.asarray(self.game.best_loss, row.dtype) + 1 - losses, 1)
        if self.count is None:
            _, masses, logs = _gamma_nodes(lives)
            logs = jnp.where(alive[:, None], logs, 0)
            wins = jnp.where(alive, (masses * jnp.exp(logs.sum(axis=0, keepdims=True) - logs)).sum(axis=1), 0)
        else:
            draws = jax.random.gamma(jax.random.fold_in(key, row.index), lives, (self.count, len(lives)), row.dtype)
            wins = jax.nn.one_hot(jnp.where(alive[None], draws, -1).argmax(axis=1), len(lives), dtype=row.dtype).sum(0)
        return state, Decision(row.loss.mix(row.predictions, wins), weights=wins / wins.sum())

    def observe(self, state: Any, row: Row, feedback: Feedback) -> Any:
        return state[0] + row.predictions, state[1]

    def bound(self, game: Game, key: Key, playouts: int | None) -> Bound:
        excess, masses, logs = _gamma_nodes(jnp.full(1, game.best_loss + 1, game.dtype))
        greatest = masses[0] * jnp.exp((game.count - 1) * logs[0])
        # Sampled weights show which experts the playouts chose.
        return Bound(certain(matmul(greatest, excess) / greatest.sum()), int(bool(self.count)), assumes="best_loss")


def _lives_for(game: Game, playouts: PlayoutsInput, temperature: Scalar | None) -> Lives:
    if game.best_loss is None:
        raise ValueError("Minimax has no playouts for an OpenGame without a best_loss: give one, or use Hedge().")
    if temperature is not None or not isinstance(playouts, int | Independent | Exact | None):
        raise ValueError("Minimax draws Gamma playouts in an OpenGame: give only their count, or nothing.")
    count = playouts.count if isinstance(playouts, Independent) else playouts
    return Lives(game, count if isinstance(count, int) else None)
