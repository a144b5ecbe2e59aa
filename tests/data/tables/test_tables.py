import io
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from uuid import UUID

import numpy as np
import polars as pl
import pytest
from data.every_type import EVERY_TYPE
from data.warehouse import write_version
from deltalake import DeltaTable
from polars.testing import assert_frame_equal
from projects import flip_a_byte

from repro_pipelines import fingerprint
from repro_pipelines.data import spill, tables
from repro_pipelines.data.fingerprint import digest_of_set, row_digests
from repro_pipelines.data.tables import sharing, writer
from repro_pipelines.errors import IntegrityError
from repro_pipelines.store.objects import sha256
from repro_pipelines.store.records.data import DataFile, Table


def read_with_delta(store, table):
    return pl.DataFrame(DeltaTable(store.url(table.path), version=table.version).scan())


@pytest.mark.parametrize("name", EVERY_TYPE)
def test_every_type_comes_back_exactly_and_any_delta_reader_opens_it(store, name):
    rows = pl.DataFrame({"id": [1, 2], name: EVERY_TYPE[name]})
    _, table = write_version(store, rows)
    stored = tables.read(store, table)
    assert stored.schema == rows.schema
    assert stored.equals(rows)
    assert fingerprint(stored) == table.fingerprint
    assert read_with_delta(store, table).shape == (2, 2)


def test_what_the_fingerprint_cannot_tell_apart_is_stored_alike(store):
    odd_nan = np.array([0xFFF8000000000001], "u8").view("f8")[0]

    def stored(zero, nan):
        values = {"id": [1, 2], "x": [zero, nan], "deep": [[{"x": zero}], [{"x": nan}]]}
        return write_version(store, pl.DataFrame(values))[1].files

    assert stored(-0.0, odd_nan) == stored(0.0, float("nan"))


def test_a_version_rewrites_only_the_files_with_a_changed_or_removed_row(store):
    random = np.random.default_rng(0)
    ids = [str(UUID(bytes=random.bytes(16))) for _ in range(170_000)]
    first = pl.DataFrame({"id": ids, "x": range(len(ids))})
    second = (
        pl.concat([first[1:], pl.DataFrame({"id": ["new"], "x": [0]})])
        .sample(fraction=1, shuffle=True, seed=0)
        .with_columns(pl.col("x").replace(50_000, -1))
    )

    id, old = write_version(store, first)
    _, new = write_version(store, second, id)

    assert len(old.files) == 11
    assert len(set(old.files) - set(new.files)) == 2
    for table, rows in ((old, first), (new, second)):
        assert_frame_equal(tables.read(store, table), rows, check_row_order=False)
        assert_frame_equal(read_with_delta(store, table), rows, check_row_order=False)


def test_tables_too_large_for_memory_give_the_same_versions(store, monkeypatch):
    monkeypatch.setattr(spill, "BYTES_IN_MEMORY", 1000)
    monkeypatch.setattr(writer, "ROW_BYTES_IN_MEMORY", 9000)
    monkeypatch.setattr(writer, "ROWS_PER_FILE", 50)
    first = pl.DataFrame({"id": range(3000), "x": 0})
    three_changed = first.with_columns(x=(pl.col("id") % 1000 == 7).cast(pl.Int32))
    second = pl.concat([three_changed, first.with_columns(pl.col("id") + 3000)])
    id, old = write_version(store, first)
    _, new = write_version(store, second, id)
    assert len(set(old.files) - set(new.files)) == 3
    assert_frame_equal(tables.read(store, new), second, check_row_order=False)
    monkeypatch.undo()
    assert new.fingerprint == fingerprint(second)


def test_small_files_do_not_pile_up(store, monkeypatch):
    monkeypatch.setattr(writer, "ROWS_PER_FILE", 100)
    id = None
    for count in range(300, 345):
        id, table = write_version(store, pl.DataFrame({"id": range(count)}), id)
    assert len(table.files) < 20
    assert tables.read(store, table).height == 344


def test_the_same_rows_in_another_order_make_no_version(store):
    rows = pl.DataFrame({"id": range(10)})
    id, _ = write_version(store, rows)
    assert write_version(store, rows.reverse(), id)[0] == id


def test_the_schema_may_change_between_versions_and_change_back(store):
    plain = pl.DataFrame({"id": [1], "x": [1]})
    versions = []
    id = None
    for rows in (
        plain,
        plain.with_columns(x=datetime(2020, 1, 1)),
        plain.cast({"x": pl.Int8}),
        plain,
    ):
        id, table = write_version(store, rows, id)
        versions.append((table, rows))
    for table, rows in versions:
        assert_frame_equal(read_with_delta(store, table), rows)


def test_a_damaged_file_is_never_read_and_never_inherited(store):
    rows = pl.DataFrame({"id": range(20_000)})
    id, old = write_version(store, rows)
    flip_a_byte(store.location / "t" / old.files[0].name)
    with pytest.raises(IntegrityError, match="was altered"):
        tables.read(store, old)
    _, new = write_version(store, pl.DataFrame({"id": range(20_001)}), id)
    assert tables.read(store, new).height == 20_001


def test_the_digest_of_a_files_rows_is_in_the_file_and_in_no_record(store):
    rows = pl.DataFrame({"id": [1, 2], "x": [3, 4]})
    id, table = write_version(store, rows)
    digest = digest_of_set(row_digests(rows)).hex()

    (file,) = table.references()
    assert pl.read_parquet_metadata(file.read(store))[sharing.ROWS_DIGEST_KEY] == digest
    record = Table.reference(id).read(store).decode()
    assert digest not in record
    assert json.loads(record)["files"][0].keys() == {"sha256", "size", "rows"}
    assert [path for path in store.paths("") if digest.encode() in store.get(path)] == [file.path]


def test_a_file_without_the_digest_of_its_rows_is_rewritten_and_never_shared(store):
    rows = pl.DataFrame({"id": range(10), "x": range(10, 20)})
    _, table = write_version(store, rows)
    buffer = io.BytesIO()
    rows.write_parquet(buffer)  # As format 1 wrote a file, with no metadata of ours.
    content = buffer.getvalue()
    old_file = DataFile(sha256=sha256(content), size=len(content), rows=rows.height)
    store.put(table.reference_to(old_file).path, content)
    old = table.model_copy(update={"files": (old_file,)})

    more_rows = pl.concat([rows, pl.DataFrame({"id": [10], "x": [20]})])
    _, new = write_version(store, more_rows, old.save(store))

    assert old_file not in new.files
    for file in new.references():
        assert sharing.ROWS_DIGEST_KEY in pl.read_parquet_metadata(file.read(store))
    assert_frame_equal(tables.read(store, new), more_rows, check_row_order=False)
    assert_frame_equal(read_with_delta(store, new), more_rows, check_row_order=False)
    assert_frame_equal(tables.read(store, old), rows)


def test_concurrent_writers_each_learn_their_own_version(store):
    frames = [pl.DataFrame({"id": [n]}) for n in range(6)]
    with ThreadPoolExecutor(6) as pool:
        written = list(pool.map(lambda rows: write_version(store, rows)[1], frames))
    for table, rows in zip(written, frames, strict=True):
        assert_frame_equal(read_with_delta(store, table), rows)
