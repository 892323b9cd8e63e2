"""Every loss, and a delay, through `simulate` and studies."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxminimax as jm
from jaxminimax import losses
from jaxminimax.adversaries import Adversary, Coin, Contrarian, Distribution, Fixed, Planted, Turn
from jaxminimax.studies import Generated, RegretCurve
from tests.studies.players import KEY, SHORT, Echo, whole

RANDOM = np.random.default_rng(3)
LABELS = jm.Game(RANDOM.integers(-1, 3, (3, 14)), losses.ZeroOne(3))
CHANCES = jm.Game(RANDOM.dirichlet(np.ones(3), (3, 14)), losses.Log())
REALS = jm.Game(np.where(SHORT.max() == SHORT, np.nan, 10 * SHORT), losses.Square(-2, 12), delay=2)
QUANTILES = jm.Game(10 * SHORT, losses.Pinball(0.9))


def answers(adversary, game, prediction=None, count=3000):
    """Many outcomes of round 5."""
    adversary._check(game)

    def answer(key):
        return adversary.answer(game, None, Turn(jnp.int32(5), key, jm.Decision(prediction)))[1]

    return np.asarray(jax.jit(jax.vmap(answer))(jax.random.split(KEY, count)))


LOW, OWN, HIGH = np.sort(10 * SHORT[:, 5])
MIDDLE = int(np.argsort(SHORT[:, 5])[1])


@pytest.mark.parametrize(
    ("adversary", "game", "prediction", "expected"),
    [
        (Coin(), LABELS, None, dict.fromkeys(range(3), 1 / 3)),
        (Coin([0.25, 0, 0.75]), CHANCES, None, {0: 0.25, 2: 0.75}),
        (Coin(np.eye(3)[np.arange(14) % 3]), LABELS, None, {2: 1}),
        (Coin(0.25), REALS, None, {-2: 0.75, 12: 0.25}),
        (Planted(1, 0.25), CHANCES, None, dict(enumerate(np.asarray(CHANCES.experts[1, 5]) / 2 + 1 / 6))),
        (Planted(MIDDLE, 0.1), QUANTILES, None, {LOW: 0.4, OWN: 0.2, HIGH: 0.4}),
        (Contrarian(), LABELS, np.float32([0.25, 0.5, 0.25]), {0: 0.5, 2: 0.5}),
        (Contrarian(), REALS, np.float32(6), {-2: 1}),
        (Contrarian(6), REALS, np.float32(6), {-2: 0.5, 12: 0.5}),
        (Contrarian(), QUANTILES, LOW + np.float32(0.8) * (HIGH - LOW), {HIGH: 1}),
    ],
    ids=lambda each: type(each).__name__ if isinstance(each, Adversary) else "",
)
def test_adversaries_have_their_meaning_under_each_loss(adversary, game, prediction, expected):
    values, counts = np.unique(answers(adversary, game, prediction), return_counts=True)
    np.testing.assert_allclose(values, list(expected))
    np.testing.assert_allclose(counts / 3000, list(expected.values()), atol=4 * 0.5 / np.sqrt(3000))


@pytest.mark.parametrize(
    ("forecaster", "game", "adversary"),
    [
        (jm.baselines.Hedge(), LABELS, Contrarian(1)),
        (jm.Minimax(), CHANCES, Planted(0, 0.2)),
        (jm.Minimax(), REALS, Contrarian()),
        (Echo(), jm.Game(SHORT, delay=2), Coin()),
    ],
    ids=["labels", "chances", "late reals", "own and late"],
)
@pytest.mark.long
def test_simulated_game_is_the_one_that_play_gives_on_its_outcomes(forecaster, game, adversary):
    def summary(record, outcomes, experts):
        return whole(record, outcomes) | RegretCurve(3)(record, outcomes, experts)

    played = jm.simulate(forecaster, game, adversary, games=2, key=KEY, summary=summary)
    expected = jm.play(forecaster, game, played.summary["outcomes"][1])
    np.testing.assert_allclose(played.summary["record"].predictions[1], expected.predictions, atol=1e-4)
    np.testing.assert_allclose([played.regret[1], played.summary["regret"][1, -1]], expected.regret, rtol=1e-4)


@pytest.mark.parametrize("experts", [SHORT, jm.Game(SHORT, losses.Brier())], ids=["bare", "game"])
def test_own_parts_get_the_experts_as_they_were_passed(experts):
    seen = []

    class Looking(Adversary):
        def answer(self, experts, state, turn):
            seen.append(experts)
            return state, 1

    def summary(record, outcomes, experts):
        seen.append(experts)

    jax.eval_shape(lambda: jm.simulate(Echo(), experts, Looking(), games=1, key=KEY, summary=summary))
    assert len(seen) > 1
    assert all(isinstance(each, jm.Game if isinstance(experts, jm.Game) else jax.Array) for each in seen)


def test_derivative_reaches_the_real_outcomes_of_ones_own_adversary():
    @dataclasses.dataclass(frozen=True)
    class Level(Adversary):
        height: float
        delay = None

        def answer(self, experts, state, turn):
            return state, self.height

    game = jm.Game([[2.0, 2.0]], losses.Square(0, 4))
    slope = jax.grad(lambda height: jm.simulate(Echo(0.0), game, Level(height), games=1, key=KEY).regret[0])(3.0)
    assert float(slope) == pytest.approx(2 * 2 * (2 - 0.5))


@pytest.mark.parametrize(
    ("adversary", "game", "message"),
    [
        (Coin(0.3), LABELS, r"give shape \(3,\) or \(14, 3\)"),
        (Coin([0.5, 0.5, 0.5]), LABELS, "sum of p is 1.5"),
        (Fixed([3] * 14), LABELS, r"outcomes\[0\] is 3: give a class from 0 to 2"),
        (Distribution([0.5, 0.5]), REALS, "real outcomes"),
    ],
)
def test_adversary_that_does_not_fit_the_loss_is_refused(adversary, game, message):
    with pytest.raises(ValueError, match=message):
        jm.simulate(jm.Minimax(), game, adversary, games=1, key=KEY)


@pytest.mark.long
def test_study_of_games_keeps_their_bounds_and_tells_their_rules_apart(tmp_path):
    def study(delays):
        return jm.studies.Study(
            lambda delay: jm.Game(REALS.experts, REALS.loss, delay),
            jm.Minimax(),
            Contrarian(),
            games=2,
            key=KEY,
            sweep={"delay": delays},
        )

    (row,) = study([2]).run(tmp_path).table.to_dict("records")
    assert (row["delay"], row["rules"]) == (2, "Square(low=-2.0, high=12.0), delay 2")
    assert row["regret_q95"] <= row["bound"] == pytest.approx(float(jm.regret_bound(jm.Minimax(), REALS).mean))
    other = jm.studies.Study(lambda delay: QUANTILES, jm.Minimax(), Contrarian(), games=2, key=KEY, sweep={"delay": 2})
    with pytest.raises(ValueError, match=r"table 'table' at delay 2 .*Square.* and is now .*Pinball"):
        other.run(tmp_path)


def test_file_gives_tables_their_loss_and_delay(tmp_path):
    (tmp_path / "load.csv").write_text("a,b,y\n1.5,2.5,3.5\n4,6,5\n")
    (tmp_path / "games.toml").write_text("""
    seed = 0
    games = 1
    sweep = {level = [0.25]}
    tables = [
        {file = "load.csv", outcome = "y", loss = "square", delay = 1},
        {kind = "uniform", experts = 2, rounds = 2, loss = "pinball"},
        {kind = "constant", experts = 2, rounds = 2, loss = "zero-one", classes = 3},
    ]
    forecasters = [{kind = "FollowTheLeader", guarded = true, slack = 1, advice = "leader"}]
    adversaries = [{kind = "Coin"}]
    """)
    rows = jm.studies.read(tmp_path / "games.toml", notify=print)._rows
    assert [row["rules"] for row in rows] == [
        "Square(low=1.5, high=6.0), delay 1",
        "Pinball(level=0.25)",
        "ZeroOne(classes=3)",
    ]
    labels = Generated("uniform", 3, 14, loss=losses.ZeroOne(3)).table(3, 14, key=KEY).experts
    assert set(np.asarray(labels).flat) == {0, 1, 2}


@pytest.mark.long
def test_budgets_share_one_program_and_play_the_games_of_simulate(compilations):
    def buyer(budget):
        return jm.baselines.LabelEfficientHedge(budget=budget)

    study = jm.studies.Study(SHORT, buyer, Coin(), games=3, key=KEY, costs=1, sweep={"budget": [2, 3, 5]})
    with compilations() as seen:
        results = study.run()
    assert seen.count("jit(play_games)") <= 1
    expected = jm.simulate(buyer(5), SHORT, Coin(), games=3, key=KEY)
    np.testing.assert_allclose(
        results.games.query("budget == 5")["total"],
        np.asarray(expected.regret) + np.asarray(expected.labels),
        atol=1e-5,
    )
    assert results.table["bound"].iloc[2] == pytest.approx(float(jm.regret_bound(buyer(5), SHORT).mean) + 5)


@pytest.mark.long
def test_class_gives_the_regrets_of_its_table_in_a_study(tmp_path):
    x = np.array([0.3, 0.1, 0.2, 0.1, 0.5, 0.4])
    tables = {"class": jm.classes.Thresholds(x), "listed": x[None] >= np.append(x, 1)[:, None]}
    study = jm.studies.Study(tables, Echo(), Contrarian(1), games=4, key=KEY, summary=RegretCurve(3))
    results = study.run(tmp_path)
    np.testing.assert_allclose(*results.games["regret"].to_numpy().reshape(2, 4), atol=1e-5)
    np.testing.assert_allclose(*(each["regret"] for each in results.summaries), atol=1e-5)
    np.testing.assert_array_equal(jm.studies.load(tmp_path).table["experts"], [np.nan, 7])
    with pytest.raises(ValueError, match="no rows for Planted"):
        jm.simulate(Echo(), tables["class"], Planted(0, 0.1), games=1, key=KEY)
