"""The jobs that h100.py models and device.py times.

Each takes (N, T) experts, (T,) outcomes and a key. Both lie in [0, 1), and a job rounds them if it needs classes.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxminimax as jm
from jaxminimax import baselines, classes, losses

Job = Callable[[jax.Array, jax.Array, jax.Array], Any]


def inputs(count: int, rounds: int) -> tuple[np.ndarray, np.ndarray, jax.Array]:
    random = np.random.default_rng(0)
    return random.random((count, rounds), np.float32), random.random(rounds, np.float32), jax.random.key(0)


def played(forecaster: jm.Forecaster, loss: losses.Loss | None = None, count: int | None = None, **rules: Any) -> Job:
    def job(experts: jax.Array, outcomes: jax.Array, key: jax.Array) -> jm.Record:
        if isinstance(loss, losses.ZeroOne):
            experts = (experts * loss.classes).astype(jnp.int32)
        game = jm.Game(experts[:count], loss, **rules)
        kinds = game.loss.outcome_count
        return jm.play(forecaster, game, outcomes * kinds // 1 if kinds else outcomes, key=key)

    return job


def default(loss: losses.Loss | None = None, count: int | None = None, **rules: Any) -> Job:
    """Play as `jaxminimax forecast` does."""
    adviser = jm.advisers.Stack() if loss is None or loss.outcome_count else jm.advisers.Mixture()
    return played(jm.Guarded(jm.Minimax(), advice=adviser), loss, count, **rules)


def simulated(adversary: Any) -> Job:
    return lambda experts, _, key: jm.simulate(jm.Minimax(), experts, adversary, games=64, key=key).regret


def against(build: Callable[[jax.Array], classes.Oracle]) -> Job:
    return lambda experts, outcomes, key: jm.play(jm.Guarded(jm.Minimax()), build(experts), outcomes.round(), key=key)


def on_matrix(experts: jax.Array) -> classes.TraceNorm:
    count, cells = len(experts), np.arange(experts.shape[1])
    return classes.TraceNorm(cells % count, cells // count, radius=1.0)


DEFAULTS: dict[str, Job] = {
    "default, binary": default(),
    "default, 10 classes": default(losses.ZeroOne(10)),
    "default, Brier": default(losses.Brier()),
    "default, square": default(losses.Square(0, 1)),
    "default, square, 64 experts": default(losses.Square(0, 1), 64),
    "default, pinball": default(losses.Pinball(0.9)),
}
JOBS: dict[str, Job] = DEFAULTS | {
    "game_value": lambda experts, _, key: jm.game_value(experts, key=key),
    "Hedge": played(baselines.Hedge()),
    "AdaHedge": played(baselines.AdaHedge()),
    "Minimax": played(jm.Minimax()),
    "Minimax, Brier loss": played(jm.Minimax(), losses.Brier()),
    "Guarded(Minimax)": played(jm.Guarded(jm.Minimax())),
    "profile": lambda experts, outcomes, key: jm.profile(experts, outcomes.round(), key=key),
    "Guarded(LabelEfficient), fixed": played(jm.Guarded(jm.LabelEfficient(0.1, adaptive=False))),
    "Guarded(LabelEfficient), adaptive": played(jm.Guarded(jm.LabelEfficient(0.1))),
    "simulate, 64 games against Coin": simulated(jm.adversaries.Coin()),
    "simulate, 64 games against Contrarian": simulated(jm.adversaries.Contrarian()),
}


def each_baseline(*arguments: jax.Array) -> list[jm.Record]:
    kinds = {name: getattr(baselines, name) for name in baselines.__all__}
    made = [kind(0.1) if name == "LabelEfficientHedge" else kind() for name, kind in kinds.items()]
    return [played(forecaster)(*arguments) for forecaster in made]


def masked(experts: jax.Array, outcomes: jax.Array, key: jax.Array) -> jm.Record:
    return played(jm.Masked(np.arange(len(outcomes)) % 3 > 0))(experts, outcomes, key)


def panel(experts: jax.Array, outcomes: jax.Array, key: jax.Array) -> jm.Record:
    rows = np.arange(len(outcomes))
    quantiles = jnp.stack([experts, experts + 1], axis=2)
    game = jm.Game(quantiles, losses.Quantiles([0.1, 0.9]), dates=rows // 10, series=rows % 10)
    return jm.play(jm.Guarded(baselines.AdaHedge(), advice=jm.advisers.Skill()), game, outcomes, key=key)


# Between them, these play every built-in forecaster, adviser, loss and class.
EVERYTHING: dict[str, Job] = {name: job for name, job in DEFAULTS.items() if "experts" not in name} | {
    "default, log": default(losses.Log()),
    "default, absolute": default(losses.Absolute()),
    "default, square, delayed": default(losses.Square(0, 1), delay=2),
    "Skill, quantiles": panel,
    "baselines": each_baseline,
    "LabelEfficient": played(jm.Guarded(jm.LabelEfficient(0.1))),
    "LabelEfficient, classes": played(jm.LabelEfficient(budget=20), losses.ZeroOne(3)),
    "Masked": masked,
    "Threshold": played(jm.Threshold(0.1)),
    "Thresholds": against(lambda experts: classes.Thresholds(experts[0])),
    "Intervals": against(lambda experts: classes.Intervals(experts[0])),
    "Stumps": against(lambda experts: classes.Stumps(experts.T)),
    "Linear": against(lambda experts: classes.Linear(experts.T, radius=1.0)),
    "Switching": against(lambda experts: classes.Switching(experts, switches=2)),
    "TraceNorm": against(on_matrix),
}


def stream_step(experts: np.ndarray, outcomes: np.ndarray) -> None:
    stream = jm.Stream(len(experts), losses.Square())
    stream.predict(experts[:, 0])
    stream.learn(outcomes[0])


def search_batch(experts: np.ndarray, outcomes: np.ndarray) -> None:
    search = jm.selection.Search(experts.round(), key=jax.random.key(0))
    for _ in range(2):
        rows = search.ask(10)
        search.tell(rows, outcomes[rows].round())


# These keep their state on the host, so they are run, and their programs are noted.
SESSIONS = {"a stream's step": stream_step, "a search's batch": search_batch}
