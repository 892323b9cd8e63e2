"""Plots of many games: a study along one of its axes, and regret against labels."""

import textwrap
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cbook import normalize_kwargs
from matplotlib.lines import Line2D

from jaxminimax import _checks as checks
from jaxminimax.engine.play import Record
from jaxminimax.plot import style
from jaxminimax.simulation.match import Simulation
from jaxminimax.studies.folder import AXES
from jaxminimax.studies.results import MEASURES, Results, axes_of

_TITLES = {"round": "rounds played", "rounds": "rounds, T", "cost": "cost of a label", "experts": "experts, N"}
_PREFIXES = {"rounds": "T = ", "cost": "cost ", "experts": "N = "}
_NAMES = ("forecaster", "adversary", "table")
_BANDS = {"stderr": "± 2 standard errors", "quantiles": "and 5% to 95% of games"}
_ORDER = {"round": 0, "rounds": 1, "cost": 3, "experts": 4}
_MOST_MARKERS = 8


def study(
    results: Results | pd.DataFrame,
    measure: str = "total",
    *,
    along: str | None = None,
    band: str = "stderr",
    bounds: bool = True,
    ax: Axes | None = None,
    panels: str | None = None,
    colors: Mapping[str, Any] | None = None,
    legend: bool = True,
    figsize: tuple[float, float] | None = None,
    **line: Any,
) -> Any:
    """Draw a study's means with error bands, a line for each combination of its other axes.

    A forecaster keeps one colour on a figure, which has one legend, however many calls draw on it. An axis is
    logarithmic if its values are positive and span a factor of 10, or of 2 beside one that is.

    Args:
        results: what a study returned, some rows of its `table`, its `curves()` or its `differences(baseline)`.
        measure: "total", "regret" or "labels".
        along: a numeric axis. The default is the first that varies of "round", "rounds", the swept settings, "cost"
            and "experts"; if none does, each row is a dot.
        band: "stderr" for two standard errors of the mean, or "quantiles" for the middle 90% of the games.
        bounds: draw each line's bound. "total" has one, and so has "regret" where labels are free.
        ax: the axes to draw on, in place of a new figure.
        panels: an axis, such as "adversary", for each of whose values a new figure gets a panel.
        colors: a dict from forecasters' names to Matplotlib colours.
        legend: whether to draw one.
        figsize: a new figure's size in inches. By default it is 5.5 wide.
        **line: properties of the lines, such as `linewidth` or `marker`.

    Returns:
        The axes, or with `panels` a list of them.

    Example:
        >>> leader, coin = jm.baselines.FollowTheLeader(), lambda p: jm.adversaries.Coin(p)
        >>> experts, key = [[0, 0], [1, 1]], jax.random.key(0)
        >>> study = jm.studies.Study(experts, leader, coin, sweep={"p": [0, 1.0]}, games=1, key=key)
        >>> jm.plot.study(study.run()).get_xlabel()
        'p'
    """
    table = _as_table(results)
    axes = axes_of(table)
    numeric = sorted(set(axes) - set(_NAMES), key=lambda axis: (_ORDER.get(axis, 2), axes.index(axis)))
    if along is None:
        along = next((axis for axis in numeric if axis != panels and table[axis].nunique() > 1), None)
    _check_choice("measure", measure, MEASURES)
    _check_choice("band", band, _BANDS)
    if along is not None:
        _check_choice("along", along, numeric)
        table = _as_table(table.dropna(subset=along))
    if panels is not None:
        _check_choice("panels", panels, [axis for axis in axes if axis != along])
    if ax is not None and (panels, figsize) != (None, None):
        raise ValueError("ax is given, but panels and figsize are for a new figure: leave out one or the other.")
    line, legend = _as_line(line, colors), checks.as_flag("legend", legend)
    bounded = checks.as_flag("bounds", bounds) & ((measure == "total") | (table["cost"].eq(0) & (measure == "regret")))
    mean, stderr = table[f"{measure}_mean"], table[f"{measure}_stderr"].fillna(0)
    low, high = (mean - 2 * stderr, mean + 2 * stderr)
    if band == "quantiles":
        low, high = table[f"{measure}_q05"], table[f"{measure}_q95"]
    title = f"{_measure_title(table, measure)}\n(mean {_BANDS[band]})"
    table = table.assign(bound=table["bound"].where(bounded), _mean=mean, _low=low, _high=high)

    groups = [(None, table)] if panels is None else list(table.groupby(panels, sort=False, dropna=False))
    apart = _distinguishing_axes(table, [axis for axis in (along, panels) if axis])
    names = {name: textwrap.fill(name, 32) for name, _ in _lines(table, apart)}
    text_lines = 0 if along else len(names) * max(len(name.splitlines()) for name in names.values())
    drawn = style.new_panels(len(groups), figsize, text_lines) if ax is None else [style.axes(ax)]
    for panel, (value, rows) in zip(drawn, groups, strict=True):
        if panels is not None and len(groups) > 1:
            panel.set_title(
                textwrap.fill(style.literal(_value_title(panels, value)), 75 // min(len(groups), 3)), fontsize=8
            )
        if along is None:
            _dots(panel, rows, names, apart, line)
            style.finish(panel, title, "")
            if (not legend or panel is not drawn[-1]) and (key := panel.get_legend()):
                key.remove()
            continue
        for name, points in _lines(rows, apart):
            look = style.line_style(panel, points["forecaster"].iloc[0], name, colors or {}, line)
            _line(panel, name, points.sort_values(along), along, look)
        is_log = style.scale(panel, "x", table[along], np.inf if along == "round" else 10, at_values=True)
        style.scale(panel, "y", table[["_low", "_high", "bound"]], np.inf if along == "round" else 2 if is_log else 10)
        is_first = ax is not None or panel.get_subplotspec().is_first_col()  # type: ignore[union-attr]
        panel.set(xlabel=_TITLES.get(along, style.literal(along)), ylabel=title if is_first else "")
        panel.spines[["top", "right"]].set_visible(False)
    if legend and along is not None:
        style.legend(drawn[-1], bool(table["bound"].notna().any()))
    return drawn[0] if panels is None else drawn


def _as_line(line: style.Look, colors: Any) -> style.Look:
    if colors is not None and not isinstance(colors, Mapping):
        raise ValueError(f"colors is {colors!r}: give a dict from forecasters' names to colours.")
    line = normalize_kwargs(line, Line2D)
    for name in line:
        if not hasattr(Line2D, f"set_{name}") or name in ("label", "gid"):
            raise ValueError(f"{name} is no style of a line: give one such as color, linewidth, linestyle or marker.")
    return line


def _measure_title(table: pd.DataFrame, measure: str) -> str:
    """Name a measure at the table's costs."""
    costs = table["cost"].unique()
    price = "cost" if len(costs) > 1 else f"{costs[0]:g}"
    total = f"regret + {price} × labels" if costs.any() else "regret"
    name = {"regret": "regret", "labels": "labels bought", "total": total}[measure]
    return f"{name}\nless {style.literal(table['baseline'].iloc[0])}'s" if "baseline" in table else name


def _line(ax: Axes, name: str, rows: pd.DataFrame, along: str, look: style.Look) -> None:
    sparse: style.Look = {"markevery": -(-len(rows) // _MOST_MARKERS)} | look
    thin: style.Look = look | style.BOUND | {"gid": None}
    ax.plot(rows[along], rows["_mean"], label=name, **sparse)
    ax.fill_between(rows[along], rows["_low"], rows["_high"], color=look["color"], **style.BAND)
    if rows["bound"].notna().any():
        ax.plot(rows[along], rows["bound"], label=f"{name}: bound", **thin)


def _dots(ax: Axes, table: pd.DataFrame, names: dict[str, str], apart: list[str], given: style.Look) -> None:
    lines = list(_lines(table, apart))
    rows = pd.concat(rows for _, rows in lines)
    places = [list(names).index(name) for name, part in lines for _ in part.index]
    line: style.Look = style.next_line(ax, marked=True) | given | {"linestyle": ""}
    ax.hlines(places, rows["_low"], rows["_high"], color=line["color"])
    ax.plot(rows["_mean"], places, label="mean", **line)
    if rows["bound"].notna().any():
        ax.plot(rows["bound"], places, "|", color="black", markersize=12, label="bound")
    ax.set_yticks(range(len(names)), list(names.values()))
    ax.set_ylim(len(names) - 0.5, -0.5)


def labels(results: Results | pd.DataFrame | Mapping[str, Any], *, ax: Axes | None = None) -> Axes:
    """Draw mean regret against the mean count of labels, with bars of two standard errors.

    Args:
        results: a study over several costs or budgets, some rows of its `table`, or a dict from names to games.
            Games are a `Record` or a `Simulation`, which is one point; a list of them; or one that `vmap` has swept,
            whose first axis holds the points.
        ax: the axes to draw on.

    Returns:
        The axes.

    Example:
        >>> games = jm.Simulation(regret=np.array([1.0, 2.0]), labels=np.array([10, 20]))
        >>> jm.plot.labels({"mine": games}).lines[0].get_xydata().tolist()
        [[15.0, 1.5]]
    """
    if isinstance(results, Mapping) and results:
        lines = [(style.literal(name), _points(name, games)) for name, games in results.items()]
    else:
        table = _as_table(results, ", or a dict from names to games")
        along = "budget" if "budget" in axes_of(table) and table["budget"].nunique() > 1 else "cost"
        lines = list(_lines(table, _distinguishing_axes(table, [along])))
    ax = style.axes(ax)
    for name, rows in lines:
        rows, line = rows.sort_values("labels_mean").fillna(0), style.next_line(ax, marked=True)
        errors: style.Look = {"xerr": 2 * rows["labels_stderr"], "yerr": 2 * rows["regret_stderr"]}
        ax.errorbar(rows["labels_mean"], rows["regret_mean"], fmt="none", color=line["color"], linewidth=0.8, **errors)
        ax.plot(rows["labels_mean"], rows["regret_mean"], label=name, **line)
    style.scale(ax, "x", pd.concat([rows["labels_mean"] for _, rows in lines]))
    return style.finish(ax, "labels bought", f"regret\n(mean {_BANDS['stderr']})")


def _points(name: str, games: Any) -> pd.DataFrame:
    """Summarise games as a row for each point of a line."""
    samples: list[tuple[np.ndarray, np.ndarray]] = []
    for result in games if isinstance(games, list | tuple) and games else [games]:
        if not isinstance(result, Record | Simulation):
            raise ValueError(f"results[{name!r}] holds a {type(result).__name__}: give Records or Simulations.")
        regret, counts = np.asarray(result.regret, float), np.asarray(result.labels, float)
        if np.isnan(regret).any():
            raise ValueError(f"results[{name!r}] has a regret of NaN: play with every outcome known.")
        swept = result is games and regret.ndim > isinstance(result, Simulation)
        samples += list(zip(regret, counts, strict=True)) if swept else [(regret, counts)]
    frames = (pd.DataFrame({"regret": regret.ravel(), "labels": counts.ravel()}) for regret, counts in samples)
    return pd.DataFrame([pd.concat([f.mean().add_suffix("_mean"), f.sem().add_suffix("_stderr")]) for f in frames])


def _as_table(results: Any, alternative: str = "") -> pd.DataFrame:
    table = results.table if isinstance(results, Results) else results
    if not isinstance(table, pd.DataFrame) or not {*AXES, "regret_mean", "bound"} <= set(table.columns):
        raise ValueError(f"results is not a study's: pass what its run returned, some rows of its table{alternative}.")
    if table["regret_mean"].isna().all():
        raise ValueError("results has no finished game: run the study, or select other rows.")
    return table[table["regret_mean"].notna()]


def _check_choice(name: str, value: Any, known: Collection[str]) -> None:
    if value not in list(known):
        raise ValueError(f"{name} is {value!r}: give one of {', '.join(known)}.")


def _distinguishing_axes(table: pd.DataFrame, known: list[str]) -> list[str]:
    """Find the axes that tell lines apart, beside those that are `known` from the place on the figure."""
    apart = ["forecaster"] if table["forecaster"].nunique() > 1 and "forecaster" not in known else []
    for axis in ("adversary", "cost", *axes_of(table)[len(AXES) :], "experts", "rounds", "table"):
        # An axis that follows from the others, as a table's name may from its size, splits no line.
        groups = table.groupby([*apart, *known] or np.zeros(len(table)), dropna=False)
        if axis not in known and groups[axis].nunique(dropna=False).max() > 1:
            apart.append(axis)
    return apart or ["forecaster"]


def _lines(table: pd.DataFrame, apart: list[str]) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield the rows of each line, under a name made of whatever tells the lines apart."""
    for values, rows in table.groupby(apart, sort=False, dropna=False):
        parts = (_value_title(axis, value) for axis, value in zip(apart, values, strict=True))
        yield style.literal(", ".join(parts)), rows


def _value_title(axis: str, value: Any) -> str:
    if axis in _NAMES:
        return str(value)
    return f"no {axis}" if pd.isna(value) else f"{_PREFIXES.get(axis, f'{axis} ')}{value:,.10g}"
