"""The sender, which chooses the examples of a lesson."""

import math
import reprlib
import time
import warnings
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Int

from jaxminimax._checks import ArrayInput, as_nonnegative
from jaxminimax.teaching import receiver
from jaxminimax.teaching.covers import Cover, cover_rivals, covers_needed, distinct_rivals, most_covers
from jaxminimax.teaching.program import Noise, as_noise, distinct_rows, shorter_cover

if TYPE_CHECKING:
    import pandas as pd

_METHODS = ("greedy", "optimal", "active")
_PADDED_ENTRIES = 2**16


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Lesson:
    """Labelled points, without padding. A point that is sent several times is listed that often.

    Attributes:
        points: (L,) the examples' columns, or from `invent` (L, d) coordinates. A point's copies stand together.
        labels: (L,) their labels.
        lies: (L,) where the label is not the target's.
        covers: (L,) how many distinct unacceptable rows each example contradicts.
        acceptable: (N,) the rows that count as a success.
        target: the row that is taught.
        source: the row whose labels are sent: the target, unless the lesson lies.
        lower_bound: no lesson that meets the same counts is shorter.
        failure_bound: the chance of failure is at most this, and 0 without noise.
        method: how the points were chosen.
    """

    points: np.ndarray
    labels: np.ndarray
    lies: Bool[np.ndarray, " examples"]
    covers: Int[np.ndarray, " examples"]
    acceptable: Bool[np.ndarray, " hypotheses"]
    target: int
    source: int
    lower_bound: int
    failure_bound: float
    method: str = field(metadata={"static": True})

    def __len__(self) -> int:
        return len(self.points)

    @property
    def optimal(self) -> bool:
        """Whether the lesson is proven to be a shortest one."""
        return bool(len(self) == self.lower_bound)

    def to_frame(self) -> "pd.DataFrame":
        """List a row per example, with columns `point`, `label`, `lie` and `covers`."""
        import pandas as pd

        points = self.points if self.points.ndim == 1 else list(self.points)
        return pd.DataFrame({"point": points, "label": self.labels, "lie": self.lies, "covers": self.covers})

    def __repr__(self) -> str:
        facts = [f"{len(self)} example{'' if len(self) == 1 else 's'} for target {self.target}", self.method]
        facts.append("optimal" if self.optimal else f"not proven optimal, lower bound {self.lower_bound}")
        if self.source != self.target:
            facts.append(f"labels of row {self.source}")
        if self.failure_bound:
            facts.append(f"failure at most {self.failure_bound:.3g}")
        points, labels = (reprlib.repr(values.tolist()) for values in (self.points, self.labels))
        return f"Lesson({', '.join(facts)}: points={points}, labels={labels})"


def _on_device(table: Any) -> jax.Array:
    """Pad a small class with copies and blank points, so that many shapes share one compilation."""
    padded = [4 ** max(2, math.ceil(math.log2(size) / 2)) for size in table.shape]
    if math.prod(padded) <= _PADDED_ENTRIES:
        rows, columns = np.subtract(padded, table.shape)
        table = np.asarray(table, bool if isinstance(table, jax.Array) else None)
        table = np.pad(np.pad(table, [(0, rows), (0, 0)], "edge"), [(0, 0), (0, columns)])
    return table if isinstance(table, jax.Array) else jax.device_put(table)


class _Draft(NamedTuple):
    """The best lesson so far with one row's labels, and a bound on all lessons with them."""

    points: Int[np.ndarray, " examples"]
    labels: Int[np.ndarray, " examples"]
    covers: Int[np.ndarray, " examples"]
    bound: int


def _draft(cover: Cover, counts: Any, bound: Any) -> _Draft:
    """List each point `counts` times, in the cover's order."""
    sent = np.flatnonzero(counts)
    sent = sent[np.argsort(cover.order[sent], kind="stable")]
    points = np.repeat(sent, counts[sent]).astype(np.int32)
    return _Draft(points, np.asarray(cover.labels)[points], np.asarray(cover.covers)[points], int(bound))


