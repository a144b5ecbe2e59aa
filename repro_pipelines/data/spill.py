"""Regrouping more values or rows than fit in memory, through temporary files."""

import math
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import numpy.typing as npt
import polars as pl

BYTES_IN_MEMORY = 256 * 2**20
ROWS_PER_PARTITION = 3_000_000

_HASH_VALUES = 2**64
_UNLIMITED_BYTES = 2**62
_PARTITION_COLUMN = "\0part"
"""This name cannot clash with a user's column."""

_Block = npt.NDArray[Any] | int
"""Values that are sorted by bucket: an array of them, or their offset in the temporary file."""


class Buckets:
    """Holds fixed-size values, each in one of a number of buckets. Threads may add at once."""

    def __init__(self, count: int, dtype: npt.DTypeLike) -> None:
        self._count = count
        self._dtype = np.dtype(dtype)
        self._blocks: list[tuple[_Block, list[int]]] = []
        """Each block, with the position in it at which each bucket starts."""
        self._bytes_added = 0
        self._lock = threading.Lock()
        self._file: IO[bytes] | None = None

    def add(self, buckets: npt.NDArray[Any], values: npt.NDArray[Any]) -> None:
        """Put each value into the bucket whose number is at the same position in `buckets`."""
        # NumPy sorts small integers by radix, which is faster.
        numbers = buckets.astype(np.min_scalar_type(self._count - 1))
        block = values.take(np.argsort(numbers, kind="stable"))
        starts = [0, *np.cumsum(np.bincount(numbers, minlength=self._count)).tolist()]
        with self._lock:
            self._bytes_added += block.nbytes
            if self._bytes_added <= BYTES_IN_MEMORY:
                self._blocks.append((block, starts))
            else:
                self._blocks.append((self._spill(block), starts))

    def _spill(self, block: npt.NDArray[Any]) -> int:
        """Append a block to the temporary file, and return its offset there."""
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the buckets)
            weakref.finalize(self, self._file.close)
        offset = self._file.tell()
        self._file.write(block.data)
        self._file.flush()
        return offset

    def get(self, bucket: int) -> npt.NDArray[Any]:
        """Return the values of one bucket."""
        item_size = self._dtype.itemsize
        parts: list[bytes | memoryview] = []
        for block, starts in self._blocks:
            start = starts[bucket]
            end = starts[bucket + 1]
            if start == end:
                continue
            if isinstance(block, int):
                assert self._file
                length = (end - start) * item_size
                parts.append(os.pread(self._file.fileno(), length, block + start * item_size))
            else:
                parts.append(block[start:end].data)
        return np.frombuffer(b"".join(parts), self._dtype)


def partition_count(rows: int) -> int:
    """Return how many partitions so many rows need."""
    return max(1, math.ceil(rows / ROWS_PER_PARTITION))


def partitions(
    frames: Iterable[pl.DataFrame],
    empty: pl.DataFrame,
    count: int,
    hash_rows: Callable[[pl.DataFrame], pl.Series],
) -> Iterator[pl.DataFrame]:
    """Yield the rows in `count` partitions, by ascending ranges of a 64-bit hash.

    `empty` gives its schema to a partition that has no rows.
    """
    if count == 1:
        yield pl.concat([empty, *frames])
        return
    hashes_per_partition = _HASH_VALUES // count + 1
    with tempfile.TemporaryDirectory(prefix="repro-") as folder:
        for batch_number, batch in enumerate(rebatched(frames, ROWS_PER_PARTITION // 4)):
            partition_numbers = hash_rows(batch) // hashes_per_partition
            for (partition,), rows in batch.group_by(partition_numbers.alias(_PARTITION_COLUMN)):
                rows.write_ipc(Path(folder, f"{partition}-{batch_number}"), compression="lz4")
        for partition in range(count):
            files = Path(folder).glob(f"{partition}-*")
            yield pl.concat([empty, *(pl.read_ipc(file.read_bytes()) for file in files)])


def backwards(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Yield the same rows from the last to the first."""
    with tempfile.TemporaryDirectory(prefix="repro-") as folder:
        files = []
        for number, frame in enumerate(frames):
            files.append(Path(folder, str(number)))
            frame.reverse().write_ipc(files[-1], compression="lz4")
        for file in reversed(files):
            yield pl.read_ipc(file.read_bytes())


def rebatched(
    frames: Iterable[pl.DataFrame],
    most_rows: int,
    most_bytes: int = _UNLIMITED_BYTES,
    multiple_of: int = 1,
) -> Iterator[pl.DataFrame]:
    """Yield the same rows in frames of one size, but for the last.

    Wide rows make that size smaller, but it stays a multiple of `multiple_of`.
    """
    pending: list[pl.DataFrame] = []
    pending_rows = 0
    batch_rows = most_rows
    for frame in frames:
        if not frame.height:
            continue
        rows_that_fit = _rows_per_batch(frame, most_rows, most_bytes)
        is_much_wider = rows_that_fit < batch_rows // 2
        if pending and is_much_wider and pending_rows % multiple_of == 0:
            yield pl.concat(pending)
            pending = []
            pending_rows = 0
        if not pending:
            batch_rows = max(rows_that_fit - rows_that_fit % multiple_of, multiple_of)
        pending.append(frame)
        pending_rows += frame.height
        if pending_rows < batch_rows:
            continue
        combined = pl.concat(pending)
        pending_rows %= batch_rows
        end = combined.height - pending_rows
        for start in range(0, end, batch_rows):
            yield combined.slice(start, batch_rows)
        pending = [combined.slice(end)] if pending_rows else []
    if pending:
        yield pl.concat(pending)


def _rows_per_batch(sample: pl.DataFrame, most_rows: int, most_bytes: int) -> int:
    """Return how many rows as wide as the sample's keep within both limits, and at least one."""
    sample_bytes = max(int(sample.estimated_size()), 1)
    rows_that_fit = most_bytes * sample.height // sample_bytes
    return max(1, min(most_rows, rows_that_fit))
