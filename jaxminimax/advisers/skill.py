"""Advice for a panel of real forecasts: an anchor that weights the experts by their skill, and its challengers.

All rows of an issue day are forecast from one state, and all rows of a date are learned from in one step. Every array
of predictions has a last axis of levels, which has length 1 for point forecasts.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxminimax._pytrees import Result, built_in, settings
from jaxminimax.advisers.protocol import Adviser
from jaxminimax.advisers.weighting import normalised
from jaxminimax.engine.delay import WholeGame
from jaxminimax.engine.protocol import Decision, Key
from jaxminimax.game import rules
from jaxminimax.game.rules import Game
from jaxminimax.game.timing import Timing
from jaxminimax.kernels import Index, Number, PerExpert, PerRound, tracing
from jaxminimax.kernels.blocks import entry, matmul
from jaxminimax.losses.loss import Piecewise, Square

PerLevel = Float[Array, " levels"]

# Each date multiplies the experts' records by these, and a record θ gives weights θ^−power.
_MEMORIES, _POWERS = (1.0, 0.9), (8.0, 32.0)
# A quantity over its row's scale is clipped to ±_WIDEST, and the anchor's errors are counted on a grid over that range.
_WIDEST, _GRID, _RECENT_DATES = 10.0, 801, 100
_MOST_REGRESSED = 128


@built_in
class Skill(Adviser):
    """Combines many series' real forecasts or quantiles, with weights that follow each expert's past skill.

    It is a heuristic. Its anchor is a weighted median, or under square loss a weighted mean. It moves from the anchor
    to a challenger, such as the plain median or a correction of one series' bias, only for a lead over many dates.
    It takes `Square`, `Absolute`, `Pinball` and `Quantiles` loss. A game without dates has a date for each round.

    Example:
        >>> experts, dates = [[1.0, 5.0] * 20, [2.0, 9.0] * 20], np.arange(40) // 2
        >>> game = jm.Game(experts, jm.losses.Absolute(), dates=dates, series=["north", "south"] * 20)
        >>> jm.advise(jm.advisers.Skill(), game, [1.0, 5.0] * 20).predictions[-2:].round().tolist()
        [1.0, 5.0]
    """

    def for_game(self, game: Game) -> "DailySkill":
        if not isinstance(game.loss, Piecewise | Square):
            raise ValueError(
                f"Skill takes Square, Absolute, Pinball or Quantiles loss, not {type(game.loss).__name__}: "
                "use advisers.Stack() for classes, or advisers.Mixture()."
            )
        return DailySkill(game._replace(timing=rules.calendar(game)))


class Panel(Result):
    """Rows before any outcome. `order` sorts each level's predictions, and `scale` is the unit of the row's errors."""

    predictions: Float[Array, "*rows experts levels"]
    awake: Array
    order: Int[Array, "*rows experts levels"]
    median: Float[Array, "*rows levels"]
    scale: Float[Array, "*rows"]
    series: Int[Array, "*rows"]


class Forecast(Result):
    """The advice, its weights on the experts, and every candidate's prediction, with the anchor's first."""

    advice: Float[Array, "*rows levels"]
    weights: Float[Array, "*rows experts"]
    candidates: Float[Array, "*rows candidates levels"]


class Records(Result):
    """All that the closed dates have shown.

    Attributes:
        shares: each expert's summed shares of its rows' mean loss, and then their count.
        biases: the anchor's summed errors, and then their count.
        sizes: the counts of dates, of pairs of a date and a series, and of rows.
        errors: for each recent date, the counts on a grid of the anchor's scaled errors. `all_errors` is their sum.
        regrets: MLpol's summed regrets, their summed squares, and the largest square.
        moments: ridge regression's products of its features with themselves and the error, and their summed squares.
        leads: each candidate's summed gain on the advice, and the root of its summed squares.
    """

    shares: Float[Array, "2 memories series experts"]
    biases: Float[Array, "2 memories series"]
    sizes: Float[Array, " 3"]
    errors: Float[Array, "dates levels grid"]
    all_errors: Float[Array, "levels grid"]
    regrets: Any
    moments: Any
    leads: Any


@settings
class DailySkill(WholeGame):
    """`Skill`, fitted to a game with a timing."""

    @property
    def _is_square(self) -> bool:
        return isinstance(self.game.loss, Square)

    @property
    def _levels(self) -> PerLevel:
        loss, dtype = self.game.loss, self.game.dtype
        over, under = loss.prices(dtype) if isinstance(loss, Piecewise) else jnp.ones(2, dtype)
        return jnp.atleast_1d(under / (over + under))

    def _play_all(self, outcomes: PerRound, weights: PerRound, key: Key) -> Decision:
        timing: Any = self.game.timing
        panel, records = panel_of(self.game), self._opening(timing)
        shapes = jax.eval_shape(lambda: self._forecast(records, entry(panel, jnp.zeros(1, jnp.int32)), jnp.int32(1)))
        past = jax.tree.map(lambda like: jnp.zeros((len(outcomes), *like.shape[1:]), like.dtype), shapes)
        records = replace(records, leads=jnp.zeros((2, past.candidates.shape[1]), outcomes.dtype))

        def play_day(carry: tuple[Records, Forecast], day: Index) -> tuple[tuple[Records, Forecast], None]:
            def close(records: Records, date: tuple[Index, Array]) -> tuple[Records, None]:
                rows, seen = timing.dates.at(date[0])
                seen &= date[1] & (weights[rows] > 0)
                closing, made, ends = entry((panel, carry[1], outcomes), rows)
                return tracing.cond(
                    seen.any(), lambda own: self._learn(own, closing, made, ends, seen), lambda own: own, records
                ), None

            records, (rows, real) = tracing.scan(close, carry[0], timing.closing.at(day))[0], timing.days.at(day)
            made, rows = (
                self._forecast(records, entry(panel, rows), timing.open_days[day]),
                jnp.where(real, rows, len(outcomes)),
            )
            return (records, jax.tree.map(lambda old, new: old.at[rows].set(new, mode="drop"), carry[1], made)), None

        made = tracing.scan(play_day, (records, past), jnp.arange(len(timing.days), dtype=jnp.int32))[0][1]
        return Decision(made.advice.reshape(-1, *self.game.loss.shape), weights=made.weights)

    def _opening(self, timing: Timing) -> Records:
        def zeros(*shape: int) -> Array:
            return jnp.zeros(shape, self.game.dtype)

        count, levels, series = self.game.count, len(self._levels), timing.series_count
        errors = zeros(min(len(timing.dates), _RECENT_DATES), levels, _GRID)
        regrets = (zeros(count), zeros(count), zeros()) if self._is_square else None
        moments = (zeros(count, count + 1), zeros()) if self._is_square and count <= _MOST_REGRESSED else None
        return Records(
            zeros(2, 2, series, count), zeros(2, 2, series), zeros(3), errors, errors[0], regrets, moments, None
        )

    def _forecast(self, records: Records, rows: Panel, open_days: Index) -> Forecast:
        (dates, pairs, count), dtype = records.sizes, self.game.dtype
        per_date, per_series = (jnp.where(dates > 0, count / jnp.maximum(each, 1), 1) for each in (dates, pairs))
        pooled = jnp.divide(*(records.shares.sum(axis=2) + per_date))
        powers = jnp.array(_POWERS, dtype) / (2 if self._is_square else 1)
        recent = jnp.minimum(dates, _RECENT_DATES)
        shift = jax.vmap(self._typical_error)(records.all_errors, self._levels) * recent / (recent + 4)
        slopes = None if records.moments is None else _ridge(records.moments[0], records.moments[1], dates)

        def candidates(row: Panel) -> tuple[Array, Array]:
            def weights(skill: PerExpert, power: Number) -> PerExpert:
                return jax.nn.softmax(-power * jnp.log(skill), where=row.awake)

            sums, counts = records.shares[:, :, row.series]
            own = (sums + 8 * per_series * pooled) / (counts + 8 * per_series)
            blend = jax.vmap(jax.vmap(weights, (None, 0)), (0, None))(own, powers).mean(axis=(0, 1))
            even, first = (
                normalised(row.awake.astype(dtype)),
                blend if self._is_square else weights(pooled[1], powers[0]),
            )
            anchor = matmul(blend, row.predictions) if self._is_square else _median(row, first)
            middle = jax.vmap(_mean_between, (1, 1, None, None))(*_ranked(row, first), 0.25, 0.75)
            errors, counts = records.biases[:, :, row.series]
            listed = [(anchor, first), (row.median, even), (matmul(even, row.predictions), even), (middle, first)]
            listed += [(anchor + each, first) for each in (row.scale * shift, *(errors / (counts + 4)))]
            if slopes is not None:
                listed.append((anchor + row.scale * matmul(slopes, _features(row, anchor)), first))
            if self._is_square:
                sums, squares, largest = records.regrets
                blend = normalised(jnp.maximum(sums, 0) / jnp.where(largest > 0, squares + largest, 1), row.awake)
            # The last is MLpol's mean under square loss, where the blend is the anchor.
            return jax.tree.map(lambda *parts: jnp.stack(parts), *listed, (matmul(blend, row.predictions), blend))

        offers, weights = jax.vmap(candidates)(rows)
        trust = jnp.zeros(offers.shape[1], dtype).at[0].set(1)
        if records.leads is not None:
            leads, norms = records.leads
            score = jnp.maximum(leads, 0) / jnp.where(norms > 0, norms, 1)
            trust += jnp.expm1(jnp.minimum(score**2 / (2 * open_days.astype(dtype)), 50)) / len(trust)
        trust, anchors = trust / trust.sum(), offers[:, :1]
        return Forecast(jnp.sort(anchors[:, 0] + matmul(trust, offers - anchors)), matmul(trust, weights), offers)

    def _typical_error(self, counts: Float[Array, " grid"], level: Number) -> Number:
        """Find a level's quantile of the scaled errors, or under square loss their mean when clipped at 5% and 95%."""
        grid, size = jnp.linspace(-_WIDEST, _WIDEST, _GRID, dtype=counts.dtype), jnp.maximum(counts.sum(), 1)

        def quantile(level: Any) -> Number:
            return _mean_between(grid, counts, level * (size - 1), level * (size - 1) + 1)

        return (
            (counts * jnp.clip(grid, quantile(0.05), quantile(0.95))).sum() / size
            if self._is_square
            else quantile(level)
        )

    def _learn(self, records: Records, rows: Panel, made: Forecast, outcomes: PerRound, seen: Array) -> Records:
        loss, dtype, levels = self.game.loss, self.game.dtype, self._levels
        used, awake = seen.astype(dtype), (rows.awake & seen[:, None]).astype(dtype)
        outcomes, memories = jnp.where(seen, outcomes, made.advice[:, 0]), jnp.array(_MEMORIES, dtype)

        def remembered(old: Array, *new: Array) -> Array:
            added = jnp.stack([jnp.zeros_like(old[0, 0]).at[rows.series].add(each) for each in new])
            return jax.vmap(lambda own, memory: memory * own + added, (1, 0), 1)(old, memories)

        losses = jax.vmap(loss.of_experts)(rows.predictions.reshape(*awake.shape, *loss.shape), outcomes)
        mean = ((awake * losses).sum(axis=1) / jnp.maximum(awake.sum(axis=1), 1))[:, None]
        shares = jnp.where(mean > 0, losses / jnp.where(mean > 0, mean, 1), 1)
        misses = outcomes[:, None] - made.candidates[:, 0]
        errors, series = (
            _scaled(misses, rows.scale[:, None]),
            jnp.zeros_like(records.biases[0, 0]).at[rows.series].max(used),
        )
        slot, counts = (
            records.sizes[0].astype(jnp.int32) % len(records.errors),
            jax.vmap(_counted, (1, None))(errors, used),
        )

        # A difference that rounding can explain is none: the gate would take its sign for evidence.
        noise = 32 * jnp.finfo(dtype).eps * jnp.abs(rows.predictions).max(axis=1)
        gaps, short = made.candidates - made.advice[:, None], outcomes[:, None] - made.advice
        slopes = 2 * short if self._is_square else levels[None] - (short < 0).astype(dtype)
        slopes = jnp.where(jnp.abs(short) > noise, slopes * used[:, None], 0)
        gains = (slopes[:, None] * jnp.where(jnp.abs(gaps) > noise[:, None], gaps, 0)).sum(axis=(0, 2))
        records = replace(
            records,
            shares=remembered(records.shares, awake * shares, awake),
            biases=remembered(records.biases, used * misses[:, jnp.abs(levels - 0.5).round(6).argmin()], used),
            sizes=records.sizes + jnp.stack([jnp.ones((), dtype), series.sum(), used.sum()]),
            errors=records.errors.at[slot].set(counts),
            all_errors=jnp.maximum(records.all_errors - records.errors[slot], 0) + counts,
            leads=jnp.stack([records.leads[0] + gains, jnp.hypot(records.leads[1], gains)]),
        )
        if records.regrets is not None:
            (sums, squares, largest), own = records.regrets, made.candidates[:, -1]
            regrets = 2 * awake * _scaled(outcomes[:, None] - own, rows.scale[:, None]) * jax.vmap(_features)(rows, own)
            totals = (sums + regrets.sum(axis=0), squares + (regrets**2).sum(axis=0))
            records = replace(records, regrets=(*totals, jnp.maximum(largest, (regrets**2).max())))
        if records.moments is not None:
            features = used[:, None] * jax.vmap(_features)(rows, made.candidates[:, 0])
            products = matmul((features / jnp.maximum(jnp.abs(errors) / 2, 1)).T, jnp.hstack([features, errors]))
            records = replace(
                records, moments=(0.99 * records.moments[0] + products, records.moments[1] + (features**2).sum())
            )
        return records


