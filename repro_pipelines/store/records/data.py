"""Records of rows: source versions, table versions, snapshots and folds."""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, Self

import pydantic

from repro_pipelines.pipeline import GAP
from repro_pipelines.reprs import short
from repro_pipelines.store import format_1, layout
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import Digest, Format, RelativePath, Value, digest_of
from repro_pipelines.store.records.references import Erasable, Record, Reference, erasables_in

SCORED_BY = "scored_by"
"""The key of a version's details under which a table of scores names its models."""

INPUT = "input"
"""The connector of files that a trainer reads itself."""
OUTSIDE_WEIGHTS = "warm_start"
"""The name of the input that is the weights from outside the store that a training starts with."""


class Upstream(Value, frozen=True):
    """The project's own asset that writes a source, as Dagster last saw it materialize."""

    asset: str
    run: str | None
    code_version: str | None
    data_version: str | None


class SourceVersion(Value, frozen=True):
    """One version of a source."""

    always_stored = ("table_id", "files", "options", "upstream")
    shown = ("name", "location", "version")

    name: str
    connector: str
    """The kind of source. One that a user wrote is "custom:" and the name of its class."""
    location: str
    version: str
    version_kind: str
    changed_in: str
    """The version that made these rows. OPTIMIZE and VACUUM make later ones that hold the same."""
    changed_at: datetime
    commit: Digest | None = None
    """The digest of the commit `changed_in`, whose number a restored backup may use again."""
    table_id: str | None = None
    """Tells a recreated Delta table from the one before it, whose version numbers it uses again."""
    files: dict[str, Digest] | None = None
    details: dict[str, Any] = pydantic.Field(default_factory=dict)
    options: dict[str, Any] | None = None
    upstream: Upstream | None = None
    resolved: str | None = None
    """Where a path led, from the project if that is inside it. Set if it is written otherwise."""
    passes: tuple[str, ...] | None = None
    """The ids of the corrections that this read was checked against, and does not undo.

    Format 1 checked none, and has None.
    """

    @property
    def source_id(self) -> str:
        """Identifies the table or the files, under whatever name a pipeline reads them."""
        return short(digest_of(self.table_id or self.location))

    @property
    def is_custom(self) -> bool:
        """Whether a user wrote this kind of source."""
        return self.connector.startswith("custom:")

    @property
    def is_numbered(self) -> bool:
        """Whether the source's versions are numbers, as opposed to digests."""
        return self.version_kind in ("delta-version", "sequence-number")

    @property
    def data_version(self) -> str:
        """The source's data version in Dagster, which stays the same for as long as the rows do."""
        return data_version(self.changed_in, self.source_id, self.commit)

    @property
    def state(self) -> str:
        """A digest that two reads share only if they must have given the same rows."""
        version = self.data_version if self.is_numbered else self.version
        return digest_of(version, self.source_id, self.options)[:16]

    @property
    def scored_by(self) -> list[str]:
        """The models whose scores these rows are, if the source is a table of scores."""
        return list(self.details.get(SCORED_BY, ())) if self.connector == "delta" else []

    def has_rows_of(self, earlier: "SourceVersion") -> bool:
        """Tell whether this version has the same rows as an earlier one."""
        if self.source_id != earlier.source_id:
            return False
        if not self.is_numbered:
            return self.version == earlier.version
        return self.changed_in == earlier.changed_in and earlier.commit in (self.commit, None)


def data_version(changed_in: str, source_id: str, commit: str | None) -> str:
    """Return the name of a state of a source's rows. Format 1 recorded no commit."""
    name = f"{changed_in[:16]}@{source_id}"
    return f"{name}.{short(commit)}" if commit else name


def input_digest(files: Mapping[str, str]) -> str:
    """Return the version of an input, given the digest of each of its files by its path."""
    return digest_of(sorted(files.values()))


class Column(Value, frozen=True):
    """A column's name, and its Polars type as JSON."""

    name: str
    type: Any


class DataFile(Value, frozen=True):
    """One Parquet file of a table."""

    sha256: Digest
    size: int
    rows: int

    @property
    def name(self) -> str:
        """The file's path within its table."""
        return layout.data_file_name(self.sha256)


