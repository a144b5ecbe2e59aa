"""Taking, reusing and finding a pipeline's snapshots."""

import logging
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Literal

import polars as pl

from repro_pipelines.data import ids, parallel, query, tables, types, validation
from repro_pipelines.data.fingerprint import Fingerprint
from repro_pipelines.data.sources import ResolvedSources
from repro_pipelines.errors import DataError, NotFoundError, SetupError, listed
from repro_pipelines.pipeline import Pipeline
from repro_pipelines.reprs import short
from repro_pipelines.store import index, layout, pins
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import Snapshot, SourceVersion, Table, Upstream
from repro_pipelines.store.sequences import History

log = logging.getLogger(__name__)


def take(store: Store, pipeline: Pipeline, upstreams: Mapping[str, Upstream] | None = None) -> str:
    """Snapshot the sources as they are now, unless a pin file names a snapshot. Returns the record's id."""
    if pin := pins.read(pipeline.root, pipeline.name):
        log.info("%s pins snapshot %s.", pins.path_of(pipeline.name), short(pin.fingerprint))
        return _commit(
            store, pipeline.name, pinned(store, find(store, pin.snapshot, pipeline.name), "commit")
        )

    reading = ResolvedSources.now(pipeline.sources, pipeline.root)
    versions = tuple(
        seen.model_copy(update={"upstream": (upstreams or {}).get(seen.name)})
        for seen in reading.versions
    )
    previous = newest(store, pipeline.name)
    if previous and not reading.fetched and _still_holds(previous, pipeline, versions):
        log.info("No source has changed: snapshot %s stands.", short(previous.fingerprint))
        snapshot = previous.model_copy(update={"sources": versions, "pinned_by": None})
    else:
        snapshot = _queried(store, pipeline, replace(reading, versions=versions), previous)
    id = snapshot.save(store)
    index.add_source_reads(store, snapshot, id)
    return _commit(store, pipeline.name, id)


def as_declared_now(store: Store, pipeline: Pipeline, earlier: Snapshot) -> str:
    """For an experiment: the pipeline's rows at the source versions of an earlier snapshot."""
    if _differences(earlier, pipeline):
        then = {seen.name: seen for seen in earlier.sources}
        added = ResolvedSources.now(
            [source for source in pipeline.sources if source.name not in then], pipeline.root
        )
        versions = then | {seen.name: seen for seen in added.versions}
        reading = ResolvedSources.at_versions(
            [versions[source.name] for source in pipeline.sources], pipeline.root
        )
        earlier = _queried(store, pipeline, reading, None)
    return earlier.model_copy(update={"pinned_by": "run"}).save(store)


def _commit(store: Store, pipeline: str, id: str) -> str:
    # A snapshot does not depend on the one before it, so a lost race only needs the next number.
    while not History.of_snapshots(store, pipeline).commit(id):
        continue
    return id


def newest(store: Store, pipeline: str) -> Snapshot | None:
    id = History.of_snapshots(store, pipeline).newest()
    return Snapshot.load(store, id) if id else None


def _still_holds(
    snapshot: Snapshot, pipeline: Pipeline, versions: tuple[SourceVersion, ...]
) -> bool:
    return (
        [(seen.data_version, seen.options) for seen in snapshot.sources]
        == [(now.data_version, now.options) for now in versions]
        and snapshot.query == query.describe(pipeline)
        and not _differences(snapshot, pipeline)
        and query.is_repeatable(snapshot.query)
        and validation.is_repeatable(pipeline)
    )


def _queried(
    store: Store, pipeline: Pipeline, reading: ResolvedSources, previous: Snapshot | None
) -> Snapshot:
    log.info(
        "Querying %s.",
        listed(f"{seen.name} at version {short(seen.version)}" for seen in reading.versions),
    )
    result, key = query.Result.of(pipeline.query, reading), pipeline.key_columns
    query.check_columns(pipeline, result.schema)
    # A schema may check a column as a whole, so it needs all rows at once. Otherwise they stream.
    whole = result.collect() if pipeline.schema is not None else None
    checked = validation.validate(pipeline, whole) if whole is not None else None
    frames, table_id = _with_progress(result.batches() if whole is None else [whole]), None
    if pipeline.pin == "copy":
        path = layout.snapshots_table(pipeline.name)
        table_id = tables.write(
            store, path, frames, result.schema, key, previous.table if previous else None
        )
        table = Table.load(store, table_id)
        fingerprint, rows = table.fingerprint, table.rows
    else:
        fingerprint, rows = _referenced(pipeline, result, frames)
    return Snapshot(
        pipeline=pipeline.name,
        sources=reading.versions,
        query=query.describe(pipeline),
        key=key,
        columns=types.describe(result.schema),
        fingerprint=fingerprint,
        rows=rows,
        validation=checked,
        table=table_id,
    )


