"""Bad classes, and calls that need a table."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxminimax as jm
from jaxminimax.classes import Intervals, Linear, Oracle, Stumps, Switching, Thresholds, TraceNorm

KEY = jax.random.key(0)
OUTCOMES = [0, 1, 1]


def own(best, rounds=3):
    return type("Mine", (Oracle,), {"rounds": rounds, "best": lambda self, weights: best(weights)})()


@pytest.mark.parametrize(
    ("members", "message"),
    [
        (own(jnp.abs), r"Mine.best returned shape \(3,\): return one number"),
        (own(lambda w: (w.sum(), w.max())), "Mine.best returned a tuple"),
        (own(lambda w: w.sum() * jnp.nan), "Mine.best returned NaN"),
        (own(lambda w: (w**2).sum() / jnp.linalg.norm(w)), "Mine.best returned NaN.*zeros included"),
        (own(lambda w: np.abs(np.asarray(w)).sum()), "Mine.best cannot be traced"),
        (own(lambda w: 1.5 - jnp.abs(w.sum()) / 2), "not a least loss"),
        (own(jnp.sum, rounds=0), "Mine.rounds is 0"),
        (Oracle(), "lacks rounds or best"),
    ],
)
def test_a_wrong_oracle_is_named_with_its_mend(members, message):
    with pytest.raises(ValueError, match=message):
        jm.game_value(members)
    with pytest.raises(ValueError, match=message):
        jm.play(jm.Minimax(), members, OUTCOMES)


def test_an_oracle_that_is_nan_on_few_weights_is_named_too():
    members = own(lambda w: jnp.where((w == jnp.arange(12.0) % 2 * 2 - 1).all(), jnp.nan, jnp.abs(w.sum())), 12)
    with pytest.raises(ValueError, match=r"Mine\.best returned NaN"):
        jm.game_value(members)
    with pytest.raises(ValueError, match=r"Mine\.best is finite"):
        jm.play(jm.Minimax(), members, np.ones(12))


def test_a_subclass_with_its_own_oracle_loses_its_parents_shortcuts():
    class Halved(Thresholds):
        def best(self, weights):
            return super().best(weights) / 2

    assert jm.game_value(Halved([0.3, 0.1, 0.2])).mean == 0.5


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Thresholds([1, np.nan]), r"x\[1\] is NaN"),
        (lambda: Intervals([[1, 2]]), r"x has shape \(1, 2\)"),
        (lambda: Thresholds([]), "x is empty"),
        (lambda: Stumps([1, 2]), r"features has shape \(2,\): give a \(T, d\) array"),
        (lambda: Linear([[1, np.inf]], 1), r"features\[0, 1\] is inf"),
        (lambda: Linear([[1]], -1), "radius is -1"),
        (lambda: Switching([[0, 2]], 1), r"experts\[0, 1\] is 2"),
        (lambda: Switching([[0, 1]], 1.5), "switches is 1.5"),
        (lambda: TraceNorm([0, 1], [0], 1), "columns has 1 entries but rows has 2"),
        (lambda: TraceNorm([0, 0.5], [0, 1], 1), r"rows\[1\] is 0.5"),
        (lambda: TraceNorm(["a", None], [0, 1], 1), "rows mixes names"),
        (lambda: Thresholds([1, 2]).best([1]), "weights has 1 entries"),
    ],
)
def test_a_bad_class_is_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_bad_traced_values_give_nan():
    values = jax.jit(lambda x: [jm.game_value(each).mean for each in (Thresholds(x), Linear(np.ones((3, 1)), x[0]))])
    assert np.isnan(values(np.array([-1, np.nan, 0]))).all()


@pytest.mark.parametrize("members", [Thresholds([1, 2, 3]), Switching(np.eye(3), 1)], ids=["thresholds", "switching"])
@pytest.mark.parametrize(
    "call",
    [
        lambda own: jm.play(jm.baselines.Hedge(), own, OUTCOMES),
        lambda own: jm.play(jm.Guarded(jm.baselines.Hedge()), own, OUTCOMES),
        lambda own: jm.play(jm.Threshold(0.1), own, OUTCOMES),
        lambda own: jm.play(jm.Masked([1, 0, 1]), own, OUTCOMES),
        lambda own: jm.play(jm.Minimax(temperature=1), own, OUTCOMES),
        lambda own: jm.profile(own, OUTCOMES),
        lambda own: jm.standings(own, None, OUTCOMES),
        lambda own: jm.exact.solve(own),
        lambda own: jm.Game(own, jm.losses.Brier()),
        lambda own: jm.Game(own, delay=1),
    ],
)
def test_whatever_needs_the_table_names_what_works(call, members):
    with pytest.raises(ValueError, match=r"needs their table.*Minimax, LabelEfficient or Guarded"):
        call(members)


def test_a_game_too_large_for_the_memory_is_refused_before_it_allocates():
    with pytest.raises(ValueError, match="give playouts=2048 or fewer"):
        jm.play(jm.Minimax(4096), Thresholds(np.arange(2**16)), np.zeros(2**16), key=KEY)
