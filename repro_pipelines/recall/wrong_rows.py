"""Following the rows that a condition picks out of a source into the snapshots made from it."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import polars as pl

from repro_pipelines.data import ids, query, rows, types
from repro_pipelines.data.sources import ResolvedSources
from repro_pipelines.data.spill import rebatched
from repro_pipelines.data.sql import SqlError
from repro_pipelines.errors import DataError, IntegrityError, ReproError
from repro_pipelines.pipeline import FOLD_COLUMN, Source
from repro_pipelines.recall.findings import Affected, Finding
from repro_pipelines.registry import bundles
from repro_pipelines.reprs import short
from repro_pipelines.store.index import SourceRead
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import canonical
from repro_pipelines.store.records.data import Snapshot, SourceVersion, SqlEngine
from repro_pipelines.trust.ledger import Ledger


class _MisfitError(DataError):
    """The condition names a column that the source lacks, or takes one for another type."""


def require_condition(where: str) -> None:
    """Refuse a `--where` that is not one SQL condition."""
    from repro_pipelines.data.sql import syntax  # Only `--where` needs DuckDB.

    try:
        syntax.require_condition(where)
    except SqlError as error:
        raise DataError(f"--where must be a SQL condition; {where!r} is not: {error}") from None


def matching_rows(
    version: SourceVersion,
    root: Path,
    declared: Sequence[Source],
    where: str,
    engine: SqlEngine = "duckdb",
) -> pl.DataFrame:
    """Return the rows of a version that meet a condition."""
    sources = ResolvedSources.at_versions([version], root, declared)
    statement = f'SELECT * FROM "{version.name}" WHERE {where}'
    try:
        return query.Result.of(statement, sources, engine=engine).collect()
    except DataError as error:
        if isinstance(error.__cause__, SqlError):
            message = f"It does not fit version {short(version.version)}: {error.__cause__}"
            raise _MisfitError(message) from None
        raise


def locate(
    store: Store, source_reads: Sequence[SourceRead], where: str, declared: Sequence[Source]
) -> dict[SourceRead, Finding]:
    """A finding for each read, unless the version that it read is known to have had no such row."""
    require_condition(where)
    matching: dict[tuple[str, bytes], pl.DataFrame | ReproError] = {}

    @cache
    def finding(content: str, snapshot_id: str, source: str) -> Finding | None:
        snapshot = Snapshot.load(store, snapshot_id)
        version = next(version for version in snapshot.sources if version.name == source)
        # The same bytes give other rows under other settings.
        state = content, canonical(version.options)
        if state not in matching:
            try:
                matching[state] = matching_rows(version, store.project, declared, where)
            except ReproError as error:
                matching[state] = error
        wrong = matching[state]
        if isinstance(wrong, ReproError):
            return Finding(False, f"Its rows cannot be looked up. {wrong}")
        return _placed(store, wrong, snapshot) if wrong.height else None

    newest_first = sorted(source_reads, key=lambda read: read.read_at, reverse=True)
    findings = {read: finding(read.content, read.snapshot, read.source) for read in newest_first}
    if matching and all(isinstance(found, _MisfitError) for found in matching.values()):
        raise DataError(f"--where fits no version that was read. {next(iter(matching.values()))}")
    return {read: found for read in source_reads if (found := findings[read])}


def _placed(store: Store, wrong: pl.DataFrame, snapshot: Snapshot) -> Finding:
    hidden = Finding(
        False,
        f"Its source had {wrong.height:,} such row(s), which its query drops, merges or renames.",
    )
    key, schema = list(snapshot.key), types.schema_of(snapshot.columns)
    shared = [name for name in schema if name in wrong.columns]
    # Beside other sources, a column of the key's name may be another table's id. Other columns must
    # then agree.
    on = key if len(snapshot.sources) == 1 else shared
    if not set(key) <= set(shared) or (len(snapshot.sources) > 1 and len(shared) == len(key)):
        return hidden
    try:
        wanted = wrong[on].cast({name: schema[name] for name in on})
        hashes, parts = (
            ids.hashes(wanted, key).implode(),
            rebatched(rows.batches(store, snapshot, on), 2**19),
        )
        likely = pl.concat(part.filter(ids.hashes(part, key).is_in(hashes)) for part in parts)
        present = likely.join(wanted, on=on, how="semi", nulls_equal=True)
    except (pl.exceptions.PolarsError, IntegrityError):
        return hidden
    if present.is_empty():
        return hidden
    return Finding(
        True,
        f"It has {present.height:,} of the source's {wrong.height:,} such row(s).",
        present[key],
    )


def folds_of(ledger: Ledger, entry: Affected) -> dict[str, int] | None:
    try:
        made_with = bundles.open_bundle(ledger, entry.model).provenance.folds
        placed = rows.folds_of(
            ledger.store, made_with, entry.finding.ids, entry.finding.ids.columns
        )[FOLD_COLUMN]
        return {fold: int((placed == fold).sum()) for fold in made_with.counts}
    except IntegrityError:
        return None
