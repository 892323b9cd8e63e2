"""Regrets to the experts, and the rules that turn them into weights: MLpol, BOA and fixed share.

The advisers and the baselines share them. Predictions may be reals, chances or labels.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxminimax._pytrees import Result
from jaxminimax.advisers.protocol import Advice, Adviser, Label
from jaxminimax.engine.protocol import Decision, Row, Weights, map_rows, scan_or_swept, scan_rows, without_loss
from jaxminimax.game.rules import Game
from jaxminimax.kernels import PerRound
from jaxminimax.kernels.blocks import entry, sums_before
from jaxminimax.kernels.recurrences import NARROW, guess_and_check, tolerance
from jaxminimax.kernels.reductions import negligible, safe_sqrt
from jaxminimax.losses.categorical import Binary, Brier, ZeroOne, are_labels
from jaxminimax.losses.loss import Loss, Number, PerExpert, Prediction

Awake = Bool[Array, " experts"]

# The rates at which exponential weights run side by side, per typical regret.
RATES = tuple(2.0**power for power in range(-10, 4))
# Chances this close are tied: the order of a sum can explain the difference.
_TIE = 1e-6
# Log loss has no steepest slope, and one huge regret would stop all later learning.
_STEEPEST = 1e3
# Up to this many experts, comparing every pair is quicker than sorting.
_MOST_COMPARED = 128
_UNROLLED = 16


def present(row: Row) -> Awake:
    """Flag the experts who are awake. If nobody is, everyone counts, with the prediction that fills a gap."""
    return row.awake | ~row.awake.any()


def normalised(weights: PerExpert, among: Awake | bool = True) -> PerExpert:
    """Keep the weights of some experts, and scale them to sum to 1. They are even if none of those has any."""
    kept = jnp.where(among, weights, 0)
    kept = jnp.where(kept.sum() > 1e-18, kept, jnp.asarray(among, kept.dtype))
    return kept / kept.sum()


def median(row: Row) -> PerExpert:
    """The weights that give the median of those awake. Experts who tie share alike."""
    awake = present(row)
    column, count = jnp.where(awake, lax.stop_gradient(row.predictions), jnp.inf), awake.sum()
    ranks = jnp.stack([(count - 1) // 2, count // 2])
    if len(column) > _MOST_COMPARED:
        middle = jnp.sort(column)[ranks]
    else:
        below = (column[:, None] < column[None]).sum(axis=0)
        middle = jnp.where(below[None] <= ranks[:, None], column[None], -jnp.inf).max(axis=1)
    return jax.vmap(lambda value: normalised((column == value).astype(column.dtype), awake))(middle).mean(axis=0)


def inner_products(row: Row, values: Prediction) -> PerExpert:
    """The inner product of each expert's chances of the classes with `values`."""
    if are_labels(row.predictions):
        return jnp.where(row.awake, values[row.predictions], 0)
    return (row.predictions * values[None]).sum(axis=1)


def _slope(loss: Loss, prediction: Prediction, outcome: Number) -> Prediction:
    gradient = loss.gradient(prediction, outcome)
    return jnp.clip(gradient, -_STEEPEST, _STEEPEST) if loss.outcome_count else gradient


def linear_regrets(row: Row, prediction: Prediction, outcome: Number) -> PerExpert:
    """The regret to each expert under the loss's tangent at the prediction, and 0 to one who is asleep."""
    gradient = _slope(row.loss, prediction, outcome)
    if row.loss.has_classes:
        return jnp.where(row.awake, (gradient * prediction).sum() - inner_products(row, gradient), 0)
    if row.loss.shape:
        return jnp.where(row.awake, row.loss.tangent_regrets(prediction, row.predictions, outcome), 0)
    return jnp.where(row.awake, gradient * (prediction - row.predictions), 0)


def offered(loss: Loss, offers: Array) -> Row:
    """Treat other learners' predictions as the experts of a round, or of a block."""
    awake = jnp.ones(offers.shape[: offers.ndim - len(loss.shape)], bool)
    return Row(jnp.zeros(awake.shape[:-1], jnp.int32), offers, awake, loss)


