"""Regret + cost × labels of every forecaster, on any folder of tables.

python benchmarks/labels.py FOLDER_OR_FILE... [--runs 48] [--plot labels.png]
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from timing import hardware, side_by_side

import jaxminimax as jm
from jaxminimax import baselines
from jaxminimax.forecasters.label_efficient.forecaster import default_count

COSTS = (0.05, 0.3)
OURS = "Guarded(LabelEfficient)"
RIVALS = ("LabelEfficientHedge", "ModelPicker", "ModelPicker, leader")
FORECASTERS: dict[str, Callable[[float], jm.Forecaster]] = {
    OURS: lambda cost: jm.Guarded(jm.LabelEfficient(cost)),
    "LabelEfficient": jm.LabelEfficient,
    "Threshold": jm.Threshold,
    "LabelEfficientHedge": baselines.LabelEfficientHedge,
    "ModelPicker": lambda _: baselines.ModelPicker(),
    "ModelPicker, leader": lambda _: baselines.ModelPicker(follow_leader=True),
    "Guarded(Minimax)": lambda _: jm.Guarded(jm.Minimax()),
    "Minimax": lambda _: jm.Minimax(),
    "Hedge": lambda _: baselines.Hedge(),
    "AdaHedge": lambda _: baselines.AdaHedge(),
    "FollowTheLeader": lambda _: baselines.FollowTheLeader(),
}
# These buy every label, so their cost is nearly certain and a few runs are enough.
SEE_ALL = ("Guarded(Minimax)", "Minimax", "Hedge", "AdaHedge", "FollowTheLeader")


def games(forecaster: jm.Forecaster, experts: jax.Array, outcomes: np.ndarray, runs: int) -> list[jm.Record]:
    return [jm.play(forecaster, experts, outcomes, key=jax.random.key(run)) for run in range(runs)]


def identification(records: list[jm.Record], experts: jax.Array, outcomes: np.ndarray) -> str:
    """How often `standings` names a best expert, beside uniform samples of as many labels."""
    losses, rng = np.abs(np.asarray(experts) - outcomes), np.random.default_rng(0)
    is_best = np.isclose(losses.sum(axis=1), losses.sum(axis=1).min(), rtol=0, atol=1e-3)
    named = np.mean([is_best[int(jm.standings(experts, record, outcomes).best)] for record in records])
    samples = (rng.choice(len(outcomes), int(record.labels), replace=False) for record in records for _ in range(20))
    uniform = np.mean([is_best[losses[:, rows].sum(axis=1).argmin()] for rows in samples])
    return f"{named:.0%} / {uniform:.0%} ({np.mean([int(record.labels) for record in records]):.0f})"


def measure(name: str, table: jm.tables.Table, runs: int) -> tuple[list[dict], dict[str, str]]:
    experts, outcomes = jnp.asarray(table.experts, jnp.float32), table.outcomes
    rows, named = [], {"table": name}
    for cost in COSTS:
        for label, build in FORECASTERS.items():
            records = games(build(cost), experts, outcomes, 4 if label in (*SEE_ALL, "Threshold") else runs)
            regrets, labels = np.array([(float(record.regret), int(record.labels)) for record in records]).T
            paid = regrets + cost * labels
            means = {"regret": regrets.mean(), "labels": labels.mean(), "paid": paid.mean()}
            stderr = paid.std(ddof=1) / np.sqrt(len(paid))
            rows.append({"table": name, "cost": cost, "forecaster": label, **means, "stderr": stderr})
            if label == OURS:
                named[f"cost {cost}"] = identification(records, experts, outcomes)
        mean, stderr = map(float, jm.regret_bound(FORECASTERS[OURS](cost), experts, key=jax.random.key(0)))
        rows.append({"table": name, "cost": cost, "forecaster": f"bound of {OURS}", "paid": mean, "stderr": stderr})
    budget = jm.LabelEfficient(budget=max(len(outcomes) // 10, 1))
    named["budget T/10"] = identification(games(budget, experts, outcomes, runs), experts, outcomes)
    return rows, named


def time_ratio(table: jm.tables.Table) -> float:
    """The time of our default over that of `Minimax` with as many playouts as its two sets."""
    experts, key = jnp.asarray(table.experts, jnp.float32), jax.random.key(0)
    ours, plain = side_by_side(
        lambda: jm.play(FORECASTERS[OURS](0.3), experts, table.outcomes, key=key),
        lambda: jm.play(jm.Minimax(2 * default_count(experts.shape[1])), experts, table.outcomes, key=key),
    )
    return ours.best / plain.best


def plot(results: pd.DataFrame, path: Path) -> None:
    tables = results.dropna().groupby("table", sort=False)
    columns = min(len(tables), 2)
    shape = (-(-len(tables) // columns), columns)
    figure, axes = plt.subplots(
        *shape, figsize=(4.5 * columns, 3.2 * shape[0] + 1), layout="constrained", squeeze=False
    )
    for ax, (name, rows) in zip(axes.flat, tables, strict=False):
        for marker, (label, own) in zip("osD^v<*P+x1", rows.groupby("forecaster", sort=False), strict=True):
            ax.plot(
                own["labels"], own["regret"], marker=marker, label=label, fillstyle="full" if label == OURS else "none"
            )
        ax.set(
            title=name, xlabel="labels bought", ylabel="regret", xscale="symlog", xlim=(rows["labels"].min() / 2, None)
        )
    figure.legend(*axes.flat[0].get_legend_handles_labels(), loc="outside lower center", ncols=2 * columns)
    figure.savefig(path, dpi=90)


def read_all(paths: list[Path]) -> dict[str, jm.tables.Table]:
    tables = {}
    for file in (file for path in paths for file in (sorted(path.glob("*.*")) if path.is_dir() else [path])):
        try:
            tables[file.stem] = jm.tables.read(file)
        except ValueError as error:
            print(f"Skipped {file.name}: {error}")
        else:
            if np.isnan(tables[file.stem].outcomes).any():
                print(f"Skipped {file.name}: regret needs every outcome.")
                del tables[file.stem]
    return tables


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--runs", type=int, default=48)
    parser.add_argument("--plot", type=Path, default=Path("labels.png"))
    parser.add_argument("--time-only", action="store_true", help="measure only the time beside Minimax")
    arguments = parser.parse_args()
    tables = read_all(arguments.paths)
    if not tables:
        parser.error("found no table that could be read")
    print(hardware())
    print("Time beside Minimax:", {name: round(time_ratio(table), 1) for name, table in tables.items()}, flush=True)
    if arguments.time_only:
        return
    measured = [measure(name, table, arguments.runs) for name, table in tables.items()]
    results = pd.DataFrame([row for rows, _ in measured for row in rows])
    results["cell"] = [f"{row.paid:.1f} ± {row.stderr:.1f}" for row in results.itertuples()]
    cells = results.pivot_table("cell", "forecaster", ["table", "cost"], aggfunc="first", sort=False)
    print("\nRegret + cost × labels", cells.to_string(), sep="\n")
    paid = results.pivot_table("paid", ["table", "cost"], "forecaster", sort=False)
    for rival in RIVALS:
        ratios = paid[OURS] / paid[rival]
        mean = f"{np.exp(np.log(ratios).mean()):.2f}" if (ratios > 0).all() else "undefined"
        print(f"Beside {rival}: lower in {(paid[OURS] < paid[rival]).sum()} of {len(ratios)}, geometric mean {mean}")
    print("\nBest expert named by standings / by a uniform sample (labels)")
    print(pd.DataFrame([named for _, named in measured]).to_string(index=False))
    plot(results, arguments.plot)


if __name__ == "__main__":
    main()
