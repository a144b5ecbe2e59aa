"""`repro replay`."""

from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from repro_pipelines.api import Project
from repro_pipelines.cli.output import (
    Report,
    columns,
    reporting,
)
from repro_pipelines.errors import CheckError
from repro_pipelines.results import verdict_error
from repro_pipelines.store.records.decisions import Verdict

if TYPE_CHECKING:
    from repro_pipelines.replay.diagnosis import Diagnosis

_COLUMNS = ("what", "recorded", "replayed", "result")


@click.command()
@click.argument("model")
@click.option(
    "--diagnose",
    is_flag=True,
    help="Train twice here, to tell the trainer from the environment. Stores nothing.",
)
@reporting
def replay(model: str, diagnose: bool) -> Report:
    """Train a model again from the store alone, and compare."""
    project = Project()
    if diagnose:
        return _diagnosis_report(project.diagnose(model))
    id = project.resolve(model)
    return verdict_report(id, project.replay(id))


def verdict_report(model: str, verdict: Verdict) -> Report:
    """Report the verdict on a model, with all that was compared."""
    rows = [(row.what, row.recorded, row.replayed, row.result) for row in verdict.comparison]
    data = {
        "model": model,
        "verdict": verdict.verdict,
        "match": verdict.match,
        "reason": verdict.reason,
        "confinement": verdict.runtime.confinement if verdict.runtime else None,
        "self_verified": verdict.self_verified,
        "comparison": [dict(zip(_COLUMNS, row, strict=True)) for row in rows],
    }
    error = verdict_error(model, verdict)
    text = verdict.verdict if error else f"{verdict.verdict}  {verdict.reason}"
    if rows:
        text = f"{columns([_COLUMNS, *rows])}\n\n{text}"
    return Report(data, text, error)


def _diagnosis_report(diagnosis: "Diagnosis") -> Report:
    text = diagnosis.explanation
    if diagnosis.proposal:
        text += f"\nIf that is to be lived with, declare replay={diagnosis.proposal}."
    error = None if diagnosis.cause == "none" else CheckError("It does not repeat.")
    return Report(asdict(diagnosis), text, error)
