"""Recommendation as a game: one for each new user, whose experts are the other users, and one for all the ratings."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxminimax import _checks as checks
from jaxminimax._pytrees import Result
from jaxminimax.advisers.protocol import Advice, Adviser, Label
from jaxminimax.classes.norm_balls import TraceNorm
from jaxminimax.engine.play import play, regret_bound
from jaxminimax.engine.protocol import Row
from jaxminimax.forecasters.guarded import DEFAULT_SHARE, Guarded
from jaxminimax.forecasters.label_efficient.forecaster import LabelEfficient
from jaxminimax.forecasters.minimax import Minimax
from jaxminimax.game.rules import Game
from jaxminimax.kernels import coins
from jaxminimax.studies.generated import distinct
from jaxminimax.tables import Ratings, read_ratings
from jaxminimax.values.position import absolute_loss

NEW_USER_METHODS = ("item popularity", "nearest neighbours", "label-efficient", "guarded", "guarded neighbours")
JOINT_METHODS = ("online item popularity", "biases", "trace norm", "guarded biases")
_TASTES = 4
# The one game takes so many users and items, and the plain forecaster plays it up to this ratings × (users + items)³.
_JOINT_SIDE, _PLAIN_WORK = 200, 10**10
# The variance of a user's or an item's bias, and of the overall one, over that of a rating's noise.
_BIAS_VARIANCE, _OVERALL_VARIANCE = 0.25, 100.0
# Opinions are 1 for a like, 0 for a dislike, and 1/2 where there is no rating.
Opinions = Float[Array, "users items"]


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Tables of how each method served the new users. `total` is mistakes + cost × questions.

    Attributes:
        table: a row per `cost` and `method`, with the means over users of `mistakes`, `questions`, `total` and
            `regret`; the `worst_regret` of any user; and the `gain`, item popularity's total less this method's,
            with its `gain_stderr`.
        games: a row per `user`, `cost` and `method`, with the count of `items` and those four measures.
        liked: the least rating that counted as a like.
        together: the one game of all users' ratings, or None if it was left out. It has a row per `method`, with the
            count of `ratings`, the `radius`, the `mistakes`, their `share` of online item popularity's, the `regret` to
            the matrices inside [0, 1], and its `bound`.

    Example:
        >>> import pandas as pd
        >>> jm.experiments.Comparison(pd.DataFrame(), pd.DataFrame({"user": ["ann"]}), 7.0)
        Comparison(1 users, 0 rows, liked=7)
    """

    table: pd.DataFrame
    games: pd.DataFrame
    liked: float
    together: pd.DataFrame | None = None

    def __repr__(self) -> str:
        return f"Comparison({self.games['user'].nunique():,} users, {len(self.table)} rows, liked={self.liked:g})"

    def to_frame(self) -> pd.DataFrame:
        """Return `table`."""
        return self.table


