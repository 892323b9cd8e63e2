"""The soft buyer. Its expected totals are exact here: every way for its coins to fall is listed."""

import itertools
import json
from dataclasses import replace
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxminimax as jm
from jaxminimax import classes, losses
from jaxminimax.engine import protocol
from jaxminimax.engine.play import decisions, score
from jaxminimax.forecasters.label_efficient import forecaster
from jaxminimax.game.rules import as_game
from jaxminimax.kernels import devices
from tests import slow

KEY = jax.random.key(0)
GOLDEN = json.loads((Path(__file__).parents[1] / "golden-buyer.json").read_text())
RANDOM = np.random.default_rng(0)
CHANCES = RANDOM.uniform(0.05, 0.95, (4, 40)).astype(np.float32)
SIMPLEX = RANDOM.dirichlet(np.ones(3), (4, 40)).astype(np.float32)
LABELS = RANDOM.integers(-1, 3, (4, 40))
POINTS = RANDOM.normal(size=(40, 2)).astype(np.float32)


class Huber(losses.Loss):
    def __call__(self, prediction, outcome):
        miss = jnp.abs(outcome - prediction)
        return jnp.where(miss < 0.3, miss**2 / 0.6, miss - 0.15)


# For each loss: the game of so many rounds, and the outcomes to try.
GAMES = {
    "binary": (lambda n: as_game(CHANCES[:, :n]), [0, 1]),
    "labels": (lambda n: jm.Game(LABELS[:, :n], losses.ZeroOne(4)), [0, 1, 2, 3]),
    "classes": (lambda n: jm.Game(SIMPLEX[:, :n], losses.ZeroOne(3)), [0, 1, 2]),
    "brier": (lambda n: jm.Game(CHANCES[:, :n], losses.Brier()), [0, 1]),
    "brier on classes": (lambda n: jm.Game(SIMPLEX[:, :n], losses.Brier()), [0, 1, 2]),
    "log": (lambda n: jm.Game(SIMPLEX[:, :n], losses.Log()), [0, 1, 2]),
    "absolute": (lambda n: jm.Game(100 * CHANCES[:, :n], losses.Absolute()), [-1e3, 40, 60, 1e3]),
    "pinball": (lambda n: jm.Game(CHANCES[:, :n], losses.Pinball(0.9)), [-1, 0.45, 2]),
    "square": (lambda n: jm.Game(CHANCES[:, :n], losses.Square(0, 1)), [0, 0.4, 1]),
    "own loss": (lambda n: jm.Game(CHANCES[:, :n], Huber()), [0.1, 0.5, 0.9]),
    "linear": (lambda n: as_game(classes.Linear(POINTS[:n], 0.2)), [0, 1]),
    "stumps": (lambda n: as_game(classes.Stumps(POINTS[:n])), [0, 1]),
}


def with_coins(learner, game, outcomes, heads):
    """Play with each coin forced. Return the last state and the decisions."""
    state = learner.init(game, KEY)
    rows = protocol.with_draws(learner, state, protocol.rows_at(game, jnp.arange(game.rounds)))

    def play_round(state, row, outcome, head):
        row = replace(row, drawn=row.drawn._replace(coin=jnp.where(head, jnp.uint32(0), jnp.uint32(2**32 - 1))))
        state, made = learner.step(state, row)
        return learner.observe(state, row, protocol.feedback_on(row, made, outcome)), made

    return protocol.scan_rows(play_round, state, rows, outcomes, heads)


@jax.jit
def expected_totals(learner, game, sequences):
    """Return the expected regret plus label costs on each sequence, the most labels bought, and the bound."""
    learner, coins = learner.prepare(game, KEY), jnp.asarray(slow.sequences(game.rounds), bool)

    def total(outcomes, heads):
        made = with_coins(learner, game, outcomes, heads)[1]
        odds = jnp.where(heads, made.query_probability, 1 - made.query_probability).prod()
        paid = score(game, made, outcomes)[0].regret + learner.rule.label_cost * made.queried.sum(dtype=game.dtype)
        return odds * paid, made.queried.sum()

    totals, labels = jax.vmap(jax.vmap(total, (None, 0)), (0, None))(sequences, coins)
    return totals.sum(axis=1), labels.max(), learner.bound(game, KEY, None).estimate.mean


