"""NAME/snapshot: the training query's rows."""

from datetime import time

import dagster as dg
from pydantic import Field

from repro_pipelines.data import query, snapshots, validation
from repro_pipelines.errors import DataError
from repro_pipelines.orchestration import metadata
from repro_pipelines.orchestration.assets.sources import report_version, source_key, upstreams_of
from repro_pipelines.orchestration.assets.stage import Check, Results, stage_asset
from repro_pipelines.orchestration.context import StageContext
from repro_pipelines.orchestration.stages import RECORD, RUN_NUMBER, input_version_tag
from repro_pipelines.pipeline import Pipeline
from repro_pipelines.recall.scopes import parse_moment
from repro_pipelines.registry.screening import Screening
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import digest_of
from repro_pipelines.store.records.data import Snapshot

_SCHEMA_CHECK = Check("schema", "Every row meets the pandera schema.", blocking=True)


class SnapshotConfig(dg.Config):
    """Lets a run use an earlier snapshot, or the sources as they were."""

    snapshot: str | None = Field(
        default=None,
        description=(
            "Use this earlier snapshot (the start of its fingerprint). The run is an experiment."
        ),
    )
    as_of: str | None = Field(
        default=None,
        description=(
            "Read the sources as they were at this ISO time, in UTC unless it has a zone. "
            "The run is an experiment."
        ),
    )


def snapshot_asset(pipeline: Pipeline) -> dg.AssetsDefinition:
    """Return a pipeline's snapshot asset."""
    has_schema = pipeline.schema is not None

    def body(step: StageContext, config: SnapshotConfig) -> Results:
        store = step.store
        run_number = step.run_number()
        previous = snapshots.newest(store, pipeline.name)
        id = _take(step, pipeline, config)
        snapshot = Snapshot.load(store, id)
        yield dg.MaterializeResult(
            metadata={
                RECORD: id,
                RUN_NUMBER: run_number,
                **metadata.of_snapshot(store, snapshot),
                **metadata.of_changes(store, previous, snapshot),
            },
            data_version=dg.DataVersion(snapshot.fingerprint),
            tags=_report_sources(step.context.instance, snapshot),
            check_results=[_schema_result(store, snapshot)] if has_schema else [],
        )
        validation.require_passed(store, snapshot)

    return stage_asset(
        pipeline.name,
        "snapshot",
        body,
        description=(
            "The training query's rows, fingerprinted and kept as a version of a Delta table."
        ),
        kinds={"duckdb" if isinstance(pipeline.query, str) else "polars", "deltalake"},
        code_version=digest_of(query.describe(pipeline).text, pipeline.key_columns),
        declared_in=pipeline.declared_in,
        config=SnapshotConfig,
        checks=[_SCHEMA_CHECK] if has_schema else [],
        deps={source_key(source) for source in pipeline.sources},
        condition=pipeline.automation_condition,
    )


def _take(step: StageContext, pipeline: Pipeline, config: SnapshotConfig) -> str:
    """Return the id of the snapshot that a run's config asks for."""
    store = step.store
    as_of = parse_moment(config.as_of, time.min)
    if as_of and config.snapshot is not None:
        raise DataError("Give either an earlier snapshot or a time to read the sources as of.")
    if as_of:
        return snapshots.take_as_of(store, pipeline, as_of, Screening(step.ledger, as_of))
    if config.snapshot is not None:
        earlier = snapshots.find(store, config.snapshot, pipeline.name)
        return snapshots.pin(store, earlier, "run")
    upstreams = upstreams_of(step.context.instance, pipeline)
    return snapshots.take(store, pipeline, upstreams, Screening(step.ledger))


def _report_sources(instance: dg.DagsterInstance, snapshot: Snapshot) -> dict[str, str]:
    """Tell the graph of the versions that were just read, and return the tags that name them."""
    tags: dict[str, str] = {}
    for source in snapshot.sources:
        if source.upstream:
            continue
        tags |= input_version_tag(dg.AssetKey(source.name), source.data_version)
        if not snapshot.pinned_by:
            report_version(instance, source)
    return tags


def _schema_result(store: Store, snapshot: Snapshot) -> dg.AssetCheckResult:
    if snapshot.validation is None:
        return dg.AssetCheckResult(
            passed=False,
            severity=dg.AssetCheckSeverity.WARN,
            description="This pinned snapshot was taken before the pipeline had a schema.",
        )
    return dg.AssetCheckResult(
        passed=snapshot.validation.failure_count == 0,
        metadata=metadata.of_validation(store, snapshot.validation),
    )
