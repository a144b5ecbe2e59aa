from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import polars as pl
import pytest
from data.every_type import EVERY_TYPE
from polars.testing import assert_frame_equal

from repro_pipelines import fingerprint
from repro_pipelines.data import types
from repro_pipelines.errors import DataError

EXTREMES = pl.Series([2**63 - 1, -(2**63) + 1])
SIZES = pl.Enum(["low", "middle", "high", "it's"])
NESTED = pl.Struct({"wait": pl.Duration("ns"), 'a "b"': pl.Int128, "sizes": pl.List(SIZES)})
AWKWARD = {
    **{f"longest {unit}": EXTREMES.cast(pl.Duration(unit)) for unit in ("ns", "us")},
    "ms duration": pl.Series([-86_400_001, 10**15]).cast(pl.Duration("ms")),
    "ms": pl.Series([datetime(9999, 12, 31), datetime(1, 1, 1)]).cast(pl.Datetime("ms")),
    "ns time": pl.Series([86_399_999_999_999, 1]).cast(pl.Time),
    "nested": pl.Series(
        [{"wait": 1, 'a "b"': 2**100, "sizes": ["it's", None]}, None], dtype=NESTED
    ),
    "durations": pl.Series([[1, None], None], dtype=pl.Array(pl.Duration("ms"), 2)),
    "map of durations": pl.Series(
        [{"a": timedelta(hours=30)}, None], dtype=pl.Map(pl.String, pl.Duration("us"))
    ),
    "halves": pl.Series([[0.1], []], dtype=pl.List(pl.Float16)),
    "no categories": pl.Series([None, None], dtype=pl.Enum([])),
}
TABLE = pl.DataFrame({"id": [1, 2], **EVERY_TYPE, **AWKWARD})


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM t",
        "SELECT * FROM t WHERE id > 0",
        "SELECT t.* FROM u LEFT JOIN t ON t.id = u.id AND u.id < 5",
        "SELECT t.* FROM u ASOF JOIN t ON u.id >= t.id",
        "WITH a AS (SELECT * FROM t) SELECT * FROM a WHERE id = 1 "
        "UNION ALL SELECT * FROM a WHERE id = 2",
        "SELECT * FROM t WHERE EXISTS (SELECT 1 FROM u WHERE u.id = t.id) "
        "AND id IN (SELECT id FROM u) QUALIFY row_number() OVER (PARTITION BY id) = 1 LIMIT 5",
        "SELECT t.* FROM t, LATERAL (SELECT max(id) FROM u WHERE u.id <= t.id), unnest([t.id])",
        "SELECT * FROM t FULL JOIN u USING (id)",
    ],
)
def test_a_column_that_is_selected_unchanged_keeps_its_type_and_every_value(run, sql):
    rows = run(sql, t=TABLE, u=TABLE.select("id"))
    assert types.describe(rows.schema) == types.describe(TABLE.schema)
    assert fingerprint(rows) == fingerprint(TABLE)


def test_a_key_keeps_its_type_through_a_full_join_and_a_grouping(run):
    keys = pl.DataFrame({"at": EVERY_TYPE["ms zoned"], "kind": EVERY_TYPE["categorical"]}).head(1)
    sql = 'SELECT "at", kind FROM t FULL JOIN u USING ("at", kind) GROUP BY ALL'
    assert_frame_equal(run(sql, t=keys, u=keys), keys)


def test_a_union_of_two_zones_or_units_loses_nothing(run):
    fine = pl.DataFrame({"x": [datetime(2026, 1, 1, 0, 0, 0, 1, tzinfo=UTC)]})
    coarse = fine.cast(pl.Datetime("ms", "Asia/Tokyo"))
    rows = run("SELECT x FROM coarse UNION ALL SELECT x FROM fine", coarse=coarse, fine=fine)
    assert rows["x"].to_list() == [datetime(2026, 1, 1, tzinfo=UTC), fine.item()]


VALUES = pl.DataFrame(
    {
        "n": pl.Series([10**9], dtype=pl.Int32),
        "wide": pl.Series([2**100], dtype=pl.Int128),
        "half": pl.Series([1.5], dtype=pl.Float16),
        "size": pl.Series(["middle"], dtype=SIZES),
        "wait": [timedelta(days=3, hours=2)],
        "fine": pl.Series([1001]).cast(pl.Duration("ns")),
        "zoned": pl.Series([datetime(2026, 1, 1, 23, tzinfo=UTC)]).dt.convert_time_zone("Japan"),
        "day": [date(2026, 1, 1)],
    }
)


