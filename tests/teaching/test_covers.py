import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxminimax.teaching import active_cover, classes, greedy_cover, teach
from jaxminimax.teaching.covers import count_differences, first_copies
from tests.teaching.oracles import random_class, recounted_points


@pytest.mark.parametrize(("core", "method"), [(greedy_cover, "greedy"), (active_cover, "active")])
@pytest.mark.long
def test_cores_teach_every_target_at_once_as_a_recounting_loop_does(core, method):
    table = random_class(0, 200, 10)
    assert len(np.unique(table, axis=0)) < 200
    every = jax.jit(jax.vmap(lambda table, target, slack: core(table, target, slack=slack), (None, 0, None)))
    for slack in 0, 2:
        covers = jax.device_get(every(table, np.arange(200), slack))
        assert (covers.labels == table).all() and (covers.length == covers.counts.sum(axis=1)).all()
        for target in range(0, 200, 5):
            points = recounted_points(table, target, slack + 1, active=method == "active")
            assert covers.counts[target].tolist() == np.bincount(points, minlength=10).tolist()
            assert covers.order[target].tolist() == [points.index(p) if p in points else -1 for p in range(10)]
            lesson = teach(table, target, method=method, slack=slack)
            assert sorted(lesson.points) == sorted(points) and lesson.lower_bound == covers.lower_bound[target]
            assert (covers.covers[target] == (np.unique(table, axis=0) != table[target]).sum(axis=0)).all()


def test_the_active_heuristic_bisects_thresholds():
    assert teach(classes.thresholds(15), 5, method="active").points.tolist() == [7, 3, 5, 4]


def test_greedy_spreads_repeated_covers_over_points():
    table = random_class(0, 256, 256)
    assert len(teach(table, 0, flips=2)) < 0.7 * 5 * len(teach(table, 0))


def test_acceptable_rows_are_not_covered_and_bad_traced_input_gives_minus_one():
    table, none = classes.singletons(3, empty=True).astype(np.float32), np.zeros(4, np.int32)
    cover = jax.jit(lambda table, target, flips, mask: greedy_cover(table, target, flips=flips, acceptable=mask))
    assert cover(table, 3, 1, np.array([1, 0, 0, 0], np.int32)).counts.tolist() == [0, 3, 3]
    assert repr(cover(table, 3, 0, none)) == "Cover(length=3, lower_bound=3)"
    for bad in [
        (table, 4, 0, none),
        (table, -1, 0, none),
        (table, 0, -1, none),
        (table, 0, 2**30, none),
        (table, 0, 0, none + 2),
        (table / 2, 0, 0, none),
        (table * np.float32("nan"), 0, 0, none),
    ]:
        assert all((np.asarray(leaf) == -1).all() for leaf in jax.tree.leaves(cover(*bad)))


def test_cores_check_what_is_concrete():
    table = classes.warmuth()
    with pytest.raises(ValueError, match="target is 10"):
        greedy_cover(table, 10)
    with pytest.raises(ValueError, match=r"acceptable has shape \(5,\)"):
        active_cover(table, 0, acceptable=table[0])
    with pytest.raises(ValueError, match="target is not one integer"):
        jax.jit(lambda target: greedy_cover(table, target))(0.5)
    halves = jnp.full((2, 2), 0.5)
    with pytest.raises(ValueError, match=r"hypotheses\[0, 0\] is 0.5"):
        jax.jit(lambda target: greedy_cover(halves, target))(0)


@pytest.mark.parametrize("core", [greedy_cover, active_cover])
def test_cores_lower_for_cuda(core):
    shapes = jax.ShapeDtypeStruct((300, 200), jnp.int8), jax.ShapeDtypeStruct((300,), jnp.int32)
    exported = jax.export.export(jax.jit(jax.vmap(core, (None, 0))), platforms=["cuda"])(*shapes)
    assert exported.platforms == ("cuda",) and exported.out_avals[0].shape == (300, 200)


def test_x64_changes_no_lesson(x64):
    table = random_class(2, 9, 6)
    cover = greedy_cover(jnp.asarray(table, jnp.float64), jnp.int64(4), slack=1)
    assert cover.counts.tolist() == np.bincount(recounted_points(table, 4, 2), minlength=6).tolist()


def test_rows_that_differ_only_late_are_told_apart():
    table = np.hstack([np.ones((40, 100), int), random_class(0, 40, 4)])
    expected = [(table == row).all(axis=1).argmax() for row in table]
    assert jax.jit(first_copies)(table).tolist() == expected


def test_counts_do_not_overflow_on_a_tall_class():
    rows = 1_100_000
    assert jax.jit(count_differences)(np.ones((rows, 1), bool), np.zeros(1, bool), np.ones(rows, bool)).tolist() == [
        rows
    ]


def test_chosen_rows_are_summed_across_lanes():
    table, count = random_class(0, 1000, 7), jax.jit(count_differences)
    for share in 0, 0.01, 0.5, 1:
        chosen = np.random.default_rng(1).random(1000) < share
        assert count(table, table[5], chosen).tolist() == (table[chosen] != table[5]).sum(axis=0).tolist()
