import jax
import numpy as np
import pandas as pd
import pytest

import jaxminimax as jm
from jaxminimax.experiments.recommendation import nearest_neighbours, new_user_game, online_biases, online_popularity

KEY = jax.random.key(0)
RATINGS = jm.experiments.example_ratings(12, 8, density=0.8)


@pytest.fixture(scope="module")
def comparison(tmp_path_factory):
    RATINGS.to_csv(path := tmp_path_factory.mktemp("ratings") / "ratings.csv", index=False)
    return jm.experiments.compare_recommenders(path, key=KEY, liked=7, costs=[0, 0.1], neighbours=3)


@pytest.mark.long
def test_popularity_and_regret_match_each_users_own_table(comparison):
    ratings = jm.tables.read_ratings(RATINGS)
    games = comparison.games.query("method == 'item popularity' and cost == 0")
    assert len(games) == 12 and games["items"].nunique() > 1
    for game in games.itertuples():
        table = ratings.table(game.user, liked=7)
        majority = (1 + np.sign(table.experts.mean(axis=0) - 0.5)) / 2
        assert game.mistakes == np.abs(majority - table.outcomes).sum()
        assert game.regret == game.mistakes - np.abs(table.experts - table.outcomes).sum(axis=1).min()


@pytest.mark.long
def test_all_who_ask_get_the_same_count_of_questions_and_pay_for_them(comparison):
    asking = comparison.games.query("method != 'item popularity'")
    assert (asking.groupby(["user", "cost"])["questions"].nunique() == 1).all()
    assert (asking["questions"] <= asking["items"]).all()
    table = comparison.to_frame().set_index(["cost", "method"])
    dear = table.loc[0.1]
    assert 0 < dear["questions"]["guarded"] < table.loc[0]["questions"]["guarded"]
    np.testing.assert_allclose(dear["total"], dear["mistakes"] + 0.1 * dear["questions"])
    np.testing.assert_allclose(dear["gain"], dear["total"]["item popularity"] - dear["total"], atol=1e-9)


@pytest.mark.long
def test_the_one_game_holds_every_rating_and_keeps_its_bounds(comparison):
    together = comparison.together.set_index("method")
    assert (together["ratings"] == len(RATINGS)).all()
    assert together["radius"].tolist() == pytest.approx([np.sqrt(12 * 8) / 4] * 4)
    plain, guarded = together.loc["trace norm"], together.loc["guarded biases"]
    assert guarded["mistakes"] != plain["mistakes"]
    assert plain["regret"] <= plain["bound"] and guarded["regret"] <= guarded["bound"]


def test_online_biases_are_a_ridge_regression_on_the_earlier_ratings():
    random = np.random.default_rng(0)
    (users, items), margins = random.integers(0, 3, (2, 40)), random.exponential(size=40) - 0.8
    design, expected = np.hstack([np.ones((40, 1)), np.eye(3)[users], np.eye(3)[items]]), []
    for t in range(40):
        precision = design[:t].T @ design[:t] + np.diag([0.01] + [4] * 6)
        expected.append(design[t] @ np.linalg.solve(precision, design[:t].T @ margins[:t]))
    medians = [expected[t] + np.median(margins[:t] - expected[:t]) for t in range(1, 40)]
    found = online_biases(jm.classes.TraceNorm(users, items, 1), margins)
    assert found.tolist() == [0.5, *(median > 0 for median in medians)]


def test_online_popularity_counts_only_the_earlier_ratings_of_the_item():
    items, likes = np.array([0, 1, 0, 0, 1, 0]), np.array([1, 0, 0, 1, 1, 0], bool)
    assert online_popularity(items, likes).tolist() == [0.5, 0.5, 1, 0.5, 0, 1]


def test_biases_learn_who_is_generous_and_what_is_good():
    random = np.random.default_rng(0)
    users, items = random.integers(0, 10, (2, 1000))
    likes = users + items > 9
    advice = jm.advise(jm.experiments.Biases(), jm.classes.TraceNorm(users, items, 1), likes)
    assert np.abs(advice.predictions - likes.astype(np.float32))[500:].mean() < 0.05
    with pytest.raises(ValueError, match=r"pass a classes\.TraceNorm"):
        jm.advise(jm.experiments.Biases(), [[0, 1]], [0, 1])


def test_a_sample_of_users_is_repeatable_and_the_default_threshold_splits_most_evenly(comparison):
    first, second = (
        jm.experiments.compare_recommenders(RATINGS, key=KEY, users=3, neighbours=3, together=0) for _ in range(2)
    )
    assert first.games.equals(second.games)
    assert repr(first).startswith("Comparison(3 users, 15 rows")
    assert first.liked == min(range(2, 11), key=lambda level: abs((RATINGS["rating"] >= level).mean() - 0.5))


def test_no_method_learns_from_an_answer_that_it_did_not_buy():
    opinions, real = np.random.default_rng(0).integers(3, size=(11, 8)).astype(np.float32) / 2, np.ones(8, bool)
    # If the predictions ignore the outcomes, the mistakes on a sequence and on its opposite add up to its length.
    outcomes = (opinions[0] > 0.5).astype(np.float32)
    scores = [new_user_game(opinions, each, real, np.float32(100), KEY, 3) for each in (outcomes, 1 - outcomes)]
    assert not scores[0]["questions"].any()
    np.testing.assert_allclose(scores[0]["mistakes"] + scores[1]["mistakes"], 8, atol=1e-5)


@pytest.mark.parametrize("count", [1, 4, 50])
def test_nearest_neighbours_match_a_loop_over_earlier_answers(count):
    random = np.random.default_rng(count)
    opinions, outcomes = random.integers(3, size=(15, 20)) / 2, random.integers(2, size=20).astype(float)
    opinions[:, 5], asked, expected = 0.5, random.random(20) < 0.6, []
    for item in range(20):
        raters = [row for row in opinions if row[item] != 0.5]
        answered = [past for past in range(item) if asked[past]]
        nearness = [sum(1 - 2 * abs(row[past] - outcomes[past]) for past in answered) for row in raters]
        last = min(sorted(nearness)[-count:], default=0)
        votes = [row[item] - 0.5 for row, near in zip(raters, nearness, strict=True) if near >= last]
        expected.append((1 + np.sign(sum(votes))) / 2)
    assert jax.jit(nearest_neighbours, static_argnums=3)(opinions, outcomes, asked, count).tolist() == expected


def test_every_made_up_user_rates_something_from_1_to_10():
    ratings = jm.experiments.example_ratings(30, 5, density=0.01)
    assert ratings["user"].nunique() == 30
    assert ratings["rating"].between(1, 10).all()
    with pytest.raises(ValueError, match="density is 2"):
        jm.experiments.example_ratings(density=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"liked": 11}, "liked is 11"),
        ({"costs": [0.1, -1]}, r"costs\[1\] is -1"),
        ({"ratings": RATINGS.assign(rating=5)}, "all 5"),
        ({"ratings": pd.DataFrame({"user": "a", "item": ["x", "y"], "rating": [1, 9]})}, "one user"),
        ({"key": None}, "key is missing"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        jm.experiments.compare_recommenders(**{"ratings": RATINGS, "key": KEY} | options)
