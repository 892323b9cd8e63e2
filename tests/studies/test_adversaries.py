import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxminimax as jm
from jaxminimax.adversaries import Adversary, Coin, Contrarian, Distribution, Fixed, Planted
from tests.studies.players import KEY, LONG, SHORT, Echo, Sticky, whole


def outcomes_of(record, outcomes):
    return outcomes


def draw(adversary, experts=SHORT, games=4000):
    return np.asarray(jm.simulate(Echo(), experts, adversary, games=games, key=KEY, summary=outcomes_of).summary)


def assert_frequencies(outcomes, chances):
    errors = np.sqrt(chances * (1 - chances) / len(outcomes))
    assert np.all(np.abs(outcomes.mean(axis=0) - chances) <= 4 * errors)


@pytest.mark.parametrize("p", [0, 0.2, 0.5, 1])
def test_coin_says_one_with_its_probability(p):
    assert_frequencies(draw(Coin(p)), np.full(14, p))


def test_coin_may_have_a_chance_for_each_round():
    assert_frequencies(draw(Coin(np.linspace(0, 1, 14))), np.linspace(0, 1, 14))


def test_distribution_draws_whole_sequences_with_round_0_as_the_top_bit():
    chances = np.array([0.1, 0, 0.2, 0.05, 0.4, 0, 0, 0.25])
    drawn = draw(Distribution(chances), SHORT[:, :3]) @ [4, 2, 1]
    assert_frequencies(drawn[:, None] == np.arange(8), chances)


def test_coins_are_uncorrelated_across_rounds_and_games():
    signs = 2 * draw(Coin()) - 1
    for products in (signs[:, 1:] * signs[:, :-1], signs[1:] * signs[:-1], signs[1:, :-1] * signs[:-1, 1:]):
        assert abs(products.mean()) < 4 / np.sqrt(products.size)


def test_planted_leans_towards_its_expert():
    assert_frequencies(draw(Planted(2, 0.4)), 0.5 + 0.4 * (2 * SHORT[2] - 1))


def test_adversary_keeps_its_state_across_blocks():
    outcomes = draw(Sticky(), LONG, games=200)
    changes = outcomes[:, 1:] != outcomes[:, :-1]
    assert_frequencies(changes.reshape(-1, 1), 0.1)
    assert changes.mean(axis=0).max() < 0.25


@pytest.mark.long
@pytest.mark.parametrize("delay", [0, 3])
def test_contrarian_opposes_the_prediction_made_its_delay_ago(delay):
    played = jm.simulate(Echo(), LONG, Contrarian(delay), games=200, key=KEY, summary=whole).summary
    predictions, outcomes = np.asarray(played["record"].predictions), np.asarray(played["outcomes"])
    np.testing.assert_array_equal(outcomes[:, delay + 1 :], predictions[:, 1 : 601 - delay] < 0.5)
    # It has no prediction to oppose at first, and then Echo's opening 1/2.
    assert_frequencies(outcomes[:, : delay + 1], 0.5)


@dataclasses.dataclass(frozen=True)
class Hider(Adversary):
    """Says 1 whenever the decision that it sees made no query."""

    delay: int

    def answer(self, experts, state, turn):
        return state, ~turn.decision.queried


class Keyless(Adversary):
    def start(self, experts):
        return None


def test_adversary_sees_queries_no_sooner_than_it_declares():
    np.testing.assert_array_equal(draw(Hider(0), games=1)[0], np.arange(14) % 2)
    np.testing.assert_array_equal(draw(Hider(3), games=1)[0], [1, 1, 1, *np.arange(11) % 2])


def test_forecaster_never_learns_an_outcome_that_it_did_not_query():
    class Peeker(Echo):
        def observe(self, state, row, feedback):
            return state + feedback.outcome

    played = jm.simulate(Peeker(), SHORT, Hider(0), games=1, key=KEY, summary=whole).summary
    assert played["outcomes"].sum() == 7
    np.testing.assert_array_equal(played["record"].predictions, 0.5)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Coin(1.5), "p is 1.5"),
        (lambda: Coin(np.nan), "p is nan"),
        (lambda: Planted(0, 0.6), "edge is 0.6"),
        (lambda: Planted(-1, 0.1), "expert is -1"),
        (lambda: Contrarian(0.5), "delay is 0.5"),
        (lambda: draw(Fixed([1, -1] * 7)), r"outcomes\[1\] is -1"),
        (lambda: Fixed([1, np.nan]), r"outcomes\[1\] is NaN"),
        (lambda: draw(Planted(3, 0.1)), "expert is 3 but experts has 3 rows"),
        (lambda: draw(Fixed([0, 1, 1])), "transposed"),
        (lambda: Coin([0.5, 2]), r"p\[1\] is 2"),
        (lambda: draw(Coin([0.5, 1])), "p has 2 entries"),
        (lambda: Distribution([[0.5, 0.5]]), "flat array"),
        (lambda: Distribution([0.5, 0.25]), "sum of distribution is 0.75"),
        (lambda: Distribution(None), "deterministic queries"),
        (lambda: draw(Distribution([0.5, 0.5])), r"give 2\^14"),
        (lambda: draw(Keyless()), r"define start\(self, experts, \*, key\)"),
        (lambda: draw(Coin), "adversary is a class"),
        (lambda: draw(np.zeros(14)), r"Fixed\(outcomes\)"),
        (lambda: draw(Hider(-1)), "adversary.delay is -1"),
    ],
)
def test_bad_adversary_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_bad_answers_are_errors():
    class Signs(Adversary):
        def answer(self, experts, state, turn):
            return state, jnp.where(turn.round == 5, -1, 1)

    class Bare(Adversary):
        def answer(self, experts, state, turn):
            return 1

    with pytest.raises(ValueError, match="game 0 has a regret of NaN, as on round 5 Signs answered -1"):
        draw(Signs(), games=1)
    with pytest.raises(ValueError, match=r"Bare.answer must return \(state, outcome\)"):
        draw(Bare())


def test_vmap_sweeps_an_edge_and_a_bad_one_gives_nan():
    def regret(edge):
        return jm.simulate(Echo(0.0), SHORT, Planted(0, edge), games=500, key=KEY).regret.mean()

    fair, biased, bad = jax.vmap(regret)(jnp.array([0, 0.5, 0.51], jnp.float32))
    assert fair < biased
    assert np.isnan(bad)


def test_derivative_that_a_coin_would_turn_into_zero_is_refused_and_others_pass():
    def regret(lean, edge):
        return jm.simulate(Echo(lean), SHORT, Planted(0, edge), games=3, key=KEY).regret.mean()

    for function in regret, jax.jit(regret):
        with pytest.raises(ValueError, match=r"no derivative in Planted\.edge"):
            jax.eval_shape(jax.grad(function, 1), 0.25, 0.1)
    assert jax.eval_shape(jax.grad(jax.jit(regret)), 0.25, 0.1).shape == ()
