"""Playouts of a game with random queries: round u weighs ±1/q̄_u with chance q̄_u/2 each, and 0 otherwise."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, UInt32

from jaxminimax.classes.oracle import Draws, Rounds
from jaxminimax.game import rules
from jaxminimax.game.rules import Game
from jaxminimax.kernels import Table, coins, tracing
from jaxminimax.kernels.blocks import add_up, matmul, sums_before, take_away
from jaxminimax.kernels.reductions import clip_rounding, hard_maximum, safe_sqrt
from jaxminimax.kernels.sweeps import Lead, Totals, best_with, sweep_block
from jaxminimax.losses.categorical import are_labels, water_level
from jaxminimax.losses.loss import Column, Number, PerExpert, Prediction
from jaxminimax.values import rankings
from jaxminimax.values.playouts import Independent
from jaxminimax.values.totals import centred_bests, class_signs, in_batches

# The part that a kind of game needs of a round's column, or of a block of them.
Facts = Any
Chances = Float[Array, " rounds"]
PerRound = Float[Array, "*rounds"]

# A ranking's scores lie in (−3/2, 3/2), so two experts' moves differ by less than this.
_SPAN = 3.0
_SLOPE_PLAYOUTS, _STEP = 64, 2.0**-4


class Sizes(NamedTuple):
    """The stakes of each round. In the binary game the last two are half the `spread`."""

    # The root mean square of an expert's move in a playout. It is exactly 0 where no label could matter.
    deviation: PerRound
    # The most by which the losses of two of the forecaster's predictions can differ.
    spread: PerRound
    # The most that the round adds to the bound, whatever its chance of a query.
    reach: PerRound
    # What it adds if it has no chance.
    blind: PerRound


class RoundDraws(NamedTuple):
    """Each playout's weight on a round, and any further random word that its move needs."""

    weights: Float[Array, "*block playouts"]
    words: UInt32[Array, "*block playouts"] | None = None


def inverse(chances: Array) -> Array:
    """1/q, and 0 where q is 0."""
    return jnp.where(chances > 0, 1 / jnp.where(chances > 0, chances, 1), 0)


def words(key: PRNGKeyArray, rounds: Rounds, count: int) -> UInt32[Array, "block count"]:
    """A word for each playout from two for its round, since a Threefry call each would cost more than the game.

    The first seed is uniform and the mixing is a bijection, so each playout is exactly a fair one.
    """
    seeds = coins.words(key, rounds)
    return coins.mixed(seeds[:, :1] + (seeds[:, 1:] | 1) * jnp.arange(count, dtype=jnp.uint32)[None])


def weights(key: PRNGKeyArray, rounds: Rounds, chances: PerRound, count: int) -> Float[Array, "block playouts"]:
    """Each playout's weight on each of these rounds."""
    drawn = words(key, rounds, count)
    sizes = coins.signs_of(drawn, chances.dtype) * inverse(chances)[:, None]
    return jnp.where(coins.succeeds(drawn, chances[:, None]), sizes, 0)


class Gains(NamedTuple):
    """g, the experts' mean m, and their least and greatest prediction."""

    gains: Float[Array, "*block experts"]
    centre: PerRound
    low: PerRound
    high: PerRound

    def equalising(self, chance: PerRound, if_one: Array, if_zero: Array) -> PerRound:
        """m + (q/2) · (W(g/q) − W(−g/q)), or the midrange where q is 0."""
        prediction = clip_rounding(self.centre + chance / 2 * (if_one - if_zero).mean(axis=-1), self.low, self.high)
        return jnp.where(chance > 0, prediction, (self.low + self.high) / 2)


def _centred(advice: Float[Array, "experts block"]) -> Float[Array, "experts block"]:
    """g, exactly 0 where all experts agree."""
    gaps = advice - advice[:1]
    return gaps - gaps.mean(axis=0, keepdims=True)


