"""A played table as the fields of `--json`, the columns of `--output`, and what `--plot` draws."""

import functools
import math
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float

import jaxminimax as jm
from jaxminimax.kernels.executables import start
from jaxminimax.labelling.batches import beside_ids
from jaxminimax.reports.mode import units_of
from jaxminimax.reports.played import Played, Rows, Score, game_of, part_of, precision_for, shortest
from jaxminimax.tables import Table, cells, kinds

Fields = dict[str, Any]


def fields(played: Played) -> Fields:
    """List the fields in the order printed, with NaN or None for what is unknown."""
    table, results = played.table, played.results
    known, units = _scored_rounds(played), units_of(table)
    tied = leaders(table, results.experts) if known else []
    complete = known == len(table.ids) or (known > 0 and not played.hidden)
    best, standings = next(iter(tied), None), None
    if played.standings is not None:
        best = table.names[int(played.standings.best)] if results.ours.labels else None
        standings = best and _standings(played.standings, table.names)
    least = float(results.experts.min())
    losses = {"ours": results.ours.loss, "best_expert": least, "plain": results.plain.loss}
    score = {who: units.of(loss, known) for who, loss in losses.items()}
    score["median"] = units.of(results.median.loss, known) if results.median else math.nan
    wis = 2 * score["ours"] if table.levels else None
    return {
        "experts": len(table.names),
        "expert_names": table.names,
        "rounds": len(table.ids),
        "forecaster": played.forecaster,
        **vars(played.terms),
        **vars(played.mode),
        "loss_name": table.loss or "zero-one",
        "score": {"name": units.score, "rounds": known, **score, "wis": wis},
        "wis": wis,
        "levels": table.levels,
        "coverage": _coverage(played),
        **_by_dates(played),
        "likeliest": headline(played) if known and kinds.counts_mistakes(table) else None,
        **_value(played.value),
        **_estimate("bound", played.bound),
        "hedge_bound": played.hedge_bound,
        "outside_range": played.outside,
        "outside_range_adds": played.overshoot,
        "unanswered": len(played.unanswered),
        "unanswered_adds": played.unanswered_price,
        **_scores(played, results.ours, complete),
        "best": best,
        "best_in_hindsight": tied[0] if complete else None,
        "best_experts": tied,
        "best_loss": least if known else None,
        "best_sequence_loss": played.sequence and played.sequence.loss,
        "plain_loss": results.plain.loss if known else None,
        **_brier(played),
        "baselines": {name: _scores(played, score, True) for name, score in results.baselines.items()},
        "standings": standings,
        "forecasts": _open_forecasts(played) if played.settled is not None else None,
        "notes": [*table.notes, *filter(None, [knowledge(played)])],
    }


def _scored_rounds(played: Played) -> int:
    return int(np.count_nonzero(~np.isnan(played.table.outcomes[played.results.rows])))


def _coverage(played: Played) -> float | None:
    """Find the share of the scored outcomes that lie in their intervals, of those that have one."""
    if played.radii is None:
        return None
    room = (played.radii - np.abs(played.table.outcomes - played.results.decisions.prediction))[played.results.rows]
    return float(np.mean(room[~np.isnan(room)] >= 0)) if not np.isnan(room).all() else None


def _by_dates(played: Played) -> Fields:
    """Count the dates and series, and give the latest weights, and the scores by horizon and by series."""
    found: Fields = dict.fromkeys(["dates", "series", "lag_found", "weights", "by_horizon", "by_series"])
    table, results, game, panel = played.table, played.results, played.dated, played.panel
    if game is None:
        return found
    timing: Any = game.timing
    if results.decisions.weights is not None:
        today = results.decisions.weights[timing.day == timing.day.max()].mean(axis=0)
        found["weights"] = dict(zip(table.names, today.tolist(), strict=True))
    if panel is None:
        return found
    found |= {"dates": len(timing.dates), "series": timing.series_count, "lag_found": _lag_found(played)}
    if results.median is None or not _scored_rounds(played):
        return found
    everyone = {"ours": results.ours, "median": results.median, "plain": results.plain, "best_expert": results.best}
    losses, units = pd.DataFrame({who: score.by_row for who, score in everyone.items()}), units_of(table)

    def grouped(name: str, labels: np.ndarray, worst_first: bool = False) -> list[Any]:
        groups = losses.groupby(labels[results.rows])
        excess = groups["median"].sum() - groups["ours"].sum()
        scores = groups.mean().map(units.of_mean).assign(rounds=groups.size())
        scores = scores.loc[excess.sort_values(kind="stable").index] if worst_first else scores
        return scores.reset_index(names=name).to_dict("records")

    named = [name for name in table.keys if name.lower() == "horizon"]
    horizons = cells.numbers(table.details[named[0]]).values if named else np.round(game.dates - game.issued, 6)
    series = _series_names(played)
    return found | {"by_horizon": grouped("horizon", horizons), "by_series": grouped("series", series, True)}


