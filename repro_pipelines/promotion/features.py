"""Giving each of two models the features of its own query, for the same ids."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from repro_pipelines.data import ids, query, rows
from repro_pipelines.data.sources import ResolvedSources
from repro_pipelines.errors import DataError, SetupError
from repro_pipelines.pipeline import Source
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import Snapshot, SourceVersion

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PairedRows:
    """The same ids in the same order, with the features of each model's query."""

    for_a: pl.DataFrame
    for_b: pl.DataFrame


def paired_rows(store: Store, a: Snapshot, b: Snapshot, rows_of_b: pl.DataFrame) -> PairedRows:
    """Pair some of B's rows with A's features. An id for which A has none is left out."""
    if a.query.meaning == b.query.meaning:
        return PairedRows(rows_of_b, rows_of_b)
    rows_of_a = _features(store, a, b)
    paired = PairedRows(
        ids.among(rows_of_a, rows_of_b, b.key), ids.among(rows_of_b, rows_of_a, b.key)
    )
    if paired.for_b.is_empty():
        raise DataError("The two queries have no held-out id in common.")
    if paired.for_a.height != paired.for_b.height:
        raise DataError("On these sources, the other model's query gives some ids twice.")
    return paired


def _features(store: Store, a: Snapshot, b: Snapshot) -> pl.DataFrame:
    """Return what A's query gives on B's source versions, or else the rows that A has stored."""
    if _versions_for(a, b) != a.sources:
        try:
            return run_on_sources_of(store, a, b).collect()
        except (DataError, SetupError) as error:
            log.info("The other model is scored on its stored rows. %s", error)
    return rows.of_snapshot(store, a)


def run_on_sources_of(
    store: Store, recipe: Snapshot, data: Snapshot, declared: Sequence[Source] = ()
) -> query.Result:
    """Prepare one snapshot's SQL on the source versions of another.

    `declared` are the project's sources, by which the kinds that it wrote itself are read.
    """
    if recipe.query.language != "sql":
        raise DataError("Its query is a function, and the store keeps only SQL.")
    sources = ResolvedSources.at_versions(_versions_for(recipe, data), store.project, declared)
    return query.Result.of_stored(recipe.query, sources)


def _versions_for(recipe: Snapshot, data: Snapshot) -> tuple[SourceVersion, ...]:
    """Return the data's version of each source. One that only the recipe reads stays as it was."""
    data_versions = {source.name: source for source in data.sources}
    return tuple(data_versions.get(source.name, source) for source in recipe.sources)
