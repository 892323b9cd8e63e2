"""The rows to label, for a forecaster that knows them before it sees any label."""

import numpy as np
from jaxtyping import Int, PRNGKeyArray

from jaxminimax.engine.foreign import layered
from jaxminimax.engine.play import play
from jaxminimax.engine.protocol import Forecaster
from jaxminimax.game.rules import Experts, as_game


def rows_to_label(forecaster: Forecaster, experts: Experts, *, key: PRNGKeyArray) -> Int[np.ndarray, " labels"]:
    """The rounds, in order, that `play` will query with this key, whatever the outcomes.

    Their number varies, so this call does not work under `jit`.

    Args:
        forecaster: a `LabelEfficient` that does not adapt, such as one with only a budget, guarded or not.
        experts: (N, T) predictions in [0, 1], or a `Game`.
        key: the key that `play` will get.

    Returns:
        The rounds' indices, as a NumPy array.

    Example:
        >>> experts = np.random.default_rng(0).random((3, 100))
        >>> len(jm.rows_to_label(jm.LabelEfficient(budget=20), experts, key=jax.random.key(0))) <= 20
        True
    """
    planner = layered(forecaster)._planner()
    if planner is None:
        raise ValueError(
            f"forecaster {forecaster!r} does not plan its queries: "
            "pass LabelEfficient(budget=…), or with a cost add adaptive=False."
        )
    game = as_game(experts)
    return np.flatnonzero(play(planner, game, np.zeros(game.rounds, game.dtype), key=key).queried)