def every_sequence(values, rounds):
    return np.array(list(itertools.product(values, repeat=rounds)), np.float32)


def golden_buyer(case, game):
    rule = jm.LabelEfficient(case["cost"], schedule=case["schedule"])._replace(_rate=jnp.array([1.0, case["eta"]]))
    return rule.for_game(game)._replace(sharpness=int(case.get("sharpness", 1)), midrange=0.0)


@pytest.mark.long
@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.long] * (name != "binary")) for name in GAMES])
def test_the_expected_total_is_within_the_bound_on_every_sequence(name):
    (make, values), unit = GAMES[name], 100 if name == "absolute" else 1
    game, tightest = make(4), 0
    # A budget that is a float, as studies sweep it, lets all these share one compilation.
    for cost, budget in itertools.product([0.0, 0.003, 0.02, 0.1, 5.0], [0.0, 2.0, 9.0]):
        learner = jm.LabelEfficient(unit * cost)._replace(budget=budget).for_game(game)
        totals, labels, bound = map(np.asarray, expected_totals(learner, game, every_sequence(values, 4)))
        assert totals.max() <= bound * (1 + 1e-5) and labels <= budget
        tightest = max(tightest, totals.max() / bound * (labels > 0))
    assert tightest > 0.5


@pytest.mark.long
@pytest.mark.parametrize("name", ["sampled_buyer_counterexample", "sampled_buyer_counterexample_128"])
def test_it_keeps_its_bound_on_the_games_that_broke_a_sampled_choice(name):
    case = GOLDEN[name]
    game = as_game(case["experts"])
    learner = jm.LabelEfficient(case["cost"], playouts=case["playouts"], schedule=case["schedule"]).for_game(game)
    sequences = np.float32([case["outcomes"]]) if "outcomes" in case else every_sequence([0, 1], 3)
    totals, _, bound = expected_totals(learner, game, sequences)
    assert totals.max() <= bound < 1.6 * case["bound"]


@pytest.mark.parametrize("case", GOLDEN["soft_buyer"], ids=lambda case: f"{case['kind']} {case['eta']}")
@pytest.mark.long
def test_bounds_totals_and_predictions_are_the_golden_ones(case):
    loss = {"binary": None, "slopes": losses.Pinball(0.9), "classes": losses.ZeroOne(3)}[case["kind"]]
    game, lucky = jm.Game(np.float32(case["experts"]), loss), case["if_every_coin_succeeds"]
    learner, values = golden_buyer(case, game), case.get("outcome_values") or range(game.loss.outcome_count)
    totals, _, bound = expected_totals(learner, game, every_sequence(values, game.rounds))
    assert_allclose([bound, *totals], [case["bound"], *case["totals"]], atol=1e-5)
    made = jax.jit(with_coins)(learner, game, np.float32(lucky["outcomes"]), np.ones(game.rounds, bool))[1]
    assert_allclose(made.prediction, lucky["predictions"], atol=1e-5)
    assert_allclose(made.query_probability, lucky["chances"], atol=1e-6)


def test_the_bank_refuses_a_proposal_that_it_cannot_pay_for():
    case = GOLDEN["bank"]
    game = as_game(case["experts"])
    state, made = jax.jit(with_coins)(golden_buyer(case, game), game, np.float32(case["outcomes"]), np.ones(4, bool))
    assert_array_equal(made.query_probability, case["chances"])
    assert_allclose([state.bank, *made.prediction], [case["last_bank"], *case["predictions"]], atol=1e-5)


def test_a_mixable_loss_has_a_smaller_bound_than_hoeffdings():
    (case,) = GOLDEN["hedge_buyer"]
    game, chances = jm.Game(np.float32(case["experts"]), losses.Brier()), np.array(case["schedule"])
    totals, _, bound = expected_totals(golden_buyer(case, game), game, every_sequence([0, 1], 3))
    spreads = np.ptp((np.array(case["experts"])[None] - np.arange(2)[:, None, None]) ** 2, axis=1).max(axis=0)
    assert_allclose(bound, case["bound"] - (spreads**2).sum() * 2 / 8, rtol=1e-5)
    assert totals.max() <= bound and chances.max() < 1


