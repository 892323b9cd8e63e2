from itertools import combinations, combinations_with_replacement, count, product

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxminimax.teaching import compress, greedy_cover, invent, receive, teach, transmit, vc_dimension
from jaxminimax.teaching.program import Noise

FIRST, SECOND = [[0, 1, 2], [1, 1, 2], [0, 2, 2], [2, 0, 1]], [[0, 0, 0], [1, 2, 0], [0, 1, 3], [2, 0, 1]]


def three_classes(seed, rows=6, points=3, lowest=0):
    table = np.random.default_rng(seed).integers(lowest, 3, size=(rows, points))
    table[-1, 0] = 2
    return table


def works(table, good, points, labels, slack=0, flips=0):
    """Try every change of that many labels."""
    for places in combinations(range(len(points)), min(flips, len(points))):
        for changed in product(range(3), repeat=len(places)):
            received = np.array(labels, int)
            received[list(places)] = changed
            mistakes = (table[:, points] != received).sum(axis=1)
            if not good[mistakes <= mistakes.min() + slack].all():
                return False
    return True


@pytest.mark.parametrize(
    ("table", "target", "slack", "flips", "length"),
    [(FIRST, 0, 0, 0, 2), (FIRST, 0, 1, 0, 4), (FIRST, 3, 0, 1, 3), (SECOND, 0, 0, 1, 5)],
)
def test_lessons_have_the_lengths_found_by_brute_force(table, target, slack, flips, length):
    assert len(teach(table, target, method="optimal", slack=slack, flips=flips)) == length


@pytest.mark.parametrize("lowest", [0, -1], ids=["full", "gaps"])
@pytest.mark.parametrize("settings", [{}, {"slack": 1}, {"tolerance": 0.34}, {"outcomes": [0, 1, 2]}], ids=str)
def test_no_lesson_with_any_labels_is_shorter_than_the_optimal_one(settings, lowest):
    examples, slack = list(product(range(3), range(3))), settings.get("slack", 0)
    for seed in range(6):
        table = three_classes(seed, lowest=lowest)
        truth = np.array(settings.get("outcomes", table[0]))
        errors = ((table != truth) & (truth >= 0)).mean(axis=1)
        good = errors <= errors[0] + settings.get("tolerance", 0)
        lessons = (each for length in count() for each in combinations_with_replacement(examples, length))
        shortest = next(
            len(each) for each in lessons if works(table, good, *np.reshape(each, (-1, 2)).T.astype(int), slack)
        )
        for method in "greedy", "active", "optimal":
            lesson = teach(table, 0, method=method, **settings)
            assert lesson.acceptable.tolist() == good.tolist() and (lesson.labels >= 0).all()
            assert works(table, good, lesson.points, lesson.labels, slack)
            assert lesson.lower_bound <= shortest <= len(lesson)
        assert len(lesson) == shortest


def test_the_simulated_adversary_finds_a_harmful_change_whenever_there_is_one():
    verdicts = set()
    for seed in range(30):
        table, points = three_classes(seed, 3, 5), np.random.default_rng(seed).integers(5, size=6)
        survives = works(table, (table == table[0]).all(axis=1), points, table[0, points], flips=1)
        assert transmit(table, 0, points, table[0, points], flips=1).failures == (not survives)
        verdicts.add(survives)
    assert verdicts == {True, False}


@pytest.mark.parametrize(
    ("covers", "classes", "need", "risk"), [(1, 3, 1, 0.2), (3, 2, 1, 0.104), (3, 3, 1, 0.08), (4, 4, 2, 0.1125333333)]
)
def test_a_rivals_risk_is_that_of_the_convolution(covers, classes, need, risk):
    assert Noise(0.2, 0.05, need, classes).risk(covers) == pytest.approx(risk)


def test_with_more_than_two_classes_another_cover_never_raises_the_risk():
    for classes, share, need in product((3, 4, 10), (0.001, 0.1, 0.5, 0.9), (1, 2, 5)):
        risks = Noise(share * (classes - 1) / classes, 1e-3, need, classes).risk(np.arange(200))
        assert (np.diff(risks) <= 1e-12 * risks[1:]).all()


@pytest.mark.parametrize(("noise", "classes"), [(0.3, None), (0.6, 5)])
def test_against_one_rival_a_noisy_lesson_is_shortest_and_fails_at_the_stated_rate(noise, classes):
    options = {"noise": noise, "classes": classes, "flips": 1}
    lesson = teach([[0], [2]], 0, failure=0.1, **options)
    delivery = transmit([[0], [2]], 0, lesson.points, lesson.labels, key=jax.random.key(0), **options)
    assert abs(delivery.failure_rate - lesson.failure_bound) < 4 * delivery.stderr
    assert lesson.failure_bound <= 0.1 < Noise(noise, 0.1, 3, classes or 3).risk(len(lesson) - 1)
    assert len(teach([[0], [2]], 0, failure=0.1, method="optimal", **options)) == len(lesson)


def test_rivals_that_differ_from_the_target_on_the_same_points_each_add_their_risk():
    one, two = (teach(table, 0, noise=0.1, failure=0.5) for table in ([[0], [2], [2]], [[0], [1], [2]]))
    assert (one.failure_bound, two.failure_bound) == pytest.approx((0.1, 0.2))


