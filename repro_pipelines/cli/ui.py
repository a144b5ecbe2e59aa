"""`repro ui`."""

import json
import os
import signal
import sys

import click

from repro_pipelines.cli.output import (
    Report,
    reporting,
    wants_json,
)
from repro_pipelines.project import current_root, dagster_home


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", default=3000, show_default=True, type=click.IntRange(1, 65535))
@reporting
def ui(host: str, port: int) -> Report:
    """Open Dagster's UI and daemon on the project's instance, until interrupted."""
    root = current_root()
    url = f"http://{host}:{port}"
    environment = os.environ | {"DAGSTER_HOME": str(dagster_home(root))}
    click.echo(f"Starting the UI at {url}. Press Ctrl-C to stop it.", err=True)
    if wants_json():
        # The address is the one object, and Dagster's output is progress.
        click.echo(json.dumps({"url": url}), file=sys.__stdout__)
        os.dup2(sys.stderr.fileno(), 1)
    # A shell starts background commands deaf to Ctrl-C, and Dagster would then ignore SIGTERM too.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.chdir(root)
    command = [sys.executable, "-m", "dagster", "dev", "--host", host, "--port", str(port)]
    os.execve(sys.executable, command, environment)
