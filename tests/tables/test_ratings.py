import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from jaxminimax import tables

TEXT = "user,item,rating\nann,007,9\nbo,007,3\nann,up,4.5\ncy,up,8\ncy,jaws,7\n"
MATRIX = [[9, 4.5, np.nan], [3, np.nan, np.nan], [np.nan, 8, 7]]


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        TEXT.replace(",", ";").replace(".", ",").encode("utf-16"),
        TEXT.replace("user,item", "userId,movieId"),
    ],
)
def test_users_are_rows_and_items_are_columns(file, text):
    ratings = tables.read_ratings(file(text))
    assert (ratings.users, ratings.items) == (("ann", "bo", "cy"), ("007", "up", "jaws"))
    assert_array_equal(ratings.ratings, MATRIX)


def test_columns_of_other_names_are_asked_for(file):
    frame = pd.read_csv(file(TEXT)).rename(columns={"user": "who"})
    with pytest.raises(tables.TableError, match="user=COLUMN"):
        tables.read_ratings(frame)
    assert_array_equal(tables.read_ratings(frame, user="who").ratings, MATRIX)


def test_long_ids_that_follow_small_ones_stay_text(file):
    rows = "".join(f"1,film{k},5\n" for k in range(99))
    assert tables.read_ratings(file(f"user,item,rating\n{rows}{2**60},up,5\n")).users == ("1", str(2**60))


@pytest.mark.parametrize(
    ("row", "part"), [("bo,007,5", "second time"), ("bo,up,good", "not a rating"), ("bo,up", "2 cells")]
)
def test_a_bad_row_is_refused_at_its_line(file, row, part):
    with pytest.raises(tables.TableError, match=f"line 7.*{part}"):
        tables.read_ratings(file(TEXT + row))


def test_one_users_game_has_the_others_for_experts(file):
    ratings = tables.read_ratings(file(TEXT))
    table = ratings.table("ann", liked=8)
    assert (table.names, table.ids.tolist()) == (("bo", "cy"), ["007", "up"])
    assert (table.experts.tolist(), table.outcomes.tolist()) == ([[0, 0.5], [0.5, 1]], [1, 0])
    with pytest.raises(tables.TableError, match="from 3 to 9"):
        ratings.table("ann", liked=0.8)
    with pytest.raises(tables.TableError, match="'di'"):
        ratings.table("di", liked=8)
