import errno
import importlib.metadata
import json
import os
import shutil
import signal
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import jaxminimax as jm
from tests.studies.players import SHORT, Echo, assert_same, contents, stored_study


def batches(folder):
    return sorted((folder / "games").glob("run*.npz"))


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
@pytest.mark.long
def test_running_study_keeps_others_out_and_a_kill_loses_only_the_batch_in_flight(finished, child, tmp_path, played):
    process = child("stall_while_saving", tmp_path)
    assert process.stdout.readline() == "stalled\n"
    before = contents(tmp_path)
    with pytest.raises(ValueError, match="in use by a running study"):
        stored_study().run(tmp_path)
    assert contents(tmp_path) == before
    so_far = jm.studies.load(tmp_path).table
    assert so_far["games"].tolist() == [8, 8, 0, 0]
    assert so_far["total_mean"].isna().tolist() == [False, False, True, True]

    process.send_signal(signal.SIGKILL)
    assert process.wait() == -signal.SIGKILL
    assert_same(stored_study().run(tmp_path), finished[1])
    assert played == [(0, 2), (8, 4), (0, 4), (4, 4), (8, 4)]  # the first is a replay
    assert contents(tmp_path).keys() == contents(finished[0]).keys()


def test_finished_study_plays_nothing_and_loads_without_its_settings(finished, folder, played):
    before = contents(folder)
    assert_same(stored_study().run(folder, memory=1), finished[1])
    assert_same(jm.studies.load(folder), finished[1])
    assert not played
    assert contents(folder) == before


def test_another_release_returns_a_finished_study_but_adds_no_games(finished, folder, played, monkeypatch):
    monkeypatch.setattr(importlib.metadata, "version", lambda name: "99.0")
    before = contents(folder)
    assert_same(stored_study().run(folder), finished[1])
    assert contents(folder) == before
    batches(folder)[-1].unlink()
    with pytest.raises(ValueError, match=r"the release of jaxminimax was .* and is now 99\.0"):
        stored_study().run(folder)
    assert not played


def test_any_cut_or_flipped_byte_is_refused_or_harmless(finished, folder):
    file = batches(folder)[1]
    data = file.read_bytes()
    for size in range(0, len(data), 37):
        file.write_bytes(data[:size])
        with pytest.raises(ValueError, match=f"{file.name} is cut off or damaged"):
            jm.studies.load(folder)
    for place in range(0, len(data), 37):
        file.write_bytes(data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :])
        try:
            results = jm.studies.load(folder)
        except ValueError as error:
            assert "damaged" in str(error)
        else:  # a date in the archive, say
            assert_same(results, finished[1])


@pytest.mark.parametrize(
    ("name", "replayed"), [("games/run0001-from00000004.npz", [(0, 1), (4, 4)]), ("study.json", [])]
)
def test_cut_off_file_harms_no_other_and_deleting_it_mends_the_study(finished, folder, played, name, replayed):
    file = folder / name
    file.write_bytes(file.read_bytes()[:300])
    before = contents(folder)
    with pytest.raises(ValueError, match=f"{file.name} is cut off or damaged: delete it"):
        stored_study().run(folder)
    assert contents(folder) == before
    file.unlink()
    assert_same(stored_study().run(folder), finished[1])
    assert played == replayed


def test_full_disk_harms_no_finished_batch(finished, folder, monkeypatch):
    def full(descriptor):
        os.ftruncate(descriptor, 100)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    batches(folder)[-1].unlink()
    before = contents(folder)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(OSError, match=r"from00000008.npz cannot be written \(No space.*free some space") as caught:
            stored_study().run(folder)
    assert caught.value.errno == errno.ENOSPC
    assert contents(folder) == before
    assert_same(stored_study().run(folder), finished[1])


@pytest.mark.parametrize(
    ("changes", "difference"),
    [
        ({"key": jax.random.key(8)}, "key was"),
        ({"tables": np.where(SHORT.max() == SHORT, 1, SHORT)}, "table 'table' of 3 experts and 14 rounds was"),
        ({"forecasters": {"LabelEfficientHedge(cost=0.3)": jm.baselines.Hedge()}}, r"and is now Hedge\(\)"),
        ({"adversaries": {"Coin": jm.adversaries.Coin(0.5 + 1e-9)}}, r"was Coin\(p=0.5\) and is now Coin\(p=0.50000"),
        ({"summary": None}, "summary was Windows"),
    ],
)
def test_other_settings_are_refused_by_name(folder, changes, difference):
    before = contents(folder)
    with pytest.raises(ValueError, match=f"other settings .*{difference}"):
        stored_study(**changes).run(folder)
    assert contents(folder) == before


def test_batches_without_their_manifest_still_refuse_other_settings(folder):
    (folder / "study.json").unlink()
    with pytest.raises(ValueError, match="made with other settings"):
        stored_study(key=jax.random.key(8)).run(folder)
    assert not (folder / "study.json").exists()


def test_renamed_batch_is_refused(folder):
    batches(folder)[0].replace(batches(folder)[1])
    with pytest.raises(ValueError, match="or renamed"):
        jm.studies.load(folder)


