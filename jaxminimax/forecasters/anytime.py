"""A guarded forecaster that needs no horizon, with a bound at every moment, and its calls on flat arrays.

Regret is the inner forecaster's, plus the slack granted, less the slack that is left. The guard is granted a share of
the inner bound as that grows, so the whole is at most the inner bound, that share, and any overdraft.
"""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxminimax._pytrees import Result, Settings, settings
from jaxminimax.advisers.protocol import as_adviser
from jaxminimax.baselines.hedge import AdaHedge, HedgeState, SelfTuning, adapt, adaptive_bound
from jaxminimax.engine.delay import with_delay
from jaxminimax.engine.protocol import (
    Decision,
    Feedback,
    Key,
    Learner,
    Row,
    Wrapper,
    feedback_on,
    first_state,
    without_loss,
)
from jaxminimax.forecasters.guarded import DEFAULT_SHARE, Guard, GuardState
from jaxminimax.forecasters.potentials import Aggregating
from jaxminimax.game.rules import Game
from jaxminimax.kernels import tracing
from jaxminimax.kernels.blocks import add_exactly
from jaxminimax.kernels.small import as_one_kernel
from jaxminimax.losses.loss import Loss, Number, PerExpert, Piecewise

Arguments = ParamSpec("Arguments")
Output = TypeVar("Output")
Flat = Float[Array | np.ndarray, " cells"]

# Beyond this many cells of state, the work in a step outweighs the handing out of its kernels.
_SMALL = 2**16


def in_float64(function: Callable[Arguments, Output]) -> Callable[Arguments, Output]:
    """Run a function in JAX's x64 mode. A stream cannot see its rows in advance, to tell whether float32 will do."""

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Output:
        with jax.enable_x64():
            return function(*args, **kwargs)

    return call


@settings
class Tangent(SelfTuning):
    """AdaHedge on the loss's tangent at its own prediction. Convexity makes that regret at least the true one."""

    def observe(self, state: HedgeState, row: Row, feedback: Feedback) -> HedgeState:
        regrets = row.loss.tangent_regrets(feedback.decision.prediction, row.predictions, feedback.outcome)
        return adapt(*state, -regrets, 0.0)


class Overdrawing(Guard):
    """A guard for a loss with no range, where an outcome can cost more than the move allowed for."""

    def _credited(self, slack: Number, saved: Number) -> Number:
        return slack + saved


class AnytimeState(Result):
    """The guard's state, and the parts of the bound.

    Attributes:
        guard: the guard's state.
        squares: for each copy that takes turns, its rounds' squared loss ranges, summed in units of `widest`.
        residue: the rounding error of `squares`.
        widest: each copy's widest range.
        granted: the slack granted so far.
        overdraft: the most that outcomes outside the range ever took the slack below 0.
        overshoot: the regret to each expert that outcomes outside a given range added.
    """

    guard: GuardState
    squares: Array
    residue: Array
    widest: Array
    granted: Number
    overdraft: Number
    overshoot: PerExpert

    def widened(self, index: Array, spread: Number) -> "AnytimeState":
        """Add a round's range of losses to the copy whose turn it was."""
        spread = jnp.where(jnp.arange(len(self.widest), dtype=index.dtype) == index % len(self.widest), spread, 0)
        widest = jnp.maximum(self.widest, spread)
        kept, new = (jnp.where(widest > 0, part / widest, 0) ** 2 for part in (self.widest, spread))
        squares, residue = add_exactly(kept * self.squares, kept * self.residue, new)
        return replace(self, squares=squares, residue=residue, widest=widest)

    def inner_bound(self, loss: Loss) -> Number:
        """Sum the bounds of the inner forecaster's copies."""
        count = len(self.overshoot)
        if loss.mixability is not None:
            return len(self.widest) * (math.log(count) / jnp.asarray(loss.mixability, self.granted.dtype))
        return (self.widest * adaptive_bound(count, self.squares, jnp.ones_like(self.widest))).sum()

    def bound(self, loss: Loss) -> Number:
        """Bound the regret over the rounds whose outcomes have been observed."""
        inner = self.inner_bound(loss)
        allowed = jnp.maximum(DEFAULT_SHARE * inner, self.granted)
        return inner + allowed + self.overdraft + jnp.maximum(self.overshoot.max(), 0)


def _lacks_range(loss: Loss) -> bool:
    """Test whether one outcome can make two predictions' losses differ by any amount."""
    return loss.outcome_count is None and not isinstance(loss, Piecewise) and None in (loss.low, loss.high)


def _spanning(row: Row, values: Array) -> Row:
    """Give a loss that lacks a range the span of these values."""
    return replace(row, loss=row.loss._replace(low=values.min(), high=values.max())) if _lacks_range(row.loss) else row


