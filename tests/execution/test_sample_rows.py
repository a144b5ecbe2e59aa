"""Which rows a model's sample has."""

import polars as pl

from repro_pipelines.execution.sample_rows import choose


def test_a_sample_spans_the_rows_and_has_a_rare_value_of_each_column():
    def only_in(row, value, otherwise=None):
        return pl.when(pl.col("id") == row).then(value).otherwise(otherwise)

    rows = pl.DataFrame({"id": range(100_000)}).with_columns(
        number=only_in(11, 1.5, 0.0),
        text=only_in(12, pl.lit("a"), pl.lit("b")).cast(pl.Categorical),
        items=only_in(13, pl.lit([1]), pl.lit([], pl.List(pl.Int64))),
        fields=only_in(14, pl.struct("id")),
        flag=pl.col("id") == 15,
        price=only_in(16, 1, 0).cast(pl.Decimal(9, 2)),
        day=only_in(17, 1, 0).cast(pl.Date),
        content=only_in(18, pl.lit(b"a")),
        nothing=None,
    )
    ids = choose(rows)["id"]
    assert set(range(11, 19)) <= set(ids)
    assert len(ids) <= 256
    assert ids.is_sorted()
    assert ids.diff().max() < 500


def test_a_sample_of_large_rows_is_small():
    rows = pl.DataFrame({"id": range(200), "content": [bytes(2**17)] * 200})
    assert 16 <= choose(rows).height <= 32