def panel_of(game: Game) -> Panel:
    """Describe every row of a game with a timing.

    A row's spread is the mean distance of its experts from their median. Its scale is halfway between that and the
    running mean of the spreads in its series and horizon.
    """
    timing: Any = game.timing
    columns, awake = rules.columns(game, jnp.arange(game.rounds, dtype=jnp.int32))
    columns, zeros = columns.reshape(*awake.shape, -1), jnp.zeros(game.rounds, game.dtype)
    panel = Panel(columns, awake, jnp.argsort(columns, axis=1), zeros, zeros, timing.series)
    even = jax.vmap(normalised)(awake.astype(game.dtype))
    median = jax.vmap(_median)(panel, even)
    spread = (even * jnp.abs(columns - median[:, None]).mean(axis=2)).sum(axis=1)

    def add_day(sums: Array, day: Index) -> tuple[Array, tuple[Array, Array]]:
        rows, real = timing.days.at(day)
        tracks = jnp.asarray(timing.track)[rows]
        new = jnp.stack([spread[rows], jnp.ones_like(spread[rows])], axis=1)
        added = jnp.zeros_like(sums).at[tracks].add(jnp.where(real[:, None], new, 0))
        sums = jnp.where(added[:, 1:] > 0, 0.8 * sums + added, sums)
        return sums, (sums[tracks, 0] / jnp.maximum(sums[tracks, 1], 1), jnp.where(real, rows, game.rounds))

    days = jnp.arange(len(timing.days), dtype=jnp.int32)
    running, rows = tracing.scan(add_day, jnp.zeros((timing.track_count, 2), game.dtype), days)[1]
    scale = (spread + zeros.at[rows].set(running, mode="drop")) / 2
    # Experts who agree but for rounding give no unit to measure errors in.
    noise = 4 * jnp.finfo(game.dtype).eps * jnp.abs(median).max(axis=1)
    return replace(panel, median=median, scale=jnp.where(scale > noise, scale, 0))


