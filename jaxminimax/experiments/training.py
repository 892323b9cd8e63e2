"""Train the adversary, the query schedule or the experts with optax, with the game inside the loss."""

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput, Scalar
from jaxminimax._pytrees import Result, Settings, frame
from jaxminimax.engine.play import regret_bound
from jaxminimax.exact.stochastic import MOST_ROUNDS_AT_A_COST, as_rules, stochastic_value
from jaxminimax.forecasters.label_efficient.forecaster import LabelEfficient
from jaxminimax.game import rules
from jaxminimax.kernels import coins
from jaxminimax.kernels.blocks import matmul
from jaxminimax.kernels.reductions import Estimate, average, clip_rounding, maximum
from jaxminimax.values.quantities import as_temperature
from jaxminimax.values.values import game_value

if TYPE_CHECKING:
    import pandas

Optimizer: TypeAlias = optax.GradientTransformation | None

_MOST_ROUNDS = 20
# Two schedules are judged on the same fresh keys, whose spread gives the standard error of the difference.
_TRIALS, _TRIAL_PLAYOUTS = 16, 4096


def _check_optimizer(optimizer: Any) -> None:
    if optimizer is not None and not isinstance(optimizer, optax.GradientTransformation):
        raise ValueError(f"optimizer is {optimizer!r}: pass one of optax's, such as optax.adam(0.1).")


def _descend(
    loss: Callable[..., Array], parameters: Any, optimizer: Optimizer, steps: int, rate: float, **adam: float
) -> tuple[Any, Float[Array, " steps"]]:
    """Return the parameters after `steps` updates on `loss(parameters, step)`, and the loss before each update."""
    # These objectives have kinks or noise at their optima, where steps of a fixed size never settle.
    rule = optimizer or optax.adam(optax.cosine_decay_schedule(rate, steps), **adam)

    def update(carry: tuple[Any, Any], step: Array) -> tuple[tuple[Any, Any], Array]:
        parameters, state = carry
        value, slopes = jax.value_and_grad(loss)(parameters, step)
        # optax mixes its integer step counts with floats.
        with jax.numpy_dtype_promotion("standard"):
            updates, state = rule.update(slopes, state, parameters)
            return (optax.apply_updates(parameters, updates), state), value

    (parameters, _), losses = lax.scan(update, (parameters, rule.init(parameters)), jnp.arange(steps, dtype=jnp.int32))
    return parameters, losses


def _frame_of(result: Any, *names: str) -> "pandas.DataFrame":
    return frame({name: getattr(result, name) for name in names})[list(names)]


class LearnedAdversary(Result):
    """A distribution of outcomes against which no expected regret is below `value`, a lower bound on the game's.

    Attributes:
        distribution: (2^T,) chances of the outcome sequences, with round 0 as the top bit of an index.
        value: one number.
        history: (steps,) the value before each step.

    Example:
        >>> jm.experiments.LearnedAdversary(np.full(2, 0.5), np.float32(0.5), np.zeros(1)).to_frame().shape
        (2, 2)
    """

    distribution: Float[Array, " sequences"]
    value: Float[Array, ""]
    history: Float[Array, " steps"]

    def to_frame(self) -> "pandas.DataFrame":
        """Return a row per outcome sequence."""
        return _frame_of(self, "distribution", "value")


def learn_adversary(
    experts: ArrayInput,
    observed: ArrayInput = None,
    *,
    cost: Scalar | None = None,
    steps: int = 5000,
    optimizer: Optimizer = None,
) -> LearnedAdversary:
    """Climb `exact.stochastic_value` from the uniform distribution, towards the value that `exact.solve` finds.

    Args:
        experts: (N, T) predictions in [0, 1], for up to 20 rounds, or 15 with a cost.
        observed: (T,) flags for the outcomes that the player sees, by default all.
        cost: in place of a mask, the price at which the player may buy any label.
        steps: how many updates to make to the 2^T logits.
        optimizer: any of optax's. The default is Adam, with a step that decays from 0.1 to 0.

    Returns:
        A `LearnedAdversary`, with the (2^T,) `distribution` and its `value`.

    Example:
        >>> round(float(jm.experiments.learn_adversary([[0, 0], [1, 1]], [False, True]).value), 3)
        1.0
    """
    table = checks.as_experts(rules.binary_table(experts, "learn_adversary"))
    mask, cost = as_rules(table.shape, observed, cost)
    limit = _MOST_ROUNDS if cost is None else MOST_ROUNDS_AT_A_COST
    if table.shape[1] > limit:
        raise ValueError(
            f"experts has {table.shape[1]} rounds, above the limit of {limit} for a logit per outcome sequence: "
            "use fewer rounds, or play adversaries with simulate."
        )
    _check_optimizer(optimizer)
    mask = checks.as_float(mask, table.dtype) if cost is None else None
    return _ascend(table, mask, cost, checks.as_count("steps", steps), optimizer)


