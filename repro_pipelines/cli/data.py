"""Commands about snapshots: comparing them, pinning one, and freeing those that nothing needs."""

import json
from typing import Any

import click

from repro_pipelines.api import Project
from repro_pipelines.cli.output import Report, columns, reporting
from repro_pipelines.errors import NotFoundError, listed
from repro_pipelines.project import current_root
from repro_pipelines.registry import models
from repro_pipelines.store import pins
from repro_pipelines.store.records.base import short
from repro_pipelines.store.records.data import Snapshot
from repro_pipelines.store.sequences import History


@click.command()
@click.argument("a")
@click.argument("b")
@reporting
def diff(a: str, b: str) -> Report:
    """Show what changed between two snapshots, or the rows of two models."""
    found = Project().diff(a, b)
    lines = [f"{found.added:,} added, {found.removed:,} removed, {found.changed:,} changed"]
    if found.columns:
        lines += [
            "",
            columns(
                [
                    ("column", "rows changed"),
                    *((name, f"{n:,}") for name, n in found.columns.most_common()),
                ]
            ),
        ]
    lines += [
        f"schema: {c['column']} went from {c['before'] or 'absent'} to {c['after'] or 'absent'}"
        for c in found.schema
    ]
    for kind, samples in found.samples.items():
        lines += (
            [f"\n{kind}, for example:", *(f"  {_sample(kind, sample)}" for sample in samples)]
            if samples
            else []
        )
    if (moves := found.fold_moves) is not None:
        told = [f"{move['rows']:,} from {move['from']} to {move['to']}" for move in moves]
        lines.append(f"\nids that changed fold: {listed(told)}")
    data = vars(found) | {"columns": dict(found.columns)}
    # Samples hold values of any type, and NaN, none of which JSON has.
    return Report(json.loads(json.dumps(data, default=str), parse_constant=str), "\n".join(lines))


def _sample(kind: str, sample: dict[str, Any]) -> str:
    if kind == "changed":
        return f"{sample['key']}: " + ", ".join(
            f"{n} {a!s:.40} -> {b!s:.40}" for n, (a, b) in sample["values"].items()
        )
    return listed(f"{name}={value!s:.40}" for name, value in sample.items())


@click.command()
@click.argument("name")
@click.argument("snapshot", required=False)
@click.option("--remove", is_flag=True, help="Follow the sources again.")
@reporting
def pin(name: str, snapshot: str | None, remove: bool) -> Report:
    """Hold a pipeline to one snapshot: by default its newest, or else a fingerprint or a model's."""
    from repro_pipelines.data import validation

    project, path = Project(current_root()), pins.path_of(name)
    root, store = project.root, project.store
    models.require_pipeline(store, name)
    if remove:
        (root / path).unlink(missing_ok=True)
        return Report(
            {"pin": None}, f"Removed {path}. Commit that, and {name} follows its sources again."
        )
    id = (
        project.snapshot(snapshot, name)[0]
        if snapshot
        else History.of_snapshots(store, name).newest()
    )
    if id is None or (found := Snapshot.load(store, id)).pipeline != name:
        raise NotFoundError(f"{name} has no such snapshot. `repro snapshot {name}` takes one.")
    validation.require_passed(found)
    pins.write(
        root, name, written := pins.Pin(snapshot=id, fingerprint=found.fingerprint, rows=found.rows)
    )
    text = f"Wrote {path}. While it is committed, {name} trains on snapshot {short(found.fingerprint)}."
    return Report({"pin": path, **written.as_json()}, text)


@click.command()
@click.option("--delete", is_flag=True, help="Free it. Without this, nothing is changed.")
@click.option(
    "--older-than",
    "older_than_days",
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
def gc(**config: Any) -> Report:
    """Free what no kept model, ancestor, pin or running job needs."""
    found = Project().dagster.one_step("gc", config)
    what = f"{found['files']:,} file(s), {found['bytes'] / 1e6:,.1f} MB, and {len(found['models']):,} model(s)"
    lines = [f"Freed {what}." if found["deleted"] else f"Would free {what}. Add --delete to do it."]
    lines += [f"  model {short(model)}" for model in found["models"]]
    lines += [
        f"Left {name} alone: run {run} has not finished." for name, run in found["busy"].items()
    ]
    return Report(found, "\n".join(lines))
