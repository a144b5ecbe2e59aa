"""Stored tables: Delta tables whose versions share files, and whose every byte is verified."""

from repro_pipelines.data.tables.reader import batches, is_stored, read
from repro_pipelines.data.tables.writer import batched, write

__all__ = ["batched", "batches", "is_stored", "read", "write"]
