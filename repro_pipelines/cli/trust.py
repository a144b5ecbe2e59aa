"""Commands for whoever looks after trust: audits, the verifier's policy, keys and images."""

from typing import Any

import click

from repro_pipelines.api import Project
from repro_pipelines.cli import options
from repro_pipelines.cli.output import Report, columns, reporting
from repro_pipelines.errors import IntegrityError
from repro_pipelines.trust.keys import ROLES, Keys, Role
from repro_pipelines.trust.log import SHARED


@click.command()
@reporting
def audit() -> Report:
    """Read back the whole store, and list all that is missing, altered or orphaned."""
    found = Project().audit()
    lines = [f"Read {found.files:,} files and {found.models:,} models."]
    if found.orphans:
        lines += [
            "These are intact, and nothing refers to them:",
            *(f"  {path}" for path in found.orphans),
        ]
    lines += [] if found.problems else ["Nothing is missing or altered."]
    error = IntegrityError("\n  ".join([f"{len(found.problems):,} problem(s):", *found.problems]))
    return Report(
        {"ok": not found.problems, **vars(found)},
        "\n".join(lines),
        error if found.problems else None,
    )


@click.command()
@options.assignments("--set", "changes", "NAME=VALUE", "Change a setting.")
@options.reason("Set by hand.")
@reporting
def policy(changes: dict[str, Any], reason: str) -> Report:
    """Show the verifier's policy, or sign a change to it."""
    project = Project()
    if changes:
        project.dagster.one_step("policy", {"changes": changes, "reason": reason})
    current = project.ledger.log(SHARED).policy.as_json()
    return Report(current, columns((name, str(value).lower()) for name, value in current.items()))


@click.group()
def keys() -> None:
    """List, rotate and revoke signing keys."""


def _listed(keys: Keys) -> Report:
    rows = [{"id": key.id, "role": key.role, "state": key.state} for key in keys.public]
    table = columns([("id", "role", "state"), *(list(row.values()) for row in rows)])
    return Report({"folder": str(keys.folder), "keys": rows}, f"{keys.folder}\n{table}")


@keys.command("list")
@reporting
def _list() -> Report:
    """List the keys that are trusted, retired or revoked."""
    return _listed(Project().keys)


@keys.command("rotate")
@click.argument("role", type=click.Choice(ROLES))
@reporting
def _rotate(role: Role) -> Report:
    """Make a role a new key. What the old one signed still verifies."""
    (found := Project().keys).rotate(role)
    return _listed(found)


@keys.command("revoke")
@click.argument("id")
@reporting
def _revoke(id: str) -> Report:
    """Stop trusting a key. Nothing that it signed verifies any more."""
    (found := Project().keys).revoke(id)
    return _listed(found)


@click.group()
def image() -> None:
    """Build signed training images."""


@image.command("build")
@click.argument("name")
@click.option(
    "--repository",
    required=True,
    envvar="REPRO_IMAGE_REPOSITORY",
    show_envvar=True,
    help="Where to push it.",
)
@click.option(
    "--key",
    required=True,
    envvar="REPRO_IMAGE_KEY",
    show_envvar=True,
    help="A cosign key file or KMS URI.",
)
@click.option(
    "--base",
    envvar="REPRO_BASE_IMAGE",
    show_envvar=True,
    help="By default python:X.Y-slim, for this Python.",
)
@reporting
def _build(name: str, **config: str) -> Report:
    """Build, push, sign and verify the image for a pipeline's committed code and lock."""
    built = Project().dagster.image(name, config)
    return Report(
        built, f"{built['reference']}\nWith REPRO_RUNNER=docker, {name} trains and replays in it."
    )
