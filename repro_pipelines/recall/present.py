"""The sources of a recall as they are now."""

from pathlib import Path

from repro_pipelines.data.sources import ResolvedSources, connector_of, source_of
from repro_pipelines.data.sources.built_in import PathSource
from repro_pipelines.data.sources.database import DatabaseSource
from repro_pipelines.errors import ReproError
from repro_pipelines.pipeline import Source
from repro_pipelines.recall.declared import Declared
from repro_pipelines.store.records.data import SourceVersion


class Present:
    """Looks at each source once, so that all of a plan is about one version of it."""

    def __init__(self, root: Path, declared: Declared) -> None:
        self._root = root
        self._declared = declared
        self._looks: dict[str, ResolvedSources | ReproError] = {}

    def declared_as(self, name: str, last_seen: SourceVersion | None) -> Source | None:
        """Return the project's source of this name, or else the same one under a new name."""
        sources = self._declared.sources
        named = [source for source in sources if source.name == name]
        renamed = [source for source in sources if last_seen and _is_source_of(source, last_seen)]
        return next(iter([*named, *renamed]), None)

    def look(
        self, name: str, last_seen: SourceVersion | None
    ) -> ResolvedSources | ReproError | None:
        """Hold a source at its version, or return why it does not read. None means it is unknown.

        A correction may come as a new path, query or setting, so the declaration counts if there
        is one.
        """
        source = self.declared_as(name, last_seen)
        if source is None and last_seen and not last_seen.is_custom:
            source = source_of(last_seen)
        return self._hold(source) if source else None

    def version(self, name: str, last_seen: SourceVersion | None) -> SourceVersion | None:
        """Return the version that a source is at, if it reads."""
        source = self.look(name, last_seen)
        return source.versions[0] if isinstance(source, ResolvedSources) else None

    def files(self) -> list[ResolvedSources]:
        """Hold each of the project's sources that is plain files, if it reads."""
        looks = [
            self._hold(source)
            for source in self._declared.sources
            if isinstance(source, PathSource) and not source.has_history
        ]
        return [look for look in looks if isinstance(look, ResolvedSources)]

    def _hold(self, source: Source) -> ResolvedSources | ReproError:
        key = f"{connector_of(source)} {source!r}"
        if key not in self._looks:
            try:
                self._looks[key] = ResolvedSources.now([source], self._root)
            except ReproError as error:
                self._looks[key] = error
        return self._looks[key]


def _is_source_of(source: Source, version: SourceVersion) -> bool:
    """Tell whether a source is the one that a version was read from, but for its name."""
    if isinstance(source, DatabaseSource) and source.options != version.options:
        return False
    return (connector_of(source), source.location) == (version.connector, version.location)
