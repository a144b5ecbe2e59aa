"""An Iceberg table's rows arrive as they were written, in one order, without the deleted ones."""

import subprocess
import sys
import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest
from data.sources.lake import Lake
from data.warehouse import Warehouse
from polars.testing import assert_frame_equal
from projects import Project
from pyiceberg import types as t
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import FileFormat
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table.snapshots import Operation
from pyiceberg.transforms import IdentityTransform
from pyiceberg.typedef import Record

from repro_pipelines.data import rows as stored_rows
from repro_pipelines.errors import DataError

some_rows = Project.some_rows

A_UUID = uuid.UUID("f79c3e09-677c-4bbd-a479-3f349cb785e7")
POINT = t.StructType(
    t.NestedField(101, "a", t.IntegerType(), required=True), t.NestedField(102, "b", t.LongType())
)
PRIMITIVES = {
    "boolean": (t.BooleanType(), True, pl.Boolean),
    "int": (t.IntegerType(), -(2**31), pl.Int32),
    "long": (t.LongType(), 2**63 - 1, pl.Int64),
    "float": (t.FloatType(), 0.5, pl.Float32),
    "double": (t.DoubleType(), 0.1, pl.Float64),
    "decimal": (t.DecimalType(38, 2), Decimal("123456789012345678901234.56"), pl.Decimal(38, 2)),
    "date": (t.DateType(), date(9999, 12, 31), pl.Date),
    "time": (t.TimeType(), time(23, 59, 59, 999_999), pl.Time),
    "timestamp": (t.TimestampType(), datetime(9999, 12, 31, 1), pl.Datetime("us")),
    "zoned": (t.TimestamptzType(), datetime(2026, 1, 1, tzinfo=UTC), pl.Datetime("us", "UTC")),
    "string": (t.StringType(), "é", pl.String),
    "fixed": (t.FixedType(2), b"ab", pl.Binary),
    "binary": (t.BinaryType(), b"\x00", pl.Binary),
    "uuid": (t.UUIDType(), A_UUID.bytes, pl.String),
}
ARRIVING = {name: value for name, (_, value, _) in PRIMITIVES.items()} | {"uuid": str(A_UUID)}


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path)


def schema_of(**types):
    return Schema(*(t.NestedField(id, *it) for id, it in enumerate(types.items(), start=1)))


def append_values(lake, **columns):
    """Append Python values without pyiceberg's writer, which loses some nulls."""
    rows = pa.table(columns, schema=schema_to_pyarrow(lake.table.schema()))
    lake.commit(Operation.APPEND, lake.write_file(rows))


def test_every_primitive_type_arrives_and_reaches_a_snapshot(lake, monkeypatch):
    types = {name: kind for name, (kind, _, _) in PRIMITIVES.items()}
    lake.create(schema_of(id=t.LongType(), **types))
    append_values(lake, id=[0, 1], **{name: [it[1], None] for name, it in PRIMITIVES.items()})
    rows = lake.rows()
    assert rows.drop("id").schema == {name: dtype for name, (_, _, dtype) in PRIMITIVES.items()}
    assert rows.drop("id").to_dicts() == [ARRIVING, dict.fromkeys(PRIMITIVES)]

    monkeypatch.setenv("PYICEBERG_CATALOG__LAKE__URI", lake.catalog.properties["uri"])
    warehouse = Warehouse(lake.root)
    snapshot = warehouse.snapshot(sources=[lake.source], query=lambda points: points)
    assert_frame_equal(stored_rows.of_snapshot(warehouse.store, snapshot).sort("id"), rows)


def test_nested_values_keep_their_nulls_and_follow_renames_at_any_depth(lake):
    lake.create(
        schema_of(
            points=t.ListType(10, POINT, element_required=False),
            shapes=t.ListType(11, t.ListType(12, POINT, False), False),
            named=t.MapType(13, t.StringType(), 14, POINT, value_required=False),
            ids=t.ListType(15, t.UUIDType(), False),
            corner=POINT,
        )
    )
    point = {"a": 1, "b": 2}
    repeats = 12_000  # Enough for a second batch, which is a slice of the file's values.
    schema = schema_to_pyarrow(lake.table.schema())
    ids = pa.array([[A_UUID.bytes], [], None], pa.large_list(pa.binary(16)))
    columns = {
        "points": [[point, None], [], None],
        "shapes": [[[point], None], [[]], None],
        "named": [[("p", point), ("q", None)], [], None],
        "ids": ids.cast(schema.field("ids").type),
        "corner": [point, point, None],
    }
    rows = pa.table(columns, schema=schema).take([0, 1, 2] * repeats)
    lake.commit(Operation.APPEND, lake.write_file(rows))
    with lake.table.update_schema() as update:
        update.rename_column("shapes.element.element.a", "c")
        update.update_column("points.element.a", t.LongType())
        update.add_column(("corner", "note"), t.StringType())

    arrived = lake.rows()
    assert arrived.schema["points"] == pl.List(pl.Struct({"a": pl.Int64, "b": pl.Int64}))
    assert arrived.height == 3 * repeats
    for part in (arrived.head(3), arrived.tail(3)):
        assert part.to_dict(as_series=False) == {
            "points": [[point, None], [], None],
            "shapes": [[[{"c": 1, "b": 2}], None], [[]], None],
            "named": [{"p": point, "q": None}, {}, None],
            "ids": [[str(A_UUID)], [], None],
            "corner": [point | {"note": None}, point | {"note": None}, None],
        }


