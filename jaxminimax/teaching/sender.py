"""Choose the examples."""

import math
import time
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Int

from jaxminimax._checks import ArrayInput, as_nonnegative
from jaxminimax.teaching.covers import Cover, cover_rivals, covers_needed, distinct_rivals, most_covers
from jaxminimax.teaching.inputs import acceptable_rows, as_hypotheses, as_target, require_concrete
from jaxminimax.teaching.lesson import Lesson
from jaxminimax.teaching.noise import Noise, as_noise
from jaxminimax.teaching.program import shorter_cover

_METHODS = ("greedy", "optimal", "active")
_PADDED_ENTRIES = 2**16


def _on_device(table: Any) -> jax.Array:
    """Pad a small class with copies and blank points, so that many shapes share one compilation."""
    padded = [4 ** max(2, math.ceil(math.log2(size) / 2)) for size in table.shape]
    if math.prod(padded) <= _PADDED_ENTRIES:
        rows, columns = np.subtract(padded, table.shape)
        table = np.pad(np.pad(np.asarray(table, bool), [(0, rows), (0, 0)], "edge"), [(0, 0), (0, columns)])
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
class _Task:
    """Rivals to rule out with the labels of some row, the `source`."""

    table: jax.Array
    rivals: Bool[jax.Array, " hypotheses"]
    need: int
    noise: Noise | None
    active: bool

    @cached_property
    def host(self) -> Bool[np.ndarray, "hypotheses points"]:
        return np.asarray(self.table, bool)

    def differs(self, source: int, points: Any = slice(None)) -> Bool[np.ndarray, "rivals points"]:
        columns = self.host[:, points]
        return columns[np.asarray(self.rivals)] != columns[source]

    def cover(self, source: int, need: int) -> Cover:
        cover = cover_rivals(self.table, np.int32(source), self.rivals, np.int32(need), self.active)
        return jax.tree.map(np.asarray, cover)

    def heuristic(self, source: int) -> _Draft:
        """The core's cover. With noise, bisect on the covers per rival and trim each lesson that passes."""
        if self.noise is None or not np.asarray(self.rivals).any():
            cover = self.cover(source, self.need)
            return _draft(cover, cover.counts, cover.lower_bound)
        rivals = int(np.asarray(self.rivals).sum())
        low, high = self.noise.levels(rivals, most_covers(len(self.table)))
        cover, passed = self.cover(source, low), []
        in_all = self.noise.fewest_in_all(rivals, low, high)
        bound = max(int(cover.lower_bound), math.ceil(in_all / int(cover.covers.max()) - 1e-6))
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
    lie: bool = True,
    time_limit: float | None = 60.0,
) -> Lesson:
    """Choose examples on which every hypothesis with the fewest mistakes is acceptable.

    Args:
        hypotheses: 0/1, of shape (N, T). Identical rows are one hypothesis.
        target: the index of the row to send.
        method: greedy cover, an exact integer program, or the active learner's halving heuristic.
        slack: the receiver may return any row within this many mistakes of the best.
        flips: an adversary may flip this many labels.
        noise: each label is flipped with this probability, below 1/2.
        failure: the greatest chance of failure that `noise` may leave.
        tolerance: a row is acceptable if its mean error is at most this much above the target's.
        outcomes: the (T,) labels that errors are counted against; by default the target's row.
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
    require_concrete("teach", "use greedy_cover or active_cover", hypotheses, target, options)
    if method not in _METHODS:
        raise ValueError(f"method is {method!r}: give one of {', '.join(map(repr, _METHODS))}.")
    seconds = math.inf if time_limit in (None, math.inf) else float(as_nonnegative("time_limit", time_limit))
    table = as_hypotheses(hypotheses)
    count = len(table)
    target, need = as_target(target, count), covers_needed(slack, flips, count)
    channel = as_noise(noise, failure, need)

    device = _on_device(table)
    acceptable = np.zeros(len(device), bool)
    if tolerance is not None or outcomes is not None:
        acceptable[:count] = acceptable_rows(np.asarray(table, bool), target, tolerance, outcomes)
        acceptable[count:] = acceptable[count - 1]
    # The first cover is queued before anything is fetched, so the device does not wait for the host.
    rivals, firsts = distinct_rivals(device, np.int32(target), acceptable)
    task = _Task(device, rivals, need, channel, active=method == "active")
    drafts = {target: task.heuristic(target)}
    rivals, firsts = np.asarray(rivals), np.asarray(firsts)

    may_lie = lie and acceptable.any() and rivals.any()
    others = np.setdiff1d(firsts[acceptable], firsts[target]).tolist() if may_lie else []
    drafts |= {source: task.heuristic(source) for source in others}
    if method == "optimal":
        task.search(drafts, time.monotonic() + seconds)

    lies = {row: drafts[row].labels != task.host[target, drafts[row].points] for row in others}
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
        failure_bound=float(channel.risk(task.differs(source, points).sum(axis=1)).sum()) if channel else 0.0,
        method=method,
    )
    if method == "optimal" and not lesson.optimal:
        warnings.warn(
            f"The lesson of {len(lesson)} examples works but is not proven optimal: the search ended with a "
            f"lower bound of {lesson.lower_bound}. A larger time_limit may close the gap.",
            RuntimeWarning,
            stacklevel=2,
        )
    return lesson
