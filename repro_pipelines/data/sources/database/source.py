"""The source that is a query's result, and its version."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from repro_pipelines.data.sources.built_in import BuiltInSource
from repro_pipelines.data.sources.database.spool import SpooledRows
from repro_pipelines.data.sources.database.transaction import Transaction, transaction
from repro_pipelines.errors import TransientError
from repro_pipelines.pipeline import Version
from repro_pipelines.pipeline.checks import require
from repro_pipelines.store.records.base import digest_of


@dataclass(frozen=True)
class DatabaseSource(BuiltInSource):
    """A DatabaseSource reads the result of a SQL query. Its version is the rows' fingerprint.

    Args:
        name: The result's name in queries. Pipelines share a source by giving it the same name.
        sql: The query that the database runs. It is recorded, so it must hold no secret.
        url_env: The environment variable that holds the database's URL, which is never recorded.
            The URL's scheme picks the ADBC driver. Sources with the same variable are read in one
            read-only transaction, if the database has those.
        upstream: The key of your own Dagster asset that writes this table, such as "marts/orders".
        change_query: Cheap SQL whose result changes when the rows do. Without it, the sensor does
            not watch this source.

    Example:
        >>> orders = DatabaseSource(
        ...     "orders",
        ...     "SELECT * FROM orders",
        ...     "SHOP_DATABASE_URL",
        ...     change_query="SELECT max(updated_at) FROM orders",
        ... )
    """

    connector = "database"

    sql: str
    url_env: str
    change_query: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            isinstance(self.url_env, str) and self.url_env.isidentifier(),
            f"Source {self.name}: url_env is the name of an environment variable, "
            "not the URL itself.",
        )
        require(
            isinstance(self.sql, str) and isinstance(self.change_query, str | None),
            f"Source {self.name}: give sql and change_query as text.",
        )

    @property
    def location(self) -> str:
        """Return the name of the variable, since the URL in it may hold a password."""
        return f"${self.url_env}"

    @property
    def options(self) -> dict[str, Any]:
        return {"sql": self.sql, "url_env": self.url_env, "change_query": self.change_query}

    @property
    def is_watchable(self) -> bool:
        return bool(self.change_query)

    def version(self, root: Path) -> Version:
        """Return the version by the cheap query. Without one, only the rows can tell."""
        with transaction(self.name, self.url_env, root) as database:
            marker = _marker(self, database)
            digest = marker or database.fetch(self.name, self.sql).fingerprint
        return _version(self, digest, marker)

    def rows(self, root: Path, version: Version) -> pl.LazyFrame:
        """Return the rows, if the database is still at this version."""
        current, rows = read([self], root)[self.name]
        if version.digest not in (current.digest, current.details.get("marker")):
            raise TransientError(f"Source {self.name} changed while it was being read. Run again.")
        return rows.scan()


def read(sources: Sequence[DatabaseSource], root: Path) -> dict[str, tuple[Version, SpooledRows]]:
    """Return each source's version and rows by its name.

    The sources of one database are read in one transaction, so that they agree with each other.
    """
    fetched: list[tuple[DatabaseSource, str | None, SpooledRows]] = []
    for variable in dict.fromkeys(source.url_env for source in sources):
        together = [source for source in sources if source.url_env == variable]
        with transaction(together[0].name, variable, root) as database:
            for source in together:
                # Without a transaction, a write between the two leaves the marker the older one,
                # so the sensor still sees it.
                marker = _marker(source, database)
                fetched.append((source, marker, database.fetch(source.name, source.sql)))
    return {
        source.name: (_version(source, rows.fingerprint, marker), rows)
        for source, marker, rows in fetched
    }


def _marker(source: DatabaseSource, database: Transaction) -> str | None:
    """Return the fingerprint of the result of a source's `change_query`, if it has one."""
    if not source.change_query:
        return None
    return database.fetch(source.name, source.change_query).fingerprint


def _version(source: DatabaseSource, digest: str, marker: str | None) -> Version:
    return Version(
        digest=digest,
        identity=digest_of(source.url_env, source.sql),
        details={"marker": marker} if marker else {},
    )
