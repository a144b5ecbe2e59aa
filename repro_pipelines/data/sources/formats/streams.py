"""A LazyFrame over rows that Python reads batch by batch."""

from collections.abc import Callable, Iterable, Iterator

import polars as pl
from polars.io.plugins import register_io_source


def lazy_frame(schema: pl.Schema, batches: Callable[[], Iterable[pl.DataFrame]]) -> pl.LazyFrame:
    """Return a frame that calls `batches` each time that it is read."""

    def read(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _size: int | None
    ) -> Iterator[pl.DataFrame]:
        for batch in batches():
            if limit is not None:
                batch = batch.head(limit)
                limit -= batch.height
            if predicate is not None:
                batch = batch.filter(predicate)
            if columns is not None:
                batch = batch.select(pl.nth([batch.get_column_index(name) for name in columns]))
            yield batch
            if limit == 0:
                return

    return register_io_source(read, schema=schema)
