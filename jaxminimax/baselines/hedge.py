"""Weights from the experts' losses: Hedge at a fixed rate, self-tuning and with random queries, and two relatives."""

import math
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxminimax import _checks as checks
from jaxminimax._checks import Scalar
from jaxminimax._pytrees import BUDGET, FLAG, NONNEGATIVE, Result, built_in, ranged
from jaxminimax.advisers.leader import Tally, round_size
from jaxminimax.engine.protocol import (
    Bound,
    Decision,
    Feedback,
    Key,
    Learner,
    Row,
    Weights,
    drawn,
    map_rows,
    scan_or_swept,
    with_draws,
)
from jaxminimax.engine.stepping import Forecaster, Querying
from jaxminimax.game import rules
from jaxminimax.game.rules import Game
from jaxminimax.kernels import Number, PerExpert, PerRound, coins
from jaxminimax.kernels.blocks import matmul, sums_before
from jaxminimax.kernels.recurrences import guess_and_check, tolerance
from jaxminimax.kernels.reductions import certain, negligible, safe_sqrt

# The tally, with Hedge's rate or AdaHedge's sum of mixability gaps.
HedgeState = tuple[Tally, Number]


def variation(game: Game) -> Float[Array, ""]:
    """S, the sum over rounds of the squared range of the experts' losses. The binary game's textbook tuning has T."""
    return rules.horizon(game) if game.is_binary else (rules.spreads(game) ** 2).sum()


def weighted_mean(row: Row, weights: PerExpert) -> Decision:
    """Predict the experts' mean under weights that need not sum to 1."""
    return Decision(row.loss.mix(row.predictions, weights), weights=weights / weights.sum())


def weighted_losses(row: Row, feedback: Feedback) -> tuple[PerExpert, Number]:
    """Return the experts' losses times the outcome's weight, and the scale of their rounding errors."""
    charges = row.loss.charges(row.predictions, row.loss.within(feedback.as_float))
    return feedback.weight * charges, feedback.weight * round_size(row.loss, charges)


def tallies(tally: Tally, rows: Row, outcomes: PerRound, weights: Weights) -> tuple[Tally, Tally]:
    """Return the tally after a block, and the one before each of its rounds."""
    charges = jax.vmap(rows.loss.charges)(rows.predictions, rows.loss.within(outcomes))
    return tally.through(charges if weights is None else weights[:, None] * charges)


class OnTable(Forecaster):
    """A forecaster that needs its experts listed."""

    def for_game(self, game: Game) -> Learner:
        rules.need_table(game, type(self).__name__)
        return self


@built_in
class Hedge(OnTable):
    """Exponential weights. Its regret is at most ln N / rate + rate · T / 8, which is √(T ln N / 2) by default.

    Under other losses, the sum of the squared ranges of the experts' losses stands for T. Under log loss the
    default rate is 1, which is Bayes's mixture.

    Args:
        rate: a positive number, by default √(8 ln N / T).

    Example:
        >>> jm.regret_bound(jm.baselines.Hedge(), np.eye(8))
        Estimate(mean=2.884, stderr=0)
    """

    rate: Scalar | None = ranged(NONNEGATIVE, default=None)
    _pads = True

    def _tuned_rate(self, game: Game) -> Float[Array, ""]:
        rate = game.loss.exp_concavity if self.rate is None else self.rate
        if rate is None:
            return safe_sqrt(8 * math.log(game.count) / jnp.maximum(variation(game), 1e-30))
        return jnp.asarray(rate, game.dtype)

    def init(self, game: Game, key: Key) -> HedgeState:
        return Tally.opening(game), self._tuned_rate(game)

    def step(self, state: HedgeState, row: Row) -> tuple[HedgeState, Decision]:
        return state, weighted_mean(row, state[0].weights(state[1]))

    def observe(self, state: HedgeState, row: Row, feedback: Feedback) -> HedgeState:
        return state[0].after(weighted_losses(row, feedback)[0]), state[1]

    def sweep(
        self, state: HedgeState, rows: Row, outcomes: PerRound, weights: Weights = None
    ) -> tuple[HedgeState, Decision]:
        (tally, before), rate = tallies(state[0], rows, outcomes, weights), state[1]
        return (tally, rate), map_rows(lambda row, own: weighted_mean(row, own.weights(rate)), rows, before)

    def bound(self, game: Game, key: Key, playouts: int | None) -> Bound:
        log, concavity = math.log(game.count), game.loss.exp_concavity
        if self.rate is None and concavity is None:
            return Bound(certain(safe_sqrt(variation(game) * log / 2)), safe_delay=0)
        rate = self._tuned_rate(game)
        drift = jnp.where(rate <= (concavity or 0), 0, rate * variation(game) / 8)
        return Bound(certain(drift + (log / rate if game.count > 1 else 0)), safe_delay=0)


