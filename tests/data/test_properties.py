"""The promises about fingerprints, stored tables, folds and diffs, held against random input."""

from collections import Counter

import polars as pl
import pytest
from data.reference_fingerprint import reference_fingerprint
from data.strategies import LEAVES, WITH_NANOSECONDS, frames
from data.warehouse import temporary_warehouse, write_version
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from repro_pipelines import Split, fingerprint
from repro_pipelines.data import spill, tables
from repro_pipelines.data.diff import diff
from repro_pipelines.data.rows import ids_with_folds
from repro_pipelines.data.tables import writer

IDS = st.integers(0, 15)
VALUES = st.fixed_dictionaries(
    {"x": st.sampled_from([0, 1, None]), "y": st.sampled_from(["", "a", None])}
)


@st.composite
def histories(draw, most_versions):
    """Draw versions of a table as {id: values}. Each is a few edits away from the one before."""
    versions = [draw(st.dictionaries(IDS, VALUES, min_size=6))]
    for _ in range(draw(st.integers(1, most_versions - 1))):
        edited = versions[-1] | draw(st.dictionaries(IDS, VALUES, max_size=3))
        removed = draw(st.sets(IDS, max_size=min(3, len(edited) - 1)))
        order = draw(st.permutations(list(edited)))
        versions.append({id: edited[id] for id in order if id not in removed})
    return versions


def as_frame(version):
    rows = [{"id": id, **values} for id, values in version.items()]
    return pl.DataFrame(rows, schema={"id": pl.Int64, "x": pl.Int64, "y": pl.String})


def comparable(value):
    """Return a text that tells values apart as the fingerprint does: one NaN, and one zero."""
    match value:
        case float():
            return repr(value + 0.0)
        case list():
            return repr([comparable(item) for item in value])
        case dict():
            return repr({name: comparable(item) for name, item in value.items()})
    return repr(value)


def column_text(column):
    """Return a column's values as a text. Python's own times would lose their nanoseconds."""
    return comparable(column.to_physical().to_list())


def field_names(dtype):
    if isinstance(dtype, pl.List | pl.Array):
        return field_names(dtype.inner)
    if isinstance(dtype, pl.Struct):
        return [[field.name, field_names(field.dtype)] for field in dtype.fields]
    return []


@settings(max_examples=50)
@given(frames(LEAVES), st.data())
def test_the_fingerprint_is_the_one_that_its_definition_gives(rows, data):
    positions = data.draw(st.lists(st.integers(0, rows.height - 1), max_size=8))
    rows = rows[pl.Series(positions, dtype=pl.UInt32)]
    fields = {name: field_names(dtype) for name, dtype in rows.schema.items()}
    assert fingerprint(rows) == reference_fingerprint(rows.to_dicts(), fields)


@settings(max_examples=25)
@given(frames(WITH_NANOSECONDS), st.data())
def test_the_fingerprint_ignores_order_and_shows_a_repeated_row(rows, data):
    row_order = data.draw(st.permutations(range(rows.height)))
    column_order = data.draw(st.permutations(rows.columns))
    original = fingerprint(rows)
    assert fingerprint(rows[row_order].select(column_order)) == original
    assert fingerprint(pl.concat([rows, rows[row_order[0]]])) != original


@settings(max_examples=40)
@given(frames(WITH_NANOSECONDS), st.data())
def test_the_fingerprint_shows_every_changed_cell(rows, data):
    column = rows[data.draw(st.sampled_from(rows.columns[1:]))]
    target, origin, *_ = data.draw(st.permutations(range(rows.height)))
    positions = list(range(rows.height))
    positions[target] = origin
    overwritten = rows.with_columns(column.gather(positions))

    is_same_value = column_text(overwritten[column.name]) == column_text(column)
    assert (fingerprint(overwritten) == fingerprint(rows)) == is_same_value


