"""A seeded simulation of the channel, to check a lesson."""

import math
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray, UInt32

from jaxminimax._checks import ArrayInput, as_count, as_key, as_nonnegative, need_key
from jaxminimax.teaching.inputs import acceptable_rows, as_examples, as_hypotheses, as_target, require_concrete

if TYPE_CHECKING:
    import pandas as pd

_ENTRIES_PER_BLOCK = 2**20


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False)
class Delivery:
    """How often the receiver could have returned an unacceptable hypothesis.

    Attributes:
        failures: the trials that failed.
        trials: all of them.
        failure_rate: their ratio.
        stderr: its standard error, which is 0 only without noise, where one trial says all.

    Example:
        >>> jm.teaching.transmit(jm.teaching.classes.thresholds(8), 3, [3], [1]).failure_rate
        1.0
    """

    failures: int
    trials: int
    failure_rate: float
    stderr: float

    def to_frame(self) -> "pd.DataFrame":
        """One row, with a column per field."""
        import pandas as pd

        return pd.DataFrame([vars(self)])

    def __repr__(self) -> str:
        return f"Delivery({self.failures} of {self.trials} failed: rate {self.failure_rate:.3g} ± {self.stderr:.2g})"


@partial(jax.jit, static_argnames=["trials"])
def _count_failures(
    wrong: Bool[Array, "hypotheses examples"],
    acceptable: Bool[Array, " hypotheses"],
    slack: Int[Array, ""],
    flips: Int[Array, ""],
    threshold: UInt32[Array, ""],
    key: PRNGKeyArray,
    trials: int,
) -> Int[Array, ""]:
    # Flipping a label adds a mistake to the rows that had it right, and takes one from the others.
    effect, clean = 1 - 2 * wrong.astype(jnp.float32), wrong.sum(axis=1, dtype=jnp.float32)

    def mistakes(flipped: Array) -> Array:
        return clean + jnp.matmul(effect, flipped.astype(jnp.float32), precision="highest")

    def fails(trial: Array) -> Array:
        flipped = jax.random.bits(jax.random.fold_in(key, trial), wrong.shape[1:], jnp.uint32) < threshold
        # The adversary sees the noise, then backs the leading rival against the leading acceptable row.
        before = mistakes(flipped)
        friend = jnp.argmin(jnp.where(acceptable, before, jnp.inf))
        rival = jnp.argmin(jnp.where(acceptable, jnp.inf, before))
        helpful = (wrong[rival] != flipped) & (wrong[friend] == flipped)
        after = mistakes(flipped != (helpful & (jnp.cumsum(helpful, dtype=jnp.int32) <= flips)))
        return jnp.any(~acceptable & (after <= after.min() + slack.astype(jnp.float32)))

    block = max(1, min(trials, _ENTRIES_PER_BLOCK // sum(wrong.shape)))
    return jax.lax.map(fails, jnp.arange(trials, dtype=jnp.uint32), batch_size=block).sum()


def transmit(
    hypotheses: ArrayInput,
    target: int,
    points: ArrayInput,
    labels: ArrayInput,
    *,
    slack: int = 0,
    flips: int = 0,
    noise: float = 0.0,
    tolerance: float | None = None,
    outcomes: ArrayInput | None = None,
    trials: int = 10_000,
    key: PRNGKeyArray | None = None,
) -> Delivery:
    """Send any examples through the channel, and count how often they fail to teach `target`.

    A trial fails if the receiver may return any unacceptable row.

    Args:
        hypotheses: (N, T) values of 0 or 1, with a row per hypothesis.
        target: the row to send.
        points: (L,) the examples' columns.
        labels: (L,) their labels.
        slack: the receiver may return any row within this many mistakes of the best.
        flips: how many labels an adversary flips, having seen the noise. It is the worst possible if one
            hypothesis is acceptable, and else a heuristic.
        noise: each label is flipped with this probability.
        tolerance: a row is acceptable if its mean error is at most this much above the target's.
        outcomes: the (T,) labels that errors are counted against; by default the target's row.
        trials: how often to send them. Without noise there is a single trial.
        key: needed with noise.

    Returns:
        The count and the rate of failures.

    Example:
        >>> jm.teaching.transmit(jm.teaching.classes.thresholds(8), 3, [2, 3], [0, 1]).failures
        0
    """
    require_concrete("transmit", "map receive instead", hypotheses, target, points, labels, noise, key)
    table = np.asarray(as_hypotheses(hypotheses), bool)
    acceptable = acceptable_rows(table, as_target(target, len(table)), tolerance, outcomes)
    points, labels = as_examples(points, labels, table.shape[1])
    slack, flips = (min(as_count(*item, 0), len(points)) for item in [("slack", slack), ("flips", flips)])
    trials, rate = as_count("trials", trials), float(as_nonnegative("noise", noise))
    if rate > 1:
        raise ValueError(f"noise is {rate:g}: give a probability in [0, 1].")
    if rate:
        key = need_key(key, "a noisy channel")
    else:
        as_key(key)
        key, trials = jax.random.key(0), 1  # no coin falls below a threshold of 0, whatever the key

    wrong = table[:, points] != np.asarray(labels, bool)
    threshold = np.uint32(min(round(rate * 2**32), 2**32 - 1))
    failures = int(_count_failures(wrong, acceptable, slack, flips, threshold, key, trials))
    # Half a failure and half a success more keep a sampled 0 from claiming certainty.
    smoothed = (failures + 0.5) / (trials + 1)
    stderr = math.sqrt(smoothed * (1 - smoothed) / trials) if rate else 0.0
    return Delivery(failures, trials, failures / trials, stderr)
