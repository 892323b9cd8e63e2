"""Advice from the whole table: probit regression on the consensus, an incumbent's advice and the experts' votes.

A round has a *slot* of features for each class, or a single one where a prediction is the chance of a 1.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import block_diag
from jaxtyping import Array, Bool, Float

from jaxminimax._pytrees import Result, built_in
from jaxminimax.advisers import weighting
from jaxminimax.advisers.leader import Leader
from jaxminimax.advisers.probit import Filters, Slots
from jaxminimax.advisers.protocol import Advice, Adviser, Label, as_decision
from jaxminimax.advisers.weighting import OnTangent, Polynomial
from jaxminimax.engine.protocol import Decision, Row, Weights, map_rows, or_ones
from jaxminimax.game import rules
from jaxminimax.game.rules import Game
from jaxminimax.kernels import PerRound, tracing
from jaxminimax.kernels.blocks import matmul, sums_before
from jaxminimax.kernels.recurrences import scan_or_sweep
from jaxminimax.losses.categorical import are_labels
from jaxminimax.losses.loss import Loss, Number, PerExpert, Prediction

# The filters are weighted by this power of their likelihoods, since no filter's model is the truth.
_TEMPERING = 0.5
_COMPONENTS, _POWER_STEPS = 64, 3
# How much, before any label, the components may add to a score: each filter has one of these standard deviations.
_SPREADS = (0.0, 0.7, 2.0)
# With more classes than this, none gets an intercept.
_MOST_INTERCEPTS = 16
# Most of the work is done on evenly spaced rounds: at most this many, with at most this many cells.
_SAMPLE_ROUNDS, _SAMPLE_CELLS = 2**11, 2**24
_SAMPLE_STEPS, _WHOLE_STEPS = 20, 3

Logits = Float[Array, "filters slots"]
Basis = Float[Array, "experts columns"]
Rounds = tuple[Array, Bool[Array, "rounds experts"]]


class Referee(Result):
    """The filters' log likelihoods, and their record against the incumbent: a lead in mistakes, or MLpol's sums."""

    evidence: Float[Array, " filters"]
    record: Number | Polynomial

    def advice(self, loss: Loss, logits: Logits, incumbent: Prediction) -> Advice:
        """Choose between the filters and the incumbent, or blend them. The note holds what each of the two said."""
        offers = _offers(loss, self.evidence, logits, incumbent)
        if isinstance(self.record, Polynomial):
            chances = loss.mix(offers, self.record.weights())
            return Advice(chances, chances, None, offers)
        answers = jax.vmap(weighting.rounded)(offers)
        return Advice(jnp.where(self.record >= 0, *answers), offers[0], None, answers)

    def after(self, loss: Loss, logits: Logits, advice: Advice, outcome: Number, seen: Number | float) -> "Referee":
        """Update the records with a label, which changes nothing if `seen` is 0."""
        evidence = self.evidence + seen * _TEMPERING * _log_chances(logits)[:, outcome.astype(jnp.int32)]
        if isinstance(self.record, Polynomial):
            regrets = weighting.linear_regrets(weighting.offered(loss, advice.note), advice.predictions, outcome)
            return Referee(evidence - evidence.max(), self.record.after(seen * regrets))
        own, theirs = loss.charges(advice.note, outcome)
        return Referee(evidence - evidence.max(), self.record + seen * (theirs - own))

    def scan(self, loss: Loss, *rounds: Array) -> tuple["Referee", Advice]:
        """Judge a block, given each round's logits, incumbent's advice, outcome and whether that was seen."""

        def step(referee: Referee, now: tuple[Array, ...]) -> tuple[Referee, Advice]:
            advice = referee.advice(loss, *now[:2])
            return referee.after(loss, now[0], advice, *now[2:]), Advice(advice.predictions, advice.probabilities)

        return tracing.scan(step, self, rounds)

    def sweep(self, loss: Loss, logits: Array, incumbent: Array, outcomes: Array, seen: Array) -> tuple[Any, Advice]:
        """Do as `scan` does, with prefix sums."""
        gained = jax.vmap(lambda own, outcome: _log_chances(own)[:, outcome])(logits, outcomes.astype(jnp.int32))
        gained = seen[:, None] * _TEMPERING * (gained - gained[:, :1])
        evidence = self.evidence[None] + sums_before(gained)
        offers, last = jax.vmap(_offers, (None, 0, 0, 0))(loss, evidence, logits, incumbent), evidence[-1] + gained[-1]
        if isinstance(self.record, Polynomial):
            [(record, chances, _)] = weighting.sweep_mlpol(
                [self.record], weighting.offered(loss, offers), outcomes, [seen], loss
            )
            return Referee(last - last.max(), record), Advice(chances, chances)
        answers = jax.vmap(jax.vmap(weighting.rounded))(offers)
        own, theirs = seen[None] * jax.vmap(loss.charges, out_axes=1)(answers, outcomes)
        leads = self.record + sums_before(theirs - own)
        chosen = jax.vmap(jnp.where)(leads >= 0, answers[:, 0], answers[:, 1])
        return Referee(last - last.max(), leads[-1] + (theirs - own)[-1]), Advice(chosen, offers[:, 0])


class StackState(Result):
    """The weights that turn a round's votes into features, and the state of each stage."""

    basis: Basis
    incumbent: Any
    filters: Filters
    referee: Referee


