import polars as pl
import pytest

from repro_pipelines import FileSource, Pipeline, Split
from repro_pipelines.data import snapshots
from repro_pipelines.data.rows import with_folds
from repro_pipelines.data.splits import folds

SPLIT = Split(train=0.7, val=0.15, test=0.15)


@pytest.fixture
def snapshot(store, tmp_path):
    def snapshot(rows, split=SPLIT, key="id"):
        rows.write_parquet(tmp_path / "rows.parquet")
        source = FileSource("t", tmp_path / "rows.parquet")
        pipeline = Pipeline(
            "p", sources=[source], query="SELECT * FROM t", key=key, split=split, trainer="t"
        )
        return pipeline, snapshots.take(store, pipeline)

    return snapshot


@pytest.fixture
def assign(store, snapshot):
    def assign(rows, dtype=None, **declared):
        """Return each id's fold. `rows` is a frame, or just the ids."""
        if not isinstance(rows, pl.DataFrame):
            rows = pl.DataFrame({"id": pl.Series(list(rows), dtype=dtype)})
        assigned = with_folds(store, folds.assign_folds(store, *snapshot(rows, **declared)))
        ids = assigned[declared["key"]].rows() if "key" in declared else assigned["id"]
        return dict(zip(ids, assigned["fold"], strict=True))

    return assign
