"""A played table, with all that a report says of it."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float

import jaxminimax as jm
from jaxminimax.engine.play import all_decisions
from jaxminimax.game import padding, rules
from jaxminimax.labelling.stamps import Terms
from jaxminimax.reports import scores
from jaxminimax.reports.mode import Mode
from jaxminimax.reports.programs import Start
from jaxminimax.reports.scores import Score, Scorer
from jaxminimax.tables import Table


@dataclass(frozen=True)
class Results:
    """Our decisions in NumPy arrays, and the totals of everyone over the rounds whose outcomes are known."""

    decisions: jm.Decision
    ours: Score
    plain: Score
    experts: Float[np.ndarray, " experts"]
    baselines: dict[str, Score] = field(default_factory=dict)


@dataclass(frozen=True)
class Played:
    """What was played, what was promised, and what happened.

    Attributes:
        forecaster: its name.
        value: bounds on the game's value, which are equal where it is known. A live game has none.
        bound: on our regret. It includes `overshoot` and `unanswered_price`.
        hidden: whether blank rounds are part of the game, so that its regret is unknown. Otherwise they are left out.
        hedge_bound: Hedge's, if that is smaller than the unguarded forecaster's.
        outside: how many outcomes lie outside `span`, the range for which the bound was made.
        overshoot: what those add to the bound.
        standings: only if labels are bought.
        unanswered: the queries without an answer.
        unanswered_price: what those add to the bound.
        finished: whether a person skipped all of those.
        settled: in a live game, which forecasts are final.
        sequence_loss: with switches, the loss of the best sequence of experts, which regret is then measured against.
    """

    table: Table
    terms: Terms
    mode: Mode
    forecaster: str
    results: Results
    value: tuple[jm.Estimate, jm.Estimate] | None = None
    bound: jm.Estimate | None = None
    hidden: bool = False
    hedge_bound: float | None = None
    span: tuple[float, float] | None = None
    outside: int = 0
    overshoot: float = 0.0
    standings: jm.Standings | None = None
    unanswered: Sequence[int] = ()
    unanswered_price: float = 0.0
    finished: bool = True
    settled: Bool[np.ndarray, " rounds"] | None = None
    sequence_loss: float | None = None


@jax.jit
def decisions_of(forecasters: Sequence[jm.Forecaster], game: jm.Game, outcomes: Any, key: Any) -> list[jm.Decision]:
    """Each forecaster's decisions, by one program."""
    return [all_decisions(forecaster, game, outcomes, key) for forecaster in forecasters]


def long_enough(forecasters: Sequence[Any], game: jm.Game, outcomes: np.ndarray) -> tuple[jm.Game, Any]:
    """The game and its outcomes, padded as `play` would, so that a table which grows seldom compiles again."""
    long = padding.padded(game) if all(forecaster._pads() for forecaster in forecasters) else game
    return long, padding.lengthened(outcomes.astype(game.dtype), long.rounds)


class Field:
    """The experts, their plain mean or vote, and any rivals, which get under way while our own game is played."""

    def __init__(self, start: Start, table: Table, game: jm.Game, rivals: Mapping[str, Any], key: Any) -> None:
        start = functools.partial(start, cheap=True)
        self._start, self._scorer = start, Scorer(game, table.outcomes)
        self._names = [] if np.isnan(table.outcomes).any() else list(rivals)
        forecasters = [rivals[name] for name in self._names]
        if forecasters:
            self._rivals = start(decisions_of, forecasters, *long_enough(forecasters, game, table.outcomes), key)
        self._plain, self._experts = start(scores.plain, self._scorer.game), start(*self._scorer.call())

    def beside(self, ours: jm.Decision) -> Results:
        """The results, given our decisions."""
        scorer, experts = self._scorer, self._experts.result()[0]
        ours = jax.tree.map(lambda values: np.asarray(values)[: scorer.rounds], ours)
        plain = jm.Decision(self._plain.result(), queried=np.ones(scorer.rounds, bool))
        everyone = [ours, plain, *(self._rivals.result() if self._names else ())]
        own, vote, *rest = (scorer.score(each, self._start(*scorer.call(each)).result()) for each in everyone)
        if not (np.isfinite(ours.prediction).all() and np.isfinite(own.loss)):
            raise ValueError(f"the losses are too large for {experts.dtype}: give the table in larger units.")
        return Results(ours, own, vote, experts, dict(zip(self._names, rest, strict=True)))


def game_of(table: Table, delay: int = 0) -> jm.Game:
    """The table's game, checked and on the device."""
    return rules.as_game(table.game)._replace(delay=delay)


def part_of(game: jm.Game, rounds: np.ndarray) -> jm.Game:
    """The game on some of its rounds, in their order."""
    return game._replace(experts=jax.device_put(np.asarray(game.experts)[:, rounds]))
