"""Open games, in which the adversary picks the experts' losses."""

import dataclasses
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy

import jaxminimax as jm
from jaxminimax import baselines
from jaxminimax.adversaries import Adversary, Coin, Comb, Fixed, HurtLeader, Planted
from jaxminimax.studies import Generated
from tests.studies.players import KEY, SHORT, Echo, stderr

GOLDEN = json.loads((Path(__file__).parents[1] / "golden-open.json").read_text())
GAME, ZEROS = jm.OpenGame(3, 14), np.zeros(14)


def kept(record, outcomes):
    return {"weights": record.predictions, "losses": outcomes, "regret": record.regret, "queried": record.queried}


def one_game(forecaster, game, adversary):
    played = jm.simulate(forecaster, game, adversary, games=1, key=KEY, summary=kept)
    return float(played.regret[0]), {name: np.asarray(each[0]) for name, each in played.summary.items()}


@dataclasses.dataclass(frozen=True)
class Soft(jm.Forecaster):
    """A user's Hedge, which adds `peek` times the current predictions to the losses so far."""

    peek: float = 0.0
    total: float = 1.0

    def init(self, game, key):
        return jnp.zeros(game.count)

    def step(self, state, row):
        weights = jax.nn.softmax(-state - self.peek * row.predictions)
        return state, jm.Decision(weights @ row.predictions, weights=self.total * weights)

    def observe(self, state, row, feedback):
        return state + row.loss(row.predictions, feedback.outcome)


@pytest.mark.long
@pytest.mark.parametrize(
    "learner",
    [
        *(kind() for kind in (baselines.Hedge, baselines.AdaHedge, baselines.FollowTheLeader, baselines.Squint)),
        *(kind() for kind in (baselines.MLpol, baselines.BOA, baselines.FixedShare, baselines.Mean)),
        jm.advisers.Leader(),
        Soft(),
    ],
    ids=repr,
)
def test_fixed_losses_play_as_the_table_of_those_losses_with_outcomes_of_0(learner):
    regret, found = one_game(learner, GAME, Fixed(SHORT))
    advice = jm.advise(learner, SHORT, ZEROS)
    np.testing.assert_allclose(found["weights"], advice.weights, atol=1e-5)
    np.testing.assert_array_equal(found["losses"], SHORT.T)
    expected = advice.predictions.sum() - SHORT.sum(axis=1).min()
    np.testing.assert_allclose([regret, found["regret"]], expected, atol=1e-5)


def test_forecaster_that_queries_learns_only_from_the_losses_that_it_buys():
    forecaster, game = baselines.LabelEfficientHedge(0.3), jm.OpenGame(3, 14, best_loss=14)
    found = one_game(forecaster, game, Fixed(SHORT))[1]
    other = one_game(forecaster, game, Fixed(np.where(found["queried"], SHORT, 1 - SHORT)))[1]
    assert 0 < found["queried"].sum() < 14
    assert found["weights"].std() > 0
    np.testing.assert_array_equal(other["weights"], found["weights"])


class Hoarding(Soft):
    """Tries to keep each round's losses without paying for them."""

    def step(self, state, row):
        return state + row.predictions, dataclasses.replace(super().step(state, row)[1], queried=False)


def test_no_forecaster_can_lower_its_loss_by_reading_the_current_losses():
    assert jm.play(Soft(peek=100.0), SHORT, ZEROS).regret < 0  # where it may look, it gains
    for adversary in Fixed(SHORT), Comb(), HurtLeader():
        honest, peeking = (one_game(Soft(peek), GAME, adversary)[0] for peek in (0.0, 100.0))
        assert peeking == pytest.approx(honest, abs=1e-4)
    assert one_game(Soft(total=0.9995), GAME, Fixed(SHORT))[0] == pytest.approx(one_game(Soft(), GAME, Fixed(SHORT))[0])
    np.testing.assert_allclose(one_game(Hoarding(), GAME, Fixed(SHORT))[1]["weights"], 1 / 3, atol=1e-6)


@pytest.mark.parametrize(("count", "value"), [(2, jm.exact.open_value(2, 8)), (3, 1.496)])
def test_comb_gives_covers_value_for_two_experts_and_a_lower_bound_for_three(count, value):
    regret = jm.simulate(baselines.Hedge(), jm.OpenGame(count, 8), Comb(), games=20_000, key=KEY).regret
    assert abs(regret.mean() - value) < 4 * stderr(regret) < 0.04