def compare_recommenders(
    ratings: Any,
    *,
    key: PRNGKeyArray,
    liked: float | None = None,
    costs: float | Sequence[float] = (0.0, 0.1, 0.3),
    neighbours: int = 20,
    users: int = 200,
    items: int = 200,
    together: int = 6000,
    radius: float | None = None,
) -> Comparison:
    """Take each user in turn as the new one, and forecast, in a random order, which of their items they liked.

    Every other user is an expert, who says 1/2 of an item not rated. A method learns an opinion only by paying to
    ask for it, after its forecast. docs/classes.md describes the five methods.

    Then play all users' ratings, in a random order and each seen after its forecast, as one game against
    `classes.TraceNorm`.

    Args:
        ratings: a file or data frame of `user,item,rating`, or what `tables.read_ratings` returned.
        key: a random key.
        liked: the least rating that counts as a like. The default splits the ratings most evenly.
        costs: prices of a question, in mistakes. At 0 every disputed item is asked about.
        neighbours: how many raters of an item vote, for nearest neighbours.
        users: the most new users to try. Beyond that they are sampled.
        items: the most items for each.
        together: the most ratings in the one game, among the 200 users and items with the most. 0 leaves it out.
        radius: the trace norm in that game, by default √(users · items) / 4.

    Returns:
        A `Comparison`, with a `table` of the new users' games, and the one game `together`.

    Example:
        >>> ratings, key = jm.experiments.example_ratings(12, 8, density=0.8), jax.random.key(0)
        >>> jm.experiments.compare_recommenders(ratings, key=key, neighbours=3, together=0)
        Comparison(12 users, 15 rows, liked=8)
    """
    key, prices = checks.need_key(key, "comparing recommenders"), distinct("costs", costs, checks.as_nonnegative)
    neighbours, users = checks.as_count("neighbours", neighbours), checks.as_count("users", users)
    items, together = checks.as_count("items", items), checks.as_count("together", together, minimum=0)
    radius = None if radius is None else float(checks.as_nonnegative("radius", radius))
    ratings = ratings if isinstance(ratings, Ratings) else read_ratings(ratings)
    rated = ~np.isnan(ratings.ratings)
    raters = np.flatnonzero(rated.any(axis=1))
    if len(raters) < 2:
        raise ValueError("ratings has one user, so there is no expert: give the ratings of at least two.")
    liked = _threshold(ratings.ratings[rated], liked)

    random = _generator(coins.stream(key, "order"))
    width, frames = min(items, rated.sum(axis=1).max()), []
    for user in np.sort(random.permutation(raters)[:users]):
        order = random.permutation(np.flatnonzero(rated[user]))[:items]
        opinions = np.where(rated[:, order], ratings.ratings[:, order] >= liked, 0.5).astype(np.float32)
        # Rounds on which everybody says 0 change nothing, and let all users share one compiled program.
        opinions, real = np.pad(opinions, [(0, 0), (0, width - len(order))]), np.arange(width) < len(order)
        game, own = (opinions[raters[raters != user]], opinions[user], real), jax.random.fold_in(key, user)
        for cost in prices:
            scores = jax.device_get(new_user_game(*game, np.float32(cost), own, neighbours))
            about = {"user": ratings.users[user], "cost": cost, "method": NEW_USER_METHODS, "items": len(order)}
            frames.append(pd.DataFrame(about | scores))
    games = pd.concat(frames, ignore_index=True).astype({"mistakes": float, "regret": float})
    games["total"] = games["mistakes"] + games["cost"] * games["questions"]
    busy = [rated.sum(axis).argsort(kind="stable")[::-1].argsort() < _JOINT_SIDE for axis in (1, 0)]
    cells = _generator(coins.stream(key, "together")).permutation(np.argwhere(rated & np.outer(*busy)))[:together]
    # The cut lies halfway between the highest dislike and the lowest like.
    values = ratings.ratings[rated]
    margins = ratings.ratings[*cells.T] - (values[values < liked].max() + values[values >= liked].min()) / 2
    played = joint_game(cells[:, 0], cells[:, 1], margins, radius) if len(cells) else None
    return Comparison(_summarise(games), games, liked, played)


def _generator(key: PRNGKeyArray) -> np.random.Generator:
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def _threshold(ratings: np.ndarray, liked: float | None) -> float:
    levels, counts = np.unique(ratings, return_counts=True)
    if len(levels) < 2:
        raise ValueError(f"ratings are all {levels[0]:g}, so there is nothing to forecast: give dislikes too.")
    if liked is None:
        return float(levels[1 + np.abs(np.cumsum(counts)[:-1] - len(ratings) / 2).argmin()])
    given = checks.numeric("liked", liked)
    if given.ndim or not levels[0] < given <= levels[-1]:
        span = f"{levels[0]:g} to {levels[-1]:g}"
        raise ValueError(f"liked is {liked!r}, but ratings run from {span}: give a number that splits them.")
    return float(given)


def _summarise(games: pd.DataFrame) -> pd.DataFrame:
    popular = games.groupby(["user", "cost"])["total"].transform("first")
    rows = games.assign(gain=popular - games["total"]).groupby(["cost", "method"], sort=False)
    table = rows[["mistakes", "questions", "total", "regret"]].mean()
    extras = {"worst_regret": rows["regret"].max(), "gain": rows["gain"].mean(), "gain_stderr": rows["gain"].sem()}
    return table.assign(**extras).reset_index()


