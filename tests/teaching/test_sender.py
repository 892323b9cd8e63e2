import _thread
import signal
import subprocess
import sys
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxminimax.teaching import classes, program, receive, teach
from tests.teaching import oracles
from tests.teaching.oracles import random_class

METHODS = ["greedy", "active", "optimal"]


def named(settings):
    return "-".join(settings) or "plain"


def setting_up(seed, settings, rows=7, points=4):
    table, target = random_class(seed, rows, points), seed % rows
    if "outcomes" in settings:
        settings = {**settings, "outcomes": random_class(seed + 100, 1, points)[0]}
    good = oracles.acceptable(table, target, settings.get("tolerance", 0), settings.get("outcomes"))
    return table, target, good, settings


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"slack": 2},
        {"flips": 1},
        {"flips": 2, "slack": 1},
        {"tolerance": 0.3},
        {"outcomes": True},
        {"tolerance": 0.2, "outcomes": True, "flips": 1, "slack": 1},
    ],
    ids=named,
)
def test_every_lesson_works_under_every_choice_of_flips(method, settings):
    for seed in range(5):
        table, target, good, options = setting_up(seed, settings, rows=12, points=6)
        lesson = teach(table, target, method=method, **options)
        slack, flips = settings.get("slack", 0), settings.get("flips", 0)
        assert oracles.survives_every_flip(table, good, lesson.points, lesson.labels, slack, flips)
        assert (lesson.acceptable == good).all()
        assert (lesson.labels == table[lesson.source, lesson.points]).all()
        assert (lesson.lies == (lesson.labels != table[target, lesson.points])).all()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("settings", [{}, {"slack": 1}, {"tolerance": 0.34}], ids=named)
def test_noisy_lessons_fail_no_more_often_than_stated(method, settings):
    for seed in range(3):
        table, target, good, _ = setting_up(seed, settings, rows=4, points=3)
        lesson = teach(table, target, method=method, noise=0.1, failure=0.15, **settings)
        rate = oracles.exact_failure(table, good, lesson.points, lesson.labels, 0.1, settings.get("slack", 0))
        assert rate - 1e-12 <= lesson.failure_bound <= 0.15


def assert_shortest(table, target, options, shortest):
    exact = teach(table, target, method="optimal", **options)
    assert len(exact) == exact.lower_bound == shortest and exact.optimal
    assert exact.acceptable[receive(table, exact.points, exact.labels, slack=options.get("slack", 0))].all()
    assert exact.failure_bound <= options.get("failure", 0.05) + 1e-12
    for method in "greedy", "active":
        lesson = teach(table, target, method=method, **options)
        assert lesson.lower_bound <= shortest <= len(lesson)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"slack": 1},
        {"flips": 1},
        {"tolerance": 0.25},
        {"tolerance": 0.25, "slack": 1},
        {"tolerance": 0.0, "outcomes": True},
    ],
    ids=named,
)
def test_optimal_matches_a_search_over_all_lessons(settings):
    for seed in range(10):
        table, target, good, options = setting_up(seed, settings, rows=6)
        shortest = oracles.shortest_by_receiver(table, good, settings.get("slack", 0), settings.get("flips", 0))
        assert_shortest(table, target, options, shortest)


@pytest.mark.parametrize(
    "settings",
    [
        {"noise": 0.1, "failure": 0.1},
        {"noise": 0.3, "failure": 0.45},
        {"noise": 0.05, "failure": 0.1, "slack": 1},
        {"noise": 0.05, "failure": 0.2, "flips": 1},
        {"noise": 0.15, "failure": 0.1, "tolerance": 0.25},
        {"noise": 0.02, "failure": 0.1, "tolerance": 0.25, "outcomes": True, "flips": 1, "slack": 1},
        {"tolerance": 0.25, "flips": 1},
    ],
    ids=named,
)
def test_optimal_matches_a_search_over_the_same_count(settings):
    for seed in range(6):
        table, target, good, options = setting_up(seed, settings)
        margin = settings.get("slack", 0) + 2 * settings.get("flips", 0)
        chances = {name: settings[name] for name in ("noise", "failure") if name in settings}
        assert_shortest(table, target, options, oracles.shortest_by_count(table, good, margin, **chances))


