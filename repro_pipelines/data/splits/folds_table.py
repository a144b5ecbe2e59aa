"""Writing the next version of a folds table, which has the fold of every id ever seen."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime

import polars as pl

from repro_pipelines.data import ids, rows, spill, tables, types
from repro_pipelines.data.fingerprint import Fingerprinter
from repro_pipelines.data.sources import ResolvedSources
from repro_pipelines.data.splits import assign, finding, groups, imported
from repro_pipelines.data.splits.frames import KEY, FrameLayout
from repro_pipelines.data.splits.lineage import new_lineage_needed
from repro_pipelines.errors import DataError, listed
from repro_pipelines.pipeline import FOLD_COLUMN, GAP, Pipeline, Split, TimeSplit
from repro_pipelines.store import layout
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import Folds, Snapshot, Table

log = logging.getLogger(__name__)


class FoldsWriter:
    """Joins a snapshot's ids with those already known, a partition at a time. It writes once."""

    def __init__(
        self,
        store: Store,
        pipeline: Pipeline,
        snapshot: Snapshot,
        previous: Folds | None,
        start_from: ResolvedSources | None,
        cutoffs: dict[str, datetime],
    ) -> None:
        self._store = store
        self._pipeline = pipeline
        self._split = pipeline.split
        self._snapshot = snapshot
        self._previous = previous
        self._previous_table = Table.load(store, previous.table) if previous else None
        self._start_from = start_from
        self._cutoffs = cutoffs
        # An experiment on an earlier time must not fix the held-out rows of the runs after it.
        self._is_first_draw = not (start_from or finding.newest_folds(store, pipeline))

        snapshot_schema = types.schema_of(snapshot.columns)
        self._frames = FrameLayout(snapshot.key, pipeline.split, snapshot_schema)
        self._no_rows = self._frames.from_snapshot(pl.DataFrame(schema=snapshot_schema))
        no_assigned_rows = self._no_rows.with_columns(fold=pl.lit(""), group=pl.lit(""))
        self._no_stored_rows = self._frames.to_table(no_assigned_rows)

        # The record's fingerprint covers the ids and folds of the snapshot's rows. On a first draw
        # without groups the table holds just those, so they are hashed only once.
        self._fingerprinted_columns = [*snapshot.key, FOLD_COLUMN]
        self._hasher: Fingerprinter | None = None
        if previous or self._split.group:
            self._hasher = Fingerprinter(self._no_stored_rows[self._fingerprinted_columns].schema)

        # These are totals over the partitions so far.
        self._counts: Counter[str] = Counter()
        self._sizes = assign.fold_sizes(no_assigned_rows)
        self._new_id_count = 0

    def write(self, snapshot_id: str) -> Folds:
        """Write the table, and return its record, which is not saved yet."""
        table_id = tables.write(
            self._store,
            layout.folds_table(self._pipeline.name, self._split.lineage),
            self._table_rows(),
            self._no_stored_rows.schema,
            self._snapshot.key,
            self._previous.table if self._previous else None,
        )
        kept_count = self._snapshot.rows - self._new_id_count
        log.info(
            "%s ids keep their folds; %s are new.", f"{kept_count:,}", f"{self._new_id_count:,}"
        )
        if self._hasher:
            fingerprint = self._hasher.result()
        else:
            fingerprint = Table.load(self._store, table_id).fingerprint
        folds = (*self._split.folds, GAP)
        return Folds(
            snapshot=snapshot_id,
            split=self._split.stored_fields,
            fingerprint=fingerprint,
            counts={fold: self._counts[fold] for fold in folds if self._counts[fold]},
            cutoffs=self._cutoffs,
            imported=self._start_from.versions[0] if self._start_from else None,
            table=table_id,
        )

    def _table_rows(self) -> Iterator[pl.DataFrame]:
        """Yield the snapshot's ids with their folds, and the ids that have left with theirs.

        An empty fold raises after the last of them, so that nothing is stored.
        """
        for current, known, imported_folds in self._partitions():
            key = current.select(KEY).columns
            known_ids = known.rename({"group": "known_group"}, strict=False)
            current = current.join(known_ids, on=key, how="left")
            if self._split.group:
                current, known = groups.as_digests(current, known)
            self._new_id_count += current["fold"].null_count()
            have_ids_left = current["fold"].count() < known.height
            current = self._with_folds(current, known, imported_folds)
            self._counts.update(dict(current["fold"].value_counts().iter_rows()))
            stored = self._frames.to_table(current)
            if self._hasher:
                self._hasher.add_all([stored[self._fingerprinted_columns]])
            yield stored
            if have_ids_left:
                yield self._frames.to_table(known.join(current, on=key, how="anti"))

        if empty_folds := [fold for fold in self._split.folds if not self._counts[fold]]:
            raise DataError(
                f"Fold {listed(empty_folds)} would be empty: the snapshot's "
                f"{self._snapshot.rows:,} rows fall into {dict(self._counts)}. "
                "Add rows, or change the split."
            )

    def _partitions(self) -> Iterator[tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]]:
        """Return working frames of the snapshot's, the known and the imported ids, in step."""
        # A group's rows must meet, so a grouped split is never partitioned.
        count = 1 if self._split.group else spill.partition_count(self._snapshot.rows)

        def hash_ids(frame: pl.DataFrame) -> pl.Series:
            return assign.seeded_hashes(frame.select(KEY), self._split)

        batches = rows.batches(self._store, self._snapshot, self._frames.snapshot_columns)
        current = map(self._frames.from_snapshot, batches)

        none_known = self._frames.from_table(self._no_stored_rows)
        known: Iterable[pl.DataFrame] = []
        if self._previous_table:
            known = map(self._known_ids, tables.batches(self._store, self._previous_table))

        none_imported = none_known.select(KEY, "fold")
        imported_folds = []
        if self._start_from:
            imported_folds = [imported.read(self._start_from, self._frames)]

        return zip(
            spill.partitions(current, self._no_rows, count, hash_ids),
            spill.partitions(known, none_known, count, hash_ids),
            spill.partitions(imported_folds, none_imported, count, hash_ids),
            strict=True,
        )

    def _known_ids(self, stored: pl.DataFrame) -> pl.DataFrame:
        """Return rows of the previous table as a working frame, in today's types of the key."""
        try:
            return self._frames.from_table(stored)
        except DataError as error:
            raise new_lineage_needed(self._pipeline, f"the key was {error}") from None

    def _with_folds(
        self, current: pl.DataFrame, known: pl.DataFrame, imported_folds: pl.DataFrame
    ) -> pl.DataFrame:
        """Give every row of one partition its fold."""
        split = self._split
        try:
            current = imported.apply(current, imported_folds)
            if isinstance(split, TimeSplit):
                return assign.by_time(current, split, self._cutoffs, known)
            if split.group:
                current = assign.with_known_groups(current, known)
        except DataError as error:
            raise new_lineage_needed(self._pipeline, error) from None
        return self._place_new_ids(current, split)

    def _place_new_ids(self, current: pl.DataFrame, split: Split) -> pl.DataFrame:
        """Apply the split's rule to the ids that still have no fold. A first draw assigns all."""
        rule = "assign" if self._is_first_draw else split.new_ids
        if rule == "train":
            return current.with_columns(pl.col("fold").fill_null("train"))
        if rule == "refuse" and current["fold"].has_nulls():
            new_ids = current.filter(pl.col("fold").is_null()).select(KEY)
            raise DataError(
                f"Ids such as {ids.examples(new_ids)} have no fold, and the split has "
                'new_ids="refuse".'
            )
        sizes = pl.concat([self._sizes, assign.fold_sizes(current)])
        current = assign.at_random(current, split, sizes)
        self._sizes = pl.concat([self._sizes, assign.fold_sizes(current)])
        return current
