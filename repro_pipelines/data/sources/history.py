"""What happened to a source between its versions, as far as its kind can tell."""

from collections.abc import Set
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from repro_pipelines.data.sources.built_in import BuiltInSource
from repro_pipelines.data.sources.versions import as_record, explained, from_record
from repro_pipelines.errors import DataError
from repro_pipelines.pipeline import Source
from repro_pipelines.store.records.data import SourceVersion


@dataclass(frozen=True)
class SourceHistory:
    """The history of the table that is at a source's location now."""

    source: Source
    root: Path

    def version_at(self, time: datetime) -> SourceVersion | None:
        """Return the version of a time, if the source knows it."""
        try:
            with explained(self._subject):
                return as_record(self.source, self.source.version_at(self.root, time), self.root)
        except DataError:
            return None

    def version_numbered(self, number: int) -> SourceVersion | None:
        """Return the version that has a number, if the source knows it."""
        with explained(self._subject):
            version = self.source.version_numbered(self.root, number)
        return as_record(self.source, version, self.root) if version else None

    def was_rewritten(self, earlier: SourceVersion, later: SourceVersion) -> bool | None:
        """Tell whether rows changed or went between two versions, or None if it does not show."""
        if later.has_rows_of(earlier):
            return False
        with explained(self._subject):
            changes = self.source.changes(self.root, from_record(earlier), from_record(later))
        return None if changes is None else not changes.only_added

    def removed_files(self, first: int, last: SourceVersion) -> set[str]:
        """Return what the table has had since version `first`, and no longer has at `last`."""
        if not isinstance(self.source, BuiltInSource):
            return set()
        with explained(self._subject):
            return self.source.removed_files(self.root, first, from_record(last))

    def restores(self, earlier: SourceVersion, later: SourceVersion, removed: Set[str]) -> bool:
        """Tell whether the table took back a removed file, or went back to before `earlier`."""
        if not isinstance(self.source, BuiltInSource):
            return later.is_numbered and int(later.changed_in) < int(earlier.changed_in)
        with explained(self._subject):
            versions = from_record(earlier), from_record(later)
            return self.source.restores(self.root, *versions, removed)

    @property
    def _subject(self) -> str:
        return f"The history of {self.source.name}, at {self.source.location},"
