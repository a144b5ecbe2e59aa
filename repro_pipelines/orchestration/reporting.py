"""Carrying this package's progress and errors into a Dagster run, and its errors back out."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from repro_pipelines import errors
from repro_pipelines.errors import ReproError, SetupError, TransientError

_ERROR_CLASS = "error"
"""The metadata entry by which a step's failure names its class in `errors`."""
_RETRIES = 2
_INTERRUPTIONS = ("DagsterExecutionInterruptedError", "KeyboardInterrupt")


class _RunLogHandler(logging.Handler):
    """Passes each message on to a run's log."""

    def __init__(self, context: dg.OpExecutionContext) -> None:
        super().__init__()
        self._context = context

    def emit(self, record: logging.LogRecord) -> None:
        self._context.log.log(record.levelno, record.getMessage())


@contextmanager
def reported(context: dg.OpExecutionContext) -> Iterator[None]:
    """Send a step's progress to the run's log, and show its errors as messages."""
    logger = logging.getLogger("repro_pipelines")
    handler = _RunLogHandler(context)
    level = logger.level
    propagate = logger.propagate
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logger.addHandler(handler)
    try:
        yield
    except OSError as error:  # A full disk under TMPDIR, for one.
        raise _as_failure(SetupError(error)) from None
    except ReproError as error:
        # A retry policy would also restart a step that a person has interrupted.
        if isinstance(error, TransientError) and context.retry_number < _RETRIES:
            logger.warning("%s Trying again.", error)
            raise dg.RetryRequested(_RETRIES, seconds_to_wait=2**context.retry_number) from None
        raise _as_failure(error) from None
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate


def _as_failure(error: ReproError) -> dg.Failure:
    public_class = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
    return dg.Failure(str(error), {_ERROR_CLASS: public_class.__name__}, allow_retries=False)


def error_of(result: dg.ExecuteInProcessResult) -> ReproError | None:
    """Return the error that ended a run, if one did.

    Raises:
        KeyboardInterrupt: If it was interrupted, which Dagster reports as one more failure.
    """
    if result.success:
        return None
    if _was_interrupted(result):
        raise KeyboardInterrupt
    for event in result.get_step_failure_events():
        failure = event.step_failure_data.user_failure_data
        if failure and _ERROR_CLASS in failure.metadata:
            name = str(failure.metadata[_ERROR_CLASS].value)
            error_class: type[ReproError] = getattr(errors, name)
            return error_class(failure.description)
        if unexpected := event.step_failure_data.error:
            cause = unexpected.cause or unexpected
            return ReproError(f"{event.step_key} failed: {cause.message.strip()}")
    return ReproError(f"Run {result.run_id} did not finish. Its log in `repro ui` says why.")


def _was_interrupted(result: dg.ExecuteInProcessResult) -> bool:
    for event in result.all_events:
        error = getattr(event.event_specific_data, "error", None)
        while error:
            if error.cls_name in _INTERRUPTIONS:
                return True
            error = error.cause
    return False
