"""Commands for a source that was wrong."""

import sys
from collections.abc import Callable
from typing import Any

import click

from repro_pipelines.api import Project
from repro_pipelines.cli import options
from repro_pipelines.cli.output import Report, columns, reporting
from repro_pipelines.errors import CheckError, listed
from repro_pipelines.project import user_name
from repro_pipelines.recall.impact import Affected
from repro_pipelines.recall.scopes import parse_scope
from repro_pipelines.store.records.base import short
from repro_pipelines.store.records.trust import Actor

SCOPE = dict.fromkeys(("from_version", "to_version", "since", "until", "where"))


def _scoped(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--where", metavar="SQL", help="Only versions that had such rows."),
        click.option(
            "--until",
            metavar="TIME",
            help="It was wrong up to this ISO date or time (UTC by default).",
        ),
        click.option("--since", metavar="TIME", help="It was wrong from this date or time."),
        click.option(
            "--to-version", type=click.IntRange(0), help="The last Delta version that was wrong."
        ),
        click.option(
            "--from-version", type=click.IntRange(0), help="The first Delta version that was wrong."
        ),
        click.argument("source"),
    ):
        command = option(command)
    return command


@click.command()
@_scoped
@reporting
def impact(source: str, **scope: Any) -> Report:
    """List the models that a source, or an asset upstream of one, has reached."""
    return impact_of(Project(), source, scope)


def impact_of(project: Project, source: str, scope: dict[str, Any]) -> Report:
    found = project.impact(source, **scope)
    text = _table(found)
    if scope["to_version"] is not None or scope["until"]:
        text += "\nLater versions are taken to be right. Appending to a table does not take wrong rows out of it."
    return Report({"source": source, "models": [_as_json(entry) for entry in found]}, text)


def _as_json(entry: Affected) -> dict[str, Any]:
    data = {
        field: getattr(entry, field)
        for field in ("model", "pipeline", "promoted", "versions", "folds")
    }
    return data | {"affected": entry.finding.answer, "why": entry.finding.why}


def _table(models: list[Affected]) -> str:
    lines = [
        (
            short(entry.model),
            entry.pipeline,
            "production" if entry.promoted else "",
            listed(map(short, entry.versions), 4),
            entry.finding.answer,
            ", ".join(f"{fold} {count:,}" for fold, count in (entry.folds or {}).items()),
            entry.finding.why,
        )
        for entry in models
    ]
    header = ("model", "pipeline", "state", "versions", "affected", "folds", "why")
    return columns([header, *lines]) if lines else "No model is affected."


@click.command()
@_scoped
@options.reason("The source was wrong.")
@click.option(
    "--corrected",
    is_flag=True,
    help="The source is right as it stands, whatever its history suggests.",
)
@click.option("--yes", is_flag=True, help="Carry out the plan without asking.")
@reporting
def recall(source: str, reason: str, corrected: bool, yes: bool, **scope: Any) -> Report:
    """Bar the models that a wrong source reached, and replace them once it is corrected.

    It shows its plan first. Running it again continues the same recall.
    """
    return recall_source(Project(), source, scope, reason, corrected=corrected, yes=yes)


def recall_source(
    project: Project, source: str, scope: dict[str, Any], reason: str, *, corrected: bool, yes: bool
) -> Report:
    from repro_pipelines.recall.plans import Recalls

    dagster, recalls, actor = project.dagster, Recalls(project.ledger), Actor(user_name(), "")
    downstream = dagster.downstream_of(source)
    plan = recalls.plan(
        source, parse_scope(**scope), reason, actor, downstream=downstream, corrected=corrected
    )
    click.echo(f"{_table(plan.models)}\n{plan.summary}")
    data: dict[str, Any] = {
        "incident": plan.incident.id,
        "models": [_as_json(entry) for entry in plan.models],
    }
    data |= {
        "waiting_for": plan.waiting_for,
        "retrain": plan.retrain,
        "applied": False,
        "backfills": {},
    }
    if not (yes or (sys.stdin.isatty() and click.confirm("Go ahead?", err=True))):
        return Report(data, "Nothing was changed. Add --yes to carry out this plan.")

    backfills = dagster.recall(
        {"source": source, "reason": reason, "corrected": corrected, "confirm": True, **scope}
    )
    data |= {"applied": True, "backfills": backfills}
    lines, failures = [f"Incident {short(plan.incident.id)} is recorded."], []
    for pipeline, id in backfills.items():
        outcome = dagster.backfill_unless_daemon(pipeline, id)
        if outcome is None:
            lines.append(f"{pipeline}: see backfill {id} in the UI.")
        elif promoted := outcome.made.get("production"):
            lines.append(
                f"{pipeline}: model {short(promoted['model'])} is in production (backfill {id})."
            )
        else:
            failures.append(
                f"{pipeline} has no replacement in production. {outcome.error or outcome.made['gate']['reason']}"
            )
    if plan.waiting_for:
        lines.append(
            "After the correction, Dagster's daemon carries on by itself. Without one, run this again."
        )
    return Report(data, "\n".join(lines), CheckError("\n".join(failures)) if failures else None)
