"""The one protocol of forecasters and advisers, and the checked calls through which the library runs it."""

import operator
from collections.abc import Callable
from dataclasses import KW_ONLY, field, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxminimax import _checks as checks
from jaxminimax._pytrees import Result, Settings, settings
from jaxminimax.game import rules
from jaxminimax.game.rules import Game
from jaxminimax.kernels import PerRound, tracing
from jaxminimax.kernels.blocks import entry
from jaxminimax.kernels.recurrences import scan_or_sweep
from jaxminimax.kernels.reductions import Estimate
from jaxminimax.losses.loss import Loss

Key = PRNGKeyArray | None
# How many times each outcome of a block counts if it is queried, or None for once each.
Weights = PerRound | None


class Row(Result):
    """All that is known of a round before its outcome. In `draw` and `sweep` it holds a block of consecutive rounds.

    Attributes:
        index: the round's number, from 0.
        predictions: (N,) or (N, K), the experts' predictions, with gaps filled as `Game` describes. A class
            shows only its lowest and highest, except that `Switching` shows its table's.
        awake: (N,) False for an expert with a gap.
        loss: the game's loss.
        drawn: this round's entry of what the learner's `draw` returned.

    Example:
        >>> jm.Row(0, jnp.array([1.0, 3.0]), jnp.array([True, True]), jm.losses.Absolute()).dtype
        dtype('float32')
    """

    index: Int[Array, "*block"]
    predictions: Array
    awake: Bool[Array, "*block experts"]
    loss: Loss
    drawn: Any = None

    @property
    def dtype(self) -> np.dtype:
        """The game's precision."""
        return checks.float_dtype(self.predictions)


class Decision(Result):
    """A round's prediction, and whether its outcome is queried.

    Attributes:
        prediction: one number, or (K,) probabilities of classes.
        query_probability: the probability, given the past, that the outcome is queried.
        queried: whether the outcome is to be seen.
        probabilities: the prediction before any rounding to a class, or None.
        weights: (N,) the weight on each expert, or None.
        note: any pytree that `observe` should get back with the round's outcome.

    Example:
        >>> jm.Decision(0.5)
        Decision(prediction=0.5, query_probability=1.0, queried=True)
    """

    prediction: Any
    query_probability: Any = 1.0
    queried: Any = True
    _: KW_ONLY
    probabilities: Any = None
    weights: Any = None
    note: Any = None


class Feedback(Result):
    """A round's outcome, when it arrives.

    Attributes:
        outcome: a float, or an int for one of K classes. It is 0 if it was not seen.
        weight: 1 over the probability that it had of being seen, or 0 if it was not.
        decision: the one that `step` made on its round.

    Example:
        >>> jm.Feedback(jnp.int32(2), jnp.float32(1), jm.Decision(0.5)).as_float.dtype
        dtype('float32')
    """

    outcome: Array
    weight: Float[Array, ""]
    decision: Decision

    @property
    def as_float(self) -> Float[Array, ""]:
        """The outcome in the game's precision, as the loss takes it."""
        return self.outcome.astype(self.weight.dtype)


class Bound(Result):
    """A bound on the expected regret plus label costs, and the conditions under which it holds.

    Attributes:
        estimate: an `Estimate` of the bound. Its standard error is 0 if the bound is exact.
        safe_delay: how many rounds late an adversary must see the decisions for the bound to hold. 0 covers one that
            sees the current prediction, and None only an oblivious one, whose outcomes are fixed in advance.
        allows_delay: whether it holds when outcomes arrive late. If not, copies of the forecaster take turns.
        deviation: the regret passes the bound by over deviation · √ln(1/δ) with probability at most δ, or None.
        versus_hedge: Hedge's bound and the forecaster's own, where Hedge's may be the smaller.
        assumes: "chances" or "best_loss", if it holds only for outcomes that keep to that field of the game.

    Example:
        >>> jm.Bound(jm.Estimate(3.0, 0.0), safe_delay=0).allows_delay
        False
    """

    estimate: Estimate
    safe_delay: int | None = field(default=None, metadata={"static": True})
    _: KW_ONLY
    allows_delay: bool = field(default=False, metadata={"static": True})
    deviation: Any = None
    versus_hedge: Any = None
    assumes: str | None = field(default=None, metadata={"static": True})


