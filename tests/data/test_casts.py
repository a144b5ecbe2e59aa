"""A column gets another type only if every value stays what it was."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_series_equal

from repro_pipelines.data.casts import losslessly
from repro_pipelines.data.fingerprint import as_polars
from repro_pipelines.errors import DataError

NOON = datetime(2026, 1, 5, 12)
NOON_UTC = NOON.replace(tzinfo=UTC)
IN_BERLIN = pl.Datetime("us", "Europe/Berlin")
SIZES = pl.Enum(["small", "large"])
TENTH_IN_32_BITS = float(np.float32(0.1))
POINT = pl.Struct({"x": pl.Float32, "size": SIZES})


@pytest.mark.parametrize(
    ("column", "target", "values"),
    [
        (pl.Series([1, None]), pl.Int8, [1, None]),
        (pl.Series([1, 2**53]), pl.Float64, [1, 2**53]),
        (pl.Series([1.0, None]), pl.Int32, [1, None]),
        (pl.Series([0.1, TENTH_IN_32_BITS, float("nan")]), pl.Float32, [0.1, 0.1, float("nan")]),
        (pl.Series([0.1], dtype=pl.Float32), pl.Float64, [TENTH_IN_32_BITS]),
        (pl.Series([0.1, 2.0]), pl.Decimal(9, 2), [Decimal("0.10"), Decimal("2.00")]),
        (pl.Series([Decimal("0.10")]), pl.Float64, [0.1]),
        (pl.Series([0, 1, None]), pl.Boolean, [False, True, None]),
        (pl.Series([0.0, 1.0, None]), pl.Boolean, [False, True, None]),
        (pl.Series([False, True]), pl.UInt8, [0, 1]),
        (pl.Series(["18446744073709551615"]), pl.UInt64, [2**64 - 1]),
        (pl.Series(["large", None]), SIZES, ["large", None]),
        (pl.Series(["large"], dtype=pl.Enum(["large", "huge"])), SIZES, ["large"]),
        (pl.Series(["large"], dtype=pl.Categorical), SIZES, ["large"]),
        (pl.Series(["large"], dtype=SIZES), pl.String, ["large"]),
        (pl.Series(["new"]), pl.Categorical(), ["new"]),
        (pl.Series([NOON]), pl.Datetime("ms"), [NOON]),
        (pl.Series([NOON]), pl.Datetime("ns", "UTC"), [NOON_UTC]),
        (pl.Series([NOON_UTC]), IN_BERLIN, [NOON_UTC.astimezone(ZoneInfo("Europe/Berlin"))]),
        (pl.Series([datetime(2026, 1, 5)]), pl.Date, [date(2026, 1, 5)]),
        (pl.Series([timedelta(seconds=1)]), pl.Duration("ms"), [timedelta(seconds=1)]),
        (pl.Series([None, "2026-01-05"]), pl.Date, [None, date(2026, 1, 5)]),
        (pl.Series(["2026-01-05 12:00:00"]), pl.Datetime("us"), [NOON]),
        (pl.Series(["2026-01-05T13:00:00+01:00"]), pl.Datetime("us", "UTC"), [NOON_UTC]),
        (pl.Series(["12:30"]), pl.Time, [time(12, 30)]),
        (pl.Series([None, None]), pl.Array(pl.Float32, 2), [None, None]),
        (pl.Series([None], dtype=pl.Float64), SIZES, [None]),
        (pl.Series([None], dtype=pl.String), pl.Null, [None]),
        (pl.Series([[], None]), pl.List(pl.String), [[], None]),
        (pl.Series([[9.0], [0.1, 2.0], None])[1:], pl.Array(pl.Float32, 2), [[0.1, 2.0], None]),
        (pl.Series([[1, 2], None], dtype=pl.Array(pl.Int8, 2)), pl.List(pl.Int64), [[1, 2], None]),
        (pl.Series([[[1, 2]], None]), pl.Array(pl.Int8, (1, 2)), [[[1, 2]], None]),
        (pl.Series([{"size": "large", "x": 1}, None]), POINT, [{"x": 1.0, "size": "large"}, None]),
        (
            pl.Series([[{"size": "large", "x": 1}], []]),
            pl.List(POINT),
            [[{"x": 1.0, "size": "large"}], []],
        ),
    ],
    ids=lambda value: str(getattr(value, "dtype", value))[:30],
)
def test_values_that_a_type_holds_get_that_type(column, target, values):
    expected = pl.Series(values, dtype=target).alias("^a.*$")
    converted = losslessly(column.alias("^a.*$"), target)
    assert converted.name == expected.name
    assert_series_equal(converted.alias(""), expected.alias(""), check_exact=True)


@pytest.mark.parametrize(
    ("column", "target"),
    [
        (pl.Series([1, 300]), pl.Int8),
        (pl.Series([-1]), pl.UInt64),
        (pl.Series([2**53 + 1]), pl.Float64),
        (pl.Series([1.5]), pl.Int64),
        (pl.Series([float("nan")]), pl.Int64),
        (pl.Series([float(2**53 + 1)]), pl.Int64),
        (pl.Series([2.0**24], dtype=pl.Float32), pl.Int64),
        (pl.Series([0.123456789012]), pl.Float32),
        (pl.Series([1e300]), pl.Float32),
        (pl.Series([0.125]), pl.Decimal(9, 2)),
        (pl.Series([2]), pl.Boolean),
        (pl.Series([7]), pl.String),
        (pl.Series([0]), SIZES),
        (pl.Series(["007"]), pl.Int64),
        (pl.Series(["1.234"]), pl.Float64),
        (pl.Series(["large"], dtype=SIZES), pl.Int64),
        (pl.Series(["large", "huge"]), SIZES),
        (pl.Series([NOON]), IN_BERLIN),
        (pl.Series([NOON]).dt.replace_time_zone("Europe/Berlin"), pl.Datetime("us")),
        (pl.Series([NOON]), pl.Date),
        (pl.Series([NOON.replace(microsecond=1)]), pl.Datetime("ms")),
        (pl.Series([datetime(9999, 1, 1)]), pl.Datetime("ns")),
        (pl.Series([20458]), pl.Date),
        (pl.Series([5]), pl.Duration("us")),
        (pl.Series(["05/01/2026"]), pl.Date),
        (pl.Series(["2026-01-05 12:00:00"]), IN_BERLIN),
        (pl.Series([1]), pl.Null),
        (pl.Series([1]), pl.List(pl.Int64)),
        (pl.Series([[1]]), pl.Int64),
        (pl.Series([[1.5]]), pl.List(pl.Int64)),
        (pl.Series([[1, 2, 3], [4]]), pl.Array(pl.Int64, 2)),
        (pl.Series([{"x": 1}]), POINT),
        (pl.Series([{"x": 1, "size": "huge"}]), POINT),
        (pl.Series([object()]), pl.String),
    ],
    ids=lambda value: str(getattr(value, "dtype", value))[:30],
)
def test_a_value_that_would_change_or_be_guessed_is_refused(column, target):
    with pytest.raises(DataError):
        losslessly(column, target)


def test_what_pandas_does_to_types_is_undone():
    rows = pl.DataFrame(
        [
            pl.Series("count", [1, None], pl.Int16),
            pl.Series("flag", [True, None]),
            pl.Series("size", ["large", None], SIZES),
            pl.Series("day", [date(2026, 1, 5), None]),
            pl.Series("at", [NOON_UTC, None]).cast(IN_BERLIN),
            pl.Series("price", [Decimal("1.50"), None], pl.Decimal(9, 2)),
            pl.Series("embedding", [[0.1, 0.2], [0.3, 0.4]], pl.Array(pl.Float32, 2)),
            pl.Series("empty", [None, None], pl.String),
        ]
    )
    frame = rows.to_pandas().assign(grade=pd.Categorical([3, None]))
    rows = rows.with_columns(grade=pl.Series([3, None], dtype=pl.Int8))
    for column in as_polars(frame):
        assert_series_equal(losslessly(column, rows.schema[column.name]), rows[column.name])


def test_maps_and_extension_types_are_converted_as_what_they_hold():
    entries = pl.Series([[{"key": "a", "value": 1}], None])
    as_map = losslessly(entries, pl.Map(pl.String, pl.Int8))
    assert as_map.dtype == pl.Map(pl.String, pl.Int8)
    assert_series_equal(losslessly(as_map, entries.dtype), entries)

    metres = pl.Extension("metres", pl.Int8, None)
    lengths = losslessly(pl.Series([1, None]), metres)
    assert lengths.dtype == metres
    assert losslessly(lengths, pl.Int64).to_list() == [1, None]
