"""Presenting a stream of batches as a LazyFrame."""

from collections.abc import Callable, Iterator, Sequence

import polars as pl
from polars.io.plugins import register_io_source


def lazy_frame(
    schema: pl.Schema, read: Callable[[Sequence[str]], Iterator[pl.DataFrame]]
) -> pl.LazyFrame:
    """Return a frame that calls `read` with the columns that it needs, each time it is computed.

    `read` may give other columns too.
    """

    def batches(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        names = list(columns or schema.names())
        for rows in read(names):
            if rows.columns != names:
                # By position, since a name might read as a pattern.
                rows = rows.select(pl.nth([rows.get_column_index(name) for name in names]))
            if limit is not None:
                rows = rows.head(limit)
                limit -= rows.height
            yield rows if predicate is None else rows.filter(predicate)
            if limit == 0:
                return

    return register_io_source(batches, schema=schema)
