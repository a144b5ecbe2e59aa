"""Listing and digesting the files that a source is made of, on disk or in an object store."""

from repro_pipelines.data.sources.listing.digests import digests_of, in_batches
from repro_pipelines.data.sources.listing.disk import DiskFolder
from repro_pipelines.data.sources.listing.folders import File, Folder, changed_error
from repro_pipelines.data.sources.listing.selection import Selection, folder_at, select
from repro_pipelines.data.sources.listing.table_formats import is_delta_table, require_no_table

__all__ = [
    "DiskFolder",
    "File",
    "Folder",
    "Selection",
    "changed_error",
    "digests_of",
    "folder_at",
    "in_batches",
    "is_delta_table",
    "require_no_table",
    "select",
]
