"""The kinds of playouts, and the choice of one from a `playouts` argument.

Each kind turns a table into per-expert totals, a batch of playouts at a time. Shapes settle some of the choice in
Python, and values settle the rest on the device.
"""

import functools
from collections.abc import Callable
from dataclasses import field
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxminimax import _checks as checks
from jaxminimax._pytrees import Range, Settings, ranged, settings
from jaxminimax.classes.oracle import Oracle
from jaxminimax.kernels import Index, PerRound, Rounds, Scanned, Table, coins, indices, tracing
from jaxminimax.kernels.blocks import BLOCK, any_in_batch, matmul, scan_game, take
from jaxminimax.kernels.reductions import Estimate, average

Output = TypeVar("Output")
Key = PRNGKeyArray | None

EXACT_LIMIT = 24
# A number for each of so many playouts takes 4 GB.
COUNT_LIMIT = 2**30
# The totals of shared playouts, or their draws for a block of rounds, then take 8 GB.
_CELL_LIMIT = 2**31
# With fewer rounds that matter, Hadamard errors are heavy-tailed and a plain product is about as cheap.
FEW_ROUNDS = 1024
# Among fewer experts a playout and its mirror say much the same, and fewer pairs give a rough standard error.
_MIRROR_EXPERTS, _MIRROR_COUNT = 32, 256
EXACT_BY_DEFAULT = 12
POSITION_COUNT = 4096


def as_playout_count(name: str, count: Any) -> int:
    count = checks.as_count(name, count)
    if count > COUNT_LIMIT:
        raise ValueError(f"{name} is {count:,}, over the limit of {COUNT_LIMIT:,} playouts: give fewer.")
    return count


