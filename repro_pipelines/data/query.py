"""Running a pipeline's query, and refusing a result that cannot be trained on."""

import inspect
import re
from collections import Counter
from collections.abc import Sequence

import polars as pl

from repro_pipelines.data import sources, types
from repro_pipelines.data.tables import keys_of
from repro_pipelines.errors import DataError, listed, summary
from repro_pipelines.pipeline import FOLD_COLUMN, Pipeline
from repro_pipelines.project import blamed_line
from repro_pipelines.store.records.data import Query, SourceVersion

_VOLATILE = re.compile(
    r"\b(now|today|current_date|current_time\w*|localtime\w*|rand|random|tablesample)\b", re.IGNORECASE
)
_READS_A_FILE = re.compile(r"\bread_(csv|ipc|json|parquet)\W*\(", re.IGNORECASE)


def describe(pipeline: Pipeline) -> Query:
    query = pipeline.query
    if isinstance(query, str):
        return Query(language="sql", text=query, polars=pl.__version__)
    try:
        text = inspect.getsource(query)
    except (OSError, TypeError):
        text = getattr(query, "__qualname__", type(query).__qualname__)
    return Query(language="python", text=text, polars=pl.__version__)


def is_repeatable(query: Query) -> bool:
    """Whether the same sources must give the same rows. A function may read anything, so it never is."""
    return query.language == "sql" and not _VOLATILE.search(query.text)


def run(pipeline: Pipeline, versions: Sequence[SourceVersion]) -> pl.DataFrame:
    """The query's rows, from these versions of the sources."""
    pinned = list(zip(pipeline.sources, versions, strict=True))
    frames = {source.name: sources.scan(source, pipeline.root, seen) for source, seen in pinned}
    rows = _collect(pipeline, frames)
    for source, seen in pinned:
        sources.confirm(source, pipeline.root, seen)
    _check_columns(pipeline, rows)
    _check_keys(pipeline, rows)
    return rows


def _collect(pipeline: Pipeline, frames: dict[str, pl.LazyFrame]) -> pl.DataFrame:
    query = pipeline.query
    if isinstance(query, str) and (call := _READS_A_FILE.search(query)):
        raise DataError(f"The query reads a file with read_{call[1]}. Declare the file as a FileSource instead.")
    try:
        result = pl.SQLContext(frames).execute(query) if isinstance(query, str) else query(**frames)
        if isinstance(result, pl.LazyFrame | pl.DataFrame):
            return result.lazy().collect()
    except (Exception, pl.exceptions.PanicException) as error:
        where = blamed_line(error, pipeline.root) or f"over {listed(frames)}"
        raise DataError(f"The query ({where}) failed: {summary(error)}") from error
    raise DataError(f"The query must return a Polars frame; it returned a {type(result).__name__}.")


def _check_columns(pipeline: Pipeline, rows: pl.DataFrame) -> None:
    types.describe(rows.schema)
    for role, name in (*(("key", name) for name in pipeline.key_columns), ("target", pipeline.target)):
        if name is not None and name not in rows.columns:
            raise DataError(f"The query has no {role} column {name!r}. It has: {listed(rows.columns, 30)}.")
    spellings = Counter(name.lower() for name in rows.columns)
    if FOLD_COLUMN in spellings:
        raise DataError(f"The column name {FOLD_COLUMN!r} is kept for each row's fold. Rename it in the query.")
    if clashing := [name for name in rows.columns if spellings[name.lower()] > 1]:
        raise DataError(f"Delta ignores case in column names, so {listed(clashing)} clash. Rename one.")


def _check_keys(pipeline: Pipeline, rows: pl.DataFrame) -> None:
    if rows.is_empty():
        raise DataError("The query's result is empty: it returned no rows. Check its filters and joins.")
    keys, name = keys_of(rows, pipeline.key_columns), ", ".join(pipeline.key_columns)
    missing = pl.any_horizontal(pl.all().is_null(), pl.selectors.float().is_nan())
    if count := keys.select(missing.sum()).item():
        raise DataError(f"Key {name} is null in {count:,} of {rows.height:,} rows. Every row needs an id.")
    if keys.n_unique() < keys.height:
        repeated = keys.filter(keys.is_duplicated()).unique().sort(pl.all())
        examples = (key_text(key) for key in repeated.head(5).iter_rows())
        raise DataError(
            f"Key {name} must be unique, but has {repeated.height:,} duplicate value(s), such as "
            f"{listed(examples)}. Look for a join that matches more than one row."
        )


def key_text(key: Sequence[object]) -> str:
    return "/".join(map(str, key))