def test_older_files_take_wider_types_swapped_names_and_defaults(lake):
    narrow = {"a": t.IntegerType(), "b": t.FloatType(), "price": t.DecimalType(4, 2)}
    lake.create(schema_of(**narrow))
    append_values(lake, a=[1], b=[0.5], price=[Decimal("1.25")])
    with lake.table.update_schema() as update:
        update.update_column("a", t.LongType()).update_column("b", t.DoubleType())
        update.update_column("price", t.DecimalType(20, 2))
    for old, new in (("a", "spare"), ("b", "a"), ("spare", "b")):
        lake.table.update_schema().rename_column(old, new).commit()
    assert_frame_equal(lake.rows(), lake.rows_by_pyiceberg())
    assert lake.rows().to_dicts() == [{"b": 1, "a": 0.5, "price": Decimal("1.25")}]

    defaults = {
        "long": 7,
        "date": "2026-01-05",
        "decimal(9, 2)": "1.50",
        "timestamptz": "2026-01-05T10:00:00+00:00",
        "uuid": str(A_UUID),
    }
    fields = [
        {"id": id, "name": kind, "type": kind, "required": True, "initial-default": value}
        for id, (kind, value) in enumerate(defaults.items(), start=10)
    ]
    lake.edit_metadata(lambda metadata: metadata["schemas"][-1]["fields"].extend(fields))
    added = lake.source.rows(lake.root, lake.version()).select(*defaults).collect()
    moment = datetime(2026, 1, 5, 10, tzinfo=UTC)
    assert added.rows() == [(7, date(2026, 1, 5), Decimal("1.50"), moment, str(A_UUID))]


def test_files_from_hive_get_their_partition_and_keep_a_far_int96_timestamp(lake):
    schema = schema_of(valid_to=t.TimestamptzType(), day=t.DateType(), shop=t.UUIDType())
    by = [PartitionField(id, 998 + id, IdentityTransform(), f"p{id}") for id in (2, 3)]
    mapping = {"schema.name-mapping.default": schema.name_mapping.model_dump_json()}
    lake.create(schema, partition_spec=PartitionSpec(*by), properties=mapping)
    rows = pa.table({"valid_to": [datetime(9999, 12, 31)]})
    as_spark = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    for partition in (Record(1, A_UUID), Record(None, None)):
        lake.commit(Operation.APPEND, lake.write_file(rows, as_spark, partition=partition))
    far = datetime(9999, 12, 31, tzinfo=UTC)
    expected = [(far, date(1970, 1, 2), str(A_UUID)), (far, None, None)]
    assert lake.rows().rows() == expected

    # This moves the name to another id in the name mapping.
    earlier = lake.version()
    lake.table.update_schema().delete_column("valid_to").commit()
    lake.table.update_schema().add_column("valid_to", t.TimestamptzType()).commit()
    assert lake.rows(earlier).rows() == expected


def test_files_that_were_added_as_they_are_read_in_the_tables_types(lake):
    lake.create(schema_of(id=t.LongType(), kind=t.StringType(), at=t.TimestampType()))
    columns = {
        "id": pa.array([1], pa.int16()),
        "kind": pa.array(["a"]).dictionary_encode(),
        "at": pa.array([datetime(2026, 1, 1)], pa.timestamp("ms")),
    }
    pq.write_table(pa.table(columns), lake.root / "added.parquet")
    lake.table.add_files([str(lake.root / "added.parquet")])
    pyarrow.orc.write_table(pa.table({"id": [2], "kind": ["b"]}), lake.root / "added.orc")
    orc = lake.put_file((lake.root / "added.orc").read_bytes(), 1, file_format=FileFormat.ORC)
    lake.commit(Operation.APPEND, orc)
    assert lake.rows().rows() == [(1, "a", datetime(2026, 1, 1)), (2, "b", None)]
    only_missing = lake.source.rows(lake.root, lake.version()).select("at").collect()
    assert only_missing.rows() == [(datetime(2026, 1, 1),), (None,)]

    lake.commit(Operation.APPEND, lake.put_file(b"Obj", 1, file_format=FileFormat.AVRO))
    with pytest.raises(DataError, match="Only Parquet and ORC"):
        lake.rows()


def test_a_partitioned_table_with_awkward_names_keeps_them(lake):
    rows = pl.DataFrame({"a.b": [1, 2, 3], "^c$": ["x", "y", "x"], "1 é": [{"b": 5}] * 3})
    lake.create(rows)
    lake.table.update_spec().add_field("^c$", IdentityTransform(), "c").commit()
    lake.append(rows)
    lake.table.update_spec().remove_field("c").commit()
    lake.append(rows)
    assert sorted(lake.rows().rows(), key=str) == sorted(rows.rows() * 2, key=str)
    assert lake.rows().columns == rows.columns
    frame = lake.source.rows(lake.root, lake.version())
    assert frame.select(pl.col("a.b").sum()).collect().item() == 12


