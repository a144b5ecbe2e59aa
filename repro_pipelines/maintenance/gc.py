"""Freeing what no kept model, ancestor, pin or running job needs.

Records and logs are small, and stay: they say what there was. Rows, bundles and blobs are what is freed.
"""

from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from repro_pipelines.data.splits import folds
from repro_pipelines.errors import TransientError
from repro_pipelines.execution.code import git
from repro_pipelines.registry import bundles, candidates, models
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.store import images, leases, pins
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import Reference, blob, now, walk
from repro_pipelines.store.records.data import Folds, Snapshot, Table
from repro_pipelines.store.records.trust import Actor, Collection, Incident, Promotion, Removal
from repro_pipelines.store.sequences import History
from repro_pipelines.trust import log
from repro_pipelines.trust.keys import Keys
from repro_pipelines.trust.log import SHARED, Log

_LEASE_S = 60


@dataclass(frozen=True)
class Retention:
    older_than_days: float | None = None
    """Without this, every model is kept."""
    promoted_too: bool = False


@dataclass(frozen=True)
class Garbage:
    models: dict[str, Bundle]
    claims: list[str]
    """On the training keys of models that go. While one stands, a run would complete its model again."""
    files: dict[str, int]
    """Sizes by path."""
    busy: dict[str, str]
    """The pipelines that were left alone, each with a run that is at work on it."""


def collect(
    store: Store, keys: Keys, retention: Retention, actor: Actor, *, has_ended: Callable[[str], bool], delete: bool
) -> Garbage:
    if not delete:
        return _find(store, keys, retention, has_ended)
    lease = leases.take(store, leases.COLLECTIONS, actor.run, None, _LEASE_S * 10)
    try:
        garbage = _find(store, keys, retention, has_ended)
        for delete_one in _deletions(store, keys, garbage, actor):
            if (left := (lease.expires - now()).total_seconds()) < _LEASE_S / 2:
                if left <= 1:
                    raise TransientError(
                        "The collection was held up for so long that runs may have started. Run it again."
                    )
                lease = leases.take(store, leases.COLLECTIONS, actor.run, None, _LEASE_S)
            delete_one()
        for ended in (run for run in leases.held(store, leases.RUNS) if run.expires < now() or has_ended(run.run)):
            leases.release(store, leases.RUNS, ended)
        return garbage
    finally:
        leases.release(store, leases.COLLECTIONS, lease)


def _deletions(store: Store, keys: Keys, garbage: Garbage, actor: Actor) -> Iterator[Callable[[], object]]:
    """A model is announced as removed, and stops being found, before any of its files goes."""
    for id, bundle in garbage.models.items():
        removal = Removal(model=id, **actor.says("It was older than `gc` was told to keep."))
        yield partial(log.record, store, keys, bundle.provenance.spec.pipeline, removal)
        yield partial(store.delete, bundles.manifest_of(id))
    if any(path.startswith("tables/") for path in garbage.files):
        ids = [name[:64] for name in store.children(f"records/{Table.folder}") if name.endswith(".json")]
        tables = zip(ids, store.each(partial(Table.load, store), ids), strict=True)
        freed = tuple(id for id, table in tables if any(file.path in garbage.files for file in table.references()))
        collection = Collection(tables=freed, **actor.says("Nothing needed their rows."))
        yield partial(log.record, store, keys, SHARED, collection)
    yield from (partial(store.delete, path) for path in (*garbage.claims, *garbage.files))


def _find(store: Store, keys: Keys, retention: Retention, has_ended: Callable[[str], bool]) -> Garbage:
    running = (lease for lease in leases.held(store, leases.RUNS) if lease.expires > now() and not has_ended(lease.run))
    busy = {lease.pipeline or SHARED: lease.run for lease in running}
    everything = {found.id: found for found in store.each(partial(bundles.open_bundle, store, keys), models.ids(store))}
    kept = _kept(store, keys, everything, retention, busy)

    roots = [*(reference for id in kept for reference in everything[id].references()), *_other_roots(store, keys)]
    needed = {reference.path: reference for reference in walk(store, roots)}
    # What a damaged record needs is unknown, so then nothing is freed.
    store.each(lambda record: record.check(store), (reference for reference in needed.values() if reference.kind))

    # A run may be about to refer to any blob, or to publish a model, and to any rows of its own pipeline.
    folders = [f"tables/{name}" for name in store.children("tables") if name not in busy]
    files = {path: size for folder in folders for path, size in store.sizes(folder).items() if "/_data/" in path}
    dropped = {id: bundle for id, bundle in everything.items() if id not in kept}
    claims: dict[str, str | None] = {
        id: bundles.publication_of(bundle.provenance.spec.pipeline, bundle.provenance.training_key)
        for id, bundle in dropped.items()
    }
    if not busy:
        files |= store.sizes("blobs")
        claims |= _abandoned(store, keys, everything)
    for id in claims:
        files |= store.sizes(bundles.folder_of(id))
    unneeded = {path: size for path, size in files.items() if path not in needed}
    return Garbage(dropped, list(filter(None, claims.values())), unneeded, busy)


def _abandoned(store: Store, keys: Keys, listed: Container[str]) -> dict[str, str | None]:
    """Models with no manifest, and their claims: those that never won a key, and those whose removal was cut off."""
    if not (unlisted := [id for id in store.children("models") if len(id) == 64 and id not in listed]):
        return {}
    claims = bundles.claims(store)
    removed = {entry.model for name in models.pipelines(store) for entry in Log.read(store, keys, name).of(Removal)}
    return {id: claims.get(id) for id in unlisted if id in removed or id not in claims}


def _kept(
    store: Store, keys: Keys, everything: dict[str, Bundle], retention: Retention, busy: Iterable[str]
) -> set[str]:
    if retention.older_than_days is None:
        return set(everything)
    cutoff = now() - timedelta(days=retention.older_than_days)
    kept = {id for id, b in everything.items() if b.provenance.finished > cutoff or b.provenance.spec.pipeline in busy}
    for name in models.pipelines(store):
        promoted = [entry.model for entry in Log.read(store, keys, name).of(Promotion)]
        kept.update(promoted[-1:] if retention.promoted_too else promoted)
        kept.update(newest.model for newest in [candidates.newest(store, keys, name)] if newest)
    kept &= everything.keys()
    return kept | {
        ancestor.id for id in kept for ancestor in models.ancestors(store, keys, everything[id].provenance.spec)
    }


def _other_roots(store: Store, keys: Keys) -> Iterator[Reference]:
    """What the next run builds on, what is pinned, and what open recalls compare against."""
    for name in models.pipelines(store):
        yield from images.evidence(store, name)
        if snapshot := History.of_snapshots(store, name).newest():
            yield Snapshot.reference(snapshot)
        for history in History.of_every_lineage(store, name):
            if newest := history.newest():
                yield Folds.reference(newest)
    pinned = [pins.parse(file.read_bytes(), str(file)) for file in (store.project / pins.FOLDER).glob("*.json")]
    if git.has_git(store.project):
        pinned += git.pinned(store.project)
    for pin in (pin for pin in pinned if store.exists(Snapshot.reference(pin.snapshot).path)):
        yield Snapshot.reference(pin.snapshot)
        if drawn := folds.of_snapshot(store, Snapshot.load(store, pin.snapshot)):
            yield from drawn.references()
    for incident in Log.read(store, keys, SHARED).of(Incident):
        yield from (blob(taint.wrong_rows) for taint in incident.taints if taint.wrong_rows)
