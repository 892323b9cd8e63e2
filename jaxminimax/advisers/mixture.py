"""Advice from the rounds so far, for any convex loss: MLpol over a few methods of weighting the experts."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxminimax._pytrees import Result, built_in
from jaxminimax.advisers import weighting
from jaxminimax.advisers.protocol import Advice, Adviser, Label
from jaxminimax.advisers.weighting import RATES, Exponential, Polynomial, ratio, running_size
from jaxminimax.engine.protocol import Row
from jaxminimax.game.rules import Game
from jaxminimax.kernels import tracing
from jaxminimax.losses.loss import Number, PerExpert, Square

PerMethod = Float[Array, " methods"]

# Fixed share is only one method among several, so a coarse grid will do.
_RATES = RATES[::2]
# A round of ridge regression costs N², so a wider table goes without.
_MOST_REGRESSED = 128
# The share of the past that each regression forgets in the time that an outcome takes to arrive.
_FORGETTING = (0.0, 0.1)
_GRADIENT_STEPS = 4


class Combiner(Result):
    """MLpol over the methods, made wary by a delay. With none it is plain MLpol.

    Rounds that are open together may err together, so the noise in a sum of regrets counts the products of
    neighbours too, through `trace`, the recent regrets faded by `lag`, which is d/(d + 1). A method is trusted only for
    its lead beyond that noise, and the rest of the trust stays with the plain methods, which learn nothing.
    """

    totals: Polynomial
    trace: PerMethod
    lag: Number

    def weights(self, plain: PerMethod) -> PerMethod:
        """The trust in each method. `plain` holds the plain methods' shares."""
        noise = self.totals.squares + 1
        earned = jnp.maximum(self.totals.sums - self.lag * jnp.sqrt(noise), 0) / noise
        return weighting.normalised(earned + self.lag / jnp.sqrt(noise.mean()) * plain)

    def after(self, regrets: PerMethod) -> "Combiner":
        """The trust after one more round."""
        totals = self.totals.after(regrets)
        squares = totals.squares + 2 * ratio(regrets, totals.unit) * ratio(self.trace, totals.unit)
        totals = dataclasses.replace(totals, squares=jnp.maximum(squares, 0))
        return Combiner(totals, self.lag * (self.trace + regrets), self.lag)


class Ridge(Result):
    """Online ridge regressions of the outcome on the experts' deviations from their mean.

    It holds their normal equations and solutions, in units of `size`, the experts' typical deviation.
    """

    gram: Float[Array, "regressions terms terms"]
    moments: Float[Array, "regressions terms"]
    solution: Float[Array, "regressions terms"]
    size: Number

    @classmethod
    def opening(cls, count: int, dtype: jnp.dtype) -> Self:
        """Start with no rounds. The last term is the intercept."""
        zeros = jnp.zeros((len(_FORGETTING), count + 1), dtype)
        return cls(jnp.zeros((*zeros.shape, count + 1), dtype), zeros, zeros, zeros[0, 0])

    def weights(self, even: PerExpert) -> tuple[Float[Array, "regressions experts"], Float[Array, " regressions"]]:
        """Weights that sum to 1 on those who have an `even` share, and the intercepts."""
        slopes = jnp.where(even[None] > 0, self.solution[:, :-1], 0)
        return slopes + (1 - slopes.sum(axis=1, keepdims=True)) * even[None], self.solution[:, -1] * self.size

    def after(self, row: Row, even: PerExpert, outcome: Number, count: Number, delay: Number) -> "Ridge":
        """The regressions after label number `count`. Rounds that are open together count as one observation."""
        mean = row.loss.mix(row.predictions, even)
        deviations = jnp.where(row.awake, row.predictions - mean, 0)
        size = running_size(self.size, count, jnp.sqrt((even * deviations**2).sum() + 1e-36))
        terms = jnp.append(ratio(deviations, size), jnp.ones_like(size))
        units = jnp.append(jnp.full_like(even, ratio(self.size, size)), jnp.ones_like(size))
        kept = 1 - jnp.asarray(_FORGETTING, even.dtype)[:, None] / (delay + 1)
        gram = kept[..., None] * self.gram * jnp.outer(units, units)[None] + jnp.outer(terms, terms)[None]
        # While the experts all but agree, their deviations are no measure of a miss.
        miss = jnp.where(size > 1e-17, jnp.clip(ratio(outcome - mean, size), -1e4, 1e4), 0)
        moments = kept * self.moments * (units * units[0])[None] + (terms * miss)[None]
        solution = jax.vmap(_conjugate_gradients, (0, 0, 0, None))(
            gram, moments, self.solution, len(even) * (delay + 1)
        )
        return Ridge(gram, moments, solution, size)


