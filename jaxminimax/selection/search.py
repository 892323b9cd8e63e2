"""The search for the best model: ask for rows, take their labels, and say when the leader is certified."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput
from jaxminimax.game.rules import Experts
from jaxminimax.losses.loss import Loss
from jaxminimax.selection.bets import Batch, Draw, Standing, Wealth, certifying_weights, naming_weights, standing
from jaxminimax.selection.estimates import Estimator
from jaxminimax.selection.pool import as_pool, as_scoring


class Answer(NamedTuple):
    """One entry of `Search.answers`. Store all three fields to resume a search.

    Attributes:
        row: the row's index.
        label: its class, or NaN for a skip.
        draw: a short name for the batch that asked for the row, or "" for a label that the user brought.

    Example:
        >>> search = jm.selection.Search([[0, 1, 1], [1, 1, 0]], key=jax.random.key(0))
        >>> search.tell([2], [1])
        >>> search.answers
        [Answer(row=2, label=1.0, draw='')]
    """

    row: int
    label: float
    draw: str = ""


def _last_run(answers: list[Answer]) -> dict[int, Draw] | None:
    """Find the batches since the bets last started, by how many answers came before. None if a name is unknown."""
    draws: list[Draw] = []
    for name in reversed([answer.draw for answer in answers if answer.draw]):
        draw = Draw.parse(name)
        if not draw or (draws and draw.start != draws[0].start):
            return {draw.answered: draw for draw in draws} or None
        draws.append(draw)
    return {draw.answered: draw for draw in draws}


class Snapshot(NamedTuple):
    """A search's attributes of these names, at one time."""

    labels: int
    best: int
    accuracies: Float[np.ndarray, " models"]
    candidates: Bool[np.ndarray, " models"]
    behind: Float[np.ndarray, " models"]


