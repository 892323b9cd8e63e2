"""`Adviser`, a short form of the protocol for learners that never query, and `advise`, which runs one alone."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput
from jaxminimax._pytrees import Result
from jaxminimax.engine.delay import SeenOnly
from jaxminimax.engine.play import decisions, fitted
from jaxminimax.engine.protocol import (
    Decision,
    Feedback,
    Key,
    Learner,
    Row,
    observe_if_seen,
)
from jaxminimax.engine.stepping import Querying
from jaxminimax.game import rules
from jaxminimax.game.regret import as_seen
from jaxminimax.game.rules import Experts, Game


class Advice(Result):
    """An adviser's output, for one round or stacked over all.

    Attributes:
        predictions: the predictions that it advises.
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
        advice: the adviser's own, from that round.
    """

    outcome: Array
    weight: Float[Array, ""]
    advice: Advice


class Adviser(Learner):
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

    def start(self, game: Game) -> Any:
        """Return the state before the first round: any pytree of fixed shape. A bare array arrives as a `Game` too."""
        raise NotImplementedError(f"{type(self).__name__} must define start(game).")

    def predict(self, state: Any, row: Row) -> Any:
        """Return a prediction for the round, or an `Advice` that holds one."""
        raise NotImplementedError(f"{type(self).__name__} must define predict(state, row).")

    def learn(self, state: Any, row: Row, label: Label) -> Any:
        """Return the state after a label. It is called only for those that were bought, when they arrive."""
        raise NotImplementedError(f"{type(self).__name__} must define learn(state, row, label).")

    def init(self, game: Game, key: Key) -> Any:
        return self.start(game)

    def step(self, state: Any, row: Row) -> tuple[Any, Decision]:
        decision = as_decision(self.predict(state, row))
        prediction = jnp.asarray(decision.prediction, row.dtype)
        if prediction.shape != row.loss.shape:
            wanted = f"{row.loss.shape[0]} chances, one for each class" if row.loss.has_classes else "one number"
            raise ValueError(f"{type(self).__name__}.predict returned shape {prediction.shape}: return {wanted}.")
        return state, decision

    def observe(self, state: Any, row: Row, feedback: Feedback) -> Any:
        label = Label(feedback.outcome, feedback.weight, as_advice(feedback.decision))
        return observe_if_seen(lambda own: self.learn(own, row, label), state, feedback, f"{type(self).__name__}.learn")


def as_decision(said: Any) -> Decision:
    """Turn a prediction, or an `Advice`, into a decision."""
    advice = said if isinstance(said, Advice) else Advice(said)
    return Decision(advice.predictions, probabilities=advice.probabilities, weights=advice.weights, note=advice.note)


def as_advice(decision: Decision) -> Advice:
    """Turn a decision into advice, whose probabilities are the predictions unless it gave others."""
    unrounded = decision.prediction if decision.probabilities is None else decision.probabilities
    return Advice(decision.prediction, unrounded, decision.weights, decision.note)


def as_adviser(adviser: Any) -> Learner:
    """Check an adviser, or a forecaster that is to serve as one."""
    if isinstance(adviser, type) and issubclass(adviser, Learner):
        raise ValueError(f"adviser is a class: pass an instance, such as {adviser.__name__}().")
    if not isinstance(adviser, Learner):
        raise ValueError(f"adviser is a {type(adviser).__name__}: pass one such as Leader(), or subclass Adviser.")
    parts = jax.tree.leaves(adviser, is_leaf=lambda part: isinstance(part, Querying))
    if any(isinstance(part, Querying) for part in parts):
        raise ValueError(f"adviser {adviser!r} chooses which outcomes to see: pass one that sees all, such as Hedge().")
    return adviser if isinstance(adviser, Adviser) else SeenOnly(adviser)


def advise(
    adviser: Learner, experts: Experts, outcomes: ArrayInput, *, observed: ArrayInput = None, key: Key = None
) -> Advice:
    """Run an adviser without a guard. On each round it has the labels that have arrived before.

    Args:
        adviser: such as `advisers.Leader()`, or any forecaster that sees every outcome.
        experts: (N, T) predictions in [0, 1], or a `Game`.
        outcomes: (T,) outcomes. Those not observed are ignored and may be NaN.
        observed: (T,) flags, by default all true.
        key: needed if it samples.

    Returns:
        An `Advice` with `predictions`, (T,) or (T, K); `probabilities`, the same before any rounding; and `weights`,
        (T, N), or None if the adviser has none.

    Example:
        >>> jm.advise(jm.advisers.Leader(), [[0, 0], [1, 1]], [1, 0]).weights.tolist()
        [[0.5, 0.5], [0.0, 1.0]]
    """
    adviser, game, key = as_adviser(adviser), rules.as_game(experts), checks.as_key(key)
    seen, flags, valid = as_seen(game, outcomes, observed)
    learner, long = fitted(adviser, game, seen, flags, key)
    seen, weights = (rules.lengthened(each, long.rounds) for each in (seen, flags.astype(game.dtype)))
    advice = as_advice(decisions(learner, long, seen, key, weights, full=True))
    advice = checks.nan_unless(valid, advice) if checks.is_traced(valid) else advice
    return jax.tree.map(lambda leaf: rules.shortened(leaf, game.rounds), advice)
