"""Advice from the rounds so far, for any convex loss: MLpol over a few methods of weighting the experts."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxminimax._pytrees import Result, built_in
from jaxminimax.advisers import weighting
from jaxminimax.advisers.protocol import Advice, Adviser, Label, as_decision
from jaxminimax.advisers.weighting import RATES, Exponential, Polynomial, ratio, running_size
from jaxminimax.engine.protocol import Decision, Row, Weights, map_rows, scan_or_swept, without_loss
from jaxminimax.game.rules import Game
from jaxminimax.kernels import PerRound, tracing
from jaxminimax.kernels.recurrences import from_chunks, in_chunks
from jaxminimax.kernels.reductions import negligible
from jaxminimax.losses.loss import Number, PerExpert, Square

PerMethod = Float[Array, " methods"]

# Fixed share is only one method among several, so a coarse grid will do.
_RATES = RATES[::2]
# After t labels, it spreads this over √t of the weight evenly.
_SHARE = 0.1
# A round of ridge regression costs N², so a wider table goes without.
_MOST_REGRESSED = 128
# The share of the past that each regression forgets in the time that an outcome takes to arrive.
_FORGETTING = (0.0, 0.1)
_GRADIENT_STEPS = 4
_CHUNK = 64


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
        totals = replace(totals, squares=jnp.maximum(squares, 0))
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
        mean, deviations, spread = _deviations(row, even)
        size = running_size(self.size, count, spread)
        # With `append` here, XLA fails to compile some widths for a GPU.
        terms = jnp.where(jnp.arange(len(even) + 1) < len(even), jnp.pad(ratio(deviations, size), (0, 1)), 1)
        gram, moments = self._faded(size, 1, delay)
        # While the experts all but agree, their deviations are no measure of a miss.
        miss = jnp.where(size > negligible(1e-17, size), jnp.clip(ratio(outcome - mean, size), -1e4, 1e4), 0)
        added = Ridge(gram + jnp.outer(terms, terms)[None], moments + (terms * miss)[None], self.solution, size)
        return added._solved(_GRADIENT_STEPS, delay)

    def sweep(self, rows: Row, even: Array, outcomes: Array, seen: Array, count: Number) -> tuple["Ridge", Any]:
        """Return the regressions after a block with no delay, and their `weights` before each round.

        Chunks of rounds run side by side, three times: from nothing, to find each one's sums; from the exact solution
        at its start; and from the solution that the chunk before it reached, as one long run of `after` would.
        """
        sizes = weighting.running_sizes(self.size, count, map_rows(_deviations, rows, even)[2], seen)
        counts, zero = count + jnp.cumsum(seen.astype(count.dtype)), jnp.zeros_like(count)
        chunks = in_chunks((without_loss(rows), even, outcomes, counts, seen), _CHUNK)

        def step(ridge: Ridge, now: Any) -> tuple[Ridge, Any]:
            row, shares, outcome, number, is_seen = now
            new = ridge.after(replace(row, loss=rows.loss), shares, outcome, number, zero)
            return jax.tree.map(partial(jnp.where, is_seen), new, ridge), ridge.weights(shares)

        def joined(ridge: Ridge, chunk: tuple[Ridge, Array]) -> tuple[Ridge, Ridge]:
            own, (gram, moments) = chunk[0], ridge._faded(chunk[0].size, chunk[1], zero)
            return Ridge(gram + own.gram, moments + own.moments, ridge.solution, own.size), ridge

        run = jax.vmap(partial(tracing.scan, step))
        empty = jax.vmap(lambda size: replace(jax.tree.map(jnp.zeros_like, self), size=size))(sizes[:-1:_CHUNK])
        starts = tracing.scan(joined, self, (run(empty, chunks)[0], chunks[4].sum(axis=1, dtype=count.dtype)))[1]
        exact = jax.vmap(lambda ridge: ridge._solved(2 * self.solution.shape[1], zero).solution)(starts)
        reached = run(replace(starts, solution=exact.at[0].set(self.solution)), chunks)[0].solution
        ends, weights = run(replace(starts, solution=jnp.concatenate([self.solution[None], reached[:-1]])), chunks)
        return jax.tree.map(lambda leaf: leaf[-1], ends), from_chunks(weights, len(seen))

    def _faded(self, size: Number, labels: Number | int, delay: Number) -> tuple[Array, Array]:
        """Return the normal equations in units of a new size, less what so many more labels make them forget."""
        terms = self.moments.shape[1]
        units = jnp.where(jnp.arange(terms) < terms - 1, ratio(self.size, size), 1)
        kept = (1 - jnp.asarray(_FORGETTING, size.dtype)[:, None] / (delay + 1)) ** labels
        return kept[..., None] * self.gram * jnp.outer(units, units)[None], kept * self.moments * (units * units[0])[
            None
        ]

    def _solved(self, steps: int, delay: Number) -> "Ridge":
        penalty = (self.moments.shape[1] - 1) * (delay + 1)
        improve = jax.vmap(partial(_conjugate_gradients, penalty=penalty, steps=steps))
        return replace(self, solution=improve(self.gram, self.moments, self.solution))


def _deviations(row: Row, even: PerExpert) -> tuple[Number, PerExpert, Number]:
    """Return the experts' mean, their deviations from it, and the root mean square of those."""
    mean = row.loss.mix(row.predictions, even)
    deviations = jnp.where(row.awake, row.predictions - mean, 0)
    return mean, deviations, jnp.sqrt((even * deviations**2).sum() + negligible(1e-36, even))


