"""The base of every class, with a way through a game that needs nothing but its oracle, and the regret to a class.

A `walk` holds a vector of weights for each playout: the past's, and then the playout's own. A class that knows a
faster way to follow h as those change, a round at a time, overrides `_open`, `_probe` and `_settle`.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput
from jaxminimax._pytrees import Settings
from jaxminimax.kernels import Flag, Index, Number, PerRound, Rounds, Scanned, Table, indices, tracing
from jaxminimax.kernels.blocks import any_in_batch, scan_game

Heights = Float[Array, "jumps playouts"]

# The most numbers that a walk may hold: 4 GB of float32.
WALK_LIMIT = 2**30
_BATCH_CELLS = 2**24
_SHORTCUTS = frozenset(
    {
        "binary",
        "_built_in",
        "_stays_inside",
        "_listed",
        "_members",
        "_columns",
        "_centres",
        "_worst_regret",
        "_best_inside",
    }
    | {"_batch_size", "_bests", "_open", "_probe", "_settle", "_sweep"}
)


@dataclass(frozen=True)
class Draws:
    """`count` vectors of weights, which are drawn on demand: `at(rounds)` is (len(rounds), count), in any order."""

    at: Callable[[Rounds], Float[Array, "block playouts"]]
    count: int


def no_playout(dtype: Any) -> Draws:
    """Return one vector of zeros, whose walk holds the past alone."""
    return Draws(lambda rounds: jnp.zeros((len(rounds), 1), dtype), 1)


class Oracle(Settings):
    """The base for your own class of experts. Give it `rounds`, and write `best` in JAX.

    It is accepted wherever `experts` is, in the binary game. A value takes one call of `best` for each playout, and a
    game two for each playout and round. Floats and arrays among its attributes are pytree leaves.

    Attributes:
        rounds: T, the number of rounds.
        binary: set it to True if every member predicts only 0 or 1, which lets a history hold hidden rounds.

    Example:
        >>> class Constants(jm.classes.Oracle):
        ...     rounds = 3
        ...     def best(self, weights):
        ...         return jnp.abs(weights.sum()) / 2
        >>> jm.game_value(Constants())
        Estimate(mean=0.75, stderr=0)
    """

    rounds: int
    binary: Any = False
    # Whether `best` is the library's own, which needs no trial.
    _built_in = False
    # Whether no member can leave [0, 1], whatever the class's arrays hold.
    _stays_inside = False
    # A method that finds h of the members inside [0, 1], if the class has one.
    _best_inside: Any = None
    # How many playouts a game shares by default, and how many estimate the quantities of one position.
    _game_playouts = 256
    _position_playouts = 4096

    def __init_subclass__(cls) -> None:
        # A parent's shortcuts know nothing of a subclass's own members.
        if "best" in vars(cls) and "_built_in" not in vars(cls):
            for name in _SHORTCUTS - vars(cls).keys():
                setattr(cls, name, vars(Oracle)[name])

    def best(self, weights: PerRound) -> Number:
        """h(w), the greatest Σ_t w_t · (f_t − 1/2) of any member f.

        Args:
            weights: (T,) any real numbers.

        Returns:
            One number.

        Example:
            >>> float(jm.classes.Thresholds([0.1, 0.2, 0.3]).best([-1, 1, 1]))
            1.5
        """
        raise NotImplementedError(f"{type(self).__name__} must define best(weights).")

    @property
    def _dtype(self) -> np.dtype:
        doubles = (leaf for leaf in jax.tree.leaves(self) if getattr(leaf, "dtype", None) == np.float64)
        return checks.float_dtype(next((leaf for leaf in doubles if leaf.ndim), np.float32(0)))

    def _listed(self) -> Table:
        """The table that its members are made from, if there is one."""
        raise self._not_a_table()

    def _not_a_table(self) -> ValueError:
        return checks.needs_table(self)

    def _members(self, rounds: Rounds) -> Float[Array, "block members"] | None:
        """Every member's predictions on any rounds, if they are few enough to list."""
        return None

    def _each_best(self, weights: Float[Array, "cases rounds"]) -> Float[Array, " cases"]:
        return jax.vmap(lambda each: jnp.asarray(self.best(each), each.dtype))(weights)

    def _columns(self, rounds: Rounds) -> Float[Array, "block some"]:
        """Some predictions for each of these consecutive rounds, among which are the lowest and the highest."""

        def ends(index: Index) -> Array:
            unit = (indices(self.rounds) == index).astype(self._dtype)
            down, up = self._each_best(jnp.stack([-unit, unit]))
            return jnp.stack([0.5 - down, 0.5 + up])

        return jax.lax.map(ends, rounds, batch_size=min(self._batch_size, len(rounds)))

    def _centres(self) -> PerRound | None:
        """Predictions that the members keep close to, if they do. Centring on them makes the variance small."""
        return None

    def _worst_regret(self, predictions: Array, signs: Array, observed: Array) -> Number | None:
        """The regret in the worst case over hidden outcomes, if it knows a way that needs no linearity."""
        return None

    @property
    def _batch_size(self) -> int:
        """The most playouts that `_bests` should take at once."""
        return max(_BATCH_CELLS // self.rounds, 1)

    def _bests(self, draws: Draws) -> Float[Array, " playouts"]:
        """h of each vector of weights."""
        return self._each_best(draws.at(indices(self.rounds)).T)

    def _open(self, future: Draws) -> Any:
        """The walk before the first round."""
        check_walk(self, 4 * self.rounds, future.count)
        return future.at(indices(self.rounds)).T

    def _probe(self, walk: Any, index: Index, drawn: Array, jumps: Array, future: Draws) -> tuple[Any, Heights]:
        """h with each of `jumps` as the round's weight, up to a constant for each playout.

        It comes once a round, before `_settle`. `drawn` holds the playouts' own weights for the round.
        """
        return walk, jax.lax.map(lambda jump: self._each_best(walk.at[:, index].set(jump)), jumps)

    def _settle(self, walk: Any, index: Index, weight: Number) -> Any:
        """The walk once the round has its true weight."""
        return walk.at[:, index].set(weight)

    def _sweep(self, walk: Any, rounds: Rounds, jumps: Array, weights: Array, future: Draws) -> tuple[Any, Array]:
        """The mean of (h(+jump) − h(−jump)) / 2 on each of a block of rounds, whose true weights are known."""

        def step(walk: Any, now: tuple[Array, ...]) -> Scanned:
            index, drawn, jump, weight = now
            walk, (up, down) = self._probe(walk, index, drawn, jnp.stack([jump, -jump]), future)
            return self._settle(walk, index, weight), (up - down).mean() / 2

        return tracing.scan(step, walk, (rounds, future.at(rounds), jumps, weights))


def as_weights(experts: Oracle, weights: ArrayInput) -> PerRound:
    vector = checks.per_round("weights", weights, (-1, experts.rounds))
    check_finite("weights", vector)
    return checks.as_float(vector, experts._dtype)


def check_finite(name: str, values: Any) -> None:
    """Reject concrete values that the working precision cannot hold."""
    if not checks.is_traced(values):
        bad = ~np.isfinite(checks.in_working_precision(values))
        checks.reject_first(name, np.asarray(values), bad, "give a finite number")


def as_features(features: ArrayInput) -> Any:
    table = checks.numeric("features", features)
    if table.ndim != 2 or not table.size:
        raise ValueError(
            f"features has shape {table.shape}: give a (T, d) array, a row per round and a column per feature."
        )
    return table


def check_walk(experts: Oracle, cells: int, count: int) -> None:
    """Refuse a game whose playouts, of that many cells each, would not fit the memory."""
    if cells * count > WALK_LIMIT:
        most = WALK_LIMIT // cells
        raise ValueError(
            f"a game against this {type(experts).__name__} with {count:,} playouts would hold {cells * count:,} "
            f"numbers, over the limit of {WALK_LIMIT:,}: "
            + (f"give playouts={most} or fewer." if most else "split it.")
        )


def check_oracle(experts: Oracle) -> Oracle:
    """Try a user's oracle on a few weights, and reject one that cannot be an h."""
    if experts._built_in:
        return experts
    name = type(experts).__name__
    if type(experts).best is Oracle.best or not hasattr(experts, "rounds"):
        raise ValueError(f"experts is a {name}, which lacks rounds or best(weights): an Oracle must have both.")
    weights = jax.ShapeDtypeStruct((checks.as_count(f"{name}.rounds", experts.rounds),), experts._dtype)
    try:
        answer = jax.eval_shape(lambda own, weights: own.best(weights), experts, weights)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise ValueError(f"{name}.best cannot be traced: write it in jax.numpy, with no branch on a weight.") from error
    if getattr(answer, "shape", None) != ():
        found = f"shape {answer.shape}" if hasattr(answer, "shape") else f"a {type(answer).__name__}"
        raise ValueError(
            f"{name}.best returned {found}: return one number, the greatest Σ w · (f − 1/2) of any member."
        )
    if checks.is_traced(experts) or checks.is_traced(heights := _trial(experts)):
        return experts
    zero, some, opposite, double = heights = np.asarray(heights)
    if not np.isfinite(heights).all():
        raise not_finite(experts)
    slack = 1e-3 * (1 + np.abs(heights).max())
    # A maximum of linear functions is 0 at 0, convex, and doubles with its argument.
    if abs(zero) > slack or some + opposite < -slack or abs(double - 2 * some) > 50 * slack:
        raise ValueError(
            f"{name}.best gave {zero:.4g}, {some:.4g}, {opposite:.4g} and {double:.4g} for weights 0, w, −w and 2w, "
            "as no class can: return the greatest Σ w · (f − 1/2) of any member, and not a least loss."
        )
    return experts


def not_finite(experts: Oracle) -> ValueError:
    name = type(experts).__name__
    return ValueError(f"{name}.best returned NaN or infinity: return a finite number for any weights, zeros included.")


@jax.jit
def _trial(experts: Oracle) -> Float[Array, " 4"]:
    some = jax.random.rademacher(jax.random.key(0), (experts.rounds,), experts._dtype)
    return experts._each_best(jnp.stack([0 * some, some, -some, 2 * some]))


def class_regrets(experts: Oracle, predictions: PerRound, outcomes: PerRound, observed: Array) -> Float[Array, " 2"]:
    """The regret, and its worst case over the outcomes not observed. Where they are not linear, upper bounds."""
    true, hides = class_regret(experts, predictions, outcomes), any_in_batch(~observed.all())
    worst = tracing.cond(hides, lambda: class_regret(experts, predictions, outcomes, observed), lambda: true)
    return jnp.stack([true, worst])


def class_regret(experts: Oracle, predictions: PerRound, outcomes: PerRound, seen: Array | None = None) -> Number:
    """Σ s · (1/2 − p) + h(s) for the outcomes' signs s, in the worst case over those not `seen`."""
    signs, observed = 2 * outcomes - 1, jnp.ones(outcomes.shape, bool) if seen is None else seen
    if (exact := experts._worst_regret(predictions, signs, observed)) is not None:
        return exact

    def ends(_: None, rounds: Rounds) -> Scanned:
        columns = experts._columns(rounds)
        return None, (columns.min(axis=1), columns.max(axis=1))

    lowest, highest = scan_game(ends, None, experts.rounds, 256)[1]
    low, high = jnp.clip(lowest, 0, 1), jnp.clip(highest, 0, 1)
    # A hidden round costs |f − p|, which is at most its chord, and equal to it for members that keep to the ends.
    at_low, at_high = jnp.abs(low - predictions), jnp.abs(high - predictions)
    slopes = jnp.where(observed, signs, (at_high - at_low) / jnp.where(high > low, high - low, 1))
    halfway = jnp.where(observed, signs * (0.5 - predictions), at_low + slopes * (0.5 - low))
    # A member outside [0, 1] has a negative linear loss, and is no rival. On any round a rival loses at least 0, so
    # leaving out the rounds that cost the player little gives another bound, without that gain.
    floors = jnp.array([-jnp.inf] if experts._stays_inside else [-jnp.inf, 0, 0.01, 1], signs.dtype)
    counted = ~observed[None] | (halfway[None] + 0.5 > floors[:, None])
    guesses, leaves = jnp.where(counted, slopes[None], 0), ~checks.in_unit_interval(jnp.stack([lowest, highest]))
    if experts._best_inside is not None:
        inside = functools.partial(experts._best_inside, guesses=guesses)
        return halfway.sum() + tracing.cond(any_in_batch(leaves), inside, experts.best, slopes)
    bounds = jnp.where(counted, halfway[None], halfway[None] + 0.5).sum(axis=1) + experts._each_best(guesses)
    return jnp.where(leaves, bounds.min(), bounds[0])


def check_hidden(experts: Oracle, observed: Array, *, scored: bool = False) -> Flag:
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
