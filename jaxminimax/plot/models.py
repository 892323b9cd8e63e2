"""Plots that single out one model: a search for the best, and a lesson."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import MaxNLocator

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput
from jaxminimax.plot import style
from jaxminimax.selection import Search
from jaxminimax.teaching import Lesson

_MOST_NAMED, _MOST_INTERVALS, _MOST_COUNTS = 6, 20, 8
_ZERO, _ONE, _RULED_OUT, _SENT = "white", "0.78", "#8C2D04", "#0072B2"
_MOST_COLUMNS, _MOST_CROSSED_ROWS, _MOST_TICKS = 64, 48, 10


def selection(search: Search, names: Sequence[str] | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw how far each model is behind the leader of the time, up to a cross where it is ruled out.

    The leader and its five closest rivals are named, and the top edge counts the candidates. A search with
    `estimate=True` is drawn instead as the accuracies and intervals of its 20 leading models.

    Args:
        search: a `selection.Search`, finished or not.
        names: the N models' names. By default they are numbered.
        ax: the axes to draw on.

    Returns:
        The axes.

    Example:
        >>> from matplotlib.figure import Figure
        >>> search = jm.selection.run([[0, 1, 1], [1, 1, 0]], [0, 1, 1], key=jax.random.key(0))
        >>> jm.plot.selection(search, ["old", "new"], ax=Figure().subplots()).get_xlabel()
        'labels'
    """
    if not isinstance(search, Search):
        raise ValueError(f"search is a {type(search).__name__}: pass a selection.Search, as selection.run returns.")
    best, behind = search.best, search.behind
    names = style.names_of(names, len(behind), "model")
    names[best] += " (certified)" if search.certified else " (leads)"
    ranked = np.lexsort((behind, ~search.candidates, np.arange(len(behind)) != best))
    # Accuracy is shown in points, and the Brier loss as it is.
    scale = 1 if search.loss else 100
    draw = _draw_gaps if np.isnan(search.accuracies).any() else _draw_intervals
    return draw(search, names, ranked, scale, style.axes(ax))


def _draw_intervals(search: Search, names: list[str], ranked: np.ndarray, scale: int, ax: Axes) -> Axes:
    shown, candidates = ranked[:_MOST_INTERVALS], search.candidates
    values = np.c_[search.accuracies, search.intervals][shown]
    values, places = 1 - values if scale == 1 else scale * values, np.arange(len(shown))
    for name, colour, chosen in ("candidate", _SENT, candidates[shown]), ("ruled out", "0.55", ~candidates[shown]):
        if chosen.any():
            ax.hlines(places[chosen], *values[chosen, 1:].T, color=colour)
            ax.plot(values[chosen, 0], places[chosen], "o" if colour == _SENT else "x", color=colour, label=name)
    ax.set_yticks(places, [names[model] for model in shown], fontsize="small")
    ax.set_ylim(len(shown) - 0.5, -0.5)
    measure = "Brier loss" if scale == 1 else "accuracy, %"
    title = f"{measure}, with intervals that hold together, from {search.labels:,} labels"
    return style.finish(ax, title, f"the first {len(shown)} of {len(names):,} models" * (len(shown) < len(names)))


def _draw_gaps(search: Search, names: list[str], ranked: np.ndarray, scale: int, ax: Axes) -> Axes:
    labels, _, _, candidates, behind = (np.array(column) for column in zip(*search.history, strict=True))
    points = scale * behind
    # A line ends with the first estimate after its model was last a candidate.
    ends = np.minimum(len(labels) - candidates[::-1].argmax(axis=0), len(labels) - 1) * candidates.any(axis=0)
    look: style.Look
    for rank, model in enumerate(ranked):
        shown = labels[: ends[model] + 1], points[: ends[model] + 1, model]
        if rank < _MOST_NAMED:
            look = style.next_line(ax, marked=len(labels) == 1) | {"label": names[model]}
        else:
            look = {"color": "0.8", "linewidth": 0.6, "zorder": 1, "label": "others" if rank == _MOST_NAMED else None}
        ax.plot(*shown, **look)
        if not candidates[-1, model]:
            ax.plot(shown[0][-1], shown[1][-1], "x", color=look["color"], zorder=look.get("zorder", 3), markersize=5)
    if not candidates[-1].all():
        ax.plot([], [], "x", color="0.4", markersize=5, label="ruled out")
    # Weak models and the first wild estimates would flatten the contest.
    deepest = 1.3 * points[len(labels) // 5 :, ranked[:_MOST_NAMED]].max() or 1
    ax.set_ylim(deepest, -0.05 * deepest)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))

    marked = np.unique(abs(labels - np.linspace(labels[0], labels[-1], _MOST_COUNTS)[:, None])[:, ::-1].argmin(axis=1))
    above = ax.secondary_xaxis("top")
    above.set_xticks(labels[::-1][marked], [str(count) for count in candidates[::-1][marked].sum(axis=1)])
    above.set_xlabel("candidates")
    return style.finish(ax, "labels", f"estimated {'Brier loss' if scale == 1 else 'points'} behind the leader")


