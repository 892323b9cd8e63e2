import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxminimax as jm

EXPERTS = np.array([[0, 0, 1], [0, 1, 0], [1, 0, 0]], np.float32)
KEY = jax.random.key(0)


class Curious(jm.Forecaster):
    """Repeats the last outcome that it saw, and asks more often after a 1."""

    def init(self, game, key):
        return key, 0.5

    def step(self, state, row):
        chance = 0.25 + state[1] / 2
        return state, jm.Decision(state[1], chance, jax.random.uniform(state[0]) < chance)

    def observe(self, state, row, feedback):
        return jax.random.split(state[0])[0], jnp.where(feedback.decision.queried, feedback.outcome, state[1])


def expected_loss(outcomes, last=0.5):
    if not outcomes:
        return 0
    chance, (outcome, *rest) = 0.25 + last / 2, outcomes
    return (
        abs(last - outcome) + chance * (0.3 + expected_loss(rest, outcome)) + (1 - chance) * expected_loss(rest, last)
    )


@pytest.mark.long
def test_random_queries_are_averaged_exactly():
    sequences = list(itertools.product((0, 1), repeat=3))
    expected = [expected_loss(each) - np.abs(EXPERTS - each).sum(axis=1).min() for each in sequences]
    worst = jm.exact.worst_case(Curious(), EXPERTS, cost=0.3, key=KEY)
    np.testing.assert_allclose(worst.totals, expected, atol=1e-6)
    assert (worst.value, tuple(worst.outcomes)) == (pytest.approx(max(expected)), sequences[np.argmax(expected)])


@pytest.mark.long
def test_solved_strategy_has_its_value_as_its_worst_case_and_against_its_distribution():
    solution = jm.exact.solve(EXPERTS, cost=0.1)
    worst = jm.exact.worst_case(solution.forecaster, EXPERTS, key=KEY)
    assert worst.value == pytest.approx(solution.value, abs=1e-5)
    adversary = jm.adversaries.Distribution(solution.distribution)
    games = jm.simulate(solution.forecaster, EXPERTS, adversary, games=4000, key=KEY)
    totals = np.asarray(games.regret) + 0.1 * np.asarray(games.labels)
    assert abs(totals.mean() - solution.value) < 4 * totals.std() / np.sqrt(4000) + 1e-5


@pytest.mark.long
def test_minimax_has_the_value_on_every_sequence_of_classes():
    game = jm.Game([[0, 1], [1, 2], [2, 2]], jm.losses.ZeroOne(3))
    worst = jm.exact.worst_case(jm.Minimax(), game)
    assert worst.totals.shape == (9,)
    assert worst.value == pytest.approx(float(jm.game_value(game).mean), abs=1e-5)


@pytest.mark.parametrize(
    ("experts", "message"),
    [(np.zeros((2, 21)), "limit of 20"), (jm.Game(EXPERTS, jm.losses.Square()), "real outcomes")],
)
def test_game_that_cannot_be_listed_is_refused(experts, message):
    with pytest.raises(ValueError, match=message):
        jm.exact.worst_case(Curious(), experts, key=KEY)