def check_shared(count: int, shape: tuple[int, ...]) -> None:
    """Refuse to hold each expert's total on more playouts than memory has room for."""
    if count > (limit := _CELL_LIMIT // max(shape[0], min(shape[1], BLOCK))):
        raise ValueError(
            f"playouts is {count:,}, over the limit of {limit:,} shared playouts for a table of shape {shape}: "
            "give fewer."
        )


def batch_key(key: Key, batch: Array) -> PRNGKeyArray:
    return jax.random.fold_in(checks.need_key(key, "sampling playouts"), batch)


class Playouts(Settings):
    """`count` sequences of fair signs, in `batches` of `size`. The last batch may have some to spare."""

    count: int
    # Whether their mean is the expectation itself.
    exact = False
    # Whether they come from a key, so that new ones can be drawn.
    sampled = True
    # Whether totals are centred on the experts' mean, and not on the 1/2 of the plain formula.
    centred = True
    # Whether the second half are the first with every sign flipped. Batches then hold the first half alone.
    mirrored: bool = False
    # Each round's chance of a +1, if the signs are not fair, and then each playout's weight in a mean.
    chances: Any = None
    shares: Any = None

    def biased(self, chances: Float[Array, " rounds"] | None, key: Key = None) -> "Playouts":
        """Give exact or independent playouts these chances. With their `key`, sampled means get the right gradient."""
        if chances is None:
            return self
        shares: Any
        if self.exact:
            width, shares = self.count.bit_length() - 1, jnp.ones(1, chances.dtype)
            for chance in jnp.roll(chances[len(chances) - width :], len(chances)):
                shares = jnp.concatenate([2 * chance * shares, 2 * (1 - chance) * shares])
        else:
            shares = None if key is None else coins.score_weights(chances, key, self.count)
        return self._replace(chances=chances, shares=shares)

    @property
    def independent(self) -> int:
        """The number that are sure to be independent, and not only in pairs."""
        return 1

    def centres(self, experts: Float[Array, "experts *rounds"]) -> Float[Array, "*rounds"]:
        """The m_u of the maths. Any will do, and the experts' mean makes the variance small."""
        if not self.centred:
            return jnp.full(experts.shape[1:], 0.5, experts.dtype)
        return matmul(jnp.full(len(experts), 1 / len(experts), experts.dtype), experts)

    def fitted(self, rounds: int, left: int | None, key: Key) -> "Playouts":
        """These playouts for a game with `left` of its rounds to play, which is None if traced. Raises if unfit."""
        checks.need_key(key, "sampling playouts")
        return self

    def run(self, compute: Callable[["Playouts"], Output], left: Index) -> Output:
        """`compute` on the playouts that these come to, once the rounds `left` are known on the device."""
        return compute(self)

    def on_table(self, experts: Table, weights: PerRound) -> "Playouts":
        """The playouts that these come to on a table whose rounds have these weights."""
        return self

    def weighted(self, samples: Float[Array, "*rounds playouts"]) -> Float[Array, "*rounds playouts"]:
        """Scale a number for each playout, so that the plain mean is the right one."""
        return samples if self.shares is None else samples * self.shares

    def average(self, samples: Float[Array, "... playouts"], spread: Array | float = 0.0) -> Estimate:
        """The mean of a number for each playout. A playout and its mirror count as one sample of their mean."""
        samples = self.weighted(samples)
        if self.mirrored:
            samples = samples.reshape(*samples.shape[:-1], 2, -1).mean(axis=-2)
        return average(samples, exact=self.exact, spread=spread)

    @property
    def size(self) -> int:
        """The playouts in a batch."""
        return self.count

    @property
    def batches(self) -> int:
        return -(-(self.count >> self.mirrored) // self.size)

    def cpu_group(self, rounds: int) -> int:
        """The number of experts that a CPU should take at a time."""
        return 512

    def signs(self, key: Key, batch: Array, rounds: Rounds, dtype: jnp.dtype) -> Float[Array, "block size"]:
        """One batch's signs, ε = 2σ − 1, on consecutive rounds."""
        raise NotImplementedError

    def totals(
        self, key: Key, batch: Array, experts: Array, centres: Array, weights: PerRound
    ) -> Float[Array, "experts size"]:
        """Σ_u ε_u · weights_u · (experts[f, u] − centres_u) for one batch. A bad prediction makes it NaN."""

        def step(totals: Array, rounds: Array) -> Scanned:
            gains = _gains(*(take(values, rounds) for values in (experts, centres, weights)))
            return totals + matmul(gains, self.signs(key, batch, rounds, experts.dtype)), None

        zeros = jnp.zeros((len(experts), self.size), experts.dtype)
        return scan_game(step, zeros, experts.shape[1], max(zeros.shape))[0]


@jax.custom_jvp
def _chances(values: Array) -> Array:
    """The values with rounding clipped, and NaN for any that is no chance. The gradient is left alone."""
    return jnp.where(jnp.abs(values - 0.5) <= 0.5 + 1.001 * checks.ROUNDING, jnp.clip(values, 0, 1), jnp.nan)


_chances.defjvps(lambda tangent, *_: tangent)


def _gains(experts: Array, centres: Array, weights: Array) -> Array:
    # Checking here spares a second pass over the table, which would add a third to a Hadamard sum.
    return (_chances(experts) - centres[None]) * weights[None]


@settings
class Independent(Playouts):
    """Independent playouts, in O(count · N · T).

    Args:
        count: how many.

    Example:
        >>> value = jm.game_value([[0] * 20, [1] * 20], key=jax.random.key(0), playouts=jm.Independent(4096))
        >>> round(float(value.mean), 1)
        1.8
    """

    count: int = ranged(Range(as_playout_count))

    @property
    def independent(self) -> int:
        return self.count

    @property
    def size(self) -> int:
        return -(-self.count // -(-self.count // 2048))

    def signs(self, key: Key, batch: Array, rounds: Array, dtype: jnp.dtype) -> Array:
        if self.chances is not None:
            numbers = batch * self.size + indices(self.size)
            return coins.biased_signs(checks.need_key(key, "sampling playouts"), rounds, numbers, self.chances)
        return coins.fair_signs(batch_key(key, batch), rounds, self.size, dtype)


@settings
class Hadamard(Playouts):
    """Pairwise independent playouts, in O(N · (T + count · log count)).

    The mean and its variance are those of independent playouts, but when under about 1,000 rounds matter
    the error is heavy-tailed. Passing an int as `playouts` avoids that.

    Args:
        count: how many. A power of two wastes none.

    Example:
        >>> value = jm.game_value([[0] * 2000, [1] * 2000], key=jax.random.key(0), playouts=jm.Hadamard(4096))
        >>> round(float(value.mean))
        18
    """

    count: int = ranged(Range(as_playout_count))

    @property
    def size(self) -> int:
        return min(1 << ((self.count >> self.mirrored) - 1).bit_length(), 2**14)

    def cpu_group(self, rounds: int) -> int:
        # One vector register of experts keeps the largest buckets in cache.
        return 8 * min(max(2**14 // max(rounds, self.size), 1), 16)

    def _draw(self, key: Key, batch: Array, rounds: Array, dtype: jnp.dtype) -> tuple[Array, Array]:
        drawn = coins.words(batch_key(key, batch), rounds)
        return coins.signs_of(drawn[:, 0], dtype), (drawn[:, 1] & (self.size - 1)).astype(jnp.int32)

    def signs(self, key: Key, batch: Array, rounds: Array, dtype: jnp.dtype) -> Array:
        flips, buckets = self._draw(key, batch, rounds, dtype)
        parities = lax.population_count(buckets[:, None] & indices(self.size)[None])
        return flips[:, None] * coins.signs_of(parities, dtype)

    def totals(self, key: Key, batch: Array, experts: Array, centres: Array, weights: Array) -> Array:
        flips, buckets = self._draw(key, batch, indices(experts.shape[1]), experts.dtype)
        return coins.bucket_totals(_gains(experts, centres, weights * flips), buckets, self.size)


@settings
class Exact(Playouts):
    """Every playout, for up to 24 remaining rounds. The standard error is 0.

    Example:
        >>> jm.game_value([[0] * 14, [1] * 14], playouts=jm.Exact())
        Estimate(mean=1.466, stderr=0)
    """

    # The last rounds that are enumerated. More than remain only repeats each playout equally often.
    _width: int = field(default_factory=lambda: EXACT_LIMIT, init=False)
    exact = True
    sampled = False

    @property
    def count(self) -> int:  # type: ignore[override]
        return 2**self._width

    @property
    def size(self) -> int:
        return min(self.count, 2**12)

    def fitted(self, rounds: int, left: int | None, key: Key) -> "Exact":
        if left is not None and left > EXACT_LIMIT:
            raise ValueError(
                f"playouts=Exact() takes at most {EXACT_LIMIT} remaining rounds, not {left}: "
                "sample instead, say with playouts=4096 and a key."
            )
        # Two widths serve every history, so a loop over histories does not compile for each length.
        return self._replace(_width=min(rounds, 16 if left is not None and left <= 16 else EXACT_LIMIT))

    def run(self, compute: Callable[[Playouts], Output], left: Array) -> Output:
        return checks.nan_unless(left <= self._width, compute(self))

    def totals(self, key: Key, batch: Array, experts: Array, centres: Array, weights: Array) -> Array:
        numbers, bits = batch * self.size + indices(self.size), indices(experts.shape[1])[-self._width :] % self._width
        signs = coins.signs_of(numbers[None] >> bits[:, None], experts.dtype)
        return matmul(_gains(*(values[..., -self._width :] for values in (experts, centres, weights))), signs)


def _as_sigma(name: str, sigma: Any) -> Array:
    if (sigma := checks.numeric(name, sigma)).ndim != 2 or not len(sigma):
        raise ValueError(f"sigma has shape {sigma.shape}: give an (M, T) array, a row per playout.")
    checks.check_binary(name, sigma)
    return checks.as_float(sigma, jnp.float32)


@settings
class Given(Playouts):
    """The caller's own playouts, in the uncentred formula.

    Args:
        sigma: (M, T) outcomes of 0 or 1, a row per playout. Past rounds' columns are ignored.

    Example:
        >>> jm.game_value([[0, 0], [1, 1]], playouts=jm.Given([[0, 1], [1, 1]]))
        Estimate(mean=0.5, stderr=0.5)
    """

    sigma: Any = ranged(Range(_as_sigma, lambda sigma: checks.is_binary(sigma).all()))
    sampled = False
    centred = False

    @property
    def count(self) -> int:  # type: ignore[override]
        return len(self.sigma)

    def fitted(self, rounds: int, left: int | None, key: Key) -> "Given":
        if self.sigma.shape[1] != rounds:
            raise ValueError(
                f"sigma has shape {self.sigma.shape} but experts has {rounds} rounds: "
                f"give an (M, {rounds}) array, past rounds included."
            )
        return self

    def signs(self, key: Key, batch: Array, rounds: Array, dtype: jnp.dtype) -> Array:
        return 2 * take(self.sigma, rounds).T.astype(dtype) - 1


def fastest(count: int, shape: tuple[int, ...]) -> Playouts:
    """At least `count` playouts for a table of that shape."""
    if shape[1] <= FEW_ROUNDS:
        return Independent(count)
    # The least of a playout's totals gives the best of its mirror's, so mirrors come almost free.
    mirrored = shape[0] >= _MIRROR_EXPERTS and count >= _MIRROR_COUNT
    drawn = Hadamard(-(-count // 2) if mirrored else count)
    return Fastest(drawn.size * drawn.batches << mirrored, mirrored)


@settings
class Fastest(Hadamard):
    """Hadamard signs, except that if `on_table` finds that `few` rounds matter, the `heavy` get independent ones."""

    mirrored: bool = field()
    few: Any = None
    heavy: Any = None

    def on_table(self, experts: Table, weights: PerRound) -> "Fastest":
        """Few rounds matter if Σ range² < 1,024 · max range². For 0/1 experts that counts those where they disagree."""
        experts, weights = lax.stop_gradient((experts, weights))

        def measure() -> tuple[Array, Array]:
            # Whole columns of a wide table would defeat a CPU's cache.
            ranges = scan_game(lambda _, some: (None, jnp.ptp(take(experts, some), axis=0)), None, *experts.shape[::-1])
            squares = (ranges[1] * weights) ** 2
            return squares.sum() < FEW_ROUNDS * squares.max(), lax.top_k(squares, FEW_ROUNDS)[1]

        # No range exceeds 1, so a handful of experts who disagree enough settle it without a pass over the table.
        some = range(len(experts) - 1, -1, -max(len(experts) // 4, 1))
        gaps = functools.reduce(jnp.maximum, [jnp.abs(experts[index] - experts[0]) for index in some])
        in_doubt = ((gaps * weights) ** 2).sum() < FEW_ROUNDS
        settled = (jnp.array(False), indices(FEW_ROUNDS))
        few, heavy = tracing.cond(any_in_batch(in_doubt), measure, lambda: settled)
        return self._replace(few=few, heavy=heavy)

    def totals(self, key: Key, batch: Array, experts: Array, centres: Array, weights: Array) -> Array:
        own = jnp.where(self.few, weights[self.heavy], 0)
        totals = super().totals(key, batch, experts, centres, weights.at[self.heavy].add(-own))

        @jax.checkpoint  # or a gradient would hold room for this branch even when the other runs
        def heavy_totals(columns: Array) -> Array:
            gains = (columns - centres[None, self.heavy]) * own[None]
            apart = jax.random.fold_in(coins.stream(checks.need_key(key, "sampling playouts"), "heavy rounds"), batch)

            def step(totals: Array, rounds: Array) -> Scanned:
                return totals + matmul(take(gains, rounds), coins.fair_signs(apart, rounds, self.size, own.dtype)), None

            return scan_game(step, jnp.zeros(totals.shape, own.dtype), len(self.heavy), self.size, block=64)[0]

        columns = experts[:, self.heavy]
        return totals + tracing.cond(any_in_batch(self.few), heavy_totals, lambda _: jnp.zeros_like(totals), columns)


PlayoutsInput = int | Playouts | None


@settings
class ExactWhenShort(Settings):
    """Exact playouts if at most 12 rounds turn out to remain, and `otherwise` those, or NaN without any."""

    otherwise: Playouts | None

    def run(self, compute: Callable[[Playouts], Output], left: Index) -> Output:
        short, otherwise = exact_over(EXACT_BY_DEFAULT), self.otherwise
        if otherwise is None:
            return short.run(compute, left)
        return tracing.cond(left <= short._width, lambda: short.run(compute, left), lambda: compute(otherwise))


Method = Playouts | ExactWhenShort


def as_playouts(playouts: Any) -> PlayoutsInput:
    if playouts is None or isinstance(playouts, Playouts):
        return playouts
    if getattr(playouts, "ndim", 0) or isinstance(playouts, type | str | list | tuple):
        raise ValueError("playouts must be None, an int, Exact(), Hadamard(count), Independent(count) or Given(sigma).")
    return as_playout_count("playouts", playouts)


def exact_over(rounds: int) -> Exact:
    """Every playout of that many last rounds."""
    return Exact()._replace(_width=rounds)


def check_biased(playouts: PlayoutsInput) -> None:
    """Refuse the kinds of playouts whose signs are always fair."""
    if isinstance(playouts, Hadamard | Given):
        raise ValueError(f"playouts is {playouts!r}, which cannot follow a game's chances: give a count, or Exact().")


def for_position(
    playouts: PlayoutsInput, shape: tuple[int, ...], left: int | None, key: Key, fair: bool = True
) -> Method:
    """The method for one position of a table of that shape with `left` rounds to play, which is None if traced."""
    rounds, sampler = shape[1], functools.partial(fastest, shape=shape) if fair else Independent
    if playouts is not None:
        return (sampler(playouts) if isinstance(playouts, int) else playouts).fitted(rounds, left, key)
    if rounds <= EXACT_BY_DEFAULT:
        return exact_over(rounds)
    if key is None and (left is None or left <= EXACT_BY_DEFAULT):
        return ExactWhenShort(None)
    return ExactWhenShort(sampler(POSITION_COUNT).fitted(rounds, left, key))


def for_class(experts: Oracle, playouts: PlayoutsInput, left: int | None, key: Key) -> Method:
    """The same for a class. Each playout costs a call of the oracle, so exact ones cover only the rounds left."""
    most = experts.rounds if left is None else left
    if playouts is None and most <= EXACT_BY_DEFAULT:
        return exact_over(most)
    if playouts is None and left is None:
        return ExactWhenShort(None if key is None else Independent(experts._position_playouts))
    fitted = as_method(playouts or experts._position_playouts).fitted(experts.rounds, left, key)
    return exact_over(left) if fitted.exact and left is not None else fitted


def for_game(playouts: PlayoutsInput, rounds: int, key: Key, default_count: int) -> Playouts:
    playouts = as_playouts(playouts)
    if playouts is None:
        playouts = Exact() if rounds <= EXACT_BY_DEFAULT else default_count
    return as_method(playouts).fitted(rounds, rounds, key)


def as_method(playouts: int | Playouts) -> Playouts:
    """Over a whole game a count means independent playouts, as the last rounds have few to come."""
    return Independent(playouts) if isinstance(playouts, int) else playouts
