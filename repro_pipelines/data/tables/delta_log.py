"""The Delta log over our files, which lets any Delta reader open a snapshot. We never read rows through it."""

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
    # Delta does not tell a writer which version it made. Without retries, it is the one after the one read.
    properties = CommitProperties(
        custom_metadata={"fingerprint": fingerprint}, max_commit_retries=0
    )
    delta_schema = Schema.from_arrow(pl.DataFrame(schema=schema).to_arrow().schema)
    log = layout.delta_log(path)
    while True:
        before = store.children(log)
        try:
            return _commit_once(store, path, delta_schema, files, properties)
        except (DeltaError, OSError) as error:
            if store.children(log) == before:  # Otherwise another writer was first.
                raise SetupError(f"Cannot commit to {store.url(path)}: {summary(error)}") from error


def files_at(store: Store, path: str, version: int) -> set[str] | None:
    """The files that a Delta reader finds in this version, if it can open it."""
    try:
        return set(
            DeltaTable(store.url(path), version=version, storage_options=store.storage_options)
            .get_add_actions()
            .column("path")
            .to_pylist()
        )
    except (DeltaError, OSError, ValueError):
        return None


def _commit_once(
    store: Store, path: str, schema: Schema, files: Sequence[DataFile], properties: CommitProperties
) -> int:
    url = store.url(path)
    now = int(time.time() * 1000)
    wanted = {
        f.name: AddAction(f.name, f.size, {}, now, True, json.dumps({"numRecords": f.rows}))
        for f in files
    }
    actions: list[AddAction | RemoveAction] = [*wanted.values()]
    try:
        table = DeltaTable(url, storage_options=store.storage_options)
    except TableNotFoundError:
        create_table_with_add_actions(
            url,
            schema,
            [*wanted.values()],
            configuration=_KEEP_HISTORY,
            storage_options=store.storage_options,
            commit_properties=properties,
        )
        return 0

    mode = "append" if table.schema() == schema else "overwrite"
    if mode == "append":
        present = set(table.get_add_actions().column("path").to_pylist())
        actions = [action for name, action in wanted.items() if name not in present]
        actions += [RemoveAction(name, True, now) for name in present - wanted.keys()]
        if not actions:
            return table.version()
    elif "timestamp_ntz" in schema.to_json() and "timestampNtz" not in (
        table.protocol().reader_features or ()
    ):
        table.alter.add_feature(
            TableFeatures.TimestampWithoutTimezone, allow_protocol_versions_increase=True
        )
    version = table.version() + 1
    table.create_write_transaction(actions, mode, schema, commit_properties=properties)
    return version
