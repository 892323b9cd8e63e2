import copy

import jax
import numpy as np
import pytest
from scipy import stats

import jaxminimax as jm
from jaxminimax.selection import bets
from jaxminimax.selection.bets import Bets, Wealth
from jaxminimax.selection.pool import as_pool
from tests.selection import pools
from tests.selection.pools import KINDS, MODELS, ROWS

RUNS, RISK = 80, 0.3


@pytest.fixture
def wrong_fit(monkeypatch):
    """A fit that is sure that model 1 is always right, whatever the labels say."""
    honest = bets.fit

    def fit(scores, sharpness, labelled, totals, start):
        slots = np.asarray(scores.slots)
        chances = (slots[1] == np.arange(len(scores.used))[:, None]).astype(np.float32)
        expected = ((slots == slots[1]) & ~labelled).sum(axis=1, dtype=np.float32)
        fitted = honest(scores, sharpness, labelled, totals, start)
        return fitted._replace(chances=chances, expected=expected, error=0 * fitted.error)

    monkeypatch.setattr(bets, "fit", fit)


def wrong_certificates(rights, *, tolerance=0.0, skip=False, **settings):
    """The share of runs that ever certify a model too far behind, and the share that certify any."""
    experts, outcomes = pools.contest(rights)
    right, wrong, certified = experts == outcomes, 0, 0
    for run in range(RUNS):
        key = jax.random.key(run)
        search = jm.selection.Search(experts, key=key, confidence=1 - RISK, tolerance=tolerance, **settings)
        while not search.certified and len(rows := search.ask(10)):
            hurts = right[:, rows].any(axis=0) & ~right[search.best, rows]
            search.tell(rows, np.where(hurts & skip, np.nan, outcomes[rows]))
        certified += search.certified
        wrong += search.certified and rights[search.best] < max(rights) - tolerance * ROWS
    return wrong / RUNS, certified / RUNS


@pytest.mark.parametrize(
    ("rights", "settings"),
    [
        ((31, 30, 30, 30), {}),
        ((31, 30, 31, 30), {}),
        ((31, 30, 30, 30), {"budget": ROWS}),
        ((33, 30, 30, 30), {"tolerance": 2.5 / ROWS}),
        ((33, 30, 30, 30), {"tolerance": 2.5 / ROWS, "estimate": True}),
    ],
    ids=["one row ahead", "tied", "sharp draws", "just past the tolerance", "estimating"],
)
@pytest.mark.long
def test_certificates_are_wrong_at_most_as_often_as_stated(rights, settings):
    wrong, certified = wrong_certificates(rights, **settings)
    assert certified == 1
    assert wrong <= RISK


@pytest.mark.long
def test_a_fit_that_is_wrong_on_purpose_does_not_break_the_certificate(wrong_fit):
    wrong, certified = wrong_certificates((31, 30, 10, 10))
    assert certified == 1
    assert wrong <= RISK


def test_skipping_every_label_that_hurts_the_leader_does_not_break_the_certificate():
    assert wrong_certificates((31, 30, 30, 10), skip=True)[0] <= RISK


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("sharp", [False, True])
def test_a_bet_is_fair_at_a_tie_and_loses_to_a_better_rival(kind, sharp):
    """The mean is taken exactly, over every row that could come third in a batch."""
    experts, outcomes = pools.pool(kind)
    search = jm.selection.Search(experts, key=jax.random.key(0), loss=pools.LOSSES[kind])
    search.tell(np.arange(5, 15), outcomes[5:15])
    now, actual = search._now, pools.scores(experts)[:, np.arange(ROWS), outcomes]
    margins, rivals = actual[now.leader] - actual, np.arange(MODELS) != now.leader
    weights = np.asarray(bets.naming_weights(*search._contest()) if sharp else search._certifying()[0])
    first, second, *rest = np.flatnonzero(weights)

    def mean_factor(true_lead, skipped):
        # A handicap makes the leader's true lead whatever we like, and leaves the fit hopeful.
        worst_lead, factors = now.worst_lead - margins.sum(axis=1) + true_lead, []
        for row in rest:
            batch = Bets(
                now._replace(worst_lead=worst_lead - 5, candidates=rivals), weights, np.array([first, second, row]), 5
            )
            for turn, drawn in enumerate((first, second, row)):
                factor = batch.settle(turn, None if skipped(drawn) else margins[:, drawn])
            factors.append(factor)
        assert np.min(factors) > 0
        return np.average(factors, axis=0, weights=weights[rest])[rivals]

    np.testing.assert_allclose(mean_factor(0, lambda row: False), 1, atol=1e-5)
    assert (mean_factor(-1, lambda row: False) < 1 - 1e-4).all()
    assert (mean_factor(5, lambda row: False) > 1 + 1e-4).all()
    assert (mean_factor(0, lambda row: (margins[:, row] < 0).any()) <= 1 + 1e-5).all()


def test_rows_are_drawn_in_proportion_to_their_weights_without_replacement():
    weights = np.array([0.5, 0.3, 0.2, 0], np.float32)
    priorities = jax.vmap(bets.priorities, (None, None, 0, None))(jax.random.key(0), 0, np.arange(4000), weights)
    order = np.argsort(-np.asarray(priorities), axis=1)
    pairs = [(a, b) for a in range(3) for b in range(3) if a != b]
    counts = [(order[:, :2] == pair).all(axis=1).sum() for pair in pairs]
    chances = np.array([weights[a] * weights[b] / (1 - weights[a]) for a, b in pairs], float)
    assert stats.chisquare(counts, 4000 * chances / chances.sum()).pvalue > 0.001


def test_deposits_for_the_tolerance_sum_to_one_whoever_leads():
    wealth = Wealth(as_pool(np.arange(MODELS)[:, None] * np.ones(20, int)), 0.95, tolerant=True)
    for turn in range(20):
        wealth.grow(turn % 3, np.ones(MODELS), np.ones(MODELS))
    np.testing.assert_allclose(np.exp(wealth.within).sum(axis=0), 1)
    assert np.exp(wealth.bar) == pytest.approx(40)


def test_labels_that_the_user_brings_carry_no_bet():
    experts, outcomes = pools.contest((30, 31, 30, 30))
    flattering = np.flatnonzero((experts[0] == outcomes) & (experts[1] != outcomes))
    search = jm.selection.Search(experts, key=jax.random.key(0), confidence=0.1)
    search.tell(flattering, outcomes[flattering])
    assert (search.best, search.labels, search.candidates.all()) == (0, len(flattering), True)


def test_labels_brought_on_seeing_a_batch_do_not_change_its_bets():
    experts, outcomes = pools.pool("labels")
    plain = jm.selection.Search(experts, key=jax.random.key(0))
    rows = plain.ask(10)
    meddled, others = copy.deepcopy(plain), np.setdiff1d(np.arange(30), rows)
    meddled.tell(others, outcomes[others])
    for search in (plain, meddled):
        search.tell(rows, outcomes[rows])
    assert plain._wealth.against.any()
    assert plain._wealth.against.tolist() == meddled._wealth.against.tolist()


def test_a_full_count_overrules_an_unlucky_bet(wrong_fit):
    experts, outcomes = pools.contest((31, 30, 10, 10))
    searches = (jm.selection.run(experts, outcomes, key=jax.random.key(run), confidence=0.01) for run in range(20))
    misled = next(search for search in searches if search.best == 1)
    misled.tell(np.arange(ROWS), outcomes)
    assert (misled.best, misled.certified, misled.candidates.tolist()) == (0, True, [True, False, False, False])
