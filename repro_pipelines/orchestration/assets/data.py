"""The assets that hold rows: sources, NAME/snapshot and NAME/folds."""

from typing import Any

import dagster as dg
from pydantic import Field

from repro_pipelines.data import query, snapshots, validation
from repro_pipelines.data.splits import folds
from repro_pipelines.orchestration import metadata
from repro_pipelines.orchestration.assets.stage import Check, Results, stage_asset
from repro_pipelines.orchestration.steps import RECORD, StageContext, consumed
from repro_pipelines.pipeline import DatabaseSource, DeltaSource, FileSource, Pipeline, Source
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import digest_of
from repro_pipelines.store.records.data import Folds, Snapshot, SourceVersion, Upstream
from repro_pipelines.store.sequences import History

DATA_VERSION = "dagster/data_version"


class SnapshotConfig(dg.Config):
    snapshot: str | None = Field(
        None,
        description="Use this earlier snapshot (the start of its fingerprint). The run is an experiment.",
    )


def source_spec(source: Source) -> dg.AssetSpec:
    what, kind = {
        DeltaSource: ("A Delta table", "deltalake"),
        FileSource: ("Files", "file"),
        DatabaseSource: ("A database query", "sql"),
    }[type(source)]
    return dg.AssetSpec(
        source.name,
        group_name="sources",
        description=f"{what} that pipelines read.",
        kinds={kind},
        metadata={"dagster/uri": source.location},
    )


def report_source(instance: dg.DagsterInstance, seen: SourceVersion) -> None:
    """Tell the graph of a version that it has not heard of. An observation would leave children stale for ever."""
    event = instance.get_latest_materialization_event(dg.AssetKey(seen.name))
    last = event.asset_materialization if event else None
    if not last or (last.tags or {}).get(DATA_VERSION) != seen.data_version:
        shown: metadata.Metadata = {
            "version": seen.version,
            "changed_at": dg.MetadataValue.timestamp(seen.changed_at),
        }
        instance.report_runless_asset_event(
            dg.AssetMaterialization(
                seen.name, metadata=shown, tags={DATA_VERSION: seen.data_version}
            )
        )


def _upstreams(instance: dg.DagsterInstance, pipeline: Pipeline) -> dict[str, Upstream]:
    found = {}
    for source in (source for source in pipeline.sources if source.upstream):
        event = instance.get_latest_materialization_event(key_of_source(source))
        tags = (event and event.asset_materialization and event.asset_materialization.tags) or {}
        found[source.name] = Upstream(
            asset=key_of_source(source).to_user_string(),
            run=event.run_id or None if event else None,
            code_version=tags.get("dagster/code_version"),
            data_version=tags.get(DATA_VERSION),
        )
    return found


def key_of_source(source: Source) -> dg.AssetKey:
    return dg.AssetKey.from_user_string(source.upstream or source.name)


def snapshot_asset(pipeline: Pipeline) -> dg.AssetsDefinition:
    def body(step: StageContext, config: SnapshotConfig) -> Results:
        previous = snapshots.newest(step.store, pipeline.name)
        if config.snapshot is None:
            id = snapshots.take(step.store, pipeline, _upstreams(step.context.instance, pipeline))
        else:
            id = snapshots.pinned(
                step.store, snapshots.find(step.store, config.snapshot, pipeline.name), "run"
            )
        taken, tags = Snapshot.load(step.store, id), dict[str, str]()
        for seen in (seen for seen in taken.sources if not seen.upstream):
            tags |= consumed(dg.AssetKey(seen.name), seen.data_version)
            if not taken.pinned_by:
                report_source(step.context.instance, seen)
        yield dg.MaterializeResult(
            metadata={
                RECORD: id,
                **metadata.of_snapshot(step.store, taken),
                **metadata.of_changes(step.store, previous, taken),
            },
            data_version=dg.DataVersion(taken.fingerprint),
            tags=tags,
            check_results=[] if pipeline.schema is None else [_schema_result(taken)],
        )
        validation.require_passed(taken)

    return stage_asset(
        pipeline.name,
        "snapshot",
        body,
        description="The training query's rows, fingerprinted and kept as a version of a Delta table.",
        kinds={"polars", "deltalake"},
        code_version=digest_of(query.describe(pipeline).text, pipeline.key_columns),
        declared_in=pipeline.declared_in,
        config=SnapshotConfig,
        checks=[]
        if pipeline.schema is None
        else [Check("schema", "Every row meets the pandera schema.", True)],
        sources={key_of_source(source) for source in pipeline.sources},
        condition=pipeline.automation_condition,
    )


def _schema_result(snapshot: Snapshot) -> dg.AssetCheckResult:
    if snapshot.validation is None:
        description = "This pinned snapshot was taken before the pipeline had a schema."
        return dg.AssetCheckResult(
            passed=False, severity=dg.AssetCheckSeverity.WARN, description=description
        )
    passed = not snapshot.validation.failure_count
    return dg.AssetCheckResult(passed=passed, metadata=metadata.of_validation(snapshot.validation))


def folds_asset(pipeline: Pipeline, condition: Any) -> dg.AssetsDefinition:
    def body(step: StageContext, _: None) -> Results:
        store = step.store
        id = folds.assign_folds(
            store,
            pipeline,
            step.upstream(lambda: History.of_snapshots(store, pipeline.name).newest()),
        )
        record = Folds.load(store, id)
        snapshot = Snapshot.load(store, record.snapshot)
        yield dg.MaterializeResult(
            metadata={RECORD: id, **metadata.of_folds(store, record, snapshot)},
            data_version=dg.DataVersion(folds_version(store, id)),
            tags=step.consumed(snapshot.fingerprint),
        )

    return stage_asset(
        pipeline.name,
        "folds",
        body,
        description="The fold of every id. An id keeps its fold when rows come, change and go.",
        kinds={"polars", "deltalake"},
        code_version=digest_of(repr(pipeline.split)),
        declared_in=pipeline.declared_in,
        condition=condition,
    )


def folds_version(store: Store, id: str) -> str:
    """Covers the rows too: a corrected value moves no id, and must still make the model stale."""
    record = Folds.load(store, id)
    return digest_of(Snapshot.load(store, record.snapshot).identity, record.fingerprint)