def _conjugate_gradients(gram: Array, moments: Array, solution: Array, penalty: Number, steps: int) -> Array:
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
    return tracing.scan(step, (solution, residual, residual), None, length=steps)[0][0]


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
    """A weighted sum of the experts who are awake, learned from the rounds so far. It takes any loss but `Quantiles`.

    It is a heuristic: MLpol over the mean, the median, MLpol itself and fixed share. Under square loss with up to 128
    experts it also has ridge regression, which may add negative weights and an intercept. Under a delay it leaves the
    mean and the median only on strong evidence. Under a 0-1 loss it learns chances, and advises the likeliest class.

    Example:
        >>> game = jm.Game([[1.0] * 50, [4.0] * 50], jm.losses.Absolute())
        >>> jm.advise(jm.advisers.Mixture(), game, [1.0] * 50).weights[-1].round(1).tolist()
        [1.0, 0.0]
    """

    def start(self, game: Game) -> MixtureState:
        if game.loss.shape and not game.loss.has_classes:
            raise ValueError("Mixture takes one number a round, or the chances of classes: use advisers.Skill().")
        count, dtype, loss = game.count, game.dtype, game.loss
        polynomial, zero = Polynomial.opening(count, dtype), jnp.zeros((), dtype)
        levelled = None if loss.outcome_count else polynomial
        regression = Ridge.opening(count, dtype) if isinstance(loss, Square) and count <= _MOST_REGRESSED else None
        regressions = 0 if regression is None else len(regression.moments)
        zeros = jnp.zeros(3 + (levelled is not None) + (not loss.has_classes) + regressions, dtype)
        trust = Combiner(Polynomial.opening(len(zeros), dtype), zeros, zero + (game.most_open - 1) / game.most_open)
        sharing = Exponential.opening(len(_RATES), count, dtype)
        return MixtureState(
            polynomial, levelled, sharing, regression, trust, zero + (game.most_open - 1), zero, zero, zero
        )

    def predict(self, state: MixtureState, row: Row) -> Advice:
        awake, even = weighting.present(row), _even(row)
        sharing, plain = state.sharing.weights(awake), _plain(row, even)
        learned = [rule.weights(awake) for rule in (state.polynomial, state.levelled) if rule is not None]
        regressed = None if state.ridge is None else state.ridge.weights(even)
        weights, mix = jnp.stack([*plain, *learned, sharing[state.sharing.leader()]]), jax.vmap(row.loss.mix, (None, 0))
        offers, weights = _with_regressions(row, mix(row.predictions, weights), weights, regressed)
        trust = state.trust.weights((jnp.arange(len(offers)) < len(plain)).astype(even.dtype) / len(plain))
        note = (offers, mix(row.predictions, sharing))
        return replace(_advice(row, row.loss.mix(offers, trust), trust, weights), note=note)

    def learn(self, state: MixtureState, row: Row, label: Label) -> MixtureState:
        row = replace(row, loss=weighting.proper(row.loss))
        outcome = label.outcome.astype(label.weight.dtype)
        (offers, at_rates), even, count = label.advice.note, _even(row), state.count + 1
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
        to_offers = weighting.linear_regrets(weighting.offered(row.loss, offers), label.advice.probabilities, outcome)
        return MixtureState(
            state.polynomial.after(label.weight * regrets(learned[0])),
            None if state.levelled is None else state.levelled.after(level * regrets(learned[1])),
            state.sharing.after(steps, level * row.loss.charges(at_rates, outcome), _SHARE / jnp.sqrt(count)),
            None if state.ridge is None else state.ridge.after(row, even, outcome, count, state.delay),
            state.trust.after(label.weight * to_offers),
            state.delay,
            count,
            scale,
            size,
        )

    def sweep(self, state: Any, rows: Row, outcomes: PerRound, weights: Weights = None) -> tuple[Any, Decision]:
        return scan_or_swept(self, Mixture._swept, state, rows, outcomes, weights)

    def _swept(self, state: MixtureState, rows: Row, outcomes: PerRound, weights: PerRound) -> tuple[Any, Decision]:
        # No method depends on another, so each takes the whole block in turn. With no delay the combiner is MLpol.
        # The barrier keeps XLA from spending seconds on prefix sums of constant weights.
        loss, seen, dtype = weighting.proper(rows.loss), lax.optimization_barrier(weights > 0), weights.dtype
        counts, even = state.count + jnp.cumsum(seen.astype(dtype)), map_rows(_even, rows)
        plain = [(jax.vmap(rows.loss.mix)(rows.predictions, own), own) for own in map_rows(_plain, rows, even)]
        scales, levels, rules = state.scale[None], weights, [state.polynomial]
        if state.levelled is not None:
            own = map_rows(_scale, rows, plain[1][0], even)
            scales = ratio(state.count * state.scale + jnp.cumsum(jnp.where(seen, own, 0)), counts)
            levels, rules = ratio(weights, own + scales / 32), [*rules, state.levelled]
        regrets = map_rows(weighting.linear_regrets, replace(rows, loss=loss), plain[0][0], outcomes)
        sizes = weighting.running_sizes(state.size, state.count, levels * jnp.abs(regrets).max(axis=1), seen)
        rates = ratio(levels, sizes[1:])[:, None] * jnp.asarray(_RATES, dtype)[None]

        learned = weighting.sweep_mlpol(rules, rows, outcomes, [weights, levels][: len(rules)], loss)
        sharing, *shared = state.sharing.sweep(
            rows, outcomes, rates, levels, jnp.where(seen, _SHARE / jnp.sqrt(counts), 0), loss
        )
        said = (jnp.stack(part, axis=1) for part in zip(*plain, *(each[1:] for each in learned), shared, strict=True))
        ridge, regressed = state.ridge.sweep(rows, even, outcomes, seen, state.count) if state.ridge else (None, None)
        offers, methods = map_rows(_with_regressions, rows, *said, regressed)
        offered = weighting.offered(rows.loss, offers)
        [(totals, chances, trust)] = weighting.sweep_mlpol([state.trust.totals], offered, outcomes, [weights], loss)

        parts = learned[0][0], state.levelled and learned[1][0], sharing, ridge, replace(state.trust, totals=totals)
        advice = map_rows(_advice, rows, chances, trust, methods)
        return MixtureState(*parts, state.delay, counts[-1], scales[-1], sizes[-1]), as_decision(advice)

    _pads = True