class Table(Record, frozen=True):
    """One version of a Delta table, readable without the Delta log."""

    folder = "tables"
    shown = ("path", "version", "fingerprint")

    format: Format = 2
    path: RelativePath
    version: int
    key: tuple[str, ...]
    columns: tuple[Column, ...]
    fingerprint: Digest
    files: tuple[DataFile, ...]

    @pydantic.model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, document: dict[str, Any]) -> dict[str, Any]:
        return format_1.table(document) if document.get("format") == 1 else document

    @property
    def rows(self) -> int:
        """How many rows this version has."""
        return sum(file.rows for file in self.files)

    def reference_to(self, file: DataFile) -> Reference:
        """Return the reference to one of the table's files."""
        return Reference(layout.data_file(self.path, file.sha256), file.sha256)

    def references(self) -> Iterable[Reference]:
        return map(self.reference_to, self.files)


SqlEngine = Literal["polars", "duckdb"]
"""What runs SQL. Format 1 names none, and had Polars."""


class Query(Value, frozen=True):
    """A training query: its SQL or its function's source, and what ran it."""

    language: Literal["sql", "python"]
    text: str
    engine: SqlEngine = "polars"
    """The engine of this SQL, and of the SQL that gives its models rows to score."""
    memory_gb: float | None = None
    """DuckDB's memory limit, which decides when it spills, and so how it adds up floats."""
    polars: str
    packages: dict[str, str] = pydantic.Field(default_factory=dict)
    """The versions of the other packages that read the sources and ran it."""
    context: Digest | None = None
    """For a function, a digest of the project's helpers and constants that it refers to."""

    @property
    def meaning(self) -> tuple[str, str]:
        """What two queries must share in order to be the same one."""
        return self.text, self.engine if self.language == "sql" else self.language

    def is_same_as(self, other: "Query") -> bool:
        """Tell whether two queries have one meaning, and if both recorded it, one context."""
        contexts = {self.context, other.context} - {None}
        return self.meaning == other.meaning and len(contexts) <= 1


class SchemaFailure(Value, frozen=True):
    """One value that failed one check of a pandera schema. It is never part of a record."""

    column: str | None
    check: str
    value: str | None
    key: str | None


class Validation(Value, frozen=True):
    """What a pipeline's pandera schema said of a snapshot's rows."""

    schema_digest: Digest
    failure_count: int
    failures: Erasable | None = None
    """The first few failures, as JSON."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, document: dict[str, Any]) -> dict[str, Any]:
        is_format_1 = isinstance(document.get("failures"), list)
        return format_1.validation(document) if is_format_1 else document

    @classmethod
    def of(cls, schema_digest: str, failure_count: int, failures: Sequence[SchemaFailure]) -> Self:
        """Record how many failures there were, and set the first few aside as an erasable text."""
        text = json.dumps([failure.as_json() for failure in failures])
        return cls(
            schema_digest=schema_digest,
            failure_count=failure_count,
            failures=Erasable.of(text) if failures else None,
        )

    def read_failures(self, store: Store) -> list[SchemaFailure]:
        """Return the first few failures."""
        if self.failures is None:
            return []
        return [SchemaFailure(**failure) for failure in json.loads(self.failures.read(store))]


class Snapshot(Record, frozen=True):
    """The record that a query gave these rows from these source versions."""

    folder = "snapshots"
    always_stored = ("pinned_by",)
    shown = ("pipeline", "fingerprint", "rows")

    format: Format = 2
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
    """Set if these earlier rows were asked for: by a run, which is an experiment, or a pin file."""
    as_of: datetime | None = None
    """Set if the sources were read as they had been at this earlier time."""
    is_repeatable: bool = False
    """Whether the query must give these rows again from the same versions."""

    @property
    def identity(self) -> str:
        """A digest that is equal for two snapshots that a trainer cannot tell apart."""
        columns = [column.as_json() for column in self.columns]
        return digest_of(self.fingerprint, self.key, columns)

    def references(self) -> Iterable[Reference]:
        if self.table:
            yield Table.reference(self.table)
        for erasable in erasables_in(self):
            yield from erasable.references()


class Folds(Record, frozen=True):
    """The fold of each row of one snapshot. The table also remembers the ids that have left."""

    folder = "folds"
    shown = ("fingerprint", "counts")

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
        """Put the training folds first, by number, and then val, test and the gap."""

        def position(fold: str) -> tuple[bool, bool, bool, int, str]:
            return fold == GAP, fold == "test", fold == "val", len(fold), fold

        return {fold: counts[fold] for fold in sorted(counts, key=position)}

    def references(self) -> Iterable[Reference]:
        return [Snapshot.reference(self.snapshot), Table.reference(self.table)]
