"""`repro fingerprint`."""

from dataclasses import asdict
from typing import Any

import click

from repro_pipelines.cli import options
from repro_pipelines.cli.output import (
    Report,
    reporting,
)


@click.command()
@click.argument("path")
@options.CSV
@reporting
def fingerprint(path: str, csv: dict[str, Any]) -> Report:
    """Fingerprint a Delta table, or Parquet, CSV or JSON Lines files."""
    from repro_pipelines.data.paths import fingerprint_path  # It imports Polars.

    with options.pointing_to_csv_option():
        result = fingerprint_path(path, csv)
    return Report(asdict(result), f"{result.fingerprint}  {result.rows:,} rows")