@dataclass(frozen=True)
class BinaryPlayouts:
    """The binary game, where a round moves a playout by its weight times g = F − m. Subclasses cover other games.

    `later` holds the totals of the rounds after the present one, and `behind` is −r. W(v) is the mean over playouts of
    the best of `later − behind + v`. Only `stand_in`, `all_sizes` and `totals` read the table.
    """

    game: Game

    def facts(self, columns: Array) -> Facts:
        advice, gains = columns.T, _centred(columns.T)
        return Gains(gains.T, advice[0] - gains[0], advice.min(axis=0), advice.max(axis=0))

    def sizes(self, columns: Array) -> Sizes:
        spread = columns.T.max(axis=0) - columns.T.min(axis=0)
        # A float32 deviation may be 0 where the experts differ.
        deviation = jnp.maximum(safe_sqrt((_centred(columns.T) ** 2).mean(axis=0)), 1e-12)
        return Sizes(jnp.where(spread == 0, 0, deviation), spread, spread / 2, spread / 2)

    def draws(self, key: PRNGKeyArray, rounds: Rounds, chances: PerRound, count: int) -> RoundDraws:
        return RoundDraws(weights(key, rounds, chances, count))

    def added(self, totals: Totals, facts: Facts, draws: RoundDraws) -> Totals:
        """Add a block's moves to the totals, less the experts' mean."""
        return totals + matmul(facts.gains.T, draws.weights)

    def predictions(
        self, totals: Totals, behind: PerExpert, facts: Facts, draws: RoundDraws, chances: PerRound, charges: Array
    ) -> tuple[Totals, Array]:
        """Return the totals after a block and its predictions, given what each round charges the experts."""
        jumps = facts.gains * inverse(chances)[:, None]
        (totals, _), *best = sweep_block(totals, Lead.of(behind), facts.gains, draws.weights, -charges, jumps)
        return totals, facts.equalising(chances, *best)

    def unit(self, facts: Facts, words: Array | None) -> Float[Array, "experts #playouts"]:
        """Return a round's move of a playout's totals at weight 1. Its negative is as likely."""
        return facts.gains[:, None]

    def move(self, facts: Facts, draws: RoundDraws) -> Totals:
        return self.unit(facts, draws.words) * draws.weights[None]

    def charges(self, facts: Facts, outcome: Number, weight: Number) -> PerExpert:
        """Return the experts' weighted losses, up to a constant."""
        return weight * (1 - 2 * outcome) * facts.gains

    def prediction(self, later: Totals, behind: PerExpert, facts: Facts, chance: Number) -> Prediction:
        jump = inverse(chance) * facts.gains
        return facts.equalising(chance, *best_with(later, jnp.stack([jump - behind, -jump - behind])))

    @property
    def options(self) -> int:
        """The number of equally likely moves that `every_unit` lists."""
        return 2

    def every_unit(self, facts: Facts) -> Float[Array, "options experts"]:
        return jnp.stack([-facts.gains, facts.gains])

    def best(self, totals: Float[Array, "playouts experts"]) -> Float[Array, " playouts"]:
        """Return the best expert's total, for each sum of the moves that `every_unit` lists."""
        return hard_maximum(totals, 1)

    def stand_in(self, key: PRNGKeyArray) -> tuple[Table, float]:
        """Return a binary table and a scale, whose totals under fair signs have about this game's covariance."""
        return self.game.table, 1.0

    def all_sizes(self) -> Sizes:
        game = self.game
        return rules.scan_rounds(lambda _, rounds: (None, self.sizes(rules.columns(game, rounds)[0])), None, game)[1]

    def totals(self, chances: Chances, key: PRNGKeyArray, count: int) -> Totals:
        """Each expert's total over the whole game on each of `count` playouts."""

        def step(totals: Totals, rounds: Array) -> tuple[Totals, None]:
            draws = self.draws(key, rounds, rules.during(chances, rounds), count)
            return self.added(totals, self.facts(rules.columns(self.game, rounds)[0]), draws), None

        return rules.scan_rounds(step, jnp.zeros((self.game.count, count), self.game.dtype), self.game, count)[0]


class Disputes(NamedTuple):
    """A round's column, and the labels on which its experts differ."""

    column: Column
    slots: rankings.Slots


