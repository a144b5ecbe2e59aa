"""`repro list` and `repro show`. Neither imports Dagster."""

from pathlib import Path
from typing import Any

import click

from repro_pipelines.api import Project
from repro_pipelines.cli.output import (
    Report,
    columns,
    counts_text,
    metrics_text,
    reporting,
    wants_json,
)
from repro_pipelines.errors import IntegrityError
from repro_pipelines.maintenance import copies
from repro_pipelines.registry.status import ModelStatus
from repro_pipelines.reprs import short
from repro_pipelines.store import layout
from repro_pipelines.store.records.metrics import other_fits_metrics, shipped_metrics
from repro_pipelines.store.records.model import Provenance, Scoring

_NEWEST = 50
_HEADER = ("model", "pipeline", "trained (UTC)", "fingerprint", "verdict", "state", "metrics")


@click.command("list")
@click.argument("name", required=False)
@click.option(
    "--all",
    "everything",
    is_flag=True,
    help=f"As --json does: also those before the newest {_NEWEST}.",
)
@reporting
def list_models(name: str | None, everything: bool) -> Report:
    """List the models of one pipeline or all, newest first."""
    listing = Project().listing(name, newest=None if everything or wants_json() else _NEWEST)
    text = "No models yet. `repro run NAME` trains one."
    if listing.models:
        text = columns([_HEADER, *map(_list_line, listing.models)])
    if listing.left_out:
        text += f"\n... and {listing.left_out:,} older. Add --all to list them."
    error = IntegrityError("\n".join(listing.problems)) if listing.problems else None
    return Report({"models": [_summary(status) for status in listing.models]}, text, error)


def _list_line(status: ModelStatus) -> tuple[str, ...]:
    provenance = status.bundle.provenance
    return (
        short(status.model),
        provenance.spec.pipeline,
        f"{provenance.finished:%Y-%m-%d %H:%M}",
        short(provenance.snapshot.fingerprint),
        status.verdict.verdict if status.verdict else "none",
        status.state,
        metrics_text(provenance.metrics),
    )


def _summary(status: ModelStatus) -> dict[str, Any]:
    provenance = status.bundle.provenance
    return {
        "model": provenance.model,
        "pipeline": provenance.spec.pipeline,
        "trained": provenance.finished.isoformat(),
        "fingerprint": provenance.snapshot.fingerprint,
        "rows": provenance.snapshot.rows,
        "weights": provenance.weights,
        "metrics": provenance.metrics,
        "verdict": status.verdict.verdict if status.verdict else None,
        "promoted": status.promoted,
        "experiment": status.experiment,
        "recalled": status.recalled,
        "refused": status.refused,
        "refusal": status.refusal.reason if status.refusal else None,
    }


@click.command()
@click.argument("model")
@reporting
def show(model: str) -> Report:
    """Show what a model was made from, and what was decided about it.

    MODEL may also be a table of scores, or a bundle's folder, which needs no store.
    """
    if copies.is_copy(Path(model)):
        return _copy_report(model, copies.read_provenance(Path(model)))
    project = Project()
    is_table = "://" in model or (model != "" and Path(model).exists())
    scoring = project.scoring_of(model) if is_table else None
    status = project.show(scoring.model if scoring else model)
    return _status_report(status, project.store.url(layout.bundle(status.model)), scoring)


def _copy_report(folder: str, provenance: Provenance) -> Report:
    data = {
        "model": provenance.model,
        "weights": provenance.weights,
        "metrics": provenance.metrics,
        "bundle": folder,
        "provenance": provenance.as_json(),
    }
    heading = ("model", f"{provenance.model}  (a copy: nothing was verified)")
    return Report(data, columns([heading, *_provenance_lines(provenance)]))


def _status_report(status: ModelStatus, location: str, scoring: Scoring | None) -> Report:
    provenance = status.bundle.provenance
    data = _summary(status) | {
        "bundle": location,
        "replay": status.verdict.as_json() if status.verdict else None,
        "provenance": provenance.as_json(),
        "scoring": scoring.as_json() if scoring else None,
    }
    lines: list[tuple[str, object]] = []
    if scoring:
        scored_rows = f"{scoring.rows:,} rows with fingerprint {short(scoring.input_fingerprint)}"
        lines.append(("scores", f"{scored_rows}, on {scoring.at:%Y-%m-%d}"))
    lines.append(("model", f"{status.model}  {status.state}"))
    lines.append(("verdict", _verdict_text(status)))
    if status.refusal:
        lines.append(("refused", status.refusal.reason))
    lines += _provenance_lines(provenance)
    lines.append(("bundle", location))
    return Report(data, columns(lines))


def _verdict_text(status: ModelStatus) -> str:
    if status.verdict is None:
        return "none"
    text = f"{status.verdict.verdict}  {status.verdict.reason}"
    if status.verdict.self_verified:
        text += " Self-verified: one process held both keys."
    return text


def _provenance_lines(provenance: Provenance) -> list[tuple[str, object]]:
    spec = provenance.spec
    snapshot = provenance.snapshot
    runtime = provenance.runtime
    finished = f"{provenance.finished:%Y-%m-%d %H:%M:%S} UTC"
    lines: list[tuple[str, object]] = [
        ("pipeline", spec.pipeline),
        ("trained", f"{finished}, in Dagster run {provenance.run.id}"),
    ]
    if spec.parent:
        lines.append(("parent", short(spec.parent.model or spec.parent.weights)))

    shipped = metrics_text(shipped_metrics(provenance.metrics))
    lines.append(("metrics", shipped or "none: it was trained on every row"))
    if others := other_fits_metrics(provenance.metrics):
        lines.append(("other fits", metrics_text(others)))
    lines.append(("shipped", f"{provenance.fit_mode}, trained on {', '.join(spec.fits[-1].train)}"))

    lines.append(("fingerprint", f"{short(snapshot.fingerprint)}  {snapshot.rows:,} rows"))
    lines.append(("folds", counts_text(provenance.folds.counts)))
    for source in snapshot.sources:
        lines.append(
            ("source", f"{source.name}  {source.location}, version {short(source.version)}")
        )

    parameters = "  ".join(f"{name}={value!r}" for name, value in spec.params.items())
    python = f"Python {runtime.python} on {runtime.hardware.platform}"
    return [
        *lines,
        ("commit", short(provenance.commit)),
        ("parameters", parameters or "none"),
        ("seed", spec.seed),
        ("environment", f"{python}, {len(runtime.installed)} packages"),
        ("weights", short(provenance.weights)),
    ]
