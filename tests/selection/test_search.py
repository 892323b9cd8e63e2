import jax
import numpy as np
import pytest
from matplotlib.figure import Figure

import jaxminimax as jm
from jaxminimax.selection import Search, run
from jaxminimax.selection.pool import as_pool, as_scoring
from tests.selection import pools
from tests.selection.pools import CLASSES, KINDS, MODELS, ROWS, finish, state

KEY = jax.random.key(0)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.long
def test_an_outcome_that_was_not_asked_for_changes_nothing(kind):
    experts, outcomes = pools.pool(kind)
    search = run(experts, outcomes, key=KEY, budget=20)
    asked = np.isin(np.arange(ROWS), [answer.row for answer in search.answers])
    assert state(run(experts, np.where(asked, outcomes, (outcomes + 1) % CLASSES), key=KEY, budget=20)) == state(search)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(3))
def test_with_every_row_labelled_the_answer_is_exact(kind, seed):
    experts, outcomes = pools.pool(kind, seed)
    totals = pools.totals(experts, outcomes)
    search = run(experts, outcomes, key=KEY, budget=ROWS, tolerance=0.1, loss=pools.LOSSES[kind])
    assert search.certified
    assert totals[search.best] == totals.max()
    assert search.candidates.tolist() == (totals == totals.max()).tolist()
    np.testing.assert_allclose(search.behind, (totals.max() - totals) / ROWS, atol=1e-6)


def test_a_clear_winner_is_certified_early_and_a_tolerance_saves_labels():
    clear = run(*pools.contest((20, 55, 20, 25)), key=KEY)
    assert (clear.best, clear.certified, clear.labels_to_go, len(clear.ask())) == (1, True, 0, 0)
    assert clear.labels < 20
    close = pools.contest((40, 41, 20, 20))
    assert run(*close, key=KEY, tolerance=0.3).labels < 0.7 * run(*close, key=KEY).labels


def test_the_whole_budget_is_spent_with_brought_labels_and_without_skips():
    experts, outcomes = pools.contest((20, 59, 20, 25))
    search = Search(experts, key=KEY, budget=45)
    search.tell([0, 1, 2], outcomes[:3])
    search.tell(search.ask(4), [np.nan] * 4)
    finish(search, outcomes)
    assert (search.labels, search.skipped, len(search.answers), search.certified) == (45, 4, 49, True)


def test_unanimous_rows_are_never_asked_for():
    experts, outcomes = pools.pool("labels")
    asked = sorted(answer.row for answer in run(experts, outcomes, key=KEY, budget=1000).answers)
    assert asked == np.flatnonzero((experts != experts[0]).any(axis=0)).tolist()


def test_copies_of_the_best_stay_candidates_and_do_not_hold_up_the_certificate():
    experts, outcomes = pools.contest((20, 55, 20, 25))
    search = run(experts[[0, 1, 1, 3]], outcomes, key=KEY)
    assert (search.certified, search.candidates.tolist()) == (True, [False, True, True, False])
    assert search.labels < 20


@pytest.mark.parametrize("size", [1e-3, 1e-6, 1e-9])
def test_models_that_all_but_agree_are_still_told_apart_or_tied(size):
    experts, outcomes = pools.pool("chances")
    experts = (1 - size) * experts[:1] + size * experts
    search, totals = run(experts, outcomes, key=KEY, loss=jm.losses.Brier()), pools.totals(experts, outcomes)
    assert search.certified
    assert np.isfinite(search._wealth.against).all()
    assert totals[search.best] > totals.max() - 1e-5


def test_a_lone_model_is_certified_without_a_label():
    search = run([[0.2, 0.9]], [0, 1], key=KEY)
    assert (search.best, search.certified, search.labels) == (0, True, 0)


def test_skips_can_end_a_search_uncertified_until_they_are_labelled():
    experts, outcomes = pools.pool("labels")
    search = run(experts, np.full(ROWS, np.nan), key=KEY, batch=30)
    assert (search.certified, search.labels, search.labels_to_go) == (False, 0, None)
    search.tell(np.arange(ROWS), outcomes)
    assert (search.certified, search.skipped) == (True, 0)


def test_unanswered_rows_are_asked_for_again():
    experts, outcomes = pools.pool("labels")
    search = Search(experts, key=KEY)
    few, rows = search.ask(3), search.ask(6)
    assert few.tolist() == rows[:3].tolist() == search.ask(3).tolist()
    search.tell(rows[1], outcomes[rows[1]])
    assert search.ask(20).tolist() == search.pending.tolist() == np.delete(rows, 1).tolist()
    assert search.draw == search.answers[0].draw != ""


