from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import numpy as np
import polars as pl
import pytest
from deltalake import DeltaTable
from polars.testing import assert_frame_equal
from projects import flip_a_byte

from repro_pipelines import fingerprint
from repro_pipelines.data import spill, tables
from repro_pipelines.data.tables import writer
from repro_pipelines.errors import IntegrityError
from repro_pipelines.store.records.data import Table

NANOSECONDS = pl.Series([1_600_000_000_123_456_789, None])
EVERY_TYPE = {
    **{str(t): pl.Series([0, None], dtype=t) for t in (pl.Int8, pl.Int16, pl.Int32, pl.Int64)},
    **{
        f"u{n}": pl.Series([2**n - 1, None], dtype=getattr(pl, f"UInt{n}"))
        for n in (8, 16, 32, 64, 128)
    },
    "i128": pl.Series([-(2**127), None], dtype=pl.Int128),
    **{
        str(t): pl.Series([float("nan"), None], dtype=t)
        for t in (pl.Float16, pl.Float32, pl.Float64)
    },
    "ns": NANOSECONDS.cast(pl.Datetime("ns")),
    "ns zoned": NANOSECONDS.cast(pl.Datetime("ns", "Asia/Kolkata")),
    "us": pl.Series([datetime(2020, 1, 1, 0, 0, 0, 1), None]),
    "ms zoned": pl.Series([1, None]).cast(pl.Datetime("ms", "America/New_York")),
    "date": pl.Series([date(1, 1, 1), None]),
    "time": pl.Series([time(23, 59, 59, 999_999), None]),
    "duration": pl.Series([timedelta(days=-3), None]),
    "enum": pl.Series(["low", None], dtype=pl.Enum(["low", "high", "middle"])),
    "categorical": pl.Series(["b", None], dtype=pl.Categorical),
    "decimal": pl.Series([Decimal("1.10"), None], dtype=pl.Decimal(38, 2)),
    "binary": pl.Series([b"\xff", None]),
    "null": pl.Series([None, None]),
    "array": pl.Series([[1.5, 2.5], None], dtype=pl.Array(pl.Float32, 2)),
    "matrix": pl.Series([[[1], [200]], None], dtype=pl.Array(pl.UInt8, (2, 1))),
    "list of null": pl.Series([[None], None], dtype=pl.List(pl.Null)),
    "map": pl.Series([{"a": 1.0}, None], dtype=pl.Map(pl.String, pl.Float64)),
    "struct": pl.Series([{"at": time(1), "none": None, "deep": [{"x": 0.5}]}, None]),
    "extension": pl.Series([1, None], dtype=pl.Int32).ext.to(
        pl.Extension("acme.unit", pl.Int32, "kg")
    ),
    "nan beside null": pl.Series([[float("nan"), None], None]),
    "^odd, name;{}$": pl.Series(["é", ""]),
}


def write(store, rows, previous=None):
    id = tables.write(store, "t", [rows], rows.schema, ("id",), previous)
    return id, Table.load(store, id)


def by_delta(store, table):
    return pl.DataFrame(DeltaTable(store.url(table.path), version=table.version).scan())


@pytest.mark.parametrize("name", EVERY_TYPE)
def test_every_type_comes_back_exactly_and_any_delta_reader_opens_it(store, name):
    rows = pl.DataFrame({"id": [1, 2], name: EVERY_TYPE[name]})
    _, table = write(store, rows)
    back = tables.read(store, table)
    assert back.schema == rows.schema and back.equals(rows)
    assert fingerprint(back) == table.fingerprint
    assert by_delta(store, table).shape == (2, 2)


def test_what_the_fingerprint_cannot_tell_apart_is_stored_alike(store):
    odd_nan = np.array([0xFFF8000000000001], "u8").view("f8")[0]

    def stored(zero, nan):
        values = {"id": [1, 2], "x": [zero, nan], "deep": [[{"x": zero}], [{"x": nan}]]}
        return write(store, pl.DataFrame(values))[1].files

    assert stored(-0.0, odd_nan) == stored(0.0, float("nan"))


def test_a_version_rewrites_only_the_files_with_a_changed_or_removed_row(store):
    random = np.random.default_rng(0)
    ids = [str(UUID(bytes=random.bytes(16))) for _ in range(170_000)]
    first = pl.DataFrame({"id": ids, "x": range(len(ids))})
    second = pl.concat([first[1:], pl.DataFrame({"id": ["new"], "x": [0]})]).sample(
        fraction=1, shuffle=True, seed=0
    )
    second = second.with_columns(pl.col("x").replace(50_000, -1))

    id, old = write(store, first)
    _, new = write(store, second, id)

    assert len(old.files) == 11 and len(set(old.files) - set(new.files)) == 2
    for table, rows in ((old, first), (new, second)):
        assert_frame_equal(tables.read(store, table), rows, check_row_order=False)
        assert_frame_equal(by_delta(store, table), rows, check_row_order=False)


def test_tables_too_large_for_memory_give_the_same_versions(store, monkeypatch):
    for module, name, value in (
        (spill, "BYTES_IN_MEMORY", 1000),
        (writer, "ROW_BYTES_IN_MEMORY", 9000),
        (writer, "ROWS_PER_FILE", 50),
    ):
        monkeypatch.setattr(module, name, value)
    first = pl.DataFrame({"id": range(3000), "x": 0})
    second = pl.concat(
        [
            first.with_columns(x=(pl.col("id") % 1000 == 7).cast(pl.Int32)),
            first.with_columns(pl.col("id") + 3000),
        ]
    )
    id, old = write(store, first)
    _, new = write(store, second, id)
    assert len(set(old.files) - set(new.files)) == 3
    assert_frame_equal(tables.read(store, new), second, check_row_order=False)
    monkeypatch.undo()
    assert new.fingerprint == fingerprint(second)


def test_small_files_do_not_pile_up(store, monkeypatch):
    monkeypatch.setattr(writer, "ROWS_PER_FILE", 100)
    id = None
    for count in range(300, 345):
        id, table = write(store, pl.DataFrame({"id": range(count)}), id)
    assert len(table.files) < 20 and tables.read(store, table).height == 344


def test_the_same_rows_in_another_order_make_no_version(store):
    rows = pl.DataFrame({"id": range(10)})
    id, _ = write(store, rows)
    assert write(store, rows.reverse(), id)[0] == id


def test_the_schema_may_change_between_versions_and_change_back(store):
    plain = pl.DataFrame({"id": [1], "x": [1]})
    versions, id = [], None
    for rows in (
        plain,
        plain.with_columns(x=datetime(2020, 1, 1)),
        plain.cast({"x": pl.Int8}),
        plain,
    ):
        id, table = write(store, rows, id)
        versions.append((table, rows))
    for table, rows in versions:
        assert_frame_equal(by_delta(store, table), rows)


def test_a_damaged_file_is_never_read_and_never_inherited(store):
    rows = pl.DataFrame({"id": range(20_000)})
    id, old = write(store, rows)
    flip_a_byte(store.location / "t" / old.files[0].name)
    with pytest.raises(IntegrityError, match="was altered"):
        tables.read(store, old)
    _, new = write(store, pl.DataFrame({"id": range(20_001)}), id)
    assert tables.read(store, new).height == 20_001


def test_concurrent_writers_each_learn_their_own_version(store):
    frames = [pl.DataFrame({"id": [n]}) for n in range(6)]
    with ThreadPoolExecutor(6) as pool:
        written = list(pool.map(lambda rows: write(store, rows)[1], frames))
    assert [by_delta(store, table)["id"].to_list() for table in written] == [[n] for n in range(6)]
