"""Plots with the rounds of one game along the bottom: regret, a profile, and an adviser's weights."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput
from jaxminimax.advisers.protocol import Advice
from jaxminimax.engine.play import Record
from jaxminimax.game import rules
from jaxminimax.game.regret import as_outcomes, as_predictions, running_regret
from jaxminimax.game.rules import Experts
from jaxminimax.kernels.reductions import Estimate
from jaxminimax.plot import style
from jaxminimax.values.profile import Profile

# More stretches than a figure has pixels across would show nothing new.
_STRETCHES = 2000
_MOST_TICKS, _MOST_WEIGHTS, _SHARES = 500, 200, 100
_STRIP = 0.06
_QUANTITIES = ("value", "prediction", "median", "penalty")


def game(
    record: Record,
    experts: Experts,
    outcomes: ArrayInput,
    *,
    bound: Estimate | float | None = None,
    cost: float | None = None,
    label: str | None = None,
    queries: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw the regret after each round, against the best expert so far, beside its bound and above the queries.

    If any outcome is NaN, the line is the certified regret: the worst case over all that were not queried.

    Args:
        record: what `play` returned.
        experts: (N, T) predictions in [0, 1], or a `Game` with any loss.
        outcomes: (T,) outcomes, as `play` was given them.
        bound: an `Estimate`, drawn with two standard errors each side, or a number.
        cost: the price of a label. A bound includes label costs, so this adds a line that does too.
        label: a name for the line, to tell several games on the same axes apart.
        queries: mark the queried rounds along the bottom. Beyond 500 rounds, bars show the share queried.
        ax: the axes to draw on.

    Returns:
        The axes.

    Example:
        >>> game, outcomes = jm.Game([[1.0, 1.0], [3.0, 3.0]], jm.losses.Square()), [3.0, 3.0]
        >>> record = jm.play(jm.baselines.FollowTheLeader(), game, outcomes)
        >>> jm.plot.game(record, game, outcomes).lines[0].get_ydata().tolist()
        [0.0, 1.0, 1.0]
    """
    if not isinstance(record, Record) or np.ndim(record.queried) != 1:
        raise ValueError("record is not the Record of one game: pass what play returned, without batch axes.")
    played = rules.as_game(experts)
    predictions = as_predictions(played, "record", record.predictions)
    outcomes = np.asarray(as_outcomes(played, outcomes))
    queried, unknown = np.asarray(record.queried), np.isnan(outcomes)
    hint = f"that round was queried, so {played.loss.outcome_hint}"
    checks.reject_first("outcomes", outcomes, unknown & queried, hint)
    price = 0.0 if cost is None else float(checks.as_nonnegative("cost", cost))
    level, queries = None if bound is None else _as_level(bound), checks.as_flag("queries", queries)

    ax, name = style.axes(ax), "certified regret" if unknown.any() else "regret"
    regret = np.append(0, running_regret(played, predictions, outcomes, queried if unknown.any() else ~unknown))
    title = name if label is None else style.literal(label)
    ax.plot(*_extremes(regret), label=title, **style.next_line(ax))
    if price:
        total = regret + price * np.append(0, np.cumsum(queried))
        ax.plot(*_extremes(total), label=f"{title} + label costs", **style.next_line(ax))
    if level is not None:
        mean, stderr = level
        title = f"bound, {mean:,.0f}" if abs(mean) >= 1000 else f"bound, {mean:.4g}"
        ax.plot([0, len(outcomes)], [mean, mean], "k", dashes=(14, 3), linewidth=0.8, label=title)
        if 0 < stderr < np.inf:
            ax.fill_between([0, len(outcomes)], mean - 2 * stderr, mean + 2 * stderr, color="0.35", **style.BAND)
    if queries:
        _mark_queries(ax, queried)
    return style.finish(_count_rounds(ax), "rounds played", f"{name} so far")


def _as_level(bound: Any) -> tuple[float, float]:
    mean, stderr = (checks.numeric("bound", part) for part in (bound if isinstance(bound, Estimate) else (bound, 0)))
    if mean.ndim or stderr.ndim or not np.isfinite(mean):
        raise ValueError(f"bound is {bound!r}: give one finite number, or what regret_bound returned.")
    return float(mean), float(stderr)


