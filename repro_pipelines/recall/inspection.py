"""One source of an incident: how it is now, and how it has been read."""

from functools import cached_property

from repro_pipelines.data.sources import ResolvedSources
from repro_pipelines.data.sources.history import SourceHistory
from repro_pipelines.errors import DataError, ReproError
from repro_pipelines.recall.present import Present
from repro_pipelines.recall.reads import Reads
from repro_pipelines.registry.incidents import Case
from repro_pipelines.registry.screening import count_matches
from repro_pipelines.store.index import SourceRead
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import SourceVersion


class Inspection:
    """What can be seen of a recalled source.

    Attributes:
        source: The source, held at its present version, if it reads.
        version: That version.
        error: Why it does not read, if it is known and does not.
        is_declared: Whether a pipeline still reads it.
    """

    def __init__(
        self, store: Store, reads: Reads, present: Present, case: Case, name: str | None = None
    ) -> None:
        """`name` is another of the project's sources, to look at in place of the case's own."""
        self.store = store
        self.present = present
        self.incident = case.incident
        self._reads = reads
        self._case = case
        name = name or case.name
        look = present.look(name, case.source.last_seen)
        self.source = look if isinstance(look, ResolvedSources) else None
        self.version = self.source.versions[0] if self.source else None
        self.error = look if isinstance(look, ReproError) else None
        self.is_declared = present.declared_as(name, case.source.last_seen) is not None

    @cached_property
    def reads(self) -> dict[SourceRead, SourceVersion]:
        """Every read of it under any name, oldest first."""
        by_files = bool(self._case.source.identity.contents)
        return self._reads.versions(self._reads.of(self._case.concerns, by_files=by_files))

    @property
    def recalled_reads(self) -> list[SourceVersion]:
        """The versions whose rows the incident recalled when it was recorded, oldest first."""
        rows = set(self.incident.rows)
        return [version for read, version in self.reads.items() if read.rows in rows]

    @cached_property
    def matches(self) -> int | None:
        """How many of its rows meet the incident's condition now, if that can be told."""
        return self.count_matches(self.source) if self.source else None

    @property
    def history(self) -> SourceHistory:
        """The history of a source that reads."""
        assert self.source
        return SourceHistory(self.source.sources[0], self.source.root)

    def held_at(self, version: SourceVersion) -> ResolvedSources:
        """Hold a source that reads at an earlier version of the same table."""
        assert self.source
        (source,) = self.source.sources
        renamed = version.model_copy(update={"name": source.name})
        return ResolvedSources(self.source.root, (source,), (renamed,))

    def count_matches(self, source: ResolvedSources) -> int | None:
        """Return how many rows of a version meet the incident's condition, if that can be told."""
        if not self._case.source.direct:  # A derived table's columns may mean something else.
            return None
        try:
            return count_matches(self.store, self.incident, source)
        except DataError:  # A source that does not read must not keep its models from being barred.
            return None