def _series_names(played: Played) -> np.ndarray:
    panel = played.panel
    return (
        np.full(len(played.table.ids), "")
        if panel is None or panel.series is None
        else np.array(panel.series_names)[panel.series]
    )


def knowledge(played: Played) -> str | None:
    """Say in one sentence what each forecast of a dated table was allowed to know."""
    if (panel := played.panel) is None:
        return None
    if played.dated is None:
        but = f" but the last {played.mode.delay:,}" if played.mode.delay else ""
        return f"Rows are played in the order of {panel.date_column!r}, each knowing all earlier outcomes{but}."
    lag, calendar = _lag_found(played), panel.dates.dtype.kind == "M"
    day = "its own date" if panel.issued is None else f"its issue day, {panel.issued_column!r}"
    said = f"By the dates in {panel.date_column!r}, "
    if lag is None:
        said += f"no forecast knew any outcome on {day}"
    else:
        amount, unit = (24 * lag, " hour") if lag < 1 else (lag, " day")
        span = f"{amount:g}{unit}{'s' * (amount != 1)}" if calendar else f"{lag:g}"
        said += f"each forecast knew only the outcomes up to {f'{span} before ' * bool(lag)}{day}"
    later = ": if they were known later than that, counting the horizon, say how late with --lag"
    return f"{said}{later if panel.issued is None else ''}."


def _lag_found(played: Played) -> float | None:
    """Find the least time from an outcome's date to an issue day that could use it."""
    game: Any = played.dated
    usable = (game.timing.closes <= game.timing.day.max()) & ~game.timing.stale
    return min((np.unique(game.issued)[game.timing.closes[usable]] - game.dates[usable]).tolist(), default=None)


def leaders(table: Table, losses: Float[np.ndarray, " experts"]) -> list[str]:
    """Name the experts whose losses are the least, but for rounding."""
    return [table.names[k] for k in np.flatnonzero(losses <= losses.min() * (1 + 1e-10))]


def headline(played: Played) -> Fields:
    """Score everyone as the report does: under a 0-1 loss, by the accuracy of the likeliest answer."""
    table, results = played.table, played.results
    score = functools.partial(units_of(table).of, rounds=_scored_rounds(played))
    return {
        "ours": score(results.ours.rounded_loss),
        "best_expert": score(float(results.rounded_experts.min())),
        "plain": score(results.plain.loss),
        "best_experts": leaders(table, results.rounded_experts),
        "experts": dict(zip(table.names, map(score, results.rounded_experts.tolist()), strict=True)),
    }


def _estimate(name: str, estimate: jm.Estimate | None) -> Fields:
    return {name: estimate and shortest(estimate.mean), f"{name}_stderr": estimate and shortest(estimate.stderr)}


def _value(value: tuple[jm.Estimate, jm.Estimate] | None) -> Fields:
    lower, upper = value or (None, None)
    is_known = lower is not None and upper is not None and lower.mean == upper.mean
    sides = {"game_value": upper if is_known else None, "game_value_lower": lower, "game_value_upper": upper}
    return {key: number for name, side in sides.items() for key, number in _estimate(name, side).items()}


def _scores(played: Played, score: Score, complete: bool) -> Fields:
    loss, regret, certified, labels, *_ = score
    if played.sequence is not None:
        regret = loss - played.sequence.loss
    if not complete:
        loss = regret = math.nan
    if not played.hidden:
        certified = regret
    total = regret + (played.terms.cost or 0) * labels
    return {"loss": loss, "regret": regret, "certified_regret": certified, "labels": labels, "total": total}


