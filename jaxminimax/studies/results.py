"""A study's results as tidy data frames."""

import os
from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxminimax.studies.batches import Batch, Slot
from jaxminimax.studies.folder import Folder, Manifest

if TYPE_CHECKING:
    import pandas

AXES = ["table", "experts", "rounds", "forecaster", "adversary", "cost"]
MEASURES = ["regret", "labels", "total"]
_QUANTILES = {"q05": 0.05, "q50": 0.5, "q95": 0.95}


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """What a study found. `total` is regret + cost × labels.

    Attributes:
        table: a row per combination of `table`, `experts`, `rounds`, `forecaster`, `adversary` and `cost`. It has
            the count of `games`; for each of `regret`, `labels` and `total`, the columns `_mean`, `_stderr`,
            `_q05`, `_q50` and `_q95`; and the `bound` on the mean total with its `bound_stderr`, or NaN and a `note`.
        games: a row per game: its `row` in `table`, its combination, and `game`, `regret`, `labels` and `total`.
        summaries: for each row of `table`, the games' summaries stacked: an array, a dict from the paths of a
            pytree's leaves to arrays, or None.
    """

    table: "pandas.DataFrame"
    games: "pandas.DataFrame"
    summaries: tuple[Any, ...]

    def __repr__(self) -> str:
        return f"Results(rows={len(self.table)}, games={len(self.games)})"

    def _repr_html_(self) -> str:
        return self.table.to_html(max_rows=60)

    def to_frame(self) -> "pandas.DataFrame":
        """The same as `table`."""
        return self.table

    def exponents(self, measure: str = "total", *, along: str = "rounds") -> "pandas.DataFrame":
        """How fast a mean grows: the least-squares slope of its logarithm on that of `along`.

        Args:
            measure: "regret", "labels" or "total".
            along: "rounds", "experts" or "cost".

        Returns:
            A row for each combination of the other axes, with the `exponent` and its `stderr`. Both are NaN
            with fewer than two points, or with one that is not positive. The standard error allows for the
            coins that games of the same number share, and not for a curve that is no power law.
        """
        import pandas

        if measure not in MEASURES:
            raise ValueError(f"measure is {measure!r}: give one of {', '.join(MEASURES)}.")
        if along not in ("rounds", "experts", "cost"):
            raise ValueError(f"along is {along!r}: give one of rounds, experts, cost.")
        others, fits = [axis for axis in AXES if axis != along], []
        for names, games in self.games.groupby(others, sort=False):
            values = games.pivot(index="game", columns=along, values=measure)
            fits.append((*names, *_slope(values.columns.to_numpy(float), values.to_numpy(float))))
        return pandas.DataFrame(fits, columns=[*others, "exponent", "stderr"])


def _stderr(values: np.ndarray) -> float:
    return values.std(ddof=1) / np.sqrt(len(values)) if len(values) > 1 else np.nan


def _slope(sizes: np.ndarray, values: np.ndarray) -> tuple[float, float]:
    """The slope through the means of (games, sizes) values, NaN where unplayed, and its error by the delta method."""
    means, counts = np.nanmean(values, axis=0), (~np.isnan(values)).sum(axis=0)
    if len(sizes) < 2 or min(sizes.min(), means.min()) <= 0:
        return np.nan, np.nan
    centred = np.log(sizes) - np.log(sizes).mean()
    weights = centred / (centred @ centred)
    if counts.min() < 2:
        return weights @ np.log(means), np.nan
    influences = np.nan_to_num(values / means - 1) @ (weights / np.sqrt(counts * (counts - 1)))
    return weights @ np.log(means), np.sqrt(influences @ influences)


def load(folder: str | os.PathLike[str]) -> Results:
    """The results in a study's folder. If it is unfinished or still running, they are of the games so far."""
    store = Folder(folder)
    manifest = store.manifest()
    if manifest is None:
        raise ValueError(f"{store.path} holds no study.json: give the folder of a study that has been run.")
    return collect(manifest, {slot: store.batch(slot, manifest) for slot in store.slots()})


def collect(manifest: Manifest, finished: dict[Slot, Batch]) -> Results:
    """The results of the batches that are there."""
    import pandas

    runs: dict[int, dict[int, Batch]] = defaultdict(dict)
    for slot in sorted(finished):
        runs[slot.run][slot.first] = finished[slot]
    summaries = {run: _summaries(list(batches.values())) for run, batches in runs.items()}
    rows, frames = [], []
    for number, row in enumerate(manifest["rows"]):
        batches, axes = runs.get(row["run"], {}), {axis: row[axis] for axis in AXES}
        games = _joined([first + np.arange(len(batch.regret)) for first, batch in batches.items()], np.int64)
        regret = _joined([batch.regret for batch in batches.values()], np.float64)
        labels = _joined([batch.labels for batch in batches.values()], np.int64)
        measures = {"regret": regret, "labels": labels, "total": regret + row["cost"] * labels}
        frames.append(pandas.DataFrame({"row": number, **axes, "game": games, **measures}))
        rows.append({**axes, "games": len(games), **_statistics(measures), **_bound(row, list(batches.values()))})
    by_row = tuple(summaries.get(row["run"]) for row in manifest["rows"])
    return Results(pandas.DataFrame(rows), pandas.concat(frames, ignore_index=True), by_row)


def _joined(parts: list[np.ndarray], dtype: type) -> np.ndarray:
    return np.concatenate([np.zeros(0, dtype), *parts], dtype=dtype)


def _summaries(batches: list[Batch]) -> Any:
    leaves = {path: np.concatenate([batch.summary[path] for batch in batches]) for path in batches[0].summary}
    return leaves[""] if list(leaves) == [""] else leaves or None


def _statistics(measures: dict[str, np.ndarray]) -> dict[str, float]:
    columns: dict[str, float] = {}
    for name, values in measures.items():
        values = values if len(values) else np.array([np.nan])
        columns |= {f"{name}_mean": values.mean(), f"{name}_stderr": _stderr(values)}
        columns |= {f"{name}_{suffix}": np.quantile(values, level) for suffix, level in _QUANTILES.items()}
    return columns


def _bound(row: dict[str, Any], batches: list[Batch]) -> dict[str, Any]:
    mean, stderr = batches[0].bound.tolist() if batches else (np.nan, np.nan)
    note = row["note"]
    if not note and np.isnan(mean):
        note = "No bound: this forecaster has none on this table." if batches else "No game has finished yet."
    return {"bound": mean + row["surcharge"], "bound_stderr": stderr, "note": note}
