"""The rules that give rows their folds.

They work on frames with the columns key0, key1, ..., `fold` (null for a new id), and as the split needs them,
`group`, `stratum` and `time`.
"""

from collections import Counter
from collections.abc import Mapping
from datetime import date, datetime, timedelta
from typing import Any

import polars as pl
import polars_hash

from repro_pipelines.data import ids
from repro_pipelines.errors import DataError
from repro_pipelines.pipeline import GAP, Split, TimeSplit
from repro_pipelines.store.records.base import digest_of

KEY = pl.selectors.starts_with("key")
_TOWARDS_TRAIN = {"train": 0, "val": 1, "test": 2}


def shuffled(units: pl.DataFrame, split: Split | TimeSplit) -> pl.Series:
    """A seeded hash of each row that is the same in every release, so that equal histories draw equal folds."""
    seed = int(digest_of(getattr(split, "seed", 0), split.lineage)[:15], 16)
    return units.select(
        polars_hash.hash_rows(pl.all(), version=1).nchash.xxh3_64(seed=seed)
    ).to_series()


def with_known_groups(rows: pl.DataFrame, remembered: pl.DataFrame) -> pl.DataFrame:
    """A new id joins its group, even one whose rows have all left."""
    placed = pl.concat([remembered["group", "fold"], rows["group", "fold"]]).drop_nulls().unique()
    if (torn := placed.filter(pl.col("group").is_duplicated())).height:
        members = ids.examples(rows.join(torn, on="group", how="semi").select(KEY))
        raise DataError(
            f"a group would be in two folds, as an id has changed its group (see ids {members})"
        )
    joined = rows.join(placed, on="group", how="left", suffix="_of_group")
    return joined.with_columns(pl.coalesce("fold", "fold_of_group")).drop("fold_of_group")


def deal(rows: pl.DataFrame, split: Split, held: Mapping[tuple[Any, str], int]) -> pl.DataFrame:
    """Shuffle the new ids or groups, and deal them out to bring each stratum's folds nearest to their shares.

    `held` counts the rows that have a fold already, by stratum and fold.
    """
    new = rows.filter(pl.col("fold").is_null()).drop("fold")
    if new.is_empty():
        return rows
    units = new.with_columns(weight=pl.lit(1, pl.UInt32))
    if split.group:
        units = new.group_by("group").agg(pl.col("stratum").mode().sort().first(), weight=pl.len())
    units = units[shuffled(units["group",] if split.group else units.select(KEY), split).arg_sort()]

    dealt = []
    for (stratum,), members in (
        units.group_by("stratum", maintain_order=True) if split.stratify else [((None,), units)]
    ):
        added, have = (
            int(members["weight"].sum()),
            [held.get((stratum, fold), 0) for fold in split.shares],
        )
        short_of = pl.Series(
            [share * (added + sum(have)) for share in split.shares.values()]
        ) - pl.Series(have)
        ends = short_of.clip(0).cum_sum()
        middles = members["weight"].cum_sum() - members["weight"] / 2
        numbers = (ends * added / ends[-1]).search_sorted(middles, side="right")
        dealt.append(members.with_columns(fold=pl.Series(list(split.shares)).gather(numbers)))
    placed = (
        new.join(pl.concat(dealt)["group", "fold"], on="group") if split.group else pl.concat(dealt)
    )
    return pl.concat([rows.filter(pl.col("fold").is_not_null()), placed[rows.columns]])


def tally(rows: pl.DataFrame) -> Counter[tuple[Any, str]]:
    counted = rows.drop_nulls("fold").group_by("stratum", "fold").len()
    return Counter({(stratum, fold): count for stratum, fold, count in counted.iter_rows()})


def instants(times: pl.Series) -> pl.Series:
    """Dates and times alike, as UTC without a zone."""
    if times.dtype not in (pl.Date, pl.Datetime):
        raise DataError(
            f"A TimeSplit needs a date or datetime column; {times.name!r} is {times.dtype}."
        )
    return times.cast(pl.Datetime("us"))


def cutoffs(
    split: TimeSplit, newest: datetime, zone: str | None, earlier: Mapping[str, datetime]
) -> dict[str, datetime]:
    """Where each held-out window starts. A rolling one never moves back, so no row moves away from train."""
    found: dict[str, datetime] = {}
    end = newest + timedelta(microseconds=1)
    for fold, window in (("test", split.test), ("val", split.val)):
        if isinstance(window, timedelta):
            found[fold] = max(end - window, earlier.get(fold, datetime.min))
        elif isinstance(window, date):
            zoned = getattr(window, "tzinfo", None) is not None
            start = pl.Series([window]).cast(pl.Datetime("us", "UTC" if zoned else None))
            # A cut-off without a zone is in the column's.
            found[fold] = instants(start if zoned else start.dt.replace_time_zone(zone)).item()
        end = found[fold] - split.gap if fold in found else end
    return found


def by_time(
    rows: pl.DataFrame, split: TimeSplit, starts: Mapping[str, datetime], remembered: pl.DataFrame
) -> pl.DataFrame:
    window = pl.lit("train")
    for fold in (fold for fold in ("val", "test") if fold in starts):
        in_gap = (
            pl.when(pl.col("time") >= starts[fold] - split.gap).then(pl.lit(GAP)).otherwise(window)
        )
        window = pl.when(pl.col("time") >= starts[fold]).then(pl.lit(fold)).otherwise(in_gap)
    before, rows = rows["fold"], rows.with_columns(fold=window)

    rank = pl.col("fold").replace_strict(_TOWARDS_TRAIN, default=None)
    if split.group:
        # A group belongs to the earliest fold that it has ever had. Its rows in later windows are left out.
        earliest = (
            pl.concat([rows["group", "fold"], remembered["group", "fold"]])
            .group_by("group")
            .agg(first=rank.min())
        )
        rows = rows.join(earliest, on="group", how="left", maintain_order="left")
        kept = pl.when(rank == pl.col("first")).then("fold").otherwise(pl.lit(GAP))
        rows = rows.with_columns(fold=kept).drop("first")

    last = rows["fold"] == max(starts, key=_TOWARDS_TRAIN.__getitem__)
    backwards = ((before == "train") & (rows["fold"] != "train")) | (
        last & (before != rows["fold"])
    )
    if (moved := rows.filter(backwards.fill_null(False))).height:
        raise DataError(
            f"ids {ids.examples(moved.select(KEY))} would move away from train, as their time has changed"
        )
    return rows
