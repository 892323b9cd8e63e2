"""`LabelEfficient`, and its play by playouts on a fixed schedule, against a table or a class."""

import math
from dataclasses import KW_ONLY, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput, Scalar
from jaxminimax._pytrees import BUDGET, CHANCES, FLAG, NONNEGATIVE, Range, Result, built_in, ranged, settings
from jaxminimax.advisers.leader import Tally
from jaxminimax.classes.norm_balls import Ball, Linear
from jaxminimax.classes.oracle import Draws, Rounds
from jaxminimax.engine import protocol
from jaxminimax.engine.play import play
from jaxminimax.engine.protocol import Bound, Decision, Feedback, Key, Learner, PerRound, Row, Weights
from jaxminimax.engine.stepping import Forecaster, Querying
from jaxminimax.forecasters.guarded import Guarded
from jaxminimax.forecasters.label_efficient.playouts import Facts, RoundDraws, Sizes, oracle_draws, query_playouts
from jaxminimax.forecasters.label_efficient.schedule import Budget, best_rate, offered, sampling_key, schedule_bound
from jaxminimax.forecasters.label_efficient.soft import LinearBuyer, SoftBuyer
from jaxminimax.forecasters.lookahead import OracleMinimax, OracleState, Sampler
from jaxminimax.game import rules
from jaxminimax.game.rules import Experts, Game
from jaxminimax.kernels import coins, tracing
from jaxminimax.kernels.sweeps import Totals
from jaxminimax.losses import Log, ZeroOne
from jaxminimax.losses.loss import Number
from jaxminimax.values.playouts import as_playout_count, check_shared

# Members times rounds, past which a class is too large to list.
MOST_LISTED = 2**26


class PlayoutState(Result):
    """The position, whose `behind` is −r; the playouts' totals over the rounds to come; and the count of labels."""

    position: Tally
    totals: Totals
    labels: Int[Array, ""]
    rate: Number | None
    key: PRNGKeyArray


class Drawn(NamedTuple):
    """All that is known of a round before any label: q̄, the query's coin, and the playouts' draws."""

    facts: Facts
    chance: PerRound
    coin: UInt32[Array, "*block"]
    draws: RoundDraws


