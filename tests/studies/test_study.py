import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxminimax as jm
from jaxminimax.adversaries import Coin, Contrarian, Fixed, Planted
from jaxminimax.studies import Generated, Windows
from jaxminimax.studies.folder import AXES, Folder
from tests.studies.players import KEY, SHORT, Echo, assert_same, first_outcomes, small_study, stderr, stored_study


def test_rows_hold_the_statistics_of_the_games_that_simulate_plays():
    results = small_study().run()
    played = jm.simulate(Echo(0.5), SHORT, Coin(), games=10, key=KEY, summary=first_outcomes)
    regret, labels = np.asarray(played.regret, float), np.asarray(played.labels)
    row, games = results.table.iloc[3], results.games.query("row == 3")
    assert row[[*AXES, "games"]].tolist() == ["table", 3, 14, "Echo(lean=0.5)", "Coin", 0.5, 10]
    assert games["game"].tolist() == list(range(10))
    for name, values in {"regret": regret, "labels": labels, "total": regret + 0.5 * labels}.items():
        np.testing.assert_allclose(games[name], values, atol=1e-5)
        found = [row[f"{name}_{suffix}"] for suffix in ("mean", "stderr", "q05", "q50", "q95")]
        expected = [values.mean(), stderr(values), *np.quantile(values, [0.05, 0.5, 0.95])]
        np.testing.assert_allclose(found, expected, atol=1e-5)
    np.testing.assert_array_equal(results.summaries[3], played.summary)
    assert np.isnan(row["bound"])
    assert "has none" in row["note"]


def test_study_needs_no_folder_and_shows_a_bar_only_if_asked_off_a_terminal(finished, capsys):
    assert_same(stored_study().run(), finished[1])
    assert capsys.readouterr() == ("", "")
    stored_study().run(progress=True)
    assert "100%" in capsys.readouterr().err


def test_function_of_the_cost_is_tuned_for_each_and_a_forecaster_pays_its_own_by_default():
    tuned = small_study(forecasters={"tuned": lambda cost: Echo(0.25 + cost / 2, cost)}).run().table
    given = small_study(forecasters=[Echo(), Echo(0.5, 0.5)], costs=None).run().table
    assert tuned["forecaster"].tolist() == ["tuned", "tuned"]
    assert given["cost"].tolist() == [0, 0.5]
    assert tuned["total_mean"].equals(given["total_mean"])


@dataclasses.dataclass(frozen=True)
class Bounded(Echo):
    def bound(self, game, key, playouts):
        return jm.Bound(jm.Estimate(10.0, 0.25), safe_delay=1)


def test_bound_stands_only_beside_adversaries_that_it_covers_and_pays_for_dearer_labels():
    adversaries = [Coin(), Contrarian(1), Contrarian(0)]
    table = small_study(forecasters=Bounded(cost=0.25), adversaries=adversaries, games=2).run().table
    np.testing.assert_array_equal(table["bound"], [10, 10 + 0.25 * 14] * 2 + [np.nan] * 2)
    np.testing.assert_array_equal(table["bound_stderr"], [0.25] * 4 + [np.nan] * 2)
    assert table["note"][:4].tolist() == [""] * 4
    assert "sees the current decision" in table["note"][4]
    assert "delay of at least 1" in table["note"][4]


class Bare(Echo):
    def bound(self, game, key, playouts):
        return 10.0


class Reading(Echo):
    def for_game(self, game):
        return Echo(float(np.asarray(game.experts).max()) / 2)


def test_forecaster_may_read_the_tables_values_before_it_plays():
    found, expected = (small_study(forecasters=each, games=2).run() for each in (Reading(), Echo(SHORT.max() / 2)))
    np.testing.assert_allclose(found.games["regret"], expected.games["regret"], atol=1e-5)


def test_forecaster_without_a_bound_is_not_called_covered():
    (row,) = small_study(forecasters=Echo(), adversaries=Contrarian(), costs=None)._rows
    assert row["note"] == "No bound: this forecaster has none on this table."


def test_built_in_forecasters_are_covered_as_the_maths_says():
    forecasters = [jm.Minimax(jm.Exact()), jm.Minimax(2, fresh=True), jm.Minimax(4)]
    study = small_study(forecasters=forecasters, adversaries=[Contrarian(0), Contrarian(1), Coin()], costs=None)
    assert [not run.note for run in study._runs] == [True] * 3 + [False, True, True] + [False, False, True]


