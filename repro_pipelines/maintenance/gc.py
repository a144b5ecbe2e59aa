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
from repro_pipelines.store.records.base import Reference, blob, now, walk
from repro_pipelines.store.records.data import Folds, Snapshot, Table
from repro_pipelines.store.records.trust import Actor, Collection, Incident, Promotion, Removal
from repro_pipelines.store.sequences import History
from repro_pipelines.trust.ledger import Ledger
from repro_pipelines.trust.log import SHARED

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
    ledger: Ledger,
    retention: Retention,
    actor: Actor,
    *,
    has_ended: Callable[[str], bool],
    delete: bool,
) -> Garbage:
    if not delete:
        return _find(ledger, retention, has_ended)
    lease = leases.take(ledger.store, leases.COLLECTIONS, actor.run, None, _LEASE_S * 10)
    try:
        garbage = _find(ledger, retention, has_ended)
        for delete_one in _deletions(ledger, garbage, actor):
            if (left := (lease.expires - now()).total_seconds()) < _LEASE_S / 2:
                if left <= 1:
                    raise TransientError(
                        "The collection was held up for so long that runs may have started. Run it again."
                    )
                lease = leases.take(ledger.store, leases.COLLECTIONS, actor.run, None, _LEASE_S)
            delete_one()
        for ended in (
            run
            for run in leases.held(ledger.store, leases.RUNS)
            if run.expires < now() or has_ended(run.run)
        ):
            leases.release(ledger.store, leases.RUNS, ended)
        return garbage
    finally:
        leases.release(ledger.store, leases.COLLECTIONS, lease)


def _deletions(ledger: Ledger, garbage: Garbage, actor: Actor) -> Iterator[Callable[[], object]]:
    """A model is announced as removed, and stops being found, before any of its files goes."""
    for id, bundle in garbage.models.items():
        removal = Removal(model=id, **actor.says("It was older than `gc` was told to keep."))
        yield partial(ledger.append, bundle.provenance.spec.pipeline, removal)
        yield partial(ledger.store.delete, bundles.manifest_of(id))
    if any(path.startswith("tables/") for path in garbage.files):
        ids = [
            name[:64]
            for name in ledger.store.children(f"records/{Table.folder}")
            if name.endswith(".json")
        ]
        tables = zip(ids, ledger.store.each(partial(Table.load, ledger.store), ids), strict=True)
        freed = tuple(
            id
            for id, table in tables
            if any(file.path in garbage.files for file in table.references())
        )
        collection = Collection(tables=freed, **actor.says("Nothing needed their rows."))
        yield partial(ledger.append, SHARED, collection)
    yield from (partial(ledger.store.delete, path) for path in (*garbage.claims, *garbage.files))


def _find(ledger: Ledger, retention: Retention, has_ended: Callable[[str], bool]) -> Garbage:
    running = (
        lease
        for lease in leases.held(ledger.store, leases.RUNS)
        if lease.expires > now() and not has_ended(lease.run)
    )
    busy = {lease.pipeline or SHARED: lease.run for lease in running}
    everything = {
        found.id: found
        for found in ledger.store.each(
            partial(bundles.open_bundle, ledger), models.ids(ledger.store)
        )
    }
    kept = _kept(ledger, everything, retention, busy)

    roots = [
        *(reference for id in kept for reference in everything[id].references()),
        *_other_roots(ledger),
    ]
    needed = {reference.path: reference for reference in walk(ledger.store, roots)}
    # What a damaged record needs is unknown, so then nothing is freed.
    ledger.store.each(
        lambda record: record.check(ledger.store),
        (reference for reference in needed.values() if reference.kind),
    )

    # A run may be about to refer to any blob, or to publish a model, and to any rows of its own pipeline.
    folders = [f"tables/{name}" for name in ledger.store.children("tables") if name not in busy]
    files = {
        path: size
        for folder in folders
        for path, size in ledger.store.sizes(folder).items()
        if "/_data/" in path
    }
    dropped = {id: bundle for id, bundle in everything.items() if id not in kept}
    claims: dict[str, str | None] = {
        id: bundles.publication_of(bundle.provenance.spec.pipeline, bundle.provenance.training_key)
        for id, bundle in dropped.items()
    }
    if not busy:
        files |= ledger.store.sizes("blobs")
        claims |= _abandoned(ledger, everything)
    for id in claims:
        files |= ledger.store.sizes(bundles.folder_of(id))
    unneeded = {path: size for path, size in files.items() if path not in needed}
    return Garbage(dropped, list(filter(None, claims.values())), unneeded, busy)


def _abandoned(ledger: Ledger, listed: Container[str]) -> dict[str, str | None]:
    """Models with no manifest, and their claims: those that never won a key, and those whose removal was cut off."""
    if not (
        unlisted := [
            id for id in ledger.store.children("models") if len(id) == 64 and id not in listed
        ]
    ):
        return {}
    claims = bundles.claims(ledger.store)
    removed = {
        entry.model
        for name in models.pipelines(ledger.store)
        for entry in ledger.log(name).of(Removal)
    }
    return {id: claims.get(id) for id in unlisted if id in removed or id not in claims}


def _kept(
    ledger: Ledger, everything: dict[str, Bundle], retention: Retention, busy: Iterable[str]
) -> set[str]:
    if retention.older_than_days is None:
        return set(everything)
    cutoff = now() - timedelta(days=retention.older_than_days)
    kept = {
        id
        for id, b in everything.items()
        if b.provenance.finished > cutoff or b.provenance.spec.pipeline in busy
    }
    for name in models.pipelines(ledger.store):
        promoted = [entry.model for entry in ledger.log(name).of(Promotion)]
        kept.update(promoted[-1:] if retention.promoted_too else promoted)
        kept.update(newest.model for newest in [candidates.newest(ledger, name)] if newest)
    kept &= everything.keys()
    return kept | {
        ancestor.id
        for id in kept
        for ancestor in models.ancestors(ledger, everything[id].provenance.spec)
    }


def _other_roots(ledger: Ledger) -> Iterator[Reference]:
    """What the next run builds on, what is pinned, and what open recalls compare against."""
    for name in models.pipelines(ledger.store):
        yield from images.evidence(ledger.store, name)
        if snapshot := History.of_snapshots(ledger.store, name).newest():
            yield Snapshot.reference(snapshot)
        for history in History.of_every_lineage(ledger.store, name):
            if newest := history.newest():
                yield Folds.reference(newest)
    pinned = [
        pins.parse(file.read_bytes(), str(file))
        for file in (ledger.store.project / pins.FOLDER).glob("*.json")
    ]
    if git.has_git(ledger.store.project):
        pinned += git.pinned(ledger.store.project)
    for pin in (
        pin for pin in pinned if ledger.store.exists(Snapshot.reference(pin.snapshot).path)
    ):
        yield Snapshot.reference(pin.snapshot)
        if drawn := folds.of_snapshot(ledger.store, Snapshot.load(ledger.store, pin.snapshot)):
            yield from drawn.references()
    for incident in ledger.log(SHARED).of(Incident):
        yield from (blob(taint.wrong_rows) for taint in incident.taints if taint.wrong_rows)
