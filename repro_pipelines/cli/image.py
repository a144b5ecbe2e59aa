"""`repro image`."""

import click

from repro_pipelines.api import Project
from repro_pipelines.cli.output import (
    Report,
    reporting,
)


@click.group()
def image() -> None:
    """Build signed training images."""


@image.command()
@click.argument("name")
@click.option("--repository", help="Where to push it. By default REPRO_IMAGE_REPOSITORY.")
@click.option("--key", help="A cosign key file or KMS URI. By default REPRO_IMAGE_KEY.")
@click.option("--base", help="By default REPRO_BASE_IMAGE, or python:X.Y-slim for this Python.")
@reporting
def build(name: str, repository: str | None, key: str | None, base: str | None) -> Report:
    """Build, push, sign and verify the image for a pipeline's committed code and lock."""
    built = Project().build_image(name, repository=repository, key=key, base=base)
    text = f"{built.reference}\nWith REPRO_RUNNER=docker, {name} trains and replays in it."
    return Report(built.as_json(), text)
