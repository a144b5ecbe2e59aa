"""Reading a Delta table's data files one after another, oldest first.

deltalake says which files there are, and which of their rows are deleted. Its own scan gives them
in another order each time, and that would change a query's ties and its sums of floats.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import obstore
import polars as pl
import pyarrow as pa
from deltalake import DeltaTable
from pyarrow import parquet

from repro_pipelines.data import parallel
from repro_pipelines.data.sources.batches import lazy_frame
from repro_pipelines.errors import DataError
from repro_pipelines.store import buckets

_ROWS_PER_BATCH = 32_768
_FEWEST_ROWS_FOR_POLARS = 10_000
_FILES_OPENED_AHEAD = 8
_LARGEST_DOWNLOAD = 16 * 2**20
"""A smaller file is fetched in one request, and a larger one piece by piece."""

_LARGE_TYPES = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}

_PHYSICAL_NAME = b"delta.columnMapping.physicalName"
_COLUMN_ID = b"delta.columnMapping.id"
_FIELD_ID = b"PARQUET:field_id"


@dataclass(frozen=True)
class _DataFile:
    """One file of a table's version."""

    url: str
    size: int
    partition_values: Mapping[str, pa.Scalar]
    is_kept: pl.Series | None
    """Whether each row is still in the table, if any is deleted. Rows past its end are kept."""

    @property
    def local_path(self) -> str | None:
        """Return the file's path if it is on disk."""
        url = urlsplit(self.url)
        return unquote(url.path) if url.scheme == "file" else None


def scan(table: DeltaTable, root: Path) -> pl.LazyFrame:
    """Return the rows of the version that a table is opened at."""
    reader = _Reader(table, root)
    return lazy_frame(reader.polars_schema, reader.batches)


