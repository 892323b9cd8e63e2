"""The label-efficient minimax forecaster."""

import functools
import math
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput, Scalar
from jaxminimax._pytrees import Result
from jaxminimax.advisers.leaders import Tally
from jaxminimax.engine.protocol import Decision, importance
from jaxminimax.engine.stepwise import Move, Round, Stepwise
from jaxminimax.forecasters.label_efficient.bound import Budget, is_exact, schedule_bound
from jaxminimax.forecasters.label_efficient.buying import Buying
from jaxminimax.forecasters.label_efficient.kinds import kind_of
from jaxminimax.forecasters.label_efficient.playouts import Kind, PerRound, Sizes
from jaxminimax.forecasters.label_efficient.queries import Buyer, Drawn, Purchases
from jaxminimax.forecasters.label_efficient.schedule import best_rate, chances_at
from jaxminimax.game import rules
from jaxminimax.game.rules import Experts, Game
from jaxminimax.kernels import coins, tracing
from jaxminimax.kernels.reductions import Estimate
from jaxminimax.kernels.sweeps import Totals
from jaxminimax.values.playouts import as_playout_count, check_shared


class Set(Result):
    """A set of playouts: its totals over the rounds to come, and its key."""

    totals: Totals
    key: PRNGKeyArray


class Memory(Result):
    """If q adapts, the playouts that choose it are not those that predict, which keeps a prediction unbiased.

    `position.behind` is −r. `purchases` holds the same without a gradient, summed label by label.
    """

    position: Tally
    purchases: Purchases
    predicting: Set
    choosing: Set | None
    rate: Float[Array, ""] | None
    key: PRNGKeyArray


