"""A played table, with its scores and those of the experts, their plain vote or mean, and rival forecasters."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

import jaxminimax as jm
from jaxminimax.advisers import weighting
from jaxminimax.engine.play import play_rounds
from jaxminimax.game import regret, rules
from jaxminimax.kernels import executables
from jaxminimax.kernels.executables import start
from jaxminimax.reports.mode import Mode
from jaxminimax.tables import Table, kinds
from jaxminimax.tables.panels import Panel
from jaxminimax.tables.stamps import Terms

Rows = Int[np.ndarray, " rows"]


class Score(NamedTuple):
    """A forecaster's totals.

    Attributes:
        loss: over the rounds whose outcomes are known.
        regret: that less the best expert's, if every outcome is known.
        certified_regret: its worst case over the outcomes that were not queried.
        labels: how many were queried.
        rounded_loss: under a 0-1 loss, the mistakes of its likeliest answer, with a tie shared. Otherwise `loss`.
        by_row: the terms of `loss`.
    """

    loss: float
    regret: float
    certified_regret: float
    labels: int
    rounded_loss: float
    by_row: Float[np.ndarray, " rows"]


class Results(NamedTuple):
    """Our decisions in NumPy arrays, the `rows` that regret is over, and everyone's totals."""

    decisions: jm.Decision
    rows: Rows
    ours: Score
    plain: Score
    median: Score | None
    best: Score
    experts: Float[np.ndarray, " experts"]
    rounded_experts: Float[np.ndarray, " experts"]
    baselines: dict[str, Score]


@dataclass(frozen=True)
class Played:
    """A game's settings, guarantees and results.

    Attributes:
        forecaster: its name.
        value: bounds on the game's value, which are equal where it is known. A live game has none.
        bound: on our regret. It includes `overshoot` and `unanswered_price`.
        hidden: whether blank rounds are part of the game, so that its regret is unknown. Otherwise they are left out.
        hedge_bound: Hedge's, if that is smaller than the unguarded forecaster's.
        outside: how many outcomes lie outside `span`, the range for which the bound was made.
        overshoot: the sum that those add to the bound.
        standings: only if labels are bought.
        unanswered: the queries without an answer.
        unanswered_price: the sum that those add to the bound.
        finished: whether a person skipped all of those.
        settled: in a live or dated game, which forecasts are final.
        sequence: with switches, the score of the best sequence of experts, which regret is then measured against.
        dated: the game, if it was played by issue days.
        panel: the dates that gave the rows their order.
        order: the file's row for each of the table's, if they may differ.
        radii: how far each forecast's interval reaches on either side, or NaN.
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
    sequence: Score | None = None
    dated: jm.Game | None = None
    panel: Panel | None = None
    order: Rows | None = None
    radii: Float[np.ndarray, " rounds"] | None = None


class Comparison:
    """The experts, their plain vote or mean, and rival forecasters, which get under way while our own game is played.

    Regret is over the table's `rows`. The rivals play `game`, if no outcome is blank. All scores are in float64.
    """

    def __init__(self, table: Table, game: jm.Game, rows: Rows, rivals: Mapping[str, Any], key: Any) -> None:
        self._table, self._rows = table, rows
        self._rivals = {
            name: start(decide, rival, game, table.outcomes, key, cheap=True)
            for name, rival in ({} if np.isnan(table.outcomes).any() else rivals).items()
        }
        with jax.enable_x64(True):
            self._game = rules.padded(part_of(game_of(table), rows))
            self._outcomes = rules.lengthened(table.outcomes[rows], self._game.rounds)
            self._experts = start(_experts, self._game, self._outcomes, cheap=True)
        self._plain = start(lambda: self.score(self._experts.result()[1][: len(rows)]), cheap=True)

    def score(self, predictions: np.ndarray, queried: np.ndarray | None = None) -> Score:
        """Score predictions for `rows`."""
        queried = np.ones(len(predictions), bool) if queried is None else queried
        with jax.enable_x64(True):
            padded = (rules.lengthened(each, self._game.rounds) for each in (predictions.astype(float), queried))
            by_row, regrets = jax.device_get(_totals(self._game, self._outcomes, *padded))
        loss, rounded = np.sum(by_row, axis=1)
        # To follow an expert in float32 is to differ from it by rounding, which is no regret.
        rounding = np.finfo(predictions.dtype).eps * (loss + len(queried) * bool(self._game.loss.outcome_count))
        true, certified = np.where(abs(regrets) < rounding, 0, regrets).tolist()
        return Score(float(loss), true, certified, int(queried.sum()), float(rounded), by_row[0][: len(queried)])

    def beside(self, ours: jm.Decision) -> Results:
        """Score our decisions, of which there is one for each of the table's rows."""
        plain, ((experts, rounded), means), rows = self._plain.result(), self._experts.result(), self._rows
        made = {name: rival.result() for name, rival in self._rivals.items()}
        rivals = {
            name: start(self.score, own.prediction[rows], own.queried[rows], cheap=True) for name, own in made.items()
        }
        own = start(self.score, ours.prediction[rows], ours.queried[rows], cheap=True).result()
        if not (np.isfinite(ours.prediction).all() and np.isfinite(own.loss)):
            raise ValueError("the losses are too large to sum: give the table in larger units.")
        leader, median = experts.argmin(), None
        best = Score(experts[leader], 0, 0, len(rows), rounded[leader], np.zeros(0))
        if not self._table.class_names:
            table = self._table.experts[:, rows]
            reals = np.nanmedian(table, axis=0), np.where(np.isnan(table[leader]), means[: len(rows)], table[leader])
            median, best = (start(self.score, each, cheap=True).result() for each in reals)
        baselines = {name: rival.result() for name, rival in rivals.items()}
        return Results(ours, rows, own, plain, median, best, experts, rounded, baselines)


