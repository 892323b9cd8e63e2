"""Stack, Mixture and the ensembles that rival them."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import jaxminimax as jm
from jaxminimax import baselines, losses
from jaxminimax.advisers import Mixture, Row, Stack, stack, weighting
from jaxminimax.advisers.mixture import Ridge
from jaxminimax.advisers.probit import Filters
from jaxminimax.advisers.protocol import as_advice
from jaxminimax.engine.protocol import Learner, rows_at
from jaxminimax.game import rules
from tests import slow

N, T = 9, 200
random = np.random.default_rng(0)
CLASSES = random.integers(0, 3, T)
BITS = CLASSES % 2
RIGHT = random.random((N, T)) < np.linspace(0.55, 0.75, N)[:, None]
GAPS = random.random((N, T)) < np.where(np.arange(N), 0.2, 0)[:, None]
CROWD = np.where(GAPS, 0.5, np.where(RIGHT, BITS, 1 - BITS))
LABELS = np.where(GAPS, -1, np.where(RIGHT, CLASSES, (CLASSES + random.integers(1, 3, (N, T))) % 3))
CHANCES = np.where(GAPS[..., None], np.nan, 0.2 + 0.4 * np.eye(3)[LABELS])
REALS = np.cumsum(random.normal(size=T))
BIASED = np.where(GAPS, np.nan, REALS + 2 + np.linspace(0.5, 2, N)[:, None] * random.normal(size=(N, T)))
SQUARE = jm.Game(BIASED, losses.Square())

CASES = {
    "stack, binary": (Stack(), jm.Game(CROWD), BITS),
    "stack, labels, late": (Stack(), jm.Game(LABELS, losses.ZeroOne(3), delay=2), CLASSES),
    "stack, log": (Stack(), jm.Game(CHANCES, losses.Log()), CLASSES),
    "mixture, square": (Mixture(), SQUARE, REALS),
    "mixture, labels": (Mixture(), jm.Game(LABELS, losses.ZeroOne(3)), CLASSES),
}
cases = pytest.mark.parametrize(("adviser", "game", "outcomes"), CASES.values(), ids=CASES)


@cases
@pytest.mark.long
def test_an_adviser_sees_no_unbought_current_or_late_outcome(adviser, game, outcomes):
    observed, changed = np.arange(T) % 4 != 1, 40

    def said(rounds):
        other = np.where(rounds, (outcomes + 1) % (game.loss.outcome_count or 99), outcomes)
        return np.asarray(jm.advise(adviser, game, other, observed=observed).probabilities)

    before, after, first = said(False), said(np.arange(T) >= changed), changed + game.delay + 1
    slow.assert_repeated(said(~observed), before)
    slow.assert_repeated(after[:first], before[:first])
    assert (after[first] != before[first]).any()


@cases
@pytest.mark.long
def test_learned_advice_beats_the_best_of_independent_experts(adviser, game, outcomes):
    predictions = jm.advise(adviser, game, outcomes).predictions
    best = min(np.sum(game.loss(row, outcomes)) for row in _as_predictions(game))
    assert np.sum(game.loss(predictions, outcomes)) < 0.9 * best


def _as_predictions(game):
    table = np.asarray(game.table)
    return np.eye(4)[table][..., :3] if table.dtype.kind == "i" else table


@pytest.mark.long
def test_stack_gives_the_same_in_padded_blocks_as_round_by_round():
    (adviser, game, outcomes), observed = CASES["stack, binary"], np.arange(T) % 4 != 1

    @jax.jit
    def stepped(game, outcomes, weights):
        rounds = jnp.arange(T, dtype=jnp.int32)
        return as_advice(Learner.sweep(adviser, adviser.start(game), rows_at(game, rounds), outcomes, weights)[1])

    slow = stepped(game, np.float32(outcomes), np.float32(3 * observed))
    chex.assert_trees_all_close(jm.advise(adviser, game, outcomes, observed=observed), slow, atol=1e-4)


def test_stack_rounds_under_zero_one_loss_and_leaves_a_tie_alone():
    advice = jm.advise(Stack(), jm.Game(np.where(np.arange(T), CROWD, np.nan)), BITS)
    assert advice.predictions[0] == 0.5
    assert set(np.asarray(advice.predictions)) == {0, 0.5, 1}
    assert np.unique(advice.probabilities).size > T / 2


@pytest.mark.parametrize("name", ["stack, binary", "mixture, square"])
def test_experts_who_always_agree_are_followed(name):
    adviser, game, outcomes = CASES[name]
    advice = jm.advise(adviser, jm.Game(np.tile(outcomes, (N, 1)), game.loss), outcomes)
    assert_allclose(advice.predictions, outcomes, atol=1e-5)


def test_the_guard_keeps_up_with_good_but_noisy_advice_under_brier_loss():
    draw = np.random.default_rng(1)
    truth = draw.uniform(0.4, 0.6, 4000)
    outcomes, game = draw.random(4000) < truth, jm.Game(np.full((2, 4000), 0.5), losses.Brier())
    advice = 0.5 + 1.5 * (truth - 0.5)
    record = jm.play(jm.Guarded(baselines.Mean(), 0.1, advice), game, outcomes)
    assert record.loss < ((advice - outcomes) ** 2).sum() + 2 < 1000


def test_stack_refuses_real_outcomes_and_names_mixture():
    with pytest.raises(ValueError, match=r"use advisers\.Mixture"):
        jm.play(jm.Guarded(jm.Minimax(), advice=Stack()), SQUARE, REALS)


@pytest.mark.parametrize("adviser", [Stack(), Mixture()], ids=repr)
def test_an_advisers_state_grows_with_the_experts_alone_and_only_linearly(adviser):
    def cells(count, rounds):
        game = rules.bare(jax.ShapeDtypeStruct((count, rounds), jnp.float32))
        return sum(
            leaf.size for leaf in jax.tree.leaves(jax.eval_shape(lambda F: adviser.start(rules.bare(F)), game.experts))
        )

    assert cells(4000, 5000) == cells(4000, 100) < 80 * 4000


def test_the_components_of_a_wide_table_span_its_main_directions():
    signal = random.normal(size=(300, 20)) @ random.normal(size=(20, 100))
    basis = np.asarray(jax.jit(stack._components)(np.float32(signal + 0.3 * random.normal(size=signal.shape))))
    assert np.linalg.norm(signal @ basis) > 0.999 * np.linalg.norm(signal)


@pytest.mark.parametrize("slots", [[[2.0]], [[-1.0], [1.0]]], ids=["one slot", "two classes"])
def test_a_filter_matches_the_moments_of_the_exact_posterior(slots):
    grid = np.linspace(-12, 12, 20001)
    density = norm.pdf(grid, 0.5, 1.5) * norm.cdf(-2 * grid)
    mean = np.average(grid, weights=density)
    after = jax.jit(Filters.after)(Filters(jnp.full((1, 1), 0.5), jnp.full((1, 1, 1), 2.25)), jnp.array(slots), 0)
    assert_allclose(after.means, mean, rtol=1e-4)
    assert_allclose(after.covariances, np.average((grid - mean) ** 2, weights=density), rtol=1e-4)


def test_a_filter_learns_smoothly_from_labels_ever_further_in_its_tail():
    one = jnp.int32(1)
    margins = np.linspace(-20, 5, 501, dtype=np.float32)
    after = jax.jit(jax.vmap(lambda mean: Filters(mean[None, None], jnp.ones((1, 1, 1))).after(jnp.ones((1, 1)), one)))
    pulls = np.exp(norm.logpdf(margins / 2**0.5) - norm.logcdf(margins / 2**0.5))
    assert_allclose(after(margins).means[:, 0, 0], margins + pulls / 2**0.5, atol=1e-4)


def test_online_ridge_comes_to_the_batch_solution():
    table, even = np.asarray(SQUARE.table).T, jnp.full(N, 1 / N)

    def step(ridge, now):
        return ridge.after(Row(0, now[0], even > 0, SQUARE.loss), even, *now[1:], jnp.float32(0)), None

    rounds = (table, np.float32(REALS), np.arange(1, T + 1, dtype=np.float32))
    ridge = jax.lax.scan(step, Ridge.opening(N, jnp.float32), rounds)[0]
    deviations = table - table.mean(axis=1, keepdims=True)
    terms = np.column_stack([deviations, np.full(T, deviations.std())])
    penalty = N * deviations.var() * np.eye(N + 1)
    exact = np.linalg.solve(terms.T @ terms + penalty, terms.T @ (REALS - table.mean(axis=1)))
    assert_allclose(ridge.solution[0], exact, atol=2e-3)


@pytest.mark.parametrize("count", [6, 131])
def test_the_medians_weights_give_the_median_of_those_awake(count):
    columns, awake = np.float32(random.integers(0, 9, (20, count))), random.random((20, count)) < 0.8
    weights = jax.jit(jax.vmap(lambda *row: weighting.median(Row(0, *row, None))))(columns, awake)
    assert_allclose((weights * columns).sum(axis=1), np.nanmedian(np.where(awake, columns, np.nan), axis=1), atol=1e-5)


def test_mixtures_weights_give_its_predictions_and_leave_out_the_sleeping():
    game = jm.Game(BIASED, losses.Pinball(0.9))
    advice = jax.tree.map(np.asarray, jm.advise(Mixture(), game, REALS))
    assert_allclose((advice.weights * np.nan_to_num(BIASED.T)).sum(axis=1), advice.predictions, atol=1e-4)
    assert_allclose(advice.weights.sum(axis=1), 1, atol=1e-5)
    assert not advice.weights[GAPS.T].any()


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_mixture_does_not_depend_on_the_units(unit):
    scaled = jm.advise(Mixture(), jm.Game(unit * BIASED, losses.Square()), unit * REALS)
    assert_allclose(scaled.predictions / unit, jm.advise(Mixture(), SQUARE, REALS).predictions, atol=2e-3)


def test_under_a_delay_mixture_does_not_chase_a_leader_that_has_already_changed():
    outcomes = np.repeat(np.arange(T // 10) % 2, 10) * 2.0 - 1
    game = jm.Game(np.linspace(-1, 1, N)[:, None] * np.ones(T), losses.Square(), delay=9)
    assert np.mean(game.loss(jm.advise(Mixture(), game, outcomes).predictions, outcomes)) < 1.05


@pytest.mark.parametrize("adviser", [Stack(), Mixture()], ids=repr)
@pytest.mark.long
def test_gradients_under_vmap_match_finite_differences(adviser, x64):
    game, outcomes = jm.Game(CROWD), BITS
    table = np.nan_to_num(np.asarray(game.table, float))[:3, :12] * 0.8 + random.uniform(0.05, 0.15, (3, 12))
    step = 1e-6 * random.normal(size=table.shape)

    def total(table):
        return jm.advise(adviser, jm.Game(table, game.loss), outcomes[:12]).probabilities.sum()

    values, slopes = map(
        np.asarray, jax.jit(jax.vmap(jax.value_and_grad(total)))(np.stack([table + step, table - step]))
    )
    assert_allclose((slopes * step).sum(), values[0] - values[1], rtol=1e-3)


def _weighted(weigh, learn):
    """The predictions on SQUARE of a rule written out slowly."""
    predictions = []
    for column, outcome in zip(BIASED.T, REALS, strict=True):
        awake = ~np.isnan(column)
        weights = weigh(awake) if weigh(awake).any() else np.ones(awake.sum())
        predictions.append(np.average(column[awake], weights=weights))
        learn(predictions[-1], np.where(awake, column, predictions[-1]), outcome)
    return predictions


def test_mlpol_follows_its_formula():
    past = [np.zeros(N)]

    def weigh(awake):
        return (np.sum(past, axis=0).clip(0) / (np.square(past).sum(axis=0) + np.square(past).max() + 1e-30))[awake]

    expected = _weighted(weigh, lambda p, column, y: past.append(2 * (p - y) * (p - column)))
    assert_allclose(jm.play(baselines.MLpol(), SQUARE, REALS).predictions, expected, atol=1e-3)


def test_boa_follows_its_formula(x64):
    # Its first rates are so high that rounding grows tenfold a round.
    table, sums, past, predictions = np.nan_to_num(BIASED), np.zeros(N), [], []
    rates = np.ones(N)
    for column, outcome in zip(table.T, REALS, strict=True):
        predictions.append(np.average(column, weights=rates * np.exp(rates * sums)))
        past.append(2 * (predictions[-1] - outcome) * (predictions[-1] - column))
        limits = 2 ** np.ceil(np.log2(np.abs(past).max(axis=0)))
        rates = np.minimum(1 / limits, np.sqrt(np.log(N) / np.square(past).sum(axis=0)))
        sums += (past[-1] - rates * past[-1] ** 2 + limits * (rates * past[-1] > 0.5)) / 2
    game = jm.Game(table, losses.Square())
    assert_allclose(jm.play(baselines.BOA(), game, REALS).predictions, predictions, atol=2e-3)


def test_fixed_share_follows_its_formula():
    weights = np.ones(N)

    def learn(prediction, column, outcome):
        weights[:] *= np.exp(-0.1 * (column - outcome) ** 2)
        weights[:] = 0.95 * weights / weights.sum() + 0.05 / N

    record = jm.play(baselines.FixedShare(rate=0.1, share=0.05), SQUARE, REALS)
    assert_allclose(record.predictions, _weighted(lambda awake: weights[awake], learn), atol=1e-3)


def test_default_fixed_share_tracks_a_best_expert_that_changes():
    outcomes = np.arange(T) >= T // 2
    assert (
        jm.play(baselines.FixedShare(), jm.Game(np.eye(2, dtype=int)[[0] * T].T, losses.ZeroOne(2)), outcomes).loss < 5
    )


def test_the_vote_counts_heads_among_those_awake():
    chances = jm.Game([[0.99, 0.9], [0.4, 0.2], [0.4, np.nan]])
    assert jm.play(baselines.Vote(), chances, [0, 0]).predictions.tolist() == [0, 0.5]


@pytest.mark.parametrize("settings", [{"rate": -1.0}, {"share": 1.5}, {"share": np.nan}], ids=str)
def test_fixed_share_refuses_bad_settings(settings):
    with pytest.raises(ValueError, match=f"{next(iter(settings))} is"):
        baselines.FixedShare(**settings)


def test_the_plot_draws_the_heaviest_experts_and_sums_the_rest():
    weights = np.tile([0.1, 0.5, 0.15, 0.25], (4, 1))
    lines = jm.plot.weights(weights, ["a", "$b$", "c", "d"], top=2).lines
    assert [line.get_label() for line in lines] == [r"\$b\$", "d", "the other 2, together"]
    assert_allclose([line.get_ydata()[0] for line in lines], [0.5, 0.25, 0.25])
    with pytest.raises(ValueError, match="names has 1 entries"):
        jm.plot.weights(weights, ["a"])
    with pytest.raises(ValueError, match="advice has no weights"):
        jm.plot.weights(jm.advisers.Advice(weights[:, 0]))
