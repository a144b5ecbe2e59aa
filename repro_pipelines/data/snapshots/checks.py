"""Checking that a snapshot still has its rows, and still fits its pipeline."""

from repro_pipelines.data import query, tables, validation
from repro_pipelines.errors import NotFoundError, SetupError, listed
from repro_pipelines.pipeline import Pipeline
from repro_pipelines.reprs import short
from repro_pipelines.store import pins
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import Snapshot, Table


def require_stored(store: Store, snapshot: Snapshot) -> None:
    """Raise if a snapshot's rows have been freed."""
    if snapshot.table and not tables.is_stored(store, Table.load(store, snapshot.table)):
        raise NotFoundError(
            f"The rows of snapshot {short(snapshot.fingerprint)} are gone: "
            "`repro gc` frees those that nothing needs."
        )


def require_usable(store: Store, snapshot: Snapshot, pipeline: Pipeline) -> None:
    """Raise unless a snapshot passed its schema, and is of the pipeline as it is declared now.

    A snapshot that a run asked for by id may be of an earlier declaration.
    """
    validation.require_passed(store, snapshot)
    if snapshot.pinned_by == "run":
        return
    if changes := _pin_or_declaration_changes(snapshot, pipeline):
        name = pipeline.name
        raise SetupError(
            f"Snapshot {short(snapshot.fingerprint)} was taken before {name} changed its "
            f"{listed(changes)}. Materialize {name}/snapshot and {name}/folds again."
        )


def _pin_or_declaration_changes(snapshot: Snapshot, pipeline: Pipeline) -> list[str]:
    """Name what has changed since a snapshot. While there is a pin file, only that counts."""
    pin = pins.read(pipeline.root, pipeline.name)
    if pin:
        return [] if pin.fingerprint == snapshot.fingerprint else ["pin file"]
    if snapshot.pinned_by:
        return ["pin file"]
    return declaration_changes(snapshot, pipeline)


def declaration_changes(snapshot: Snapshot, pipeline: Pipeline) -> list[str]:
    """Name the pipeline's fields that decide its rows and have changed since a snapshot."""
    recorded = {
        "sources": [(source.name, source.location) for source in snapshot.sources],
        "query": snapshot.query.meaning,
        "pin": "reference" if snapshot.table is None else "copy",
        "key": snapshot.key,
        "schema": snapshot.validation.schema_digest if snapshot.validation else None,
    }
    declared = {
        "sources": [(source.name, source.location) for source in pipeline.sources],
        "query": query.describe(pipeline).meaning,
        "pin": pipeline.pin,
        "key": pipeline.key_columns,
        "schema": validation.schema_digest(pipeline),
    }
    return [field for field in recorded if recorded[field] != declared[field]]