def example_ratings(users: int = 150, items: int = 80, *, density: float = 0.6, seed: int = 0) -> pd.DataFrame:
    """Make up ratings from an item's quality, its appeal to one of four tastes, a user's generosity, and noise.

    Args:
        users: how many users.
        items: how many items.
        density: the chance that a user rates an item. Each rates at least one.
        seed: the same seed gives the same ratings.

    Returns:
        A row per rating from 1 to 10, in the columns `user`, `item` and `rating`.

    Example:
        >>> jm.experiments.example_ratings(3, 2, density=1).shape
        (6, 3)
    """
    users, items = checks.as_count("users", users), checks.as_count("items", items)
    if not 0 < checks.as_nonnegative("density", density) <= 1:
        raise ValueError(f"density is {density:g}: give a share above 0, and at most 1.")
    # RandomState's stream is frozen, so that a new NumPy does not change the example.
    random = np.random.RandomState(checks.as_count("seed", seed, minimum=0))
    quality, generosity = random.normal(0, 0.8, items), random.normal(0, 0.4, (users, 1))
    appeal = random.normal(0, 1.5, (_TASTES, items))[random.randint(_TASTES, size=users)]
    ratings = np.clip(np.rint(6.5 + quality + generosity + appeal + random.normal(0, 0.8, (users, items))), 1, 10)
    draws = random.random_sample((users, items))
    user, item = np.nonzero((draws < density) | (draws == draws.min(axis=1, keepdims=True)))
    names = {"user": [f"user{i + 1}" for i in user], "item": [f"item{i + 1}" for i in item]}
    return pd.DataFrame(names | {"rating": ratings[user, item].astype(int)})


def popularity(opinions: Opinions) -> Float[Array, " items"]:
    """Predict the majority's opinion, or 1/2 on a tie. Under absolute loss that beats the share of likes."""
    return (1 + jnp.sign((2 * opinions - 1).sum(axis=0))) / 2


def nearest_neighbours(
    opinions: Opinions, outcomes: Float[Array, " items"], asked: Bool[Array, " items"], count: int
) -> Float[Array, " items"]:
    """Predict the majority's opinion among each item's `count` nearest raters, and any who tie with them.

    Nearness is agreements less disagreements with the answers on earlier items.
    """
    votes = 2 * opinions - 1
    agreements = votes * jnp.where(asked, 2 * outcomes - 1, 0)[None]
    nearness = jnp.where(votes != 0, jnp.cumsum(agreements, axis=1) - agreements, -jnp.inf)
    last = lax.top_k(nearness.T, min(count, len(votes)))[0][:, -1]
    return popularity(jnp.where(nearness >= last[None], opinions, 0.5))


@functools.partial(jax.jit, static_argnames="neighbours")
def new_user_game(
    opinions: Opinions, outcomes: Array, real: Bool[Array, " items"], cost: Array, key: Any, neighbours: int
) -> dict[str, Float[Array, " methods"]]:
    """Count each method's mistakes, questions and regret. Rounds that are not `real` are padding, with 0 everywhere."""
    forecaster = LabelEfficient(cost).prepare(opinions, key=key)
    plain = play(forecaster, opinions, outcomes, key=key)
    # With one key the guard repeats its inner forecaster's questions, so the advice uses only answers that it has.
    advice = nearest_neighbours(opinions, outcomes, plain.queried, neighbours)
    guarded = [play(Guarded(forecaster, advice=given), opinions, outcomes, key=key) for given in (None, advice)]
    # The rival gets as many questions, and asks them first, when they help the most.
    first = real & (jnp.cumsum(real, dtype=jnp.int32) <= plain.labels)

    rivals = [popularity(opinions), nearest_neighbours(opinions, outcomes, first, neighbours)]
    predictions = jnp.stack([*rivals, *(record.predictions for record in (plain, *guarded))])
    mistakes = jnp.where(real[None], absolute_loss(predictions, outcomes[None]), 0).sum(axis=1)
    questions = jnp.stack([jnp.int32(0), plain.labels, *(record.labels for record in (plain, *guarded))])
    best = absolute_loss(opinions, outcomes[None]).sum(axis=1).min()
    return {"mistakes": mistakes, "questions": questions, "regret": mistakes - best}


class Beliefs(Result):
    """A normal belief about each bias, and the three biases that each round adds up."""

    means: Float[Array, " biases"]
    variances: Float[Array, " biases"]
    places: Int[Array, "rounds 3"]


