import functools

import jax
import numpy as np
import pytest

from jaxminimax.studies.fingerprint import describe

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

    def decide(self, experts, state):
        return super().decide(experts, state + 1)

settings = (make(3), Mine(0.5))
"""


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
