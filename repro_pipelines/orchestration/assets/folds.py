"""NAME/folds: the fold of every id."""

import dagster as dg

from repro_pipelines.data.splits import folds
from repro_pipelines.orchestration import metadata
from repro_pipelines.orchestration.assets.stage import Condition, Results, stage_asset
from repro_pipelines.orchestration.context import StageContext
from repro_pipelines.orchestration.stages import RECORD, RUN_NUMBER
from repro_pipelines.pipeline import Pipeline
from repro_pipelines.registry.screening import Screening
from repro_pipelines.store.records.base import digest_of
from repro_pipelines.store.records.data import Folds, Snapshot
from repro_pipelines.store.sequences import History


def folds_asset(pipeline: Pipeline, condition: Condition) -> dg.AssetsDefinition:
    """Return a pipeline's folds asset."""

    def body(step: StageContext, _config: None) -> Results:
        store = step.store
        run_number = step.run_number()
        snapshot_id = step.upstream(lambda: History.of_snapshots(store, pipeline.name).newest())
        id = folds.assign_folds(store, pipeline, snapshot_id, Screening(step.ledger))
        record = Folds.load(store, id)
        snapshot = Snapshot.load(store, record.snapshot)
        yield dg.MaterializeResult(
            metadata={
                RECORD: id,
                RUN_NUMBER: run_number,
                **metadata.of_folds(store, record, snapshot),
            },
            data_version=dg.DataVersion(folds_data_version(snapshot.identity, record.fingerprint)),
            tags=step.input_version_tag(snapshot.fingerprint),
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


def folds_data_version(snapshot_identity: str, folds_fingerprint: str) -> str:
    """Return the asset's data version.

    It covers the rows too: a corrected value moves no id, and must still make the model stale.
    """
    return digest_of(snapshot_identity, folds_fingerprint)
