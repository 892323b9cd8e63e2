"""The layer under every built-in forecaster and wrapper, in which moving on a round and learning from it are apart."""

import dataclasses
import functools
import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxminimax import _checks as checks
from jaxminimax._pytrees import Result
from jaxminimax.engine import live
from jaxminimax.engine.live import Cursor, Source, State
from jaxminimax.engine.protocol import Decision, Forecaster, as_arrays, unchecked
from jaxminimax.game import rules
from jaxminimax.game.rules import Experts, Game
from jaxminimax.kernels import tracing
from jaxminimax.kernels.reductions import Estimate


class Round(Result):
    """What is known of a round, or of a block of them, before any outcome. `drawn` is what `_draw` adds."""

    index: Int[Array, "*block"]
    column: Array
    awake: Bool[Array, "*block experts"]
    drawn: Any


class Move(Result):
    """A decision, with a `note` of whatever else the forecaster needs in order to learn from its outcome."""

    decision: Decision
    note: Any = None


class Stepwise(Forecaster):
    """A subclass writes `_start`, `_move` and `_learn` on checked arrays, in terms of its own memory.

    Only `_start`, `_play` and `_bound` may read `game.experts`. Elsewhere it is just a shape, unless `_reads_ahead`.
    """

    # How it meets late outcomes: it "waits" with several rounds open, copies of it "take turns", or it "refuses".
    _under_delay: ClassVar[str] = "take turns"
    # Whether an oracle is enough for it. The others need the table, or at least its rows.
    _takes_classes: ClassVar[bool] = False

    def _for(self, game: Game) -> "Stepwise":
        """What plays this kind of game on its behalf. It raises for one that the maths does not cover."""
        return self

    def _start(self, game: Game, key: PRNGKeyArray | None) -> Any:
        raise NotImplementedError

    def _draw(self, memory: Any, block: Round, game: Game) -> Any:
        """Work on a block of rounds that no outcome affects, such as coins, kept out of the loop over them."""
        return None

    def _move(self, memory: Any, now: Round, game: Game) -> tuple[Any, Move]:
        raise NotImplementedError

    def _learn(self, memory: Any, now: Round, move: Move, outcome: Float[Array, ""], game: Game) -> Any:
        """The outcome is 0 if it was not queried."""
        raise NotImplementedError

    def _play(self, memory: Any, rounds: Int[Array, " block"], outcomes: Array, game: Game) -> tuple[Any, Decision]:
        """The decisions of a block of rounds. A subclass may know a faster way than one by one."""

        def step(memory: Any, inputs: tuple[Round, Array]) -> tuple[Any, Decision]:
            now, outcome = inputs
            memory, move = self._checked_move(memory, now, game)
            return self._learn(memory, now, move, jnp.where(move.decision.queried, outcome, 0), game), move.decision

        return tracing.scan(step, memory, (self._block(memory, rounds, game), outcomes))

    def _bound(self, game: Game, key: PRNGKeyArray | None, playouts: int | None) -> Estimate | None:
        return None

    def _safe_delay(self, game: Game) -> int | None:
        return None

    def _reads_ahead(self, game: Game) -> bool:
        """Whether a move needs more of the table than its own round."""
        return False

    def _is_sound(self) -> Bool[Array, ""]:
        """Whether traced settings would have passed the constructor's checks."""
        settings = [getattr(self, name, None) for name in ("cost", "beta", "temperature")]
        numbers = [jnp.asarray(leaf) for leaf in jax.tree.leaves(settings)]
        return jnp.array([jnp.isfinite(number) & (number >= 0) for number in numbers], bool).all()

    def _pads(self) -> bool:
        """Whether rounds of agreement after the last leave its decisions and its bound as they are."""
        return False

    def _compiles(self) -> bool:
        """Whether a live step may run under `jit`."""
        return True

    def _most_labels(self, rounds: int) -> Any:
        """The most labels that it can buy in a game this long."""
        budget = getattr(self, "budget", None)
        return rounds if budget is None else budget if checks.is_traced(budget) else min(budget, rounds)

    def _planner(self) -> Forecaster | None:
        """A cheap forecaster that makes the same queries, if they depend on no outcome."""
        return None

    def _deviation(self, game: Game, failure: Float[Array, ""]) -> Float[Array, ""] | None:
        """By how much its regret can pass its bound, but for a chance of `failure`, if that is known."""
        return None

    def _remark(self, game: Game, bound: float) -> str | None:
        """What someone who asked for this bound should also know."""
        return None

    def _block(self, memory: Any, rounds: Array, game: Game, raw: Array | None = None) -> Round:
        opened = rules.columns(game, rounds) if raw is None else rules.open_columns(game, raw)
        block = Round(rounds, *opened, None)
        return dataclasses.replace(block, drawn=self._draw(memory, block, game))

    def _checked_move(self, memory: Any, now: Round, game: Game) -> tuple[Any, Move]:
        memory, move = self._move(memory, now, game)
        return memory, Move(as_arrays(move.decision, game), move.note)

    def _driver(self, game: Game) -> "Stepwise":
        """What plays this game for it, with any delay enforced."""
        if not self._takes_classes:
            rules.need_table(game, type(self).__name__)
        if not game.delay:
            return self._for(game)
        from jaxminimax.engine import delay

        return delay.Late(delay.patient(self, game))

    def start(self, experts: Experts, *, key: PRNGKeyArray | None = None) -> State:
        game = rules.as_game(experts)
        self.check_table(rules.as_given(game))
        driver = self._driver(game)
        return (_compiled_start if driver._compiles() else _start)(driver, game, checks.as_key(key))

    def decide(self, experts: Experts, state: State) -> Decision:
        cursor = self._cursor(state)
        source = live.source(experts, state, cursor.round, whole=cursor.reads_ahead)
        return cursor.foreseen(*source) or cursor.run(_decide, state, source)

    def update(self, experts: Experts, state: State, decision: Decision, outcome: Any = None) -> State:
        cursor, outcome = self._cursor(state), live.as_outcome(outcome, decision, state)
        source = live.source(experts, state, cursor.round, whole=cursor.reads_ahead)
        # A call to the device takes longer than a round, so this one makes the next decision too.
        following = cursor.following(experts, state)
        (index, memory, valid), foreseen = cursor.run(_update, state, source, decision, outcome, following)
        return cursor.after(State(index, memory, valid, state._game), following, foreseen)

    def _cursor(self, state: State) -> Cursor:
        live.check_state(state)
        if (kept := Cursor.kept(state, self)) is not None:
            return kept
        driver = self._driver(state._game)
        return Cursor.at(state, self, driver, driver._reads_ahead(state._game), driver._compiles())

    def play_block(self, experts: Experts, state: State, outcomes: Array) -> tuple[State, Decision]:
        game, rounds = unchecked(experts), state.round + jnp.arange(len(outcomes), dtype=jnp.int32)
        memory, decisions = self._driver(game)._play(state._memory, rounds, outcomes, game)
        return _after(state, memory, True, len(outcomes)), _vouched(decisions, state, outcomes.shape)

    def bound(self, experts: Experts, *, key: Any = None, playouts: int | None = None) -> Estimate | None:
        game = experts if isinstance(experts, Game) else rules.as_game(experts)
        driver = self._driver(game)
        return checks.nan_unless(driver._is_sound(), driver._bound(game, checks.as_key(key), playouts))

    def safe_delay(self, rounds: int) -> int | None:
        game = rules.bare(jax.ShapeDtypeStruct((1, rounds), jnp.float32))
        return self._driver(game)._safe_delay(game)