class Search:
    """Find the most accurate of N models on a table of T rows, from few labels.

    Call `ask` and `tell` in turns until `ask` returns no rows. A model that gives chances answers with its likeliest
    class, ties are shared, and a gap is wrong. The certificate is about this table, and holds whenever you stop.
    A search takes up to 4,096 models and 2²⁸ entries, and does not run under `jit`.

    Args:
        experts: (N, T) integer labels with -1 for a gap; (N, T) chances of a 1 or (N, T, K) chances, with NaN for a
            gap; or a `Game` of those.
        key: decides the draws.
        budget: the number of labels to reach, with any that you bring. Draws then aim to name the best model, and go
            on until the budget is spent. Without a budget they aim to certify it, and stop when they have.
        confidence: a wrong certificate has a chance of at most 1 − confidence.
        tolerance: how far below the best accuracy a certified model may be. One point is 0.01.
        loss: `losses.Brier()` finds the model with the best chances. Accuracy then means 1 less the mean Brier loss.
        estimate: spend about half of the labels on unbiased `accuracies`, with `intervals`.
        answers: an earlier search's `answers`, to resume it.

    Attributes:
        loss: the Brier loss, or None for accuracy.
        restarted: whether `answers` came from other draws than this search makes. They then count as labels that
            you brought, and the bets start afresh.

    Example:
        >>> outcomes = np.arange(300) % 3
        >>> experts = [np.where(np.arange(300) % n, outcomes, -1) for n in (2, 20, 4)]
        >>> search = jm.selection.Search(experts, key=jax.random.key(0))
        >>> while len(rows := search.ask(5)):
        ...     search.tell(rows, outcomes[rows])
        >>> search.best, search.certified, search.labels < 40
        (1, True, True)
    """

    def __init__(
        self,
        experts: Experts,
        *,
        key: PRNGKeyArray,
        budget: int | None = None,
        confidence: float = 0.95,
        tolerance: float = 0.0,
        loss: Loss | None = None,
        estimate: bool = False,
        answers: Iterable[tuple[int, float, str]] = (),
    ) -> None:
        self._key = checks.need_key(key, "a search")
        self._budget = None if budget is None else checks.as_count("budget", budget, minimum=0)
        self._confidence = _share("confidence", confidence, "above 0 and below 1, such as 0.95", zero=False)
        tolerance = _share("tolerance", tolerance, "from 0 to below 1, such as 0.01 for one point", zero=True)
        self._estimating = (self._budget or 0) if checks.as_flag("estimate", estimate) else None
        self.loss = as_scoring(experts, loss)
        self._pool = as_pool(experts, self.loss)
        self._rows = len(self._pool.disputed)
        self._tolerance_rows = tolerance * self._rows
        try:
            stored = [Answer(*answer) for answer in answers]
        except TypeError as error:
            raise ValueError("answers is not a list of (row, label, draw): pass a search's answers.") from error
        # A data frame reads an empty cell as NaN.
        stored = [answer if isinstance(answer.draw, str) else answer._replace(draw="") for answer in stored]
        self._clear()
        pairs = self._checked([answer.row for answer in stored], [answer.label for answer in stored], "answers' ")
        self.restarted = not self._replay(pairs, stored)
        if self.restarted:
            # Keeping just the bets that happen to match would choose them by their rows.
            self._clear()
            for row, label in pairs:
                self._record(row, label)

    def ask(self, count: int | None = None) -> Int[np.ndarray, " some"]:
        """Draw the rows to label next, or return those of the last batch that have no answer.

        Args:
            count: the most rows to return. By default up to 10, or a tenth of the labels so far if that is more.

        Returns:
            Indices, in the order drawn. There are none once the search is over.
        """
        count = None if count is None else checks.as_count("count", count)
        room = self._rows if self._budget is None else self._budget - self.labels
        if room <= 0 or (self._budget is None and self.certified):
            return np.zeros(0, int)
        untouched = self._batch and self._batch.draw.answered == len(self._answers)
        if not len(self.pending) or (untouched and count and count > len(self.pending)):
            usual = max(10, self.labels // 10)
            if self._budget is None and not count:
                usual = min(usual, (self.labels_to_go or 0) // 2 + 1)
            self._draw(self._budget is not None, min(count or usual, room), self._estimating)
        return self.pending[: min(count or room, room)]

    def tell(self, rows: ArrayInput, labels: ArrayInput) -> None:
        """Take answers, in any order. Rows that were not asked for count too, but carry no bet.

        Args:
            rows: (n,) indices.
            labels: (n,) classes, with NaN to skip a row. It is not asked for again, and counts against the leader
                until you give its label.
        """
        for row, label in self._checked(rows, labels):
            self._record(row, label)

    @property
    def best(self) -> int:
        """The index of the leader: the candidate that the fit expects to be the most accurate."""
        return self._now.leader

    @property
    def behind(self) -> Float[np.ndarray, " models"]:
        """(N,) estimates of the leader's accuracy less each model's. Unbiased ones, with `estimate`, may be below 0."""
        return self._snapshot().behind

    @property
    def accuracies(self) -> Float[np.ndarray, " models"]:
        """(N,) unbiased estimates for the whole table. They are NaN without `estimate`, and before any drawn label."""
        return self._estimates(None)[1]

    @property
    def intervals(self) -> Float[np.ndarray, "models 2"]:
        """(N, 2) bounds on the accuracies, which all hold together with the stated confidence. NaN without `estimate`.

        They hold whenever you stop, unless they are those of a `fixed_budget`.
        """
        return self._estimates(len(self._pool.table))[::2].T

    @property
    def fixed_budget(self) -> bool:
        """Whether a budget was set in advance and is spent, so that `intervals` are narrow normal approximations."""
        return self._estimator.usable(self.labels)[1]

    @property
    def behind_intervals(self) -> Float[np.ndarray, "models 2"]:
        """(N, 2) bounds on the gaps to the leader, which hold together whenever you stop. NaN without `estimate`."""
        ends, behind = self._estimates(math.comb(len(self._pool.table), 2) or 1, self.best), self.behind
        return np.c_[np.minimum(ends[0], behind), np.maximum(ends[2], behind)]

    @property
    def candidates(self) -> Bool[np.ndarray, " models"]:
        """(N,) which models may still be the best. With the stated confidence, a best model is never ruled out."""
        return self._now.candidates.copy()

    @property
    def certified(self) -> bool:
        """Whether, with the stated confidence, no model beats `best` by more than the tolerance."""
        return not self._now.unsettled.any()

    @property
    def labels(self) -> int:
        """How many rows have a label."""
        return int(np.count_nonzero(~np.isnan(self._labels)))

    @property
    def skipped(self) -> int:
        """How many rows were skipped, and still have no label."""
        return int(np.count_nonzero(self._answered)) - self.labels

    @property
    def labels_to_go(self) -> int | None:
        """A rough estimate of how many more labels would certify the leader. None if only skipped rows could."""
        if self.certified:
            return 0
        weights, wait = self._certifying()
        useful = int(np.count_nonzero(np.asarray(weights)))
        return min(max(math.ceil(wait), 1), useful) if useful else None

    @property
    def pending(self) -> Int[np.ndarray, " some"]:
        """The rows that were asked for and have no answer."""
        return np.fromiter(self._batch.waiting if self._batch else (), int)

    @property
    def draw(self) -> str:
        """The name that answers to the pending rows will carry, or "" if there are none."""
        return str(self._batch.draw) if self._batch and self._batch.waiting else ""

    @property
    def answers(self) -> list[Answer]:
        """Every answer, in the order told. Pass them to a new search to resume."""
        return list(self._answers)

    @property
    def history(self) -> list[Snapshot]:
        """The `labels`, `best`, `accuracies`, `candidates` and `behind` before each batch, and now."""
        return list((self._history | {len(self._answers): self._snapshot()}).values())

    def __repr__(self) -> str:
        candidates = np.count_nonzero(self.candidates)
        return f"Search(best={self.best}, certified={self.certified}, {candidates=:d}, labels={self.labels})"

    def _clear(self) -> None:
        self._labels, self._answered = np.full(self._rows, np.nan), np.zeros(self._rows, bool)
        self._wealth = Wealth(self._pool, self._confidence, self._tolerance_rows > 0)
        self._estimator = Estimator(self._pool)
        self._answers: list[Answer] = []
        self._history: dict[int, Snapshot] = {}
        self._batch: Batch | None = None
        self._at_draw: Standing | None = None
        self._standing: Standing | None = None

    @property
    def _now(self) -> Standing:
        """The present standing. Only a draw builds on it, so looking at a search never changes what it does next."""
        if self._standing is None:
            self._standing = standing(self._pool, self._labels, self._wealth, self._tolerance_rows, self._at_draw)
        return self._standing

    def _snapshot(self) -> Snapshot:
        accuracies, guessed = self.accuracies, np.maximum(self._now.lead, 0) / self._rows
        behind = guessed if np.isnan(accuracies).any() else accuracies[self.best] - accuracies
        return Snapshot(self.labels, self.best, accuracies, self.candidates, behind)

    def _estimates(self, claims: int | None, reference: int = -1) -> Float[np.ndarray, "3 models"]:
        if self._estimating is None:
            return np.full((3, len(self._pool.table)), np.nan)
        return self._estimator.estimate(self._now, self._labels, claims and (1 - self._confidence) / claims, reference)

    def _contest(self) -> tuple:
        free = self._pool.disputed & ~self._answered
        # A budget outlasts a certificate, and is then spent on the rivals that counting has not ruled out.
        rivals = self._now.worst_lead < 0 if self.certified else self._now.unsettled
        return self._now.margins, free, (self._now.lead + self._tolerance_rows).astype(np.float32), rivals

    def _certifying(self) -> tuple[Float[Array, " rows"], Float[Array, ""]]:
        return certifying_weights(*self._contest(), self._wealth.needed(self.best).astype(np.float32))

    def _draw(self, naming: bool, size: int, estimating: int | None) -> None:
        now, answered = self._now, len(self._answers)
        draw = Draw(naming, answered if self._batch is None else self._batch.draw.start, answered, size, estimating)
        weights = np.asarray(naming_weights(*self._contest()) if naming else self._certifying()[0])
        if estimating is not None:
            weights = self._estimator.weights(now, weights, ~self._answered, naming)
        if weights.any():
            self._at_draw, self._history[answered] = now, self._snapshot()
            self._batch = Batch(self._key, draw, weights, now, self._tolerance_rows)
            self._estimator.add(self._batch, now, weights)

    def _record(self, row: int, label: float) -> None:
        if self._answered[row] and (math.isnan(label) or label == self._labels[row]):
            return
        draw = ""
        if self._batch and row in self._batch.waiting:
            draw = self.draw
            self._batch.answer(row, label, self._pool, self._wealth)
        self._labels[row], self._answered[row], self._standing = label, True, None
        self._answers.append(Answer(row, label, draw))

    def _replay(self, pairs: list[tuple[int, float]], stored: list[Answer]) -> bool:
        """Draw the stored batches again. False if they come out otherwise."""
        batches = _last_run(stored)
        if batches is None:
            return False
        names = set(map(str, batches.values()))
        for (row, label), answer in zip(pairs, stored, strict=True):
            before = len(self._answers)
            if draw := batches.pop(before, None):
                if len(self.pending):
                    return False
                self._draw(draw.naming, draw.size, draw.estimating)
            self._record(row, label)
            if len(self._answers) > before and self._answers[-1].draw != (answer.draw if answer.draw in names else ""):
                return False
        return True

    def _checked(self, rows: ArrayInput, labels: ArrayInput, whose: str = "") -> list[tuple[int, float]]:
        """Check every answer before any is taken."""
        rows, labels = np.atleast_1d(checks.numeric(whose + "rows", rows), checks.numeric(whose + "labels", labels))
        if rows.ndim != 1 or rows.shape != labels.shape:
            raise ValueError(f"rows has shape {rows.shape} and labels {labels.shape}: give one label for each row.")
        if rows.dtype == bool:
            raise ValueError("rows is a mask: give indices, such as np.flatnonzero(rows).")
        rows, labels = rows.astype(float), labels.astype(float)
        inside = (rows >= 0) & (rows < self._rows) & (rows == np.floor(rows))
        checks.reject_first(whose + "rows", rows, ~inside, f"give a row's index, from 0 to {self._rows - 1}")
        self._pool.check_labels(whose + "labels", labels)
        pairs, known = list(zip(rows.astype(int).tolist(), labels.tolist(), strict=True)), self._labels.copy()
        for index, (row, label) in enumerate(pairs):
            if abs(known[row] - label) > 0:
                raise ValueError(
                    f"{whose}labels[{index}] is {label:g}, but row {row} has the label {known[row]:g}: to correct "
                    "a label, start a new search from the corrected answers."
                )
            known[row] = np.fmax(known[row], label)
        return pairs


def _share(name: str, value: float, wanted: str, *, zero: bool) -> float:
    number = checks.numeric(name, value)
    if number.ndim or checks.is_traced(number) or not (0 < float(number) < 1 or (zero and float(number) == 0)):
        raise ValueError(f"{name} is {value!r}: give a number {wanted}.")
    return float(number)


def run(experts: Experts, outcomes: ArrayInput, *, batch: int | None = None, **settings: Any) -> Search:
    """Answer a `Search` from known outcomes, until it has spent its budget or, without one, is certified.

    Args:
        experts: (N, T) labels or chances of a 1, (N, T, K) chances, or a `Game`, as for `Search`.
        outcomes: (T,) classes. A row whose outcome is NaN is skipped if it is asked for.
        batch: how many rows to ask for at a time. By default the search chooses.
        **settings: `key`, and any other keywords of `Search`.

    Returns:
        The finished search, with `best`, `certified` and `labels`.

    Example:
        >>> outcomes = np.arange(300) % 3
        >>> experts = [np.where(np.arange(300) % n, outcomes, -1) for n in (2, 20, 4)]
        >>> search = jm.selection.run(experts, outcomes, key=jax.random.key(0), budget=20)
        >>> search.best, search.labels
        (1, 20)
    """
    batch = None if batch is None else checks.as_count("batch", batch)
    search = Search(experts, **settings)
    known = np.asarray(checks.per_round("outcomes", outcomes, search._pool.table.shape), float)
    search._pool.check_labels("outcomes", known)
    while len(rows := search.ask(batch)):
        search.tell(rows, known[rows])
    return search
