"""Versions of a keyed table that share their files: only files with a changed or removed row are rewritten."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import polars as pl

from repro_pipelines.data import delta_log, parallel, types
from repro_pipelines.data.fingerprint import Digests, combine, digest_of_set, row_digests
from repro_pipelines.errors import IntegrityError
from repro_pipelines.store.objects import Store, sha256
from repro_pipelines.store.records.data import DataFile, Table

# A corrected row costs one file, so files are small; a read costs a little per file, so they are few.
_FILES_PER_TABLE = 384
_LEAST_ROWS_PER_FILE = 8192
_MOST_BYTES_PER_FILE = 64 * 2**20


def read(store: Store, table: Table, columns: Sequence[str] | None = None) -> pl.DataFrame:
    """The rows, in the types they were written with. Every byte is verified first."""
    parts = parallel.each(lambda file: _read_file(store, table, file, columns), table.files)
    return types.from_delta(pl.concat(parts), types.schema_of(table.columns))


def _read_file(store: Store, table: Table, file: DataFile, columns: Sequence[str] | None) -> pl.DataFrame:
    names = [column.name for column in table.columns]
    positions = [names.index(column) for column in columns] if columns else None
    return pl.read_parquet(table.reference_to(file).read(store), columns=positions)


def write(store: Store, path: str, rows: pl.DataFrame, key: tuple[str, ...], previous_id: str | None) -> str:
    """Make `rows` a version of the Delta table at `path`, and return the id of its Table record."""
    digests, columns = row_digests(rows), types.describe(rows.schema)
    fingerprint = combine(rows.schema, digests)
    shared = _Shared((), np.ones(rows.height, bool))
    previous = Table.load(store, previous_id) if previous_id else None
    if previous_id and previous and (previous.path, previous.key, previous.columns) == (path, key, columns):
        shared = _shared_files(store, previous, rows, digests)
        if shared.files == previous.files and fingerprint == previous.fingerprint:
            return previous_id

    size = _rows_per_file(rows)
    if shared.files:
        rows, digests = rows.filter(shared.rest), digests[shared.rest]

    def write_file(start: int) -> DataFile:
        part, buffer = types.to_delta(rows.slice(start, size)), io.BytesIO()
        part.write_parquet(buffer, compression="zstd", compression_level=1, statistics=False)
        data = buffer.getvalue()
        content = digest_of_set(digests[start : start + size]).hex()
        file = DataFile(sha256=sha256(data), size=len(data), rows=part.height, content=content)
        store.put(f"{path}/{file.name}", data)
        return file

    files = (*shared.files, *parallel.each(write_file, range(0, rows.height, size)))
    version = delta_log.commit(store, path, types.to_delta(rows.clear()).schema, files, fingerprint)
    table = Table(path=path, version=version, key=key, columns=columns, fingerprint=fingerprint, files=files)
    return table.save(store)


def _rows_per_file(rows: pl.DataFrame) -> int:
    by_size = _MOST_BYTES_PER_FILE * rows.height // max(int(rows.estimated_size()), 1)
    return max(1, min(max(_LEAST_ROWS_PER_FILE, rows.height // _FILES_PER_TABLE), by_size))


@dataclass(frozen=True)
class _Shared:
    files: tuple[DataFile, ...]
    rest: npt.NDArray[np.bool_]
    """Which rows are in none of the files."""


def _shared_files(store: Store, previous: Table, rows: pl.DataFrame, digests: Digests) -> _Shared:
    """The previous version's files whose keys all still have the same rows."""
    new = keys_of(rows, previous.key)

    def keys_in(number: int) -> pl.DataFrame:
        try:
            keys = _read_file(store, previous, previous.files[number], previous.key)
        except IntegrityError:  # The new version must not inherit a damaged file.
            return pl.DataFrame()
        return keys_of(types.from_delta(keys, rows.schema), previous.key).with_columns(file=number)

    old = [keys for keys in parallel.each(keys_in, range(len(previous.files))) if keys.width]
    rest, kept = np.ones(rows.height, bool), set()
    if old:
        placed = new.with_row_index("row").join(pl.concat(old), on=new.columns)
        by_file = placed.group_by("file").agg("row")
        for number, members in zip(by_file["file"], map(np.asarray, by_file["row"]), strict=True):
            if digest_of_set(digests.take(members)).hex() == previous.files[number].content:
                rest[members] = False
                kept.add(number)
    return _Shared(tuple(previous.files[number] for number in sorted(kept)), rest)


def keys_of(rows: pl.DataFrame, key: Sequence[str]) -> pl.DataFrame:
    """The key columns under names of our own, so that working columns beside them cannot clash."""
    return pl.DataFrame([rows[column].alias(f"key{position}") for position, column in enumerate(key)])
