import jax
import numpy as np
import pytest

from jaxminimax.teaching import classes, compress, receive, teach, transmit
from tests.teaching import oracles
from tests.teaching.oracles import random_class

THRESHOLDS = classes.thresholds(8)


@pytest.mark.parametrize("slack", [0, 2])
def test_the_receiver_keeps_the_rows_within_slack_of_the_fewest_mistakes(slack):
    table, labels = random_class(0, 12, 5), random_class(1, 20, 9)
    points = np.array([0, 0, 0, 1, 2, 4, 4, 3, 2])
    mistakes = (table[None, :, points] != labels[:, None]).sum(axis=2)
    expected = mistakes <= mistakes.min(axis=1, keepdims=True) + slack
    assert (np.array([receive(table, points, row, slack=slack) for row in labels]) == expected).all()
    assert (jax.jit(jax.vmap(lambda row: receive(table, points, row, slack=slack)))(labels) == expected).all()


def test_no_examples_rule_nothing_out():
    assert receive(THRESHOLDS, [], []).tolist() == [True] * 9


@pytest.mark.parametrize(
    ("points", "labels", "message"),
    [
        ([0, 8], [0, 1], r"points\[1\] is 8"),
        ([-1, 0], [0, 1], r"points\[0\] is -1"),
        ([0, 1.5], [0, 1], r"points\[1\] is 1.5"),
        ([0, 1], [1, -1], r"labels\[1\] is -1"),
    ],
)
def test_bad_examples_raise_or_under_jit_leave_no_row(points, labels, message):
    with pytest.raises(ValueError, match=message):
        receive(THRESHOLDS, points, labels)
    assert not np.any(jax.jit(receive)(THRESHOLDS, np.array(points), np.array(labels)))


def test_examples_of_the_wrong_form_are_refused():
    with pytest.raises(ValueError, match="one label for each of 2 points"):
        receive(THRESHOLDS, [0, 1], [1])
    with pytest.raises(ValueError, match="flatnonzero"):
        receive(THRESHOLDS, [True, False], [1, 0])


@pytest.mark.parametrize(("slack", "tolerance"), [(0, 0.0), (1, 0.0), (0, 0.125)])
def test_the_simulated_failure_rate_is_the_exact_one(slack, tolerance):
    points = np.array([1, 2, 2, 3, 3, 3, 4])
    labels, good = THRESHOLDS[3, points].astype(int), oracles.acceptable(THRESHOLDS, 3, tolerance)
    exact = oracles.exact_failure(THRESHOLDS, good, points, labels, 0.2, slack)
    options = {"noise": 0.2, "slack": slack, "tolerance": tolerance}
    delivery = transmit(THRESHOLDS, 3, points, labels, key=jax.random.key(0), **options)
    assert delivery.stderr == pytest.approx(np.sqrt(exact * (1 - exact) / 10_000), rel=0.1)
    assert abs(delivery.failure_rate - exact) < 4 * delivery.stderr
    assert delivery == transmit(THRESHOLDS, 3, points, labels, key=jax.random.PRNGKey(0), **options)
    assert delivery != transmit(THRESHOLDS, 3, points, labels, key=jax.random.key(1), **options)


def test_noise_and_flips_together_fail_at_the_stated_rate():
    # With one rival the union bound is exact.
    options = {"noise": 0.2, "flips": 1, "slack": 1}
    lesson = teach([[0], [1]], 0, failure=0.1, **options)
    delivery = transmit([[0], [1]], 0, lesson.points, lesson.labels, key=jax.random.key(0), **options)
    assert abs(delivery.failure_rate - lesson.failure_bound) < 4 * delivery.stderr
    assert lesson.failure_bound <= 0.1


def test_the_simulated_adversary_finds_a_harmful_flip_whenever_there_is_one():
    verdicts = set()
    for seed in range(60):
        table, rng = random_class(seed, 3, 5), np.random.default_rng(seed)
        points = rng.integers(5, size=8)
        labels = table[0, points] ^ (rng.random(8) < 0.1)
        works = oracles.survives_every_flip(table, oracles.acceptable(table, 0), points, labels, seed % 2, 1)
        assert transmit(table, 0, points, labels, slack=seed % 2, flips=1).failures == (not works)
        verdicts.add(works)
    assert verdicts == {True, False}


def test_an_empty_lesson_fails_unless_every_row_is_acceptable():
    assert repr(transmit(THRESHOLDS, 0, [], [])) == "Delivery(1 of 1 failed: rate 1 ± 0)"
    assert transmit(THRESHOLDS, 0, [], [], tolerance=1).failures == 0


def test_a_noisy_channel_needs_a_key_and_a_probability():
    with pytest.raises(ValueError, match="key is missing"):
        transmit(THRESHOLDS, 0, [0], [1], noise=0.1)
    with pytest.raises(ValueError, match="noise is 2"):
        transmit(THRESHOLDS, 0, [0], [1], noise=2, key=jax.random.key(0))


def test_compression_teaches_what_the_sample_does_in_fewer_examples():
    rng = np.random.default_rng(0)
    points = rng.integers(8, size=300)
    labels = THRESHOLDS[5, points] ^ (rng.random(300) < 0.1)
    result = compress(THRESHOLDS, points, labels)
    mistakes = (THRESHOLDS[5, points] != labels).sum()
    assert repr(result) == f"Compression(sample of 300 to lesson of 2: learned=5, mistakes={mistakes}, tied=0)"
    lesson = result.lesson
    assert (receive(THRESHOLDS, lesson.points, lesson.labels) == receive(THRESHOLDS, points, labels)).all()
    assert len(compress(THRESHOLDS, points, labels, flips=1, method="optimal").lesson) == 6


def test_compression_counts_the_distinct_hypotheses_that_tie():
    result = compress(np.vstack([THRESHOLDS, THRESHOLDS]), [1, 4], [0, 1])
    assert (result.learned, result.mistakes, result.tied) == (2, 0, 2)
