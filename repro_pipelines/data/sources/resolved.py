"""Holding sources at one version each, for as long as a query reads them."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Self

import polars as pl

from repro_pipelines.data.sources import database
from repro_pipelines.data.sources.built_in import BuiltInSource
from repro_pipelines.data.sources.database import DatabaseSource, SpooledRows
from repro_pipelines.data.sources.kinds import source_of
from repro_pipelines.data.sources.versions import (
    as_record,
    current_version,
    explained,
    from_record,
)
from repro_pipelines.errors import DataError, TransientError
from repro_pipelines.pipeline import Source
from repro_pipelines.reprs import short
from repro_pipelines.store.records.base import now
from repro_pipelines.store.records.data import SourceVersion


@dataclass(frozen=True)
class ResolvedSources:
    """Sources, and the version of each that is to be read."""

    root: Path
    sources: tuple[Source, ...]
    versions: tuple[SourceVersion, ...]
    fetched: Mapping[str, SpooledRows] = field(default_factory=dict)
    """A database cannot be asked for a version again, so its rows are read at once."""

    @classmethod
    def now(cls, sources: Sequence[Source], root: Path) -> Self:
        """Hold sources at the versions that they are at now."""
        databases = [source for source in sources if type(source) is DatabaseSource]
        results = database.read(databases, root)
        versions = []
        fetched = {}
        for source in sources:
            if source.name in results:
                version, rows = results[source.name]
                versions.append(as_record(source, version, root))
                fetched[source.name] = rows
            else:
                versions.append(current_version(source, root))
        return cls(root, tuple(sources), tuple(versions), fetched)

    @classmethod
    def as_of(cls, sources: Sequence[Source], root: Path, time: datetime) -> Self:
        """Hold sources at the versions that they were at, at a time in the past."""
        if time > now():
            raise DataError(f"{time.isoformat(' ', 'seconds')} is still to come. Give a past time.")
        versions = []
        for source in sources:
            with explained(f"The history of {source.name}, at {source.location},"):
                then = as_record(source, source.version_at(root, time), root)
            versions.append(_readable_version(source, then, current_version(source, root), root))
        return cls(root, tuple(sources), tuple(versions))

    @classmethod
    def at_versions(
        cls, versions: Sequence[SourceVersion], root: Path, declared: Sequence[Source] = ()
    ) -> Self:
        """Hold sources at versions that were read before, or raise if one cannot be had again.

        A kind that a user wrote must be among the `declared` sources.
        """
        sources = [source_of(version, declared) for version in versions]
        present = cls.now(sources, root)
        readable = map(partial(_readable_version, root=root), sources, versions, present.versions)
        return cls(root, present.sources, tuple(readable), present.fetched)

    def each(self) -> list[Self]:
        """Return each source held by itself."""
        held = []
        for source, version in zip(self.sources, self.versions, strict=True):
            fetched = {name: rows for name, rows in self.fetched.items() if name == source.name}
            held.append(replace(self, sources=(source,), versions=(version,), fetched=fetched))
        return held

    def frames(self) -> dict[str, pl.LazyFrame]:
        """Return each source's rows by its name. Call `confirm` once they have been read."""
        return {
            source.name: self._scan(source, version)
            for source, version in zip(self.sources, self.versions, strict=True)
        }

    def unsorted_frames(self) -> dict[str, pl.LazyFrame]:
        """Return the rows of those sources that are quicker to read in no fixed order."""
        return {name: rows.scan_as_fetched() for name, rows in self.fetched.items()}

    def _scan(self, source: Source, version: SourceVersion) -> pl.LazyFrame:
        if source.name in self.fetched:
            return self.fetched[source.name].scan()
        with _reading(version):
            return _rows_of(source, version, self.root)

    def rows(self) -> pl.DataFrame:
        """Return all the rows of the only source."""
        (frame,) = self.frames().values()
        with _reading(self.versions[0]):
            rows = frame.collect()
        self.confirm()
        return rows

    def confirm(self) -> None:
        """Refuse rows that were read while a file was replaced or a table recreated."""
        for source, version in zip(self.sources, self.versions, strict=True):
            is_checked = isinstance(source, BuiltInSource) and source.checks_its_rows
            if source.name in self.fetched or (is_checked and not version.is_custom):
                continue
            current = current_version(source, self.root)
            has_changed = not current.has_rows_of(version)
            if current.source_id != version.source_id or (has_changed and not source.has_history):
                raise TransientError(
                    f"Source {source.name} was replaced while it was being read. Run again."
                )


Screen = Callable[[ResolvedSources, Sequence[SourceVersion]], ResolvedSources]
"""Notes in each version which corrections it passes, given the versions that were read last."""


def unscreened(sources: ResolvedSources, _earlier: Sequence[SourceVersion]) -> ResolvedSources:
    """Leave the versions as they are, so that any recall of their sources covers them."""
    return sources


def _readable_version(
    source: Source, then: SourceVersion, current: SourceVersion, root: Path
) -> SourceVersion:
    """Return the version to read in order to get the rows of an earlier one."""
    if then.is_custom and then.options != current.options:
        raise DataError(
            f"The code or the fields of source {then.name} have changed since version "
            f"{short(then.version)} was read, so it may now give other rows for that version."
        )
    if current.has_rows_of(then):
        # A compaction reorders rows, but after a VACUUM only the newer version has files for them.
        is_compacted = source.has_history and current.version != then.version
        if is_compacted and _still_reads(source, then, root):
            return then
        return current.model_copy(update={"passes": then.passes})
    if source.has_history and current.source_id == then.source_id:
        return then
    fate = "been dropped and recreated" if source.has_history else "no history, and has changed"
    raise DataError(f"Source {then.name} has {fate} since version {short(then.version)} was read.")


def _still_reads(source: Source, version: SourceVersion, root: Path) -> bool:
    """Tell whether all of a version's files are there, by counting its rows."""
    try:
        with _reading(version):
            _rows_of(source, version, root).select(pl.len()).collect()
    except DataError:
        return False
    return True


def _rows_of(source: Source, version: SourceVersion, root: Path) -> pl.LazyFrame:
    rows = source.rows(root, from_record(version))
    if not isinstance(rows, pl.LazyFrame | pl.DataFrame):
        raise DataError(
            f"Source {source.name}: rows() must return a Polars frame; found a "
            f"{type(rows).__name__}. pl.DataFrame(table) converts one of pandas or Arrow."
        )
    return rows.lazy()


def _reading(version: SourceVersion) -> AbstractContextManager[None]:
    return explained(f"Version {short(version.version)} of {version.name}, at {version.location},")
