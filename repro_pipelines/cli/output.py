"""What every command shares: a report on stdout, progress and errors on stderr, an exit code."""

import functools
import json
import logging
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field
from typing import Any

import click

from repro_pipelines.cli.interrupts import raise_if_interrupted
from repro_pipelines.errors import ReproError, SetupError

_QUIET_S = 10
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")


@dataclass(frozen=True)
class Report:
    """A command's answer, for programs and for people. It can be both an answer and a failure."""

    data: dict[str, Any] = field(default_factory=dict)
    text: str = ""
    error: ReproError | None = None


def columns(rows: Iterable[Sequence[object]]) -> str:
    """Lay rows out in aligned columns, a line for each."""
    cells = [[_escaped(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _escaped(text: str) -> str:
    """Show a line break or an escape in someone's text, so that it does not act."""
    return _CONTROL_CHARACTER.sub(lambda character: repr(character[0])[1:-1], text)


def metrics_text(metrics: Mapping[str, float]) -> str:
    """Write metrics on one line."""
    return "  ".join(f"{name} {value:.4g}" for name, value in metrics.items())


def counts_text(counts: Mapping[str, int], separator: str = "  ") -> str:
    """Write counts on one line."""
    return separator.join(f"{name} {count:,}" for name, count in counts.items())


def wants_json() -> bool:
    """Tell whether the running command was given --json."""
    return bool(click.get_current_context().params["as_json"])


def print_json(data: Mapping[str, Any]) -> None:
    """Print the one object that --json promises."""
    click.echo(json.dumps(data))


def reporting(function: Callable[..., Report]) -> Callable[..., None]:
    """Give a command --json, progress, and errors without tracebacks."""

    @click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
    @functools.wraps(function)
    def command(as_json: bool, **arguments: Any) -> None:
        try:
            # A project's own prints must not end up inside the JSON.
            with _showing_progress(), redirect_stdout(sys.stderr if as_json else sys.stdout):
                report = function(**arguments)
        except ReproError as error:
            report = Report(error=error)
        except OSError as error:
            report = Report(error=SetupError(error))
        raise_if_interrupted()
        _print_report(report, as_json)
        if report.error:
            sys.exit(report.error.exit_code)

    return command


def _print_report(report: Report, as_json: bool) -> None:
    if as_json and report.error:
        print_json(report.data | {"error": str(report.error)})
    elif as_json:
        print_json(report.data)
    elif report.text:
        click.echo(report.text)
    if report.error:
        click.echo(f"Error: {report.error}", err=True)


class _ProgressHandler(logging.Handler):
    """Prints each message, and a sign of life when there has been none for a while."""

    def __init__(self) -> None:
        super().__init__()
        self.done = threading.Event()
        self._last_message_at = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        self._last_message_at = time.monotonic()
        click.secho(record.getMessage(), dim=True, err=True)

    def keep_alive(self) -> None:
        """Until `done`, speak up after a silence, and again each time that it has doubled."""
        patience_s = _QUIET_S
        while not self.done.wait(1):
            silence_s = time.monotonic() - self._last_message_at
            if silence_s < _QUIET_S:
                patience_s = _QUIET_S
            elif silence_s >= patience_s:
                click.secho(f"... still working ({silence_s:.0f} s)", dim=True, err=True)
                patience_s *= 2


@contextmanager
def _showing_progress() -> Iterator[None]:
    logger = logging.getLogger("repro_pipelines")
    handler = _ProgressHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    threading.Thread(target=handler.keep_alive, daemon=True).start()
    try:
        yield
    finally:
        handler.done.set()
        logger.removeHandler(handler)
