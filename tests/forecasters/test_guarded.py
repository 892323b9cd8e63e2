import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxminimax as jm
from jaxminimax import baselines
from tests import games, slow

KEY = jax.random.key(0)


@pytest.mark.long
def test_it_keeps_its_bound_where_the_leader_loses_half_the_rounds():
    experts, outcomes = slow.against_the_leader(2000)
    assert jm.play(baselines.FollowTheLeader(), experts, outcomes).regret == pytest.approx(1000, abs=1)
    forecaster = jm.Guarded(jm.Minimax())
    regrets = jax.vmap(lambda key: jm.play(forecaster, experts, outcomes, key=key).regret)(jax.random.split(KEY, 30))
    bound = jm.regret_bound(forecaster, experts, key=KEY)
    assert bound.mean == pytest.approx(1.25 * np.sqrt(2000 / (2 * np.pi)), rel=0.05)
    assert regrets.mean() <= bound.mean + 4 * np.hypot(bound.stderr, regrets.std() / np.sqrt(30))


@pytest.mark.parametrize("slack", [None, 0.0, 3.0])
@pytest.mark.long
def test_the_worst_advice_costs_at_most_the_slack_on_every_sequence(slack):
    experts = slow.table(4, 8)
    regrets = jax.vmap(lambda y: jm.play(jm.Guarded(jm.Minimax(), slack, 1 - y), experts, y).regret)(slow.sequences(8))
    value = slow.value(experts, 0, 0)
    first = value / 4 if slack is None else slack
    assert_allclose(jm.regret_bound(jm.Guarded(jm.Minimax(), slack), experts).mean, value + first, rtol=1e-5)
    assert value + 0.9 * first - 1e-5 <= regrets.max() <= value + first + 1e-5


@pytest.mark.long
def test_it_gains_from_easy_data():
    experts = slow.table(20, 2000, binary=True)
    outcomes = np.abs(experts[3] - slow.coin_flips(2000, p=0.1))
    plain, guarded = (jm.play(f, experts, outcomes, key=KEY).regret for f in (jm.Minimax(), jm.Guarded(jm.Minimax())))
    assert guarded < plain / 5


@pytest.mark.parametrize("advice", [None, slow.table(1, 300, seed=7)[0]], ids=["leaders", "given"])
def test_it_matches_the_formula_and_leaves_the_inner_forecaster_alone(advice):
    experts, outcomes, inner = slow.table(4, 300), slow.coin_flips(300), baselines.ModelPicker()
    own, record = (jm.play(f, experts, outcomes, key=KEY) for f in (inner, jm.Guarded(inner, 2.0, advice)))
    assert_array_equal(record.queried, own.queried)
    slack, losses, expected = 2.0, np.zeros(4), []
    for t, (p, q, queried) in enumerate(
        zip(*map(np.asarray, (own.predictions, own.query_probabilities, own.queried)), strict=True)
    ):
        target = experts[losses == losses.min(), t].mean() if advice is None else advice[t]
        shift = np.clip(target - p, -q * slack / 2, q * slack / 2)
        expected.append(p + shift)
        if queried:
            slack += (2 * outcomes[t] - 1) * shift / q
            losses += np.abs(experts[:, t] - outcomes[t]) / q
    assert_allclose(record.predictions, expected, atol=1e-4)


def test_a_forecaster_without_a_bound_gets_a_quarter_of_the_game_value():
    experts = slow.table(4, 8)
    slack = jm.Guarded(baselines.FollowTheLeader()).start(experts)._carry[0].slack
    assert_allclose(slack, slow.value(experts, 0, 0) / 4, rtol=1e-5)


@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=() if kind == "pinball" else pytest.mark.long) for kind in games.KINDS]
)
def test_under_a_delay_bad_advice_costs_at_most_the_slack_on_every_sequence(kind):
    game, values, slack = games.game(kind, 6, delay=3), games.alphabet(kind), 0.05
    advice = np.tile([0.9, 0.05, 0.05], (6, 1)) if game.loss.shape else np.full(6, 0.99 * values[-1])
    inner, every = baselines.Mean(), games.sequences(values, 6)

    @jax.jit
    @jax.vmap
    def extra(outcomes):
        return jm.play(jm.Guarded(inner, slack, advice), game, outcomes).loss - jm.play(inner, game, outcomes).loss

    assert slack / 4 < extra(every).max() <= slack + 1e-5
