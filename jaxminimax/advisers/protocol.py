"""The protocol of an adviser, and the calls through which the library runs one."""

import dataclasses
import operator
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxminimax._checks import is_traced
from jaxminimax._pytrees import Result, Settings
from jaxminimax.engine.protocol import shown
from jaxminimax.engine.stepwise import Round
from jaxminimax.game.rules import Game
from jaxminimax.kernels import tracing
from jaxminimax.losses.loss import Loss


class Row(Result):
    """A round as an adviser sees it.

    Attributes:
        index: the round's number.
        predictions: (N,) or (N, K), the experts' predictions, with gaps filled as `Game` describes. A class
            shows only its lowest and highest, except that `Switching` shows its table's.
        awake: (N,) False for an expert with a gap.
        loss: the game's loss.
    """

    index: Int[Array, "*block"]
    predictions: Array
    awake: Bool[Array, "*block experts"]
    loss: Loss


class Advice(Result):
    """What an adviser said, for one round or stacked over all.

    Attributes:
        predictions: what it would predict.
        probabilities: those predictions before any rounding.
        weights: its weight on each expert, or None.
        note: any pytree that it wants back with the round's label.
    """

    predictions: Any
    probabilities: Any = None
    weights: Any = None
    note: Any = None


class Label(Result):
    """An outcome that was bought and has arrived.

    Attributes:
        outcome: a float, or an int for one of K classes.
        weight: 1 over the chance that it had of being bought.
        advice: what the adviser said on its round.
    """

    outcome: Array
    weight: Float[Array, ""]
    advice: Advice


class Adviser(Settings):
    """A learner that `Guarded` follows while that pays. A subclass writes `start`, `predict` and `learn` in JAX.

    It needs no guarantee of its own. The guard keeps its bound whatever the advice, and ignores advice that is not a
    possible prediction. Floats and arrays among its attributes are pytree leaves.

    Example:
        >>> class LastOutcome(jm.Adviser):
        ...     def start(self, game):
        ...         return jnp.float32(0.5)
        ...     def predict(self, state, row):
        ...         return state
        ...     def learn(self, state, row, label):
        ...         return label.outcome
        >>> jm.advise(LastOutcome(), [[0, 0, 0]], [1, 0, 1]).predictions.tolist()
        [0.5, 1.0, 0.0]
    """

    def __init_subclass__(cls) -> None:
        # A parent's shortcut for whole blocks knows nothing of a subclass's own rule.
        if vars(cls).keys() & {"predict", "learn"} and "_advise_block" not in vars(cls):
            cls._advise_block = Adviser._advise_block  # type: ignore[method-assign]
        if "start" in vars(cls) and "_pads" not in vars(cls):
            cls._pads = Adviser._pads  # type: ignore[method-assign]

    def start(self, game: Game) -> Any:
        """The state before the first round: any pytree of fixed shape. A bare array arrives as a `Game` too."""
        raise NotImplementedError(f"{type(self).__name__} must define start(game).")

    def predict(self, state: Any, row: Row) -> Any:
        """A prediction for the round, or an `Advice` that holds one."""
        raise NotImplementedError(f"{type(self).__name__} must define predict(state, row).")

    def learn(self, state: Any, row: Row, label: Label) -> Any:
        """The state after a label. It is called only for those that were bought, when they arrive."""
        raise NotImplementedError(f"{type(self).__name__} must define learn(state, row, label).")

    def _for(self, game: Game) -> "Adviser":
        """What advises on this kind of game on its behalf."""
        return self

    def _check(self, game: Game) -> None:
        """Raise a ValueError for a game that it cannot advise on."""

    def _is_sound(self, game: Game) -> Bool[Array, ""] | bool:
        """Whether traced settings would have passed the checks."""
        return True

    def _pads(self) -> bool:
        """Whether rounds of agreement after the last leave its advice as it is."""
        return False

    def _advise_block(
        self, state: Any, block: Round, outcomes: Array, weights: Array, game: Game
    ) -> tuple[Any, Advice]:
        """The advice on a block of rounds with no delay. An outcome that was not bought is 0, and so is its weight."""

        def step(state: Any, inputs: tuple[Round, Array, Array]) -> tuple[Any, Advice]:
            now, outcome, weight = inputs
            advice = ask(self, state, now, game)
            return tell(self, state, now, advice, outcome, weight, game), dataclasses.replace(advice, note=None)

        return tracing.scan(step, state, (dataclasses.replace(block, drawn=None), outcomes, weights))


def check_adviser(adviser: Any) -> None:
    """Reject anything that is not an adviser."""
    if isinstance(adviser, type) and issubclass(adviser, Adviser):
        raise ValueError(f"adviser is a class: pass an instance, such as {adviser.__name__}().")
    if not isinstance(adviser, Adviser):
        raise ValueError(f"adviser is a {type(adviser).__name__}: pass one such as Leader(), or subclass Adviser.")


def first_state(adviser: Adviser, game: Game) -> Any:
    """An adviser's state before the first round, as arrays."""
    return jax.tree.map(jnp.asarray, adviser.start(game))


def ask(adviser: Adviser, state: Any, now: Round, game: Game) -> Advice:
    """An adviser's advice for a round, with its shape checked."""
    said = adviser.predict(state, Row(now.index, now.column, now.awake, game.loss))
    advice = said if isinstance(said, Advice) else Advice(said)
    prediction = jnp.asarray(advice.predictions, game.dtype)
    if prediction.shape != game.loss.shape:
        wanted = f"{game.loss.shape[0]} chances, one for each class" if game.loss.has_classes else "one number"
        raise ValueError(f"{type(adviser).__name__}.predict returned shape {prediction.shape}: return {wanted}.")
    unrounded = prediction if advice.probabilities is None else advice.probabilities
    return Advice(prediction, unrounded, advice.weights, advice.note)


def tell(adviser: Adviser, state: Any, now: Round, advice: Advice, outcome: Array, weight: Array, game: Game) -> Any:
    """An adviser's state after a round, whose label it sees only if the weight is positive."""
    row, label = Row(now.index, now.column, now.awake, game.loss), Label(shown(outcome, game), weight, advice)
    # Around a user's forecaster a live step runs without `jit`, where the branch would compile anew each round.
    return (_told if is_traced(state, row, label) else _compiled_told)(adviser, state, row, label)


def _told(adviser: Adviser, state: Any, row: Row, label: Label) -> Any:
    def learned(state: Any) -> Any:
        new = adviser.learn(state, row, label)
        if operator.ne(jax.tree.structure(new), jax.tree.structure(state)):
            raise ValueError(f"{type(adviser).__name__}.learn must return a state of the structure that start gave.")
        return new

    return tracing.cond(label.weight > 0, learned, lambda state: state, state)


_compiled_told = jax.jit(_told)
