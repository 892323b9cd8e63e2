import jax
import numpy as np
import pytest

import jaxminimax as jm


@pytest.mark.long
def test_the_learned_schedule_sees_through_copies_and_its_gain_is_real():
    distinct = np.random.default_rng(0).integers(2, size=(4, 80))
    experts, ones = np.repeat(distinct, [1, 1, 1, 13], axis=0), distinct.sum(axis=0)
    learned = jm.experiments.learn_schedule(experts, 0.2, key=jax.random.key(0), steps=80, playouts=512)
    assert learned.gain.mean > 4 * learned.gain.stderr > 0
    assert float(learned.gain.mean) == pytest.approx(float(learned.default_bound.mean - learned.bound.mean), abs=1e-4)

    frame = learned.to_frame()
    assert not frame["schedule"][ones % 4 == 0].any()
    alone = frame[ones % 2 == 1]
    assert alone["schedule"].std() < alone["default"].std() / 2

    forecaster = jm.LabelEfficient(0.2, adaptive=False, schedule=learned.schedule)
    again = jm.regret_bound(forecaster, experts, key=jax.random.key(1))
    assert abs(again.mean - learned.bound.mean) < 4 * np.hypot(again.stderr, learned.bound.stderr)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cost": None}, "both missing"),
        ({"cost": -1}, "cost is -1"),
        ({"key": None}, "key is missing"),
        ({"playouts": 0}, "playouts is 0"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        jm.experiments.learn_schedule([[0, 0], [1, 1]], **{"cost": 0.1, "key": jax.random.key(0)} | options)
