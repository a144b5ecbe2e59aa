"""Every type that a model can be trained on can be sampled, and handed to `predict`."""

import polars as pl
from data.every_type import EVERY_TYPE

from repro_pipelines import fingerprint
from repro_pipelines.data import types
from repro_pipelines.execution import features, sample_rows

ROWS = pl.DataFrame(EVERY_TYPE)
SCHEMA = types.schema_of(types.describe(ROWS.schema))


def test_a_sample_of_every_type_reads_back_and_sorts_though_its_ids_repeat(tmp_path):
    sample = sample_rows.choose(pl.concat([ROWS] * 200))
    sample.write_parquet(tmp_path / "sample.parquet")
    read = features.as_in_training(pl.read_parquet(tmp_path / "sample.parquet"), SCHEMA)
    assert read.schema == SCHEMA
    assert fingerprint(read[features.key_order(read, ["Int8"])]) == fingerprint(sample)


def test_a_column_of_nulls_takes_every_type():
    nulls = pl.DataFrame({name: [None, None] for name in SCHEMA})
    rows = features.as_in_training(nulls, SCHEMA)
    assert rows.schema == SCHEMA
    assert rows.null_count().row(0) == (2,) * len(SCHEMA)
