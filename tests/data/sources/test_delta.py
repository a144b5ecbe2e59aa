import json
import shutil
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from polars.testing import assert_frame_equal
from projects import Project
from pyarrow import parquet

from repro_pipelines import DeltaSource, fingerprint
from repro_pipelines.data.sources import ResolvedSources
from repro_pipelines.data.sources.delta import files as delta_files
from repro_pipelines.errors import DataError

some_rows = Project.some_rows


@pytest.fixture(autouse=True, params=[1, 10_000], ids=["as large files", "as small files"])
def _either_reader(request, monkeypatch):
    monkeypatch.setattr(delta_files, "_FEWEST_ROWS_FOR_POLARS", request.param)


def read(table, root=None):
    return ResolvedSources.now([DeltaSource("t", table)], root or table).rows()


def assert_reads_as_deltalake_does(table, root=None):
    ours, theirs = read(table, root), pl.DataFrame(DeltaTable(table).scan())
    assert (ours.schema, fingerprint(ours)) == (theirs.schema, fingerprint(theirs))
    return ours


def edit_commit(table, number, edit):
    file = table / f"_delta_log/{number:020d}.json"
    actions = [json.loads(line) for line in file.read_text().splitlines()]
    for action in actions:
        edit(action)
    file.write_text("\n".join(map(json.dumps, actions)))


def test_files_arrive_oldest_first_before_and_after_a_checkpoint(tmp_path):
    for number in range(8):
        write_deltalake(tmp_path, pl.DataFrame({"n": [2 * number, 2 * number + 1]}), mode="append")
    assert read(tmp_path)["n"].to_list() == list(range(16))
    DeltaTable(tmp_path).create_checkpoint()
    assert read(tmp_path)["n"].to_list() == list(range(16))


def test_a_function_query_that_keeps_the_last_row_gets_the_newest(warehouse):
    for number in range(8):
        warehouse.write_source(some_rows().with_columns(x=float(number)), mode="append")
    snapshot = warehouse.snapshot(query=lambda points: points.unique("id", keep="last"))
    assert snapshot.fingerprint == fingerprint(some_rows().with_columns(x=7.0))


def test_partitions_nested_types_and_later_columns_read_as_in_deltalake(tmp_path):
    table = tmp_path / "t t%20"
    rows = pl.DataFrame(
        {
            "id": [1, 2],
            "place": ["a/b%20 c:/d?#", None],
            "at": [datetime(2020, 1, 1, 1, 2, 3, 4, tzinfo=UTC), None],
            "day": [date(2020, 1, 1), None],
            "price": [Decimal("1.50"), None],
            "bytes": [b"\xff", None],
            "a.b": ["x", None],
            "map": pl.Series([{"a": "b"}, None], dtype=pl.Map(pl.String, pl.String)),
            "deep": [[{"a": "x"}], None],
            "a": [{"b": 1}, None],
        }
    )
    write_deltalake(table, rows, partition_by=["place", "at", "day", "price"])
    wider = rows.with_columns(
        a=pl.struct(c=pl.lit("new"), b=pl.lit(2, pl.Int64)), later=pl.lit("new")
    )
    write_deltalake(table, wider, mode="append", schema_mode="merge")
    assert assert_reads_as_deltalake_does(table).height == 4

    (frame,) = ResolvedSources.now([DeltaSource("t", table)], table).frames().values()
    assert frame.select(pl.len()).collect().item() == 4
    assert frame.select("day").collect()["day"].null_count() == 2
    assert frame.select("a.b").head(3).collect().height == 3
    flat = frame.select("id", "place", "bytes", "a.b", "later").collect()
    assert flat.equals(read(table).select(flat.columns))


def test_tables_from_other_writers_read_as_in_deltalake(outside_data):
    for name in json.loads((outside_data / "delta/expected.json").read_text()):
        assert_reads_as_deltalake_does(outside_data / "delta" / name)


def test_deleted_rows_are_dropped_from_every_batch_of_a_file(outside_data, monkeypatch):
    monkeypatch.setattr(delta_files, "_ROWS_PER_BATCH", 3)
    assert read(outside_data / "delta/table-with-dv-small")["value"].to_list() == [*range(1, 9)]


@pytest.mark.parametrize("mode", ["name", "id"])
def test_mapped_columns_are_found_at_every_depth(tmp_path, mode):
    def stored(id, dtype):
        name = f"col-{id}" if mode == "name" else f"anything-{-id}"
        return pa.field(name, dtype, metadata={"PARQUET:field_id": str(id)})

    def declared(name, id, dtype):
        mapping = {"delta.columnMapping.id": id, "delta.columnMapping.physicalName": f"col-{id}"}
        return {"name": name, "type": dtype, "nullable": True, "metadata": mapping}

    inner = pa.struct([stored(3, pa.string()), stored(4, pa.int64())])
    schema = pa.schema([stored(1, pa.int64()), stored(2, pa.list_(inner))])
    parquet.write_table(pa.table([[7], [[("x", 8)]]], schema=schema), tmp_path / "a.parquet")
    parts = [declared("count", 4, "long"), declared("label", 3, "string"), declared("n", 5, "long")]
    items = {"type": "array", "elementType": {"type": "struct", "fields": parts}}
    columns = [declared("id", 1, "long"), declared("items", 2, items | {"containsNull": True})]
    metadata = {
        "id": "t",
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps({"type": "struct", "fields": columns}),
        "partitionColumns": [],
        "configuration": {"delta.columnMapping.mode": mode, "delta.columnMapping.maxColumnId": "5"},
    }
    size = (tmp_path / "a.parquet").stat().st_size
    file = {"path": "a.parquet", "size": size, "partitionValues": {}, "modificationTime": 0}
    actions = [
        {"protocol": {"minReaderVersion": 2, "minWriterVersion": 5}},
        {"metaData": metadata},
        {"add": file | {"dataChange": True}},
    ]
    (tmp_path / "_delta_log").mkdir()
    (tmp_path / f"_delta_log/{0:020d}.json").write_text("\n".join(map(json.dumps, actions)))
    assert read(tmp_path).to_dicts() == [
        {"id": 7, "items": [{"count": 8, "label": "x", "n": None}]}
    ]


