"""`repro keys`."""

import click

from repro_pipelines.api import Project
from repro_pipelines.cli.output import (
    Report,
    columns,
    reporting,
)
from repro_pipelines.trust.keys import ROLES, Keys, Role


@click.group()
def keys() -> None:
    """List, rotate and revoke signing keys."""


@keys.command("list")
@reporting
def list_keys() -> Report:
    """List the keys that are trusted, retired or revoked."""
    return _keys_report(Project().keys)


@keys.command()
@click.argument("role", type=click.Choice(ROLES))
@reporting
def rotate(role: Role) -> Report:
    """Make a role a new key. What the old one signed still verifies."""
    project = Project()
    project.keys.rotate(role)
    return _keys_report(project.keys)


@keys.command()
@click.argument("id")
@reporting
def revoke(id: str) -> Report:
    """Stop trusting a key. What it signed can no longer let a model through.

    Its models, PASSes, promotions and policy stop counting. What keeps a model out stays in force:
    FAILs, recalls, missed comparisons, and a person's taking a model out of production.
    """
    project = Project()
    project.keys.revoke(id)
    return _keys_report(project.keys)


def _keys_report(keys: Keys) -> Report:
    header = ("id", "role", "state")
    rows = [(key.id, key.role, key.state) for key in keys.public_keys]
    data = {
        "folder": str(keys.folder),
        "keys": [dict(zip(header, row, strict=True)) for row in rows],
    }
    return Report(data, f"{keys.folder}\n{columns([header, *rows])}")