class SelfTuning(OnTable):
    """AdaHedge's rule, which a subclass may run on other losses than the experts' own."""

    _pads = True

    def init(self, game: Game, key: Key) -> HedgeState:
        return Tally.opening(game), jnp.zeros((), game.dtype)

    def step(self, state: HedgeState, row: Row) -> tuple[HedgeState, Decision]:
        return state, weighted_mean(row, adaptive_weights(*state))

    def observe(self, state: HedgeState, row: Row, feedback: Feedback) -> HedgeState:
        return adapt(*state, *weighted_losses(row, feedback))

    def bound(self, game: Game, key: Key, playouts: int | None) -> Bound:
        spread = rules.spreads(game)
        return Bound(certain(adaptive_bound(game.count, (spread**2).sum(), spread.max())), safe_delay=0)


@built_in
class AdaHedge(SelfTuning):
    """Exponential weights at the rate ln N / Δ, where Δ sums the mixability gaps so far (de Rooij et al., 2014).

    Example:
        >>> jm.play(jm.baselines.AdaHedge(), [[0, 0], [1, 1]], [1, 0]).loss.round(2)
        Array(1.3, dtype=float32)
    """

    def sweep(self, state: Any, rows: Row, outcomes: PerRound, weights: Weights = None) -> tuple[Any, Decision]:
        return scan_or_swept(self, AdaHedge._swept, state, rows, outcomes, weights)

    def _swept(self, state: HedgeState, rows: Row, outcomes: PerRound, weights: PerRound) -> tuple[Any, Decision]:
        # The tallies are prefix sums, so only the sum of the gaps has to be guessed.
        def attempt(first: Number, inputs: tuple[Tally, Array], guesses: PerRound) -> tuple[Array, Array, Array]:
            gaps = first + sums_before(jax.vmap(_mixability_gap)(*inputs, guesses))
            return gaps, gaps, ~(jnp.abs(gaps - guesses) > tolerance(gaps.dtype) * gaps)

        charges = jax.vmap(rows.loss.charges)(rows.predictions, rows.loss.within(outcomes))
        charges, sizes = weights[:, None] * charges, weights * round_size(rows.loss, charges)
        tally, before = state[0].through(charges, sizes)
        gap, gaps = guess_and_check(attempt, state[1], (before, charges), jnp.full_like(outcomes, state[1]))
        return (tally, gap), map_rows(weighted_mean, rows, jax.vmap(adaptive_weights)(before, gaps))


def _adaptive_rate(count: int, gap: Array) -> tuple[Array, Array]:
    """Whether there is a gap yet, and the rate if so. Until then the rate is infinite, which follows the leader."""
    tuned = gap > negligible(1e-18, gap)
    return tuned, math.log(max(count, 2)) / jnp.where(tuned, gap, 1)


def adaptive_weights(tally: Tally, gap: Float[Array, ""]) -> Float[Array, " experts"]:
    """AdaHedge's weights, which sum to 1."""
    tuned, rate = _adaptive_rate(len(tally.behind), gap)
    weights = jnp.where(tuned, tally.weights(rate), tally.leaders())
    return weights / weights.sum()


def adapt(tally: Tally, gap: Float[Array, ""], charges: Float[Array, " experts"], size: Array | float) -> HedgeState:
    """AdaHedge's tally and gap after a round."""
    return tally.after(charges - charges.min(), size), gap + _mixability_gap(tally, charges, gap)


