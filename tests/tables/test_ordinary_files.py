"""Ordinary files that could pass for something else: each is read rightly, or refused with its cause."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from jaxminimax import tables
from jaxminimax.tables import answers, stamps

CASES = Path(__file__).parent / "cases"
LOGS = sorted(CASES.glob("eval_samples/*/*.jsonl"))


def losses(table):
    wrong = table.experts != table.outcomes if table.loss == "zero-one" else np.abs(table.experts - table.outcomes)
    return dict(zip(table.names, np.nansum(wrong, axis=1), strict=True))


@pytest.mark.parametrize(
    ("name", "flags", "rounds", "expected", "note"),
    [
        ("two_cases.csv", {}, 4, {"a": 4, "b": 1}, "Kept 'A', 'a', 'C', 'c' apart"),
        ("versions.csv", {"loss": "zero-one"}, 4, {"a": 3, "b": 1}, "Kept '3.1', '3.10' apart"),
        ("thousands.csv", {"loss": "absolute"}, 3, {"A": 75, "B": 95}, "separators of thousands"),
        ("warm_up.csv", {"loss": "absolute"}, 5, {"yesterday": 13, "two_day_mean": 5}, "date '2031-03-01'"),
        ("warm_up.csv", {"loss": "absolute", "live": True}, 5, {"yesterday": 13, "two_day_mean": 5}, "Left out 1"),
        ("records_array.json", {}, 3, {"first": 0.7, "second": 1.4}, ""),
        (
            "long_truth_rows.csv",
            {"loss": "absolute", "long_columns": "place+week,model,predicted", "live": True},
            2,
            {"trend": 2, "flat": 6},
            "Left out 1 row",
        ),
        (
            "long_real.csv",
            {"loss": "absolute", "long_columns": "place+week+horizon,model,predicted"},
            8,
            {"trend": 12, "flat": 36},
            "",
        ),
    ],
)
def test_each_expert_has_its_true_loss(name, flags, rounds, expected, note):
    table = tables.read(CASES / name, **flags)
    assert (len(table.ids), len(table.details), losses(table)) == (rounds, rounds, pytest.approx(expected))
    assert note in " ".join(table.notes)


@pytest.mark.parametrize(
    ("source", "flags", "part"),
    [
        (CASES / "long_real.csv", {"loss": "absolute"}, "--long-columns 'place+week+horizon,model,predicted'"),
        (CASES / "units_row.csv", {}, "line 2, column 'radar'"),
        (CASES / "two_cases.csv", {"positive": "a"}, "several spellings, 'A', 'a'"),
        ("a;y / 980;1.020 / 990;1.050", {"loss": "square"}, "line 2, column 'y': '1.020' may have"),
        ("a;y / 12;11.020 / 13.100;14.050", {"loss": "square"}, "line 3, column 'a'"),
        ("a,y / spam,spam / spam.,ham / ham,ham", {"positive": "spam"}, "'spam.' is no class"),
        ("a,y / spam,spam / ?,ham / ham,ham", {"positive": "spam"}, "--missing-value"),
        ("a,b,y / yes,no,yes / yes.,no,no", {}, "looks like the class 'yes'"),
        ('[{"a": 1, "y": 0}, 3]', {}, "record 2"),
        ('[{"a": 1, "y": 0}, / {"a": 1,]', {}, "line 2"),
        ('[{"a": 1, "y": 0}, {"a": 7, "y": 0}]', {}, "record 2, field 'a'"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_cause(refusal, source, flags, part):
    assert part in refusal(source, **flags)


def test_spellings_merge_unless_the_tables_own_outcomes_hold_both(read):
    assert losses(read("a,y / CAT,cat / Dog,dog / cat,owl")) == {"a": 1}
    assert losses(read("id,a / p,cat / q,cat / r,dog", outcomes="id,y / p,Cat / q,cat / r,dog")) == {"a": 0}
    assert read("a,y / 0.2,Yes / 0.1,yes / 0.9,NO").outcomes.tolist() == [1, 1, 0]
    long = read("a,y" + " / 1.1,1.10 / 1.1,1.1" * 40, loss="zero-one")
    assert losses(long) == {"a": 40}


@pytest.mark.parametrize("row", ["1.234,2.345", "980.125,995", "7,1.234"])
def test_three_decimals_are_what_programs_write(read, row):
    table = read(f"a,y / {row}", loss="square")
    assert [table.experts[0, 0], table.outcomes[0]] == list(map(float, row.split(",")))


@pytest.mark.parametrize(
    ("text", "flags", "errors", "never"),
    [
        ("a,b,y / spam,spam,spam / eggs,ham,ham / eggs,spam,spam / ham,ham,ham", {"positive": "spam"}, 1, "eggs"),
        ("a,b,y / 1,1,1 / 3,2,2 / 2,2,2", {"positive": 2}, 1, "3"),
        ("a,b,y / 1,1,1 / 2,1,1 / 0,0,0", {"positive": 1}, 1, "2"),
        ("a,b,y / 1,1,1 / 2,0,0 / 0,0,0", {"loss": "zero-one"}, 1, "2"),
        ("a,b,y / yes,yes,yes / maybe,no,no / no,no,no", {}, 1, "maybe"),
        ("a,b,y / cat,cat,cat / owl,dog,dog", {}, 1, "owl"),
    ],
)
def test_a_class_that_is_never_the_outcome_is_a_wrong_answer(read, text, flags, errors, never):
    table = read(text, **flags)
    assert losses(table) == {"a": errors, "b": 0}
    assert f"No outcome is {never!r}" in " ".join(table.notes)


@pytest.mark.parametrize("flags", [{"loss": "brier"}, {"loss": "log"}, {"loss": "brier", "missing": "half"}])
def test_a_later_outcome_adds_no_class_to_a_forecast_of_chances(read, flags):
    start = "a,b,y / cat,dog,cat / dog,,dog"
    early, late = read(start, **flags), read(f"{start} / cat,cat,owl / dog,cat,bat", **flags)
    assert early.class_names == late.class_names == ("cat", "dog", "other")
    assert_array_equal(early.experts, late.experts[:, :2])
    assert late.outcomes.tolist() == [0, 1, 2, 2]


def test_a_gap_is_filled_from_the_experts_classes_alone(read):
    assert read("a,b,y / cat,dog,owl / dog,,dog", missing="half").experts[1, 1].tolist() == [0.5, 0.5, 0]


def test_an_arrow_table_keeps_its_names():
    arrow = pa.table({"id": ["007", "8"], "a": [0.25, None], "y": [1, 0]})
    for source in (arrow, arrow.to_batches()[0]):
        table = tables.read(source)
        assert (table.names, table.ids.tolist(), table.experts.tolist()) == (("a",), ["007", "8"], [[0.25, 0.5]])


@pytest.fixture
def logs(tmp_path):
    """Write a sample log for each model, from a response, a target, a score and any more fields for each question."""

    def write(metric="exact_match", **models):
        for model, rows in models.items():
            records = [
                {"doc_id": k, "target": target, "filtered_resps": response, metric: score, **dict(*more)}
                for k, (response, target, score, *more) in enumerate(rows)
            ]
            (tmp_path / model).mkdir()
            (tmp_path / model / f"samples_task_{model}.jsonl").write_text("\n".join(map(json.dumps, records)))
        return sorted(tmp_path.glob("*/*.jsonl"))

    return write


def test_sample_logs_give_each_models_filtered_answer():
    table = tables.read(LOGS)
    assert losses(table) == {"large": 1, "small": 3}
    assert table.details["doc.question"][0] == "Made-up question 0?"
    assert losses(tables.read(LOGS[0])) == {"prediction": 1}


def test_a_log_of_choices_gives_the_likeliest(logs):
    first, last = ([[str(-abs(k - best)), "False"] for k in range(3)] for best in (0, 2))
    arguments = {"arguments": {f"gen_args_{k}": {"arg_1": f" {letter}"} for k, letter in enumerate("ABC")}}
    files = logs("acc", a=[(first, "0", 1), (last, "C", 1, arguments)], b=[(last, "0", 0), (last, "2", 1)])
    assert losses(tables.read(files)) == {"a": 0, "b": 1}


def test_a_log_keeps_its_first_filter_and_any_kind_of_answer(logs):
    strict = [(["0.5"], "0.5", 1, {"filter": "strict"}), (["[invalid]"], "1200", 0)]
    files = logs(a=[*strict, (["1200"], "1200", 1, {"doc_id": 1})], b=[(["x"], "0.5", 0), (["z"], "1200", 0)])
    table = tables.read(files)
    assert losses(table) == {"a": 1, "b": 2}
    assert "filters, 'strict'" in " ".join(table.notes)


def test_a_log_whose_target_is_a_worked_solution_is_refused(logs, refusal):
    message = refusal(logs(a=[(["3"], "1 + 1 = 2 #### 2", 0), (["18"], "9 * 2 = 18 #### 18", 1)]))
    assert "line 2, field 'exact_match': '1' disagrees with comparing the answer '18'" in message


@pytest.mark.parametrize("plan", sorted(CASES.glob("release_0_2/*_plan.csv")), ids=lambda path: path.stem)
def test_a_plan_of_the_last_release_opens_though_its_table_is_now_read_otherwise(plan):
    name = plan.stem.removesuffix("_plan")
    source = plan.with_name(f"{name}.csv")
    files, _ = stamps.sort_out(plan, source)
    known = answers.read(source, files, dict(files[0].stamps[0].flags), strict=True)
    typed = pd.read_csv(plan, dtype=str)["outcome"]
    assert [answer.text for answer in known.answers] == typed.tolist()
    assert not np.isnan(known.table.outcomes[[answer.row for answer in known.answers]]).any()
    note = "read the table as release 0.2.0 did" if name == "positive" else "Release 0.2.0 read the table otherwise"
    assert note in " ".join(known.table.notes)
