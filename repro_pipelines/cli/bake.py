"""`repro bake`."""

import click

from repro_pipelines.api import Project
from repro_pipelines.cli.output import (
    Report,
    reporting,
)
from repro_pipelines.reprs import short


@click.command()
@click.option(
    "--environments",
    is_flag=True,
    help="Inside the image: build the training environments ahead of runs.",
)
@reporting
def bake(environments: bool) -> Report:
    """Write down the commit, code and lock, so the project runs from an image with no .git."""
    project = Project()
    if environments:
        folders = [str(folder) for folder in project.build_environments()]
        return Report({"environments": folders}, "\n".join(folders))
    commit = project.bake()
    text = f"Baked commit {short(commit)} into .repro-baked.json. Copy it with the project."
    return Report({"commit": commit}, text)
