import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxminimax as jm
from jaxminimax.adversaries import Coin, Contrarian, Fixed
from jaxminimax.kernels import devices
from tests.studies.players import KEY, LONG, SHORT, Echo, whole


@pytest.fixture(scope="module")
def reference():
    return jm.simulate(jm.Minimax(4), LONG, Coin(), games=7, key=KEY, summary=whole)


@pytest.mark.long
def test_regret_and_labels_are_those_of_the_record(reference):
    record, outcomes = reference.summary["record"], np.asarray(reference.summary["outcomes"], float)
    best = np.abs(LONG[None] - outcomes[:, None]).sum(axis=2).min(axis=1)
    regret = np.abs(np.asarray(record.predictions) - outcomes).sum(axis=1) - best
    np.testing.assert_allclose(reference.regret, regret, atol=1e-4)
    np.testing.assert_allclose(record.regret, regret, atol=1e-4)
    np.testing.assert_array_equal(reference.labels, np.full(7, 601))
    assert len(np.unique(regret)) == 7


@pytest.mark.long
def test_game_depends_neither_on_the_batch_nor_on_the_count(reference):
    fewer = jm.simulate(jm.Minimax(4), LONG, Coin(), games=5, key=KEY, memory=1)
    assert fewer.summary is None
    np.testing.assert_allclose(fewer.regret, reference.regret[:5], atol=1e-4)


def test_forecasters_meet_the_same_outcomes(reference):
    other = jm.simulate(Echo(), LONG, Coin(), games=7, key=KEY, summary=whole)
    np.testing.assert_array_equal(other.summary["outcomes"], reference.summary["outcomes"])


def test_equal_settings_compile_once_and_a_legacy_key_is_the_same_key(reference, compilations):
    legacy, fresh = np.asarray(jax.random.key_data(KEY)), jax.random.key(8)
    again = jm.simulate(jm.Minimax(4), LONG, Coin(), games=7, key=legacy, summary=whole)
    with compilations() as seen:
        other = jm.simulate(jm.Minimax(4), 1 - LONG, Coin(0.3), games=7, key=fresh, summary=whole)
    assert not seen
    np.testing.assert_array_equal(again.regret, reference.regret)
    assert not np.allclose(other.regret, reference.regret)


class Stepped(Fixed):
    """Claims to react, so that the game goes a round at a time."""

    delay = 0


@pytest.mark.long
@pytest.mark.parametrize("kind", [Fixed, Stepped])
def test_fixed_outcomes_give_the_game_of_play(kind):
    outcomes = np.random.default_rng(2).integers(0, 2, 601)
    expected = jm.play(Echo(), LONG, outcomes)
    played = jm.simulate(Echo(), LONG, kind(outcomes), games=2, key=KEY, summary=whole)
    np.testing.assert_allclose(played.regret, np.full(2, expected.regret), atol=1e-4)
    np.testing.assert_array_equal(played.labels, [301, 301])
    np.testing.assert_array_equal(played.summary["record"].predictions[1], expected.predictions)


@pytest.mark.long
def test_accelerators_path_plays_the_same_games():
    expected = jm.simulate(Echo(), SHORT, Contrarian(1), games=3, key=KEY)
    with devices.forced("accelerator"):
        np.testing.assert_allclose(
            jm.simulate(Echo(), SHORT, Contrarian(1), games=3, key=KEY).regret, expected.regret, atol=1e-5
        )


def test_regret_of_a_million_rounds_keeps_its_digits():
    rounds = 10**6
    experts = np.repeat(np.array([[0.3], [0.9]], np.float32), rounds, axis=1)
    played = jm.simulate(Echo(0.0), experts, Coin(1), games=1, key=KEY)
    np.testing.assert_allclose(played.regret[0], rounds * (float(experts[1, 0]) - 0.5), rtol=1e-6)


def test_summary_may_ask_for_the_table_and_a_key():
    def summary(record, outcomes, key, experts):
        return experts[0, 0], jax.random.bits(key, dtype=jnp.uint32)

    corner, bits = jm.simulate(Echo(), SHORT, Coin(), games=3, key=KEY, summary=summary).summary
    np.testing.assert_array_equal(corner, np.full(3, SHORT[0, 0]))
    assert len(np.unique(bits)) == 3


def test_results_follow_the_precision_of_the_table(x64):
    double = jm.simulate(Echo(), SHORT.astype(float), Contrarian(1), games=3, key=KEY)
    single = jax.eval_shape(lambda: jm.simulate(jm.Minimax(4), SHORT, Contrarian(1), games=3, key=KEY))
    assert (double.regret.dtype, single.regret.dtype, double.labels.dtype) == (np.float64, np.float32, np.int32)


def test_bad_table_gives_nan_under_jit():
    regret = jax.jit(lambda experts: jm.simulate(Echo(), experts, Coin(), games=2, key=KEY).regret)
    assert np.isfinite(regret(SHORT)).all()
    assert np.isnan(regret(SHORT + 0.5)).all()


def test_working_memory_of_many_long_games_fills_its_limit():
    limit, rounds, games = 2**24, 102_400, 20_000

    def run(experts, key):
        return jm.simulate(jm.Minimax(32), experts, Coin(), games=games, key=key, memory=limit)

    experts = jax.ShapeDtypeStruct((8, rounds), jnp.float32)
    held = jax.jit(run).lower(experts, KEY).compile().memory_analysis().temp_size_in_bytes
    assert limit / 4 < held < limit + 4 * 8 * rounds + 12 * games


@pytest.mark.parametrize("adversary", [Coin(), Contrarian(1)], ids=repr)
def test_simulate_lowers_for_cuda(adversary):
    mesh = jax.sharding.Mesh(jax.devices()[:1], ("games",))

    def run(experts, key):
        return jm.simulate(jm.Minimax(4), experts, adversary, games=4, key=key, mesh=mesh, summary=whole).regret

    with devices.forced("accelerator"):
        exported = jax.export.export(jax.jit(run), platforms=["cuda"])(SHORT, KEY)
    assert exported.out_avals[0].shape == (4,)
    assert "callback" not in exported.mlir_module()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"games": 0}, "games is 0"),
        ({"games": 10**12}, "limit of 1,000,000,000"),
        ({"games": 10**9, "summary": whole}, "GiB, above the limit of 16"),
        ({"games": 2.5}, "games is 2.5"),
        ({"key": None}, "key is missing"),
        ({"key": 3}, "key is not a random key"),
        ({"memory": 0}, "memory is 0"),
        ({"mesh": 4}, "mesh is 4"),
        ({"summary": "loss"}, "summary is 'loss'"),
        ({"summary": lambda record: record.loss}, r"function of \(record, outcomes\)"),
        ({"summary": jm.studies.Windows}, "summary is a class"),
        ({"forecaster": jm.Minimax}, "forecaster is a class"),
        ({"experts": SHORT + 1}, r"experts\[0, 0\]"),
    ],
)
def test_bad_argument_is_named(changes, message):
    arguments = {"forecaster": Echo(), "experts": SHORT, "adversary": Coin(), "games": 2, "key": KEY}
    with pytest.raises(ValueError, match=message):
        jm.simulate(**arguments | changes)
