"""The search for the best model, beside a uniform sample and Model Selector. Every ± is a standard error.

python benchmarks/selection.py name [TABLE...] [--runs 40] [--budgets 100 200]
python benchmarks/selection.py certify [TABLE...] [--runs 40] [--tolerance 0.01]
python benchmarks/selection.py estimate [TABLE...] [--runs 40] [--budgets 200]
python benchmarks/selection.py speed [--large]

Without tables, each run has a made-up pool of its own.
"""

import argparse
import functools
import resource
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import numpy as np
import selection_rivals as rivals
from scipy import stats
from selection_pools import equal_pool, pool
from timing import hardware

import jaxminimax as jm

Source = Callable[[int], tuple[np.ndarray, np.ndarray]]
MADE_UP = {
    "40 × 2,000, 2 classes": functools.partial(pool, models=40, rows=2000, classes=2),
    "20 × 2,000, 6 classes": functools.partial(pool, models=20, rows=2000, classes=6),
    "30 × 500, chances": functools.partial(pool, models=30, rows=500, classes=2, soft=True),
    "90 × 2,000, all equal": equal_pool,
    "15 × 1,000, 100 classes": functools.partial(pool, models=15, rows=1000, classes=100),
}


def sources(paths: list[Path]) -> Iterator[tuple[str, Source]]:
    for path in paths:
        table = jm.tables.read(path)
        yield path.stem, lambda _, table=table: (np.asarray(table.experts), np.asarray(table.outcomes, int))
    if not paths:
        yield from MADE_UP.items()


