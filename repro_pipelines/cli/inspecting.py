"""Commands that only read. None imports Dagster."""

from pathlib import Path
from typing import Any

import click

from repro_pipelines.api import Project
from repro_pipelines.cli import options
from repro_pipelines.cli.output import Report, columns, metrics_text, reporting, wants_json
from repro_pipelines.errors import DataError, IntegrityError
from repro_pipelines.maintenance import copies
from repro_pipelines.registry import bundles, models, status
from repro_pipelines.registry.status import ModelStatus
from repro_pipelines.store.records import fits
from repro_pipelines.store.records.base import short
from repro_pipelines.store.records.model import Provenance

_NEWEST = 50


def _state(model: ModelStatus) -> str:
    states = {
        "production": model.promoted,
        "experiment": model.experiment and not model.promoted,
        "RECALLED": model.recalled,
    }
    return ", ".join(state for state, holds in states.items() if holds)


def _summary(model: ModelStatus) -> dict[str, Any]:
    provenance = model.bundle.provenance
    return {
        "model": provenance.model,
        "pipeline": provenance.spec.pipeline,
        "trained": provenance.finished.isoformat(),
        "fingerprint": provenance.snapshot.fingerprint,
        "rows": provenance.snapshot.rows,
        "weights": provenance.weights,
        "metrics": provenance.metrics,
        "verdict": model.verdict and model.verdict.verdict,
        "promoted": model.promoted,
        "experiment": model.experiment,
        "recalled": model.recalled,
    }


@click.command()
@click.argument("path")
@options.CSV
@reporting
def fingerprint(path: str, csv: dict[str, Any]) -> Report:
    """Fingerprint a Delta table, or a Parquet or CSV file."""
    from repro_pipelines.data import query, sources
    from repro_pipelines.data.fingerprint import Fingerprint

    result = query.Result.of(lambda input: input, sources.at_path(path, csv))
    whole = Fingerprint(result.schema)
    whole.add_all(result.batches())
    found = whole.result()
    return Report({"fingerprint": found, "rows": whole.rows}, f"{found}  {whole.rows:,} rows")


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
    project = Project()
    if name:
        models.require_pipeline(project.store, name)
    found = status.listing(project.ledger, name, None if everything or wants_json() else _NEWEST)
    lines = [
        (
            short(model.bundle.id),
            (provenance := model.bundle.provenance).spec.pipeline,
            f"{provenance.finished:%Y-%m-%d %H:%M}",
            short(provenance.snapshot.fingerprint),
            model.verdict.verdict if model.verdict else "none",
            _state(model),
            metrics_text(provenance.metrics),
        )
        for model in found.models
    ]
    header = ("model", "pipeline", "trained (UTC)", "fingerprint", "verdict", "state", "metrics")
    text = columns([header, *lines]) if lines else "No models yet. `repro run NAME` trains one."
    text += f"\n... and {found.left_out:,} older. Add --all to list them." if found.left_out else ""
    error = IntegrityError("\n".join(found.problems)) if found.problems else None
    return Report({"models": [_summary(model) for model in found.models]}, text, error)


