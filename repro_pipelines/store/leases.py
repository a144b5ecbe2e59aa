"""Keeping `gc` and running jobs out of each other's way.

Each side announces itself and then looks for the other, so at least one sees the other. A run waits for a
collection to end; a collection leaves alone whatever a run may need.
"""

import itertools
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta

from repro_pipelines.errors import IntegrityError, TransientError
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import Value, canonical, now

log = logging.getLogger(__name__)

RUNS, COLLECTIONS = "leases/runs", "leases/collections"
_LONGEST_STEP_S, _BETWEEN_STEPS_S = 30 * 24 * 3600, 6 * 3600


class Lease(Value, frozen=True):
    run: str
    pipeline: str | None
    expires: datetime


def _path(folder: str, lease: Lease) -> str:
    return f"{folder}/{lease.run}-{lease.pipeline}.json"


def take(store: Store, folder: str, run: str, pipeline: str | None, seconds: float) -> Lease:
    lease = Lease(run=run, pipeline=pipeline, expires=now() + timedelta(seconds=seconds))
    store.put(_path(folder, lease), canonical(lease.as_json()))
    return lease


def release(store: Store, folder: str, lease: Lease) -> None:
    store.delete(_path(folder, lease))


def held(store: Store, folder: str) -> Iterator[Lease]:
    """Expired ones too."""
    for name in store.children(folder):
        with suppress(IntegrityError):  # It has just been released.
            yield Lease.parse(store.get(f"{folder}/{name}"), name)


@contextmanager
def working(store: Store, run: str, pipeline: str | None) -> Iterator[None]:
    """Hold a lease for one step, and for a while after it: the run's next step may be queued."""
    take(store, RUNS, run, pipeline, _LONGEST_STEP_S)
    _wait_for_collections(store)
    try:
        yield
    finally:
        with suppress(TransientError):  # The step's own error says more.
            take(store, RUNS, run, pipeline, _BETWEEN_STEPS_S)


def _wait_for_collections(store: Store) -> None:
    for waited in itertools.count():
        if not any(lease.expires > now() for lease in held(store, COLLECTIONS)):
            return
        if waited == 4:
            log.info("Waiting for `repro gc` to finish.")
        time.sleep(0.25)