@dataclass(frozen=True, eq=False, repr=False)
class LabelEfficient(Stepwise):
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

    cost: Scalar | None = None
    budget: int | None = None
    playouts: int | None = None
    adaptive: bool = True
    _: KW_ONLY
    schedule: ArrayInput = None
    _rate: Array | None = field(default=None, init=False)
    _under_delay: ClassVar[str] = "refuses"
    _takes_classes: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.cost is None and self.budget is None and self.schedule is None:
            raise ValueError("cost and budget are both missing: give one or both, such as LabelEfficient(cost=0.1).")
        self._set(
            cost=None if self.cost is None else checks.as_nonnegative("cost", self.cost),
            budget=None if self.budget is None else checks.as_count("budget", self.budget, minimum=0),
            playouts=None if self.playouts is None else as_playout_count("playouts", self.playouts),
            adaptive=checks.as_flag("adaptive", self.adaptive),
            schedule=None if self.schedule is None else checks.as_chances("schedule", self.schedule),
        )

    @property
    def _adapts(self) -> bool:
        return self.adaptive and self.cost is not None

    def _for(self, game: Game) -> Stepwise:
        kind_of(game)
        if game.is_class:
            count = self.playouts or min(default_count(game.rounds), game.experts._game_playouts)
            return Buying(self._replace(playouts=count))
        return self

    def _pads(self) -> bool:
        # A schedule or a rate belongs to one table. Stored labels, which are replayed with one, then round as they did.
        return self.schedule is None and self._rate is None

    def _planner(self) -> Stepwise | None:
        # The queries do not depend on the count of playouts, so one is enough.
        return None if self._adapts else self._replace(playouts=1)

    def _is_sound(self) -> Bool[Array, ""]:
        return super()._is_sound() & (self.schedule is None or checks.in_unit_interval(self.schedule))

    def _buyer(self, game: Game) -> Buyer:
        budget: Budget = self.budget
        if budget is not None:
            budget = min(budget, 2**31 - 1) if isinstance(budget, int) else jnp.asarray(budget, game.dtype)
        return Buyer(kind_of(game), jnp.asarray(self.label_cost, game.dtype), budget)

    def _chances(self, rate: Array | None, rounds: Int[Array, " block"], sizes: Sizes) -> PerRound:
        if rate is not None:
            return chances_at(rate, sizes.deviation)
        # A chance too small for the coins to draw counts as none.
        given = rules.during(self.schedule, rounds).astype(sizes.deviation.dtype)
        return jnp.where((sizes.deviation > 0) & (given > 2.0**-24), given, 0)

    def _plan(self, game: Game, key: PRNGKeyArray | None) -> tuple[Array | None, Sizes, PerRound]:
        """λ, unless the schedule is given; each round's sizes; and q̄."""
        buyer, rate = self._buyer(game), self._rate
        sizes = buyer.kind.all_sizes()
        if self.schedule is not None:
            checks.per_round("schedule", self.schedule, game.shape)
        elif rate is None:
            rate = best_rate(buyer.kind, sizes, buyer.cost, buyer.budget, _sampling_key(buyer.kind, key, "schedule"))
        return rate, sizes, self._chances(rate, jnp.arange(game.rounds, dtype=jnp.int32), sizes)

    def prepare(self, experts: Experts, *, key: PRNGKeyArray | None = None) -> "LabelEfficient":
        if self._rate is not None:
            return self
        return self._replace(_rate=_planned(self, rules.as_game(experts), checks.as_key(key))[0])

    def query_schedule(self, experts: Experts, *, key: PRNGKeyArray | None = None) -> Float[Array, " rounds"]:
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

    def _bound(self, game: Game, key: PRNGKeyArray | None, playouts: int | None) -> Estimate:
        count = playouts or int(np.clip(2**27 // game.rounds, 1024, 4096))
        check_shared(count, game.shape)
        (_, sizes, chances), buyer = self._plan(game, key), self._buyer(game)
        key = _sampling_key(buyer.kind, key, "bound")
        return schedule_bound(buyer.kind, sizes, chances, buyer.cost, buyer.budget, key, count)

    def _start(self, game: Game, key: PRNGKeyArray | None) -> Memory:
        key, count = checks.need_key(key, "querying at random"), self.playouts or default_count(game.rounds)
        check_shared(count, game.shape)
        rate, _, chances = self._plan(game, key)

        def drawn(name: str) -> Set:
            return Set(kind_of(game).totals(chances, coins.stream(key, name), count), coins.stream(key, name))

        position, choosing = Tally.opening(game), drawn("choosing") if self._adapts else None
        purchases = Purchases(position, jnp.int32(0), jnp.int32(0))
        return Memory(position, purchases, drawn("predicting"), choosing, rate, coins.stream(key, "queries"))

    def _draw(self, memory: Memory, block: Round, game: Game) -> Drawn:
        return self._drawn(memory, block.index, block.column, kind_of(game))

    def _drawn(self, memory: Memory, rounds: Int[Array, " block"], columns: Array, kind: Kind) -> Drawn:
        sizes = kind.sizes(columns)
        chances = self._chances(memory.rate, rounds, sizes)
        draw = functools.partial(kind.draws, rounds=rounds, chances=chances, count=memory.predicting.totals.shape[1])
        draws = (draw(memory.predicting.key), None if memory.choosing is None else draw(memory.choosing.key))
        return Drawn(kind.facts(columns), sizes.reach, chances, coins.words(memory.key, rounds)[:, 0], *draws)

    def _move(self, memory: Memory, now: Round, game: Game) -> tuple[Memory, Move]:
        buyer, drawn, choosing, halvings = self._buyer(game), now.drawn, memory.choosing, jnp.int32(0)
        if choosing:
            choosing = Set(choosing.totals - buyer.kind.move(drawn.facts, drawn.choosing), choosing.key)
            halvings = buyer.halvings(choosing.totals, memory.purchases, drawn)
        later = memory.predicting.totals - buyer.kind.move(drawn.facts, drawn.predicting)
        prediction = buyer.kind.prediction(later, memory.position.behind, drawn.facts, drawn.chance(halvings))
        chance = buyer.offered(drawn.chance(halvings), memory.purchases.labels)
        memory = replace(memory, predicting=Set(later, memory.predicting.key), choosing=choosing)
        return memory, Move(Decision(prediction, chance, coins.succeeds(drawn.coin, chance)), halvings)

    def _learn(self, memory: Memory, now: Round, move: Move, outcome: Array, game: Game) -> Memory:
        buyer, weight = self._buyer(game), importance(move.decision)
        position = memory.position.after(buyer.kind.charges(now.drawn.facts, outcome, weight))
        purchases = jax.lax.stop_gradient(buyer.learn(memory.purchases, now.drawn, outcome, weight, move.note))
        return replace(memory, position=position, purchases=purchases)

    def _play(self, memory: Memory, rounds: Array, outcomes: Array, game: Game) -> tuple[Memory, Decision]:
        """Find every query first. The position's path is then known, so all predictions can be made at once."""
        buyer = self._buyer(game)
        block = self._drawn(memory, rounds, buyer.kind.columns(rounds), buyer.kind)
        choosing, purchases, chances = memory.choosing, memory.purchases, block.scheduled
        if choosing:
            totals, purchases, halvings = buyer.adapt(choosing.totals, purchases, block, outcomes)
            choosing, chances = Set(totals, choosing.key), block.chance(halvings)
        wanted = coins.succeeds(block.coin, chances).astype(jnp.int32)
        offered = buyer.offered(chances, memory.purchases.labels + jnp.cumsum(wanted) - wanted)
        queries = Decision(chances, offered, coins.succeeds(block.coin, offered))
        seen = jnp.where(queries.queried, outcomes, 0)
        charges = jax.vmap(buyer.kind.charges)(block.facts, seen, importance(queries))
        totals, predictions = buyer.kind.predictions(
            memory.predicting.totals, memory.position.behind, block.facts, block.predicting, chances, charges
        )
        position = memory.position.after(charges.sum(axis=0))
        purchases = purchases._replace(labels=memory.purchases.labels + queries.queried.sum(dtype=jnp.int32))
        memory = Memory(position, purchases, Set(totals, memory.predicting.key), choosing, memory.rate, memory.key)
        return memory, replace(queries, prediction=predictions)


@jax.jit
@tracing.portable
def _planned(forecaster: LabelEfficient, game: Game, key: PRNGKeyArray | None) -> tuple[Array | None, PerRound]:
    rate, _, chances = forecaster._plan(game, key)
    return rate, checks.nan_unless(forecaster._is_sound() & rules.is_valid(game), chances)


def default_count(rounds: int) -> int:
    """Adapting needs M · cost · q̄ ≥ range/2, and q̄ falls like T^(−1/3)."""
    return max(128, 2 ** math.ceil(math.log2(8 * math.cbrt(rounds))))


def _sampling_key(kind: Kind, key: PRNGKeyArray | None, purpose: str) -> PRNGKeyArray | None:
    return None if is_exact(kind) else coins.stream(checks.need_key(key, f"sampling the {purpose}"), purpose)
