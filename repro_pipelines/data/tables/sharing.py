"""Deciding which files of a table's previous version the next one can share.

A hash of each id says which old file a row was in. That file is shared if the rows that are sent to
it have exactly the digest that it holds. So a hash collision can cost a rewrite, but never a wrong
row.
"""

import numpy as np
import numpy.typing as npt
import polars as pl

from repro_pipelines.data import ids, parallel
from repro_pipelines.data.fingerprint import DIGEST, Digests, digest_of_set
from repro_pipelines.data.spill import Buckets
from repro_pipelines.data.tables import reader
from repro_pipelines.errors import IntegrityError
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import Table

FileNumbers = npt.NDArray[np.uint32]
"""For each row, the position of its old file among the previous version's files."""

ROWS_DIGEST_KEY = "repro_pipelines.rows"
"""The key under which a file's own metadata has the digest of its rows, in any order.

It can confirm a guess at a row, so it lives and goes with the file, and is in no record.
"""

_MOST_SMALL_FILES = 32
_SMALL_FILE_SHARE = 1 / 4
"""A file is small if it has less than this share of the largest file's rows."""
_POSITION_BITS = 32


class PreviousFiles:
    """Knows which file of the previous version each id was in, and collects its rows of today.

    Attributes:
        files: The previous version's files. A file's number is its position here.
        no_file: The file number of an id that was in none of them.
    """

    def __init__(self, store: Store, table: Table) -> None:
        self.files = table.files
        self.no_file = len(table.files)
        self._row_digests = Buckets(self.no_file + 1, DIGEST)
        self._stored_digests: dict[int, str | None] = {}
        """Of the rows of each intact file. A file of format 1 has none, and is never shared."""

        # One sorted array holds each id's hash, with its file's number in place of the low bits.
        self._number_mask = np.uint64(2 ** self.no_file.bit_length() - 1)
        self._hash_mask = ~self._number_mask
        self._index = np.zeros(table.rows, np.uint64)
        starts = np.cumsum([0, *(file.rows for file in self.files)])

        def index_file(number: int) -> None:
            try:
                content = table.reference_to(self.files[number]).read(store)
            except IntegrityError:  # The new version must not inherit a damaged file.
                return
            self._stored_digests[number] = pl.read_parquet_metadata(content).get(ROWS_DIGEST_KEY)
            file_ids = reader.parse_file(table, content, table.key)
            id_hashes = ids.hashes(file_ids, table.key).to_numpy()
            entries = (id_hashes & self._hash_mask) | np.uint64(number)
            self._index[starts[number] : starts[number + 1]] = entries

        parallel.each(index_file, range(len(self.files)), store.overlap)
        self._index.sort()

    def add(self, id_hashes: ids.Hashes, row_digests: Digests) -> FileNumbers:
        """Send a batch of the new version's rows to their old files, and return which those are."""
        # Looking hashes up in order stays in the processor's cache. To get that order, sorting with
        # each position in place of the low bits is faster than argsort.
        positions = np.arange(len(id_hashes), dtype=np.uint64)
        sort_keys = (id_hashes >> _POSITION_BITS << _POSITION_BITS) | positions
        order = np.sort(sort_keys).astype(np.uint32)

        sought = id_hashes.take(order) & self._hash_mask
        entries = self._index.take(np.searchsorted(self._index, sought), mode="clip")
        is_known = (entries & self._hash_mask) == sought
        numbers = np.empty(len(id_hashes), np.uint32)
        numbers[order] = np.where(is_known, entries & self._number_mask, self.no_file)
        self._row_digests.add(numbers, row_digests)
        return numbers

    def shareable(self) -> list[int]:
        """Return the numbers of the files to share, once every row has been added."""
        numbers = range(len(self.files))
        is_unchanged = parallel.each(self._is_unchanged, numbers)
        unchanged = [number for number in numbers if is_unchanged[number]]

        # Each change leaves a small file. Now and then they are merged, or reads would slow down.
        threshold = max(file.rows for file in self.files) * _SMALL_FILE_SHARE
        large = [number for number in unchanged if self.files[number].rows >= threshold]
        small_count = len(unchanged) - len(large)
        return large if small_count > _MOST_SMALL_FILES else unchanged

    def _is_unchanged(self, number: int) -> bool:
        digest = digest_of_set(self._row_digests.get(number)).hex()
        return digest == self._stored_digests.get(number)
