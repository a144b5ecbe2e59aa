"""Keeping `gc` and running jobs out of each other's way.

Each side announces itself and then looks for the other, so at least one sees the other. A run waits for a
collection to end; a collection leaves alone whatever a run may need.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta

from repro_pipelines.errors import IntegrityError
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import Value, canonical, now

log = logging.getLogger(__name__)

RUNS, COLLECTIONS = "leases/runs", "leases/collections"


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


def enter(store: Store, run: str, pipeline: str | None, seconds: float) -> None:
    take(store, RUNS, run, pipeline, seconds)
    for waited in range(2**31):
        if not any(lease.expires > now() for lease in held(store, COLLECTIONS)):
            return
        if waited == 4:
            log.info("Waiting for `repro gc` to finish.")
        time.sleep(0.25)