def test_tables_may_be_generated_or_read_and_an_adversary_may_depend_on_them():
    read = jm.tables.read(pd.DataFrame({"a": SHORT[0], "b": SHORT[1], "c": SHORT[2], "outcome": np.arange(14) < 2}))

    def adversary(table):
        return Fixed(table.outcomes if table is read else np.asarray(table[0]) > 0.5)

    family = Generated("uniform", experts=3, rounds=[14])
    results = small_study(tables={"mine": read, "drawn": family}, adversaries=adversary, costs=None).run()
    assert results.table["table"].tolist() == ["mine", "mine", "drawn", "drawn"]
    assert results.summaries[0][0].tolist() == [1, 1, 0]
    np.testing.assert_array_equal(results.summaries[2][0], np.asarray(family.table(3, 14, key=KEY))[0, :3] > 0.5)


def test_family_has_a_table_for_each_shape_and_repeated_names_are_numbered():
    study = small_study(tables=[Generated("constant", [2, 3], [5, 6]), SHORT, SHORT.tolist()], forecasters=Echo())
    shapes = [(row["table"], row["experts"], row["rounds"]) for row in study._rows[::2]]
    family = [("constant", count, rounds) for count in (2, 3) for rounds in (5, 6)]
    assert shapes == [*family, ("table #1", 3, 14), ("table #2", 3, 14)]
    assert repr(small_study(tables=SHORT.tolist())) == "Study(rows=4, games=10)"


def test_generated_tables_are_what_their_kind_says():
    def make(kind, key=KEY):
        return np.asarray(Generated(kind, 3, 14).table(3, 14, key=key))

    np.testing.assert_array_equal(make("constant").T, [[0, 0.5, 1]] * 14)
    assert set(make("binary").flat) == {0, 1}
    assert len(np.unique([make("uniform"), make("uniform"), make("uniform", jax.random.key(8))])) == 2 * 42
    np.testing.assert_array_equal(make(lambda key, count, rounds: SHORT), SHORT)


def test_table_past_the_limit_is_never_made():
    with pytest.raises(ValueError, match="limit of 500,000,000"):
        Generated("binary", 10**6, [10, 10**6])
    with pytest.raises(ValueError, match="limit of 500,000,000"):
        Generated("binary", 2, 2).table(10**6, 10**6, key=KEY)


@pytest.mark.long
def test_each_game_may_have_its_own_table_which_its_errors_and_its_bound_allow_for():
    family, forecaster = Generated("uniform", 3, 14, per_game=True), jm.baselines.AdaHedge()
    results = jm.studies.Study(family, forecaster, lambda table: Fixed(table[0] > 0.5), games=16, key=KEY).run()
    tables = np.array([family.table(3, 14, key=KEY, game=game) for game in range(16)])
    regret = [jm.play(forecaster, table, table[0] > 0.5).regret for table in tables]
    bounds = [jm.regret_bound(forecaster, table).mean for table in tables]
    np.testing.assert_allclose(results.games["regret"], regret, atol=1e-5)
    (row,) = results.table.to_dict("records")
    assert (row["table"], row["table_per_game"]) == ("uniform per game", True)
    found = [row["regret_stderr"], row["bound"], row["bound_stderr"]]
    np.testing.assert_allclose(found, [stderr(regret), np.mean(bounds), stderr(bounds)], rtol=1e-4)
    with pytest.raises(ValueError, match=r"write kind, .* with jax\.numpy"):
        small_study(
            tables=Generated(lambda key, *shape: np.asarray(jax.random.uniform(key, shape)), 3, 14, per_game=True)
        ).run()


def test_swept_settings_are_columns_and_share_one_program(compilations, played):
    study = small_study(
        forecasters={"swept": lambda cost, lean: Echo(lean, cost), "still": Echo(0.125, 0.5)},
        adversaries=lambda edge: Planted(0, edge),
        sweep={"lean": [0.125, 0.25], "edge": np.array([0, 0.5])},
        games=4,
    )
    with compilations() as seen:
        table = study.run().table
    assert seen.count("jit(play_games)") == 1
    assert list(table.columns[5:9]) == ["cost", "lean", "edge", "games"]
    assert (len(table), len(played), set(table["adversary"])) == (16, 8 + 2, {"Planted"})
    regret = table.set_index(["forecaster", "cost", "lean", "edge"])["regret_mean"]
    expected = jm.simulate(Echo(0.25), SHORT, Planted(0, 0.5), games=4, key=KEY).regret.mean()
    assert regret["swept", 0.5, 0.25, 0.5] == pytest.approx(float(expected), abs=1e-5)
    assert regret["still", 0, 0.25, 0.5] == regret["swept", 0, 0.125, 0.5] != regret["swept", 0, 0.125, 0]


