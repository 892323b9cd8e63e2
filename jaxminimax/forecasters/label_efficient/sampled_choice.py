"""Which rounds are queried, and at what chance. Where the chance adapts, playouts of its own choose it."""

from dataclasses import dataclass
from typing import NamedTuple, cast

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int, UInt32

from jaxminimax.advisers.leader import Tally
from jaxminimax.forecasters.label_efficient.playouts import BinaryPlayouts, Facts, PerRound, RoundDraws, inverse
from jaxminimax.forecasters.label_efficient.schedule import Budget
from jaxminimax.kernels import Index, Rounds, coins
from jaxminimax.kernels.blocks import least_of_convex, scan_events
from jaxminimax.kernels.sweeps import Totals
from jaxminimax.losses.loss import Number

# The adaptive chance is q̄ times one of these.
FRACTIONS = 0.5 ** np.arange(6)


class Drawn(NamedTuple):
    """All that is known of a round before any label: q̄, the query's coin, and the draws of each set of playouts."""

    facts: Facts
    reach: PerRound
    scheduled: PerRound
    coin: UInt32[Array, "*block"]
    predicting: RoundDraws
    choosing: RoundDraws | None

    def chance(self, halvings: Int[Array, "*block"] | int) -> PerRound:
        """q̄, halved so many times."""
        return self.scheduled * jnp.asarray(FRACTIONS, self.scheduled.dtype)[halvings]


def is_trusted(count: int, cost: Number, scheduled: Number, reach: Number) -> Bool[Array, ""]:
    """Playouts miss near-ties rarer than 1/M, so q adapts only where a miss would cost less than the label."""
    return (count * cost * scheduled >= reach) & (scheduled > 0)


class Purchases(NamedTuple):
    """The position that the labels so far give, their number, and how often the last round halved q̄."""

    position: Tally
    labels: Index
    halvings: Index


@dataclass(frozen=True)
class SampledChoice:
    """The rule for queries in one game."""

    kind: BinaryPlayouts
    cost: Number
    budget: Budget

    def offered(self, chance: PerRound, labels: Int[Array, "*block"]) -> PerRound:
        """The true chance of a query after that many labels, which is 0 once the budget is spent."""
        if self.budget is None:
            return chance
        spent = labels >= self.budget if isinstance(self.budget, int) else labels.astype(chance.dtype) >= self.budget
        return jnp.where(spent, 0, chance)

    def halvings(self, later: Totals, past: Purchases, drawn: Drawn) -> Index:
        """Count how often to halve q̄ for the least J(q) = q · (cost + risk(q)), which is convex in q."""
        later, past, drawn, cost = lax.stop_gradient((later, past, drawn, self.cost))
        fractions = jnp.asarray(FRACTIONS, later.dtype)
        risk = self.kind.risk(later, past.position.behind, drawn.facts)

        def objective(halvings: Array) -> Number:
            return fractions[halvings] * (cost + risk(drawn.chance(halvings)))

        trusted = is_trusted(later.shape[1], cost, drawn.scheduled, drawn.reach)
        return least_of_convex(objective, fractions * cost, past.halvings, trusted, later.size)

    def learn(
        self, past: Purchases, drawn: Drawn, outcome: Number, weight: Number, queried: Array, halvings: Array
    ) -> Purchases:
        """The purchases after a round whose label has this weight: 1/q, or 0 if it was not bought."""
        position = past.position.after(self.kind.charges(drawn.facts, outcome, weight))
        return Purchases(position, past.labels + queried.astype(jnp.int32), halvings)

    def adapt(
        self, totals: Totals, past: Purchases, block: Drawn, outcomes: PerRound, weights: PerRound
    ) -> tuple[Totals, Purchases, Rounds]:
        """The totals and the purchases after a block, and each round's halvings. None of them has a gradient."""

        def decide(later: Totals, past: Purchases, now: tuple[Drawn, Number, Number]) -> tuple[Array, Bool[Array, ""]]:
            halvings = self.halvings(later, past, now[0])
            return halvings, coins.succeeds(now[0].coin, self.offered(now[0].chance(halvings), past.labels))

        def learn(past: Purchases, now: tuple[Drawn, Number, Number], halvings: Array, queried: Array) -> Purchases:
            weight = jnp.where(queried, now[2] * inverse(now[0].chance(halvings)), 0)
            return self.learn(past, now[0], now[1], weight, queried, halvings)

        def move(now: tuple[Drawn, Number, Number]) -> Totals:
            return self.kind.move(now[0].facts, cast(RoundDraws, now[0].choosing))

        return scan_events(move, decide, learn, totals, past, (block, outcomes, weights))
