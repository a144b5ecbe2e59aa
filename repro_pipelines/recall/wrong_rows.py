"""Following the rows that a condition picks out of a source into the snapshots made from it."""

from collections.abc import Mapping, Sequence
from functools import cache

import polars as pl

from repro_pipelines.data import conditions, ids, rows, types
from repro_pipelines.data.sources import ResolvedSources
from repro_pipelines.data.spill import rebatched
from repro_pipelines.errors import DataError, IntegrityError, ReproError
from repro_pipelines.pipeline import FOLD_COLUMN, Source
from repro_pipelines.recall.findings import Affected, Finding
from repro_pipelines.registry import bundles
from repro_pipelines.registry.identity import contents_of
from repro_pipelines.store.index import SourceRead
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import INPUT, Snapshot, SourceVersion
from repro_pipelines.trust.ledger import Ledger

_ROWS_PER_BATCH = 2**19

Matches = pl.DataFrame | ReproError
"""The rows of a version that meet the condition, or why they cannot be had."""


def locate(
    store: Store,
    versions: Mapping[SourceRead, SourceVersion],
    where: str,
    declared: Sequence[Source],
) -> dict[SourceRead, Finding]:
    """Return a finding for each read, unless its version is known to have had no such row."""
    conditions.require_condition(where)
    tables = {version.state: version for version in versions.values() if version.connector != INPUT}
    matches = {state: _look_up(store, tables[state], where, declared) for state in tables}
    if matches and all(isinstance(found, conditions.MisfitError) for found in matches.values()):
        raise DataError(f"--where fits no version that was read. {list(matches.values())[-1]}")

    right_files: set[str] = set()
    wrong_files: set[str] = set()
    for state, found in matches.items():
        files = contents_of(tables[state])
        if isinstance(found, pl.DataFrame) and found.is_empty():
            right_files |= files
        elif isinstance(found, pl.DataFrame) and len(files) == 1:
            wrong_files |= files

    @cache
    def in_snapshot(state: str, snapshot_id: str) -> Finding | None:
        wrong = matches[state]
        if isinstance(wrong, ReproError):
            return Finding(False, f"Its rows cannot be looked up. {wrong}")
        if wrong.is_empty():
            return None
        if not snapshot_id:
            return Finding(True, f"Its split was imported from {wrong.height:,} such row(s).")
        return _placed(store, wrong, Snapshot.load(store, snapshot_id))

    def in_input(version: SourceVersion) -> Finding | None:
        files = contents_of(version)
        if files & wrong_files:
            return Finding(True, f"Its input {version.name} has a file with such rows.")
        if files <= right_files:
            return None
        return Finding(False, f"The rows of its input {version.name} cannot be looked up.")

    findings = {}
    for read, version in versions.items():
        is_input = version.connector == INPUT
        if finding := in_input(version) if is_input else in_snapshot(version.state, read.snapshot):
            findings[read] = finding
    return findings


def _look_up(
    store: Store, version: SourceVersion, where: str, declared: Sequence[Source]
) -> Matches:
    try:
        source = ResolvedSources.at_versions([version], store.project, declared)
        return conditions.matching_rows(source, where)
    except ReproError as error:
        return error


def _placed(store: Store, wrong: pl.DataFrame, snapshot: Snapshot) -> Finding:
    """Say how many of a source's wrong rows a snapshot has."""
    hidden = Finding(
        False,
        f"Its source had {wrong.height:,} such row(s), which its query drops, merges or renames.",
    )
    key = list(snapshot.key)
    schema = types.schema_of(snapshot.columns)
    shared = [name for name in schema if name in wrong.columns]
    # Beside other sources, a column of the key's name may be another table's id. Other columns must
    # then agree.
    on = key if len(snapshot.sources) == 1 else shared
    if not set(key) <= set(shared) or (len(snapshot.sources) > 1 and len(shared) == len(key)):
        return hidden
    try:
        wanted = wrong[on].cast({name: schema[name] for name in on})
        hashes = ids.hashes(wanted, key).implode()
        parts = rebatched(rows.batches(store, snapshot, on), _ROWS_PER_BATCH)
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


def folds_of(ledger: Ledger, affected: Affected) -> dict[str, int] | None:
    """Count a model's wrong rows in each of its folds, unless its folds are gone."""
    wrong_ids = affected.finding.ids
    try:
        folds = bundles.open_bundle(ledger, affected.model).provenance.folds
        placed = rows.folds_of(ledger.store, folds, wrong_ids, wrong_ids.columns)[FOLD_COLUMN]
    except IntegrityError:
        return None
    return {fold: int((placed == fold).sum()) for fold in folds.counts}
