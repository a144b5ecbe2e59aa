"""The versions of an Iceberg table: which one it is at, was at, and what lies between two.

A version is a snapshot of the main branch together with a schema, since either can change
without the other. Here "snapshot" has Iceberg's meaning.
"""

from collections.abc import Iterator, Set
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pyiceberg.schema import Schema
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import Table
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.name_mapping import NameMapping
from pyiceberg.table.snapshots import MetadataLogEntry, Operation, Snapshot, ancestors_of
from pyiceberg.types import IcebergType, ListType, MapType, StructType
from pyiceberg.utils.datetime import datetime_to_millis, micros_to_timestamptz

from repro_pipelines.errors import DataError
from repro_pipelines.pipeline import Changes, Version
from repro_pipelines.store.records.base import digest_of

_COUNTS_OF_REMOVALS = ("deleted-data-files", "added-delete-files")


@dataclass(frozen=True)
class TableState:
    """All that decides a table's rows."""

    snapshot: Snapshot | None
    """None until something is written."""
    schema: Schema
    name_mapping: NameMapping | None
    """Gives ids to the columns of files that were written outside Iceberg."""

    @property
    def columns_digest(self) -> str:
        """A digest that differs whenever the same files would give other columns."""
        return digest_of(_shape(self.schema.as_struct()), self.name_mapping_json)

    @property
    def name_mapping_json(self) -> str | None:
        """The name mapping as it is recorded."""
        return self.name_mapping.model_dump_json() if self.name_mapping else None


def _shape(kind: IcebergType) -> Any:
    """Describe a type by what shows in its values, which comments and constraints do not."""
    match kind:
        case StructType():
            return [[field.field_id, field.name, _shape(field.field_type)] for field in kind.fields]
        case ListType():
            return {"element": _shape(kind.element_type)}
        case MapType():
            return {"key": _shape(kind.key_type), "value": _shape(kind.value_type)}
    return str(kind)


