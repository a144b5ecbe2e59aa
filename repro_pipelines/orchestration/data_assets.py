"""The assets that hold rows: sources, NAME/snapshot and NAME/folds."""

from collections.abc import Iterator
from dataclasses import asdict

import dagster as dg
from pydantic import Field

from repro_pipelines.data import folds, query, snapshots, validation
from repro_pipelines.orchestration import metadata
from repro_pipelines.orchestration.resources import STORE, open_store
from repro_pipelines.orchestration.steps import RECORD, Step, consumed, key_of, reported
from repro_pipelines.pipeline import DeltaSource, Pipeline, Source
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import digest_of
from repro_pipelines.store.records.data import Folds, Snapshot, SourceVersion

DATA_VERSION = "dagster/data_version"


class SnapshotConfig(dg.Config):
    snapshot: str | None = Field(
        None,
        description="Use this earlier snapshot (the start of its fingerprint). The run is an experiment.",
    )


def source_spec(source: Source) -> dg.AssetSpec:
    delta = isinstance(source, DeltaSource)
    return dg.AssetSpec(
        source.name,
        group_name="sources",
        description="A Delta table that pipelines read." if delta else "Files that pipelines read.",
        kinds={"deltalake" if delta else "file"},
        metadata={"dagster/uri": str(source.path)},
    )


def report_source(instance: dg.DagsterInstance, seen: SourceVersion) -> None:
    """Tell the graph of a version that it has not heard of. An observation would leave children stale for ever."""
    event = instance.get_latest_materialization_event(dg.AssetKey(seen.name))
    last = event.asset_materialization if event else None
    if not last or (last.tags or {}).get(DATA_VERSION) != seen.data_version:
        instance.report_runless_asset_event(
            dg.AssetMaterialization(
                seen.name, metadata={"version": seen.version}, tags={DATA_VERSION: seen.data_version}
            )
        )


def snapshot_asset(pipeline: Pipeline) -> dg.AssetsDefinition:
    key = key_of(pipeline.name, "snapshot")
    check = dg.AssetCheckSpec("schema", asset=key, blocking=True, description="Every row meets the pandera schema.")

    @dg.asset(
        key=key,
        deps=[source.name for source in pipeline.sources],
        group_name=pipeline.name,
        description="The training query's rows, fingerprinted and kept as a version of a Delta table.",
        kinds={"polars", "deltalake"},
        code_version=digest_of(query.describe(pipeline).text, pipeline.key_columns)[:12],
        check_specs=[] if pipeline.schema is None else [check],
        required_resource_keys={STORE},
    )
    def snapshot(context: dg.AssetExecutionContext, config: SnapshotConfig) -> Iterator[dg.MaterializeResult[None]]:
        with reported(context):
            store = open_store(context)
            if config.snapshot is None:
                id = snapshots.take(store, pipeline)
            else:
                id = snapshots.pin(store, pipeline.name, config.snapshot)
            taken = Snapshot.load(store, id)
            for seen in () if taken.pinned else taken.sources:
                report_source(context.instance, seen)
            yield dg.MaterializeResult(
                metadata={RECORD: id, **metadata.of_snapshot(store, taken)},
                data_version=dg.DataVersion(taken.fingerprint),
                tags={k: v for s in taken.sources for k, v in consumed(dg.AssetKey(s.name), s.data_version).items()},
                check_results=[] if pipeline.schema is None else [_schema_result(taken)],
            )
            validation.require_passed(taken)

    return snapshot


def _schema_result(snapshot: Snapshot) -> dg.AssetCheckResult:
    if snapshot.validation is None:
        description = "This pinned snapshot was taken before the pipeline had a schema."
        return dg.AssetCheckResult(passed=False, severity=dg.AssetCheckSeverity.WARN, description=description)
    passed = not snapshot.validation.failure_count
    return dg.AssetCheckResult(passed=passed, metadata=metadata.of_validation(snapshot.validation))


def folds_asset(pipeline: Pipeline) -> dg.AssetsDefinition:
    @dg.asset(
        key=key_of(pipeline.name, "folds"),
        deps=[key_of(pipeline.name, "snapshot")],
        group_name=pipeline.name,
        description="The fold of every id. An id keeps its fold when rows come, change and go.",
        kinds={"polars", "deltalake"},
        code_version=digest_of(asdict(pipeline.split))[:12],
        required_resource_keys={STORE},
    )
    def assigned(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
        with reported(context):
            store = open_store(context)
            step = Step(context, pipeline.name, "folds")
            id = folds.assign(store, pipeline, step.upstream(lambda: snapshots.history(store, pipeline.name).newest()))
            record = Folds.load(store, id)
            snapshot = Snapshot.load(store, record.snapshot)
            return dg.MaterializeResult(
                metadata={RECORD: id, **metadata.of_folds(store, record, snapshot)},
                data_version=dg.DataVersion(folds_version(store, id)),
                tags=consumed(key_of(pipeline.name, "snapshot"), snapshot.fingerprint),
            )

    return assigned


def folds_version(store: Store, id: str) -> str:
    """Covers the rows too: a corrected value moves no id, and must still make the model stale."""
    record = Folds.load(store, id)
    return digest_of(Snapshot.load(store, record.snapshot).identity, record.fingerprint)
