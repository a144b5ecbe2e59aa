"""Taking a snapshot: by running the query, or by reusing or pinning an earlier one."""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Literal

import polars as pl

from repro_pipelines.data import query, tables, types, validation
from repro_pipelines.data.snapshots import checks, finding, reference_pins
from repro_pipelines.data.sources import KINDS, ResolvedSources
from repro_pipelines.errors import listed
from repro_pipelines.pipeline import Pipeline
from repro_pipelines.reprs import short
from repro_pipelines.store import index, layout, pins
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import Snapshot, SourceVersion, Table, Upstream
from repro_pipelines.store.sequences import History

log = logging.getLogger(__name__)

_PROGRESS_INTERVAL_S = 5


def take(store: Store, pipeline: Pipeline, upstreams: Mapping[str, Upstream] | None = None) -> str:
    """Snapshot the sources as they are now, and return the record's id.

    If a pin file names a snapshot, that one becomes the newest instead. `upstreams` has the assets
    that write sources, by the source's name.
    """
    if pin_file := pins.read(pipeline.root, pipeline.name):
        log.info("%s pins snapshot %s.", pins.path_of(pipeline.name), short(pin_file.fingerprint))
        earlier_id = finding.find(store, pin_file.snapshot, pipeline.name)
        id = pin(store, earlier_id, "commit")
    else:
        snapshot = _current_snapshot(store, pipeline, upstreams or {})
        id = snapshot.save(store)
        index.add_source_reads(store, snapshot, id)
    # A snapshot does not depend on the one before it, so a lost race only needs the next number.
    while not History.of_snapshots(store, pipeline.name).commit(id):
        continue
    return id


def pin(store: Store, id: str, by: Literal["run", "commit"]) -> str:
    """Record that a run or a pin file asked for an earlier snapshot, and return the record's id."""
    snapshot = Snapshot.load(store, id)
    checks.require_stored(store, snapshot)
    return snapshot.model_copy(update={"pinned_by": by}).save(store)


def as_declared_now(store: Store, pipeline: Pipeline, earlier: Snapshot) -> str:
    """Snapshot a pipeline at an earlier snapshot's source versions, and return the record's id.

    This is for an experiment. A source that the earlier snapshot lacks is read as it is now.
    """
    snapshot = earlier
    if checks.declaration_changes(earlier, pipeline):
        versions = {version.name: version for version in earlier.sources}
        new_sources = [source for source in pipeline.sources if source.name not in versions]
        for version in ResolvedSources.now(new_sources, pipeline.root).versions:
            versions[version.name] = version
        sources = ResolvedSources.at_versions(
            [versions[source.name] for source in pipeline.sources], pipeline.root, pipeline.sources
        )
        snapshot = _run_query(store, pipeline, sources, previous=None)
    return snapshot.model_copy(update={"pinned_by": "run"}).save(store)


def _current_snapshot(
    store: Store, pipeline: Pipeline, upstreams: Mapping[str, Upstream]
) -> Snapshot:
    """Return a snapshot of the sources now. The query runs only if its rows may have changed."""
    sources = ResolvedSources.now(pipeline.sources, pipeline.root)
    versions = tuple(
        version.model_copy(update={"upstream": upstreams.get(version.name)})
        for version in sources.versions
    )
    previous = finding.newest(store, pipeline.name)
    if previous and not sources.fetched and _is_reusable(previous, pipeline, versions):
        log.info("No source has changed: snapshot %s stands.", short(previous.fingerprint))
        return previous.model_copy(update={"sources": versions, "pinned_by": None})
    return _run_query(store, pipeline, replace(sources, versions=versions), previous)


def _is_reusable(
    snapshot: Snapshot, pipeline: Pipeline, versions: tuple[SourceVersion, ...]
) -> bool:
    """Tell whether the pipeline must give a snapshot's rows and validation at these versions."""
    recorded = [(version.data_version, version.options) for version in snapshot.sources]
    current = [(version.data_version, version.options) for version in versions]
    return (
        recorded == current
        and snapshot.query == query.describe(pipeline)
        and not checks.declaration_changes(snapshot, pipeline)
        # A user's own kind of source is code, which may have changed.
        and all(version.connector in KINDS for version in versions)
        and query.is_repeatable(snapshot.query)
        and validation.is_repeatable(pipeline)
    )


def _run_query(
    store: Store, pipeline: Pipeline, sources: ResolvedSources, previous: Snapshot | None
) -> Snapshot:
    """Run the query, and store its rows unless they are pinned by reference."""
    versions = (f"{source.name} at version {short(source.version)}" for source in sources.versions)
    log.info("Querying %s.", listed(versions))
    result = query.Result.of(pipeline.query, sources)
    query.check_columns(pipeline, result.schema)

    if pipeline.schema is None:
        schema_result = None
        frames = _with_progress(result.batches())
    else:
        # A schema may check a column as a whole, so the rows cannot stream.
        all_rows = result.collect()
        schema_result = validation.validate(pipeline, all_rows)
        frames = _with_progress([all_rows])

    if pipeline.pin == "copy":
        path = layout.snapshots_table(pipeline.name)
        previous_id = previous.table if previous else None
        table_id = tables.write(
            store, path, frames, result.schema, pipeline.key_columns, previous_id
        )
        table = Table.load(store, table_id)
        fingerprint = table.fingerprint
        row_count = table.rows
    else:
        table_id = None
        fingerprint, row_count = reference_pins.require_stable(pipeline, result, frames)

    return Snapshot(
        pipeline=pipeline.name,
        sources=sources.versions,
        query=query.describe(pipeline),
        key=pipeline.key_columns,
        columns=types.describe(result.schema),
        fingerprint=fingerprint,
        rows=row_count,
        validation=schema_result,
        table=table_id,
    )


def _with_progress(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Yield the same frames, and log the count of rows every few seconds."""
    row_count = 0
    last_logged = time.monotonic()
    for frame in frames:
        yield frame
        row_count += frame.height
        if time.monotonic() - last_logged > _PROGRESS_INTERVAL_S:
            log.info("%s rows so far.", f"{row_count:,}")
            last_logged = time.monotonic()
