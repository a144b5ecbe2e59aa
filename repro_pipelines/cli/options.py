"""Options that several commands take."""

import json
from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def assignments(flag: str, into: str, metavar: str, help: str) -> Decorator:
    """NAME=VALUE, any number of times. A value is JSON or Python's True, False or None, or else text."""
    return click.option(flag, into, multiple=True, metavar=metavar, callback=_parsed, help=help)


def _parsed(_: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, Any]:
    parsed = {}
    for name, equals, text in (assignment.partition("=") for assignment in given):
        if not equals:
            raise click.BadParameter(f"expected {option.metavar}; found {name!r}.")
        try:
            parsed[name] = json.loads(
                {"True": "true", "False": "false", "None": "null"}.get(text, text)
            )
        except ValueError:
            parsed[name] = text
    return parsed


def reason(default: str | None = None) -> Decorator:
    return click.option("--reason", default=default, help="Why; it is kept in the signed log.")


PARAMS = assignments("--set", "params", "PARAM=VALUE", "Override a parameter.")
CSV = assignments(
    "--csv", "csv", "FIELD=VALUE", "What a source would declare in Csv(...), such as nulls=NA."
)