def _extremes(values: Float[np.ndarray, " points"]) -> tuple[np.ndarray, np.ndarray]:
    """Keep the ends, and the lowest and highest point of each stretch, so that thinning hides no spike."""
    width = -(-len(values) // _STRETCHES)
    stretches = np.pad(values, (0, -len(values) % width), mode="edge").reshape(-1, width)
    starts = np.arange(0, len(values), width)
    kept = np.unique([0, len(values) - 1, *(starts + stretches.argmin(axis=1)), *(starts + stretches.argmax(axis=1))])
    return kept, values[kept]


def _windows(rounds: int, window: int | None, most: int) -> tuple[np.ndarray, np.ndarray, str]:
    """Cut the rounds into windows, by default at most `most`. Give their edges, their middles and the axis's label."""
    window = -(-rounds // most) if window is None else min(checks.as_count("window", window), rounds)
    edges = np.append(np.arange(0, rounds, window), rounds)
    return edges, (edges[:-1] + edges[1:] - 1) / 2, f"round (means of {window:,})" if window > 1 else "round"


def _means(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return np.add.reduceat(np.asarray(values, float), edges[:-1]) / np.diff(edges)


def _mark_queries(ax: Axes, queried: Bool[np.ndarray, " rounds"]) -> None:
    """Draw a strip along the bottom, in a margin that the lines stay out of."""
    count = f"{queried.sum():,} of {len(queried):,}"
    look: style.Look = {"color": "0.45", "transform": ax.get_xaxis_transform()}
    if len(queried) <= _MOST_TICKS:
        ticks = np.repeat(np.flatnonzero(queried) + 1, 3)
        heights = np.resize([0, _STRIP, np.nan], len(ticks))
        ax.plot(ticks, heights, linewidth=0.8, **look)
        ax.plot([], [], "|", color=look["color"], markersize=9, label=f"queries, {count}")
    else:
        edges = np.linspace(0, len(queried), _SHARES + 1).round().astype(int)
        shares = _means(queried, edges)
        heights = _STRIP * np.append(shares, shares[-1]) / (shares.max() or 1)
        name = f"queries, {count}\n(tallest bar: {100 * shares.max():.3g}%)"
        # The heights are not data, so they must not stretch the axis.
        limits = ax.dataLim.frozen()
        ax.fill_between(edges, heights, step="post", linewidth=0, label=name, **look)
        ax.dataLim.set(limits)
    ax.margins(y=2 * _STRIP)


def _count_rounds(ax: Axes) -> Axes:
    ax.xaxis.set_major_locator(MaxNLocator(nbins=5, steps=[1, 2, 2.5, 5, 10], integer=True))
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    ax.margins(x=0.02)
    return ax


def profile(
    profile: Profile,
    quantities: str | Sequence[str] = ("prediction", "median", "penalty"),
    *,
    window: int | None = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the quantities before each round, with bands of two standard errors.

    Args:
        profile: what `jaxminimax.profile` returned.
        quantities: any of "prediction", "median" and "penalty", or "value", which has a scale of its own.
        window: average over this many rounds at a time. The default leaves at most 500 points.
        label: a name for the lines, to tell several profiles on the same axes apart.
        ax: the axes to draw on.

    Returns:
        The axes.

    Example:
        >>> jm.plot.profile(jm.profile([[0, 0], [1, 1]], [1, 0]), "prediction").lines[0].get_ydata().tolist()
        [0.5, 1.0]
    """
    if not isinstance(profile, Profile) or np.ndim(profile.value) != 1:
        raise ValueError("profile is not the Profile of one game: pass what profile returned, without batch axes.")
    names = list(quantities) if isinstance(quantities, list | tuple) else [quantities]
    if not names or any(name not in _QUANTITIES for name in names):
        raise ValueError(f"quantities is {quantities!r}: give one or more of {', '.join(_QUANTITIES)}.")
    edges, middles, xlabel = _windows(len(profile.value), window, _MOST_TICKS)
    ax = style.axes(ax)
    for name in map(str, names):
        # Rounds share their playouts, so a window's standard error is only known to be at most the mean one.
        mean, stderr = (_means(getattr(source, name), edges) for source in (profile, profile.stderr))
        line = style.next_line(ax, marked=len(middles) <= 40)
        title = name if label is None else style.literal(label) + (f": {name}" if len(names) > 1 else "")
        ax.plot(middles, mean, label=title, **line)
        ax.fill_between(middles, mean - 2 * stderr, mean + 2 * stderr, color=line["color"], **style.BAND)
    return style.finish(_count_rounds(ax), xlabel, ", ".join(map(str, names)))


def weights(
    advice: Advice | ArrayInput,
    names: Sequence[object] | None = None,
    *,
    top: int = 6,
    window: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a line for each of the experts who had most weight, and one for all the others together.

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
    titles, top = style.names_of(names, count, "expert"), checks.as_count("top", top)
    edges, middles, xlabel = _windows(length, window, _MOST_WEIGHTS)

    order = np.argsort(-np.abs(table).mean(axis=0), kind="stable")
    shown, rest = np.split(order, [count if count == top + 1 else top])
    ax = style.axes(ax)
    for expert in shown:
        line = style.next_line(ax, marked=len(middles) <= 40)
        ax.plot(middles, _means(table[:, expert], edges), label=titles[expert], **line)
    if len(rest):
        others = _means(table[:, rest].sum(axis=1), edges)
        look: style.Look = {"color": "0.7", "linewidth": 2.5, "zorder": 1, "marker": "." if len(middles) == 1 else ""}
        ax.plot(middles, others, label=f"the other {len(rest):,}, together", **look)
    return style.finish(_count_rounds(ax), xlabel, "weight")
