"""Seeing to it that the rows to score are read as a model's training rows were."""

import polars as pl

from repro_pipelines.data import query
from repro_pipelines.data.fingerprint import fingerprint
from repro_pipelines.data.sources import ResolvedSources, formats, source_of
from repro_pipelines.data.sources.files import FileSource
from repro_pipelines.errors import DataError, listed
from repro_pipelines.pipeline import Pipeline
from repro_pipelines.store.records.data import Query, Snapshot, SourceVersion, SqlEngine

_SETTINGS_THAT_CHANGE_VALUES = ("nulls", "decimal", "thousands", "date_format", "text")


def rows_to_score(pipeline: Pipeline, sources: ResolvedSources, trained_on: Query) -> pl.DataFrame:
    """Run a pipeline's predictions query on the engine that gave a model its training rows.

    If the training query has been edited since, this one may have been rewritten for the present
    engine too. It must then mean the same on both.
    """
    assert pipeline.predictions
    predictions_query = pipeline.predictions.query

    def run(engine: SqlEngine) -> pl.DataFrame:
        memory_gb = pipeline.query_memory_gb
        return query.Result.of(
            predictions_query, sources, engine=engine, memory_gb=memory_gb
        ).collect()

    rows = run(trained_on.engine)
    declared = query.describe(pipeline)
    if callable(predictions_query) or declared.engine == trained_on.engine:
        return rows
    if declared.text != trained_on.text and fingerprint(run(declared.engine)) != fingerprint(rows):
        raise DataError(
            "This model learnt from Polars SQL, the pipeline's query has been edited since, "
            "and the predictions query gives other rows on Polars than on DuckDB. Write it so "
            "that both agree, or promote a newer model."
        )
    return rows


def require_no_csv_settings(trained_on: Snapshot, to_score: SourceVersion) -> None:
    """Refuse to guess whether a CSV file is written as those that a model learnt from."""
    if not any(map(formats.is_csv, to_score.files or ())):
        return
    for version in trained_on.sources:
        if version.connector != FileSource.connector:
            continue
        source = source_of(version)
        assert isinstance(source, FileSource)
        settings = [
            f"{name}={getattr(source.csv, name)!r}"
            for name in _SETTINGS_THAT_CHANGE_VALUES
            if getattr(source.csv, name) != getattr(formats.Csv(), name)
        ]
        if settings:
            raise DataError(
                f"This model learnt from {source.name}, which was read with {listed(settings)}. "
                "Say how this file is written: with the same settings, as in --csv nulls=NA, or "
                "with --csv decimal=. if it needs none."
            )
