import types

import jax
import numpy as np
import pytest
from matplotlib.figure import Figure

import jaxminimax as jm
from jaxminimax.selection import Search, bets, estimates, run
from tests.selection import pools
from tests.selection.pools import KINDS, MODELS, ROWS, finish, state

KEY = jax.random.key(0)


def shared_errors():
    """The models agree on half of the rows, and are wrong on most of those."""
    experts, outcomes = pools.contest((40, 36, 30, 30))
    experts[:, :30] = np.where(np.arange(30) < 20, (outcomes[:30] + 1) % 3, outcomes[:30])
    return experts, outcomes, (experts == outcomes).mean(axis=1)


def covers(intervals, truth):
    return bool(((intervals[:, 0] <= truth + 1e-6) & (truth - 1e-6 <= intervals[:, 1])).all())


def test_without_estimate_there_are_gaps_but_no_levels():
    experts, outcomes, truth = shared_errors()
    search = run(experts, outcomes, key=KEY, budget=ROWS)
    assert all(np.isnan(values).all() for values in (search.accuracies, search.intervals, search.behind_intervals))
    np.testing.assert_allclose(search.behind, truth.max() - truth, atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_the_estimate_is_exactly_unbiased_over_the_rows_that_could_be_drawn(kind, monkeypatch):
    """Labels that flatter one model are brought first. The second of a batch of two is every open row in turn."""
    experts, outcomes = pools.pool(kind)
    scores = pools.scores(experts)[:, np.arange(ROWS), outcomes]
    brought = np.argsort(scores[0])[-40:]
    first, *rest = np.setdiff1d(np.arange(ROWS), brought)
    # Clipping to what counting allows would hide a bias, or add one.
    monkeypatch.setattr(estimates, "np", types.SimpleNamespace(**vars(np) | {"clip": lambda ends, *_: np.array(ends)}))

    def estimate(rows):
        monkeypatch.setattr(
            bets, "priorities", lambda *_: 2.0 * (np.arange(ROWS) == rows[0]) + (np.arange(ROWS) == rows[-1])
        )
        search = Search(experts, key=KEY, loss=pools.LOSSES[kind], estimate=True, budget=42)
        search.tell(brought, outcomes[brought])
        search.tell(search.ask(len(rows)), outcomes[rows])
        return search.accuracies, search._estimator._drawn[40].weights

    weights = estimate([first])[1]
    once = np.average([estimate([row])[0] for row in (first, *rest)], 0, weights[[first, *rest]])
    np.testing.assert_allclose(once, scores.mean(axis=1), atol=1e-5)
    # Given the first row, the mean of the second's term is the truth.
    twice = np.average([estimate([first, row])[0] for row in rest], 0, weights[rest])
    shares = 1 / 20**2, 2**0.5 / 19**2
    np.testing.assert_allclose(twice, np.average([estimate([first])[0], once], 0, shares), atol=1e-5)


def test_a_fixed_budget_gives_narrow_intervals_that_cover_where_the_models_share_their_errors():
    experts, outcomes, truth = shared_errors()
    searches = [run(experts, outcomes, key=jax.random.key(seed), budget=40, estimate=True) for seed in range(40)]
    errors = np.array([search.accuracies - truth for search in searches])
    assert (abs(errors.mean(axis=0)) < 3.5 * errors.std(axis=0) / 40**0.5).all()
    assert sum(covers(search.intervals, truth) for search in searches) >= 36
    assert all(search.fixed_budget for search in searches)
    # Counting alone leaves a third.
    assert np.mean([np.ptp(search.intervals, axis=1) for search in searches]) < 0.3


@pytest.mark.parametrize("skipping", [False, True])
def test_intervals_hold_at_every_batch_whatever_is_skipped_or_brought(skipping):
    experts, outcomes, truth = shared_errors()
    flattering, held = np.flatnonzero(experts[0] == outcomes)[:8], []
    for seed in range(20):
        search = Search(experts, key=jax.random.key(seed), estimate=True, budget=35, confidence=0.7)
        search.tell(flattering, outcomes[flattering])
        held.append(True)
        while len(rows := search.ask(9)):
            search.tell(rows, np.where(skipping & (experts[0, rows] != outcomes[rows]), np.nan, outcomes[rows]))
            held[-1] &= covers(search.intervals, truth) and covers(search.behind_intervals, truth[search.best] - truth)
    assert np.mean(held) >= 0.7


@pytest.mark.parametrize("reference", [-1, 2])
def test_each_guess_gives_a_fair_bet_whose_extremes_are_known(reference):
    experts, outcomes = pools.pool("labels")
    search, rows = Search(experts, key=KEY, estimate=True), np.arange(ROWS)
    search.ask()
    weights, scores = search._estimator._drawn[0].weights, 1.0 * (experts == outcomes)
    scores = scores if reference < 0 else scores[reference] - scores
    moments = search._estimator._moments(search._now.weights, reference)
    terms = [estimates._terms(moments, weights, rows[[row]]) for row in rows]
    samples = np.array([each.guess[:, 0] + scores[:, row] * each.inverse for row, each in enumerate(terms)])
    np.testing.assert_allclose(np.average(samples, 0, weights), [scores.sum(axis=1)] * 3, atol=1e-3)
    assert (samples[:, 0] >= terms[0].least - 1e-3).all() and (samples[:, 2] <= terms[0].most + 1e-3).all()


def test_the_lower_end_fails_at_most_as_often_as_stated_and_closes_in():
    samples = 1.0 * (np.random.default_rng(0).random((400, 1000)) < 0.3)
    ends = estimates._lower_end(samples, 0 * samples, np.full_like(samples, 0.21), np.zeros(1000), np.ones(1000), 0.4)
    assert 0.1 < np.mean(ends > 0.3) < 0.2 + 3 * 0.013
    assert np.median(ends) > 0.26


def test_a_budget_that_is_set_after_looking_gives_no_narrow_intervals():
    experts, outcomes, _ = shared_errors()
    early = run(experts, outcomes, key=KEY, estimate=True, budget=45)
    assert early.fixed_budget
    assert not Search(experts, key=KEY, estimate=True, budget=42, answers=early.answers[:42]).fixed_budget
    assert not finish(Search(experts, key=KEY, estimate=True, budget=50, answers=early.answers), outcomes).fixed_budget


def test_brought_labels_alone_give_only_the_bounds_of_counting():
    experts, outcomes = pools.contest((40, 36, 30, 30))
    search = Search(experts, key=KEY, estimate=True, answers=[(row, outcomes[row], "") for row in range(50)])
    right = (experts == outcomes)[:, :50].sum(axis=1)
    assert np.isnan(search.accuracies).all()
    np.testing.assert_allclose(search.intervals * ROWS, np.c_[right, right + 10])


@pytest.mark.parametrize("settings", [{"budget": 30}, {"tolerance": 0.05}], ids=str)
def test_estimates_survive_resuming_any_order_and_a_late_label(settings):
    experts, outcomes, _ = shared_errors()
    search = Search(experts, key=KEY, estimate=True, **settings)
    rows = search.ask(7)
    search.tell(rows[:0:-1], outcomes[rows[:0:-1]])
    with_hole = search.intervals
    search.tell(rows[0], np.nan)
    assert search.intervals.tolist() == with_hole.tolist()
    finish(search, outcomes).tell(rows[0], outcomes[rows[0]])
    resumed = Search(experts, key=KEY, estimate=True, answers=search.answers, **settings)
    assert not resumed.restarted and state(resumed) == state(search)
    assert resumed.behind_intervals.tolist() == search.behind_intervals.tolist()
    assert search._wealth.turns <= search._wealth.disputed


def test_a_search_can_start_estimating_late_and_keeps_its_bets():
    experts, outcomes, truth = shared_errors()
    first = run(experts, outcomes, key=KEY, budget=10)
    later = Search(experts, key=KEY, budget=ROWS, estimate=True, answers=first.answers)
    assert later._wealth.against.tolist() == first._wealth.against.tolist()
    np.testing.assert_allclose(finish(later, outcomes).intervals, np.c_[truth, truth])


def test_the_plot_shows_each_interval():
    experts, outcomes, _ = shared_errors()
    search = run(experts, outcomes, key=KEY, estimate=True, budget=40)
    ax = jm.plot.selection(search, ax=Figure().subplots())
    models = [int(tick.get_text().split()[1]) for tick in ax.get_yticklabels()]
    drawn = {models[int(ends[0, 1])]: ends[:, 0] for bars in ax.collections for ends in bars.get_segments()}
    np.testing.assert_allclose([drawn[model] for model in range(MODELS)], 100 * search.intervals)
