"""Making rows to score look as a model's training rows did: columns, types and order."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from repro_pipelines.data import casts, ids, types
from repro_pipelines.data.fingerprint import ascending, row_digests
from repro_pipelines.errors import DataError, listed
from repro_pipelines.store.records.model import Provenance


def schema_of(provenance: Provenance) -> pl.Schema:
    """Return the columns that a model's `predict` had in training."""
    columns = provenance.snapshot.columns
    return types.schema_of(column for column in columns if column.name != provenance.spec.target)


def as_in_training(rows: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    """Return those of the schema's columns that the rows have, in its order and its types."""
    present = set(rows.columns)
    if present.isdisjoint(schema):
        raise DataError(
            f"The model learnt from the columns {listed(schema, 30)}, and these rows have "
            f"only {listed(rows.columns, 30)}."
        )
    return pl.DataFrame(
        [_cast(rows.get_column(name), dtype) for name, dtype in schema.items() if name in present]
    )


def _cast(column: pl.Series, dtype: types.DataType) -> pl.Series:
    try:
        return casts.losslessly(column, dtype)
    except DataError as error:
        raise DataError(
            f"Column {column.name!r} is {_describe(column.dtype)}, and the model learnt from it as "
            f"{_describe(dtype)}: {error}. Correct the column, or cast it yourself."
        ) from None


def _describe(dtype: types.DataType) -> str:
    """Name a type without an Enum's categories, which are values."""
    return re.sub(r"Enum\(categories=.*", "Enum", str(dtype), flags=re.DOTALL)


def key_order(rows: pl.DataFrame, key: Sequence[str]) -> pl.Series:
    """Return the positions that sort rows by key.

    Rows that share an id are ordered by their content, so the order that they came in never counts.
    """
    keys = ids.working_frame(rows, key)
    if keys.n_unique() < keys.height:
        content_rank = np.argsort(ascending(row_digests(rows)))
        keys = keys.with_columns(content=content_rank)
    return ids.sort_order(keys, keys.columns)
