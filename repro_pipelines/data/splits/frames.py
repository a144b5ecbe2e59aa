"""The working frames on which folds are assigned, and how the folds table stores them.

A working frame has the columns key0, key1, ... and `fold`, which is null for a new id. One that
comes from a snapshot also has `stratum`, and as the split needs them, `group` and `time`. The folds
table has the key under the user's own names, the fold, and for a grouped split the group.
"""

from dataclasses import dataclass

import polars as pl
import polars_hash

from repro_pipelines.data import ids
from repro_pipelines.errors import DataError
from repro_pipelines.pipeline import FOLD_COLUMN, Split, TimeSplit

KEY = pl.selectors.starts_with("key")
"""Selects the key columns of a working frame."""

_STORED_GROUP_COLUMN = "fold_group"


@dataclass(frozen=True)
class FrameLayout:
    """Converts rows to and from the working frames of one key and split."""

    key: tuple[str, ...]
    split: Split | TimeSplit

    @property
    def snapshot_columns(self) -> list[str]:
        """The columns of a snapshot that `from_snapshot` reads."""
        return list(dict.fromkeys([*self.key, *self.split.columns.values()]))

    def from_snapshot(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return a snapshot's rows as a working frame, as yet without `fold`."""
        frame = ids.working_frame(rows, self.key).with_columns(stratum=None)
        for role, name in self.split.columns.items():
            column = ids.comparable(rows, [name]).to_series()
            if role != "stratum" and column.has_nulls():
                raise DataError(
                    f"The split's {role} column {name!r} has nulls. Every row needs a {role}."
                )
            if role == "group":  # Only its digest is kept, so that the folds table has one shape.
                column = _digests(column)
            elif role == "time":
                column = instants(column)
            frame = frame.with_columns(column.alias(role))
        return frame

    def from_table(self, stored: pl.DataFrame) -> pl.DataFrame:
        """Return rows of the folds table as a working frame."""
        columns = {"fold": stored[FOLD_COLUMN]}
        if self.split.group:
            columns["group"] = stored[_STORED_GROUP_COLUMN]
        return ids.working_frame(stored, self.key).with_columns(**columns)

    def to_table(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Return a working frame as rows of the folds table."""
        if self.split.group:
            stored = frame.select(KEY, "fold", "group")
            stored.columns = [*self.key, FOLD_COLUMN, _STORED_GROUP_COLUMN]
        else:
            stored = frame.select(KEY, "fold")
            stored.columns = [*self.key, FOLD_COLUMN]
        return stored


def instants(times: pl.Series) -> pl.Series:
    """Return dates and times alike as UTC times without a zone."""
    if times.dtype not in (pl.Date, pl.Datetime):
        raise DataError(
            f"A TimeSplit needs a date or datetime column; {times.name!r} is {times.dtype}."
        )
    return times.cast(pl.Datetime("us"))


def _digests(column: pl.Series) -> pl.Series:
    digest = polars_hash.hash_rows(pl.all(), version=1).chash.sha2_256()
    return column.to_frame().select(digest).to_series()
