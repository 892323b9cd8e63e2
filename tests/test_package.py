import dataclasses
import doctest
import importlib.metadata
import pickle
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxminimax as jm
from tests import slow

PACKAGE = Path(jm.__file__).parent
WITH_EXAMPLES = sorted(path for path in PACKAGE.rglob("*.py") if ">>> " in path.read_text(encoding="utf-8"))


def test_importing_loads_nothing_heavy_and_leaves_jax_alone():
    script = """
import sys, jaxminimax as jm
assert not {"jax", "pandas", "typer", "matplotlib"} & set(sys.modules)
import jax, jax._src.xla_bridge
before = dict(jax.config.values)
[getattr(jm, name) for name in jm.__all__ if name not in ("plot", "tables", "experiments")]
assert not {"pandas", "typer", "matplotlib"} & set(sys.modules)
assert not jax._src.xla_bridge.backends_are_initialized()
assert before.items() <= jax.config.values.items()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("path", WITH_EXAMPLES, ids=lambda path: path.stem)
@pytest.mark.long
def test_docstring_examples_run(path):
    name = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    results = doctest.testmod(
        importlib.import_module(name), extraglobs={"jm": jm, "jax": jax, "jnp": jax.numpy, "np": np}
    )
    assert results.attempted
    assert not results.failed


def test_the_version_is_the_installed_one():
    assert jm.__version__ == importlib.metadata.version("jaxminimax")


def test_kinds_of_playouts_with_one_count_are_different_settings():
    assert jm.Hadamard(4) == jm.Hadamard(4) != jm.Independent(4)
    assert jax.tree.structure(jm.Minimax(jm.Hadamard(4))) != jax.tree.structure(jm.Minimax(jm.Independent(4)))


def test_settings_are_frozen_normalised_and_picklable():
    forecaster = jm.Guarded(jm.LabelEfficient(np.float32(0.5), np.int64(7)), slack=2)
    assert jax.tree.leaves(forecaster) == [0.5, 2.0]
    assert pickle.loads(pickle.dumps(forecaster)) == forecaster
    assert repr(forecaster) == "Guarded(forecaster=LabelEfficient(cost=0.5, budget=7, adaptive=True), slack=2.0)"
    with pytest.raises(dataclasses.FrozenInstanceError):
        forecaster.slack = 3


def test_results_print_in_a_line_and_turn_into_data_frames():
    experts, outcomes = slow.table(3, 6), slow.coin_flips(6)
    record = jm.play(jm.baselines.Hedge(), experts, outcomes)
    assert repr(record).startswith("Record(predictions=float32[6], queried=bool[6], ")
    assert record.to_frame()["predictions"].tolist() == record.predictions.tolist()
    assert jm.profile(experts, outcomes).to_frame().columns[[0, -1]].tolist() == ["value", "stderr_penalty"]
    assert jm.game_value(experts).to_frame().shape == (1, 2)
    both = jax.tree.map(lambda leaf: np.stack([leaf, leaf]), record).to_frame()
    assert both.loc[1].equals(record.to_frame())


@pytest.mark.long
def test_teaching_results_turn_into_data_frames():
    table = jm.teaching.classes.thresholds(4)
    assert jm.teaching.greedy_cover(table, 2).to_frame()["counts"].tolist() == [0, 1, 1, 0]
    every = jax.vmap(lambda target: jm.teaching.greedy_cover(table, target))(np.arange(5)).to_frame()
    assert every.loc[2, "counts"].tolist() == [0, 1, 1, 0]
    assert sorted(jm.teaching.compress(table, [0, 1, 2, 3], [0, 0, 1, 1]).to_frame()["point"]) == [1, 2]
    delivery = jm.teaching.transmit(table, 2, [1], [0]).to_frame()
    assert delivery.to_dict("records") == [{"failures": 1, "trials": 1, "failure_rate": 1.0, "stderr": 0.0}]
