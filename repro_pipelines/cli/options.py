"""Options that several commands take."""

import ast
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import click

from repro_pipelines.errors import DataError

Decorator = Callable[[Callable[..., None]], Callable[..., None]]

_PYTHON_CONSTANTS = {"True": True, "False": False, "None": None}
_CSV_LISTS = ("nulls", "text", "columns")


def assignments(flag: str, into: str, metavar: str, help: str) -> Decorator:
    """Return an option that takes NAME=VALUE any number of times, and gives a dict."""
    return click.option(
        flag, into, multiple=True, metavar=metavar, callback=_parse_assignments, help=help
    )


def _parse_assignments(
    _context: click.Context, option: click.Parameter, assignments: tuple[str, ...]
) -> dict[str, Any]:
    return {name: _parse_value(text) for name, text in _split(option, assignments)}


def _split(option: click.Parameter, assignments: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """Yield the name and the text of each NAME=VALUE."""
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise click.BadParameter(f"expected {option.metavar}; found {assignment!r}.")
        yield name, text


def _parse_value(text: str) -> Any:
    """Read a value as JSON or as Python's True, False or None, or else take it as text."""
    if text in _PYTHON_CONSTANTS:
        return _PYTHON_CONSTANTS[text]
    try:
        return json.loads(text)
    except ValueError:
        return text


def _parse_csv_settings(
    _context: click.Context, option: click.Parameter, assignments: tuple[str, ...]
) -> dict[str, Any]:
    """Return the fields of a Csv. One that is a list may be given several times."""
    settings: dict[str, Any] = {}
    for name, text in _split(option, assignments):
        value = _parse_csv_value(name, text)
        if name in _CSV_LISTS:
            words = value if isinstance(value, list) else [value]
            value = [*settings.get(name, []), *words]
        settings[name] = value
    return settings


def _parse_csv_value(name: str, text: str) -> Any:
    """Read a value as text, even -999 or null, unless it is in Python's brackets or quotes."""
    if name == "skip_rows":
        return _parse_value(text)
    if text.startswith(("[", '"', "'")):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError):
                return parse(text)
    return "\t" if text == r"\t" else text


def reason(default: str | None = None) -> Decorator:
    """Return the option by which a person says why."""
    return click.option("--reason", default=default, help="Why; it is kept in the signed log.")


PARAMS = assignments("--set", "params", "PARAM=VALUE", "Override a parameter.")
CSV = click.option(
    "--csv",
    multiple=True,
    metavar="FIELD=VALUE",
    callback=_parse_csv_settings,
    help="What a source would declare in Csv(...), such as nulls=NA.",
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
