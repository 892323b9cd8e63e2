"""Train a set of experts to fit outcome sequences, with the game value as the penalty on its complexity."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput, Scalar
from jaxminimax._pytrees import Result, frame
from jaxminimax.experiments.descent import Optimizer, check_optimizer, decaying_adam, descend
from jaxminimax.kernels import coins
from jaxminimax.kernels.blocks import matmul
from jaxminimax.kernels.reductions import Estimate, maximum
from jaxminimax.values.quantities import as_temperature
from jaxminimax.values.values import game_value

if TYPE_CHECKING:
    import pandas

Model = Callable[[Any], Float[Array, "experts rounds"]]


class TrainedExperts(Result):
    """What `train_experts` returns. On the training sequences `Minimax` loses `fit + value`.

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
        """The fit and the value: one row, or under `vmap` one for each run."""
        return frame({"fit": self.fit, "value": self.value})


def train_experts(
    model: Model,
    parameters: Any,
    outcomes: ArrayInput,
    *,
    key: PRNGKeyArray,
    weight: Scalar = 1.0,
    steps: int = 300,
    playouts: int = 256,
    temperature: Scalar | None = None,
    optimizer: Optimizer | None = None,
) -> TrainedExperts:
    """Minimise the best expert's mean loss + weight × the game value. At weight 1 that is the loss of `Minimax`.

    Args:
        model: a JAX function from parameters to an (N, T) table in [0, 1]. `jax.nn.sigmoid` gives a free table.
        parameters: where to start: any pytree of floats. Experts that start equal stay equal, so make them differ.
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
    parameters = jax.tree.map(lambda leaf: checks.as_float(checks.numeric("parameters", leaf)), parameters)
    table = checks.as_experts(model(parameters))
    sequences = checks.numeric("outcomes", outcomes)
    if sequences.ndim != 2 or not len(sequences) or sequences.shape[1] != table.shape[1]:
        raise ValueError(
            f"outcomes has shape {sequences.shape} but the model has {table.shape[1]} rounds: "
            f"give a (K, {table.shape[1]}) array, a row per sequence."
        )
    checks.check_binary("outcomes", sequences)
    check_optimizer(optimizer)
    numbers = checks.as_nonnegative("weight", weight), as_temperature(temperature)
    counts = checks.as_count("steps", steps), checks.as_count("playouts", playouts)
    sequences, key = checks.as_float(sequences, table.dtype), checks.need_key(key, "training experts")
    trained = _train(model, parameters, sequences, key, *numbers, *counts, optimizer)
    if not checks.is_traced(trained.fit) and np.isnan(trained.fit):
        raise ValueError("model left [0, 1] in training: end it with jax.nn.sigmoid, or take smaller steps.")
    return trained


def _fit(experts: Array, outcomes: Float[Array, "sequences rounds"], temperature: Any = None) -> Float[Array, ""]:
    """The mean over the sequences of the best expert's loss, y + f · (1 − 2y) on each round."""
    losses = outcomes.sum(axis=1, keepdims=True) + matmul(1 - 2 * outcomes, experts.T)
    if temperature is None:
        return losses.min(axis=1).mean()
    return -maximum(-losses, 1, jnp.maximum(temperature, 1e-6)).mean()


@functools.partial(jax.jit, static_argnames=("model", "steps", "playouts", "optimizer"))
def _train(
    model: Model,
    parameters: Any,
    outcomes: Array,
    key: Any,
    weight: Scalar,
    temperature: Scalar | None,
    steps: int,
    playouts: int,
    optimizer: Optimizer | None,
) -> TrainedExperts:
    price, training = jnp.asarray(weight, outcomes.dtype), coins.stream(key, "training")

    def objective(parameters: Any, step: Array) -> Array:
        experts, fresh = model(parameters), jax.random.fold_in(training, step)
        value = game_value(experts, key=fresh, playouts=playouts, temperature=temperature)
        return _fit(experts, outcomes, temperature) + price * value.mean

    parameters, history = descend(objective, parameters, optimizer or decaying_adam(0.1, steps), steps)
    experts = model(parameters)
    value = game_value(experts, key=coins.stream(key, "judging"))
    valid = (price >= 0) & checks.is_binary(outcomes).all() & checks.in_unit_interval(experts)
    return checks.nan_unless(valid, TrainedExperts(parameters, experts, _fit(experts, outcomes), value, history))
