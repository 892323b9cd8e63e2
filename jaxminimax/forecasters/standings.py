"""Which expert is best, as far as the labels bought can tell."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput
from jaxminimax._pytrees import Result
from jaxminimax.advisers.leader import round_size, split, tie_margin
from jaxminimax.engine.play import Record
from jaxminimax.engine.protocol import Decision, importance
from jaxminimax.game import rules
from jaxminimax.game.regret import as_seen, total
from jaxminimax.game.rules import Experts, Game
from jaxminimax.kernels import tracing
from jaxminimax.kernels.reductions import safe_sqrt


class Standings(Result):
    """Each expert against the leader, on this table's rounds.

    Attributes:
        behind: (N,) each expert's estimated extra loss.
        stderr: (N,) the standard error of that difference.
        unseen: (N,) how far the rounds that had no chance of a query could move it.
        in_the_running: (N,) whether an expert is at most 2 · stderr + unseen behind: a rule of thumb, with no
            correction for the many comparisons.
        best: the leader's index.
    """

    behind: Float[Array, " experts"]
    stderr: Float[Array, " experts"]
    unseen: Float[Array, " experts"]
    in_the_running: Bool[Array, " experts"]
    best: Int[Array, ""]


def standings(experts: Experts, record: Record, outcomes: ArrayInput) -> Standings:
    """Estimate each expert's loss behind the leader, from the labels that a game bought.

    Args:
        experts: (N, T) predictions in [0, 1], or a `Game`.
        record: what `play` returned.
        outcomes: (T,) outcomes. Only the queried ones are read, and the others may be NaN.

    Returns:
        `Standings`, with (N,) fields and the index of the `best`.

    Example:
        >>> experts, outcomes = [[0, 0, 0], [1, 1, 1]], [1, 0, 1]
        >>> jm.standings(experts, jm.play(jm.Minimax(), experts, outcomes), outcomes).behind.tolist()
        [1.0, 0.0]
    """
    game = rules.as_game(experts)
    rules.need_table(game, "standings")
    if not isinstance(record, Record):
        raise ValueError(f"record is a {type(record).__name__}: pass what play returned.")
    checks.per_round("record", record.queried, game.experts.shape)
    seen, queried, valid = as_seen(game, outcomes, record.queried)
    return _standings(game, seen, queried, checks.as_float(record.query_probabilities, game.dtype), valid)


@jax.jit
@tracing.portable
def _standings(game: Game, outcomes: Array, queried: Array, chances: Array, valid: Array) -> Standings:
    def weighted(column: Array, outcome: Array, weight: Array) -> Array:
        charges, true = game.loss.charges(column, outcome), game.loss.of_experts(column, outcome)
        coarse, fine = split(weight * (charges - jax.lax.stop_gradient(charges.min())))
        size = jnp.broadcast_to(weight * round_size(game.loss, charges), coarse.shape)
        ruled_out = (weight > 0) & jnp.isinf(true)
        return jnp.stack([coarse, fine, size**2, ruled_out.astype(coarse.dtype)])

    coarse, fine, squares, ruled_out = total(game, weighted, outcomes, importance(Decision(None, chances, queried)))
    losses = jnp.where(ruled_out > ruled_out.min(), jnp.inf, coarse - coarse.min() + fine)
    margin = tie_margin(squares[0])
    best = jnp.argmax(losses <= losses.min() + margin).astype(jnp.int32)

    def errors(column: Array, chance: Array) -> Array:
        # The most that a loss difference can be is known on every round, so the variance need not be sampled.
        # A sampled one would be 0 for two experts that no label has told apart.
        distances = game.loss.distances(column, best).astype(game.dtype)
        odds = (1 - chance) * importance(Decision(None, chance, chance > 0))
        return jnp.stack([odds * distances**2, jnp.where(chance == 0, distances, 0)])

    variance, unseen = total(game, errors, chances)
    behind = jnp.where(losses <= losses.min() + margin, 0, losses - losses[best])
    behind, stderr, unseen = checks.nan_unless(valid & rules.is_valid(game), (behind, safe_sqrt(variance), unseen))
    return Standings(behind, stderr, unseen, behind <= 2 * stderr + unseen + margin, best)
