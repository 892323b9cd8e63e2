"""A study's results as tidy data frames, and the power laws through them."""

import itertools
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxminimax.studies.folder import AXES, Batch, Finished, Folder, Row

if TYPE_CHECKING:
    from pandas import DataFrame

MEASURES = ["regret", "labels", "total"]
NO_BOUND = "No bound: this forecaster has none on this table."
_QUANTILES = {"q05": 0.05, "q50": 0.5, "q95": 0.95}
_STATISTICS = [f"{measure}_{suffix}" for measure in MEASURES for suffix in ("mean", "stderr", *_QUANTILES)]
_FINDINGS = {"game", "games", *MEASURES, *_STATISTICS, "bound", "bound_stderr", "note", "table_per_game", "rules"}
_UNBOUNDED = {"bound": np.nan, "bound_stderr": np.nan, "note": ""}
_NAME_IT = "No fit: if this adversary's name changes with its setting, name it, as in adversaries={'mine': function}."
# The chance of calling a true power law a bad fit.
_FALSE_ALARM = 0.01
# Games that all agree have no error but float32's.
_ROUNDING = 1e-5


class PowerLaw(NamedTuple):
    exponent: float = np.nan
    stderr: float = np.nan
    least_slope: float = np.nan
    greatest_slope: float = np.nan
    note: str = ""


# The columns that no swept setting may be named after.
RESERVED = {*AXES, *_FINDINGS, *PowerLaw._fields, "row", "round", "baseline"}


def _frame(data: Any, columns: list[str] | None = None) -> "DataFrame":
    import pandas

    return pandas.DataFrame(data, columns=columns)


