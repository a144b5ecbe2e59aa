"""The shares hold overall and in each stratum, however small the strata and however ids arrive."""

import random

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from repro_pipelines import Split
from repro_pipelines.data import spill
from repro_pipelines.data.splits import assign as rules

SHARES = [
    {"train": 0.7, "val": 0.15, "test": 0.15},
    {"train": 0.6, "val": 0.2, "test": 0.2},
    {"train": 0.95, "test": 0.05},
    {"k": 5, "test": 0.1},
    {"k": 10},
]
STRATIFIED = Split(train=0.7, val=0.15, test=0.15, stratify="label")


def working_frame(strata, **columns):
    frame = pl.DataFrame({"key0": range(len(strata)), "stratum": strata, **columns})
    return frame.with_columns(fold=pl.lit(None, pl.String))


def drawn(rows, split, at_a_time=None):
    """Draw folds for a working frame whose rows arrive so many at a time."""
    known = rows.clear()
    for arrivals in rows.iter_slices(at_a_time or rows.height):
        known = rules.at_random(pl.concat([known, arrivals]), split, rules.fold_sizes(known))
    return known.sort("key0")


def largest_error(folds, split):
    """Return by how many rows the fold that is furthest from its share misses it."""
    folds = list(folds)
    return max(abs(folds.count(fold) - share * len(folds)) for fold, share in split.shares.items())


def largest_error_in_a_stratum(rows, split):
    strata = rows.group_by("stratum").agg("fold")["fold"].to_list()
    return max(largest_error(folds, split) for folds in strata)


@pytest.mark.parametrize("rows_per_partition", [700, spill.ROWS_PER_PARTITION])
def test_a_thousand_classes_of_three_rows_reach_every_fold(assign, monkeypatch, rows_per_partition):
    monkeypatch.setattr(spill, "ROWS_PER_PARTITION", rows_per_partition)
    rows = pl.DataFrame({"id": range(3000)}).with_columns(label=pl.col("id") // 3)
    assert largest_error(assign(rows, split=STRATIFIED).values(), STRATIFIED) < 5


@settings(max_examples=40)
@given(st.sampled_from(SHARES), st.lists(st.integers(1, 12), min_size=1, max_size=60))
def test_a_first_draw_is_within_a_row_of_each_stratums_shares_in_any_order(shares, sizes):
    split = Split(**shares, stratify="label")
    rows = working_frame([stratum for stratum, size in enumerate(sizes) for _ in range(size)])
    assigned = drawn(rows, split)
    assert largest_error_in_a_stratum(assigned, split) < 1
    assert largest_error(assigned["fold"], split) < 2
    assert drawn(rows.reverse(), split).equals(assigned)


@pytest.mark.parametrize(
    "shares", [SHARES[1], pytest.param(SHARES[3], marks=pytest.mark.slow)], ids=str
)
@pytest.mark.parametrize(
    "strata",
    [
        range(60),
        [id // 3 for id in range(60)],
        [float("nan")] * 60,
        [None, float("nan"), 0.0, -0.0, 1.0] * 12,
    ],
    ids=["all differ", "in threes", "NaN", "mixed"],
)
def test_the_shares_hold_when_ids_arrive_one_at_a_time(shares, strata):
    split = Split(**shares, stratify="label")
    assigned = drawn(working_frame(strata), split, at_a_time=1)
    assert largest_error(assigned["fold"], split) < 2
    assert largest_error_in_a_stratum(assigned, split) < 2


@pytest.mark.parametrize("groups_per_stratum", [1, 3])
def test_small_strata_of_groups_reach_every_fold(groups_per_stratum):
    split = Split(train=0.7, val=0.15, test=0.15, stratify="label", group="user")
    sizes = random.Random(0).choices(range(1, 9), k=300)
    groups = [group for group, size in enumerate(sizes) for _ in range(size)]
    rows = working_frame([group // groups_per_stratum for group in groups], group=groups)
    assigned = drawn(rows, split)
    assert assigned["group", "fold"].n_unique() == len(sizes)
    assert largest_error(assigned["fold"], split) <= max(sizes)
    assert largest_error_in_a_stratum(assigned, split) <= max(sizes)


@pytest.mark.parametrize("group", [None, pytest.param("id", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "label", [pl.struct(odd=pl.col("id") % 2), pl.concat_list(pl.col("id") % 2, None)], ids=str
)
def test_a_stratum_may_be_a_struct_or_a_list(assign, label, group):
    split = Split(train=0.5, test=0.5, stratify="label", group=group)
    for size in (8, 20):
        assigned = assign(pl.DataFrame({"id": range(size)}).with_columns(label=label), split=split)
        assert largest_error([assigned[id] for id in range(0, size, 2)], split) == 0
