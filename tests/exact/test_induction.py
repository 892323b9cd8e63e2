import functools
import json
import math
from pathlib import Path

import numpy as np
import pytest

import jaxminimax as jm

GOLDEN = json.loads((Path(__file__).parents[1] / "golden-open.json").read_text())


@pytest.mark.parametrize("case", GOLDEN["free_experts"])
def test_open_value_matches_the_golden_values(case):
    assert jm.exact.open_value(case["count"], case["rounds"]) == pytest.approx(case["value"], abs=1e-8)


@pytest.mark.parametrize("rounds", [1, 2, 7, 30])
def test_two_experts_in_an_open_game_give_covers_value(rounds):
    half_a_walk = sum(math.comb(rounds, ones) * abs(ones - rounds / 2) for ones in range(rounds + 1)) / 2**rounds
    assert jm.exact.open_value(2, rounds) == pytest.approx(half_a_walk, abs=1e-8)


def test_one_round_costs_all_but_one_share_and_one_expert_nothing():
    assert jm.exact.open_value(50, 1) == pytest.approx(49 / 50)
    assert jm.exact.open_value(1, 5) == 0


@pytest.mark.parametrize("case", GOLDEN["chosen_points"])
def test_chosen_points_value_matches_the_golden_values(case):
    found = jm.exact.chosen_points_value(case["hypotheses"], case["rounds"], case["budget"])
    assert found == pytest.approx(case["value"], abs=1e-8)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("best_loss", [None, 0, 1, 1.5, 9])
def test_chosen_points_value_equals_the_plain_recursion(seed, best_loss):
    table = np.random.default_rng(seed).integers(0, 2, (4, 3))

    @functools.cache
    def value(losses, left):
        if best_loss is not None and min(losses) > best_loss:
            return -np.inf
        if not left:
            return -min(losses)
        pairs = ([value(tuple(losses + abs(point - label)), left - 1) for label in (0, 1)] for point in table.T)
        return max(max(*pair, (1 + sum(pair)) / 2) for pair in pairs)

    assert jm.exact.chosen_points_value(table, 5, best_loss) == value((0,) * 4, 5)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("open_value", (3, 142), "past the limit"),
        ("open_value", (10**12, 10**12), "past the limit"),
        ("open_value", (0, 2), "count is 0"),
        ("chosen_points_value", ([[0], [1]], 10**9), "past the limit"),
        ("chosen_points_value", ([[0, 2]], 2), r"hypotheses\[0, 1\] is 2"),
        ("chosen_points_value", ([0, 1], 2), "has shape"),
        ("chosen_points_value", ([[0, 1]], 2, -1), "best_loss is -1"),
    ],
)
def test_bad_or_large_game_is_refused(name, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(jm.exact, name)(*arguments)
