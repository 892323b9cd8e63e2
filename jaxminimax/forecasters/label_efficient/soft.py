"""The soft buyer: it buys labels by a potential that is computed exactly, so its bound has no sampling error.

With r the experts' importance-weighted gains and L the cumulants of the rounds to come, the potential is
Φ = ln Σ exp(η · r + L) / η. docs/maths.md has the proof.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, PRNGKeyArray, UInt32

from jaxminimax import _checks as checks
from jaxminimax._pytrees import Result, settings
from jaxminimax.engine import protocol
from jaxminimax.engine.protocol import Bound, Decision, Feedback, Key, Learner, PerRound, Row, Weights
from jaxminimax.forecasters.label_efficient.playouts import inverse
from jaxminimax.forecasters.label_efficient.schedule import offered, overrun
from jaxminimax.game import rules
from jaxminimax.game.rules import Game
from jaxminimax.kernels import Index, PerExpert, Rounds, coins, indices, tracing
from jaxminimax.kernels.blocks import add_exactly, matmul
from jaxminimax.kernels.recurrences import guess_and_check, scan_or_sweep
from jaxminimax.kernels.reductions import certain, clip_rounding, hard_maximum, maximum, safe_sqrt
from jaxminimax.losses import Absolute
from jaxminimax.losses.categorical import ZeroOne, are_labels, water_level
from jaxminimax.losses.loss import Column, Number, Prediction
from jaxminimax.values import bounds, rankings

Rates = Float[Array, " 2"]  # λ and η

# An adaptive chance of a query is q̄ times one of these.
_FRACTIONS = 0.5 ** np.arange(6)
_WINDOW = 512
# The search for the rates judges them on this many rounds, and moves them by up to these numbers of octaves.
_SAMPLE, _STRIDES = 128, 2.0 ** np.array([2, 2, 1, 0, 0, -1, -1, -2, -3, -4, -5])
_MOVES = np.array([(one, other) for one in (0, 1, -1) for other in (0, 1, -1)])


class Plan(NamedTuple):
    """The rates, the sum L of every round's cumulants, and the bound."""

    rates: Rates
    ahead: PerExpert
    bound: Number


class SoftState(Result):
    """r, L with its rounding error, the bank of allowance that is still unspent, and the count of labels."""

    position: PerExpert
    ahead: tuple[PerExpert, PerExpert]
    bank: Number
    labels: Index
    rates: Rates
    key: PRNGKeyArray


class Drawn(NamedTuple):
    """A round's column as the potential reads it, its `_gains`, q̄, its cumulants, and the coin of its query."""

    column: Column
    offsets: Float[Array, " outcomes"]
    gains: Float[Array, "outcomes experts"]
    scheduled: Number
    cumulants: PerExpert
    coin: UInt32[Array, ""]


class Offer(NamedTuple):
    """A chance of a query, the prediction that goes with it, and what it adds to the bank."""

    chance: Number
    prediction: Prediction
    deposit: Number


