"""Finding the snapshots that were taken before."""

from functools import partial

from repro_pipelines.errors import NotFoundError, listed
from repro_pipelines.reprs import short
from repro_pipelines.store import layout
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import Snapshot
from repro_pipelines.store.sequences import History


def newest(store: Store, pipeline: str) -> Snapshot | None:
    """Return a pipeline's newest snapshot, if it has any."""
    id = History.of_snapshots(store, pipeline).newest()
    return Snapshot.load(store, id) if id else None


def find(store: Store, prefix: str, pipeline: str | None = None) -> str:
    """Return the id of the newest snapshot whose fingerprint or id starts with a prefix.

    It looks in one pipeline or in all. Every match must have the same fingerprint.
    """
    pipelines = [pipeline] if pipeline else store.children(layout.PIPELINES)
    ids_by_fingerprint: dict[str, str] = {}
    for name in pipelines:
        history = History.of_snapshots(store, name)
        ids = store.each(history.at, reversed(history.taken))
        snapshots = store.each(partial(Snapshot.load, store), ids)
        for id, snapshot in zip(ids, snapshots, strict=True):
            if prefix and (id.startswith(prefix) or snapshot.fingerprint.startswith(prefix)):
                ids_by_fingerprint.setdefault(snapshot.fingerprint, id)
    if len(ids_by_fingerprint) != 1:
        of_pipeline = f" of {pipeline}" if pipeline else ""
        raise NotFoundError(
            f"Expected one snapshot{of_pipeline} that starts with {prefix!r}; found "
            f"{listed(map(short, ids_by_fingerprint))}. "
            "`repro list` shows each model's fingerprint."
        )
    (id,) = ids_by_fingerprint.values()
    return id