def _even(row: Row) -> PerExpert:
    awake = weighting.present(row).astype(row.dtype)
    return awake / awake.sum()


def _plain(row: Row, even: PerExpert) -> list[PerExpert]:
    """List the weights that learn nothing: the mean's, and the median's if predictions are numbers."""
    return [even] if row.loss.has_classes else [even, weighting.median(row)]


def _with_regressions(row: Row, offers: Array, weights: Array, regressed: Any) -> tuple[Array, Array]:
    """Add the regressions' predictions and weights, if there are any, to those of the other methods."""
    if regressed is None:
        return offers, weights
    slopes, intercepts = regressed
    fitted = offers[0] + (slopes * (row.predictions - offers[0])[None]).sum(axis=1) + intercepts
    return jnp.concatenate([offers, fitted]), jnp.concatenate([weights, slopes])


def _advice(row: Row, chances: Array, trust: PerMethod, weights: Array) -> Advice:
    prediction = weighting.rounded(chances) if weighting.counts_mistakes(row.loss) else chances
    return Advice(prediction, chances, (trust[:, None] * weights).sum(axis=0))


def _scale(row: Row, centre: Number, even: PerExpert) -> Number:
    """A round's scale in units of loss: the cost of a miss by the experts' mean distance from their centre."""
    distance = (even * jnp.abs(row.predictions - centre)).sum()
    misses = jnp.stack([centre - distance, centre + distance])
    return jnp.abs(row.loss.of_experts(misses, centre) - row.loss(centre, centre)).mean()
