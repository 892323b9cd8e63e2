"""Exponential weights on the experts' losses, and their limit, the leader."""

import math
from dataclasses import KW_ONLY, dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxminimax import _checks as checks
from jaxminimax._checks import Scalar
from jaxminimax.advisers.following import Following
from jaxminimax.advisers.leader import Leader
from jaxminimax.advisers.leaders import Tally, round_size
from jaxminimax.advisers.protocol import Adviser
from jaxminimax.engine.protocol import Decision
from jaxminimax.engine.stepwise import Move, Round, Stepwise
from jaxminimax.game import rules
from jaxminimax.game.rules import Game
from jaxminimax.kernels.reductions import Estimate, certain, safe_sqrt

Weighing = tuple[Tally, Float[Array, ""]]


@dataclass(frozen=True, eq=False, repr=False)
class FollowTheLeader(Following):
    """Predicts the mean of the experts with the least loss. It has no bound: its regret can reach T/2.

    Example:
        >>> jm.play(jm.baselines.FollowTheLeader(), [[0, 0, 0], [1, 1, 1]], [1, 0, 0]).predictions.tolist()
        [0.5, 1.0, 0.5]
    """

    def _adviser(self) -> Adviser:
        return Leader()


def variation(game: Game) -> Float[Array, ""]:
    """S, the sum over rounds of the squared range of the experts' losses. The binary game's textbook tuning has T."""
    return rules.horizon(game) if game.is_binary else (rules.spreads(game) ** 2).sum()


@dataclass(frozen=True, eq=False, repr=False)
class Hedge(Stepwise):
    """Exponential weights. Its regret is at most ln N / rate + rate · T / 8, which is √(T ln N / 2) by default.

    Under other losses, the sum of the squared ranges of the experts' losses stands for T. Under log loss the
    default rate is 1, which is Bayes's mixture.

    Args:
        rate: a positive number, by default √(8 ln N / T).

    Example:
        >>> jm.regret_bound(jm.baselines.Hedge(), np.eye(8))
        Estimate(mean=2.884, stderr=0)
    """

    _: KW_ONLY
    rate: Scalar | None = None

    def __post_init__(self) -> None:
        if self.rate is not None:
            self._set(rate=checks.as_nonnegative("rate", self.rate))

    def _tuned_rate(self, game: Game) -> Float[Array, ""]:
        rate = game.loss.exp_concavity if self.rate is None else self.rate
        if rate is None:
            return safe_sqrt(8 * math.log(game.count) / jnp.maximum(variation(game), 1e-30))
        return jnp.asarray(rate, game.dtype)

    def _start(self, game: Game, key: PRNGKeyArray | None) -> Weighing:
        return Tally.opening(game), self._tuned_rate(game)

    def _move(self, memory: Weighing, now: Round, game: Game) -> tuple[Weighing, Move]:
        tally, rate = memory
        return memory, Move(Decision(game.loss.mix(now.column, tally.weights(rate))))

    def _learn(self, memory: Weighing, now: Round, move: Move, outcome: Array, game: Game) -> Weighing:
        return memory[0].after(game.loss.charges(now.column, game.loss.within(outcome))), memory[1]

    def _play(self, memory: Weighing, rounds: Array, outcomes: Array, game: Game) -> tuple[Weighing, Decision]:
        (tally, rate), columns, loss = memory, rules.columns(game, rounds)[0], game.loss
        tally, before = tally.through(jax.vmap(loss.charges)(columns, loss.within(outcomes)))
        return (tally, rate), Decision(
            jax.vmap(lambda own, column: loss.mix(column, own.weights(rate)))(before, columns)
        )

    def _bound(self, game: Game, key: PRNGKeyArray | None, playouts: int | None) -> Estimate:
        log, concavity = math.log(game.count), game.loss.exp_concavity
        if self.rate is None and concavity is None:
            return certain(safe_sqrt(variation(game) * log / 2))
        rate = self._tuned_rate(game)
        drift = jnp.where(rate <= (concavity or 0), 0, rate * variation(game) / 8)
        return certain(drift + (log / rate if game.count > 1 else 0))

    def _is_sound(self) -> Bool[Array, ""]:
        rate = jnp.asarray(0.0 if self.rate is None else self.rate)
        return jnp.isfinite(rate) & (rate >= 0)

    def _safe_delay(self, game: Game) -> int:
        return 0

    def _pads(self) -> bool:
        return True


@dataclass(frozen=True, eq=False, repr=False)
class AdaHedge(Stepwise):
    """Exponential weights at the rate ln N / Δ, where Δ sums the mixability gaps so far (de Rooij et al., 2014).

    Example:
        >>> jm.play(jm.baselines.AdaHedge(), [[0, 0], [1, 1]], [1, 0]).loss.round(2)
        Array(1.3, dtype=float32)
    """

    def _start(self, game: Game, key: PRNGKeyArray | None) -> Weighing:
        return Tally.opening(game), jnp.zeros((), game.dtype)

    def _move(self, memory: Weighing, now: Round, game: Game) -> tuple[Weighing, Move]:
        return memory, Move(Decision(game.loss.mix(now.column, adaptive_weights(*memory))))

    def _learn(self, memory: Weighing, now: Round, move: Move, outcome: Array, game: Game) -> Weighing:
        charges = game.loss.charges(now.column, game.loss.within(outcome))
        return adapt(*memory, charges, round_size(game.loss, charges))

    def _bound(self, game: Game, key: PRNGKeyArray | None, playouts: int | None) -> Estimate:
        spread = rules.spreads(game)
        return certain(adaptive_bound(game.count, (spread**2).sum(), spread.max()))

    def _safe_delay(self, game: Game) -> int:
        return 0

    def _pads(self) -> bool:
        return True


def _adaptive_rate(count: int, gap: Array) -> tuple[Array, Array]:
    """Whether there is a gap yet, and the rate if so. Until then the rate is infinite, which follows the leader."""
    tuned = gap > 1e-18
    return tuned, math.log(max(count, 2)) / jnp.where(tuned, gap, 1)


def adaptive_weights(tally: Tally, gap: Float[Array, ""]) -> Float[Array, " experts"]:
    """AdaHedge's weights, which sum to 1."""
    tuned, rate = _adaptive_rate(len(tally.behind), gap)
    weights = jnp.where(tuned, tally.weights(rate), tally.leaders())
    return weights / weights.sum()


def adapt(tally: Tally, gap: Float[Array, ""], charges: Float[Array, " experts"], size: Array | float) -> Weighing:
    """AdaHedge's tally and gap after a round."""
    tuned, rate = _adaptive_rate(len(charges), gap)
    # Losses above the round's least give the same gap, and exactly none when all experts agree.
    charges, behind = charges - charges.min(), tally.behind - tally.behind.min()
    soft = (jax.nn.logsumexp(-rate * behind) - jax.nn.logsumexp(-rate * (behind + charges))) / rate
    mix_loss = jnp.where(tuned, soft, (behind + charges).min())
    return tally.after(charges, size), gap + jnp.maximum((adaptive_weights(tally, gap) * charges).sum() - mix_loss, 0)


def adaptive_bound(count: int, squares: Float[Array, ""], widest: Float[Array, ""]) -> Float[Array, ""]:
    """AdaHedge's bound, from the sum of the squared ranges of the experts' losses and the widest range."""
    return safe_sqrt(math.log(count) * squares) + widest * (4 / 3 * math.log(count) + 2)
