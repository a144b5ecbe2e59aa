"""Following the rows that a condition picks out of a source into the snapshots made from it."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import polars as pl

from repro_pipelines.data import rows, sources
from repro_pipelines.errors import DataError, IntegrityError, ReproError, summary
from repro_pipelines.lineage.impact import Affected, Finding
from repro_pipelines.pipeline import FOLD_COLUMN
from repro_pipelines.registry import bundles
from repro_pipelines.store.index import Sighting
from repro_pipelines.store.keys import Keys
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import Snapshot, SourceVersion


def condition(where: str) -> pl.Expr:
    try:
        return pl.sql_expr(where)
    except pl.exceptions.PolarsError as error:
        raise DataError(f"--where must be a SQL condition; {where!r} is not: {summary(error)}") from None


def version_of(store: Store, seen: Sighting) -> SourceVersion:
    return next(source for source in Snapshot.load(store, seen.snapshot).sources if source.name == seen.source)


def locate(store: Store, root: Path, sightings: Sequence[Sighting], where: str) -> dict[Sighting, Finding]:
    """A finding for each read, unless the version that it read is known to have had no such row."""
    wanted, newest = condition(where), {seen.content: seen for seen in sorted(sightings, key=lambda s: s.read_at)}
    matching: dict[str, pl.DataFrame | DataError] = {}
    for state, seen in newest.items():
        try:
            matching[state] = sources.rows_at(version_of(store, seen), root, wanted)
        except ReproError as error:
            matching[state] = error if isinstance(error, DataError) else DataError(str(error))
    if matching and all(isinstance(found, DataError) and _is_mistyped(found) for found in matching.values()):
        raise DataError(f"--where fits no version that was read. {next(iter(matching.values()))}")

    @cache
    def finding(state: str, snapshot: str) -> Finding | None:
        wrong = matching[state]
        if isinstance(wrong, DataError):
            return Finding(False, f"Its rows cannot be looked up. {wrong}")
        return _placed(store, wrong, Snapshot.load(store, snapshot)) if wrong.height else None

    return {seen: found for seen in sightings if (found := finding(seen.content, seen.snapshot))}


def _is_mistyped(error: DataError) -> bool:
    return isinstance(error.__cause__, pl.exceptions.ColumnNotFoundError | pl.exceptions.InvalidOperationError)


def _placed(store: Store, wrong: pl.DataFrame, snapshot: Snapshot) -> Finding:
    hidden = Finding(False, f"Its source had {wrong.height:,} such row(s), which a filter, join or aggregate hides.")
    key = list(snapshot.key)
    shared = [column.name for column in snapshot.columns if column.name in wrong.columns]
    # Beside other sources, a column of the key's name may be another table's id. Other columns must then agree.
    on = key if len(snapshot.sources) == 1 else shared
    if not set(key) <= set(shared) or (len(snapshot.sources) > 1 and len(shared) == len(key)):
        return hidden
    try:
        stored = rows.of_snapshot(store, snapshot, on)
        present = stored.join(wrong[on].cast(stored.schema), on=on, how="semi", nulls_equal=True)

    except (pl.exceptions.PolarsError, IntegrityError):
        return hidden
    if present.is_empty():
        return hidden
    return Finding(True, f"It has {present.height:,} of the source's {wrong.height:,} such row(s).", present[key])


def folds_of(store: Store, keys: Keys, entry: Affected) -> dict[str, int] | None:
    try:
        made_with = bundles.open_bundle(store, keys, entry.model).provenance.folds
        placed = rows.folds_of(store, made_with, entry.finding.ids, entry.finding.ids.columns)[FOLD_COLUMN]
        return {fold: int((placed == fold).sum()) for fold in made_with.counts}
    except IntegrityError:
        return None
