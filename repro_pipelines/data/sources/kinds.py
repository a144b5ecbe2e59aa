"""The kinds of source that this package has, and the way from a record or a path to a source."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from repro_pipelines.data.sources import listing
from repro_pipelines.data.sources.built_in import BuiltInSource
from repro_pipelines.data.sources.database import DatabaseSource
from repro_pipelines.data.sources.delta import DeltaSource
from repro_pipelines.data.sources.files import FileSource, is_hidden_from_spark
from repro_pipelines.data.sources.folder import FolderSource
from repro_pipelines.data.sources.formats import Csv, is_parquet
from repro_pipelines.data.sources.iceberg import IcebergSource
from repro_pipelines.data.sources.inputs import InputFiles, inputs_of
from repro_pipelines.errors import DataError, NewerFormatError, listed, summary
from repro_pipelines.pipeline import Pipeline, Source, Split
from repro_pipelines.store import buckets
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
    if isinstance(source, BuiltInSource) and not source.own_classes():
        return source.connector
    return f"custom:{type(source).__qualname__}"


def source_of(record: SourceVersion, declared: Iterable[Source] = ()) -> Source:
    """Return the source that a version is of.

    Nothing in a store is ever imported, so a user's own kind must be among those `declared`.
    """
    if record.connector in KINDS:
        kind = KINDS[record.connector]
        return kind.from_record(record.name, record.location, record.options or {})
    if record.connector == InputFiles.connector:
        return InputFiles(record.name, record.location)
    if not record.is_custom:
        raise NewerFormatError(
            f"Source {record.name} is of the kind {record.connector!r}, which a later release "
            "added. Upgrade repro_pipelines to read it."
        )
    for source in declared:
        description = source.name, connector_of(source), source.location
        if description == (record.name, record.connector, record.location):
            return source
    raise DataError(
        f"Source {record.name} is a {record.connector.removeprefix('custom:')} at "
        f"{record.location}, which no pipeline of this project declares."
    )


def read_by(pipeline: Pipeline) -> list[Source]:
    """Return all that a pipeline's training reads: sources, an imported split and inputs."""
    split = pipeline.split
    imported = [split.start_from] if isinstance(split, Split) and split.start_from else []
    return [*pipeline.sources, *imported, *inputs_of(pipeline)]


def source_at(
    path: str,
    csv: Mapping[str, Any] | None = None,
    root: Path | None = None,
    *,
    takes_files: bool = False,
) -> Source:
    """Return a source named `input` for the Delta table, file, folder or glob at a path or URL.

    Args:
        path: An absolute path, or a URL.
        csv: Fields of a Csv.
        root: The project whose variables reach a URL. By default, the current folder.
        takes_files: Whether the rows are for a model that reads files' content. Of tables, only
            Delta and Parquet can hold that, so any other file is then a row itself.
    """
    known = vars(Csv()).keys()
    if unknown := (csv or {}).keys() - known:
        raise DataError(f"A CSV file has no setting {listed(unknown)}. It has: {listed(known)}.")
    table = DeltaSource("input", path)  # It refuses a URL that has a password.
    if "://" in path and not buckets.is_object_store(path):
        return table
    root = root or Path.cwd()
    try:
        if listing.is_delta_table(listing.folder_at(path, root)):
            return table
        if takes_files:
            files = listing.select(path, root, is_hidden_from_spark).files
            if not files or not all(is_parquet(file.path) for file in files):
                return FolderSource("input", path)
    except OSError as error:
        raise DataError(f"Cannot read {path}: {summary(error)}") from error
    return FileSource("input", path, csv=Csv(**csv or {}))