def _after(state: State, memory: Any, valid: Array | bool, rounds: int = 1) -> State:
    return dataclasses.replace(state, round=state.round + rounds, _memory=memory, _valid=state._valid & valid)


def _vouched(decision: Decision, state: State, shape: tuple[int, ...] = ()) -> Decision:
    """The decision, or NaN if something traced was bad or the horizon is passed."""
    valid = state._valid & (state.round + math.prod(shape) <= state._game.rounds)
    return checks.nan_unless(valid, as_arrays(decision, state._game, shape))


def _next_move(structure: Any, leaves: Any, moving: Any, table: Any, column: Array | None) -> tuple[Any, ...]:
    (driver, outline), (index, memory, valid) = structure.unflatten(leaves), moving
    state, game = State(index, memory, valid, outline), outline if table is None else outline._replace(experts=table)
    block = driver._block(state._memory, state.round[None], game, None if column is None else column[:, None])
    now = jax.tree.map(lambda leaf: leaf[0], block)
    return driver, state, game, now, *driver._checked_move(state._memory, now, game)


def _start(driver: Stepwise, game: Game, key: PRNGKeyArray | None) -> State:
    valid = driver._is_sound() & rules.is_valid(game)
    return State(jnp.int32(0), driver._start(game, key), valid, rules.outline(game))


_compiled_start = jax.jit(tracing.portable(_start))


@jax.jit(static_argnums=0)
def _decide(structure: Any, leaves: Any, moving: Any, source: Source) -> Decision:
    _, state, *_, move = _next_move(structure, leaves, moving, *source)
    return _vouched(move.decision, state)


@jax.jit(static_argnums=0)
def _update(
    structure: Any, leaves: Any, moving: Any, source: Source, made: Decision, outcome: Array, following: Source | None
) -> tuple[Any, Decision | None]:
    # The move is made again for its memory and its note, and the compiler drops whatever they do not need.
    driver, state, game, now, memory, move = _next_move(structure, leaves, moving, *source)
    move = Move(as_arrays(made, game), move.note)
    outcome = jnp.where(move.decision.queried, outcome, 0)
    state = _after(state, driver._learn(memory, now, move, outcome, game), game.loss.are_outcomes(outcome))
    moving = (state.round, state._memory, state._valid)
    return moving, following and _decide(structure, leaves, moving, following)


@functools.cache
def _keeps_the_protocol(cls: type) -> bool:
    hooks = ("start", "decide", "update", "play_block", "bound", "safe_delay", "prepare", "check_table")
    return issubclass(cls, Stepwise) and all(getattr(cls, hook).__module__.startswith("jaxminimax.") for hook in hooks)


def is_built_in(forecaster: Forecaster) -> bool:
    """Whether its rule is the one in this layer, which is not so for a subclass that overrides a public method."""
    cls: Any = type(forecaster)
    return _keeps_the_protocol(cls)
