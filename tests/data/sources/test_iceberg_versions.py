"""An Iceberg table's version changes exactly when its rows or columns do."""

import random
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from data.sources.lake import Lake, moment
from polars.testing import assert_frame_equal
from projects import Project
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.table.snapshots import Operation
from pyiceberg.types import DoubleType, StringType

from repro_pipelines.data.sources import ResolvedSources
from repro_pipelines.data.sources.history import SourceHistory
from repro_pipelines.errors import DataError

some_rows = Project.some_rows


@pytest.fixture
def lake(tmp_path):
    """A table with the ids 0 to 2."""
    lake = Lake(tmp_path)
    lake.create(some_rows())
    lake.first = lake.append(some_rows(range(3)))
    return lake


def read_again(lake, record):
    return ResolvedSources.at_versions([record], lake.root).rows()


def ids_at(lake, time):
    return lake.rows(lake.source.version_at(lake.root, time))["id"].to_list()


def test_versions_are_numbered_from_the_empty_table_and_a_new_table_is_another_source(lake):
    first = lake.record()
    assert (first.version, first.table_id) == ("1", str(lake.table.metadata.table_uuid))
    assert timedelta(0) < moment() - first.changed_at < timedelta(minutes=5)
    lake.create(some_rows())
    empty = lake.record()
    assert (empty.version, empty.source_id != first.source_id) == ("0", True)
    lake.append(some_rows(range(3)))
    assert not lake.record().has_rows_of(first)
    assert_frame_equal(read_again(lake, empty), some_rows().clear())
    with pytest.raises(DataError, match="recreated"):
        read_again(lake, first)


def test_upkeep_is_no_change_even_after_the_snapshot_that_made_the_rows_expires(lake):
    lake.append(some_rows([3]))
    before = lake.record()
    lake.compact()
    lake.append(some_rows().clear())
    lake.compact()
    lake.table.transaction().set_properties(owner="shop").commit_transaction()
    lake.table.update_schema().update_column("x", doc="In metres.").commit()
    lake.table.update_spec().add_identity("x").commit()
    after = lake.record()
    assert (after.version, after.changed_in, after.changed_at) == ("5", "2", before.changed_at)
    assert after.data_version == before.data_version

    empty_append = lake.table.snapshots()[3].snapshot_id
    lake.expire(*(it.snapshot_id for it in lake.table.snapshots()[:3]))
    assert lake.record().data_version == before.data_version
    assert_frame_equal(read_again(lake, before).sort("id"), some_rows(range(4)))

    # Once nothing shows what came before the compaction, it has to count as a change.
    lake.expire(empty_append)
    lake.delete_old_metadata()
    assert lake.record().changed_in == "5"
    with pytest.raises(DataError, match=r"no longer has snapshot \d+: it has expired"):
        read_again(lake, before)


def test_an_append_whose_summary_has_no_counts_is_a_change(lake):
    before = lake.record()
    rows = some_rows([3]).to_arrow().cast(schema_to_pyarrow(lake.table.schema()))
    lake.commit(Operation.APPEND, lake.write_file(rows))
    assert not lake.record().has_rows_of(before)


def test_a_branch_counts_once_it_is_published_and_a_rollback_gives_the_earlier_version(lake):
    first = lake.record()
    lake.table.manage_snapshots().create_branch(lake.first, "audit").commit()
    staged = lake.append(some_rows([3]), branch="audit")
    assert lake.record() == first

    lake.roll_back(staged)
    published = lake.record()
    assert (published.version, lake.rows().height) == ("2", 4)
    lake.roll_back(lake.first)
    assert lake.record() == first
    # The version that it returns to may be wrong too, so a rollback alone ends no recall.
    assert SourceHistory(lake.source, lake.root).was_rewritten(published, first) is None

    lake.append(some_rows([9]))
    assert (lake.record().version, lake.rows()["id"].to_list()) == ("3", [0, 1, 2, 9])
    assert SourceHistory(lake.source, lake.root).was_rewritten(published, lake.record()) is None
    assert SourceHistory(lake.source, lake.root).was_rewritten(first, lake.record()) is False


def test_a_schema_change_is_a_change_and_each_version_keeps_its_own_columns(lake):
    expected = some_rows(range(3))
    history = [(lake.record(), expected)]
    lake.table.update_schema().rename_column("x", "width").commit()
    history.append((lake.record(), expected := expected.rename({"x": "width"})))
    lake.table.update_schema().delete_column("y").commit()
    history.append((lake.record(), expected := expected.drop("y")))
    # With the first schema's names and types, this is still another column `y`.
    lake.table.update_schema().rename_column("width", "x").add_column("y", DoubleType()).commit()
    history.append((lake.record(), some_rows(range(3)).with_columns(y=pl.lit(None, pl.Float64))))

    assert len({record.data_version for record, _ in history}) == 4
    for record, rows in history:
        assert_frame_equal(read_again(lake, record), rows)
    lake.edit_metadata(lambda metadata: metadata["schemas"].pop(0))
    with pytest.raises(DataError, match="no longer has the schema"):
        read_again(lake, history[0][0])