class Learner(Settings):
    """The base of `Forecaster` and `Adviser`: an immutable pytree of settings, with pure methods in JAX.

    Floats and arrays among its attributes are leaves, which `vmap` can sweep. Ints, flags, strings and functions are
    static. Its state is any pytree of fixed shape. Under a delay, `step` runs several times before the first `observe`.
    """

    def __init_subclass__(cls) -> None:
        if parents := [parent.__name__ for parent in cls.__mro__[1:] if vars(parent).get("__final__")]:
            raise TypeError(
                f"{cls.__name__} subclasses the built-in {parents[0]}, which is final: subclass Forecaster instead, "
                f"keep {parents[0]}(…).for_game(game) in an attribute, and call its init, step and observe from yours."
            )

    def init(self, game: Game, key: Key) -> Any:
        """Begin a game.

        Args:
            game: the `Game`, with its whole table and no outcomes. A bare array arrives as a `Game` too.
            key: the caller's random key, or None if there was none.

        Returns:
            The state before the first round.
        """
        raise NotImplementedError(f"{type(self).__name__} has no init(game, key): define it, or use for_game(game).")

    def step(self, state: Any, row: Row) -> tuple[Any, Decision]:
        """Decide a round, and move on to the next.

        Args:
            state: the latest one.
            row: the round.

        Returns:
            The next state, and the `Decision`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define step(state, row).")

    def observe(self, state: Any, row: Row, feedback: Feedback) -> Any:
        """Learn from a round's outcome, when it arrives. It is also called, with a weight of 0, for one not queried.

        Args:
            state: the latest one.
            row: the round that the outcome belongs to.
            feedback: the outcome, its weight, and the decision of that round.

        Returns:
            The next state.
        """
        raise NotImplementedError(f"{type(self).__name__} must define observe(state, row, feedback).")

    def for_game(self, game: Game) -> "Learner":
        """Return the learner that plays this game, or raise a ValueError. One that reads ahead keeps the table in it.

        The library calls it before its own `jit`, so it can read the table's values unless the table is traced.
        """
        return self

    def prepare(self, game: Game, key: Key) -> "Learner":
        """Return a copy with the work done that all games on this table can share."""
        return self

    def draw(self, state: Any, rows: Row) -> Any:
        """Compute for a block of rounds what no outcome affects, such as coins. Each round gets its entry."""
        return None

    def sweep(self, state: Any, rows: Row, outcomes: PerRound, weights: Weights = None) -> tuple[Any, Decision]:
        """Play a block of rounds with no delay, and stack their decisions. An override must agree with stepping.

        A round's feedback has its entry of `weights`, by default 1, over the probability of its query.
        """

        def play_round(state: Any, row: Row, outcome: Array, weight: Array) -> tuple[Any, Decision]:
            state, decision = checked_step(self, state, row)
            state = checked_observe(self, state, row, feedback_on(row, decision, outcome, weight))
            return state, replace(decision, note=None)

        return scan_rows(play_round, state, with_draws(self, state, rows), outcomes, or_ones(weights, outcomes))

    def bound(self, game: Game, key: Key, playouts: int | None) -> Bound | None:
        """Return the `Bound` for `regret_bound`, or None. `playouts` is the caller's count for estimating it."""
        return None

    # Whether rounds of agreement after the last leave its decisions and its bound as they are.
    _pads: ClassVar[Any] = False


@settings
class Wrapper(Learner):
    """A learner around one that is already fitted to the game and its timing. It plays as that one does."""

    learner: Learner

    def prepare(self, game: Game, key: Key) -> Learner:
        return self._replace(learner=self.learner.prepare(game, key))

    def init(self, game: Game, key: Key) -> Any:
        return first_state(self.learner, game, key)

    def draw(self, state: Any, rows: Row) -> Any:
        return self.learner.draw(state, rows)

    def step(self, state: Any, row: Row) -> tuple[Any, Decision]:
        return checked_step(self.learner, state, row)

    def observe(self, state: Any, row: Row, feedback: Feedback) -> Any:
        return checked_observe(self.learner, state, row, feedback)

    def bound(self, game: Game, key: Key, playouts: int | None) -> Bound | None:
        return checked_bound(self.learner, game, key, playouts)


# Rows


