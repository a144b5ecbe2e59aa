"""Delta tables, on disk or in an object store."""

from repro_pipelines.data.sources.delta.source import DeltaSource

__all__ = ["DeltaSource"]
