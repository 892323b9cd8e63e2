import dataclasses
import functools
import json
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxminimax as jm
from jaxminimax.game.rules import as_game
from jaxminimax.studies.fingerprint import describe, digest
from jaxminimax.studies.grid import label
from jaxminimax.studies.runs import Case, Table

# Release 0.2.0 wrote these texts. Never make them again.
STORED = json.loads((Path(__file__).parent / "release_0_2_0" / "fingerprints.json").read_text())

SOURCE = """
import jax.numpy as jnp
import jaxminimax as jm

SCALE = 2
WEIGHTS = jnp.array([1.0, 2.0])

def helper(values):
    return sum(value * SCALE for value in values) if values in {"a", "b"} else helper(WEIGHTS)

def make(first):
    return lambda record, outcomes, last=5: helper(outcomes[first:last]).mean()

class Mine(jm.Forecaster):
    def __init__(self, rate):
        self.rate = rate

    def step(self, state, row):
        return super().step(state + 1, row)

settings = (make(3), Mine(0.5))
"""


def built(source):
    names = set(compile(source, "", "eval").co_names) & set(jm.__all__)
    return eval(source, {name: getattr(jm, name) for name in names})


def settings(source):
    namespace = {"__name__": "script"}
    exec(source, namespace)
    return namespace["settings"]


def test_same_code_has_one_description_wherever_it_stands():
    assert describe(settings(SOURCE)) == describe(settings("# a comment\n\n" + SOURCE))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("SCALE = 2", "SCALE = 3"),
        ("2.0]", "2.5]"),
        ("* SCALE", "+ SCALE"),
        ("make(3)", "make(4)"),
        ("last=5", "last=6"),
        (".mean()", ".max()"),
        ("state + 1", "state + 2"),
        ("Mine(0.5)", "Mine(0.25)"),
    ],
)
def test_change_in_a_users_code_changes_its_description(old, new):
    assert describe(settings(SOURCE)) != describe(settings(SOURCE.replace(old, new)))


def test_wrappers_show_what_they_wrap():
    one, other = (settings(SOURCE.replace("make(3)", f"make({first})"))[0] for first in (1, 2))
    assert describe(jax.jit(one)) != describe(jax.jit(other))
    assert describe(functools.partial(one, last=1)) != describe(functools.partial(one, last=2))


def test_arrays_are_told_apart_by_values_and_shape_and_not_by_layout():
    table = np.arange(6, dtype=np.float32).reshape(2, 3)
    assert describe(table) == describe(np.asfortranarray(table)) == describe(jax.device_put(table))
    assert len({describe(table), describe(table.reshape(3, 2)), describe(table + 1)}) == 3


@pytest.mark.parametrize("source", STORED["parts"])
def test_built_in_parts_keep_the_names_and_descriptions_that_folders_hold(source):
    """A field that a built-in class gains needs a default, at which it must behave as before."""
    part = built(source)
    assert [label(part), describe(part), digest(describe(part, deep=True))] == STORED["parts"][source]


@pytest.mark.parametrize("source", STORED["tables"])
def test_tables_keep_the_rules_and_descriptions_that_folders_hold(source):
    table = Table(Case("table", {}, None), None, as_game(built(source)))
    assert [table.rules, table.text, digest(describe(table.code, deep=True))] == STORED["tables"][source]


def test_later_field_of_a_built_in_counts_only_away_from_its_default_and_a_users_own_always():
    def kind():
        rate = ("rate", float, dataclasses.field(default=0.5))
        return dataclasses.make_dataclass("Later", [rate])

    built_in, own = kind(), kind()
    built_in.__module__, own.__module__ = "jaxminimax.baselines", "script"
    assert (describe(built_in()), describe(built_in(rate=1.0))) == ("Later()", "Later(rate=1.0)")
    assert describe(own()).endswith("(rate=0.5)")
