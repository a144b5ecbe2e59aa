"""Commands for working with models: trying an edit, comparing, predicting, and copying."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from repro_pipelines.api import Project
from repro_pipelines.cli import options
from repro_pipelines.cli.output import Report, columns, reporting
from repro_pipelines.errors import SetupError
from repro_pipelines.integrations import mlflow_mirror
from repro_pipelines.maintenance import copies
from repro_pipelines.project import setting
from repro_pipelines.store.records.base import short


@click.command("try")
@click.argument("name")
@options.PARAMS
@reporting
def try_edits(name: str, params: dict[str, Any]) -> Report:
    """Train the working tree once on rows that hold still, and show validation metrics. Nothing is stored."""
    from repro_pipelines.data import snapshots
    from repro_pipelines.training.trial import trial

    project = Project()
    pipeline = project.dagster.declaration(name)
    first = (
        None
        if snapshots.newest(project.store, name)
        else project.dagster.pipeline(name, {"snapshot": {}})
    )
    if first and first.error:
        raise first.error
    found = trial(project.ledger, project.runner, pipeline, params)
    lines = [("metric", "this try", "production", "change")]
    for metric, value in found.metrics.items():
        theirs = found.production_metrics.get(metric)
        beside = ("", "") if theirs is None else (f"{theirs:.4f}", f"{value - theirs:+.4f}")
        lines.append((metric, f"{value:.4f}", *beside))
    caveat = (
        "\nProduction was validated on other rows."
        if found.production and not found.same_rows
        else ""
    )
    return Report(asdict(found), columns(lines) + caveat)


@click.command()
@click.argument("a")
@click.argument("b")
@click.option(
    "--attribute", is_flag=True, help="Train the crossings, and split the gap into data and recipe."
)
@reporting
def compare(a: str, b: str, attribute: bool) -> Report:
    """Show how two models differ, and score both on rows that neither trained on."""
    return compare_models(Project(), a, b, attribute=attribute)


def compare_models(project: Project, a: str, b: str, *, attribute: bool) -> Report:
    found = project.compare(a, b, attribute=attribute)
    lines = [
        columns(
            [
                *found.differences.items(),
                ("weights", "the same" if found.same_weights else "differ"),
            ]
        ),
        found.statement,
        "",
    ]
    if found.not_scored:
        return Report(
            asdict(found), "\n".join([*lines, f"They were not scored. {found.not_scored}"])
        )
    lines.append(f"On {found.rows:,} rows that neither trained on, with 95% intervals:")
    table = [("metric", short(found.a), short(found.b), "gap", "")]
    for name, gap in found.metrics.items():
        table.append((name, f"{gap.a:.4f}", f"{gap.b:.4f}", str(gap.gap), ""))
        table += [
            ("", "", "", str(part), f"from {cause}") for cause, part in (gap.parts or {}).items()
        ]
    return Report(asdict(found), "\n".join([*lines, columns(table)]))


@click.command()
@click.argument("model")
@click.option(
    "--input",
    "rows",
    required=True,
    metavar="PATH",
    help="A Delta table, or a Parquet or CSV file.",
)
@click.option(
    "--out",
    required=True,
    metavar="PATH",
    help="The Delta table to write; `repro show` on it names the model.",
)
@options.CSV
@reporting
def predict(model: str, rows: str, out: str, csv: dict[str, Any]) -> Report:
    """Score a table with a verified model."""
    config = {
        "model": model,
        "input": rows,
        "csv": csv,
        "out": out if "://" in out else str(Path(out).resolve()),
    }
    made = Project().dagster.one_step("predict", config)
    return Report(made, f"Wrote {made['rows']:,} scores of model {short(made['model'])} to {out}.")


@click.command()
@click.argument("model")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@reporting
def export(model: str, folder: Path) -> Report:
    """Copy a bundle to DIR, with its manifest beside it."""
    project = Project()
    copies.export(project.store, bundle := project.bundle(model), folder)
    return Report(
        {"model": bundle.id, "bundle": str(folder)}, f"Copied model {short(bundle.id)} to {folder}."
    )


@click.command()
@click.argument(
    "folder", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@reporting
def restore(folder: Path) -> Report:
    """Repair a stored bundle to its signed bytes, from a copy."""
    done = Project().dagster.one_step("restore", {"folder": str(folder.resolve())})
    return Report(
        done, f"Repaired {len(done['repaired'])} file(s) of model {short(done['model'])}."
    )


@click.command()
@reporting
def mlflow() -> Report:
    """Bring MLflow up to date with the store. Runs, promotions and a sensor do this too."""
    project = Project()
    if not (uri := setting(project.root, mlflow_mirror.URI)):
        raise SetupError(f"Set {mlflow_mirror.URI} to the address of an MLflow server.")
    added = mlflow_mirror.mirror(project.ledger, uri)
    return Report(
        {"added": added}, f"MLflow is up to date; {sum(added.values()):,} version(s) were added."
    )
