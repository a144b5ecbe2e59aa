"""Giving each id a fold, once and for ever."""

import logging
from collections.abc import Mapping

import numpy as np
import polars as pl

from repro_pipelines.data import snapshots, tables, types
from repro_pipelines.data.fingerprint import ascending, fingerprint, row_digests
from repro_pipelines.errors import DataError, DeclarationError, IntegrityError, listed
from repro_pipelines.pipeline import FOLD_COLUMN, Pipeline, Split
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import Sequence, digest_of
from repro_pipelines.store.records.data import Folds, Snapshot, Table

log = logging.getLogger(__name__)


def _history(store: Store, pipeline: Pipeline) -> Sequence:
    return Sequence.open(store, f"pipelines/{pipeline.name}/folds/{pipeline.split.lineage}")


def newest(store: Store, pipeline: Pipeline) -> str | None:
    """The newest folds that are not an experiment's."""
    ids = _history(store, pipeline).newest_first()
    return next((id for id in ids if not Snapshot.load(store, Folds.load(store, id).snapshot).pinned), None)


def assign(store: Store, pipeline: Pipeline, snapshot_id: str) -> str:
    """Give the snapshot's new ids their folds, and return the record's id."""
    snapshot = Snapshot.load(store, snapshot_id)
    snapshots.require_usable(snapshot, pipeline)
    while True:
        history = _history(store, pipeline)
        previous_id = history.newest()
        previous = Folds.load(store, previous_id) if previous_id else None
        if previous:
            require_same_split(previous, pipeline)
        if previous and Snapshot.load(store, previous.snapshot).identity == snapshot.identity:
            folds = previous.model_copy(update={"snapshot": snapshot_id})
        else:
            folds = _extended(store, pipeline, snapshot_id, previous)
        if history.commit(id := folds.save(store)):
            return id


def require_same_split(folds: Folds, pipeline: Pipeline) -> None:
    if folds.split != pipeline.split:
        raise _new_lineage_needed(pipeline, f"its folds were drawn with {folds.split}, not {pipeline.split}")


def _new_lineage_needed(pipeline: Pipeline, cause: str) -> DeclarationError:
    return DeclarationError(
        f"The ids of {pipeline.name} cannot keep their folds: {cause}. Undo the change, or draw all folds anew "
        f"with Split(..., lineage={pipeline.split.lineage + 1})."
    )


def _extended(store: Store, pipeline: Pipeline, snapshot_id: str, previous: Folds | None) -> Folds:
    snapshot, split = Snapshot.load(store, snapshot_id), pipeline.split
    key = list(snapshot.key)
    ids = _comparable(tables.read(store, Table.load(store, snapshot.table), key)[key])
    known = ids.clear().with_columns(pl.lit(None, pl.String).alias(FOLD_COLUMN))
    if previous:
        known = tables.read(store, Table.load(store, previous.table))
        if (then := known.drop(FOLD_COLUMN).schema) != ids.schema:
            raise _new_lineage_needed(pipeline, f"the key was {dict(then)} and is now {dict(ids.schema)}")

    kept = known.join(ids, on=key, how="semi")
    drawn = _draw(ids.join(known, on=key, how="anti"), split, _counts(kept, split))
    present = pl.concat([kept, drawn])
    counts = _counts(present, split)
    if empty := [fold for fold, count in counts.items() if not count]:
        raise DataError(
            f"Fold {listed(empty)} would be empty: the snapshot's {ids.height:,} rows fall into {counts}. "
            "Add rows, or change the split."
        )
    log.info("%s ids keep their folds; %s are new.", f"{kept.height:,}", f"{drawn.height:,}")
    path = f"tables/{pipeline.name}/folds-{split.lineage}"
    table = tables.write(store, path, pl.concat([known, drawn]), snapshot.key, previous.table if previous else None)
    return Folds(snapshot=snapshot_id, split=split, fingerprint=fingerprint(present), counts=counts, table=table)


