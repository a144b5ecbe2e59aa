"""Keeping each id's fold: the table of all ids ever seen, and its records."""

import logging
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import polars as pl
import polars_hash

from repro_pipelines.data import ids, rows, snapshots, spill, tables, types
from repro_pipelines.data.fingerprint import Fingerprint
from repro_pipelines.data.sources import ResolvedSources
from repro_pipelines.data.splits import assign
from repro_pipelines.data.splits.assign import KEY
from repro_pipelines.errors import DataError, DeclarationError, listed
from repro_pipelines.pipeline import FOLD_COLUMN, GAP, Pipeline, Split, TimeSplit
from repro_pipelines.store import layout
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import Folds, Snapshot, Table
from repro_pipelines.store.sequences import History

log = logging.getLogger(__name__)

_GROUP_COLUMN = "fold_group"


def newest(store: Store, pipeline: Pipeline) -> str | None:
    """The newest folds that are not an experiment's."""
    drawn = History.of_folds(store, pipeline.name, pipeline.split.lineage).newest_first()
    return next(
        (
            id
            for id in drawn
            if Snapshot.load(store, Folds.load(store, id).snapshot).pinned_by != "run"
        ),
        None,
    )


def assign_folds(store: Store, pipeline: Pipeline, snapshot_id: str) -> str:
    """Give the snapshot's ids their folds, and return the record's id."""
    snapshot, split = Snapshot.load(store, snapshot_id), pipeline.split
    snapshots.require_usable(store, snapshot, pipeline)
    imported = (
        ResolvedSources.now([split.start_from], pipeline.root)
        if isinstance(split, Split) and split.start_from
        else None
    )
    while True:
        committed = History.of_folds(store, pipeline.name, split.lineage)
        previous_id = committed.newest()
        previous = Folds.load(store, previous_id) if previous_id else None
        if previous:
            require_same_split(previous, pipeline)
        same_import = not imported or (
            previous
            and previous.imported
            and previous.imported.data_version == imported.versions[0].data_version
        )
        if (
            previous
            and same_import
            and Snapshot.load(store, previous.snapshot).identity == snapshot.identity
        ):
            folds = previous.model_copy(update={"snapshot": snapshot_id})
        elif (
            snapshot.pinned_by
            and isinstance(split, TimeSplit)
            and (then := _as_drawn_then(store, committed, snapshot))
        ):
            # The cut-offs have rolled on since, and would leave this snapshot nothing to test on.
            return then.model_copy(update={"snapshot": snapshot_id}).save(store)
        else:
            folds = _Assignment(store, pipeline, snapshot, previous, imported).record(snapshot_id)
        if committed.commit(id := folds.save(store)):
            return id


def of_snapshot(store: Store, snapshot: Snapshot) -> Folds | None:
    """The newest folds that these rows were given, in any lineage, if they are still stored."""
    for history in History.of_every_lineage(store, snapshot.pipeline):
        if found := _as_drawn_then(store, history, snapshot):
            return found if tables.is_stored(store, Table.load(store, found.table)) else None
    return None


def _as_drawn_then(store: Store, committed: History, snapshot: Snapshot) -> Folds | None:
    earlier = (Folds.load(store, id) for id in committed.newest_first())
    return next(
        (f for f in earlier if Snapshot.load(store, f.snapshot).identity == snapshot.identity), None
    )


def require_same_split(folds: Folds, pipeline: Pipeline) -> None:
    if folds.split != (declared := pipeline.split.stored_fields):
        changed = sorted(
            name
            for name in folds.split.keys() | declared
            if folds.split.get(name) != declared.get(name)
        )
        raise _new_lineage_needed(pipeline, f"its split has changed in {listed(changed)}")


def _new_lineage_needed(pipeline: Pipeline, cause: object) -> DeclarationError:
    return DeclarationError(
        f"The ids of {pipeline.name} cannot keep their folds: {cause}. Undo the change, or draw all folds anew "
        f"by giving the split lineage={pipeline.split.lineage + 1}."
    )


