"""The models' checked predictions, and their scores on each row for each label that it could have.

A slot is a class. With hard labels a row has a slot only for each class predicted on it, and one for all the rest, so
a thousand classes cost little more than ten.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxminimax import _checks as checks
from jaxminimax.game.rules import Experts, Game
from jaxminimax.losses.categorical import Binary, Brier, ZeroOne
from jaxminimax.losses.loss import Loss

HIGHEST = jax.lax.Precision.HIGHEST
Slots = Float[Array, "slots rows"]
Rows = Float[Array, " rows"]
Models = Float[Array, " models"]


class Labels(NamedTuple):
    """Models that each name a class. A gap has the slot −1, which no label falls in."""

    slots: Int[Array, "models rows"]
    used: Bool[Array, "slots rows"]

    def on(self, rows: Int[Array, " some"]) -> Float[Array, "models slots some"]:
        """Give the scores on a few rows."""
        each = jnp.arange(len(self.used), dtype=self.slots.dtype)[None, :, None]
        return (self.slots[:, None, rows] == each).astype(jnp.float32)

    def of(self, model: Array) -> Slots:
        """Give one model's scores."""
        return (self.slots[model][None] == jnp.arange(len(self.used), dtype=self.slots.dtype)[:, None]).astype(
            "float32"
        )

    def votes(self, weights: Models) -> Slots:
        """Sum the models' scores with these weights."""
        each = jnp.arange(len(self.used), dtype=self.slots.dtype)[:, None]

        def add(votes: Slots, model: tuple[Array, Array]) -> tuple[Slots, None]:
            return votes + jnp.where(model[0][None] == each, model[1], 0), None

        return jax.lax.scan(add, jnp.zeros(self.used.shape, jnp.float32), (self.slots, weights))[0]

    def _chance(self, model: Array, chances: Slots) -> Rows:
        slots = self.slots[model]
        chance = jnp.take_along_axis(chances, jnp.maximum(slots, 0)[None], axis=0, mode="promise_in_bounds")[0]
        return jnp.where(slots < 0, 0, chance)

    def expected(self, chances: Slots) -> Models:
        """Compute each model's expected total score, if the labels have these chances."""
        return jax.lax.map(lambda model: self._chance(model, chances).sum(), jnp.arange(len(self.slots)))

    def margins(self, leader: Array, rival: Array, chances: Slots) -> tuple[Rows, Rows, Rows]:
        """Compute the least value, the mean and the variance of the leader's score less the rival's."""
        differ = (self.slots[leader] != self.slots[rival]).astype(jnp.float32)
        win, lose = self._chance(leader, chances), self._chance(rival, chances)
        least = jnp.where(self.slots[rival] < 0, 0, -differ)
        return least, differ * (win - lose), differ * (win + lose - (win - lose) ** 2)


class Dense(NamedTuple):
    """Models with any score for each class, such as a share of a tie. The methods are as above."""

    table: Float[Array, "models slots rows"]
    used: Bool[Array, "slots rows"]

    def on(self, rows: Int[Array, " some"]) -> Float[Array, "models slots some"]:
        return self.table[..., rows]

    def of(self, model: Array) -> Slots:
        return self.table[model]

    def votes(self, weights: Models) -> Slots:
        return jnp.tensordot(weights, self.table, 1, precision=HIGHEST)

    def expected(self, chances: Slots) -> Models:
        return jnp.tensordot(self.table, chances, 2, precision=HIGHEST)

    def margins(self, leader: Array, rival: Array, chances: Slots) -> tuple[Rows, Rows, Rows]:
        def add(slot: Array, sums: tuple[Rows, Rows, Rows]) -> tuple[Rows, Rows, Rows]:
            margin = self.table[leader, slot] - self.table[rival, slot]
            return jnp.minimum(sums[0], margin), sums[1] + chances[slot] * margin, sums[2] + chances[slot] * margin**2

        zeros = jnp.zeros_like(chances[0])
        least, mean, square = jax.lax.fori_loop(0, len(chances), add, (zeros, zeros, zeros), unroll=4)
        # The floor is for models that differ by the same amount for every class, as by rounding.
        return least, mean, jnp.maximum(square - mean**2, 1e-3 * square)


Scores = Labels | Dense


_MOST_MODELS, _MOST_CELLS = 4096, 2**28


class Pool(NamedTuple):
    """The table, on the host for exact counts and on the device for the fit.

    Attributes:
        table: labels, with -1 for a gap, or each class's score.
        classes: how many there are, or None if a label may be one that no model predicts.
        disputed: the rows on which the models do not all agree.
        scores: the table on the device.
        sharpness: how far predictions lie from an even guess: 1 for hard labels.
    """

    table: Int[np.ndarray, "models rows"] | Float[np.ndarray, "models rows classes"]
    classes: int | None
    disputed: Bool[np.ndarray, " rows"]
    scores: Scores
    sharpness: float

    def scores_on(self, rows: np.ndarray, labels: np.ndarray) -> Float[np.ndarray, "models some"]:
        """Give each model's scores on these rows, which have these labels."""
        scores = self.table[:, rows] == labels if self.table.ndim == 2 else self.table[:, rows, labels.astype(int)]
        return scores.astype(float)

    def check_labels(self, name: str, labels: Float[np.ndarray, " some"]) -> None:
        """Reject anything but a class, or NaN for a skip."""
        known = (labels >= 0) & (labels < (self.classes or np.inf)) & (labels == np.floor(labels))
        wanted = f"a class from 0 to {self.classes - 1}" if self.classes else "a class, numbered from 0"
        checks.reject_first(name, labels, ~known & ~np.isnan(labels), f"give {wanted}, or NaN to skip the row")


