"""`repro policy`."""

from typing import Any

import click

from repro_pipelines.api import Project
from repro_pipelines.cli import options
from repro_pipelines.cli.output import (
    Report,
    columns,
    reporting,
)


@click.command()
@options.assignments("--set", "changes", "NAME=VALUE", "Change a setting.")
@options.reason("Set by hand.")
@reporting
def policy(changes: dict[str, Any], reason: str) -> Report:
    """Show the verifier's policy, or sign a change to it."""
    project = Project()
    settings = dict(project.set_policy(changes, reason) if changes else project.policy())
    lines = [(name, str(value).lower()) for name, value in settings.items()]
    return Report(settings, columns([("store", str(project.store.location)), *lines]))