def _brier(played: Played) -> Fields:
    table, scores = played.table, [None, None]
    if table.loss is None and not np.isnan(table.outcomes).all() and gives_probabilities(table):
        forecasts = played.results.decisions.prediction, table.experts.mean(axis=0)
        scores = [float(np.nanmean((each - table.outcomes) ** 2)) for each in forecasts]  # type: ignore[misc]
    return dict(zip(("brier", "brier_of_mean"), scores, strict=True))


def _standings(standings: jm.Standings, names: tuple[str, ...]) -> list[Fields]:
    columns = {name: np.asarray(getattr(standings, name)) for name in ("behind", "stderr", "unseen")}
    running = np.asarray(standings.in_the_running)
    return [
        {"name": names[k], **{name: shortest(column[k]) for name, column in columns.items()}}
        | {"in_the_running": bool(running[k])}
        for k in np.argsort(columns["behind"], kind="stable")
    ]


def open_rows(played: Played) -> Rows:
    """List the rows that come after the last known outcome, and in a dated game the latest day's blank ones."""
    blank, game = np.isnan(played.table.outcomes), played.dated
    times = np.arange(len(blank)) if game is None else game.dates
    latest = game is not None and game.issued == game.issued.max()
    return np.flatnonzero(blank & ((times > times[~blank].max(initial=np.min(times) - 1)) | latest))


def _open_forecasts(played: Played) -> list[Fields]:
    table, decisions, rows = played.table, played.results.decisions, open_rows(played)
    names = table.class_names or [f"{level:g}" for level in table.levels or ()]
    found = {name: cells.text(table.details[name].iloc[rows]).to_pylist() for name in table.keys}
    found["id"] = cells.text(table.ids.iloc[rows]).to_pylist()
    arrays: dict[str, Any] = _forecasts(played, decisions) | {"final": played.settled}
    for name, values in arrays.items():
        found[name] = [dict(zip(names, own, strict=True)) if values.ndim == 2 else own for own in values[rows].tolist()]
    return [dict(zip(found, row, strict=True)) for row in zip(*found.values(), strict=True)]


def _forecasts(played: Played, decisions: jm.Decision) -> dict[str, Any]:
    """Name the arrays that say what was forecast. Predictions have every digit that was scored."""
    found = {"prediction": (prediction := decisions.prediction.astype(float))}
    if kinds.counts_mistakes(played.table):
        found["probability"] = decisions.probabilities
    if played.radii is not None:
        found |= {"lower": prediction - played.radii, "upper": prediction + played.radii}
    return found


def output(played: Played) -> pd.DataFrame:
    """Build the rows of `--output`: one for each round, or for each of its levels."""
    table, decisions = played.table, played.results.decisions
    found: dict[str, Any] = {}
    if table.levels:
        found[table.level_column or "level"] = found["prediction"] = 0.0
    elif decisions.prediction.ndim == 2:
        found["prediction"] = _as_outcomes(table, decisions.prediction.argmax(axis=1))
    for name, values in {} if table.levels else _forecasts(played, decisions).items():
        names = [f"{name}_{each}" for each in table.class_names] if values.ndim == 2 else [name]
        found |= zip(names, np.atleast_2d(values.T), strict=True)
    found |= {
        "queried": decisions.queried.astype(int),
        "query_probability": decisions.query_probability,
        "outcome": _as_outcomes(table, table.outcomes),
    }
    if played.settled is not None and played.mode.live:
        found["final"] = played.settled.astype(int)
    elif np.isnan(table.outcomes).any() and not table.levels:
        found["best_guess"] = _as_outcomes(table, _best_guesses(played))
    frame = _in_file_order(played, found)
    if table.levels:
        levels, quantiles = np.tile(table.levels, len(frame)), decisions.prediction[frame.index].ravel()
        frame = frame.loc[frame.index.repeat(len(table.levels))]
        frame = frame.assign(**{table.level_column or "level": levels, "prediction": quantiles})
    return frame.reset_index(drop=True)


def weights(played: Played) -> pd.DataFrame:
    """Build the rows of `--weights`: one for each round, with a column for each expert."""
    own = dict(zip(played.table.names, played.results.decisions.weights.T, strict=True))
    return _in_file_order(played, own).reset_index(drop=True)


