import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxminimax import exact
from tests.exact.oracles import GOLDEN, best_losses, sequences

GAMES = np.random.default_rng(0).random((60, 3, 2))
GAMES[:30] = GAMES[:30].round()
COSTS = np.resize([0, 0.03, 0.2, 0.5, 0.7], len(GAMES))
BEST = np.array([best_losses(game) for game in GAMES])
solve_all = jax.jit(jax.vmap(lambda experts, cost: exact.two_round(experts, cost=cost)))


def solved(games=GAMES, costs=COSTS):
    return jax.tree.map(np.asarray, solve_all(games, costs))


def test_two_rounds_follow_the_posts_formulas():
    game, (l00, l01, l10, l11) = solved(), BEST.T
    for found, expected in [
        (game.first_prediction, (1 + (l00 - l10 + l01 - l11) / 2) / 2),
        (game.second_if_zero, (1 + l00 - l01) / 2),
        (game.second_if_one, (1 + l10 - l11) / 2),
        (game.second_if_hidden, (1 + (l00 - l01 + l10 - l11) / 2) / 2),
        (game.observed_value, 1 - (l00 + l01 + l10 + l11) / 4),
        (game.hidden_value, 1 - np.minimum(l00 + l11, l01 + l10) / 2),
        (game.penalty, np.abs(l00 - l01 - l10 + l11) / 4),
    ]:
        assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("name", ["deterministic", "randomized"])
def test_each_rule_attains_its_value_and_the_solver_does_no_better(name):
    game = solved()
    rule, totals = getattr(game, name), []
    chance = rule.query_probability
    for first, second in sequences(2):
        after_query = abs((rule.second_if_one if first else rule.second_if_zero) - second) + COSTS
        after_skip = abs(rule.second_if_hidden - second)
        totals.append(abs(game.first_prediction - first) + chance * after_query + (1 - chance) * after_skip)
    assert_allclose((np.transpose(totals) - BEST).max(axis=1), rule.value, atol=1e-6)
    for index in range(0, len(GAMES), 3):
        value = exact.solve(GAMES[index], cost=COSTS[index], randomized=name == "randomized").value
        assert value == pytest.approx(rule.value[index], abs=1e-6)


@pytest.mark.parametrize("column", [0, 1])
def test_the_label_is_worth_exactly_nothing_when_the_experts_agree(column):
    games = GAMES.copy()
    games[:, :, column] = games[:, :1, column]
    game = solved(games)
    assert not (game.penalty.any() or game.deterministic.query_probability.any())
    assert not game.randomized.query_probability.any()


def test_two_rounds_match_the_golden_games():
    for golden in (golden for golden in GOLDEN if len(golden["observed"]) == 2):
        game = exact.two_round(np.resize(golden["experts"], (6, 2)), cost=golden["cost"])
        found = game.observed_value, game.first_prediction, game.hidden_value, game.randomized.value
        names = "value", "first_prediction", "masked_value", "randomized_value", "deterministic_value"
        assert_allclose([*found, game.deterministic.value], [golden[name] for name in names], atol=1e-6)


def test_gradients_are_finite_even_at_ties():
    def total(experts):
        return sum(jax.tree.leaves(exact.two_round(experts, cost=0.1)))

    assert np.isfinite(jax.jit(jax.vmap(jax.grad(total)))(GAMES)).all()


def test_bad_input_is_an_error_or_under_jit_nan():
    with pytest.raises(ValueError, match=r"3 rounds, not 2.*transposed"):
        exact.two_round(GAMES[0].T)
    with pytest.raises(ValueError, match="cost is -1"):
        exact.two_round(GAMES[0], cost=-1)
    for game in solved(GAMES + 2), solved(costs=COSTS - 1):
        assert np.isnan(jax.tree.leaves(game)).all()
