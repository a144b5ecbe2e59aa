"""What every command shares: one report on stdout, progress and errors on stderr, and the exit code."""

import functools
import json
import logging
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from typing import Any

import click

from repro_pipelines.errors import ReproError, SetupError

_QUIET_S = 10
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


@dataclass(frozen=True)
class Report:
    """A command's answer, for programs and for people. It can be both an answer and a failure."""

    data: dict[str, Any]
    text: str
    error: ReproError | None = None


def columns(rows: Iterable[Sequence[object]]) -> str:
    """A line for each row. A line break or an escape in someone's text is shown, and does not act."""
    cells = [
        [_CONTROL.sub(lambda found: repr(found[0])[1:-1], str(cell)) for cell in row]
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def metrics_text(metrics: Mapping[str, float]) -> str:
    return "  ".join(f"{name} {value:.4g}" for name, value in metrics.items())


def wants_json() -> bool:
    return bool(click.get_current_context().params["as_json"])


def print_failure(message: str) -> None:
    click.echo(json.dumps({"error": message}))


def reporting(function: Callable[..., Report]) -> Callable[..., None]:
    """Give a command --json, progress, and errors without tracebacks."""

    @click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
    @functools.wraps(function)
    def command(as_json: bool, **arguments: Any) -> None:
        try:
            # A project's own prints must not end up inside the JSON.
            with _progress(), redirect_stdout(sys.stderr if as_json else sys.stdout):
                report = function(**arguments)
        except ReproError as error:
            report = Report({}, "", error)
        except OSError as error:
            report = Report({}, "", SetupError(str(error)))
        if as_json:
            click.echo(
                json.dumps(report.data | ({"error": str(report.error)} if report.error else {}))
            )
        elif report.text:
            click.echo(report.text)
        if report.error:
            click.echo(f"Error: {report.error}", err=True)
            if "csv" in arguments and "Csv(" in str(report.error):
                click.echo("This command takes Csv(FIELD=VALUE) as --csv FIELD=VALUE.", err=True)
            sys.exit(report.error.exit_code)

    return command


class _Progress(logging.Handler):
    """Prints each message, and a sign of life when there has been none for a while."""

    def __init__(self) -> None:
        super().__init__()
        self.last = time.monotonic()
        self.done = threading.Event()

    def emit(self, record: logging.LogRecord) -> None:
        self.last = time.monotonic()
        click.secho(record.getMessage(), dim=True, err=True)

    def keep_alive(self) -> None:
        patience = _QUIET_S
        while not self.done.wait(1):
            if (quiet := time.monotonic() - self.last) < _QUIET_S:
                patience = _QUIET_S
            elif quiet >= patience:
                click.secho(f"... still working ({quiet:.0f} s)", dim=True, err=True)
                patience *= 2


@contextmanager
def _progress() -> Iterator[None]:
    logger, handler = logging.getLogger("repro_pipelines"), _Progress()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    threading.Thread(target=handler.keep_alive, daemon=True).start()
    try:
        yield
    finally:
        handler.done.set()
        logger.removeHandler(handler)
