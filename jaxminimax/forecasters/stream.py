"""Live forecasts, a row at a time and with no horizon."""

import collections
import functools
import math
import os
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput
from jaxminimax.advisers.leader import Leader
from jaxminimax.advisers.mixture import Mixture
from jaxminimax.engine.protocol import Learner
from jaxminimax.forecasters import stream_files
from jaxminimax.forecasters.anytime import Flat, Steps, StreamRules, in_float64, steps_for
from jaxminimax.game import rules
from jaxminimax.kernels import executables, tracing
from jaxminimax.losses.categorical import GAP, SUM_TOLERANCE, Binary, ZeroOne
from jaxminimax.losses.loss import Loss
from jaxminimax.losses.quantiles import Quantiles

# There is a copy of the inner forecaster for each round that may be open, and every step carries them all.
_MOST_CELLS = 2**24


class Stream:
    """A guarded forecaster for rows that arrive one at a time, with a regret bound that holds at every moment.

    It guards the aggregating algorithm under Brier loss, log loss and square loss with a range, or else AdaHedge.
    It works in float64, and draws no random numbers. A call that raises leaves the stream as it was.
    It refuses values beyond ±10¹²³, or ±10²⁷⁷ under absolute and pinball loss.

    Args:
        count: N, the number of experts.
        loss: one of `jaxminimax.losses`, or None for the binary game.
        delay: the outcome of round t is first used by round t + delay + 1, however early it is learned. So at most
            `delay + 1` rounds can be open, and `predict` refuses to open another.
        advice: by default `advisers.Mixture()`. Any adviser, or any forecaster that sees every outcome, will do if it
            needs no table, horizon or key.

    Example:
        >>> stream = jm.Stream(2, jm.losses.Absolute())
        >>> stream.predict([10.0, 20.0])
        15.0
        >>> stream.learn(11.0)
        >>> stream.predict([12.0, 22.0]) < 17
        True
    """

    def __init__(self, count: int, loss: Loss | None = None, *, delay: int = 0, advice: Learner | None = None) -> None:
        count, delay = checks.as_count("count", count), checks.as_count("delay", delay, minimum=0)
        if count * (delay + 1) > _MOST_CELLS:
            raise ValueError(f"count × (delay + 1) is {count * (delay + 1):,}: keep it to at most {_MOST_CELLS:,}.")
        self._rules = StreamRules(rules.as_loss(loss), delay, Mixture() if advice is None else advice, (count,))
        if isinstance(loss, Quantiles):
            raise ValueError("loss is Quantiles, which a Stream does not take: run one for each level, with Pinball.")
        if not isinstance(self._rules.advice, Mixture | Leader):
            self._rules.check_advice()
        self._rounds, self._largest = 0, self._rules.largest
        self._tried: tuple[float, ...] = ()
        # The last delay + 1 rounds, and the outcomes of the oldest of them. The state knows none of these outcomes.
        self._open: collections.deque[Flat] = collections.deque()
        self._outcomes: collections.deque[float] = collections.deque()
        # These wait for the first row, which says whether the experts give numbers or a chance for each class.
        self._steps: Any = None
        self._state: Any = None
        self._report: Any = None

    def __repr__(self) -> str:
        own = self._rules
        advice = "" if isinstance(own.advice, Mixture) else f", advice={own.advice!r}"
        return f"Stream(count={own.shape[0]}, loss={own.loss!r}, delay={own.delay}{advice})"

    def __getstate__(self) -> dict[str, Any]:
        copies = {"_open": self._open.copy(), "_outcomes": self._outcomes.copy()}
        return vars(self) | copies | {"_steps": None, "_state": np.asarray(self._state) if self._rounds else None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._steps = steps_for(self._rules) if self._rounds else None

    def predict(self, row: ArrayInput) -> Any:
        """Open a round, and forecast it.

        Args:
            row: (N,) predictions or labels, or (N, K) chances, as in a column of a `Game`. NaN is a gap.

        Returns:
            A float, or a NumPy array of (K,) chances.
        """
        if type(row) is not np.ndarray or row.dtype.kind not in "fi":
            row = np.asarray(checks.numeric("row", row))
        steps = self._steps or steps_for(self._rules_for(row))
        if row.shape != steps.rules.shape:
            raise ValueError(f"row has shape {row.shape}: give shape {steps.rules.shape}, as for the first row.")
        if not steps.loss.tight:
            self._probe(row)
        delay = steps.rules.delay
        if (due := len(self._open) > delay) and not self._outcomes:
            raise ValueError(
                f"round {self._rounds - delay - 1} is still open, and with delay={delay} its outcome must "
                f"come before round {self._rounds}: call learn(outcome) or skip(), or use a Stream with a longer delay."
            )
        outcome, closing = (self._outcomes[0], self._open[0]) if due else (math.nan, np.zeros(steps.round.size))
        inputs = np.concatenate(((outcome, self._rounds), closing, row.ravel()), dtype=float)
        state, opened = steps.compiled_step(self._state if self._rounds else steps.start, inputs)
        # An `OpenRound` begins with its flag and its prediction.
        if not (cells := np.asarray(opened))[0]:
            self._refuse(row)
        if due:
            self._open.popleft()
            self._outcomes.popleft()
        self._open.append(cells)
        self._rules, self._steps, self._state, self._report = steps.rules, steps, state, None
        self._rounds += 1
        return cells[1 : 1 + shape[0]].copy() if (shape := steps.loss.shape) else float(cells[1])

    def learn(self, outcome: ArrayInput) -> None:
        """Close the oldest open round.

        Args:
            outcome: 0 or 1, a class, or a real number, as the loss takes.
        """
        self._check_open("learn")
        loss = self._steps.loss
        if not isinstance(outcome, float | int | np.floating | np.integer):
            outcome = checks.numeric("outcome", np.nan if outcome is None else outcome)
            if outcome.ndim:
                raise ValueError(f"outcome has shape {outcome.shape}: pass one round's alone, and {loss.outcome_hint}.")
        number, classes = float(outcome), loss.outcome_count
        if not (number.is_integer() and 0 <= number < classes if classes else abs(number) <= self._largest):
            hint = self._rescale if math.isfinite(number) and not classes else loss.outcome_hint
            never = ", or call skip() if it will never be known" if math.isnan(number) else ""
            checks.reject_first("outcome", np.asarray(number), np.asarray(True), hint + never)
        if not loss.tight:
            self._probe(number)
        self._outcomes.append(number)
        self._report = None

    def skip(self) -> None:
        """Close the oldest open round without an outcome. Nothing is learned, and the bound leaves the round out."""
        self._check_open("skip")
        self._outcomes.append(math.nan)

    @property
    def bound(self) -> float:
        """The most by which the forecasts' total loss on the rounds learned so far can pass the best expert's."""
        return float(self._reported()[0])

    @property
    def weights(self) -> Float[np.ndarray, " experts"] | None:
        """The (N,) weights that the advice would now give to the latest row, if it has any. A gap has none."""
        if not self._rounds:
            return np.full(self._rules.shape, 1 / self._rules.shape[0])
        return jax.tree.map(np.array, self._reported()[1])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the stream, with its open rounds, to a NumPy archive. A crash leaves the file as it was.

        Args:
            path: the file to create or replace.
        """
        stream_files.write(Path(path), self._rules, self._rounds, self._state, self._open, self._outcomes)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, loss: Loss | None = None, advice: Learner | None = None) -> Self:
        """Open a stream that `save` wrote, or that release 0.2.0 pickled. No code from the file is run.

        Args:
            path: the file.
            loss: the stream's, if it is a class of your own.
            advice: the stream's, unless it is `Mixture()` or `Leader()`.

        Returns:
            A stream that goes on as the saved one would have.
        """
        own, rounds, state, opened, outcomes = stream_files.read(Path(path), loss, advice)
        stream = cls(own.shape[0], own.loss, delay=own.delay, advice=advice)
        held = {"_open": collections.deque(opened), "_outcomes": collections.deque(outcomes)}
        stream.__setstate__({"_rules": own, "_rounds": rounds, "_state": state} | held)
        return stream

    @property
    def _rescale(self) -> str:
        return f"rescale the predictions and outcomes to within ±{self._largest:g}"

    def _probe(self, values: Any) -> None:
        """Try a user's loss again whenever the span of the numbers seen has grown by a tenth."""
        span = np.r_[np.asarray(values)[abs(np.asarray(values)) <= self._largest], self._tried]
        if span.size and (not self._tried or np.ptp(span) > 1.1 * np.ptp(self._tried)):
            self._rules.loss.check_convex(span)
            self._tried = (span.min(), span.max())

    def _check_open(self, call: str) -> None:
        if len(self._outcomes) == len(self._open):
            raise ValueError(f"no round is open: call predict(row) before each {call}.")

    def _rules_for(self, row: np.ndarray) -> StreamRules:
        """Return the rules for rows of this one's shape, if the loss takes them."""
        loss, (count,) = self._rules.loss, self._rules.shape
        takes_classes = loss.outcome_count and not isinstance(loss, Binary)
        if row.shape[:1] != (count,) or row.ndim > (2 if takes_classes else 1):
            raise ValueError(f"row has shape {row.shape}: give a prediction for each of the {count} experts.")
        if row.ndim == 2 and isinstance(loss, ZeroOne) and row.shape[1] != loss.classes:
            raise ValueError(f"row has {row.shape[1]} chances for each expert: use ZeroOne({row.shape[1]}).")
        return self._rules._replace(shape=row.shape)

    def _refuse(self, row: np.ndarray) -> None:
        """Say why a row could not be played."""
        loss, gaps = self._rules.loss, np.isnan(row)
        if loss.outcome_count is None:
            if gaps.all():
                raise ValueError("row has only gaps: give at least one expert's prediction, or leave the round out.")
            checks.reject_first("row", row, np.isinf(row), "give a finite number, or NaN for a gap")
            checks.reject_first("row", row, abs(row) > self._largest, self._rescale)
        elif row.ndim == 1 and self._rules.has_labels:
            bad = ~(gaps | (row == GAP) | loss.are_outcomes(row))
            checks.reject_first("row", row, bad, f"{loss.outcome_hint}, −1 for a gap, or (N, K) chances")
        else:
            checks.check_unit_interval("row", row, gaps=True)
            if row.ndim == 2:
                bad = ~gaps.all(axis=1) & ~(abs(row.sum(axis=1) - 1) <= SUM_TOLERANCE)
                checks.reject_first("the sum of row", row.sum(axis=1), bad, "give chances that sum to 1, or all NaN")
        raise ValueError("row gives losses that are not finite: rescale the predictions and outcomes.")

    def _reported(self) -> tuple[Any, Any]:
        """Return the bound and the weights, given every outcome so far, even those that no forecast may use yet."""
        if self._report is None:
            steps = self._steps or steps_for(self._rules)
            size = steps.rules.delay + 1
            # Padded to a fixed count, by repeating the latest round.
            held = list(self._open) or [np.zeros(steps.round.size)]
            opened, outcomes = np.stack(held + held[-1:] * (size - len(held))), np.zeros(size)
            outcomes[: len(self._outcomes)] = self._outcomes
            state = np.asarray(self._state) if self._rounds else steps.start
            self._report = jax.device_get(steps.report(state, opened, outcomes, len(self._outcomes)))
        return self._report


class Streamed(NamedTuple):
    """A table fed to a `Stream`.

    Attributes:
        predictions: each row's forecast.
        probabilities: the advice for it, before any rounding to a class.
        weights: the adviser's weights when it was made, or None.
        settled: False where the outcome of a row more than `delay` before is unknown. The forecast was made without
            that outcome, so it will change if the outcome is filled in.
        bound: the stream's bound at the end, on the regret over the rows whose outcomes are known.
    """

    predictions: Float[np.ndarray, "rounds *classes"]
    probabilities: Float[np.ndarray, "rounds *classes"]
    weights: Float[np.ndarray, "rounds experts"] | None
    settled: Bool[np.ndarray, " rounds"]
    bound: float


@in_float64
def streamed(
    experts: ArrayInput,
    outcomes: ArrayInput,
    loss: Loss | None = None,
    *,
    delay: int = 0,
    adviser: Learner | None = None,
) -> Streamed:
    """Feed a stream an (N, T) or (N, T, K) table in one compiled loop, and skip the (T,) outcomes that are NaN."""
    table = np.asarray(checks.table_shape(experts, classes=True)).swapaxes(0, 1)
    known = np.asarray(checks.per_round("outcomes", outcomes, table.shape[1::-1]), float)
    stream = Stream(table.shape[1], loss, delay=delay, advice=adviser)
    own, length = stream._rules_for(table[0]), rules.padded_length(max(len(known), 64))
    checks.reject_first("outcomes", known, abs(known) > own.largest, stream._rescale)
    rows, told = (np.resize(each, (length, *each.shape[1:])) for each in (table, known))
    bound, kept = jax.device_get(_feed(own, rows, told, np.int32(len(known))))
    sound, *forecasts = jax.tree.map(lambda leaf: leaf[: len(known)], kept)
    if not sound.all():
        stream._refuse(table[sound.argmin()])
    settled = np.arange(len(known)) <= np.append(np.isnan(known), True).argmax() + delay
    return Streamed(*forecasts, settled, float(bound))  # type: ignore[call-arg]


@functools.partial(executables.jit, one_kernel=True)
def _feed(own: StreamRules, table: Any, outcomes: Any, rounds: Any) -> tuple[Array, Any]:
    """Play the first `rounds` rows, and then close the rounds that are still open."""
    steps, size = Steps(own), own.delay + 1

    def shown(flat: Flat) -> tuple[Any, ...]:
        opened = steps.round.tree(flat)
        return opened.sound, opened.decision.prediction, opened.decision.probabilities, opened.decision.weights

    def play_round(index: Array, carry: tuple[Any, Array, Any]) -> tuple[Any, Array, Any]:
        state, ring, kept = carry
        state = steps.close(state, ring[index % size], jnp.where(index >= size, outcomes[index - size], jnp.nan))
        after, opened = steps.open(state, index, table[index].astype(float))
        state, flat = tracing.cond(index < rounds, lambda: after, lambda: state), steps.flat(opened)
        kept = jax.tree.map(lambda every, new: every.at[index].set(new), kept, shown(flat))
        return state, ring.at[index % size].set(flat), kept

    ring = jnp.zeros((size, steps.round.size))
    kept = jax.tree.map(lambda leaf: jnp.zeros((len(table), *leaf.shape), leaf.dtype), shown(ring[0]))
    state, _, kept = jax.lax.fori_loop(np.int32(0), rounds + size, play_round, (steps.first(), ring, kept))
    return state.bound(steps.loss), kept
