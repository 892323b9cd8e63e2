"""A played table, with all that a report says of it."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

import jaxminimax as jm
from jaxminimax.advisers import weighting
from jaxminimax.engine.delay import bind
from jaxminimax.engine.play import decisions
from jaxminimax.engine.protocol import Decision
from jaxminimax.game import rules
from jaxminimax.game.regret import total
from jaxminimax.game.rules import Game
from jaxminimax.reports.mode import Mode
from jaxminimax.reports.programs import Start
from jaxminimax.tables import Table
from jaxminimax.tables.stamps import Terms


class Score(NamedTuple):
    """`loss` and `regret` are over the known rounds, and `certified_regret` counts each unqueried one at its worst."""

    loss: float
    regret: float
    certified_regret: float
    labels: int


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
    return [decisions(bind(forecaster, game), game, outcomes, key) for forecaster in forecasters]


def long_enough(forecasters: Sequence[Any], game: jm.Game, outcomes: np.ndarray) -> tuple[jm.Game, Any]:
    """The game and its outcomes, padded as `play` would, so that a table which grows seldom compiles again."""
    long = rules.padded(game) if all(bind(forecaster, game)._pads for forecaster in forecasters) else game
    return long, rules.lengthened(outcomes.astype(game.dtype), long.rounds)


class Field:
    """The experts, their plain mean or vote, and any rivals, which get under way while our own game is played."""

    def __init__(self, start: Start, table: Table, game: jm.Game, rivals: Mapping[str, Any], key: Any) -> None:
        start = functools.partial(start, cheap=True)
        self._start, self._scorer = start, Scorer(game, table.outcomes)
        self._names = [] if np.isnan(table.outcomes).any() else list(rivals)
        forecasters = [rivals[name] for name in self._names]
        if forecasters:
            self._rivals = start(decisions_of, forecasters, *long_enough(forecasters, game, table.outcomes), key)
        self._plain, self._experts = start(plain, self._scorer.game), start(*self._scorer.call())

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


class Scorer:
    """Scores decisions on one table, all by one program."""

    def __init__(self, game: Game, outcomes: Float[np.ndarray, " rounds"]) -> None:
        self.game, self.rounds = rules.padded(game._replace(delay=0)), game.rounds
        known = ~np.isnan(outcomes)
        self._outcomes = self._long(np.where(known, outcomes, 0).astype(game.dtype)), self._long(known)

    def _long(self, values: np.ndarray) -> Array:
        return rules.lengthened(values[: self.rounds], self.game.rounds)

    def call(self, decisions: Decision | None = None) -> tuple:
        """The program and its arguments. It gives the experts' totals first, and those need no decisions."""
        if decisions is None:
            blank = np.zeros((self.rounds, *self.game.loss.shape), self.game.dtype)
            decisions = Decision(blank, queried=np.zeros(self.rounds, bool))
        return _totals, self.game, self._long(decisions.prediction), self._long(decisions.queried), *self._outcomes

    def score(self, decisions: Decision, totals: np.ndarray) -> Score:
        """What that call's result comes to."""
        _, own, regrets, worst = totals
        labels = int(decisions.queried[: self.rounds].sum())
        rounding = np.finfo(own.dtype).eps * own[0]
        regret, certified = (0.0 if abs(each.max()) < rounding else each.max() for each in (regrets, worst))
        return Score(shortest(own[0]), shortest(regret), shortest(certified), labels)


def shortest(value: object) -> float:
    """A float32 without the digits that widening would invent."""
    return float(str(np.asarray(value)))


@jax.jit
def _totals(game: Game, *per_round: Array) -> Float[Array, "4 experts"]:
    def terms(column: Array, prediction: Array, queried: Array, outcome: Array, known: Array) -> Array:
        loss = game.loss
        theirs, regrets = loss.of_experts(column, outcome), loss.regrets(prediction, column, outcome)
        true = jnp.where(known, jnp.stack([theirs, jnp.full_like(theirs, loss(prediction, outcome)), regrets]), 0)
        return jnp.concatenate([true, jnp.where(queried, regrets, loss.worst_regrets(prediction, column))[None]])

    return total(game, terms, *per_round)


@jax.jit
def plain(game: Game) -> Float[Array, "rounds *classes"]:
    """The mean of the experts who are awake, or under a 0-1 loss their vote, in which a tie is shared."""

    def combined(column: Array, awake: Bool[Array, " experts"]) -> Array:
        mean = game.loss.mix(column, (awake | ~awake.any()).astype(game.dtype))
        return weighting.rounded(mean) if weighting.counts_mistakes(game.loss) else mean

    return rules.scan_rounds(lambda _, rounds: (None, jax.vmap(combined)(*rules.columns(game, rounds))), None, game)[1]


def tied_for_least(totals: Float[np.ndarray, " experts"], rounds: int, *, chances: bool) -> list[int]:
    """The experts whose totals are the least, but for rounding."""
    least, eps = float(totals.min()), float(np.finfo(totals.dtype).eps)
    return np.flatnonzero(totals <= least + 2 * eps * (abs(least) + (rounds**0.5 if chances else 0))).tolist()
