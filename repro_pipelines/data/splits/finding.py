"""Finding the folds that were assigned before."""

from repro_pipelines.data import tables
from repro_pipelines.pipeline import Pipeline
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import Folds, Snapshot, Table
from repro_pipelines.store.sequences import History


def newest_folds(store: Store, pipeline: Pipeline) -> str | None:
    """Return the id of the pipeline's newest folds that are not an experiment's."""
    history = History.of_folds(store, pipeline.name, pipeline.split.lineage)
    for id in history.newest_first():
        folds = Folds.load(store, id)
        if Snapshot.load(store, folds.snapshot).pinned_by != "run":
            return id
    return None


def folds_of_snapshot(store: Store, snapshot: Snapshot) -> Folds | None:
    """Return the newest folds that a snapshot's rows had in any lineage, if they are stored."""
    for history in History.of_every_lineage(store, snapshot.pipeline):
        if folds := in_history(store, history, snapshot):
            return folds if tables.is_stored(store, Table.load(store, folds.table)) else None
    return None


def in_history(store: Store, history: History, snapshot: Snapshot) -> Folds | None:
    """Return the newest folds that a snapshot's rows had in one lineage."""
    for id in history.newest_first():
        folds = Folds.load(store, id)
        if are_for_same_rows(store, folds, snapshot):
            return folds
    return None


def are_for_same_rows(store: Store, folds: Folds, snapshot: Snapshot) -> bool:
    """Tell whether folds were assigned to the very rows that a snapshot has."""
    return Snapshot.load(store, folds.snapshot).identity == snapshot.identity
