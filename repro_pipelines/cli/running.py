"""Commands that write to the store. Each is a Dagster run on the project's instance."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import click

from repro_pipelines.api import Project
from repro_pipelines.cli import options
from repro_pipelines.cli.output import Report, columns, metrics_text, reporting
from repro_pipelines.errors import CheckError
from repro_pipelines.registry import models
from repro_pipelines.store.records.base import short


@click.command()
@click.argument("name")
@reporting
def snapshot(name: str) -> Report:
    """Snapshot a pipeline's rows, without training."""
    outcome = Project().dagster.pipeline(name, {"snapshot": {}})
    if not (made := outcome.made.get("snapshot")):
        return Report({}, "", outcome.error)
    data = {"snapshot": made["record"], "rows": made["dagster/row_count"]}
    data |= {field: made.get(field) for field in ("fingerprint", "table", "version")}
    stored = (
        f"{made['table']}, version {made['version']}"
        if data["table"]
        else "none: pinned by reference"
    )
    text = columns([_snapshot_line(made), ("table", stored)])
    return Report(data, text, outcome.error)


def _snapshot_line(made: Mapping[str, Any]) -> tuple[str, str]:
    changes = [
        f"{made[f'rows_{kind}']:,} {kind}"
        for kind in ("added", "removed", "changed")
        if made.get(f"rows_{kind}")
    ]
    since = f" ({', '.join(changes)})" if changes else ""
    return "fingerprint", f"{short(made['fingerprint'])}  {made['dagster/row_count']:,} rows{since}"


@click.command()
@click.argument("name")
@options.PARAMS
@click.option(
    "--snapshot", metavar="ID", help="Train on an earlier snapshot, named by its fingerprint."
)
@reporting
def run(name: str, params: dict[str, Any], snapshot: str | None) -> Report:
    """Snapshot, train, replay and promote.

    A run with --set or --snapshot is an experiment: it is recorded and replayed, and only a person promotes it.
    """
    return run_pipeline(Project(), name, params, snapshot)


def run_pipeline(
    project: Project, name: str, params: Mapping[str, Any], snapshot: str | None
) -> Report:
    from repro_pipelines.promotion.gate import EXPERIMENT

    outcome = project.dagster.pipeline(
        name,
        {
            "snapshot": {"snapshot": snapshot},
            "folds": {},
            "model": {"params": params},
            "replay": {},
        },
    )
    made, error = outcome.made, outcome.error
    data: dict[str, Any] = dict.fromkeys(("fingerprint", "rows", "model", "verdict"))
    data |= {"pipeline": name, "run": outcome.run_id, "promoted": False}
    lines = []
    if rows := made.get("snapshot"):
        data |= {"fingerprint": rows["fingerprint"], "rows": rows["dagster/row_count"]}
        lines.append(_snapshot_line(rows))
    if folds := made.get("folds"):
        data["folds"] = {
            key.removesuffix("_rows"): count
            for key, count in folds.items()
            if key.endswith("_rows")
        }
        lines.append(
            ("folds", "  ".join(f"{fold} {count:,}" for fold, count in data["folds"].items()))
        )
    if model := made.get("model"):
        metrics = {
            key.removeprefix("metric/"): value
            for key, value in model.items()
            if key.startswith("metric/")
        }
        data |= {"model": model["model"], "metrics": metrics}
        data |= {"trained": not model["reused"], "experiment": model["experiment"]}
        lines.append(
            ("model", f"{short(model['model'])}  {'reused' if model['reused'] else 'trained'}")
        )
        lines.append(("metrics", metrics_text(metrics)))
    if verdict := made.get("replay"):
        data |= {"verdict": verdict["verdict"], "match": verdict["match"]}
        lines.append(("verdict", f"{verdict['verdict']}  {verdict['match'] or ''}"))

    if verdict and data["experiment"]:
        data["reason"] = EXPERIMENT
    elif verdict:
        gated = project.dagster.gate(name, {"model": data["model"]}, replayed_in=outcome.run_id)
        error, decision = error or gated.error, gated.made.get("gate", {})
        data |= {
            "promoted": "production" in gated.made,
            "reason": decision.get("reason", str(error)),
        }
        if decision.get("outcome") == "refused" and not error:
            error = CheckError(f"The gate refused model {short(data['model'])}. {data['reason']}")
    if model:
        project.sync_mlflow()
        reason = "" if error else data.get("reason", "The verifier takes it from here.")
        lines.append(("promoted", f"{'yes' if data['promoted'] else 'no'}  {reason}"))
    return Report(data, columns(lines), error)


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
    return _diagnosed(model) if diagnose else replay_model(Project(), model)


def _diagnosed(wanted: str) -> Report:
    from repro_pipelines.replay.diagnosis import diagnose

    project = Project()
    found = diagnose(project.store, project.runner, project.bundle(wanted))
    advice = (
        f"\nIf that is to be lived with, declare replay={found.proposal}." if found.proposal else ""
    )
    return Report(
        asdict(found),
        found.explanation + advice,
        None if found.cause == "none" else CheckError("It does not repeat."),
    )


def replay_model(project: Project, wanted: str) -> Report:
    model = project.resolve(wanted)
    outcome = project.dagster.replay(models.pipeline_of(project.ledger, model), model)
    if not (made := outcome.made.get("replay")):
        return Report({"model": model, "verdict": "ERROR"}, "", outcome.error)
    rows = [dict(record.data) for record in made["comparison"].records]
    data = {
        field: made[field]
        for field in ("verdict", "match", "reason", "confinement", "self_verified")
    }
    table = [columns([list(rows[0]), *(list(row.values()) for row in rows)]), ""] if rows else []
    text = "\n".join(
        [*table, f"{made['verdict']}  {'' if outcome.error else made['reason']}".rstrip()]
    )
    return Report({"model": model, **data, "comparison": rows}, text, outcome.error)
