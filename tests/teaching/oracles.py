"""Slow, obvious versions of what the teaching package computes."""

from itertools import combinations, combinations_with_replacement, count, product
from math import comb

import numpy as np

from jaxminimax.teaching import receive


def random_class(seed, rows=7, points=4):
    """Small enough that repeated rows and columns are common."""
    return np.random.default_rng(seed).integers(2, size=(rows, points))


def acceptable(table, target, tolerance=0.0, outcomes=None):
    losses = (table != (table[target] if outcomes is None else outcomes)).mean(axis=1)
    return losses <= losses[target] + tolerance + 1e-9


def survives_every_flip(table, good, points, labels, slack=0, flips=0):
    for number in range(flips + 1):
        for places in combinations(range(len(points)), number):
            received = np.array(labels, int)
            received[list(places)] ^= 1
            if not good[receive(table, points, received, slack=slack)].all():
                return False
    return True


def shortest_by_receiver(table, good, slack=0, flips=0):
    """Try every multiset of examples, with any labels at all."""
    examples = list(product(range(table.shape[1]), (0, 1)))
    for length in count():
        for lesson in combinations_with_replacement(examples, length):
            points, labels = np.array(lesson, int).reshape(-1, 2).T
            # A screen that spares most calls: the lesson must work when nothing is flipped.
            mistakes = (table[:, points] != labels).sum(axis=1)
            if good[mistakes <= mistakes.min() + slack].all() and survives_every_flip(
                table, good, points, labels, slack, flips
            ):
                return length


def risk(covers, noise, margin):
    flips = [x for x in range(covers + 1) if x >= (covers - margin) / 2]
    return sum(comb(covers, x) * noise**x * (1 - noise) ** (covers - x) for x in flips)


def shortest_by_count(table, good, margin=0, noise=0.0, failure=0.5):
    """Try every multiset of points, with the labels of every acceptable row."""
    rivals = np.unique(table[~good], axis=0)
    for length in count():
        risks = np.array([risk(covers, noise, margin) for covers in range(length + 1)])
        lessons = np.array(list(combinations_with_replacement(range(table.shape[1]), length)), int)
        for labels in table[good]:
            covers = (rivals != labels)[:, lessons].sum(axis=2)
            if (risks[covers].sum(axis=0) <= failure + 1e-12).any():
                return length


def exact_failure(table, good, points, labels, noise, slack=0):
    total = 0.0
    for flipped in product((0, 1), repeat=len(points)):
        if not good[receive(table, points, labels ^ np.array(flipped, int), slack=slack)].all():
            total += noise ** sum(flipped) * (1 - noise) ** (len(points) - sum(flipped))
    return total


def recounted_points(table, target, need=1, active=False):
    """The cores' choices, with everything counted again at each step."""
    differs = np.unique(table, axis=0) != table[target]
    owed, points = need * differs.any(axis=1), []
    while owed.any():
        gains = owed @ differs
        points.append(int(np.argmax(np.minimum(gains, owed.sum() + need - gains) if active else gains)))
        owed = np.maximum(owed - differs[:, points[-1]], 0)
    return points
