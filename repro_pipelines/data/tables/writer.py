"""Writing versions of a keyed table that share their files, from a stream of any length.

Only files with a changed or removed row are rewritten. A hash of each id says which old file a row was in;
that file is shared if the rows sent to it have exactly its recorded digest. So a hash collision can cost a
rewrite, but never a wrong row.
"""

import io
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import numpy.typing as npt
import polars as pl

from repro_pipelines.data import ids, parallel, types
from repro_pipelines.data.fingerprint import (
    DIGEST,
    Digests,
    Fingerprint,
    digest_of_set,
    row_digests,
)
from repro_pipelines.data.spill import Buckets, rebatched
from repro_pipelines.data.tables import delta_log, reader
from repro_pipelines.errors import IntegrityError
from repro_pipelines.store import layout
from repro_pipelines.store.objects import Store, sha256
from repro_pipelines.store.records.data import DataFile, Table

# A corrected row costs a whole file, so files are small. A batch is the unit of work, and holds several.
ROWS_PER_FILE, _BYTES_PER_FILE = 16_384, 4 * 2**20
_FILES_PER_BATCH = 8
_MOST_SMALL_FILES = 32
_ROWS_DIGEST = "repro_pipelines.rows"
"""The key under which a file's own metadata has the digest of its rows, in any order.

It can confirm a guess at a row, so it lives and goes with the file, and is in no record.
"""
ROW_BYTES_IN_MEMORY = 1200 * 2**20


