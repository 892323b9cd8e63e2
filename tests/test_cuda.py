"""Every public jitted path lowers for CUDA, which needs no GPU, at full precision and without needless loops."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import jaxprs_in_params

import jaxminimax as jm
from jaxminimax import baselines
from jaxminimax.values import totals
from tests import slow

ROUNDS = 4400
SHORT = slow.table(3, 4)


def played(forecaster):
    return lambda experts, outcomes, key: jm.play(forecaster, experts, outcomes, key=key)


def stepped(experts, outcomes, key):
    forecaster = jm.Guarded(jm.Minimax(), slack=1.0)
    state = forecaster.start(experts, key=key)
    return forecaster.decide(experts, forecaster.update(experts, state, forecaster.decide(experts, state), outcomes[0]))


def label_efficient(experts, outcomes, key):
    forecaster = jm.Guarded(jm.LabelEfficient(0.1, budget=50))
    record = jm.play(forecaster, experts, outcomes, key=key)
    return jm.standings(experts, record, outcomes), jm.regret_bound(forecaster, experts, key=key)


def default(loss):
    def forecast(experts, outcomes, key):
        game = jm.Game(experts.astype(int) if isinstance(loss, jm.losses.ZeroOne) else experts, loss)
        adviser = jm.advisers.Stack() if game.loss.outcome_count else jm.advisers.Mixture()
        return jm.play(jm.Guarded(jm.Minimax(), advice=adviser), game, outcomes, key=key)

    return forecast


PATHS = {
    "default, binary": default(None),
    "default, classes": default(jm.losses.ZeroOne(3)),
    "default, brier": default(jm.losses.Brier()),
    "default, square": default(jm.losses.Square(0, 1)),
    "default, pinball": default(jm.losses.Pinball(0.9)),
    "game_value": lambda f, y, key: jm.game_value(f, y[:5], key=key, temperature=0.1),
    "its gradient": jax.grad(lambda f, y, key: jm.game_value(f, key=key).mean),
    "optimal_prediction": lambda f, y, key: jm.optimal_prediction(f, playouts=jm.Given(f > 0.5)),
    "observation_value": lambda f, y, key: jm.observation_value(f[:, :20], playouts=jm.Exact()),
    "profile": lambda f, y, key: jm.profile(f, y, observed=y, predictions=f[0], key=key),
    "certified_regret": lambda f, y, key: jm.certified_regret(f, f[0], y, y),
    "gradient of play": jax.grad(lambda f, y, key: jm.play(jm.Minimax(), f, y, key=key).loss),
    "fresh": played(jm.Minimax(fresh=True)),
    "high_probability_bound": lambda f, y, key: jm.high_probability_bound(jm.Minimax(fresh=True), f, key=key),
    "guarded": played(jm.Guarded(jm.Minimax())),
    "fixed schedule": played(jm.LabelEfficient(budget=50)),
    "masked": played(jm.Masked(slow.coin_flips(ROUNDS))),
    "threshold": played(jm.Threshold(0.1)),
    "label-efficient": label_efficient,
    "stepping": stepped,
    "hedge": played(baselines.Hedge()),
    "adahedge": played(baselines.AdaHedge()),
    "leader": played(baselines.FollowTheLeader()),
    "label-efficient hedge": played(baselines.LabelEfficientHedge(0.1)),
    "model picker": played(baselines.ModelPicker()),
    "simulate": lambda f, y, key: jm.simulate(jm.Minimax(8), f, jm.adversaries.Contrarian(), games=4, key=key).regret,
    "two_round": lambda f, y, key: jm.exact.two_round(f[:, :2], cost=0.1),
    "stochastic_value": lambda f, y, key: jm.exact.stochastic_value(f[:, :4], jax.nn.softmax(y[:16])),
    "solved": lambda f, y, key: jm.play(jm.exact.solve(SHORT, cost=0.1).forecaster, f[:3, :4], y[:4], key=key),
    "greedy_cover": lambda f, y, key: jm.teaching.greedy_cover(f > 0.5, 0),
    "active_cover": lambda f, y, key: jm.teaching.active_cover(f > 0.5, 0),
}


# These have no loop over single rounds, and so many of guess and check, or with a step for each hidden round.
PARALLEL = {"game_value": 0, "profile": 0, "guarded": 0, "hedge": 0, "leader": 0, "fixed schedule": 0}
PARALLEL |= {"default, binary": 0, "default, classes": 0, "default, brier": 2, "default, square": 2}
PARALLEL |= {"default, pinball": 3, "adahedge": 1, "masked": 1, "label-efficient": 1}


@functools.cache
def traced(name):
    shapes = (jax.ShapeDtypeStruct(shape, jnp.float32) for shape in ((20, ROUNDS), (ROUNDS,)))
    return jax.jit(lambda *arguments: jax.tree.leaves(PATHS[name](*arguments))).trace(*shapes, jax.random.key(0))


def loops(program, platform, times=1):
    """The steps in all of each loop that is lowered for a platform, and None for each whose length is open."""
    for equation in program.eqns:
        options, inner, steps = equation.params, list(jaxprs_in_params(equation.params)), times
        if choices := options.get("branches_platforms"):
            inner = [next(one for one, own in zip(inner, choices, strict=True) if own is None or platform in own)]
        elif equation.primitive.name == "while":
            yield None
        elif equation.primitive.name == "scan":
            steps *= options["length"] // (options["unroll"] or options["length"])
            yield steps
        for one in inner:
            yield from loops(one, platform, steps)


@pytest.mark.parametrize("name", PATHS)
@pytest.mark.long
def test_it_lowers_for_cuda_at_full_precision(name):
    module = traced(name).lower(lowering_platforms=("cuda",)).as_text()
    products = re.findall(r"stablehlo\.dot_general.*xf32>", module)
    assert [product for product in products if "HIGHEST" not in product] == []


@pytest.mark.long
@pytest.mark.parametrize("name", PARALLEL)
def test_cuda_gets_no_loop_over_single_rounds(name):
    steps = list(loops(traced(name).jaxpr, "cuda"))
    assert max(filter(None, steps), default=0) <= ROUNDS // 16
    assert steps.count(None) == PARALLEL[name]


def test_a_cpu_keeps_its_loop_over_single_rounds():
    assert ROUNDS in loops(traced("guarded").jaxpr, "cpu")


def test_an_accelerators_large_tiles_give_the_cpus_totals():
    arguments = (slow.table(20, 50), slow.table(2, 20), np.ones(50, np.float32), jm.Hadamard(64), jax.random.key(0))
    tiled = jax.jit(totals._in_groups, static_argnames=("mesh", "group"))
    whole, parts = (tiled(*arguments, None, mesh=None, group=group) for group in (20, 8))
    np.testing.assert_allclose(whole, parts, atol=1e-5)