@built_in
class Stack(Adviser):
    """A learned vote for two or more classes, which reads the whole unlabelled table first. A gap abstains.

    It is a heuristic: Bayesian probit regression on the experts' consensus and on up to 64 principal components of
    their votes. Under a 0-1 loss it advises its likeliest class, or the leader's while that has made fewer mistakes.
    Under Brier and log loss it advises its chances, blended with MLpol's by their records. It has no weights.

    Example:
        >>> jm.advise(jm.advisers.Stack(), [[1, 0, 1], [1, 0, 0], [0, 0, 1]], [1, 0, 1]).predictions.tolist()
        [1.0, 0.0, 1.0]
    """

    def for_game(self, game: Game) -> "Stack":
        if game.loss.outcome_count is None:
            raise ValueError(
                f"Stack needs outcomes that are classes, and {type(game.loss).__name__} loss has real ones: "
                "use advisers.Mixture()."
            )
        return self

    def start(self, game: Game) -> StackState:
        basis, filters = _fit_unlabelled(game._replace(experts=game.table) if game.is_class else game)
        zeros = jnp.zeros(len(filters.means), game.dtype)
        record = zeros[0] if weighting.counts_mistakes(game.loss) else Polynomial.opening(2, game.dtype)
        return StackState(basis, _incumbent(game.loss).start(game), filters, Referee(zeros, record))

    def predict(self, state: StackState, row: Row) -> Advice:
        incumbent = _incumbent(row.loss).predict(state.incumbent, row).predictions
        slots = _features(row, state.basis, incumbent)
        logits = state.filters.logits(slots)
        advice = state.referee.advice(row.loss, logits, incumbent)
        return Advice(advice.predictions, advice.probabilities, None, (incumbent, logits, advice))

    def learn(self, state: StackState, row: Row, label: Label) -> StackState:
        # Labels are not weighted by their chance of being bought: that would add noise to a model of y given the row.
        (incumbent, logits, advice), one = label.advice.note, jnp.ones_like(label.weight)
        return StackState(
            state.basis,
            _incumbent(row.loss).learn(state.incumbent, row, Label(label.outcome, one, Advice(incumbent))),
            state.filters.after(_features(row, state.basis, incumbent), label.outcome.astype(jnp.int32)),
            state.referee.after(row.loss, logits, advice, label.outcome.astype(one.dtype), one),
        )

    def sweep(
        self, state: StackState, rows: Row, outcomes: PerRound, weights: Weights = None
    ) -> tuple[StackState, Decision]:
        # No stage depends on a later one, so each takes the whole block in turn, and the features are one product.
        loss, seen = rows.loss, (or_ones(weights, outcomes) > 0).astype(rows.dtype)
        incumbent, said = _incumbent(loss).sweep(state.incumbent, rows, outcomes, seen)
        slots = map_rows(lambda row, own: _features(row, state.basis, own), rows, said.prediction)

        answers = outcomes.astype(jnp.int32)
        filters, logits = scan_or_sweep(Filters.scan, Filters.sweep, state.filters, slots, answers, seen)
        rounds = (logits, said.prediction, outcomes, seen)
        referee, advice = scan_or_sweep(Referee.scan, Referee.sweep, state.referee, loss, *rounds)
        return StackState(state.basis, incumbent, filters, referee), as_decision(advice)

    _pads = True


def _incumbent(loss: Loss) -> Adviser:
    """The simple adviser that the filters build on, and have to beat."""
    return Leader() if weighting.counts_mistakes(loss) else OnTangent(Polynomial)


