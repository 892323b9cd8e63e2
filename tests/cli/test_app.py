import inspect
import io
import subprocess
import sys
import threading
from dataclasses import fields
from importlib.metadata import version

import pytest
import typer

import jaxminimax as jm
from jaxminimax.cli import terminal
from jaxminimax.cli.app import EXAMPLES, app
from jaxminimax.cli.options import Reader


def test_help_and_version_load_neither_jax_nor_pandas():
    script = """
import runpy, sys
from jaxminimax.cli import main
for command in "forecast", "label", "pick", "plan", "teach", "study":
    assert main([command, "--help"]) == 0
assert main([]) == 0
sys.argv = ["jaxminimax", "--version"]
try:
    runpy.run_module("jaxminimax", run_name="__main__")
finally:
    assert not {"jax", "pandas", "matplotlib"} & set(sys.modules)
"""
    out = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, encoding="utf-8").stdout
    assert out.count("Examples:") == 7
    assert "<bool>" not in out and "<list" not in out
    assert out.endswith(f"jaxminimax {version('jaxminimax')}\n")


def test_every_keyword_of_the_reader_is_a_flag_of_every_command_that_reads():
    keywords = set(inspect.signature(jm.tables.read).parameters) - {"source", "live"}  # --live is forecast's own
    assert {field.name for field in fields(Reader)} == keywords
    for name in "forecast", "label", "pick", "plan", "teach":
        flags = {flag for option in typer.main.get_command(app).commands[name].params for flag in option.opts}
        assert {f"--{keyword.replace('_', '-')}" for keyword in keywords} <= flags


def test_the_examples_in_the_help_parse():
    commands = typer.main.get_command(app).commands
    for name, *arguments in (example.split() for examples in EXAMPLES.values() for example in examples):
        assert not commands[name].make_context(name, arguments).args


@pytest.mark.parametrize(
    ("line", "status", "mend"),
    [
        ("forecast absent.csv", 1, "give the path of a readable file"),
        ("forecast pool.csv", 1, "--unlabelled"),
        ("forecast pool.csv --cost 0.1", 1, "'jaxminimax label TABLE --cost 0.1 --seed 0 --labels FILE'"),
        ("forecast pool.csv --budget 9", 1, "'jaxminimax plan TABLE --budget 9 --seed 0 --output FILE'"),
        ("forecast --percent", 1, "--percent needs a table"),
        ("forecast full.csv --missing zero", 1, "'half', 'mean', 'error'"),
        ("forecast full.csv --output full.csv", 1, "is an input"),
        ("forecast full.csv --output absent/out.csv", 1, "no such folder"),
        ("forecast full.csv --plot regret.csv", 1, ".png"),
        ("forecast full.csv --plot regret", 1, ".png"),
        ("forecast full.csv --cost nan", 2, "--cost"),
        ("forecast full.csv --cost 1e39", 2, "from 0 to 1e9"),
        ("forecast full.csv --output pool.csv", 1, "--force"),
        ("forecast full.csv --cost -1", 2, "--cost"),
        ("forecast full.csv --budget -1", 2, "--budget"),
        ("forecast full.csv --coast 1", 2, "--cost"),
        ("forecast full.csv --advice best", 2, "leader, stack or mixture"),
        ("forecast full.csv --live --advice stack", 1, "use --advice mixture"),
        ("forecast full.csv --loss square --advice stack", 1, "use --advice mixture"),
        ("forecast full.csv --live --cost 0.1", 1, "leave out --cost"),
        ("forecast full.csv --delay 2 --budget 9", 1, "--delay sees every outcome"),
        ("forecast full.csv --switches 1 --loss brier", 1, "--advice mixture"),
        ("forecast full.csv --switches 1 --live", 1, "cannot go with --live"),
        ("plan pool.csv", 2, "--budget"),
        ("plan pool.csv --budget 9 --output pool.csv", 1, "is an input"),
        ("label pool.csv --labels new.csv", 1, "--cost A"),
        ("label - --cost 0.1 --labels new.csv", 1, "standard input"),
        ("label pool.csv --cost 0.1 --labels pool.csv", 1, "is an input"),
        ("label pool.csv --cost 0.1 --labels full.csv", 1, "not a labels file"),
        ("label pool.csv --cost 0.1 --labels new.csv --output ./new.csv", 1, "another name"),
        ("pick pool.csv", 1, "--labels FILE"),
        ("pick full.csv --confidence 95", 2, "95% is 0.95"),
        ("pick full.csv --tolerance 1", 2, "0.01"),
        ("pick full.csv --loss log", 1, "leave out --loss"),
        ("study absent.toml", 1, "does not exist"),
    ],
)
def test_bad_input_gets_one_line_and_changes_no_file(run, tmp_path, line, status, mend):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    done = run(line)
    assert (done.status, done.err.count("\n")) == (status, 1)
    assert mend in done.error
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_bad_cell_is_named_by_line_and_column(run):
    assert "line 3, column 'b'" in run("forecast -", "a,b,y\n0,1,1\n0.5,1.5,0\n").error


def test_a_plot_without_matplotlib_is_refused_before_the_table_is_read(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert ".[plot]" in run("forecast absent.csv --plot regret.png").error


def test_a_mean_is_shown_to_the_digits_that_its_error_allows():
    pairs = (69.984, 0.081), (87.47, 0.101), (471.2, 1.44), (1234.5, 31), (0.75, 0), (-1e-9, 0)
    shown = ["69.98 ± 0.08", "87.47 ± 0.10", "471.2 ± 1.4", "1,234 ± 31", "0.75", "0"]
    assert [terminal.with_error(*pair) for pair in pairs] == shown


@pytest.mark.parametrize("on_terminal", [False, True])
def test_long_work_shows_progress_on_a_terminal_and_in_a_pipe(monkeypatch, on_terminal):
    shown = threading.Event()

    class Screen(io.StringIO):
        def isatty(self):
            return on_terminal

        def write(self, text):
            if "Playing round 2 (" in text:
                shown.set()
            return super().write(text)

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", Screen())
    monkeypatch.setattr(sys, "__stderr__", sys.stderr)
    for name in "PATIENCE", "_due":
        monkeypatch.setattr(terminal, name, 0.5)
    with terminal.progress("Compiling") as show:
        show("Playing round 2")
        assert shown.wait(60)


def test_ctrl_c_ends_the_process_without_waiting_for_other_threads():
    script = """
import sys, threading
from jaxminimax.cli import app, main
@app.app.command()
def interrupted():
    threading.Thread(target=threading.Event().wait).start()
    print("so far")
    raise KeyboardInterrupt
sys.argv = ["jaxminimax", "interrupted"]
sys.exit(main())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (130, "so far\n", "")
