"""The kinds of source that this package has, and the way from a record or a path to a source."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from repro_pipelines.data.sources.built_in import BuiltInSource
from repro_pipelines.data.sources.database import DatabaseSource
from repro_pipelines.data.sources.delta import DeltaSource
from repro_pipelines.data.sources.files import FileSource
from repro_pipelines.data.sources.folder import FolderSource
from repro_pipelines.data.sources.formats import Csv
from repro_pipelines.data.sources.iceberg import IcebergSource
from repro_pipelines.errors import DataError, listed
from repro_pipelines.pipeline import Source
from repro_pipelines.store.records.data import SourceVersion

_BUILT_IN: list[type[BuiltInSource]] = [
    DeltaSource,
    FileSource,
    FolderSource,
    DatabaseSource,
    IcebergSource,
]
KINDS = {kind.connector: kind for kind in _BUILT_IN}


def connector_of(source: Source) -> str:
    """Return the name under which a source's kind is recorded.

    A user's subclass of a built-in kind may read other rows, so it is a kind of its own.
    """
    kind = type(source)
    if issubclass(kind, BuiltInSource) and kind in _BUILT_IN:
        return kind.connector
    return f"custom:{kind.__qualname__}"


def source_of(record: SourceVersion, declared: Iterable[Source] = ()) -> Source:
    """Return the source that a version is of.

    Nothing in a store is ever imported, so a user's own kind must be among those `declared`.
    """
    if record.connector in KINDS:
        kind = KINDS[record.connector]
        return kind.from_record(record.name, record.location, record.options or {})
    for source in declared:
        description = source.name, connector_of(source), source.location
        if description == (record.name, record.connector, record.location):
            return source
    raise DataError(
        f"Source {record.name} is a {record.connector.removeprefix('custom:')} at "
        f"{record.location}, which no pipeline of this project declares."
    )


def source_at(path: str, csv: Mapping[str, Any] | None = None) -> Source:
    """Return a source named `input` for what is at a path. `csv` has fields of a Csv."""
    known = vars(Csv()).keys()
    if unknown := (csv or {}).keys() - known:
        raise DataError(f"A CSV file has no setting {listed(unknown)}. It has: {listed(known)}.")
    if "://" in path or Path(path, "_delta_log").is_dir():
        return DeltaSource("input", path)
    return FileSource("input", path, csv=Csv(**csv or {}))
