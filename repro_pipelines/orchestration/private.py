"""The only module that imports Dagster's private API. test_private.py holds it to our use."""

import time
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import dagster as dg
from dagster._core.definitions.assets.graph.asset_graph_subset import AssetGraphSubset
from dagster._core.execution.backfill import BulkActionsFilter, BulkActionStatus, PartitionBackfill

NO_COMPUTE_LOGS = {
    "module": "dagster._core.storage.noop_compute_log_manager",
    "class": "NoOpComputeLogManager",
}
_LONGEST_HEARTBEAT_S = 90

AssetGraph = Any


def _subset(assets: Iterable[dg.AssetKey]) -> AssetGraphSubset:
    return AssetGraphSubset.create_empty_subset()._replace(non_partitioned_asset_keys=set(assets))


def add_backfill(
    instance: dg.DagsterInstance,
    id: str,
    assets: Iterable[dg.AssetKey],
    title: str,
    tags: Mapping[str, str],
) -> None:
    """Request a backfill of some assets, for which Dagster has no public Python call."""
    backfill = PartitionBackfill.from_asset_graph_subset(
        backfill_id=id,
        backfill_timestamp=time.time(),
        tags=tags,
        dynamic_partitions_store=instance,
        asset_graph_subset=_subset(assets),
        title=title,
        description=None,
        run_config=None,
    )
    instance.add_backfill(backfill)


def backfill_state(
    instance: dg.DagsterInstance, id: str
) -> Literal["open", "done", "failed"] | None:
    """Return how far a backfill has got, or None if there is no such backfill."""
    backfill = instance.get_backfill(id)
    if backfill is None:
        return None
    if backfill.status == BulkActionStatus.REQUESTED:
        return "open"
    return "done" if backfill.status == BulkActionStatus.COMPLETED_SUCCESS else "failed"


def assets_in_open_backfills(instance: dg.DagsterInstance) -> set[dg.AssetKey]:
    """Return every asset that an unfinished backfill selects."""
    backfills = instance.get_backfills(BulkActionsFilter(statuses=[BulkActionStatus.REQUESTED]))
    return {key for backfill in backfills for key in backfill.asset_selection or ()}


def close_backfill(
    instance: dg.DagsterInstance, id: str, materialized: Iterable[dg.AssetKey]
) -> None:
    """Record what the daemon would have, for a backfill whose run was executed without one."""
    backfill = instance.get_backfill(id)
    assert backfill and backfill.asset_backfill_data
    targets = backfill.asset_backfill_data.target_subset
    succeeded = _subset(materialized)
    failed = targets - succeeded
    progress = backfill.asset_backfill_data._replace(
        requested_runs_for_target_roots=True,
        requested_subset=targets,
        materialized_subset=succeeded,
        failed_and_downstream_subset=failed,
    )
    status = (
        BulkActionStatus.COMPLETED_SUCCESS if failed.is_empty else BulkActionStatus.COMPLETED_FAILED
    )
    closed = backfill._replace(
        asset_backfill_data=progress, status=status, backfill_end_timestamp=time.time()
    )
    instance.update_backfill(closed)


def daemon_is_running(instance: dg.DagsterInstance) -> bool:
    """Tell whether a daemon is there to execute backfills."""
    heartbeat = instance.get_daemon_heartbeats().get("BACKFILL")
    return heartbeat is not None and time.time() - heartbeat.timestamp < _LONGEST_HEARTBEAT_S


def newest_check_metadata(
    instance: dg.DagsterInstance, check: dg.AssetCheckKey
) -> Mapping[str, Any]:
    """Return the metadata of a check's newest evaluation. One that is only planned has none."""
    record = instance.get_latest_asset_check_evaluation_record(check)
    return getattr(record and record.evaluation, "metadata", {})


def downstream_of(graph: AssetGraph, name: str) -> set[str] | None:
    """Return every asset after this one, or None if the graph has no such asset."""
    key = dg.AssetKey.from_user_string(name)
    if not graph.has(key):
        return None
    downstream = dg.AssetSelection.assets(key).downstream(include_self=False)
    return {asset.to_user_string() for asset in downstream.resolve(graph)}
