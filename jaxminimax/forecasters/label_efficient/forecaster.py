"""The label-efficient minimax forecaster."""

import functools
import math
from dataclasses import KW_ONLY, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int, PRNGKeyArray

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput, Scalar
from jaxminimax._pytrees import BUDGET, CHANCES, FLAG, NONNEGATIVE, Range, Result, built_in, ranged, settings
from jaxminimax.advisers.leader import Tally
from jaxminimax.classes.oracle import Draws, Rounds
from jaxminimax.engine import protocol
from jaxminimax.engine.play import play
from jaxminimax.engine.protocol import Bound, Decision, Feedback, Key, Learner, PerRound, Row, Weights
from jaxminimax.engine.stepping import Forecaster, Querying
from jaxminimax.forecasters.guarded import Guarded
from jaxminimax.forecasters.label_efficient.playouts import BinaryPlayouts, Sizes, inverse, oracle_draws, query_playouts
from jaxminimax.forecasters.label_efficient.sampled_choice import FRACTIONS, Drawn, Purchases, SampledChoice, is_trusted
from jaxminimax.forecasters.label_efficient.schedule import Budget, best_rate, chances_at, is_exact, schedule_bound
from jaxminimax.forecasters.lookahead import OracleMinimax, OracleState, Sampler, oracle_weight
from jaxminimax.game import rules
from jaxminimax.game.rules import Experts, Game
from jaxminimax.kernels import Index, coins, tracing
from jaxminimax.kernels.sweeps import Totals
from jaxminimax.losses.loss import Number
from jaxminimax.values.playouts import as_playout_count, check_shared


class PlayoutSet(Result):
    """A set of playouts: its totals over the rounds to come, and its key."""

    totals: Totals
    key: PRNGKeyArray


class PlayoutState(Result):
    """If q adapts, the playouts that choose it are not those that predict, which keeps a prediction unbiased.

    `position.behind` is −r. `purchases` holds the same without a gradient, summed label by label.
    """

    position: Tally
    purchases: Purchases
    predicting: PlayoutSet
    choosing: PlayoutSet | None
    rate: Number | None
    key: PRNGKeyArray


