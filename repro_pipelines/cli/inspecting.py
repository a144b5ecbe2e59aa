"""Commands that only read. None imports Dagster."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from repro_pipelines.cli.output import Report, columns, reporting
from repro_pipelines.errors import DataError, IntegrityError, SetupError
from repro_pipelines.pipeline import nearest_project
from repro_pipelines.project import Settings, current_root
from repro_pipelines.registry import bundles, models
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.registry.models import Standing
from repro_pipelines.registry.verify import verify as problems_of
from repro_pipelines.store.keys import Keys
from repro_pipelines.store.log import Log
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records import fits
from repro_pipelines.store.records.base import short


def open_project(root: Path | None = None) -> tuple[Store, Keys]:
    """With REPRO_STORE set, reading needs no project."""
    if root is None:
        root = nearest_project(Path.cwd()) or Path.cwd() if os.environ.get("REPRO_STORE") else current_root()
    settings = Settings.of(root)
    store = Store(settings.store, root)
    return store, Keys.apart_from(store, settings.keys)


def _open(store: Store, keys: Keys, wanted: str) -> Bundle:
    return bundles.open_bundle(store, keys, models.resolve(store, keys, wanted))


def metrics_text(metrics: Mapping[str, float]) -> str:
    return "  ".join(f"{name} {value:.4g}" for name, value in metrics.items())


def _state(model: Standing) -> str:
    states = {
        "production": model.promoted,
        "experiment": model.experiment and not model.promoted,
        "RECALLED": model.recalled,
    }
    return ", ".join(state for state, holds in states.items() if holds)


def _summary(model: Standing) -> dict[str, Any]:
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
@click.argument(
    "path",
)
@reporting
def fingerprint(path: str) -> Report:
    """Fingerprint a Delta table, or a Parquet or CSV file."""
    from repro_pipelines.data import query, sources
    from repro_pipelines.data.fingerprint import Fingerprint

    result = query.Result.of(lambda input: input, sources.at_path(path))
    whole = Fingerprint(result.schema)
    whole.add_all(result.batches())
    found = whole.result()
    return Report({"fingerprint": found, "rows": whole.rows}, f"{found}  {whole.rows:,} rows")


@click.command("list")
@click.argument("name", required=False)
@reporting
def list_models(name: str | None) -> Report:
    """List the models of one pipeline or all, newest first."""
    store, keys = open_project()
    if name:
        models.require_pipeline(store, name)
    found, problems = models.standings(store, keys, name)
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
        for model in found
    ]
    header = ("model", "pipeline", "trained (UTC)", "fingerprint", "verdict", "state", "metrics")
    text = columns([header, *lines]) if lines else "No models yet. `repro run NAME` trains one."
    error = IntegrityError("\n".join(sorted(set(problems)))) if problems else None
    return Report({"models": [_summary(model) for model in found]}, text, error)


@click.command()
@click.argument("model")
@reporting
def show(model: str) -> Report:
    """Show what a model was made from, and what was decided about it."""
    store, keys = open_project()
    bundle = _open(store, keys, model)
    provenance, spec, snapshot = bundle.provenance, bundle.provenance.spec, bundle.provenance.snapshot
    standing = models.standing(bundle, Log.read(store, keys, spec.pipeline))
    path, verdict, runtime = store.url(bundles.folder_of(bundle.id)), standing.verdict, provenance.runtime
    self_verified = " Self-verified: one process held both keys." if verdict and verdict.self_verified else ""
    lines = [
        ("model", f"{bundle.id}  {_state(standing)}"),
        ("pipeline", spec.pipeline),
        ("trained", f"{provenance.finished:%Y-%m-%d %H:%M:%S} UTC, in Dagster run {provenance.run.id}"),
        ("verdict", f"{verdict.verdict}  {verdict.reason}{self_verified}" if verdict else "none"),
        ("metrics", metrics_text(fits.of_shipped(provenance.metrics)) or "none: it was trained on every row"),
        *([("other fits", metrics_text(others))] if (others := fits.of_others(provenance.metrics)) else []),
        ("shipped", f"{provenance.fit_mode}, trained on {', '.join(spec.fits[-1].train)}"),
        ("fingerprint", f"{short(snapshot.fingerprint)}  {snapshot.rows:,} rows"),
        (
            "folds",
            "  ".join(f"{fold} {count:,}" for fold, count in provenance.folds.counts.items()),
        ),
        *(("source", f"{s.name}  {s.location}, version {short(s.version)}") for s in snapshot.sources),
        ("commit", short(provenance.commit)),
        ("parameters", "  ".join(f"{name}={value!r}" for name, value in spec.params.items()) or "none"),
        ("seed", spec.seed),
        (
            "environment",
            f"Python {runtime.python} on {runtime.hardware.platform}, {len(runtime.installed)} packages",
        ),
        ("weights", short(provenance.weights)),
        ("bundle", path),
    ]
    details = {"bundle": path, "replay": verdict and verdict.as_json(), "provenance": provenance.as_json()}
    return Report(_summary(standing) | details, columns(lines))


@click.command()
@click.argument("model")
@click.option(
    "--out", required=True, type=click.Path(dir_okay=False, path_type=Path), help="The Parquet file to write."
)
@reporting
def rows(model: str, out: Path) -> Report:
    """Write the exact rows that a model was made from, with a `fold` column."""
    from repro_pipelines.data.rows import with_folds

    if out.suffix.lower() != ".parquet":
        raise DataError(f"The rows are written as Parquet, so --out must end in .parquet; found {out}.")
    store, keys = open_project()
    if out.resolve().is_relative_to(store.location):
        raise SetupError(f"{out} is inside the store. Write it somewhere else.")
    provenance = _open(store, keys, model).provenance
    found = with_folds(store, provenance.folds_record)
    found.write_parquet(out, mkdir=True)
    data = {"model": provenance.model, "fingerprint": provenance.snapshot.fingerprint, "rows": found.height}
    return Report(data | {"folds": provenance.folds.counts, "out": str(out)}, f"Wrote {found.height:,} rows to {out}.")


@click.command()
@click.argument("model")
@reporting
def verify(model: str) -> Report:
    """Check every signature and byte behind a model, without training."""
    store, keys = open_project()
    try:
        model = models.resolve(store, keys, model)
        problems = problems_of(store, keys, model)
    except IntegrityError as error:
        problems = [str(error)]
    data = {"model": model, "ok": not problems, "problems": problems}
    if problems:
        return Report(data, "", IntegrityError("\n  ".join([f"{len(problems)} problem(s):", *problems])))
    return Report(data, f"Model {short(model)} is intact: its bundle, code, lock, rows, folds and log all verify.")
