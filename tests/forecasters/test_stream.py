"""A stream's bound holds at every moment, and its forecasts depend only on what came before."""

import json
import pickle
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxminimax as jm
from jaxminimax import losses
from jaxminimax.forecasters.stream import streamed
from jaxminimax.kernels.small import as_one_kernel
from tests import games, slow

N, T, DELAY = 3, 240, 2
random = np.random.default_rng(0)
CHANCES = np.stack([np.full(T, 0.02), np.full(T, 0.98), np.where(random.random(T) < 0.3, np.nan, random.random(T))])
BITS = np.float64(random.random(T) < 0.7)
SAVED = Path(__file__).parents[1] / "pinned" / "streams"
NEXT = json.loads((SAVED / "next.json").read_text())
FLIPS = np.float64(np.arange(T) // (DELAY + 1) % 2)


class Contrary(jm.Adviser):
    """Far out on the side of the last outcome's opposite."""

    def start(self, game):
        return np.float32(0)

    def predict(self, state, row):
        return jm.advisers.Advice(1000 * (1 - 2 * state), weights=np.full(N, 1 / N))

    def learn(self, state, row, label):
        return jax.numpy.clip(label.outcome, 0, 1)


def regrets_and_bounds(stream, game, choose):
    """Both after each outcome, which `choose(round, forecast)` picks as late as the delay allows."""
    forecasts, outcomes, bounds = [], [], []
    for index, row in enumerate(np.asarray(game.experts).swapaxes(0, 1)):
        forecasts.append(stream.predict(row))
        if (due := index - game.delay) >= 0:
            outcomes.append(choose(due, forecasts[due]))
            stream.learn(outcomes[-1])
            bounds.append(stream.bound)
    columns, forecasts = game.table.swapaxes(0, 1)[: len(outcomes)], np.float32(forecasts)[: len(outcomes)]
    each = jax.jit(jax.vmap(game.loss.regrets))(forecasts, columns, np.float32(outcomes))
    return np.cumsum(np.float64(each), axis=0).max(axis=1), np.array(bounds)


@pytest.mark.parametrize(
    ("loss", "table", "delay", "choose"),
    [
        (None, CHANCES, DELAY, lambda t, p: FLIPS[t]),
        (None, CHANCES, DELAY, lambda t, p: int(p < 0.5)),
        (losses.Square(), CHANCES, 0, lambda t, p: 1.05**t * (1 if p < 0.5 else -1)),
        (losses.Square(0, 1), CHANCES, 0, lambda t, p: (1 + t % 7) * (1 if p < 0.5 else -1)),
        (losses.Log(), np.stack([1 - CHANCES, CHANCES], axis=2), 0, lambda t, p: p.argmin()),
    ],
    ids=["flips", "late and contrary", "unbounded", "outside the range", "log"],
)
@pytest.mark.long
def test_the_bound_holds_at_every_moment(loss, table, delay, choose):
    regrets, bounds = regrets_and_bounds(jm.Stream(N, loss, delay=delay), jm.Game(table, loss, delay), choose)
    assert (regrets <= bounds).all()
    assert (regrets / bounds).max() > 0.03


@pytest.mark.parametrize("choose", [lambda t, p: 1e4 * (t > 0), lambda t, p: 1e3 ** (t == 99)], ids=["always", "once"])
def test_the_bound_holds_for_the_worst_adviser_and_outcomes_far_beyond_the_experts(choose):
    stream = jm.Stream(N, losses.Square(), advice=Contrary())
    regrets, bounds = regrets_and_bounds(stream, jm.Game(CHANCES, losses.Square()), choose)
    assert (regrets <= bounds).all()
    assert (regrets / bounds).max() > 0.03


def test_the_bound_is_a_quarter_more_than_adahedges_on_the_rows_so_far():
    expected = 1.25 * jm.regret_bound(jm.baselines.AdaHedge(), jm.Game(CHANCES, delay=DELAY)).mean
    assert_allclose(streamed(CHANCES, BITS, delay=DELAY).bound, expected, rtol=1e-5)


def test_a_stream_fed_as_late_as_it_may_be_gives_what_the_whole_table_gives():
    stream, forecasts = jm.Stream(N, None, delay=DELAY), []
    for index, row in enumerate(CHANCES.T):
        forecasts.append(stream.predict(row))
        if index >= DELAY:
            stream.learn(BITS[index - DELAY])
    for outcome in BITS[-DELAY:]:
        stream.learn(outcome)
    whole = streamed(CHANCES, BITS, delay=DELAY)
    assert_allclose(whole.predictions, forecasts, atol=1e-10)
    assert_allclose(whole.bound, stream.bound, rtol=1e-10)


def test_a_forecast_never_changes_as_the_table_grows(compilations):
    today = streamed(CHANCES[:, :150], np.where(np.arange(150) < 147, BITS[:150], np.nan), delay=DELAY)
    with compilations() as seen:
        later = streamed(CHANCES, BITS, delay=DELAY)
    assert today.settled.all()
    slow.assert_repeated(today.predictions, later.predictions[:150])
    assert not seen


def test_a_forecast_made_without_an_outcome_that_was_due_is_not_settled():
    settled = streamed(CHANCES[:, :6], [1, np.nan, 0, 1, 0, 1], delay=DELAY).settled
    assert settled.tolist() == [True] * 4 + [False] * 2


def test_a_skipped_round_is_as_if_it_never_came():
    kept = np.arange(T) % 5 != 2
    skipping = streamed(CHANCES, np.where(kept, BITS, np.nan), losses.Square())
    assert_allclose(
        skipping.predictions[kept], streamed(CHANCES[:, kept], BITS[kept], losses.Square()).predictions, atol=1e-5
    )


@pytest.mark.long
def test_the_weights_move_to_the_best_expert_and_leave_out_a_gap():
    stream = jm.Stream(N, losses.Square())
    assert_allclose(stream.weights, 1 / N)
    for outcome in np.sin(np.arange(40)):
        stream.predict([outcome + random.normal(), outcome, np.nan])
        stream.learn(outcome)
    assert_allclose(stream.weights, [0, 1, 0], atol=0.1)


@pytest.mark.parametrize(
    ("loss", "power"),
    [
        (lambda moved: losses.Square(), 2),
        pytest.param(lambda moved: losses.Pinball(0.8), 1, marks=pytest.mark.long),
        pytest.param(lambda moved: losses.Square(moved(-4), moved(4)), 2, marks=pytest.mark.long),
    ],
    ids=["square", "pinball", "square with a range"],
)
def test_forecasts_and_bounds_do_not_depend_on_the_level_or_the_unit(loss, power):
    outcomes = np.sin(np.arange(60))
    rows = outcomes[:, None] + np.random.default_rng(0).normal(0.3, [0.1, 0.5, 1], (60, N))

    def played(level, unit):
        stream, forecasts = jm.Stream(N, loss(lambda value: level + unit * value)), []
        for row, outcome in zip(level + unit * rows, level + unit * outcomes, strict=True):
            forecasts.append((stream.predict(row.tolist()) - level) / unit)
            stream.learn(outcome)
        return [*forecasts, *stream.weights, stream.bound / unit**power]

    for level, unit in [(1.7e9, 1), (0, 1e-20), (0, 1e20)]:
        assert_allclose(played(level, unit), played(0, 1), rtol=1e-5, atol=1e-4 if level else 1e-9)


@pytest.mark.long
def test_a_chance_near_1_is_not_taken_for_certainty():
    stream = jm.Stream(2, losses.Log(), advice=jm.advisers.Leader())
    for outcome in [0] + [1] * 400:
        stream.predict([0.99999999, 0.9])
        stream.learn(outcome)
    assert stream.weights.tolist() == [1, 0]


def test_a_pickled_stream_goes_on_as_the_original_does():
    stream = jm.Stream(N, losses.Square())
    stream.predict([1, 2, 3])
    copy = pickle.loads(pickle.dumps(stream))
    for each in (stream, copy):
        each.learn(2.5)
    assert copy.predict([2, 3, 5]) == stream.predict([2, 3, 5])


def test_a_saved_stream_goes_on_as_the_original_does(tmp_path):
    stream, path = jm.Stream(N, None, delay=DELAY), tmp_path / "stream"
    for index, row in enumerate(CHANCES.T[:9]):
        stream.save(path)
        loaded = jm.Stream.load(path)
        assert (loaded.bound, loaded.predict(row)) == (stream.bound, stream.predict(row))
        if index:
            stream.skip() if index == 4 else stream.learn(BITS[index - 1])
    assert list(tmp_path.iterdir()) == [path]


def assert_goes_on(stream, expected):
    rows = np.swapaxes(games.game(expected["kind"], 24, gaps=True).experts, 0, 1)
    outcomes, played, forecasts = games.outcomes(expected["kind"], 24), expected["played"], []
    assert repr(stream).startswith(expected["repr"][:-1])
    assert_allclose([stream.bound, *stream.weights], [expected["bound"], *expected["weights"]], rtol=1e-5, atol=1e-5)
    for index in range(played - expected["open"], 24):
        forecasts += [stream.predict(rows[index])] if index >= played else []
        stream.learn(outcomes[index])
    assert_allclose(forecasts, expected["predictions"], atol=1e-5)
    assert_allclose(stream.bound, expected["last_bound"], rtol=1e-5)


@pytest.mark.long
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name == "square" else pytest.mark.long) for name in NEXT]
)
def test_a_stream_that_the_last_release_pickled_goes_on_as_it_did(name):
    assert_goes_on(jm.Stream.load(SAVED / f"{name}.pickle"), NEXT[name])


