"""The ways of combining forecasts that are used in practice. Each leaves out the experts who are asleep."""

import jax
import jax.numpy as jnp

from jaxminimax import _checks as checks
from jaxminimax._checks import Scalar
from jaxminimax._pytrees import NONNEGATIVE, Range, built_in, ranged, settings
from jaxminimax.advisers import weighting
from jaxminimax.advisers.leader import Leader
from jaxminimax.advisers.protocol import Advice, Adviser, Label
from jaxminimax.advisers.weighting import RATES, Bernstein, Exponential, OnTangent, Polynomial, ratio, running_size
from jaxminimax.engine.protocol import Row
from jaxminimax.engine.stepping import Forecaster
from jaxminimax.game import rules
from jaxminimax.game.rules import Game
from jaxminimax.losses.categorical import are_labels
from jaxminimax.losses.loss import Number, Prediction


def _as_share(name: str, value: Scalar) -> Scalar:
    share = checks.as_nonnegative(name, value)
    if isinstance(share, float) and share > 1:
        raise ValueError(f"{name} is {share:g}: give a number in [0, 1].")
    return share


SHARE = Range(_as_share, lambda share: (share >= 0) & (share <= 1))


@built_in
class FollowTheLeader(Forecaster):
    """Predicts the mean of the experts with the least loss. It has no bound: its regret can reach T/2.

    Example:
        >>> jm.play(jm.baselines.FollowTheLeader(), [[0, 0, 0], [1, 1, 1]], [1, 0, 0]).predictions.tolist()
        [0.5, 1.0, 0.5]
    """

    def for_game(self, game: Game) -> Adviser:
        rules.need_table(game, type(self).__name__)
        return Leader()


@built_in
class Mean(Forecaster):
    """The plain mean of the experts who are awake. It learns nothing, and has no bound.

    Example:
        >>> game = jm.Game([[1.0, 2.0], [3.0, np.nan], [8.0, 4.0]], jm.losses.Square())
        >>> jm.play(jm.baselines.Mean(), game, [2.0, 2.0]).predictions.tolist()
        [4.0, 3.0]
    """

    def for_game(self, game: Game) -> Adviser:
        rules.need_table(game, type(self).__name__)
        return Pool(voting=False)


@built_in
class Vote(Forecaster):
    """A plain vote of the experts who are awake, each for its likeliest class. It learns nothing, and has no bound.

    Under a 0-1 loss it answers the class with most votes, and splits a tie evenly. Under Brier and log loss it gives
    each class's share of the votes. For real outcomes it is the median, which no majority would move.

    Example:
        >>> game = jm.Game([[0, 2], [0, 1], [1, -1]], jm.losses.ZeroOne(3))
        >>> jm.play(jm.baselines.Vote(), game, [0, 1]).predictions.tolist()
        [[1.0, 0.0, 0.0], [0.0, 0.5, 0.5]]
    """

    def for_game(self, game: Game) -> Adviser:
        rules.need_table(game, type(self).__name__)
        return Pool(voting=True)


@built_in
class MLpol(Forecaster):
    """Polynomial weights with a rate for each expert (Gaillard, Stoltz and van Erven), on the loss's tangent.

    With ρ the regret to an expert, its weight is (Σρ)₊ / (Σρ² + the largest ρ² of any). No bound is offered.

    Example:
        >>> jm.play(jm.baselines.MLpol(), [[0, 0], [1, 1]], [1, 0]).predictions.tolist()
        [0.5, 1.0]
    """

    def for_game(self, game: Game) -> Adviser:
        rules.need_table(game, type(self).__name__)
        return OnTangent(Polynomial)


@built_in
class BOA(Forecaster):
    """Bernstein online aggregation (Wintenberger), with a rate for each expert, on the loss's tangent.

    It is exponential weights on regrets that are corrected by their squares. No bound is offered.

    Example:
        >>> bool(jm.play(jm.baselines.BOA(), [[0, 0], [1, 1]], [1, 0]).predictions[1] > 0.5)
        True
    """

    def for_game(self, game: Game) -> Adviser:
        rules.need_table(game, type(self).__name__)
        return OnTangent(Bernstein)


@built_in
class FixedShare(Forecaster):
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

    rate: Scalar | None = ranged(NONNEGATIVE, default=None)
    share: Scalar | None = ranged(SHARE, default=None)

    def for_game(self, game: Game) -> Adviser:
        rules.need_table(game, type(self).__name__)
        return Sharing(self.rate, self.share)


@settings
class Pool(Adviser):
    """The mean or the vote. Its state only carries the precision."""

    voting: bool

    def start(self, game: Game) -> Number:
        return jnp.ones((), game.dtype)

    def predict(self, state: Number, row: Row) -> Prediction | Advice:
        column, loss, awake = row.predictions, row.loss, weighting.present(row).astype(state.dtype)
        if not self.voting:
            return Advice(loss.mix(column, awake), weights=awake / awake.sum())
        if loss.outcome_count is None and loss.shape:
            return loss.tidy(jnp.nanmedian(jnp.where(row.awake[:, None], column, jnp.nan), axis=0))
        if loss.outcome_count is None:
            return loss.mix(column, weighting.median(row))
        tally = loss.mix(column if are_labels(column) else jax.vmap(weighting.rounded)(column), awake)
        return weighting.rounded(tally) if weighting.counts_mistakes(loss) else tally

    def learn(self, state: Number, row: Row, label: Label) -> Number:
        return state

    _pads = True


Shared = tuple[Exponential, Number, Number]


@settings
class Sharing(Adviser):
    """Fixed share. Its state is the weights at each rate, the number of outcomes, and their typical range of losses."""

    rate: Scalar | None = ranged(NONNEGATIVE, default=None)
    share: Scalar | None = ranged(SHARE, default=None)

    def start(self, game: Game) -> Shared:
        zero = jnp.zeros((), game.dtype)
        return Exponential.opening(len(RATES) if self.rate is None else 1, game.count, game.dtype), zero, zero

    def predict(self, state: Shared, row: Row) -> Advice:
        weights, best = state[0].weights(weighting.present(row)), state[0].leader()
        offers = jax.vmap(row.loss.mix, (None, 0))(row.predictions, weights)
        return Advice(offers[best], weights=weights[best], note=offers)

    def learn(self, state: Shared, row: Row, label: Label) -> Shared:
        (learner, count, size), outcome = state, label.outcome.astype(label.weight.dtype)
        offers, loss = label.advice.note, row.loss
        if loss.has_classes:
            own, theirs = loss.charges(offers, outcome), loss.charges(row.predictions, outcome)
        else:
            # Charges are losses up to a constant, which one call keeps the same for both.
            own, theirs = jnp.split(loss.charges(jnp.concatenate([offers, row.predictions]), outcome), [len(offers)])
        # An expert who is asleep is charged the forecaster's own loss.
        regrets = jnp.where(row.awake[None], own[:, None] - theirs[None], 0)
        count, size = count + 1, running_size(size, count + 1, jnp.ptp(theirs))
        if self.rate is None:
            steps = jnp.asarray(RATES, size.dtype)[:, None] * ratio(regrets, size)
        else:
            steps = jnp.asarray(self.rate, size.dtype) * regrets
        share = 1 / (count + 1) if self.share is None else jnp.asarray(self.share, size.dtype)
        return learner.after(steps, own, share), count, size

    _pads = True
