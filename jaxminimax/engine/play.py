"""Play a whole game, and bound it beforehand."""

import dataclasses
import functools
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput
from jaxminimax._pytrees import Result
from jaxminimax.engine.foreign import enforced, layered, playable
from jaxminimax.engine.protocol import (
    Decision,
    Forecaster,
    as_arrays,
    bound_of,
    call_hook,
    decision_mend,
    impossible,
    unchecked,
)
from jaxminimax.game import rules
from jaxminimax.game.regret import as_outcomes, regrets
from jaxminimax.game.rules import Experts, Game
from jaxminimax.kernels import tracing
from jaxminimax.kernels.reductions import Estimate
from jaxminimax.values.playouts import as_playout_count


class Record(Result):
    """A played game. If an unqueried outcome is NaN, so are `loss` and `regret`.

    Attributes:
        predictions: (T,), or (T, K) for chances of classes.
        queried: (T,) whether each outcome was seen.
        query_probabilities: (T,) the chance that each had of being seen.
        loss: the forecaster's total loss.
        regret: that less the best expert's. It leaves out label costs.
        certified_regret: its worst case over all unqueried outcomes, which is always known. Against a class it is
            an upper bound on that, unless the class is `Switching` or predicts only 0 and 1.
        labels: how many outcomes were seen.
    """

    predictions: Float[Array, "rounds *classes"]
    queried: Bool[Array, " rounds"]
    query_probabilities: Float[Array, " rounds"]
    loss: Float[Array, ""]
    regret: Float[Array, ""]
    certified_regret: Float[Array, ""]
    labels: Int[Array, ""]


def play(forecaster: Forecaster, experts: Experts, outcomes: ArrayInput, *, key: PRNGKeyArray | None = None) -> Record:
    """Play every round. The forecaster sees an outcome only after predicting it, and only if it queries it.

    Args:
        forecaster: such as `Guarded(Minimax())`.
        experts: (N, T) predictions in [0, 1], a `Game`, or one of `jaxminimax.classes`.
        outcomes: (T,) outcomes: 0 or 1, or what the game's loss takes. One that is not queried may be NaN.
        key: needed if the forecaster samples playouts or queries.

    Returns:
        A `Record` of the predictions, the loss and the regret.

    Example:
        >>> float(jm.play(jm.Minimax(), [[0, 0, 0], [1, 1, 1]], [1, 0, 1]).regret)
        0.75
    """
    game = playable(forecaster, experts)
    outcomes, key = as_outcomes(game, outcomes), checks.as_key(key)
    long = _padded(forecaster, game, outcomes, key)
    record, first_bad = _play(forecaster, long, rules.lengthened(outcomes, long.rounds), key)
    by_round = ("predictions", "queried", "query_probabilities")
    record = dataclasses.replace(
        record, **{name: rules.shortened(getattr(record, name), game.rounds) for name in by_round}
    )
    if not checks.is_traced(first_bad) and int(first_bad) >= 0:
        raise ValueError(
            f"forecaster {forecaster!r} made an impossible decision on round {int(first_bad)}: {decision_mend(game)}."
        )
    if not checks.is_traced(outcomes, record.queried) and (unknown := np.isnan(np.asarray(outcomes))).any():
        missing = unknown & np.asarray(record.queried)
        mend = f"round {missing.argmax()} was queried, so {game.loss.outcome_hint}, or hide it with Masked"
        checks.reject_first("outcomes", np.asarray(outcomes), missing, mend)
    return record


def _padded(forecaster: Forecaster, game: Game, *others: Any) -> Game:
    """The game at a length that others share. Under the caller's own `jit` that would spare no compilation."""
    return (
        rules.padded(game) if layered(forecaster)._pads() and not checks.is_traced(forecaster, game, others) else game
    )


