import jax
import numpy as np
import pytest
import scipy.optimize

from jaxminimax import exact
from tests.exact import oracles

EXPERTS = np.random.default_rng(5).random((4, 4))
RULES = [{"observed": [0, 1, 0, 1]}, {"cost": 0.03}, {"cost": 0.03, "randomized": False}]


@pytest.mark.long
@pytest.mark.parametrize("golden", oracles.GOLDEN)
def test_the_golden_values_are_found(golden):
    experts, mask, cost = golden["experts"], golden["observed"], golden["cost"]
    seen, masked = exact.solve(experts), exact.solve(experts, observed=mask)
    found = {
        "value": seen.value,
        "first_prediction": seen.forecaster._predictions[0],
        "masked_value": masked.value,
        "randomized_value": exact.solve(experts, cost=cost).value,
    }
    if "deterministic_value" in golden:
        found["deterministic_value"] = exact.solve(experts, cost=cost, randomized=False).value
    expected = {name: value for name, value in golden.items() if name not in ("experts", "observed", "cost")}
    assert found == pytest.approx(expected, abs=1e-8)
    assert oracles.stochastic_value(experts, masked.distribution, mask) == pytest.approx(masked.value, abs=1e-8)


def test_hiding_a_round_never_lowers_the_value_and_the_last_label_is_worthless():
    values = np.reshape([exact.solve(EXPERTS, observed=mask).value for mask in oracles.sequences(4)], (2,) * 4)
    assert all(np.diff(values, axis=axis).max() < 1e-9 for axis in range(4))
    assert np.abs(np.diff(values, axis=3)).max() < 1e-9 < values.max() - values.min()


@pytest.mark.parametrize("rules", RULES)
def test_reordering_repeating_or_mirroring_experts_keeps_the_value(rules):
    value = exact.solve(EXPERTS, **rules).value
    for experts in EXPERTS[[3, 1, 1, 0, 2]], 1 - EXPERTS:
        assert exact.solve(experts, **rules).value == pytest.approx(value, abs=1e-8)


@pytest.mark.parametrize("spread", [1, 1e-3, 1e-6, 1e-9, 0])
@pytest.mark.parametrize("cost", [0, 1e-9, 0.1, 1e30])
def test_extreme_costs_and_rare_queries_lie_between_seeing_all_and_nothing(spread, cost):
    experts = 0.3 * (1 - spread) + spread * EXPERTS[:, :3]
    games = {}, {"cost": cost}, {"cost": cost, "randomized": False}, {"observed": [0, 0, 0]}
    assert np.diff([exact.solve(experts, **rules).value for rules in games]).min() > -1e-8


def test_one_round_is_worth_half_the_range():
    for rules in {}, {"observed": [0]}, {"cost": 0.1}, {"cost": 0.1, "randomized": False}:
        assert exact.solve([[0.2], [0.8]], **rules).value == pytest.approx(0.3)


@pytest.mark.parametrize("rules", RULES)
def test_a_stopped_solver_raises(monkeypatch, rules):
    linprog, options = scipy.optimize.linprog, {"maxiter": 1, "presolve": False}
    monkeypatch.setattr(scipy.optimize, "linprog", lambda *args, **rest: linprog(*args, **rest | {"options": options}))
    with pytest.raises(RuntimeError, match="without an optimum"):
        exact.solve(EXPERTS, **rules)
    with pytest.raises(RuntimeError, match="time_limit"):
        exact.solve(EXPERTS, **rules, time_limit=0)


@pytest.mark.parametrize("rules", RULES)
@pytest.mark.parametrize(("status", "message"), [(4, "without an optimum"), (0, "fails the check")])
def test_a_failing_solver_raises_even_if_it_claims_success(monkeypatch, rules, status, message):
    linprog = scipy.optimize.linprog

    def failing(*arguments, **options):
        result = linprog(*arguments, **options)
        result.status, result.x = status, result.x[::-1]
        return result

    monkeypatch.setattr(scipy.optimize, "linprog", failing)
    with pytest.raises(RuntimeError, match=message):
        exact.solve(EXPERTS, **rules)


@pytest.mark.parametrize(
    ("rounds", "rules", "message"),
    [
        (15, {}, "limit of 14.*Masked"),
        (9, {"cost": 0.1}, "limit of 8.*LabelEfficient"),
        (6, {"cost": 0.1, "randomized": False}, "limit of 5.*Threshold"),
        (2, {"cost": 0.1, "observed": [1, 1]}, "both given"),
        (2, {"cost": -1}, "cost is -1"),
        (2, {"observed": [1, 2]}, r"observed\[1\]"),
        (2, {"observed": [1]}, "observed has 1 entries"),
    ],
)
def test_bad_or_oversized_games_are_refused(rounds, rules, message):
    with pytest.raises(ValueError, match=message):
        exact.solve(np.zeros((3, rounds)), **rules)


def test_a_traced_table_is_refused():
    with pytest.raises(ValueError, match="experts is traced"):
        jax.jit(exact.solve)(EXPERTS)
