"""Advice from the rounds so far, for any convex loss: MLpol over a few ways of weighting the experts."""

import dataclasses
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxminimax._pytrees import Result
from jaxminimax.advisers import ridge, votes
from jaxminimax.advisers.protocol import Advice, Adviser, Label, Row
from jaxminimax.advisers.ridge import Ridge
from jaxminimax.advisers.weighing import RATES, Exponential, Polynomial, ratio, running_size
from jaxminimax.game.rules import Game
from jaxminimax.losses.loss import Number, PerExpert, Square

PerWay = Float[Array, " ways"]

# Fixed share is only one way among several, so a coarse grid will do.
_RATES = RATES[::2]


class Trust(Result):
    """MLpol over the ways, made wary by a delay. With none it is plain MLpol.

    Rounds that are open together may err together, so the noise in a sum of regrets counts the products of
    neighbours too, through `trace`, the recent regrets faded by `lag`, which is d/(d + 1). A way is trusted only for
    its lead beyond that noise, and the rest of the trust stays with the plain ways, which learn nothing.
    """

    totals: Polynomial
    trace: PerWay
    lag: Number

    def weights(self, plain: PerWay) -> PerWay:
        """The trust in each way. `plain` holds the plain ways' shares."""
        noise = self.totals.squares + 1
        earned = jnp.maximum(self.totals.sums - self.lag * jnp.sqrt(noise), 0) / noise
        return votes.shares(earned + self.lag / jnp.sqrt(noise.mean()) * plain, jnp.ones(len(plain), bool))

    def after(self, regrets: PerWay) -> "Trust":
        """The trust after one more round."""
        totals = self.totals.after(regrets)
        squares = totals.squares + 2 * ratio(regrets, totals.unit) * ratio(self.trace, totals.unit)
        totals = dataclasses.replace(totals, squares=jnp.maximum(squares, 0))
        return Trust(totals, self.lag * (self.trace + regrets), self.lag)


class Ways(Result):
    """The state of each way of weighting the experts, and the trust in them.

    Attributes:
        polynomial: MLpol on the regrets as they are.
        levelled: for real outcomes, MLpol on regrets divided by their round's scale, so that large rounds do not rule.
        sharing: fixed share on the same, at each rate.
        ridge: the regressions, under square loss.
        trust: the weights on those ways, the mean and the median.
        delay: the game's.
        count: how many labels have come.
        scale: the mean scale of their rounds.
        size: the typical size of the regrets that `sharing` sees.
    """

    polynomial: Polynomial
    levelled: Polynomial | None
    sharing: Exponential
    ridge: Ridge | None
    trust: Trust
    delay: Number
    count: Number
    scale: Number
    size: Number


@dataclass(frozen=True, eq=False, repr=False)
class Mixture(Adviser):
    """A weighted sum of the experts who are awake, learned from the rounds so far. It serves every loss.

    It is a heuristic: MLpol over the mean, the median, MLpol itself and fixed share. Under square loss with up to 128
    experts it also has ridge regression, which may add negative weights and an intercept. Under a delay it leaves the
    mean and the median only on strong evidence. Under a 0-1 loss it learns chances, and advises the likeliest class.

    Example:
        >>> game = jm.Game([[1.0] * 50, [4.0] * 50], jm.losses.Absolute())
        >>> jm.advise(jm.advisers.Mixture(), game, [1.0] * 50).weights[-1].round(1).tolist()
        [1.0, 0.0]
    """

    def start(self, game: Game) -> Ways:
        count, dtype, loss = game.count, game.dtype, game.loss
        polynomial, zero = Polynomial.opening(count, dtype), jnp.zeros((), dtype)
        levelled = None if loss.outcome_count else polynomial
        regression = Ridge.opening(count, dtype) if isinstance(loss, Square) and count <= ridge.MOST_EXPERTS else None
        ways = (
            3 + (levelled is not None) + (not loss.has_classes) + (0 if regression is None else len(regression.moments))
        )
        trust = Trust(Polynomial.opening(ways, dtype), jnp.zeros(ways, dtype), zero + game.delay / (game.delay + 1))
        sharing = Exponential.opening(len(_RATES), count, dtype)
        return Ways(polynomial, levelled, sharing, regression, trust, zero + game.delay, zero, zero, zero)

    def predict(self, state: Ways, row: Row) -> Advice:
        awake, loss, mix = votes.present(row), row.loss, jax.vmap(row.loss.mix, (None, 0))
        even, sharing = _even(state, row), state.sharing.weights(awake)
        plain = [even] if loss.has_classes else [even, votes.median(row)]
        learned = [rule.weights(awake) for rule in (state.polynomial, state.levelled) if rule is not None]
        weights = jnp.stack([*plain, *learned, sharing[state.sharing.leader()]])
        offers = mix(row.predictions, weights)
        if state.ridge is not None:
            slopes, intercepts = state.ridge.weights(even)
            fitted = offers[0] + (slopes * (row.predictions - offers[0])[None]).sum(axis=1) + intercepts
            weights, offers = jnp.concatenate([weights, slopes]), jnp.concatenate([offers, fitted])
        trust = state.trust.weights((jnp.arange(len(offers)) < len(plain)).astype(even.dtype) / len(plain))
        chances = loss.mix(offers, trust)
        prediction = votes.rounded(chances) if votes.counts_mistakes(loss) else chances
        note = (offers, mix(row.predictions, sharing))
        return Advice(prediction, chances, (trust[:, None] * weights).sum(axis=0), note)

    def learn(self, state: Ways, row: Row, label: Label) -> Ways:
        row, outcome = dataclasses.replace(row, loss=votes.proper(row.loss)), label.outcome.astype(label.weight.dtype)
        (offers, at_rates), even, count = label.advice.note, _even(state, row), state.count + 1
        learned = offers[1:] if row.loss.has_classes else offers[2:]
        scale, level = state.scale, label.weight
        if state.levelled is not None:
            own = _scale(row, offers[1], even)
            scale += (own - scale) / count
            level = ratio(level, own + scale / 32)

        def regrets(prediction: Array) -> PerExpert:
            return votes.linear_regrets(row, prediction, outcome)

        size = running_size(state.size, count, level * jnp.abs(regrets(offers[0])).max())
        steps = jnp.asarray(_RATES, size.dtype)[:, None] * ratio(level * jax.vmap(regrets)(at_rates), size)
        to_offers = votes.regrets_to_offers(row.loss, label.advice.probabilities, offers, outcome)
        return Ways(
            state.polynomial.after(label.weight * regrets(learned[0])),
            None if state.levelled is None else state.levelled.after(level * regrets(learned[1])),
            state.sharing.after(steps, level * row.loss.charges(at_rates, outcome), 0.1 / jnp.sqrt(count)),
            None if state.ridge is None else state.ridge.after(row, even, outcome, count, state.delay),
            state.trust.after(label.weight * to_offers),
            state.delay,
            count,
            scale,
            size,
        )

    def _pads(self) -> bool:
        return True


def _even(state: Ways, row: Row) -> PerExpert:
    awake = votes.present(row).astype(state.count.dtype)
    return awake / awake.sum()


def _scale(row: Row, centre: Number, even: PerExpert) -> Number:
    """A round's scale in units of loss: the cost of a miss by the experts' mean distance from their centre."""
    distance = (even * jnp.abs(row.predictions - centre)).sum()
    misses = jnp.stack([centre - distance, centre + distance])
    return jnp.abs(row.loss.of_experts(misses, centre) - row.loss(centre, centre)).mean()