class _Assignment:
    """Joins a snapshot's ids with those already known, a partition at a time."""

    def __init__(
        self,
        store: Store,
        pipeline: Pipeline,
        snapshot: Snapshot,
        previous: Folds | None,
        imported: ResolvedSources | None,
    ) -> None:
        self.store, self.pipeline, self.snapshot, self.split = (
            store,
            pipeline,
            snapshot,
            pipeline.split,
        )
        self.previous, self.imported = previous, imported
        self.known = Table.load(store, previous.table) if previous else None
        schema = types.schema_of(snapshot.columns)
        if missing := [column for column in self.split.columns.values() if column not in schema]:
            raise DeclarationError(
                f"The split needs the column {listed(missing)}, which the query does not have."
            )
        self.columns = list(dict.fromkeys([*snapshot.key, *self.split.columns.values()]))
        self.empty = self._working(pl.DataFrame(schema=schema))
        self.stored_names = [
            *snapshot.key,
            FOLD_COLUMN,
            *([_GROUP_COLUMN] if self.split.group else []),
        ]
        self.schema = self._stored(self.empty.with_columns(fold=pl.lit(""))).schema
        if self.known and (then := types.schema_of(self.known.columns)) != self.schema:
            raise _new_lineage_needed(
                pipeline, f"the key was {dict(then)} and is now {dict(self.schema)}"
            )
        # A group's rows must meet, so a grouped split is never partitioned.
        self.count = 1 if self.split.group else spill.partition_count(snapshot.rows)
        self.counts, self.new_ids = Counter[str](), 0
        self.cutoffs = self._cutoffs(schema) if isinstance(self.split, TimeSplit) else {}
        # On a first draw of plain ids, the table is just the snapshot's assignment, and is hashed only once.
        assigned = pl.Schema(list(self.schema.items())[: len(snapshot.key) + 1])
        self.present = Fingerprint(assigned) if previous or self.split.group else None

    def record(self, snapshot_id: str) -> Folds:
        path = layout.folds_table(self.pipeline.name, self.split.lineage)
        previous = self.previous.table if self.previous else None
        table = tables.write(
            self.store, path, self._all_ids(), self.schema, self.snapshot.key, previous
        )
        log.info(
            "%s ids keep their folds; %s are new.",
            f"{self.snapshot.rows - self.new_ids:,}",
            f"{self.new_ids:,}",
        )
        return Folds(
            snapshot=snapshot_id,
            split=self.split.stored_fields,
            fingerprint=self.present.result()
            if self.present
            else Table.load(self.store, table).fingerprint,
            counts={
                fold: self.counts[fold] for fold in (*self.split.folds, GAP) if self.counts[fold]
            },
            cutoffs=self.cutoffs,
            imported=self.imported.versions[0] if self.imported else None,
            table=table,
        )

    def _all_ids(self) -> Iterator[pl.DataFrame]:
        held, blank = Counter[tuple[Any, str]](), self._unstored(pl.DataFrame(schema=self.schema))
        now = map(self._working, rows.batches(self.store, self.snapshot, self.columns))
        known = map(self._unstored, tables.batches(self.store, self.known)) if self.known else ()
        streams = (
            (now, self.empty),
            (known, blank),
            (self._imported(blank), blank.select(KEY, "fold")),
        )
        parts = (
            spill.partitions(frames, empty, self.count, self._hash) for frames, empty in streams
        )
        for present, remembered, given in zip(*parts, strict=True):
            on = present.select(KEY).columns
            present = present.join(remembered[*on, "fold"], on=on, how="left")
            self.new_ids += present["fold"].null_count()
            present = self._placed(self._with_imported(present, given), remembered, held)
            self.counts.update(dict(present["fold"].value_counts().iter_rows()))
            stored = self._stored(present)
            if self.present:
                self.present.add_all([stored[*self.snapshot.key, FOLD_COLUMN]])
            yield stored
            yield self._stored(remembered.join(present, on=on, how="anti"))
        if empty := [fold for fold in self.split.folds if not self.counts[fold]]:
            raise DataError(
                f"Fold {listed(empty)} would be empty: the snapshot's {self.snapshot.rows:,} rows fall into "
                f"{dict(self.counts)}. Add rows, or change the split."
            )

    def _placed(
        self, present: pl.DataFrame, remembered: pl.DataFrame, held: Counter[tuple[Any, str]]
    ) -> pl.DataFrame:
        split = self.split
        try:
            if isinstance(split, TimeSplit):
                return assign.by_time(present, split, self.cutoffs, remembered)
            present = assign.with_known_groups(present, remembered) if split.group else present
        except DataError as error:
            raise _new_lineage_needed(self.pipeline, error) from None
        rule = split.new_ids if self.previous or self.imported else "assign"
        if rule == "refuse" and (new := present.filter(pl.col("fold").is_null())).height:
            raise DataError(
                f'Ids such as {ids.examples(new.select(KEY))} have no fold, and the split has new_ids="refuse".'
            )
        if rule == "train":
            return present.with_columns(pl.col("fold").fill_null("train"))
        present = assign.deal(present, split, held + assign.tally(present))
        held += assign.tally(present)
        return present

    def _hash(self, frame: pl.DataFrame) -> pl.Series:
        return assign.shuffled(frame.select(KEY), self.split)

    def _working(self, batch: pl.DataFrame) -> pl.DataFrame:
        frame = ids.working(batch, self.snapshot.key).with_columns(stratum=None)
        for role, name in self.split.columns.items():
            column = ids.comparable(batch, [name]).to_series()
            if role != "stratum" and column.has_nulls():
                raise DataError(
                    f"The split's {role} column {name!r} has nulls. Every row needs a {role}."
                )
            if role == "group":  # Only its digest is kept, so that the folds table has one shape.
                column = (
                    column.to_frame()
                    .select(polars_hash.hash_rows(pl.all(), version=1).chash.sha2_256())
                    .to_series()
                )
            frame = frame.with_columns(
                (assign.instants(column) if role == "time" else column).alias(role)
            )
        return frame

    def _stored(self, frame: pl.DataFrame) -> pl.DataFrame:
        stored = frame.select(KEY, "fold", *(["group"] if self.split.group else []))
        stored.columns = self.stored_names
        return stored

    def _unstored(self, stored: pl.DataFrame) -> pl.DataFrame:
        groups = {"group": stored[_GROUP_COLUMN]} if self.split.group else {}
        return ids.working(stored, self.snapshot.key).with_columns(
            fold=stored[FOLD_COLUMN], **groups
        )

    def _cutoffs(self, schema: pl.Schema) -> dict[str, datetime]:
        assert isinstance(self.split, TimeSplit)
        batches = rows.batches(self.store, self.snapshot, [self.split.time])
        newest = pl.concat(assign.instants(batch.max().to_series()) for batch in batches).max()
        if not isinstance(newest, datetime):
            raise DataError(f"The split's time column {self.split.time!r} has only nulls.")
        zone = getattr(schema[self.split.time], "time_zone", None)
        return assign.cutoffs(
            self.split, newest, zone, self.previous.cutoffs if self.previous else {}
        )

    def _imported(self, blank: pl.DataFrame) -> list[pl.DataFrame]:
        if self.imported is None:
            return []
        table, needed = self.imported.rows(), [*self.snapshot.key, FOLD_COLUMN]
        self.imported.confirm()
        if not set(needed) <= set(table.columns):
            raise DataError(
                f"The folds to start from need the columns {needed}; found {table.columns}."
            )
        given = (
            ids.working(table, self.snapshot.key)
            .with_columns(fold=table[FOLD_COLUMN].cast(pl.String))
            .unique()
        )
        if given.schema != blank.select(KEY, "fold").schema:
            raise DataError(
                f"The folds to start from have ids of type {given.dtypes[:-1]}, unlike the query's."
            )
        if unknown := set(given["fold"]) - set(self.split.folds):
            raise DataError(
                f"The folds to start from name {listed(unknown)}; the split has {listed(self.split.folds)}."
            )
        if (twice := given.select(KEY).filter(given.select(KEY).is_duplicated())).height:
            raise DataError(
                f"The folds to start from put ids {ids.examples(twice)} in more than one fold."
            )
        return [given]

    def _with_imported(self, present: pl.DataFrame, given: pl.DataFrame) -> pl.DataFrame:
        if given.is_empty():
            return present
        joined = present.join(given, on=given.select(KEY).columns, how="left", suffix="_given")
        if (moved := joined.filter(pl.col("fold") != pl.col("fold_given"))).height:
            raise _new_lineage_needed(
                self.pipeline, f"the imported table moves ids {ids.examples(moved.select(KEY))}"
            )
        return joined.with_columns(pl.coalesce("fold", "fold_given")).drop("fold_given")
