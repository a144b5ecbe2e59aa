"""Presenting a stream of batches as a LazyFrame."""

from collections.abc import Callable, Iterator, Sequence

import polars as pl
from polars.io.plugins import register_io_source


def lazy_frame(
    schema: pl.Schema, read: Callable[[Sequence[str]], Iterator[pl.DataFrame]]
) -> pl.LazyFrame:
    """Return a frame that calls `read` with the columns that it needs, each time it is computed."""

    def batches(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        for rows in read(columns or schema.names()):
            if limit is not None:
                rows = rows.head(limit)
                limit -= rows.height
            yield rows if predicate is None else rows.filter(predicate)
            if limit == 0:
                return

    return register_io_source(batches, schema=schema)
