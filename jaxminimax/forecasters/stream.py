"""Live forecasts, a row at a time and with no horizon."""

import collections
import math
import re
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput
from jaxminimax.advisers.mixture import Mixture
from jaxminimax.advisers.protocol import Adviser
from jaxminimax.forecasters.stream_steps import Flat, Steps, steps_for
from jaxminimax.game import rules
from jaxminimax.losses.loss import Loss, Piecewise

# There is a copy of the inner forecaster for each round that may be open, and every step carries them all.
_MOST_CELLS = 2**24


class Stream:
    """A guarded forecaster for rows that arrive one at a time, with a regret bound that holds at every moment.

    It follows `advisers.Mixture`, and guards the aggregating algorithm under Brier loss, log loss and square loss with
    a range, or else AdaHedge. It is deterministic, and can be pickled.

    Args:
        count: N, the number of experts.
        loss: one of `jaxminimax.losses`, or None for the binary game.
        delay: the outcome of round t is first used by round t + delay + 1, however early it is learned. So at most
            `delay + 1` rounds can be open, and `predict` refuses to open another.

    Example:
        >>> stream = jm.Stream(2, jm.losses.Absolute())
        >>> stream.predict([10.0, 20.0])
        15.0
        >>> stream.learn(11.0)
        >>> stream.predict([12.0, 22.0]) < 17
        True
    """

    def __init__(self, count: int, loss: Loss | None = None, *, delay: int = 0) -> None:
        self._count, self._loss = checks.as_count("count", count), rules.as_loss(loss)
        self._delay = checks.as_count("delay", delay, minimum=0)
        if self._count * (self._delay + 1) > _MOST_CELLS:
            raise ValueError(f"count × (delay + 1) is {count * (delay + 1):,}: keep it to at most {_MOST_CELLS:,}.")
        self._dtype, self._rounds = jax.dtypes.canonicalize_dtype(np.float64), 0
        # The last delay + 1 rounds, and the outcomes of the oldest of them. `_account` knows of none of these outcomes.
        self._tickets: collections.deque[Flat] = collections.deque()
        self._outcomes: collections.deque[float] = collections.deque()
        # A loss that overflowed would spoil every later round.
        power = 0.9 if isinstance(self._loss, Piecewise) else 0.4
        self._largest = 10.0 ** math.floor(power * math.log10(np.finfo(self._dtype).max))
        self._rescale = f"rescale the predictions and outcomes to within ±{self._largest:g}"
        self._adviser: Adviser = Mixture()
        self._steps: Steps | None = None
        self._account: Any = None
        self._report: np.ndarray | None = None

    def __repr__(self) -> str:
        return f"Stream(count={self._count}, loss={self._loss!r}, delay={self._delay})"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {
            "_steps": self._steps and self._steps.shape,
            "_tickets": self._tickets.copy(),
            "_outcomes": self._outcomes.copy(),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._steps = state["_steps"] and self._steps_for(state["_steps"])

    def predict(self, row: ArrayInput) -> Any:
        """Open a round, and forecast it. If it raises, the stream is as it was.

        Args:
            row: (N,) predictions or labels, or (N, K) chances, as in a column of a `Game`. NaN is a gap.

        Returns:
            A float, or a NumPy array of (K,) chances.
        """
        cells = self._play(row)
        shape = self._steps.loss.shape  # type: ignore[union-attr]
        return cells[1 : 1 + shape[0]].copy() if shape else float(cells[1])

    def learn(self, outcome: ArrayInput) -> None:
        """Close the oldest open round.

        Args:
            outcome: 0 or 1, a class, or a real number, as the loss takes.
        """
        loss = self._oldest_open("learn").loss
        number, classes = _as_outcome(outcome, loss), loss.outcome_count
        if not (number.is_integer() and 0 <= number < classes if classes else abs(number) <= self._largest):
            mend = self._rescale if math.isfinite(number) and not classes else loss.outcome_hint
            never = ", or call skip() if it will never be known" if math.isnan(number) else ""
            checks.reject_first("outcome", np.asarray(number), np.asarray(True), mend + never)
        self._outcomes.append(number)
        self._report = None

    def skip(self) -> None:
        """Close the oldest open round without an outcome. Nothing is learned, and the bound leaves the round out."""
        self._oldest_open("skip")
        self._outcomes.append(math.nan)

    @property
    def bound(self) -> float:
        """The most by which the forecasts' total loss on the rounds learned so far can pass the best expert's."""
        return float(self._reported()[0])

    @property
    def weights(self) -> Float[np.ndarray, " experts"]:
        """The (N,) weights that the adviser would now give to the latest row. They sum to 1, and a gap has none."""
        return self._reported()[1:].copy() if self._rounds else np.full(self._count, 1 / self._count, self._dtype)

    def _steps_for(self, shape: tuple[int, ...]) -> Steps:
        return steps_for(self._loss, self._delay, self._adviser, shape, self._dtype)

    def _oldest_open(self, call: str) -> Steps:
        if self._steps is None or len(self._outcomes) == len(self._tickets):
            raise ValueError(f"no round is open: call predict(row) before each {call}.")
        return self._steps

    def _checked_shape(self, row: np.ndarray) -> Steps:
        if self._steps is not None:
            if row.shape != self._steps.shape:
                raise ValueError(f"row has shape {row.shape}: give shape {self._steps.shape}, as for the first row.")
            return self._steps
        if row.shape[:1] != (self._count,) or row.ndim > 2:
            raise ValueError(f"row has shape {row.shape}: give a prediction for each of the {self._count} experts.")
        self._check_values(row)
        return self._steps_for(row.shape)

    def _check_values(self, row: np.ndarray) -> None:
        if self._loss.outcome_count is None and np.isnan(row).all():
            raise ValueError("row has only gaps: give at least one expert's prediction, or leave the round out.")
        try:
            self._loss.checked(row[:, None])
        except ValueError as error:
            # The loss speaks of a table, of which the row is the only column.
            message = re.sub(r"experts\[(\d+), 0", r"row[\1", str(error))
            if message.startswith("experts has shape"):
                message = f"row has shape {row.shape}: give one number for each of the {self._count} experts."
            raise ValueError(message.replace("experts has", "row has")) from None

    def _play(self, row: ArrayInput) -> np.ndarray:
        """Open a round, and return its ticket."""
        if type(row) is not np.ndarray or row.dtype.kind not in "fi":
            row = np.asarray(checks.numeric("row", row))
        steps, due = self._checked_shape(row), len(self._tickets) > self._delay
        if due and not self._outcomes:
            raise ValueError(
                f"round {self._rounds - self._delay - 1} is still open, and with delay={self._delay} its outcome must "
                f"come before round {self._rounds}: call learn(outcome) or skip(), or use a Stream with a longer delay."
            )
        inputs = np.empty(row.size + 2)
        inputs[0], inputs[1] = self._outcomes[0] if due else np.nan, self._rounds % (self._delay + 1)
        inputs[2:] = row.ravel()
        if np.fmax.reduce(abs(inputs)) > self._largest:
            self._check_values(row)
            checks.reject_first("row", row, abs(inputs[2:]).reshape(row.shape) > self._largest, self._rescale)
        before = self._account if self._rounds else steps.start
        account, ticket = steps.step(before, self._tickets[0] if due else steps.no_ticket, inputs.astype(self._dtype))
        cells = np.asarray(ticket)
        if not (cells[0] and math.isfinite(cells[1])):
            self._check_values(row)
            raise ValueError(f"row gives losses too large for {self._dtype}: rescale the predictions and outcomes.")
        if due:
            self._tickets.popleft()
            self._outcomes.popleft()
        self._tickets.append(ticket)
        self._steps, self._account, self._rounds, self._report = steps, account, self._rounds + 1, None
        return cells

    def _reported(self) -> np.ndarray:
        """The bound and the weights, given every outcome so far, even those that no forecast may use yet."""
        if self._report is None:
            steps = self._steps or self._steps_for((self._count,))
            account = self._account if self._rounds else steps.start
            for ticket, outcome in zip(self._tickets, self._outcomes, strict=False):
                account = steps.learn(account, ticket, np.asarray(outcome, self._dtype))
            self._report = np.asarray(steps.report(account, self._tickets[-1] if self._rounds else steps.no_ticket))
        return self._report


def _as_outcome(outcome: ArrayInput, loss: Loss) -> float:
    if not isinstance(outcome, float | int | np.floating | np.integer):
        outcome = checks.numeric("outcome", np.nan if outcome is None else outcome)
        if outcome.ndim:
            raise ValueError(f"outcome has shape {outcome.shape}: pass one round's alone, and {loss.outcome_hint}.")
    return float(outcome)


class Streamed(NamedTuple):
    """A table fed to a `Stream`.

    Attributes:
        predictions: each row's forecast.
        weights: the adviser's weights when it was made.
        settled: False where the outcome of a row more than `delay` before is unknown. The forecast was made without
            that outcome, so it will change if the outcome is filled in.
        bound: the stream's bound at the end, on the regret over the rows whose outcomes are known.
    """

    predictions: Float[np.ndarray, "rounds *classes"]
    weights: Float[np.ndarray, "rounds experts"]
    settled: Bool[np.ndarray, " rounds"]
    bound: float


def streamed(
    experts: ArrayInput,
    outcomes: ArrayInput,
    loss: Loss | None = None,
    *,
    delay: int = 0,
    adviser: Adviser | None = None,
) -> Streamed:
    """Feed a stream an (N, T) or (N, T, K) table with its (T,) outcomes, of which it skips those that are NaN.

    It calls the stream's own step, so the two agree to the bit, and a longer table compiles nothing new. The
    `adviser`, by default `Mixture()`, must have weights and read nothing of the table, as `Leader()` too does.
    """
    table = np.asarray(checks.table_shape(experts, classes=True))
    known = np.asarray(checks.per_round("outcomes", outcomes, table.shape), float)
    stream, kept = Stream(len(table), loss, delay=delay), []
    stream._adviser = adviser or stream._adviser
    for row, outcome in zip(table.swapaxes(0, 1), known, strict=True):
        cells = stream._play(row)
        shape = stream._steps.loss.shape  # type: ignore[union-attr]
        kept.append(cells[1 : 1 + math.prod(shape) + len(table)].copy())
        stream.skip() if math.isnan(outcome) else stream.learn(outcome)
    predictions, weights = np.split(np.stack(kept), [math.prod(shape)], axis=1)
    first_unknown = np.append(np.isnan(known), True).argmax()
    settled = np.arange(len(known)) <= first_unknown + delay
    return Streamed(predictions.reshape(len(known), *shape), weights, settled, stream.bound)
