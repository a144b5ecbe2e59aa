"""A source and a store, for testing the data layer without a project or a command."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

import polars as pl
from deltalake import write_deltalake

from repro_pipelines import DeltaSource, FileSource, Pipeline, Split
from repro_pipelines.data import snapshots, tables
from repro_pipelines.data.splits import folds
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import Folds, Snapshot, Table


class Warehouse:
    """A folder with a store, and the source `points` of a pipeline named `toy`."""

    def __init__(self, folder):
        self.folder = folder
        self.store = Store(folder / "store", folder)
        self.points = folder / "points"

    def write_source(self, rows, mode="overwrite"):
        schema_mode = "overwrite" if mode == "overwrite" else None
        write_deltalake(self.points, rows, mode=mode, schema_mode=schema_mode)

    def pipeline(self, **fields):
        defaults = {
            "sources": [DeltaSource("points", self.points)],
            "query": "SELECT * FROM points",
            "key": "id",
            "split": Split(train=0.6, val=0.2, test=0.2),
            "trainer": "trainer",
        }
        return Pipeline("toy", **defaults | fields)

    def snapshot(self, **fields):
        """Take a snapshot of the Delta source, and return its record."""
        return Snapshot.load(self.store, snapshots.take(self.store, self.pipeline(**fields)))

    def snapshot_of(self, rows, **fields):
        """Take a snapshot of these rows, and return its record."""
        return self.snapshot(sources=[self._as_file(rows)], **fields)

    def folds_of(self, rows, **fields):
        """Take a snapshot of these rows, assign its folds, and return their record."""
        pipeline = self.pipeline(sources=[self._as_file(rows)], **fields)
        snapshot_id = snapshots.take(self.store, pipeline)
        return Folds.load(self.store, folds.assign_folds(self.store, pipeline, snapshot_id))

    def read_with_delta(self, snapshot):
        """Read a snapshot as any Delta reader would."""
        table = Table.load(self.store, snapshot.table)
        return pl.read_delta(self.store.url(table.path), version=table.version)

    def _as_file(self, rows):
        rows.write_parquet(self.folder / "points.parquet")
        return FileSource("points", self.folder / "points.parquet")


@contextmanager
def temporary_warehouse():
    """Give each of a property's examples a folder of its own, which a fixture cannot."""
    with tempfile.TemporaryDirectory() as folder:
        yield Warehouse(Path(folder))


def write_version(store, rows, previous_id=None):
    """Write a version of the table `t`, and return its id and its record."""
    id = tables.write(store, "t", [rows], rows.schema, ("id",), previous_id)
    return id, Table.load(store, id)
