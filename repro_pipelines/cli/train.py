"""`repro run` and `repro snapshot`."""

from dataclasses import asdict
from typing import Any

import click

from repro_pipelines.api import Project
from repro_pipelines.cli import options
from repro_pipelines.cli.output import (
    Report,
    columns,
    counts_text,
    metrics_text,
    reporting,
)
from repro_pipelines.reprs import short
from repro_pipelines.results import RunResult, SnapshotResult


@click.command()
@click.argument("name")
@options.PARAMS
@click.option(
    "--snapshot", metavar="ID", help="Train on an earlier snapshot, named by its fingerprint."
)
@click.option(
    "--as-of",
    metavar="TIME",
    help="Train on the sources as they were at this time, which is in UTC unless it has a zone.",
)
@reporting
def run(name: str, params: dict[str, Any], snapshot: str | None, as_of: str | None) -> Report:
    """Snapshot, train, replay and promote.

    A run with --set, --snapshot or --as-of is an experiment: it is recorded and replayed, and only
    a person promotes it.
    """
    result = Project().run(name, params, snapshot=snapshot, as_of=as_of, raise_on_error=False)
    return run_report(result)


def run_report(result: RunResult) -> Report:
    """Report each stage that a run got to."""
    data = {
        "pipeline": result.pipeline,
        "run": result.run_id,
        "fingerprint": result.fingerprint,
        "rows": result.rows,
        "folds": result.folds,
        "model": result.model,
        "metrics": result.metrics,
        "trained": result.trained,
        "experiment": result.experiment,
        "verdict": result.verdict,
        "match": result.match,
        "promoted": result.promoted,
        "reason": result.reason,
    }
    lines = []
    if result.snapshot:
        lines.append(("fingerprint", _rows_text(result.snapshot)))
    if result.folds:
        lines.append(("folds", counts_text(result.folds)))
    if result.model:
        lines.append(
            ("model", f"{short(result.model)}  {'trained' if result.trained else 'reused'}")
        )
        lines.append(("metrics", metrics_text(result.metrics)))
    if result.verdict:
        lines.append(("verdict", f"{result.verdict}  {result.match or ''}"))
    if result.model:
        reason = "" if result.error else result.reason
        lines.append(("promoted", f"{'yes' if result.promoted else 'no'}  {reason}"))
    return Report(data, columns(lines), result.error)


@click.command()
@click.argument("name")
@reporting
def snapshot(name: str) -> Report:
    """Snapshot a pipeline's rows, without training."""
    result = Project().snapshot(name)
    data = {
        "snapshot": result.id,
        "rows": result.rows,
        "fingerprint": result.fingerprint,
        "table": result.table,
        "version": result.version,
    }
    table = "none: pinned by reference"
    if result.table:
        table = f"{result.table}, version {result.version}"
    return Report(data, columns([("fingerprint", _rows_text(result)), ("table", table)]))


def _rows_text(snapshot: SnapshotResult) -> str:
    """Write a snapshot's fingerprint and size, and what has changed."""
    text = f"{short(snapshot.fingerprint)}  {snapshot.rows:,} rows"
    counts = asdict(snapshot.changes) if snapshot.changes else {}
    if changes := [f"{count:,} {kind}" for kind, count in counts.items() if count]:
        text += f" ({', '.join(changes)})"
    return text
