"""What the UI shows of each record. Users' text goes in text and tables, never in Markdown."""

from collections.abc import Iterable, Sequence
from typing import Any

import dagster as dg

from repro_pipelines.data import types
from repro_pipelines.data.diff import diff
from repro_pipelines.errors import ReproError
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.reprs import short
from repro_pipelines.store import layout
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import Column, Folds, Snapshot, Table, Validation
from repro_pipelines.store.records.decisions import Comparison, Verdict
from repro_pipelines.store.records.model import Scoring

Metadata = dict[str, Any]


def table(columns: Sequence[str], rows: Iterable[Iterable[Any]]) -> dg.TableMetadataValue:
    """Return rows of values as a table of the UI."""
    records = [dg.TableRecord(dict(zip(columns, row, strict=True))) for row in rows]
    schema = dg.TableSchema([dg.TableColumn(name) for name in columns])
    return dg.MetadataValue.table(records, schema)


def _column_schema(columns: Iterable[Column]) -> dg.TableSchema:
    schema = types.schema_of(columns)
    return dg.TableSchema([dg.TableColumn(name, str(dtype)) for name, dtype in schema.items()])


def _of_table(store: Store, table_id: str) -> Metadata:
    stored = Table.load(store, table_id)
    return {
        "table": dg.MetadataValue.path(store.url(stored.path)),
        "version": stored.version,
        "dagster/column_schema": _column_schema(stored.columns),
    }


def of_rows(snapshot: Snapshot) -> Metadata:
    """Show a snapshot's fingerprint, size and columns."""
    return {
        "fingerprint": snapshot.fingerprint,
        "dagster/row_count": snapshot.rows,
        "dagster/column_schema": _column_schema(snapshot.columns),
    }


def of_snapshot(store: Store, snapshot: Snapshot) -> Metadata:
    """Show a snapshot's rows, where they are stored, and where they came from."""
    shown = of_rows(snapshot)
    if snapshot.table:
        shown |= _of_table(store, snapshot.table)
    else:
        shown["pinned"] = "by reference"
    sources = ((source.name, source.location, short(source.version)) for source in snapshot.sources)
    shown["sources"] = table(("source", "location", "version"), sources)
    return shown


def of_changes(store: Store, previous: Snapshot | None, snapshot: Snapshot) -> Metadata:
    """Show what has changed since the snapshot before. A reference has no rows to compare."""
    if previous is None:
        return {"rows_added": snapshot.rows, "rows_removed": 0, "rows_changed": 0}
    both_are_stored = previous.table and snapshot.table
    if not both_are_stored and previous.identity != snapshot.identity:
        return {}
    try:
        changes = diff(store, previous, snapshot)
    except ReproError as error:
        return {"changes": str(error)}
    shown: Metadata = {
        "rows_added": changes.added,
        "rows_removed": changes.removed,
        "rows_changed": changes.changed,
    }
    if changes.columns:
        shown["changed_columns"] = table(("column", "rows"), changes.columns.most_common())
    if changes.schema:
        rows = (change.values() for change in changes.schema)
        shown["schema_changes"] = table(("column", "before", "after"), rows)
    return shown


def of_validation(store: Store, validation: Validation) -> Metadata:
    """Show how many values failed a schema, and the first few."""
    shown: Metadata = {"failures": validation.failure_count}
    if failures := validation.read_failures(store):
        rows = ((failure.key, failure.column, failure.check, failure.value) for failure in failures)
        shown["failing_rows"] = table(("key", "column", "check", "value"), rows)
    return shown


def of_folds(store: Store, folds: Folds, snapshot: Snapshot) -> Metadata:
    """Show each fold's size, and where a time split's windows start."""
    return {
        "fingerprint": snapshot.fingerprint,
        "folds_fingerprint": folds.fingerprint,
        "dagster/row_count": snapshot.rows,
        **{f"{fold}_rows": count for fold, count in folds.counts.items()},
        **{f"{fold}_from": f"{start} UTC" for fold, start in folds.cutoffs.items()},
        **_of_table(store, folds.table),
    }


def of_model(store: Store, bundle: Bundle) -> Metadata:
    """Show a model's metrics, and what it was made from."""
    provenance = bundle.provenance
    spec = provenance.spec
    shown: Metadata = {
        "model": bundle.id,
        "fingerprint": provenance.snapshot.fingerprint,
        # The prefix keeps a metric called "model" or "record" from replacing that entry.
        **{f"metric/{name}": value for name, value in provenance.metrics.items()},
        "dagster/row_count": sum(provenance.folds.counts[fold] for fold in spec.fits[-1].train),
        "fit_mode": provenance.fit_mode,
        "dagster/column_schema": _column_schema(provenance.snapshot.columns),
        "params": dg.MetadataValue.json(spec.params),
        "weights": provenance.weights,
        "commit": provenance.commit,
        "trained_in": dg.MetadataValue.dagster_run(provenance.run.id),
        "training_seconds": provenance.duration_s,
        "bundle": dg.MetadataValue.path(store.url(layout.bundle(bundle.id))),
    }
    if spec.parent:
        shown["parent"] = spec.parent.model or spec.parent.weights
    return shown


def of_scoring(scoring: Scoring) -> Metadata:
    """Show which model scored which rows, and where the scores went."""
    return {
        "model": scoring.model,
        "input_fingerprint": scoring.input_fingerprint,
        "fingerprint": scoring.fingerprint,
        "rows": scoring.rows,
        "table": scoring.table,
    }


def of_comparison(comparison: Comparison) -> Metadata:
    """Show a candidate's metrics beside production's."""
    rows = (
        (name, value, comparison.production_metrics.get(name))
        for name, value in comparison.metrics.items()
    )
    return {
        "unseen_rows": comparison.rows,
        "comparison": table(("metric", "candidate", "production"), rows),
    }


def of_verdict(verdict: Verdict) -> Metadata:
    """Show a verdict, and all that the replay compared."""
    rows = ((row.what, row.recorded, row.replayed, row.result) for row in verdict.comparison)
    return {
        "model": verdict.model,
        "verdict": verdict.verdict,
        "match": verdict.match,
        "reason": verdict.reason,
        "comparison": table(("what", "recorded", "replayed", "result"), rows),
        "confinement": verdict.runtime.confinement if verdict.runtime else None,
        "self_verified": verdict.self_verified,
    }