def _mixability_gap(tally: Tally, charges: PerExpert, gap: Number) -> Number:
    tuned, rate = _adaptive_rate(len(charges), gap)
    # Losses above the round's least give the same gap, and exactly none when all experts agree.
    charges, behind = charges - charges.min(), tally.behind - tally.behind.min()
    soft = (jax.nn.logsumexp(-rate * behind) - jax.nn.logsumexp(-rate * (behind + charges))) / rate
    mix_loss = jnp.where(tuned, soft, (behind + charges).min())
    return jnp.maximum((adaptive_weights(tally, gap) * charges).sum() - mix_loss, 0)


def adaptive_bound(count: int, squares: Float[Array, ""], widest: Float[Array, ""]) -> Float[Array, ""]:
    """AdaHedge's bound, from the sum of the squared ranges of the experts' losses and the widest range."""
    return safe_sqrt(math.log(count) * squares) + widest * (4 / 3 * math.log(count) + 2)


class SamplingState(Result):
    """The weighted losses, the count of labels, the key of the queries, and any tuning to the table."""

    tally: Tally
    labels: Int[Array, ""]
    key: PRNGKeyArray
    tuning: Any = None


class Sampling(Querying):
    """Queries at random, and weights each loss that it sees by 1/q."""

    _pads = True

    def for_game(self, game: Game) -> Learner:
        rules.need_table(game, type(self).__name__)
        return super().for_game(game)

    def init(self, game: Game, key: Key) -> SamplingState:
        key = coins.stream(checks.need_key(key, "querying at random"), "queries")
        return SamplingState(Tally.opening(game), jnp.int32(0), key)

    def draw(self, state: SamplingState, rows: Row) -> Array:
        return coins.words(state.key, rows.index)[:, 0]

    def _decided(self, state: SamplingState, row: Row, weights: PerExpert, chance: Number) -> Decision:
        queried = coins.succeeds(drawn(self, state, row), chance)
        return replace(weighted_mean(row, weights), query_probability=chance, queried=queried)

    def observe(self, state: SamplingState, row: Row, feedback: Feedback) -> SamplingState:
        labels = state.labels + feedback.decision.queried.astype(jnp.int32)
        return replace(state, tally=state.tally.after(*weighted_losses(row, feedback)), labels=labels)


@built_in
class LabelEfficientHedge(Sampling):
    """Hedge at the rate √(8q ln N / T), querying each round with one chance q.

    Its bound is cost · qT + √(T ln N / 2q), plus what running out of budget can add.

    Args:
        cost: the price of a label. q minimises the bound.
        budget: the most labels that any run may buy. q then leaves a margin, so that they seldom run out.

    Example:
        >>> experts, key = np.random.default_rng(0).random((3, 100)), jax.random.key(0)
        >>> int(jm.play(jm.baselines.LabelEfficientHedge(budget=20), experts, np.ones(100), key=key).labels) <= 20
        True
    """

    cost: Scalar | None = ranged(NONNEGATIVE, default=None)
    budget: int | None = ranged(BUDGET, default=None)

    def __post_init__(self) -> None:
        if self.cost is None and self.budget is None:
            raise ValueError("cost and budget are both missing: give one or both, such as cost=0.1.")
        super().__post_init__()

    def _chance(self, game: Game, squares: Array) -> Float[Array, ""]:
        rounds, cost = rules.horizon(game), jnp.maximum(jnp.asarray(self.label_cost, game.dtype), 1e-9)
        chance = jnp.minimum(math.cbrt(math.log(game.count) / 8) / jnp.cbrt(cost**2 * rounds * (rounds / squares)), 1)
        if self.budget is None:
            return chance
        budget = jnp.asarray(self.budget * 1.0, game.dtype)
        # Of these expected counts of labels, take the one with the least bound.
        chances = jnp.minimum(budget / rounds * jnp.linspace(0.3, 1, 15, dtype=game.dtype), chance)
        best = chances[jnp.argmin(self._total(game, squares, chances, budget))]
        return jnp.where(budget >= rounds, chance, best)

    def _total(self, game: Game, squares: Array, chance: Array, budget: Array | None) -> Array:
        """The bound at a chance q. No regret exceeds Σ range ≤ √(T · Σ range²), which prices a budget that runs out."""
        rounds = rules.horizon(game)
        ceiling = safe_sqrt(rounds * squares)
        regret = jnp.where(
            chance > 0, safe_sqrt(squares * math.log(game.count) / (2 * jnp.maximum(chance, 1e-30))), ceiling
        )
        total = jnp.asarray(self.label_cost, game.dtype) * chance * rounds + (regret if game.count > 1 else 0)
        if budget is None:
            return total
        # Chernoff's bound on the chance of more than `budget` queries.
        mean = jnp.clip(chance * rounds, 1e-30, budget + 1)
        overrun = jnp.exp(budget + 1 - mean + (budget + 1) * jnp.log(mean / (budget + 1)))
        return total + jnp.where((budget >= rounds) | (chance == 0), 0, overrun * ceiling)

    def init(self, game: Game, key: Key) -> SamplingState:
        squares = _usable(variation(game))
        chance = self._chance(game, squares)
        return replace(super().init(game, key), tuning=(chance, safe_sqrt(8 * chance * math.log(game.count) / squares)))

    def step(self, state: SamplingState, row: Row) -> tuple[SamplingState, Decision]:
        chance, rate = state.tuning
        if self.budget is not None:
            chance = jnp.where(state.labels.astype(row.dtype) < jnp.asarray(self.budget * 1.0, row.dtype), chance, 0)
        return state, self._decided(state, row, state.tally.weights(rate), chance)

    def bound(self, game: Game, key: Key, playouts: int | None) -> Bound:
        squares = variation(game)
        budget = None if self.budget is None else jnp.asarray(self.budget * 1.0, game.dtype)
        total = self._total(game, _usable(squares), self._chance(game, _usable(squares)), budget)
        return Bound(certain(jnp.where(jnp.isinf(squares), jnp.inf, total)))


