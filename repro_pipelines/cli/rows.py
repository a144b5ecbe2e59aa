"""`repro rows`."""

from pathlib import Path

import click

from repro_pipelines.api import Project
from repro_pipelines.cli.output import (
    Report,
    reporting,
)


@click.command()
@click.argument("model")
@click.option(
    "--out",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The Parquet file to write.",
)
@reporting
def rows(model: str, out: Path) -> Report:
    """Write the exact rows that a model was made from, with a `fold` column."""
    provenance = Project().write_rows(model, out).provenance
    snapshot = provenance.snapshot
    data = {
        "model": provenance.model,
        "fingerprint": snapshot.fingerprint,
        "rows": snapshot.rows,
        "folds": provenance.folds.counts,
        "out": str(out),
    }
    return Report(data, f"Wrote {snapshot.rows:,} rows to {out}.")
