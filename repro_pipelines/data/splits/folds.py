"""Assigning a snapshot's folds, in one order that concurrent runs agree on."""

from datetime import datetime

import polars as pl

from repro_pipelines.data import rows, snapshots, types
from repro_pipelines.data.sources import ResolvedSources, Screen, unscreened
from repro_pipelines.data.splits import finding, imported, windows
from repro_pipelines.data.splits.folds_table import FoldsWriter
from repro_pipelines.data.splits.lineage import require_same_split
from repro_pipelines.data.splits.previous import require_same_key_and_groups, without_outliers
from repro_pipelines.errors import DeclarationError, listed
from repro_pipelines.pipeline import Pipeline, Split, TimeSplit
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import Folds, Snapshot
from repro_pipelines.store.sequences import History


def assign_folds(
    store: Store, pipeline: Pipeline, snapshot_id: str, screen: Screen = unscreened
) -> str:
    """Give a snapshot's ids their folds, and return the record's id.

    Folds build on the ones before, so a run that loses the race to commit starts over.
    """
    snapshot = Snapshot.load(store, snapshot_id)
    snapshots.require_usable(store, snapshot, pipeline)
    _require_split_columns(pipeline.split, types.schema_of(snapshot.columns))
    start_from = imported.resolve(pipeline, screen)
    is_pinned_time_split = snapshot.pinned_by and isinstance(pipeline.split, TimeSplit)
    while True:
        history = History.of_folds(store, pipeline.name, pipeline.split.lineage)
        previous_id = history.newest()
        previous = Folds.load(store, previous_id) if previous_id else None
        if previous:
            require_same_split(previous, pipeline)

        if previous and _are_reusable(store, previous, snapshot, start_from):
            if previous.snapshot != snapshot_id and not snapshot.pinned_by:
                # Release 0.1.0 gave folds to misdated rows too, so having folds proves nothing.
                _checked_timeline(store, pipeline.split, snapshot)
            read = start_from.versions[0] if start_from else previous.imported
            folds = previous.model_copy(update={"snapshot": snapshot_id, "imported": read})
        elif is_pinned_time_split and (earlier := finding.in_history(store, history, snapshot)):
            # The cut-offs have rolled on since, and would leave this snapshot nothing to test on.
            return earlier.model_copy(update={"snapshot": snapshot_id}).save(store)
        elif is_pinned_time_split and snapshot.as_of:
            # The windows of an earlier time neither follow those of other runs nor move them.
            _, cutoffs = _starting_point(store, pipeline, snapshot, history, None)
            writer = FoldsWriter(store, pipeline, snapshot, None, start_from, cutoffs)
            return writer.write(snapshot_id).save(store)
        else:
            previous, cutoffs = _starting_point(store, pipeline, snapshot, history, previous)
            if previous:
                require_same_key_and_groups(store, pipeline, previous, snapshot)
            writer = FoldsWriter(store, pipeline, snapshot, previous, start_from, cutoffs)
            folds = writer.write(snapshot_id)

        id = folds.save(store)
        if history.commit(id):
            return id


def _require_split_columns(split: Split | TimeSplit, schema: pl.Schema) -> None:
    if missing := [column for column in split.columns.values() if column not in schema]:
        raise DeclarationError(
            f"The split needs the column {listed(missing)}, which the query does not have."
        )


def _starting_point(
    store: Store, pipeline: Pipeline, snapshot: Snapshot, history: History, previous: Folds | None
) -> tuple[Folds | None, dict[str, datetime]]:
    """Return the folds to build on, and where each window of a time split starts."""
    split = pipeline.split
    if not isinstance(split, TimeSplit):
        return previous, {}
    timeline = _checked_timeline(store, split, snapshot)
    if timeline is None:
        time_type = types.schema_of(snapshot.columns)[split.time]
        return previous, windows.fixed_cutoffs(split, getattr(time_type, "time_zone", None))
    if previous:
        previous = without_outliers(store, pipeline, history, previous, timeline)
    previous_cutoffs = previous.cutoffs if previous else {}
    return previous, windows.rolling_cutoffs(split, timeline.newest, previous_cutoffs)


def _checked_timeline(
    store: Store, split: Split | TimeSplit, snapshot: Snapshot
) -> windows.Timeline | None:
    """Return a snapshot's timeline if the split's windows roll, and refuse misdated rows."""
    if not isinstance(split, TimeSplit) or not split.rolling_windows:
        return None
    timeline = windows.Timeline(split, rows.batches(store, snapshot, [split.time]))
    timeline.require_no_outliers()
    return timeline


def _are_reusable(
    store: Store, folds: Folds, snapshot: Snapshot, start_from: ResolvedSources | None
) -> bool:
    """Tell whether folds are for the same rows, and have taken in this version of `start_from`."""
    if start_from:
        (version,) = start_from.versions
        if folds.imported is None or folds.imported.data_version != version.data_version:
            return False
    return finding.are_for_same_rows(store, folds, snapshot)
