"""A played table, with its scores and those of the experts, their plain vote or mean, and rival forecasters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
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
from jaxminimax.tables import Table
from jaxminimax.tables.stamps import Terms

Rows = Int[np.ndarray, " rows"]


class Score(NamedTuple):
    """A forecaster's totals: `loss` over the known rounds, and `certified_regret` with unseen ones at their worst."""

    loss: float
    regret: float
    certified_regret: float
    labels: int


class Results(NamedTuple):
    """Our decisions in NumPy arrays, the `rows` that regret is over in the order played, and everyone's totals."""

    decisions: jm.Decision
    rows: Rows
    ours: Score
    plain: Score
    experts: Float[np.ndarray, " experts"]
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


class Comparison:
    """The experts, their plain vote or mean, and rival forecasters, which get under way while our own game is played.

    Regret is over the table's `rows`. The rivals play only if no outcome is blank.
    """

    def __init__(self, table: Table, game: jm.Game, rows: Rows, rivals: Mapping[str, Any], key: Any) -> None:
        self._rows, game, outcomes = rows, part_of(game, rows), table.outcomes[rows].astype(game.dtype)
        self._game = rules.padded(game._replace(delay=0))
        self._outcomes = rules.lengthened(outcomes, self._game.rounds)
        self._rivals = {
            name: start(play_rounds, rival, game, outcomes, key, cheap=True)
            for name, rival in ({} if np.isnan(table.outcomes).any() else rivals).items()
        }
        self._experts = start(_experts, self._game, self._outcomes, cheap=True)
        self._plain = start(lambda: self._score(self._experts.result()[1], np.ones(len(rows), bool)), cheap=True)

    def _score(self, predictions: np.ndarray, queried: np.ndarray) -> Score:
        padded = (rules.lengthened(each, self._game.rounds) for each in (predictions, queried))
        loss, regrets = jax.device_get(_totals(self._game, self._outcomes, *padded))
        regrets = np.where(abs(regrets) < np.finfo(loss.dtype).eps * loss, 0, regrets)
        return Score(shortest(loss), shortest(regrets[0]), shortest(regrets[1]), int(queried.sum()))

    def beside(self, ours: jm.Decision) -> Results:
        """Score our decisions, of which there is one for each of the table's rows."""
        plain, experts = self._plain.result(), self._experts.result()[0]
        own = start(self._score, ours.prediction[self._rows], ours.queried[self._rows], cheap=True)
        rivals = {
            name: start(self._score, rival.result().prediction, rival.result().queried, cheap=True)
            for name, rival in self._rivals.items()
        }
        if not (np.isfinite(ours.prediction).all() and np.isfinite(own.result().loss)):
            raise ValueError(f"the losses are too large for {experts.dtype}: give the table in larger units.")
        return Results(ours, self._rows, own.result(), plain, experts, {k: v.result() for k, v in rivals.items()})


@executables.jit
def _experts(game: jm.Game, outcomes: Array) -> tuple[Any, Any]:
    """Sum each expert's loss, and take the mean of those who are awake, or under a 0-1 loss their vote."""

    def losses(column: Array, outcome: Array) -> Array:
        return jnp.where(jnp.isnan(outcome), 0, game.loss.of_experts(column, jnp.nan_to_num(outcome)))

    def plain(column: Array, awake: Bool[Array, " experts"]) -> Array:
        mean = game.loss.mix(column, (awake | ~awake.any()).astype(game.dtype))
        return weighting.rounded(mean) if weighting.counts_mistakes(game.loss) else mean

    means = rules.scan_rounds(lambda _, rounds: (None, jax.vmap(plain)(*rules.columns(game, rounds))), None, game)[1]
    return regret.total(game, losses, outcomes), means


@executables.jit
def _totals(game: jm.Game, outcomes: Array, predictions: Array, queried: Array) -> tuple[Array, Array]:
    """Sum a forecaster's loss on the known rounds, beside its regret and its certified regret."""
    known, finite = ~jnp.isnan(outcomes) & rules.is_real(game, jnp.arange(game.rounds)), jnp.nan_to_num(outcomes)
    loss = jnp.where(known, jax.vmap(game.loss)(predictions, finite), 0).sum()
    return loss, regret.regrets(game, predictions, finite, queried)


def game_of(table: Table, delay: int = 0) -> jm.Game:
    """Check the table's game, and put it on the device."""
    return rules.as_game(table.game)._replace(delay=delay)


def part_of(game: jm.Game, rows: Rows) -> jm.Game:
    """Keep some of a game's rounds, in the order given."""
    whole = np.array_equal(rows, np.arange(game.rounds))
    return game if whole else game._replace(experts=jax.device_put(np.asarray(game.experts)[:, rows]))


def shortest(value: object) -> float:
    """Widen a float32 without inventing digits."""
    return float(str(np.asarray(value)))