class TableHistory:
    """A table's versions, up to the moment at which it was loaded."""

    def __init__(self, source: str, table: Table) -> None:
        self.table = table
        self._source = source
        self._metadata = table.metadata

    def current_version(self) -> Version:
        """Return the version that the table is at."""
        return self._version_of(_state_in(self._metadata))

    def version_at(self, time: datetime) -> Version:
        """Return the version that the table was at, or raise if that cannot be known or read."""
        # The snapshot log lacks schema changes, and can list steps of a transaction that no reader
        # saw. The metadata file of the time has neither fault, but it may have been deleted.
        metadata = self._metadata_at(datetime_to_millis(time))
        state = _state_in(metadata) if metadata else self._state_by_snapshot_log(time)
        if state.snapshot and not self._metadata.snapshot_by_id(state.snapshot.snapshot_id):
            raise self._unknown_at(time, "its snapshot of that time has expired")
        return self._version_of(state)

    def state_of(self, version: Version) -> TableState:
        """Return what decides the rows of a recorded version, or raise if the table has lost it."""
        if version.identity != str(self._metadata.table_uuid):
            raise DataError(
                f"Source {self._source} has been dropped and recreated since it was read."
            )
        details = version.details
        snapshot = self._snapshot_of(version)
        if details["snapshot_id"] and snapshot is None:
            raise DataError(
                f"Source {self._source} no longer has snapshot {details['snapshot_id']}: it has "
                "expired. A tag on a snapshot keeps it from expiring."
            )
        mapping_json = details["name_mapping"]
        mapping = NameMapping.model_validate_json(mapping_json) if mapping_json else None
        for schema in self._metadata.schemas:
            state = TableState(snapshot, schema, mapping)
            if state.columns_digest == details["columns"]:
                return state
        raise DataError(f"Source {self._source} no longer has the schema that it was read with.")

    def changes(self, earlier: Version, later: Version) -> Changes | None:
        """Return what happened between two versions, or None if the table does not show it."""
        start_id = earlier.details["changed_by"]
        start = (earlier.changed_in or 0, datetime_to_millis(earlier.changed_at))
        is_certain = earlier.details["columns"] == later.details["columns"]
        if start_id is None:
            return Changes(only_added=True) if is_certain else None
        for snapshot in self._ancestors(self._snapshot_of(later)):
            if str(snapshot.snapshot_id) == start_id:
                return Changes(only_added=True) if is_certain else None
            is_rolled_back = (snapshot.sequence_number or 0, snapshot.timestamp_ms) < start
            if is_rolled_back:
                return None  # The version that it returned to may be just as wrong.
            if _removes_rows(snapshot):
                return Changes(only_added=False)
            is_certain &= _operation(snapshot) in (Operation.APPEND, Operation.REPLACE)
        return None

    def version_numbered(self, number: int) -> Version | None:
        """Return the version of the main branch that has this number, if the table shows it."""
        current = _state_in(self._metadata)
        for snapshot in self._ancestors(current.snapshot):
            if snapshot.sequence_number == number and snapshot.schema_id is not None:
                schema = self._metadata.schema_by_id(snapshot.schema_id) or current.schema
                return self._version_of(TableState(snapshot, schema, current.name_mapping))
        return None

    def abandoned_snapshots(self, first: int, last: Version) -> set[str]:
        """Return the snapshots from number `first` on that neither a version nor main builds on."""
        tips = self._snapshot_of(last), self._metadata.current_snapshot()
        kept = {snapshot.snapshot_id for tip in tips for snapshot in self._ancestors(tip)}
        return {
            str(snapshot.snapshot_id)
            for snapshot in self._metadata.snapshots
            if (snapshot.sequence_number or 0) >= first and snapshot.snapshot_id not in kept
        }

    def goes_back(self, earlier: Version, later: Version, abandoned: Set[str]) -> bool:
        """Tell whether a version builds on an abandoned snapshot, or not on the earlier version."""
        start = (earlier.changed_in or 0, datetime_to_millis(earlier.changed_at))
        for snapshot in self._ancestors(self._snapshot_of(later)):
            if _id_of(snapshot) == earlier.details["changed_by"]:
                return False
            is_rolled_back = (snapshot.sequence_number or 0, snapshot.timestamp_ms) < start
            if is_rolled_back or _id_of(snapshot) in abandoned:
                return True
        return False

    def _version_of(self, state: TableState) -> Version:
        change = self._last_change(state.snapshot)
        number: int | None = 0
        changed_in: int | None = 0
        if state.snapshot and change:
            number = state.snapshot.sequence_number
            changed_in = change.sequence_number
        # Format 1 gives every snapshot the number 0, and they keep it when the table is upgraded.
        if self._metadata.format_version == 1 or (change and not changed_in):
            number = changed_in = None
        changed_at = change.timestamp_ms if change else self._metadata.last_updated_ms
        return Version(
            digest=digest_of(_id_of(change), state.columns_digest),
            identity=str(self._metadata.table_uuid),
            number=number,
            changed_in=changed_in,
            changed_at=_time_of(changed_at),
            details={
                "snapshot_id": _id_of(state.snapshot),
                "changed_by": _id_of(change),
                "columns": state.columns_digest,
                "name_mapping": state.name_mapping_json,
            },
        )

    def _snapshot_of(self, version: Version) -> Snapshot | None:
        id = version.details["snapshot_id"]
        return self._metadata.snapshot_by_id(int(id)) if id else None

    def _last_change(self, snapshot: Snapshot | None) -> Snapshot | None:
        """Return the newest ancestor that is not mere upkeep, or else the oldest that is known."""
        oldest = None
        for oldest in self._ancestors(snapshot):
            if not self._is_upkeep(oldest):
                break
        return oldest

    def _is_upkeep(self, snapshot: Snapshot) -> bool:
        """Tell whether a snapshot is a compaction, or an append of nothing."""
        if _operation(snapshot) == Operation.REPLACE:
            return True
        if _operation(snapshot) != Operation.APPEND or _count(snapshot, "added-data-files"):
            return False
        # A summary's counts are optional, so only the manifests prove that nothing was added.
        with suppress(FileNotFoundError):
            writers = {manifest.added_snapshot_id for manifest in snapshot.manifests(self.table.io)}
            return writers.isdisjoint({snapshot.snapshot_id, None})
        return False

    def _ancestors(self, snapshot: Snapshot | None) -> Iterator[Snapshot]:
        """Yield a snapshot and its ancestors. Earlier metadata files still list expired ones."""
        if snapshot is None:
            return
        yield snapshot
        metadata: TableMetadata | None = self._metadata
        while metadata and (oldest := metadata.snapshot_by_id(snapshot.snapshot_id)):
            for snapshot in ancestors_of(oldest, metadata):
                if snapshot is not oldest:
                    yield snapshot
            metadata = self._read(metadata.metadata_log[-1]) if metadata.metadata_log else None

    def _metadata_at(self, milliseconds: int) -> TableMetadata | None:
        """Return the metadata that was current at a time, if its file is left."""
        metadata: TableMetadata | None = self._metadata
        while metadata and metadata.last_updated_ms > milliseconds:
            log = metadata.metadata_log
            if not log:
                return None
            # A log is cut to a length, so for an earlier time its oldest file leads further back.
            in_time = [entry for entry in log if entry.timestamp_ms <= milliseconds]
            metadata = self._read(in_time[-1] if in_time else log[0])
        return metadata

    def _read(self, entry: MetadataLogEntry) -> TableMetadata | None:
        """Return an earlier metadata file's content, or None if it is deleted or out of reach."""
        try:
            return FromInputFile.table_metadata(self.table.io.new_input(entry.metadata_file))
        except (FileNotFoundError, PermissionError):
            return None

    def _state_by_snapshot_log(self, time: datetime) -> TableState:
        """Return the state at a time, where the snapshots before and after it leave no doubt."""
        log = self._metadata.snapshot_log
        milliseconds = datetime_to_millis(time)
        in_time = [index for index, entry in enumerate(log) if entry.timestamp_ms <= milliseconds]
        if not in_time:
            start = log[0].timestamp_ms if log else self._metadata.last_updated_ms
            begins = _time_of(start).isoformat(timespec="milliseconds")
            raise self._unknown_at(time, f"the history that it keeps begins at {begins}")

        snapshot = self._metadata.snapshot_by_id(log[in_time[-1]].snapshot_id)
        next_id = self._metadata.current_snapshot_id
        next_schema_id: int | None = self._metadata.current_schema_id
        if later_entries := log[in_time[-1] + 1 :]:
            following = self._metadata.snapshot_by_id(later_entries[0].snapshot_id)
            next_id = following.parent_snapshot_id if following else None
            next_schema_id = following.schema_id if following else None
        # An expiry takes entries out of the log, so the next entry must build on this very one.
        if snapshot is None or next_id != snapshot.snapshot_id:
            raise self._unknown_at(time, "snapshots around that time may have expired")
        schema = None if next_schema_id is None else self._metadata.schema_by_id(next_schema_id)
        if schema is None or snapshot.schema_id != next_schema_id:
            raise self._unknown_at(time, "its schema changed, and it no longer shows when")
        return TableState(snapshot, schema, self._metadata.name_mapping())

    def _unknown_at(self, time: datetime, reason: str) -> DataError:
        return DataError(
            f"Source {self._source} cannot be read as of {time.isoformat()}: {reason}. "
            "Choose a later time."
        )


def _state_in(metadata: TableMetadata) -> TableState:
    return TableState(metadata.current_snapshot(), metadata.schema(), metadata.name_mapping())


def _time_of(milliseconds: int) -> datetime:
    return micros_to_timestamptz(milliseconds * 1000)


def _id_of(snapshot: Snapshot | None) -> str | None:
    """Return a snapshot's id as text, since many readers of JSON round a number of 64 bits."""
    return str(snapshot.snapshot_id) if snapshot else None


def _operation(snapshot: Snapshot) -> Operation | None:
    return snapshot.summary.operation if snapshot.summary else None


def _count(snapshot: Snapshot, name: str) -> int:
    return int(snapshot.summary.get(name) or 0) if snapshot.summary else 0


def _removes_rows(snapshot: Snapshot) -> bool:
    """Tell whether a snapshot is known to have changed or removed a row."""
    if _operation(snapshot) == Operation.REPLACE:
        return False
    return any(_count(snapshot, name) for name in _COUNTS_OF_REMOVALS)
