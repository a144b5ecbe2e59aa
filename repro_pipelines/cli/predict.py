"""`repro predict`."""

from typing import Any

import click

from repro_pipelines.api import Project
from repro_pipelines.cli import options
from repro_pipelines.cli.output import (
    Report,
    reporting,
)
from repro_pipelines.reprs import short


@click.command()
@click.argument("model")
@click.option(
    "--input", required=True, metavar="PATH", help="A Delta table, a file, a folder or a glob."
)
@click.option(
    "--out",
    required=True,
    metavar="PATH",
    help="The Delta table to write; `repro show` on it names the model.",
)
@options.CSV
@reporting
def predict(model: str, input: str, out: str, csv: dict[str, Any]) -> Report:
    """Score a table with a verified model."""
    with options.pointing_to_csv_option():
        scoring = Project().predict(model, input, out, csv=csv)
    text = f"Wrote {scoring.rows:,} scores of model {short(scoring.model)} to {out}."
    return Report(scoring.as_json(), text)
