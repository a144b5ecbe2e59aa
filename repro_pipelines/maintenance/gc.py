"""Freeing what no kept model, ancestor, pin or running job needs.

Records and logs are small, and stay: they say what there was. Rows, bundles and blobs are freed.
"""

from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from repro_pipelines.data.splits.finding import folds_of_snapshot
from repro_pipelines.errors import DataError, TransientError
from repro_pipelines.maintenance.pinned import pinned_snapshots
from repro_pipelines.maintenance.roots import find_roots
from repro_pipelines.registry import bundles, candidates, lineage, models, publishing, run_order
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.reprs import short_repr
from repro_pipelines.store import layout, leases
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import now
from repro_pipelines.store.records.data import Snapshot, Table
from repro_pipelines.store.records.decisions import Collection, Promotion, Removal
from repro_pipelines.store.records.entries import Actor
from repro_pipelines.store.records.references import Reference, walk
from repro_pipelines.trust.ledger import Ledger

_SEARCH_LEASE_S = 600
_DELETION_LEASE_S = 60
_ID_LENGTH = 64
_MOST_DAYS = 100_000

HasEnded = Callable[[str], bool]
"""Tells whether the Dagster run with an id is known to have ended."""


@dataclass(frozen=True)
class Retention:
    """Which models to keep. By default, that is every one."""

    older_than_days: float | None = None
    promoted_too: bool = False

    def __post_init__(self) -> None:
        if self.older_than_days is not None and not 0 <= self.older_than_days <= _MOST_DAYS:
            raise DataError(f"An age is 0 to {_MOST_DAYS:,} days; found {self.older_than_days}.")


@dataclass(frozen=True)
class GcResult:
    """What a garbage collection freed, or would free.

    Attributes:
        deleted: Whether it was freed. False for a dry run.
        models: The ids of the models that go.
        files: How many files go.
        bytes: Their size.
        busy: The pipelines that were left alone, each with a run that is at work on it.
    """

    deleted: bool
    models: list[str]
    files: int
    bytes: int
    busy: dict[str, str]

    def __repr__(self) -> str:
        return short_repr(self, "deleted", "models", "files", "bytes")


@dataclass(frozen=True)
class _Garbage:
    models: list[Bundle]
    claims: list[str]
    """On the training keys of models that go. While one stands, a run would complete its model."""
    sizes: dict[str, int]
    """Of each file that goes, by its path."""
    busy: dict[str, str]


def collect(
    ledger: Ledger, retention: Retention, actor: Actor, *, has_ended: HasEnded, delete: bool
) -> GcResult:
    """Find what nothing needs, and with `delete`, free it."""
    ledger.store.require_present()
    if delete:
        garbage = _find_and_delete(ledger, retention, actor, has_ended)
    else:
        garbage = _find_garbage(ledger, retention, has_ended)
    return GcResult(
        deleted=delete,
        models=[bundle.id for bundle in garbage.models],
        files=len(garbage.sizes),
        bytes=sum(garbage.sizes.values()),
        busy=garbage.busy,
    )


def _find_and_delete(
    ledger: Ledger, retention: Retention, actor: Actor, has_ended: HasEnded
) -> _Garbage:
    """Hold new runs off with a lease, for as long as it takes to find the garbage and free it."""
    store = ledger.store
    lease = leases.take(store, leases.COLLECTIONS, actor.run, None, _SEARCH_LEASE_S)
    try:
        garbage = _find_garbage(ledger, retention, has_ended)
        for deletion in _deletions(ledger, garbage, actor):
            lease = _renewed_if_due(store, lease)
            deletion()
        for run_lease in leases.held(store, leases.RUNS):
            if run_lease.has_expired or has_ended(run_lease.run):
                leases.release(store, leases.RUNS, run_lease)
        return garbage
    finally:
        leases.release(store, leases.COLLECTIONS, lease)


def _renewed_if_due(store: Store, lease: leases.Lease) -> leases.Lease:
    seconds_left = (lease.expires - now()).total_seconds()
    if seconds_left <= 1:
        raise TransientError(
            "The collection was held up for so long that runs may have started. Run it again."
        )
    if seconds_left < _DELETION_LEASE_S / 2:
        return leases.take(store, leases.COLLECTIONS, lease.run, None, _DELETION_LEASE_S)
    return lease


def _deletions(ledger: Ledger, garbage: _Garbage, actor: Actor) -> Iterator[Callable[[], None]]:
    """Yield each write in an order that is safe to cut off anywhere.

    A model is announced as removed, and stops being found, before any of its files goes.
    """
    store = ledger.store
    for bundle in garbage.models:
        removal = Removal(model=bundle.id, **actor.says("It was older than `gc` was told to keep."))
        yield partial(ledger.append, bundle.pipeline, removal)
        yield partial(store.delete, layout.manifest(bundle.id))
    if any(map(layout.is_data_file, garbage.sizes)):
        tables = _tables_that_have(store, garbage.sizes)
        collection = Collection(tables=tables, **actor.says("Nothing needed their rows."))
        yield partial(ledger.append, layout.SHARED_LOG, collection)
    for path in (*garbage.claims, *garbage.sizes):
        yield partial(store.delete, path)


def _tables_that_have(store: Store, paths: Container[str]) -> tuple[str, ...]:
    """Return the ids of the table versions that have any of these files."""
    names = store.children(layout.records(Table.folder))
    ids = [name.removesuffix(".json") for name in names if name.endswith(".json")]
    tables = store.each(partial(Table.load, store), ids)
    return tuple(
        id
        for id, table in zip(ids, tables, strict=True)
        if any(file.path in paths for file in table.references())
    )


