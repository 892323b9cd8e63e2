"""A table of predictions, and a table of ratings."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Shaped

from jaxminimax.tables.panels import Panel, Roles, read_panel
from jaxminimax.tables.sheet import TableError, counted, listed

if TYPE_CHECKING:
    from jaxminimax import Game


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """Experts' predictions and the outcomes, with what is needed to talk about them to a person.

    Attributes:
        experts: (N, T) predictions, (N, T, K) chances of K classes, or (N, T, L) quantiles. The binary game's are
            in [0, 1], with the missing ones filled in. Elsewhere a gap is NaN, or -1 among whole-number labels.
        outcomes: (T,) values of 0 or 1, indices of classes, or real numbers. A blank one is NaN.
        names: the N experts' names.
        ids: (T,) distinct ids under the id column's name, or else numbers from 1 under the name "row".
        details: the other columns that were left out, a row per round.
        outcome: the outcome column's name, or None if there is none.
        classes: the number that each word for an outcome stands for, in lower case. Real outcomes have none.
        notes: sentences on what was taken for the outcome, left out and filled in. Show them to the user.
        sources: the files that were read, which `write` will not replace.
        loss: the loss as `read` names it, or None in the binary game.
        level: the quantile of the pinball loss.
        class_names: the name of each class, by its number.
        gaps: (N, T) mask of the predictions that were missing, filled in or not. It is None if none was.
        levels: the L rising levels of quantile forecasts, or None.
        level_column: the name of the column that held them.

    Example:
        >>> table = jm.tables.read([[0.9, 0.4, 1], [0.2, None, 0]], outcome="3", loss="brier")
        >>> table.experts.tolist()
        [[0.9, 0.2], [0.4, nan]]
    """

    experts: Shaped[np.ndarray, "experts rounds *classes"]
    outcomes: Float[np.ndarray, " rounds"]
    names: tuple[str, ...]
    ids: pd.Series
    details: pd.DataFrame
    outcome: str | None
    classes: Mapping[str, int]
    notes: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()
    _: KW_ONLY
    loss: str | None = None
    level: float | None = None
    class_names: tuple[str, ...] = ("0", "1")
    gaps: Bool[np.ndarray, "experts rounds"] | None = None
    levels: tuple[float, ...] | None = None
    level_column: str | None = None
    _roles: Roles = field(default_factory=Roles)

    def __post_init__(self) -> None:
        self.experts.flags.writeable = self.outcomes.flags.writeable = False

    def __repr__(self) -> str:
        count, rounds = self.experts.shape[:2]
        known = np.count_nonzero(~np.isnan(self.outcomes))
        loss = f", {self.loss} loss" if self.loss else ""
        return f"Table({count:,} experts, {rounds:,} rounds, {known:,} outcomes{loss})"

    @property
    def keys(self) -> tuple[str, ...]:
        """The columns of `details` that identify a row, such as its date, issue day, series and horizon."""
        return tuple(name for name in self._roles.keys if name in self.details)

    @cached_property
    def panel(self) -> Panel | None:
        """The rows' dates, issue days and series, or None without dates. Doubtful dates raise a `TableError`."""
        return read_panel(pd.concat([self.ids, self.details[list(self.keys)]], axis=1), self._roles)

    @cached_property
    def game(self) -> "Game | np.ndarray":
        """The rows as they stand, to pass for `experts`: a `Game` with the loss, or the binary game's array."""
        return self.experts if self.loss is None else self._game()

    def dated_game(self, lag: "float | str | None" = None) -> "Game":
        """Make the game in which each row may use only the outcomes that were known when it was issued.

        Args:
            lag: how long after its date an outcome becomes known, such as "14d".

        Returns:
            A `Game` with the table's loss, dates, issue days and series.

        Example:
            >>> jm.tables.example(hub=True).dated_game().experts.shape
            (5, 540, 7)
        """
        if (panel := self.panel) is None:
            raise TableError("the table has no dates: name their column with date=, or use table.game.")
        return self._game(dates=panel.dates, issued=panel.issued, series=panel.series, lag=lag)

    def _game(self, **timing: Any) -> "Game":
        import jaxminimax as jm  # only now, as reading a table loads no JAX

        if self.loss is None:
            return jm.Game(self.experts, **timing)
        settings: Any = {"zero-one": [len(self.class_names)], "pinball": [self.level]}.get(self.loss, ())
        kind = getattr(jm.losses, self.loss.title().replace("-", ""))
        loss: Any = jm.losses.Quantiles(self.levels) if self.levels else kind(*settings)
        if self.experts.dtype != np.float16:
            return jm.Game(self.experts, loss, **timing)
        labels = np.stack([row.view(np.uint16).argmax(axis=1) for row in self.experts])  # quicker as whole numbers
        labels[np.isnan(self.experts[..., 0])] = -1
        return jm.Game(labels, loss.on_labels(len(self.class_names)), **timing)