def _offers(loss: Loss, evidence: Array, logits: Logits, incumbent: Prediction) -> Array:
    """Stack the filters' chances, averaged by their evidence, on the incumbent's."""
    mixed = (jax.nn.softmax(evidence)[:, None] * jnp.exp(_log_chances(logits))).sum(axis=0)
    return jnp.stack([loss.tidy(mixed if loss.has_classes else mixed[1]), incumbent])


def _log_chances(logits: Logits) -> Float[Array, "filters classes"]:
    return jax.nn.log_softmax(logits if logits.shape[1] > 1 else jnp.pad(logits, ((0, 0), (1, 0))))


def _fit_unlabelled(game: Game) -> tuple[Basis, Filters]:
    """Find weights on the votes that give the consensus and then the components, and the filters' priors."""
    chosen, size = _sample(game)
    # Large equal weights start the consensus from the plain vote.
    log_odds = _dawid_skene(game.loss, chosen, jnp.full(game.count, 20, game.dtype), _SAMPLE_STEPS)
    if len(chosen[0]) < game.rounds:
        everything = _real_columns(game, game.experts, jnp.arange(game.rounds))
        log_odds = _dawid_skene(game.loss, everything, log_odds, _WHOLE_STEPS)
    # Two classes' scores differ by twice what each is from their mean.
    sample = _centred_votes(game.loss, chosen, game.dtype) * jnp.sqrt((2 if game.loss.has_classes else 1) / size)
    # XLA fails to compile some widths for a GPU if it may fuse the votes' transposition into a product.
    sample = lax.optimization_barrier(sample)
    weights = jnp.concatenate([log_odds[:, None], _components(lax.stop_gradient(sample))], axis=1)
    scores = matmul(sample, weights)
    moments = matmul(scores.T, scores)
    square = moments[0, 0] + 1e-12
    # The components keep only what the consensus leaves unexplained.
    overlap = moments[0, 1:] / square
    basis = jnp.concatenate([weights[:, :1] / jnp.sqrt(square), weights[:, 1:] - jnp.outer(log_odds, overlap)], axis=1)
    rest = scores[:, 1:] - jnp.outer(scores[:, 0], overlap)
    return basis, _priors(game.loss, matmul(rest.T, rest), 1e-3 * jnp.trace(moments[1:, 1:]) + 1e-8)


def _features(row: Row, basis: Basis, incumbent: Prediction) -> Slots:
    """A round's features: the incumbent, the consensus, its sign made smooth, the intercepts and the components."""
    scores = _scores(row, basis)
    if not row.loss.has_classes:
        first = jnp.stack([2 * incumbent - 1, scores[0, 0], jnp.tanh(3 * scores[0, 0]), jnp.ones_like(incumbent)])
        return jnp.concatenate([first[None], scores[:, 1:]], axis=1)
    first = jnp.stack([incumbent, scores[:, 0], jax.nn.softmax(6 * scores[:, 0])], axis=1)
    intercepts = jnp.eye(len(scores), _intercepts(row.loss), dtype=scores.dtype) / math.sqrt(2)
    return jnp.concatenate([first, intercepts, scores[:, 1:]], axis=1)


def _intercepts(loss: Loss) -> int:
    count = math.prod(loss.shape)
    return count if count <= _MOST_INTERCEPTS else 0


def _priors(loss: Loss, moments: Float[Array, "components components"], least: Array) -> Filters:
    """Build priors that half treat all components alike, and half favour those where the experts differ most."""
    even = jnp.eye(len(moments), dtype=moments.dtype) / (jnp.trace(moments) + least)
    shape = (even + moments / ((moments**2).sum() + least**2)) / 2
    first = jnp.eye(3 + _intercepts(loss), dtype=moments.dtype)
    covariances = jnp.stack([block_diag(first, spread**2 * shape) for spread in _SPREADS])
    return Filters(jnp.zeros(covariances.shape[:2], moments.dtype).at[:, :2].set(0.5), covariances)


def _scores(row: Row, weights: Basis) -> Float[Array, "slots columns"]:
    """The votes summed under each column of weights. A vote sums to 0 over the classes, and a gap abstains."""
    if not row.loss.has_classes:
        return matmul(jnp.where(row.awake, 2 * row.predictions - 1, 0)[None], weights)
    if are_labels(row.predictions):
        totals = jnp.zeros((*row.loss.shape, weights.shape[1]), weights.dtype)
        totals = totals.at[row.predictions].add(jnp.where(row.awake[:, None], weights, 0))
    else:
        totals = matmul(jnp.where(row.awake[:, None], row.predictions, 0).T, weights)
    return totals - totals.mean(axis=0, keepdims=True)


