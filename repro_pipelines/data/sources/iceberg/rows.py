"""Streaming the rows of an Iceberg table: its files in a fixed order, without deleted rows.

pyiceberg's own scan holds whole files in memory, turns a null list of structs into an empty one,
and wraps Spark's INT96 timestamps after 2262. So it finds the files, and Arrow reads them.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from pyarrow import orc
from pyiceberg.io import FileIO, InputStream
from pyiceberg.io.pyarrow import pyarrow_to_schema
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestEntry
from pyiceberg.table import FileScanTask, Table
from pyiceberg.table.delete_file_index import DeleteFileIndex
from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
from pyiceberg.table.puffin import PuffinFile
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import StructType
from pyiceberg.utils.concurrent import ExecutorFactory

from repro_pipelines.data.sources.batches import lazy_frame
from repro_pipelines.data.sources.iceberg.columns import Projection, polars_schema
from repro_pipelines.data.sources.iceberg.history import TableState
from repro_pipelines.errors import DataError

_BATCH_ROWS = 32_768
_DELETE_FORMATS = {FileFormat.PARQUET: ds.ParquetFileFormat(), FileFormat.ORC: ds.OrcFileFormat()}


def scan(source: str, table: Table, state: TableState) -> pl.LazyFrame:
    """Return the rows of a table in one state. Only the columns that a query uses are read."""
    tasks = _plan(source, table.io, state.snapshot) if state.snapshot else []
    all_fields = {field.name: field for field in state.schema.fields}

    def batches(columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        wanted = StructType(*(all_fields[name] for name in columns))
        for task in tasks:
            yield from _rows_of(table, state, task, wanted)

    return lazy_frame(polars_schema(state.schema.as_struct()), batches)


def _plan(source: str, io: FileIO, snapshot: Snapshot) -> list[FileScanTask]:
    """Return each data file with its delete files, oldest first, or refuse what cannot be read."""
    manifests = ExecutorFactory.get_or_create().map(
        lambda manifest: manifest.fetch_manifest_entry(io), snapshot.manifests(io)
    )
    entries = _oldest_first([entry for manifest in manifests for entry in manifest])
    data = [entry for entry in entries if entry.data_file.content == DataFileContent.DATA]
    deletes = DeleteFileIndex()
    for entry in entries:
        file = entry.data_file
        if file.content == DataFileContent.EQUALITY_DELETES:
            # They apply only to older files, and a compaction may leave them behind.
            if data and _sequence_number(data[0]) < _sequence_number(entry):
                raise DataError(
                    f"Source {source} has equality deletes, which pyiceberg cannot apply. Rewrite "
                    "all its data files first, as Spark's rewrite_data_files does with rewrite-all."
                )
        elif file.file_format == FileFormat.AVRO:
            raise DataError(
                f"Source {source} has the Avro file {file.file_path}. Only Parquet and ORC are "
                "read. Rewrite its data files in one of those."
            )
        elif file.content == DataFileContent.POSITION_DELETES:
            deletes.add_delete_file(entry, file.partition)

    tasks = []
    for entry in data:
        file = entry.data_file
        delete_files = deletes.for_data_file(_sequence_number(entry), file, file.partition)
        tasks.append(FileScanTask(file, delete_files))
    return tasks


def _oldest_first(entries: list[ManifestEntry]) -> list[ManifestEntry]:
    """Sort entries by their commit, and keep each commit's own as they were written.

    Format 1 has no sequence numbers, but writers list a snapshot's newest manifest first.
    """
    commits = dict.fromkeys(entry.snapshot_id for entry in entries)
    age = {commit: position for position, commit in enumerate(commits)}
    return sorted(entries, key=lambda entry: (_sequence_number(entry), -age[entry.snapshot_id]))


def _sequence_number(entry: ManifestEntry) -> int:
    return entry.sequence_number or 0


def _rows_of(
    table: Table, state: TableState, task: FileScanTask, wanted: StructType
) -> Iterator[pl.DataFrame]:
    """Yield the rows of one data file that are not deleted, in their order."""
    deleted = _deleted_positions(table.io, task)
    projection = Projection(_partition_values(table, task.file))
    wanted_ids = {field.field_id for field in wanted.fields}
    with table.io.new_input(task.file.file_path).open() as stream:
        arrow_schema, batches = _reader(stream, task.file.file_format)
        # This only matches columns to their ids, for which the newest format takes the most types.
        schema = pyarrow_to_schema(arrow_schema, state.name_mapping, format_version=3)
        stored = StructType(*(field for field in schema.fields if field.field_id in wanted_ids))
        names = [field.name for field in stored.fields]
        start = 0
        # With no column at all, ORC's reader would give no rows either.
        for batch in batches(columns=names or arrow_schema.names[:1]):
            rows = projection.rows(batch.select(names), stored, wanted)
            first, last = np.searchsorted(deleted, [start, start + batch.num_rows])
            if first < last:
                is_kept = np.ones(batch.num_rows, dtype=bool)
                is_kept[deleted[first:last] - start] = False
                rows = rows.filter(pl.Series(is_kept))
            yield rows
            start += batch.num_rows


def _reader(
    stream: InputStream, format: FileFormat
) -> tuple[pa.Schema, Callable[..., Iterator[pa.RecordBatch]]]:
    """Return a file's schema, and a function that yields batches of some of its `columns`.

    Arrow's dataset scanner reads both formats, but runs ahead of a slow query without limit.
    """
    if format == FileFormat.ORC:
        file = orc.ORCFile(stream)
        stripes = range(file.nstripes)
        return file.schema, lambda columns: (file.read_stripe(it, columns) for it in stripes)
    file = pq.ParquetFile(stream, pre_buffer=False, coerce_int96_timestamp_unit="us")
    return file.schema_arrow, partial(file.iter_batches, _BATCH_ROWS)


def _deleted_positions(io: FileIO, task: FileScanTask) -> np.ndarray:
    """Return the positions of a data file's deleted rows, sorted."""
    path = task.file.file_path
    positions: list[pa.ChunkedArray] = []
    for file in task.delete_files:
        with io.new_input(file.file_path).open() as stream:
            if file.file_format == FileFormat.PUFFIN:
                vectors = deletion_vectors_from_puffin_file(PuffinFile(stream.read()))
                positions += [it.to_vector() for it in vectors if it.referenced_data_file == path]
            else:
                fragment = _DELETE_FORMATS[file.file_format].make_fragment(stream)
                matches = fragment.to_table(columns=["pos"], filter=ds.field("file_path") == path)
                positions.append(matches["pos"])
    chunks = [chunk for column in positions for chunk in column.chunks]
    return np.sort(pa.chunked_array(chunks, pa.int64()).to_numpy())


def _partition_values(table: Table, file: DataFile) -> dict[int, Any]:
    """Return the columns that a file is partitioned by, by id. Hive leaves them out of the file."""
    fields = table.metadata.specs()[file.spec_id].fields
    return {
        field.source_id: file.partition[position]
        for position, field in enumerate(fields)
        if isinstance(field.transform, IdentityTransform)
    }
