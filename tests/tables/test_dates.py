"""Dates, issue days, series and quantile levels, and the layouts of forecast hubs and Nixtla."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxminimax import tables
from jaxminimax.tables.reader import read_plain
from jaxminimax.tables.stamps import fingerprint

NAN = np.nan
CASES = Path(__file__).parent / "cases" / "dates"
HUB, ORACLE = CASES / "hub" / "model-output", CASES / "hub" / "target-data" / "oracle-output.csv"
SHOPS = pd.read_csv(CASES / "shops.csv").iloc[:60]
LONG = {"loss": "pinball", "long_columns": "week+quantile_level,model,predicted"}


def days(dates):
    return dates.astype(str).tolist()


def pinball(table):
    errors, levels = table.outcomes[:, None] - table.experts, np.array(table.levels)
    return np.nansum(np.maximum(levels * errors, (levels - 1) * errors), axis=(1, 2))


def stacked():
    parts = [pd.read_csv(path, dtype=str).assign(model_id=path.parent.name) for path in sorted(HUB.glob("*/*"))]
    return pd.concat(parts, ignore_index=True)


@pytest.mark.parametrize(
    "form",
    [
        *(
            "%Y-%m-%d",
            "%Y/%m/%d",
            "%Y%m%d",
            "%d/%m/%Y",
            "%m/%d/%y",
            "%d.%m.%Y",
            "%d-%b-%y",
            "%d %B %Y",
            "%a, %b %d, %Y",
        ),
        *("%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d 01:00:00+01:00", "%m/%d/%Y %I:%M %p", "%G-W%V"),
    ],
)
def test_dates_are_read_as_people_write_them_and_the_rows_stay_in_place(file, form):
    dates = pd.to_datetime(["2031-03-17", "2030-12-02", "2031-02-03"])
    frame = pd.DataFrame({"date": dates.strftime(form), "a": [0.1, 0.2, 0.3], "y": 1})
    table = tables.read(file(frame.to_csv(index=False)))
    assert (days(table.panel.dates), table.experts.tolist()) == (days(dates), [[0.1, 0.2, 0.3]])


@pytest.mark.parametrize(
    ("text", "flags", "dates"),
    [
        ("when,a,y / 2031-03-02,0.1,1 / 2031-03-01,0.2,0", {}, ["2031-03-02", "2031-03-01"]),
        ("month,a,y / 2031-03,0.1,1 / Feb 2031,0.2,0 / 2031Q1,0.3,0", {}, ["2031-03-01", "2031-02-01", "2031-01-01"]),
        ("year,month,a,y / 2031,1,0.1,1 / 2030,12,0.2,0", {}, ["2031-01-01", "2030-12-01"]),
        ("year,week,a,y / 2031,1,0.1,1 / 2030,52,0.2,0", {}, ["2030-12-30", "2030-12-23"]),
        ("date,a,y / 02/03/2031,0.1,1 / 01/03/2031,0.2,0", {}, ["2031-03-02", "2031-03-01"]),
        ("date,a,y / 47909,0.1,1 / 47908,0.2,0", {}, ["2031-03-02", "2031-03-01"]),
        ("date,a,y / 12,0.1,1 / 11,0.2,0", {}, ["12.0", "11.0"]),
        ("week,a,y / 51,0.1,1 / 52,0.2,0", {}, ["51.0", "52.0"]),
        ("week,a,y / 52,0.1,1 / 1,0.2,0", {}, None),
        ("t,a,y / 9,0.1,1 / 3,0.2,0", {"date": "t"}, ["9.0", "3.0"]),
        ("time,a,y / 0.5,0.1,1 / 0.7,0.2,0", {}, None),
        ("id,a,y / 2031-03-02/x,0.1,1 / q7,0.2,0", {}, None),
        ("a,b,y / 2031-03-02,2031-03-01,2031-03-01 / 2031-03-01,2031-03-02,2031-03-02", {}, None),
        ("forecast_date,a,y / 2031-03-02,0.1,1", {}, ["2031-03-02"]),
        ("born,date,a,y / 1990-01-01,2031-03-02,0.1,1", {}, ["2031-03-02"]),
    ],
)
def test_a_column_is_taken_for_dates_only_beyond_doubt(read, text, flags, dates):
    panel = read(text, **flags).panel
    assert (panel and days(panel.dates)) == dates


@pytest.mark.parametrize(
    ("text", "part"),
    [
        ("date,a,y / 02/03/2031,0.1,1 / 01/04/2031,0.2,0", "row 1, column 'date': '02/03/2031' may have the day"),
        ("date,a,y / 2031-03-01,0.1,1 / 2031-02-30,0.2,0", "row 2, column 'date': '2031-02-30' is no date"),
        ("date,a,y / 2031-03-01,0.1,1 / ,0.2,0", "row 2, column 'date': an empty cell"),
        ("date,a,y / 13/01/2031,0.1,1 / 01/13/2031,0.2,0", "is no date"),
        ("opened,closed,a,y / 2031-03-01,2031-03-02,0.1,1", "--date COLUMN"),
        ("date,forecast_date,a,y / 2031-03-01,2031-03-02,0.1,1", "all come after"),
        ("origin_date,horizon,a,y / 2031-03-01,2,0.1,1", "no date for each row"),
        ("id,a,y / 2031-03-01/2031-03-08/x,0.1,1", "two dates"),
    ],
)
def test_doubtful_dates_are_refused_only_when_they_are_used(read, text, part):
    table = read(text)
    with pytest.raises(tables.TableError, match="--keep-order") as caught:
        _ = table.panel
    assert part in str(caught.value)


@pytest.mark.parametrize("form", ["{date}/{store} x", "{store} x_{date}"])
def test_an_id_may_hold_the_date_and_the_series(form):
    names = [form.format(**row) for row in SHOPS.to_dict("records")]
    panel = tables.read(SHOPS.drop(columns=["date", "store"]).assign(id=names), loss="square").panel
    assert days(panel.dates) == SHOPS["date"].tolist()
    assert [panel.series_names[k] for k in panel.series] == [f"{store} x" for store in SHOPS["store"]]


@pytest.mark.parametrize(
    ("keys", "series"),
    [
        ({"store": SHOPS["store"]}, ("store",)),
        ({"store": SHOPS["store"].map("{:,}".format)}, ("store",)),
        ({"filiale": SHOPS["store"]}, ("filiale",)),
        ({"filiale": "no. " + SHOPS["store"].astype(str), "shop_no": SHOPS["store"]}, ("shop_no",)),
        ({"first": SHOPS["store"] % 3, "second": SHOPS["store"] % 4}, ("first", "second")),
        ({"country": 49, "store": SHOPS["store"]}, ("store",)),
    ],
)
def test_a_column_that_only_names_the_series_is_no_expert(keys, series):
    frame = SHOPS.drop(columns="store").assign(**keys, count=SHOPS["mid"].round(), flat=SHOPS["store"] - 900)
    table = tables.read(frame.sample(frac=1, random_state=0), loss="square")
    if len(series) == 1:  # else the flat forecast names the series by itself
        assert table.names == ("low", "mid", "high", "count", "flat")
    table = tables.read(frame.drop(columns="flat"), loss="square")
    assert (table.names, table.panel.series_columns) == (("low", "mid", "high", "count"), series)
    assert_array_equal(table.panel.series, SHOPS["store"] - 1001)


def test_series_that_look_alike_are_merged_or_pointed_out(read):
    panel = read(SHOPS.assign(store=["é", "É", "e\u0301"] * 20), loss="square").panel
    assert panel.series[:3].tolist() == [0, 1, 0]
    assert "look alike: 'é', 'É'" in panel.notes[0]


def test_flags_name_the_key_columns(refusal):
    frame = SHOPS.assign(t=np.arange(60) // 12 + 9, made=np.arange(60) // 12, half=np.arange(60) % 2)
    table = tables.read(frame, loss="square", date="t", issued="made", series="store,half")
    assert (table.names, table.keys) == (("low", "mid", "high"), ("store", "t", "made", "half"))
    assert_array_equal(table.panel.dates - table.panel.issued, 9)
    assert "store" in tables.read(SHOPS, loss="square", experts="store,low").names
    assert "give --date one of" in refusal(frame, loss="square", date="day")
    assert "has no dates" in refusal(SHOPS.drop(columns="date"), loss="square", series="store")


def test_dates_change_no_stamp_and_no_expert_who_names_classes():
    votes = pd.DataFrame(np.random.default_rng(0).integers(3, size=(60, 4)), columns=["a", "b", "site", "y"])
    for frame in (votes.assign(date=SHOPS["date"]).drop(columns="site"), votes.assign(date=np.arange(60) + 2)):
        assert fingerprint(tables.read(frame)) == fingerprint(read_plain(frame, release="0.2.0"))


def test_outcomes_are_joined_on_the_date_and_the_series(refusal):
    forecasts, truth = SHOPS.drop(columns="outcome"), SHOPS[["date", "store", "outcome"]]
    by_falling_store = truth.sort_values(["date", "store"], ascending=[True, False], ignore_index=True)
    respelled = truth.assign(date=pd.to_datetime(truth["date"]).dt.strftime("%d.%m.%Y"))
    for outcomes in (by_falling_store, respelled):
        assert_array_equal(tables.read(forecasts, outcomes=outcomes, loss="square").outcomes, SHOPS["outcome"])
    assert "no column 'store'" in refusal(forecasts, outcomes=truth[:5].drop(columns="store"), loss="square")
    assert "no row of" in refusal(forecasts, outcomes=truth.assign(store=7), loss="square")


def test_a_cross_validation_frame_has_its_models_for_experts():
    table = tables.read(CASES / "cv_frame.csv", loss="absolute")
    assert (table.names, table.keys) == (("Trend", "Season"), ("unique_id", "ds", "cutoff"))
    assert np.abs(table.experts - table.outcomes).sum(axis=1).tolist() == [45, 45]
    assert (days(table.panel.issued[2:4]), table.panel.series_names) == (
        ["2031-03-01", "2031-03-04"],
        ("north", "south"),
    )
    frame = pd.read_csv(CASES / "cv_frame.csv").eval("Net = Trend").rename(columns={"Net": "Net-median"})
    assert tables.read(frame.assign(**{"Trend-median": 3.5}), loss="absolute").names == (
        "Trend",
        "Season",
        "Net-median",
    )


def test_future_rows_are_issued_on_the_last_date_of_their_series(refusal):
    past, future = (pd.read_csv(CASES / name, parse_dates=["ds"]) for name in ("cv_frame.csv", "cv_future.csv"))
    table = tables.read([future.assign(y=NAN), past[:-1]], loss="absolute")
    assert_array_equal(np.isnan(table.outcomes), np.arange(23) >= 17)
    assert days(table.panel.issued[17:]) == ["2031-03-10"] * 3 + ["2031-03-09"] * 3
    assert_array_equal(table.experts[0, 17:], future["Trend"])
    assert len(tables.read([CASES / "cv_frame.csv", CASES / "cv_future.csv"], loss="absolute").ids) == 24
    assert "'Other'" in refusal([past, future.assign(Other=1)], loss="absolute")


@pytest.mark.parametrize("name", ["levels_long.csv", "levels_spelt_twice.csv"])
@pytest.mark.parametrize("flags", [LONG, {"long_columns": "week,model,predicted"}])
def test_each_row_of_a_long_table_has_its_own_level(name, flags):
    table = tables.read(CASES / name, **flags)
    assert (table.loss, table.levels, table.level_column) == ("pinball", (0.1, 0.5, 0.9), "quantile_level")
    assert_allclose(pinball(table), [2.6, 4.6])
    assert table.ids.tolist() == days(table.panel.dates) == ["2031-03-01", "2031-03-08"]


def test_a_point_forecast_takes_the_rows_of_one_level(refusal):
    path = CASES / "levels_long.csv"
    assert tables.read(path, **LONG, level=0.9).experts[:, 0].tolist() == [35, 31]
    assert tables.read(path, **LONG | {"loss": "absolute"}).experts[:, 0].tolist() == [31, 27]
    assert "--level 0.1, 0.5, 0.9" in refusal(path, **LONG, level=0.8)


def test_a_wide_table_may_have_a_column_of_levels(refusal):
    long = pd.read_csv(CASES / "levels_long.csv")
    wide = long.pivot_table("predicted", ["week", "quantile_level", "y"], "model", sort=False).reset_index()
    assert_allclose(pinball(tables.read(wide, loss="pinball")), [2.6, 4.6])
    assert "another outcome" in refusal(wide.assign(y=range(6)), loss="pinball")
    assert "a second time" in refusal(wide.assign(week="2031-03-01"), loss="pinball")


def test_a_hub_is_the_same_as_a_folder_a_list_of_files_or_stacked(tmp_path):
    shutil.copytree(HUB, tmp_path / "model-output")
    (tmp_path / "model-output" / "alpha-trend" / "README.md").write_text("Our model.")
    for path in tmp_path.glob("*/beta-flat/*"):  # as one team's program writes it, with numbers and dates
        frame = pd.read_csv(path, parse_dates=["reference_date"], dtype={"output_type_id": "float32"})
        frame.assign(location=frame["location"].str.lstrip("0")).to_parquet(path.with_suffix(".parquet"))
        path.unlink()
    for source in (HUB, tmp_path, sorted(HUB.glob("*/*")), stacked(), stacked().rename(columns=str.upper)):
        table = tables.read(source, outcomes=ORACLE)
        assert (table.names, table.experts.shape) == (("alpha-trend", "beta-flat", "gamma-late"), (3, 12, 3))
        assert_allclose(pinball(table), [18.6, 48.6, 18.4])
        assert table.keys == ("reference_date", "target", "horizon", "location", "target_end_date")
        assert table.panel.series_names == ("01", "US")
        assert_array_equal(
            (table.panel.dates - table.panel.issued).astype(int), 7 * table.details["horizon"].astype(int)
        )
    assert len(tables.read(HUB, unlabelled=True).sources) == 8


def test_a_hubs_outcomes_may_lack_rows_and_constant_columns_or_hold_others(refusal):
    whole, oracle = tables.read(HUB, outcomes=ORACLE), pd.read_csv(ORACLE, dtype=str)
    table = tables.read(HUB, outcomes=oracle[oracle["target_end_date"] != "2031-03-22"].drop(columns="target"))
    assert_array_equal(table.outcomes, np.where(whole.details["target_end_date"] == "2031-03-22", NAN, whole.outcomes))

    right, wrong = oracle.assign(output_type="quantile", as_of="2031-04-05"), oracle.assign(oracle_value="0")
    others = [
        wrong.assign(output_type="pmf", as_of="2031-04-05"),
        wrong.assign(output_type="quantile", as_of="2031-04-01"),
    ]
    assert_array_equal(
        tables.read(HUB, outcomes=pd.concat([*others, right], ignore_index=True)).outcomes, whole.outcomes
    )
    assert_array_equal(tables.read(stacked().merge(oracle)).outcomes, whole.outcomes)
    assert "contradicts" in refusal(HUB, outcomes=pd.concat([oracle, wrong], ignore_index=True))
    assert "no column 'location'" in refusal(HUB, outcomes=oracle[:6].drop(columns="location"))


def test_an_expert_who_gives_only_some_levels_is_asleep_and_a_rare_level_is_left_out():
    rows = stacked()
    table = tables.read(
        pd.concat([rows[1:], rows[4:5].assign(output_type_id="0.99")], ignore_index=True), outcomes=ORACLE
    )
    assert table.levels == (0.1, 0.5, 0.9)
    assert np.isnan(table.experts[0, 0]).all()
    assert table.gaps.sum() == 5


def test_a_hubs_models_and_columns_may_be_ignored():
    table = tables.read(stacked().eval("team = model_id").reset_index(names=""), outcomes=ORACLE, ignore="team,gamma-*")
    assert_allclose(pinball(table), [18.6, 48.6])


def test_a_hub_gives_point_forecasts_under_other_losses(refusal):
    medians = tables.read(HUB, outcomes=ORACLE).experts[..., 1]
    assert_array_equal(tables.read(HUB, outcomes=ORACLE, loss="square").experts, medians)
    means = stacked().query("output_type == 'mean'").reset_index(drop=True)
    assert_array_equal(tables.read(means, outcomes=ORACLE, loss="square").experts, medians[:1])
    assert "--loss square" in refusal(means, outcomes=ORACLE)
    assert "for classes" in refusal(HUB, outcomes=ORACLE, loss="brier")


def test_an_error_in_a_hub_names_the_file_and_the_line(tmp_path, refusal):
    shutil.copytree(HUB, tmp_path / "hub")
    path = tmp_path / "hub" / "beta-flat" / "2031-03-08-beta-flat.csv"
    path.write_text(path.read_text().replace("0.500,19", "0.500,oops"))
    assert f"{path}, line 3, column 'value': 'oops'" in refusal(tmp_path / "hub", outcomes=ORACLE)


def test_the_example_hub_is_seeded_and_its_game_has_its_dates():
    table = tables.example(hub=True)
    assert_array_equal(table.experts, tables.example(hub=True).experts)
    assert (table.experts.shape, len(table.panel.series_names)) == ((5, 540, 7), 6)
    assert_array_equal(np.isnan(table.outcomes), table.panel.dates >= table.panel.issued.max())
    assert table.names[pinball(table)[:4].argmin()] == "careful"
    assert_array_equal(table.dated_game().timing.day, (table.panel.issued - table.panel.issued.min()).astype(int) // 7)
    assert table.game.timing is None
    with pytest.raises(tables.TableError, match="no dates"):
        tables.example().dated_game()


@pytest.mark.parametrize("series, told", [("store", None), ("aisle", "aisle")])
def test_long_finds_the_series_that_tell_the_rows_of_one_date_apart(series, told):
    keys = {"date": ["2031-01-06", "2031-01-13"], series: ["north", "south"], "model": ["a", "b", "c"]}
    frame = pd.MultiIndex.from_product(keys.values(), names=keys).to_frame(index=False)
    frame = frame.assign(prediction=np.arange(12) + 0.5, outcome=np.arange(12) // 3 * 3.0)
    frame = frame.assign(team_id=frame["model"] == "a", row_id=np.arange(12))
    table = tables.read(frame, long=True, loss="square", series=told)
    assert_array_equal(table.experts, frame["prediction"].to_numpy().reshape(4, 3).T)
    assert table.panel.series_names == ("north", "south")