@jax.jit
@tracing.portable
def _play(forecaster: Forecaster, game: Game, outcomes: Array, key: Any) -> tuple[Record, Array]:
    """The record, and the first round with an impossible decision, or −1."""
    decisions = all_decisions(forecaster, game, outcomes, key)
    bad = impossible(decisions, game) & rules.is_real(game, jnp.arange(game.rounds, dtype=jnp.int32))
    return score(game, decisions, outcomes), jnp.where(bad.any(), bad.argmax(), -1)


def all_decisions(forecaster: Forecaster, game: Game, outcomes: Float[Array, " rounds"], key: Any) -> Decision:
    """The decisions of a checked game, stacked."""
    forecaster = call_hook(enforced(forecaster, game), "prepare", game, key=key)
    finite = jnp.nan_to_num(outcomes)

    def step(state: Any, rounds: Array) -> tuple[Any, Decision]:
        state, decisions = forecaster.play_block(rules.as_given(game), state, rules.during(finite, rounds))
        return state, as_arrays(decisions, game, rounds.shape)

    return rules.scan_rounds(step, call_hook(forecaster, "start", game, key=key), game)[1]


def score(experts: Experts, decisions: Decision, outcomes: Float[Array, " rounds"]) -> Record:
    """The record of a checked game, from all its decisions stacked."""
    game = unchecked(experts)
    decisions = as_arrays(decisions, game, outcomes.shape)
    real = rules.is_real(game, jnp.arange(game.rounds, dtype=jnp.int32))
    predictions, queried, unknown = decisions.prediction, decisions.queried & real, jnp.isnan(outcomes)
    finite = jnp.where(unknown, 0, outcomes)
    loss = jnp.where(real, jax.vmap(game.loss)(predictions, finite), 0).sum()
    regret, certified = regrets(game, predictions, finite, queried)
    # Adding the NaN, unlike multiplying by it, leaves the gradient of the certified regret finite.
    blank = jnp.where(unknown.any(), jnp.nan, 0).astype(game.dtype)
    labels = queried.sum(dtype=jnp.int32)
    record = Record(predictions, queried, decisions.query_probability, loss + blank, regret + blank, certified, labels)
    sound = jnp.all(game.loss.are_outcomes(outcomes) | (unknown & ~queried))
    return checks.nan_unless(sound & rules.is_valid(game) & ~(impossible(decisions, game) & real).any(), record)


def regret_bound(
    forecaster: Forecaster, experts: Experts, *, key: PRNGKeyArray | None = None, playouts: int | None = None
) -> Estimate:
    """A bound on the expected regret plus label costs, over all outcomes that are fixed in advance.

    It warns if the forecaster is `Minimax` and `baselines.Hedge` has a smaller bound, as with many classes it can.

    Args:
        forecaster: one that has a bound, or this is an error.
        experts: (N, T) predictions in [0, 1], a `Game`, or one of `jaxminimax.classes`.
        key: needed if the bound is sampled.
        playouts: how many playouts estimate a sampled bound. They do not change the forecaster.

    Returns:
        An `Estimate` of one number.

    Example:
        >>> jm.regret_bound(jm.Minimax(), [[0, 0, 0], [1, 1, 1]])
        Estimate(mean=0.75, stderr=0)
    """
    game, key = playable(forecaster, experts), checks.as_key(key)
    count = None if playouts is None else as_playout_count("playouts", playouts)
    bound = _bound(forecaster, _padded(forecaster, game, key), key, count)
    if bound is None:
        raise ValueError(
            f"forecaster {forecaster!r} has no regret bound: use one that has, such as Minimax or LabelEfficient."
        )
    if not checks.is_traced(bound) and (remark := layered(forecaster)._driver(game)._remark(game, float(bound.mean))):
        warnings.warn(remark, stacklevel=2)
    return bound


@functools.partial(jax.jit, static_argnames="playouts")
@tracing.portable
def _bound(forecaster: Forecaster, game: Game, key: Any, playouts: int | None) -> Estimate | None:
    return checks.nan_unless(rules.is_valid(game), bound_of(enforced(forecaster, game), game, key, playouts))