def rows_at(game: Game, rounds: Int[Array, "*block"]) -> Row:
    """Read a round, or a block of consecutive ones."""
    columns = rules.columns(game, jnp.atleast_1d(rounds))
    predictions, awake = columns if rounds.ndim else entry(columns, 0)
    return Row(rounds, predictions, awake, game.loss)


def without_loss(row: Row) -> Row:
    """Drop the one field that all rounds share, so that rows can be stacked and sliced."""
    return replace(row, loss=None)  # type: ignore[arg-type]


def map_rows(function: Callable[..., Any], rows: Row, *per_round: Any) -> Any:
    """Apply `function(row, *entries)` to each round of a block at once."""
    return jax.vmap(lambda row, *own: function(replace(row, loss=rows.loss), *own))(without_loss(rows), *per_round)


def scan_rows(step: Callable[..., Any], carry: Any, rows: Row, *per_round: Any, unroll: int = 1) -> Any:
    """Scan `step(carry, row, *entries)` over a block."""

    def one(carry: Any, inputs: Any) -> Any:
        return step(carry, replace(inputs[0], loss=rows.loss), *inputs[1:])

    return tracing.scan(one, carry, (without_loss(rows), *per_round), unroll=unroll)


def with_draws(learner: Learner, state: Any, rows: Row) -> Row:
    """Add what the learner draws to a block, or to a single round."""
    if jnp.ndim(rows.index):
        return replace(rows, drawn=learner.draw(state, rows))
    block = Row(jnp.asarray(rows.index)[None], rows.predictions[None], rows.awake[None], rows.loss)
    return replace(rows, drawn=entry(learner.draw(state, block), 0))


def drawn(learner: Learner, state: Any, row: Row) -> Any:
    """Return the round's draws. They are made now if a user's wrapper has not passed `draw` on."""
    return with_draws(learner, state, row).drawn if row.drawn is None else row.drawn


# Checked calls


def first_state(learner: Learner, game: Game, key: Key) -> Any:
    """Call `init`. Numbers become arrays, and floats get at least the game's precision."""

    def widened(leaf: Any) -> Array:
        leaf = jnp.asarray(leaf)
        narrow = _is_float(leaf) and (leaf.weak_type or game.dtype == np.float64)
        return leaf.astype(game.dtype) if narrow else leaf

    try:
        return jax.tree.map(widened, learner.init(game, key))
    except TypeError as error:
        if key is None:
            error.add_note(f"If {type(learner).__name__} draws random numbers, pass key=jax.random.key(seed).")
        raise


def checked_step(learner: Learner, state: Any, row: Row) -> tuple[Any, Decision]:
    """Call `step`, and check what it returns."""
    returned = learner.step(state, row)
    if not (isinstance(returned, tuple) and len(returned) == 2 and isinstance(returned[1], Decision)):
        raise ValueError(f"{type(learner).__name__}.step must return (state, jaxminimax.Decision(prediction)).")
    return _like(state, returned[0], f"{type(learner).__name__}.step"), as_arrays(returned[1], row)


def checked_observe(learner: Learner, state: Any, row: Row, feedback: Feedback) -> Any:
    """Call `observe`, and check what it returns."""
    return _like(state, learner.observe(state, row, feedback), f"{type(learner).__name__}.observe")


def observe_if_seen(learn: Callable[[Any], Any], state: Any, feedback: Feedback, name: str) -> Any:
    """Apply `learn` to the state only if the outcome was seen."""
    return tracing.cond(feedback.weight > 0, lambda state: _like(state, learn(state), name), lambda state: state, state)


def checked_sweep(learner: Learner, state: Any, rows: Row, outcomes: PerRound, weights: Weights) -> tuple[Any, Any]:
    """Call `sweep`, and check what it returns."""
    after, decisions = learner.sweep(state, rows, outcomes, weights)
    return _like(state, after, f"{type(learner).__name__}.sweep"), as_arrays(replace(decisions, note=None), rows)


def scan_or_swept(learner: Learner, swept: Any, state: Any, rows: Row, outcomes: PerRound, weights: Weights) -> Any:
    """Play a block by `swept(learner, state, rows, outcomes, weights)` on an accelerator, and otherwise by a scan."""

    def sweep(learner: Learner, state: Any, rows: Row, *per_round: PerRound) -> tuple[Any, Decision]:
        after, decisions = swept(learner, state, rows, *per_round)
        return after, as_arrays(decisions, rows)

    return scan_or_sweep(Learner.sweep, sweep, learner, state, rows, outcomes, or_ones(weights, outcomes))