@settings
class SoftBuyer(Learner):
    """Plays for `rule`, a `LabelEfficient`, against a table under any loss or a class whose members can be listed.

    It proposes the chance that suits a potential `sharpness` times as sure of the leader, and takes that if the bank
    can pay for it. Gains are measured from a centre that is the share `midrange` of the way from mean to midrange.
    """

    rule: Any
    game: Game
    plan: Plan | None = None
    sharpness: int = 2
    midrange: float = 0.5

    @property
    def _pads(self) -> bool:
        return self.rule._pads and not self.game.is_class

    # The potential

    def _columns(self, rounds: Rounds, shown: Any) -> Array:
        return self.game.experts._members(rounds) if self.game.is_class else shown

    def _gains(self, column: Column) -> tuple[Float[Array, " outcomes"], Float[Array, "outcomes experts"]]:
        """Return the greatest gain under each outcome that an adversary would choose, and each expert's less that."""
        game = self.game
        gains = rankings.one_hot(column, game) if are_labels(column) else -game.loss.branches(column)
        tops = hard_maximum(gains, 1)
        return tops, gains - tops[:, None]

    def _rise(self, position: PerExpert, ahead: PerExpert, jump: PerExpert, cumulants: Any, eta: Number) -> Number:
        """Return how far Φ rises as r gains the jump and L the cumulants. Nothing large cancels."""
        return maximum(jax.nn.log_softmax(eta * position + ahead) + cumulants + eta * jump, 0, 1.0) / eta

    def _opening(self, ahead: PerExpert, eta: Number) -> Number:
        """Return Φ before the first round."""
        return jax.nn.logsumexp(ahead) / eta

    def _cumulants(self, column: Column, chance: Number, eta: Number) -> PerExpert:
        """Return a round's term of L: enough that, at the chance q̄, the potential covers the round's regret."""
        loss, rate = self.game.loss, eta * inverse(chance)
        if self._mixability is not None:
            # The aggregating algorithm loses nothing up to its rate. Hoeffding's lemma covers the rest of the way.
            return jnp.full(len(column), eta * loss.spread(column) ** 2 / 8 * jnp.maximum(rate - self._mixability, 0))
        if isinstance(loss, ZeroOne):
            logs = _of_classes(self._gains(column)[1], rate, self.midrange)
        else:
            logs = bounds.cumulants(loss if loss.linearised else Absolute(), column, rate, self.midrange)
        # This is ln(1 − q̄ + q̄ · exp(logs)), or a little more where that would overflow.
        return jnp.log1p(chance * jnp.expm1(jnp.minimum(logs, 30))) + jnp.maximum(logs - 30, 0)

    def _direction(self, column: Column, outcome: Number) -> PerExpert:
        """Return a label's step in r, for each unit of its weight and its `_slope`."""
        loss = self.game.loss
        gains = column if loss.linearised else -loss.charges(column, loss.within(outcome))
        return gains - gains[0]

    def _slope(self, prediction: Prediction, outcome: Number) -> Number:
        loss = self.game.loss
        return -loss.gradient(prediction, loss.within(outcome)) if loss.linearised else jnp.ones_like(outcome)

    def _recentred(self, position: PerExpert) -> PerExpert:
        return position - lax.stop_gradient(position.max())

    @property
    def _mixability(self) -> Any:
        return None if self.game.loss.linearised else self.game.loss.mixability

    def _equalise(self, values: Float[Array, " outcomes"], shown: Column) -> tuple[Prediction, Number]:
        """Return the prediction with the least worst case of its loss plus `values`, and that least if it is over 0."""
        if are_labels(shown):
            slots = rankings.disputed(shown, self.game)
            named = jnp.where(jnp.arange(len(values)) < slots.size, values, -jnp.inf)
            return rankings.prediction(named, slots, self.game), jnp.maximum(water_level(values), 0)
        prediction, level = self.game.loss.equalise(values, shown)
        return prediction, jnp.maximum(level, 0)

    # The schedule and the bound

    def _sizes(self, shown: Column) -> tuple[Number, Number, Number]:
        """Return a round's deviation, the most that two of our predictions can differ by, and its regret if unseen."""
        loss, (tops, gains) = self.game.loss, SoftBuyer._gains(self, shown)
        spread = loss.spread(shown).astype(tops.dtype)
        blind = jnp.where(spread > 0, self._equalise(tops, shown)[1], 0)
        variance = (jax.vmap(bounds.gaps, (0, None))(gains, self.midrange) ** 2).mean(axis=1).sum() / 2
        deviation = jnp.maximum(safe_sqrt(variance) if self._mixability is None else spread / 2, 1e-30)
        return jnp.where(blind > 0, deviation, 0), spread * (1 if loss.linearised or self.game.is_binary else 2), blind

    def _chances(self, rates: Rates, rounds: Rounds, deviations: PerRound) -> PerRound:
        chances = self.rule._chances(rates[0], rounds, deviations)
        if self._mixability is None or self.rule.schedule is not None:
            return chances
        return jnp.minimum(chances, rates[1] / self._mixability)  # more would not lower the bound

    def _tuned(self, game: Game, deviations: PerRound, spreads: PerRound, blind: PerRound) -> Rates:
        """Search for the rates with the least bound. They lie on a grid, so that rounding seldom moves them."""
        (cost, budget), rounds = self.rule._terms(game), indices(game.rounds)
        total, cap = jnp.maximum(deviations.sum(), 1e-30), jnp.asarray(np.inf if budget is None else budget, game.dtype)
        # To second order the bound is cost · λ · total + √(2 · ln N · total / λ).
        entropy, least = math.log(2 if game.is_class else max(game.count, 2)), jnp.log2(0.5 / total)
        first = jnp.minimum((jnp.log2(entropy / 2 / total) - 2 * jnp.log2(cost)) / 3, jnp.log2(cap / total))
        first = jnp.round(jnp.clip(first, least, least + 60))

        def variances_at(power: Number) -> PerRound:
            return (deviations / total) ** 2 * inverse(self.rule._chances(2**power, rounds, deviations))

        def rates_at(powers: Rates) -> Rates:
            """Return λ and η. The octaves of η count from its second-order best, so that the two hardly interact."""
            usual = jnp.log2(2 * entropy / jnp.maximum(variances_at(powers[0]).sum(), 1e-30)) / 2 - jnp.log2(total)
            return 2 ** (powers + jnp.stack([0 * usual, jnp.round(32 * usual) / 32]))

        # Rounds are sampled evenly along the running sum of their variances.
        variances = variances_at(first)
        stride = jnp.maximum(variances.sum(), 1e-30) / _SAMPLE
        marks = stride * (jnp.arange(_SAMPLE, dtype=game.dtype) + 0.5)
        picked = jnp.searchsorted(jnp.cumsum(variances)[:-1], marks, method="compare_all")
        columns = self._columns(picked, None if game.is_class else rules.open_columns(game, game.experts[:, picked])[0])

        def objective(powers: Rates) -> Number:
            rates = rates_at(powers)
            chances, eta = self._chances(rates, rounds, deviations), rates[1]
            terms = jax.vmap(self._cumulants, (0, 0, None))(columns, chances[picked], eta)
            ahead = (stride * inverse(variances[picked])[:, None] * terms).sum(axis=0)
            return cost * chances.sum() + overrun(spreads, chances, budget) + self._opening(ahead, eta)

        def improve(powers: Rates, octaves: Number) -> tuple[Rates, Number]:
            near = powers[None] + jnp.stack([jnp.minimum(octaves, 1), octaves])[None] * _MOVES.astype(game.dtype)
            values = jax.vmap(objective)(near)
            return near[jnp.argmin(values)], values.min()

        powers, values = tracing.scan(improve, jnp.stack([first, 0 * first]), jnp.asarray(_STRIDES, game.dtype))
        is_worth_it = ((values[-1] < blind.sum()) | (cost == 0) & (cap >= rules.horizon(game))) & (cap > 0)
        return rates_at(powers) * jnp.stack([is_worth_it, True]).astype(game.dtype)

    def _plan(self, game: Game, key: Key = None) -> tuple[Rates, Plan, PerRound]:
        """Return the rates, the plan and q̄."""
        (cost, budget), rates = self.rule._terms(game), self.rule._rate
        deviations, spreads, blind = sizes = rules.each_round(self._sizes, game)
        if rates is None:
            frozen: Any = lax.stop_gradient((self, game, *sizes))
            rates = SoftBuyer._tuned(*frozen)
        chances = self._chances(rates, indices(game.rounds), deviations)

        def step(ahead: tuple[PerExpert, PerExpert], rounds: Rounds) -> tuple[tuple[PerExpert, PerExpert], None]:
            columns = self._columns(rounds, rules.columns(game, rounds)[0])
            terms = jax.vmap(self._cumulants, (0, 0, None))(columns, rules.during(chances, rounds), rates[1])
            return add_exactly(*ahead, terms.sum(axis=0)), None

        zeros = self._origin(game)
        ahead = rules.scan_rounds(step, (zeros, zeros), game, len(zeros))[0][0]
        regret = jnp.where(chances.any(), self._opening(ahead, rates[1]), 0) + jnp.where(chances > 0, 0, blind).sum()
        plan = Plan(rates, ahead, cost * chances.sum() + overrun(spreads, chances, budget) + regret)
        return checks.nan_unless(jnp.isfinite(spreads).all(), (rates, plan, chances))

    def _origin(self, game: Game) -> PerExpert:
        first = jnp.zeros(1, jnp.int32)
        return jnp.zeros(self._columns(first, rules.columns(game, first)[0]).shape[1], game.dtype)

    def prepare(self, game: Game, key: Key) -> "SoftBuyer":
        return self if self.plan else self._replace(plan=self._plan(game)[1])

    def bound(self, game: Game, key: Key, playouts: int | None) -> Bound:
        return Bound(certain((self.plan or self._plan(game)[1]).bound))

    # Play

    def init(self, game: Game, key: Key) -> SoftState:
        key, zeros = coins.stream(checks.need_key(key, "querying at random"), "queries"), self._origin(game)
        rates, ahead, _ = self.plan or self._plan(game)[1]
        return SoftState(zeros, (ahead, zeros), zeros[0], jnp.int32(0), rates, key)

    def draw(self, state: SoftState, rows: Row) -> Drawn:
        columns = self._columns(rows.index, rows.predictions)
        chances = self._chances(state.rates, rows.index, jax.vmap(self._sizes)(rows.predictions)[0])
        cumulants = jax.vmap(self._cumulants, (0, 0, None))(columns, chances, state.rates[1])
        offsets, gains = jax.vmap(self._gains)(columns)
        # As q falls to 0, each outcome's value rises to the greatest gain.
        tops = jax.vmap(SoftBuyer._gains, (None, 0))(self, rows.predictions)[0]
        offsets = jnp.where(chances[:, None] > 0, offsets, tops)
        return Drawn(columns, offsets, gains, chances, cumulants, coins.words(state.key, rows.index)[:, 0])

    def _offers(self, position: PerExpert, ahead: PerExpert, shown: Column, now: Drawn, eta: Number) -> Offer:
        """Stack the sharp proposal and the offer with the least J(q): cost · q, plus the round's rise in Φ."""
        cost, fractions = self.rule._terms(self.game)[0], _FRACTIONS if self.rule._adapts else _FRACTIONS[:1]
        chances = now.scheduled * jnp.asarray(fractions, eta.dtype)

        def at(sharpness: Number, chance: Number) -> tuple[Prediction, Number]:
            jumps = sharpness * inverse(chance) * now.gains
            rises = jax.vmap(lambda jump: self._rise(sharpness * position, ahead, jump, 0, eta))(jumps)
            prediction, level = self._equalise(now.offsets + chance / sharpness * rises, shown)
            return prediction, cost * chance + level

        both = jnp.asarray([self.sharpness, 1], eta.dtype)
        predictions, totals = jax.vmap(jax.vmap(at, (None, 0)), (0, None))(both, chances)
        allowance = cost * now.scheduled + self._rise(position, ahead, 0 * position, now.cumulants, eta)
        deposits = lax.stop_gradient(jnp.where(now.scheduled > 0, allowance - totals[1], 0))
        # Ties go to the larger chance. Free labels are all worth having, which rounding must not overrule.
        chosen = jnp.where(cost > 0, jnp.argmin(totals, axis=1), 0)
        return Offer(chances[chosen], predictions[1, chosen], deposits[chosen])

    def _taken(self, offers: Offer, bank: Number, labels: Array, coin: Array) -> tuple[Array, Number, Decision]:
        """Return whether the bank refuses the proposal, the deposit, and the decision."""
        refused = bank + offers.deposit[0] < 0
        chance, prediction, deposit = (jnp.where(refused, each[1], each[0]) for each in offers)
        chance = offered(chance, labels, self.rule._terms(self.game)[1])
        return refused, deposit, Decision(prediction, chance, coins.succeeds(coin, chance))

    def _in_range(self, made: Decision, row: Row) -> Decision:
        """Undo any rounding that took the chance of a 1 past the experts' range."""
        low, high = row.predictions.min(axis=-1), row.predictions.max(axis=-1)
        return replace(made, prediction=clip_rounding(made.prediction, low, high)) if self.game.is_binary else made

    def step(self, state: SoftState, row: Row) -> tuple[SoftState, Decision]:
        now = protocol.drawn(self, state, row)
        ahead = add_exactly(*state.ahead, -now.cumulants)
        offers = self._offers(state.position, ahead[0], row.predictions, now, state.rates[1])
        _, deposit, decision = self._taken(offers, state.bank, state.labels, now.coin)
        return replace(state, ahead=ahead, bank=state.bank + deposit), self._in_range(decision, row)

    def observe(self, state: SoftState, row: Row, feedback: Feedback) -> SoftState:
        outcome, made = feedback.as_float, feedback.decision
        size = feedback.weight * self._slope(made.prediction, outcome)
        position = state.position + size * self._direction(protocol.drawn(self, state, row).column, outcome)
        return replace(state, position=self._recentred(position), labels=state.labels + made.queried.astype(jnp.int32))

    def sweep(self, state: SoftState, rows: Row, outcomes: PerRound, weights: Weights = None) -> tuple[Any, Decision]:
        return scan_or_sweep(
            Learner.sweep, SoftBuyer._sweep, self, state, rows, outcomes, protocol.or_ones(weights, outcomes)
        )

    def _sweep(self, state: SoftState, rows: Row, outcomes: PerRound, weights: PerRound) -> tuple[SoftState, Decision]:
        """Play by guess and check. Only a label or a refusal changes later rounds, so only those are guessed."""

        def attempt(start: Any, inputs: Any, guess: Any) -> tuple[Any, Any, Bool[Array, " window"]]:
            (shown, now, ahead, directions, outcomes, weights), (sizes, refused, queried, _) = inputs, guess[0].T
            before = jnp.tri(len(sizes), k=-1, dtype=sizes.dtype)  # one product costs fewer launches than a cumsum
            positions = start[0][None] + matmul(before * sizes[None], directions)
            offers = jax.vmap(self._offers, (0, 0, 0, 0, None))(positions, ahead, shown, now, state.rates[1])
            deposits = jnp.where(refused > 0, offers.deposit[:, 1], offers.deposit[:, 0])
            banks, counts = (before[None] * jnp.stack([deposits, queried])[:, None]).sum(axis=2)
            banks, labels = start[1] + banks, start[2] + counts.astype(jnp.int32)
            refuses, _, made = jax.vmap(self._taken)(offers, banks, labels, now.coin)
            moved = weights * protocol.importance(made) * jax.vmap(self._slope)(made.prediction, outcomes)
            new = jnp.stack([moved, refuses, made.queried, made.query_probability], axis=1, dtype=sizes.dtype)
            return (positions, banks, labels), (new, made.prediction), (new == guess[0])[:, :3].all(axis=1)

        block, start = self.draw(state, rows), (state.position, state.bank, state.labels)
        ahead = state.ahead[0][None] + (state.ahead[1][None] - jnp.cumsum(block.cumulants, axis=0))
        inputs = (rows.predictions, block, ahead, jax.vmap(self._direction)(block.column, outcomes), outcomes, weights)
        guesses = tuple(jnp.zeros((len(outcomes), *shape), rows.dtype) for shape in ((4,), rows.loss.shape))
        (position, bank, labels), (found, predictions) = guess_and_check(attempt, start, inputs, guesses, _WINDOW)
        made = self._in_range(Decision(predictions, found[:, 3], found[:, 2] > 0), rows)
        left = add_exactly(*state.ahead, -block.cumulants.sum(axis=0))
        return SoftState(self._recentred(position), left, bank, labels, state.rates, state.key), made


