"""The rules that give rows their folds. They are pure functions over working frames."""

from collections.abc import Mapping
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import polars_hash

from repro_pipelines.data import ids
from repro_pipelines.data.splits.frames import KEY
from repro_pipelines.data.splits.shares import Draw, Integers
from repro_pipelines.errors import DataError
from repro_pipelines.pipeline import GAP, Split, TimeSplit
from repro_pipelines.store.records.base import digest_of

_DISTANCE_FROM_TRAIN = {"train": 0, "val": 1, "test": 2}
_SEED_HEX_DIGITS = 15


def seeded_hashes(units: pl.DataFrame, split: Split | TimeSplit) -> pl.Series:
    """Return a hash of each row, seeded by the split.

    It is the same in every release, so that equal histories draw equal folds.
    """
    digest = digest_of(getattr(split, "seed", 0), split.lineage)
    seed = int(digest[:_SEED_HEX_DIGITS], 16)
    row_hash = polars_hash.hash_rows(pl.all(), version=1).nchash.xxh3_64(seed=seed)
    return units.select(row_hash).to_series()


def with_known_groups(rows: pl.DataFrame, known: pl.DataFrame) -> pl.DataFrame:
    """Give each new id its group's fold, even if all of that group's earlier rows have left."""
    group_folds = pl.concat([known["group", "fold"], rows["group", "fold"]]).drop_nulls().unique()
    conflicts = group_folds.filter(pl.col("group").is_duplicated())
    if conflicts.height:
        members = ids.examples(rows.join(conflicts, on="group", how="semi").select(KEY))
        raise DataError(
            f"a group would be in two folds, as an id has changed its group (see ids {members})"
        )
    joined = rows.join(group_folds, on="group", how="left", suffix="_of_group")
    return joined.with_columns(pl.coalesce("fold", "fold_of_group")).drop("fold_of_group")


def at_random(rows: pl.DataFrame, split: Split, sizes: pl.DataFrame) -> pl.DataFrame:
    """Draw folds for the new ids, so as to bring the folds nearest to their shares.

    `sizes` counts the rows that have a fold already, as `fold_sizes` does.
    """
    new_rows = rows.filter(pl.col("fold").is_null()).drop("fold")
    if new_rows.is_empty():
        return rows
    drawn = _with_drawn_folds(_shuffled_units(new_rows, split), split, sizes)
    if split.group:
        drawn = new_rows.join(drawn["group", "fold"], on="group")
    return pl.concat([rows.filter(pl.col("fold").is_not_null()), drawn[rows.columns]])


def _shuffled_units(new_rows: pl.DataFrame, split: Split) -> pl.DataFrame:
    """Shuffle the units of the draw: groups if the split has them, and otherwise ids.

    A unit's `weight` is its count of rows, and a group is in its most common stratum.
    """
    if split.group:
        strata = pl.col("stratum").mode().sort() if split.stratify else pl.col("stratum")
        units = new_rows.group_by("group").agg(strata.first(), weight=pl.len())
        hashes = seeded_hashes(units.select("group"), split)
    else:
        units = new_rows.with_columns(weight=pl.lit(1, pl.UInt32))
        hashes = seeded_hashes(units.select(KEY), split)
    return units[hashes.arg_sort()]


def _with_drawn_folds(units: pl.DataFrame, split: Split, sizes: pl.DataFrame) -> pl.DataFrame:
    """Give each of the shuffled units a fold."""
    by_stratum = units.with_row_index("position").group_by("stratum", maintain_order=True)
    strata = by_stratum.agg("position", new_rows=pl.sum("weight"))
    if strata.height > 1:
        units = units[strata["position"].explode()]

    fold_numbers = {fold: number for number, fold in enumerate(split.folds)}
    sizes = sizes.with_columns(pl.col("fold").replace_strict(fold_numbers, return_dtype=pl.Int64))
    draw = Draw(
        shares=np.array(list(split.shares.values())),
        weights=units["weight"].cast(pl.Int64).to_numpy(),
        new_rows=strata["new_rows"].cast(pl.Int64).to_numpy(),
        sizes=_sizes_in_strata(sizes, strata["stratum"], len(fold_numbers)),
    )
    if split.stratify:
        overall_sizes = np.bincount(sizes["fold"], sizes["rows"], len(fold_numbers))
        drawn_numbers = draw.balanced(overall_sizes.astype(np.int64))
    else:
        drawn_numbers = draw.by_middles()
    return units.with_columns(fold=pl.Series(split.folds).gather(drawn_numbers))


def _sizes_in_strata(sizes: pl.DataFrame, strata: pl.Series, fold_count: int) -> Integers:
    """Return the sizes of numbered folds as an array, with a row for each of these strata."""
    numbered_strata = strata.to_frame().with_row_index("number")
    sizes = sizes.join(numbered_strata, on="stratum", nulls_equal=True)
    counts = np.zeros((len(strata), fold_count), np.int64)
    stratum_numbers, fold_numbers, row_counts = sizes["number", "fold", "rows"].to_numpy().T
    np.add.at(counts, (stratum_numbers, fold_numbers), row_counts)
    return counts


def fold_sizes(rows: pl.DataFrame) -> pl.DataFrame:
    """Count the `rows` of each `stratum` that have each `fold`. Such counts may be concatenated."""
    return rows.drop_nulls("fold").group_by("stratum", "fold").len("rows")


def by_time(
    rows: pl.DataFrame, split: TimeSplit, starts: Mapping[str, datetime], known: pl.DataFrame
) -> pl.DataFrame:
    """Give every row the fold of the window that its time is in, if that is not away from train."""
    previous_folds = rows["fold"]
    rows = rows.with_columns(fold=_window(starts, split.gap))
    if split.group:
        rows = _keep_groups_together(rows, known)

    last_fold = max(starts, key=lambda fold: _DISTANCE_FROM_TRAIN[fold])
    left_train = (previous_folds == "train") & (rows["fold"] != "train")
    entered_last_fold = (previous_folds != last_fold) & (rows["fold"] == last_fold)
    moved = rows.filter((left_train | entered_last_fold).fill_null(False))
    if moved.height:
        raise DataError(
            f"ids {ids.examples(moved.select(KEY))} would move away from train, as their time has "
            "changed"
        )
    return rows


def _window(starts: Mapping[str, datetime], gap: timedelta) -> pl.Expr:
    """Return the expression for the fold that a row's time puts it in."""
    time = pl.col("time")
    window = pl.lit("train")
    for fold in ("val", "test"):
        if fold in starts:
            window = (
                pl.when(time >= starts[fold])
                .then(pl.lit(fold))
                .when(time >= starts[fold] - gap)
                .then(pl.lit(GAP))
                .otherwise(window)
            )
    return window


def _keep_groups_together(rows: pl.DataFrame, known: pl.DataFrame) -> pl.DataFrame:
    """Keep each group to the earliest fold that it has ever had. Its later rows are left out."""
    distance = pl.col("fold").replace_strict(_DISTANCE_FROM_TRAIN, default=None)
    every_fold = pl.concat([rows["group", "fold"], known["group", "fold"]])
    groups = every_fold.group_by("group").agg(earliest=distance.min())
    rows = rows.join(groups, on="group", how="left", maintain_order="left")
    fold = pl.when(distance == pl.col("earliest")).then("fold").otherwise(pl.lit(GAP))
    return rows.with_columns(fold=fold).drop("earliest")