class MulticlassPlayouts(BinaryPlayouts):
    """0-1 loss on K classes, where a round moves a playout by its weight times a ranking's scores."""

    def facts(self, columns: Array) -> Disputes:
        return Disputes(columns, jax.vmap(lambda column: rankings.disputed(column, self.game))(columns))

    def sizes(self, columns: Array) -> Sizes:
        return jax.vmap(self._size)(self.facts(columns))

    def _size(self, facts: Disputes) -> Sizes:
        column, dtype, k = facts.column, self.game.dtype, facts.slots.size.astype(self.game.dtype)
        if are_labels(column):
            awake = self.game.loss.awake(column).astype(dtype)
            shares = jnp.zeros(rankings.width(self.game), dtype).at[facts.slots.of[column]].add(awake) / len(column)
            variance, widest, ranges = awake.mean() - (shares**2).sum(), jnp.ones_like(k), k
            blind = jnp.where(k > 0, 1 - inverse(k), 0)
        else:
            gaps = column.max(axis=0) - column.min(axis=0)
            variance, widest, ranges = (column - column[:1]).var(axis=0).sum(), gaps.max(), gaps.sum()
            blind = water_level(column.max(axis=0))
        deviation = jnp.maximum(safe_sqrt(3 * k / (4 * k + 4) * variance), 1e-12)
        # Water-filling moves a chance by at most 1 − 1/K of the spread of the changes in its inputs.
        spread = jnp.minimum(2 * (1 - 1 / self.game.loss.shape[0]) * widest, 1)
        # No expert gains more than the top score, or than each positive score times its label's range.
        positive = 3 / 8 * jnp.where(k > rankings.RANKED, 1, k / (k + 1))
        reach = jnp.minimum(3 * (k / (k + 1) - 0.5), positive * ranges)
        deviation, spread, reach = (jnp.where(k > 1, size, 0) for size in (deviation, spread, reach))
        return Sizes(deviation, spread, reach, blind)

    def draws(self, key: PRNGKeyArray, rounds: Rounds, chances: PerRound, count: int) -> RoundDraws:
        return RoundDraws(weights(key, rounds, chances, count), words(coins.stream(key, "rankings"), rounds, count))

    def added(self, totals: Totals, facts: Disputes, draws: RoundDraws) -> Totals:
        totals = add_up(self.move, totals, (facts, draws))
        return totals - totals.mean(axis=0, keepdims=True)

    def predictions(
        self, totals: Totals, behind: PerExpert, facts: Disputes, draws: RoundDraws, chances: PerRound, charges: Array
    ) -> tuple[Totals, Array]:
        def read(later: Totals, before: tuple[Array, Array], facts: Disputes, _: RoundDraws) -> Array:
            return self._gains(later, before[0], facts, before[1])

        totals, gains = take_away(
            self.move, read, totals, (facts, draws), (behind[None] + sums_before(charges), chances)
        )
        return totals, jax.vmap(self._filled)(gains, facts, chances)

    def unit(self, facts: Disputes, words: Array | None) -> Totals:
        assert words is not None
        return rankings.ranking_moves(self.game, *facts, words)

    def charges(self, facts: Disputes, outcome: Number, weight: Number) -> PerExpert:
        losses = self.game.loss.of_experts(facts.column, outcome)
        return weight * (losses - losses[0])

    def _gains(self, later: Totals, behind: PerExpert, facts: Disputes, chance: Number) -> Array:
        """a_y = q · (W(F_y/q) − W(0)). Where q is 0 it is unused, and only kept finite."""
        chance = jnp.where(chance > 0, chance, 1)
        gains = rankings.gains_by_label(later - behind[:, None], *facts, self.game, 1 / chance)
        return jnp.where(gains > -jnp.inf, chance * jnp.maximum(gains, 0), -jnp.inf)

    def _filled(self, gains: Array, facts: Disputes, chance: Number) -> Prediction:
        # As q falls to 0, a_y rises to max_f F_y.
        blind = jnp.where(gains > -jnp.inf, 1, gains) if are_labels(facts.column) else facts.column.max(axis=0)
        return rankings.prediction(jnp.where(chance > 0, gains, blind), facts.slots, self.game)

    def prediction(self, later: Totals, behind: PerExpert, facts: Disputes, chance: Number) -> Prediction:
        return self._filled(self._gains(later, behind, facts, chance), facts, chance)

    @property
    def options(self) -> int:
        # The orders of fewer labels divide these evenly. More labels than are ranked give too many to list.
        return math.factorial(min(rankings.width(self.game) - 1, rankings.RANKED + 1))

    def every_unit(self, facts: Disputes) -> Float[Array, "options experts"]:
        return self.unit(facts, jnp.arange(self.options, dtype=jnp.uint32)).T

    def stand_in(self, key: PRNGKeyArray) -> tuple[Table, float]:
        """One ranking of each round, which the signs then flip."""

        def step(_: None, rounds: Array) -> tuple[None, Array]:
            facts = self.facts(rules.columns(self.game, rounds)[0])
            moves = jax.vmap(self.unit)(facts, words(coins.stream(key, "rankings"), rounds, 1))[..., 0]
            return None, (moves - moves.min(axis=1, keepdims=True)) / _SPAN

        return jnp.minimum(rules.scan_rounds(step, None, self.game)[1].T, 1), _SPAN


