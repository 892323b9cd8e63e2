"""A built-in forecaster's state, and the checks on a live step, which must not read the whole table."""

import operator
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Int

from jaxminimax import _checks as checks
from jaxminimax._pytrees import Result
from jaxminimax.engine.protocol import Decision, unchecked
from jaxminimax.game.regret import check_outcomes
from jaxminimax.game.rules import Experts, Game

# The table, or a round's column, or both.
Source = tuple[Any, Any]


class State(Result):
    """A built-in forecaster's state before round `round`. The other fields may change between releases."""

    round: Int[Array, ""]
    _memory: Any
    # False once a traced value was bad, which makes every later prediction NaN.
    _valid: Bool[Array, ""]
    # The rules, with only the shape of the table.
    _game: Game

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_cursor"}


class Cursor(NamedTuple):
    """What one live step leaves on the host for the next, since working it out again takes longer than the round."""

    forecaster: Any
    # None if it is traced.
    round: int | None
    # What plays for the forecaster, and the rules, flattened.
    leaves: list[Any]
    structure: Any
    reads_ahead: bool
    compiles: bool
    # This round's decision, if the last step made it, and what it read.
    decision: Decision | None = None
    read: Source | None = None

    @classmethod
    def at(cls, state: State, forecaster: Any, driver: Any, reads_ahead: bool, compiles: bool) -> "Cursor":
        """The cursor of a state that has none."""
        index = None if isinstance(state.round, jax.core.Tracer) else int(state.round)
        return cls(forecaster, index, *jax.tree.flatten((driver, state._game)), reads_ahead, compiles)

    @staticmethod
    def kept(state: State, forecaster: Any) -> "Cursor | None":
        """The cursor that this forecaster left on the state, if it did."""
        cursor = vars(state).get("_cursor")
        return cursor if cursor is not None and cursor.forecaster is forecaster else None

    def run(self, step: Any, state: State, *inputs: Any) -> Any:
        """Call a jitted step on the parts of a state that change."""
        step = step if self.compiles else step.__wrapped__
        return step(self.structure, self.leaves, (state.round, state._memory, state._valid), *inputs)

    def following(self, experts: Experts, state: State) -> Source | None:
        """What the next round will read, if its decision can be made now. After the last round, that one serves."""
        if self.round is None or self.reads_ahead or not self.compiles or state._game.is_class:
            return None
        read = source(experts, state, min(self.round + 1, state._game.rounds - 1), whole=False)
        return None if checks.is_traced(read) else read

    def foreseen(self, table: Any, column: Any) -> Decision | None:
        """The decision made in advance, unless the user has changed the round's predictions since."""
        if self.read is None or table is not self.read[0] or checks.is_traced(column):
            return None
        return self.decision if column is None or np.array_equal(column, self.read[1]) else None

    def after(self, state: State, read: Source | None, decision: Decision | None) -> State:
        """The next round's state, with its cursor. A user's own forecaster may change, so it leaves none."""
        if self.compiles and self.round is not None:
            vars(state)["_cursor"] = self._replace(round=self.round + 1, decision=decision, read=read)
        return state


def check_state(state: Any) -> None:
    """Reject anything that is not a state."""
    if not isinstance(state, State):
        raise ValueError(f"state is a {type(state).__name__}: pass what start or update returned.")


def source(experts: Experts, state: State, index: int | None, *, whole: bool) -> Source:
    """The table, or the next round's column, or both. A table on the host is passed on only if it is needed `whole`."""
    started = state._game.experts
    if state._game.is_class:
        given = unchecked(experts).experts
        if type(given) is not type(started) or given.rounds != started.rounds:
            raise ValueError(f"experts is not the {type(started).__name__} that was given to start: pass that.")
        return given, None
    # Turning nested lists into an array would take O(NT) a step.
    by_rows = (
        index is not None
        and not whole
        and isinstance(experts, list | tuple)
        and set(map(operator.length_hint, experts)) == {started.shape[1]}
    )
    if not isinstance(experts, Game) and not state._game._bare:
        raise ValueError("experts is a bare array: pass the Game that was given to start.")
    table = experts.experts if isinstance(experts, Game) else experts if by_rows else checks.table_shape(experts)
    shape = (len(table), started.shape[1]) if by_rows else table.shape
    if shape != started.shape:
        raise ValueError(f"experts has shape {shape}: pass the table of shape {started.shape} given to start.")
    if index is not None and index >= shape[1]:
        raise ValueError(f"state is at round {index}, past the last of {index} rounds: call start for a new game.")
    if by_rows:
        return None, checks.numeric("experts", [row[index] for row in table]).astype(started.dtype)
    if index is not None and isinstance(table, np.ndarray):
        return table.astype(started.dtype, copy=False) if whole else None, table[:, index].astype(started.dtype)
    return table if isinstance(experts, Game) else checks.as_float(table, started.dtype), None


def as_outcome(outcome: Any, decision: Decision, state: State) -> Any:
    """Check an outcome against the decision. A missing one becomes NaN."""
    game, value = state._game, checks.numeric("outcome", np.nan if outcome is None else outcome)
    if value.ndim:
        raise ValueError(f"outcome has shape {value.shape}: pass this round's alone, and {game.loss.outcome_hint}.")
    if isinstance(value, jax.core.Tracer):
        return value.astype(game.dtype)
    value = np.asarray(value)
    if not game.loss.are_outcomes(value.astype(float)):
        check_outcomes(game, "outcome", value)
        if not checks.is_traced(decision.queried, state.round) and decision.queried:
            raise ValueError(f"outcome is missing, but round {int(state.round)} was queried: {game.loss.outcome_hint}.")
    return value.astype(game.dtype)
