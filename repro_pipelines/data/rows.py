"""Reading back a snapshot's rows, and their folds. Everything is verified as it is read."""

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
    """Return a snapshot's rows, with all of its columns or only with these."""
    if snapshot.table:
        return tables.read(store, Table.load(store, snapshot.table), columns)
    return pl.concat(batches(store, snapshot, columns))


def batches(
    store: Store, snapshot: Snapshot, columns: Sequence[str] | None = None
) -> Iterator[pl.DataFrame]:
    """Yield a snapshot's rows in batches.

    A snapshot that is pinned by reference is verified as a whole, so an error may follow the last.
    """
    if snapshot.table:
        yield from tables.batches(store, Table.load(store, snapshot.table), columns)
        return
    try:
        sources = ResolvedSources.at_versions(snapshot.sources, store.project)
        result = query.Result.of_stored(snapshot.query, sources)
        for batch in query.verified_batches(result, snapshot.fingerprint, snapshot.columns):
            # The round trip leaves the rows exactly as a stored copy would give them.
            batch = types.from_delta(types.to_delta(batch), result.schema)
            yield batch[list(columns)] if columns else batch
    except DataError as error:
        raise _broken_reference(snapshot, error) from error


def _broken_reference(snapshot: Snapshot, cause: DataError) -> IntegrityError:
    """Return the error for a snapshot whose sources no longer give its rows."""
    versions = listed(f"{source.name} at version {source.version}" for source in snapshot.sources)
    message = f"Snapshot {short(snapshot.fingerprint)} is only a reference to {versions}."
    return IntegrityError(f"{message} {cause}")


def with_folds(store: Store, folds_id: str) -> pl.DataFrame:
    """Return the rows that these folds divide, sorted by key and with a fold column."""
    folds = Folds.load(store, folds_id)
    snapshot = Snapshot.load(store, folds.snapshot)
    rows = of_snapshot(store, snapshot)
    rows = rows[ids.sort_order(rows, snapshot.key)]
    return rows.with_columns(folds_of(store, folds, rows, snapshot.key)[FOLD_COLUMN])


def require_as_recorded(store: Store, folds_id: str, rows: pl.DataFrame) -> None:
    """Raise unless rows from `with_folds` have the recorded fingerprints and counts.

    Reading shows only that files match their digests, not that they hold what the builder says.
    """
    folds = Folds.load(store, folds_id)
    snapshot = Snapshot.load(store, folds.snapshot)
    assignment = ids.comparable(rows, snapshot.key).with_columns(rows[FOLD_COLUMN])
    counts = dict(rows[FOLD_COLUMN].value_counts().iter_rows())
    recorded_counts = {fold: count for fold, count in folds.counts.items() if count}
    if (
        fingerprint(rows.drop(FOLD_COLUMN)) != snapshot.fingerprint
        or rows.height != snapshot.rows
        or fingerprint(assignment) != folds.fingerprint
        or counts != recorded_counts
    ):
        raise IntegrityError(
            f"The stored rows of {snapshot.pipeline} lack their recorded fingerprints or counts."
        )


def ids_with_folds(store: Store, folds: Folds) -> pl.DataFrame:
    """Return the id and the fold of each of a snapshot's rows, without reading other columns."""
    snapshot = Snapshot.load(store, folds.snapshot)
    snapshot_ids = of_snapshot(store, snapshot, snapshot.key)
    return folds_of(store, folds, snapshot_ids, snapshot.key)


def folds_of(store: Store, folds: Folds, rows: pl.DataFrame, key: Sequence[str]) -> pl.DataFrame:
    """Return the id and the fold of each of these rows, in their order."""
    known = tables.read(store, Table.load(store, folds.table), [*key, FOLD_COLUMN])
    return ids.comparable(rows, key).join(known, on=key, how="left", maintain_order="left")
