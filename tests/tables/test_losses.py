"""Tables of classes, of chances of classes and of real numbers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxminimax as jm
from jaxminimax import tables
from jaxminimax.tables import cells

NAN = np.nan
PETS = "id,text,a,b,y / 1,one,cat,Dog,cat / 2,two,owl,,dog / 3,three,CAT,owl,owl"
MATCHES = "a:home,a:draw,a:away,b:home,b:draw,b:away,y / 0.5,0.25,0.25,,,,draw / 0.2,0.3,0.5,1,0,,Away"
LOAD = "date,a,b,y / 2024-01-01,1200.5,-3,1100 / 2024-01-02,,7,"

# The table, the flags, the loss, the classes, the experts and the outcomes.
READINGS = [
    (PETS, {}, "zero-one", "cat Dog owl", [[0, 2, 0], [1, -1, 2]], [0, 1, 2]),
    ("home,away,a,y / Ely,Rye,H,D / Rye,Ely,D,H", {}, "zero-one", "D H", [[1, 0]], [0, 1]),
    ("a,b,y / spam,ham,ham / ham,ham,spam", {}, "zero-one", "ham spam", [[1, 0], [0, 0]], [0, 1]),
    ("a,b,y / 10,2,10 / 2,0,0 / 0,10,2", {}, "zero-one", "0 2 10", [[2, 1, 0], [1, 0, 2]], [2, 0, 1]),
    ("a,b,y / 731,731,731 / 88,412,88", {}, "zero-one", "88 412 731", [[2, 0], [2, 1]], [2, 0]),
    ("a,b,y / B,C,A / C,B,B / B,B,", {}, "zero-one", "B C A", [[0, 1, 0], [1, 0, 0]], [2, 0, NAN]),
    ("a,b,y / yes,maybe,yes / maybe,no,", {}, "zero-one", "maybe no yes", [[2, 0], [0, 1]], [2, NAN]),
    ("a,b,y / 2,-1,2 / 3,2,3", {"missing_value": -1}, "zero-one", "2 3", [[0, 1], [-1, 0]], [0, 1]),
    ("a,b,y / B,C,? / C,B,B", {"missing_outcome": "?"}, "zero-one", "B C", [[0, 1], [1, 0]], [NAN, 0]),
    ("a,b,y / -1,0,1 / 1,-1,0 / 0,0,-1", {"loss": "zero-one"}, "zero-one", "-1 0 1", [[0, 2, 1], [1, 0, 1]], [2, 1, 0]),
    ("a,y / 1,0 / 0,2", {"loss": "zero-one"}, "zero-one", "0 1 2", [[1, 0]], [0, 2]),
    ("a,b,y / 0.2,,1", {"loss": "zero-one"}, None, "0 1", [[0.2]], [1]),
    ("a,y / 0.2,yes / ,no", {"loss": "log"}, "log", "no yes", [[0.2, NAN]], [1, 0]),
    ("a,y / 0.2,1 / ,0", {"loss": "brier", "missing": "half"}, "brier", "0 1", [[0.2, 0.5]], [1, 0]),
    ("a,y / A,B / ,A", {"loss": "brier"}, "brier", "A other", [[[1, 0], [NAN, NAN]]], [1, 0]),
    ("a,y / A,B / ,A", {"missing": "half"}, "zero-one", "A B", [[[1, 0], [0.5, 0.5]]], [1, 0]),
    ("a,b,y / A,,B / B,A,A", {"missing": "mean"}, "zero-one", "A B", [[[1, 0], [0, 1]], [[1, 0], [1, 0]]], [1, 0]),
    (
        MATCHES,
        {"loss": "log"},
        "log",
        "home draw away",
        [[[0.5, 0.25, 0.25], [0.2, 0.3, 0.5]], [[NAN] * 3, [1, 0, 0]]],
        [1, 2],
    ),
    (MATCHES, {"positive": "draw"}, None, "away draw", [[0.25, 0.3], [0.5, 0]], [1, 0]),
    ("m_0,m_1,n_0,n_1,y / 0.2,0.8,1,0,1", {}, None, "0 1", [[0.8], [0]], [1]),
    ("cat,dog,owl,y / 0.33,0.33,0.33,owl", {}, "zero-one", "cat dog owl", [[[1 / 3] * 3]], [2]),
    ("m_0,m_1,y / 0.2,0.8,1 / 0.7,0.3,0", {}, None, "0 1", [[0.2, 0.7], [0.8, 0.3]], [1, 0]),
    (
        "q,model,class,p,y / 1,m,cat,0.75,dog / 1,m,dog,0.25,dog",
        {"long_columns": "q,model+class,p"},
        "zero-one",
        "cat dog",
        [[[0.75, 0.25]]],
        [1],
    ),
    (LOAD, {"loss": "square"}, "square", "", [[1200.5, NAN], [-3, 7]], [1100, NAN]),
    (LOAD, {"loss": "absolute", "missing": "mean"}, "absolute", "", [[1200.5, 7], [-3, 7]], [1100, NAN]),
    ("a,b,y / 0,1,-9 / -9,2,0", {"loss": "square", "missing_value": -9}, "square", "", [[0, NAN], [1, 2]], [NAN, 0]),
    ("a,y / 0,0 / 5,5", {"loss": "square", "missing_outcome": 0}, "square", "", [[0, 5]], [NAN, 5]),
]


@pytest.mark.parametrize("as_frame", [False, True])
@pytest.mark.parametrize(("text", "flags", "loss", "classes", "experts", "outcomes"), READINGS)
def test_a_table_is_read_as_the_game_that_it_fits(file, text, flags, loss, classes, experts, outcomes, as_frame):
    path = file(text.replace(" / ", "\n"))
    table = tables.read(pd.read_csv(path) if as_frame else path, **flags)
    assert table.loss == loss
    assert table.class_names[-1:] == tuple(classes.split()[-1:])
    assert loss is None or table.class_names == tuple(classes.split())
    assert_allclose(table.experts, experts)
    assert_array_equal(table.outcomes, outcomes)


@pytest.mark.parametrize(
    ("text", "flags", "parts"),
    [
        (LOAD, {}, ["line 2, column 'y'", "--loss"]),
        ("a,b,y / 120,131,125 / 88,95,90 / 61,77,70", {}, ["--loss square", "--loss zero-one"]),
        ("a,b / 12.5,13.1 / 480,210", {"unlabelled": True}, ["--loss"]),
        ("a,b,y / 70,70,1 / 20,20, / 90,90,0", {}, ["--percent"]),
        ("a,b,y / ?,?,1 / 1,0, / 0,1,0", {}, ["--missing-value"]),
        ("a,b,y / spam,0.2,ham / ham,0.9,spam", {}, ["--positive"]),
        ("a,b,y / 2,-1,2 / 3,2,3", {}, ["line 2, column 'b'", "--missing-value -1", "--loss zero-one"]),
        ("a,b,y / B,C,? / C,B,B", {}, ["line 2, column 'y'", "--missing-outcome '?'"]),
        ("a,b,y / B,C,C / C,(B),B", {}, ["line 3, column 'b'", "looks like the class 'b'"]),
        (PETS, {"missing": "error"}, ["line 3, column 'b'", "missing prediction"]),
        (PETS, {"loss": "square"}, ["line 2, column 'y'", "is not a number"]),
        (MATCHES.replace("draw /", "tie /"), {}, ["line 2, column 'y'", "'home', 'draw', 'away'"]),
        (MATCHES.replace("0.3,", "0.6,"), {}, ["line 3, column 'a:home'", "add up to 1.3"]),
        (MATCHES, {"positive": "win"}, ["--positive", "'home', 'draw', 'away'"]),
        ("a_neg,a_pos,b_neg,b_pos,y / 0.2,0.8,0.3,0.7,1", {}, ["'neg', 'pos'", "--positive"]),
        (LOAD, {"loss": "square", "missing": "half"}, ["--missing mean"]),
        (LOAD, {"loss": "square", "positive": 1}, ["--positive", "--loss square"]),
        (LOAD, {"loss": "pinball"}, ["--level"]),
        (LOAD, {"loss": "pinball", "level": 90}, ["--level is 90"]),
        (LOAD, {"loss": "square", "level": 0.9}, ["--loss pinball"]),
        (LOAD, {"loss": "mse"}, ["'square'"]),
        ("a,y / 5,1 / 1e30,2", {"loss": "square"}, ["line 3, column 'a'", "limit"]),
        ('a,y / 5,7 / "1,234",2', {"loss": "square"}, ["line 3, column 'a'", "thousands"]),
    ],
)
def test_a_doubtful_table_is_refused_with_the_flag(refusal, text, flags, parts):
    message = refusal(text, **flags)
    assert [part for part in parts if part not in message] == [], message


@pytest.mark.parametrize("form", ["{}:{}", "{}_{}", "{1}.{0}", "{} ({})", "{}[{}]"])
@pytest.mark.parametrize("outcome", ["not_spam", None])
def test_a_name_may_join_the_expert_and_the_class_in_many_ways(form, outcome):
    names = [form.format(expert, word) for expert in ("net_a", "net_b") for word in ("spam", "not_spam")]
    table = tables.read(pd.DataFrame([[0.25, 0.75, 1, 0]], columns=names).assign(y=outcome))
    assert (table.names, table.class_names) == (("net_a", "net_b"), ("spam", "not_spam"))
    assert table.experts.tolist() == [[[0.25, 0.75]], [[1, 0]]]


@pytest.mark.parametrize(
    "text",
    [
        'a,y / "1,234.5","1,000" / 7,"2,000,000"',
        "a;y / 1.234,5;1.000 / 7;2.000.000",
        "a;y / 1 234,5;1\u202f000 / 7;2 000 000",
        "a,y / 1'234.5,1'000 / 7,2000000",
    ],
)
def test_other_cells_tell_a_separator_of_thousands_from_a_point(read, text):
    table = read(text, loss="square")
    assert (table.experts.tolist(), table.outcomes.tolist()) == ([[1234.5, 7]], [1000, 2_000_000])


def test_a_table_gives_the_game_of_its_loss(read):
    assert read(PETS).game.loss.classes == 3
    assert read(LOAD, loss="pinball", level=0.75).game.loss.level == 0.75
    for text, loss in [(MATCHES, "brier"), (MATCHES, "log"), (LOAD, "square"), (LOAD, "absolute")]:
        assert isinstance(read(text, loss=loss).game.loss, getattr(jm.losses, loss.title()))
    binary = tables.example()
    assert binary.game is binary.experts


def test_the_game_of_many_hard_chances_takes_their_labels(read, monkeypatch):
    monkeypatch.setattr("jaxminimax.tables.classes.MOST_CHANCES", 0)
    table = read(PETS, loss="brier")
    assert (table.experts.dtype, table.experts.shape, table.game.loss.classes) == (np.float16, (2, 3, 4), 4)
    assert_array_equal(table.game.experts, read(PETS).experts)


def test_real_outcomes_come_from_other_files_too(read):
    table = read("id,a / p,1.5 / q,20 / r,3", outcomes=("id,y / q,19.25", "id,obs / p,-1 / q,19.250"), loss="square")
    assert_array_equal(table.outcomes, [-1, 19.25, NAN])


def random_labels(rounds, count=6):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.choice(["A", "B", "C", "D", None], (rounds, count))).add_prefix("m")
    return frame.assign(topic=random.choice(["law", "art"], rounds), prose=[f"Is it {k}?" for k in range(rounds)])


def test_no_answer_changes_an_experts_label():
    frame = random_labels(30)
    unlabelled = tables.read(frame, unlabelled=True)
    assert unlabelled.names == tuple(frame)[:6]
    for answers in (["A"], ["0", "A"], ["D", "C", "B", "A"] * 7):
        assert_array_equal(tables.read(frame.assign(y=pd.Series(answers))).experts, unlabelled.experts)


@pytest.mark.parametrize(
    ("rows", "flags"),
    [
        (["0.5,,1", "0.25,,", "1,0.75,0"], {}),
        (["15,,-3", "2.5,,", "1,75,0"], {"loss": "square"}),
        (["A,,B", "B,,", "C,A,C"], {}),
    ],
)
def test_a_live_row_is_read_the_same_as_the_table_grows(read, rows, flags):
    early, late = (read(" / ".join(["a,b,y", *rows[:count]]), live=True, **flags) for count in (2, 3))
    assert early.names == late.names == ("a", "b")
    assert_array_equal(early.experts, late.experts[:, :2])


@pytest.mark.parametrize("flags", [{}, {"positive": "A"}])
def test_columns_read_end_to_end_agree_with_those_read_in_turn(file, monkeypatch, flags):
    path = file(random_labels(9, count=7).assign(y=[*"ABCDABCD", None]).to_csv(index=False))
    mixed = file("a,b,c,d,e,y\n0.5,yes,20%,a b,,1\n-nan,no,NA,c d,,0\n")

    def results():
        found = (tables.read(path, **flags), tables.read(mixed))
        return [(table.experts.tolist(), table.names, table.notes, table.details.to_dict()) for table in found]

    together = results()
    monkeypatch.setattr(cells, "BATCH", 3)
    assert results() == together
    monkeypatch.setattr(cells, "SHORT", 0)
    assert results() == together
