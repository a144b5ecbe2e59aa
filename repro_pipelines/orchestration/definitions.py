"""From declared pipelines to Dagster definitions."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import dagster as dg

from repro_pipelines.errors import DeclarationError, listed
from repro_pipelines.orchestration.data_assets import folds_asset, snapshot_asset, source_spec
from repro_pipelines.orchestration.model_assets import model_asset, production_asset, replay_asset
from repro_pipelines.orchestration.resources import (
    KEYS,
    RUNNER,
    STORE,
    KeysResource,
    RunnerResource,
    StoreResource,
)
from repro_pipelines.orchestration.sensors import promotion_sensor
from repro_pipelines.orchestration.steps import STAGES, key_of
from repro_pipelines.pipeline import Pipeline, Source


def build_definitions(
    pipelines: Iterable[Pipeline],
    *,
    store: StoreResource | None = None,
    keys: KeysResource | None = None,
    runner: RunnerResource | None = None,
    executor: dg.ExecutorDefinition = dg.in_process_executor,
) -> dg.Definitions:
    """Each pipeline's assets, job and sensor, to merge into a project's own definitions.

    A resource that is not given is set by the environment. `executor` applies to the pipelines' jobs only.
    """
    pipelines = list(pipelines)
    if repeated := [name for name, count in Counter(p.name for p in pipelines).items() if count > 1]:
        raise DeclarationError(f"More than one pipeline is named {listed(repeated)}. Rename all but one.")
    assets: list[dg.AssetsDefinition | dg.AssetSpec] = [*map(source_spec, _sources(pipelines))]
    for pipeline in pipelines:
        assets += [
            snapshot_asset(pipeline),
            folds_asset(pipeline),
            model_asset(pipeline),
            replay_asset(pipeline.name, pipeline.compute),
            production_asset(pipeline),
        ]
    jobs = [
        dg.define_asset_job(
            pipeline.name,
            selection=[key_of(pipeline.name, stage) for stage in STAGES[:-1]],
            description="Snapshot, assign folds, train and replay. The promotion sensor takes it from there.",
            executor_def=executor,
        )
        for pipeline in pipelines
    ]
    return dg.Definitions(
        assets=assets,
        jobs=jobs,
        sensors=[promotion_sensor(pipeline.name) for pipeline in pipelines],
        resources=resources_of(pipelines[0].root if pipelines else Path.cwd(), store, keys, runner),
    )


def resources_of(
    root: Path,
    store: StoreResource | None = None,
    keys: KeysResource | None = None,
    runner: RunnerResource | None = None,
) -> dict[str, object]:
    return {
        STORE: store or StoreResource.from_environment(root),
        KEYS: keys or KeysResource.from_environment(root),
        RUNNER: runner or RunnerResource.from_environment(root),
    }


def _sources(pipelines: list[Pipeline]) -> list[Source]:
    """Pipelines share a source by giving it the same name."""
    found: dict[str, Source] = {}
    for pipeline in pipelines:
        for source in pipeline.sources:
            first = found.setdefault(source.name, source)
            if pipeline.root / first.path != pipeline.root / source.path:
                raise DeclarationError(
                    f"Source {source.name} is declared both at {first.path} and, in {pipeline.name}, at "
                    f"{source.path}. Give different tables different names."
                )
    return list(found.values())
