"""An adviser's weights on the experts, over the rounds."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput
from jaxminimax.advisers.protocol import Advice
from jaxminimax.plot import rounds, style

_MOST_POINTS = 200


def weights(
    advice: Advice | ArrayInput,
    names: Sequence[object] | None = None,
    *,
    top: int = 6,
    window: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A line for each of the experts who had most weight, and one for all the others together.

    Args:
        advice: what `advise` returned for `Mixture` or `Leader`, or (T, N) weights, such as a `Stream`'s stacked.
        names: the N experts' names, by default their indices.
        top: how many experts get a line of their own.
        window: average over this many rounds at a time. The default leaves at most 200 points.
        ax: the axes to draw on.

    Returns:
        The axes.

    Example:
        >>> advice = jm.advise(jm.advisers.Leader(), [[0, 0], [1, 1]], [1, 0])
        >>> line = jm.plot.weights(advice, ["never", "always"]).lines[0]
        >>> line.get_label(), line.get_ydata().tolist()
        ('always', [0.5, 1.0])
    """
    if isinstance(advice, Advice) and advice.weights is None:
        raise ValueError("advice has no weights: use an adviser that has them, such as advisers.Mixture().")
    table = np.asarray(checks.numeric("advice", advice.weights if isinstance(advice, Advice) else advice), float)
    if table.ndim != 2 or not table.size:
        raise ValueError(f"advice has weights of shape {table.shape}: give (T, N), a row per round.")
    checks.reject_first("advice", table, ~np.isfinite(table), "give finite weights")
    length, count = table.shape
    titles = [f"expert {index}" for index in range(count)] if names is None else list(names)
    if isinstance(names, str) or len(titles) != count:
        raise ValueError(f"names has {len(titles)} entries but there are {count} experts: give a list with one each.")
    top = checks.as_count("top", top)
    window = -(-length // _MOST_POINTS) if window is None else min(checks.as_count("window", window), length)

    order = np.argsort(-np.abs(table).mean(axis=0), kind="stable")
    shown, rest = np.split(order, [count if count == top + 1 else top])
    ax, edges = style.axes(ax), np.append(np.arange(0, length, window), length)
    middles = (edges[:-1] + edges[1:] - 1) / 2
    for expert in shown:
        line = style.next_line(ax, marked=len(middles) <= 40)
        ax.plot(middles, rounds._means(table[:, expert], edges), label=style.literal(titles[expert]), **line)
    if len(rest):
        others = rounds._means(table[:, rest].sum(axis=1), edges)
        look = {"color": "0.7", "linewidth": 2.5, "zorder": 1, "marker": "." if len(middles) == 1 else ""}
        ax.plot(middles, others, label=f"the other {len(rest):,}, together", **look)  # type: ignore[arg-type]
    averaged = f" (means of {window:,})" if window > 1 else ""
    return style.finish(rounds._count_rounds(ax), f"round{averaged}", "weight")
