"""Numbered objects, by which concurrent writers agree on one order: each takes the next number with `Store.create`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import Digest, Value, canonical


def numbered(folder: str, number: int) -> str:
    return f"{folder}/{number:08d}.json"


def numbers(store: Store, folder: str) -> list[int]:
    """Those that are taken, in order."""
    stems = (name.removesuffix(".json") for name in store.children(folder))
    return [int(stem) for stem in stems if stem.isascii() and stem.isdigit()]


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
        return cls._open(store, f"pipelines/{pipeline}/snapshots")

    @classmethod
    def of_folds(cls, store: Store, pipeline: str, lineage: int) -> Self:
        return cls._open(store, f"pipelines/{pipeline}/folds/{lineage}")

    @classmethod
    def of_every_lineage(cls, store: Store, pipeline: str) -> list[Self]:
        """Of the pipeline's folds, the highest lineage first."""
        lineages = sorted(numbers(store, f"pipelines/{pipeline}/folds"), reverse=True)
        return [cls.of_folds(store, pipeline, lineage) for lineage in lineages]

    @classmethod
    def _open(cls, store: Store, folder: str) -> Self:
        return cls(store, folder, numbers(store, folder))

    def at(self, number: int) -> str:
        path = numbered(self.folder, number)
        return _Pointer.parse(self.store.get(path), path).record

    def newest_first(self) -> Iterator[str]:
        return map(self.at, reversed(self.taken))

    def newest(self) -> str | None:
        return next(self.newest_first(), None)

    def commit(self, id: str) -> bool:
        """False means that another writer has committed since this was opened: open it again and recompute."""
        if id == self.newest():
            return True
        path = numbered(self.folder, max(self.taken, default=0) + 1)
        return self.store.create(path, canonical(_Pointer(record=id).as_json()))
