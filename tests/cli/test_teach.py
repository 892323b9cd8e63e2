from pathlib import Path

import pandas as pd
import pytest

import jaxminimax as jm

# A false label on the first row rules out both c and d. `twin` is a copy of `a`.
MODELS = "id,a,twin,b,c,d\n=p,0,0,1,0,0\nq,0,0,0,1,0\nr,0,0,0,1,0\ns,0,0,0,0,1\nt,0,0,0,0,1\n"


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {}),
        ("--method optimal --flips 1 --slack 1", {"method": "optimal", "flips": 1, "slack": 1}),
        ("--noise 0.1 --failure 0.01", {"noise": 0.1, "failure": 0.01}),
        ("--tolerance 0.2", {"tolerance": 0.2}),
        ("--tolerance 0.2 --no-lie", {"tolerance": 0.2, "lie": False}),
    ],
)
def test_the_rows_listed_are_the_lesson_of_the_library(run, flags, options):
    Path("models.csv").write_text(MODELS)
    found, table = run(f"teach models.csv --target A {flags} --json").json, pd.read_csv("models.csv", index_col=0)
    lesson = jm.teaching.teach(table.to_numpy().T, 0, **options)
    listed = [(row["id"], row["label"]) for row in found["rows"] for _ in range(row["times"])]
    assert listed == list(zip(table.index[lesson.points], lesson.labels, strict=True))
    assert found["acceptable"] == table.columns[lesson.acceptable].tolist()
    assert f"lesson of {len(lesson)} example" in run(f"teach models.csv --target a {flags}").out


def test_the_text_names_copies_and_lies_and_the_output_keeps_the_ids(run):
    assert "No row can tell it from 'twin'" in run("teach - --target a", MODELS).out
    assert "1 (a lie)" in run("teach - --target a --tolerance 0.2 --output lesson.csv", MODELS).out
    assert Path("lesson.csv").read_text() == "id,label,times,contradicts,lie\n'=p,1,1,2,True\n"
    assert "No row is needed" in run("teach - --target a --experts a,twin", MODELS).out


def test_a_tolerance_counts_errors_against_the_outcomes_if_there_are_any(run):
    lines = zip(MODELS.splitlines(), ["y", *"01100"], strict=True)
    scored = "".join(f"{line},{outcome}\n" for line, outcome in lines)
    assert run("teach - --target a --tolerance 0 --json", scored).json["acceptable"] == ["a", "twin", "c"]
    assert run("teach - --target a --json", scored).json["acceptable"] == ["a", "twin"]
    assert "'t' is blank" in run("teach - --target a --tolerance 0", scored[:-2]).error


def test_probabilities_need_a_threshold(run):
    soft = MODELS.replace(",1", ",0.8")
    assert "id '=p', column 'b' is 0.8" in run("teach - --target a", soft).error
    rounded, hard = run("teach - --target a --threshold 0.5 --json", soft), run("teach - --target a --json", MODELS)
    assert rounded.json["rows"] == hard.json["rows"]


def test_refusals_name_the_setting(run):
    assert "'twin'" in run("teach - --target twins", MODELS).error
    assert "Error: noise is 0.6" in run("teach - --target a --noise 0.6", MODELS).error
    assert "use flips in place" in run("teach - --target a --noise 0.1 --failure 0", MODELS).error


def test_classes_are_taught_by_name_and_a_gap_is_never_sent(run):
    table = "id,a,b,c,d\np,,Ant,Ant,Bee\nq,Cat,Bee,Cat,Cat\nr,Bee,Bee,Ant,\n"
    found = run("teach - --target a --json --output lesson.csv", table).json
    assert [(row["id"], row["label"]) for row in found["rows"]] == [("r", "Bee"), ("q", "Cat")]
    assert pd.read_csv("lesson.csv")["label"].tolist() == ["Bee", "Cat"]
    assert "Cat" in run("teach - --target a --noise 0.55 --flips 1", table).out
    assert "--positive" in run("teach - --target a --threshold 0.5", table).error