def _comparable(ids: pl.DataFrame) -> pl.DataFrame:
    """An id stays the same id when its column gets wider or is dictionary-encoded."""

    def widest(dtype: types.DataType) -> types.DataType:
        if dtype in (pl.Int8, pl.Int16, pl.Int32, pl.UInt8, pl.UInt16, pl.UInt32):
            return pl.Int64
        return pl.String if dtype in (pl.Enum, pl.Categorical) else dtype

    return pl.DataFrame([column.cast(widest(column.dtype)) for column in ids])


def _counts(assigned: pl.DataFrame, split: Split) -> dict[str, int]:
    return {fold: int((assigned[FOLD_COLUMN] == fold).sum()) for fold in split.shares}


def _draw(new: pl.DataFrame, split: Split, held: Mapping[str, int]) -> pl.DataFrame:
    """Shuffle the new ids by a seeded hash, and deal them out to bring each fold nearest to its share."""
    total = new.height + sum(held.values())
    short_of = np.array([max(share * total - held[fold], 0) for fold, share in split.shares.items()])
    exact = short_of * new.height / (short_of.sum() or 1)
    quotas = np.floor(exact).astype(int)
    quotas[np.argsort(quotas - exact, kind="stable")[: new.height - quotas.sum()]] += 1

    salted = tables.keys_of(new, new.columns).with_columns(salt=pl.lit(digest_of(split.seed, split.lineage)[:16]))
    numbers = np.empty(new.height, np.uint32)
    numbers[ascending(row_digests(salted))] = np.repeat(np.arange(len(quotas)), quotas)
    return new.with_columns(pl.Series(FOLD_COLUMN, list(split.shares)).gather(numbers))


def without_ids(rows: pl.DataFrame, others: pl.DataFrame, key: list[str]) -> pl.DataFrame:
    """The rows whose ids are not among `others`."""
    mine, theirs = (tables.keys_of(_comparable(frame[key]), key) for frame in (rows, others))
    if mine.schema != theirs.schema:
        raise DataError(
            f"Ids of type {listed(mine.dtypes)} cannot be matched with ids of type {listed(theirs.dtypes)}."
        )
    return rows[mine.with_row_index().join(theirs, on=mine.columns, how="anti")["index"].sort()]


def ids_with_folds(store: Store, folds_id: str) -> pl.DataFrame:
    """The key and the fold of each of the snapshot's rows, without reading the other columns."""
    folds = Folds.load(store, folds_id)
    snapshot = Snapshot.load(store, folds.snapshot)
    ids = _comparable(tables.read(store, Table.load(store, snapshot.table), snapshot.key))
    return tables.read(store, Table.load(store, folds.table)).join(ids, on=snapshot.key, how="semi")


def count_by_fold(store: Store, folds: Folds, rows: pl.DataFrame, key: list[str]) -> dict[str, int]:
    """How many of these rows' ids are in each fold."""
    known = tables.read(store, Table.load(store, folds.table))
    return _counts(known.join(_comparable(rows[key]), on=key, how="semi"), folds.split)


def key_order(rows: pl.DataFrame, key: list[str]) -> pl.Series:
    keys = tables.keys_of(_comparable(rows[key]), key)
    return keys.select(pl.arg_sort_by(keys.columns)).to_series()


def rows_with_folds(store: Store, folds_id: str) -> pl.DataFrame:
    """The snapshot's rows, sorted by key, with a fold column. Everything is verified as it is read."""
    folds = Folds.load(store, folds_id)
    snapshot = Snapshot.load(store, folds.snapshot)
    key = list(snapshot.key)
    rows = tables.read(store, Table.load(store, snapshot.table))
    rows = rows[key_order(rows, key)]
    known = tables.read(store, Table.load(store, folds.table))
    present = _comparable(rows[key]).join(known, on=key, how="left", maintain_order="left")
    # The files match their digests. This shows that they also hold what the fingerprints promise.
    if (fingerprint(rows), fingerprint(present)) != (snapshot.fingerprint, folds.fingerprint):
        raise IntegrityError(f"The stored rows of {snapshot.pipeline} do not have their recorded fingerprints.")
    return rows.with_columns(present[FOLD_COLUMN])
