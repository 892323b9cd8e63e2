"""Commands run in this process, on tables of one shape, so that each program is compiled once."""

import io
import json
from dataclasses import dataclass

import jax
import numpy as np
import pandas as pd
import pytest

from jaxminimax.cli import main


@dataclass
class Done:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)

    @property
    def error(self):
        """The one line that a refusal ends with."""
        assert self.status and not self.out
        assert self.err.count("Error: ") == 1
        return self.err.splitlines()[-1]


@pytest.fixture(scope="package", autouse=True)
def quick_compiles():
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture
def frame():
    """Four experts on 80 rounds. Some ids and names would be a formula or markup if they were not kept as text."""
    random = np.random.RandomState(0)
    outcomes = random.randint(2, size=80)
    errors = {"good": 0.05, "[red]fair": 0.3, "=poor": 0.4, "coin": 0.5}
    experts = {name: outcomes ^ (random.rand(80) < rate) for name, rate in errors.items()}
    ids = [f"{'=q+-@'[k % 5]}x{k}" for k in range(80)]
    texts = [f"[bold]case {k}[/bold], \x1b[2J in full" for k in range(80)]
    return pd.DataFrame({"id": ids, "text": texts, **experts, "outcome": outcomes})


@pytest.fixture
def run(frame, tmp_path, monkeypatch, capsys):
    """Run a command line in a folder that holds the table with its outcomes, full.csv, and without, pool.csv."""
    monkeypatch.chdir(tmp_path)
    frame.to_csv("full.csv", index=False)
    frame.drop(columns="outcome").to_csv("pool.csv", index=False)

    def run(line, stdin=""):
        monkeypatch.setattr("sys.stdin", io.StringIO(stdin) if isinstance(stdin, str) else stdin)
        status = main(line.split())
        return Done(status, *capsys.readouterr())

    return run


@pytest.fixture
def load(run):
    """Three experts on 40 days, with a gap, and an outcome far above all their predictions."""
    random = np.random.default_rng(0)
    truth = 100 + 10 * random.normal(size=40)
    experts = {name: truth + noise * random.normal(size=40) for name, noise in {"a": 6, "b": 2, "c": 9}.items()}
    frame = pd.DataFrame({"date": pd.date_range("2026-01-01", periods=40).date, **experts, "outcome": truth}).round(2)
    frame.loc[5, "a"], frame.loc[30, "outcome"] = None, 400
    frame.to_csv("load.csv", index=False)
    return frame
