import io
import shutil
from pathlib import Path

import chex
import pandas as pd
import pytest

import jaxminimax as jm
from jaxminimax.labelling import buyer
from jaxminimax.tables.stamps import Terms
from tests.cli.people import Person

LABEL = "label pool.csv --cost 0.1 --labels labels.csv"
STORED = Path(__file__).parent / "format_1"


def queried(run, frame):
    found = run("forecast full.csv --cost 0.1 --output out.csv --json").json
    return frame["id"][pd.read_csv("out.csv")["queried"] == 1].tolist(), found


@pytest.mark.long
def test_it_asks_for_the_rows_that_forecast_queries_and_saves_each_answer_before_going_on(run, frame, capsys):
    (wanted, expected), person = queried(run, frame), Person(frame, capsys)
    found = run(f"{LABEL} --json", person).json
    assert person.asked == wanted
    assert person.saved == list(range(len(wanted)))
    assert r"[/bold], \x1b[2J in full" in person.screen
    again = run("forecast pool.csv --outcomes labels.csv --json").json
    for name in "certified_regret", "labels", "bound", "standings":
        assert found[name] == again[name] == expected[name]


@pytest.mark.long
def test_after_ctrl_c_it_goes_on_from_the_same_row(run, frame, capsys):
    first, second = Person(frame, capsys, patience=4), Person(frame, capsys)
    done = run(LABEL, first)
    assert done.status == 130
    assert "holds 4 answers" in done.err
    done = run("forecast pool.csv --outcomes labels.csv --json")
    assert done.json["labels"] == 4 and "jaxminimax label" in done.err
    assert run("label pool.csv --labels labels.csv", second).status == 0
    assert first.asked[:4] + second.asked == queried(run, frame)[0]
    assert "Outcome (" not in run(LABEL).err


@pytest.mark.long
def test_a_slip_is_asked_again_and_q_stops(run):
    done = run(LABEL, "maybe\n\nYes\nq\n0\n")
    assert (done.status, done.err.count("is not an outcome")) == (0, 2)
    assert pd.read_csv("labels.csv")["outcome"].tolist() == [1]


@pytest.mark.long
def test_outcomes_in_the_table_are_not_asked_for(run):
    done = run("label full.csv --cost 0.1 --labels labels.csv --json")
    assert done.json["regret"] == run("forecast full.csv --cost 0.1 --json").json["regret"]
    assert "Outcome (" not in done.err


def test_a_file_for_another_table_or_other_settings_is_refused_and_left_alone(run, frame):
    run(LABEL, "1\n0\n")
    before = Path("labels.csv").read_bytes()
    frame.iloc[::-1, :-1].to_csv("other.csv", index=False)
    assert "another table" in run(LABEL.replace("pool", "other"), "1\n").error
    assert "another table" in run("forecast other.csv --outcomes labels.csv").error
    for flags in "--cost 0.2", "--seed 1", "--budget 5":
        assert "pass --cost 0.1 --seed 0" in run(f"{LABEL} {flags}", "1\n").error
    assert "holds labels" in run("forecast full.csv --output labels.csv").error
    assert Path("labels.csv").read_bytes() == before


@pytest.mark.long
def test_a_budget_counts_the_answers_to_rows_that_are_no_longer_wanted(run, frame):
    line = "label pool.csv --budget 30 --labels labels.csv"
    run(line, "1\n")
    header, first = Path("labels.csv").read_text().splitlines(keepends=True)
    others = [name for name in frame["id"] if not first.lstrip("'").startswith(f"{name},")][:30]
    Path("labels.csv").write_text(header + "".join(f"{name},{first.split(',', 1)[1]}" for name in others))
    assert "already holds the budget" in run(line, "1\n").error


def test_a_file_of_format_1_opens_and_its_answers_are_kept_whatever_rows_they_are_for(run, frame, capsys):
    shutil.copy(STORED / "labels.csv", "labels.csv")
    before, person = Path("labels.csv").read_bytes(), Person(frame, capsys)
    stored = ["=x0", "qx1", "+x2", "-x3", "@x4", "@x79"]
    assert run(LABEL, person).status == 0
    wanted = queried(run, frame)[0]
    assert set(stored) - set(wanted)
    assert person.asked == [name for name in wanted if name not in stored]
    assert Path("labels.csv").read_bytes().startswith(before)


def test_a_skip_is_kept_and_adds_to_the_bound_what_the_prompt_said(run, frame, capsys):
    plain, skipping = run("forecast full.csv --cost 0.1 --json").json, run(LABEL, "s\n")
    assert run(LABEL, person := Person(frame, capsys)).status == 0
    assert pd.read_csv("labels.csv")["id"].str.lstrip("'").tolist()[1:] == person.asked
    found = run("forecast pool.csv --outcomes labels.csv --json").json
    assert (found["unanswered"], found["labels"], found["best"]) == (1, len(person.asked), "good")
    assert found["bound"] == pytest.approx(plain["bound"] + found["unanswered_adds"])
    assert f"adds {found['unanswered_adds']:.1f} to the bound" in skipping.err


def test_undo_takes_answers_back_even_from_an_earlier_sitting(run, frame, capsys):
    assert "nothing to undo" in run(LABEL, "u\n1\n0\ns\n").err
    assert run(LABEL, "u\nundo\nu\n").err.count("Took back") == 3
    assert run(LABEL, person := Person(frame, capsys)).status == 0
    assert person.asked == queried(run, frame)[0]


def test_an_answer_that_changes_in_a_block_already_played_is_played_again(run, frame, monkeypatch):
    monkeypatch.setattr(buyer, "BLOCK_SIZES", (40,))
    table, terms = jm.tables.read("full.csv"), Terms(0.1)
    used, fresh = buyer.Buyer(table, terms), buyer.Buyer(table, terms)
    assert used.next_wanted(1 - table.outcomes, (), lambda _: None) is None
    chex.assert_trees_all_equal(used.finish(table), fresh.finish(table))


def test_the_standings_are_shown_at_any_time(run):
    done = run(f"{LABEL} --json", "standings\n1\n0\nstandings\nq\n")
    assert "no standings before" in done.err and "In the running" in done.err
    assert (done.json["labels"], len(done.json["standings"])) == (2, 4)
    assert done.json["standings"] == run("forecast pool.csv --outcomes labels.csv --json").json["standings"]
    assert "In the running" in run(LABEL).out


def test_it_will_not_resume_under_another_positive_class(run):
    run(f"{LABEL} --positive spam", "yes\nother\n")
    assert "--positive spam" in run(f"{LABEL} --positive ham", "yes\n").error
    assert run(LABEL, "spam\n").status == 0
    assert pd.read_csv("labels.csv")["outcome"].tolist() == ["spam", "other", "spam"]


def test_an_older_copy_that_is_saved_just_before_stopping_loses_nothing(run):
    class Editor(io.StringIO):
        def readline(self):
            if (line := super().readline()) == "q\n":
                Path("labels.csv").write_text("".join(Path("labels.csv").read_text().splitlines(keepends=True)[:2]))
            return line

    assert "holds 3 answers" in run(LABEL, Editor("1\n0\n1\nq\n")).err
    assert pd.read_csv("labels.csv")["outcome"].tolist() == [1, 0, 1]
