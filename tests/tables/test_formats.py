import gzip
import io
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from jaxminimax import tables
from jaxminimax.tables import cells, sheet

EXPERTS = np.tile([[0.25, 1, 0.5, 0.125], [0.75, 0, 0.5, 1]], 20)
OUTCOMES = np.tile([1, 0, 0, 1], 20)
FRAME = pd.DataFrame({"café": EXPERTS[0], "b": EXPERTS[1], "outcome": OUTCOMES})


def check(table, rounds=80):
    assert table.names == ("café", "b")
    assert_array_equal(table.experts, EXPERTS[:, :rounds])
    assert_array_equal(table.outcomes, OUTCOMES[:rounds])


def each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


SPELLINGS = {
    "plain": lambda text: text,
    "tabs": lambda text: text.replace(",", "\t"),
    "pipes": lambda text: text.replace(",", "|"),
    "spaces": lambda text: "# " + text.replace(",", "  "),
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "quoted decimal commas": each_line(lambda line: '"' + line.replace(",", '","').replace(".", ",") + '"'),
    "declared separator": lambda text: "sep=;\n" + text.replace(",", ";"),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 unmarked": lambda text: text.encode("utf-16-be"),
    "Windows-1252": lambda text: text.encode("cp1252"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "no last line end": str.rstrip,
    "empty lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "lines of spaces": lambda text: text.replace("\n", "\n  \n"),
    "rows of separators": lambda text: text.replace("\n", "\n,,\n"),
    "title": lambda text: "Forecasts of rain\n\n" + text,
    "padded title": lambda text: "Forecasts,,\nRows,80,\n,,\n" + text,
    "title with commas": lambda text: "By Ann, Bo, Cy, Di, and Ed\n" + text,
    "stray spaces": each_line(lambda line: " " + line.replace(",", " , ") + "\u00a0"),
    "spaces before quotes": each_line(lambda line: '"' + line.replace(",", '", "') + '"'),
    "trailing separator": each_line(lambda line: line + ","),
    "trailing separator below the header": lambda text: text.replace("\n", ",\n").replace(",\n", "\n", 1),
}


@pytest.mark.parametrize("rounds", [4, 80])  # a long file takes a quicker way
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_an_ordinary_file_gives_the_arrays_of_a_clean_one(file, spelling, rounds):
    text = FRAME[:rounds].to_csv(index=False, lineterminator="\n")
    check(tables.read(file(SPELLINGS[spelling](text))), rounds)


def test_workbooks_parquet_files_and_frames_keep_their_names(tmp_path):
    FRAME.to_excel(tmp_path / "t.xlsx", startrow=2, startcol=1)
    FRAME.to_parquet(tmp_path / "t.parquet")
    for source in (
        tmp_path / "t.xlsx",
        tmp_path / "t.parquet",
        FRAME,
        FRAME.convert_dtypes(),
        FRAME.astype(object),
    ):
        check(tables.read(source))


def test_a_workbook_is_read_past_its_cover_sheet_and_errors_name_its_rows(tmp_path, refusal):
    book = openpyxl.Workbook()
    book.active.append(["About this file"])
    page = book.create_sheet("data")
    for row in (["Title"], [], ["a", "outcome"], [0.5, True], ["#DIV/0!", False]):
        page.append(row)
    book.save(tmp_path / "t.xlsx")
    assert "row 5, column 'a'" in refusal(tmp_path / "t.xlsx")
    table = tables.read(tmp_path / "t.xlsx", missing_value="#DIV/0!")
    assert table.outcomes.tolist() == [1, 0]
    assert "sheet 'data'" in " ".join(table.notes)


def test_an_npy_file_has_a_row_per_round_unless_transposed(tmp_path):
    np.save(tmp_path / "rows.npy", FRAME.to_numpy())
    np.save(tmp_path / "experts.npy", EXPERTS)
    np.save(tmp_path / "outcomes.npy", OUTCOMES)
    for table in (
        tables.read(tmp_path / "rows.npy", outcome="3"),
        tables.read(tmp_path / "experts.npy", outcomes=tmp_path / "outcomes.npy", transpose=True),
    ):
        assert_array_equal(table.experts, EXPERTS)
        assert_array_equal(table.outcomes, OUTCOMES)
    with pytest.raises(tables.TableError, match="--transpose"):
        tables.read(tmp_path / "experts.npy", outcomes=tmp_path / "outcomes.npy")


@pytest.mark.parametrize("matrix", [{"experts": EXPERTS}, {"experts": EXPERTS.T}, {"X": EXPERTS.T}])
def test_the_outcomes_of_an_npz_file_say_which_way_its_matrix_lies(tmp_path, matrix):
    np.savez(tmp_path / "t.npz", outcomes=OUTCOMES, names=["café", "b"], **matrix)
    check(tables.read(tmp_path / "t.npz"))


def test_pickles_are_never_loaded(tmp_path, refusal):
    np.save(tmp_path / "t.npy", np.array([[{}]]))
    assert "pickled" in refusal(tmp_path / "t.npy")


def test_a_pipe_is_read_without_loading_jax():
    code = "import sys, jaxminimax as jm; print(jm.tables.read('-'), jm.tables.example(), 'jax' in sys.modules)"
    data = gzip.compress(FRAME.to_csv().encode())
    printed = subprocess.run([sys.executable, "-c", code], input=data, capture_output=True, check=True).stdout
    assert printed.startswith(b"Table(2 experts, 80 rounds, 80 outcomes)")
    assert printed.split()[-1] == b"False"


def test_standard_input_may_be_any_text_stream(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO(FRAME.to_csv()))
    check(tables.read("-"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a,b,y / 1,0,1 / 1,0 / 0,0,1", "line 3: 2 cells where the header has 3"),
        ("a,b,y / 1,0,1,1 / 1,0,1 / 0,0,1", "line 2: 4 cells"),
        ("a,b,y / 1,0,1,1 / 1,0,1,0", "line 2: 4 cells"),
        ("a,b,y / 1,0,1 / 1,0,1, / 0,0,1", "line 3: 4 cells"),
        ("a;b;y / 0,5;0,5;1 / 0,5;0,5 / 0,5;0,5;1", "line 3: 2 cells"),
        ('Title /  / text,a,y / "two / lines",1,1 /  / stray / break,0,1', "line 7: 1 cell "),
        ('Title /  / text,a,y / "two / lines",1,1 /  / ,, / x,7,1', "line 8, column 'a'"),
        ("a,y,text" + " / 1,0,x" * 400 + ' / 1,1,"open / 0,0,x / 0,0,x', "line 402: a quote is left open"),
        ("a,y,text" + " / 1,0,x" * 400 + ' / 1,1,"open / 0,0,"x"', "line 402: a quote is left open"),
        ("a,y" + " / 0.5,1" * 400 + " / 0.5 / 0.5,1", "line 402: 1 cell "),
        ("a,y" + " / 0.5,1" * 400 + " / 0.5x,1", "line 402, column 'a'"),
        ("a,a,y / 1,0,1", "'a' twice"),
        ("id,a,y / q1,1,1 / q2,0,1 / Mean,0.5,1", "line 4, column 'id': 'Mean' looks like a summary"),
        ("0,1 / 1,1", "names or data"),
        ("a,b,y", "no rows"),
        ("", "is empty"),
        ("[[1, 0]]", "JSON"),
    ],
    ids=lambda text: text[-30:],
)
def test_a_malformed_file_is_refused_at_its_line(refusal, text, expected):
    assert expected in refusal(text)


@pytest.mark.parametrize("start", [b"\x1f\x8b\x08", b"PK\x03\x04", b"PAR1", b"\x93NUMPY", b"\xd0\xcf\x11", b"\x81\xff"])
def test_a_damaged_or_foreign_file_is_refused_by_name(file, refusal, start):
    path = file(start + b"\x01" * 50)
    assert path.name in refusal(path)


def test_a_missing_file_or_a_folder_is_refused(tmp_path, refusal):
    assert "cannot open" in refusal(tmp_path / "absent.csv")
    assert "cannot open" in refusal(tmp_path)


@pytest.mark.parametrize("rounds", [3, 100])
@pytest.mark.parametrize("gap", ["NA", "nan", "null"])
def test_a_row_of_gaps_is_a_round_and_an_empty_row_is_not(read, rounds, gap):
    table = read("a,b,y / " + "0.1,0.2,1 / " * rounds + f"{gap},{gap},{gap} / ,, / 0.3,0.4,0")
    assert table.experts[:, rounds:].tolist() == [[0.5, 0.3], [0.5, 0.4]]
    np.testing.assert_array_equal(table.outcomes[rounds:], [np.nan, 0])


def test_spaces_in_a_single_column_separate_nothing(read):
    assert read("net 0 / 0.1 / 0.9", outcomes="true label / not spam / is spam", positive="is spam").outcomes[1] == 1


def test_a_file_without_a_header_loses_no_row(read):
    table = read("0.5,0.25,1 / 1,0,0", outcome="3")
    assert table.experts.tolist() == [[0.5, 1], [0.25, 0]]
    assert "no header" in table.notes[0]


@pytest.mark.parametrize("header", ["0.1,0.2,outcome", "0,1,outcome", "0,1,2", "101,102,103"])
def test_numbers_may_be_names(read, header):
    assert read(f"{header} / 0.5,0.25, / 1,0,", outcome=header.split(",")[2]).experts.shape == (2, 2)


def test_too_many_cells_are_refused_before_they_are_parsed(tmp_path, file, refusal, monkeypatch):
    FRAME.to_excel(tmp_path / "t.xlsx")
    FRAME.to_parquet(tmp_path / "t.parquet")
    np.savez(tmp_path / "t.npz", experts=EXPERTS)
    text = FRAME.to_csv().encode()
    monkeypatch.setattr(sheet, "MAX_CELLS", 100)
    assert "limit is 100" in refusal(FRAME)
    monkeypatch.setattr(sheet.Sheet, "__post_init__", lambda self: pytest.fail("the cells were parsed"))
    for path in [file(text), file(gzip.compress(text)), *tmp_path.glob("t.*")]:
        assert "limit is 100" in refusal(path)


def test_a_huge_file_is_judged_by_its_start(file, refusal):
    path = file("a,b,y\n" + "0,1,1\n" * 200_000)
    with path.open("ab") as stream:
        stream.truncate(1_100_000_000)  # a hole, which takes no room
    assert "limit is 500,000,000" in refusal(path)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(8))