@dataclass(frozen=True, eq=False, repr=False)
class Ratings:
    """Who rated what. Users and items are in order of first appearance, and an item not rated is NaN.

    Attributes:
        ratings: (users, items) numbers.
        users: their names.
        items: their names.
        notes: sentences on which columns were taken and left out.
        sources: the files that were read.

    Example:
        >>> jm.tables.Ratings(np.array([[9, 3], [8, np.nan]]), ("ann", "bo"), ("up", "jaws"))
        Ratings(2 users, 2 items, 3 ratings)
    """

    ratings: Float[np.ndarray, "users items"]
    users: tuple[str, ...]
    items: tuple[str, ...]
    notes: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self.ratings.flags.writeable = False

    def __repr__(self) -> str:
        count = np.count_nonzero(~np.isnan(self.ratings))
        return f"Ratings({len(self.users):,} users, {len(self.items):,} items, {count:,} ratings)"

    def table(self, user: str, *, liked: float) -> Table:
        """The game of forecasting which of the items that `user` rated got at least `liked`.

        Every other user is an expert, who says 1 or 0 by the same rule, and 1/2 of an item not rated.

        Args:
            user: whose ratings are the outcomes.
            liked: the least rating that counts as 1.

        Returns:
            A `Table` with (users − 1, items that `user` rated) predictions.

        Example:
            >>> ratings = jm.tables.Ratings(np.array([[9, 3], [8, np.nan]]), ("ann", "bo"), ("up", "jaws"))
            >>> ratings.table("ann", liked=7).experts.tolist()
            [[1.0, 0.5]]
        """
        if str(user) not in self.users or len(self.users) < 2:
            raise TableError(f"user is {user!r}: give one of at least two users, here {listed(self.users, 4)}.")
        if not np.nanmin(self.ratings) < liked <= np.nanmax(self.ratings):
            span = f"{np.nanmin(self.ratings):g} to {np.nanmax(self.ratings):g}"
            raise TableError(f"liked is {liked!r}, but ratings run from {span}: give a value that splits them.")
        row = self.users.index(str(user))
        rated = ~np.isnan(self.ratings[row])
        if not rated.any():
            raise TableError(f"user {user!r} rated nothing: give another.")
        ratings = self.ratings[:, rated]
        likes = np.where(np.isnan(ratings), 0.5, ratings >= liked)
        gaps = counted(int(np.isnan(ratings).sum()), "missing prediction")
        return Table(
            experts=np.delete(likes, row, axis=0),
            outcomes=likes[row],
            names=self.users[:row] + self.users[row + 1 :],
            ids=pd.Series(self.items, name="item")[rated].reset_index(drop=True),
            details=pd.DataFrame(index=range(rated.sum())),
            outcome=str(user),
            classes={"0": 0, "1": 1},
            notes=(f"A rating of {liked:g} or more is 1.", f"Filled in {gaps} with 1/2."),
            sources=self.sources,
        )