def counts_mistakes(loss: Loss) -> bool:
    """Whether it is a 0-1 loss, under which the best reply to a probability is its likeliest class."""
    return isinstance(loss, Binary | ZeroOne)


def proper(loss: Loss) -> Loss:
    """The loss itself, unless it counts mistakes: then Brier loss, which rewards honest chances."""
    return Brier()._replace(classes=loss.shape[0] if loss.has_classes else None) if counts_mistakes(loss) else loss


def rounded(chances: Prediction) -> Prediction:
    """Put everything on the likeliest class, or share it evenly between those that tie."""
    both = chances if chances.ndim else jnp.stack([1 - chances, chances])
    best = (both >= both.max() - _TIE).astype(chances.dtype)
    return (best if chances.ndim else best[1]) / best.sum()


def ratio(value: Array, unit: Array) -> Array:
    """value / unit, and 0 where there is no unit yet."""
    known = unit > negligible(1e-30, unit)
    return jnp.where(known, value / jnp.where(known, unit, 1), 0)


class Polynomial(Result):
    """MLpol's sums of regrets and of their squares, in units of the largest regret so far, so that none overflows."""

    sums: PerExpert
    squares: PerExpert
    unit: Number

    @classmethod
    def opening(cls, count: int, dtype: jnp.dtype) -> Self:
        """The sums before the first round."""
        zeros = jnp.zeros(count, dtype)
        return cls(zeros, zeros, zeros[0])

    def weights(self, awake: Awake | bool = True) -> PerExpert:
        """(Σρ)₊ / (Σρ² + the largest ρ²), among those awake."""
        return normalised(jnp.maximum(self.sums, 0) / (self.squares + 1), awake)

    def after(self, regrets: PerExpert) -> "Polynomial":
        """The sums after one more round."""
        unit = jnp.maximum(self.unit, jnp.abs(regrets).max())
        kept, new = ratio(self.unit, unit), ratio(regrets, unit)
        return Polynomial(kept * self.sums + new, kept**2 * self.squares + new**2, unit)


def sweep_mlpol(
    learners: list[Polynomial], rows: Row, outcomes: PerRound, factors: list[PerRound], loss: Loss
) -> list[tuple[Polynomial, Array, Array]]:
    """Play a block by guess and check. Each learner sees its factors times its regrets under the tangents of `loss`.

    Returns:
        For each learner, its sums after the block, and its prediction and weights on every round.
    """

    def predict(row: Row, learner: Polynomial) -> tuple[Prediction, PerExpert]:
        weights = learner.weights(present(row))
        return row.loss.mix(row.predictions, weights), weights

    def attempt_one(learner: Polynomial, some: Row, outcomes: PerRound, factors: PerRound, guesses: Array) -> Any:
        def regrets(predictions: Array) -> Array:
            return factors[:, None] * map_rows(linear_regrets, replace(some, loss=loss), predictions, outcomes)

        guessed = regrets(guesses)
        sizes = jnp.abs(guessed).max(axis=1)
        # A window keeps one unit, so a later round with a larger regret must start the next.
        unit, later = jnp.maximum(learner.unit, sizes[0]), jnp.arange(len(sizes)) > 0
        kept, new = jnp.where(later, ratio(learner.unit, unit), 1)[:, None], ratio(guessed, unit)
        added = sums_before(jnp.stack([new, new**2], axis=1))
        totals = kept * learner.sums[None] + added[:, 0], kept**2 * learner.squares[None] + added[:, 1]
        before = Polynomial(*totals, jnp.where(later, unit, learner.unit))
        said = map_rows(predict, replace(some, loss=rows.loss), before)
        moved = jnp.abs(regrets(said[0]) - guessed).max(axis=1) > tolerance(unit.dtype) * sizes
        return before, said, moved | (sizes > unit)

    def attempt(state: Polynomial, inputs: tuple[Row, Array, Array], guesses: tuple[Array, Array]) -> Any:
        before, said, stops = jax.vmap(attempt_one, (0, None, None, 1, 1), 1)(state, *inputs, guesses[0])
        return before, said, ~stops.any(axis=1)

    state = jax.tree.map(lambda *leaves: jnp.stack(leaves), *learners)
    first = map_rows(lambda row: jax.vmap(predict, (None, 0))(row, state), rows)
    state, said = guess_and_check(attempt, state, (without_loss(rows), outcomes, jnp.stack(factors, 1)), first, NARROW)
    return [(entry(state, which), said[0][:, which], said[1][:, which]) for which in range(len(learners))]


