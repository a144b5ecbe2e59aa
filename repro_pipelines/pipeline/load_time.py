"""When a declaration was read, so that a training can tell whether its commit is the same code."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_started: ContextVar[float] = ContextVar("loading_started")


def load_time() -> float:
    """Return when the loading that is under way began, or else the present time."""
    return _started.get(time.time())


@contextmanager
def loading() -> Iterator[None]:
    """Date the pipelines that are declared inside from now, before any of their files is read."""
    token = _started.set(load_time())
    try:
        yield
    finally:
        _started.reset(token)
