"""`repro verify` and `repro audit`. Neither imports Dagster."""

from dataclasses import asdict

import click

from repro_pipelines.api import Project
from repro_pipelines.cli.output import (
    Report,
    reporting,
)
from repro_pipelines.errors import IntegrityError
from repro_pipelines.reprs import short


@click.command()
@click.argument("model")
@reporting
def verify(model: str) -> Report:
    """Check every signature and byte behind a model, without training."""
    project = Project()
    try:
        model = project.resolve(model)
    except IntegrityError as error:  # NAME@production is looked up in a log, which may be damaged.
        problems = [str(error)]
    else:
        problems = project.verify(model)
    data = {"model": model, "ok": not problems, "problems": problems}
    if problems:
        return Report(data, error=_as_error(problems))
    text = (
        f"Model {short(model)} is intact: its bundle, code, lock, rows, folds and log all verify."
    )
    return Report(data, text)


@click.command()
@click.option(
    "--replay",
    is_flag=True,
    help="Also run the canaries, and train each production model again. Signs nothing.",
)
@click.option(
    "--canaries",
    is_flag=True,
    help="Also try the verifier on tiny models that must get PASS, FAIL and ERROR.",
)
@reporting
def audit(replay: bool, canaries: bool) -> Report:
    """Read back the whole store, and list all that is missing, altered or orphaned."""
    result = Project().audit(replay=replay, canaries=canaries)
    lines = [f"Read {result.files:,} files and {result.models:,} models."]
    if result.orphans:
        lines.append("These are intact, and nothing refers to them:")
        lines += [f"  {path}" for path in result.orphans]
    for pipeline, verdict in result.replays.items():
        if verdict.verdict == "PASS":
            lines.append(f"Model {short(verdict.model)} of {pipeline} still replays.")
    if result.ok:
        if result.canaries:
            lines.append(f"The verifier gave {len(result.canaries)} canaries the right verdicts.")
        lines.append("Nothing is missing or altered.")
    replays = {
        pipeline: verdict.model_dump(include={"model", "verdict", "match", "reason"})
        for pipeline, verdict in result.replays.items()
    }
    data = {"ok": result.ok, **asdict(result), "replays": replays}
    error = None if result.ok else _as_error(result.problems)
    return Report(data, "\n".join(lines), error)


def _as_error(problems: list[str]) -> IntegrityError:
    return IntegrityError("\n  ".join([f"{len(problems):,} problem(s):", *problems]))