class Bernstein(Result):
    """BOA's corrected regrets, with the root of each expert's summed squares, and its largest regret."""

    sums: PerExpert
    norms: PerExpert
    largest: PerExpert

    @classmethod
    def opening(cls, count: int, dtype: jnp.dtype) -> Self:
        """The sums before the first round. An expert with no record has a huge rate, and so is tried at once."""
        least = jnp.full(count, 2.0**-40, dtype)
        return cls(jnp.zeros(count, dtype), least, least)

    def _limits_and_rates(self) -> tuple[PerExpert, PerExpert]:
        limits = jnp.exp2(jnp.ceil(jnp.log2(lax.stop_gradient(self.largest))))
        return limits, jnp.minimum(1 / limits, math.sqrt(math.log(max(len(limits), 2))) / self.norms)

    def weights(self, awake: Awake) -> PerExpert:
        """η · exp(η · the corrected regret), among those awake, where each expert has its own rate η."""
        rates = self._limits_and_rates()[1]
        return jax.nn.softmax(jnp.log(rates) + rates * self.sums, where=awake)

    def after(self, regrets: PerExpert) -> "Bernstein":
        """The sums after one more round."""
        seen = Bernstein(self.sums, jnp.hypot(self.norms, regrets), jnp.maximum(self.largest, jnp.abs(regrets)))
        limits, rates = seen._limits_and_rates()
        corrected = regrets * (1 - rates * regrets) + jnp.where(rates * regrets > 0.5, limits, 0)
        return Bernstein(self.sums + corrected / 2, seen.norms, seen.largest)


class Exponential(Result):
    """Exponential weights at several rates side by side, and how far each one's loss is behind the best's."""

    logs: Float[Array, "rates experts"]
    behind: Float[Array, " rates"]

    @classmethod
    def opening(cls, rates: int, count: int, dtype: jnp.dtype) -> Self:
        """Even weights at every rate."""
        return cls(jnp.zeros((rates, count), dtype), jnp.zeros(rates, dtype))

    def weights(self, awake: Awake) -> Float[Array, "rates experts"]:
        """The weights at each rate, among those awake."""
        return jax.nn.softmax(self.logs, where=awake[None])

    def leader(self) -> Array:
        """The rate with the least loss, or the first of those that tie."""
        return self.behind.argmin()

    def after(
        self, steps: Float[Array, "rates experts"], charges: Float[Array, " rates"], share: Number
    ) -> "Exponential":
        """The weights times exp(steps), of which a `share` is then spread evenly."""
        logs, behind = self.logs + steps, self.behind + (charges - charges.min())
        logs = logs - lax.stop_gradient(logs.max(axis=1, keepdims=True))
        weights = jnp.exp(logs)
        mixed = (1 - share) * weights + share * weights.mean(axis=1, keepdims=True)
        logs = jnp.where(share > 0, jnp.log(jnp.maximum(mixed, 1e-18)), logs)
        return Exponential(logs, behind - behind.min())

    def sweep(
        self, rows: Row, outcomes: PerRound, rates: Array, factors: PerRound, shares: PerRound, loss: Loss
    ) -> tuple["Exponential", Array, Array]:
        """Learn from a block's regrets under the tangents of `loss`, with the leading rate's predictions and weights.

        At the high rates a guess holds for only a few rounds, so this goes in order. It is arranged so that a round of
        numbers takes a GPU two launches: one for the sums of the weights, and one for their update.
        """
        awake, classes = map_rows(present, rows), rows.loss.has_classes
        means = jax.vmap(rows.loss.mix)(rows.predictions, awake.astype(rates.dtype))
        ends = None if classes else (rows.predictions.min(axis=1), rows.predictions.max(axis=1))

        def step(weights: Array, row: Row, rates: Array, awake: Awake, count: Number, *now: Any) -> tuple[Array, Any]:
            mean, ends, outcome, share = now

            def at_rate(weights: PerExpert, rate: Number) -> tuple[PerExpert, tuple[Prediction, PerExpert]]:
                kept, scale = jnp.where(awake, weights, 0), (1 - share) * len(weights) / weights.sum()
                if classes:
                    lead = kept.sum() * (row.loss.mix(row.predictions, kept + 1e-30) - mean)
                else:
                    lead = (kept * (row.predictions - mean)).sum()
                prediction = mean + scale * lead / (scale * kept.sum() + share * count)
                steps = rate * linear_regrets(replace(row, loss=loss), prediction, outcome)
                slope, weights = rate * _slope(loss, prediction, outcome), scale * weights + share
                # The largest regret is to the lowest or the highest prediction.
                top = steps.max() if classes else jnp.maximum(*(slope * (prediction - end) for end in ends))
                return weights * jnp.exp(steps - top), (prediction, weights)

            return jax.vmap(at_rate)(weights, rates)

        # A round's share is spread at the start of the next, when the weights' sum is at hand.
        spread = jnp.concatenate([jnp.zeros_like(shares[:1]), shares[:-1]])
        inputs = rates, awake, awake.sum(axis=1, dtype=rates.dtype), means, ends, outcomes, spread
        last, (predictions, weights) = scan_rows(step, jnp.exp(self.logs), rows, *inputs, unroll=_UNROLLED)
        charges = factors[:, None] * jax.vmap(loss.charges)(predictions, outcomes)
        behind = self.behind[None] + sums_before(charges - charges.min(axis=1, keepdims=True))
        leading = jnp.arange(len(behind)), behind.argmin(axis=1)
        after = Exponential(jnp.log(last), behind[-1]).after(jnp.zeros_like(last), charges[-1], shares[-1])
        return after, predictions[leading], jax.vmap(normalised)(weights[leading], awake)


