"""Reading the table at a path, for a model to score."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from repro_pipelines.data import types
from repro_pipelines.data.sources import ResolvedSources, formats, source_at
from repro_pipelines.data.sources.files import FileSource
from repro_pipelines.data.sources.folder import has_file_content
from repro_pipelines.errors import DataError
from repro_pipelines.inference.queries import require_no_csv_settings
from repro_pipelines.store.records.data import Snapshot, SourceVersion

_TEXT_TYPES = (pl.String, pl.Enum, pl.Categorical)


def read_table(
    path: str, csv: Mapping[str, Any], root: Path, trained_on: Snapshot
) -> tuple[pl.DataFrame, SourceVersion]:
    """Return the rows at a path, with the version that they are of.

    In a CSV file, what the model knows as text is text, even if it all looks like numbers.
    """
    declared = source_at(path, csv, root, takes_files=has_file_content(trained_on))
    source = ResolvedSources.now([declared], root)
    (version,) = source.versions
    if not csv:
        require_no_csv_settings(trained_on, version)
    rows = source.rows()
    source.confirm()
    if not isinstance(declared, FileSource) or not any(map(formats.is_csv, version.files or ())):
        return rows, version

    known = types.schema_of(trained_on.columns)
    misread = [
        name
        for name, dtype in rows.schema.items()
        if known.get(name) in _TEXT_TYPES and dtype not in _TEXT_TYPES
    ]
    if not misread:
        return rows, version
    settings = replace(declared.csv, text=[*declared.csv.text, *misread])
    source = ResolvedSources.now([replace(declared, csv=settings)], root)
    with_text = source.rows()
    source.confirm()
    if settings.nulls is None:
        for name in misread:
            _require_same_nulls(rows.get_column(name), with_text.get_column(name))
    return with_text, source.versions[0]


def _require_same_nulls(inferred: pl.Series, text: pl.Series) -> None:
    """Refuse a column with a word such as NA, which is a null among numbers but may be a text."""
    if text.count() > inferred.count():
        raise DataError(
            f"Column {text.name!r} is text to this model, and has a word that may be a value or a "
            "missing one. Say which words mean a missing value, as in --csv nulls=NA."
        )
