"""Play a table by its dates, and put intervals around point forecasts."""

import collections
import math
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

import jaxminimax as jm
from jaxminimax.advisers.skill import scales
from jaxminimax.forecasters.panel import play_panel
from jaxminimax.game import rules
from jaxminimax.kernels.coins import seeded
from jaxminimax.kernels.executables import start
from jaxminimax.reports.mode import Mode
from jaxminimax.reports.played import Comparison, Played, among_named_classes, game_of, rivals_for
from jaxminimax.tables import Table
from jaxminimax.tables.panels import Panel
from jaxminimax.tables.stamps import Terms

_RECENT_DATES, _MEMORY, _STEP, _POWER = 100, 0.8, 0.05, 32


def play_dated(table: Table, terms: Terms, mode: Mode, panel: Panel | None) -> Played:
    """Forecast the rows of each issue day together, under the guard. Without a panel each row is a date of its own."""
    undated, known = game_of(table), ~np.isnan(table.outcomes)
    dates: dict[str, Any] = {"dates": np.arange(len(known)), "lag": mode.delay + 1}
    if panel is not None:
        dates = {"dates": panel.dates, "issued": panel.issued, "series": panel.series, "lag": mode.lag}
    game = jm.Game(undated.experts, undated.loss, **dates)
    timing, bounds = jax.device_get(game.timing), []

    def play(game: jm.Game, named: np.ndarray) -> jm.Decision:
        record = play_panel(
            mode.adviser, game, jax.device_put(np.where(named, table.outcomes, np.nan).astype(game.dtype))
        )
        bounds.append(np.asarray(record.bound))
        return record.decision

    ours = start(among_named_classes, play, game, table.outcomes)
    scored = known & ~timing.stale
    rivals = {} if mode.advice == "skill" or mode.live or table.levels else rivals_for(table)
    rows = np.flatnonzero(scored if scored.any() else ~known)
    comparison, made = Comparison(table, game, rows, rivals, seeded(terms.seed)), ours.result()
    results = comparison.beside(replace(made, query_probability=scored.astype(game.dtype), queried=scored))
    settled = timing.day < timing.closes[~known & ~timing.stale].min(initial=len(known))
    bound = jm.Estimate(*np.array([bounds[0], 0], game.dtype))
    return Played(table, terms, mode, "Guarded AdaHedge", results, bound=bound, settled=settled, dated=game)


def interval_radii(played: Played, percent: float) -> Float[np.ndarray, " rounds"]:
    """Find how far each way from a forecast its interval reaches, or NaN where too few errors are known.

    Each of three scales gives a radius, by a conformal quantile of the recent scaled errors. They are averaged by their
    interval scores, and widened or narrowed as the misses, of all series and of this one, stray from their share.
    """
    game, alpha = played.dated or game_of(played.table, played.mode.delay), 1 - percent / 100
    timing, spreads = jax.device_get(rules.calendar(game)), start(scales, game).result()
    errors, series = np.abs(played.table.outcomes - played.results.decisions.prediction), timing.series
    units, radii, radius = np.ones((len(errors), 3)), np.zeros((len(errors), 3)), np.full(len(errors), np.nan)
    recent: collections.deque[np.ndarray] = collections.deque(maxlen=_RECENT_DATES)
    sums, widening, scores = np.zeros((2, timing.series_count)), np.zeros(timing.series_count), np.zeros(3)

    def members(groups: Any, group: int) -> np.ndarray:
        return groups.items[groups.starts[group] : groups.starts[group + 1]]

    def learn(rows: np.ndarray) -> None:
        recent.append(errors[rows, None] / np.where(units[rows] > 0, units[rows], np.inf))
        sums[:] = _MEMORY * sums + [np.bincount(series[rows], each, len(widening)) for each in (errors[rows], None)]
        if len(rows := rows[~np.isnan(radius[rows])]):
            scores[:] += (radii[rows] + np.maximum(errors[rows, None] - radii[rows], 0) / alpha).sum(axis=0)
            excess = (errors[rows] > radius[rows]) - alpha
            widening[:] += _STEP * (excess.mean() + np.bincount(series[rows], excess, len(widening)))

    for day in range(len(timing.days)):
        for closed in (members(timing.dates, date) for date in members(timing.closing, day)):
            if len(closed := closed[~np.isnan(errors[closed])]):
                learn(closed)
        rows = members(timing.days, day)
        spread, (total, count) = spreads[rows], sums[:, series[rows]]
        units[rows, 1:] = np.stack([spread, np.sqrt(spread * (spread + total) / (1 + count))], axis=1)
        past = np.concatenate([np.zeros((0, 3)), *recent])
        if (rank := math.ceil((len(past) + 1) * (1 - alpha) - 1e-9)) <= len(past):
            radii[rows] = units[rows] * np.partition(past, rank - 1, axis=0)[rank - 1]
            weights = np.divide(scores.min(), scores, out=np.ones(3), where=scores > 0) ** _POWER
            radius[rows] = radii[rows] @ weights / weights.sum() * np.exp(np.minimum(widening[series[rows]], 50))
    return radius