@jax.jit
def scales(game: Game) -> PerRound:
    """Return each row's scale, as `Skill` measures errors in it."""
    return panel_of(game._replace(timing=rules.calendar(game))).scale


def _ranked(row: Panel, weights: PerExpert) -> tuple[Array, Array]:
    """Sort each level's predictions, and the weights with them."""
    return jnp.take_along_axis(row.predictions, row.order, axis=0), weights[row.order]


def _median(row: Panel, weights: PerExpert) -> PerLevel:
    """Find each level's first value whose cumulative weight reaches 1/2, or the midpoint with the next on a tie."""
    values, ranked = _ranked(row, weights)
    below = jnp.cumsum(ranked, axis=0)
    ends = (jnp.where(below > 0.5 + tie, values, jnp.inf).min(axis=0) for tie in (-1e-5, 1e-5))
    return jnp.add(*ends) / 2


def _mean_between(values: Array, weights: Array, low: Any, high: Any) -> Number:
    """Average sorted values over the part of their cumulative weight that lies between `low` and `high`."""
    inside = jnp.diff(jnp.clip(jnp.cumsum(weights), low, high), prepend=jnp.asarray(low, weights.dtype))
    return (inside * values).sum() / jnp.maximum(inside.sum(), 1e-6)


def _scaled(values: Array, scale: Array) -> Array:
    return jnp.where(scale > 0, jnp.clip(values / jnp.where(scale > 0, scale, 1), -_WIDEST, _WIDEST), 0)


def _counted(errors: PerRound, used: PerRound) -> Float[Array, " grid"]:
    """Share each error between its two nearest points of the grid, so that its mean is kept."""
    place = (errors + _WIDEST) * ((_GRID - 1) / (2 * _WIDEST))
    left = jnp.minimum(lax.stop_gradient(place).astype(jnp.int32), _GRID - 2)
    right = used * (place - left.astype(place.dtype))
    return jnp.zeros(_GRID, errors.dtype).at[left].add(used - right).at[left + 1].add(right)


def _features(row: Panel, centre: PerLevel) -> PerExpert:
    return jnp.where(row.awake, _scaled(row.predictions[:, 0] - centre[0], row.scale), 0)


def _ridge(products: Array, squares: Number, dates: Number) -> PerExpert:
    """Solve for the slopes, with a date's mean sum of squared features as the penalty."""
    penalty = jnp.where(squares > 0, squares / jnp.maximum(dates, 1), 1)
    return jnp.linalg.solve(products[:, :-1] + penalty * jnp.eye(len(products), dtype=products.dtype), products[:, -1])
