"""Records of rows: source versions, table versions, snapshots and folds."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal

import pydantic

from repro_pipelines.pipeline import GAP
from repro_pipelines.store.records.base import (
    Digest,
    Record,
    Reference,
    RelativePath,
    Value,
    digest_of,
    short,
)


class Upstream(Value, frozen=True):
    """The project's own asset that writes a source, as Dagster last saw it materialize."""

    asset: str
    run: str | None = None
    code_version: str | None = None
    data_version: str | None = None


class SourceVersion(Value, frozen=True):
    """One version of a source. A recreated Delta table reuses version numbers, so its id is kept too."""

    name: str
    connector: Literal["delta", "file", "database"]
    location: str
    version: str
    version_kind: Literal["delta-version", "content-digest", "rows-fingerprint"]
    changed_in: str
    """The version that made these rows. OPTIMIZE and VACUUM make later ones that hold the same."""
    changed_at: datetime
    table_id: str | None = None
    files: dict[str, Digest] | None = None
    options: dict[str, Any] | None = None
    upstream: Upstream | None = None

    @property
    def source_id(self) -> str:
        return short(digest_of(self.table_id or self.location))

    @property
    def content(self) -> str:
        """Equal only for equal rows. A database's state is just what its cheap query says."""
        return self.version if self.connector == "database" else self.data_version

    @property
    def data_version(self) -> str:
        """Equal for as long as the rows are. It is the source's data version in Dagster."""
        return f"{self.changed_in[:16]}@{self.source_id}"


class Column(Value, frozen=True):
    name: str
    type: Any


class DataFile(Value, frozen=True):
    sha256: Digest
    size: int
    rows: int
    content: Digest
    """Digest of the file's rows, in any order. It shows whether the next version can share the file."""

    @property
    def name(self) -> str:
        # VACUUM does not look in a folder whose name starts with an underscore.
        return f"_data/{self.sha256}.parquet"


class Table(Record, frozen=True):
    """One version of a Delta table, readable without the Delta log."""

    folder = "tables"

    path: RelativePath
    version: int
    key: tuple[str, ...]
    columns: tuple[Column, ...]
    fingerprint: Digest
    files: tuple[DataFile, ...]

    def reference_to(self, file: DataFile) -> Reference:
        return Reference(f"{self.path}/{file.name}", file.sha256)

    def references(self) -> Iterable[Reference]:
        return map(self.reference_to, self.files)


class Query(Value, frozen=True):
    language: Literal["sql", "python"]
    text: str
    polars: str


class SchemaFailure(Value, frozen=True):
    column: str | None
    check: str
    value: str | None
    key: str | None


class Validation(Value, frozen=True):
    """What the pandera schema said of the rows. `failures` holds the first few of `failure_count`."""

    schema_digest: Digest
    failure_count: int
    failures: tuple[SchemaFailure, ...]


class Snapshot(Record, frozen=True):
    """One sighting: this query gave these rows from these source versions."""

    folder = "snapshots"

    pipeline: str
    sources: tuple[SourceVersion, ...]
    query: Query
    key: tuple[str, ...]
    columns: tuple[Column, ...]
    fingerprint: Digest
    rows: int
    validation: Validation | None
    table: Digest | None
    """None for a snapshot pinned by reference, whose rows are had by running its query again."""
    pinned_by: Literal["run", "commit"] | None = None
    """Set if this earlier snapshot was asked for: by a run, which is then an experiment, or by a pin file."""

    @property
    def identity(self) -> str:
        """Equal for two snapshots that a trainer cannot tell apart."""
        return digest_of(self.fingerprint, self.key, [column.as_json() for column in self.columns])

    def references(self) -> Iterable[Reference]:
        return [Table.reference(self.table)] if self.table else []


class Folds(Record, frozen=True):
    """The fold of each row of one snapshot. The table also remembers the ids that have left."""

    folder = "folds"

    snapshot: Digest
    split: dict[str, Any]
    fingerprint: Digest
    counts: dict[str, int]
    cutoffs: dict[str, datetime]
    imported: SourceVersion | None
    table: Digest

    @pydantic.field_validator("counts")
    @classmethod
    def _in_reading_order(cls, counts: dict[str, int]) -> dict[str, int]:
        return {
            fold: counts[fold]
            for fold in sorted(
                counts,
                key=lambda fold: (fold == GAP, fold == "test", fold == "val", len(fold), fold),
            )
        }

    def references(self) -> Iterable[Reference]:
        return [Snapshot.reference(self.snapshot), Table.reference(self.table)]
