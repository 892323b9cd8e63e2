"""A bound that holds with high probability, where `regret_bound` holds in expectation."""

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from jaxminimax import _checks as checks
from jaxminimax._checks import Scalar
from jaxminimax.engine.foreign import layered, playable
from jaxminimax.engine.play import regret_bound
from jaxminimax.engine.protocol import Forecaster
from jaxminimax.game.rules import Experts, as_given
from jaxminimax.kernels.reductions import Estimate


def high_probability_bound(
    forecaster: Forecaster,
    experts: Experts,
    *,
    failure: Scalar = 0.05,
    key: PRNGKeyArray | None = None,
    playouts: int | None = None,
) -> Estimate:
    """A regret that fresh playouts exceed with chance at most `failure`, even if the adversary sees the past.

    It is the game value plus √(Σ range² · ln(1 / failure) / 2M). Hadamard playouts are independent only in
    pairs, so they count as M = 1.

    Args:
        forecaster: `Minimax(fresh=True)` in the binary game, or a `Minimax` that samples nothing, guarded or not.
        experts: (N, T) predictions in [0, 1], or a `Game` with no delay.
        failure: a chance strictly between 0 and 1.
        key: as for `regret_bound`.
        playouts: as for `regret_bound`.

    Returns:
        An `Estimate` of one number.

    Example:
        >>> jm.high_probability_bound(jm.Minimax(), [[0, 0, 0], [1, 1, 1]])
        Estimate(mean=0.75, stderr=0)
    """
    game, failure = playable(forecaster, experts), checks.as_nonnegative("failure", failure)
    if isinstance(failure, float) and not 0 < failure < 1:
        raise ValueError(f"failure is {failure:g}: give a chance strictly between 0 and 1.")
    chance = jnp.asarray(failure, game.dtype)
    deviation = layered(forecaster)._driver(game)._deviation(game, chance)
    if deviation is None:
        raise ValueError(
            f"forecaster {forecaster!r} has no high-probability bound on this game: "
            "use Minimax(fresh=True) on a binary game with no delay, or regret_bound."
        )
    mean, stderr = regret_bound(forecaster, as_given(game), key=key, playouts=playouts)
    return checks.nan_unless((chance > 0) & (chance < 1), Estimate(mean + deviation, stderr))
