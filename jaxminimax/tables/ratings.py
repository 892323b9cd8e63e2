"""Files of `user,item,rating`: items are rounds, and users are experts."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxminimax.tables import cells, reshape
from jaxminimax.tables.sheet import TableError, counted, listed
from jaxminimax.tables.sources import Source, load, paths
from jaxminimax.tables.table import Table

PARTS = {
    "user": ("user", "customer reviewer rater member"),
    "item": ("item", "movie film product book song track", "title"),
    "rating": ("rating", "score stars"),
}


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


def read_ratings(
    source: Source, *, user: str | None = None, item: str | None = None, rating: str | None = None
) -> Ratings:
    """Read a row per rating, in any format that `read` takes.

    Args:
        source: a path, "-" for standard input, or a data frame.
        user: the column of users, if its name is unusual.
        item: the column of items, likewise.
        rating: the column of ratings, likewise.

    Returns:
        `Ratings`, with a (users, items) array.

    Raises:
        TableError: a column cannot be told, a rating is no number, or a user rated an item twice.

    Example:
        >>> import pandas as pd
        >>> rows = pd.DataFrame({"user": ["ann", "bo", "ann"], "item": ["up", "up", "jaws"], "rating": [9, 8, 3]})
        >>> jm.tables.read_ratings(rows).ratings.tolist()
        [[9.0, 3.0], [8.0, nan]]
    """
    sheet = load(source, role="ratings")
    found = reshape.find_parts(sheet, PARTS)
    columns = []
    for part, given in zip(PARTS, (user, item, rating), strict=True):
        name = found[part] if given is None else sheet.need(given, f"{part}=")
        if name is None or name in columns:
            raise TableError(
                f"{sheet.label}: cannot tell which of {listed(sheet.names)} is the {part}: pass {part}=COLUMN."
            )
        columns.append(name)
    user, item, rating = columns

    parsed = cells.numbers(sheet.frame[rating])
    bad = np.isinf(parsed.values) if parsed.unreadable is None else parsed.unreadable
    blank = np.isnan(parsed.values)
    if bad.any() or blank.all():
        raise sheet.error(bad, rating, "is not a rating: give a number")
    grid = reshape.grid(sheet, item, user)
    matrix = np.where(grid.origin < 0, np.nan, parsed.values[grid.origin])

    notes = [*sheet.notes, f"Took users from {user!r}, items from {item!r} and ratings from {rating!r}."]
    if others := [name for name in sheet.names if name not in columns]:
        notes.append(f"Left out {listed(others)}.")
    if blank.any():
        notes.append(f"Took {counted(int(blank.sum()), 'blank rating')} for not rated.")
    return Ratings(matrix, tuple(grid.expert_names), tuple(grid.round_names), tuple(notes), paths(source))