def test_a_file_of_format_1_goes_on_as_it_did():
    assert_goes_on(jm.Stream.load(SAVED / "square.npz"), NEXT["square"])


class Touching:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_loading_runs_no_code_and_refuses_what_is_no_whole_stream(tmp_path):
    halves = [(SAVED / name).read_bytes()[:900] for name in ("square.npz", "square.pickle")]
    for content in (pickle.dumps(Touching(tmp_path / "ran")), b"", b"a,b\n1,2\n", *halves):
        (tmp_path / "file").write_bytes(content)
        with pytest.raises(ValueError, match="not a whole saved Stream"):
            jm.Stream.load(tmp_path / "file")
    assert not (tmp_path / "ran").exists()


class RecentMean(jm.Forecaster):
    def init(self, game, key):
        return 0.5

    def step(self, state, row):
        return state, jm.Decision(state)

    def observe(self, state, row, feedback):
        return state + 0.1 * (feedback.outcome - state)


def test_a_users_forecaster_can_be_the_advice_and_is_named_again_to_load(tmp_path):
    stream, forecasts = jm.Stream(2, losses.Square(-9, 9), delay=1, advice=RecentMean()), []
    for outcome in BITS[:20]:
        forecasts.append(stream.predict([-1, 2]))
        stream.learn(outcome)
    game = jm.Game(np.ones((1, 20)), losses.Square(-9, 9), delay=1)
    assert_allclose(forecasts, jm.play(RecentMean(), game, BITS[:20]).predictions, atol=1e-6)
    assert stream.weights is None
    stream.save(tmp_path / "stream")
    with pytest.raises(ValueError, match=r"advice=RecentMean"):
        jm.Stream.load(tmp_path / "stream")
    assert jm.Stream.load(tmp_path / "stream", advice=RecentMean()).predict([-1, 2]) == stream.predict([-1, 2])


