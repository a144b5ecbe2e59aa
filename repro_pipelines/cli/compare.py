"""`repro compare`."""

from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from repro_pipelines.api import Project
from repro_pipelines.cli.output import (
    Report,
    columns,
    reporting,
)
from repro_pipelines.reprs import short

if TYPE_CHECKING:
    from repro_pipelines.promotion.compare import ModelComparison


@click.command()
@click.argument("a")
@click.argument("b")
@click.option(
    "--attribute",
    is_flag=True,
    help="Train each recipe on the other's data, and split the gap into data and recipe.",
)
@reporting
def compare(a: str, b: str, attribute: bool) -> Report:
    """Show how two models differ, and score both on rows that neither trained on."""
    return comparison_report(Project().compare(a, b, attribute=attribute))


def comparison_report(comparison: "ModelComparison") -> Report:
    """Report what differs between two models, and the gap in each metric."""
    weights = ("weights", "the same" if comparison.same_weights else "differ")
    lines = [columns([*comparison.differences.items(), weights]), comparison.statement, ""]
    if comparison.not_scored:
        lines.append(f"They were not scored. {comparison.not_scored}")
    else:
        lines.append(f"On {comparison.rows:,} rows that neither trained on, with 95% intervals:")
        lines.append(_gaps_table(comparison))
    return Report(asdict(comparison), "\n".join(lines))


def _gaps_table(comparison: "ModelComparison") -> str:
    table = [("metric", short(comparison.a), short(comparison.b), "gap", "")]
    for name, metric in comparison.metrics.items():
        table.append((name, f"{metric.a:.4f}", f"{metric.b:.4f}", str(metric.gap), ""))
        for cause, part in (metric.parts or {}).items():
            table.append(("", "", "", str(part), f"from {cause}"))
    return columns(table)
