"""Commands by which people decide what is in production, and read what was decided."""

from typing import Any

import click

from repro_pipelines.api import Project
from repro_pipelines.cli import options
from repro_pipelines.cli.output import Report, columns, reporting
from repro_pipelines.errors import CheckError
from repro_pipelines.registry import models
from repro_pipelines.store.records.base import short
from repro_pipelines.store.records.trust import Entry, Recall, Verdict


@click.command()
@click.argument("model")
@options.reason()
@reporting
def promote(model: str, reason: str | None) -> Report:
    """Approve a model, and put it through the gate."""
    project = Project()
    model = project.resolve(model)
    pipeline = models.pipeline_of(project.ledger, model)
    return _decided(pipeline, {"model": model, "approve": True, "reason": reason})


@click.command()
@click.argument("name")
@click.option(
    "--to", metavar="MODEL", help="By default, the last production model that is not recalled."
)
@options.reason()
@reporting
def rollback(name: str, to: str | None, reason: str | None) -> Report:
    """Return to a model that was in production before."""
    return _decided(name, {"model": to, "rollback": True, "reason": reason})


def _decided(pipeline: str, config: dict[str, Any]) -> Report:
    project = Project()
    outcome = project.dagster.gate(pipeline, config)
    project.sync_mlflow()
    if not (decision := outcome.made.get("gate")):
        return Report({"promoted": False}, "", outcome.error)
    data, model = decision | {"promoted": "production" in outcome.made}, short(decision["model"])
    if not data["promoted"]:
        return Report(data, "", CheckError(f"The gate refused model {model}. {decision['reason']}"))
    return Report(data, f"Model {model} is {pipeline}'s production model ({decision['outcome']}).")


@click.command()
@click.argument("name")
@reporting
def history(name: str) -> Report:
    """Show a pipeline's signed log: who decided what, when and why."""
    entries = Project().history(name)
    lines = [
        (f"{entry.at:%Y-%m-%d %H:%M:%S}", *_what(entry), entry.by, entry.reason)
        for entry in entries
    ]
    text = columns([("when (UTC)", "what", "model", "who", "why"), *lines])
    return Report({"pipeline": name, "entries": [entry.as_json() for entry in entries]}, text)


def _what(entry: Entry) -> tuple[str, str]:
    if isinstance(entry, Recall):
        return entry.kind, short(entry.models[0]) if len(
            entry.models
        ) == 1 else f"{len(entry.models):,} models"
    return entry.verdict if isinstance(entry, Verdict) else entry.kind, short(
        getattr(entry, "model", "")
    )
