"""The source that is an Iceberg table."""

from collections.abc import Set
from dataclasses import dataclass, field
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from repro_pipelines.data.sources.built_in import BuiltInSource
from repro_pipelines.data.sources.iceberg import catalogs
from repro_pipelines.errors import SetupError
from repro_pipelines.pipeline import Changes, Version
from repro_pipelines.pipeline.checks import require

if TYPE_CHECKING:
    from repro_pipelines.data.sources.iceberg.history import TableHistory


@dataclass(frozen=True)
class IcebergSource(BuiltInSource):
    """An IcebergSource reads the main branch of an Iceberg table. It needs the extra `iceberg`.

    Args:
        name: The table's name in queries. Pipelines share a source by giving it the same name.
        table: The table's name in its catalog, with its namespace, such as "shop.orders".
        upstream: The key of your own Dagster asset that writes this table, such as "marts/orders".
        catalog: The catalog's name in `.pyiceberg.yaml` or in the `PYICEBERG_CATALOG__*` variables.
            By default, it is pyiceberg's default catalog.

    Example:
        >>> orders = IcebergSource("orders", "shop.orders", catalog="lake")
    """

    connector = "iceberg"
    has_history = True

    table: str
    catalog: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        # Both are recorded, and a URL in their place might hold a password.
        require(
            _is_name(self.table) and "." in self.table.strip("."),
            f'Source {self.name}: write its table as "namespace.table", not as a path or a URL.',
        )
        require(
            self.catalog is None or _is_name(self.catalog),
            f"Source {self.name}: its catalog is a name from pyiceberg's configuration, not a URL.",
        )

    @property
    def location(self) -> str:
        """Return the table's name, after its catalog's if one is declared."""
        return f"{self.catalog}.{self.table}" if self.catalog else self.table

    @property
    def options(self) -> dict[str, Any]:
        return {"table": self.table, "catalog": self.catalog}

    def version(self, root: Path) -> Version:
        return self._history(root).current_version()

    def version_at(self, root: Path, time: datetime) -> Version:
        return self._history(root).version_at(time)

    def changes(self, root: Path, earlier: Version, later: Version) -> Changes | None:
        return self._history(root).changes(earlier, later)

    def version_numbered(self, root: Path, number: int) -> Version | None:
        return self._history(root).version_numbered(number)

    def removed_files(self, root: Path, first: int, last: Version) -> set[str]:
        return self._history(root).abandoned_snapshots(first, last)

    def restores(self, root: Path, earlier: Version, later: Version, removed: Set[str]) -> bool:
        return self._history(root).goes_back(earlier, later, removed)

    def rows(self, root: Path, version: Version) -> pl.LazyFrame:
        history = self._history(root)
        from repro_pipelines.data.sources.iceberg.rows import scan

        return scan(self.name, history.table, history.state_of(version))

    def _history(self, root: Path) -> "TableHistory":
        """Load the table as it is now."""
        if find_spec("pyiceberg") is None:
            raise SetupError(
                f"Source {self.name} needs pyiceberg, which is not installed. "
                "Add the extra to your project: repro-pipelines[iceberg]."
            )
        table = catalogs.load_table(self.name, self.table, self.catalog, root)
        from repro_pipelines.data.sources.iceberg.history import TableHistory

        return TableHistory(self.name, table)


def _is_name(text: object) -> bool:
    return isinstance(text, str) and bool(text) and "/" not in text