@built_in
class LabelEfficient(Querying):
    """Queries at random, so that regret plus label costs is of order (cost · T² · ln N)^(1/3) at worst.

    It plays the binary game, against a table or an `Oracle`, and any number of classes under `losses.ZeroOne`.

    Args:
        cost: the price of a label, in units of loss.
        budget: the most labels that any run may buy. Without a cost the rows to label are known in advance.
        playouts: the count in each of its sets of playouts. The default grows like T^(1/3), from 128.
        adaptive: with a cost, query less once the experts still in the running agree. The bound is a theorem
            without this, and a measurement with it.
        schedule: (T,) chances q̄ of a query, in place of the default min(1, λ · the experts' standard deviation).

    Example:
        >>> experts, outcomes = np.tile([[0], [1]], 200), np.ones(200)
        >>> record = jm.play(jm.LabelEfficient(budget=40), experts, outcomes, key=jax.random.key(0))
        >>> bool(record.labels <= 40)
        True
    """

    cost: Scalar | None = ranged(NONNEGATIVE, default=None)
    budget: int | None = ranged(BUDGET, default=None)
    playouts: int | None = ranged(Range(as_playout_count), default=None)
    adaptive: bool = ranged(FLAG, default=True)
    _: KW_ONLY
    schedule: ArrayInput = ranged(CHANCES, default=None)
    _rate: Array | None = field(default=None, init=False)
    # The rules of the game that it is fitted to, with only the shape of the table.
    _game: Any = field(default=None, init=False)

    def __post_init__(self) -> None:
        if self.cost is None and self.budget is None and self.schedule is None:
            raise ValueError("cost and budget are both missing: give one or both, such as LabelEfficient(cost=0.1).")
        super().__post_init__()

    @property
    def _adapts(self) -> bool:
        return self.adaptive and self.cost is not None

    def for_game(self, game: Game) -> Learner:
        super().for_game(game)
        query_playouts(game)
        if game.is_class:
            count = self.playouts or min(default_count(game.rounds), game.experts._game_playouts)
            return OracleLabelEfficient(Sampler(count), game, self._replace(playouts=count))
        return self._replace(_game=rules.outline(game))

    @property
    def _pads(self) -> bool:
        # A schedule or a rate belongs to one table. Stored labels, which are replayed with one, then round as they did.
        return self.schedule is None and self._rate is None

    def _buyer(self, game: Game) -> SampledChoice:
        budget: Budget = self.budget
        if budget is not None:
            budget = min(budget, 2**31 - 1) if isinstance(budget, int) else jnp.asarray(budget, game.dtype)
        return SampledChoice(query_playouts(game), jnp.asarray(self.label_cost, game.dtype), budget)

    def _chances(self, rate: Array | None, rounds: Rounds, sizes: Sizes) -> PerRound:
        if rate is not None:
            return chances_at(rate, sizes.deviation)
        # A chance too small for the coins to draw counts as none.
        given = rules.during(self.schedule, rounds).astype(sizes.deviation.dtype)
        return jnp.where((sizes.deviation > 0) & (given > 2.0**-24), given, 0)

    def _plan(self, game: Game, key: Key) -> tuple[Array | None, Sizes, PerRound]:
        """λ, unless the schedule is given; each round's sizes; and q̄."""
        buyer, rate = self._buyer(game), self._rate
        sizes = buyer.kind.all_sizes()
        if self.schedule is not None:
            checks.per_round("schedule", self.schedule, game.shape)
        elif rate is None:
            rate = best_rate(buyer.kind, sizes, buyer.cost, buyer.budget, _sampling_key(buyer.kind, key, "schedule"))
        return rate, sizes, self._chances(rate, jnp.arange(game.rounds, dtype=jnp.int32), sizes)

    def prepare(self, game: Experts, key: Key = None) -> "LabelEfficient":
        if self._rate is not None:
            return self
        return self._replace(_rate=_planned(self, rules.as_game(game), checks.as_key(key))[0])

    def query_schedule(self, experts: Experts, *, key: Key = None) -> PerRound:
        """The chances q̄. No round's chance of a query exceeds its entry.

        Args:
            experts: (N, T) predictions in [0, 1], or a `Game`.
            key: the key that `play` will get. A very short game needs none, and nor does a given schedule.

        Returns:
            (T,) chances, which are 0 where the experts agree.

        Example:
            >>> jm.LabelEfficient(cost=0).query_schedule([[0, 1, 0], [1, 1, 1]]).tolist()
            [1.0, 0.0, 1.0]
        """
        return _planned(self, rules.as_game(experts), checks.as_key(key))[1]

    def bound(self, game: Game, key: Key, playouts: int | None) -> Bound:
        count = playouts or int(np.clip(2**27 // game.rounds, 1024, 4096))
        check_shared(count, game.shape)
        (_, sizes, chances), buyer = self._plan(game, key), self._buyer(game)
        key = _sampling_key(buyer.kind, key, "bound")
        return Bound(schedule_bound(buyer.kind, sizes, chances, buyer.cost, buyer.budget, key, count))

    def init(self, game: Game, key: Key) -> PlayoutState:
        key, count = checks.need_key(key, "querying at random"), self.playouts or default_count(game.rounds)
        check_shared(count, game.shape)
        rate, _, chances = self._plan(game, key)

        def opened(name: str) -> PlayoutSet:
            return PlayoutSet(
                query_playouts(game).totals(chances, coins.stream(key, name), count), coins.stream(key, name)
            )

        position, choosing = Tally.opening(game), opened("choosing") if self._adapts else None
        purchases = Purchases(position, jnp.int32(0), jnp.int32(0))
        return PlayoutState(position, purchases, opened("predicting"), choosing, rate, coins.stream(key, "queries"))

    def draw(self, state: PlayoutState, rows: Row) -> Drawn:
        kind, rounds, columns = query_playouts(self._game), rows.index, rows.predictions
        sizes = kind.sizes(columns)
        chances = self._chances(state.rate, rounds, sizes)
        draw = functools.partial(kind.draws, rounds=rounds, chances=chances, count=state.predicting.totals.shape[1])
        draws = (draw(state.predicting.key), None if state.choosing is None else draw(state.choosing.key))
        return Drawn(kind.facts(columns), sizes.reach, chances, coins.words(state.key, rounds)[:, 0], *draws)

    def step(self, state: PlayoutState, row: Row) -> tuple[PlayoutState, Decision]:
        buyer, now, choosing, halvings = (
            self._buyer(self._game),
            protocol.drawn(self, state, row),
            state.choosing,
            jnp.int32(0),
        )
        if choosing:
            choosing = PlayoutSet(choosing.totals - buyer.kind.move(now.facts, now.choosing), choosing.key)
            halvings = buyer.halvings(choosing.totals, state.purchases, now)
        later = state.predicting.totals - buyer.kind.move(now.facts, now.predicting)
        prediction = buyer.kind.prediction(later, state.position.behind, now.facts, now.chance(halvings))
        chance = buyer.offered(now.chance(halvings), state.purchases.labels)
        state = replace(state, predicting=PlayoutSet(later, state.predicting.key), choosing=choosing)
        return state, Decision(prediction, chance, coins.succeeds(now.coin, chance), note=halvings)

    def observe(self, state: PlayoutState, row: Row, feedback: Feedback) -> PlayoutState:
        buyer, now, made = self._buyer(self._game), protocol.drawn(self, state, row), feedback.decision
        position = state.position.after(buyer.kind.charges(now.facts, feedback.as_float, feedback.weight))
        purchases = buyer.learn(state.purchases, now, feedback.as_float, feedback.weight, made.queried, made.note)
        purchases = jax.lax.stop_gradient(purchases)
        return replace(state, position=position, purchases=purchases)

    def sweep(
        self, state: PlayoutState, rows: Row, outcomes: PerRound, weights: Weights = None
    ) -> tuple[Any, Decision]:
        """Find every query first. The position's path is then known, so all predictions can be made at once."""
        buyer, block, weights = self._buyer(self._game), self.draw(state, rows), protocol.or_ones(weights, outcomes)
        choosing, purchases, chances = state.choosing, state.purchases, block.scheduled
        if choosing:
            totals, purchases, halvings = buyer.adapt(choosing.totals, purchases, block, outcomes, weights)
            choosing, chances = PlayoutSet(totals, choosing.key), block.chance(halvings)
        wanted = coins.succeeds(block.coin, chances).astype(jnp.int32)
        offered = buyer.offered(chances, state.purchases.labels + jnp.cumsum(wanted) - wanted)
        queries = Decision(chances, offered, coins.succeeds(block.coin, offered))
        seen = jnp.where(queries.queried, outcomes, 0)
        charges = jax.vmap(buyer.kind.charges)(block.facts, seen, weights * protocol.importance(queries))
        totals, predictions = buyer.kind.predictions(
            state.predicting.totals, state.position.behind, block.facts, block.predicting, chances, charges
        )
        position = state.position.after(charges.sum(axis=0))
        purchases = purchases._replace(labels=state.purchases.labels + queries.queried.sum(dtype=jnp.int32))
        state = PlayoutState(
            position, purchases, PlayoutSet(totals, state.predicting.key), choosing, state.rate, state.key
        )
        return state, replace(queries, prediction=predictions)


def rows_to_label(forecaster: Forecaster, experts: Experts, *, key: PRNGKeyArray) -> Int[np.ndarray, " labels"]:
    """List the rounds, in order, that `play` will query with this key, whatever the outcomes.

    Their number varies, so this call does not work under `jit`.

    Args:
        forecaster: a `LabelEfficient` that does not adapt, such as one with only a budget, guarded or not.
        experts: (N, T) predictions in [0, 1], or a `Game`.
        key: the key that `play` will get.

    Returns:
        The rounds' indices, as a NumPy array.

    Example:
        >>> experts = np.random.default_rng(0).random((3, 100))
        >>> len(jm.rows_to_label(jm.LabelEfficient(budget=20), experts, key=jax.random.key(0))) <= 20
        True
    """
    planner = forecaster
    while isinstance(planner, Guarded):
        planner = planner.forecaster
    if not isinstance(planner, LabelEfficient) or planner._adapts:
        raise ValueError(
            f"forecaster {forecaster!r} does not plan its queries: "
            "pass LabelEfficient(budget=…), or with a cost add adaptive=False."
        )
    # The queries do not depend on the count of playouts, so one is enough.
    game, planner = rules.as_game(experts), planner._replace(playouts=1)
    return np.flatnonzero(play(planner, game, np.zeros(game.rounds, game.dtype), key=key).queried)


@jax.jit
@tracing.portable
def _planned(forecaster: LabelEfficient, game: Game, key: Key) -> tuple[Array | None, PerRound]:
    rate, _, chances = forecaster._plan(game, key)
    return rate, checks.nan_unless(forecaster._is_sound() & rules.is_valid(game), chances)


def default_count(rounds: int) -> int:
    """Adapting needs M · cost · q̄ ≥ range/2, and q̄ falls like T^(−1/3)."""
    return max(128, 2 ** math.ceil(math.log2(8 * math.cbrt(rounds))))


def _sampling_key(kind: BinaryPlayouts, key: Key, purpose: str) -> Key:
    return None if is_exact(kind) else coins.stream(checks.need_key(key, f"sampling the {purpose}"), purpose)


class OraclePlan(Result):
    """q̄, the count of labels so far, and if q adapts, a second walk whose playouts choose it and predict nothing."""

    chances: PerRound
    labels: Index
    choosing: Any


@settings
class OracleLabelEfficient(OracleMinimax):
    """The rule of `Minimax` against a class, with chances of a query below 1. `rule` is a `LabelEfficient`."""

    rule: Any
    _redraws = False

    @property
    def _plans_queries(self) -> bool:
        return not self.rule._adapts

    def prepare(self, game: Game, key: Key) -> Learner:
        return self._replace(rule=self.rule.prepare(game, key))

    def _future(self, state: OracleState, name: str = "predicting") -> Draws:
        assert state.key is not None
        return oracle_draws(coins.stream(state.key, name), state.plan.chances, self.rule.playouts)

    def init(self, game: Game, key: Key) -> OracleState:
        key = checks.need_key(key, "querying at random")
        state = OracleState(None, key, OraclePlan(self.rule._plan(game, key)[2], jnp.int32(0), None))
        choosing = game.experts._open(self._future(state, "choosing")) if self.rule._adapts else None
        plan = replace(state.plan, choosing=lax.stop_gradient(choosing))
        return OracleState(game.experts._open(self._future(state)), key, plan)

    def _adapted(self, state: OracleState, row: Row) -> tuple[Any, Number]:
        """The second walk, and the share of q̄ with the least J(q) = q · cost + q/2 · (W(1/q) + W(−1/q) − 2 W(0))."""
        state, experts, cost = lax.stop_gradient(
            (state, self.game.experts, jnp.asarray(self.rule.label_cost, row.dtype))
        )
        future, scheduled = self._future(state, "choosing"), state.plan.chances[row.index]
        fractions = jnp.asarray(FRACTIONS, row.dtype)
        reach = inverse(scheduled * fractions)
        jumps = jnp.concatenate([jnp.zeros_like(reach[:1]), reach, -reach])
        walk, heights = experts._probe(state.plan.choosing, row.index, future.at(row.index[None])[0], jumps, future)
        risks = (heights[1:] - heights[:1]).mean(axis=1).reshape(2, -1).mean(axis=0)
        trusted = is_trusted(future.count, cost, scheduled, jnp.ptp(row.predictions) / 2)
        return walk, jnp.where(trusted, fractions[jnp.argmin(fractions * (cost + risks))], 1)

    def _queries(self, state: OracleState, rounds: Rounds, share: Any = 1) -> tuple[Array, Decision]:
        assert state.key is not None
        chances = share * state.plan.chances[rounds]
        coin = coins.words(coins.stream(state.key, "queries"), rounds)[:, 0]
        wanted = coins.succeeds(coin, chances).astype(jnp.int32)
        offered = self.rule._buyer(self.game).offered(chances, state.plan.labels + jnp.cumsum(wanted) - wanted)
        return chances, Decision(chances, offered, coins.succeeds(coin, offered))

    def step(self, state: OracleState, row: Row) -> tuple[OracleState, Decision]:
        if not self.rule._adapts:
            return super().step(state, row)
        choosing, share = self._adapted(state, row)
        state = replace(state, plan=replace(state.plan, choosing=choosing))
        return self._step_with(state, row, self._queries(state, row.index[None], share))

    def observe(self, state: OracleState, row: Row, feedback: Feedback) -> OracleState:
        choosing, made = state.plan.choosing, feedback.decision
        if self.rule._adapts:
            weight = oracle_weight(made.note, feedback.outcome, feedback.weight)
            choosing = lax.stop_gradient(self.game.experts._settle(choosing, row.index, weight))
        plan = OraclePlan(state.plan.chances, state.plan.labels + made.queried.astype(jnp.int32), choosing)
        return replace(super().observe(state, row, feedback), plan=plan)

    def sweep(
        self, state: OracleState, rows: Row, outcomes: PerRound, weights: Weights = None
    ) -> tuple[OracleState, Decision]:
        after, decisions = super().sweep(state, rows, outcomes, weights)
        labels = state.plan.labels + decisions.queried.sum(dtype=jnp.int32)
        return replace(after, plan=replace(after.plan, labels=labels)), decisions

    def bound(self, game: Game, key: Key, playouts: int | None) -> Bound:
        return self.rule.bound(game, key, playouts or min(game.experts._position_playouts, 1024))
