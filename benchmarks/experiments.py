"""The figures of the three optax experiments. None is a timing."""

import argparse
import json
from pathlib import Path

import jax
import numpy as np
import optax

import jaxminimax as jm

GOLDEN = Path(__file__).parents[1] / "tests" / "golden.json"
WEIGHTS = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 8])


def adversary(_: list[str]) -> None:
    """How far short of the linear program's value the ascent ends, with a step that decays and with fixed ones."""
    games = json.loads(GOLDEN.read_text())
    fixed = {f"fixed at {rate}": optax.adam(rate, b2=0.9, eps=1e-16) for rate in (0.1, 0.01)}
    for name, optimizer in ({"decaying": None} | fixed).items():
        found = [jm.experiments.learn_adversary(g["experts"], g["observed"], optimizer=optimizer) for g in games]
        gaps = np.array([1 - learned.value / game["masked_value"] for learned, game in zip(found, games, strict=True)])
        print(f"{name}: mean {gaps.mean():.3%}, worst {gaps.max():.3%}, within 1% on {(gaps <= 0.01).sum()}")


def schedule(paths: list[str]) -> None:
    """The gain in the bound, and what the two schedules then pay on the table's own outcomes."""
    key = jax.random.key(0)
    tables = {Path(path).stem: jm.tables.read(path) for path in paths} or {"example": jm.tables.example()}
    for name, table in tables.items():
        for cost in 0.05, 0.3:
            learned = jm.experiments.learn_schedule(table.experts, cost, key=key)
            totals = []
            for chances in learned.default, learned.schedule:
                forecaster = jm.LabelEfficient(cost, adaptive=False, schedule=chances)
                outcomes = jm.adversaries.Fixed(table.outcomes)
                played = jm.simulate(forecaster, table.experts, outcomes, games=200, key=jax.random.key(1))
                totals.append(np.asarray(played.regret + cost * played.labels))
            saved = totals[0] - totals[1]
            print(
                f"{name} {table.experts.shape}, cost {cost}: bound {learned.default_bound.mean:.2f}, "
                f"gain {learned.gain.mean:.2f} ± {learned.gain.stderr:.2f} "
                f"({learned.gain.mean / learned.default_bound.mean:.1%}); played {totals[0].mean():.1f}, "
                f"gain {saved.mean():.2f} ± {saved.std(ddof=1) / np.sqrt(len(saved)):.2f}"
            )


def experts(_: list[str]) -> None:
    """Fit against regret, for 32 experts trained on 40 made-up users and tried on 200 others."""
    likes = jm.tables.read_ratings(jm.experiments.example_ratings(240, 60, density=1)).ratings >= 7
    first, key = jax.random.split(jax.random.key(0))
    start, unseen = 0.1 * jax.random.normal(first, (32, 60)), likes[40:]
    for weight in WEIGHTS:
        trained = jm.experiments.train_experts(jax.nn.sigmoid, start, likes[:40], key=key, weight=weight)
        fit = np.abs(np.asarray(trained.experts) - unseen[:, None]).sum(axis=2).min(axis=1).mean()
        print(
            f"weight {weight}: fit {trained.fit:.2f}, value {trained.value.mean:.2f} ± {trained.value.stderr:.2f}, "
            f"new users' fit {fit:.2f}, their loss {fit + trained.value.mean:.2f}"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (adversary, schedule, experts)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=parts)
    parser.add_argument("tables", nargs="*", help="files of predictions, for the schedule")
    given = parser.parse_args()
    parts[given.experiment](given.tables)