def batched(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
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
    columns, previous = (
        types.describe(schema),
        Table.load(store, previous_id) if previous_id else None,
    )
    if previous and (previous.path, previous.key, previous.columns) != (path, key, columns):
        previous = None
    with tempfile.TemporaryDirectory(prefix="repro-") as folder:
        writer = _Writer(
            Path(folder), schema, key, _OldFiles(store, previous) if previous else None
        )
        parts = parallel.each(writer.take_in, batched(frames))
        writer.key_check.require_valid(writer.rows_of(part) for part in parts)

        shared, staged = writer.settle(parts)
        fingerprint = writer.fingerprint.result()
        if previous_id and previous and not staged and shared == list(previous.files):
            return previous_id

        def upload(file: DataFile) -> None:
            store.put(layout.data_file(path, file.sha256), Path(folder, file.sha256).read_bytes())

        parallel.each(upload, staged, store.overlap)
    files = (*shared, *staged)
    version = delta_log.commit(
        store, path, types.to_delta(pl.DataFrame(schema=schema)).schema, files, fingerprint
    )
    table = Table(
        path=path, version=version, key=key, columns=columns, fingerprint=fingerprint, files=files
    )
    return table.save(store)


class _OldFiles:
    """Which file of the previous version each id was in, and the digests of the rows that it has now."""

    def __init__(self, store: Store, table: Table) -> None:
        self.files, self.none = table.files, len(table.files)
        self._mask = np.uint64(2 ** self.none.bit_length() - 1)
        self._rows = Buckets(self.none + 1, DIGEST)
        # One sorted array holds each id's hash, with its file's number in the low bits.
        self._index = np.zeros(sum(file.rows for file in self.files), np.uint64)
        starts = np.cumsum([0, *(file.rows for file in self.files)])
        self._digests: dict[int, str | None] = {}
        """Of the rows of each intact file. A file of format 1 has none, and is never shared."""

        def index(number: int) -> None:
            try:
                content = table.reference_to(self.files[number]).read(store)
            except IntegrityError:  # The new version must not inherit it.
                return
            self._digests[number] = pl.read_parquet_metadata(content).get(_ROWS_DIGEST)
            held = reader.parse_file(table, content, table.key)
            hashed = ids.hashes(held, table.key).to_numpy()
            self._index[starts[number] : starts[number + 1]] = hashed & ~self._mask | np.uint64(
                number
            )

        parallel.each(index, range(self.none), store.overlap)
        self._index.sort()

    def place(self, hashed: ids.Hashes, digests: Digests) -> npt.NDArray[np.uint32]:
        """Each row's old file, or `none`."""
        # Looking up in order stays in the cache. Sorting with the position in the low bits beats argsort.
        positions = np.arange(len(hashed), dtype=np.uint64)
        order = np.sort(hashed >> 32 << 32 | positions).astype(np.uint32)
        wanted = hashed.take(order) & ~self._mask
        found = self._index.take(np.searchsorted(self._index, wanted), mode="clip")
        numbers = np.empty(len(hashed), np.uint32)
        numbers[order] = np.where(found & ~self._mask == wanted, found & self._mask, self.none)
        self._rows.add(numbers, digests)
        return numbers

    def unchanged(self) -> list[int]:
        same = parallel.each(
            lambda n: digest_of_set(self._rows.get(n)).hex() == self._digests.get(n),
            range(self.none),
        )
        numbers = [number for number in range(self.none) if same[number]]
        # Each change leaves a small file. Now and then they are merged, or reads would slow down.
        usual = max(file.rows for file in self.files)
        small = {number for number in numbers if self.files[number].rows * 4 < usual}
        return [
            number for number in numbers if number not in small or len(small) <= _MOST_SMALL_FILES
        ]


@dataclass(frozen=True)
class _Part:
    """A batch that has been hashed. Its rows wait in memory, or as files that can be stored as they are."""

    rows: pl.DataFrame | None
    staged: list[DataFile]
    old_files: npt.NDArray[np.uint32] | None


class _Writer:
    def __init__(
        self, folder: Path, schema: pl.Schema, key: tuple[str, ...], old: _OldFiles | None
    ) -> None:
        self.fingerprint, self.key_check = Fingerprint(schema), ids.KeyCheck(key)
        self._folder, self._schema, self._old, self._held = folder, schema, old, 0.0

    def take_in(self, rows: pl.DataFrame) -> _Part:
        digests, hashed = self.fingerprint.add(rows), self.key_check.add(rows)
        if self._old is None:
            return _Part(None, self._stage(rows, digests), None)
        numbers = self._old.place(hashed, digests)
        self._held += rows.estimated_size()
        if self._held > ROW_BYTES_IN_MEMORY:
            return _Part(None, self._stage(rows, digests), numbers)
        return _Part(rows, [], numbers)

    def rows_of(self, part: _Part) -> pl.DataFrame:
        if part.rows is not None:
            return part.rows
        stored = pl.concat(
            pl.read_parquet((self._folder / file.sha256).read_bytes()) for file in part.staged
        )
        return types.from_delta(stored, self._schema)

    def settle(self, parts: list[_Part]) -> tuple[list[DataFile], list[DataFile]]:
        """The old files to share, and the new ones that hold all other rows."""
        if self._old is None:
            return [], [file for part in parts for file in part.staged]
        unchanged, needed = self._old.unchanged(), np.ones(self._old.none + 1, bool)
        needed[unchanged] = False
        staged: list[DataFile] = []

        def remaining() -> Iterator[pl.DataFrame]:
            for part in parts:
                wanted = needed[part.old_files]
                if part.staged and wanted.all():
                    staged.extend(part.staged)
                elif wanted.any():
                    yield self.rows_of(part).filter(wanted)

        for files in parallel.each(
            lambda rows: self._stage(rows, row_digests(rows)), batched(remaining())
        ):
            staged += files
        return [self._old.files[number] for number in unchanged], staged

    def _stage(self, rows: pl.DataFrame, digests: Digests) -> list[DataFile]:
        files, start = [], 0
        for part in rebatched([types.to_delta(rows)], ROWS_PER_FILE, _BYTES_PER_FILE):
            rows_digest = digest_of_set(digests[start : start + part.height]).hex()
            buffer = io.BytesIO()
            part.write_parquet(
                buffer,
                compression="zstd",
                compression_level=1,
                statistics=False,
                metadata={_ROWS_DIGEST: rows_digest},
            )
            data = buffer.getvalue()
            files.append(DataFile(sha256=sha256(data), size=len(data), rows=part.height))
            (self._folder / files[-1].sha256).write_bytes(data)
            start += part.height
        return files