def rivals_for(table: Table) -> dict[str, jm.Forecaster]:
    """List the forecasters to show beside ours."""
    adaptive = jm.baselines.AdaHedge() if kinds.counts_mistakes(table) else jm.baselines.MLpol()
    leader = jm.baselines.FollowTheLeader()
    return {"Hedge": jm.baselines.Hedge(), type(adaptive).__name__: adaptive, "Follow the leader": leader}


def _rounded(game: jm.Game, prediction: Array) -> Array:
    """Under a 0-1 loss, put all of a prediction on its likeliest class."""
    is_chance = weighting.counts_mistakes(game.loss) and jnp.issubdtype(prediction.dtype, jnp.floating)
    return weighting.rounded(prediction) if is_chance else prediction


@executables.jit
def _experts(game: jm.Game, outcomes: Array) -> tuple[Any, Any]:
    """Sum each expert's loss, as it is and rounded, and take the mean or vote of those who are awake."""

    def losses(column: Array, outcome: Array) -> list[Array]:
        columns = column, jax.vmap(_rounded, (None, 0))(game, column)
        return [jnp.where(jnp.isnan(outcome), 0, game.loss.of_experts(own, jnp.nan_to_num(outcome))) for own in columns]

    def plain(column: Array, awake: Bool[Array, " experts"]) -> Array:
        return _rounded(game, game.loss.mix(column, (awake | ~awake.any()).astype(game.dtype)))

    means = rules.scan_rounds(lambda _, rounds: (None, jax.vmap(plain)(*rules.columns(game, rounds))), None, game)[1]
    return regret.total(game, losses, outcomes), means


@executables.jit
def _totals(game: jm.Game, outcomes: Array, predictions: Array, queried: Array) -> tuple[list[Array], Array]:
    """Give a forecaster's loss on each known round, as it is and rounded, with its regret and certified regret."""
    known = ~jnp.isnan(outcomes) & rules.is_real(game, jnp.arange(game.rounds, dtype=jnp.int32))
    finite = jnp.nan_to_num(outcomes)
    both = predictions, jax.vmap(_rounded, (None, 0))(game, predictions)
    losses = [jnp.where(known, jax.vmap(game.loss)(each, finite), 0) for each in both]
    return losses, regret.regrets(game, predictions, finite, queried)


def precision_for(table: Table) -> AbstractContextManager[Any]:
    """Play in float64 where float32 could spoil the numbers: real ones, and chances near 0 or 1 under log loss."""
    spoiled = table.loss == "log" and jm.losses.Log().spoiled_by_float32(table.experts)
    return jax.enable_x64(bool(jax.enable_x64.value or not table.class_names or spoiled))


def decide(forecaster: jm.Forecaster, game: jm.Game, outcomes: np.ndarray, key: Any, full: bool = False) -> jm.Decision:
    """Play a game in its own unit, and give the predictions in the table's."""
    own, unit = rules.in_own_unit(game)

    def play(game: jm.Game, named: np.ndarray) -> jm.Decision:
        return play_rounds(forecaster, game, outcomes / unit, key, None if named.all() else named, full=full)

    made = among_named_classes(play, own, outcomes)
    return replace(made, prediction=np.asarray(made.prediction) * unit)


def among_named_classes(play: Callable[..., jm.Decision], game: jm.Game, outcomes: np.ndarray) -> jm.Decision:
    """Call `play(game, named)` without the classes that only outcomes name, lest they change earlier forecasts.

    `named` flags the other rounds. Under 0-1 loss everyone is wrong on the rest, so they add no regret.
    """
    count, table = game.loss.outcome_count, np.asarray(game.experts)
    if not isinstance(game.loss, jm.losses.ZeroOne) or (named := max(kinds.count_named(table), 2)) == count:
        return play(game, np.ones(len(outcomes), bool))
    narrow = game._replace(experts=jax.device_put(kinds.with_classes(table, named)), loss=jm.losses.ZeroOne(named))
    made = play(narrow, ~(outcomes >= named))
    own = jax.tree.map(lambda each: np.pad(each, [(0, 0), (0, count - named)]), (made.prediction, made.probabilities))
    return replace(made, prediction=own[0], probabilities=own[1])


def game_of(table: Table, delay: int = 0) -> jm.Game:
    """Check the table's game, and put it on the device in the current precision."""
    return rules.as_game(replace(table).game)._replace(delay=delay)  # a table remembers its first game


def part_of(game: jm.Game, rows: Rows) -> jm.Game:
    """Keep some of a game's rounds, in the order given."""
    whole = np.array_equal(rows, np.arange(game.rounds))
    return game if whole else game._replace(experts=jax.device_put(np.asarray(game.experts)[:, rows]))


def shortest(value: object) -> float:
    """Widen a float32 without inventing digits."""
    return float(str(np.asarray(value)))
