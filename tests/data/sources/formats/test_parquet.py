from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from data.every_type import EVERY_TYPE
from polars.testing import assert_frame_equal
from pyarrow import parquet

from repro_pipelines import fingerprint
from repro_pipelines.errors import DataError

END_OF_TIME = datetime(9999, 12, 31)


def by_arrow(**columns):
    return partial(parquet.write_table, pa.table(columns))


def as_spark_writes(**columns):
    return partial(by_arrow(**columns), use_deprecated_int96_timestamps=True, store_schema=False)


def by_duckdb(sql):
    return lambda path: duckdb.sql(sql).write_parquet(str(path))


def timestamps(unit, *values, zone=None):
    return pa.array(values, pa.timestamp(unit, zone))


def test_every_type_that_polars_writes_reads_as_polars_reads_it(read, tmp_path):
    for columns in (EVERY_TYPE, {k: v for k, v in EVERY_TYPE.items() if "128" not in k}):
        rows = read({"f.parquet": pl.DataFrame(columns).write_parquet})
        assert_frame_equal(rows, pl.read_parquet(tmp_path / "0"))


@pytest.mark.parametrize(
    "name", ["part-00000-ab-c000.snappy.parquet", "000000_0", "f.parquet.gzip"]
)
def test_parquet_is_known_under_the_names_that_its_writers_give_it(read, name):
    assert read({name: by_arrow(id=[1])}).rows() == [(1,)]


@pytest.mark.parametrize("store_schema", [False, True])
def test_int96_timestamps_keep_their_year_at_any_depth(read, store_schema):
    columns = {
        "a.b": [END_OF_TIME, datetime(1, 1, 1), None],
        "list": [[END_OF_TIME], None, []],
        "struct": [{"at": END_OF_TIME, "n": 1}] * 3,
        "map": pa.array([{"k": END_OF_TIME}] * 3, pa.map_(pa.string(), pa.timestamp("us"))),
    }
    for name, values in columns.items():
        write = partial(as_spark_writes(**{name: values}), store_schema=store_schema)
        assert read({"f.parquet": write}).equals(pl.DataFrame(pa.table({name: values})))


def test_int96_timestamps_keep_their_nanoseconds(read):
    rows = read({"f.parquet": as_spark_writes(at=timestamps("ns", 1, None))})
    assert (rows["at"].dtype, rows["at"].to_physical()[0]) == (pl.Datetime("ns"), 1)
    with pytest.raises(DataError, match="both nanoseconds and years"):
        read({"f.parquet": as_spark_writes(at=timestamps("ns", 1), end=[END_OF_TIME])})


def test_an_offset_that_is_no_zone_reads_as_the_same_instant(read):
    at = timestamps("us", 0, zone="+05:30")
    rows = read({"f.parquet": by_arrow(at=at, nested=pa.ListArray.from_arrays([0, 1], at))})
    epoch = datetime(1970, 1, 1, tzinfo=UTC)
    assert rows.rows() == [(epoch, [epoch])]


def test_intervals_are_durations_unless_they_have_months(read):
    sql = "VALUES (INTERVAL '3 days 2 hours', INTERVAL '1 month 2 days'), (NULL, NULL)"
    assert read({"f.parquet": by_duckdb(sql)}).rows() == [
        (timedelta(days=3, hours=2), {"months": 1, "days": 2, "milliseconds": 0}),
        (None, None),
    ]


def test_a_decimal_with_more_digits_than_polars_holds_is_text(read):
    numbers = pa.array([Decimal("1" * 45)], pa.decimal256(50, 0))
    assert read({"f.parquet": by_arrow(n=numbers)}).rows() == [("1" * 45,)]