@pytest.mark.parametrize("name", ["binary", "labels", "own loss", "linear"])
@pytest.mark.long
def test_guess_and_check_gives_the_decisions_of_the_scan(name):
    make, values = GAMES[name]
    game, outcomes = (
        make(40),
        RANDOM.choice(np.float32(values), 40, p=np.r_[len(values), np.ones(len(values) - 1)] / (2 * len(values) - 1)),
    )
    learner, answered = (
        jm.LabelEfficient(0.02, 12, schedule=np.full(40, 0.6)).for_game(game),
        np.float32(np.arange(40) % 7 > 0),
    )
    expected = decisions(learner, game, outcomes, KEY, answered)
    with devices.forced("accelerator"):
        found = decisions(learner, game, outcomes, KEY, answered)
    chex.assert_trees_all_close(found, expected, atol=2e-5)
    assert expected.queried.sum() == 12 and expected.query_probability[-1] == 0


@pytest.mark.parametrize(("loss", "terms"), [(None, {"cost": 0.1}), (losses.Brier(), {"budget": 100})])
@pytest.mark.long
def test_the_search_finds_nearly_the_best_rates(loss, terms):
    game = jm.Game(slow.table(5, 600) * np.linspace(0, 1, 600, dtype=np.float32) ** 2, loss)
    rule = jm.LabelEfficient(**terms).prepare(game)
    factors = np.float32(list(itertools.product([1, 0.5, 0.8, 1.25, 2], repeat=2)))
    bounds = jax.vmap(lambda factor: jm.regret_bound(rule._replace(_rate=factor * rule._rate), game).mean)(factors)
    assert bounds[0] <= 1.005 * bounds.min()


@pytest.mark.long
def test_the_rows_for_real_outcomes_can_be_planned_whatever_the_unit():
    rows = [
        jm.rows_to_label(jm.LabelEfficient(budget=15), jm.Game(unit * CHANCES, losses.Absolute()), key=KEY)
        for unit in (1, 2.0**-30, 2.0**30)
    ]
    outcomes = np.where(np.isin(np.arange(40), rows[0]), 0.5, np.nan)
    record = jm.play(jm.LabelEfficient(budget=15), jm.Game(CHANCES, losses.Absolute()), outcomes, key=KEY)
    assert 4 < record.labels <= 15
    for each in rows:
        assert_array_equal(each, np.flatnonzero(record.queried))


@pytest.mark.long
def test_it_refuses_what_it_has_no_proof_for():
    with pytest.raises(ValueError, match=r"on round 1 .* clip"):
        jm.regret_bound(jm.LabelEfficient(0.1), jm.Game([[0.0, 0.0], [0.0, 0.5]], losses.Log()))
    with pytest.raises(ValueError, match="TraceNorm"):
        jm.regret_bound(jm.LabelEfficient(budget=1), classes.TraceNorm([0, 1], [0, 1], 1.0), key=KEY)
    with pytest.raises(ValueError, match="Pinball"):
        jm.regret_bound(jm.LabelEfficient(0.1), jm.Game(np.sort(SIMPLEX), losses.Quantiles([0.1, 0.5, 0.9])))
    traced = jax.jit(lambda table: jm.regret_bound(jm.LabelEfficient(0.1), jm.Game(table, losses.Log())).mean)
    assert np.isnan(traced(jnp.array([[0.0, 0.0], [0.0, 0.5]])))


def test_a_class_that_is_too_large_to_list_keeps_the_fixed_schedule(monkeypatch):
    game = as_game(classes.Thresholds(POINTS[:, 0]))
    assert type(jm.LabelEfficient(0.1).for_game(game)) is forecaster.SoftBuyer
    monkeypatch.setattr(forecaster, "MOST_LISTED", 40 * 40)
    assert type(jm.LabelEfficient(0.1).for_game(game)) is forecaster.OracleLabelEfficient
