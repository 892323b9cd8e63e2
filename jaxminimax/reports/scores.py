"""The totals of any decisions, and of the experts, over the rounds whose outcomes are known."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxminimax.advisers import votes
from jaxminimax.engine.protocol import Decision
from jaxminimax.game import padding, rules
from jaxminimax.game.regret import total
from jaxminimax.game.rules import Game


class Score(NamedTuple):
    """`loss` and `regret` are over the known rounds, and `certified_regret` counts each unqueried one at its worst."""

    loss: float
    regret: float
    certified_regret: float
    labels: int


class Scorer:
    """Scores decisions on one table, all by one program."""

    def __init__(self, game: Game, outcomes: Float[np.ndarray, " rounds"]) -> None:
        self.game, self.rounds = padding.padded(game._replace(delay=0)), game.rounds
        known = ~np.isnan(outcomes)
        self._outcomes = self._long(np.where(known, outcomes, 0).astype(game.dtype)), self._long(known)

    def _long(self, values: np.ndarray) -> Array:
        return padding.lengthened(values[: self.rounds], self.game.rounds)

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
        return votes.rounded(mean) if votes.counts_mistakes(game.loss) else mean

    return rules.scan_rounds(lambda _, rounds: (None, jax.vmap(combined)(*rules.columns(game, rounds))), None, game)[1]


def tied_for_least(totals: Float[np.ndarray, " experts"], rounds: int, *, chances: bool) -> list[int]:
    """The experts whose totals are the least, but for rounding."""
    least, eps = float(totals.min()), float(np.finfo(totals.dtype).eps)
    return np.flatnonzero(totals <= least + 2 * eps * (abs(least) + (rounds**0.5 if chances else 0))).tolist()
