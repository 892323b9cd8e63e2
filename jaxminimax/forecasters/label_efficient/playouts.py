"""Playouts of a game with random queries: round u weighs ±1/q̄_u with chance q̄_u/2 each, and 0 otherwise."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from jaxminimax.game import rules
from jaxminimax.game.rules import Game
from jaxminimax.kernels import coins
from jaxminimax.kernels.reductions import hard_maximum
from jaxminimax.kernels.sweeps import Totals
from jaxminimax.losses.loss import Number, PerExpert, Prediction

# What a kind of game keeps of a round's column, or of a block of them.
Facts = Any
PerRound = Float[Array, "*rounds"]


class Sizes(NamedTuple):
    """How much is at stake in each round. In the binary game the last two are half the `spread`."""

    # The root mean square of an expert's move in a playout. It is exactly 0 where no label could matter.
    deviation: PerRound
    # The most by which the losses of two of the forecaster's predictions can differ.
    spread: PerRound
    # The most that the round adds to the bound, whatever its chance of a query.
    reach: PerRound
    # What it adds if it has no chance.
    blind: PerRound


class Draws(NamedTuple):
    """Each playout's weight on a round, and any further random word that its move needs."""

    weights: Float[Array, "*block playouts"]
    words: UInt32[Array, "*block playouts"] | None = None


@dataclass(frozen=True)
class Kind:
    """What the forecaster, its bound and its schedule ask of a kind of game.

    `later` holds the totals of the rounds after the present one, and `behind` is −r. W(v) is the mean over playouts of
    the best of `later − behind + v`. Only `columns` and the methods on the whole game read the table.
    """

    game: Game

    # A block of rounds

    def columns(self, rounds: Int[Array, " block"]) -> Array:
        return rules.columns(self.game, rounds)[0]

    def facts(self, columns: Array) -> Facts:
        raise NotImplementedError

    def sizes(self, columns: Array) -> Sizes:
        raise NotImplementedError

    def draws(self, key: PRNGKeyArray, rounds: Int[Array, " block"], chances: PerRound, count: int) -> Draws:
        """The draws of `count` playouts."""
        return Draws(weights(key, rounds, chances, count))

    def added(self, totals: Totals, facts: Facts, draws: Draws) -> Totals:
        """The totals with these rounds' moves, less the experts' mean."""
        raise NotImplementedError

    def predictions(
        self, totals: Totals, behind: PerExpert, facts: Facts, draws: Draws, chances: PerRound, charges: Array
    ) -> tuple[Totals, Array]:
        """The totals after the block and each round's `prediction`, given what each round charges the experts."""
        raise NotImplementedError

    # One round

    def unit(self, facts: Facts, words: UInt32[Array, " playouts"] | None) -> Float[Array, "experts #playouts"]:
        """What the round adds to a playout's totals at weight 1. Its negative is as likely."""
        raise NotImplementedError

    def move(self, facts: Facts, draws: Draws) -> Totals:
        """What the round adds to the totals."""
        return self.unit(facts, draws.words) * draws.weights[None]

    def charges(self, facts: Facts, outcome: Number, weight: Number) -> PerExpert:
        """The experts' weighted losses, up to a constant."""
        raise NotImplementedError

    def prediction(self, later: Totals, behind: PerExpert, facts: Facts, chance: Number) -> Prediction:
        """The prediction that makes the adversary indifferent, at this chance of a query."""
        raise NotImplementedError

    def risk(self, later: Totals, behind: PerExpert, facts: Facts) -> Callable[[Number], Number]:
        """q ↦ J(q)/q − cost: how much a query at chance q raises the potential. It is not negative."""
        raise NotImplementedError

    @property
    def options(self) -> int:
        """How many equally likely moves `every_unit` lists."""
        raise NotImplementedError

    def every_unit(self, facts: Facts) -> Float[Array, "options experts"]:
        raise NotImplementedError

    def best(self, totals: Float[Array, "playouts experts"]) -> Float[Array, " playouts"]:
        """The best expert's total, for each sum of the moves that `every_unit` lists."""
        return hard_maximum(totals, 1)

    # The whole game

    def stand_in(self, key: PRNGKeyArray) -> tuple[Float[Array, "experts rounds"], float]:
        """A binary table and a scale, whose totals under fair signs have about the covariance of this game's."""
        raise NotImplementedError

    def all_sizes(self) -> Sizes:
        def step(_: None, rounds: Array) -> tuple[None, Sizes]:
            return None, self.sizes(self.columns(rounds))

        return rules.scan_rounds(step, None, self.game)[1]

    def totals(self, chances: Float[Array, " rounds"], key: PRNGKeyArray, count: int) -> Totals:
        """Each expert's total over the whole game on each of `count` playouts."""

        def step(totals: Totals, rounds: Array) -> tuple[Totals, None]:
            draws = self.draws(key, rounds, rules.during(chances, rounds), count)
            return self.added(totals, self.facts(self.columns(rounds)), draws), None

        return rules.scan_rounds(step, jnp.zeros((self.game.count, count), self.game.dtype), self.game, count)[0]


def inverse(chances: Array) -> Array:
    """1/q, and 0 where q is 0."""
    return jnp.where(chances > 0, 1 / jnp.where(chances > 0, chances, 1), 0)


def words(key: PRNGKeyArray, rounds: Int[Array, " block"], count: int) -> UInt32[Array, "block count"]:
    """A word for each playout from two for its round, since a Threefry call each would cost more than the game.

    The first seed is uniform and the mixing is a bijection, so each playout is exactly a fair one.
    """
    seeds = coins.words(key, rounds)
    return coins.mixed(seeds[:, :1] + (seeds[:, 1:] | 1) * jnp.arange(count, dtype=jnp.uint32)[None])


def weights(
    key: PRNGKeyArray, rounds: Int[Array, " block"], chances: Float[Array, " block"], count: int
) -> Float[Array, "block playouts"]:
    """Each playout's weight on each of these rounds."""
    drawn = words(key, rounds, count)
    sizes = coins.signs_of(drawn, chances.dtype) * inverse(chances)[:, None]
    return jnp.where(coins.succeeds(drawn, chances[:, None]), sizes, 0)
