"""Numbered objects, by which concurrent writers agree on one order.

Each writer takes the next number with `Store.create`, and only one of them gets it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from repro_pipelines.store import layout
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import Digest, Value, canonical


def numbers(store: Store, folder: str) -> list[int]:
    """Return the numbers that are taken in a folder."""
    stems = (name.removesuffix(".json") for name in store.children(folder))
    return [int(stem) for stem in stems if stem.isascii() and stem.isdigit()]


def take(store: Store, folder: str, after: int = 0) -> int:
    """Take a number above `after` and all in a folder, with an empty object, and return it."""
    number = max([after, *numbers(store, folder)]) + 1
    while not store.create(layout.numbered(folder, number), b""):
        number += 1
    return number


class _Pointer(Value, frozen=True):
    record: Digest


@dataclass(frozen=True)
class History:
    """Record ids in the order in which they were committed, as they stood when it was opened."""

    store: Store
    folder: str
    taken: list[int]

    @classmethod
    def of_snapshots(cls, store: Store, pipeline: str) -> Self:
        """Open the history of a pipeline's snapshots."""
        return cls._open(store, layout.snapshot_history(pipeline))

    @classmethod
    def of_folds(cls, store: Store, pipeline: str, lineage: int) -> Self:
        """Open the history of one lineage of a pipeline's folds."""
        return cls._open(store, layout.folds_history(pipeline, lineage))

    @classmethod
    def of_every_lineage(cls, store: Store, pipeline: str) -> list[Self]:
        """Open the history of each lineage of a pipeline's folds, the highest first."""
        lineages = sorted(numbers(store, layout.lineages(pipeline)), reverse=True)
        return [cls.of_folds(store, pipeline, lineage) for lineage in lineages]

    @classmethod
    def _open(cls, store: Store, folder: str) -> Self:
        return cls(store, folder, numbers(store, folder))

    @property
    def length(self) -> int:
        """The highest number that is taken."""
        return max(self.taken, default=0)

    def at(self, number: int) -> str:
        """Return the id that was committed under a number."""
        path = layout.numbered(self.folder, number)
        return _Pointer.parse(self.store.get(path), path).record

    def newest_first(self) -> Iterator[str]:
        """Yield the ids from the newest back, reading each only when it is asked for."""
        return map(self.at, reversed(self.taken))

    def newest(self) -> str | None:
        """Return the id that was committed last."""
        return next(self.newest_first(), None)

    def commit(self, id: str) -> bool:
        """Make an id the newest.

        False means that another writer has committed since this was opened: open it again.
        """
        if id == self.newest():
            return True
        pointer = canonical(_Pointer(record=id).as_json())
        return self.store.create(layout.numbered(self.folder, self.length + 1), pointer)