@click.command()
@click.argument("model")
@reporting
def show(model: str) -> Report:
    """Show what a model was made from, and what was decided about it.

    MODEL may also be a table of scores, or a bundle's folder, which needs no store.
    """
    if Path(model, bundles.PROVENANCE).is_file():
        provenance = copies.read_provenance(Path(model))
        data = {field: getattr(provenance, field) for field in ("model", "weights", "metrics")}
        text = columns(
            [
                ("model", f"{provenance.model}  (a copy: nothing was verified)"),
                *_made_from(provenance),
            ]
        )
        return Report(data | {"bundle": model, "provenance": provenance.as_json()}, text)
    project, scoring = Project(), None
    if "://" in model or (model and Path(model).exists()):
        scoring = project.scoring_of(model)
    model_status = project.show(scoring.model if scoring else model)
    provenance, verdict = model_status.bundle.provenance, model_status.verdict
    path = project.store.url(bundles.folder_of(provenance.model))
    self_verified = (
        " Self-verified: one process held both keys." if verdict and verdict.self_verified else ""
    )
    scored = (
        scoring
        and f"{scoring.rows:,} rows with fingerprint {short(scoring.input_fingerprint)}, on {scoring.at:%Y-%m-%d}"
    )
    lines = [
        *([("scores", scored)] if scoring else []),
        ("model", f"{provenance.model}  {_state(model_status)}"),
        ("verdict", f"{verdict.verdict}  {verdict.reason}{self_verified}" if verdict else "none"),
        *_made_from(provenance),
        ("bundle", path),
    ]
    details = {
        "bundle": path,
        "replay": verdict and verdict.as_json(),
        "provenance": provenance.as_json(),
    }
    return Report(
        _summary(model_status) | details | {"scoring": scoring and scoring.as_json()},
        columns(lines),
    )


def _made_from(provenance: Provenance) -> list[tuple[str, object]]:
    spec, snapshot, runtime = provenance.spec, provenance.snapshot, provenance.runtime
    return [
        ("pipeline", spec.pipeline),
        (
            "trained",
            f"{provenance.finished:%Y-%m-%d %H:%M:%S} UTC, in Dagster run {provenance.run.id}",
        ),
        *([("parent", short(spec.parent.model or spec.parent.weights))] if spec.parent else []),
        (
            "metrics",
            metrics_text(fits.of_shipped(provenance.metrics))
            or "none: it was trained on every row",
        ),
        *(
            [("other fits", metrics_text(others))]
            if (others := fits.of_others(provenance.metrics))
            else []
        ),
        ("shipped", f"{provenance.fit_mode}, trained on {', '.join(spec.fits[-1].train)}"),
        ("fingerprint", f"{short(snapshot.fingerprint)}  {snapshot.rows:,} rows"),
        (
            "folds",
            "  ".join(f"{fold} {count:,}" for fold, count in provenance.folds.counts.items()),
        ),
        *(
            ("source", f"{s.name}  {s.location}, version {short(s.version)}")
            for s in snapshot.sources
        ),
        ("commit", short(provenance.commit)),
        (
            "parameters",
            "  ".join(f"{name}={value!r}" for name, value in spec.params.items()) or "none",
        ),
        ("seed", spec.seed),
        (
            "environment",
            f"Python {runtime.python} on {runtime.hardware.platform}, {len(runtime.installed)} packages",
        ),
        ("weights", short(provenance.weights)),
    ]


@click.command()
@click.argument("model")
@click.option(
    "--out",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The Parquet file to write.",
)
@reporting
def rows(model: str, out: Path) -> Report:
    """Write the exact rows that a model was made from, with a `fold` column."""
    if out.suffix.lower() != ".parquet":
        raise DataError(
            f"The rows are written as Parquet, so --out must end in .parquet; found {out}."
        )
    project = Project()
    project.store.require_outside(out)
    provenance = project.bundle(model).provenance
    found = project.rows(provenance.model)
    found.write_parquet(out, mkdir=True)
    data = {
        "model": provenance.model,
        "fingerprint": provenance.snapshot.fingerprint,
        "rows": found.height,
    }
    return Report(
        data | {"folds": provenance.folds.counts, "out": str(out)},
        f"Wrote {found.height:,} rows to {out}.",
    )


@click.command()
@click.argument("model")
@reporting
def verify(model: str) -> Report:
    """Check every signature and byte behind a model, without training."""
    project = Project()
    try:
        problems = project.verify(model := project.resolve(model))
    except IntegrityError as error:
        problems = [str(error)]
    data = {"model": model, "ok": not problems, "problems": problems}
    if problems:
        return Report(
            data, "", IntegrityError("\n  ".join([f"{len(problems)} problem(s):", *problems]))
        )
    return Report(
        data,
        f"Model {short(model)} is intact: its bundle, code, lock, rows, folds and log all verify.",
    )
