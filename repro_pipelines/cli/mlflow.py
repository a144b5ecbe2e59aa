"""`repro mlflow`."""

import click

from repro_pipelines.api import Project
from repro_pipelines.cli.output import (
    Report,
    reporting,
)


@click.command()
@reporting
def mlflow() -> Report:
    """Bring MLflow up to date with the store. Runs, promotions and a sensor do this too."""
    added = Project().sync_mlflow()
    text = f"MLflow is up to date; {sum(added.values()):,} version(s) were added."
    return Report({"added": added}, text)