def _conjugate_gradients(gram: Array, moments: Array, solution: Array, penalty: Number) -> Array:
    """A few steps of conjugate gradients from the last solution, which one more round has moved only a little."""

    def times(vector: Array) -> Array:
        return (gram * vector[None]).sum(axis=1) + penalty * vector

    def step(carry: tuple[Array, Array, Array], _: None) -> tuple[tuple[Array, Array, Array], None]:
        solution, residual, direction = carry
        bent, before = times(direction), (residual**2).sum() + 1e-12
        length = (residual * direction).sum() / ((direction * bent).sum() + 1e-12)
        residual = residual - length * bent
        return (solution + length * direction, residual, residual + (residual**2).sum() / before * direction), None

    residual = moments - times(solution)
    return tracing.scan(step, (solution, residual, residual), None, length=_GRADIENT_STEPS)[0][0]


class MixtureState(Result):
    """The state of each method of weighting the experts, and the trust in them.

    Attributes:
        polynomial: MLpol on the regrets as they are.
        levelled: for real outcomes, MLpol on regrets divided by their round's scale, so that large rounds do not rule.
        sharing: fixed share on the same, at each rate.
        ridge: the regressions, under square loss.
        trust: the weights on those methods, the mean and the median.
        delay: the game's.
        count: how many labels have come.
        scale: the mean scale of their rounds.
        size: the typical size of the regrets that `sharing` sees.
    """

    polynomial: Polynomial
    levelled: Polynomial | None
    sharing: Exponential
    ridge: Ridge | None
    trust: Combiner
    delay: Number
    count: Number
    scale: Number
    size: Number


@built_in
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

    def start(self, game: Game) -> MixtureState:
        count, dtype, loss = game.count, game.dtype, game.loss
        polynomial, zero = Polynomial.opening(count, dtype), jnp.zeros((), dtype)
        levelled = None if loss.outcome_count else polynomial
        regression = Ridge.opening(count, dtype) if isinstance(loss, Square) and count <= _MOST_REGRESSED else None
        regressions = 0 if regression is None else len(regression.moments)
        zeros = jnp.zeros(3 + (levelled is not None) + (not loss.has_classes) + regressions, dtype)
        trust = Combiner(Polynomial.opening(len(zeros), dtype), zeros, zero + game.delay / (game.delay + 1))
        sharing = Exponential.opening(len(_RATES), count, dtype)
        return MixtureState(polynomial, levelled, sharing, regression, trust, zero + game.delay, zero, zero, zero)

    def predict(self, state: MixtureState, row: Row) -> Advice:
        awake, loss, mix = weighting.present(row), row.loss, jax.vmap(row.loss.mix, (None, 0))
        even, sharing = _even(state, row), state.sharing.weights(awake)
        plain = [even] if loss.has_classes else [even, weighting.median(row)]
        learned = [rule.weights(awake) for rule in (state.polynomial, state.levelled) if rule is not None]
        weights = jnp.stack([*plain, *learned, sharing[state.sharing.leader()]])
        offers = mix(row.predictions, weights)
        if state.ridge is not None:
            slopes, intercepts = state.ridge.weights(even)
            fitted = offers[0] + (slopes * (row.predictions - offers[0])[None]).sum(axis=1) + intercepts
            weights, offers = jnp.concatenate([weights, slopes]), jnp.concatenate([offers, fitted])
        trust = state.trust.weights((jnp.arange(len(offers)) < len(plain)).astype(even.dtype) / len(plain))
        chances = loss.mix(offers, trust)
        prediction = weighting.rounded(chances) if weighting.counts_mistakes(loss) else chances
        note = (offers, mix(row.predictions, sharing))
        return Advice(prediction, chances, (trust[:, None] * weights).sum(axis=0), note)

    def learn(self, state: MixtureState, row: Row, label: Label) -> MixtureState:
        row = dataclasses.replace(row, loss=weighting.proper(row.loss))
        outcome = label.outcome.astype(label.weight.dtype)
        (offers, at_rates), even, count = label.advice.note, _even(state, row), state.count + 1
        learned = offers[1:] if row.loss.has_classes else offers[2:]
        scale, level = state.scale, label.weight
        if state.levelled is not None:
            own = _scale(row, offers[1], even)
            scale += (own - scale) / count
            level = ratio(level, own + scale / 32)

        def regrets(prediction: Array) -> PerExpert:
            return weighting.linear_regrets(row, prediction, outcome)

        size = running_size(state.size, count, level * jnp.abs(regrets(offers[0])).max())
        steps = jnp.asarray(_RATES, size.dtype)[:, None] * ratio(level * jax.vmap(regrets)(at_rates), size)
        to_offers = weighting.regrets_to_offers(row.loss, label.advice.probabilities, offers, outcome)
        return MixtureState(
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

    _pads = True


def _even(state: MixtureState, row: Row) -> PerExpert:
    awake = weighting.present(row).astype(state.count.dtype)
    return awake / awake.sum()


def _scale(row: Row, centre: Number, even: PerExpert) -> Number:
    """A round's scale in units of loss: the cost of a miss by the experts' mean distance from their centre."""
    distance = (even * jnp.abs(row.predictions - centre)).sum()
    misses = jnp.stack([centre - distance, centre + distance])
    return jnp.abs(row.loss.of_experts(misses, centre) - row.loss(centre, centre)).mean()
