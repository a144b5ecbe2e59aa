"""Where rows come from."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from repro_pipelines.pipeline.checks import require, require_name

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Source:
    """A table that queries refer to by `name`. A relative path starts at the project root."""

    name: str
    path: PathLike
    upstream: str | None = field(default=None, kw_only=True)
    """The key of the project's own Dagster asset that writes this table, such as "marts/orders"."""

    def __post_init__(self) -> None:
        require(isinstance(self.upstream, str | None), f'Source {self.name}: write its upstream as "prefix/name".')
        require_name("source", self.name)
        require(isinstance(self.path, str | os.PathLike), f"Source {self.name} needs a path.")


class DeltaSource(Source):
    """A Delta table."""


@dataclass(frozen=True, kw_only=True)
class Csv:
    """Answers for a CSV file that can be read in more than one way. The error says which one is needed."""

    skip_rows: int = 0
    nulls: Sequence[str] | None = None
    decimal: str = "."
    text: Sequence[str] = ()


@dataclass(frozen=True)
class FileSource(Source):
    """A Parquet or CSV file, or a glob of them."""

    csv: Csv = field(default_factory=Csv, kw_only=True)
