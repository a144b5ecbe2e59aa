"""A split names its folds, and describes itself as release 0.1.0 did."""

import json
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta

import pytest

from repro_pipelines import FileSource, Split, TimeSplit


@pytest.mark.parametrize(
    ("split", "stored"),
    [
        (Split(train=0.8, test=0.2), {"lineage": 1, "train": 0.8, "test": 0.2}),
        (Split(train=0.8, val=0, test=0.2, group=""), {"lineage": 1, "train": 0.8, "test": 0.2}),
        (
            Split(train=0.5, val=0.25, test=0.25, group="g", stratify="y", seed=3, lineage=2),
            {
                "group": "g",
                "lineage": 2,
                "train": 0.5,
                "val": 0.25,
                "test": 0.25,
                "stratify": "y",
                "seed": 3,
            },
        ),
        (Split(k=5, test=0.1), {"lineage": 1, "test": 0.1, "k": 5}),
        (
            Split(k=5, new_ids="refuse", start_from=FileSource("old", "folds.csv")),
            {"lineage": 1, "k": 5},
        ),
        (
            TimeSplit(time="day", val=date(2026, 1, 1), test=datetime(2026, 3, 1, 12, tzinfo=UTC)),
            {"lineage": 1, "time": "day", "val": "2026-01-01", "test": "2026-03-01 12:00:00+00:00"},
        ),
        (
            TimeSplit(time="day", test=timedelta(days=30), gap=timedelta(hours=1), group="g"),
            {
                "group": "g",
                "lineage": 1,
                "time": "day",
                "test": "30 days, 0:00:00",
                "gap": "1:00:00",
            },
        ),
    ],
)
def test_a_split_is_described_as_the_first_release_stored_it(split, stored):
    # As text, so that order counts, and 1 differs from 1.0.
    assert json.dumps(split.stored_fields) == json.dumps(stored)


@dataclass(frozen=True, kw_only=True)
class LaterSplit(Split):
    shuffle: bool = True
    gap: int = 3
    weights: list[int] = field(default_factory=lambda: [1])


def test_a_field_added_later_is_described_only_when_it_leaves_its_default():
    released = Split(k=5).stored_fields
    assert LaterSplit(k=5).stored_fields == released
    assert LaterSplit(k=5, shuffle=False).stored_fields == released | {"shuffle": False}
    assert LaterSplit(k=5, weights=[]).stored_fields == released | {"weights": []}


@pytest.mark.parametrize(
    ("split", "folds"),
    [
        (Split(train=0.8, test=0.2), ["train", "test"]),
        (Split(train=0.8, val=0.1, test=0.1), ["train", "val", "test"]),
        (Split(k=2), ["fold1", "fold2"]),
        (TimeSplit(time="day", val=timedelta(1)), ["train", "val"]),
        (TimeSplit(time="day", val=timedelta(1), test=timedelta(1)), ["train", "val", "test"]),
    ],
)
def test_a_split_has_only_the_folds_that_it_declares(split, folds):
    assert split.folds == folds


def test_k_folds_share_what_the_test_fold_leaves():
    assert Split(k=2, test=0.5).shares == {"fold1": 0.25, "fold2": 0.25, "test": 0.5}


def test_a_split_names_the_columns_that_it_reads_by_role():
    assert Split(k=2, group="g", stratify="y").columns == {"group": "g", "stratum": "y"}
    assert TimeSplit(time="day", test=timedelta(1)).columns == {"time": "day"}
