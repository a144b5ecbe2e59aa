"""The group of all commands, and what happens around them."""

import os

import click

from repro_pipelines.cli import (
    audit,
    bake,
    compare,
    demo,
    diff,
    export,
    fingerprint,
    gc,
    image,
    init,
    keys,
    mlflow,
    models,
    pin,
    policy,
    predict,
    promote,
    recall,
    replay,
    rows,
    train,
    trial,
    ui,
)
from repro_pipelines.cli.output import print_json

_BAD_USAGE = 2
_SECTIONS = {
    "Start": [init.init, demo.demo, ui.ui],
    "Train": [train.run, trial.try_, train.snapshot, replay.replay, pin.pin],
    "Ask": [
        models.list_models,
        models.show,
        rows.rows,
        diff.diff,
        compare.compare,
        fingerprint.fingerprint,
    ],
    "Decide": [promote.promote, promote.rollback, promote.history, recall.impact, recall.recall],
    "Use": [predict.predict, export.export, mlflow.mlflow],
    "Look after": [audit.verify, audit.audit, export.restore, gc.gc, policy.policy, keys.keys],
    "Deploy": [image.image, bake.bake],
}


class _GroupInSections(click.Group):
    """A group whose help lists its commands by what they are for."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in _SECTIONS.items():
            lines = [(f"{each.name:<11}", each.get_short_help_str(100)) for each in commands]
            with formatter.section(title):
                formatter.write_dl(lines)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # Click would print an empty line for it.
            raise click.Abort from None


@click.group(
    cls=_GroupInSections,
    commands=[command for section in _SECTIONS.values() for command in section],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="repro-pipelines")
def repro() -> None:
    """Provably reproducible training runs.

    MODEL is an id, the start of one, NAME@production or NAME@latest. Commands exit with 0 when all
    is well, 1 when a check said no, and 2 for bad input or set-up.
    """


def run(arguments: list[str]) -> int:
    """Run the command that these arguments name, and return its exit code."""
    try:
        _require_text(arguments)
        return int(repro.main(arguments, prog_name="repro", standalone_mode=False) or 0)
    except click.ClickException as error:
        if "--json" in arguments:
            print_json({"error": error.format_message()})
        error.show()
        return _BAD_USAGE
    except click.Abort:
        raise KeyboardInterrupt from None


def _require_text(arguments: list[str]) -> None:
    for argument in arguments:
        if argument != argument.encode(errors="replace").decode():
            raise click.UsageError(f"{os.fsencode(argument)!r} is not UTF-8 text.")
