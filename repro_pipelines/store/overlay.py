"""A scratch layer over a store, for work that must leave nothing behind."""

from collections.abc import Iterator
from pathlib import Path

from repro_pipelines.store.objects import Store


class Overlay(Store):
    """Writes to a scratch folder, and reads from there or else from the store beneath."""

    def __init__(self, scratch: Path, base: Store) -> None:
        super().__init__(scratch, base.project)
        self._base = base
        self.overlap = base.overlap

    def get(self, path: str) -> bytes:
        return super().get(path) if super().exists(path) else self._base.get(path)

    def stream(self, path: str) -> Iterator[bytes]:
        return super().stream(path) if super().exists(path) else self._base.stream(path)

    def exists(self, path: str) -> bool:
        return super().exists(path) or self._base.exists(path)

    def children(self, folder: str) -> list[str]:
        return sorted({*super().children(folder), *self._base.children(folder)})