class _Reader:
    """Reads the files of one version."""

    def __init__(self, table: DeltaTable, root: Path) -> None:
        # This scan also refuses a table that has a feature which deltalake does not know.
        self.polars_schema = pl.DataFrame(table.scan(predicate="false")).schema
        self._schema = pa.schema(table.schema().to_arrow(as_large_types=True))
        self._mapping = table.metadata().configuration.get("delta.columnMapping.mode", "none")
        self._table = table
        self._bucket = cache(lambda url: buckets.connect(url, buckets.storage_options(url, root)))

    def batches(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        """Yield these columns of every row."""
        fields = [self._schema.field(name) for name in columns]
        files = _data_files(self._table)
        contents = parallel.streamed(self._open, files, _FILES_OPENED_AHEAD)
        for file, content in zip(files, contents, strict=True):
            position = 0
            for rows in self._read(file, content, fields):
                yield _without_deleted(rows, file.is_kept, position)
                position += rows.height

    def _open(self, file: _DataFile) -> parquet.ParquetFile:
        try:
            return self._open_parquet(file)
        except FileNotFoundError:
            raise DataError(
                f"Version {self._table.version()} of the table at {self._table.table_uri} needs "
                f"{file.url.rpartition('/')[2]}, which is gone. A VACUUM removes such files."
            ) from None

    def _open_parquet(self, file: _DataFile) -> parquet.ParquetFile:
        url = urlsplit(file.url)
        path = unquote(url.path)
        content: Any = path
        if url.scheme != "file":
            bucket = self._bucket(f"{url.scheme}://{url.netloc}")
            if file.size <= _LARGEST_DOWNLOAD:
                content = pa.BufferReader(bucket.get(path.lstrip("/")).bytes().to_bytes())
            else:
                content = _RemoteFile(obstore.open_reader(bucket, path.lstrip("/")))
        return parquet.ParquetFile(
            content,
            coerce_int96_timestamp_unit="us",
            binary_type=pa.binary_view(),
            arrow_extensions_enabled=False,
            pre_buffer=False,
        )

    def _read(
        self, file: _DataFile, content: parquet.ParquetFile, fields: Sequence[pa.Field]
    ) -> Iterator[pl.DataFrame]:
        """Yield a file's rows under the table's names and types, with deleted rows too."""
        names_by_id = _names_by_id(content.schema_arrow) if self._mapping == "id" else None
        if names_by_id == {}:
            raise DataError(f"{file.url} has no field ids, which its table maps columns by.")
        as_stored = {field.name: self._as_stored(field, names_by_id) for field in fields}
        in_file = {name.lower(): name for name in content.schema_arrow.names}
        names_in_file = {
            name: in_file[stored.name.lower()]
            for name, stored in as_stored.items()
            if stored.name.lower() in in_file and name not in file.partition_values
        }
        stored_fields = [field for field in fields if field.name in names_in_file]
        if _suits_polars(file, content, stored_fields, names_in_file):
            frames = _read_with_polars(file, content, names_in_file)
        else:
            frames = _read_with_arrow(content, stored_fields, as_stored, names_in_file)
        wanted = pl.Schema((field.name, self.polars_schema[field.name]) for field in fields)
        for rows in frames:
            yield rows if rows.schema == wanted else self._with_every_field(rows, file, fields)

    def _with_every_field(
        self, rows: pl.DataFrame, file: _DataFile, fields: Sequence[pa.Field]
    ) -> pl.DataFrame:
        """Add the partition's columns, and nulls for those that are newer than the file."""
        present = set(rows.columns)
        columns = []
        for field in fields:
            if field.name in present:
                values = rows.get_column(field.name)
            elif field.name in file.partition_values:
                values = pl.Series(
                    field.name, pa.repeat(file.partition_values[field.name], rows.height)
                )
            else:
                values = pl.Series(field.name, pa.nulls(rows.height, field.type))
            columns.append(values.cast(self.polars_schema[field.name]))
        return pl.DataFrame(columns)

    def _as_stored(self, field: pa.Field, names_by_id: Mapping[bytes, str] | None) -> pa.Field:
        """Return a field under the names that a file has for it, and for those within it."""
        metadata = field.metadata or {}
        name = field.name
        if names_by_id is not None and _COLUMN_ID in metadata:
            name = names_by_id.get(metadata[_COLUMN_ID], f"missing {name}")
        elif self._mapping == "name" and _PHYSICAL_NAME in metadata:
            name = metadata[_PHYSICAL_NAME].decode()

        dtype = field.type
        parts = [self._as_stored(part, names_by_id) for part in _parts(dtype)]
        if pa.types.is_struct(dtype):
            dtype = pa.struct(parts)
        elif pa.types.is_map(dtype):
            dtype = pa.map_(*parts[0].type.fields)
        elif parts:
            dtype = (pa.large_list if pa.types.is_large_list(dtype) else pa.list_)(parts[0])
        return field.with_name(name).with_type(dtype)


class _RemoteFile:
    """An object in a bucket, with the interface that Arrow expects of a file."""

    closed = False

    def __init__(self, reader: Any) -> None:
        self._reader = reader
        self.seek = reader.seek
        self.tell = reader.tell
        self.close = reader.close

    def read(self, size: int) -> bytes:
        """Return the next bytes."""
        return bytes(self._reader.read(size))


def _data_files(table: DeltaTable) -> list[_DataFile]:
    """Return a version's files, by the time at which the log says that each was written."""
    vectors = pl.DataFrame(table.deletion_vectors())
    kept_rows = {
        unquote(url): is_kept
        for url, is_kept in zip(vectors["filepath"], vectors["selection_vector"], strict=True)
    }
    actions = pa.table(table.get_add_actions())
    actions = actions.sort_by([("modification_time", "ascending"), ("path", "ascending")])
    partitions = actions["partition"] if "partition" in actions.column_names else None

    files = []
    paths_and_sizes = zip(
        actions["path"].to_pylist(), actions["size_bytes"].to_pylist(), strict=True
    )
    for number, (path, size) in enumerate(paths_and_sizes):
        is_absolute = ":/" in path and "=" not in path.partition(":/")[0]
        url = path if is_absolute else f"{table.table_uri.rstrip('/')}/{path}"
        partition_values = {} if partitions is None else dict(partitions[number])
        files.append(_DataFile(url, size, partition_values, kept_rows.pop(unquote(url), None)))
    if kept_rows:
        raise DataError(f"{next(iter(kept_rows))} has deleted rows, but is no file of its table.")
    return files


def _suits_polars(
    file: _DataFile,
    content: parquet.ParquetFile,
    fields: Sequence[pa.Field],
    names_in_file: Mapping[str, str],
) -> bool:
    """Tell whether Polars can read some columns of a file, which takes half the time of Arrow.

    That is so for a large local file whose columns are flat, and have the table's very types.
    """
    if not (file.local_path and fields and content.metadata.num_rows >= _FEWEST_ROWS_FOR_POLARS):
        return False
    schema = content.schema_arrow
    stored_types = [schema.field(names_in_file[field.name]).type for field in fields]
    return all(
        not pa.types.is_nested(stored) and _LARGE_TYPES.get(stored, stored) == field.type
        for field, stored in zip(fields, stored_types, strict=True)
    )


def _read_with_polars(
    file: _DataFile, content: parquet.ParquetFile, names_in_file: Mapping[str, str]
) -> Iterator[pl.DataFrame]:
    """Yield some flat columns of a local file under the table's names."""
    assert file.local_path
    all_names = content.schema_arrow.names
    # By position, since a name might read as a pattern.
    columns = [pl.nth(all_names.index(old)).alias(new) for new, old in names_in_file.items()]
    rows = pl.scan_parquet(file.local_path, glob=False, hive_partitioning=False)
    yield from rows.select(columns).collect_batches()


def _read_with_arrow(
    content: parquet.ParquetFile,
    fields: Sequence[pa.Field],
    as_stored: Mapping[str, pa.Field],
    names_in_file: Mapping[str, str],
) -> Iterator[pl.DataFrame]:
    """Yield some columns of a file under the table's names, at every depth."""
    for batch in content.iter_batches(_ROWS_PER_BATCH, columns=list(names_in_file.values())):
        columns = []
        for field in fields:
            values = batch[names_in_file[field.name]]
            values = _renamed(values, as_stored[field.name].type, field.type)
            columns.append(pl.Series(field.name, values))
        yield pl.DataFrame(columns) if columns else pl.DataFrame(height=batch.num_rows)


def _without_deleted(rows: pl.DataFrame, is_kept: pl.Series | None, position: int) -> pl.DataFrame:
    """Drop the deleted rows of a batch that starts at this position in its file."""
    if is_kept is None:
        return rows
    mask = is_kept.slice(position, rows.height)
    return rows.filter(mask.extend_constant(True, rows.height - len(mask)))


def _parts(dtype: pa.DataType) -> list[pa.Field]:
    """Return the fields directly within a type."""
    return [dtype.field(position) for position in range(dtype.num_fields)]


def _names_by_id(fields: Sequence[pa.Field]) -> dict[bytes, str]:
    """Return the names of a file's fields at every depth, by their Parquet field ids."""
    names = {}
    for field in fields:
        if _FIELD_ID in (field.metadata or {}):
            names[field.metadata[_FIELD_ID]] = field.name
        names |= _names_by_id(_parts(field.type))
    return names


def _renamed(values: pa.Array, stored_type: pa.DataType, dtype: pa.DataType) -> pa.Array:
    """Give nested values the table's fields. The cast fills those that a file lacks with nulls."""
    if pa.types.is_string_view(values.type) or pa.types.is_binary_view(values.type):
        return values  # Polars keeps text in this form.
    return values.cast(stored_type).view(dtype)