@pytest.mark.parametrize(
    ("settings", "shape"),
    [({}, (60, 14)), ({"slack": 1}, (16, 12)), ({"tolerance": 0.25}, (60, 14)), ({"noise": 0.02}, (16, 7))],
)
@pytest.mark.long
def test_optimal_is_shortest_where_greedy_is_not(settings, shape):
    beaten = 0
    for seed in range(12):
        table, target, good, _ = setting_up(seed, settings, *shape)
        shortest = oracles.shortest_by_count(table, good, settings.get("slack", 0), settings.get("noise", 0), 0.05)
        assert_shortest(table, target, settings, shortest)
        beaten += len(teach(table, target, **settings)) > shortest
    assert beaten


@pytest.mark.parametrize("method", METHODS)
def test_repeated_rows_are_one_hypothesis(method):
    table = np.unique(random_class(1, 8, 5), axis=0)
    repeated = np.vstack([table, table[[0, 0, 3, 3, 3, 3, 5]]])
    for options in {}, {"flips": 1}, {"noise": 0.1}:
        once, again = (teach(rows, 0, method=method, **options) for rows in (table, repeated))
        assert once.points.tolist() == again.points.tolist()
        assert once.failure_bound == again.failure_bound
        assert np.flatnonzero(receive(repeated, again.points, again.labels)).tolist() == [
            0,
            len(table),
            len(table) + 1,
        ]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("table", [[[0, 1]], [[1, 0, 1]] * 3])
def test_a_class_of_one_needs_no_examples(method, table):
    lesson = teach(table, 0, method=method, flips=1, noise=0.2, tolerance=0.1)
    assert len(lesson) == lesson.lower_bound == lesson.failure_bound == 0
    assert receive(table, lesson.points, lesson.labels).all()


@pytest.mark.parametrize("method", METHODS)
def test_a_lie_makes_the_lesson_shorter(method):
    # Row 1 is within the tolerance. One of its labels beats both rivals, which no true label does.
    table = np.array([[0, 0, 0, 0, 0], [1, 0, 0, 0, 0], [0, 1, 1, 0, 0], [0, 0, 0, 1, 1]])
    honest = teach(table, 0, method=method, tolerance=0.2, lie=False)
    lying = teach(table, 0, method=method, tolerance=0.2)
    assert (len(honest), honest.lies.any()) == (2, False)
    assert (lying.points.tolist(), lying.labels.tolist(), lying.source) == ([0], [1], 1)
    assert receive(table, lying.points, lying.labels).tolist() == [False, True, False, False]
    assert "labels of row 1" in repr(lying)


@pytest.mark.parametrize("method", METHODS)
def test_the_worst_case_needs_an_example_for_each_rival(method):
    table = classes.singletons(12, empty=True)
    lesson = teach(table, 12, method=method)
    assert len(lesson) == lesson.lower_bound == len(table) - 1


def test_a_loss_exactly_at_the_tolerance_is_acceptable():
    for tolerance in 0.7, np.float32(0.7):
        assert teach(classes.thresholds(10), 0, tolerance=tolerance).acceptable.sum() == 8


def test_a_risk_exactly_at_the_budget_passes_and_one_just_above_does_not():
    assert len(teach([[0], [1]], 0, method="optimal", noise=0.1, failure=0.1)) == 1
    # Two covers are worse than one, so the next that works is three.
    assert len(teach([[0], [1]], 0, method="optimal", noise=0.1, failure=0.0999999)) == 3


def test_the_solvers_tolerance_never_overspends_the_failure_budget():
    table, failure = classes.singletons(3, empty=True), 0.3 * (1 - 1e-9)
    with pytest.warns(RuntimeWarning, match="not proven optimal"):
        lesson = teach(table, 3, method="optimal", noise=0.1, failure=failure)
    assert lesson.failure_bound <= failure and lesson.lower_bound <= len(lesson) == 5


def test_heavy_noise_is_met_whatever_the_parity_of_the_counts():
    for seed in range(4):
        lesson = teach(random_class(seed, 9, 5), 0, noise=0.42, failure=0.3)
        assert 0.2 < lesson.failure_bound <= 0.3 and len(lesson) / 4 < lesson.lower_bound <= len(lesson)


@pytest.mark.parametrize("time_limit", [0, 0.2])
def test_a_search_that_runs_out_of_time_says_so(time_limit):
    table = random_class(0, 256, 256)
    with pytest.warns(RuntimeWarning, match="not proven optimal"):
        lesson = teach(table, 0, method="optimal", flips=1, time_limit=time_limit)
    assert not lesson.optimal and "not proven optimal" in repr(lesson)
    assert 0 < lesson.lower_bound < len(lesson) <= len(teach(table, 0, flips=1))
    assert oracles.survives_every_flip(table, np.arange(256) == 0, lesson.points, lesson.labels, flips=1)