@pytest.mark.long
def test_first_cell_is_saved_before_the_others_are_compiled(compilations, tmp_path, monkeypatch):
    counts, save = [], Folder.save_batch

    def note(*arguments):
        save(*arguments)
        counts.append(seen.count("jit(play_games)"))

    monkeypatch.setattr(Folder, "save_batch", note)
    with compilations() as seen:
        small_study(tables=Generated("constant", 2, [2, 3, 4]), forecasters=Echo(), games=2).run(tmp_path)
    assert (counts[0], counts[-1]) == (1, 3)


@pytest.mark.long
def test_windows_average_each_stretch_of_the_game():
    outcomes = jnp.asarray(np.arange(14) % 3 == 0, jnp.float32)
    record = jm.play(Echo(), SHORT, outcomes)
    found = jax.jit(Windows(3, penalty=True))(record, outcomes, SHORT, KEY)
    along = jm.profile(SHORT, outcomes, observed=record.queried, predictions=record.predictions, key=KEY)
    curves = {"loss": abs(record.predictions - outcomes), "query_probability": record.queried, "penalty": along.penalty}
    for name, curve in curves.items():
        means = [part.mean() for part in np.split(np.asarray(curve), [5, 9])]
        np.testing.assert_allclose(found[name], means, atol=1e-6)
    assert jax.eval_shape(Windows(20), record, outcomes, SHORT, KEY)["loss"].shape == (14,)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tables": []}, "tables is empty"),
        ({"tables": {"odd": SHORT + 1}}, r"table 'odd': experts\[0, 0\]"),
        ({"tables": pd.DataFrame(SHORT)}, "is a data frame"),
        ({"tables": Generated(lambda key, count, rounds: SHORT, 2, 5)}, r"shape \(3, 14\)"),
        ({"tables": jm.Game(SHORT, dates=np.arange(14) // 2)}, "a study takes only a delay"),
        ({"forecasters": [jm.Minimax]}, "forecaster is a class"),
        ({"forecasters": lambda cost: Echo(), "costs": None}, "costs is missing"),
        ({"forecasters": jm.Masked([1, 0])}, "Masked on table 'table' .* observed has 2 entries"),
        ({"adversaries": [Coin(), Planted(5, 0.1)]}, "Planted.* on table 'table' .* expert is 5"),
        ({"costs": [0.1, -1]}, r"costs\[1\] is -1"),
        ({"costs": [0.1, 0.1]}, "none twice"),
        ({"games": 0}, "games is 0"),
        ({"batch": 0}, "batch is 0"),
        ({"key": None}, "key is missing"),
        ({"games": 10**14}, "limit of 100,000,000 in all"),
        ({"tables": Generated("binary", range(1, 2000), range(1, 2000))}, "rows or more, above the limit of 100,000"),
        ({"costs": range(10**12)}, "limit of 100,000 rows"),
        ({"sweep": {"a": range(1000), "b": range(1000)}}, "limit of 100,000"),
        ({"sweep": {"rate": [0.1]}}, "which no entry takes"),
        ({"sweep": {"cost": [0.1]}}, "give costs"),
        ({"sweep": {"rate": ["fast"]}}, r"sweep\['rate'\]\[0\] is 'fast'"),
        ({"sweep": [0.1]}, "give a dict"),
        ({"forecasters": lambda cost, rate: Echo()}, r"takes \(cost, rate\)"),
        ({"forecasters": Bare()}, r"Bare on table .*Estimate\("),
    ],
)
def test_bad_study_is_refused_before_any_game(changes, message):
    with pytest.raises(ValueError, match=message):
        small_study(**changes)


def test_table_that_is_not_drawn_from_the_key_is_refused():
    random = np.random.default_rng(0)
    with pytest.raises(ValueError, match="the table has changed"):
        small_study(tables=Generated(lambda key, *shape: random.random(shape), 3, 14)).run()


def test_spoilt_games_are_not_saved(tmp_path):
    with pytest.raises(
        ValueError, match=r"against Coin on table .* game 0 has a regret of NaN, as on round 0 the forecaster"
    ):
        small_study(forecasters=Echo(np.nan)).run(tmp_path)
    assert not list(tmp_path.rglob("*.npz"))


@pytest.mark.long
def test_a_family_of_classes_is_drawn_for_each_game_at_the_size_asked_for():
    sizes = set()

    def stumps(key, count, rounds):
        sizes.add((count, rounds))
        return jm.classes.Stumps(jax.random.uniform(key, (rounds, count)))

    family = jm.studies.Generated(stumps, experts=2, rounds=5, per_game=True)
    study = jm.studies.Study(family, jm.Minimax(), jm.adversaries.Coin(), games=2, key=jax.random.key(0))
    assert study.run().table["games"].tolist() == [2]
    assert sizes == {(2, 5)}
