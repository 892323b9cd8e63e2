"""Results as release 0.2.0 gave them. `python -m tests.test_pinned` records them afresh."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxminimax as jm
from jaxminimax import advisers, baselines, classes, losses
from tests import games

PINS = Path(__file__).parent / "pinned" / "results.json"
KEY, ROUNDS = jax.random.key(0), 24
MASK = np.arange(ROUNDS) % 3 != 1
POINTS = np.random.default_rng(2).random((ROUNDS, 2)).astype(np.float32)


def with_signal(kind, **rules):
    """Experts who lean to the outcome. Among random ones, one ulp can move `Stack` by 0.05."""
    truth = np.eye(games.CLASSES)[games.outcomes(kind, ROUNDS).astype(int)]
    return jm.Game(np.float32(0.7 * games.table(kind, ROUNDS) + 0.3 * truth), games.KINDS[kind][0], **rules)


def played(forecaster, kind="binary", *, rounds=ROUNDS, experts=None, bound=True, **rules):
    game = games.game(kind, rounds, **rules) if experts is None else experts
    record = jm.play(forecaster, game, games.outcomes(kind, rounds), key=KEY)
    results = {name: getattr(record, name)[-ROUNDS:] for name in ("predictions", "queried", "query_probabilities")}
    results |= {"regret": record.regret, "certified_regret": record.certified_regret}
    return results | ({"bound": jm.regret_bound(forecaster, game, key=KEY, playouts=64)} if bound else {})


def advised(adviser, kind, observed=None, *, experts=None, **rules):
    advice = jm.advise(
        adviser, experts or games.game(kind, ROUNDS, **rules), games.outcomes(kind, ROUNDS), observed=observed
    )
    results = {"predictions": advice.predictions, "probabilities": advice.probabilities}
    return results | ({} if advice.weights is None else {"weights": advice.weights[-4:]})


def streamed(kind, loss=None, delay=0):
    stream, predictions = jm.Stream(4, loss or games.KINDS[kind][0], delay=delay), []
    rows, outcomes = np.swapaxes(games.game(kind, ROUNDS, gaps=True).experts, 0, 1), games.outcomes(kind, ROUNDS)
    for t, row in enumerate(rows):
        predictions.append(stream.predict(row))
        if t >= delay:
            stream.skip() if t % 7 == 5 else stream.learn(outcomes[t - delay])
    return {"predictions": predictions, "bound": stream.bound, "weights": stream.weights}


def guarded(advice=None, slack=None):
    return jm.Guarded(jm.Minimax(32), slack, advice)


CASES = {
    "exact": lambda: played(jm.Minimax(), rounds=6),
    "shared, two blocks": lambda: played(jm.Minimax(32), rounds=300),
    "hadamard and soft": lambda: played(jm.Minimax(jm.Hadamard(32), temperature=0.1)),
    "fresh": lambda: played(jm.Minimax(16, fresh=True)),
    "fresh, labels": lambda: played(jm.Minimax(8, fresh=True), "labels"),
    "late minimax, brier": lambda: played(jm.Minimax(32), "brier", delay=2),
    "minimax, own loss": lambda: played(jm.Minimax(32), "own"),
    "masked": lambda: played(jm.Masked(MASK, 32), bound=False),
    "threshold": lambda: played(jm.Threshold(0.1, 32), bound=False),
    "budget": lambda: played(jm.LabelEfficient(budget=8)),
    "solved queries": lambda: played(jm.exact.solve(games.table("binary", 5), cost=0.1).forecaster, rounds=5),
    "guarded": lambda: played(guarded(), gaps=True),
    "guarded, listed advice": lambda: played(guarded(POINTS[:, 0], 0.5)),
    "guarded stack, labels": lambda: played(guarded(advisers.Stack()), "labels", gaps=True),
    "guarded stack, log classes": lambda: played(
        guarded(advisers.Stack()), "log classes", experts=with_signal("log classes")
    ),
    "guarded mixture, square": lambda: played(guarded(advisers.Mixture()), "square", gaps=True),
    "guarded mixture, absolute": lambda: played(guarded(advisers.Mixture()), "absolute"),
    "guarded, chances": lambda: played(guarded(), "chances"),
    "guarded, brier classes": lambda: played(guarded(), "brier classes"),
    "late guarded": lambda: played(guarded(), delay=1),
    "late guarded mixture, pinball": lambda: played(guarded(advisers.Mixture()), "pinball", delay=1, gaps=True),
    "thresholds": lambda: played(guarded(), experts=classes.Thresholds(POINTS[:, 0])),
    "switching": lambda: played(jm.Minimax(16), experts=classes.Switching(games.table("binary", ROUNDS), 2)),
    "budget, stumps": lambda: played(jm.LabelEfficient(budget=8), experts=classes.Stumps(POINTS)),
    "late hedge, square": lambda: played(baselines.Hedge(), "square", delay=2),
    "adahedge, labels": lambda: played(baselines.AdaHedge(), "labels", gaps=True),
    "late leader, log": lambda: played(baselines.FollowTheLeader(), "log", delay=3, bound=False),
    "label-efficient hedge": lambda: played(baselines.LabelEfficientHedge(budget=12), "pinball"),
    "model picker": lambda: played(baselines.ModelPicker(), "labels", bound=False),
    "mean": lambda: played(baselines.Mean(), "square", gaps=True, bound=False),
    "vote": lambda: played(baselines.Vote(), "labels", gaps=True, bound=False),
    "late mlpol": lambda: played(baselines.MLpol(), "absolute", delay=2, gaps=True, bound=False),
    "boa": lambda: played(baselines.BOA(), "square", bound=False),
    "fixed share": lambda: played(baselines.FixedShare(), "brier", bound=False),
    "advice of the leader": lambda: advised(advisers.Leader(), "binary", MASK, gaps=True),
    "advice of the stack": lambda: advised(advisers.Stack(), "brier", MASK),
    "late advice of the stack": lambda: advised(advisers.Stack(), "chances", experts=with_signal("chances", delay=2)),
    "late advice of the mixture": lambda: advised(advisers.Mixture(), "square", delay=3, gaps=True),
    "stream": lambda: streamed("binary"),
    "stream, labels": lambda: streamed("labels"),
    "stream, log classes": lambda: streamed("log classes"),
    "stream, no range": lambda: streamed("square", losses.Square()),
    "late stream, square": lambda: streamed("square", delay=1),
    "late stream, pinball": lambda: streamed("pinball", delay=1),
}
QUICK = ("exact", "guarded", "budget", "late hedge, square", "stream, no range")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in QUICK else pytest.mark.long) for name in CASES]
)
def test_results_are_those_of_the_last_release(name):
    pinned, results = json.loads(PINS.read_text())[name], CASES[name]()
    assert results.keys() == pinned.keys()
    for field, expected in pinned.items():
        assert_allclose(np.asarray(results[field], float), expected, rtol=1e-5, atol=1e-5, err_msg=field)


if __name__ == "__main__":
    lines = []
    for name, case in CASES.items():
        results = {field: np.asarray(value, float).round(7).tolist() for field, value in case().items()}
        lines.append(f"{json.dumps(name)}: {json.dumps(results)}")
    PINS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
