"""The ways of combining forecasts that are used in practice. Each leaves out the experts who are asleep."""

import math
from dataclasses import KW_ONLY, dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxminimax import _checks as checks
from jaxminimax._checks import Scalar
from jaxminimax.advisers import weighting
from jaxminimax.advisers.following import Following
from jaxminimax.advisers.protocol import Advice, Adviser, Label, Row
from jaxminimax.advisers.weighting import RATES, Bernstein, Exponential, OnTangent, Polynomial, ratio, running_size
from jaxminimax.game.rules import Game
from jaxminimax.losses.categorical import are_labels
from jaxminimax.losses.loss import Number, Prediction


@dataclass(frozen=True, eq=False, repr=False)
class Mean(Following):
    """The plain mean of the experts who are awake. It learns nothing, and has no bound.

    Example:
        >>> game = jm.Game([[1.0, 2.0], [3.0, np.nan], [8.0, 4.0]], jm.losses.Square())
        >>> jm.play(jm.baselines.Mean(), game, [2.0, 2.0]).predictions.tolist()
        [4.0, 3.0]
    """

    def _adviser(self) -> Adviser:
        return Pool(voting=False)


@dataclass(frozen=True, eq=False, repr=False)
class Vote(Following):
    """A plain vote of the experts who are awake, each for its likeliest class. It learns nothing, and has no bound.

    Under a 0-1 loss it answers the class with most votes, and splits a tie evenly. Under Brier and log loss it gives
    each class's share of the votes. For real outcomes it is the median, which no majority would move.

    Example:
        >>> game = jm.Game([[0, 2], [0, 1], [1, -1]], jm.losses.ZeroOne(3))
        >>> jm.play(jm.baselines.Vote(), game, [0, 1]).predictions.tolist()
        [[1.0, 0.0, 0.0], [0.0, 0.5, 0.5]]
    """

    def _adviser(self) -> Adviser:
        return Pool(voting=True)


@dataclass(frozen=True, eq=False, repr=False)
class MLpol(Following):
    """Polynomial weights with a rate for each expert (Gaillard, Stoltz and van Erven), on the loss's tangent.

    With ρ the regret to an expert, its weight is (Σρ)₊ / (Σρ² + the largest ρ² of any). No bound is offered.

    Example:
        >>> jm.play(jm.baselines.MLpol(), [[0, 0], [1, 1]], [1, 0]).predictions.tolist()
        [0.5, 1.0]
    """

    def _adviser(self) -> Adviser:
        return OnTangent(Polynomial)


@dataclass(frozen=True, eq=False, repr=False)
class BOA(Following):
    """Bernstein online aggregation (Wintenberger), with a rate for each expert, on the loss's tangent.

    It is exponential weights on regrets that are corrected by their squares. No bound is offered.

    Example:
        >>> bool(jm.play(jm.baselines.BOA(), [[0, 0], [1, 1]], [1, 0]).predictions[1] > 0.5)
        True
    """

    def _adviser(self) -> Adviser:
        return OnTangent(Bernstein)


@dataclass(frozen=True, eq=False, repr=False)
class FixedShare(Following):
    """Exponential weights on the losses, of which a share is spread evenly after each round (Herbster and Warmuth).

    So it can follow a best expert that changes. No bound is offered.

    Args:
        rate: a number that is not negative. By default it runs 14 rates, scaled to the losses so far, and follows
            the one with the least loss.
        share: a number in [0, 1], by default 1/(t + 1) after t outcomes. With 0 it is `Hedge`.

    Example:
        >>> forecaster = jm.baselines.FixedShare(rate=100.0, share=0.5)
        >>> jm.play(forecaster, [[0, 0, 0], [1, 1, 1]], [1, 0, 0]).predictions.round(2).tolist()
        [0.5, 0.75, 0.25]
    """

    _: KW_ONLY
    rate: Scalar | None = None
    share: Scalar | None = None

    def __post_init__(self) -> None:
        given = {"rate": self.rate, "share": self.share}
        self._set(**{name: checks.as_nonnegative(name, value) for name, value in given.items() if value is not None})
        if isinstance(self.share, float) and self.share > 1:
            raise ValueError(f"share is {self.share:g}: give a number in [0, 1].")

    def _adviser(self) -> Adviser:
        return Sharing(self.rate, self.share)

    def _is_sound(self) -> Bool[Array, ""]:
        rate, share = (jnp.asarray(0.0 if value is None else value) for value in (self.rate, self.share))
        return (rate >= 0) & (rate < math.inf) & (share >= 0) & (share <= 1)


@dataclass(frozen=True, eq=False, repr=False)
class Pool(Adviser):
    """The mean or the vote. Its state only carries the precision."""

    voting: bool

    def start(self, game: Game) -> Number:
        return jnp.ones((), game.dtype)

    def predict(self, state: Number, row: Row) -> Prediction:
        column, loss, awake = row.predictions, row.loss, weighting.present(row).astype(state.dtype)
        if not self.voting:
            return loss.mix(column, awake)
        if loss.outcome_count is None:
            return loss.mix(column, weighting.median(row))
        tally = loss.mix(column if are_labels(column) else jax.vmap(weighting.rounded)(column), awake)
        return weighting.rounded(tally) if weighting.counts_mistakes(loss) else tally

    def learn(self, state: Number, row: Row, label: Label) -> Number:
        return state

    def _pads(self) -> bool:
        return True


Shared = tuple[Exponential, Number, Number]


@dataclass(frozen=True, eq=False, repr=False)
class Sharing(Adviser):
    """Fixed share. Its state is the weights at each rate, the number of outcomes, and their typical range of losses."""

    rate: Scalar | None
    share: Scalar | None

    def start(self, game: Game) -> Shared:
        zero = jnp.zeros((), game.dtype)
        return Exponential.opening(len(RATES) if self.rate is None else 1, game.count, game.dtype), zero, zero

    def predict(self, state: Shared, row: Row) -> Advice:
        offers = jax.vmap(row.loss.mix, (None, 0))(row.predictions, state[0].weights(weighting.present(row)))
        return Advice(offers[state[0].leader()], note=offers)

    def learn(self, state: Shared, row: Row, label: Label) -> Shared:
        (learner, count, size), outcome = state, label.outcome.astype(label.weight.dtype)
        offers, loss = label.advice.note, row.loss
        if loss.has_classes:
            own, theirs = loss.charges(offers, outcome), loss.charges(row.predictions, outcome)
        else:
            # Charges are losses up to a constant, which one call keeps the same for both.
            own, theirs = jnp.split(loss.charges(jnp.append(offers, row.predictions), outcome), [len(offers)])
        # An expert who is asleep is charged the forecaster's own loss.
        regrets = jnp.where(row.awake[None], own[:, None] - theirs[None], 0)
        count, size = count + 1, running_size(size, count + 1, jnp.ptp(theirs))
        if self.rate is None:
            steps = jnp.asarray(RATES, size.dtype)[:, None] * ratio(regrets, size)
        else:
            steps = jnp.asarray(self.rate, size.dtype) * regrets
        share = 1 / (count + 1) if self.share is None else jnp.asarray(self.share, size.dtype)
        return learner.after(steps, own, share), count, size

    def _pads(self) -> bool:
        return True
