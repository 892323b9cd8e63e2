"""`Forecaster`, which can also be stepped by hand. A step reads one column, and never the whole table."""

import operator
from dataclasses import field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from jaxminimax import _checks as checks
from jaxminimax._checks import Scalar
from jaxminimax._pytrees import Result
from jaxminimax.engine import delay
from jaxminimax.engine.protocol import (
    Decision,
    Key,
    Learner,
    as_arrays,
    checked_observe,
    checked_step,
    feedback_on,
    first_state,
    rows_at,
    with_draws,
    with_query,
)
from jaxminimax.game import assumptions, rules
from jaxminimax.game.regret import check_outcomes
from jaxminimax.game.rules import Experts, Game
from jaxminimax.kernels import tracing

# Defining one of these names is an error, and each has its step to take.
_REPLACED = {
    "start": "write init(self, game, key)",
    "decide": "write step(self, state, row), which returns (state, decision)",
    "update": "write observe(self, state, row, feedback)",
    "play_block": "write sweep(self, state, rows, outcomes, weights)",
    "check_table": "write for_game(self, game), which returns self",
    "safe_delay": "return Bound(estimate, safe_delay) from bound(self, game, key, playouts)",
}


class State(Result):
    """A game that is stepped by hand, before round `round`. The other fields may change between releases."""

    round: Int[Array, ""]
    # The learner's state, and a flag that turns False, and every later prediction NaN, once a traced value is bad.
    _carry: tuple[Any, Bool[Array, ""]]
    # The rules, with only the shape of the table.
    _game: Game
    # Cache of the flattened learner and rules, to save Python time on each step.
    _leaves: list[Any]
    _structure: Any = field(metadata={"static": True})