def _usable(squares: Array) -> Array:
    """A variation that can be divided by. It is 0 if all experts agree, and infinite for log loss with a zero."""
    return jnp.clip(squares, 1e-20, 1e20)


@built_in
class ModelPicker(Sampling):
    """Exponential weights at the rate η = √(ln N / 2t), querying where they disagree (Karimi et al., 2021).

    It has no bound on regret plus label costs, and its tuning supposes losses in [0, 1].

    Args:
        beta: the chance of a query is max(beta · the weighted variance of the losses, η), and 0 if all experts agree.
        follow_leader: predict the leaders' mean in place of the weighted mean.

    Example:
        >>> record = jm.play(jm.baselines.ModelPicker(), [[0, 1], [1, 1]], [1, 1], key=jax.random.key(0))
        >>> (record.query_probabilities > 0).tolist()
        [True, False]
    """

    beta: Scalar = ranged(NONNEGATIVE, default=1.0)
    follow_leader: bool = ranged(FLAG, default=False)

    def for_game(self, game: Game) -> Learner:
        if game.is_open:
            raise ValueError("ModelPicker queries by the experts' predictions, and an OpenGame has none: use Hedge().")
        return super().for_game(game)

    def step(self, state: SamplingState, row: Row) -> tuple[SamplingState, Decision]:
        column, dtype = row.predictions, row.dtype
        rate = jnp.sqrt(math.log(len(column)) / (2 * (row.index + 1).astype(dtype)))
        weights, losses = state.tally.weights(rate), row.loss.branches(column).astype(dtype)
        shares = weights / weights.sum()
        variance = matmul((losses - matmul(losses, shares)[:, None]) ** 2, shares).max()
        wanted = jnp.minimum(jnp.maximum(jnp.asarray(self.beta, dtype) * variance, rate), 1)
        chance = jnp.where((column == column[:1]).all(), 0, wanted)
        return state, self._decided(state, row, state.tally.leaders() if self.follow_leader else weights, chance)


def _unit(game: Game) -> Number:
    """Return the widest finite range of a round's losses. It is at least 1 for classes, which have no other unit."""
    spreads = jnp.ones(1, game.dtype) if game.is_binary else rules.spreads(game)
    return jnp.nan_to_num(spreads, posinf=0).max(initial=1 if game.loss.outcome_count else jnp.finfo(game.dtype).tiny)


