"""`repro promote`, `repro rollback` and `repro history`."""

from dataclasses import asdict

import click

from repro_pipelines.api import Project
from repro_pipelines.cli import options
from repro_pipelines.cli.output import (
    Report,
    columns,
    reporting,
)
from repro_pipelines.reprs import short
from repro_pipelines.results import PromotionResult
from repro_pipelines.store.records.decisions import Entry, Recall, Verdict


@click.command()
@click.argument("model")
@options.reason()
@reporting
def promote(model: str, reason: str | None) -> Report:
    """Approve a model, and put it through the gate."""
    return _decision_report(Project().promote(model, reason))


@click.command()
@click.argument("name")
@click.option(
    "--to", metavar="MODEL", help="By default, the last production model that is not recalled."
)
@options.reason()
@reporting
def rollback(name: str, to: str | None, reason: str | None) -> Report:
    """Return to a model that was in production before."""
    return _decision_report(Project().rollback(name, to, reason))


def _decision_report(result: PromotionResult) -> Report:
    data = asdict(result) | {"promoted": result.promoted}
    if result.error:
        return Report(data, error=result.error)
    text = (
        f"Model {short(result.model)} is {result.pipeline}'s production model ({result.outcome})."
    )
    return Report(data, text)


@click.command()
@click.argument("name")
@reporting
def history(name: str) -> Report:
    """Show a pipeline's signed log: who decided what, when and why."""
    entries = Project().history(name)
    text = columns([("when (UTC)", "what", "model", "who", "why"), *map(_history_line, entries)])
    if any(entry.void for entry in entries):
        text += "\nA void entry's key was revoked. It lets no model in, but may still keep one out."
    documents = [entry.as_json() | {"void": entry.void} for entry in entries]
    return Report({"pipeline": name, "entries": documents}, text)


def _history_line(entry: Entry) -> tuple[str, ...]:
    what: str = entry.verdict if isinstance(entry, Verdict) else entry.kind
    if entry.void:
        what += " (void)"
    return f"{entry.at:%Y-%m-%d %H:%M:%S}", what, _models_text(entry), entry.by, entry.reason


def _models_text(entry: Entry) -> str:
    if not isinstance(entry, Recall):
        return short(getattr(entry, "model", ""))
    if len(entry.models) == 1:
        return short(entry.models[0])
    return f"{len(entry.models):,} models"
