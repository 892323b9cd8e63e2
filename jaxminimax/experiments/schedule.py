"""Learn when to ask for labels, by descent on the label-efficient bound."""

import functools
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxminimax import _checks as checks
from jaxminimax._checks import Scalar
from jaxminimax._pytrees import Result
from jaxminimax.engine.play import regret_bound
from jaxminimax.experiments.descent import Optimizer, check_optimizer, decaying_adam, descend, frame_of
from jaxminimax.forecasters.label_efficient.forecaster import LabelEfficient
from jaxminimax.game import rules
from jaxminimax.kernels import coins
from jaxminimax.kernels.reductions import Estimate, average, clip_rounding

if TYPE_CHECKING:
    import pandas

# The two schedules are judged on the same fresh keys, whose spread gives the standard error of the difference.
_TRIALS, _TRIAL_PLAYOUTS = 16, 4096


class LearnedSchedule(Result):
    """Chances of a query for `LabelEfficient(schedule=...)`, judged on playouts that training never saw.

    Attributes:
        schedule: (T,) the learned chances.
        default: (T,) those that they started from.
        bound: the learned schedule's.
        default_bound: the default's.
        gain: `default_bound − bound`, which is negative if training did harm.
        history: (steps,) the sampled bound before each step.

    Example:
        >>> bound = jm.Estimate(1.0, 0.0)
        >>> list(jm.experiments.LearnedSchedule(np.ones(2), np.ones(2), bound, bound, bound, np.ones(1)).to_frame())
        ['schedule', 'default']
    """

    schedule: Float[Array, " rounds"]
    default: Float[Array, " rounds"]
    bound: Estimate
    default_bound: Estimate
    gain: Estimate
    history: Float[Array, " steps"]

    def to_frame(self) -> "pandas.DataFrame":
        """A row per round, with the two schedules."""
        return frame_of(self, "schedule", "default")


def learn_schedule(
    experts: rules.Experts,
    cost: Scalar | None = None,
    *,
    key: PRNGKeyArray,
    budget: int | None = None,
    steps: int = 200,
    playouts: int = 4096,
    optimizer: Optimizer | None = None,
) -> LearnedSchedule:
    """Give each round a chance of a query of its own, and descend `regret_bound` from the default schedule.

    Args:
        experts: (N, T) predictions in [0, 1], or any other experts that `LabelEfficient` plays.
        cost: the price of a label. Give this, a budget, or both.
        key: a random key.
        budget: the most labels to buy.
        steps: how many updates to make to the T log-chances. Each takes O(playouts · N · T).
        playouts: how many fresh ones each step draws. The bound charges a round half its range if they would
            hardly ever query it, and its chance then only falls, so too few of them make the schedule worse.
        optimizer: any of optax's. The default is Adam, with a step that decays from 0.03 to 0.

    Returns:
        A `LearnedSchedule`, with the (T,) `schedule` and its `gain` over the default.

    Example:
        >>> jm.experiments.learn_schedule([[0, 0], [1, 1]], 0.1, key=jax.random.key(0), steps=2).schedule.shape
        (2,)
    """
    check_optimizer(optimizer)
    counts = checks.as_count("steps", steps), checks.as_count("playouts", playouts)
    table, key = rules.as_game(experts), checks.need_key(key, "learning a schedule")
    return _learn(LabelEfficient(cost, budget), table, key, *counts, optimizer)


@functools.partial(jax.jit, static_argnames=("steps", "playouts", "optimizer"))
def _learn(
    forecaster: LabelEfficient, experts: rules.Game, key: Any, steps: int, playouts: int, optimizer: Optimizer | None
) -> LearnedSchedule:
    default, training = forecaster.query_schedule(experts, key=key), coins.stream(key, "training")

    def chances(shifts: Array) -> Array:
        # The slope passes through the cap, so that a chance of 1 can fall again.
        return clip_rounding(default * jnp.exp(jnp.minimum(shifts, 20)), 0, 1)

    def bound(schedule: Array, key: Any, count: int) -> Array:
        scheduled = LabelEfficient(forecaster.cost, forecaster.budget, schedule=schedule)
        return regret_bound(scheduled, experts, key=key, playouts=count).mean

    def loss(shifts: Array, step: Array) -> Array:
        return bound(chances(shifts), jax.random.fold_in(training, step), playouts)

    shifts, history = descend(loss, jnp.zeros_like(default), optimizer or decaying_adam(0.03, steps), steps)

    def trials(schedule: Array) -> Float[Array, " trials"]:
        keys = jax.random.split(coins.stream(key, "judging"), _TRIALS)
        return lax.map(lambda key: bound(schedule, key, max(playouts, _TRIAL_PLAYOUTS)), keys)

    after, before = lax.map(trials, jnp.stack([chances(shifts), default]))
    learned, initial, gain = (average(samples, exact=False) for samples in (after, before, before - after))
    return LearnedSchedule(chances(shifts), default, learned, initial, gain, history)
