"""A game with bought labels that can stop at any row whose label is missing, or pass over it.

`forecast` and `label` both play through this one compiled program. Two would agree only to rounding, and
one adaptive choice that fell the other way would change every later query.
"""

import copy
import dataclasses
import math
from collections.abc import Callable, Collection
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

import jaxminimax as jm
from jaxminimax.engine.delay import bind
from jaxminimax.engine.play import play_block, score
from jaxminimax.engine.protocol import first_state, rows_at
from jaxminimax.forecasters.guarded import DEFAULT_SHARE
from jaxminimax.game.rules import as_game, in_own_unit
from jaxminimax.kernels import coins
from jaxminimax.tables import Table, kinds
from jaxminimax.tables.stamps import Terms

# An answer costs one block, which is played again.
BLOCK_SIZES = (*range(256, 15, -1), *range(257, 1025))


class Wanted(NamedTuple):
    """A round that waits for its label, the 1/q rounds that it stands for, and what skipping it adds to the bound."""

    row: int
    weight: float
    price: float


class Bought(NamedTuple):
    """A finished game. `unanswered` are the rounds that were queried in vain, and `bound` includes their `price`."""

    decisions: jm.Decision
    standings: jm.Standings
    bound: jm.Estimate
    unanswered: Int[np.ndarray, " unanswered"]
    price: float


class Setup(NamedTuple):
    """The forecaster with its schedule found, its game and key, and the game's units of outcome and of loss."""

    forecaster: jm.LabelEfficient
    game: jm.Game
    key: Array
    unit: float
    worth: float


def _set_up(table: Table, terms: Terms) -> Setup:
    """Make a game that no answer can change, so that none changes the schedule.

    Classes that no expert names count as one. Under 0-1 loss we and every expert are wrong on those, which adds no
    regret, so they are left out and played as no answer.
    """
    mistakes, experts, names = kinds.counts_mistakes(table), table.experts, table.class_names
    if kinds.has_classes(table):
        names = ("",) * max(kinds.named_classes(table) + (not mistakes), 2)
    experts = kinds.with_classes(experts, len(names)) if names else experts
    experts = experts.astype(np.float32) if mistakes and experts.dtype.kind == "f" else experts
    game, unit = in_own_unit(as_game(dataclasses.replace(table, experts=experts, class_names=names).game))
    worth, key = unit**2 if table.loss == "square" else unit, coins.seeded(terms.seed)
    forecaster = jm.LabelEfficient(terms.cost and terms.cost / worth, terms.budget)
    return Setup(forecaster.prepare(game, key), game, key, unit, worth)


def guarded_bound(bound: jm.Estimate) -> jm.Estimate:
    """Add the guard's default slack to a bound."""
    return jm.Estimate(*((1 + DEFAULT_SHARE) * np.asarray(part) for part in bound))


def planned_rows(table: Table, terms: Terms) -> Int[np.ndarray, " labels"]:
    """List the rounds that a budget buys, whatever their outcomes."""
    forecaster, game, key, *_ = _set_up(table, terms)
    return jm.rows_to_label(forecaster, game, key=key)


def unspent(table: Table, terms: Terms, labels: int) -> list[str]:
    """Say why there are no labels, or fewer than the budget, and how to get more."""
    budget, disputed = terms.budget, int(np.count_nonzero(kinds.are_disputed(table)))
    if budget == 0 or (labels >= budget if budget is not None else labels):
        return []
    if labels == disputed:
        return [f"The experts disagree on {disputed:,} of the rounds, and no other label could help."]
    if terms.cost is not None:
        why = "No label is worth its price here" if not labels else "The price, or chance, left some budget unspent"
        return [f"{why}. For more labels, lower --cost, or give --budget alone."]
    assert budget is not None
    pick = [f"To find the best expert, 'jaxminimax pick TABLE --budget {budget}' spends all of it."]
    pick = pick if table.classes else []
    if not labels:
        return [f"A budget of {budget:,} buys no label here: so few hardly improve the worst case. Raise it.", *pick]
    larger = math.ceil(budget * min(budget / labels, 2))
    return [
        f"{budget - labels:,} of the budget is unspent: rows are drawn at random, with room so that the last rounds "
        f"have their chance too. For about {min(round(larger * labels / budget), disputed):,} labels, "
        f"give --budget {larger}.",
        *pick,
    ]