@functools.partial(jax.jit, static_argnames=("steps", "optimizer"))
def _ascend(experts: Array, observed: Any, cost: Any, steps: int, optimizer: Optimizer) -> LearnedAdversary:
    def value(logits: Array) -> Array:
        return stochastic_value(experts, jax.nn.softmax(logits), observed, cost=cost)

    uniform = jnp.zeros(2 ** experts.shape[1], experts.dtype)
    # Slopes shrink with the probabilities, so Adam needs a short memory of their size, and a tiny epsilon.
    logits, losses = _descend(lambda logits, _: -value(logits), uniform, optimizer, steps, 0.1, b2=0.9, eps=1e-16)
    return LearnedAdversary(jax.nn.softmax(logits), value(logits), -losses)


class LearnedSchedule(Result):
    """Chances of a query for `LabelEfficient(adaptive=False, schedule=...)`, judged on fresh playouts.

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
        """Return a row per round, with the two schedules."""
        return _frame_of(self, "schedule", "default")


def learn_schedule(
    experts: rules.Experts,
    cost: Scalar | None = None,
    *,
    key: PRNGKeyArray,
    budget: int | None = None,
    steps: int = 200,
    playouts: int = 4096,
    optimizer: Optimizer = None,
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
    _check_optimizer(optimizer)
    counts = checks.as_count("steps", steps), checks.as_count("playouts", playouts)
    table, key = rules.as_game(experts), checks.need_key(key, "learning a schedule")
    return _learn_schedule(LabelEfficient(cost, budget, adaptive=False), table, key, *counts, optimizer)


@functools.partial(jax.jit, static_argnames=("steps", "playouts", "optimizer"))
def _learn_schedule(
    forecaster: LabelEfficient, experts: rules.Game, key: Any, steps: int, playouts: int, optimizer: Optimizer
) -> LearnedSchedule:
    default, training = forecaster.query_schedule(experts, key=key), coins.stream(key, "training")

    def chances(shifts: Array) -> Array:
        # The slope passes through the cap, so that a chance of 1 can fall again.
        return clip_rounding(default * jnp.exp(jnp.minimum(shifts, 20)), 0, 1)

    def bound(schedule: Array, key: Any, count: int) -> Array:
        scheduled = LabelEfficient(forecaster.cost, forecaster.budget, adaptive=False, schedule=schedule)
        return regret_bound(scheduled, experts, key=key, playouts=count).mean

    def loss(shifts: Array, step: Array) -> Array:
        return bound(chances(shifts), jax.random.fold_in(training, step), playouts)

    shifts, history = _descend(loss, jnp.zeros_like(default), optimizer, steps, 0.03)

    def trials(schedule: Array) -> Float[Array, " trials"]:
        keys = jax.random.split(coins.stream(key, "judging"), _TRIALS)
        return lax.map(lambda key: bound(schedule, key, max(playouts, _TRIAL_PLAYOUTS)), keys)

    after, before = lax.map(trials, jnp.stack([chances(shifts), default]))
    learned, initial, gain = (average(samples, exact=False) for samples in (after, before, before - after))
    return LearnedSchedule(chances(shifts), default, learned, initial, gain, history)


class TrainedExperts(Result):
    """Experts that `train_experts` fitted. On the training sequences `Minimax` loses `fit + value`.

    Attributes:
        parameters: the model's, after training.
        experts: (N, T) its table.
        fit: the best expert's loss, averaged over the training sequences, with a hard minimum.
        value: the game value, from fresh playouts and a hard maximum.
        history: (steps,) the objective before each step.

    Example:
        >>> value = jm.game_value(table := np.eye(2))
        >>> list(jm.experiments.TrainedExperts(None, table, np.float32(0), value, np.zeros(1)).to_frame())
        ['fit', 'value_mean', 'value_stderr']
    """

    parameters: Any
    experts: Float[Array, "experts rounds"]
    fit: Float[Array, ""]
    value: Estimate
    history: Float[Array, " steps"]

    def to_frame(self) -> "pandas.DataFrame":
        """Return the fit and the value: one row, or under `vmap` one for each run."""
        return frame({"fit": self.fit, "value": self.value})


def train_experts(
    model: Callable[[Any], Float[Array, "experts rounds"]],
    parameters: Any,
    outcomes: ArrayInput,
    *,
    key: PRNGKeyArray,
    weight: Scalar = 1.0,
    steps: int = 300,
    playouts: int = 256,
    temperature: Scalar | None = None,
    optimizer: Optimizer = None,
) -> TrainedExperts:
    """Minimise the best expert's mean loss + weight × the game value. At weight 1 that is the loss of `Minimax`.

    Args:
        model: a JAX function from parameters to an (N, T) table in [0, 1]. `jax.nn.sigmoid` gives a free table.
        parameters: where to start: any pytree of floats, or an Equinox module, whose other fields stay as they are.
            Experts that start equal stay equal, so make them differ.
        outcomes: (K, T) sequences of 0 and 1, such as K users' opinions of T items.
        key: a random key.
        weight: the price of a unit of game value. Sweep it with `jax.vmap`.
        steps: how many updates to make.
        playouts: how many fresh ones each step draws.
        temperature: softens the choice of the best expert in both terms while training.
        optimizer: any of optax's. The default is Adam, with a step that decays from 0.1 to 0.

    Returns:
        `TrainedExperts`, with the `parameters`, their (N, T) `experts`, the `fit` and the `value`.

    Example:
        >>> train, key = jm.experiments.train_experts, jax.random.key(0)
        >>> train(jax.nn.sigmoid, np.zeros((1, 2)), [[1, 0]], key=key, steps=50).experts.round().tolist()
        [[1.0, 0.0]]
    """
    if not callable(model):
        raise ValueError("model is not a function: pass one from the parameters to a table, such as jax.nn.sigmoid.")
    partial, floats = _PartialModel.split(model, parameters)
    table = checks.as_experts(partial(floats))
    sequences = checks.numeric("outcomes", outcomes)
    if sequences.ndim != 2 or not len(sequences) or sequences.shape[1] != table.shape[1]:
        raise ValueError(
            f"outcomes has shape {sequences.shape} but the model has {table.shape[1]} rounds: "
            f"give a (K, {table.shape[1]}) array, a row per sequence."
        )
    checks.check_binary("outcomes", sequences)
    _check_optimizer(optimizer)
    numbers = checks.as_nonnegative("weight", weight), as_temperature(temperature)
    counts = checks.as_count("steps", steps), checks.as_count("playouts", playouts)
    sequences, key = checks.as_float(sequences, table.dtype), checks.need_key(key, "training experts")
    trained = _train(partial, floats, sequences, key, *numbers, *counts, optimizer)
    if not checks.is_traced(trained.fit) and np.isnan(trained.fit):
        raise ValueError("model left [0, 1] in training: end it with jax.nn.sigmoid, or take smaller steps.")
    return dataclasses.replace(trained, parameters=partial.joined(trained.parameters))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _PartialModel(Settings):
    """A model as a function of its floats alone. A module also holds functions and counts, which have no gradient."""

    function: Any
    fixed: tuple[Any, ...]

    @classmethod
    def split(cls, function: Any, parameters: Any) -> tuple["_PartialModel", Any]:
        def floats(path: Any, leaf: Any) -> Array | None:
            is_field = path and isinstance(path[-1], jax.tree_util.GetAttrKey)
            is_float = isinstance(leaf, float) or (hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jnp.floating))
            if callable(leaf) or (is_field and not is_float):
                return None
            return checks.as_float(checks.numeric("parameters", leaf))

        leaves, structure = jax.tree.flatten_with_path(parameters)
        trained = [floats(path, leaf) for path, leaf in leaves]
        fixed = (leaf if own is None else None for (_, leaf), own in zip(leaves, trained, strict=True))
        return cls(function, (structure, *fixed)), jax.tree.unflatten(structure, trained)

    def joined(self, floats: Any) -> Any:
        structure, *fixed = self.fixed
        trained = iter(jax.tree.leaves(floats))
        return structure.unflatten([next(trained) if leaf is None else leaf for leaf in fixed])

    def __call__(self, floats: Any) -> Array:
        return self.function(self.joined(floats))


def _fit(experts: Array, outcomes: Float[Array, "sequences rounds"], temperature: Any = None) -> Float[Array, ""]:
    """Return the mean over the sequences of the best expert's loss, y + f · (1 − 2y) on each round."""
    losses = outcomes.sum(axis=1, keepdims=True) + matmul(1 - 2 * outcomes, experts.T)
    if temperature is None:
        return losses.min(axis=1).mean()
    return -maximum(-losses, 1, jnp.maximum(temperature, 1e-6)).mean()


@functools.partial(jax.jit, static_argnames=("steps", "playouts", "optimizer"))
def _train(
    model: _PartialModel,
    parameters: Any,
    outcomes: Array,
    key: Any,
    weight: Scalar,
    temperature: Scalar | None,
    steps: int,
    playouts: int,
    optimizer: Optimizer,
) -> TrainedExperts:
    price, training = jnp.asarray(weight, outcomes.dtype), coins.stream(key, "training")

    def objective(parameters: Any, step: Array) -> Array:
        experts, fresh = model(parameters), jax.random.fold_in(training, step)
        value = game_value(experts, key=fresh, playouts=playouts, temperature=temperature)
        return _fit(experts, outcomes, temperature) + price * value.mean

    parameters, history = _descend(objective, parameters, optimizer, steps, 0.1)
    experts = model(parameters)
    value = game_value(experts, key=coins.stream(key, "judging"))
    valid = (price >= 0) & checks.is_binary(outcomes).all() & checks.in_unit_interval(experts)
    return checks.nan_unless(valid, TrainedExperts(parameters, experts, _fit(experts, outcomes), value, history))
