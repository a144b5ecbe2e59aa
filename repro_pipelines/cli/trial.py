"""`repro try`."""

from dataclasses import asdict
from typing import Any

import click

from repro_pipelines.api import Project
from repro_pipelines.cli import options
from repro_pipelines.cli.output import (
    Report,
    columns,
    reporting,
)


@click.command("try")
@click.argument("name")
@options.PARAMS
@reporting
def try_(name: str, params: dict[str, Any]) -> Report:
    """Train the working tree once, and show validation metrics. Nothing is stored."""
    trial = Project().try_(name, params)
    lines = [("metric", "this try", "production", "change")]
    for metric, value in trial.metrics.items():
        baseline = trial.production_metrics.get(metric)
        if baseline is None:
            lines.append((metric, f"{value:.4f}", "", ""))
        else:
            lines.append((metric, f"{value:.4f}", f"{baseline:.4f}", f"{value - baseline:+.4f}"))
    text = columns(lines)
    if trial.production and not trial.same_rows:
        text += "\nProduction was validated on other rows."
    return Report(asdict(trial), text)
