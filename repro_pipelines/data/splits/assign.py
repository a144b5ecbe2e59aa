"""The rules that give rows their folds. They are pure functions over working frames."""

from collections import Counter
from collections.abc import Mapping
from datetime import date, datetime, timedelta
from typing import Any

import polars as pl
import polars_hash

from repro_pipelines.data import ids
from repro_pipelines.data.splits.frames import KEY, instants
from repro_pipelines.errors import DataError
from repro_pipelines.pipeline import GAP, Split, TimeSplit
from repro_pipelines.store.records.base import digest_of

FoldSizes = Counter[tuple[Any, str]]
"""How many rows there are, by stratum and fold."""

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


def at_random(rows: pl.DataFrame, split: Split, sizes: FoldSizes) -> pl.DataFrame:
    """Draw folds for the new ids, so as to bring each stratum's folds nearest to their shares.

    `sizes` counts the rows that have a fold already.
    """
    new_rows = rows.filter(pl.col("fold").is_null()).drop("fold")
    if new_rows.is_empty():
        return rows
    units = _shuffled_units(new_rows, split)
    if split.stratify:
        strata = units.group_by("stratum", maintain_order=True)
        drawn = pl.concat(
            _cut_into_folds(members, split, sizes, stratum) for (stratum,), members in strata
        )
    else:
        drawn = _cut_into_folds(units, split, sizes, stratum=None)
    if split.group:
        drawn = new_rows.join(drawn["group", "fold"], on="group")
    return pl.concat([rows.filter(pl.col("fold").is_not_null()), drawn[rows.columns]])


def _shuffled_units(new_rows: pl.DataFrame, split: Split) -> pl.DataFrame:
    """Shuffle the units of the draw: groups if the split has them, and otherwise ids.

    A unit's `weight` is its count of rows, and a group is in its most common stratum.
    """
    if split.group:
        most_common_stratum = pl.col("stratum").mode().sort().first()
        units = new_rows.group_by("group").agg(most_common_stratum, weight=pl.len())
        hashes = seeded_hashes(units.select("group"), split)
    else:
        units = new_rows.with_columns(weight=pl.lit(1, pl.UInt32))
        hashes = seeded_hashes(units.select(KEY), split)
    return units[hashes.arg_sort()]


def _cut_into_folds(
    units: pl.DataFrame, split: Split, sizes: FoldSizes, stratum: Any
) -> pl.DataFrame:
    """Cut a stratum's shuffled units into one stretch per fold, as long as that fold falls short.

    A unit that spans a cut goes to the fold that has its middle.
    """
    weights = units["weight"]
    new_count = int(weights.sum())
    current_sizes = [sizes[stratum, fold] for fold in split.shares]
    total = new_count + sum(current_sizes)
    target_sizes = [share * total for share in split.shares.values()]
    shortfalls = (pl.Series(target_sizes) - pl.Series(current_sizes)).clip(0)

    ends = shortfalls.cum_sum()
    cuts = ends * new_count / ends[-1]
    middles = weights.cum_sum() - weights / 2
    fold_numbers = cuts.search_sorted(middles, side="right")
    return units.with_columns(fold=pl.Series(list(split.shares)).gather(fold_numbers))


def fold_sizes(rows: pl.DataFrame) -> FoldSizes:
    """Count the rows that have a fold."""
    counts = rows.drop_nulls("fold").group_by("stratum", "fold").len()
    return Counter({(stratum, fold): count for stratum, fold, count in counts.iter_rows()})


def cutoffs(
    split: TimeSplit, newest: datetime, zone: str | None, previous: Mapping[str, datetime]
) -> dict[str, datetime]:
    """Return where each held-out window starts, given the time column's newest value and zone.

    A rolling window never starts before its `previous` cut-off, so no row moves away from train.
    """
    starts: dict[str, datetime] = {}
    end = newest + timedelta(microseconds=1)
    for fold, window in (("test", split.test), ("val", split.val)):
        if isinstance(window, timedelta):
            starts[fold] = max(end - window, previous.get(fold, datetime.min))
        elif isinstance(window, date):
            starts[fold] = _fixed_cutoff(window, zone)
        else:
            continue
        end = starts[fold] - split.gap
    return starts


def _fixed_cutoff(start: date, column_zone: str | None) -> datetime:
    """Return a declared date or time as an instant. One without a zone is in the column's."""
    if isinstance(start, datetime) and start.tzinfo is not None:
        zoned = pl.Series([start]).cast(pl.Datetime("us", "UTC"))
    else:
        zoned = pl.Series([start]).cast(pl.Datetime("us")).dt.replace_time_zone(column_zone)
    instant: datetime = instants(zoned).item()
    return instant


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
