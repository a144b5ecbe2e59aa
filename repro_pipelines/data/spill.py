"""Regrouping more values or rows than fit in memory, through temporary files."""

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


class Buckets:
    """Fixed-size values, each put into one of a number of buckets. Threads may add at once."""

    def __init__(self, count: int, dtype: npt.DTypeLike) -> None:
        self._count, self._dtype = count, np.dtype(dtype)
        # Each block is sorted by bucket. It is an array, or a position in the file.
        self._blocks: list[tuple[npt.NDArray[Any] | int, list[int]]] = []
        self._held, self._lock = 0, threading.Lock()
        self._file: IO[bytes] | None = None

    def add(self, buckets: npt.NDArray[Any], values: npt.NDArray[Any]) -> None:
        numbers = buckets.astype(
            np.min_scalar_type(self._count - 1)
        )  # Small integers sort by radix.
        block = values.take(np.argsort(numbers, kind="stable"))
        starts = [0, *np.cumsum(np.bincount(numbers, minlength=self._count)).tolist()]
        with self._lock:
            self._held += block.nbytes
            if self._held <= BYTES_IN_MEMORY:
                self._blocks.append((block, starts))
                return
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            self._blocks.append((self._file.tell(), starts))
            self._file.write(block.data)
            self._file.flush()

    def get(self, bucket: int) -> npt.NDArray[Any]:
        size, parts = self._dtype.itemsize, list[Any]()
        for block, starts in self._blocks:
            start, end = starts[bucket], starts[bucket + 1]
            if start == end:
                continue
            if isinstance(block, int):
                assert self._file
                parts.append(
                    os.pread(self._file.fileno(), (end - start) * size, block + start * size)
                )
            else:
                parts.append(block[start:end].data)
        return np.frombuffer(b"".join(parts), self._dtype)


def partition_count(rows: int) -> int:
    return max(1, -(-rows // ROWS_PER_PARTITION))


def partitions(
    frames: Iterable[pl.DataFrame],
    empty: pl.DataFrame,
    count: int,
    hashed: Callable[[pl.DataFrame], pl.Series],
) -> Iterator[pl.DataFrame]:
    """The rows in `count` parts, by ascending ranges of a 64-bit hash."""
    if count == 1:
        yield pl.concat([empty, *frames])
        return
    with tempfile.TemporaryDirectory(prefix="repro-") as folder:
        for number, frame in enumerate(rebatched(frames, ROWS_PER_PARTITION // 4)):
            part_of = hashed(frame) // (2**64 // count + 1)
            for (part,), rows in frame.group_by(part_of.alias("\0part")):
                rows.write_ipc(Path(folder, f"{part}-{number}"), compression="lz4")
        for part in range(count):
            yield pl.concat(
                [
                    empty,
                    *(pl.read_ipc(file.read_bytes()) for file in Path(folder).glob(f"{part}-*")),
                ]
            )


def rebatched(
    frames: Iterable[pl.DataFrame], rows: int, most_bytes: int = 2**62
) -> Iterator[pl.DataFrame]:
    """The same rows in frames of one size, but for the last. Wide rows make the size smaller."""
    pending: list[pl.DataFrame] = []
    count = 0
    for frame in (frame for frame in frames if frame.height):
        if not pending:
            size = max(
                1, min(rows, most_bytes * frame.height // max(int(frame.estimated_size()), 1))
            )
        pending.append(frame)
        count += frame.height
        if count >= size:
            whole, used = pl.concat(pending), count - count % size
            yield from (whole.slice(start, size) for start in range(0, used, size))
            pending, count = [whole.slice(used)] if used < count else [], count - used
    if pending:
        yield pl.concat(pending)
