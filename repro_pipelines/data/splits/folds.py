"""Assigning a snapshot's folds, in one order that concurrent runs agree on."""

from repro_pipelines.data import snapshots
from repro_pipelines.data.sources import ResolvedSources
from repro_pipelines.data.splits import finding, imported
from repro_pipelines.data.splits.folds_table import FoldsWriter
from repro_pipelines.data.splits.lineage import require_same_split
from repro_pipelines.pipeline import Pipeline, TimeSplit
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import Folds, Snapshot
from repro_pipelines.store.sequences import History


def assign_folds(store: Store, pipeline: Pipeline, snapshot_id: str) -> str:
    """Give a snapshot's ids their folds, and return the record's id.

    Folds build on the ones before, so a run that loses the race to commit starts over.
    """
    snapshot = Snapshot.load(store, snapshot_id)
    snapshots.require_usable(store, snapshot, pipeline)
    start_from = imported.resolve(pipeline)
    is_pinned_time_split = snapshot.pinned_by and isinstance(pipeline.split, TimeSplit)
    while True:
        history = History.of_folds(store, pipeline.name, pipeline.split.lineage)
        previous_id = history.newest()
        previous = Folds.load(store, previous_id) if previous_id else None
        if previous:
            require_same_split(previous, pipeline)

        if previous and _are_reusable(store, previous, snapshot, start_from):
            folds = previous.model_copy(update={"snapshot": snapshot_id})
        elif is_pinned_time_split and (earlier := finding.in_history(store, history, snapshot)):
            # The cut-offs have rolled on since, and would leave this snapshot nothing to test on.
            return earlier.model_copy(update={"snapshot": snapshot_id}).save(store)
        else:
            folds = FoldsWriter(store, pipeline, snapshot, previous, start_from).write(snapshot_id)

        id = folds.save(store)
        if history.commit(id):
            return id


def _are_reusable(
    store: Store, folds: Folds, snapshot: Snapshot, start_from: ResolvedSources | None
) -> bool:
    """Tell whether folds are for the same rows, and have taken in this version of `start_from`."""
    if start_from:
        (version,) = start_from.versions
        if folds.imported is None or folds.imported.data_version != version.data_version:
            return False
    return finding.are_for_same_rows(store, folds, snapshot)