def test_a_batch_may_be_answered_in_any_order_and_looked_at_meanwhile():
    experts, outcomes = pools.pool("labels")
    whole, pieces = Search(experts, key=KEY), Search(experts, key=KEY)
    for _ in range(3):
        rows = whole.ask(6)
        whole.tell(rows, outcomes[rows])
        for row in pieces.ask(6)[::-1]:
            pieces.tell([row, row], outcomes[[row, row]])
            state(pieces)
    assert state(pieces)[:-1] == state(whole)[:-1]


@pytest.mark.parametrize("settings", [{}, {"budget": 30}, {"tolerance": 0.05}], ids=str)
def test_stopping_and_resuming_changes_nothing(settings):
    experts, outcomes = pools.contest((35, 30, 30, 20))
    told = np.where(np.arange(ROWS) % 11 == 0, np.nan, outcomes)
    search = Search(experts, key=KEY, **settings)
    search.tell([3], outcomes[[3]])
    rows = search.ask(7)
    brought = np.setdiff1d(np.arange(4, 20), rows)[:2]
    search.tell(brought, outcomes[brought])
    search.tell(rows[::-1], told[rows[::-1]])
    finish(search, told)
    for stop in (10, 12, 17, 23, len(search.answers)):
        resumed = Search(experts, key=KEY, answers=search.answers[:stop], **settings)
        assert not resumed.restarted
        assert state(finish(resumed, told)) == state(search)


def test_bets_survive_a_change_of_budget():
    experts, outcomes = pools.pool("labels")
    first = run(experts, outcomes, key=KEY, budget=20)
    resumed = Search(experts, key=KEY, answers=first.answers)
    assert not resumed.restarted
    assert resumed._wealth.against.tolist() == first._wealth.against.tolist()


@pytest.mark.parametrize("foreign", ["rows", "names", "last batch"])
def test_answers_from_other_draws_all_count_but_carry_no_bet(foreign):
    experts, outcomes = pools.contest((35, 30, 30, 20))
    stored = run(experts, outcomes, key=jax.random.key(1) if foreign == "rows" else KEY, budget=15, batch=5).answers
    if foreign == "names":
        stored = [answer._replace(draw="later/7") for answer in stored]
    if foreign == "last batch":
        row = min(set(range(ROWS)) - {answer.row for answer in stored})
        stored[-1] = stored[-1]._replace(row=row, label=outcomes[row])
    resumed, fresh = Search(experts, key=KEY, answers=stored), Search(experts, key=KEY)
    fresh.tell([answer.row for answer in stored], [answer.label for answer in stored])
    assert (resumed.restarted, resumed.labels) == (True, 15)
    assert state(finish(resumed, outcomes)) == state(finish(fresh, outcomes))
    # The stored list only grows, and the new bets are kept from then on.
    again = Search(experts, key=KEY, answers=stored + resumed.answers[15:])
    assert not again.restarted
    assert state(again) == state(resumed)


@pytest.mark.parametrize("settings", [{}, {"budget": 50}, {"tolerance": 0.05}], ids=str)
def test_no_batch_compiles_again(compilations, settings):
    experts, outcomes = pools.contest((31, 30, 30, 20))
    search = Search(experts, key=KEY, **settings)
    rows = search.ask(2)
    with compilations() as seen:
        for count in (1, 9, 4, 17):
            search.tell(rows, outcomes[rows])
            rows = search.ask(count)
    assert (seen, search.labels) == ([], 16)


@pytest.mark.parametrize("kind", KINDS)
def test_a_game_is_searched_as_its_table_is(kind):
    experts, outcomes = pools.contest((35, 30, 30, 20)) if kind == "labels" else pools.pool(kind)
    game = jm.Game(experts, jm.losses.ZeroOne(CLASSES + (kind == "labels")))
    assert state(run(game, outcomes, key=KEY, budget=15)) == state(run(experts, outcomes, key=KEY, budget=15))


@pytest.mark.parametrize(
    ("experts", "accuracy", "brier"),
    [
        ([[0.4, 0.5, np.nan], [1, 0.5 + 1e-12, 0]], [[1, 0.5, 0], [0, 1, 0]], [[0.16, 0.25, 1], [1, 0.25, 1]]),
        ([[0.4, 0.9, np.nan]], [[1, 1, 0]], [[0.16, 0.01, 1]]),
        ([[[0.4, 0.4, 0.2], [0.3, 0.4, 0.3], [np.nan] * 3]], [[0.5, 1, 0]], [[0.56, 0.54, 2]]),
    ],
)
def test_a_model_answers_with_its_likeliest_class_ties_are_shared_and_a_gap_is_wrong(experts, accuracy, brier):
    rows, labels = np.arange(3), np.array([0, 1, 1])
    assert as_pool(experts).scores_on(rows, labels).tolist() == accuracy
    game = jm.Game(experts, jm.losses.Brier())
    np.testing.assert_allclose(1 - as_pool(game, as_scoring(game, None)).scores_on(rows, labels), brier, atol=1e-6)


