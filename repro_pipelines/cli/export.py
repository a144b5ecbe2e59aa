"""`repro export` and `repro restore`."""

from dataclasses import asdict
from pathlib import Path

import click

from repro_pipelines.api import Project
from repro_pipelines.cli.output import (
    Report,
    reporting,
)
from repro_pipelines.reprs import short


@click.command()
@click.argument("model")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@reporting
def export(model: str, folder: Path) -> Report:
    """Copy a bundle to DIR, with its manifest beside it."""
    bundle = Project().export(model, folder)
    text = f"Copied model {short(bundle.id)} to {folder}."
    return Report({"model": bundle.id, "bundle": str(folder)}, text)


@click.command()
@click.argument(
    "folder", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@reporting
def restore(folder: Path) -> Report:
    """Repair a stored bundle to its signed bytes, from a copy."""
    result = Project().restore(folder)
    text = f"Repaired {len(result.repaired)} file(s) of model {short(result.model)}."
    return Report(asdict(result), text)
