"""Commands that make a project, or open one."""

import json
import os
import signal
import sys
import tempfile
from pathlib import Path

import click

from repro_pipelines.cli.output import Report, reporting, wants_json
from repro_pipelines.project import Settings, current_root, dagster_home
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import short
from repro_pipelines.trust.keys import ROLES

_FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command()
@click.argument("folder", metavar="DIR", type=_FOLDER)
@reporting
def init(folder: Path) -> Report:
    """Make a committed project with no pipeline yet."""
    from repro_pipelines.scaffold import create_project

    root = create_project(folder)
    return Report(
        {"project": str(root)},
        f"Made a project in {root}.\n"
        "Next: write assets/NAME/pipeline.py and assets/NAME/trainer.py, commit them, and `repro run NAME`.",
    )


@click.command()
@click.argument("folder", metavar="[DIR]", type=_FOLDER, required=False)
@reporting
def demo(folder: Path | None) -> Report:
    """Train, replay and promote on real flights, in a new project (by default ./repro-demo)."""
    from repro_pipelines.cli.demo import run_demo

    return run_demo(folder)


@click.command()
@click.option(
    "--environments",
    is_flag=True,
    help="Inside the image: build the training environments ahead of runs.",
)
@reporting
def bake(environments: bool) -> Report:
    """Write down the commit, code and lock, so that the project runs from an image with no .git."""
    from repro_pipelines.execution.code import baked, checkout
    from repro_pipelines.execution.environments.lockfile import locked
    from repro_pipelines.execution.environments.virtualenv import install

    root = current_root()
    if not environments:
        commit = checkout.bake(root).commit
        return Report(
            {"commit": commit},
            f"Baked commit {short(commit)} into {baked.FILE}. Copy it with the project.",
        )
    with tempfile.TemporaryDirectory() as folder:
        scratch, cache = Store(folder), Settings.of(root).cache / "environments"
        built = [
            str(install(scratch, locked(scratch, root), cache / role).folder) for role in ROLES
        ]
    return Report({"environments": built}, "\n".join(built))


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", default=3000, show_default=True, type=click.IntRange(1, 65535))
@reporting
def ui(host: str, port: int) -> Report:
    """Open Dagster's UI and daemon on the project's instance, until interrupted."""
    root, url = current_root(), f"http://{host}:{port}"
    environment = os.environ | {"DAGSTER_HOME": str(dagster_home(root))}
    click.echo(f"Starting the UI at {url}. Press Ctrl-C to stop it.", err=True)
    if wants_json():  # The address is the one object, and Dagster's output is progress.
        click.echo(json.dumps({"url": url}), file=sys.__stdout__)
        os.dup2(2, 1)
    # A shell starts background commands deaf to Ctrl-C, and Dagster would then ignore SIGTERM too.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.chdir(root)
    os.execve(
        sys.executable,
        [sys.executable, "-m", "dagster", "dev", "-h", host, "-p", str(port)],
        environment,
    )
