"""A folder gains games and rows, and never those of other code."""

import importlib
import os
import sys

import jax
import numpy as np
import pytest

import jaxminimax as jm
from jaxminimax.adversaries import Coin
from jaxminimax.baselines import LabelEfficientHedge
from jaxminimax.studies.folder import Batch
from tests.studies.players import SHORT, Echo, assert_same, contents, small_study, stored_study


@pytest.mark.long
def test_more_games_play_only_those_and_fewer_play_none(finished, folder, played):
    before = contents(folder / "games")
    grown = stored_study(games=14).run(folder)
    assert played == [(0, 2), (0, 2), (10, 4), (10, 4)]
    assert before.items() <= contents(folder / "games").items()
    assert_same(stored_study().run(folder), finished[1])
    assert_same(jm.studies.load(folder), grown)
    assert len(played) == 4
    np.testing.assert_allclose(grown.games["total"], stored_study(games=14).run().games["total"], atol=1e-5)


@pytest.mark.parametrize(("games", "missing", "size"), [(20, [range(10, 20)], 10), (11, [range(10, 11)], 1)])
def test_default_batch_of_a_grown_run_holds_no_old_game(finished, games, missing, size):
    study = stored_study(games=games, batch=None)
    job = study._job(study._runs[0], 0, {0: Batch(np.zeros(10), None, None, {})})
    assert (job.batches, job.size) == (missing, size)


@pytest.mark.parametrize(
    ("changes", "runs", "rows"),
    [
        ({"forecasters": [LabelEfficientHedge(cost) for cost in (0.9, 0.6, 0.3)]}, 1, 6),
        ({"forecasters": LabelEfficientHedge(0.9)}, 1, 6),
        ({"adversaries": [Coin(0.25), Coin()]}, 2, 8),
        ({"tables": [SHORT, 1 - SHORT]}, 2, 8),
        ({"costs": [0.25]}, 0, 6),
        ({"adversaries": [Coin(), lambda p: Coin(p)], "sweep": {"p": [0.25, 0.75]}}, 4, 16),
    ],
    ids=["forecaster", "alone", "adversary", "table", "cost", "axis"],
)
def test_new_rows_join_the_folder_and_only_they_are_played(folder, played, changes, runs, rows):
    grown = stored_study(**changes).run(folder, replay=False)
    assert len(played) == 3 * runs
    assert len(jm.studies.load(folder).table) == rows
    assert_same(stored_study(**changes).run(folder), grown)
    assert len(played) == 3 * runs
    assert_same(grown, stored_study(**changes).run())


class Calling(Echo):
    def step(self, state, row):
        return state, jm.Decision(sys.modules["rules_of_mine"].prediction() + self.lean * state)


@pytest.mark.long
def test_edited_module_is_found_by_replay_before_any_game_is_added(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.delitem(sys.modules, "rules_of_mine", raising=False)
    (tmp_path / "rules_of_mine.py").write_text("def prediction(): return 0.5")
    module, folder = importlib.import_module("rules_of_mine"), tmp_path / "study"
    settings = {"forecasters": Calling(), "games": 4, "summary": None}
    small_study(**settings).run(folder)
    (tmp_path / "rules_of_mine.py").write_text("def prediction(): return 0.625")
    importlib.reload(module)
    before = contents(folder)
    for changes in {"games": 8}, {"tables": [SHORT, SHORT[:, :5]]}:
        with pytest.raises(ValueError, match=r"Calling against Coin .*game 0 had a regret of .* played again"):
            small_study(**settings | changes).run(folder)
    assert contents(folder) == before


def test_edited_module_is_found_in_a_finished_study_too(tmp_path):
    module, script = type(sys)("rules_of_mine"), {"__name__": "script"}
    module.__file__, module.SCALE, script["rules"] = "rules_of_mine.py", 2, module
    exec("def summary(record, outcomes): return rules.SCALE * outcomes[0]", script)
    study = small_study(summary=script["summary"], games=2)
    study.run(tmp_path)
    module.SCALE = 3
    with pytest.raises(ValueError, match="summary calls code that has changed"):
        study.run(tmp_path)


@jax.jit
def hidden_prediction():
    return float(os.environ["PREDICTION"])


class Reading(Echo):
    def step(self, state, row):
        return state, jm.Decision(hidden_prediction())


def test_study_never_plays_a_program_compiled_from_older_settings(monkeypatch):
    regrets = []
    for prediction in ("0.25", "0.75"):
        monkeypatch.setenv("PREDICTION", prediction)
        study = small_study(forecasters=Reading(), adversaries=Coin(1), games=1, costs=None, summary=None)
        regrets.append(study.run().table["regret_mean"].item())
    assert regrets[0] - regrets[1] == pytest.approx(0.5 * 14)