def scores_of(experts: np.ndarray, outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every model's score for every label, and its true accuracy."""
    if experts.dtype.kind == "i":
        experts = experts[..., None] == np.arange(max(experts.max(), outcomes.max()) + 1)
    scores = (np.stack([1 - experts, experts], axis=2) if experts.ndim == 2 else experts).astype(np.float32)
    scores = (scores == scores.max(axis=2, keepdims=True)) & (scores > 0)
    scores = scores / np.maximum(scores.sum(axis=2, keepdims=True, dtype=np.float32), 1)
    return scores, scores[:, np.arange(len(outcomes)), outcomes].mean(axis=1, dtype=float)


def with_error(values: list, form: str = ".0f") -> str:
    return f"{np.mean(values):{form}} ± {np.std(values, ddof=1) / np.sqrt(len(values)):{form}}"


def searched(experts: np.ndarray, outcomes: np.ndarray, budgets: list[int], seed: int) -> list[int]:
    """The leader at each budget, from one search."""
    search, named = jm.selection.Search(experts, key=jax.random.key(seed), budget=max(budgets)), []
    for budget in budgets:
        while search.labels < budget and len(rows := search.ask()[: budget - search.labels]):
            search.tell(rows, outcomes[rows])
        named.append(search.best)
    return named


def name(paths: list[Path], runs: int, budgets: list[int]) -> None:
    print(f"Share of {runs} runs that name a best model, with {' and '.join(map(str, budgets))} labels")
    for title, source in sources(paths):
        right: dict[str, list] = {}
        for seed in range(runs):
            experts, outcomes = source(seed)
            scores, accuracies = scores_of(experts, outcomes)
            named = {
                "search": searched(experts, outcomes, budgets, seed),
                "uniform sample": rivals.uniform_sample(scores, outcomes, budgets, seed),
            }
            for vote in (True, False):
                label = f"Model Selector, {'voted' if vote else 'even'} labels"
                named[label] = rivals.model_selector(scores, outcomes, budgets, seed, noise=0.45, vote=vote)
            for label, models in named.items():
                right.setdefault(label, []).append(accuracies[models] >= accuracies.max() - 1e-7)
        for label, hits in right.items():
            print(f"{title:26}{label:30}", *(f"{with_error(hit, '.0%'):>12}" for hit in np.transpose(hits)), flush=True)


def certify(paths: list[Path], runs: int, tolerance: float) -> None:
    print(f"Labels to certify at 95% in {runs} runs. The search's tolerance is {tolerance}, and the sample's is 0.")
    for title, source in sources(paths):
        results: dict[str, list] = {"search": [], "uniform sample": []}
        forecasts = []
        for seed in range(runs):
            experts, outcomes = source(seed)
            scores, accuracies = scores_of(experts, outcomes)
            behind = accuracies.max() - accuracies - 1e-7
            search, ends = jm.selection.Search(experts, key=jax.random.key(seed), tolerance=tolerance), []
            while len(rows := search.ask()):
                ends.append((search.labels, search.labels_to_go))
                search.tell(rows, outcomes[rows])
            results["search"].append((search.labels, behind[search.best] > tolerance))
            forecasts += [to_go / (search.labels - labels) for labels, to_go in ends if 2 * labels >= search.labels][:1]
            best, labels = rivals.uniform_certificate(scores, outcomes, seed, 0.95)
            results["uniform sample"].append((labels, behind[best] > 0))
        for label, pairs in results.items():
            labels, wrong = zip(*pairs, strict=True)
            print(f"{title:26}{label:16}{with_error(labels):>12}, median {np.median(labels):.0f}, {sum(wrong)} wrong")
        print(
            f"{title:26}half way, labels_to_go / truth: quartiles", np.quantile(forecasts, [0.25, 0.5, 0.75]).round(2)
        )


def estimate(paths: list[Path], runs: int, budget: int) -> None:
    """Widths are over those of a uniform sample's normal intervals that hold together too, given the true variances."""
    print(f"{runs} runs of {budget} labels with estimate=True, at 95%")
    for title, source in sources(paths):
        results = []
        for seed in range(runs):
            experts, outcomes = source(seed)
            (scores, truth), rows = scores_of(experts, outcomes), len(outcomes)
            search = jm.selection.run(experts, outcomes, key=jax.random.key(seed), budget=budget, estimate=True)
            low, high = search.intervals.T
            covered = (low - 1e-7 <= truth) & (truth <= high + 1e-7)
            variances = scores[:, np.arange(rows), outcomes].var(axis=1) / budget * (rows - budget) / (rows - 1)
            uniform = 2 * stats.norm.isf(0.025 / len(truth)) * np.sqrt(variances)
            results.append(
                {
                    "bias of the best, points": 100 * (search.accuracies - truth)[truth.argmax()],
                    "winner covered": covered[search.best],
                    "all covered": covered.all(),
                    "mean width / uniform's": (high - low).mean() / uniform.mean(),
                    "the same, for the winner": (high - low)[search.best] / uniform[search.best],
                    "best named": truth[search.best] >= truth.max() - 1e-7,
                }
            )
        for label in results[0]:
            print(f"{title:26}{label:28}{with_error([result[label] for result in results], '.2f')}", flush=True)


def speed(large: bool) -> None:
    """Time whole batches at the start of a search, when every model is still a rival."""
    print(hardware())
    rng = np.random.default_rng(0)
    for rows, classes, soft in [(50_000, 1000, False)] if large else [(10_000, 10, False), (10_000, 10, True)]:
        # Errors fall on any class, so a row has as many distinct predictions as it can.
        outcomes = rng.integers(classes, size=rows)
        right = rng.random((100, rows)) < np.linspace(0.6, 0.8, 100)[:, None] * rng.uniform(0, 1.25, rows)
        experts = np.where(right, outcomes, rng.integers(classes, size=right.shape))
        if soft:
            experts = 0.7 * np.eye(classes, dtype="f")[experts] + 0.3 * rng.dirichlet(np.ones(classes), right.shape)
        times = [time.perf_counter()]
        search = jm.selection.Search(experts, key=jax.random.key(0))
        for _ in range(9):
            asked = search.ask(10)
            search.tell(asked, outcomes[asked])
            times.append(time.perf_counter())
        first, *later = np.diff(times)
        print(
            f"100 × {rows:,}, {classes} classes as {'chances' if soft else 'labels'}: {np.median(later):.3f} s a "
            f"batch, {max(later):.3f} s at most; {first:.1f} s for the first, with the checks and compiling"
        )
    print(f"Peak memory of the process: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=("name", "certify", "estimate", "speed"))
    parser.add_argument("tables", nargs="*", type=Path)
    parser.add_argument("--runs", type=int, default=40)
    parser.add_argument("--budgets", type=int, nargs="+", default=[100, 200])
    parser.add_argument("--tolerance", type=float, default=0.0)
    parser.add_argument("--large", action="store_true", help="time 50,000 rows and 1,000 classes")
    given = parser.parse_args()
    if given.job == "name":
        name(given.tables, given.runs, sorted(given.budgets))
    elif given.job == "certify":
        certify(given.tables, given.runs, given.tolerance)
    elif given.job == "estimate":
        estimate(given.tables, given.runs, max(given.budgets))
    else:
        speed(given.large)