def test_the_quick_parser_agrees_with_the_slow_one(file, monkeypatch, seed):
    random = np.random.default_rng(seed)
    texts = ["plain", "a, b", 'say "hi"', "NA", "", "x;y", "two\nlines"][: 4 + seed % 4]
    frame = pd.DataFrame(random.random((300, 3)), columns=list("abc")).mask(random.random((300, 3)) < 0.2)
    frame = frame.assign(id=[f"{k:04}" for k in range(300)], text=random.choice(texts, 300), y=1)
    path = file(frame.to_csv(index=False, na_rep=["", "NA"][seed % 2], sep=",;"[seed // 4], decimal=".,"[seed // 4]))
    quick = tables.read(path)
    monkeypatch.setattr("jaxminimax.tables.text._regular", lambda *args: None)
    for table in (quick, tables.read(path)):
        assert_array_equal(table.experts, frame[list("abc")].fillna(0.5).T)
        assert table.ids.tolist() == frame["id"].tolist()
        assert table.details["text"].tolist() == frame["text"].tolist()


def test_columns_read_on_threads_agree_with_those_read_in_turn(read, refusal, monkeypatch):
    def results():
        wide = read("note,a,none,b,y,id / first,spam,,0.2,ham,k / second,ham,,NA,spam,j", positive="spam")
        long = read("round,expert,p,y / r,a,0.1,1 / r,b,0.2, / s,b,0.3,0", long=True)
        found = [(table.experts.tolist(), table.names, table.ids.tolist(), table.notes) for table in (wide, long)]
        return found, refusal("a,b,y / 0.1,0.1,1 / 0.2,oops,0 / oops,0.3,1").split(",", 1)[1]

    in_turn = results()
    assert in_turn[0][0][:3] == ([[1, 0], [0.2, 0.5]], ("a", "b"), ["k", "j"])
    assert "column 'a'" in in_turn[1]
    monkeypatch.setattr(cells, "THREADS_FROM", 0)
    assert results() == in_turn


@pytest.mark.parametrize("cell", ["0.5", " .5 ", "0,5", "+1", "-1", "1e-3", "1.", "NA", "nan", "", "−1", "０.５"])
def test_a_cell_is_the_same_number_whatever_its_neighbours(cell):
    expected = float(cells.word(cell) or "nan")
    for neighbour in ("1", "yes", "50%", "prose"):
        parsed = cells.numbers(pd.Series([cell, neighbour]))
        assert_array_equal(parsed.values[0], expected)
        assert parsed.unreadable is None or not parsed.unreadable[0]