def test_rows_arrive_oldest_file_first_and_a_query_can_narrow_them(lake):
    lake.create(some_rows(), properties={"commit.manifest-merge.enabled": "true"})
    lake.table.transaction().set_properties(
        {"commit.manifest.min-count-to-merge": "3"}
    ).commit_transaction()
    for start in range(0, 12, 2):
        lake.append(some_rows([start, start + 1]))
    expected = some_rows(range(12)).lazy()
    frame = lake.source.rows(lake.root, lake.version())
    for query in (
        lambda rows: rows,
        lambda rows: rows.select("y", "id").head(5),
        lambda rows: rows.filter(pl.col("x") > 0.45).select("id").head(3),
        lambda rows: rows.head(7).filter(pl.col("id") % 2 == 1),
        lambda rows: rows.select(pl.len()),
    ):
        assert_frame_equal(query(frame).collect(), query(expected).collect())


@pytest.mark.parametrize("delete", [Lake.delete_positions, Lake.delete_by_vector])
def test_deleted_positions_are_left_out_in_every_batch_and_row_group(lake, delete):
    lake.create(some_rows(), properties={"write.parquet.row-group-limit": "40000"})
    lake.append(some_rows(range(70_000)))
    lake.append(some_rows(range(70_000, 70_003)))
    before = lake.version()
    large, small = lake.data_files()
    positions = [0, 32_767, 32_768, 39_999, 40_000, 69_999]
    delete(lake, {large: positions, small: [1]})
    delete(lake, {small: [1, 2]})

    gone = [*positions, 70_001, 70_002]
    assert_frame_equal(lake.rows(), some_rows(range(70_003)).remove(pl.col("id").is_in(gone)))
    assert_frame_equal(lake.rows(), lake.rows_by_pyiceberg().sort("id"))
    assert lake.rows(before).height == 70_003


def test_equality_deletes_are_refused_until_the_files_are_rewritten(lake):
    lake.create(some_rows())
    lake.append(some_rows(range(3)))
    lake.delete_equal([1])
    with pytest.raises(DataError, match=r"equality deletes.*rewrite_data_files"):
        lake.rows()
    lake.compact(some_rows([0, 2]))
    assert_frame_equal(lake.rows(), some_rows([0, 2]))


@pytest.mark.slow
def test_a_large_file_streams_through_bounded_memory(lake):
    noise = np.random.default_rng(0).random((8, 1_000_000))
    part = pl.DataFrame({f"c{index}": column for index, column in enumerate(noise)})
    lake.create(part)
    rows = pa.concat_tables([part.to_arrow().cast(schema_to_pyarrow(lake.table.schema()))] * 6)
    options = {"row_group_size": 100_000, "compression": "none", "use_dictionary": False}
    lake.commit(Operation.APPEND, lake.write_file(rows, options))
    script = """
import sys, time, pathlib, pyarrow
from repro_pipelines import IcebergSource
source, root = IcebergSource("points", "shop.points", catalog="lake"), pathlib.Path(sys.argv[1])
count = 0
for batch in source.rows(root, source.version(root)).collect_batches():
    count += batch.height
    time.sleep(0.01)  # A slow consumer, which the reader must not run ahead of.
print(count, pyarrow.default_memory_pool().max_memory())
"""
    output = subprocess.check_output([sys.executable, "-c", script, lake.root], text=True)
    count, peak = map(int, output.split())
    assert count == rows.num_rows
    assert peak < rows.nbytes / 3


def test_the_types_of_format_3_arrive_but_for_variant(lake):
    lake.create(schema_of(id=t.LongType()))
    kinds = ["timestamp_ns", "timestamptz_ns", "geometry", "geography", "unknown"]
    fields = [
        {"id": id, "name": kind, "type": kind, "required": False}
        for id, kind in enumerate(kinds, start=2)
    ]
    lake.edit_metadata(lambda metadata: metadata["schemas"][0]["fields"].extend(fields))
    stored = pa.schema(list(schema_to_pyarrow(lake.table.schema()))[:-1])
    rows = pa.table([[0], [1], [1], [b"\x01"], [b"\x01"]], schema=stored)
    lake.commit(Operation.APPEND, lake.write_file(rows))
    lake.edit_metadata(lambda metadata: metadata.update({"format-version": 3, "next-row-id": 1}))
    arrived = lake.rows().drop("id")
    times = [pl.Datetime("ns"), pl.Datetime("ns", "UTC")]
    assert arrived.dtypes == [*times, pl.Binary, pl.Binary, pl.Null]
    assert arrived.select(pl.all().to_physical()).rows() == [(1, 1, b"\x01", b"\x01", None)]

    with pytest.raises(Exception, match="variant"):  # pyiceberg cannot load it back either.
        lake.edit_metadata(lambda it: it["schemas"][0]["fields"][0].update(type="variant"))
    with pytest.raises(DataError, match="variant"):
        lake.rows()