class Forecaster(Learner):
    """The base of every forecaster. A subclass writes `init`, `step` and `observe` in JAX; the rest is optional.

    `start`, `decide` and `update` step any forecaster by hand, and cannot be overridden. If it buys labels, its
    attribute `cost` is the price of one that its bound includes, and `budget` the most that it can buy.

    Example:
        >>> class Repeat(jm.Forecaster):
        ...     def init(self, game, key):
        ...         return 0.5
        ...     def step(self, state, row):
        ...         return state, jm.Decision(state)
        ...     def observe(self, state, row, feedback):
        ...         return feedback.outcome
        >>> jm.play(Repeat(), [[0, 0, 0]], [1, 1, 0]).predictions.tolist()
        [0.5, 1.0, 1.0]
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        own = [name for name in _REPLACED if getattr(cls, name, None) is not getattr(Forecaster, name, None)]
        if own:
            steps = "; ".join(f"in place of {name}, {_REPLACED[name]}" for name in own)
            raise TypeError(f"{cls.__name__} must use init, step and observe (see CHANGELOG.md): {steps}.")

    def start(self, experts: Experts, *, key: Key = None) -> State:
        """Begin a game to step by hand. Only this call reads the settings, and checks the table's values.

        Args:
            experts: (N, T) predictions in [0, 1], a `Game`, or one of `jaxminimax.classes`.
            key: a random key, if the forecaster samples.

        Returns:
            The state before the first round.
        """
        game = rules.as_game(experts)
        if game.timing and not game.timing.is_in_order:
            raise ValueError("the game's rounds are not in the order of their issue days: sort them, or use play.")
        learner, outline = delay.bind(self, game), rules.outline(game)
        leaves, structure = jax.tree.flatten((learner, outline))
        carry = _start(learner, game, checks.as_key(key))
        return State(np.int32(0), carry, outline, jax.tree.map(jnp.asarray, leaves), structure)  # type: ignore[arg-type]

    def decide(self, experts: Experts, state: State) -> Decision:
        """Decide the next round. It is pure: the same state draws the same coin.

        Args:
            experts: what `start` was given.
            state: from `start` or the last `update`.

        Returns:
            The prediction, a scalar or (K,) probabilities, and whether to query its outcome.
        """
        return _decide(*_arguments(experts, state))

    def update(self, experts: Experts, state: State, decision: Decision, outcome: Any = None) -> State:
        """Finish the round. Under a delay the outcome is held until it is due.

        Args:
            experts: what `start` was given.
            state: the one that `decide` was given.
            decision: what `decide` returned.
            outcome: a scalar. It matters only if it was queried.

        Returns:
            The state before the next round.
        """
        arguments = _arguments(experts, state)
        if not isinstance(decision, Decision):
            raise ValueError(f"decision is a {type(decision).__name__}: pass what decide returned.")
        made = (decision.prediction, decision.query_probability, decision.queried)
        carry = _update(*arguments, made, _as_outcome(outcome, decision, state))
        return State(state.round + 1, carry, state._game, state._leaves, state._structure)

    def safe_delay(self, rounds: int) -> int | None:
        """Say how many rounds late an adversary must see the decisions for the bound to hold.

        Args:
            rounds: the length of a binary game.

        Returns:
            0 if it holds against one that sees the current prediction, and None if only against an oblivious one.
        """
        return delay.safe_delay(self, rules.bare(np.zeros((1, checks.as_count("rounds", rounds)), np.float32)))

    @property
    def label_cost(self) -> Scalar:
        """The price of a label that its bound includes: its attribute `cost`, or 0."""
        cost = getattr(self, "cost", None)
        return 0.0 if cost is None else cost


class Querying(Forecaster):
    """A built-in forecaster that leaves some outcomes unseen. It has no rule for a delay, and cannot be advice."""

    def for_game(self, game: Game) -> Learner:
        if game.is_late:
            raise ValueError(
                f"forecaster {self!r} does not see every outcome in turn, so it has no rule for a delay: "
                "use Minimax or Guarded(Minimax()), or a Game in which no outcome is late."
            )
        if not game.is_open:
            assumptions.check_worst_case(game, type(self).__name__)
        return self


def check_forecaster(forecaster: Any) -> None:
    """Reject anything that is not a forecaster."""
    if isinstance(forecaster, type) and issubclass(forecaster, Forecaster):
        raise ValueError(f"forecaster is a class: pass an instance, such as {forecaster.__name__}().")
    if not isinstance(forecaster, Forecaster):
        raise ValueError(
            f"forecaster is a {type(forecaster).__name__}: pass one such as Minimax(), or subclass Forecaster."
        )


@jax.jit
@tracing.portable
def _start(learner: Learner, game: Game, key: Key) -> tuple[Any, Array]:
    return first_state(learner, game, key), learner._is_sound() & rules.is_valid(game)


def _stepped(structure: Any, leaves: Any, index: Array, carry: Any, source: Array | None) -> tuple[Any, ...]:
    """Return the learner, the game, the round, the state after the step, and the decision."""
    learner, game = structure.unflatten(leaves)
    if source is None:
        row = rows_at(game, index)
    elif source.ndim == len(game.shape):
        row = rows_at(game._replace(experts=source), index)
    else:
        row = replace(rows_at(game._replace(experts=source[:, None]), jnp.int32(0)), index=index)
    row = with_draws(learner, carry[0], row)
    return learner, game, row, *checked_step(learner, carry[0], row)


@jax.jit(static_argnums=0)
def _decide(structure: Any, leaves: Any, index: Array, carry: Any, source: Array | None) -> Decision:
    _, game, *_, decision = _stepped(structure, leaves, index, carry, source)
    return checks.nan_unless(carry[1] & (index < game.rounds), replace(decision, note=None))


@jax.jit(static_argnums=0)
def _update(structure: Any, leaves: Any, index: Array, carry: Any, source: Any, made: Any, outcome: Array) -> Any:
    # The step is taken again for its state and its note, and the compiler drops whatever those do not need.
    learner, game, row, state, own = _stepped(structure, leaves, index, carry, source)
    made = as_arrays(Decision(*made), row)
    wanted = ~jnp.isnan(outcome) & rules.is_real(game, index) if game.timing else jnp.bool_(True)
    feedback = feedback_on(
        row, replace(with_query(own, made), prediction=made.prediction), outcome, wanted.astype(game.dtype)
    )
    valid = carry[1] & (game.loss.are_outcomes(outcome) | ~made.queried | ~wanted)
    return checked_observe(learner, state, row, feedback), valid


def _arguments(experts: Experts, state: State) -> tuple[Any, ...]:
    if not isinstance(state, State):
        raise ValueError(f"state is a {type(state).__name__}: pass what start or update returned.")
    index = None if isinstance(state.round, jax.core.Tracer) else int(state.round)
    if index is not None and index >= state._game.rounds:
        raise ValueError(f"state is at round {index}, past the last of {index} rounds: call start for a new game.")
    return state._structure, state._leaves, state.round, state._carry, _source(experts, state._game, index)


def _source(experts: Experts, game: Game, index: int | None) -> Any:
    """Check the table, and return it, or only the round's column if it is on the host. A class is in the state."""
    started, table = game.experts, experts.experts if isinstance(experts, Game) else experts
    if game.is_class:
        if type(table) is not type(started) or table.rounds != started.rounds:
            raise ValueError(f"experts is not the {type(started).__name__} that was given to start: pass that.")
        return None
    if not isinstance(experts, Game) and not game._bare:
        raise ValueError("experts is a bare array: pass the Game that was given to start.")
    # Turning nested lists into an array would take O(NT) a step.
    lists = index is not None and isinstance(table, list | tuple) and len(table) == game.count
    if lists and set(map(operator.length_hint, table)) == {game.rounds}:
        return checks.numeric("experts", [row[index] for row in table]).astype(started.dtype)
    table = table if isinstance(experts, Game) else checks.table_shape(table)
    if table.shape != started.shape:
        raise ValueError(f"experts has shape {table.shape}: pass the table of shape {started.shape} given to start.")
    if index is not None and isinstance(table, np.ndarray):
        return table[:, index].astype(started.dtype)
    return table if isinstance(experts, Game) else checks.as_float(table, started.dtype)


def _as_outcome(outcome: Any, decision: Decision, state: State) -> Any:
    """Check an outcome against the decision. A missing one becomes NaN."""
    game, value = state._game, checks.numeric("outcome", np.nan if outcome is None else outcome)
    if value.ndim:
        raise ValueError(f"outcome has shape {value.shape}: pass this round's alone, and {game.loss.outcome_hint}.")
    if isinstance(value, jax.core.Tracer):
        return value.astype(game.dtype)
    value = np.asarray(value)
    if not game.loss.are_outcomes(value.astype(float)):
        check_outcomes(game, "outcome", value)
        if not checks.is_traced(decision.queried, state.round) and decision.queried and not game.timing:
            raise ValueError(f"outcome is missing, but round {int(state.round)} was queried: {game.loss.outcome_hint}.")
    return value.astype(game.dtype)