def test_format_1_has_digests_for_versions_until_it_is_upgraded_and_changes(lake):
    lake.create(some_rows(), properties={"format-version": "1"})
    lake.append(some_rows([0]))
    first = lake.record()
    for id in range(1, 5):
        lake.append(some_rows([id]))
    last = lake.record()
    assert not last.is_numbered and not last.has_rows_of(first)
    assert lake.rows()["id"].to_list() == [0, 1, 2, 3, 4]
    assert_frame_equal(read_again(lake, first), some_rows([0]))
    assert SourceHistory(lake.source, lake.root).was_rewritten(first, last) is False

    lake.table.transaction().upgrade_table_version(2).commit_transaction()
    lake.compact(some_rows(range(5)))
    assert lake.record().data_version == last.data_version
    lake.append(some_rows([5]))
    assert lake.record().version == "2"


def test_only_a_commit_that_is_known_to_remove_rows_counts_as_a_rewrite(lake):
    def since(earlier):
        return SourceHistory(lake.source, lake.root).was_rewritten(earlier, lake.record())

    first = lake.record()
    lake.append(some_rows([3]))
    lake.compact()
    lake.expire()
    assert since(first) is False

    rows = some_rows([4]).to_arrow().cast(schema_to_pyarrow(lake.table.schema()))
    lake.commit(Operation.OVERWRITE, lake.write_file(rows))  # As a MERGE that only inserts.
    assert since(first) is None
    merged = lake.record()
    lake.table.update_schema().add_column("note", StringType()).commit()
    assert since(merged) is None

    lake.delete_positions({lake.data_files()[0]: [0]})
    assert since(first) is True
    lake.append(some_rows([5]))
    lake.expire()
    lake.delete_old_metadata()
    assert since(first) is None


def test_an_earlier_time_gives_the_rows_and_columns_that_a_reader_saw_then(lake):
    lake.table.transaction().set_properties(
        {"write.metadata.previous-versions-max": "2"}
    ).commit_transaction()
    times = [moment()]
    lake.overwrite(some_rows([7]))
    times.append(moment())
    lake.table.update_schema().rename_column("x", "width").commit()
    times.append(moment())
    lake.roll_back(lake.first)
    times.append(moment())
    lake.table.update_schema().rename_column("width", "x").commit()

    frames = [lake.rows(lake.source.version_at(lake.root, time)) for time in times]
    assert [(rows["id"].to_list(), rows.columns[1]) for rows in frames] == [
        ([0, 1, 2], "x"),
        ([7], "x"),
        ([7], "width"),
        ([0, 1, 2], "width"),
    ]
    assert lake.source.version_at(lake.root, moment()) == lake.version()
    # The log lists the overwrite's first half, an empty table, which no reader ever saw.
    halfway = datetime.fromtimestamp(lake.table.history()[1].timestamp_ms / 1000, UTC)
    assert ids_at(lake, halfway) == [0, 1, 2]
    with pytest.raises(DataError, match="the history that it keeps begins at 20"):
        ids_at(lake, times[0] - timedelta(days=1))


@pytest.mark.parametrize("keeps_metadata_files", [True, False])
def test_an_earlier_time_is_never_guessed_across_expired_snapshots(lake, keeps_metadata_files):
    times, snapshots = [], []
    for id in (3, 4, 5):
        snapshots.append(lake.append(some_rows([id])))
        times.append(moment())
    lake.table.update_schema().add_column("note", StringType()).commit()
    lake.expire(snapshots[0])
    if not keeps_metadata_files:
        lake.delete_old_metadata()

    with pytest.raises(DataError, match=r"cannot be read as of .* expired"):
        ids_at(lake, times[0])
    assert ids_at(lake, times[1]) == [0, 1, 2, 3, 4]
    if keeps_metadata_files:
        assert lake.rows(lake.source.version_at(lake.root, times[2])).shape == (6, 3)
    else:
        with pytest.raises(DataError, match="its schema changed"):
            ids_at(lake, times[2])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_any_series_of_commits_agrees_with_a_model_of_the_table_and_with_pyiceberg(lake, seed):
    draw = random.Random(seed)
    ids = [0, 1, 2]
    ids_by_snapshot = {lake.first: ids}
    seen = [(moment(), lake.record(), ids)]
    for step in range(1, 25):
        action = draw.choice(["append", "append", "compact", "delete", "position", "roll back"])
        if action == "compact":
            lake.compact(some_rows(pl.Series(ids, dtype=pl.Int64)))
        elif action == "roll back":
            snapshot = draw.choice(list(ids_by_snapshot))
            lake.roll_back(snapshot)
            ids = ids_by_snapshot[snapshot]
        elif action == "append" or not ids:
            lake.append(some_rows([step * 10, step * 10 + 1]))
            ids = [*ids, step * 10, step * 10 + 1]
        else:
            victim = draw.choice(ids)
            ids = [id for id in ids if id != victim]
            if action == "delete":
                lake.table.delete(f"id = {victim}")
            else:
                files = {path: pl.read_parquet(path)["id"] for path in lake.data_files()}
                positions = {path: (it == victim).arg_true() for path, it in files.items()}
                lake.delete_positions(positions)
        ids_by_snapshot[lake.head.snapshot_id] = ids
        seen.append((moment(), lake.record(), ids))
        assert_frame_equal(lake.rows(), lake.rows_by_pyiceberg(), check_row_order=False)
        if action == "compact":
            assert seen[-1][1].has_rows_of(seen[-2][1])

    _, last, last_ids = seen[-1]
    for time, record, ids in seen:
        assert sorted(read_again(lake, record)["id"]) == sorted(ids_at(lake, time)) == ids
        assert all(other == ids for _, it, other in seen if it.has_rows_of(record))
        if SourceHistory(lake.source, lake.root).was_rewritten(record, last) is False:
            assert set(ids) <= set(last_ids)
