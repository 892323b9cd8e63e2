"""The rows to label, for a forecaster that knows them before it sees any label."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Int, PRNGKeyArray

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput
from jaxminimax.forecasters.guarded import unguarded
from jaxminimax.forecasters.label_efficient.forecaster import LabelEfficient
from jaxminimax.forecasters.play import play
from jaxminimax.forecasters.protocol import Forecaster


def rows_to_label(forecaster: Forecaster, experts: ArrayInput, *, key: PRNGKeyArray) -> Int[np.ndarray, " labels"]:
    """The rounds, in order, that `play` will query with this key, whatever the outcomes.

    Their number varies, so this call does not work under `jit`.

    Args:
        forecaster: a `LabelEfficient` that does not adapt, such as one with only a budget, guarded or not.
        experts: (N, T) predictions in [0, 1].
        key: the key that `play` will get.
    """
    forecaster = unguarded(forecaster)
    if not isinstance(forecaster, LabelEfficient) or forecaster._adapts:
        raise ValueError(
            f"forecaster {forecaster!r} does not plan its queries: "
            "pass LabelEfficient(budget=…), or with a cost add adaptive=False."
        )
    table = checks.as_experts(experts)
    # The queries do not depend on the count of playouts, so one is enough.
    record = play(forecaster._replace(playouts=1), table, jnp.zeros(table.shape[1], table.dtype), key=key)
    return np.flatnonzero(record.queried)