def test_the_last_day_of_the_calendar_reads_as_spark_writes_it(tmp_path):
    rows = pl.DataFrame({"valid_to": [datetime(9999, 12, 31, tzinfo=UTC)]})
    write_deltalake(tmp_path, rows)
    (file,) = tmp_path.glob("*.parquet")
    parquet.write_table(
        rows.to_arrow(), file, use_deprecated_int96_timestamps=True, store_schema=False
    )
    assert_frame_equal(read(tmp_path), rows)


@pytest.mark.parametrize("largest_download", [0, 2**20])
def test_a_table_on_s3_reads_whole_or_piece_by_piece(s3, tmp_path, monkeypatch, largest_download):
    monkeypatch.setattr(delta_files, "_LARGEST_DOWNLOAD", largest_download)
    rows = some_rows().with_columns(place=pl.format("a/b %{}é", pl.col("id") % 2))
    write_deltalake("s3://bucket/a/t", rows, partition_by=["place"])
    assert assert_reads_as_deltalake_does("s3://bucket/a/t", tmp_path).height == 100


def test_a_table_that_is_restored_from_a_backup_and_loaded_again_has_changed(warehouse):
    shutil.copytree(warehouse.points, warehouse.folder / "backup")
    warehouse.write_source(some_rows(range(100, 110)), mode="append")
    before = warehouse.snapshot()
    shutil.rmtree(warehouse.points)
    shutil.copytree(warehouse.folder / "backup", warehouse.points)
    warehouse.write_source(some_rows(range(100, 120)), mode="append")
    after = warehouse.snapshot()

    (then,), (now,) = before.sources, after.sources
    assert (then.table_id, then.version, after.rows) == (now.table_id, now.version, 120)
    assert then.data_version != now.data_version
    with pytest.raises(DataError, match="restored from a backup"):
        ResolvedSources.at_versions([then], warehouse.folder).rows()


@pytest.mark.parametrize("timestamp", ["2026-01-01T00:00:00Z", None, 10**18, [1]])
def test_a_commit_may_say_anything_of_its_time(warehouse, timestamp):
    edit_commit(
        warehouse.points, 0, lambda action: action.get("commitInfo", {}).update(timestamp=timestamp)
    )
    (version,) = warehouse.snapshot().sources
    assert abs(version.changed_at - datetime.now(UTC)) < timedelta(minutes=5)


def commit_actions(table, actions):
    number = DeltaTable(table).version() + 1
    lines = "\n".join(map(json.dumps, actions))
    (table / f"_delta_log/{number:020d}.json").write_text(lines)


def test_taking_back_a_deletion_vector_restores_what_it_removed(outside_data, tmp_path):
    """Spark wrote the deletion. The RESTORE is that commit turned round, as Spark's is."""
    table = shutil.copytree(outside_data / "delta/table-with-dv-small", tmp_path / "t")
    source = DeltaSource("t", table)
    corrected = source.version(tmp_path)
    removed = source.removed_files(tmp_path, 0, corrected)
    commit_actions(table, [{"commitInfo": {}}])
    assert not source.restores(tmp_path, corrected, source.version(tmp_path), removed)

    lines = (table / f"_delta_log/{1:020d}.json").read_text().splitlines()
    actions = {kind: action for line in lines for kind, action in json.loads(line).items()}
    whole = {name: value for name, value in actions["add"].items() if name != "deletionVector"}
    commit_actions(table, [{"remove": actions["add"]}, {"add": whole}])
    assert source.restores(tmp_path, corrected, source.version(tmp_path), removed)


def test_a_restored_file_is_known_by_its_escaped_path_after_the_log_is_cleaned(tmp_path):
    table = tmp_path / "t"
    source = DeltaSource("t", table)
    for mode in ("error", "overwrite"):
        rows = pl.DataFrame({"id": [1], "place": "São Paulo/50% off"})
        write_deltalake(table, rows, mode=mode, partition_by="place")
    corrected = source.version(tmp_path)
    removed = source.removed_files(tmp_path, 0, corrected)
    assert not source.restores(tmp_path, corrected, corrected, removed)

    DeltaTable(table).restore(0)
    write_deltalake(table, rows, mode="append")
    DeltaTable(table).create_checkpoint()
    for commit in sorted(table.glob("_delta_log/*.json"))[:-1]:
        commit.unlink()
    assert source.restores(tmp_path, corrected, source.version(tmp_path), removed)