def test_comb_charges_alternate_ranks_and_hurt_leader_the_heaviest_weight():
    losses = one_game(Soft(), GAME, Comb())[1]["losses"]
    ranks = np.argsort(losses.cumsum(axis=0) - losses, axis=1, kind="stable")
    assert {tuple(row) for row in np.take_along_axis(losses, ranks, axis=1)} == {(1, 0, 1), (0, 1, 0)}
    for delay in 0, 2:
        found = one_game(Soft(), GAME, HurtLeader(delay))[1]
        np.testing.assert_array_equal(found["losses"][delay:], np.eye(3)[found["weights"].argmax(axis=1)][: 14 - delay])


@pytest.mark.parametrize(
    ("case", "playouts", "error"),
    [*((case, None, 1e-5) for case in GOLDEN["lives"]), (GOLDEN["lives"][2], 2000, 4 * 0.5 / 2000**0.5)],
)
def test_gamma_playouts_give_the_golden_weights(case, playouts, error):
    lives = np.array(case["lives"] + [0] * (4 - len(case["lives"])))
    # Three rounds leave these lives.
    losses, game = np.arange(4) < 3 - lives[:, None], jm.OpenGame(4, 4, best_loss=2)
    weights = one_game(jm.Minimax(playouts), game, Fixed(losses))[1]["weights"][-1]
    np.testing.assert_allclose(weights[lives > 0], case["weights"], atol=error)


@pytest.mark.parametrize(("count", "best_loss"), [(3, 0), (4, 1), (1, 3), (1000, 0), (64, 2.5), (8, 10_000)])
def test_bound_is_the_mean_of_the_greatest_gamma_less_its_lives(count, best_loss):
    points = np.linspace(0, 2 * best_loss + 60, 200_001)
    greatest = np.trapezoid(1 - scipy.special.gammainc(best_loss + 1, points) ** count, points)
    bound = jm.regret_bound(jm.Minimax(), jm.OpenGame(count, 10, best_loss))
    assert bound.mean == pytest.approx(greatest - best_loss - 1, rel=2e-4, abs=1e-4)
    assert "best_loss" in bound.assumes


def test_minimax_has_its_bound_against_hurt_leader_and_keeps_it_on_any_losses_that_keep_the_promise():
    game = jm.OpenGame(3, 14, best_loss=2)
    bound = float(jm.regret_bound(jm.Minimax(), game).mean)
    regret, found = one_game(jm.Minimax(), game, HurtLeader())
    assert (regret, found["losses"].sum(axis=0).min()) == (pytest.approx(bound, abs=1e-4), 2)
    tables = np.random.default_rng(0).random((500, 3, 14)) ** 3
    tables = np.minimum(tables * 2 / tables.sum(axis=2, keepdims=True).min(axis=1, keepdims=True), 1)
    regrets = jax.vmap(lambda losses: jm.simulate(jm.Minimax(), game, Fixed(losses), games=1, key=KEY).regret)(tables)
    assert 0.3 * bound < regrets.max() < bound
    assert np.isfinite(one_game(jm.Minimax(), game, Fixed(SHORT))[0])  # whose best expert loses more


@pytest.mark.long
def test_one_fresh_playout_keeps_the_bound_against_an_adversary_who_sees_only_the_past():
    game = jm.OpenGame(3, 40, best_loss=2)
    regret = jm.simulate(jm.Minimax(1), game, HurtLeader(delay=1), games=500, key=KEY).regret
    assert abs(regret.mean() - jm.regret_bound(jm.Minimax(), game).mean) < 4 * stderr(regret)


class Answering(Adversary):
    def __init__(self, losses):
        self.losses = np.array(losses)

    def answer(self, experts, state, turn):
        return state, self.losses


class Reading(Soft):
    def init(self, game, key):
        return game.table.sum(axis=1)


@pytest.mark.parametrize(
    ("forecaster", "game", "adversary", "message"),
    [
        (jm.Minimax(), GAME, Comb(), "without a best_loss"),
        (jm.Minimax(jm.Hadamard(4)), jm.OpenGame(3, 14, 1), Comb(), "only their count"),
        (jm.Guarded(baselines.Hedge()), GAME, Comb(), "its forecaster alone"),
        (jm.LabelEfficient(0.1), GAME, Comb(), "no table to read ahead"),
        (jm.Threshold(0.1), GAME, Comb(), "no table to read ahead"),
        (jm.Masked(ZEROS), GAME, Comb(), "no table to read ahead"),
        (baselines.ModelPicker(), GAME, Comb(), "an OpenGame has none"),
        (Reading(), GAME, Comb(), "no table to read ahead"),
        (Echo(), GAME, Comb(), "has no weights"),
        (Soft(total=0.5), GAME, Comb(), "on round 0 the forecaster .* sum to 1"),
        (Soft(), GAME, Coin(), "use Comb, HurtLeader or Fixed"),
        (Soft(), SHORT, Comb(), "give an OpenGame"),
        (Soft(), GAME, Fixed(SHORT.T), r"give \(3, 14\) losses"),
        (Soft(), GAME, Fixed(SHORT + 1), r"outcomes\[0, 0\]"),
        (Soft(), SHORT, Fixed(SHORT), "give a flat array"),
        (Soft(), GAME, Answering(1.0), "give 3 losses"),
        (Soft(), GAME, Answering([0, 2.0, 0]), r"on round 0 Answering answered \[0. 2. 0.\]"),
    ],
)
def test_what_does_not_suit_an_open_game_is_refused(forecaster, game, adversary, message):
    with pytest.raises(ValueError, match=message):
        jm.simulate(forecaster, game, adversary, games=1, key=KEY)