def _real_columns(game: Game, raw: Array, rounds: Array) -> Rounds:
    """Some columns with the rounds first, and who is awake in them. Nobody is in padding."""
    columns, awake = rules.open_columns(game, raw)
    # Labels stay labels under every loss, since all their chances at once could fill the memory.
    columns = raw.T if are_labels(raw) else columns
    return columns, awake & rules.is_real(game, rounds.astype(jnp.int32))[:, None]


def _sample(game: Game) -> tuple[Rounds, Float[Array, ""]]:
    """Evenly spaced rounds, and how many are real. A power of two makes them the same with padding and without."""
    fitting = max(_SAMPLE_CELLS // (game.count * math.prod(game.loss.shape)), 1)
    size = min(game.rounds, _SAMPLE_ROUNDS, 1 << fitting.bit_length() - 1)
    rounds = (jnp.arange(size, dtype=game.dtype) * jnp.maximum(rules.horizon(game) / size, 1)).astype(jnp.int32)
    raw = game.experts if size == game.rounds else game.experts[:, rounds]
    return _real_columns(game, raw, rounds), jnp.minimum(rules.horizon(game), size)


def _centred_votes(loss: Loss, rounds: Rounds, dtype: jnp.dtype) -> Float[Array, "slots experts"]:
    """Each vote in every slot of these rounds."""
    columns, awake = rounds
    columns = jax.nn.one_hot(columns, loss.shape[0], dtype=dtype) if are_labels(columns) else columns
    centred = columns - 1 / loss.shape[0] if loss.has_classes else 2 * columns[..., None] - 1
    return jnp.where(awake[..., None], centred, 0).swapaxes(1, 2).reshape(-1, awake.shape[1])


def _components(sample: Float[Array, "slots experts"]) -> Float[Array, "experts components"]:
    """An orthonormal basis near that of the first principal components, by subspace iteration."""
    count = sample.shape[1]
    if count <= _COMPONENTS:
        return jnp.eye(count, dtype=sample.dtype)

    def step(basis: Array, _: None) -> tuple[Array, None]:
        return jnp.linalg.qr(matmul(sample.T, matmul(sample, basis)))[0], None

    # Any start in general position will do. Random numbers would take far longer to compile.
    places = jnp.arange(1, count + 1, dtype=sample.dtype), jnp.arange(2, _COMPONENTS + 2, dtype=sample.dtype)
    start = jnp.outer(places[0], jnp.sqrt(places[1] + 1 / math.pi)) % 1 - 0.5
    return tracing.scan(step, start, None, length=_POWER_STEPS)[0]


def _dawid_skene(loss: Loss, rounds: Rounds, log_odds: PerExpert, steps: int) -> PerExpert:
    """Each expert's weight after more steps towards Dawid and Skene's consensus, with one accuracy an expert."""
    (columns, awake), classes = rounds, loss.outcome_count or 2
    if loss.has_classes:
        sure = 1.0 if are_labels(columns) else (classes * columns.max(axis=2) - 1) / (classes - 1)
        said = jnp.where(awake, sure, 0).astype(log_odds.dtype).sum(axis=0)

        def agreement(column: Array, awake: Array, log_odds: PerExpert) -> PerExpert:
            row = Row(jnp.int32(0), column, awake, loss)
            belief = jax.nn.softmax(_scores(row, log_odds[:, None])[:, 0])
            return jnp.where(awake, classes * weighting.inner_products(row, belief) - 1, 0) / (classes - 1)

        def agreed(log_odds: PerExpert) -> PerExpert:
            return jax.vmap(agreement, (0, 0, None))(columns, awake, log_odds).sum(axis=0)
    else:
        signs = jnp.where(awake, 2 * columns - 1, 0)
        said = jnp.abs(signs).sum(axis=0)

        def agreed(log_odds: PerExpert) -> PerExpert:
            return matmul(jnp.tanh(matmul(signs, log_odds) / 2), signs)

    def step(log_odds: PerExpert, _: None) -> tuple[PerExpert, None]:
        skill = jnp.clip(agreed(log_odds) / (said + 2), -0.9999 / (classes - 1), 0.9999)
        return jnp.log1p((classes - 1) * skill) - jnp.log1p(-skill), None

    return tracing.scan(step, log_odds, None, length=steps)[0]
