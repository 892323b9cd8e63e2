"""Stamped files are made and read here without playing a game, so nothing is compiled."""

import contextlib
from pathlib import Path

import pandas as pd
import pytest

from jaxminimax.labelling import batches, labels_file
from jaxminimax.tables import answers
from jaxminimax.tables.stamps import Stamp, Terms


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("os.fsync", lambda descriptor: None)


@pytest.fixture
def pool():
    return pd.DataFrame({"id": list("pqrs"), "text": ["one", "", "x, y", "é"], "a": [0.1, 0.2, 0.3, 0.4], "b": 0.5})


@pytest.fixture
def labelling():
    """Open labels.csv as `label` does. What it yields has the file's `stamp`, and the `notes` that it told."""

    @contextlib.contextmanager
    def labelling(pool, **keywords):
        stored, notes = labels_file.load("labels.csv", Path("labels.csv").absolute()), []
        known = answers.read(pool, [stored], keywords, strict=True)
        with labels_file.appending(stored, known, notes.append) as file:
            file.stamp, file.notes = Stamp.of(known.table, Terms(1e-05, 12, 34), known.keywords), notes
            yield file

    return labelling


@pytest.fixture
def labelled(labelling):
    """Add answers, by their rounds, to labels.csv."""

    def labelled(pool, texts, **keywords):
        with labelling(pool, **keywords) as file:
            for row, text in texts.items():
                file.add(row, text, file.stamp)
        return pd.read_csv("labels.csv", dtype=str, keep_default_na=False)

    return labelled


@pytest.fixture
def planned():
    """A batch of some rounds, and the table as it was read."""

    def planned(pool, rows, **keywords):
        known = answers.read(pool, [], {"unlabelled": True, **keywords}, strict=True)
        return batches.batch(known, rows, [Stamp.of(known.table, Terms(budget=9), keywords)] * len(rows)), known

    return planned
