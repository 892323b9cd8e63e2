"""A played table as the fields of `--json`, the columns of `--output`, and the record that `--plot` draws."""

import functools
import math
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float

import jaxminimax as jm
from jaxminimax.kernels.executables import start
from jaxminimax.reports.mode import units_of
from jaxminimax.reports.played import Played, Score, game_of, part_of, precision_for, shortest
from jaxminimax.tables import Table, kinds
from jaxminimax.tables.answers import id_of

Fields = dict[str, Any]


def fields(played: Played) -> Fields:
    """List the fields in the order printed, with NaN or None for what is unknown."""
    table, results = played.table, played.results
    known, units = int(np.count_nonzero(~np.isnan(table.outcomes))), units_of(table)
    tied = leaders(table, results.experts) if known else []
    complete = known == len(table.ids) or (known > 0 and not played.hidden)
    best, standings = next(iter(tied), None), None
    if played.standings is not None:
        best = table.names[int(played.standings.best)] if results.ours.labels else None
        standings = best and _standings(played.standings, table.names)
    least = float(results.experts.min())
    losses = {"ours": results.ours.loss, "best_expert": least, "plain": results.plain.loss}
    return {
        "experts": len(table.names),
        "expert_names": table.names,
        "rounds": len(table.ids),
        "forecaster": played.forecaster,
        **vars(played.terms),
        **vars(played.mode),
        "loss_name": table.loss or "zero-one",
        "score": {"name": units.score, "rounds": known} | {who: units.of(loss, known) for who, loss in losses.items()},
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
        "forecasts": _open_forecasts(played) if played.mode.live else None,
        "notes": list(table.notes),
    }


def leaders(table: Table, losses: Float[np.ndarray, " experts"]) -> list[str]:
    """Name the experts whose losses are the least, but for rounding."""
    return [table.names[k] for k in np.flatnonzero(losses <= losses.min() * (1 + 1e-10))]


def headline(played: Played) -> Fields:
    """Score everyone as the report does: under a 0-1 loss, by the accuracy of the likeliest answer."""
    table, results = played.table, played.results
    score = functools.partial(units_of(table).of, rounds=int(np.count_nonzero(~np.isnan(table.outcomes))))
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
    loss, regret, certified, labels, _ = score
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


def _open_forecasts(played: Played) -> list[Fields]:
    """List the forecasts for the rows after the last known outcome."""
    table, decisions = played.table, played.results.decisions
    assert played.settled is not None

    def named(said: np.ndarray) -> Any:
        return dict(zip(table.class_names, said.tolist(), strict=True)) if said.ndim else float(said)

    return [
        {"id": id_of(table, row), "prediction": named(decisions.prediction[row]), "final": bool(played.settled[row])}
        | ({"probability": named(decisions.probabilities[row])} if kinds.counts_mistakes(table) else {})
        for row in range(np.flatnonzero(~np.isnan(table.outcomes)).max(initial=-1) + 1, len(table.ids))
    ]


def columns(played: Played) -> dict[str, Any]:
    """List the columns of `--output` by name. Predictions have every digit that was scored."""
    table, decisions = played.table, played.results.decisions

    def spread(name: str, values: np.ndarray) -> dict[str, Any]:
        names = [f"{name}_{each}" for each in table.class_names] if values.ndim == 2 else [name]
        return dict(zip(names, np.atleast_2d(values.T), strict=True))

    found = spread("prediction", decisions.prediction.astype(float))
    if decisions.prediction.ndim == 2:
        found = {"prediction": _as_outcomes(table, decisions.prediction.argmax(axis=1)), **found}
    if kinds.counts_mistakes(table):
        found |= spread("probability", decisions.probabilities)
    found |= {
        "queried": decisions.queried.astype(int),
        "query_probability": decisions.query_probability,
        "outcome": _as_outcomes(table, table.outcomes),
    }
    if played.settled is not None:
        return found | {"final": played.settled.astype(int)}
    if np.isnan(table.outcomes).any():
        found["best_guess"] = _as_outcomes(table, _best_guesses(table, played.mode.adviser))
    return found


def _as_outcomes(table: Table, values: np.ndarray) -> Any:
    """Real numbers, 0 and 1, or the names of classes. NaN is blank."""
    if not table.class_names:
        return values
    if table.experts.ndim == 2 and table.experts.dtype.kind == "f":
        return pd.array(values, "Int64")
    return pd.array([None if np.isnan(value) else table.class_names[int(value)] for value in values], "string")


def _best_guesses(table: Table, adviser: jm.Adviser) -> Float[np.ndarray, " rounds"]:
    """Each known outcome, and for the others what the adviser says once it has learned from all of those."""
    blank = np.isnan(table.outcomes)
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
