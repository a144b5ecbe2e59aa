"""Reading a stored table version. Every byte is verified before it is parsed."""

from collections.abc import Iterator, Sequence

import polars as pl

from repro_pipelines.data import parallel, types
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import DataFile, Table


def read(store: Store, table: Table, columns: Sequence[str] | None = None) -> pl.DataFrame:
    """Return a table's rows, in the types that they were written with."""

    def read_file(file: DataFile) -> pl.DataFrame:
        return _in_stored_types(table, table.reference_to(file).read(store), columns)

    parts = parallel.each(read_file, table.files, store.overlap)
    return types.from_delta(pl.concat(parts), types.schema_of(table.columns))


def batches(
    store: Store,
    table: Table,
    columns: Sequence[str] | None = None,
    files: Sequence[DataFile] | None = None,
) -> Iterator[pl.DataFrame]:
    """Yield a table's rows file by file, from all of its files or only from these."""

    def read_file(file: DataFile) -> pl.DataFrame:
        return parse_file(table, table.reference_to(file).read(store), columns)

    return parallel.streamed(read_file, table.files if files is None else files, store.overlap)


def parse_file(table: Table, content: bytes, columns: Sequence[str] | None) -> pl.DataFrame:
    """Return the rows of one of a table's files, in the types that they were written with."""
    selected = [column for column in table.columns if columns is None or column.name in columns]
    return types.from_delta(_in_stored_types(table, content, columns), types.schema_of(selected))


def is_stored(store: Store, table: Table) -> bool:
    """Tell whether all of a table's files are there, as they are until `gc` frees one."""
    return all(store.each(store.exists, (file.path for file in table.references())))


def _in_stored_types(table: Table, content: bytes, columns: Sequence[str] | None) -> pl.DataFrame:
    """Parse a file. Columns are chosen by position, since a name might read as a pattern."""
    names = [column.name for column in table.columns]
    positions = [names.index(column) for column in columns] if columns else None
    return pl.read_parquet(content, columns=positions)
