import json
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

import jaxminimax as jm
from jaxminimax.cli.study import _listening_address, study

SMALL = """
seed = 3
games = 6
costs = [0.5]

[[tables]]
file = "votes.csv"
outcome = "rain"

[[forecasters]]
kind = "FollowTheLeader"

[[adversaries]]
kind = "Fixed"
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a study's file beside its table, away from the working directory."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "inputs").mkdir()
    (tmp_path / "inputs/votes.csv").write_text("no,yes,rain\n0,1,1\n0,1,0\n0,1,1\n")

    def write(text=SMALL):
        (tmp_path / "inputs/small.toml").write_text(text)
        return "inputs/small.toml"

    return write


def invoke(*arguments):
    app = typer.Typer()
    app.command()(study)
    return CliRunner().invoke(app, list(arguments), catch_exceptions=False)


def test_example_in_the_repository_is_a_study():
    assert repr(jm.studies.read(Path(__file__).parents[2] / "examples/study.toml")) == "Study(rows=4, games=200)"


def test_file_gives_the_study_that_python_would(write):
    text = """
    seed = 3
    games = 6
    batch = 2
    costs = [0.1, 0.2]
    tables = [{kind = "binary", experts = 2, rounds = [3]}]
    forecasters = [
        {kind = "Threshold", playouts = "exact"},
        {kind = "LabelEfficientHedge", cost = 0.5, guarded = true, slack = 1},
    ]
    adversaries = [{kind = "Planted", expert = 1, edge = 0.1}, {kind = "Fixed", outcomes = [0, 1, 1]}]
    summary = {kind = "Windows", count = 2}
    """
    expected = jm.studies.Study(
        jm.studies.Generated("binary", 2, 3),
        [lambda cost: jm.Threshold(cost, jm.Exact()), jm.Guarded(jm.baselines.LabelEfficientHedge(0.5), 1)],
        [jm.adversaries.Planted(1, 0.1), jm.adversaries.Fixed([0, 1, 1])],
        games=6,
        key=jax.random.key(3),
        costs=[0.1, 0.2],
        summary=jm.studies.Windows(2),
        batch=2,
    )
    assert jm.studies.read(write(text))._manifest("1.0") == expected._manifest("1.0")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("games = 6", "games = ", "not valid TOML.*line 3"),
        ("games = 6", "gmaes = 6", "gmaes is no setting here: did you mean games"),
        ("games = 6", "games = '6'", "games is '6'"),
        ("seed = 3", "", "seed is missing"),
        ("seed = 3", "seed = 4294967296", "under 2"),
        ("seed = 3", "seed = 3\nversion = 2", "version is 2"),
        ("seed = 3", "seed = 3\nsummary = 'loss'", r"\[summary\]: it is not a section"),
        ("seed = 3", "seed = 3\nsweep = {edge = [0.1]}", r"\[sweep\] has edge, which no section takes"),
        ("[0.5]", "['cheap']", r"costs\[0\]"),
        ("[[forecasters]]", "[forecasters]", r"start each one with \[\[forecasters\]\]"),
        ("FollowTheLeader", "minimax", r"\[\[forecasters\]\] number 1: kind is 'minimax': did you mean Minimax"),
        ('"FollowTheLeader"', '"Threshold"\nplayout = 3', "number 1: playout is no setting here"),
        ('"FollowTheLeader"', '"Minimax"\nplayouts = "many"', "playouts is 'many'"),
        ('"FollowTheLeader"', '"Hedge"\nslack = 1', "add guarded = true"),
        ('kind = "Fixed"', 'kind = "Planted"\nexpert = 0', "edge is missing"),
        ('kind = "Fixed"', "", "kind is missing"),
        ('outcome = "rain"', 'outcom = "rain"', "did you mean outcome"),
        ('outcome = "rain"', "", "Fixed needs an outcome for every round"),
        ("votes.csv", "absent.csv", "absent.csv"),
    ],
)
def test_mistake_in_a_file_is_placed_in_one_line(write, old, new, message):
    with pytest.raises(ValueError, match=f"small.toml: .*{message}") as caught:
        jm.studies.read(write(SMALL.replace(old, new)), notify=print)
    assert "\n" not in str(caught.value)


def test_command_runs_resumes_and_shows_a_study(write):
    first = invoke(write(), "--output", "table.csv")
    assert "table: votes, experts: 2, rounds: 3" in first.stdout
    # The leader is wrong by 1/2, 1 and 1/2, the best expert by 1, and three labels cost 3/2.
    assert first.stdout.splitlines()[-1].split() == ["1", "3", "2.5", "-"]
    assert "Saving to small-results" in first.stderr
    assert "No bound" in first.stderr
    assert "Playing" not in first.stderr

    second = invoke(write(), "--json", "--output", "table.csv")
    assert "Resuming in small-results" in second.stderr
    (row,) = json.loads(second.stdout)
    assert (row["total_mean"], row["bound"]) == (2.5, None)
    saved = pd.read_csv("table.csv")
    assert list(saved) == list(row)
    np.testing.assert_array_equal(saved["total_mean"], [2.5])
    assert invoke("small-results").stdout == first.stdout

    grown = invoke(write(SMALL.replace("games = 6", "games = 7")), "--plot", "figure.svg")
    assert "games: 7" in grown.stdout
    assert "<svg" in Path("figure.svg").read_text()


def test_section_takes_each_swept_setting_that_it_leaves_unset(write):
    text = """
    seed = 3
    games = 6
    tables = [{kind = "binary", experts = 2, rounds = 3, per_game = true}]
    forecasters = [{kind = "FollowTheLeader", guarded = true}]
    adversaries = [{kind = "Planted", expert = 1}, {kind = "Planted", expert = 0, edge = 0.5}]
    summary = {kind = "RegretCurve"}
    sweep = {edge = [0.1, 0.2], slack = [1, 2]}
    """
    planned = jm.studies.read(write(text))
    found = [(row["adversary"], row["sweep"], planned._runs[row["run"]]) for row in planned._rows]
    assert all(at["slack"] == run.forecaster.value.slack for _, at, run in found)
    assert [(name, at["edge"], run.adversary.value.edge) for name, at, run in found[:4]] == [
        ("Planted(expert=1)", 0.1, 0.1),
        ("Planted(expert=1)", 0.2, 0.2),
        ("Planted(expert=0, edge=0.5)", 0.1, 0.5),
        ("Planted(expert=0, edge=0.5)", 0.2, 0.5),
    ]


@pytest.mark.parametrize(
    ("host", "resolved", "expected"),
    [
        ("node0", "127.0.1.1", "[::]:7777"),
        ("node0", "192.0.2.1", "node0:7777"),
        ("localhost", "127.0.0.1", "localhost:7777"),
        ("127.0.0.1", None, "127.0.0.1:7777"),
        ("[::1]", None, "[::1]:7777"),
    ],
)
def test_coordinator_keeps_to_its_address_unless_no_other_host_could_reach_it(
    monkeypatch, capsys, host, resolved, expected
):
    monkeypatch.delenv("JAX_COORDINATOR_BIND_ADDRESS", raising=False)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *given, **named: [(0, 0, 0, "", (resolved, 7777))])
    assert _listening_address(f"{host}:7777") == expected
    assert ("all interfaces" in capsys.readouterr().err) == expected.startswith("[::]")


def test_names_stay_text_in_a_spreadsheet_and_on_the_terminal(write):
    file = write(SMALL.replace("[[forecasters]]", '[[forecasters]]\nname = "=é;\\u001b[2J"'))
    for _ in range(2):  # the second run knows the first one's table as its own
        result = invoke(file, "--output", "table.csv")
        assert pd.read_csv("table.csv")["forecaster"].tolist() == ["'=é;\x1b[2J"]
        assert r"=é;\x1b[2J" in result.stdout
        assert r"=é;\x1b[2J" in result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--output", "inputs/votes.csv"], "holds something else"),
        (["--output", "table.xlsx"], r"\.csv"),
        (["--output", "absent/table.csv"], "no such folder"),
        (["--plot", "figure.csv"], r"\.pdf"),
        (["--devices", "999"], "--devices is 999"),
        (["--processes", "2"], "go together"),
        (["--coordinator", "127.0.0.1", "--processes", "2", "--process", "0"], "HOST:PORT"),
        (["--coordinator", "127.0.0.1:1", "--processes", "2", "--process", "2"], "from 0 to 1"),
    ],
)
def test_bad_option_is_refused_before_any_game(write, options, message):
    with pytest.raises(ValueError, match=message):
        invoke(write(), *options)
    assert not Path("small-results").exists()


def test_missing_file_is_named():
    with pytest.raises(ValueError, match=r"absent\.toml does not exist"):
        invoke("absent.toml")


def test_command_loads_neither_jax_nor_pandas_until_it_runs():
    code = "import sys, jaxminimax.cli.study; sys.exit(bool({'jax', 'pandas'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