@dataclass(frozen=True, eq=False, repr=False)
class OnTangent(Adviser):
    """A rule that weighs the experts by its regrets to them, under the loss's tangent at its own prediction."""

    rule: type[Polynomial | Bernstein]

    def start(self, game: Game) -> Polynomial | Bernstein:
        return self.rule.opening(game.count, game.dtype)

    def predict(self, state: Polynomial | Bernstein, row: Row) -> Advice:
        weights = state.weights(present(row))
        return Advice(row.loss.mix(row.predictions, weights), weights=weights)

    def learn(self, state: Polynomial | Bernstein, row: Row, label: Label) -> Polynomial | Bernstein:
        outcome = label.outcome.astype(label.weight.dtype)
        return state.after(linear_regrets(row, label.advice.predictions, outcome))

    def sweep(self, state: Any, rows: Row, outcomes: PerRound, weights: Weights = None) -> tuple[Any, Decision]:
        if self.rule is not Polynomial:
            return super().sweep(state, rows, outcomes, weights)
        return scan_or_swept(self, OnTangent._swept, state, rows, outcomes, weights)

    def _swept(self, state: Polynomial, rows: Row, outcomes: PerRound, weights: PerRound) -> tuple[Any, Decision]:
        [(state, predictions, mixed)] = sweep_mlpol([state], rows, outcomes, [jnp.sign(weights)], rows.loss)
        return state, Decision(predictions, weights=mixed)

    _pads = True


def running_sizes(size: Number, count: Number, new: Array, seen: Array) -> Float[Array, " rounds_and_1"]:
    """Return `running_size` before each round of a block and after its last, counting only the rounds `seen`."""
    norms = lax.associative_scan(jnp.hypot, jnp.append(size * jnp.sqrt(count), jnp.where(seen, new, 0)))
    return ratio(norms, jnp.sqrt(jnp.cumsum(jnp.append(count, seen.astype(count.dtype)))))


def running_size(size: Number, count: Number, new: Number) -> Number:
    """The root mean square of `count` numbers, from that of all but the new one."""
    unit = lax.stop_gradient(jnp.maximum(size, new))
    return unit * safe_sqrt(((count - 1) * ratio(size, unit) ** 2 + ratio(new, unit) ** 2) / count)
