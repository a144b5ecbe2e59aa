"""Delta tables, on disk or in an object store."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError, TableNotFoundError
from polars.io.plugins import register_io_source

from repro_pipelines.data.sources import delta_commits
from repro_pipelines.errors import DataError, TransientError, summary
from repro_pipelines.pipeline import DeltaSource
from repro_pipelines.store import s3
from repro_pipelines.store.records.data import SourceVersion


def version(source: DeltaSource, root: Path) -> SourceVersion:
    table = open_table(source, root)
    change = delta_commits.last_change(table, root)
    return SourceVersion(
        name=source.name,
        connector="delta",
        location=source.location,
        version=str(table.version()),
        version_kind="delta-version",
        changed_in=str(change.version),
        changed_at=change.at,
        table_id=table.metadata().id,
    )


def scan(source: DeltaSource, root: Path, seen: SourceVersion) -> pl.LazyFrame:
    """Through deltalake's own engine: Polars' reader lacks column mapping and v2 checkpoints."""
    table = open_table(source, root, int(seen.version))

    def batches(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        for batch in table.scan(
            columns=columns or None, session_config={"datafusion.execution.batch_size": 32_768}
        ):
            rows = pl.DataFrame(batch)
            if limit is not None:
                rows, limit = rows.head(limit), max(limit - rows.height, 0)
            yield rows if predicate is None else rows.filter(predicate)
            if limit == 0:
                return

    return register_io_source(batches, schema=pl.DataFrame(table.scan(predicate="false")).schema)


def open_table(source: DeltaSource, root: Path, version: int | None = None) -> DeltaTable:
    location = (
        source.location if "://" in source.location else root / Path(source.path).expanduser()
    )
    missing = DataError(f"Source {source.name} is missing: there is no Delta table at {location}.")
    if isinstance(location, Path) and not location.exists():
        raise missing
    try:
        return DeltaTable(
            location, version=version, storage_options=s3.storage_options(location, root)
        )
    except TableNotFoundError:
        raise missing from None
    except (DeltaError, OSError) as error:
        kind = DataError if isinstance(location, Path) or version is not None else TransientError
        raise kind(f"Source {source.name} at {location} does not open: {summary(error)}") from error
