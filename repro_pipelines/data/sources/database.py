"""SQL databases, through their ADBC drivers.

The connection string is a secret, and leaves this module in no form.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import polars as pl
import pyarrow as pa

from repro_pipelines.data.fingerprint import fingerprint
from repro_pipelines.data.sources.built_in import BuiltInSource
from repro_pipelines.errors import DataError, SetupError, TransientError, summary
from repro_pipelines.pipeline import Version
from repro_pipelines.pipeline.checks import require
from repro_pipelines.project import setting
from repro_pipelines.store.records.base import digest_of

_ONE_MOMENT = {
    "postgresql": "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY",
    "sqlite": "PRAGMA query_only = 1",
}


@dataclass(frozen=True)
class DatabaseSource(BuiltInSource):
    """A DatabaseSource reads the result of a SQL query. Its version is the rows' fingerprint.

    Args:
        name: The result's name in queries. Pipelines share a source by giving it the same name.
        sql: The query that the database runs.
        url_env: The environment variable that holds the database's URL, which is never recorded.
            Sources with the same variable are read in one read-only transaction.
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

    @property
    def location(self) -> str:
        """Return the name of the variable, since the URL in it may hold a password."""
        return f"${self.url_env}"

    @property
    def options(self) -> dict[str, Any]:
        return {"sql": self.sql, "url_env": self.url_env, "change_query": self.change_query}

    @property
    def is_watchable(self) -> bool:
        return self.change_query is not None

    def version(self, root: Path) -> Version:
        """Return the version by the cheap query. Without one, only the rows can tell."""
        if self.change_query is None:
            return read([self], root)[self.name][0]
        url = _url(self, root)
        with _transaction(self, url) as cursor:
            return _version(self, None, _rows(cursor, url, self, self.change_query))

    def rows(self, root: Path, version: Version) -> pl.DataFrame:
        current, rows = read([self], root)[self.name]
        if current.digest != version.digest:
            raise TransientError(f"Source {self.name} changed while it was being read. Run again.")
        return rows


def read(sources: Sequence[DatabaseSource], root: Path) -> dict[str, tuple[Version, pl.DataFrame]]:
    """The sources of one database are read in one transaction, so they agree with each other."""
    found = {}
    for variable in {source.url_env for source in sources}:
        together = [source for source in sources if source.url_env == variable]
        url = _url(together[0], root)
        with _transaction(together[0], url) as cursor:
            for source in together:
                marker = (
                    _rows(cursor, url, source, source.change_query) if source.change_query else None
                )
                rows = _rows(cursor, url, source, source.sql)
                found[source.name] = _version(source, rows, marker), rows
    return found


def _version(
    source: DatabaseSource, rows: pl.DataFrame | None, marker: pl.DataFrame | None
) -> Version:
    content, change = (None if frame is None else fingerprint(frame) for frame in (rows, marker))
    return Version(
        digest=content or change or "",
        identity=digest_of(source.url_env, source.sql),
        details={"marker": change} if change else {},
    )


def _url(source: DatabaseSource, root: Path) -> str:
    if not (url := setting(root, source.url_env)):
        raise SetupError(
            f"Source {source.name} needs its database's URL in the environment variable "
            f"{source.url_env}."
        )
    return url


@contextmanager
def _transaction(source: DatabaseSource, url: str) -> Iterator[Any]:
    scheme, _, rest = url.partition("://")
    kind = {"postgres": "postgresql"}.get(base := scheme.partition("+")[0], base)
    if kind not in _ONE_MOMENT or not rest:
        raise SetupError(
            f"Source {source.name}: {source.url_env} must start with postgresql:// or sqlite:///."
        )
    try:
        driver = import_module(f"adbc_driver_{kind}.dbapi")
    except ImportError:
        raise SetupError(
            f"Source {source.name} needs the package adbc-driver-{kind}. Install it."
        ) from None
    try:
        address = (
            f"file:{rest.removeprefix('/')}?mode=ro" if kind == "sqlite" else f"{kind}://{rest}"
        )
        with driver.connect(address) as connection, connection.cursor() as cursor:
            cursor.execute(_ONE_MOMENT[kind])
            yield cursor
    except driver.Error as error:
        # Drivers quote the parts of a URL that they cannot use, and a mistyped URL has its password
        # in any of them.
        signs = (
            "authentication failed",
            "does not exist",
            "Connection refused",
            "timeout",
            "translate host",
        )
        cause = next((f" ({sign})" for sign in signs if sign in str(error)), "")
        raise TransientError(
            f"Source {source.name} cannot reach the database that {source.url_env} names{cause}."
        ) from None


def _rows(cursor: Any, url: str, source: DatabaseSource, sql: str) -> pl.DataFrame:
    try:
        cursor.execute(sql)
        table = cursor.fetch_arrow_table()
    except Exception as error:
        cause = summary(error)
        for secret in _secrets(url):
            cause = cause.replace(secret, "***")
        raise DataError(f"The SQL of source {source.name} failed: {cause}") from None
    if len(set(table.column_names)) < table.num_columns:
        raise DataError(
            f"Source {source.name} has two columns of one name: {table.column_names}. "
            "Rename one with AS."
        )
    return pl.DataFrame([_column(source, field, table[field.name]) for field in table.schema])


def _secrets(url: str) -> list[str]:
    parts = urlsplit(url)
    found = [
        url,
        parts.password,
        *(value for name, value in parse_qsl(parts.query) if "password" in name),
    ]
    return [form for secret in found if secret for form in (secret, unquote(secret))]


def _column(source: DatabaseSource, field: pa.Field, values: pa.ChunkedArray) -> pl.Series:
    """Convert a column. PostgreSQL's driver gives the types that Arrow lacks as text or bytes."""
    kind = (
        getattr(field.type, "type_name", None)
        or (field.metadata or {}).get(b"ADBC:postgresql:typname", b"").decode()
    )
    if isinstance(field.type, pa.BaseExtensionType):
        kind = kind or field.type.extension_name.removeprefix("arrow.")
        values = values.cast(field.type.storage_type)
    cast_it = (
        f"Source {source.name}: cast column {field.name!r} in its SQL, to float8 or text for "
        "example."
    )
    if pa.types.is_interval(values.type):
        raise DataError(f"{cast_it} An interval's months have no fixed length.")
    column = pl.Series(field.name, values)
    if kind == "numeric":
        scale = column.str.split(".").list.get(1, null_on_oob=True).str.len_bytes().max() or 0
        try:
            return column.cast(pl.Decimal(38, int(str(scale))))
        except (pl.exceptions.PolarsError, ValueError):
            raise DataError(f"{cast_it} It holds NaN, or more than 38 digits.") from None
    if kind == "uuid":
        return column.bin.encode("hex").str.replace(r"(.{8})(.{4})(.{4})(.{4})", "$1-$2-$3-$4-")
    if kind and column.dtype == pl.Binary and kind != "bytea":
        raise DataError(f"{cast_it} Its type, {kind}, has no equivalent here.")
    return column
