"""Where a time split's windows start, also when some rows are misdated."""

from collections import Counter
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from repro_pipelines import ReproError, TimeSplit
from repro_pipelines.data.splits import windows

WEEK = TimeSplit(time="day", test=timedelta(days=7))
START = date(2026, 1, 1)
FAR = date(2062, 1, 1)


def days(count, every=1, rows_each=1, start=START):
    return [start + timedelta(every * step) for step in range(count) for _ in range(rows_each)]


def dated(times, **columns):
    return pl.DataFrame({"id": range(len(times)), "day": times}).with_columns(**columns)


def outliers(times):
    """Return the time of the first row that is taken for misdated."""
    timeline = windows.Timeline(WEEK, dated(times).select("day").iter_slices(100))
    after = timeline.outliers()["after"].first()
    return after and after.date()


MISDATED = {
    "one row": (days(100), [FAR]),
    "a short history": (days(3), [FAR]),
    "several years": (days(100), [FAR, date(2099, 1, 1), date(2206, 1, 1)]),
    "next year": (days(1000, rows_each=5), [date(2029, 9, 1)]),
    "a whole batch": (days(100, rows_each=5), days(10, rows_each=5, start=FAR)),
    "a placeholder in most rows": (days(100), [date.max] * 500),
    "beside a placeholder in the past": ([date(1970, 1, 1), *days(100)], [FAR]),
    "monthly rows": (days(24, every=30), [FAR]),
    "yearly rows": (days(100, every=365, start=date(1926, 1, 1)), [FAR]),
}
HONEST = {
    "one day": days(1, rows_each=5),
    "two loads a year apart": days(1, rows_each=100) + days(1, start=date(2027, 1, 5)),
    "monthly rows": days(24, every=30),
    "yearly rows": days(5, every=366),
    "the first row of a month": days(12, every=30, rows_each=100)[:-99],
    "ever rarer rows": [START + timedelta(2**step) for step in range(14)],
    "a season opens again": [
        *days(60, rows_each=9),
        *days(60, rows_each=9, start=date(2027, 1, 1)),
        *days(60, rows_each=9, start=date(2028, 1, 1)),
        date(2029, 1, 1),
    ],
    "a day's rows after a pause": days(100, rows_each=9) + days(1, 1, 9, date(2026, 9, 1)),
    "a pilot long before": days(20, start=date(2015, 1, 1)) + days(20),
    "a pause of over a year": days(1000) + days(5, start=date(2030, 1, 1)),
}


@pytest.mark.parametrize("name", MISDATED)
def test_rows_long_after_all_others_are_taken_for_misdated(name):
    times, misdated = MISDATED[name]
    assert outliers(times + misdated) == misdated[0]
    assert outliers(misdated + times[::-1]) == misdated[0]
    assert outliers(times) is None


@pytest.mark.parametrize("name", HONEST)
def test_sparse_rows_are_not_taken_for_misdated(name):
    assert outliers(HONEST[name]) is None


def test_a_misdated_row_is_refused_and_leaves_no_trace(assign):
    assign(dated(days(30)), split=WEEK)
    with pytest.raises(ReproError, match=r"1 row\(s\) at or after 2062-01-01.*end at 2026-01-30"):
        assign(dated([*days(30), FAR]), split=WEEK)
    assert list(assign(dated(days(31)), split=WEEK).values()) == ["train"] * 24 + ["test"] * 7


@pytest.mark.parametrize("group", [None, pytest.param("id", marks=pytest.mark.slow)])
@pytest.mark.parametrize("has_earlier_folds", [True, False])
def test_windows_that_a_misdated_row_once_moved_return_when_it_is_corrected(
    assign, monkeypatch, group, has_earlier_folds
):
    split = TimeSplit(time="day", test=timedelta(days=7), group=group)
    if has_earlier_folds:
        assign(dated(days(30)), split=split)
    with monkeypatch.context() as patch:  # Release 0.1.0 had no such check.
        patch.setattr(windows.Timeline, "require_no_outliers", lambda self: None)
        assign(dated([*days(30), FAR]), split=split)
        assert Counter(assign(dated([*days(30), FAR, START]), split=split).values())["test"] == 1

    with pytest.raises(ReproError, match="at or after 2062"):
        assign(dated([*days(30), FAR, START]).reverse(), split=split)
    for count in (32, 33):
        folds = list(assign(dated(days(count)), split=split).values())
        assert folds == ["train"] * (count - 7) + ["test"] * 7


def test_windows_do_not_return_when_rightly_dated_rows_leave(assign):
    first = assign(dated(days(1000)), split=WEEK)
    with pytest.raises(ReproError, match=r"newest row is of 2026-01-30.*on to 2028-09-19"):
        assign(dated(days(30)), split=WEEK)
    assert assign(dated(days(1000)), split=WEEK) == first


@pytest.mark.parametrize(
    ("zone", "day"),
    [("America/Santiago", date(2026, 9, 6)), ("America/Havana", date(2026, 11, 1))],
    ids=["skipped", "repeated"],
)
def test_a_day_starts_at_its_first_instant_where_daylight_saving_moves_midnight(assign, zone, day):
    hours = [datetime(day.year, day.month, day.day, hour, tzinfo=UTC) for hour in range(9)]
    rows = dated(hours).with_columns(pl.col("day").dt.convert_time_zone(zone))
    expected = ["test" if local == day else "train" for local in rows["day"].dt.date()]
    assert list(assign(rows, split=TimeSplit(time="day", test=day)).values()) == expected
    zoned = datetime(day.year, day.month, day.day, tzinfo=ZoneInfo(zone))
    split = TimeSplit(time="day", test=zoned, lineage=2)
    assert list(assign(rows, split=split).values()) == expected


@pytest.mark.parametrize(
    ("times", "window", "message"),
    [
        (pl.Series([0, 2**31 - 1]).cast(pl.Date), timedelta(1), "outside the years 1 to 9999"),
        (pl.Series([0, 2**62]).cast(pl.Datetime), START, "outside the years 1 to 9999"),
        (pl.Series([None, None], dtype=pl.Date), timedelta(1), "nulls"),
        (days(5), timedelta.max, "before the year 1"),
        (["2026-01-01"], START, "needs a date or datetime column"),
    ],
)
def test_times_that_cannot_be_split_get_a_message(assign, times, window, message):
    with pytest.raises(ReproError, match=message):
        assign(dated(times), split=TimeSplit(time="day", test=window))