class Buyer:
    """`Guarded(LabelEfficient)` part of the way through a table. It keeps the blocks that wait for no label."""

    def __init__(self, table: Table, terms: Terms, advice: jm.Adviser | None = None) -> None:
        inner, self._game, key, self._unit, self._worth = _set_up(table, terms)
        self.terms, self._has_rest = terms, kinds.has_classes(table) and not kinds.counts_mistakes(table)
        self._bound = jm.regret_bound(inner, self._game, key=key)
        self._learner = bind(jm.Guarded(inner, DEFAULT_SHARE * max(float(self._bound.mean), 0), advice), self._game)
        self._first = self._state = _first_state(self._learner, self._game, key)
        self._blocks: tuple[jm.Decision, ...] = ()
        # The rounds of those blocks that were queried, and the outcomes that they had.
        self._used, self._outcomes = np.zeros(0, int), table.outcomes
        # A last block of another size is a second program to compile.
        self._size = next((size for size in BLOCK_SIZES if len(table.ids) % size == 0), BLOCK_SIZES[0])

    def next_wanted(
        self, outcomes: Float[np.ndarray, " rounds"], skipped: Collection[int], show: Callable[[str], None]
    ) -> Wanted | None:
        """Play on to the first query that is neither answered nor skipped, or return None at the end of the game."""
        game, used, is_open = self._game, self._used, np.isnan(outcomes)
        is_open[list(skipped)] = False
        if is_open[used].any() or not np.array_equal(outcomes[used], self._outcomes[used], equal_nan=True):
            self._state, self._blocks, self._used = self._first, (), used[:0]  # an answer was undone or corrected
        own = np.minimum(outcomes, game.loss.shape[0] - 1) if self._has_rest else outcomes / self._unit
        self._outcomes, known = outcomes, np.stack([np.nan_to_num(own), game.loss.are_outcomes(own)])
        for first in range(self._size * len(self._blocks), game.rounds, self._size):
            show(f"Playing round {first + 1:,} of {game.rounds:,}")
            rounds = np.arange(first, min(first + self._size, game.rounds), dtype=np.int32)
            # No decision depends on its own or a later outcome, so all are right up to the first label that is missing.
            state, made = _play_block(self._learner, game, self._state, rounds, *known[:, rounds].astype(game.dtype))
            made = dataclasses.replace(jax.device_get(made), weights=None)
            if (wanted := made.queried & is_open[rounds]).any():
                at = int(wanted.argmax())
                weight, gap = 1 / float(made.query_probability[at]), _at_worst(game, first + at, made.prediction[at], 0)
                return Wanted(first + at, weight, weight * self._worth * float(gap[0]))
            self._state, self._blocks = state, (*self._blocks, made)
            self._used = np.append(self._used, rounds[made.queried])
        return None

    def finish(self, table: Table, show: Callable[[str], None] = lambda _: None) -> Bought:
        """Play the whole game, in which every query without an answer is skipped. This buyer stays where it is."""
        blank, ahead = np.isnan(table.outcomes), copy.copy(self)
        ahead.next_wanted(table.outcomes, np.flatnonzero(blank), show)
        made = jax.tree.map(lambda *parts: np.concatenate(parts), *ahead._blocks)
        game = self._game if self._game.is_binary else as_game(dataclasses.replace(table).game)
        answered = jax.tree.map(lambda part: kinds.with_classes(part[None], len(table.class_names))[0], made)
        answered = dataclasses.replace(
            answered, prediction=self._unit * answered.prediction, queried=made.queried & ~blank
        )
        standings = jm.standings(game, score(game, answered, table.outcomes.astype(game.dtype))[0], table.outcomes)
        # A row that is drawn with chance q stands for 1/q rows, and whoever skips it may skip all those too.
        rows, price, unseen = np.flatnonzero(made.queried & blank), 0.0, np.asarray(standings.unseen)
        for row in rows.tolist():
            gap, distances = jax.device_get(_at_worst(self._game, row, made.prediction[row], int(standings.best)))
            weight = self._worth / made.query_probability[row]
            price, unseen = price + weight * gap, unseen + weight * distances
        running = standings.in_the_running | (standings.behind <= 2 * standings.stderr + unseen)
        standings = dataclasses.replace(standings, unseen=jnp.asarray(unseen), in_the_running=running)
        mean, stderr = self._worth * np.array(guarded_bound(self._bound))
        return Bought(answered, standings, jm.Estimate(mean + price, stderr), rows, float(price))


_first_state, _play_block = jax.jit(first_state), jax.jit(play_block)


@jax.jit
def _at_worst(game: jm.Game, row: int, prediction: Array, best: int) -> tuple[Array, Array]:
    """Return the most that a round can add to the regret, and to each expert's loss against that of `best`."""
    column = rows_at(game, jnp.int32(row)).predictions
    return game.loss.worst_regrets(prediction, column).max(), game.loss.distances(column, jnp.int32(best))
