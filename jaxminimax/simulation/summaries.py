"""Ready-made summaries: how a game goes from its start to its end."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxminimax import _checks as checks
from jaxminimax.engine.play import Record
from jaxminimax.game import rules
from jaxminimax.game.rules import Experts, Game, bare, unchecked
from jaxminimax.kernels.blocks import matmul
from jaxminimax.values.profile import profile


@dataclass(frozen=True)
class Windows:
    """A summary that averages the `loss` and the `query_probability` over consecutive windows of rounds.

    Args:
        count: how many windows, whose lengths differ by at most 1. A shorter game has one for each round.
        penalty: add the `penalty`, what seeing an outcome was worth, at about the cost of a second game.
            Only the binary game has one.

    Returns:
        When called on a game, a dict of (windows,) means.

    Example:
        >>> leader, ones, key = jm.baselines.FollowTheLeader(), jm.adversaries.Coin(1), jax.random.key(0)
        >>> games = jm.simulate(leader, [[0, 0], [1, 1]], ones, games=1, key=key, summary=jm.studies.Windows(2))
        >>> games.summary["loss"].tolist()
        [[0.5, 0.0]]
    """

    count: int = 20
    penalty: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "count", checks.as_count("count", self.count))
        object.__setattr__(self, "penalty", checks.as_flag("penalty", self.penalty))

    def __call__(self, record: Record, outcomes: Array, experts: Experts, key: PRNGKeyArray) -> dict[str, Array]:
        game, *played = _as_played(experts, record, outcomes)
        losses = jax.vmap(game.loss)(*played)
        curves = {"loss": losses, "query_probability": record.query_probabilities}
        if self.penalty:
            along = profile(experts, outcomes, observed=record.queried, predictions=record.predictions, key=key)
            curves["penalty"] = along.penalty
        cuts = _cuts(len(outcomes), self.count)
        return {name: _sums(curve, cuts) / jnp.asarray(np.diff(cuts), curve.dtype) for name, curve in curves.items()}


@dataclass(frozen=True)
class RegretCurve:
    """A summary of the `regret` against the best expert so far, and the `labels` so far, which `Results.curves` reads.

    Args:
        count: at how many evenly spaced rounds, of which the game's last is one.

    Returns:
        When called on a game, a dict of those two and the `round`, the count of rounds played, each (points,).

    Example:
        >>> leader, ones, key = jm.baselines.FollowTheLeader(), jm.adversaries.Coin(1), jax.random.key(0)
        >>> games = jm.simulate(leader, [[0, 0], [1, 1]], ones, games=1, key=key, summary=jm.studies.RegretCurve())
        >>> games.summary["regret"].tolist()
        [[0.5, 0.5]]
    """

    count: int = 50

    def __post_init__(self) -> None:
        object.__setattr__(self, "count", checks.as_count("count", self.count))

    def __call__(self, record: Record, outcomes: Array, experts: Experts) -> dict[str, Array]:
        (game, predictions, outcomes), cuts = _as_played(experts, record, outcomes), _cuts(len(outcomes), self.count)
        regret = (_to_class if game.is_class else _to_table)(game, predictions, outcomes, cuts)
        labels = jnp.cumsum(_sums(record.queried.astype(jnp.int32), cuts), dtype=jnp.int32)
        return {"round": jnp.asarray(cuts[1:], jnp.int32), "regret": regret, "labels": labels}


def _as_played(experts: Experts, record: Record, outcomes: Array) -> tuple[Game, Array, Array]:
    """Return the game, predictions and outcomes. Once over, an open game is a binary one whose outcomes were 0."""
    if not (game := unchecked(experts)).is_open:
        return game, record.predictions, outcomes
    return bare(outcomes.T), jax.vmap(matmul)(record.predictions, outcomes), jnp.zeros(game.rounds, game.dtype)


def _to_table(game: Game, predictions: Array, outcomes: Array, cuts: np.ndarray) -> Float[Array, " points"]:
    """Sum the regret a window at a time, which is many times quicker than finding the leader on every round."""
    width = int(np.diff(cuts).max())

    def step(regrets: Array, window: Array) -> tuple[Array, Array]:
        rounds = jnp.maximum(window[1] - width, 0) + jnp.arange(width, dtype=jnp.int32)
        own, columns = rules.during(predictions, rounds), rules.columns(game, rounds)[0]
        excess = jax.vmap(game.loss.regrets)(own, columns, rules.during(outcomes, rounds))
        regrets += jnp.where(((rounds >= window[0]) & (rounds < window[1]))[:, None], excess, 0).sum(axis=0)
        return regrets, regrets.max()

    return lax.scan(step, jnp.zeros(game.count, game.dtype), jnp.asarray(np.c_[cuts[:-1], cuts[1:]], jnp.int32))[1]


def _to_class(game: Game, predictions: Array, outcomes: Array, cuts: np.ndarray) -> Float[Array, " points"]:
    """Use Σ s · (f − p) = h(s) + Σ s · (1/2 − p), with s = 2y − 1 up to the cut and 0 after it."""

    def up_to(cut: Array) -> Array:
        signs = jnp.where(jnp.arange(game.rounds, dtype=jnp.int32) < cut, 2 * outcomes - 1, 0)
        return game.experts.best(signs) + (signs * (0.5 - predictions)).sum()

    return lax.map(up_to, jnp.asarray(cuts[1:], jnp.int32))


def _cuts(rounds: int, count: int) -> np.ndarray:
    return np.linspace(0, rounds, min(count, rounds) + 1).round().astype(int)


def _sums(curve: Array, cuts: np.ndarray) -> Array:
    """Sum between each two cuts. Differences of a running sum would lose a long game's last digits."""
    places = jnp.asarray(cuts[:-1, None], jnp.int32) + jnp.arange(np.diff(cuts).max(), dtype=jnp.int32)[None]
    inside = places < jnp.asarray(cuts[1:, None], jnp.int32)
    return jnp.where(inside, curve[places], 0).sum(axis=1, dtype=curve.dtype)
