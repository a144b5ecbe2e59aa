"""Giving each of two models the features of its own query, for the same ids."""

import logging
import operator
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

_ROUNDING = 1e-6
"""How far two labels may differ, in proportion, as a Float32 does from its Float64."""


@dataclass(frozen=True)
class PairedRows:
    """The same ids in the same order, with the features of each model's query."""

    for_a: pl.DataFrame
    for_b: pl.DataFrame


def paired_rows(store: Store, a: Snapshot, b: Snapshot, rows_of_b: pl.DataFrame) -> PairedRows:
    """Pair some of B's rows with A's features. An id for which A has none is left out."""
    if _give_same_features(a, b):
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


def _give_same_features(a: Snapshot, b: Snapshot) -> bool:
    """Tell whether two snapshots differ only in the versions of their sources."""
    return a.query.is_same_as(b.query) and _have_same_sources(a, b)


def _have_same_sources(a: Snapshot, b: Snapshot) -> bool:
    """Tell whether each source that two snapshots share by name is declared alike in both.

    Another table, `sql` or CSV setting may give a column of the same name in another unit.
    """
    sources_of_b = {source.name: source for source in b.sources}
    pairs = [(one, sources_of_b[one.name]) for one in a.sources if one.name in sources_of_b]
    return all(_declaration_of(one) == _declaration_of(other) for one, other in pairs)


def _declaration_of(source: SourceVersion) -> tuple[object, ...]:
    options = {name: value for name, value in (source.options or {}).items() if value}
    return source.connector, source.location, options


def require_same_labels(rows: PairedRows, target_of_a: str | None, target_of_b: str | None) -> None:
    """Refuse to judge A by other labels than those that it has learnt to predict."""
    if target_of_a is None or target_of_b is None or target_of_a not in rows.for_a.columns:
        return
    differing = _count_differences(rows.for_a[target_of_a], rows.for_b[target_of_b])
    if differing:
        raise DataError(
            f"The two give {differing:,} of {rows.for_b.height:,} held-out ids other labels, so "
            "they may not predict the same thing."
        )


def _count_differences(one: pl.Series, other: pl.Series) -> int:
    if not all(side.dtype.is_numeric() or side.dtype == pl.Boolean for side in (one, other)):
        return sum(map(operator.ne, one.to_list(), other.to_list()))
    one = one.cast(pl.Float64).fill_nan(None)
    other = other.cast(pl.Float64).fill_nan(None)
    are_missing = one.is_null() & other.is_null()
    agree = one.is_close(other, rel_tol=_ROUNDING).fill_null(are_missing)
    return int((~agree).sum())


def _features(store: Store, a: Snapshot, b: Snapshot) -> pl.DataFrame:
    """Return what A's query gives on B's source versions, or else the rows that A has stored."""
    if _have_same_sources(a, b) and _versions_for(a, b) != a.sources:
        try:
            present = run_on_sources_of(store, a, b).collect()
            _require_same_units(rows.of_snapshot(store, a), present, a.key)
            return present
        except (DataError, SetupError) as error:
            log.info("The other model is scored on its stored rows. %s", error)
    return rows.of_snapshot(store, a)


def _require_same_units(stored: pl.DataFrame, present: pl.DataFrame, key: Sequence[str]) -> None:
    """Refuse a query's present rows if most values of a number have changed for the same ids.

    Its source may have gone over to another unit, which only the newer query allows for.
    """
    before = ids.among(stored, present, key)
    after = ids.among(present, stored, key)
    if before.height != after.height:
        raise DataError("Its query now gives some ids twice.")
    for old in before:
        if not old.dtype.is_numeric() or old.name not in after.columns:
            continue
        has_unit = old.cast(pl.Float64).fill_nan(None).fill_null(0) != 0
        changed = _count_differences(old.filter(has_unit), after[old.name].filter(has_unit))
        if changed > has_unit.sum() / 2:
            raise DataError(f"Most values of {old.name} have changed since it was trained.")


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
