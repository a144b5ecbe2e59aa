"""`repro init`."""

from pathlib import Path

import click

from repro_pipelines.api import Project
from repro_pipelines.cli.output import (
    Report,
    reporting,
)


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@reporting
def init(folder: Path) -> Report:
    """Make a committed project with no pipeline yet."""
    root = Project.init(folder).root
    text = (
        f"Made a project in {root}.\n"
        "Next: write assets/NAME/pipeline.py and assets/NAME/trainer.py, commit them, "
        "and `repro run NAME`."
    )
    return Report({"project": str(root)}, text)
