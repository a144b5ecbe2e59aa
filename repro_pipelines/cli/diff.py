"""`repro diff`."""

import json
from typing import TYPE_CHECKING, Any

import click

from repro_pipelines.api import Project
from repro_pipelines.cli.output import (
    Report,
    columns,
    reporting,
)
from repro_pipelines.errors import listed

if TYPE_CHECKING:
    from repro_pipelines.data.diff import Diff


@click.command()
@click.argument("a")
@click.argument("b")
@reporting
def diff(a: str, b: str) -> Report:
    """Show what changed between two snapshots, or the rows of two models."""
    changes = Project().diff(a, b)
    data = vars(changes) | {"columns": dict(changes.columns)}
    # Samples hold values of any type, and NaN, none of which JSON has.
    as_json = json.loads(json.dumps(data, default=str), parse_constant=str)
    return Report(as_json, "\n".join(_lines(changes)))


def _lines(changes: "Diff") -> list[str]:
    lines = [f"{changes.added:,} added, {changes.removed:,} removed, {changes.changed:,} changed"]
    if changes.columns:
        counts = [(name, f"{count:,}") for name, count in changes.columns.most_common()]
        lines += ["", columns([("column", "rows changed"), *counts])]
    for change in changes.schema:
        before = change["before"] or "absent"
        after = change["after"] or "absent"
        lines.append(f"schema: {change['column']} went from {before} to {after}")
    for kind, samples in changes.samples.items():
        if samples:
            lines.append(f"\n{kind}, for example:")
            lines += [f"  {_sample_text(kind, sample)}" for sample in samples]
    if changes.fold_moves is not None:
        moves = [
            f"{move['rows']:,} from {move['from']} to {move['to']}" for move in changes.fold_moves
        ]
        lines.append(f"\nids that changed fold: {listed(moves)}")
    return lines


def _sample_text(kind: str, sample: dict[str, Any]) -> str:
    if kind != "changed":
        return listed(f"{name}={value!s:.40}" for name, value in sample.items())
    values = [f"{name} {old!s:.40} -> {new!s:.40}" for name, (old, new) in sample["values"].items()]
    return f"{sample['key']}: {', '.join(values)}"