@dataclass(frozen=True)
class _CoverProblem:
    """Rivals to rule out with the labels of some row, the `source`."""

    table: jax.Array
    rivals: Bool[jax.Array, " hypotheses"]
    need: int
    noise: Noise | None
    active: bool

    @cached_property
    def host(self) -> np.ndarray:
        return np.asarray(self.table)

    def differs(self, source: int, points: Any = slice(None)) -> Bool[np.ndarray, "rivals points"]:
        columns = self.host[:, points]
        return (columns[np.asarray(self.rivals)] != columns[source]) & (columns[source] >= 0)

    def cover(self, source: int, need: int) -> Cover:
        cover = cover_rivals(self.table, np.int32(source), self.rivals, np.int32(need), self.active)
        return jax.tree.map(np.asarray, cover)

    def heuristic(self, source: int) -> _Draft:
        """Cover the rivals. With noise, bisect on the covers per rival and trim each lesson that passes."""
        if self.noise is None or not np.asarray(self.rivals).any():
            cover = self.cover(source, self.need)
            return _draft(cover, cover.counts, cover.lower_bound)
        rivals = int(np.asarray(self.rivals).sum())
        low, high = self.noise.levels(rivals, most_covers(len(self.table)))
        cover, passed = self.cover(source, low), []
        total = self.noise.least_total(rivals, low, high)
        bound = max(int(cover.lower_bound), math.ceil(total / int(cover.covers.max()) - 1e-6))
        while low <= high:
            level = (low + high) // 2
            cover = self.cover(source, level)
            sent = np.flatnonzero(cover.counts)
            differs, counts = self.differs(source, sent), np.array(cover.counts)
            if self.noise.allows(differs, counts[sent]):
                counts[sent] = self.noise.trim(differs, counts[sent])
                passed.append(_draft(cover, counts, bound))
                high = level - 1
            else:
                low = level + 1
        return min(passed, key=lambda draft: len(draft.points))

    def search(self, drafts: dict[int, _Draft], deadline: float) -> None:
        """Improve the sources' drafts in place, until none can beat the best or time is up."""
        best = min(len(draft.points) for draft in drafts.values())
        for source, draft in sorted(drafts.items(), key=lambda item: len(item[1].points)):
            if draft.bound < best and time.monotonic() < deadline:
                counts, bound = shorter_cover(self.differs(source), self.need, self.noise, best, deadline)
                bound = max(bound, draft.bound)
                if counts is not None:
                    cover, best = self.cover(source, 1), int(counts.sum())
                    draft = _draft(replace(cover, order=-cover.covers), counts, bound)
                drafts[source] = draft._replace(bound=bound)


