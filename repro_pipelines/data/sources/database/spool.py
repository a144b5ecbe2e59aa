"""Holding a query's rows in scratch files, to fingerprint them and to give them one order.

The files have no names, so the system frees them even if the process is killed.
"""

import math
import os
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from itertools import groupby

import polars as pl

from repro_pipelines.data.fingerprint import Fingerprinter
from repro_pipelines.data.sources.batches import lazy_frame
from repro_pipelines.data.sources.database import columns
from repro_pipelines.data.spill import rebatched

BYTES_SORTED_AT_ONCE = 64 * 2**20

_ROWS_PER_BATCH = 2**17
_BYTES_PER_BATCH = 16 * 2**20
_SAMPLES_PER_RANGE = 16
_IS_BOUND = "\0bound"
"""This name cannot clash with a user's column."""

_Extent = tuple[int, int]
"""The offset and the length of a frame in a scratch file."""


class _Scratch:
    """A temporary file of frames, which lasts as long as this object."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (the next line closes it)
        weakref.finalize(self, self._file.close)

    def write(self, frame: pl.DataFrame) -> _Extent:
        """Append a frame, and return where it is."""
        offset = self._file.tell()
        length = self._file.write(frame.write_ipc_stream(None, compression="lz4").getbuffer())
        self._file.flush()
        return offset, length

    def read(self, extent: _Extent) -> pl.DataFrame:
        """Return a frame that was written."""
        offset, length = extent
        return pl.read_ipc_stream(os.pread(self._file.fileno(), length, offset))


class SpooledRows:
    """All the rows of a query, outside memory.

    Args:
        frames: The rows, in at least one frame. Only the scales of their decimals may differ.
        keep_order: Whether the rows came in an order that the query asked for.
    """

    def __init__(self, frames: Iterable[pl.DataFrame], keep_order: bool) -> None:
        self._keep_order = keep_order
        self._scratch = _Scratch()
        self._extents: list[_Extent] = []
        self._sorted_extents: list[_Extent] | None = None
        self._sorting = threading.Lock()
        self._empty = pl.DataFrame()
        self._rows = 0
        self._bytes = 0
        for schema, alike in groupby(frames, lambda frame: frame.schema):
            no_rows = pl.DataFrame(schema=schema)
            self._empty = pl.concat([self._empty, no_rows], how="diagonal_relaxed")
            for frame in rebatched(alike, _ROWS_PER_BATCH, _BYTES_PER_BATCH):
                self._extents.append(self._scratch.write(frame))
                self._rows += frame.height
                self._bytes += int(frame.estimated_size())

        hasher = Fingerprinter(self._empty.schema)
        hasher.add_all(self._frames())
        self.fingerprint = hasher.result()

    def scan(self) -> pl.LazyFrame:
        """Return the rows, which stay on disk for as long as the frame or one made from it lives.

        A database returns rows in any order, so unless the query chose one, they are sorted by
        their columns from left to right.
        """
        if self._keep_order:
            return self.scan_as_fetched()
        return lazy_frame(self._empty.schema, lambda _columns: self._frames_in_order())

    def scan_as_fetched(self) -> pl.LazyFrame:
        """Return the rows in the order in which they came, which spares the sort."""
        return lazy_frame(self._empty.schema, lambda _columns: self._frames())

    def _frames_in_order(self) -> Iterator[pl.DataFrame]:
        """Yield the sorted rows. They are sorted once, when they are first asked for."""
        with self._sorting:
            if self._sorted_extents is None:
                frames = rebatched(self._sorted_frames(), _ROWS_PER_BATCH, _BYTES_PER_BATCH)
                self._sorted_extents = [self._scratch.write(frame) for frame in frames]
        return map(self._scratch.read, self._sorted_extents)

    def _frames(self) -> Iterator[pl.DataFrame]:
        """Yield the rows as they came, in the types that hold all of them."""
        for extent in self._extents:
            frame = self._scratch.read(extent)
            if frame.schema != self._empty.schema:
                frame = pl.DataFrame(list(map(_widened, frame, self._empty.dtypes)))
            yield frame

    def _sorted_frames(self) -> Iterator[pl.DataFrame]:
        """Yield the rows in order: deal them into ranges that fit in memory, and sort each."""
        range_count = math.ceil(self._bytes / BYTES_SORTED_AT_ONCE)
        if range_count <= 1:
            yield _sorted(pl.concat([self._empty, *self._frames()]))
            return

        bounds = self._bounds(range_count).with_columns(pl.lit(True).alias(_IS_BOUND))
        scratch = _Scratch()
        ranges: list[list[_Extent]] = [[] for _ in range(bounds.height + 1)]
        for frame in rebatched(self._frames(), self._rows, BYTES_SORTED_AT_ONCE):
            # Sorted in among the rows, the bounds show where each range ends.
            merged = _sorted(pl.concat([frame, bounds], how="diagonal"))
            ends = [*merged[_IS_BOUND].arg_true(), merged.height]
            merged.drop_in_place(_IS_BOUND)
            start = 0
            for extents, end in zip(ranges, ends, strict=True):
                if end > start:
                    extents.append(scratch.write(merged[start:end]))
                start = end + 1
        for extents in ranges:
            yield _sorted(pl.concat([self._empty, *map(scratch.read, extents)]))

    def _bounds(self, range_count: int) -> pl.DataFrame:
        """Return rows that divide the others into about so many ranges of one size."""
        step = max(1, self._rows // (range_count * _SAMPLES_PER_RANGE))
        samples = []
        rows_seen = 0
        for frame in self._frames():
            sample = frame.gather_every(step, offset=-rows_seen % step)
            # A text that is gathered would keep the whole frame's texts in memory.
            samples.append(self._scratch.write(sample))
            rows_seen += frame.height
        in_order = _sorted(pl.concat(map(self._scratch.read, samples)))
        return in_order.gather_every(_SAMPLES_PER_RANGE, offset=_SAMPLES_PER_RANGE - 1)


def _widened(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Return a column with its decimals at the scales of `dtype`."""
    try:
        return values.cast(dtype)
    except pl.exceptions.InvalidOperationError:
        raise columns.refusal(values.name, columns.TOO_MANY_DIGITS) from None


def _sorted(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.sort(pl.all(), nulls_last=True)
