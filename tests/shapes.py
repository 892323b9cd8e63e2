"""Trace representative calls with every annotation checked, and print what each finds wrong, as JSON.

It runs in a process of its own, because the hook must come before the import.
"""

# ruff: noqa: E402
import json
import re
import typing
import warnings

import beartype
import jaxtyping


class WrongAnnotation(UserWarning):
    """A warning and not an error, so that one run finds them all."""


def checked(function):
    # beartype can check Self only where it decorates a whole class.
    if function.__annotations__.get("return") is typing.Self:
        return function
    options = beartype.BeartypeConf(violation_type=WrongAnnotation, is_pep484_tower=True, is_color=False)
    return beartype.beartype(function, conf=options)


PARTS = ("kernels", "losses", "game", "values", "forecasters")
jaxtyping.install_import_hook([f"jaxminimax.{part}" for part in PARTS], "__main__.checked")

import jax
import numpy as np

import jaxminimax as jm
from jaxminimax.kernels import devices

# A pytree also holds JAX's placeholders, and NumPy arrays on their way into jit.
EXCUSED = re.compile(r"__init__.*(ShapedArray|ShapeDtypeStruct|underlying array type)", re.S)

# No two axes have the same size, so a swap cannot pass.
N, T, K = 5, 30, 3
rng, key = np.random.default_rng(0), jax.random.key(0)
experts, outcomes = rng.random((N, T)), rng.integers(0, 2, T)
labels, chances = rng.integers(0, K, (N, T)), rng.dirichlet(np.ones(K), (N, T))


def guarded(forecaster, game, advice=None):
    return jm.play(jm.Guarded(forecaster, advice=advice), game, outcomes, key=key)


def on_an_accelerator(call):
    with devices.forced("accelerator"):
        return call()


CALLS = {
    "value": lambda: jm.game_value(experts, outcomes[:4], key=key, playouts=jm.Hadamard(16)),
    "label": lambda: jm.observation_value(experts, key=key, playouts=16),
    "profile": lambda: jm.profile(experts, outcomes, key=key, playouts=16),
    "minimax": lambda: guarded(jm.Minimax(16), experts),
    "accelerator": lambda: on_an_accelerator(lambda: guarded(jm.Minimax(16), experts)),
    "buyer": lambda: guarded(jm.LabelEfficient(0.1), experts),
    "classes": lambda: guarded(jm.Minimax(16), jm.Game(labels, jm.losses.ZeroOne(K)), jm.advisers.Stack()),
    "chances": lambda: guarded(jm.Minimax(), jm.Game(chances, jm.losses.Brier())),
    "reals": lambda: guarded(jm.Minimax(), jm.Game(experts, jm.losses.Pinball(0.9), 2), jm.advisers.Mixture()),
    "bounds": lambda: jm.value_bounds(jm.Game(chances, jm.losses.Log()), key=key, playouts=20),
    "oracle": lambda: guarded(jm.Minimax(16), jm.classes.Thresholds(experts[0])),
    "a mistake": lambda: jm.losses.Square().mix(jax.numpy.ones(N), jax.numpy.ones(1)),
}


def complaints(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        jax.eval_shape(call)
    messages = {str(warning.message) for warning in caught if warning.category is WrongAnnotation}
    return sorted(message for message in messages if not EXCUSED.search(message))


if __name__ == "__main__":
    print(json.dumps({name: complaints(call) for name, call in CALLS.items()}))