@built_in
class LabelEfficient(Querying):
    """Queries at random, so that regret plus label costs is of order (cost · T² · ln N)^(1/3) at worst.

    Its bound holds in expectation, against an oblivious adversary. It takes every loss but `Quantiles`, and every
    class but `TraceNorm`. Under log loss no expert may give a probability of 0 where another does not.

    Args:
        cost: the price of a label, in units of loss.
        budget: the most labels that any run may buy. Without a cost the rows to label are known in advance.
        playouts: how many predict on a fixed schedule under 0-1 loss. The default grows like T^(1/3), from 128.
            Every other game uses an exact potential, and no playouts.
        adaptive: with a cost, query less once the experts still in the running agree. Among the classes only
            `Linear` adapts, and `Thresholds` and `Stumps` with up to 2^26 members times rounds.
        schedule: (T,) chances q̄ of a query, in place of the default, which grows with the experts' disagreement.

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
    # λ, with η beside it for the soft buyer.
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
        _check_provable(game)
        if self.schedule is not None:
            checks.per_round("schedule", self.schedule, game.shape)
        if isinstance(game.experts, Linear):
            return LinearBuyer(self, game)
        if (self._adapts and _is_listed(game)) or not (game.is_binary or isinstance(game.loss, ZeroOne)):
            return SoftBuyer(self, rules.outline(game))
        if game.is_class:
            count = self.playouts or min(default_count(game.rounds), game.experts._game_playouts)
            return OracleLabelEfficient(Sampler(count), game, self._replace(playouts=count))
        return self._replace(_game=rules.outline(game))

    @property
    def _pads(self) -> bool:
        # A schedule or a rate belongs to one table. Stored labels, which are replayed with one, then round as they did.
        return self.schedule is None and self._rate is None

    def _terms(self, game: Game) -> tuple[Number, Budget]:
        """Return the cost and the budget, in types that suit the game."""
        budget: Budget = self.budget
        if budget is not None:
            budget = min(budget, 2**31 - 1) if isinstance(budget, int) else jnp.asarray(budget, game.dtype)
        return jnp.asarray(self.label_cost, game.dtype), budget

    def _chances(self, rate: Any, rounds: Rounds, deviations: PerRound) -> PerRound:
        if self.schedule is None:
            return jnp.minimum(rate * deviations, 1)
        # A chance too small for the coins to draw counts as none.
        given = rules.during(self.schedule, rounds).astype(deviations.dtype)
        return jnp.where((deviations > 0) & (given > 2.0**-24), given, 0)

    def _plan(self, game: Game, key: Key) -> tuple[Array | None, Sizes, PerRound]:
        """Return λ, unless the schedule is given; each round's sizes; and q̄."""
        kind, rate = query_playouts(game), self._rate
        sizes = kind.all_sizes()
        if self.schedule is None and rate is None:
            rate = best_rate(kind, sizes, *self._terms(game), sampling_key(kind, key, "schedule"))
        return rate, sizes, self._chances(rate, jnp.arange(game.rounds, dtype=jnp.int32), sizes.deviation)

    def prepare(self, game: Experts, key: Key = None) -> "LabelEfficient":
        return self if self._rate is not None else self._replace(_rate=self._scheduled(game, key)[0])

    def _scheduled(self, experts: Experts, key: Key) -> tuple[Array | None, PerRound]:
        game = rules.as_game(experts)
        return _planned(self.for_game(game), game, checks.as_key(key))

    def query_schedule(self, experts: Experts, *, key: Key = None) -> Float[Array, " rounds"]:
        """Compute the chances q̄. No round's chance of a query exceeds its entry.

        Args:
            experts: (N, T) predictions in [0, 1], or a `Game`.
            key: the key that `play` will get. Only a schedule that is searched for with playouts needs it.

        Returns:
            (T,) chances, which are 0 where the experts agree.

        Example:
            >>> jm.LabelEfficient(cost=0).query_schedule([[0, 1, 0], [1, 1, 1]]).tolist()
            [1.0, 0.0, 1.0]
        """
        return self._scheduled(experts, key)[1]

    def bound(self, game: Game, key: Key, playouts: int | None) -> Bound:
        count = playouts or int(np.clip(2**27 // game.rounds, 1024, 4096))
        check_shared(count, game.shape)
        (_, sizes, chances), kind = self._plan(game, key), query_playouts(game)
        return Bound(schedule_bound(kind, sizes, chances, *self._terms(game), sampling_key(kind, key, "bound"), count))

    def init(self, game: Game, key: Key) -> PlayoutState:
        key, count = checks.need_key(key, "querying at random"), self.playouts or default_count(game.rounds)
        check_shared(count, game.shape)
        rate, _, chances = self._plan(game, key)
        totals = query_playouts(game).totals(chances, coins.stream(key, "predicting"), count)
        return PlayoutState(Tally.opening(game), totals, jnp.int32(0), rate, key)

    def draw(self, state: PlayoutState, rows: Row) -> Drawn:
        kind, rounds, columns = query_playouts(self._game), rows.index, rows.predictions
        chances = self._chances(state.rate, rounds, kind.sizes(columns).deviation)
        draws = kind.draws(coins.stream(state.key, "predicting"), rounds, chances, state.totals.shape[1])
        return Drawn(kind.facts(columns), chances, _coins(state.key, rounds), draws)

    def _queries(self, chances: PerRound, coin: Array, labels: Array, game: Game) -> Decision:
        """Decide which of a block's rounds to query, after so many labels. Their predictions are still to be made."""
        wanted = coins.succeeds(coin, chances).astype(jnp.int32)
        chances = offered(chances, labels + jnp.cumsum(wanted).reshape(wanted.shape) - wanted, self._terms(game)[1])
        return Decision(chances, chances, coins.succeeds(coin, chances))

    def step(self, state: PlayoutState, row: Row) -> tuple[PlayoutState, Decision]:
        kind, now = query_playouts(self._game), protocol.drawn(self, state, row)
        later = state.totals - kind.move(now.facts, now.draws)
        prediction = kind.prediction(later, state.position.behind, now.facts, now.chance)
        query = self._queries(now.chance, now.coin, state.labels, self._game)
        return replace(state, totals=later), replace(query, prediction=prediction)

    def observe(self, state: PlayoutState, row: Row, feedback: Feedback) -> PlayoutState:
        charges = query_playouts(self._game).charges(
            protocol.drawn(self, state, row).facts, feedback.as_float, feedback.weight
        )
        labels = state.labels + feedback.decision.queried.astype(jnp.int32)
        return replace(state, position=state.position.after(charges), labels=labels)

    def sweep(self, state: PlayoutState, rows: Row, outcomes: PerRound, weights: Weights = None) -> Any:
        """Find every query first. The position's path is then known, so all predictions can be made at once."""
        kind, block = query_playouts(self._game), self.draw(state, rows)
        queries = self._queries(block.chance, block.coin, state.labels, self._game)
        seen, weights = (
            jnp.where(queries.queried, outcomes, 0),
            protocol.or_ones(weights, outcomes) * protocol.importance(queries),
        )
        charges = jax.vmap(kind.charges)(block.facts, seen, weights)
        totals, predictions = kind.predictions(
            state.totals, state.position.behind, block.facts, block.draws, block.chance, charges
        )
        labels = state.labels + queries.queried.sum(dtype=jnp.int32)
        state = replace(state, position=state.position.after(charges.sum(axis=0)), totals=totals, labels=labels)
        return state, replace(queries, prediction=predictions)


@settings
class OracleLabelEfficient(OracleMinimax):
    """The rule of `Minimax` against a class, on the schedule of `rule`. Its state's plan is q̄ and a count of labels."""

    rule: LabelEfficient
    _redraws = False

    def _plan(self, game: Game, key: Key) -> tuple[Array | None, Sizes, PerRound]:
        return self.rule._plan(game, key)

    def prepare(self, game: Game, key: Key) -> Learner:
        return self._replace(rule=self.rule.prepare(game, key))

    def _future(self, state: OracleState) -> Draws:
        assert state.key is not None
        return oracle_draws(coins.stream(state.key, "predicting"), state.plan[0], self.sampler.kind.count)

    def init(self, game: Game, key: Key) -> OracleState:
        key = checks.need_key(key, "querying at random")
        state = OracleState(None, key, (self._plan(game, key)[2], jnp.int32(0)))
        return replace(state, walk=game.experts._open(self._future(state)))

    def _queries(self, state: OracleState, rounds: Rounds) -> tuple[Array, Decision]:
        chances = state.plan[0][rounds]
        return chances, self.rule._queries(chances, _coins(state.key, rounds), state.plan[1], self.game)

    def observe(self, state: OracleState, row: Row, feedback: Feedback) -> OracleState:
        return _counted(super().observe(state, row, feedback), state, feedback.decision)

    def sweep(self, state: OracleState, rows: Row, outcomes: PerRound, weights: Weights = None) -> Any:
        after, decisions = super().sweep(state, rows, outcomes, weights)
        return _counted(after, state, decisions), decisions

    def bound(self, game: Game, key: Key, playouts: int | None) -> Bound:
        return self.rule.bound(game, key, playouts or min(game.experts._position_playouts, 1024))


def _counted(after: OracleState, before: OracleState, made: Decision) -> OracleState:
    return replace(after, plan=(before.plan[0], before.plan[1] + made.queried.sum(dtype=jnp.int32)))


def _coins(key: Any, rounds: Rounds) -> UInt32[Array, " block"]:
    return coins.words(coins.stream(key, "queries"), rounds)[:, 0]


def _is_listed(game: Game) -> bool:
    if not game.is_class:
        return True
    members = jax.eval_shape(game.experts._members, jnp.zeros(1, jnp.int32))
    return members is not None and members.size * game.rounds <= MOST_LISTED


def _check_provable(game: Game) -> None:
    if isinstance(own := game.experts, Ball) and not (isinstance(own, Linear) and own._built_in):
        raise ValueError(f"LabelEfficient has no proved bound against {type(own).__name__}: use Guarded(Minimax()).")
    if game.loss.shape and not game.loss.has_classes:
        raise ValueError("LabelEfficient buys labels for one quantile at a time: use losses.Pinball(level).")
    if isinstance(game.loss, Log) and not checks.is_traced(game) and (unbounded := np.isinf(_spreads(game))).any():
        raise ValueError(
            f"on round {unbounded.argmax()} only some experts rule an outcome out, so log loss has no bound while "
            "labels are bought: clip the probabilities, say to 0.001 and 0.999, or use Brier loss."
        )


_spreads = jax.jit(rules.spreads)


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
def _planned(learner: Any, game: Game, key: Key) -> tuple[Array | None, PerRound]:
    rate, _, chances = learner._plan(game, key)
    return rate, checks.nan_unless(learner._is_sound() & rules.is_valid(game), chances)


def default_count(rounds: int) -> int:
    """Choose a count of playouts that holds enough queries, whose chance falls like T^(−1/3)."""
    return max(128, 2 ** math.ceil(math.log2(8 * math.cbrt(rounds))))
