"""Giving the columns of an Iceberg data file the names and types of the table's schema.

Columns are matched by id at every depth, so a file outlives renames, additions and wider types.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl
import pyarrow as pa
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.types import IcebergType, ListType, MapType, NestedField, StructType, UUIDType

from repro_pipelines.data.arrow import uuids_as_text


def polars_schema(columns: StructType) -> pl.Schema:
    """Return the types in which a table's columns arrive."""
    return Projection({}).rows(pa.record_batch({}), StructType(), columns).schema


@dataclass(frozen=True)
class Projection:
    """Converts the batches of one file."""

    partition_values: Mapping[int, Any]
    """By column id. They stand in for columns that the file lacks."""

    def rows(self, batch: pa.RecordBatch, stored: StructType, wanted: StructType) -> pl.DataFrame:
        """Return the `wanted` columns of a batch that has the `stored` ones."""
        columns = self._fields(batch.columns, batch.num_rows, stored, wanted)
        return pl.DataFrame(pa.record_batch(columns))

    def _fields(
        self, arrays: list[pa.Array], length: int, stored: StructType, wanted: StructType
    ) -> dict[str, pa.Array]:
        """Return the wanted fields of a batch or a struct, by name."""
        by_id = {
            field.field_id: (array, field.field_type)
            for field, array in zip(stored.fields, arrays, strict=True)
        }
        fields = {}
        for field in wanted.fields:
            array, stored_type = by_id.get(field.field_id) or self._stand_in(field, length)
            fields[field.name] = self._converted(array, stored_type, field.field_type)
        return fields

    def _stand_in(self, field: NestedField, length: int) -> tuple[pa.Array, IcebergType]:
        """Return the values and the type of a field that the file lacks."""
        value = self.partition_values.get(field.field_id, field.initial_default)
        arrow_type = schema_to_pyarrow(field.field_type, include_field_ids=False)
        if value is None:
            return pa.nulls(length, arrow_type), field.field_type
        return pa.array([value], arrow_type).take(pa.repeat(0, length)), field.field_type

    def _converted(self, array: pa.Array, stored: Any, wanted: IcebergType) -> pa.Array:
        """Return values in the wanted type. A cast that would lose a value raises."""
        match wanted:
            case StructType():
                fields = self._fields(array.flatten(), len(array), stored, wanted)
                return pa.StructArray.from_arrays(
                    list(fields.values()), list(fields), mask=array.is_null()
                )
            case ListType():
                lists = _unsliced(array.cast(pa.large_list(array.type.value_field)))
                elements = self._converted(lists.values, stored.element_type, wanted.element_type)
                return pa.LargeListArray.from_arrays(lists.offsets, elements, mask=lists.is_null())
            case MapType():
                maps = _unsliced(array)
                keys = self._converted(maps.keys, stored.key_type, wanted.key_type)
                values = self._converted(maps.items, stored.value_type, wanted.value_type)
                return pa.MapArray.from_arrays(maps.offsets, keys, values, mask=maps.is_null())
            case UUIDType():
                return uuids_as_text(array)
        return array.cast(schema_to_pyarrow(wanted))


def _unsliced(array: pa.Array) -> pa.Array:
    """Return a copy that starts at its own first value, as Arrow needs to rebuild it with nulls."""
    return pa.concat_arrays([array])
