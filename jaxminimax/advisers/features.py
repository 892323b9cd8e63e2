"""What the unlabelled table says of the experts: whom the consensus trusts, and the directions in which they differ.

A round has a *slot* for each class, or a single one where a prediction is the chance of a 1.
"""

import math

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import block_diag
from jaxtyping import Array, Bool, Float

from jaxminimax.advisers import votes
from jaxminimax.advisers.filters import Filters, Slots
from jaxminimax.advisers.protocol import Row
from jaxminimax.game import rules
from jaxminimax.game.rules import Game
from jaxminimax.kernels import tracing
from jaxminimax.kernels.blocks import matmul
from jaxminimax.losses.categorical import are_labels
from jaxminimax.losses.loss import Loss, PerExpert, Prediction

Basis = Float[Array, "experts columns"]
Rounds = tuple[Array, Bool[Array, "rounds experts"]]

_COMPONENTS, _POWER_STEPS = 64, 3
# How much, before any label, the components may add to a score: each filter has one of these standard deviations.
_SPREADS = (0.0, 0.7, 2.0)
# With more classes than this, none gets an intercept.
_MOST_INTERCEPTS = 16
# Most of the work is done on evenly spaced rounds: at most this many, with at most this many cells.
_SAMPLE_ROUNDS, _SAMPLE_CELLS = 2**11, 2**24
_SAMPLE_STEPS, _WHOLE_STEPS = 20, 3


def fitted(game: Game) -> tuple[Basis, Filters]:
    """Weights on the votes that give the consensus and then the components, and the filters before any label."""
    chosen, size = _sample(game)
    # Large equal weights start the consensus from the plain vote.
    trust = _trusted(game.loss, chosen, jnp.full(game.count, 20, game.dtype), _SAMPLE_STEPS)
    if len(chosen[0]) < game.rounds:
        trust = _trusted(game.loss, _opened(game, game.experts, jnp.arange(game.rounds)), trust, _WHOLE_STEPS)
    # Two classes' scores differ by twice what each is from their mean.
    sample = _signed(game.loss, chosen, game.dtype) * jnp.sqrt((2 if game.loss.has_classes else 1) / size)
    weights = jnp.concatenate([trust[:, None], _components(lax.stop_gradient(sample))], axis=1)
    scores = matmul(sample, weights)
    moments = matmul(scores.T, scores)
    square = moments[0, 0] + 1e-12
    # The components keep only what the consensus leaves unexplained.
    overlap = moments[0, 1:] / square
    basis = jnp.concatenate([weights[:, :1] / jnp.sqrt(square), weights[:, 1:] - jnp.outer(trust, overlap)], axis=1)
    rest = scores[:, 1:] - jnp.outer(scores[:, 0], overlap)
    return basis, _priors(game.loss, matmul(rest.T, rest), 1e-3 * jnp.trace(moments[1:, 1:]) + 1e-8)


def slots(row: Row, basis: Basis, incumbent: Prediction) -> Slots:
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
    """Half of the components' prior treats all directions alike, and half favours those where experts differ most."""
    even = jnp.eye(len(moments), dtype=moments.dtype) / (jnp.trace(moments) + least)
    shape = (even + moments / ((moments**2).sum() + least**2)) / 2
    first = jnp.eye(3 + _intercepts(loss), dtype=moments.dtype)
    covariances = jnp.stack([block_diag(first, spread**2 * shape) for spread in _SPREADS])
    return Filters(jnp.zeros(covariances.shape[:2], moments.dtype).at[:, :2].set(0.5), covariances)


def _scores(row: Row, weights: Float[Array, "experts columns"]) -> Float[Array, "slots columns"]:
    """The votes summed under each column of weights. A vote sums to 0 over the classes, and a gap abstains."""
    if not row.loss.has_classes:
        return matmul(jnp.where(row.awake, 2 * row.predictions - 1, 0)[None], weights)
    if are_labels(row.predictions):
        totals = jnp.zeros((*row.loss.shape, weights.shape[1]), weights.dtype)
        totals = totals.at[row.predictions].add(jnp.where(row.awake[:, None], weights, 0))
    else:
        totals = matmul(jnp.where(row.awake[:, None], row.predictions, 0).T, weights)
    return totals - totals.mean(axis=0, keepdims=True)


def _opened(game: Game, raw: Array, rounds: Array) -> Rounds:
    """Some columns with the rounds first, and who is awake in them. Nobody is in padding."""
    columns, awake = rules.open_columns(game, raw)
    return columns, awake & rules.is_real(game, rounds.astype(jnp.int32))[:, None]


def _sample(game: Game) -> tuple[Rounds, Float[Array, ""]]:
    """Evenly spaced rounds, and how many are real. A power of two makes them the same with padding and without."""
    fitting = max(_SAMPLE_CELLS // (game.count * math.prod(game.loss.shape)), 1)
    size = min(game.rounds, _SAMPLE_ROUNDS, 1 << fitting.bit_length() - 1)
    rounds = (jnp.arange(size, dtype=game.dtype) * jnp.maximum(rules.horizon(game) / size, 1)).astype(jnp.int32)
    raw = game.experts if size == game.rounds else game.experts[:, rounds]
    return _opened(game, raw, rounds), jnp.minimum(rules.horizon(game), size)


def _signed(loss: Loss, rounds: Rounds, dtype: jnp.dtype) -> Float[Array, "slots experts"]:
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


def _trusted(loss: Loss, rounds: Rounds, trust: PerExpert, steps: int) -> PerExpert:
    """Each expert's weight after more steps towards Dawid and Skene's consensus, with one accuracy an expert."""
    (columns, awake), classes = rounds, loss.outcome_count or 2
    if loss.has_classes:
        sure = 1.0 if are_labels(columns) else (classes * columns.max(axis=2) - 1) / (classes - 1)
        said = jnp.where(awake, sure, 0).astype(trust.dtype).sum(axis=0)

        def agreement(column: Array, awake: Array, trust: PerExpert) -> PerExpert:
            row = Row(jnp.int32(0), column, awake, loss)
            belief = jax.nn.softmax(_scores(row, trust[:, None])[:, 0])
            return jnp.where(awake, classes * votes.backing(row, belief) - 1, 0) / (classes - 1)

        def agreed(trust: PerExpert) -> PerExpert:
            return jax.vmap(agreement, (0, 0, None))(columns, awake, trust).sum(axis=0)
    else:
        signs = jnp.where(awake, 2 * columns - 1, 0)
        said = jnp.abs(signs).sum(axis=0)

        def agreed(trust: PerExpert) -> PerExpert:
            return matmul(jnp.tanh(matmul(signs, trust) / 2), signs)

    def step(trust: PerExpert, _: None) -> tuple[PerExpert, None]:
        skill = jnp.clip(agreed(trust) / (said + 2), -0.9999 / (classes - 1), 0.9999)
        return jnp.log1p((classes - 1) * skill) - jnp.log1p(-skill), None

    return tracing.scan(step, trust, None, length=steps)[0]