def as_scoring(experts: Experts, loss: Loss | None) -> Brier | None:
    """Check the loss, by default a game's own. None is accuracy, which for hard labels ranks as Brier loss does."""
    loss = experts.loss if loss is None and isinstance(experts, Game) else loss
    if not isinstance(loss, Binary | ZeroOne | Brier | None):
        raise ValueError(f"loss is {loss!r}, and a search ranks models by accuracy: give none, or jm.losses.Brier().")
    table = checks.numeric("experts", experts.experts if isinstance(experts, Game) else experts)
    return loss if isinstance(loss, Brier) and (table.ndim == 3 or table.dtype.kind not in "biu") else None


def as_pool(experts: Experts, loss: Brier | None = None) -> Pool:
    """Check labels or chances, and score them by their likeliest class, or by 1 less their Brier loss."""
    if checks.is_traced(experts):
        raise ValueError("experts is traced: a search asks for labels as it goes, so run it outside jit and vmap.")
    classes = None
    if isinstance(experts, Game):
        classes = experts.loss.classes if isinstance(experts.loss, ZeroOne) else None
        experts = experts.experts
    table = checks.numeric("experts", experts)
    if table.ndim not in (2, 3) or not table.size or table.shape[2:] == (1,):
        raise ValueError(
            f"experts has shape {table.shape}: give (N, T) labels or chances of a 1, or (N, T, K) chances of "
            "K ≥ 2 classes, with at least one model and one row."
        )
    if len(table) > _MOST_MODELS:
        raise ValueError(
            f"experts has {len(table):,} models, and a search takes {_MOST_MODELS:,}: drop some, or pass experts.T "
            "if the table has a column per model."
        )
    if table.size > _MOST_CELLS:
        raise ValueError(
            f"experts has {table.size:,} entries, and a search takes {_MOST_CELLS:,}: give fewer rows, or labels "
            "in place of chances."
        )
    table = np.asarray(table)
    if table.ndim == 2 and not jnp.issubdtype(table.dtype, jnp.floating):
        checks.reject_first("experts", table, table.astype(float) < -1, "number the classes from 0, with -1 for a gap")
        return _of_labels(table, classes or (2 if table.max() < 2 else None))
    if table.ndim == 2:
        table = np.asarray(checks.snapped(table))
        checks.reject_first("experts", table, (table < 0) | (table > 1), "give a chance, or labels as integers")
        chances = np.stack([1 - table, table], axis=-1)
    else:
        scaled = np.asarray(Brier().checked(table))
        chances = scaled if loss else table
    if loss:
        # The loss of a chance of a 1 is half that of two classes. A gap has the worst loss that there is.
        squares = np.einsum("ftc,ftc->ft", chances, chances)[..., None] - 2 * chances + 1
        return _of_scores(1 - np.nan_to_num(squares, nan=2) * (table.ndim - 1) / 2)
    likeliest = chances == chances.max(axis=2, keepdims=True)
    ties = likeliest.sum(axis=2, dtype=np.float32)
    if ties.max() > 1:
        return _of_scores(likeliest / np.maximum(ties, 1)[..., None])
    return _of_labels(np.where(ties, likeliest.argmax(axis=2), -1), chances.shape[2])


def _of_scores(scores: np.ndarray) -> Pool:
    table = np.asarray(scores, np.float32)
    _, rows, classes = table.shape
    disputed = (table != table[:1]).any(axis=(0, 2))
    spread = classes / (classes - 1) * (np.einsum("ftc,ftc->ft", table, table) - table.sum(axis=2) ** 2 / classes)
    sharpness = np.sqrt(max(spread[:, disputed].mean(), 1e-6)) if disputed.any() else 1
    dense = Dense(*jax.device_put((table.swapaxes(1, 2), np.ones((classes, rows), bool))))
    return Pool(table, classes, disputed, dense, float(sharpness))


def _of_labels(labels: np.ndarray, classes: int | None) -> Pool:
    table = labels.astype(np.int64)
    order = table.argsort(axis=0)
    ranks = (np.diff(np.take_along_axis(table, order, axis=0), axis=0, prepend=-1) > 0).cumsum(axis=0, dtype=np.int32)
    slots = np.empty_like(ranks)
    np.put_along_axis(slots, order, ranks - 1, axis=0)
    # However many classes nobody predicts, they share one slot. Their number says little about their chance.
    counts = ranks[-1] + 1 if classes is None else np.minimum(ranks[-1] + 1, classes)
    scores = Labels(*jax.device_put((slots, np.arange(counts.max())[:, None] < counts)))
    return Pool(table, classes, (table != table[:1]).any(axis=0), scores, 1.0)
