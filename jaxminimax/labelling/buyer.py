"""A game with bought labels that can stop at any row whose label is missing, or pass over it.

`forecast` and `label` both play through this one compiled program. Two would agree only to rounding, and
one adaptive choice that fell the other way would change every later query.
"""

import copy
import dataclasses
import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

import jaxminimax as jm
from jaxminimax.engine.delay import bind
from jaxminimax.engine.play import play_block, score
from jaxminimax.engine.protocol import Learner, first_state
from jaxminimax.forecasters.guarded import DEFAULT_SHARE
from jaxminimax.game.rules import Experts, as_game
from jaxminimax.tables import Table, kinds
from jaxminimax.tables.stamps import Terms

# An answer costs one block, which is played again.
BLOCK_SIZES = (*range(256, 15, -1), *range(257, 1025))
_SKIPPED = -1.0

_first_state = jax.jit(first_state)


class Wanted(NamedTuple):
    """A round that waits for its label, the 1/q rounds that it stands for, and what skipping it adds to the bound."""

    row: int
    weight: float
    price: float


class Bought(NamedTuple):
    """A finished game. `unanswered` are the rounds that were queried in vain, and `bound` includes their `price`."""

    record: jm.Record
    standings: jm.Standings
    bound: jm.Estimate
    unanswered: Int[np.ndarray, " unanswered"]
    price: float


def _label_efficient(experts: Experts, terms: Terms) -> jm.LabelEfficient:
    """The forecaster that buys on these terms, with its schedule found."""
    return jm.LabelEfficient(terms.cost, terms.budget).prepare(experts, key=jax.random.key(terms.seed))


def _experts(table: Table) -> Experts:
    """The game among the classes that the experts name, so that an answer with another class changes no query.

    On such a round we and every expert are wrong. It adds no regret, and is played as one without an answer.
    """
    if not kinds.has_classes(table):
        return as_game(table.experts).experts
    count = max(kinds.named_classes(table), 2)
    return jm.Game(kinds.with_classes(table.experts, count), jm.losses.ZeroOne(count))


def guarded_bound(bound: jm.Estimate) -> jm.Estimate:
    """What the guard's default slack makes of a bound."""
    return jm.Estimate(*((1 + DEFAULT_SHARE) * np.asarray(part) for part in bound))


def planned_rows(table: Table, terms: Terms) -> Int[np.ndarray, " labels"]:
    """The rounds that a budget buys, whatever their outcomes."""
    experts = _experts(table)
    return jm.rows_to_label(_label_efficient(experts, terms), experts, key=jax.random.key(terms.seed))


def unspent(table: Table, terms: Terms, labels: int) -> list[str]:
    """Sentences on why there are no labels, or fewer than the budget, and how to get more."""
    budget, disputed = terms.budget, int(np.count_nonzero(kinds.are_disputed(table)))
    if budget == 0 or (labels >= budget if budget is not None else labels):
        return []
    if labels == disputed:
        return [f"The experts disagree on {disputed:,} of the rounds, and no other label could help."]
    if terms.cost is not None:
        why = "No label is worth its price here" if not labels else "The price, or chance, left some budget unspent"
        return [f"{why}. For more labels, lower --cost, or give --budget alone."]
    assert budget is not None
    pick = f"To find the best expert, 'jaxminimax pick TABLE --budget {budget}' spends all of it."
    if not labels:
        return [f"A budget of {budget:,} buys no label here: so few hardly improve the worst case. Raise it.", pick]
    larger = math.ceil(budget * min(budget / labels, 2))
    return [
        f"{budget - labels:,} of the budget is unspent: rows are drawn at random, with room so that the last rounds "
        f"have their chance too. For about {min(round(larger * labels / budget), disputed):,} labels, "
        f"give --budget {larger}.",
        pick,
    ]