def oracle_draws(key: PRNGKeyArray, chances: Chances, count: int) -> Draws:
    """Playouts in which round u weighs ±1/q̄_u with chance q̄_u/2 each, and 0 otherwise."""
    return Draws(lambda rounds: weights(key, rounds, chances[rounds], count), count)


class OraclePlayouts(BinaryPlayouts):
    """The bound and the schedule against a class. A playout's total is h of its weights, as if of one expert."""

    def totals(self, chances: Chances, key: PRNGKeyArray, count: int) -> Totals:
        def batch_of(batch: Array, size: int) -> Array:
            draws = oracle_draws(jax.random.fold_in(key, batch), chances, size)
            return centred_bests(self.game.experts, draws, draws)

        return in_batches(self.game.experts, count, batch_of)[None]

    def facts(self, columns: Array) -> Facts:
        # Only a short game, taken whole, asks for these. A round's move is then a unit vector of weights.
        return Gains(jnp.eye(len(columns), dtype=columns.dtype), *super().facts(columns)[1:])

    def best(self, totals: Float[Array, "playouts rounds"]) -> Float[Array, " playouts"]:
        return self.game.experts._bests(Draws(lambda rounds: totals.T[rounds], len(totals)))

    def rough_regret(self, scales: Chances, key: PRNGKeyArray | None) -> Number:
        """E h of fair signs times these scales, from a few playouts."""
        experts = self.game.experts
        fair = Independent(experts._position_playouts // 16)

        def batch_of(batch: Array, size: int) -> Array:
            def at(rounds: Rounds) -> Array:
                return scales[rounds, None] * class_signs(fair, key, batch, size, rounds, scales.dtype)

            return centred_bests(experts, Draws(at, size), Draws(at, size))

        return in_batches(experts, fair.count, batch_of).mean()

    def slopes(self, chances: Chances, key: PRNGKeyArray) -> Chances:
        """The gradient of E h in the chances, with each round's own weight averaged exactly. It costs a game."""
        experts, factors = self.game.experts, jnp.array([1 + _STEP, 1 - _STEP], chances.dtype)

        def along(key: PRNGKeyArray) -> Array:
            future, rounds = oracle_draws(key, chances, 1), jnp.arange(len(chances), dtype=jnp.int32)

            def step(walk: Array, now: tuple[Array, ...]) -> tuple[Array, Number]:
                index, drawn, chance = now
                reach = inverse(chance * factors)
                jumps = jnp.concatenate([reach, -reach, jnp.zeros_like(reach[:1])])
                walk, heights = experts._probe(walk, index, drawn, jumps, future)
                # The round adds q/2 · (h(1/q) + h(−1/q) − 2 h(0)), of which this is a central difference in q.
                above, below = factors / 2 * (heights[:2, 0] + heights[2:4, 0] - 2 * heights[4, 0])
                return experts._settle(walk, index, drawn[0]), (above - below) / (2 * _STEP)

            return tracing.scan(step, experts._open(future), (rounds, future.at(rounds), chances))[1]

        return jax.vmap(along)(jax.random.split(key, min(_SLOPE_PLAYOUTS, experts._game_playouts))).mean(axis=0)


def query_playouts(game: Game) -> BinaryPlayouts:
    """Choose the playouts for a game under 0-1 loss."""
    return (OraclePlayouts if game.is_class else BinaryPlayouts if game.is_binary else MulticlassPlayouts)(game)
