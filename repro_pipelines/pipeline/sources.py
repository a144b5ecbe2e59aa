"""A source says where a pipeline's rows come from."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from repro_pipelines.pipeline.checks import is_list_of, require, require_name

PathLike = str | os.PathLike[str]

_URL_WITH_PASSWORD_OR_QUERY = re.compile(r"\w+://([^/]*:[^/]*@|.*\?)")


@dataclass(frozen=True)
class Source:
    """A Source is a table that queries refer to by name. Each kind of source is a subclass.

    Args:
        name: The table's name in queries. Pipelines share a source by giving it the same name.
        upstream: The key of your own Dagster asset that writes this table, such as "marts/orders".
    """

    name: str
    upstream: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        require(
            isinstance(self.upstream, str | None),
            f'Source {self.name}: write its upstream as "prefix/name".',
        )
        require_name("source", self.name)

    @property
    def location(self) -> str:
        """Return where the source is, in a form that is safe to record and show."""
        raise NotImplementedError


@dataclass(frozen=True)
class _PathSource(Source):
    """This is the base of the sources that are at a path or a URL."""

    path: PathLike

    def __post_init__(self) -> None:
        super().__post_init__()
        require(isinstance(self.path, str | os.PathLike), f"Source {self.name} needs a path.")
        # Locations are recorded, so they must not hold a password or a signed query.
        require(
            not _URL_WITH_PASSWORD_OR_QUERY.match(self.location),
            f"Source {self.name}: give its credentials in the environment, not in its URL.",
        )

    @property
    def location(self) -> str:
        """Return the path as it was declared."""
        return str(self.path)


class DeltaSource(_PathSource):
    """A DeltaSource reads a Delta table, whose id and version say which rows were read.

    Args:
        name: The table's name in queries. Pipelines share a source by giving it the same name.
        path: A folder or an s3:// URL. A relative path starts at the project root. Credentials
            come from the `AWS_*` variables.
        upstream: The key of your own Dagster asset that writes this table, such as "marts/orders".

    Example:
        >>> orders = DeltaSource("orders", "warehouse/orders", upstream="marts/orders")
    """


@dataclass(frozen=True)
class DatabaseSource(Source):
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


@dataclass(frozen=True, kw_only=True)
class Csv:
    """Csv says how to read a CSV file that can be read in more than one way.

    Reading such a file without it is an error, which names the field to declare.

    Args:
        skip_rows: The number of lines above the header.
        nulls: The words that mean a missing value, beside the empty field.
        decimal: The decimal mark, "." or ",".
        text: The columns to keep as text, whatever their values look like.

    Example:
        >>> csv = Csv(skip_rows=1, nulls=["NA"], decimal=",", text=["postcode"])
    """

    skip_rows: int = 0
    nulls: str | Sequence[str] | None = None
    decimal: str = "."
    text: str | Sequence[str] = ()

    def __post_init__(self) -> None:
        require(
            type(self.skip_rows) is int and self.skip_rows >= 0,
            f"Csv's skip_rows counts from 0; found {self.skip_rows!r}.",
        )
        require(
            self.decimal in (".", ","), f'Csv\'s decimal is "." or ","; found {self.decimal!r}.'
        )
        if self.nulls is not None:
            object.__setattr__(self, "nulls", _as_words("nulls", self.nulls))
        object.__setattr__(self, "text", _as_words("text", self.text))


def _as_words(field_name: str, words: str | Sequence[str]) -> tuple[str, ...]:
    """Return one word, or a list of them, as a tuple."""
    if isinstance(words, str):
        return (words,)
    require(
        words in ([], ()) or is_list_of(str, words),
        f"Csv's {field_name} is a list of text; found {words!r}.",
    )
    return tuple(words)


@dataclass(frozen=True)
class FileSource(_PathSource):
    """A FileSource reads Parquet or CSV files. Its version is their SHA-256.

    Args:
        name: The table's name in queries. Pipelines share a source by giving it the same name.
        path: A file, or a glob of files. A relative path starts at the project root.
        upstream: The key of your own Dagster asset that writes the files, such as "marts/orders".
        csv: How to read a CSV file that can be read in more than one way.

    Example:
        >>> prices = FileSource("prices", "exports/prices-*.csv", csv=Csv(decimal=","))
    """

    csv: Csv = field(default_factory=Csv, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            isinstance(self.csv, Csv), f"Source {self.name}: csv must be a Csv; found {self.csv!r}."
        )