def teach(
    hypotheses: ArrayInput,
    target: int,
    *,
    method: Literal["greedy", "optimal", "active"] = "greedy",
    slack: int = 0,
    flips: int = 0,
    noise: float = 0.0,
    failure: float = 0.05,
    tolerance: float | None = None,
    outcomes: ArrayInput | None = None,
    classes: int | None = None,
    lie: bool = True,
    time_limit: float | None = 60.0,
) -> Lesson:
    """Choose examples on which every hypothesis with the fewest mistakes is acceptable.

    A rival may need up to 100,000 covers, or 10,000 under noise with more than two classes. The integer program may
    have up to 2,000,000 entries.

    Args:
        hypotheses: (N, T) classes from 0, a row each. −1 is no answer, which is always wrong and is never sent.
        target: the index of the row to send.
        method: greedy cover, an exact integer program, or the active learner's halving heuristic.
        slack: the receiver may return any row within this many mistakes of the best.
        flips: an adversary may change this many labels.
        noise: the probability that a label becomes a uniform other class, below (K − 1)/K.
        failure: the greatest chance of failure that `noise` may leave.
        tolerance: a row is acceptable if its mean error is at most this much above the target's.
        outcomes: the (T,) labels that errors are counted against; by default the target's row.
        classes: K, if there are more than the table shows.
        lie: whether the labels may be those of another acceptable row, where that is shorter.
        time_limit: seconds for the exact search, or None for no limit. After that it warns, and returns the
            best lesson it has, whose `.optimal` is False.

    Returns:
        The lesson, with a lower bound on the length of any other.

    Example:
        >>> jm.teaching.teach(jm.teaching.classes.thresholds(8), 3)
        Lesson(2 examples for target 3, greedy, optimal: points=[3, 2], labels=[1, 0])
    """
    options = slack, flips, noise, failure, tolerance, outcomes
    receiver.require_concrete("teach", "use greedy_cover or active_cover", hypotheses, target, options)
    if method not in _METHODS:
        raise ValueError(f"method is {method!r}: give one of {', '.join(map(repr, _METHODS))}.")
    seconds = math.inf if time_limit in (None, math.inf) else float(as_nonnegative("time_limit", time_limit))
    table = receiver.as_hypotheses(hypotheses)
    count = len(table)
    target, need = receiver.as_target(target, count), covers_needed(slack, flips, count)
    classes = receiver.count_classes(table, classes)
    channel = as_noise(noise, failure, need, classes)

    device = _on_device(table)
    acceptable = np.zeros(len(device), bool)
    if tolerance is not None or outcomes is not None:
        acceptable[:count] = receiver.acceptable_rows(np.asarray(table), target, tolerance, outcomes, classes)
        acceptable[count:] = acceptable[count - 1]
    # The first cover is queued before anything is fetched, so the device does not wait for the host.
    rivals, firsts = distinct_rivals(device, np.int32(target), acceptable)
    problem = _CoverProblem(device, rivals, need, channel, active=method == "active")
    drafts = {target: problem.heuristic(target)}
    rivals, firsts = np.asarray(rivals), np.asarray(firsts)

    may_lie = lie and acceptable.any() and rivals.any()
    others = np.setdiff1d(firsts[acceptable], firsts[target]).tolist() if may_lie else []
    drafts |= {source: problem.heuristic(source) for source in others}
    if method == "optimal":
        problem.search(drafts, time.monotonic() + seconds)

    lies = {row: drafts[row].labels != problem.host[target, drafts[row].points] for row in others}
    lies[target] = np.zeros(len(drafts[target].points), bool)
    source = min(drafts, key=lambda row: (len(lies[row]), lies[row].sum()))
    points, labels, covers, _ = drafts[source]
    lesson = Lesson(
        points=points,
        labels=labels,
        lies=lies[source],
        covers=covers,
        acceptable=~rivals[firsts[:count]],
        target=target,
        source=source if lies[source].any() else target,
        lower_bound=min(draft.bound for draft in drafts.values()),
        failure_bound=float(channel.risk(problem.differs(source, points).sum(axis=1)).sum()) if channel else 0.0,
        method=method,
    )
    if method == "optimal" and not lesson.optimal:
        gap = f"its length is {len(lesson)}, and the lower bound {lesson.lower_bound}. A larger time_limit may help."
        warnings.warn(f"The lesson works but is not proven optimal: {gap}", RuntimeWarning, stacklevel=2)
    return lesson


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Compression:
    """A lesson for the hypothesis that fits a sample best.

    Attributes:
        lesson: the lesson for row `learned`.
        learned: the first row with the fewest mistakes on the sample.
        mistakes: how many it makes.
        tied: how many other distinct hypotheses fit the sample as well.
        sample_length: the number of examples in the sample.
    """

    lesson: Lesson
    learned: int
    mistakes: int
    tied: int
    sample_length: int

    def to_frame(self) -> "pd.DataFrame":
        """List the lesson, a row per example."""
        return self.lesson.to_frame()

    def __repr__(self) -> str:
        fit = f"learned={self.learned}, mistakes={self.mistakes}, tied={self.tied}"
        return f"Compression(sample of {self.sample_length} to lesson of {len(self.lesson)}: {fit})"


def compress(hypotheses: ArrayInput, points: ArrayInput, labels: ArrayInput, **options: Any) -> Compression:
    """Learn the row with the fewest mistakes on a sample, and teach it.

    The lesson draws on the whole pool, not only on the sample. It also breaks the sample's ties, so it can
    be the longer of the two.

    Args:
        hypotheses: (N, T) classes from 0, a row each, with −1 for no answer.
        points: (n,) the sample's columns.
        labels: (n,) their labels.
        **options: keywords of `teach`.

    Returns:
        The learned row and its lesson.

    Example:
        >>> result = jm.teaching.compress(jm.teaching.classes.thresholds(8), [0, 2, 3, 7], [0, 0, 1, 1])
        >>> result.learned, result.lesson.points.tolist()
        (3, [3, 2])
    """
    receiver.require_concrete("compress", "combine receive and greedy_cover", hypotheses, points, labels)
    table = receiver.as_hypotheses(hypotheses)
    points, labels = receiver.as_examples(
        points, labels, table.shape[1], receiver.count_classes(table, options.get("classes")) == 2
    )
    mistakes = receiver.count_mistakes(table, points, labels)
    learned = int(mistakes.argmin())
    best = np.asarray(table)[mistakes == mistakes[learned]]
    lesson = teach(table, learned, **options)
    return Compression(lesson, learned, int(mistakes[learned]), len(distinct_rows(best)) - 1, len(points))