@settings
class Anytime(Wrapper):
    """Grants slack to a guard as its bound grows. A feedback's weight must be 1, or 0 to strike its round out."""

    learner: Guard

    def init(self, game: Game, key: Key) -> AnytimeState:
        copies, experts = (jnp.zeros(size, game.dtype) for size in (game.delay + 1, game.count))
        return AnytimeState(super().init(game, key), copies, copies, copies, copies[0], copies[0], experts)

    def draw(self, state: AnytimeState, rows: Row) -> Any:
        return super().draw(state.guard, rows)

    def step(self, state: AnytimeState, row: Row) -> tuple[AnytimeState, Decision]:
        if not _lacks_range(row.loss):
            state = state.widened(row.index, row.loss.spread(row.predictions).astype(row.dtype))
        granted = jnp.maximum(DEFAULT_SHARE * state.inner_bound(row.loss), state.granted)
        guard = replace(state.guard, slack=state.guard.slack + (granted - state.granted))
        guard, decision = super().step(guard, _spanning(row, row.predictions))
        return replace(state, guard=guard, granted=granted), decision

    def observe(self, state: AnytimeState, row: Row, feedback: Feedback) -> AnytimeState:
        loss, column, outcome, decision = row.loss, row.predictions, feedback.as_float, feedback.decision

        def struck_out(state: AnytimeState) -> AnytimeState:
            return replace(state, guard=replace(state.guard, slack=state.guard.slack + decision.note.reserved))

        def learned(state: AnytimeState) -> AnytimeState:
            spanned = _spanning(row, jnp.append(column, outcome)) if _lacks_range(loss) else row
            guard, overshoot = self.learner.observe(state.guard, spanned, feedback), state.overshoot
            if _lacks_range(loss):
                regrets = loss.tangent_regrets(decision.note.own.prediction, column, outcome)
                state = state.widened(row.index, jnp.ptp(regrets))
            elif loss.low is not None:
                ends = jnp.stack([outcome, loss.within(outcome)])
                true, clipped = jax.vmap(loss.regrets, (None, None, 0))(decision.prediction, column, ends)
                overshoot += jnp.where(ends[0] == ends[1], 0, true - clipped)
            overdraft = jnp.maximum(state.overdraft, -guard.slack)
            return replace(state, guard=guard, overdraft=overdraft, overshoot=overshoot)

        return tracing.cond(feedback.weight > 0, learned, struck_out, state)


class OpenRound(Result):
    """A round that awaits its outcome: whether it could be played, the decision, and the row without its loss."""

    sound: Bool[Array, ""]
    decision: Decision
    row: Row


@settings
class StreamRules(Settings):
    """All that a stream's programs depend on. `shape` is that of a row."""

    loss: Loss
    delay: int
    advice: Learner
    shape: tuple[int, ...]

    @property
    def largest(self) -> float:
        """The limit on a prediction or an outcome. A loss that overflowed would spoil every later round."""
        power = 0.9 if isinstance(self.loss, Piecewise) else 0.4
        return 10.0 ** math.floor(power * math.log10(np.finfo(np.float64).max))

    @property
    def has_labels(self) -> bool:
        """Whether a row holds a class for each expert."""
        return len(self.shape) == 1 and getattr(self.loss, "_takes_labels", False)

    def game(self, rounds: int, delay: int = 0) -> Game:
        """Make up a game with rows of this shape."""
        table = np.random.default_rng(rounds).random((self.shape[0], rounds, *self.shape[1:]))
        if table.ndim == 3:
            table /= table.sum(axis=2, keepdims=True)
        if not self.loss.tight:  # a user's loss is tried on real rows only
            return Game(table, delay=delay)._replace(loss=self.loss.for_table(table))
        return Game(table.round() if self.has_labels else table, self.loss, delay)

    @in_float64
    def check_advice(self) -> None:
        """Refuse advice that begins differently in two games, or keeps a key."""
        begun = []
        for game in (self.game(7), self.game(8)):
            fitted = as_adviser(self.advice).for_game(game)
            begun.append(jax.tree.leaves((fitted, first_state(fitted, game, jax.random.key(0)))))
        keeps_key = any(jnp.issubdtype(jnp.asarray(leaf).dtype, jax.dtypes.prng_key) for leaf in begun[0])
        if keeps_key or not all(map(np.array_equal, *begun)):
            raise ValueError(
                f"advice {self.advice!r} needs the table, its length or a key, and a stream has none: use advice that "
                "learns from the rounds so far, such as advisers.Mixture(), baselines.AdaHedge() or Hedge(rate)."
            )