@pytest.mark.parametrize("advice", [jm.baselines.Hedge(), jm.Minimax(), jm.advisers.Skill(), jm.LabelEfficient(0.1)])
def test_advice_that_needs_the_table_or_skips_outcomes_is_refused(advice):
    with pytest.raises(ValueError, match=r"needs the table|chooses which outcomes"):
        jm.Stream(N, losses.Absolute(), advice=advice)


def test_a_set_of_quantiles_is_refused():
    with pytest.raises(ValueError, match="one for each level"):
        jm.Stream(N, losses.Quantiles([0.1, 0.9]))


MISTAKES = {
    "round 0 is still open.*skip": lambda stream: stream.predict([1, 2, 3]),
    r"row has shape \(2,\)": lambda stream: stream.predict([1, 2]),
    "outcome is NaN.*skip": lambda stream: stream.learn(None),
    "outcome is 1e.200: rescale": lambda stream: stream.learn(1e200),
    "outcome has shape": lambda stream: stream.learn([1, 2]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_refused_and_changes_nothing(message):
    stream = jm.Stream(N, losses.Square())
    stream.predict([1, 2, 3])
    with pytest.raises(ValueError, match=message):
        MISTAKES[message](stream)
    stream.learn(3)
    untroubled = jm.Stream(N, losses.Square())
    untroubled.predict([1, 2, 3])
    untroubled.learn(3)
    assert stream.predict([2, 3, 5]) == untroubled.predict([2, 3, 5])


@pytest.mark.parametrize(
    ("loss", "delay", "row", "message"),
    [
        (None, DELAY, [0, 1.5, 1], r"row\[1\] is 1.5"),
        (losses.Square(), 0, [0, 1, np.inf], r"row\[2\] is inf"),
        (losses.Square(), 0, [0, 1e200, 1], r"row\[1\] is 1e.200: rescale"),
        (losses.Square(), 0, [np.nan] * N, "row has only gaps"),
    ],
)
def test_a_bad_row_is_named_whether_or_not_it_is_the_first(loss, delay, row, message):
    stream = jm.Stream(N, loss, delay=delay)
    for _ in range(2):
        with pytest.raises(ValueError, match=message):
            stream.predict(row)
        with pytest.raises(ValueError, match="no round is open"):
            stream.learn(1)
        stream.predict([0, 1, 1])
        stream.learn(1)


@pytest.mark.parametrize("function", [lambda x: x.at[x.astype(int)].add(x) + x.sum(), lambda x: 2 * x.sort()])
def test_one_kernel_gives_what_jit_gives(function):
    values = np.float32([2, 0, 2, 1])
    assert_array_equal(as_one_kernel(function, values)(values), jax.jit(function)(values))
