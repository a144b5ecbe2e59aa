"""Taking, reusing and finding a pipeline's snapshots."""

import logging
from collections.abc import Mapping

from repro_pipelines.data import query, sources, tables, validation
from repro_pipelines.errors import NotFoundError, SetupError, listed
from repro_pipelines.pipeline import Pipeline
from repro_pipelines.store import index
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import Sequence, short
from repro_pipelines.store.records.data import Snapshot, SourceVersion, Table, Upstream

log = logging.getLogger(__name__)


def history(store: Store, pipeline: str) -> Sequence:
    return Sequence.open(store, f"pipelines/{pipeline}/snapshots")


def take(store: Store, pipeline: Pipeline, upstreams: Mapping[str, Upstream] | None = None) -> str:
    """Snapshot the sources as they are now, and return the record's id."""
    versions = tuple(
        sources.version(source, pipeline.root).model_copy(update={"upstream": (upstreams or {}).get(source.name)})
        for source in pipeline.sources
    )
    previous_id = history(store, pipeline.name).newest()
    previous = Snapshot.load(store, previous_id) if previous_id else None
    if previous and _still_holds(previous, pipeline, versions):
        log.info("No source has changed: snapshot %s stands.", short(previous.fingerprint))
        snapshot = previous.model_copy(update={"sources": versions})
    else:
        snapshot = _queried(store, pipeline, versions, previous)
    id = snapshot.save(store)
    index.note_sightings(store, snapshot, id)
    # A snapshot does not depend on the one before it, so a lost race only needs the next number.
    while not history(store, pipeline.name).commit(id):
        continue
    return id


def _still_holds(snapshot: Snapshot, pipeline: Pipeline, versions: tuple[SourceVersion, ...]) -> bool:
    return (
        [(seen.state, seen.options) for seen in snapshot.sources] == [(now.state, now.options) for now in versions]
        and snapshot.query == query.describe(pipeline)
        and not _differences(snapshot, pipeline)
        and query.is_repeatable(snapshot.query)
        and validation.is_repeatable(pipeline)
    )


def _queried(
    store: Store, pipeline: Pipeline, versions: tuple[SourceVersion, ...], previous: Snapshot | None
) -> Snapshot:
    log.info("Querying %s.", listed(f"{seen.name} at version {short(seen.version)}" for seen in versions))
    rows = query.run(pipeline, versions)
    log.info("Checking, fingerprinting and storing %s rows.", f"{rows.height:,}")
    checked = validation.validate(pipeline, rows)
    path = f"tables/{pipeline.name}/snapshots"
    table_id = tables.write(store, path, rows, pipeline.key_columns, previous.table if previous else None)
    table = Table.load(store, table_id)
    return Snapshot(
        pipeline=pipeline.name,
        sources=versions,
        query=query.describe(pipeline),
        key=table.key,
        columns=table.columns,
        fingerprint=table.fingerprint,
        rows=rows.height,
        validation=checked,
        table=table_id,
    )


def pin(store: Store, pipeline: str, wanted: str) -> str:
    """An earlier snapshot, by a prefix of its fingerprint or id, as the start of an experiment."""
    found: dict[str, Snapshot] = {}
    for id in history(store, pipeline).newest_first():
        snapshot = Snapshot.load(store, id)
        if wanted and (id.startswith(wanted) or snapshot.fingerprint.startswith(wanted)):
            found.setdefault(snapshot.fingerprint, snapshot)
    if len(found) != 1:
        raise NotFoundError(
            f"Expected one snapshot of {pipeline} that starts with {wanted!r}; found {listed(map(short, found))}. "
            "`repro list` shows each model's fingerprint."
        )
    return found.popitem()[1].model_copy(update={"pinned": True}).save(store)


def require_usable(snapshot: Snapshot, pipeline: Pipeline) -> None:
    """The snapshot passed its schema and, unless it was asked for by id, is of the pipeline as it is now."""
    validation.require_passed(snapshot)
    if not snapshot.pinned and (differences := _differences(snapshot, pipeline)):
        raise SetupError(
            f"Snapshot {short(snapshot.fingerprint)} was taken before {pipeline.name} changed its "
            f"{listed(differences)}. Materialize {pipeline.name}/snapshot and {pipeline.name}/folds again."
        )


def _differences(snapshot: Snapshot, pipeline: Pipeline) -> list[str]:
    then_and_now = {
        "sources": (
            [(seen.name, seen.location) for seen in snapshot.sources],
            [(source.name, str(source.path)) for source in pipeline.sources],
        ),
        "query": (snapshot.query.text, query.describe(pipeline).text),
        "key": (snapshot.key, pipeline.key_columns),
        "schema": (
            snapshot.validation and snapshot.validation.schema_digest,
            validation.schema_digest(pipeline),
        ),
    }
    return [name for name, (then, now) in then_and_now.items() if then != now]