@pytest.mark.parametrize(
    ("expression", "value", "dtype"),
    [
        ("(SELECT sum(n) FROM t, range(3))", 3 * 10**9, pl.Int64),
        ("[sum(n) OVER ()]", [10**9], pl.List(pl.Int64)),
        ("power(2, 40)", 2**40, pl.Float64),
        ("CAST(3.7 AS INTEGER)", 4, pl.Int32),
        ("n * 1.5", Decimal(15 * 10**8), pl.Decimal(12, 1)),
        ("day - DATE '2025-01-01'", 365, pl.Int64),
        ("day + INTERVAL '12 hours'", datetime(2026, 1, 1, 12), pl.Datetime("us")),
        ("wide + 1 - wide", 1, pl.Int64),
        ("half * 2", 3, pl.Float32),
        ("wait * 2", timedelta(days=6, hours=4), pl.Duration("us")),
        ("-wait + INTERVAL '90.5 seconds'", timedelta(-3, -7200 + 90.5), pl.Duration("us")),
        ("{'w': [wait]}", {"w": [timedelta(3, 7200)]}, pl.Struct({"w": pl.List(pl.Duration)})),
        ("extract(day FROM wait)", 3, pl.Int64),
        ("wait > INTERVAL 3 DAYS", True, pl.Boolean),
        ("max(fine) OVER ()", timedelta(microseconds=1), pl.Duration("ns")),
        (
            "max(zoned::TIMESTAMPTZ_NS)",
            datetime(2026, 1, 1, 23, tzinfo=UTC),
            pl.Datetime("ns", "UTC"),
        ),
        ("fine.nanoseconds", 1001, pl.Int64),
        ("hour(zoned)", 23, pl.Int64),
        ("hour(zoned AT TIME ZONE 'Asia/Tokyo')", 8, pl.Int64),
        ("max(size) OVER ()", "middle", SIZES),
        ("size IN ('low', 'middle')", True, pl.Boolean),
        ("enum_code(size) > 0", True, pl.Boolean),
        ("TIME '10:00'", time(10), pl.Time),
        ("md5('a')::UUID", "0cc175b9-c0f1-b6a8-31c3-99e269772661", pl.String),
        ("'[1]'::JSON", "[1]", pl.String),
        ("TIMESTAMP_S '2026-01-01'", datetime(2026, 1, 1), pl.Datetime("ms")),
        ("NULL", None, pl.Null),
    ],
)
def test_a_computed_column_is_exact(run, expression, value, dtype):
    column = run(f"SELECT {expression} AS x FROM t", t=VALUES)["x"]
    assert (column.to_list(), column.dtype) == ([value], dtype)


def test_an_enum_sorts_in_its_own_order(run):
    sizes = pl.DataFrame({"size": pl.Series(["high", "low", "middle"], dtype=SIZES)})
    assert_frame_equal(run("SELECT size FROM t ORDER BY size", t=sizes), sizes.sort("size"))


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("n * n", "Overflow"),
        ("wide + 1", "'x' has an integer that overflows"),
        ("(SELECT sum(n::BIGINT * n) FROM t, range(10))", "'x' has an integer that overflows"),
        ("age(day, DATE '2025-01-01')", "'x' has an interval in months"),
        ("'infinity'::DATE", "'x' has an infinite date"),
        ("TIME '24:00'", "'x' has the time 24:00"),
        ("fine > INTERVAL 1 SECOND", "nanoseconds"),
        ("size > 'high'", "alphabet"),
        ("size BETWEEN 'low' AND 'high'", "alphabet"),
        ("coalesce(size, 'low') > 'high'", "alphabet"),
        ("max(CASE WHEN n > 0 THEN size ELSE 'low' END)", "alphabet"),
        ("greatest(size, 'high')", "alphabet"),
        ("(SELECT count(*) FROM t JOIN (SELECT 'a' AS s) ON size < s)", "alphabet"),
        ("'101'::BIT", "'x' has type BIT"),
        ("(1, 2)", "Cast it"),
    ],
)
def test_what_would_not_be_exact_is_refused(run, expression, cause):
    with pytest.raises(DataError, match=cause):
        run(f"SELECT {expression} AS x FROM t", t=VALUES)


def test_columns_that_differ_only_in_case_are_never_mistaken_for_each_other(run):
    rows = pl.DataFrame({"id": [1], "a": [2], "A": [3]})
    assert run("SELECT id FROM t", t=rows).to_dicts() == [{"id": 1}]
    with pytest.raises(DataError, match="ignores case"):
        run('SELECT "A" FROM t', t=rows)


def test_a_join_numbers_the_names_that_it_repeats(run):
    rows = pl.DataFrame({"id": [1], "id_1": [2]})
    joined = run("SELECT * FROM t JOIN u ON t.id = u.id", t=rows, u=rows.select("id"))
    assert joined.to_dicts() == [{"id": 1, "id_1": 2, "id_2": 1}]