def _find_garbage(ledger: Ledger, retention: Retention, has_ended: HasEnded) -> _Garbage:
    store = ledger.store
    busy = {}
    for lease in leases.held(store, leases.RUNS):
        if not lease.has_expired and not has_ended(lease.run):
            busy[lease.pipeline or layout.SHARED_LOG] = lease.run

    opened = store.each(partial(bundles.open_bundle, ledger), models.ids(store))
    every_model = {bundle.id: bundle for bundle in opened}
    kept = _kept_models(ledger, every_model, retention, busy)
    needed = _needed_paths(ledger, [every_model[id] for id in kept])
    removed = [bundle for bundle in opened if bundle.id not in kept]

    # A run may be about to refer to any rows of its own pipeline, to any blob, or to a new model.
    sizes: dict[str, int] = {}
    for name in set(store.children(layout.TABLES)) - busy.keys():
        table_files = store.sizes(layout.tables(name))
        sizes |= {path: size for path, size in table_files.items() if layout.is_data_file(path)}
    claims: dict[str, str | None] = {
        bundle.id: publishing.publication_path(bundle.provenance) for bundle in removed
    }
    if not busy:
        sizes |= store.sizes(layout.BLOBS)
        claims |= _abandoned_models(ledger, every_model)
    for model in claims:
        sizes |= store.sizes(layout.bundle(model))

    return _Garbage(
        models=removed,
        claims=[claim for claim in claims.values() if claim],
        sizes={path: size for path, size in sizes.items() if path not in needed},
        busy=busy,
    )


def _needed_paths(ledger: Ledger, kept: list[Bundle]) -> set[str]:
    """Return the path of all that the kept models, the store's other roots and the pins lead to."""
    store = ledger.store
    roots = find_roots(ledger, kept, models.pipelines(store)).all()
    needed = list(walk(store, [*roots, *_pinned(store)]))
    # What a damaged record needs is unknown, so then nothing is freed.
    records = [reference for reference in needed if reference.kind]
    store.each(lambda record: record.check(store), records)
    return {reference.path for reference in needed}


def _abandoned_models(ledger: Ledger, published: Container[str]) -> dict[str, str | None]:
    """Return the models that have files and no manifest, each with its claim if it has one.

    They never won their training key, or their removal was cut off.
    """
    store = ledger.store
    folders = [name for name in store.children(layout.MODELS) if len(name) == _ID_LENGTH]
    unpublished = [id for id in folders if id not in published]
    if not unpublished:
        return {}
    claims = publishing.claims(store)
    removed: set[str] = set()
    for name in models.pipelines(store):
        removed.update(removal.model for removal in ledger.log(name).of(Removal))
    return {id: claims.get(id) for id in unpublished if id in removed or id not in claims}


def _kept_models(
    ledger: Ledger, every_model: dict[str, Bundle], retention: Retention, busy: Container[str]
) -> set[str]:
    """Return the ids of the models that stay."""
    if retention.older_than_days is None:
        return set(every_model)
    kept = _young_models(ledger.store, every_model.values(), retention.older_than_days)
    kept.update(bundle.id for bundle in every_model.values() if bundle.pipeline in busy)
    for name in models.pipelines(ledger.store):
        pipeline_log = ledger.log(name)
        # Revoking a key must not cost the models that it promoted.
        promoted = [promotion.model for promotion in pipeline_log.of(Promotion, even_void=True)]
        kept.update(promoted[-1:] if retention.promoted_too else promoted)
        if pipeline_log.production_model:
            kept.add(pipeline_log.production_model)
        if newest := candidates.newest(ledger, name):
            kept.add(newest.model)
    kept &= every_model.keys()

    # Whether a model is recalled depends on the models that it builds on.
    pending = list(kept)
    while pending:
        made_from = lineage.of_model(ledger.store, every_model[pending.pop()].provenance)
        upstream = (every_model.keys() & made_from.upstream_models) - kept
        kept |= upstream
        pending += upstream
    return kept


def _young_models(store: Store, every_model: Iterable[Bundle], days: float) -> set[str]:
    """Return the ids of the models that were trained in the last so many days.

    A run's clock may have been wrong. So no model is older than one from an earlier run, and a
    time in the future counts as now, for that model alone.
    """
    present = now()
    cutoff = present - timedelta(days=days)
    candidate_names: dict[str, list[str]] = {}
    for name in models.pipelines(store):
        candidate_names |= candidates.names_by_model(store, name)

    young = set()
    places = {}
    young_places = []
    for bundle in every_model:
        finished = bundle.provenance.finished
        if min(finished, present) > cutoff:
            young.add(bundle.id)
        if place := run_order.place_of(bundle, candidate_names.get(bundle.id, ())):
            places[bundle.id] = place
            if cutoff < finished <= present:
                young_places.append(place)
    if first_young := min(young_places, default=None):
        young.update(id for id, place in places.items() if place > first_young)
    return young


def _pinned(store: Store) -> Iterator[Reference]:
    """Yield the rows and folds that pin files name: in the working tree, a branch or a tag."""
    for id in pinned_snapshots(store):
        yield Snapshot.reference(id)
        if pinned_folds := folds_of_snapshot(store, Snapshot.load(store, id)):
            yield from pinned_folds.references()
