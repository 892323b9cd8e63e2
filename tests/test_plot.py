import io
import itertools
import subprocess
import sys
import warnings
from xml.etree import ElementTree

import jax
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import jaxminimax as jm
from jaxminimax.studies.folder import AXES
from jaxminimax.values.profile import ProfileErrors

RANDOM = np.random.default_rng(0)
EXPERTS, OUTCOMES = RANDOM.random((3, 9)), RANDOM.integers(2, size=9).astype(float)
QUERIED = np.arange(9) % 3 == 1


@pytest.fixture
def ax():
    figure = Figure(figsize=(8, 4), dpi=40, layout="constrained")
    yield figure.subplots()
    figure.draw_without_rendering()


def record_of(predictions, queried):
    return jm.Record(predictions, queried, *[None] * 5)


def lines(ax):
    return {line.get_label(): line.get_xydata() for line in ax.lines}


def study_table(**axes):
    """Rows as a study gives them, in which regret is √rounds and each game buys 10 / cost labels."""
    defaults = dict(zip(AXES, (["t"], [4], [100], ["f"], ["a"], [1.0]), strict=True))
    table = pd.MultiIndex.from_product((defaults | axes).values(), names=AXES).to_frame(index=False)
    means = {"regret": np.sqrt(table["rounds"]), "labels": 10 / table["cost"], "total": np.sqrt(table["rounds"]) + 10}
    for name, mean in means.items():
        table[[f"{name}_{part}" for part in ("mean", "stderr", "q05", "q95")]] = np.c_[
            mean, np.full(len(mean), 0.5), mean - 3, mean + 4
        ]
    return table.assign(bound=np.where(table["forecaster"] == "f", 500, np.nan))


@pytest.mark.parametrize("hidden", [False, True])
def test_a_game_shows_the_regret_of_every_prefix_its_costs_its_bound_and_its_queries(ax, hidden):
    predictions, seen = EXPERTS.mean(axis=0), QUERIED | (not hidden)
    record, outcomes = record_of(predictions, QUERIED), np.where(seen, OUTCOMES, np.nan)
    assert jm.plot.game(record, EXPERTS, outcomes, bound=jm.Estimate(2.0, 0.1), cost=0.5, ax=ax) is ax
    # Each expert has its own worst case, and a hidden outcome is whichever is worse against it.
    excess = [np.abs(predictions - y) - np.abs(EXPERTS - y) for y in (OUTCOMES, 1 - OUTCOMES)]
    expected = np.append(0, np.where(seen, excess[0], np.maximum(*excess)).cumsum(axis=1).max(axis=0))
    drawn, name = lines(ax), "certified regret" if hidden else "regret"
    np.testing.assert_allclose(drawn[name], np.c_[np.arange(10), expected], atol=1e-6)
    assert expected[-1] == pytest.approx(float(jm.certified_regret(EXPERTS, predictions, outcomes, seen)), abs=1e-5)
    assert drawn[f"{name} + label costs"][-1, 1] == pytest.approx(expected[-1] + 1.5)
    assert drawn["bound, 2"].tolist() == [[0, 2], [9, 2]]
    assert set(ax.lines[3].get_xdata()) == {2, 5, 8}


@pytest.mark.parametrize("loss", [jm.losses.Square(), jm.losses.ZeroOne(3)])
def test_a_game_of_any_loss_shows_its_own_regret(ax, loss):
    random = np.random.default_rng(1)
    experts, outcomes = random.integers(3, size=(4, 600)), random.integers(3, size=600)
    predictions = random.dirichlet(np.ones(3), 600) if loss.has_classes else 2 * random.random(600)
    jm.plot.game(record_of(predictions, np.ones(600, bool)), jm.Game(experts, loss), outcomes, ax=ax)
    ours = 1 - predictions[np.arange(600), outcomes] if loss.has_classes else (predictions - outcomes) ** 2
    theirs = experts != outcomes if loss.has_classes else (experts - outcomes) ** 2
    np.testing.assert_allclose(lines(ax)["regret"][1:, 1], (ours - theirs).cumsum(axis=1).max(axis=0), atol=1e-3)


def test_a_million_rounds_are_thinned_without_losing_a_spike(ax):
    experts, predictions = np.zeros((1, 10**6)), np.zeros(10**6)
    predictions[262_143], experts[0, 262_144], predictions[-1] = 1, 1, 0.25
    jm.plot.game(record_of(predictions, np.arange(10**6) < 5000), experts, np.zeros(10**6), ax=ax)
    drawn = lines(ax)["regret"]
    assert len(drawn) <= 4002
    assert drawn[drawn[:, 1] > 0].tolist() == [[262_144, 1], [10**6, 0.25]]
    assert "5,000 of 1,000,000\n(tallest bar: 50%)" in ax.get_legend().get_texts()[-1].get_text()