def lesson(lesson: Lesson, hypotheses: ArrayInput, *, ax: Axes | None = None) -> Axes:
    """Draw the class as a grid, with the target's row, the examples sent, and the rivals that each contradicts.

    Of a pool of more than 64 points, only the lesson's are drawn, in the order in which they are sent.

    Args:
        lesson: what `teaching.teach` returned.
        hypotheses: the (N, T) class that it was given.
        ax: the axes to draw on.

    Returns:
        The axes.

    Example:
        >>> hypotheses = jm.teaching.classes.thresholds(8)
        >>> jm.plot.lesson(jm.teaching.teach(hypotheses, 3), hypotheses).images[0].get_array().shape
        (9, 8)
    """
    if not isinstance(lesson, Lesson):
        raise ValueError(f"lesson is a {type(lesson).__name__}: pass what teaching.teach returned.")
    table = np.asarray(checks.numeric("hypotheses", hypotheses))
    fits = table.ndim == 2 and len(table) == len(lesson.acceptable) and lesson.points.ndim == 1
    fits = fits and lesson.points.max(initial=0) < table.shape[1]
    if not fits or (table[lesson.source, lesson.points] != lesson.labels).any():
        raise ValueError(f"hypotheses, of shape {table.shape}, is not the lesson's class: pass what teach was given.")
    points, first, copies = np.unique(lesson.points, return_index=True, return_counts=True)
    whole = table.shape[1] <= _MOST_COLUMNS or not len(points)
    shown = np.arange(table.shape[1]) if whole else points[np.argsort(first)]
    columns = points if whole else np.argsort(np.argsort(first))
    is_binary = np.isin(table, (0, 1)).all()
    grid = (table[:, shown] != (0 if is_binary else table[lesson.target, shown])).astype(np.uint8)
    rows, which = np.nonzero((table[:, points] != lesson.labels[first]) & ~lesson.acceptable[:, None])

    ax, meanings = style.axes(ax), ("says 0", "says 1") if is_binary else ("as the target", "another answer")
    handles: list[Any] = [
        Patch(fc=fill, ec="0.5", label=name) for fill, name in zip((_ZERO, _ONE), meanings, strict=True)
    ]
    if len(grid) <= _MOST_CROSSED_ROWS:
        handles += ax.plot(columns[which], rows, "x", color=_RULED_OUT, markersize=4.5, label="rival contradicted")
    else:
        grid[rows, columns[which]] = 2
        handles.append(Patch(color=_RULED_OUT, label="rival contradicted"))
    colours = ListedColormap([_ZERO, _ONE, _RULED_OUT])
    ax.imshow(grid, cmap=colours, vmin=0, vmax=2, aspect="auto", interpolation="nearest")
    outline = Rectangle((-0.5, lesson.target - 0.5), len(shown), 1, fill=False, label=f"target, row {lesson.target}")
    handles.append(ax.add_patch(outline))
    lies = lesson.lies[first]
    for name, marker, chosen in ("example sent", "o", ~lies), ("false label sent", "D", lies):
        if chosen.any():
            places = columns[chosen], np.full(chosen.sum(), lesson.target)
            handles += ax.plot(*places, marker, color=_SENT, markeredgecolor="white", markersize=8, label=name)
    if len(points) <= _MOST_TICKS and copies.max(initial=1) > 1:
        above = ax.secondary_xaxis("top")
        above.set_xticks(columns, [str(count) for count in copies])
        above.set_xlabel("times sent")

    ticks = np.arange(0, len(shown), -(-len(shown) // (2 * _MOST_TICKS if whole else _MOST_TICKS)))
    ax.set_xticks(ticks, [str(point) for point in shown[ticks]])
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    style.finish(ax, "point" if whole else f"the lesson's points, of {table.shape[1]:,}", "hypothesis", handles)
    ax.spines[["top", "right"]].set_visible(True)
    return ax