def _in_file_order(played: Played, columns: dict[str, Any]) -> pd.DataFrame:
    """Put the ids and key columns before the results. The index keeps each row's place in the order of play."""
    frame = beside_ids(played.table, slice(None), columns, played.table.keys)
    return frame if played.order is None else frame.iloc[np.argsort(played.order)]


def series_to_draw(played: Played, most: int = 4) -> list[tuple[Any, ...]]:
    """Choose the series with the most loss, with the latest forecast for each date, as `plot.forecasts` needs."""
    table, names, said = played.table, _series_names(played), played.results.decisions.prediction
    dates, bands = np.arange(1, len(names) + 1) if played.panel is None else played.panel.dates, {}
    if played.radii is not None:
        bands[f"{played.mode.interval:g}% interval"] = np.stack([said - played.radii, said + played.radii])
    if levels := table.levels:
        middle, *lows = (int(np.abs(np.subtract(levels, each)).argmin()) for each in (0.5, 0.025, 0.1, 0.25))
        bands = {f"{levels[k]:g} to {levels[~k]:g}": said[:, [k, ~k]].T for k in lows if 2 * k + 1 < len(levels)}
        said = said[:, middle]
    losses = pd.Series(np.bincount(played.results.rows, played.results.ours.by_row, len(names))).groupby(names).sum()
    drawn = []
    for name in losses.nlargest(most).index:
        rows = np.flatnonzero(names == name)[::-1]
        rows = rows[np.unique(dates[rows], return_index=True)[1]]
        drawn.append((name, dates[rows], said[rows], {k: v[:, rows] for k, v in bands.items()}, table.outcomes[rows]))
    return drawn


def _as_outcomes(table: Table, values: np.ndarray) -> Any:
    """Real numbers, 0 and 1, or the names of classes. NaN is blank."""
    if not table.class_names:
        return values
    if table.experts.ndim == 2 and table.experts.dtype.kind == "f":
        return pd.array(values, "Int64")
    return pd.array([None if np.isnan(value) else table.class_names[int(value)] for value in values], "string")


def _best_guesses(played: Played) -> Float[np.ndarray, " rounds"]:
    """Each known outcome, and for the others what the adviser says once it has learned from all of those."""
    table, adviser, blank = played.table, played.mode.adviser, np.isnan(played.table.outcomes)
    if played.mode.advice == "skill":  # which learns only by dates
        return np.where(blank, played.results.decisions.prediction, table.outcomes)
    order, guesses = np.argsort(blank, kind="stable"), table.outcomes.copy()
    with precision_for(table):
        game = part_of(game_of(table), order)
        advice = start(lambda: jm.advise(adviser, game, table.outcomes[order], observed=~blank[order])).result()
    said = advice.predictions[blank[order]]
    guesses[blank] = said.argmax(axis=1) if said.ndim == 2 else said > 0.5 if table.class_names else said
    return guesses


def record(played: Played) -> tuple[jm.Record, jm.Game, Float[np.ndarray, " rounds"]]:
    """Gather the record, the game and the outcomes of the rounds that the regret is over."""
    table, rows = played.table, played.results.rows
    own = jax.tree.map(lambda values: values[rows], played.results.decisions)
    made = jm.Record(own.prediction, own.queried, own.query_probability, *np.array(played.results.ours[:4]))
    return made, part_of(game_of(table), rows), table.outcomes[rows]


def gives_probabilities(table: Table) -> bool:
    """Whether experts give chances, and are yet scored by their mistakes."""
    if not kinds.counts_mistakes(table) or table.experts.dtype.kind == "i":
        return False
    # A filled gap is no expert's own chance, nor is the half that splits a vote.
    own = table.experts if table.gaps is None else table.experts[~table.gaps]
    return bool((2 * own % 1 > 0).any())


def uneven_coverage(table: Table) -> tuple[int, int] | None:
    """The fewest and the most known rounds that any expert answered, if they differ by over a tenth."""
    if table.gaps is None:
        return None
    answered = np.count_nonzero(~table.gaps[:, ~np.isnan(table.outcomes)], axis=1)
    fewest, most = int(answered.min()), int(answered.max())
    return (fewest, most) if fewest < 0.9 * most else None
