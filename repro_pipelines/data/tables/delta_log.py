"""The Delta log over our files, which lets any Delta reader open a snapshot.

We never read rows through it.
"""

import json
import time
from collections.abc import Sequence

import polars as pl
from deltalake import CommitProperties, DeltaTable, Schema, TableFeatures
from deltalake.exceptions import DeltaError, TableNotFoundError
from deltalake.transaction import AddAction, RemoveAction, create_table_with_add_actions

from repro_pipelines.errors import SetupError, summary
from repro_pipelines.store import layout
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import DataFile

_KEEP_HISTORY = {"delta.enableExpiredLogCleanup": "false"}


def commit(
    store: Store, path: str, schema: pl.Schema, files: Sequence[DataFile], fingerprint: str
) -> int:
    """Make exactly these files a version of the table, and return its number."""
    # Delta does not tell a writer which version it made. Without retries, that is the one after
    # the one that it read.
    properties = CommitProperties(
        custom_metadata={"fingerprint": fingerprint}, max_commit_retries=0
    )
    delta_schema = Schema.from_arrow(pl.DataFrame(schema=schema).to_arrow().schema)
    log_folder = layout.delta_log(path)
    while True:
        entries = store.children(log_folder)
        try:
            return _commit_once(store, path, delta_schema, files, properties)
        except (DeltaError, OSError) as error:
            another_writer_was_first = store.children(log_folder) != entries
            if not another_writer_was_first:
                raise SetupError(f"Cannot commit to {store.url(path)}: {summary(error)}") from error


def files_at(store: Store, path: str, version: int) -> set[str] | None:
    """Return the files that a Delta reader finds in a version, or None if it cannot open it."""
    try:
        table = DeltaTable(store.url(path), version=version, storage_options=store.storage_options)
        return _file_names(table)
    except (DeltaError, OSError, ValueError):
        return None


def _file_names(table: DeltaTable) -> set[str]:
    return set(table.get_add_actions().column("path").to_pylist())


def _commit_once(
    store: Store, path: str, schema: Schema, files: Sequence[DataFile], properties: CommitProperties
) -> int:
    """Try to commit the next version, and return its number. No change makes no version."""
    url = store.url(path)
    timestamp_ms = int(time.time() * 1000)
    additions = {file.name: _add_action(file, timestamp_ms) for file in files}
    try:
        table = DeltaTable(url, storage_options=store.storage_options)
    except TableNotFoundError:
        create_table_with_add_actions(
            url,
            schema,
            list(additions.values()),
            configuration=_KEEP_HISTORY,
            storage_options=store.storage_options,
            commit_properties=properties,
        )
        return 0

    actions: list[AddAction | RemoveAction]
    if table.schema() == schema:
        mode = "append"
        current_names = _file_names(table)
        actions = [action for name, action in additions.items() if name not in current_names]
        for name in current_names - additions.keys():
            actions.append(RemoveAction(name, data_change=True, deletion_timestamp=timestamp_ms))
        if not actions:
            return table.version()
    else:
        mode = "overwrite"
        actions = list(additions.values())
        _allow_naive_timestamps(table, schema)
    version = table.version() + 1
    table.create_write_transaction(actions, mode, schema, commit_properties=properties)
    return version


def _add_action(file: DataFile, timestamp_ms: int) -> AddAction:
    return AddAction(
        path=file.name,
        size=file.size,
        partition_values={},
        modification_time=timestamp_ms,
        data_change=True,
        stats=json.dumps({"numRecords": file.rows}),
    )


def _allow_naive_timestamps(table: DeltaTable, schema: Schema) -> None:
    """Turn on Delta's feature for timestamps without a zone, if a new schema needs it."""
    if "timestamp_ntz" not in schema.to_json():
        return
    if "timestampNtz" not in (table.protocol().reader_features or ()):
        table.alter.add_feature(
            TableFeatures.TimestampWithoutTimezone, allow_protocol_versions_increase=True
        )
