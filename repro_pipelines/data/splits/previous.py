"""The folds that the next ones build on, and what a new snapshot must share with them."""

import logging
from collections.abc import Iterator

import polars as pl

from repro_pipelines.data import ids, rows, tables, types
from repro_pipelines.data.splits.lineage import new_lineage_needed
from repro_pipelines.data.splits.windows import Timeline
from repro_pipelines.errors import DataError, IntegrityError, listed
from repro_pipelines.pipeline import Pipeline, TimeSplit
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import Folds, Snapshot, Table
from repro_pipelines.store.sequences import History

log = logging.getLogger(__name__)


def require_same_key_and_groups(
    store: Store, pipeline: Pipeline, previous: Folds, snapshot: Snapshot
) -> None:
    """Raise unless the ids and groups that have folds can be recognized in a snapshot's types."""
    earlier = Snapshot.load(store, previous.snapshot)
    if earlier.key != snapshot.key:
        change = f"the key was {listed(earlier.key)} and is now {listed(snapshot.key)}"
        raise new_lineage_needed(pipeline, change)

    group = pipeline.split.group
    if not group:
        return
    earlier_groups = _no_rows(earlier, group)
    schema = _no_rows(snapshot, group).schema
    if earlier_groups.schema == schema:
        return
    # The folds table has only the groups' digests, so their values come from the earlier rows.
    batches = (ids.comparable(batch, [group]) for batch in _column(store, earlier, group))
    earlier_groups = pl.concat([earlier_groups, *batches]).unique()
    try:
        ids.converted(earlier_groups, schema)
    except DataError as error:
        raise new_lineage_needed(pipeline, f"the group {group!r} was {error}") from None


def _no_rows(snapshot: Snapshot, column: str) -> pl.DataFrame:
    return ids.comparable(pl.DataFrame(schema=types.schema_of(snapshot.columns)), [column])


def without_outliers(
    store: Store, pipeline: Pipeline, history: History, previous: Folds, timeline: Timeline
) -> Folds | None:
    """Return the folds to build on, which are `previous` unless its windows start after every row.

    If misdated rows put them there, the newest folds from before those rows are returned.
    """

    def is_ahead(folds: Folds) -> bool:
        return max(folds.cutoffs.values()) > timeline.newest

    if not is_ahead(previous):
        return previous
    split = pipeline.split
    assert isinstance(split, TimeSplit)
    batches = list(_column(store, Snapshot.load(store, previous.snapshot), split.time))
    if not batches or Timeline(split, batches).outliers().is_empty():
        raise new_lineage_needed(
            pipeline,
            f"its newest row is of {timeline.newest} UTC, but earlier rows have already moved the "
            f"held-out window on to {max(previous.cutoffs.values())} UTC",
        )

    log.warning(
        "Misdated rows had moved the split's windows. They are gone, so the windows return."
    )
    for id in history.newest_first():
        folds = Folds.load(store, id)
        if not is_ahead(folds):
            return folds if tables.is_stored(store, Table.load(store, folds.table)) else None
    return None


def _column(store: Store, snapshot: Snapshot, name: str) -> Iterator[pl.DataFrame]:
    """Yield one column of an earlier snapshot, unless it only refers to sources that are gone."""
    try:
        yield from rows.batches(store, snapshot, [name])
    except IntegrityError:
        if snapshot.table:
            raise
