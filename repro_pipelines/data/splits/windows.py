"""Where the held-out windows of a time split start. All times here are UTC, without a zone."""

from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import polars as pl

from repro_pipelines.data import spill
from repro_pipelines.errors import DataError, DeclarationError
from repro_pipelines.pipeline import TimeSplit

_MICROSECOND = timedelta(microseconds=1)
_PERIODS_PER_WINDOW = 10
_ROWS_COUNTED_AT_ONCE = 2**20

# docs/pipelines.md gives the rule that these are for.
_UNUSUAL_PAUSE_FACTOR = 5
_THIN_WINDOW_SHARE = 1 / 10
_MINORITY_SHARE = 1 / 4
_SHORTEST_LONG_PAUSE = timedelta(days=366)
_ALWAYS_LONG_PAUSE = timedelta(days=3653)


def instants(times: pl.Series) -> pl.Series:
    """Return dates and times alike as UTC times without a zone."""
    if times.dtype not in (pl.Date, pl.Datetime):
        raise DataError(
            f"A TimeSplit needs a date or datetime column; {times.name!r} is {times.dtype}."
        )
    converted = times.cast(pl.Datetime("us"), strict=False)
    in_range = converted.is_between(datetime.min, datetime.max)
    if in_range.sum() < times.count():
        raise DataError(
            f"The split's time column {times.name!r} has a time outside the years 1 to 9999. "
            "Correct it, or leave its row out in the query."
        )
    return converted


def fixed_cutoffs(split: TimeSplit, column_zone: str | None) -> dict[str, datetime]:
    """Return the declared start of each window. One without a zone is in the column's."""
    windows = {"test": split.test, "val": split.val}
    return {
        fold: _as_instant(start, column_zone)
        for fold, start in windows.items()
        if isinstance(start, date)
    }


def _as_instant(start: date, column_zone: str | None) -> datetime:
    """Return a date or time as an instant.

    Where daylight saving skips or repeats the time, it is read by the clock before the change. So
    a day starts at its first instant.
    """
    local = start if isinstance(start, datetime) else datetime.combine(start, time.min)
    if local.tzinfo is None:
        local = local.replace(tzinfo=ZoneInfo(column_zone) if column_zone else UTC)
    try:
        return local.astimezone(UTC).replace(tzinfo=None)
    except OverflowError:
        raise DeclarationError(
            f"TimeSplit's cut-off {start} is outside the years 1 to 9999 in UTC. Give another."
        ) from None


def rolling_cutoffs(
    split: TimeSplit, newest: datetime, previous: Mapping[str, datetime]
) -> dict[str, datetime]:
    """Return where each window starts, back from the newest row.

    A window never starts before its `previous` cut-off, so no row moves away from train.
    """
    starts = {}
    last_instant = newest
    try:
        for fold, length in split.rolling_windows.items():
            start = last_instant - length + _MICROSECOND
            starts[fold] = max(start, previous.get(fold, datetime.min))
            last_instant = starts[fold] - split.gap - _MICROSECOND
    except OverflowError:
        raise DataError(
            f"The split's windows reach back from {newest} to before the year 1. Shorten them."
        ) from None
    return starts


class Timeline:
    """How a snapshot's rows are spread over time, as far as a rolling split needs to know.

    It keeps the first time, the last time and the count of rows of each short period that has any.

    Attributes:
        newest: The time of the newest row.
    """

    def __init__(self, split: TimeSplit, batches: Iterable[pl.DataFrame]) -> None:
        self._split = split
        self._window = next(iter(split.rolling_windows.values()))
        parts = map(self._count, spill.rebatched(batches, _ROWS_COUNTED_AT_ONCE))
        periods = pl.concat(parts).drop_nulls().group_by("period")
        self._periods = periods.agg(pl.min("first"), pl.max("last"), pl.sum("rows")).sort("period")
        if self._periods.is_empty():
            raise DataError(f"The split's time column {split.time!r} has only nulls.")
        self.newest: datetime = self._periods["last"][-1]

    def _count(self, batch: pl.DataFrame) -> pl.DataFrame:
        times = instants(batch.to_series()).alias("time").to_frame()
        period_length = max(1, self._window // _MICROSECOND // _PERIODS_PER_WINDOW)
        periods = times.group_by(period=pl.col("time").to_physical() // period_length)
        return periods.agg(first=pl.min("time"), last=pl.max("time"), rows=pl.len())

    def outliers(self) -> pl.DataFrame:
        """Return the pauses after which the rows look misdated, oldest first.

        Each has the times `before` and `after` it, and the count of all `later_rows`.
        """
        rows = pl.col("rows").cast(pl.Int64)
        pauses = self._periods.select(
            before="last",
            after=pl.col("first").shift(-1),
            history=pl.col("last") - pl.col("first").first(),
            later_rows=rows.sum() - rows.cum_sum(),
            later_share=1 - rows.cum_sum() / rows.sum(),
            is_last=pl.int_range(pl.len()) == pl.len() - 2,
            window_rows=rows.rolling_sum_by("last", self._window),
        )
        # The oldest rows say little of the data's rhythm, and may be placeholders such as 1970.
        pauses = pauses.slice(pauses.height // 4).drop_nulls("after")

        pause = pl.col("after") - pl.col("before")
        longest_earlier_pause = pause.cum_max().shift()
        is_unusual = pause > longest_earlier_pause * _UNUSUAL_PAUSE_FACTOR
        is_thin = pl.col("later_rows") <= pl.col("window_rows") * _THIN_WINDOW_SHARE
        is_long = pause > pl.col("history").clip(_SHORTEST_LONG_PAUSE, _ALWAYS_LONG_PAUSE)
        # A placeholder such as 9999-12-31 may fill any share of the rows.
        is_minority = (pl.col("later_share") <= _MINORITY_SHARE) | pl.col("is_last")
        return pauses.filter(pause > self._window, is_unusual, is_thin | (is_long & is_minority))

    def require_no_outliers(self) -> None:
        """Raise if the windows would be counted back from rows that look misdated."""
        outliers = self.outliers()
        if outliers.is_empty():
            return
        before, after, later_rows = outliers.select("before", "after", "later_rows").row(0)
        raise DataError(
            f"The split's time column {self._split.time!r} has {later_rows:,} row(s) at or after "
            f"{after} UTC, and all others end at {before} UTC. Windows roll back from the newest "
            "row, so only those would be held out. Correct their times, or leave them out in the "
            "query. If their times are right, wait for more rows, or give the split fixed dates."
        )