def test_the_most_accurate_model_need_not_have_the_best_chances():
    outcomes = np.arange(ROWS) % 2
    right = np.arange(ROWS) < np.array([[55], [50], [20], [20]])
    chances = np.where(right == outcomes, 0.5, -0.5) * np.array([[0.1], [0.8], [1], [1]]) + 0.5
    assert [run(chances, outcomes, key=KEY, loss=loss).best for loss in (None, jm.losses.Brier())] == [0, 1]


def test_a_class_that_no_model_predicts_makes_them_all_wrong():
    experts, outcomes = pools.pool("labels")
    search = Search(np.where(experts < 0, -1, 1000 * experts), key=KEY, estimate=True)
    search.tell(np.arange(ROWS), np.where(outcomes == 1, 7777, 1000 * outcomes))
    np.testing.assert_allclose(search.accuracies, ((experts == outcomes) & (outcomes != 1)).mean(axis=1))


def test_the_plot_ends_each_line_where_its_model_was_ruled_out():
    search = run(*pools.contest((5, 50, 40, 25)), key=KEY, batch=3)
    figure = Figure(dpi=40, layout="constrained")
    ax = jm.plot.selection(search, ["$a$", "b", "c", "d"], ax=figure.subplots())
    figure.draw_without_rendering()
    lines = {line.get_label(): line.get_xydata() for line in ax.lines}
    assert lines["b (certified)"].tolist() == [[past.labels, 100 * past.behind[1]] for past in search.history]
    out = next(past for past in search.history if not past.candidates[0])
    assert lines[r"\$a\$"][-1] == pytest.approx([out.labels, 100 * out.behind[0]])
    assert all((line[:, 1] >= 0).all() for line in lines.values())
    with pytest.raises(ValueError, match=f"names has 1 entries but there are {MODELS} models"):
        jm.plot.selection(search, ["a"], ax=ax)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"experts": [0, 1]}, r"experts has shape \(2,\)"),
        ({"experts": np.zeros((2, 0))}, r"experts has shape \(2, 0\)"),
        ({"experts": [[[0.5, np.nan]]]}, r"experts\[0, 0, 1\] is NaN"),
        ({"loss": jm.losses.Log()}, "Brier"),
        ({"estimate": "yes"}, "estimate is 'yes'"),
        ({"experts": [[0.0, 2.0]]}, r"experts\[0, 1\] is 2: .*labels as integers"),
        ({"experts": [[0, -2]]}, r"experts\[0, 1\] is -2"),
        ({"experts": [[[0.5, 0.2]]]}, r"the sum of experts\[0, 0\] is 0.7"),
        ({"experts": np.broadcast_to(0, (5000, 2))}, "5,000 models"),
        ({"experts": np.broadcast_to(0.0, (100, 50_000, 1000))}, "labels in place of chances"),
        ({"experts": jm.Game([[1.0, 2.0]], jm.losses.Square())}, "ranks models by accuracy"),
        ({"key": None}, "key is missing"),
        ({"budget": -1}, "budget is -1"),
        ({"confidence": 95}, "confidence is 95"),
        ({"tolerance": 1}, "tolerance is 1"),
        ({"answers": [3]}, "answers is not a list"),
        ({"answers": [(9, 0, "")]}, r"rows\[0\] is 9"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        Search(**{"experts": [[0, 1], [1, 1]], "key": KEY} | settings)


@pytest.mark.parametrize(
    ("rows", "labels", "message"),
    [
        ([1, 2], [0], "one label for each row"),
        ([1, -1], [0, 0], r"rows\[1\] is -1"),
        ([1, 1.5], [0, 0], r"rows\[1\] is 1.5"),
        ([True, False], [0, 0], "rows is a mask"),
        ([1, 2], [0, 2], r"labels\[1\] is 2: give a class from 0 to 1"),
        ([1, 2], [0, 0.5], r"labels\[1\] is 0.5"),
        ([1, 0], [0, 0], "row 0 has the label 1"),
        ([1, 1], [0, 1], "row 1 has the label 0"),
    ],
)
def test_bad_answers_are_refused_before_any_is_taken(rows, labels, message):
    search = Search([[0, 1, 0], [1, 1, 1]], key=KEY, answers=[(0, 1, "")])
    with pytest.raises(ValueError, match=message):
        search.tell(rows, labels)
    assert search.answers == [(0, 1, "")]


def test_a_backtest_refuses_outcomes_that_do_not_fit():
    with pytest.raises(ValueError, match="transposed"):
        run([[0, 1, 0], [1, 1, 1]], [0, 1], key=KEY)
    with pytest.raises(ValueError, match=r"outcomes\[2\] is -1"):
        run([[0, 1, 0], [1, 1, 1]], [0, 1, -1], key=KEY)
