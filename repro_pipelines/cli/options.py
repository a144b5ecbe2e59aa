"""Options that several commands take."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from repro_pipelines.errors import DataError

Decorator = Callable[[Callable[..., None]], Callable[..., None]]

_PYTHON_CONSTANTS = {"True": True, "False": False, "None": None}


def assignments(flag: str, into: str, metavar: str, help: str) -> Decorator:
    """Return an option that takes NAME=VALUE any number of times, and gives a dict."""
    return click.option(
        flag, into, multiple=True, metavar=metavar, callback=_parse_assignments, help=help
    )


def _parse_assignments(
    _context: click.Context, option: click.Parameter, assignments: tuple[str, ...]
) -> dict[str, Any]:
    values = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise click.BadParameter(f"expected {option.metavar}; found {assignment!r}.")
        values[name] = _parse_value(text)
    return values


def _parse_value(text: str) -> Any:
    """Read a value as JSON or as Python's True, False or None, or else take it as text."""
    if text in _PYTHON_CONSTANTS:
        return _PYTHON_CONSTANTS[text]
    try:
        return json.loads(text)
    except ValueError:
        return text


def reason(default: str | None = None) -> Decorator:
    """Return the option by which a person says why."""
    return click.option("--reason", default=default, help="Why; it is kept in the signed log.")


PARAMS = assignments("--set", "params", "PARAM=VALUE", "Override a parameter.")
CSV = assignments(
    "--csv", "csv", "FIELD=VALUE", "What a source would declare in Csv(...), such as nulls=NA."
)


@contextmanager
def pointing_to_csv_option() -> Iterator[None]:
    """Where an error advises declaring a Csv, add how a command takes one."""
    try:
        yield
    except DataError as error:
        if "Csv(" not in str(error):
            raise
        advice = "This command takes Csv(FIELD=VALUE) as --csv FIELD=VALUE."
        raise DataError(f"{error}\n{advice}") from error
