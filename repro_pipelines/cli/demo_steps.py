"""The demo: the main job on real data, told step by step."""

import itertools
import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

import click
import polars as pl

from repro_pipelines.api import Project
from repro_pipelines.cli import demo_data
from repro_pipelines.cli.compare import comparison_report
from repro_pipelines.cli.output import Report
from repro_pipelines.cli.recall import impact_report, plan_text, recall_report
from repro_pipelines.cli.replay import verdict_report
from repro_pipelines.cli.train import run_report
from repro_pipelines.errors import CheckError
from repro_pipelines.reprs import short
from repro_pipelines.scaffold import create_project

_NAME = "late_arrival"
_USERS_OWN_SETTINGS = ("REPRO_STORE", "REPRO_RUNNER", "REPRO_MLFLOW_URI", "DAGSTER_HOME")

Json = dict[str, Any]


def run_demo(folder: Path | None) -> Report:
    """Make a project, and train, replay, compare and recall in it."""
    # The demo must not write to a store or an instance that the user works with.
    set_aside = [name for name in _USERS_OWN_SETTINGS if os.environ.pop(name, None)]
    folder = folder or _unused_folder()
    _heading(f"A new project in {folder}, with 2013's flights and weather in Delta tables")
    project = Project(create_project(folder, [_NAME]))
    warehouse = demo_data.load(project.root / "warehouse")

    first = _run(project, "Will a flight arrive late?")
    warehouse.receive_changes()
    second = _run(
        project,
        f"{demo_data.HELD_BACK} flights arrive, and {demo_data.CORRECTED} rows are corrected",
    )
    changes = _show_changes(project, first, second)

    _heading(
        "Does the first model still replay, now that its table has moved on?",
        f"replay {short(first['model'])}",
    )
    replayed = _show(verdict_report(first["model"], project.replay(first["model"])))
    comparison = _compare_with_shallower(project, first["model"])

    warehouse.receive_wrong_distances()
    third = _run(project, "A faulty load gives one carrier's December distances in kilometres")
    incident = _find_and_recall(project, warehouse)

    command = _ui_command(folder, set_aside)
    data = {
        "project": str(project.root),
        "runs": [first, second, third],
        "replay": replayed,
        "comparison": comparison,
        "ui": command,
        **changes,
        **incident,
    }
    text = (
        f"\nTo see the graph and these runs, open the UI at http://127.0.0.1:3000 with\n  {command}"
    )
    error = CheckError("Old ids changed fold.") if changes["changed_fold"] else None
    return Report(data, text, error)


def _run(project: Project, heading: str, **params: int) -> Json:
    overrides = "".join(f" --set {name}={value}" for name, value in params.items())
    _heading(heading, f"run {_NAME}{overrides}")
    return _show(run_report(project.run(_NAME, params, raise_on_error=False)))


def _show_changes(project: Project, first: Json, second: Json) -> dict[str, int]:
    """Count what changed between two runs' rows, from the rows themselves."""
    _heading("What changed")
    new_rows = project.rows(second["model"])
    both = project.rows(first["model"]).join(new_rows, on="flight_id")
    added = new_rows.height - both.height
    changed = both.filter(pl.col("late") != pl.col("late_right")).height
    changed_fold = both.filter(pl.col("fold") != pl.col("fold_right")).height
    click.echo(
        f"The fingerprint went from {short(first['fingerprint'])} "
        f"to {short(second['fingerprint'])}.\n"
        f"{added} rows are new, and {changed} have another label.\n"
        f"{changed_fold} of the {both.height:,} old ids changed fold."
    )
    return {"added": added, "changed": changed, "changed_fold": changed_fold}


def _compare_with_shallower(project: Project, model: str) -> Json:
    shallower = _run(project, "A shallower model, on the new rows", max_depth=4)["model"]
    _heading(
        "It scores worse than the first. Is that the rows, or the parameter?",
        f"compare {short(model)} {short(shallower)} --attribute",
    )
    return _show(comparison_report(project.compare(model, shallower, attribute=True)))


def _find_and_recall(project: Project, warehouse: demo_data.Warehouse) -> Json:
    """Find the models that the warehouse's last load reached, put it right, and recall them."""
    version = warehouse.version
    where = demo_data.WRONG_ROWS
    options = f'flights --from-version {version} --to-version {version} --where "{where}"'
    _heading(
        "It replayed, and was promoted. Later, someone notices. Which models have those rows?",
        f"impact {options}",
    )
    affected = project.impact("flights", from_version=version, to_version=version, where=where)
    impact = _show(impact_report("flights", affected, has_end=True))

    _heading(
        "The table is put right, and the models are recalled and replaced",
        f"recall {options} --yes",
    )
    warehouse.restore_distances()
    result = project.recall(
        "flights",
        from_version=version,
        to_version=version,
        where=where,
        reason="Distances in kilometres",
    )
    click.echo(plan_text(result))
    return {"impact": impact, "recall": _show(recall_report(result))}


def _heading(text: str, command: str = "") -> None:
    click.secho(f"\n{text}", bold=True)
    if command:
        click.echo(f"$ repro {command}")


def _show(report: Report) -> Json:
    """Print a step's report and return its data, or end the demo with its error."""
    click.echo(report.text)
    if report.error:
        raise report.error
    return report.data


def _unused_folder() -> Path:
    folder = Path("repro-demo")
    for number in itertools.count(2):
        if not folder.exists():
            break
        folder = Path(f"repro-demo-{number}")
    return folder


def _ui_command(folder: Path, unset: list[str]) -> str:
    """Return the shell line that opens the demo's UI, without the user's own settings."""
    # `make demo` runs from an environment that is not on the user's PATH.
    program = str(Path(sys.executable).with_name("repro"))
    words = ["repro" if shutil.which("repro") == program else program, "ui"]
    if unset:
        words = ["env", *(f"-u{name}" for name in unset), *words]
    return f"cd {shlex.quote(str(folder))} && {shlex.join(words)}"
