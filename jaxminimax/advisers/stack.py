"""Advice from the whole table: probit regression on the consensus, an incumbent's advice and the experts' votes."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxminimax._pytrees import Result
from jaxminimax.advisers import features, votes
from jaxminimax.advisers.filters import Filters
from jaxminimax.advisers.leader import Leader
from jaxminimax.advisers.protocol import Advice, Adviser, Label, Row
from jaxminimax.advisers.weighing import OnTangent, Polynomial
from jaxminimax.engine.stepwise import Round
from jaxminimax.game.rules import Game
from jaxminimax.kernels import tracing
from jaxminimax.losses.loss import Loss, Number, Prediction

# The filters are weighted by this power of their likelihoods, since no filter's model is the truth.
_TEMPER = 0.5

Logits = Float[Array, "filters slots"]


class Referee(Result):
    """The filters' log likelihoods, and their record against the incumbent: a lead in mistakes, or MLpol's sums."""

    evidence: Float[Array, " filters"]
    record: Number | Polynomial

    def advice(self, loss: Loss, logits: Logits, incumbent: Prediction) -> Advice:
        """The advice. Its note holds the two contenders' own."""
        each = jnp.exp(_log_chances(logits))
        mixed = (jax.nn.softmax(self.evidence)[:, None] * each).sum(axis=0)
        offers = jnp.stack([loss.tidy(mixed if loss.has_classes else mixed[1]), incumbent])
        if isinstance(self.record, Polynomial):
            chances = loss.mix(offers, self.record.weights(jnp.ones(2, bool)))
            return Advice(chances, chances, None, offers)
        answers = jax.vmap(votes.rounded)(offers)
        return Advice(jnp.where(self.record >= 0, *answers), offers[0], None, answers)

    def after(self, loss: Loss, logits: Logits, advice: Advice, outcome: Number, seen: Number | float) -> "Referee":
        """The records after a label, which changes nothing if `seen` is 0."""
        evidence = self.evidence + seen * _TEMPER * _log_chances(logits)[:, outcome.astype(jnp.int32)]
        if isinstance(self.record, Polynomial):
            regrets = votes.regrets_to_offers(loss, advice.predictions, advice.note, outcome)
            return Referee(evidence - evidence.max(), self.record.after(seen * regrets))
        own, theirs = loss.charges(advice.note, outcome)
        return Referee(evidence - evidence.max(), self.record + seen * (theirs - own))


class Fit(Result):
    """The weights that turn a round's votes into features, and the state of each stage."""

    basis: Float[Array, "experts columns"]
    incumbent: Any
    filters: Filters
    referee: Referee


@dataclass(frozen=True, eq=False, repr=False)
class Stack(Adviser):
    """A learned vote for two or more classes, which reads the whole unlabelled table first. A gap abstains.

    It is a heuristic: Bayesian probit regression on the experts' consensus and on up to 64 principal components of
    their votes. Under a 0-1 loss it advises its likeliest class, or the leader's while that has made fewer mistakes.
    Under Brier and log loss it advises its chances, blended with MLpol's by their records. It has no weights.

    Example:
        >>> jm.advise(jm.advisers.Stack(), [[1, 0, 1], [1, 0, 0], [0, 0, 1]], [1, 0, 1]).predictions.tolist()
        [1.0, 0.0, 1.0]
    """

    def _check(self, game: Game) -> None:
        if game.loss.outcome_count is None:
            raise ValueError(
                f"Stack needs outcomes that are classes, and {type(game.loss).__name__} loss has real ones: "
                "use advisers.Mixture()."
            )

    def start(self, game: Game) -> Fit:
        basis, filters = features.fitted(game._replace(experts=game.table) if game.is_class else game)
        zeros = jnp.zeros(len(filters.means), game.dtype)
        record = zeros[0] if votes.counts_mistakes(game.loss) else Polynomial.opening(2, game.dtype)
        return Fit(basis, _incumbent(game.loss).start(game), filters, Referee(zeros, record))

    def predict(self, state: Fit, row: Row) -> Advice:
        incumbent = _incumbent(row.loss).predict(state.incumbent, row).predictions
        slots = features.slots(row, state.basis, incumbent)
        logits = state.filters.logits(slots)
        advice = state.referee.advice(row.loss, logits, incumbent)
        return Advice(advice.predictions, advice.probabilities, None, (incumbent, logits, advice))

    def learn(self, state: Fit, row: Row, label: Label) -> Fit:
        # Labels are not weighted by their chance of being bought: that would add noise to a model of y given the row.
        (incumbent, logits, advice), one = label.advice.note, jnp.ones_like(label.weight)
        return Fit(
            state.basis,
            _incumbent(row.loss).learn(state.incumbent, row, Label(label.outcome, one, Advice(incumbent))),
            state.filters.after(features.slots(row, state.basis, incumbent), label.outcome.astype(jnp.int32)),
            state.referee.after(row.loss, logits, advice, label.outcome.astype(one.dtype), one),
        )

    def _advise_block(self, state: Fit, block: Round, outcomes: Array, weights: Array, game: Game) -> Any:
        # No stage depends on a later one, so each takes the whole block in turn, and the features are one product.
        loss, seen = game.loss, (weights > 0).astype(game.dtype)
        incumbent, said = _incumbent(loss)._advise_block(state.incumbent, block, outcomes, seen, game)
        slots = jax.vmap(lambda *now: features.slots(Row(now[0], now[1], now[2], loss), state.basis, now[3]))(
            block.index, block.column, block.awake, said.predictions
        )

        def filtered(filters: Filters, now: tuple[Array, Array, Array]) -> tuple[Filters, Logits]:
            return filters.after(*now), filters.logits(now[0])

        def refereed(referee: Referee, now: tuple[Logits, Prediction, Number, Number]) -> tuple[Referee, Advice]:
            advice = referee.advice(loss, *now[:2])
            return referee.after(loss, now[0], advice, *now[2:]), Advice(advice.predictions, advice.probabilities)

        filters, logits = tracing.scan(filtered, state.filters, (slots, outcomes.astype(jnp.int32), seen))
        referee, advice = tracing.scan(refereed, state.referee, (logits, said.predictions, outcomes, seen))
        return Fit(state.basis, incumbent, filters, referee), advice

    def _pads(self) -> bool:
        return True


def _incumbent(loss: Loss) -> Adviser:
    """The simple adviser that the filters build on, and have to beat."""
    return Leader() if votes.counts_mistakes(loss) else OnTangent(Polynomial)


def _log_chances(logits: Logits) -> Float[Array, "filters classes"]:
    return jax.nn.log_softmax(logits if logits.shape[1] > 1 else jnp.pad(logits, ((0, 0), (1, 0))))
