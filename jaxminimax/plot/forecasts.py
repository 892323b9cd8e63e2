"""A series' forecasts over time, with their bands and outcomes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.dates import ConciseDateFormatter

from jaxminimax.plot import style


def draw(series: Sequence[tuple[Any, ...]], axes: Any) -> None:
    """Draw each series on axes of its own, from its name, dates, forecasts, (2, T) bands by label, and outcomes."""
    for ax, (name, dates, centre, bands, outcomes) in zip(np.atleast_1d(axes), series, strict=True):
        look = style.series(0, marked=len(dates) == 1)
        for depth, (label, (low, high)) in enumerate(bands.items()):
            ax.fill_between(dates, low, high, color=look["color"], label=label, alpha=0.15 + 0.1 * depth, linewidth=0)
        ax.plot(dates, centre, label="forecast", **look)
        ax.plot(dates, outcomes, "k.", markersize=4, label="outcome")
        ax.set_title(style.literal(name), loc="left", fontsize="medium")
        ax.spines[["top", "right"]].set_visible(False)
        if dates.dtype.kind == "M":
            ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    handles, labels = ax.get_legend_handles_labels()
    ax.figure.legend(handles, labels, loc="outside lower center", ncols=5, frameon=False, fontsize="small")
