"""Run an adviser alone, with no guard."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput
from jaxminimax.advisers.protocol import Advice, Adviser, ask, check_adviser, first_state, tell
from jaxminimax.engine.stepwise import Round
from jaxminimax.game import rules
from jaxminimax.game.regret import as_seen
from jaxminimax.game.rules import Experts, Game
from jaxminimax.kernels import tracing
from jaxminimax.kernels.blocks import empty_ring, entry, with_entry


def advise(adviser: Adviser, experts: Experts, outcomes: ArrayInput, *, observed: ArrayInput = None) -> Advice:
    """What an adviser says on each round, from the labels that have arrived before it.

    Args:
        adviser: such as `advisers.Leader()`.
        experts: (N, T) predictions in [0, 1], or a `Game`.
        outcomes: (T,) outcomes. Those not observed are ignored and may be NaN.
        observed: (T,) flags, by default all true.

    Returns:
        An `Advice` with `predictions`, (T,) or (T, K); `probabilities`, the same before any rounding; and `weights`,
        (T, N), or None if the adviser has none.

    Example:
        >>> jm.advise(jm.advisers.Leader(), [[0, 0], [1, 1]], [1, 0]).weights.tolist()
        [[0.5, 0.5], [0.0, 1.0]]
    """
    check_adviser(adviser)
    game = rules.as_game(experts)
    adviser = adviser._for(game)
    adviser._check(game)
    seen, flags, valid = as_seen(game, outcomes, observed)
    long = rules.padded(game) if adviser._pads() and not checks.is_traced(game, seen, flags) else game
    advice = _advise(adviser, long, *(rules.lengthened(each, long.rounds) for each in (seen, flags)), valid)
    return jax.tree.map(lambda leaf: rules.shortened(leaf, game.rounds), advice)


@jax.jit
@tracing.portable
def _advise(adviser: Adviser, game: Game, outcomes: Array, observed: Array, valid: Array) -> Advice:
    weights, state, delay = observed.astype(game.dtype), first_state(adviser, game), min(game.delay, game.rounds)

    def in_time(state: Any, rounds: Array) -> tuple[Any, Advice]:
        block = Round(rounds, *rules.columns(game, rounds), None)
        return adviser._advise_block(state, block, rules.during(outcomes, rounds), rules.during(weights, rounds), game)

    def round_at(index: Array) -> Round:
        return entry(Round(index[None], *rules.columns(game, index[None]), None), 0)

    def late(carry: tuple[Any, Advice], index: Array) -> tuple[tuple[Any, Advice], Advice]:
        (state, ring), due = carry, jnp.maximum(index - delay, 0)
        advice, weight = ask(adviser, state, round_at(index), game), jnp.where(index >= delay, weights[due], 0)
        state = tell(adviser, state, round_at(due), entry(ring, index % delay), outcomes[due], weight, game)
        return (state, with_entry(ring, index % delay, advice)), dataclasses.replace(advice, note=None)

    if delay:
        ring = empty_ring(jax.eval_shape(lambda: ask(adviser, state, round_at(jnp.int32(0)), game)), delay)
        advice = tracing.scan(late, (state, ring), jnp.arange(game.rounds, dtype=jnp.int32))[1]
    else:
        advice = rules.scan_rounds(in_time, state, game)[1]
    return checks.nan_unless(valid & rules.is_valid(game) & adviser._is_sound(game), advice)
