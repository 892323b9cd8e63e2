"""Any forecaster's worst case in a short game, from playing every sequence of outcomes and of queries."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxminimax import _checks as checks
from jaxminimax._pytrees import Result, settings
from jaxminimax.engine.delay import bind
from jaxminimax.engine.play import decisions, score
from jaxminimax.engine.protocol import Decision, Learner, Row, Wrapper, decision_hint
from jaxminimax.engine.stepping import Forecaster, check_forecaster
from jaxminimax.game import rules
from jaxminimax.game.rules import Experts, Game

MOST_GAMES = 2**20
_BATCH = 512


class WorstCase(Result):
    """A forecaster's expected regret plus label costs on every sequence of outcomes.

    Attributes:
        value: the greatest.
        outcomes: (T,) a sequence that attains it.
        totals: (K^T,) one for each sequence of K possible outcomes, with round 0 as the top digit of its index.
    """

    value: float
    outcomes: Int[np.ndarray, " rounds"]
    totals: Float[np.ndarray, " sequences"]

    def to_frame(self) -> Any:
        """Return a data frame with a row per sequence."""
        import pandas

        return pandas.DataFrame({"totals": self.totals, "value": self.value})


def worst_case(
    forecaster: Forecaster, experts: Experts, *, cost: float | None = None, key: PRNGKeyArray | None = None
) -> WorstCase:
    """Find the outcomes, fixed in advance, on which a forecaster does worst. Compare it with `solve(...).value`.

    Random queries are averaged exactly, by the chances that its decisions state, so its `observe` must go by the
    decision that it is given. Any other randomness, such as sampled playouts, is held at the key's draw.

    Args:
        forecaster: any forecaster, such as your own.
        experts: (N, T) predictions in [0, 1], or a `Game` whose outcomes are classes. The limit is 2^20 games, which
            for two outcomes is 20 rounds, or 10 if queries are random.
        cost: the price of a label, by default the forecaster's `label_cost`.
        key: needed if the forecaster samples anything.

    Returns:
        A `WorstCase`, on the host, so it does not run under `jit`.

    Example:
        >>> worst = jm.exact.worst_case(jm.baselines.FollowTheLeader(), [[0, 0], [1, 1]])
        >>> float(worst.value), worst.outcomes.tolist()
        (0.5, [0, 0])
    """
    check_forecaster(forecaster)
    game, key = rules.as_game(experts), checks.as_key(key)
    price = checks.as_nonnegative("cost", forecaster.label_cost if cost is None else cost)
    if checks.is_traced(forecaster, game, price, key):
        raise ValueError("an argument is traced: call worst_case outside jit, vmap and grad.")
    if (classes := game.loss.outcome_count) is None:
        raise ValueError("experts is a game of real outcomes, which cannot be listed: use simulate with an adversary.")
    _check_size(classes, game.rounds, "")
    learner = bind(forecaster, game)
    regret, labels, weights, tosses = map(np.asarray, _play_all(learner, game, key, steered=False))
    if tosses.any():
        if game.is_late:
            raise ValueError("experts has a delay, and the forecaster queries at random: use simulate for that.")
        _check_size(2 * classes, game.rounds, " with random queries")
        regret, labels, weights, _ = map(np.asarray, _play_all(learner, game, key, steered=True))
    totals = np.where(weights == 0, 0, weights * (regret.astype(float) + price * labels))
    totals = totals.reshape(classes**game.rounds, -1).sum(axis=1)
    outcomes = np.array(np.unravel_index(totals.argmax(), (classes,) * game.rounds))
    if np.isnan(totals).any():  # argmax has found the first
        raise ValueError(
            f"forecaster made an impossible decision on outcomes {outcomes.tolist()}: {decision_hint(game)}."
        )
    return WorstCase(totals.max(), outcomes, totals)


def _check_size(branches: int, rounds: int, kind: str) -> None:
    limit = next(length for length in range(21) if branches ** (length + 1) > MOST_GAMES)
    if rounds > limit:
        raise ValueError(
            f"experts has {rounds} rounds, above the limit of {limit} for every sequence{kind}: "
            "use fewer rounds, or simulate with an adversary."
        )


@settings
class _Steered(Wrapper):
    """A learner whose coins for queries fall as `heads` says, wherever both sides are possible."""

    heads: Bool[Array, " rounds"]

    def step(self, state: Any, row: Row) -> tuple[Any, Decision]:
        state, own = super().step(state, row)
        queried = jnp.where(_is_tossed(own.query_probability), self.heads[row.index], own.queried)
        return state, replace(own, queried=queried)


def _is_tossed(chances: Array) -> Array:
    return (chances > 0) & (chances < 1)


def _digits(index: Array, base: int, count: int) -> Int[Array, " count"]:
    return index // jnp.asarray(base ** np.arange(count)[::-1], jnp.int32) % base


@jax.jit(static_argnames="steered")
def _play_all(learner: Learner, game: Game, key: Any, steered: bool) -> tuple[Array, Array, Array, Array]:
    """Return the regret, labels and chance of each sequence and fall of the coins, and whether any is tossed."""
    classes, falls = game.loss.outcome_count or 0, 2**game.rounds if steered else 1

    def one(index: Array) -> tuple[Array, Array, Array, Array]:
        heads = _digits(index % falls, 2, game.rounds) > 0
        outcomes = _digits(index // falls, classes, game.rounds).astype(game.dtype)
        player = _Steered(learner, heads) if steered else learner
        record, _ = score(game, decisions(player, game, outcomes, key), outcomes)
        chances = record.query_probabilities
        weight = jnp.where(heads, chances, 1 - chances).prod() if steered else jnp.ones((), chances.dtype)
        return record.regret, record.labels, weight, _is_tossed(chances).any()

    count = classes**game.rounds * falls
    # Whole batches, so that the game compiles once.
    indices = jnp.arange(count + -count % min(count, _BATCH), dtype=jnp.int32) % count
    return jax.tree.map(lambda leaf: leaf[:count], lax.map(one, indices, batch_size=min(count, _BATCH)))