def test_the_rows_are_those_of_the_row_groups_whatever_total_the_footer_states(read, tmp_path):
    def write(path):
        by_arrow(id=list("abcdef"))(path)
        # In Thrift, the total is the 64-bit field just before the list of one row group.
        content = path.read_bytes()
        path.write_bytes(content.replace(b"\x16\x0c\x19\x1c", b"\x16\x00\x19\x1c", 1))
        assert parquet.read_metadata(path).num_rows == 0

    assert read({"f.parquet": write})["id"].to_list() == list("abcdef")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (by_duckdb("SELECT TIME '24:00:00' AS closes"), "'closes' holds the time 24:00"),
        (by_duckdb("SELECT [INTERVAL 1 DAY] AS waits"), "INTERVAL inside a list"),
        (by_arrow(x=pa.array([[1]], pa.list_view(pa.int8()))), "plain list"),
        (partial(parquet.write_table, pa.table([[1], [2]], names=["a", "a"])), "'a'"),
        ("id\n1\n", "does not read as Parquet"),
        ("", "does not read as Parquet"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_files_name(read, content, cause):
    with pytest.raises(DataError, match=rf"f\.parquet.*{cause}"):
        read({"f.parquet": content})


@pytest.mark.parametrize("ids", [[5, 6, 7], [30, 20, 10], [1, 5, 3]])
def test_a_pandas_frame_and_its_file_have_the_same_named_index(scan, ids):
    frame = pd.DataFrame({"id": ids, "x": [0.5, 1.5, 2.5]}).set_index("id")
    rows = scan({"f.parquet": frame.to_parquet})
    assert fingerprint(rows) == fingerprint(frame)
    assert rows.filter(pl.col("x") > 1).collect().rows() == [(1.5, ids[1]), (2.5, ids[2])]


def test_a_pandas_index_that_its_file_has_lost_is_refused_by_name(read):
    table = pa.table(pd.DataFrame({"x": [1, 2]}, index=pd.RangeIndex(2, name="id")))
    with pytest.raises(DataError, match="index 'id'"):
        read({"f.parquet": partial(parquet.write_table, table.slice(1))})


@pytest.mark.parametrize(
    ("first", "second", "dtype"),
    [
        (pa.array([1], pa.int8()), [2**40], pl.Int64),
        ([1], [0.5], pl.Float64),
        ([2**53 + 1], [5.0], pl.Int64),
        ([None], ["a"], pl.String),
        (pa.array(["a"]).dictionary_encode(), ["b"], pl.String),
        (timestamps("ms", 1), timestamps("us", 1), pl.Datetime("us")),
        (timestamps("ns", 1000), [END_OF_TIME], pl.Datetime("us")),
        (
            timestamps("us", 1, zone="UTC"),
            timestamps("ms", 1, zone="CET"),
            pl.Datetime("us", "UTC"),
        ),
        ([[1]], [[0.5]], pl.List(pl.Float64)),
    ],
)
def test_files_that_differ_in_type_read_in_one_that_holds_every_value(read, first, second, dtype):
    rows = read({"b.parquet": by_arrow(x=first), "a.parquet": by_arrow(x=second)})
    assert rows.schema == {"x": dtype}
    assert rows["x"].to_list() == pa.array(first).to_pylist() + pa.array(second).to_pylist()


def test_files_are_joined_by_name_and_an_added_column_is_null_before(read):
    files = {
        "a.parquet": by_arrow(id=[1], day=[date(2026, 1, 5)], about=[{"b": 1}]),
        "b.parquet": by_arrow(about=[{"a": "x", "b": 2}], new=[True], id=[2], day=[END_OF_TIME]),
        "c.csv": "id\n3\n4\n",
    }
    assert read(files).rows() == [
        (1, datetime(2026, 1, 5), {"b": 1, "a": None}, None),
        (2, END_OF_TIME, {"b": 2, "a": "x"}, True),
        (3, None, None, None),
        (4, None, None, None),
    ]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"x": [2**53 + 1]}, {"x": [0.5]}),
        ({"x": [[2**53 + 1]]}, {"x": [[0.5]]}),
        ({"x": [Decimal("0.12345678901234567890")]}, {"x": [float("inf")]}),
        ({"x": timestamps("ns", 1)}, {"x": [END_OF_TIME]}),
        ({"x": timestamps("us", 1)}, {"x": timestamps("us", 1, zone="UTC")}),
        ({"x": [1]}, {"x": ["1"]}),
        ({"id": [1], "x": [1]}, {"id": [2], "X": [1]}),
    ],
)
def test_files_that_no_one_table_holds_are_refused_by_column(read, first, second):
    with pytest.raises(DataError, match=r"disagree on .*'x'"):
        read({"a.parquet": by_arrow(**first), "b.parquet": by_arrow(**second)})