@settings(max_examples=25)
@given(frames(WITH_NANOSECONDS))
def test_a_table_of_any_types_reads_back_exactly(rows):
    with temporary_warehouse() as warehouse:
        _, table = write_version(warehouse.store, rows)
        stored = tables.read(warehouse.store, table)
    assert stored.schema == rows.schema
    assert comparable(stored.to_dicts()) == comparable(rows.to_dicts())
    assert fingerprint(stored) == fingerprint(rows) == table.fingerprint


@settings(max_examples=15)
@given(histories(most_versions=5), st.sampled_from([1, 3]), st.sampled_from([0, 2**20]))
def test_every_version_reads_back_exactly_whatever_it_shares(versions, rows_per_file, memory):
    with temporary_warehouse() as warehouse, pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer, "ROWS_PER_FILE", rows_per_file)
        patch.setattr(writer, "ROW_BYTES_IN_MEMORY", memory)
        id = None
        written = []
        for rows in map(as_frame, versions):
            id, table = write_version(warehouse.store, rows, id)
            written.append((table, rows))

        for table, rows in written:
            assert_frame_equal(tables.read(warehouse.store, table), rows, check_row_order=False)
            assert table.fingerprint == fingerprint(rows)


SPLITS = [
    Split(train=0.6, val=0.2, test=0.2),
    Split(train=0.5, test=0.5, new_ids="train"),
    Split(train=0.5, test=0.5, stratify="label"),
    Split(train=0.5, test=0.5, group="user"),
    Split(k=3),
]


@settings(max_examples=10)
@given(
    st.sampled_from(SPLITS),
    st.sampled_from([24, spill.ROWS_PER_PARTITION]),
    st.lists(st.sets(st.integers(20, 45), max_size=15), min_size=2, max_size=4),
)
def test_an_id_keeps_its_fold_through_any_arrivals_and_departures(split, partition_rows, visits):
    residents = range(20)  # These never leave, so that no fold is ever empty.
    first_folds = {}
    with temporary_warehouse() as warehouse, pytest.MonkeyPatch.context() as patch:
        patch.setattr(spill, "ROWS_PER_PARTITION", partition_rows)
        for visitors in visits:
            rows = pl.DataFrame({"id": [*visitors, *residents]})
            rows = rows.with_columns(label=pl.col("id") % 2, user=pl.col("id") // 2)
            folds = warehouse.folds_of(rows, split=split)

            assigned = dict(ids_with_folds(warehouse.store, folds).iter_rows())
            assert assigned.keys() == {*visitors, *residents}
            assert Counter(assigned.values()) == folds.counts
            for id, fold in assigned.items():
                assert first_folds.setdefault(id, fold) == fold


@settings(max_examples=20)
@given(histories(most_versions=2), st.sampled_from([16, spill.ROWS_PER_PARTITION]))
def test_a_diff_agrees_with_comparing_dicts(versions, partition_rows):
    old, new = versions
    with temporary_warehouse() as warehouse, pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer, "ROWS_PER_FILE", 3)
        patch.setattr(spill, "ROWS_PER_PARTITION", partition_rows)
        old_snapshot = warehouse.snapshot_of(as_frame(old))
        new_snapshot = warehouse.snapshot_of(as_frame(new))
        changes = diff(warehouse.store, old_snapshot, new_snapshot)

    expected = {
        "added": [{"id": id, **new[id]} for id in new.keys() - old.keys()],
        "removed": [{"id": id, **old[id]} for id in old.keys() - new.keys()],
        "changed": [],
    }
    columns = Counter()
    for id in old.keys() & new.keys():
        pairs = {name: [old[id][name], new[id][name]] for name in "xy"}
        if values := {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}:
            expected["changed"].append({"key": str(id), "values": values})
            columns.update(values.keys())

    assert changes.columns == columns
    for kind, rows in expected.items():
        assert getattr(changes, kind) == len(rows)
        assert sorted(changes.samples[kind], key=repr) == sorted(rows, key=repr)