def test_games_on_the_same_axes_differ_without_colour_and_keep_odd_names(ax):
    for label in "_first", "$^$":
        jm.plot.game(record_of(EXPERTS[0], QUERIED), EXPERTS, OUTCOMES, label=label, queries=False, ax=ax)
    assert len({line.get_linestyle() for line in ax.lines}) == len(ax.get_legend().get_texts()) == 2


def test_a_profile_is_averaged_over_windows_with_a_band_of_two_errors(ax):
    ramp = np.arange(5.0)
    jm.plot.profile(jm.Profile(*[ramp] * 4, ProfileErrors(*[ramp * 0 + 0.25] * 4)), "value", window=2, ax=ax)
    assert lines(ax)["value"].tolist() == [[0.5, 0.5], [2.5, 2.5], [4, 4]]
    assert set(ax.collections[0].get_paths()[0].vertices[:, 1]) == {0, 1, 2, 3, 3.5, 4.5}


@pytest.mark.parametrize(("band", "low", "high"), [("stderr", 19, 111), ("quantiles", 17, 114)])
def test_a_study_has_a_line_for_each_forecaster_and_only_the_bounds_that_exist(ax, band, low, high):
    jm.plot.study(study_table(rounds=[10_000, 100], forecaster=["f", "g"]), band=band, ax=ax)
    assert list(lines(ax)) == ["f", "f: bound", "g"]
    assert lines(ax)["g"].tolist() == [[100, 20], [10_000, 110]]
    heights = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert (heights.min(), heights.max(), ax.get_xscale()) == (low, high, "log")


def overlap(texts):
    boxes = [text.get_window_extent() for text in texts if text.get_text()]
    return any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))


def test_panels_fit_a_paper_with_one_legend_one_colour_for_each_forecaster_and_clear_ticks():
    table = study_table(rounds=[2**power for power in range(13, 21)], forecaster=["f", "g"], adversary=["a", "b", "c"])
    panels = jm.plot.study(table.query("forecaster == 'g' or adversary != 'b'"), panels="adversary", lw=3)
    figure = panels[0].figure
    figure.draw_without_rendering()
    pyplot.close(figure)
    (legend,) = figure.legends
    assert figure.get_figwidth() == 5.5
    assert [text.get_text() for text in legend.get_texts()] == ["f", "g", "bound on the mean"]
    assert not any(panel.get_legend() or overlap(panel.get_xticklabels()) for panel in panels)
    assert all(len(panel.get_xticklabels()) > 1 for panel in panels)
    looks = {(line.get_color(), line.get_lw()) for panel in panels for line in panel.lines if line.get_label() == "g"}
    assert looks == {("#D55E00", 3)}


def test_calls_on_ones_own_panels_share_their_colours_and_their_legend():
    figure, table = Figure(layout="constrained"), study_table(rounds=[10, 100], forecaster=["f", "g"])
    left, right = figure.subplots(1, 2)
    jm.plot.study(table, "regret", ax=left, colors={"g": "red"})
    jm.plot.study(table.query("forecaster == 'g'"), "regret", ax=right)
    assert [line.get_color() for line in (*left.lines, *right.lines)] == ["#0072B2", "red", "red"]
    assert [len(legend.get_texts()) for legend in figure.legends] == [2]


@pytest.mark.parametrize(
    ("costs", "label"), [([0.0], "regret"), ([0.25], "regret + 0.25 × labels"), ([1, 2], "regret + cost × labels")]
)
def test_a_swept_setting_is_an_axis_and_the_total_is_named_for_its_costs(ax, costs, label):
    table = study_table(cost=costs)
    table = pd.concat([table, table]).sort_index()
    table.insert(6, "budget", [4, 64] * len(costs))
    jm.plot.study(table, ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel().splitlines()[0]) == ("budget", label)
    assert ax.lines[0].get_xdata().tolist() == [4, 64]


def test_a_study_without_a_numeric_axis_is_a_dot_for_each_row(ax):
    jm.plot.study(study_table(forecaster=["f", "g"], adversary=["a", "b"]), "regret", ax=ax)
    assert [tick.get_text() for tick in ax.get_yticklabels()] == ["f, a", "f, b", "g, a", "g, b"]
    assert list(lines(ax)) == ["mean"]


def test_regret_against_labels_takes_studies_sweeps_lists_and_single_results(ax):
    swept = jm.Simulation(np.array([[1.0, 3], [5, 7]]), np.array([[8, 10], [2, 4]]))
    rows = [jm.Simulation(swept.regret[i], swept.labels[i]) for i in range(2)]
    records = jm.Record(*[None] * 4, np.array([2.0, 6]), None, np.array([9, 3]))
    jm.plot.labels({"swept": swept, "listed": rows, "records": records, "one": rows[0]}, ax=ax)
    drawn = lines(jm.plot.labels(study_table(cost=[1, 2]), ax=ax))
    assert [drawn[name].tolist() for name in ("swept", "listed", "records")] == [[[3, 6], [9, 2]]] * 3
    assert (drawn["one"].tolist(), drawn["f"].tolist()) == ([[9, 2]], [[5, 10], [10, 10]])


