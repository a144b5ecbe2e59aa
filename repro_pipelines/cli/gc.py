"""`repro gc`."""

from dataclasses import asdict

import click

from repro_pipelines.api import Project
from repro_pipelines.cli.output import (
    Report,
    reporting,
)
from repro_pipelines.reprs import short


@click.command()
@click.option("--delete", is_flag=True, help="Free it. Without this, nothing is changed.")
@click.option(
    "--older-than",
    type=click.FloatRange(0),
    metavar="DAYS",
    help="Also remove models this old that were never promoted.",
)
@click.option(
    "--promoted-too",
    is_flag=True,
    help="With --older-than: also those that are no longer in production.",
)
@reporting
def gc(delete: bool, older_than: float | None, promoted_too: bool) -> Report:
    """Free what no kept model, ancestor, pin or running job needs."""
    result = Project().gc(delete=delete, older_than_days=older_than, promoted_too=promoted_too)
    garbage = (
        f"{result.files:,} file(s), {result.bytes / 1e6:,.1f} MB, "
        f"and {len(result.models):,} model(s)"
    )
    if result.deleted:
        lines = [f"Freed {garbage}."]
    else:
        lines = [f"Would free {garbage}. Add --delete to do it."]
    lines += [f"  model {short(model)}" for model in result.models]
    lines += [
        f"Left {name} alone: run {run} has not finished." for name, run in result.busy.items()
    ]
    return Report(asdict(result), "\n".join(lines))
