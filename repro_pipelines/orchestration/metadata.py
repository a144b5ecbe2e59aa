"""What the UI shows of each record. Users' text goes in text and table entries, never in Markdown."""

from collections.abc import Iterable, Mapping
from typing import Any

import dagster as dg

from repro_pipelines.data import types
from repro_pipelines.data.diff import diff
from repro_pipelines.errors import ReproError
from repro_pipelines.recall.plans import Plan
from repro_pipelines.registry import bundles
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import short
from repro_pipelines.store.records.data import Column, Folds, Snapshot, Table, Validation
from repro_pipelines.store.records.model import Scoring
from repro_pipelines.store.records.trust import Comparison, Verdict

Metadata = dict[str, Any]


def table(columns: Iterable[str], rows: Iterable[Iterable[Any]]) -> dg.TableMetadataValue:
    names = list(columns)
    records = [dg.TableRecord(dict(zip(names, row, strict=True))) for row in rows]
    return dg.MetadataValue.table(records, dg.TableSchema([dg.TableColumn(name) for name in names]))


def _schema(columns: Iterable[Column]) -> dg.TableSchema:
    return dg.TableSchema(
        [dg.TableColumn(name, str(dtype)) for name, dtype in types.schema_of(columns).items()]
    )


def of_rows(snapshot: Snapshot) -> Metadata:
    return {
        "fingerprint": snapshot.fingerprint,
        "dagster/row_count": snapshot.rows,
        "dagster/column_schema": _schema(snapshot.columns),
    }


def _of_table(store: Store, id: str) -> Metadata:
    stored = Table.load(store, id)
    return {
        "table": dg.MetadataValue.path(store.url(stored.path)),
        "version": stored.version,
        "dagster/column_schema": _schema(stored.columns),
    }


def of_snapshot(store: Store, snapshot: Snapshot) -> Metadata:
    return {
        **of_rows(snapshot),
        **(_of_table(store, snapshot.table) if snapshot.table else {"pinned": "by reference"}),
        "sources": table(
            ("source", "location", "version"),
            ((s.name, s.location, short(s.version)) for s in snapshot.sources),
        ),
    }


def of_changes(store: Store, previous: Snapshot | None, snapshot: Snapshot) -> Metadata:
    """Since the snapshot before. A reference has no stored rows to compare."""
    if previous is None:
        return {"rows_added": snapshot.rows, "rows_removed": 0, "rows_changed": 0}
    if not (previous.table and snapshot.table) and previous.identity != snapshot.identity:
        return {}
    try:
        found = diff(store, previous, snapshot)
    except ReproError as error:
        return {"changes": str(error)}
    shown: Metadata = {
        "rows_added": found.added,
        "rows_removed": found.removed,
        "rows_changed": found.changed,
    }
    if found.columns:
        shown["changed_columns"] = table(("column", "rows"), found.columns.most_common())
    if found.schema:
        shown["schema_changes"] = table(
            ("column", "before", "after"), (change.values() for change in found.schema)
        )
    return shown


def of_validation(validation: Validation) -> Metadata:
    rows = (
        (failure.key, failure.column, failure.check, failure.value)
        for failure in validation.failures
    )
    shown = (
        {"failing_rows": table(("key", "column", "check", "value"), rows)}
        if validation.failures
        else {}
    )
    return {"failures": validation.failure_count, **shown}


def of_folds(store: Store, folds: Folds, snapshot: Snapshot) -> Metadata:
    return {
        "fingerprint": snapshot.fingerprint,
        "folds_fingerprint": folds.fingerprint,
        "dagster/row_count": snapshot.rows,
        **{f"{fold}_rows": count for fold, count in folds.counts.items()},
        **{f"{fold}_from": f"{start} UTC" for fold, start in folds.cutoffs.items()},
        **_of_table(store, folds.table),
    }


def of_model(store: Store, bundle: Bundle) -> Metadata:
    provenance, parent = bundle.provenance, bundle.provenance.spec.parent
    return {
        "model": bundle.id,
        "fingerprint": provenance.snapshot.fingerprint,
        **_plotted(provenance.metrics),
        "dagster/row_count": sum(
            provenance.folds.counts[fold] for fold in provenance.spec.fits[-1].train
        ),
        "fit_mode": provenance.fit_mode,
        "dagster/column_schema": _schema(provenance.snapshot.columns),
        "params": dg.MetadataValue.json(provenance.spec.params),
        "weights": provenance.weights,
        "commit": provenance.commit,
        "trained_in": dg.MetadataValue.dagster_run(provenance.run.id),
        "training_seconds": provenance.duration_s,
        **({"parent": parent.model or parent.weights} if parent else {}),
        "bundle": dg.MetadataValue.path(store.url(bundles.folder_of(bundle.id))),
    }


def _plotted(metrics: Mapping[str, float]) -> Metadata:
    # The prefix keeps a metric called "model" or "record" from replacing that entry.
    return {f"metric/{name}": value for name, value in metrics.items()}


def of_scoring(scoring: Scoring) -> Metadata:
    return {
        field: getattr(scoring, field)
        for field in ("model", "input_fingerprint", "fingerprint", "rows", "table")
    }


def of_plan(plan: Plan) -> Metadata:
    rows = (
        (
            short(entry.model),
            entry.pipeline,
            entry.promoted,
            entry.finding.answer,
            entry.finding.why,
        )
        for entry in plan.models
    )
    return {
        "plan": plan.summary,
        "models": table(("model", "pipeline", "in production", "affected", "why"), rows),
    }


def of_comparison(comparison: Comparison) -> Metadata:
    rows = (
        (name, value, comparison.production_metrics.get(name))
        for name, value in comparison.metrics.items()
    )
    return {
        "unseen_rows": comparison.rows,
        "comparison": table(("metric", "candidate", "production"), rows),
    }


def of_verdict(verdict: Verdict) -> Metadata:
    rows = (
        (row.what, row.recorded, row.replayed, "same" if row.same else "DIFFERS")
        for row in verdict.comparison
    )
    return {
        "model": verdict.model,
        "verdict": verdict.verdict,
        "match": verdict.match,
        "reason": verdict.reason,
        "comparison": table(("what", "recorded", "replayed", "result"), rows),
        "confinement": verdict.runtime.confinement if verdict.runtime else None,
        "self_verified": verdict.self_verified,
    }
