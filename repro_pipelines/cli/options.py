"""Options that several commands take."""

import json
from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def assignments(into: str, metavar: str, help: str) -> Decorator:
    """`--set NAME=VALUE`, any number of times. A value is JSON or Python's True, False or None, or else text."""
    return click.option("--set", into, multiple=True, metavar=metavar, callback=_parsed, help=help)


def _parsed(_: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, Any]:
    parsed = {}
    for name, equals, text in (assignment.partition("=") for assignment in given):
        if not equals:
            raise click.BadParameter(f"expected {option.metavar}; found {name!r}.")
        try:
            parsed[name] = json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
        except ValueError:
            parsed[name] = text
    return parsed


def reason(default: str | None = None) -> Decorator:
    return click.option("--reason", default=default, help="Why; it is kept in the signed log.")


PARAMS = assignments("params", "PARAM=VALUE", "Override a parameter.")