def checked_bound(learner: Learner, game: Game, key: Key, playouts: int | None) -> Bound | None:
    """Call `bound`, and check what it returns."""
    bound = learner.bound(game, key, playouts)
    if bound is None:
        return None
    if not (isinstance(bound, Bound) and isinstance(bound.estimate, tuple) and len(bound.estimate) == 2):
        raise ValueError(
            f"{type(learner).__name__}.bound returned {bound!r}: return jaxminimax.Bound(Estimate(mean, stderr)), "
            "with a stderr of 0.0 if it is exact, or None for no bound."
        )
    return replace(bound, estimate=Estimate(*(jnp.asarray(part, game.dtype) for part in bound.estimate)))


def _is_float(array: Array) -> bool:
    return jnp.issubdtype(array.dtype, jnp.floating)


def _like(old: Any, new: Any, method: str) -> Any:
    """Give a new state's floats the old one's precision, which a loop needs."""
    if operator.ne(jax.tree.structure(new), jax.tree.structure(old)):
        raise ValueError(f"{method} must return a state of the structure that the first one had.")
    return jax.tree.map(lambda was, now: jnp.asarray(now, was.dtype) if _is_float(was) else now, old, new)


# Decisions and feedback


def as_arrays(decision: Decision, row: Row) -> Decision:
    """Check the shapes of a decision for a round or a block, and turn its numbers into arrays of fixed types."""
    shape, loss = jnp.shape(row.index), row.loss
    prediction, chance = (jnp.asarray(part, row.dtype) for part in (decision.prediction, decision.query_probability))
    queried = jnp.asarray(decision.queried, bool)
    if prediction.shape != shape + loss.shape or not {chance.shape, queried.shape} <= {shape, ()}:
        shapes = (prediction.shape, chance.shape, queried.shape)
        but = f", but {loss.shape[0]} as the prediction" if loss.shape else ""
        raise ValueError(f"a decision's fields have shapes {shapes}: give one number each for a round{but}.")
    if decision.weights is not None and jnp.shape(decision.weights) != row.awake.shape:
        raise ValueError(f"a decision's weights have shape {jnp.shape(decision.weights)}: give one for each expert.")
    # A skip at the default probability of 1 can only be a certain skip.
    chance = jnp.broadcast_to(jnp.where(~queried & (chance == 1), 0, chance), shape)
    return replace(decision, prediction=prediction, query_probability=chance, queried=jnp.broadcast_to(queried, shape))


def or_ones(weights: Weights, outcomes: PerRound) -> PerRound:
    """Fill in the default weights of a block."""
    return jnp.ones_like(outcomes) if weights is None else weights


def with_query(decision: Decision, query: Decision) -> Decision:
    """Return a decision with the query of another."""
    return replace(decision, query_probability=query.query_probability, queried=query.queried)


def importance(decision: Decision) -> Float[Array, "..."]:
    """Return 1/q on a query and 0 on a skip, which makes a weighted loss unbiased."""
    return jnp.where(decision.queried, 1 / jnp.where(decision.queried, decision.query_probability, 1), 0)


def feedback_on(row: Row, decision: Decision, outcome: Array, weight: Array | float = 1.0) -> Feedback:
    """Show as much of a round's outcome as the decision queried. A `weight` of 0 withholds it in any case."""
    weight = weight * importance(decision)
    outcome = jnp.where(weight > 0, outcome, 0)
    return Feedback(outcome.astype(jnp.int32 if row.loss.has_classes else row.dtype), weight, decision)


def impossible(decisions: Decision, game: Game) -> Bool[Array, " rounds"]:
    """Flag the rounds with a NaN, a number out of range by more than rounding, or a query of probability 0."""
    chance = decisions.query_probability
    in_range = game.loss.are_predictions(decisions.prediction) & (jnp.abs(chance - 0.5) <= 0.50001)
    return ~in_range | (decisions.queried & (chance <= 0))


def decision_hint(game: Game) -> str:
    """Say how to mend an impossible decision."""
    hint = f"{game.loss.prediction_hint}, and the query probability in [0, 1] and above 0 on a query"
    return f"see that {type(game.experts).__name__}.best is finite, and {hint}" if game.is_class else hint