def axes_of(frame: "DataFrame") -> list[str]:
    """List the columns that tell a frame's rows apart. Swept settings stand between `cost` and the findings."""
    later = list(frame.columns)[list(frame.columns).index("cost") + 1 :]
    return AXES + [name for name in itertools.takewhile(lambda name: name not in _FINDINGS, later) if name not in AXES]


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """The findings of a study. `total` is regret + cost × labels.

    Attributes:
        table: a row per combination of `table`, `experts`, `rounds`, `forecaster`, `adversary`, `cost` and the swept
            settings. It has the count of `games`; for each of `regret`, `labels` and `total`, the columns `_mean`,
            `_stderr`, `_q05`, `_q50` and `_q95`; the `bound` on the mean total with its `bound_stderr`, or NaN and
            a `note`; `table_per_game`, without which the errors leave out the luck of a generated table; and a
            game's loss, delay and assumption as `rules`.
        games: a row per game: its `row` in `table`, its combination, and `game`, `regret`, `labels` and `total`.
        summaries: for each row of `table`, the games' summaries stacked: an array, a dict from the paths of a
            pytree's leaves to arrays, or None.

    Example:
        >>> leader, ones = jm.baselines.FollowTheLeader(), jm.adversaries.Coin(1)
        >>> jm.studies.Study([[0, 0], [1, 1]], leader, ones, games=1, key=jax.random.key(0)).run()
        Results(rows=1, games=1)
    """

    table: "DataFrame"
    games: "DataFrame"
    summaries: tuple[Any, ...]

    def __repr__(self) -> str:
        return f"Results(rows={len(self.table)}, games={len(self.games)})"

    def _repr_html_(self) -> str:
        return self.table.to_html(max_rows=60)

    def to_frame(self) -> "DataFrame":
        """Return `table`."""
        return self.table

    def exponents(self, measure: str = "total", *, along: str = "rounds") -> "DataFrame":
        """Fit how fast a mean grows: the least-squares slope of its logarithm on that of `along`.

        Args:
            measure: "regret", "labels" or "total".
            along: "rounds", "experts", "cost" or a swept setting.

        Returns:
            A row for each combination of the other axes, with the `exponent` and its `stderr`, which allows for the
            coins that games of one number share; the `least_slope` and `greatest_slope` between neighbouring points;
            and a `note`. Where the means stray from a power law by more than their errors, the note says so, and
            two of `stderr` reach both slopes. All are NaN with fewer than two points, or one that is not positive.
            An unnamed adversary whose setting scales with `along` gets one row, under a name such as "Planted(…)".
        """
        axes = axes_of(self.games)
        numeric = [axis for axis in axes if axis not in ("table", "forecaster", "adversary")]
        if measure not in MEASURES:
            raise ValueError(f"measure is {measure!r}: give one of {', '.join(MEASURES)}.")
        if along not in numeric:
            raise ValueError(f"along is {along!r}: give one of {', '.join(numeric)}.")
        others, found, games = [axis for axis in axes if axis != along], [], self.games.dropna(subset=along)
        # An adversary whose setting follows `along` has another default name at each point.
        family = games["adversary"].astype(str).str.replace(r"\(.*\)", "(…)", regex=True)
        is_lone = games.groupby("adversary")[along].transform("nunique").eq(1) & (games[along].nunique() > 1)
        cells = [family, *(games[axis] for axis in axes if axis != "adversary")]
        is_only = games["adversary"].where(is_lone).groupby(cells, dropna=False).transform("nunique").eq(1)
        games = games.assign(adversary=games["adversary"].mask(is_lone & is_only, family))
        for names, own in games.groupby(others, sort=False, dropna=False):
            values = own.pivot(index="game", columns=along, values=measure)
            fit = _power_law(values.columns.to_numpy(float), values.to_numpy(float))
            found.append((*names, *(PowerLaw(note=_NAME_IT) if (is_lone & ~is_only)[own.index].all() else fit)))
        return _frame(found, [*others, *PowerLaw._fields])

    def differences(self, baseline: str) -> "DataFrame":
        """Subtract the baseline's measures from each other forecaster's, game by game, so that shared luck cancels.

        Args:
            baseline: a name in the column `forecaster`.

        Returns:
            The other forecasters' rows of `table`, with the statistics of the differences and no bound. A row is
            paired with the baseline's at the same cost, or with its only one. `plot.study` draws them.
        """
        names, axes = self.table["forecaster"].unique().tolist(), axes_of(self.table)
        if baseline not in names:
            raise ValueError(f"baseline is {baseline!r}: give one of {', '.join(map(repr, names))}.")
        games: dict[Any, Any] = {number: each.set_index("game")[MEASURES] for number, each in self.games.groupby("row")}
        played, rows = self.table[self.table.index.isin(games)], []
        shared = [axis for axis in axes if axis not in ("forecaster", "cost")]
        for _, group in played.groupby(shared, sort=False, dropna=False):
            bases = group[group["forecaster"] == baseline]
            for number, row in group[group["forecaster"] != baseline].iterrows():
                for base in bases.index if len(bases) == 1 else bases.index[bases["cost"] == row["cost"]]:
                    paired = (games[number] - games[base]).dropna()
                    found = _statistics({name: paired[name].to_numpy(float) for name in MEASURES})
                    rows.append({**row, "games": len(paired), **found, **_UNBOUNDED, "baseline": baseline})
        if not rows:
            raise ValueError(f"no other forecaster has games beside those of {baseline!r}: add one to the study.")
        return _frame(rows)

    def curves(self) -> "DataFrame":
        """Return the measures as the games went on, for a study whose summary was a `RegretCurve`.

        Returns:
            The rows of `table`, each repeated for the values of a further axis, `round`, which counts the rounds
            played. A bound stands only at the last. `plot.study` draws them.
        """
        axes, rows = axes_of(self.table), []
        for row, curves in zip(self.table.to_dict("records"), self.summaries, strict=True):
            if not isinstance(curves, dict) or not {"round", "regret", "labels"} <= curves.keys():
                continue
            for played, regret, labels in zip(curves["round"][0], curves["regret"].T, curves["labels"].T, strict=True):
                found = _statistics(_measures(regret.astype(float), labels, row["cost"]))
                place = {axis: row[axis] for axis in axes} | {"round": int(played)}
                rows.append(place | row | found | ({} if played == row["rounds"] else _UNBOUNDED))
        if not rows:
            raise ValueError("the study saved no curves: give it summary=jaxminimax.studies.RegretCurve().")
        return _frame(rows)


def load(folder: str | os.PathLike[str]) -> Results:
    """Open a study's folder, which needs none of its settings or code.

    Args:
        folder: one that `Study.run` has written to, in this release or an earlier one.

    Returns:
        The results of every row that was ever run there. If one is unfinished, they are of its games so far.

    Example:
        >>> import tempfile
        >>> leader, ones = jm.baselines.FollowTheLeader(), jm.adversaries.Coin(1)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = jm.studies.Study([[0, 0], [1, 1]], leader, ones, games=1, key=jax.random.key(0)).run(folder)
        ...     jm.studies.load(folder)
        Results(rows=1, games=1)
    """
    store = Folder(folder)
    # In this order, since a running study lists a run before it saves a batch of it.
    slots, manifest = store.slots(), store.manifest()
    if manifest is None:
        raise ValueError(f"{store.path} holds no study.json: give the folder of a study that has been run.")
    return collect(manifest["rows"], store.batches(manifest, slots))


