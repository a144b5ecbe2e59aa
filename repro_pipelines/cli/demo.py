"""The main job on real data, told step by step."""

import itertools
import os
import shlex
import shutil
import sys
from pathlib import Path

import click
import polars as pl

from repro_pipelines.api import Project
from repro_pipelines.cli import demo_data
from repro_pipelines.cli.incidents import SCOPE, impact_of, recall_source
from repro_pipelines.cli.output import Report
from repro_pipelines.cli.running import replay_model, run_pipeline
from repro_pipelines.cli.using import compare_models
from repro_pipelines.errors import CheckError
from repro_pipelines.scaffold import create_project
from repro_pipelines.store.records.base import short

_NAME = "late_arrival"


def run_demo(folder: Path | None) -> Report:
    # The demo must not write to a store or an instance that the user works with.
    set_aside = [
        name
        for name in ("REPRO_STORE", "REPRO_RUNNER", "REPRO_MLFLOW_URI", "DAGSTER_HOME")
        if os.environ.pop(name, None)
    ]
    folder = folder or _unused_folder()
    _heading(f"A new project in {folder}, with 2013's flights and weather in Delta tables")
    root = create_project(folder, [_NAME])
    warehouse, project = demo_data.load(root / "warehouse"), Project(root)

    _heading("Will a flight arrive late?", f"run {_NAME}")
    first = _shown(run_pipeline(project, _NAME, {}, None))

    _heading(
        f"{demo_data.HELD_BACK} flights arrive, and {demo_data.CORRECTED} rows are corrected",
        f"run {_NAME}",
    )
    warehouse.receive_changes()
    second = _shown(run_pipeline(project, _NAME, {}, None))

    _heading("What changed")
    before, after = project.rows(first.data["model"]), project.rows(second.data["model"])
    both = before.join(after, on="flight_id")
    changes = {
        "added": after.height - both.height,
        "changed": both.filter(pl.col("late") != pl.col("late_right")).height,
        "changed_fold": both.filter(pl.col("fold") != pl.col("fold_right")).height,
    }
    click.echo(
        f"The fingerprint went from {short(first.data['fingerprint'])} to {short(second.data['fingerprint'])}."
    )
    click.echo("{added} rows are new, and {changed} have another label.".format(**changes))
    click.echo(f"{changes['changed_fold']} of the {both.height:,} old ids changed fold.")

    _heading(
        "Does the first model still replay, now that its table has moved on?",
        f"replay {short(first.data['model'])}",
    )
    replayed = _shown(replay_model(project, first.data["model"]))

    _heading("A shallower model, on the new rows", f"run {_NAME} --set max_depth=4")
    tuned = _shown(run_pipeline(project, _NAME, {"max_depth": 4}, None))
    pair = short(first.data["model"]), short(tuned.data["model"])
    _heading(
        "It scores worse than the first. Is that the rows, or the parameter?",
        f"compare {' '.join(pair)} --attribute",
    )
    compared = _shown(compare_models(project, *pair, attribute=True))

    _heading("A faulty load gives one carrier's December distances in kilometres", f"run {_NAME}")
    warehouse.receive_wrong_distances()
    third = _shown(run_pipeline(project, _NAME, {}, None))
    scope = SCOPE | {
        "from_version": warehouse.version,
        "to_version": warehouse.version,
        "where": demo_data.WRONG_ROWS,
    }
    options = f'flights --from-version {warehouse.version} --to-version {warehouse.version} --where "{scope["where"]}"'

    _heading(
        "It replayed, and was promoted. Later, someone notices. Which models have those rows?",
        f"impact {options}",
    )
    reached = _shown(impact_of(project, "flights", scope))

    _heading(
        "The table is put right, and the models are recalled and replaced",
        f"recall {options} --yes",
    )
    warehouse.restore_distances()
    recalled = _shown(
        recall_source(
            project, "flights", scope, "Distances in kilometres", corrected=False, yes=True
        )
    )

    command = ["env", *(f"-u{name}" for name in set_aside)] if set_aside else []
    opening = f"cd {shlex.quote(str(folder))} && {shlex.join([*command, _program(), 'ui'])}"
    data = {
        "project": str(root),
        "runs": [first.data, second.data, third.data],
        "comparison": compared.data,
        "impact": reached.data,
        "recall": recalled.data,
        **changes,
        "replay": replayed.data,
        "ui": opening,
    }
    error = CheckError("Old ids changed fold.") if changes["changed_fold"] else None
    return Report(
        data,
        f"\nTo see the graph and these runs, open the UI at http://127.0.0.1:3000 with\n  {opening}",
        error,
    )


def _unused_folder() -> Path:
    names = (
        Path("repro-demo" if number == 1 else f"repro-demo-{number}")
        for number in itertools.count(1)
    )
    return next(name for name in names if not name.exists())


def _heading(text: str, command: str = "") -> None:
    click.secho(f"\n{text}", bold=True)
    if command:
        click.echo(f"$ repro {command}")


def _shown(report: Report) -> Report:
    click.echo(report.text)
    if report.error:
        raise report.error
    return report


def _program() -> str:
    """`make demo` runs from an environment that is not on the user's PATH."""
    here = Path(sys.executable).with_name("repro")
    return "repro" if shutil.which("repro") == str(here) else str(here)
