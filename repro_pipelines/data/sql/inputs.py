"""Handing a source's rows to DuckDB, as a stream that starts anew for each scan."""

from collections.abc import Collection, Iterator

import polars as pl
import pyarrow as pa

from repro_pipelines.data.spill import rebatched
from repro_pipelines.data.sql import conversions
from repro_pipelines.data.sql.connection import Connection, identifier

_VECTOR_ROWS = 2048
"""DuckDB works on this many rows at a time, and starts afresh with each batch."""
_ROWS_PER_BATCH = 32 * _VECTOR_ROWS
_BYTES_PER_BATCH = 32 * 2**20


def create_empty_table(connection: Connection, name: str, schema: pl.Schema) -> None:
    """Let queries over a source be planned, without reading a row."""
    select = _register(connection, name, schema, _as_arrow(pl.DataFrame(schema=schema)))
    connection.execute(f"CREATE TABLE {identifier(name)} AS {select}").fetchall()


class Input:
    """One source of a query, as an Arrow stream. Given a LazyFrame, DuckDB would read it whole.

    Args:
        positions: The columns that the query reads. Nulls stand in for the others.
        in_whole_vectors: Cut batches so that sums of floats do not depend on how the source did.

    Attributes:
        error: What reading raised, of which DuckDB passes on only the text.
    """

    def __init__(
        self, frame: pl.LazyFrame, positions: Collection[int], *, in_whole_vectors: bool
    ) -> None:
        self._frame = frame
        self._positions = sorted(positions) or [0]  # Counting rows takes a column too.
        self._in_whole_vectors = in_whole_vectors
        self._schema = frame.collect_schema()
        self._carriers = _as_arrow(pl.DataFrame(schema=self._schema)).schema
        self.error: BaseException | None = None

    def create_view(self, connection: Connection, name: str) -> None:
        """Let queries read the rows under a name."""
        select = _register(connection, name, self._schema, self)
        connection.execute(f"CREATE TEMP VIEW {identifier(name)} AS {select}").fetchall()

    def __arrow_c_schema__(self) -> object:
        return self._carriers.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        reader = pa.RecordBatchReader.from_batches(self._carriers, self._batches())
        return reader.__arrow_c_stream__()

    def _batches(self) -> Iterator[pa.RecordBatch]:
        try:
            selected = self._frame.select(map(pl.nth, self._positions))
            frames: Iterator[pl.DataFrame] = selected.collect_batches()
            if self._in_whole_vectors:
                frames = rebatched(frames, _ROWS_PER_BATCH, _BYTES_PER_BATCH, _VECTOR_ROWS)
            for rows in frames:
                yield from self._with_every_column(_as_arrow(rows)).to_batches()
        except (Exception, pl.exceptions.PanicException) as error:
            self.error = error
            raise

    def _with_every_column(self, read: pa.Table) -> pa.Table:
        columns = dict(zip(self._positions, read.columns, strict=True))
        unread_types = {
            dtype for position, dtype in enumerate(self._carriers.types) if position not in columns
        }
        nulls = {dtype: pa.nulls(read.num_rows, dtype) for dtype in unread_types}
        arrays = [
            columns[position] if position in columns else nulls[dtype]
            for position, dtype in enumerate(self._carriers.types)
        ]
        return pa.Table.from_arrays(arrays, schema=self._carriers)


def _register(connection: Connection, name: str, schema: pl.Schema, carriers: object) -> str:
    """Register a source's carriers, and return the SELECT that turns them into what queries see."""
    registered = f"carriers of {name}"
    connection.register(registered, carriers)
    columns = []
    for position, (column, dtype) in enumerate(schema.items()):
        value = conversions.incoming(f"c{position}", dtype)
        alias = column or f"column{position}"  # SQL has no empty name.
        columns.append(f"{value} AS {identifier(alias)}")
    return f"SELECT {', '.join(columns)} FROM {identifier(registered)}"


def _as_arrow(rows: pl.DataFrame) -> pa.Table:
    """Return rows as carriers, named c0, c1 and so on, since DuckDB ignores case in names."""
    carriers = conversions.to_carriers(rows).rechunk()
    carriers.columns = [f"c{position}" for position in range(rows.width)]
    return carriers.to_arrow(compat_level=pl.CompatLevel.newest())
