"""A checked table of the models' labels or chances."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxminimax import _checks as checks
from jaxminimax.game.rules import Experts, Game
from jaxminimax.losses.categorical import ZeroOne
from jaxminimax.selection.scores import Chances, Labels, Scores

_MOST_MODELS, _MOST_CELLS = 4096, 2**28


@dataclasses.dataclass(frozen=True)
class Pool:
    """The table, on the host for exact counts and on the device for the fit.

    Attributes:
        table: labels, with -1 for a gap, or chances.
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

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of models and of rows."""
        return self.table.shape[:2]

    def totals(
        self, rows: Int[np.ndarray, " some"], labels: Float[np.ndarray, " some"]
    ) -> Float[np.ndarray, " models"]:
        """What each model scores on these rows, given their labels."""
        scores = self.table[:, rows] == labels if self.table.ndim == 2 else self.table[:, rows, labels.astype(int)]
        return scores.sum(axis=1, dtype=float)

    def check_labels(self, name: str, labels: Float[np.ndarray, " some"]) -> None:
        """Reject anything but a class, or NaN for a skip."""
        known = (labels >= 0) & (labels < (self.classes or np.inf)) & (labels == np.floor(labels))
        wanted = f"a class from 0 to {self.classes - 1}" if self.classes else "a class, numbered from 0"
        checks.reject_first(name, labels, ~known & ~np.isnan(labels), f"give {wanted}, or NaN to skip the row")


def as_pool(experts: Experts) -> Pool:
    """Check labels or chances, and lay them out for the search."""
    table, classes = _unpack(experts)
    if table.ndim == 3 and classes is None:
        checks.check_unit_interval("experts", table, missing="fill in missing predictions, or give a jm.Game")
        table = np.asarray(Game(table, ZeroOne(table.shape[2])).table)
    elif classes is None:
        table, classes = _bare(table)
    return _of_chances(table) if table.ndim == 3 else _of_labels(table, classes)


def _unpack(experts: Experts) -> tuple[np.ndarray, int | None]:
    if checks.is_traced(experts):
        raise ValueError("experts is traced: a search asks for labels as it goes, so run it outside jit and vmap.")
    classes = None
    if isinstance(experts, Game):
        if not (experts.is_binary or isinstance(experts.loss, ZeroOne)):
            raise ValueError(
                f"experts is a game with {type(experts.loss).__name__} loss, and a search ranks models by accuracy: "
                "pass their labels or chances, bare or with jm.losses.ZeroOne."
            )
        experts, classes = experts.table, experts.loss.classes if isinstance(experts.loss, ZeroOne) else None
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
    return np.asarray(table), classes


def _bare(table: np.ndarray) -> tuple[np.ndarray, int | None]:
    """An (N, T) array holds labels if it is of integers, and otherwise chances of a 1."""
    if jnp.issubdtype(table.dtype, jnp.floating):
        checks.reject_first("experts", table, np.isnan(table), "fill it in, or give integer labels with -1 for a gap")
        table = np.asarray(checks.snapped(table))
        checks.reject_first("experts", table, ~((table >= 0) & (table <= 1)), "give a chance, or labels as integers")
        table = table.astype(np.float32)
        return np.stack([1 - table, table], axis=-1), 2
    checks.reject_first("experts", table, table.astype(float) < -1, "number the classes from 0, with -1 for a gap")
    return table, 2 if table.max() < 2 else None


def _of_chances(chances: np.ndarray) -> Pool:
    table = np.asarray(chances, np.float32)
    _, rows, classes = table.shape
    disputed = (table != table[:1]).any(axis=(0, 2))
    spread = classes / (classes - 1) * (np.einsum("ftc,ftc->ft", table, table) - 1 / classes)
    sharpness = np.sqrt(max(spread[:, disputed].mean(), 1e-6)) if disputed.any() else 1
    scores = Chances(*jax.device_put((table.swapaxes(1, 2), np.ones((classes, rows), bool))))
    return Pool(table, classes, disputed, scores, float(sharpness))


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
