"""Reading back a snapshot's rows, and their folds. All is verified as it is read."""

from collections.abc import Iterator, Sequence

import polars as pl

from repro_pipelines.data import ids, query, tables, types
from repro_pipelines.data.fingerprint import fingerprint
from repro_pipelines.data.sources import ResolvedSources
from repro_pipelines.errors import DataError, IntegrityError, listed
from repro_pipelines.pipeline import FOLD_COLUMN
from repro_pipelines.reprs import short
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import Folds, Snapshot, Table


def of_snapshot(
    store: Store, snapshot: Snapshot, columns: Sequence[str] | None = None
) -> pl.DataFrame:
    if snapshot.table:
        return tables.read(store, Table.load(store, snapshot.table), columns)
    return pl.concat(batches(store, snapshot, columns))


def batches(
    store: Store, snapshot: Snapshot, columns: Sequence[str] | None = None
) -> Iterator[pl.DataFrame]:
    """For a snapshot pinned by reference, an error may follow the last batch."""
    if snapshot.table:
        yield from tables.batches(store, Table.load(store, snapshot.table), columns)
        return
    versions = listed(f"{seen.name} at version {seen.version}" for seen in snapshot.sources)
    subject = f"Snapshot {short(snapshot.fingerprint)} is only a reference to {versions}"
    try:
        result = query.Result.of(
            snapshot.query.text, ResolvedSources.at_versions(snapshot.sources, store.project)
        )
        for rows in query.requiring(result, snapshot.fingerprint, snapshot.columns):
            rows = types.from_delta(types.to_delta(rows), result.schema)
            yield rows[list(columns)] if columns else rows
    except DataError as error:
        gone = (
            " It has been vacuumed."
            if "not found" in str(error).lower() or "No such file" in str(error)
            else ""
        )
        raise IntegrityError(f"{subject}.{gone} {error}") from error


def with_folds(store: Store, folds_id: str) -> pl.DataFrame:
    """The snapshot's rows, sorted by key, with a fold column."""
    folds = Folds.load(store, folds_id)
    snapshot = Snapshot.load(store, folds.snapshot)
    rows = of_snapshot(store, snapshot)
    rows = rows[ids.order(rows, snapshot.key)]
    return rows.with_columns(folds_of(store, folds, rows, snapshot.key)[FOLD_COLUMN])


def require_as_recorded(store: Store, folds_id: str, rows: pl.DataFrame) -> None:
    """Reading shows that files match their digests. This shows that they hold what the builder's records say."""
    folds = Folds.load(store, folds_id)
    snapshot = Snapshot.load(store, folds.snapshot)
    present = ids.comparable(rows, snapshot.key).with_columns(rows[FOLD_COLUMN])
    found = fingerprint(rows.drop(FOLD_COLUMN)), rows.height, fingerprint(present)
    counts = dict(rows[FOLD_COLUMN].value_counts().iter_rows())
    recorded = {fold: count for fold, count in folds.counts.items() if count}
    if found != (snapshot.fingerprint, snapshot.rows, folds.fingerprint) or counts != recorded:
        raise IntegrityError(
            f"The stored rows of {snapshot.pipeline} lack their recorded fingerprints or counts."
        )


def ids_with_folds(store: Store, folds: Folds) -> pl.DataFrame:
    """The key and the fold of each of the snapshot's rows, without reading the other columns."""
    snapshot = Snapshot.load(store, folds.snapshot)
    return folds_of(store, folds, of_snapshot(store, snapshot, snapshot.key), snapshot.key)


def folds_of(store: Store, folds: Folds, rows: pl.DataFrame, key: Sequence[str]) -> pl.DataFrame:
    """The key and the fold of each of these rows, in their order."""
    known = tables.read(store, Table.load(store, folds.table), [*key, FOLD_COLUMN])
    return ids.comparable(rows, key).join(known, on=key, how="left", maintain_order="left")
