"""The norm balls, against NumPy's singular values and SciPy's optimiser."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose

import jaxminimax as jm
from tests import slow

GOLDEN = json.loads((Path(__file__).parent / "golden-trace-norm.json").read_text())


def top(rows, columns, weights):
    matrix = np.zeros((rows.max() + 1, columns.max() + 1))
    np.add.at(matrix, (rows, columns), weights)
    return np.linalg.norm(matrix, 2)


@pytest.mark.parametrize(("shape", "rounds"), [((3, 5), 20), ((90, 60), 900), ((200, 300), 900)])
def test_the_oracle_is_the_radius_times_the_top_singular_value(shape, rounds):
    random = np.random.default_rng(0)
    rows, columns = random.integers(0, shape, (rounds, 2)).T
    members = jm.classes.TraceNorm(rows, columns, 2.0)
    for weights in random.normal(size=rounds), np.ones(rounds), np.eye(rounds)[3], np.zeros(rounds):
        assert members.best(weights) == pytest.approx(2 * top(rows, columns, weights), rel=1e-4)


@pytest.mark.long
@pytest.mark.parametrize("case", GOLDEN, ids=lambda case: f"radius {case['radius']}")
def test_the_potential_the_lazy_guard_and_the_certificate_give_the_golden_values(case, monkeypatch):
    monkeypatch.setattr(jm.classes.TraceNorm, "_tuning", lambda self: np.float32(case["eta"]))
    members = jm.classes.TraceNorm(case["rows"], case["columns"], case["radius"])
    # A count of playouts keeps so short a game from being solved exactly. No other test may share these traces.
    members, plain = members._replace(_eta=str(case["eta"])), jm.Minimax(1)
    forecaster = plain if case["advice"] is None else jm.Guarded(plain, case["slack"], case["advice"])
    record = jm.play(forecaster, members, case["outcomes"])
    assert_allclose(record.predictions, case["predictions"], atol=1e-5)
    assert_allclose(jm.regret_bound(forecaster, members), [case["bound_without_slack"] + case["slack"], 0], rtol=1e-5)
    low, high = case["best_loss_between"]
    assert low - 1e-3 <= record.loss - record.regret <= high + 1e-5


@pytest.mark.parametrize(
    "members",
    [
        jm.classes.TraceNorm([0, 0, 1, 1, 0, 2, 0, 0], [0, 1, 0, 1, 0, 1, 0, 0], 0.8),
        jm.classes.Linear(np.random.default_rng(0).normal(size=(8, 2)), 0.5),
    ],
    ids=["trace norm", "linear"],
)
@pytest.mark.long
def test_the_potential_keeps_its_bound_on_every_sequence_whatever_the_advice(members):
    sequences, plain = slow.sequences(8), jm.Minimax(1)
    bound = jm.regret_bound(plain, members)
    assert bound.stderr == 0 and jm.game_value(members).mean < bound.mean < 1.5 * jm.game_value(members).mean

    @jax.jit
    @jax.vmap
    def play(outcomes, advice, slack):
        return jm.play(jm.Guarded(plain, slack, advice), members, outcomes)

    for slack in 0, 2.5:
        records = play(sequences, 1 - sequences, np.full(256, slack, np.float32))
        assert 0.6 * (bound.mean + slack) < records.regret.max() <= bound.mean + slack + 1e-3
    assert play(sequences, sequences, np.full(256, 2.5, np.float32)).loss.max() == 0


@pytest.mark.parametrize("radius", [0.05, 0.4, 100.0])
def test_the_regret_to_the_linear_ball_is_that_to_its_best_member_inside(radius):
    random = np.random.default_rng(0)
    features = random.normal(size=(60, 3)) @ [[1, 1, 0, 2], [0, 0.05, 0, 0], [0, 0, 3, 0]]
    signs = np.sign(features[:, 0] + random.normal(size=60))
    inside = scipy.optimize.LinearConstraint(features, -0.5, 0.5)
    in_ball = {"type": "ineq", "fun": lambda v: radius**2 - v @ v}
    best = -scipy.optimize.minimize(lambda v: -signs @ features @ v, np.zeros(4), constraints=[inside, in_ball]).fun
    found = jm.certified_regret(jm.classes.Linear(features, radius), np.full(60, 0.5), signs > 0, np.ones(60))
    assert best - 1e-3 <= found <= best + 0.01


def test_given_playouts_get_no_bound():
    with pytest.raises(ValueError, match="no regret bound"):
        jm.regret_bound(jm.Minimax(jm.Given([[0, 1]])), jm.classes.Linear([[1.0], [2.0]], 1.0))


def test_a_matrix_past_the_limit_is_refused_before_it_is_built():
    members = jm.classes.TraceNorm(np.arange(6000), np.arange(6000), 9.0)
    for call in jm.play, lambda _, members, outcomes: jm.certified_regret(members, outcomes, outcomes, outcomes):
        with pytest.raises(ValueError, match="12,000 rows and columns, over the limit of 10,000"):
            call(jm.Minimax(), members, np.ones(6000))


@pytest.mark.long
def test_clipped_predictions_keep_the_value_on_every_sequence():
    members = jm.classes.TraceNorm(list("aabbab"), [0, 1, 0, 1, 0, 1], 2.0)
    sequences = slow.sequences(6)
    records = jax.vmap(lambda outcomes: jm.play(jm.Minimax(), members, outcomes))(sequences)
    value, slope = jax.value_and_grad(lambda radius: jm.game_value(members._replace(radius=radius)).mean)(2.0)
    assert slope == pytest.approx(float(value) / 2)
    assert records.regret.max() <= value + 1e-5
    # Every matrix of ±1/2 is in the ball, and no member inside [0, 1] does better than the best of them.
    table = slow.sequences(4)[:, [0, 1, 2, 3, 0, 3]]
    assert (records.regret >= records.loss - slow.losses(table, sequences).min(axis=1).astype(np.float32) - 1e-5).all()
