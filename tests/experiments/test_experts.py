import dataclasses

import jax
import numpy as np
import pytest

import jaxminimax as jm

RANDOM = np.random.default_rng(0)
OUTCOMES, START = RANDOM.integers(2, size=(6, 10)), RANDOM.normal(0, 0.1, (6, 10)).astype(np.float32)


def from_dict(parameters):
    return jax.nn.sigmoid(parameters["logits"])


@pytest.mark.parametrize("temperature", [None, 0.1])
@pytest.mark.long
def test_a_heavier_penalty_trades_fit_for_regret(temperature):
    def train(weight):
        options = {"key": jax.random.key(0), "weight": weight, "playouts": 64, "temperature": temperature}
        return jm.experiments.train_experts(from_dict, {"logits": START}, OUTCOMES, **options)

    trained = jax.vmap(train)(np.array([0, 2, 10], np.float32))
    frame, experts = trained.to_frame(), np.asarray(trained.experts)
    assert np.all(np.diff(frame["fit"]) > 0.1)
    assert np.all(np.diff(frame["value_mean"]) < -0.1)
    np.testing.assert_allclose(experts, from_dict(trained.parameters), atol=1e-6)
    best = np.abs(experts[:, :, None] - OUTCOMES).sum(axis=3).min(axis=1)
    np.testing.assert_allclose(frame["fit"], best.mean(axis=1), atol=1e-5)
    losses = [float(jm.play(jm.Minimax(), experts[1], outcomes).loss) for outcomes in OUTCOMES]
    assert np.mean(losses) == pytest.approx(frame["fit"][1] + frame["value_mean"][1], abs=1e-4)


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Module:
    """Like an Equinox module, it has leaves that are not floats, and cannot be hashed."""

    logits: jax.Array
    activation: object
    rows: int

    def __call__(self, shift=0.0):
        return self.activation(self.logits[: self.rows] + shift)


@pytest.mark.long
def test_a_module_can_be_the_parameters_or_the_model():
    module, options = Module(START, jax.nn.sigmoid, 4), {"key": jax.random.key(0), "steps": 5, "playouts": 8}
    trained = jm.experiments.train_experts(Module.__call__, module, OUTCOMES, **options)
    assert (trained.parameters.activation, trained.parameters.rows) == (jax.nn.sigmoid, 4)
    np.testing.assert_allclose(trained.experts, trained.parameters(), atol=1e-6)
    shifted = jm.experiments.train_experts(module, np.zeros((4, 10)), OUTCOMES, **options)
    np.testing.assert_allclose(shifted.experts, trained.experts, atol=1e-4)
    assert abs(trained.experts - module()).max() > 0.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": START}, "not a function"),
        ({"model": lambda logits: logits - 1}, r"experts\[0, 0\]"),
        ({"model": lambda logits: logits + 0.5, "steps": 20}, "left .0, 1. in training"),
        ({"outcomes": OUTCOMES.T}, "a row per sequence"),
        ({"outcomes": 2 * OUTCOMES - 1}, "for ±1"),
        ({"weight": -1}, "weight is -1"),
        ({"key": None}, "key is missing"),
    ],
)
def test_bad_input_is_refused(options, message):
    sound = {"model": jax.nn.sigmoid, "parameters": START, "outcomes": OUTCOMES, "key": jax.random.key(0)}
    with pytest.raises(ValueError, match=message):
        jm.experiments.train_experts(**sound | options)
