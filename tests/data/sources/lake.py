"""An Iceberg table in a SQLite catalog, and the commits that other engines make to one.

pyiceberg's public API writes neither compactions nor delete files, so those are put together
from its manifest writers.
"""

import json
import time
import uuid
import zlib
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestWriterV2,
    write_manifest,
    write_manifest_list,
)
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.update import AddSnapshotUpdate, SetSnapshotRefUpdate
from pyiceberg.typedef import Record
from pyroaring import BitMap

from repro_pipelines import IcebergSource
from repro_pipelines.data.sources import current_version

TABLE = "shop.points"


class DeleteManifestWriter(ManifestWriterV2):
    def content(self):
        return ManifestContent.DELETES

    @property
    def _meta(self):
        return super()._meta | {"content": "deletes"}


def moment():
    """Return a time that lies strictly between the commits before and after it."""
    time.sleep(0.002)
    now = datetime.now(UTC)
    time.sleep(0.002)
    return now


class Lake:
    """The catalog `lake` in a project's folder, which names it in its .pyiceberg.yaml."""

    def __init__(self, root, warehouse=None, **properties):
        self.root = root
        (root / "warehouse").mkdir(parents=True, exist_ok=True)
        self.catalog = SqlCatalog(
            "lake",
            uri=f"sqlite:///{root}/warehouse/catalog.db",
            warehouse=warehouse or f"file://{root}/warehouse",
            **properties,
        )
        self.catalog.create_namespace("shop")
        (root / ".pyiceberg.yaml").write_text(
            "catalog:\n  lake:\n    uri: sqlite:///warehouse/catalog.db\n"
        )
        self.source = IcebergSource("points", TABLE, catalog="lake")

    def create(self, schema, **options):
        """Create the table, or drop and recreate it. `schema` may be rows that have it."""
        if self.catalog.table_exists(TABLE):
            self.catalog.drop_table(TABLE)
        if isinstance(schema, pl.DataFrame):
            schema = schema.to_arrow().schema
        self.table = self.catalog.create_table(TABLE, schema, **options)

    def version(self):
        return self.source.version(self.root)

    def record(self):
        return current_version(self.source, self.root)

    def rows(self, version=None):
        return self.source.rows(self.root, version or self.version()).collect()

    def rows_by_pyiceberg(self):
        return pl.DataFrame(self.table.scan().to_arrow())

    def append(self, rows, **options):
        self.table.append(rows.to_arrow(), **options)
        return self.table.metadata.snapshots[-1].snapshot_id

    def overwrite(self, rows):
        self.table.overwrite(rows.to_arrow())

    def roll_back(self, snapshot_id):
        self.table.manage_snapshots().set_current_snapshot(snapshot_id).commit()

    def expire(self, *ids):
        """Expire these snapshots, or all but the current one, and delete their manifest lists."""
        snapshots = self.table.snapshots()
        ids = ids or {it.snapshot_id for it in snapshots} - {self.head.snapshot_id}
        self.table.maintenance.expire_snapshots().by_ids(list(ids)).commit()
        for snapshot in snapshots:
            if snapshot.snapshot_id in ids:
                self.table.io.delete(snapshot.manifest_list)

    def delete_old_metadata(self):
        for file in self.root.glob("warehouse/**/*.metadata.json"):
            if not self.table.metadata_location.endswith(file.name):
                file.unlink()

    def edit_metadata(self, edit):
        """Change the current metadata file, to give it what pyiceberg does not write."""
        file = Path(self.table.metadata_location.removeprefix("file://"))
        metadata = json.loads(file.read_text())
        edit(metadata)
        file.write_text(json.dumps(metadata))
        self.table.refresh()

    @property
    def head(self):
        return self.table.current_snapshot()

    def data_files(self):
        """Return the paths of the data files, from the oldest."""
        return [task.file.file_path for task in self.table.scan().plan_files()][::-1]

    def compact(self, rows=None):
        """Replace every data file with one, in a `replace` snapshot."""
        rows = self.table.scan().to_arrow() if rows is None else rows.to_arrow()
        file = self.write_file(rows.cast(schema_to_pyarrow(self.table.schema())))
        self.commit(Operation.REPLACE, file, {"deleted-data-files": "1", "added-data-files": "1"})

    def delete_positions(self, positions):
        """Commit a position delete file. `positions` has a list for each data file's path."""
        pairs = [(path, position) for path in sorted(positions) for position in positions[path]]
        rows = pa.table(list(zip(*pairs, strict=True)), names=["file_path", "pos"])
        file = self.write_file(rows, content=DataFileContent.POSITION_DELETES)
        self.commit(Operation.DELETE, file, {"added-delete-files": "1"})

    def delete_by_vector(self, positions):
        """Commit a Puffin file with a deletion vector for each data file, as format 3 has them."""
        content, blobs = b"PFA1", []
        for path, deleted in positions.items():
            bitmaps = (1).to_bytes(8, "little") + bytes(4) + BitMap(deleted).serialize()
            vector = bytes.fromhex("d1d33964") + bitmaps
            blob = len(vector).to_bytes(4) + vector + zlib.crc32(vector).to_bytes(4)
            blobs.append(
                {"type": "deletion-vector-v1", "fields": [], "snapshot-id": -1}
                | {"sequence-number": -1, "offset": len(content), "length": len(blob)}
                | {"properties": {"referenced-data-file": path}}
            )
            content += blob
        footer = json.dumps({"blobs": blobs}).encode()
        content += b"PFA1" + footer + len(footer).to_bytes(4, "little") + bytes(4) + b"PFA1"
        file = self.put_file(
            content, 1, content=DataFileContent.POSITION_DELETES, file_format=FileFormat.PUFFIN
        )
        self.commit(Operation.DELETE, file, {"added-delete-files": "1"})

    def delete_equal(self, ids):
        """Commit an equality delete file, as Flink writes them."""
        rows = pa.table({"id": ids})
        file = self.write_file(rows, content=DataFileContent.EQUALITY_DELETES, equality_ids=[1])
        self.commit(Operation.DELETE, file, {"added-delete-files": "1"})

    def write_file(self, rows, parquet=None, **fields):
        sink = pa.BufferOutputStream()
        pq.write_table(rows, sink, **parquet or {})
        return self.put_file(sink.getvalue().to_pybytes(), rows.num_rows, **fields)

    def put_file(self, data, row_count, **fields):
        path = f"{self.table.location()}/data/{uuid.uuid4()}"
        with self.table.io.new_output(path).create() as stream:
            stream.write(data)
        defaults = {
            "content": DataFileContent.DATA,
            "file_format": FileFormat.PARQUET,
            "partition": Record(),
        }
        return DataFile.from_args(
            file_path=path,
            record_count=row_count,
            file_size_in_bytes=len(data),
            **defaults | fields,
        )

    def commit(self, operation, file, summary=None):
        """Commit a snapshot that adds one file. A `replace` drops the other data files."""
        table, metadata = self.table, self.table.metadata
        id, number = metadata.new_snapshot_id(), metadata.next_sequence_number()
        parent = self.head and self.head.snapshot_id
        output = table.io.new_output(f"{table.location()}/metadata/{id}-m0.avro")
        arguments = (table.spec(), table.schema(), output, id, "null")
        if file.content == DataFileContent.DATA:
            manifest = write_manifest(metadata.format_version, *arguments)
        else:
            manifest = DeleteManifestWriter(*arguments)
        with manifest:
            status = ManifestEntryStatus.ADDED
            manifest.add(ManifestEntry.from_args(status=status, snapshot_id=id, data_file=file))

        kept = self.head.manifests(table.io) if self.head else []
        if operation == Operation.REPLACE:
            kept = [it for it in kept if it.content == ManifestContent.DELETES]
        output = table.io.new_output(f"{table.location()}/metadata/snap-{id}.avro")
        with write_manifest_list(metadata.format_version, output, id, parent, number, "null") as it:
            it.add_manifests([manifest.to_manifest_file(), *kept])

        snapshot = Snapshot(
            snapshot_id=id,
            parent_snapshot_id=parent,
            sequence_number=number,
            manifest_list=output.location,
            summary=Summary(operation, **{**self._totals(), **(summary or {})}),
            schema_id=metadata.current_schema_id,
        )
        updates = (
            AddSnapshotUpdate(snapshot=snapshot),
            SetSnapshotRefUpdate(ref_name="main", type="branch", snapshot_id=id),
        )
        self.catalog.commit_table(table, (), updates)
        table.refresh()

    def _totals(self):
        """pyiceberg's next commit counts on from these, whatever they are."""
        summary = self.head.summary.additional_properties if self.head else {}
        return {name: value for name, value in summary.items() if name.startswith("total-")}
