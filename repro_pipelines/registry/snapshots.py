"""Finding a snapshot by its fingerprint, its id, or a model that was made from it."""

from dataclasses import dataclass

from repro_pipelines.data import diff, snapshots, validation
from repro_pipelines.data.splits.finding import folds_of_snapshot
from repro_pipelines.errors import NotFoundError
from repro_pipelines.registry import models
from repro_pipelines.store import pins
from repro_pipelines.store.records.data import Folds, Snapshot
from repro_pipelines.store.sequences import History
from repro_pipelines.trust.ledger import Ledger


@dataclass(frozen=True)
class NamedSnapshot:
    """A snapshot, with the folds that its rows were given if they have any."""

    id: str
    snapshot: Snapshot
    folds: Folds | None


def resolve_snapshot(ledger: Ledger, name: str, pipeline: str | None = None) -> NamedSnapshot:
    """Return the snapshot that a model's name, or the start of a fingerprint or id, stands for."""
    store = ledger.store
    if "@" in name or any(id.startswith(name) for id in models.ids(store)):
        provenance = models.open_model(ledger, name).provenance
        id = provenance.folds.snapshot
        return NamedSnapshot(id, Snapshot.load(store, id), provenance.folds)
    id = snapshots.find(store, name, pipeline)
    snapshot = Snapshot.load(store, id)
    snapshots.require_stored(store, snapshot)
    return NamedSnapshot(id, snapshot, folds_of_snapshot(store, snapshot))


def diff_snapshots(ledger: Ledger, old_name: str, new_name: str) -> diff.Diff:
    """Return what changed between two snapshots, and which ids changed fold if both have folds."""
    old = resolve_snapshot(ledger, old_name)
    new = resolve_snapshot(ledger, new_name)
    changes = diff.diff(ledger.store, old.snapshot, new.snapshot)
    if old.folds and new.folds:
        changes.fold_moves = diff.fold_moves(ledger.store, old.folds, new.folds)
    return changes


def pin_for(ledger: Ledger, pipeline: str, name: str | None) -> pins.Pin:
    """Return the pin of one of a pipeline's snapshots, which by default is its newest."""
    store = ledger.store
    models.require_pipeline(store, pipeline)
    if name:
        id: str | None = resolve_snapshot(ledger, name, pipeline).id
    else:
        id = History.of_snapshots(store, pipeline).newest()
    snapshot = Snapshot.load(store, id) if id else None
    if id is None or snapshot is None or snapshot.pipeline != pipeline:
        raise NotFoundError(
            f"{pipeline} has no such snapshot. `repro snapshot {pipeline}` takes one."
        )
    validation.require_passed(store, snapshot)
    return pins.Pin(snapshot=id, fingerprint=snapshot.fingerprint, rows=snapshot.rows)