@pytest.mark.long
def test_a_huge_integer_program_is_refused():
    with pytest.raises(ValueError, match=r"above the limit.*greedy method"):
        teach(random_class(0, 256, 256), 0, method="optimal", noise=0.475)


def test_all_kinds_of_array_give_one_lesson():
    table = random_class(3)
    kinds = [table.tolist(), table.astype(float), table.astype(bool), jnp.asarray(table, jnp.float32)]
    expected = teach(table, 2).points.tolist()
    assert [teach(kind, np.int64(2)).points.tolist() for kind in kinds] == [expected] * 4


def test_small_classes_share_one_compilation(compilations):
    teach(random_class(0), 0)
    with compilations() as seen:
        for size in range(2, 10):
            teach(random_class(size, size, size + 1), 1, slack=size, method=METHODS[size % 3])
    assert not seen


def test_a_lesson_prints_compactly_and_converts():
    lesson = teach(classes.thresholds(8), 3)
    assert repr(lesson) == "Lesson(2 examples for target 3, greedy, optimal: points=[3, 2], labels=[1, 0])"
    expected = {"point": [3, 2], "label": [1, 0], "lie": [False, False], "covers": [5, 3]}
    assert lesson.to_frame().to_dict("list") == expected
    assert repr(jax.tree.map(lambda leaf: leaf, lesson)) == repr(lesson)
    assert len(repr(teach(classes.thresholds(8), 3, slack=500))) < 200


@pytest.mark.long
def test_teaching_loads_no_pandas_and_no_other_part_of_the_package():
    script = "import sys, jaxminimax as jm; jm.teaching; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    parts = {name.split(".")[1] for name in loaded.split() if name.startswith("jaxminimax.")}
    assert parts == {"teaching", "_checks"} and "pandas" not in loaded.split()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hypotheses": [[0, 1], [0.5, 1]]}, r"hypotheses\[1, 0\] is 0.5"),
        ({"hypotheses": jnp.array([[0, 1], [1, jnp.nan]])}, r"hypotheses\[1, 1\] is NaN"),
        ({"hypotheses": jnp.array([[1, -1]])}, "±1"),
        ({"hypotheses": [0, 1]}, r"hypotheses has shape \(2,\)"),
        ({"hypotheses": np.zeros((0, 3))}, "at least one of each"),
        ({"target": 3}, "target is 3 but hypotheses has 3 rows"),
        ({"target": -1}, "target is -1"),
        ({"target": [0, 1]}, "index of one row"),
        ({"method": "best"}, "method is 'best'"),
        ({"slack": -1}, "slack is -1"),
        ({"flips": 0.5}, "flips is 0.5"),
        ({"flips": 10**12}, "above the limit"),
        ({"noise": 0.5}, "no number of examples helps"),
        ({"noise": 0.49999}, "which is the limit"),
        ({"noise": 0.1, "failure": 0}, "may flip every label"),
        ({"noise": 0.1, "failure": 1}, "failure is 1"),
        ({"tolerance": -0.1}, "tolerance is -0.1"),
        ({"outcomes": [0, 1, 1]}, "transposed"),
        ({"outcomes": [0, 2]}, r"outcomes\[1\] is 2"),
        ({"time_limit": -1}, "time_limit is -1"),
    ],
)
def test_an_impossible_request_says_why(options, message):
    with pytest.raises(ValueError, match=message):
        teach(**{"hypotheses": classes.thresholds(2), "target": 0, **options})


def test_teach_under_vmap_names_the_cores():
    with pytest.raises(ValueError, match="greedy_cover"):
        jax.vmap(lambda target: teach([[0], [1]], target))(jnp.arange(2))


def test_ctrl_c_does_not_wait_for_the_solver(monkeypatch, request):
    # A shell starts a background job with Ctrl-C ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    released, finished = threading.Event(), threading.Event()

    def deaf_solver(*arguments, **keywords):
        _thread.interrupt_main()
        released.wait(30)
        finished.set()

    monkeypatch.setattr("scipy.optimize.milp", deaf_solver)
    with pytest.raises(KeyboardInterrupt):
        program.shorter_cover(np.eye(3, dtype=bool), 1, None, 4, np.inf)
    assert not finished.is_set()
    released.set()