def test_the_cores_and_the_receiver_take_classes_under_jit():
    table = three_classes(0, 9, 6, lowest=-1)
    table[1] = np.where(table[0] < 0, 2, table[0])
    cover, received = jax.jit(jax.vmap(greedy_cover, (None, 0))), jax.jit(receive)
    for target, counts in enumerate(cover(table, np.arange(9)).counts):
        assert counts.tolist() == np.bincount(teach(table, target).points, minlength=6).tolist()
    points, labels = np.array([0, 3, 3]), np.array([2, 1, 0])
    assert received(table, points, labels).tolist() == receive(table, points, labels).tolist()
    assert (cover(table - 1, np.arange(9)).length == -1).all() and not received(table, points, -labels).any()


def test_a_sample_of_classes_is_compressed():
    result = compress(FIRST + FIRST, [1, 2, 2], [1, 2, 2])
    assert (result.learned, result.tied, result.lesson.labels.tolist()) == (0, 1, [0, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: teach([[0, 2], [1, -2]], 0), r"hypotheses\[1, 1\] is -2"),
        (lambda: teach(FIRST, 0, classes=2), "classes is 2"),
        (lambda: teach(FIRST, 0, noise=0.67), "below 0.667"),
        (lambda: teach(FIRST, 0, outcomes=[0, -1, 0]), r"outcomes\[1\] is -1"),
        (lambda: transmit(FIRST, 0, [0], [3]), "raise classes"),
        (lambda: vc_dimension(FIRST), "give 0 or 1"),
        (lambda: invent(FIRST, 0, [[0.0]]), "not a list of functions"),
        (lambda: invent([np.sign], 0, [0.0, 1.0]), r"pool has shape \(2,\)"),
        (lambda: invent([np.sign], 0, [[np.nan]]), r"pool\[0, 0\] is NaN"),
        (lambda: invent([np.sum], 0, [[0.0]]), r"models\[0\] gave shape \(\)"),
        (lambda: invent([np.ravel], 0, [[0.5]]), "return classes"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def near_copies(count, dtype=float):
    rng = np.random.default_rng(0)
    weights = (rng.normal(size=(10, 3)) + 0.01 * rng.normal(size=(count, 10, 3))).astype(dtype)
    return [lambda points, w=w: points @ w for w in weights], rng.normal(size=(60, 10)).astype(dtype)


def mistakes(models, lesson):
    return np.array([(np.argmax(model(lesson.points), axis=1) != lesson.labels).sum() for model in models])


@pytest.mark.parametrize(("dtype", "flips"), [(np.float64, 0), (np.float32, 0), (np.float64, 1)])
def test_two_invented_points_teach_one_of_many_near_copies(dtype, flips):
    models, pool = near_copies(300, dtype)
    lesson, need = invent(models, 5, pool, flips=flips), 2 * flips + 1
    assert (lesson.points.shape, lesson.points.dtype, lesson.lower_bound) == ((2 * need, 10), dtype, need)
    assert np.flatnonzero(mistakes(models, lesson) < need).tolist() == np.flatnonzero(lesson.acceptable).tolist() == [5]
    assert len(lesson.to_frame()) == len(lesson)


def test_invented_points_are_rounded_and_kept_apart_as_asked():
    models, pool = near_copies(50)
    lesson = invent(models, 0, pool, rounding=lambda points: points.round(2))
    assert (lesson.points == lesson.points.round(2)).all()
    assert (mistakes(models, lesson) == 0).tolist() == lesson.acceptable.tolist()
    cuts = [lambda points, cut=cut: points[:, 0] > cut for cut in (0.3, 0.31, 0.8)]
    lesson = invent(cuts, 0, [[0.0], [1.0]], min_distance=0.1)
    assert (lesson.points.tolist(), lesson.acceptable.tolist()) == ([[0.5]], [True, True, False])


def test_models_may_be_jax_functions_name_their_classes_or_be_copies():
    signs = [lambda points, cut=cut: jnp.where(points[:, 0] > cut, 1, -1) for cut in (3, 4, 5, 4)]
    lesson = invent(signs, 1, [[0], [100]])
    assert (lesson.points.tolist(), lesson.labels.tolist()) == ([[4], [5]], [-1, 1])
    assert lesson.acceptable.tolist() == [False, True, False, True]
    words = [lambda points, cut=cut: np.where(points[:, 0] > cut, "high", "low") for cut in (9, 0.5, 1.5)]
    assert invent(words, 0, [[0.0], [1.0], [2.0]]).labels.tolist() == ["low"]
    assert invent(words, 0, [[0.0], [1.0], [2.0]], tolerance=0.4).acceptable.tolist() == [True, False, True]
    assert invent(words[:1], 0, [[0.0]]).points.shape == (0, 1)


def test_a_point_whose_label_depends_on_its_batch_is_not_sent():
    def unsteady(points):
        return (points[:, 0] > 0.5) | ((points[:, 0] == 0.5) & (len(points) > 5))

    lesson = invent([unsteady, lambda points: points[:, 0] > 0.7], 0, [[0.0], [0.5], [0.6], [1.0]])
    assert (lesson.points.tolist(), lesson.labels.tolist()) == ([[0.6]], [True])
