"""Taking a snapshot: by running the query, or by reusing or pinning an earlier one."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import datetime
from time import monotonic
from typing import Literal

import polars as pl

from repro_pipelines.data import query, rows, tables, types, validation
from repro_pipelines.data.snapshots import checks, finding, reference_pins, rounding
from repro_pipelines.data.sources import ResolvedSources, Screen, unscreened
from repro_pipelines.errors import DataError, listed
from repro_pipelines.pipeline import Pipeline
from repro_pipelines.reprs import short
from repro_pipelines.store import index, layout, pins
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import Snapshot, SourceVersion, Table, Upstream
from repro_pipelines.store.sequences import History

log = logging.getLogger(__name__)

_PROGRESS_INTERVAL_S = 5


def take(
    store: Store,
    pipeline: Pipeline,
    upstreams: Mapping[str, Upstream] | None = None,
    screen: Screen = unscreened,
) -> str:
    """Snapshot the sources as they are now, and return the record's id.

    If a pin file names a snapshot, that one becomes the newest instead. `upstreams` has the assets
    that write sources, by the source's name.
    """
    if pin_file := pins.read(pipeline.root, pipeline.name):
        log.info("%s pins snapshot %s.", pins.path_of(pipeline.name), short(pin_file.fingerprint))
        earlier_id = finding.find(store, pin_file.snapshot, pipeline.name)
        id = pin(store, earlier_id, "commit")
    else:
        snapshot = _current_snapshot(store, pipeline, upstreams or {}, screen)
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


def take_as_of(
    store: Store, pipeline: Pipeline, time: datetime, screen: Screen = unscreened
) -> str:
    """Snapshot the sources as they were at a time, as an experiment, and return the record's id."""
    sources = screen(ResolvedSources.as_of(pipeline.sources, pipeline.root, time), ())
    snapshot = _run_query(store, pipeline, sources, finding.newest(store, pipeline.name), time)
    snapshot = snapshot.model_copy(update={"pinned_by": "run"})
    id = snapshot.save(store)
    index.add_source_reads(store, snapshot, id)
    return id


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
    store: Store, pipeline: Pipeline, upstreams: Mapping[str, Upstream], screen: Screen
) -> Snapshot:
    """Return a snapshot of the sources now. The query runs only if its rows may have changed."""
    sources = ResolvedSources.now(pipeline.sources, pipeline.root)
    versions = tuple(
        version.model_copy(update={"upstream": upstreams.get(version.name)})
        for version in sources.versions
    )
    previous = finding.newest(store, pipeline.name)
    sources = screen(replace(sources, versions=versions), previous.sources if previous else ())
    versions = sources.versions
    if previous is None or not _has_same_inputs(previous, pipeline, versions):
        return _run_query(store, pipeline, sources, previous)

    as_read = tuple(map(_as_read, previous.sources, versions))
    unchanged = previous.model_copy(update={"sources": as_read, "pinned_by": None, "as_of": None})
    if _must_give_same_rows(previous, pipeline, sources):
        log.info("No source has changed: snapshot %s stands.", short(previous.fingerprint))
        return unchanged
    if callable(pipeline.query) and _gives_same_rows(store, previous, pipeline, sources):
        log.info(
            "No source has changed, and the query gives the same rows but for any rounding of "
            "floats: snapshot %s stands.",
            short(previous.fingerprint),
        )
        if validation.is_repeatable(pipeline):
            return unchanged
        schema_result = validation.validate(pipeline, rows.of_snapshot(store, previous))
        return unchanged.model_copy(update={"validation": schema_result})
    return _run_query(store, pipeline, sources, previous)


def _as_read(then: SourceVersion, now: SourceVersion) -> SourceVersion:
    """Return the version that reused rows are from. A compaction since may have reordered them."""
    if then.version == now.version:
        return now
    return then.model_copy(update={"upstream": now.upstream, "passes": now.passes})


def _has_same_inputs(
    snapshot: Snapshot, pipeline: Pipeline, versions: tuple[SourceVersion, ...]
) -> bool:
    """Tell whether a snapshot is of this declaration, and of the rows that the sources have now."""
    return not checks.declaration_changes(snapshot, pipeline) and all(
        now.has_rows_of(then) and (now.options, now.files) == (then.options, then.files)
        for then, now in zip(snapshot.sources, versions, strict=True)
    )


def _must_give_same_rows(snapshot: Snapshot, pipeline: Pipeline, sources: ResolvedSources) -> bool:
    """Tell whether the same inputs must give a snapshot's rows and validation again."""
    versions = zip(snapshot.sources, sources.versions, strict=True)
    has_new_versions = any(then.version != now.version for then, now in versions)
    return (
        snapshot.is_repeatable
        # A reference must be to versions whose files are not about to be vacuumed.
        and not (snapshot.table is None and has_new_versions)
        and snapshot.query == query.describe(pipeline)
        and validation.is_repeatable(pipeline)
        # A database's version says nothing of its columns' types.
        and not sources.fetched
        # A user's own kind of source is code, which may have changed.
        and not any(version.is_custom for version in sources.versions)
    )


def _gives_same_rows(
    store: Store, snapshot: Snapshot, pipeline: Pipeline, sources: ResolvedSources
) -> bool:
    """Run the query, and tell whether it gives a snapshot's rows but for the rounding of floats."""
    assert snapshot.table
    result = query.Result.of(pipeline.query, sources)
    return rounding.is_only_difference(store, Table.load(store, snapshot.table), result)


def _run_query(
    store: Store,
    pipeline: Pipeline,
    sources: ResolvedSources,
    previous: Snapshot | None,
    time: datetime | None = None,
) -> Snapshot:
    """Run the query, and store its rows unless they are pinned by reference.

    `time` is the earlier time that the sources are held at, if any.
    """
    versions = (f"{source.name} at version {short(source.version)}" for source in sources.versions)
    log.info("Querying %s.", listed(versions))
    result = query.Result.of(pipeline.query, sources, memory_gb=pipeline.query_memory_gb)
    query.check_columns(pipeline, result.schema)
    if time and result.reads_clock:
        raise DataError(
            "The query reads the clock, so it would join today's date to the rows of an earlier "
            "time. Take the date from the data, such as (SELECT max(day) FROM orders)."
        )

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
        as_of=time,
        is_repeatable=result.is_repeatable,
    )


def _with_progress(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Yield the same frames, and log the count of rows every few seconds."""
    row_count = 0
    last_logged = monotonic()
    for frame in frames:
        yield frame
        row_count += frame.height
        if monotonic() - last_logged > _PROGRESS_INTERVAL_S:
            log.info("%s rows so far.", f"{row_count:,}")
            last_logged = monotonic()
