"""The `repro` command: parse, call, print. Each command imports Dagster or Polars only if it needs them."""

import os
import sys

import click

from repro_pipelines.cli import (
    data,
    deciding,
    incidents,
    inspecting,
    projects,
    running,
    trust,
    using,
)
from repro_pipelines.cli.output import print_failure

_SECTIONS = {
    "Start": [projects.init, projects.demo, projects.ui],
    "Train": [running.run, using.try_edits, running.snapshot, running.replay, data.pin],
    "Ask": [
        inspecting.list_models,
        inspecting.show,
        inspecting.rows,
        data.diff,
        using.compare,
        inspecting.fingerprint,
    ],
    "Decide": [
        deciding.promote,
        deciding.rollback,
        deciding.history,
        incidents.impact,
        incidents.recall,
    ],
    "Use": [using.predict, using.export, using.mlflow],
    "Look after": [
        inspecting.verify,
        trust.audit,
        using.restore,
        data.gc,
        trust.policy,
        trust.keys,
    ],
    "Deploy": [trust.image, projects.bake],
}


class _InSections(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [
                        (f"{command.name:<11}", command.get_short_help_str(100))
                        for command in commands
                    ]
                )


@click.group(
    cls=_InSections,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="repro-pipelines")
def repro() -> None:
    """Provably reproducible training runs.

    MODEL is an id, the start of one, NAME@production or NAME@latest. Commands exit with 0 when all is well,
    1 when a check said no, and 2 for bad input or set-up.
    """


for commands in _SECTIONS.values():
    for command in commands:
        repro.add_command(command)


def main() -> None:
    try:
        if unreadable := [
            word for word in sys.argv[1:] if word != word.encode(errors="replace").decode()
        ]:
            raise click.UsageError(f"{os.fsencode(unreadable[0])!r} is not UTF-8 text.")
        sys.exit(repro.main(prog_name="repro", standalone_mode=False))
    except click.ClickException as error:
        if "--json" in sys.argv:
            print_failure(error.format_message())
        error.show()
        sys.exit(2)
    except click.Abort:
        click.echo("Interrupted.", err=True)
        sys.exit(130)