class Layout:
    """A pytree as one flat array, since each array that crosses a compiled call costs microseconds."""

    def __init__(self, like: Any) -> None:
        leaves, self._structure = jax.tree.flatten_with_path(like)
        self.leaves = {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}
        *self._ends, self.size = np.cumsum([leaf.size for leaf in self.leaves.values()]).tolist()

    def named(self, flat: Flat) -> dict[str, Any]:
        """Split flat arrays, along their last axis, into the leaves by name."""
        parts = (jnp if isinstance(flat, jax.Array) else np).split(flat, self._ends, axis=-1)
        return {
            name: part.reshape(flat.shape[:-1] + leaf.shape).astype(leaf.dtype)
            for (name, leaf), part in zip(self.leaves.items(), parts, strict=True)
        }

    def joined(self, named: Mapping[str, np.ndarray], *batch: int) -> np.ndarray:
        """Undo `named`."""
        return np.concatenate([named[name].reshape(*batch, leaf.size) for name, leaf in self.leaves.items()], axis=-1)

    def tree(self, flat: Flat) -> Any:
        """Rebuild the pytree."""
        return jax.tree.unflatten(self._structure, self.named(flat).values())


class Steps:
    """A stream's calls, on its state and its open rounds as flat arrays. An outcome of NaN skips its round."""

    @in_float64
    def __init__(self, rules: StreamRules) -> None:
        game, unranged = rules.game(rules.delay + 1, rules.delay), _lacks_range(rules.loss)
        self.rules, self.game, self.loss = rules, game, rules.loss if unranged else game.loss
        inner = Tangent() if unranged else AdaHedge() if game.loss.mixability is None else Aggregating()
        parts = with_delay(inner, game), with_delay(as_adviser(rules.advice), game), 0.0, bool(game.delay)
        self.learner = Anytime(Overdrawing(*parts) if unranged else Guard(*parts))
        state = jax.eval_shape(self.first)
        self.state = Layout(state)
        self.round = Layout(jax.eval_shape(self.open, state, np.int32(0), np.zeros(rules.shape))[1])

    def flat(self, tree: Any) -> Flat:
        """Join the leaves of a pytree."""
        return jnp.concatenate([jnp.ravel(leaf).astype(np.float64) for leaf in jax.tree.leaves(tree)])

    def open(self, state: AnytimeState, index: Array, given: Array) -> tuple[AnytimeState, OpenRound]:
        """Decide a round."""
        raw = self.loss.checked(given[:, None])[:, 0]
        row = Row(index, self.loss.filled(raw), self.loss.awake(raw), self.loss)
        state, decision = self.learner.step(state, row)
        sound = self.loss.is_table(row.predictions) & ~(jnp.abs(given) > self.rules.largest).any()
        return state, OpenRound(sound & jnp.isfinite(decision.prediction).all(), decision, without_loss(row))

    def close(self, state: AnytimeState, flat: Flat, outcome: Number) -> AnytimeState:
        """Observe an open round's outcome."""
        due = self.round.tree(flat)
        row, seen = replace(due.row, loss=self.loss), ~jnp.isnan(outcome)
        return self.learner.observe(state, row, feedback_on(row, due.decision, outcome, seen.astype(row.dtype)))

    def first(self) -> AnytimeState:
        """Return the state before the first round."""
        return first_state(self.learner, self.game, None)

    @functools.cached_property
    @in_float64
    def start(self) -> Flat:
        """That state, flat."""
        return np.asarray(jax.jit(lambda: self.flat(self.first()))())

    def step(self, state: Flat, inputs: Array) -> tuple[Flat, Flat]:
        """Close the round that is due, and open the next. `inputs` is that outcome and round, the index and the row."""
        due, given = inputs[2 : 2 + self.round.size], inputs[2 + self.round.size :].reshape(self.rules.shape)
        after, opened = self.open(
            self.close(self.state.tree(state), due, inputs[0]), inputs[1].astype(jnp.int32), given
        )
        return self.flat(after), self.flat(opened)

    @functools.cached_property
    @in_float64
    def compiled_step(self) -> Any:
        """`step`, compiled."""
        inputs = np.zeros(2 + self.round.size + math.prod(self.rules.shape))
        small = self.state.size <= _SMALL
        return in_float64(as_one_kernel(self.step, self.start, inputs) if small else jax.jit(self.step))

    @functools.cached_property
    def report(self) -> Any:
        """A call that closes the first `count` open rounds, for the bound and the adviser's weights on the last row."""

        def report(flat: Flat, rounds: Array, outcomes: Array, count: int) -> tuple[Number, Any]:
            state = jax.lax.fori_loop(
                0, count, lambda at, own: self.close(own, rounds[at], outcomes[at]), self.state.tree(flat)
            )
            row = replace(self.round.tree(rounds[-1]).row, loss=self.loss)
            return state.bound(self.loss), self.learner.step(state, row)[1].weights

        return in_float64(jax.jit(report))


# Streams of one kind share their programs.
steps_for = functools.lru_cache(maxsize=64)(Steps)
