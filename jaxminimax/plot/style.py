"""The look that the plots share: axes and panels, lines that differ without their colours, legends and ticks."""

import textwrap
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, FuncFormatter, Locator, LogLocator, MaxNLocator, NullLocator
from matplotlib.transforms import ScaledTranslation

from jaxminimax._text import printable

# Okabe and Ito's colours. Seven of them against six dashes and five markers make 210 distinct lines.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#000000", "#CC79A7", "#E69F00", "#56B4E9")
_DASHES = ("-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1.5, 1, 1.5)), (0, (8, 2)), (0, (3, 1, 1, 1, 1, 1)))
_MARKERS = "os^Dv"
_SERIES, _LEGEND = "series-", "study-legend"
Look = dict[str, Any]
BAND: Look = {"alpha": 0.2, "linewidth": 0}
BOUND: Look = {"linewidth": 0.7, "markerfacecolor": "none", "markersize": 6, "markeredgewidth": 0.7}
_PAPER_WIDTH, _MOST_COLUMNS, _LEGEND_SIZE = 5.5, 3, 8
# A character's width, as a share of the font's size.
_CHARACTER = 0.62


def axes(ax: Axes | None) -> Axes:
    """Check the caller's axes, or make those of a new figure."""
    if ax is None:
        from matplotlib import pyplot

        return pyplot.subplots(figsize=(8, 3.8), layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise ValueError(f"ax is a {type(ax).__name__}: pass one Matplotlib Axes, or None for a new figure.")
    return ax


def next_line(ax: Axes, *, marked: bool = False) -> Look:
    """Style another series unlike those that earlier calls drew on these axes."""
    return series(sum(str(line.get_gid()).startswith(_SERIES) for line in ax.lines), marked=marked)


def series(drawn: int, *, marked: bool = False) -> Look:
    """Style the series that follows that many."""
    return {
        "color": _COLOURS[drawn % len(_COLOURS)],
        "linestyle": _DASHES[drawn % len(_DASHES)],
        "marker": _MARKERS[drawn % len(_MARKERS)] if marked else "",
        "markersize": 5,
        "linewidth": 1.6,
        "gid": f"{_SERIES}{drawn}",
    }


def literal(name: object) -> str:
    """Escape a user's text, which Matplotlib must neither read as a formula nor drop from the legend.

    A control code would reach an SVG as it is, and the terminal in a warning about a missing glyph.
    """
    text = "\n".join(map(printable, str(name).split("\n"))).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def names_of(names: Sequence[object] | None, count: int, kind: str) -> list[str]:
    """Check and escape the names of so many models or experts, or number them."""
    titles = [f"{kind} {index}" for index in range(count)] if names is None else list(map(literal, names))
    if isinstance(names, str) or len(titles) != count:
        raise ValueError(f"names has {len(titles)} entries but there are {count} {kind}s: give a list with one each.")
    return titles


def finish(ax: Axes, xlabel: str, ylabel: str, handles: list[Any] | None = None) -> Axes:
    """Label the axes. The legend stands beside them if the figure's layout will make room for it."""
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.spines[["top", "right"]].set_visible(False)
    handles = handles or ax.get_legend_handles_labels()[0]
    if handles:
        beside = ax.figure.figure.get_layout_engine() is not None
        place: Look = {"loc": "upper left", "bbox_to_anchor": (1.01, 1)} if beside else {"loc": "best"}
        ax.legend(handles=handles, frameon=not beside, handlelength=2.8, fontsize="small", **place)
    return ax


@dataclass
class _FigureStyles:
    """The colour of each forecaster on a figure, and the style of each of its lines, from earlier calls."""

    colours: Look = field(default_factory=dict)
    lines: dict[tuple[str, str], Look] = field(default_factory=dict)
    has_bounds: bool = False


_FIGURES: "weakref.WeakKeyDictionary[Figure, _FigureStyles]" = weakref.WeakKeyDictionary()


def new_panels(count: int, figsize: tuple[float, float] | None, text_lines: int) -> list[Axes]:
    """Make the axes of a new figure, in rows of up to three on one scale, each as tall as so many lines of text."""
    from matplotlib import pyplot

    columns = 2 if count == 4 else min(count, _MOST_COLUMNS)
    rows = -(-count // columns)
    figsize = figsize or (_PAPER_WIDTH, 1.1 + rows * max(2.7 if count == 1 else 2.1, 0.14 * text_lines))
    figure, grid = pyplot.subplots(rows, columns, figsize=figsize, layout="constrained", sharey=True, squeeze=False)
    for ax in grid.flat:
        ax.tick_params(labelsize=8)
        for text in (ax.xaxis.label, ax.yaxis.label):
            text.set_fontsize(9)
    for spare in grid.flat[count:]:
        figure.delaxes(spare)
    return list(grid.flat[:count])


def line_style(ax: Axes, forecaster: str, name: str, colors: Mapping[str, Any], given: Look) -> Look:
    """Give a forecaster one colour on a figure, and each line a dash and marker that no other on its axes has."""
    drawn = _styles(ax)
    colour = drawn.colours.setdefault(forecaster, colors.get(forecaster, series(len(drawn.colours))["color"]))
    taken = {line.get_gid() for line in ax.lines}
    while (forecaster, name) in drawn.lines and drawn.lines[forecaster, name]["gid"] in taken:
        name += " "
    look = series(len(drawn.lines), marked=True) | {"color": colour, "markersize": 4, "linewidth": 1.4}
    drawn.lines[forecaster, name] = drawn.lines.get((forecaster, name), look) | given
    return drawn.lines[forecaster, name]


def _styles(ax: Axes) -> _FigureStyles:
    figure = ax.figure.figure
    if not any(each.lines for each in figure.axes):  # it is new, or was cleared
        _FIGURES.pop(figure, None)
    return _FIGURES.setdefault(figure, _FigureStyles())


def legend(ax: Axes, has_bounds: bool) -> None:
    """Draw one legend for all the study's lines on a figure, below them if the layout will make room for it."""
    figure, drawn = ax.figure.figure, _styles(ax)
    drawn.has_bounds |= has_bounds
    for old in (*figure.legends, *(each.get_legend() for each in figure.axes)):
        if old is not None and old.get_gid() == _LEGEND:
            old.remove()
    entries = []
    for (owner, name), look in drawn.lines.items():
        is_named = len(drawn.colours) == 1 or name.strip().startswith(literal(owner).strip())
        entries.append((name if is_named else f"{literal(owner)}, {name}", look))
    entries += [("bound on the mean", BOUND | {"color": "0.4", "marker": "o"})] * drawn.has_bounds
    room = figure.get_figwidth() * 72 * 0.85 / _LEGEND_SIZE
    names = [textwrap.fill(name, int((room - 5) / _CHARACTER)) for name, _ in entries]
    handles: list[Any] = [Line2D([], [], label=name, **look) for name, (_, look) in zip(names, entries, strict=True)]
    ours = {look["gid"] for look in drawn.lines.values()}
    others = ax.get_legend_handles_labels()[0]
    handles += [each for each in others if each.get_gid() not in ours and not str(each.get_label()).endswith(": bound")]
    looks: Look = {"handles": handles, "handlelength": 2.8, "fontsize": _LEGEND_SIZE, "columnspacing": 1.2}
    if not isinstance(figure.get_layout_engine(), ConstrainedLayoutEngine):
        ax.legend(loc="best", **looks).set_gid(_LEGEND)
        return
    widest = max(len(line) for each in handles for line in each.get_label().split("\n")) * _CHARACTER + 5
    looks |= {"ncols": max(min(int(room // widest), len(handles)), 1), "frameon": False}
    if len(figure.axes) > 1:
        figure.legend(loc="outside lower center", **looks).set_gid(_LEGEND)
    else:
        below = ax.transAxes + ScaledTranslation(0, -3.4 * ax.xaxis.label.get_fontsize() / 72, figure.dpi_scale_trans)  # type: ignore[operator]
        ax.legend(loc="upper center", bbox_to_anchor=(0.5, 0), bbox_transform=below, **looks).set_gid(_LEGEND)


def number(value: float, position: int | None = None) -> str:
    """Write a tick's label in plain digits."""
    return (f"{value:,.0f}" if abs(value) >= 1e5 else f"{value + 0.0:,.6g}").replace("-", "−")


class _NonOverlappingLocator(Locator):
    """The first of several choices of ticks whose labels have room, at the size that the axes have when drawn."""

    def __init__(self, choices: Sequence[Locator]) -> None:
        self._choices = choices

    def __call__(self) -> Sequence[float]:
        axis: Any = self.axis
        low, high = sorted(axis.get_view_interval())
        across, size = axis.axis_name == "x", axis.majorTicks[0].label1.get_fontsize()
        length = (axis.axes.bbox.width if across else axis.axes.bbox.height) * 72 / axis.axes.figure.dpi
        scaled = axis.get_transform().transform
        for stride in range(1, 8):
            for choice in self._choices:
                choice.set_axis(axis)
                ticks = np.asarray(choice.tick_values(low, high), float)
                ticks = ticks[(ticks >= low) & (ticks <= high)][::stride]
                widths = size * np.array([_CHARACTER * len(number(tick)) + 0.7 if across else 1.6 for tick in ticks])
                gaps = np.diff(scaled(ticks)) * length / np.ptp(scaled(np.array([low, high])))
                if len(ticks) > 1 and (gaps >= (widths[1:] + widths[:-1]) / 2).all():
                    return ticks.tolist()
        return ticks[:1].tolist()

    def nonsingular(self, v0: float, v1: float) -> tuple[float, float]:
        self._choices[-1].set_axis(self.axis)
        return self._choices[-1].nonsingular(v0, v1)


def scale(ax: Axes, name: str, values: Any, span: float = 10, at_values: bool = False) -> bool:
    """Make an axis logarithmic if its values are positive and `span` that factor, and say whether it is.

    With `at_values`, and few of them, they are the ticks.
    """
    axis, values = ax.xaxis if name == "x" else ax.yaxis, np.unique(np.asarray(values, float))
    values = values[np.isfinite(values)]
    if values.min() > 0 and values.max() / values.min() >= span:
        ax.set(**{f"{name}scale": "log"})
    is_log = axis.get_scale() == "log"
    choices: list[Locator] = [FixedLocator(values.tolist())] if at_values and len(values) <= 8 else []
    if is_log:
        steps = [(1, 1.5, 2, 3, 5, 7)] * bool(values.max() < 6 * values.min()) + [(1, 2, 5), (1, 3), (1,)]
        choices += [LogLocator(subs=subs, numticks=40) for subs in steps[2 * bool(values.max() > 300 * values.min()) :]]
    else:
        choices += [MaxNLocator(count, steps=[1, 2, 5, 10]) for count in (7, 5, 3)]
    axis.set_major_locator(_NonOverlappingLocator(choices))
    axis.set_major_formatter(FuncFormatter(number))
    axis.set_minor_locator(NullLocator())
    return is_log
