"""The entries of the shared log that say when a source was wrong, and when it was right again."""

import shlex
from collections.abc import Iterator
from datetime import datetime
from functools import cached_property
from typing import Literal

from repro_pipelines.reprs import short
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import Digest, Value, digest_of
from repro_pipelines.store.records.data import SourceVersion, SqlEngine
from repro_pipelines.store.records.entries import LogEntry, Prohibition
from repro_pipelines.store.records.references import Erasable, Reference, blob

DEFAULT_REASON = "The source was wrong."


class Scope(Value, frozen=True):
    """When a source was wrong. Bounds are inclusive, and all that are given must hold."""

    always_stored = ("from_version", "to_version", "since", "until")

    from_version: int | None = None
    to_version: int | None = None
    since: datetime | None = None
    until: datetime | None = None

    @property
    def has_end(self) -> bool:
        """Whether it names a last version or time."""
        return self.to_version is not None or self.until is not None

    @property
    def start(self) -> "Scope":
        """The same range with an open end."""
        return Scope(from_version=self.from_version, since=self.since)


class Identity(Value, frozen=True):
    """What a source is known by under any name. A read that shares any part of it is of it."""

    ids: tuple[str, ...] = ()
    """The `source_id` of each table that it has been."""
    paths: tuple[str, ...] = ()
    """Globs for the files that it is made of."""
    contents: tuple[str, ...] = ()
    """The start of the digest of each file that it has had."""

    @cached_property
    def content_set(self) -> frozenset[str]:
        """The same as `contents`, for many look-ups."""
        return frozenset(self.contents)


class Format1Source(Value, frozen=True):
    """What format 1 said of a source. It listed the wrong versions, and not the right ones."""

    wrong_versions: tuple[str, ...]
    was_corrected: bool
    """Whether it was right again by the time of the incident, which then has no Correction."""
    wrong_rows: Digest | None


class AffectedSource(Value, frozen=True):
    """One source of an incident. Every read of it is wrong, unless something shows otherwise."""

    source: str
    direct: bool
    """False for a source that is made from the faulty one, further down Dagster's graph."""
    identity: Identity
    last_seen: SourceVersion | None
    """Its newest known version when the incident was recorded."""
    clear: tuple[str, ...] = ()
    """The states that had been read, and were from before the fault or had no wrong row."""
    format_1: Format1Source | None = None


class Incident(Prohibition, frozen=True):
    """A source was wrong."""

    shown = ("id", "source", "at", "by", "reason")

    kind: Literal["incident"] = "incident"
    id: Digest
    source: str
    scope: Scope
    where: Erasable | None = None
    """A SQL condition that picks out the wrong rows."""
    engine: SqlEngine = "polars"
    """The engine that the condition runs on."""
    affected_sources: tuple[AffectedSource, ...]
    downstream: tuple[str, ...] = ()
    """The assets that Dagster's graph derives from the source."""
    rows: tuple[str, ...] = ()
    """The start of the identity of each snapshot that a wrong version had given."""

    def read_where(self, store: Store) -> str | None:
        """Return the condition's SQL."""
        return self.where.read(store) if self.where else None

    def command(self, store: Store) -> str:
        """Return the shell line that continues this recall."""
        reason = None if self.reason == DEFAULT_REASON else self.reason
        options = self.scope.as_json() | {"where": self.read_where(store), "reason": reason}
        words = ["repro", "recall", self.source]
        for name, value in options.items():
            if value is not None:
                words += [f"--{name.replace('_', '-')}", str(value)]
        return shlex.join(words)

    def references(self) -> Iterator[Reference]:
        yield from super().references()
        for source in self.affected_sources:
            if source.format_1 and source.format_1.wrong_rows:
                yield blob(source.format_1.wrong_rows)


class Correction(LogEntry, frozen=True):
    """One of an incident's sources is right again at this version."""

    kind: Literal["correction"] = "correction"
    incident: Digest
    source: str
    version: SourceVersion | None
    """None if the source no longer exists."""
    by_person: bool = False
    matches: int | None = None
    """How many rows met the incident's condition. If none did, a later match is a relapse."""
    aliases: tuple[str, ...] = ()
    """The states of the same moment under the project's other names and globs for the source."""
    later: tuple[str, ...] = ()
    """The later states that had been read already, and do not undo the correction."""
    removed: Digest | None = None
    """A blob that lists what the source had while it was wrong, and does not have now."""
    rows: tuple[str, ...] = ()
    """More of the incident's `rows`, from the reads since it was recorded."""

    @property
    def id(self) -> str:
        """What a read that passes this correction names it by."""
        return short(digest_of(self.incident, self.source, self.at.isoformat()))

    def is_at(self, read: SourceVersion) -> bool:
        """Tell whether a read is of the very version that was found right."""
        if read.state in self.aliases:
            return True
        version = self.version
        return version is not None and read.has_rows_of(version) and read.options == version.options

    def references(self) -> Iterator[Reference]:
        yield from super().references()
        if self.removed:
            yield blob(self.removed)


class Reopening(Prohibition, frozen=True):
    """One of an incident's sources is wrong again."""

    kind: Literal["reopening"] = "reopening"
    incident: Digest
    source: str
    version: SourceVersion | None
    rows: tuple[str, ...] = ()
    """More of the incident's `rows`, as in a Correction."""
