"""Fingerprinting a table or a file by its path, with no pipeline and no store."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from repro_pipelines.data import query, sources
from repro_pipelines.data.fingerprint import Fingerprinter
from repro_pipelines.pipeline import PathLike, nearest_project
from repro_pipelines.project import location_of


@dataclass(frozen=True)
class PathFingerprint:
    """The fingerprint of the rows at a path, and how many there are."""

    fingerprint: str
    rows: int


def fingerprint_path(path: PathLike, csv: Mapping[str, Any]) -> PathFingerprint:
    """Stream a Delta table, or the files of a table, through the fingerprint."""
    root = nearest_project(Path.cwd()) or Path.cwd()
    source = sources.source_at(location_of(path), csv, root)
    resolved = sources.ResolvedSources.now([source], root)
    result = query.Result.of(lambda input: input, resolved)
    whole = Fingerprinter(result.schema)
    whole.add_all(result.batches())
    return PathFingerprint(whole.result(), whole.rows)