class Buyer:
    """`Guarded(LabelEfficient)` part of the way through a table."""

    def __init__(self, table: Table, terms: Terms, advice: jm.Adviser | None = None) -> None:
        self.terms, self.experts = terms, _experts(table)
        inner, key = _label_efficient(self.experts, terms), jax.random.key(terms.seed)
        bound = jm.regret_bound(inner, self.experts, key=key)
        self._bound, self._game = guarded_bound(bound), as_game(self.experts)
        self._learner = bind(jm.Guarded(inner, DEFAULT_SHARE * max(float(bound.mean), 0), advice), self._game)
        self._first = _first_state(self._learner, self._game, key)
        self._state, self._played = self._first, np.zeros(0)
        self._blocks: tuple[jm.Decision, ...] = ()
        # A last block of another size is a second program to compile.
        self._size = next((size for size in BLOCK_SIZES if len(table.ids) % size == 0), BLOCK_SIZES[0])

    def next_wanted(
        self, outcomes: Float[np.ndarray, " rounds"], skipped: Collection[int], show: Callable[[str], None]
    ) -> Wanted | None:
        """Play on to the first query that is neither answered nor skipped, or return None at the end of the game."""
        told = np.where(outcomes >= (self._game.loss.outcome_count or 0), _SKIPPED, outcomes)
        told[list(skipped)] = _SKIPPED
        seen = np.flatnonzero(~np.isnan(self._played))
        if (told[seen] != self._played[seen]).any():  # an answer was undone or corrected
            self._state, self._played, self._blocks = self._first, np.zeros(0), ()
        for first in range(len(self._played), len(told), self._size):
            show(f"Playing round {first + 1:,} of {len(told):,}")
            block = told[first : first + self._size]
            # No decision depends on its own or a later outcome, so all are right up to the first label that is missing.
            finite = np.nan_to_num(block).astype(self._game.dtype)
            state, decisions = _play_block(self._learner, self._game, self._state, np.int32(first), finite)
            decisions = jax.device_get(decisions)
            if (wanted := decisions.queried & np.isnan(block)).any():
                at = int(wanted.argmax())
                weight = 1 / float(decisions.query_probability[at])
                gap = _worst_gap(self._game, first + at, decisions.prediction[at])
                return Wanted(first + at, weight, weight * float(gap))
            self._state, self._blocks = state, (*self._blocks, decisions)
            self._played = np.append(self._played, np.where(decisions.queried, block, np.nan))
        return None

    def finish(self, table: Table, show: Callable[[str], None] = lambda _: None) -> Bought:
        """The whole game, in which every query without an answer is skipped. This buyer stays where it is."""
        blank, ahead = np.isnan(table.outcomes), copy.copy(self)
        ahead.next_wanted(table.outcomes, np.flatnonzero(blank), show)
        decisions = jax.tree.map(lambda *parts: np.concatenate(parts), *ahead._blocks)
        game, predictions = self._game, decisions.prediction
        if not game.is_binary:
            game = as_game(table.game)
            predictions = kinds.with_classes(predictions[None], len(table.class_names))[0]
        answered = jm.Decision(predictions, decisions.query_probability, decisions.queried & ~blank)
        record = score(game, answered, table.outcomes.astype(game.dtype))[0]
        standings, price = jm.standings(game, record, table.outcomes), 0.0
        if len(rows := np.flatnonzero(decisions.queried & blank)):
            # A row that is drawn with chance q stands for 1/q rows, and whoever skips it may skip all those too.
            weights = 1 / decisions.query_probability[rows].astype(float)
            gaps, distances = jax.device_get(_at_worst(self._game, rows, decisions.prediction[rows], standings.best))
            price, unseen = float(weights @ gaps), standings.unseen + weights @ distances
            running = standings.in_the_running | (standings.behind <= 2 * standings.stderr + unseen)
            standings = dataclasses.replace(standings, unseen=unseen, in_the_running=running)
        return Bought(record, standings, jm.Estimate(self._bound.mean + price, self._bound.stderr), rows, price)


@jax.jit
def _worst_gap(game: jm.Game, row: Int[Array, ""], prediction: Array) -> Float[Array, ""]:
    """The most that a round can add to the regret."""
    return game.loss.worst_regrets(prediction, game.table[:, row]).max()


@jax.jit
def _at_worst(game: jm.Game, rows: Array, predictions: Array, best: Array) -> tuple[Array, Array]:
    """Each row's worst gap, and the most that it can change each expert's loss against that of `best`."""
    gaps = jax.vmap(_worst_gap, (None, 0, 0))(game, rows, predictions)
    return gaps, jax.vmap(game.loss.distances, (1, None))(game.table[:, rows], best)


@jax.jit
def _play_block(learner: Learner, game: jm.Game, state: Any, first: Array, told: Array) -> tuple[Any, jm.Decision]:
    rounds = first + np.arange(len(told), dtype=np.int32)
    state, made = play_block(learner, game, state, rounds, told, (told != _SKIPPED).astype(told.dtype))
    return state, dataclasses.replace(made, weights=None)
