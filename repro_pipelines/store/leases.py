"""Keeping `gc` and running jobs out of each other's way.

Each side announces itself and then looks for the other, so at least one sees the other. A run
waits for a collection to end; a collection leaves alone whatever a run may need.
"""

import itertools
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta

from repro_pipelines.errors import IntegrityError, TransientError
from repro_pipelines.store import layout
from repro_pipelines.store.objects import Store, StoreAccessError
from repro_pipelines.store.records.base import Value, canonical, now

log = logging.getLogger(__name__)

RUNS = layout.RUN_LEASES
COLLECTIONS = layout.COLLECTION_LEASES

_LONGEST_STEP_S = 30 * 24 * 3600
_BETWEEN_STEPS_S = 6 * 3600
_POLL_S = 0.25
_POLLS_BEFORE_SAYING_SO = 4


class Lease(Value, frozen=True, extra="ignore"):
    """A run's word that it is at work, on one pipeline or on the whole store."""

    run: str
    pipeline: str | None
    expires: datetime

    @property
    def has_expired(self) -> bool:
        """Whether its time is up, as when its run was killed."""
        return self.expires <= now()


def take(store: Store, folder: str, run: str, pipeline: str | None, seconds: float) -> Lease:
    """Take a lease for so many seconds from now, or renew it."""
    lease = Lease(run=run, pipeline=pipeline, expires=now() + timedelta(seconds=seconds))
    store.put(layout.lease(folder, run, pipeline), canonical(lease.as_json()))
    return lease


def release(store: Store, folder: str, lease: Lease) -> None:
    """Give a lease up."""
    store.delete(layout.lease(folder, lease.run, lease.pipeline))


def held(store: Store, folder: str) -> Iterator[Lease]:
    """Yield the leases that have not been released, whether or not they have expired."""
    for name in store.children(folder):
        with suppress(IntegrityError):  # It has just been released.
            yield Lease.parse(store.get(f"{folder}/{name}"), name)


@contextmanager
def working(store: Store, run: str, pipeline: str | None) -> Iterator[None]:
    """Hold a lease for one step, and for a while after it, as the run's next may be queued."""
    take(store, RUNS, run, pipeline, _LONGEST_STEP_S)
    try:
        _wait_for_collections(store)
        yield
    finally:
        with suppress(TransientError, StoreAccessError):  # The step's own error says more.
            take(store, RUNS, run, pipeline, _BETWEEN_STEPS_S)


def _wait_for_collections(store: Store) -> None:
    for polls in itertools.count():
        if all(lease.has_expired for lease in held(store, COLLECTIONS)):
            return
        if polls == _POLLS_BEFORE_SAYING_SO:
            log.info("Waiting for `repro gc` to finish.")
        time.sleep(_POLL_S)