@dataclass(frozen=True, eq=False, repr=False)
class Biases(Adviser):
    """Advice against `TraceNorm`: a logistic model of an overall bias, the row's and the column's, learned online.

    Each bias starts as a standard normal, and a label updates its three by one Newton step, so there is nothing to
    tune. It advises the likelier outcome, and has no guarantee of its own.

    Example:
        >>> ratings = jm.classes.TraceNorm(["ann", "bob", "cy"], ["jaws", "jaws", "jaws"], radius=1)
        >>> jm.advise(jm.experiments.Biases(), ratings, [1, 1, 0]).predictions.tolist()
        [0.5, 1.0, 1.0]
    """

    def for_game(self, game: Game) -> "Biases":
        if not isinstance(game.experts, TraceNorm):
            raise ValueError("experts has no rows and columns for Biases to learn: pass a classes.TraceNorm.")
        return self

    def start(self, game: Game) -> Beliefs:
        rows, columns, shape = game.experts.rows, game.experts.columns, game.experts._shape
        places = jnp.stack([jnp.zeros_like(rows), 1 + rows, 1 + shape[0] + columns], axis=1)
        return Beliefs(jnp.zeros(1 + sum(shape), game.dtype), jnp.ones(1 + sum(shape), game.dtype), places)

    def predict(self, state: Beliefs, row: Row) -> Advice:
        logit = state.means[state.places[row.index]].sum()
        return Advice((1 + jnp.sign(logit)) / 2, jax.nn.sigmoid(logit))

    def learn(self, state: Beliefs, row: Row, label: Label) -> Beliefs:
        own, chance = state.places[row.index], label.advice.probabilities
        variances, curvature = state.variances[own], chance * (1 - chance)
        gains = variances / (1 + curvature * variances.sum())
        means = state.means.at[own].add(gains * (label.outcome - chance))
        return Beliefs(means, state.variances.at[own].multiply(1 - curvature * gains), state.places)


def online_popularity(items: Int[np.ndarray, " rounds"], likes: Bool[np.ndarray, " rounds"]) -> np.ndarray:
    """Predict the majority's opinion among the earlier ratings of each round's item, or 1/2 on a tie."""
    votes = pd.Series(np.where(likes, 1, -1))
    return (1 + np.sign((votes.groupby(items).cumsum() - votes).to_numpy())) / 2


def online_biases(experts: TraceNorm, margins: Float[np.ndarray, " rounds"]) -> np.ndarray:
    """Predict the likelier opinion, from a Kalman filter of the biases in the earlier ratings less their cut."""
    means, expected = np.zeros(1 + sum(experts._shape)), np.empty(len(margins))
    covariance = np.diag([_OVERALL_VARIANCE] + [_BIAS_VARIANCE] * sum(experts._shape))
    for index, (user, item) in enumerate(zip(experts.rows.tolist(), experts.columns.tolist(), strict=True)):
        own = [0, 1 + user, 1 + experts._shape[0] + item]
        expected[index], shared = means[own].sum(), covariance[own].sum(axis=0)
        gains = shared / (1 + shared[own].sum())
        means += gains * (margins[index] - expected[index])
        covariance -= np.outer(gains, shared)
    # Ratings are skewed, and it is their median that must pass the cut.
    skew = pd.Series(margins - expected).expanding().median().shift(fill_value=0).to_numpy()
    return (1 + np.sign(expected + skew)) / 2


def joint_game(
    users: Int[np.ndarray, " rounds"], items: Int[np.ndarray, " rounds"], margins: np.ndarray, radius: float | None
) -> pd.DataFrame:
    """Play the ratings in this order as one game, and return a row for each method. A like has a margin above 0."""
    if radius is None:
        radius = math.sqrt(len(np.unique(users)) * len(np.unique(items))) / 4
    experts, likes = TraceNorm(users, items, radius), margins > 0
    biases, is_quick = online_biases(experts, margins), len(likes) * sum(experts._shape) ** 3 <= _PLAIN_WORK
    plain = play(Minimax(), experts, likes).predictions if is_quick else np.nan * biases
    guarded = play(Guarded(Minimax(), advice=biases), experts, likes)
    predictions = np.array([online_popularity(items, likes), biases, plain, guarded.predictions])
    mistakes = np.abs(predictions - likes).sum(axis=1)
    # The best rival is the same for all.
    regrets = mistakes - mistakes[-1] + float(guarded.regret)
    bounds = float(regret_bound(Minimax(), experts).mean) * np.array([np.nan, np.nan, 1, 1 + DEFAULT_SHARE])
    found = {"method": JOINT_METHODS, "ratings": len(likes), "radius": radius, "mistakes": mistakes}
    return pd.DataFrame(found | {"share": mistakes / mistakes[0], "regret": regrets, "bound": bounds})
