"""The working frames on which folds are assigned, and how the folds table stores them.

A working frame has the columns key0, key1, ... and `fold`, which is null for a new id. One that
comes from a snapshot also has `stratum`, and as the split needs them, `group` and `time`. The folds
table has the key under the user's own names, the fold, and for a grouped split the digest of the
group, so that it has one shape whatever the group's type.
"""

from dataclasses import dataclass

import polars as pl

from repro_pipelines.data import ids
from repro_pipelines.data.splits.windows import instants
from repro_pipelines.errors import DataError
from repro_pipelines.pipeline import FOLD_COLUMN, Split, TimeSplit

KEY = pl.selectors.starts_with("key")
"""Selects the key columns of a working frame."""

_STORED_GROUP_COLUMN = "fold_group"


@dataclass(frozen=True)
class FrameLayout:
    """Converts rows to and from the working frames of one snapshot and split."""

    key: tuple[str, ...]
    split: Split | TimeSplit
    snapshot_schema: pl.Schema

    @property
    def snapshot_columns(self) -> list[str]:
        """The columns of a snapshot that `from_snapshot` reads."""
        return list(dict.fromkeys([*self.key, *self.split.columns.values()]))

    @property
    def _stored_group_column(self) -> str:
        """The folds table's column of groups, whose name gives way to those of the key."""
        key_names = {name.lower() for name in self.key}
        name = _STORED_GROUP_COLUMN
        while name in key_names:
            name += "_"
        return name

    def in_key_types(self, key_columns: pl.DataFrame) -> pl.DataFrame:
        """Return the key columns of a working frame in the types that the snapshot's ids have."""
        no_ids = ids.working_frame(pl.DataFrame(schema=self.snapshot_schema), self.key)
        return ids.converted(key_columns, no_ids.schema)

    def from_snapshot(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return a snapshot's rows as a working frame, as yet without `fold` or digests."""
        frame = ids.working_frame(rows, self.key).with_columns(stratum=False)
        for role, name in self.split.columns.items():
            column = ids.comparable(rows, [name]).to_series()
            if role != "stratum" and column.has_nulls():
                raise DataError(
                    f"The split's {role} column {name!r} has nulls. Every row needs a {role}."
                )
            if role == "time":
                column = instants(column)
            frame = frame.with_columns(column.alias(role))
        return frame

    def from_table(self, stored: pl.DataFrame) -> pl.DataFrame:
        """Return rows of the folds table as a working frame."""
        columns = {"fold": stored[FOLD_COLUMN]}
        if self.split.group:
            columns["group"] = stored[self._stored_group_column]
        return self.in_key_types(ids.working_frame(stored, self.key)).with_columns(**columns)

    def to_table(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Return a working frame as rows of the folds table."""
        if self.split.group:
            stored = frame.select(KEY, "fold", "group")
            stored.columns = [*self.key, FOLD_COLUMN, self._stored_group_column]
        else:
            stored = frame.select(KEY, "fold")
            stored.columns = [*self.key, FOLD_COLUMN]
        return stored
