"""`repro demo`."""

from pathlib import Path

import click

from repro_pipelines.cli.output import (
    Report,
    reporting,
)


@click.command()
@click.argument(
    "folder", metavar="[DIR]", type=click.Path(file_okay=False, path_type=Path), required=False
)
@reporting
def demo(folder: Path | None) -> Report:
    """Train, replay and promote on real flights, in a new project (by default ./repro-demo)."""
    from repro_pipelines.cli.demo_steps import run_demo  # It imports Polars and deltalake.

    return run_demo(folder)
