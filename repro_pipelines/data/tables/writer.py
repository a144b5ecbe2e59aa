"""Writing a version of a keyed table, from a stream of any length.

Versions share their files: only those with a changed or removed row are rewritten.
"""

import io
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from repro_pipelines.data import ids, parallel, types
from repro_pipelines.data.fingerprint import Digests, Fingerprinter, digest_of_set, row_digests
from repro_pipelines.data.spill import rebatched
from repro_pipelines.data.tables import delta_log
from repro_pipelines.data.tables.sharing import ROWS_DIGEST_KEY, FileNumbers, PreviousFiles
from repro_pipelines.store import layout
from repro_pipelines.store.objects import Store, sha256
from repro_pipelines.store.records.data import DataFile, Table

# A corrected row costs a whole file, so files are small.
ROWS_PER_FILE = 16_384
_BYTES_PER_FILE = 4 * 2**20
_FILES_PER_BATCH = 8
ROW_BYTES_IN_MEMORY = 1200 * 2**20


def batched(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Yield the same rows in batches, each of which is one unit of work and fills a few files."""
    return rebatched(frames, ROWS_PER_FILE * _FILES_PER_BATCH, _BYTES_PER_FILE * _FILES_PER_BATCH)


def write(
    store: Store,
    path: str,
    frames: Iterable[pl.DataFrame],
    schema: pl.Schema,
    key: tuple[str, ...],
    previous_id: str | None,
) -> str:
    """Make the rows a version of the Delta table at `path`, and return the id of its Table record.

    Nothing reaches the store unless the whole stream has been read and its keys are valid.
    """
    columns = types.describe(schema)
    previous = Table.load(store, previous_id) if previous_id else None
    if previous and (previous.path, previous.key, previous.columns) != (path, key, columns):
        previous = None

    with tempfile.TemporaryDirectory(prefix="repro-") as folder:
        previous_files = PreviousFiles(store, previous) if previous else None
        stager = _Stager(Path(folder), schema, key, previous_files)
        shared, staged, fingerprint = stager.stage_version(frames)
        if previous_id and previous and not staged and shared == list(previous.files):
            return previous_id

        def upload(file: DataFile) -> None:
            store.put(layout.data_file(path, file.sha256), stager.read(file))

        parallel.each(upload, staged, store.overlap)

    files = (*shared, *staged)
    delta_schema = types.to_delta(pl.DataFrame(schema=schema)).schema
    version = delta_log.commit(store, path, delta_schema, files, fingerprint)
    table = Table(
        path=path, version=version, key=key, columns=columns, fingerprint=fingerprint, files=files
    )
    return table.save(store)


class _StagedVersion(NamedTuple):
    """The old files that a version shares, the new ones with all its other rows, and its digest."""

    shared: list[DataFile]
    staged: list[DataFile]
    fingerprint: str


@dataclass(frozen=True)
class _Batch:
    """A batch that has been hashed. Its rows wait in memory, or in files that are fit to store."""

    rows: pl.DataFrame | None
    staged: list[DataFile]
    old_files: FileNumbers | None


class _Stager:
    """Hashes a version's rows, and writes the files that it cannot share into a local folder."""

    def __init__(
        self, folder: Path, schema: pl.Schema, key: tuple[str, ...], previous: PreviousFiles | None
    ) -> None:
        self._folder = folder
        self._schema = schema
        self._previous = previous
        self._hasher = Fingerprinter(schema)
        self._key_check = ids.KeyCheck(key)
        self._bytes_added = 0.0

    def stage_version(self, frames: Iterable[pl.DataFrame]) -> _StagedVersion:
        """Read the whole stream, check its keys, and settle which files hold its rows."""
        batches = parallel.each(self._add, batched(frames))
        self._key_check.require_valid(map(self._rows_of, batches))
        if self._previous is None:
            shared = []
            staged = [file for batch in batches for file in batch.staged]
        else:
            shared_numbers = self._previous.shareable()
            shared = [self._previous.files[number] for number in shared_numbers]
            staged = self._stage_unshared(batches, self._previous, shared_numbers)
        return _StagedVersion(shared, staged, self._hasher.result())

    def read(self, file: DataFile) -> bytes:
        """Return the content of a staged file."""
        return (self._folder / file.sha256).read_bytes()

    def _add(self, rows: pl.DataFrame) -> _Batch:
        """Hash a batch. Rows that an old file may hold wait in memory, while there is room."""
        digests = self._hasher.add(rows)
        id_hashes = self._key_check.add(rows)
        if self._previous is None:
            return _Batch(rows=None, staged=self._stage(rows, digests), old_files=None)
        old_files = self._previous.add(id_hashes, digests)
        self._bytes_added += rows.estimated_size()
        if self._bytes_added > ROW_BYTES_IN_MEMORY:
            return _Batch(rows=None, staged=self._stage(rows, digests), old_files=old_files)
        return _Batch(rows=rows, staged=[], old_files=old_files)

    def _rows_of(self, batch: _Batch) -> pl.DataFrame:
        if batch.rows is not None:
            return batch.rows
        stored = pl.concat(pl.read_parquet(self.read(file)) for file in batch.staged)
        return types.from_delta(stored, self._schema)

    def _stage_unshared(
        self, batches: list[_Batch], previous: PreviousFiles, shared_numbers: list[int]
    ) -> list[DataFile]:
        """Return staged files that hold exactly the rows that are in no shared file."""
        is_unshared_file = np.ones(previous.no_file + 1, bool)
        is_unshared_file[shared_numbers] = False
        already_staged: list[DataFile] = []

        def rows_to_stage() -> Iterator[pl.DataFrame]:
            for batch in batches:
                is_unshared = is_unshared_file[batch.old_files]
                if batch.staged and is_unshared.all():
                    already_staged.extend(batch.staged)
                elif is_unshared.any():
                    yield self._rows_of(batch).filter(is_unshared)

        newly_staged = parallel.each(
            lambda rows: self._stage(rows, row_digests(rows)), batched(rows_to_stage())
        )
        return [*already_staged, *chain.from_iterable(newly_staged)]

    def _stage(self, rows: pl.DataFrame, digests: Digests) -> list[DataFile]:
        """Write rows into the folder as files, each named by its digest."""
        files = []
        start = 0
        for file_rows in rebatched([types.to_delta(rows)], ROWS_PER_FILE, _BYTES_PER_FILE):
            end = start + file_rows.height
            content = _as_parquet(file_rows, digests[start:end])
            file = DataFile(sha256=sha256(content), size=len(content), rows=file_rows.height)
            (self._folder / file.sha256).write_bytes(content)
            files.append(file)
            start = end
        return files


def _as_parquet(rows: pl.DataFrame, digests: Digests) -> bytes:
    """Return the content of a data file, given its rows and their digests."""
    buffer = io.BytesIO()
    rows.write_parquet(
        buffer,
        compression="zstd",
        compression_level=1,
        statistics=False,
        metadata={ROWS_DIGEST_KEY: digest_of_set(digests).hex()},
    )
    return buffer.getvalue()
