"""The built-in kinds of source, each in a module of its own, and reading sources of any kind."""

from repro_pipelines.data.sources.kinds import KINDS, connector_of, source_at, source_of
from repro_pipelines.data.sources.resolved import ResolvedSources, was_rewritten
from repro_pipelines.data.sources.versions import current_version

__all__ = [
    "KINDS",
    "ResolvedSources",
    "connector_of",
    "current_version",
    "source_at",
    "source_of",
    "was_rewritten",
]
