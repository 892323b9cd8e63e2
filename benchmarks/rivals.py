"""The rivals of `speed.py`, each in the fastest form that we could find."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numba
import numpy as np
from river import base, ensemble, optim
from threadpoolctl import threadpool_limits


@jax.jit
def matmul_value(gains: jax.Array, signs: jax.Array) -> jax.Array:
    """The game value by one product. The signs are drawn and the table centred beforehand, for free."""
    return jnp.matmul(gains, signs, precision="highest").max(axis=0).mean()


def numpy_value(gains: np.ndarray, signs: np.ndarray, threads: int | None) -> float:
    with threadpool_limits(threads):
        return (gains @ signs).max(axis=0).mean()


def textbook_round(gains: np.ndarray, signs: np.ndarray, played: int, threads: int | None) -> Callable[[], float]:
    """One prediction from a product over the rounds to come. Its fresh signs are not charged either."""
    later, coins, advice = np.ascontiguousarray(gains[:, played + 1 :]), signs[played + 1 :], gains[:, played, None]

    def predict() -> float:
        with threadpool_limits(threads):
            totals = later @ coins
        return ((totals + advice).max(axis=0) - (totals - advice).max(axis=0)).mean() / 2

    return predict


@numba.njit(fastmath=True, inline="always")
def _bits(value: float) -> int:
    # LLVM does not vectorise Numba's float maximum, but it does an integer one. Centred totals always have a
    # maximum of at least 0, and such floats sort as their bits do.
    return np.float32(value).view(np.int32)


@numba.njit(fastmath=True)
def _sweep(totals: np.ndarray, gains: np.ndarray, signs: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    playouts, count = totals.shape
    known = np.array([totals[j].max() for j in range(playouts)], np.float32)
    shifts = np.empty(len(gains), np.float32)
    for t in range(len(gains)):
        gain, side, total = gains[t], np.float32(2 * outcomes[t] - 1), np.float32(0)
        for j in range(playouts):
            sign, row, best = signs[t, j], totals[j], np.int32(0)
            step = np.float32(-2) * sign
            # Swapping in the outcome changes a playout only if its coin differs, so the others are not written.
            if sign == side:
                for f in range(count):
                    best = max(best, _bits(row[f] + step * gain[f]))
            else:
                for f in range(count):
                    value = row[f] + step * gain[f]
                    row[f] = value
                    best = max(best, _bits(value))
            flipped = np.int32(best).view(np.float32)
            total += sign * (known[j] - flipped)
            if sign != side:
                known[j] = flipped
        shifts[t] = total / (2 * playouts)
    return shifts


def numba_play(experts: np.ndarray, signs: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """Shared playouts with one maximum a round, on one thread. The signs are drawn beforehand, for free."""
    with threadpool_limits(1):
        centres = experts.mean(axis=0)
        gains = np.ascontiguousarray((experts - centres).T)
        return centres + _sweep(signs.T @ gains, gains, signs, outcomes)


class _Column(base.Regressor):
    """An expert whose prediction is an entry of the round's row."""

    def __init__(self, index: int) -> None:
        self.index = index

    def predict_one(self, x: list[float]) -> float:
        return x[self.index]

    def learn_one(self, x: list[float], y: float) -> None:
        pass


def river_hedge(rows: list[list[float]], outcomes: list[float]) -> list[float]:
    """`learn_predict_one` predicts and learns in one pass over the experts."""
    count = len(rows[0])
    rate = float(np.sqrt(8 * np.log(count) / len(rows)))
    model = ensemble.EWARegressor([_Column(f) for f in range(count)], optim.losses.Absolute(), rate)
    model.weights = [1 / count] * count
    # It returns a running average that is within 1% of the weighted mean over the count of experts.
    return [count * model.learn_predict_one(row, outcome) for row, outcome in zip(rows, outcomes, strict=True)]
