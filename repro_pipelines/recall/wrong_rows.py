"""Following the rows that a condition picks out of a source into the snapshots made from it."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import polars as pl

from repro_pipelines.data import ids, query, rows, types
from repro_pipelines.data.sources import ResolvedSources
from repro_pipelines.data.spill import rebatched
from repro_pipelines.errors import DataError, IntegrityError, ReproError, summary
from repro_pipelines.pipeline import FOLD_COLUMN
from repro_pipelines.recall.findings import Affected, Finding
from repro_pipelines.registry import bundles
from repro_pipelines.reprs import short
from repro_pipelines.store.index import SourceRead
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import Snapshot, SourceVersion
from repro_pipelines.trust.ledger import Ledger


class _MisfitError(DataError):
    """The condition names a column that the source lacks, or takes one for another type."""


def require_condition(where: str) -> None:
    """It becomes part of a statement, to which it must add nothing but a filter."""
    query.require_no_files(where)
    try:
        pl.sql_expr(where)
    except pl.exceptions.PolarsError as error:
        raise DataError(
            f"--where must be a SQL condition; {where!r} is not: {summary(error)}"
        ) from None


def at(seen: SourceVersion, root: Path, where: str) -> pl.DataFrame:
    """The rows of this version that meet the condition."""
    require_condition(where)
    # Unlike an expression, a statement knows the columns' types, and so reads '2026-03-01' as a
    # date.
    statement = f"SELECT * FROM self WHERE {where}"

    def narrowed(source: pl.LazyFrame) -> pl.LazyFrame:
        try:
            source.clear().sql(statement).collect()
        except pl.exceptions.PolarsError as error:
            raise _MisfitError(
                f"It does not fit version {short(seen.version)}: {summary(error)}"
            ) from None
        return source.sql(statement)

    sources = ResolvedSources.at_versions([seen], root)
    return query.Result.of(lambda **frames: narrowed(frames[seen.name]), sources).collect()


def version_of(store: Store, seen: SourceRead) -> SourceVersion:
    return next(
        source
        for source in Snapshot.load(store, seen.snapshot).sources
        if source.name == seen.source
    )


def locate(
    store: Store, source_reads: Sequence[SourceRead], where: str
) -> dict[SourceRead, Finding]:
    """A finding for each read, unless the version that it read is known to have had no such row."""
    require_condition(where)
    newest = {seen.content: seen for seen in sorted(source_reads, key=lambda s: s.read_at)}
    matching: dict[str, pl.DataFrame | ReproError] = {}
    for state, seen in newest.items():
        try:
            matching[state] = at(version_of(store, seen), store.project, where)
        except ReproError as error:
            matching[state] = error
    if matching and all(isinstance(found, _MisfitError) for found in matching.values()):
        raise DataError(f"--where fits no version that was read. {next(iter(matching.values()))}")

    @cache
    def finding(state: str, snapshot: str) -> Finding | None:
        wrong = matching[state]
        if isinstance(wrong, ReproError):
            return Finding(False, f"Its rows cannot be looked up. {wrong}")
        return _placed(store, wrong, Snapshot.load(store, snapshot)) if wrong.height else None

    return {seen: found for seen in source_reads if (found := finding(seen.content, seen.snapshot))}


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