def lesson_of(points, labels, count, target):
    points, labels, only = np.array(points, int), np.array(labels, int), np.arange(count) == target
    return jm.teaching.Lesson(points, labels, points < 0, points * 0, only, target, target, 0, 0.0, "greedy")


def test_a_lesson_crosses_each_rival_where_an_example_contradicts_it(ax):
    jm.plot.lesson(lesson_of([2, 2, 1], [1, 1, 0], 5, 2), jm.teaching.classes.thresholds(4), ax=ax)
    assert lines(ax)["rival contradicted"].tolist() == [[1, 0], [1, 1], [2, 3], [2, 4]]
    assert lines(ax)["example sent"].tolist() == [[1, 2], [2, 2]]


def test_of_a_large_pool_only_the_lessons_points_are_drawn_in_order(ax):
    jm.plot.lesson(lesson_of([30, 29], [1, 0], 101, 30), jm.teaching.classes.thresholds(100), ax=ax)
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["30", "29"]
    assert ax.images[0].get_array()[[29, 30, 31]].tolist() == [[1, 2], [1, 0], [2, 0]]


def test_a_lesson_with_three_classes_shades_the_answers_that_are_not_the_targets(ax):
    jm.plot.lesson(lesson_of([1], [2], 3, 0), [[1, 2], [1, 1], [0, -1]], ax=ax)
    assert ax.images[0].get_array().tolist() == [[0, 0], [0, 1], [1, 1]]
    assert lines(ax)["rival contradicted"].tolist() == [[1, 1], [1, 2]]


def test_an_empty_lesson_is_drawn_too(ax):
    assert jm.plot.lesson(lesson_of([], [], 1, 0), [[0, 1]], ax=ax).images[0].get_array().tolist() == [[0, 1]]


RECORD = record_of(EXPERTS[0], QUERIED)
CODES = "a\x1b]0;x\x07\x9b\r\t\u202e\uffff\ud800"
NAMES = [CODES[:-1], "b"]  # a data frame cannot hold half a surrogate pair


@pytest.mark.parametrize(
    "draw",
    [
        lambda: jm.plot.game(RECORD, EXPERTS, OUTCOMES, label=CODES, cost=1),
        lambda: jm.plot.profile(jm.Profile(*[OUTCOMES] * 4, ProfileErrors(*[OUTCOMES] * 4)), label=CODES),
        lambda: jm.plot.weights(np.eye(2), [CODES, "b"]),
        lambda: jm.plot.selection(jm.selection.Search(np.eye(2, dtype=int), key=jax.random.key(0)), NAMES),
        lambda: jm.plot.labels({CODES: jm.Simulation(np.ones(2), np.ones(2))}),
        lambda: jm.plot.labels(study_table(forecaster=NAMES)),
        lambda: jm.plot.study(study_table(table=NAMES).assign(baseline=NAMES[0])),
        lambda: jm.plot.study(study_table(rounds=[9, 99], forecaster=NAMES, adversary=NAMES), panels="adversary")[0],
    ],
)
def test_control_codes_in_a_name_reach_neither_an_svg_nor_a_warning(draw):
    figure, file = draw().figure, io.StringIO()
    pyplot.close(figure)
    with warnings.catch_warnings(action="error"):
        figure.savefig(file, format="svg")
    assert r"a\x1b" in file.getvalue() and not set(CODES[5:] + "\x1b") & set(file.getvalue()) - {"x"}
    ElementTree.fromstring(file.getvalue())


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: jm.plot.game(EXPERTS, RECORD, OUTCOMES), "not the Record"),
        (lambda: jm.plot.game(RECORD, EXPERTS.T, OUTCOMES), "transposed"),
        (lambda: jm.plot.game(RECORD, EXPERTS, OUTCOMES * np.nan), r"outcomes\[1\] is NaN"),
        (lambda: jm.plot.game(RECORD, EXPERTS, OUTCOMES, bound=[1, 2]), "one finite number"),
        (lambda: jm.plot.game(RECORD, EXPERTS, OUTCOMES, ax=Figure()), "ax is a Figure"),
        (lambda: jm.plot.profile(RECORD), "not the Profile"),
        (lambda: jm.plot.study(study_table(), "loss"), "measure is 'loss'"),
        (lambda: jm.plot.study(study_table(), colour="red"), "colour is no style"),
        (lambda: jm.plot.study(study_table(), panels="budget"), "panels is 'budget'"),
        (lambda: jm.plot.study(study_table()[:0]), "no finished game"),
        (lambda: jm.plot.labels({"a": 1}), "Records or Simulations"),
        (lambda: jm.plot.lesson(lesson_of([0], [1], 1, 0), [[0, 1]]), "not the lesson's class"),
    ],
)
def test_bad_input_is_refused(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()


def test_without_matplotlib_the_error_names_the_extra():
    script = "import sys; sys.modules['matplotlib'] = None; import jaxminimax as jm; jm.plot.game"
    error = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr.splitlines()[-1]
    assert error.startswith("ImportError") and ".[plot]" in error
