"""Reading a stored table version. Every byte is verified before it is parsed."""

from collections.abc import Iterator, Sequence

import polars as pl

from repro_pipelines.data import parallel, types
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import DataFile, Table


def read(store: Store, table: Table, columns: Sequence[str] | None = None) -> pl.DataFrame:
    """The rows, in the types they were written with."""
    parts = parallel.each(
        lambda file: _stored(store, table, file, columns), table.files, store.overlap
    )
    return types.from_delta(pl.concat(parts), types.schema_of(table.columns))


def batches(
    store: Store,
    table: Table,
    columns: Sequence[str] | None = None,
    files: Sequence[DataFile] | None = None,
) -> Iterator[pl.DataFrame]:
    """The same, file by file."""
    wanted = table.files if files is None else files
    return parallel.streamed(
        lambda file: read_file(store, table, file, columns), wanted, store.overlap
    )


def read_file(
    store: Store, table: Table, file: DataFile, columns: Sequence[str] | None
) -> pl.DataFrame:
    wanted = [column for column in table.columns if columns is None or column.name in columns]
    return types.from_delta(_stored(store, table, file, columns), types.schema_of(wanted))


def is_stored(store: Store, table: Table) -> bool:
    """False once `gc` has freed one of its files."""
    return all(store.each(store.exists, (file.path for file in table.references())))


def _stored(
    store: Store, table: Table, file: DataFile, columns: Sequence[str] | None
) -> pl.DataFrame:
    names = [column.name for column in table.columns]
    positions = [names.index(column) for column in columns] if columns else None
    return pl.read_parquet(table.reference_to(file).read(store), columns=positions)
