"""The regret to a class. Against outcomes with signs s, it is Σ s · (1/2 − p) + h(s)."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxminimax import _checks as checks
from jaxminimax.classes.oracle import Oracle
from jaxminimax.kernels import tracing
from jaxminimax.kernels.blocks import any_in_batch, scan_game

PerRound = Float[Array, " rounds"]


def ends(experts: Oracle) -> tuple[PerRound, PerRound]:
    """The lowest and the highest prediction of each round, which may lie outside [0, 1]."""

    def step(_: None, rounds: Array) -> tuple[None, tuple[Array, Array]]:
        columns = experts._columns(rounds)
        return None, (columns.min(axis=1), columns.max(axis=1))

    return scan_game(step, None, experts.rounds, 256)[1]


def regrets(experts: Oracle, predictions: PerRound, outcomes: PerRound, observed: Array) -> Float[Array, " 2"]:
    """The regret, and its worst case over the outcomes not observed. Where they are not linear, upper bounds."""
    true, hides = regret(experts, predictions, outcomes), any_in_batch(~observed.all())
    return jnp.stack(
        [true, tracing.cond(hides, lambda: regret(experts, predictions, outcomes, observed), lambda: true)]
    )


def regret(experts: Oracle, predictions: PerRound, outcomes: PerRound, seen: Array | None = None) -> Float[Array, ""]:
    """The worst regret over the outcomes not seen, which by default are none."""
    signs, observed = 2 * outcomes - 1, jnp.ones(outcomes.shape, bool) if seen is None else seen
    if (exact := experts._worst_regret(predictions, signs, observed)) is not None:
        return exact
    lowest, highest = ends(experts)
    low, high = jnp.clip(lowest, 0, 1), jnp.clip(highest, 0, 1)
    # A hidden round costs |f − p|, which is at most its chord, and equal to it for members that keep to the ends.
    at_low, at_high = jnp.abs(low - predictions), jnp.abs(high - predictions)
    slopes = jnp.where(observed, signs, (at_high - at_low) / jnp.where(high > low, high - low, 1))
    halfway = jnp.where(observed, signs * (0.5 - predictions), at_low + slopes * (0.5 - low))
    # A member outside [0, 1] has a negative linear loss, and is no rival. On any round a rival loses at least 0, so
    # leaving out the rounds that cost the player little gives another bound, without that gain.
    floors = jnp.array([-jnp.inf] if experts._stays_inside else [-jnp.inf, 0, 0.01, 1], signs.dtype)
    counted = ~observed[None] | (halfway[None] + 0.5 > floors[:, None])
    own = jnp.where(counted, halfway[None], halfway[None] + 0.5).sum(axis=1)
    bounds = own + experts._each_best(jnp.where(counted, slopes[None], 0))
    return jnp.where(checks.in_unit_interval(jnp.stack([lowest, highest])), bounds[0], bounds.min())


def check_hidden(experts: Oracle, observed: Array, *, scored: bool = False) -> Bool[Array, ""]:
    """Refuse hidden rounds where they are not linear, unless the class can be `scored` on them. Traced, it tells."""
    if scored and type(experts)._worst_regret is not Oracle._worst_regret:
        return jnp.array(True)
    binary = experts.binary
    if not checks.is_traced(observed, binary) and not (binary or observed.all()):
        raise ValueError(
            f"observed[{observed.argmin()}] is False, but a hidden round has an exact worst case only against a class "
            f"of 0/1 predictions, which this {type(experts).__name__} is not: observe every round, or use play, whose "
            "record bounds that worst case. An Oracle of your own can set binary = True."
        )
    return jnp.asarray(binary, bool) | jnp.all(observed)
