"""`repro impact` and `repro recall`, for a source that was wrong."""

import sys
from collections.abc import Callable
from typing import Any

import click

from repro_pipelines.api import Project
from repro_pipelines.cli import options
from repro_pipelines.cli.output import (
    Report,
    columns,
    counts_text,
    reporting,
)
from repro_pipelines.errors import CheckError, listed
from repro_pipelines.recall.findings import Affected
from repro_pipelines.reprs import short
from repro_pipelines.results import RecallResult
from repro_pipelines.store.records.incidents import DEFAULT_REASON

_FAULT_OPTIONS = (
    click.argument("source"),
    click.option(
        "--from-version", type=click.IntRange(0), help="The first version that was wrong."
    ),
    click.option("--to-version", type=click.IntRange(0), help="The last version that was wrong."),
    click.option("--since", metavar="TIME", help="It was wrong from this date or time."),
    click.option(
        "--until", metavar="TIME", help="It was wrong up to this ISO date or time (UTC by default)."
    ),
    click.option("--where", metavar="SQL", help="Only versions that had such rows."),
)
_HEADER = ("model", "pipeline", "state", "versions", "affected", "folds", "why")
_SCORINGS_HEADER = ("model", "table", "rows", "at (UTC)")


def _fault_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options that say which source was wrong, when and where."""
    for option in reversed(_FAULT_OPTIONS):
        command = option(command)
    return command


@click.command()
@_fault_options
@reporting
def impact(source: str, **scope: Any) -> Report:
    """List the models that a source, or an asset upstream of one, has reached."""
    has_end = scope["to_version"] is not None or scope["until"] is not None
    return impact_report(source, Project().impact(source, **scope), has_end=has_end)


def impact_report(source: str, models: list[Affected], *, has_end: bool) -> Report:
    """Report the models that a source has reached within a range, which may have an end."""
    text = _table(models)
    if has_end:
        text += (
            "\nLater versions are taken to be right. A recall takes them in too, "
            "unless the next version rewrote or removed rows."
        )
    return Report({"source": source, "models": [_as_json(model) for model in models]}, text)


@click.command()
@_fault_options
@options.reason(DEFAULT_REASON)
@click.option(
    "--corrected",
    is_flag=True,
    help="The source is right as it stands. By itself, this ends the source's open recall.",
)
@click.option("--yes", is_flag=True, help="Carry out the plan without asking.")
@reporting
def recall(source: str, yes: bool, **arguments: Any) -> Report:
    """Bar the models that a wrong source reached, and replace them once it is corrected.

    It shows its plan first. Running it again continues the same recall.
    """
    project = Project()
    if yes:
        result = project.recall(source, **arguments)
        click.echo(plan_text(result))
        return recall_report(result)
    plan = project.recall(source, **arguments, dry_run=True)
    click.echo(plan_text(plan))
    if sys.stdin.isatty() and click.confirm("Go ahead?", err=True):
        return recall_report(project.recall(source, **arguments))
    return recall_report(plan)


def plan_text(result: RecallResult) -> str:
    """Write which models a recall bars, and what follows."""
    return f"{_table(result.models)}\n{result.summary}"


def recall_report(result: RecallResult) -> Report:
    """Report what a recall did, and what became of each backfill."""
    data = {
        "incident": result.incident,
        "models": [_as_json(model) for model in result.models],
        "waiting_for": result.waiting_for,
        "retrain": result.retrain,
        "applied": result.applied,
        "summary": result.summary,
        "backfills": {name: backfill.id for name, backfill in result.backfills.items()},
    }
    if not result.applied:
        return Report(data, "Nothing was changed. Add --yes to carry out this plan.")

    lines = [f"Incident {short(result.incident or '')} is recorded."]
    failures = []
    for name, backfill in result.backfills.items():
        run = backfill.run
        if run is None:
            lines.append(f"{name}: see backfill {backfill.id} in the UI.")
        elif run.model and run.promoted:
            lines.append(
                f"{name}: model {short(run.model)} is in production (backfill {backfill.id})."
            )
        else:
            failures.append(f"{name} has no replacement in production. {run.reason}")
    if result.waiting_for:
        lines.append(
            "Once a --where matches no row, Dagster's daemon carries on by itself. "
            "Without a daemon, run this again. Without a --where, add --corrected."
        )
    return Report(data, "\n".join(lines), CheckError("\n".join(failures)) if failures else None)


def _as_json(affected: Affected) -> dict[str, Any]:
    return {
        "model": affected.model,
        "pipeline": affected.pipeline,
        "promoted": affected.promoted,
        "versions": affected.versions,
        "folds": affected.folds,
        "affected": affected.affected,
        "why": affected.finding.why,
        "scorings": [
            scoring.model_dump(mode="json", include={"table", "rows", "fingerprint", "run", "at"})
            for scoring in affected.scorings
        ],
    }


def _table(models: list[Affected]) -> str:
    if not models:
        return "No model is affected."
    lines = [
        (
            short(affected.model),
            affected.pipeline,
            "production" if affected.promoted else "",
            listed(map(short, affected.versions), 4),
            affected.affected,
            counts_text(affected.folds or {}, ", "),
            affected.finding.why,
        )
        for affected in models
    ]
    scorings = [
        (short(scoring.model), scoring.table, f"{scoring.rows:,}", f"{scoring.at:%Y-%m-%d %H:%M}")
        for affected in models
        for scoring in affected.scorings
    ]
    text = columns([_HEADER, *lines])
    if scorings:
        text += f"\n\nThey made these scores:\n{columns([_SCORINGS_HEADER, *scorings])}"
    return text