@pytest.mark.parametrize(
    "call",
    [jm.game_value, jm.value_bounds, jm.exact.solve, jm.Game, Soft().start, lambda game: jm.play(Soft(), game, ZEROS)],
)
def test_calls_that_need_a_table_refuse_an_open_game(call):
    with pytest.raises(ValueError, match=r"no table to read ahead|already a Game"):
        call(GAME)


@pytest.mark.long
def test_study_file_sweeps_open_games_with_their_bounds_and_curves(tmp_path):
    (tmp_path / "open.toml").write_text(f"""
    seed = 0
    games = 4
    tables = [{{kind = "open", experts = 3, rounds = 14}}]
    forecasters = [{{kind = "Minimax"}}, {{kind = "Squint"}}]
    adversaries = [{{kind = "HurtLeader"}}, {{kind = "Fixed", outcomes = {SHORT.tolist()}}}]
    summary = {{kind = "RegretCurve", count = 2}}
    sweep = {{best_loss = [1, 9]}}
    """)
    results = jm.studies.read(tmp_path / "open.toml").run(tmp_path)
    table = results.table
    assert table["rules"].tolist() == ["open, best_loss 1.0"] * 4 + ["open, best_loss 9.0"] * 4
    assert table["note"].str.contains("assumes the game's best_loss").tolist() == [False, True] + [False] * 6
    assert not (table["regret_mean"] > table["bound"] + 1e-4).any()
    np.testing.assert_allclose(results.curves()["regret_mean"][1::2], table["regret_mean"], atol=1e-5)


def test_adviser_plays_an_open_study_whose_folder_knows_its_best_loss(tmp_path):
    def run(best_loss):
        game = jm.OpenGame(3, 14, best_loss)
        return jm.studies.Study(game, jm.advisers.Leader(), Comb(), games=1, key=KEY).run(tmp_path)

    assert run(1).table["table"].item() == "OpenGame"
    with pytest.raises(ValueError, match=r"table 'OpenGame' .* was .*1\.0\] and is now"):
        run(2)


@pytest.mark.parametrize(
    ("rules", "adversaries", "bounded"),
    [
        ({"chances": [0.7, 0.8]}, [Coin(0.7), Coin(1), Coin(0.6), Planted(1, 0.2), Planted(0, 0.2)], [1, 1, 0, 1, 0]),
        ({"chances": [0.3, 0.8]}, [jm.adversaries.Contrarian()], [1]),
        ({"best_loss": 1}, [Fixed([0, 1, 0]), Planted(0, 0.5), Coin([0, 0, 0.5]), Coin()], [1, 1, 1, 0]),
    ],
)
def test_bound_that_assumes_stands_only_beside_adversaries_known_to_keep_to_it(rules, adversaries, bounded):
    tables, forecasters = Generated("constant", 2, 3, **rules), [jm.Minimax(), baselines.Hedge()]
    rows = jm.studies.Study(tables, forecasters, adversaries, games=1, key=KEY)._rows
    assert [not row["note"] for row in rows] == bounded + [True] * len(bounded)


def test_assumption_from_a_file_is_part_of_its_tables_description(tmp_path):
    (tmp_path / "votes.csv").write_text("no,yes,rain\n0,1,1\n0,1,0\n0,1,1\n")
    texts = set()
    for rules in "delay = 0", "chances = [0.6, 1]", "chances = [[0.6, 0.6, 0.7], 1]", "best_loss = 1", "best_loss = 2":
        (tmp_path / "study.toml").write_text(f"""
        seed = 0
        games = 1
        tables = [{{file = "votes.csv", outcome = "rain", {rules}}}]
        forecasters = [{{kind = "Hedge"}}]
        adversaries = [{{kind = "Fixed"}}]
        """)
        texts.add(jm.studies.read(tmp_path / "study.toml", notify=print)._runs[0].table.text)
    assert len(texts) == 5
