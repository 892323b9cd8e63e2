"""The files in format_2/ were written by release 0.2.0. Each labels file stops part of the way, and holds one skip."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from tests.cli.people import Person, naming_classes

STORED = Path(__file__).parent / "format_2"


@pytest.fixture
def frame(frame, request):
    return naming_classes(frame) if request.getfixturevalue("name").startswith("classes") else frame


def stored_rows(name):
    return pd.read_csv(STORED / name).assign(id=lambda rows: rows["id"].str.lstrip("'"))


@pytest.mark.parametrize("name", ["cost.csv", "budget.csv", "classes_cost.csv", "pick.csv"])
@pytest.mark.long
def test_a_labels_file_resumes_with_every_answer_and_skip(run, frame, capsys, name):
    shutil.copy(STORED / name, "labels.csv")
    stored, person = stored_rows(name), Person(frame, capsys)
    found = run(f"{'pick' if name == 'pick.csv' else 'label'} pool.csv --labels labels.csv --json", person).json
    assert stored["outcome"].isna().sum() == 1
    assert person.asked and not set(person.asked) & set(stored["id"])
    assert Path("labels.csv").read_bytes().startswith((STORED / name).read_bytes())
    assert f"Took {len(stored) - 1} answers" in person.screen
    if name in ("budget.csv", "pick.csv"):  # a fixed schedule keeps its rows, and a search uses any answer
        assert found["labels"] == len(stored) - 1 + len(person.asked)


@pytest.mark.parametrize("name", ["plan.csv", "classes_plan.csv"])
@pytest.mark.long
def test_a_plan_is_replayed_with_the_rows_that_its_release_chose(run, frame, name):
    shutil.copy(STORED / name, name)
    found = run(f"forecast pool.csv --outcomes {name} --output out.csv --json").json
    assert frame["id"][pd.read_csv("out.csv")["queried"] == 1].tolist() == stored_rows(name)["id"].tolist()
    assert (found["labels"], found["unanswered"]) == (len(stored_rows(name)), 0)


@pytest.mark.parametrize("name", ["pick_batch.csv"])
def test_a_batch_of_a_search_gives_every_answer(run, name):
    shutil.copy(STORED / name, name)
    assert run(f"pick pool.csv --outcomes {name} --json").json["labels"] == len(stored_rows(name)) == 8