def _with_progress(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    rows, told = 0, time.monotonic()
    for frame in frames:
        yield frame
        rows += frame.height
        if time.monotonic() - told > 5:
            log.info("%s rows so far.", f"{rows:,}")
            told = time.monotonic()


def _referenced(
    pipeline: Pipeline, result: query.Result, frames: Iterable[pl.DataFrame]
) -> tuple[str, int]:
    """With no copy to fall back on, the query must be seen to give the same rows twice."""
    unstable = 'The query\'s result is not stable, so it cannot be pinned by reference. {} Change it, or use pin="copy".'
    if not query.is_repeatable(query.describe(pipeline)):
        raise DataError(unstable.format("It reads the clock or draws at random."))
    found, check = Fingerprint(result.schema), ids.KeyCheck(pipeline.key_columns)

    def take_in(rows: pl.DataFrame) -> int:
        found.add(rows)
        check.add(rows)
        return rows.height

    rows = sum(parallel.streamed(take_in, tables.batched(frames)))
    check.require_valid(result.batches())
    log.info("Running the query again, to see that it gives the same rows.")
    again = query.Result.of(pipeline.query, result.reading, backwards=True)
    try:
        deque(query.requiring(again, found.result(), types.describe(result.schema)), maxlen=0)
    except query.RowsDifferError:
        raise DataError(
            unstable.format("It depends on the order of rows, as LIMIT and sums of floats do.")
        ) from None
    return found.result(), rows


def find(store: Store, wanted: str, pipeline: str | None = None) -> str:
    """The newest snapshot whose fingerprint or id starts so, in one pipeline or any."""
    found: dict[str, str] = {}
    for name in [pipeline] if pipeline else store.children(layout.PIPELINES):
        history = History.of_snapshots(store, name)
        taken = store.each(history.at, reversed(history.taken))
        for id, snapshot in zip(
            taken, store.each(partial(Snapshot.load, store), taken), strict=True
        ):
            if wanted and (id.startswith(wanted) or snapshot.fingerprint.startswith(wanted)):
                found.setdefault(snapshot.fingerprint, id)
    if len(found) != 1:
        raise NotFoundError(
            f"Expected one snapshot{f' of {pipeline}' if pipeline else ''} that starts with {wanted!r}; found "
            f"{listed(map(short, found))}. `repro list` shows each model's fingerprint."
        )
    return found.popitem()[1]


def require_stored(store: Store, snapshot: Snapshot) -> None:
    if snapshot.table and not tables.is_stored(store, Table.load(store, snapshot.table)):
        raise NotFoundError(
            f"The rows of snapshot {short(snapshot.fingerprint)} are gone: `repro gc` frees those that nothing needs."
        )


def pinned(store: Store, id: str, by: Literal["run", "commit"]) -> str:
    require_stored(store, snapshot := Snapshot.load(store, id))
    return snapshot.model_copy(update={"pinned_by": by}).save(store)


def require_usable(store: Store, snapshot: Snapshot, pipeline: Pipeline) -> None:
    """The snapshot passed its schema and, unless it was asked for by id, is of the pipeline as it is now."""
    validation.require_passed(store, snapshot)
    if snapshot.pinned_by == "run":
        return
    if pin := pins.read(pipeline.root, pipeline.name):
        differences = [] if pin.fingerprint == snapshot.fingerprint else ["pin file"]
    else:
        differences = ["pin file"] if snapshot.pinned_by else _differences(snapshot, pipeline)
    if differences:
        raise SetupError(
            f"Snapshot {short(snapshot.fingerprint)} was taken before {pipeline.name} changed its "
            f"{listed(differences)}. Materialize {pipeline.name}/snapshot and {pipeline.name}/folds again."
        )


def _differences(snapshot: Snapshot, pipeline: Pipeline) -> list[str]:
    then_and_now = {
        "sources": (
            [(seen.name, seen.location) for seen in snapshot.sources],
            [(source.name, source.location) for source in pipeline.sources],
        ),
        "query": (snapshot.query.text, query.describe(pipeline).text),
        "pin": (snapshot.table is None, pipeline.pin == "reference"),
        "key": (snapshot.key, pipeline.key_columns),
        "schema": (
            snapshot.validation and snapshot.validation.schema_digest,
            validation.schema_digest(pipeline),
        ),
    }
    return [name for name, (then, now) in then_and_now.items() if then != now]
