from itertools import combinations, product

import numpy as np
import pytest

from jaxminimax import teaching
from jaxminimax.teaching import classes
from tests.teaching.oracles import random_class

DIMENSIONS = [
    teaching.vc_dimension,
    teaching.littlestone_dimension,
    teaching.teaching_dimension,
    teaching.recursive_teaching_dimension,
]


@pytest.mark.parametrize(
    ("table", "rows", "expected"),
    [
        (classes.singletons(8), 8, [1, 1, 1, 1]),
        (classes.singletons(8, empty=True), 9, [1, 1, 8, 1]),
        (classes.thresholds(8), 9, [1, 3, 2, 1]),
        (classes.intervals(8, empty=True), 37, [2, 4, 8, 2]),
        (classes.monomials(3, monotone=True), 8, [3, 3, 3, 1]),
        (classes.monomials(3, empty=True), 28, [3, 4, 8, 2]),
        (classes.warmuth(), 10, [2, 3, 3, 3]),
        ([[0, 1]], 1, [0, 0, 0, 0]),
        (list(product((0, 1), repeat=4)), 16, [4, 4, 4, 4]),
    ],
)
def test_textbook_classes_have_their_known_dimensions(table, rows, expected):
    assert len(table) == len(np.unique(table, axis=0)) == rows
    values = [dimension(table) for dimension in DIMENSIONS]
    assert values == expected and all(type(value) is int for value in values)


def subsets(points):
    return (subset for size in range(points + 1) for subset in combinations(range(points), size))


def littlestone(rows, points):
    sides = ([{row for row in rows if row[point] == label} for label in (0, 1)] for point in points)
    return max((1 + min(littlestone(side, points) for side in pair) for pair in sides if all(pair)), default=0)


def by_definition(table):
    rows, pool = set(map(tuple, table.tolist())), table.shape[1]

    def shortest(target, rows):
        rivals = rows - {target}
        return next(len(s) for s in subsets(pool) if all(any(r[p] != target[p] for p in s) for r in rivals))

    vc = max(len(s) for s in subsets(pool) if len({tuple(row[p] for p in s) for row in rows}) == 2 ** len(s))
    left, recursive = rows, 0
    while left:
        lengths = {row: shortest(row, left) for row in left}
        recursive = max(recursive, min(lengths.values()))
        left = {row for row in left if lengths[row] > min(lengths.values())}
    return [vc, littlestone(rows, range(pool)), max(shortest(row, rows) for row in rows), recursive]


def test_dimensions_match_their_definitions_on_random_classes():
    for seed in range(40):
        rng = np.random.default_rng(seed)
        table = rng.random((rng.integers(2, 25), rng.integers(2, 7))) < rng.uniform(0.2, 0.6)
        assert [dimension(table) for dimension in DIMENSIONS] == by_definition(table)


def test_long_teaching_sets_are_exact_where_greedy_is_not():
    # For the empty set this is a vertex cover, of five paths on five vertices: greedy starts in the middle.
    path = np.array([[1, 1, 0, 0, 0], [1, 0, 1, 0, 0], [0, 1, 0, 1, 0], [0, 0, 1, 0, 1]])
    table = np.vstack([np.zeros((1, 25), int), np.kron(np.eye(5, dtype=int), path)])
    assert len(teaching.teach(table, 0)) == 15
    assert teaching.teaching_dimension(table) == 10


@pytest.mark.parametrize("dimension", DIMENSIONS)
def test_the_limit_counts_distinct_rows_and_points(dimension):
    for shape in (200, 200), (5000, 40):
        with pytest.raises(ValueError, match=r"limit of 12,000.*raise limit="):
            dimension(random_class(0, *shape))
    table = classes.warmuth()
    assert dimension(np.tile(np.hstack([table, ~table]), (50, 50)), limit=50) == dimension(table)
    with pytest.raises(ValueError, match="10 distinct rows and 5 distinct points"):
        dimension(table, limit=49)


def as_text(table):
    return " ".join("".join(map(str, row)) for row in table.astype(int))


def test_builders_order_their_rows_as_documented():
    assert as_text(classes.warmuth()) == "10001 11000 01100 00110 00011 10101 11010 01101 10110 01011"
    assert as_text(classes.singletons(2, empty=True)) == "10 01 00"
    assert as_text(classes.thresholds(2)) == "11 01 00"
    assert as_text(classes.intervals(3)) == "100 110 111 010 011 001"
    assert as_text(classes.monomials(2, monotone=True)) == "1111 0101 0011 0001"
    assert as_text(classes.monomials(2)) == "1111 0101 1010 0011 0001 0010 1100 0100 1000"


@pytest.mark.parametrize("build", [classes.singletons, classes.thresholds, classes.intervals, classes.monomials])
def test_builders_refuse_sizes_that_make_no_sense(build):
    with pytest.raises(ValueError, match="at least 1"):
        build(0)
    with pytest.raises(ValueError, match="limit"):
        build(10**6)