def _rates(game: Game) -> Array:
    return jnp.asarray(0.5 ** np.arange(1, max(int(math.log2(game.rounds)) // 2, 1) + 1), game.dtype)


@built_in
class Squint(OnTable):
    """Weighs an expert by Σ η · exp(ηR − η²V) over η = 1/2, 1/4, … down to 1/√T (Koolen and van Erven, 2015).

    R and V sum its regrets to that expert and their squares. With G rates, R ≤ ηV + ln(NG)/η for each of them.
    Losses beyond [0, 1] count in units of their widest range, as they do for `PerturbedLeader`.

    Example:
        >>> jm.play(jm.baselines.Squint(), [[0, 0], [1, 1]], [1, 0]).predictions.round(2)
        Array([0.5 , 0.62], dtype=float32)
    """

    def init(self, game: Game, key: Key) -> Any:
        zeros = jnp.zeros(game.count, game.dtype)
        return zeros, zeros, _rates(game)[:, None], _unit(game)

    def _weights(self, state: Any) -> PerExpert:
        regrets, squares, rates, _ = state
        return jax.nn.softmax(jnp.log(rates) + rates * (regrets[None] - rates * squares[None]), None).sum(axis=0)

    def step(self, state: Any, row: Row) -> tuple[Any, Decision]:
        return state, weighted_mean(row, self._weights(state))

    def observe(self, state: Any, row: Row, feedback: Feedback) -> Any:
        (regrets, squares, rates, unit), losses = state, weighted_losses(row, feedback)[0]
        # Only an infinite loss is clipped.
        losses = jnp.minimum(jnp.nan_to_num(losses - losses.min()) / unit, feedback.weight)
        regret = (self._weights(state) * losses).sum() - losses
        return regrets + regret, squares + regret**2, rates, unit

    def bound(self, game: Game, key: Key, playouts: int | None) -> Bound:
        rates, unit = _rates(game), _unit(game)
        bounds = rates * variation(game) / unit + unit * math.log(game.count * len(rates)) / rates
        return Bound(certain(bounds.min()), safe_delay=0)


def _noise(game: Game) -> float:
    return math.sqrt(game.rounds / math.log(max(game.count, 2)))


@built_in
class PerturbedLeader(OnTable):
    """Follows the least loss after taking √(T / ln N) times a fresh exponential draw off each (Kalai and Vempala).

    Its expected regret is at most about 2√(T ln N), against an adversary who does not see the current decision.

    Example:
        >>> jm.play(jm.baselines.PerturbedLeader(), [[0, 1], [0, 1]], [1, 0], key=jax.random.key(0)).predictions
        Array([0., 1.], dtype=float32)
    """

    def init(self, game: Game, key: Key) -> Any:
        key = coins.stream(checks.need_key(key, "perturbing the leader"), "perturbations")
        return Tally.opening(game), _unit(game) * _noise(game), key

    def draw(self, state: Any, rows: Row) -> Array:
        keys = jax.vmap(jax.random.fold_in, (None, 0))(state[2], rows.index)
        return state[1] * jax.vmap(lambda key: jax.random.exponential(key, rows.awake.shape[1:], rows.dtype))(keys)

    def step(self, state: Any, row: Row) -> tuple[Any, Decision]:
        leader = (state[0].behind - drawn(self, state, row)).argmin()
        return state, weighted_mean(row, jax.nn.one_hot(leader, len(row.awake), dtype=row.dtype))

    def observe(self, state: Any, row: Row, feedback: Feedback) -> Any:
        return state[0].after(weighted_losses(row, feedback)[0]), *state[1:]

    def sweep(self, state: Any, rows: Row, outcomes: PerRound, weights: Weights = None) -> tuple[Any, Decision]:
        (tally, before), rest = tallies(state[0], rows, outcomes, weights), state[1:]
        made = map_rows(lambda row, own: self.step((own, *rest), row)[1], with_draws(self, state, rows), before)
        return (tally, *rest), made

    def bound(self, game: Game, key: Key, playouts: int | None) -> Bound:
        # The greatest draw has a mean of at most 1 + ln N, and a round moves at most range / noise of the weight.
        noise = _unit(game) * _noise(game)
        return Bound(certain(noise * (1 + math.log(game.count)) + variation(game) / noise), safe_delay=1)