def collect(listed: list[Row], finished: Finished, most: float = np.inf) -> Results:
    """Tabulate a manifest's rows, from the games in these batches whose numbers are under `most`."""
    import pandas

    runs = {run: _joined(dict(sorted(finished[run].items())), most) for run in {row["run"] for row in listed}}
    swept, rows, frames = list(dict.fromkeys(axis for row in listed for axis in row["sweep"])), [], []
    for number, row in enumerate(listed):
        games, batch = runs[row["run"]]
        axes = {axis: np.nan if row[axis] is None else row[axis] for axis in AXES}
        axes |= {axis: row["sweep"].get(axis, np.nan) for axis in swept}
        measures = _measures(batch.regret, batch.labels, row["cost"])
        frames.append(_frame({"row": number, **axes, "game": games, **measures}))
        found = {"games": len(games), **_statistics(measures), **_bound(row, batch)}
        rows.append(axes | found | {name: row[name] for name in ("table_per_game", "rules")})
    leaves = (runs[row["run"]][1].summary for row in listed)
    summaries = tuple(each[""] if list(each) == [""] else each or None for each in leaves)
    return Results(_frame(rows), pandas.concat(frames, ignore_index=True), summaries)


def _joined(stored: dict[int, Batch], most: float) -> tuple[np.ndarray, Batch]:
    """Return the numbers of a run's games, and the games as one batch. Without a lock, one may be saved twice."""
    if not stored:
        return np.zeros(0, np.int64), Batch(np.zeros(0), np.zeros(0, np.int64), np.full(2, np.nan), {})
    numbers = np.concatenate([first + np.arange(len(batch.regret), dtype=np.int64) for first, batch in stored.items()])
    numbers, places = np.unique(numbers, return_index=True)
    places, batches = places[numbers < most], list(stored.values())
    regret = np.concatenate([batch.regret for batch in batches], dtype=np.float64)[places]
    labels = np.concatenate([batch.labels for batch in batches], dtype=np.int64)[places]
    summary = {path: np.concatenate([batch.summary[path] for batch in batches])[places] for path in batches[0].summary}
    return numbers[numbers < most], Batch(regret, labels, batches[0].bound, summary)


def _measures(regret: np.ndarray, labels: np.ndarray, cost: float) -> dict[str, np.ndarray]:
    return {"regret": regret, "labels": labels, "total": regret + cost * labels}


def _statistics(measures: dict[str, np.ndarray]) -> dict[str, float]:
    columns: dict[str, float] = {}
    for name, values in measures.items():
        values = values if len(values) else np.array([np.nan])
        stderr = values.std(ddof=1) / np.sqrt(len(values)) if len(values) > 1 else np.nan
        columns |= {f"{name}_mean": values.mean(), f"{name}_stderr": stderr}
        quantiles = np.quantile(values, list(_QUANTILES.values()))
        columns |= {f"{name}_{suffix}": value for suffix, value in zip(_QUANTILES, quantiles, strict=True)}
    return columns


def _bound(row: Row, batch: Batch) -> dict[str, Any]:
    (mean, stderr), note = batch.bound.tolist(), row["note"]
    if not note and np.isnan(mean):
        note = NO_BOUND if len(batch.regret) else "No game has finished yet."
    return {"bound": mean + row["surcharge"], "bound_stderr": stderr, "note": note}


def _power_law(sizes: Float[np.ndarray, " sizes"], values: Float[np.ndarray, "games sizes"]) -> PowerLaw:
    """Fit the slope through the means on log axes. Sizes ascend, and a value is NaN where its game is unplayed."""
    from scipy import special

    means, counts = np.nanmean(values, axis=0), (~np.isnan(values)).sum(axis=0)
    if len(sizes) < 2 or min(sizes.min(), means.min()) <= 0:
        return PowerLaw(note="No fit: it needs two points or more, all positive.")
    centred, logs = np.log(sizes) - np.log(sizes).mean(), np.log(means)
    weights, slopes = centred / (centred @ centred), np.diff(logs) / np.diff(centred)
    fit = PowerLaw(weights @ logs, np.nan, slopes.min(), slopes.max())
    if counts.min() < 2:
        return fit._replace(note="One game gives no error, and no check of the fit.")
    # By the delta method, each game's share in the error of each logarithm. Games of one number share their coins.
    influences = np.nan_to_num(values / means - 1) / np.sqrt(counts * (counts - 1))
    fit = fit._replace(stderr=float(np.linalg.norm(influences @ weights)))
    if len(sizes) == 2:
        return fit._replace(note="Two points fit any power law: add a third to check it.")
    leftover = np.eye(len(sizes)) - 1 / len(sizes) - np.outer(centred, weights)
    residuals, errors = leftover @ logs, np.linalg.norm(influences @ leftover, axis=0) + _ROUNDING
    # Student's test of each residual, with Bonferroni's correction.
    if (np.abs(residuals) <= special.stdtrit(counts.min() - 1, 1 - _FALSE_ALARM / (2 * len(sizes))) * errors).all():
        return fit
    return fit._replace(
        stderr=float(np.hypot(fit.stderr, np.abs(slopes - fit.exponent).max() / 2)),
        note=f"No power law: local slopes run from {slopes.min():.3g} to {slopes.max():.3g}, so stderr is widened.",
    )
