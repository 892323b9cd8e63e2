import io
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import jaxminimax as jm
from tests.cli.people import Person

PICK = "pick pool.csv --labels labels.csv --json"


def verdict(done):
    return [done.json[name] for name in ("best", "candidates", "certified", "labels", "behind", "intervals")]


def filled(name, frame):
    batch = pd.read_csv(name)
    return batch.assign(outcome=batch["id"].str.lstrip("'").map(frame.set_index("id")["outcome"]))


@pytest.mark.long
def test_a_table_with_its_outcomes_answers_itself_as_the_library_does(run):
    table, found = jm.tables.read("full.csv"), run("pick full.csv --seed 2 --batch 7 --labels new.csv --json").json
    search = jm.selection.run(table.experts, table.outcomes, key=jax.random.key(2), batch=7)
    assert [found[name] for name in ("best", "candidates", "certified")] == ["good", ["good"], True]
    assert found["labels"] == search.labels < 80
    assert found["accuracies"] is None and list(found["behind"].values()) == search.behind.round(6).tolist()
    assert not Path("new.csv").exists()
    text = run("pick full.csv --plot race.png").out
    for part in (
        "Certified. With 95% confidence, good",
        "this table",
        "are estimates",
        "pass --estimate",
        "good is indeed the best",
    ):
        assert part in text
    assert Path("race.png").read_bytes().startswith(b"\x89PNG")


def test_stopping_anywhere_changes_nothing_and_no_row_is_asked_twice(run, frame, capsys):
    whole = Person(frame, capsys)
    expected = verdict(run(PICK, whole))
    assert whole.saved == list(range(len(whole.asked))) and expected[2]
    assert "more label" in whole.screen and "Points behind" in whole.screen
    Path("labels.csv").unlink()
    asked = []
    for patience in 3, 7, 1:
        person = Person(frame, capsys, patience)
        assert run(PICK, person).status == 130
        asked += person.asked[:-1]
        pd.read_csv("labels.csv").sort_values("id").assign(note="x").to_csv("labels.csv", index=False)
    done = run(PICK, person := Person(frame, capsys))
    assert (asked + person.asked, verdict(done)) == (whole.asked, expected)
    again = run(PICK)
    assert verdict(again) == expected and "afresh" not in again.err


def test_batches_in_a_spreadsheet_end_as_the_backtest_does(run, frame):
    done = run(f"{PICK} --batch 12 --output 0.csv")
    for k in range(8):
        if done.json["certified"]:
            break
        filled(f"{k}.csv", frame).sample(frac=1, random_state=0).to_csv(f"{k}.csv", index=False)
        assert "holds labels" in run(f"{PICK} --output {k}.csv").error
        done = run(f"{PICK} --batch 12 --outcomes {k}.csv --output {k + 1}.csv")
    assert not Path(f"{k}.csv").exists()
    assert verdict(done) == verdict(run(PICK)) == verdict(run("pick full.csv --batch 12 --json"))
    assert verdict(done) == verdict(run(f"pick pool.csv --json {' '.join(f'--outcomes {n}.csv' for n in range(k))}"))


def test_the_blank_rows_of_a_batch_are_asked_for_next_but_not_the_skipped(run, frame, capsys):
    run(f"{PICK} --batch 6 --output batch.csv")
    batch = filled("batch.csv", frame).astype({"outcome": object})
    batch.loc[[1, 2], "outcome"] = "skip", None
    batch.to_csv("batch.csv", index=False)
    run(f"{PICK} --outcomes batch.csv", person := Person(frame, capsys, patience=3))
    assert person.asked[0] == batch["id"][2].lstrip("'")
    done = run(f"{PICK} --outcomes batch.csv")
    assert (done.json["labels"], done.json["skipped"]) == (7, 1) and "afresh" not in done.err


@pytest.mark.long
def test_labels_from_elsewhere_count_whenever_they_come(run, frame, capsys):
    run("label pool.csv --cost 0.1 --labels labels.csv", Person(frame, capsys, patience=3))
    run(PICK, Person(frame, capsys, patience=4))
    frame[~frame["id"].isin(pd.read_csv("labels.csv")["id"].str.lstrip("'"))][["id", "outcome"]][:2].to_csv(
        "more.csv", index=False
    )
    run(f"{PICK} --outcomes more.csv", Person(frame, capsys, patience=2))
    done = run(f"{PICK} --outcomes more.csv --budget 14", person := Person(frame, capsys))
    assert (done.json["labels"], len(person.asked)) == (14, 3) and "afresh" not in person.screen
    assert not pd.read_csv("labels.csv")["id"].duplicated().any()


