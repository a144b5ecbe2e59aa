"""`repro pin`."""

import click

from repro_pipelines.api import Project
from repro_pipelines.cli.output import (
    Report,
    reporting,
)
from repro_pipelines.project import current_root
from repro_pipelines.reprs import short
from repro_pipelines.store import pins


@click.command()
@click.argument("name")
@click.argument("snapshot", required=False)
@click.option("--remove", is_flag=True, help="Follow the sources again.")
@reporting
def pin(name: str, snapshot: str | None, remove: bool) -> Report:
    """Hold a pipeline to one snapshot: by default its newest, or a fingerprint's or a model's."""
    project = Project(current_root())
    path = pins.path_of(name)
    if remove:
        project.unpin(name)
        text = f"Removed {path}. Commit that, and {name} follows its sources again."
        return Report({"pin": None}, text)
    pinned = project.pin(name, snapshot)
    text = (
        f"Wrote {path}. "
        f"While it is committed, {name} trains on snapshot {short(pinned.fingerprint)}."
    )
    return Report({"pin": path, **pinned.as_json()}, text)