@settings
class LinearBuyer(SoftBuyer):
    """Plays against `classes.Linear`, where r sums the features and Φ = radius · √(‖r‖² + Σ ‖x‖²/q̄). It has no η."""

    def _columns(self, rounds: Rounds, shown: Any) -> Array:
        return self.game.experts._radius * jnp.asarray(self.game.experts.features)[rounds]

    def _gains(self, column: Column) -> tuple[Array, Array]:
        return jnp.full(2, -0.5, column.dtype), jnp.stack([-column, column])

    def _rise(self, position: PerExpert, ahead: PerExpert, jump: PerExpert, cumulants: Any, eta: Number) -> Number:
        square, growth = (position**2 + ahead).sum(), (jump * (2 * position + jump) + cumulants).sum()
        return growth * inverse(safe_sqrt(square + growth) + safe_sqrt(square))

    def _opening(self, ahead: PerExpert, eta: Number) -> Number:
        return safe_sqrt(ahead.sum())

    def _cumulants(self, column: Column, chance: Number, eta: Number) -> PerExpert:
        return column**2 * inverse(chance)

    def _direction(self, column: Column, outcome: Number) -> PerExpert:
        return column

    def _slope(self, prediction: Prediction, outcome: Number) -> Number:
        # That of a hinge, which is at least the clipped loss and equals a member's loss inside [0, 1].
        return jnp.where(prediction == outcome, 0, 2 * outcome - 1)

    def _recentred(self, position: PerExpert) -> PerExpert:
        return position


def _of_classes(gains: Float[Array, "outcomes experts"], rate: Number, midrange: float) -> PerExpert:
    """Return ln E exp(rate · Σ Z · g), for Z = ±1/2 on two disputed classes, and uniform in ±3/2 on more."""
    disputed = gains.min(axis=1) < 0
    signs = jnp.where(disputed, jnp.cumsum(disputed, dtype=gains.dtype) - 1.5, 0)
    two = bounds.cumulants(Absolute(), (signs[:, None] * gains).sum(axis=0), rate, midrange)
    x = 1.5 * rate * jnp.abs(jax.vmap(bounds.gaps, (0, None))(gains, midrange))
    small, large = jnp.minimum(x, 0.5) ** 2, jnp.maximum(x, 0.5)
    series = small * (1 / 6 - small * (1 / 180 - small / 2835))  # ln(sinh x / x), whose closed form cancels near 0
    more = jnp.where(x < 0.5, series, large + jnp.log(-jnp.expm1(-2 * large) / (2 * large))).sum(axis=0)
    return jnp.where(disputed.sum() == 2, two, more)
