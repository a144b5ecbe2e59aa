"""What counts as the same scores. A function in this process stands in for the trainer's."""

import polars as pl
import pytest

from repro_pipelines.errors import DataError
from repro_pipelines.execution.missing_columns import require_unneeded

SAMPLE = pl.DataFrame({"id": range(21), "x": range(-10, 11), "z": 1})
POSITION = pl.int_range(pl.len())


def check(score, missing):
    def predict(tables):
        return [rows.select(score(rows.columns)).to_series() for rows in tables]

    require_unneeded(predict, SAMPLE, [missing], key=["id"])


@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e9])
@pytest.mark.parametrize("nest", [lambda score: score, pl.concat_list, pl.struct])
def test_rounding_by_position_is_told_from_dependence_on_order_at_any_scale(scale, nest):
    check(lambda _: nest((pl.col("x") + POSITION * 1e-7) * scale), "id")
    with pytest.raises(DataError, match="order of rows"):
        check(lambda _: nest((pl.col("x") + POSITION * 1e-3) * scale), "id")


@pytest.mark.parametrize(
    ("with_z", "without_z"),
    [(1e-12, 2e-12), (1.0, 1.000001), (1.0, None), (1.0, float("nan")), ("a", "b"), (1, 1.0)],
)
def test_any_other_difference_counts(with_z, without_z):
    check(lambda _: pl.repeat(without_z, pl.len()), "z")
    with pytest.raises(DataError, match="changes its scores"):
        check(lambda names: pl.repeat(with_z if "z" in names else without_z, pl.len()), "z")


def test_labels_must_be_the_same_in_any_order():
    check(lambda _: pl.col("x").cast(pl.String), "id")
    with pytest.raises(DataError, match="order of rows"):
        check(lambda _: POSITION + 10**9, "id")
