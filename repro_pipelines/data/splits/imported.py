"""Folds that a split takes over from the user's own table, with `start_from`."""

import polars as pl

from repro_pipelines.data import ids
from repro_pipelines.data.sources import ResolvedSources, Screen
from repro_pipelines.data.splits.frames import KEY, FrameLayout
from repro_pipelines.errors import DataError, listed
from repro_pipelines.pipeline import FOLD_COLUMN, Pipeline, Split


def resolve(pipeline: Pipeline, screen: Screen) -> ResolvedSources | None:
    """Return the table that the pipeline's split starts from as it is now, if there is one."""
    split = pipeline.split
    if isinstance(split, Split) and split.start_from:
        return screen(ResolvedSources.now([split.start_from], pipeline.root), ())
    return None


def read(source: ResolvedSources, layout: FrameLayout) -> pl.DataFrame:
    """Return the table's ids and folds as a working frame."""
    table = source.rows()
    source.confirm()
    required = [*layout.key, FOLD_COLUMN]
    if not set(required) <= set(table.columns):
        raise DataError(
            f"The folds to start from need the columns {required}; found {table.columns}."
        )
    try:
        imported = layout.in_key_types(ids.working_frame(table, layout.key))
    except DataError as error:
        raise DataError(
            f"The folds to start from do not match the query's ids: the key was {error}. "
            "Give both the same type."
        ) from None
    imported = imported.with_columns(fold=table[FOLD_COLUMN].cast(pl.String)).unique()
    imported_ids = imported.select(KEY)
    if unknown := set(imported["fold"]) - set(layout.split.folds):
        raise DataError(
            f"The folds to start from name {listed(unknown)}; "
            f"the split has {listed(layout.split.folds)}."
        )
    repeated = imported_ids.filter(imported_ids.is_duplicated())
    if repeated.height:
        raise DataError(
            f"The folds to start from put ids {ids.examples(repeated)} in more than one fold."
        )
    return imported


def apply(rows: pl.DataFrame, imported: pl.DataFrame) -> pl.DataFrame:
    """Give new ids their imported folds. An id that has a fold must be imported into that one."""
    if imported.is_empty():
        return rows
    joined = rows.join(imported, on=imported.select(KEY).columns, how="left", suffix="_imported")
    moved = joined.filter(pl.col("fold") != pl.col("fold_imported"))
    if moved.height:
        raise DataError(f"the imported table moves ids {ids.examples(moved.select(KEY))}")
    return joined.with_columns(pl.coalesce("fold", "fold_imported")).drop("fold_imported")