def test_folder_without_a_finished_batch_takes_other_settings(folder):
    for file in batches(folder):
        file.unlink()
    assert len(stored_study(key=jax.random.key(8)).run(folder).games) == len(jm.studies.load(folder).games) == 40


@pytest.mark.parametrize(
    ("edit", "message"),
    [({"version": 3}, "version 3: upgrade"), ({"format": "notes"}, "no jaxminimax study"), ({"rows": []}, "damaged")],
)
def test_foreign_or_edited_manifest_is_left_alone(folder, edit, message):
    text = json.dumps(json.loads((folder / "study.json").read_text()) | edit)
    (folder / "study.json").write_text(text)
    with pytest.raises(ValueError, match=message):
        stored_study().run(folder)
    assert (folder / "study.json").read_text() == text


def test_pickle_in_a_batch_is_not_loaded(folder):
    file = batches(folder)[0]
    with np.load(file) as archive:
        arrays = dict(archive)
    np.savez(file, **arrays | {"regret": arrays["regret"].astype(object)})
    with pytest.raises(ValueError, match="damaged"):
        jm.studies.load(folder)


def test_what_is_no_folder_of_a_study_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"holds no study\.json"):
        jm.studies.load(tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="file cannot be written"):
        stored_study().run(tmp_path / "file")


def test_folder_of_version_1_still_opens():
    """Hedge on two rounds of the experts 0 and 1, against the outcomes 1, 1. Never make it again."""
    results = jm.studies.load(Path(__file__).parent / "version1")
    regret = 1 / 2 + 1 / (1 + np.exp(np.sqrt(4 * np.log(2))))
    (row,) = results.table.to_dict("records")
    assert (row["forecaster"], row["games"], row["labels_mean"]) == ("Hedge", 3, 2)
    assert (row["total_mean"], row["bound"]) == pytest.approx((regret + 0.5, np.sqrt(np.log(2)) + 0.5))
    np.testing.assert_allclose(results.summaries[0]["loss"], np.full((3, 1), regret / 2), rtol=1e-6)


@pytest.mark.long
def test_study_of_release_0_1_0_is_returned_untouched_and_gains_new_runs_but_no_games(tmp_path, played):
    old = Path(shutil.copytree(Path(__file__).parent / "release_0_1_0", tmp_path / "old"))
    expected, text = pd.read_csv(old / "table.csv").drop(columns="note"), (old / "study.toml").read_text()

    def run(text):
        (old / "study.toml").write_text(text)
        return jm.studies.read(old / "study.toml").run(old / "results").table

    before = contents(old / "results")
    for table in run(text), jm.studies.load(old / "results").table:
        pd.testing.assert_frame_equal(table[expected.columns], expected)
    with pytest.raises(ValueError, match=r"release of jaxminimax was 0\.1\.0"):
        run(text.replace("games = 3", "games = 4"))
    with pytest.raises(ValueError, match=r"was Hedge\(\) and is now AdaHedge"):
        run(text.replace('kind = "Hedge"', 'kind = "AdaHedge"\nname = "Hedge"'))
    assert before.items() <= contents(old / "results").items()
    assert not played

    grown = run(text + '[[forecasters]]\nkind = "FollowTheLeader"')
    assert played == [(0, 1), (0, 2), (2, 2)]
    pd.testing.assert_frame_equal(grown[expected.columns][:4], expected)
    assert jm.studies.load(old / "results").table.equals(grown)


@pytest.fixture
def release_0_2_0(tmp_path):
    return Path(shutil.copytree(Path(__file__).parent / "release_0_2_0", tmp_path / "old"))


def test_folder_of_release_0_2_0_opens_and_its_study_is_returned_untouched(release_0_2_0, played):
    folder, expected = release_0_2_0 / "results", pd.read_csv(release_0_2_0 / "table.csv")
    expected[["note", "rules"]] = expected[["note", "rules"]].fillna("")
    before = contents(folder)
    pd.testing.assert_frame_equal(jm.studies.load(folder).table, expected)
    table = jm.studies.read(release_0_2_0 / "study.toml").run(folder).table
    pd.testing.assert_frame_equal(table, expected[1:].reset_index(drop=True))
    assert before.items() <= contents(folder).items()
    assert not played


def test_stored_forecaster_that_had_to_be_rewritten_keeps_its_rows_and_joins_under_a_new_name(release_0_2_0):
    def run(name):
        tables, planted = jm.studies.Generated("uniform", 3, 6, per_game=True), jm.adversaries.Planted(1, 0.2)
        settings = {"games": 3, "key": jax.random.key(3), "summary": jm.studies.RegretCurve(2)}
        return jm.studies.Study(tables, {name: Echo()}, planted, **settings).run(folder)

    folder = release_0_2_0 / "results"
    before = contents(folder / "games")
    with pytest.raises(ValueError, match=r"forecaster 'Echo' was Echo#.* new name.* still open with studies.load"):
        run("Echo")
    run("rewritten")
    assert before.items() <= contents(folder / "games").items()
    assert jm.studies.load(folder).table["forecaster"].tolist() == ["rewritten", "Echo", "Hedge", "Hedge"]
