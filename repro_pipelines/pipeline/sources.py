"""Where rows come from."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from repro_pipelines.pipeline.checks import is_list_of, require, require_name

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Source:
    """A table that queries refer to by `name`."""

    name: str
    upstream: str | None = field(default=None, kw_only=True)
    """The key of the project's own Dagster asset that writes this table, such as "marts/orders"."""

    def __post_init__(self) -> None:
        require(
            isinstance(self.upstream, str | None),
            f'Source {self.name}: write its upstream as "prefix/name".',
        )
        require_name("source", self.name)

    @property
    def location(self) -> str:
        """Where it is, as it may be recorded and shown."""
        raise NotImplementedError


@dataclass(frozen=True)
class _AtPath(Source):
    path: PathLike
    """A relative path starts at the project root."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(isinstance(self.path, str | os.PathLike), f"Source {self.name} needs a path.")
        # Locations are recorded, so they must not hold a password or a signed query.
        require(
            not re.match(r"\w+://([^/]*:[^/]*@|.*\?)", self.location),
            f"Source {self.name}: give its credentials in the environment, not in its URL.",
        )

    @property
    def location(self) -> str:
        return str(self.path)


class DeltaSource(_AtPath):
    """A Delta table, in a folder or at an s3:// URL."""


@dataclass(frozen=True)
class DatabaseSource(Source):
    """The result of `sql`, in the database whose URL is in the environment variable `url_env`."""

    sql: str
    url_env: str
    change_query: str | None = field(default=None, kw_only=True)
    """Cheap SQL whose result changes when the rows do. Without it, the sensor does not watch this source."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            isinstance(self.url_env, str) and self.url_env.isidentifier(),
            f"Source {self.name}: url_env is the name of an environment variable, not the URL itself.",
        )

    @property
    def location(self) -> str:
        return f"${self.url_env}"


@dataclass(frozen=True, kw_only=True)
class Csv:
    """Answers for a CSV file that can be read in more than one way. The error says which one is needed."""

    skip_rows: int = 0
    nulls: Sequence[str] | None = None
    decimal: str = "."
    text: Sequence[str] = ()

    def __post_init__(self) -> None:
        skipped = self.skip_rows
        require(
            type(skipped) is int and skipped >= 0,
            f"Csv's skip_rows counts from 0; found {skipped!r}.",
        )
        require(
            self.decimal in (".", ","), f'Csv\'s decimal is "." or ","; found {self.decimal!r}.'
        )
        for name, given in (("nulls", self.nulls), ("text", self.text)):
            words = (given,) if isinstance(given, str) else given
            valid = (
                words in ([], ()) or is_list_of(str, words) or (words is None and name == "nulls")
            )
            require(valid, f"Csv's {name} is a list of text; found {given!r}.")
            object.__setattr__(self, name, None if words is None else tuple(words))


@dataclass(frozen=True)
class FileSource(_AtPath):
    """A Parquet or CSV file, or a glob of them."""

    csv: Csv = field(default_factory=Csv, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            isinstance(self.csv, Csv), f"Source {self.name}: csv must be a Csv; found {self.csv!r}."
        )


@dataclass(frozen=True, kw_only=True)
class Predictions:
    """Rows to score with the production model, and the Delta table that the scores go to."""

    query: str | Callable[..., Any]
    to: PathLike
    sources: Sequence[Source] = ()
    """By default, the pipeline's."""
    automation_condition: Any = None