def test_if_other_rows_would_be_drawn_every_answer_still_counts(run, frame, capsys):
    run(PICK, first := Person(frame, capsys, patience=8))
    run(f"{PICK} --seed 9", second := Person(frame, capsys, patience=3))
    done = run(PICK, third := Person(frame, capsys))
    assert "afresh" in second.screen and "afresh" not in third.screen
    asked = first.asked[:-1] + second.asked[:-1] + third.asked
    assert (done.json["labels"], done.json["best"], done.json["seed"]) == (len(set(asked)), "good", 9)
    assert len(asked) == len(set(asked))


def test_undo_asks_for_the_same_row_again(run):
    before = verdict(run(PICK, "1\n0\n"))
    assert verdict(run(PICK, "1\nu\nu\n0\n")) == before


@pytest.mark.parametrize("count", [2, 3])
def test_classes_are_answered_by_name_and_a_new_one_is_typed_twice(run, frame, count):
    names = np.array(["Ant", "Bee", "s"])[(frame.iloc[:, 2:6] + np.arange(80)[:, None]) % count]
    pd.DataFrame(names, columns=list("abcd")).to_csv("pool.csv", index=False)
    done = run(PICK, io.StringIO("ant\nBea\nBEE\nYak\nYak\nskip\n"))
    assert "Did you mean Bee?" in done.err
    assert pd.read_csv("labels.csv")["outcome"].fillna("").tolist() == ["Ant", "Bee", "Yak", ""]
    assert verdict(done) == verdict(run(PICK)) and (done.json["labels"], done.json["skipped"]) == (3, 1)


def test_estimates_and_their_budget_are_remembered_and_end_as_the_backtest_does(run, frame, capsys):
    run(f"{PICK} --estimate --budget 45", Person(frame, capsys, patience=13))
    assert "much narrower" in run("pick pool.csv --outcomes labels.csv").out
    done = run(PICK, Person(frame, capsys))
    assert verdict(done) == verdict(run("pick full.csv --estimate --budget 45 --json"))
    for name, (low, high) in done.json["intervals"].items():
        assert low <= (frame[name] == frame["outcome"]).mean() <= high and low <= done.json["accuracies"][name] <= high
    text = run("pick pool.csv --labels labels.csv").out
    assert f"{done.json['accuracies']['good']:.1%}" in text and "much narrower" not in text
    assert run(f"{PICK} --no-estimate").json["accuracies"] is None


def test_accuracy_is_of_the_likeliest_class_and_brier_loss_shares_its_labels(run, frame, capsys):
    frame["good"], frame["coin"] = 0.45 + 0.1 * frame["good"], np.where(frame.index % 7, frame["outcome"], 0.5)
    frame.loc[:1, "=poor"] = np.nan
    frame.to_csv("full.csv", index=False)
    frame.drop(columns="outcome").to_csv("pool.csv", index=False)
    assert run("pick full.csv --json").json["best"] == "good"
    loss = ((frame["coin"] - frame["outcome"]) ** 2).mean()
    assert f"coin is indeed the best, with a Brier loss of {loss:.4f}" in run("pick full.csv --loss brier").out
    run(PICK, Person(frame, capsys, patience=4))
    assert run(f"{PICK} --loss brier", Person(frame, capsys)).json["best"] == run(PICK).json["best"] == "coin"
    assert "give brier" in run("pick full.csv --loss log").error


def test_a_model_that_may_have_lost_by_its_gaps_is_named_and_can_be_compared_without_them(run, frame, capsys):
    frame.loc[:29, "good"] = np.nan
    frame.to_csv("full.csv", index=False)
    frame.drop(columns="outcome").to_csv("pool.csv", index=False)
    text = (done := run("pick full.csv")).out
    assert "1/2" not in done.err
    assert "good has no answer on 30 rows" in text and "pass --complete-rows" in text and "fair is indeed" in text
    assert "no answer" not in run("pick full.csv --missing half").out
    run(f"{PICK} --complete-rows --budget 15", first := Person(frame, capsys, patience=5))
    done = run(f"{PICK} --budget 15", second := Person(frame, capsys))
    assert set(first.asked + second.asked) <= set(frame["id"][30:]) and "afresh" not in second.screen
    assert verdict(done) == verdict(run("pick full.csv --complete-rows --budget 15 --json"))
    assert (done.json["best"], done.json["rounds"]) == ("good", 50)
