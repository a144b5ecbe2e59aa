"""The built-in kinds of source, each in a module of its own, and reading sources of any kind."""

from repro_pipelines.data.sources.kinds import KINDS, connector_of, read_by, source_at, source_of
from repro_pipelines.data.sources.resolved import ResolvedSources, Screen, unscreened
from repro_pipelines.data.sources.versions import current_version

__all__ = [
    "KINDS",
    "ResolvedSources",
    "Screen",
    "connector_of",
    "current_version",
    "read_by",
    "source_at",
    "source_of",
    "unscreened",
]
