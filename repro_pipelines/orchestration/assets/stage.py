"""Making one stage of one pipeline a Dagster asset."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import dagster as dg

from repro_pipelines.orchestration.context import StageContext
from repro_pipelines.orchestration.reporting import reported
from repro_pipelines.orchestration.resources import KEYS, RUNNER, STORE
from repro_pipelines.orchestration.stages import Stage, asset_key, previous_stage, step_name
from repro_pipelines.reprs import short

TRAINING_POOL = "repro_training"

Results = Iterator[dg.MaterializeResult[None] | dg.AssetCheckResult]
Condition = dg.AutomationCondition[Any] | None


@dataclass(frozen=True)
class Check:
    """An asset check that a stage evaluates as it runs."""

    name: str
    description: str
    blocking: bool = False


@cache
def _config_schema(config: type[dg.Config]) -> Any:
    """Convert a config class once, for all the pipelines that share it."""
    return config.to_config_schema().as_field()


def stage_asset(
    pipeline: str,
    stage: Stage,
    body: Callable[[StageContext, Any], Results],
    *,
    description: str,
    kinds: set[str],
    code_version: str,
    declared_in: Path | None,
    config: type[dg.Config] | None = None,
    checks: Sequence[Check] = (),
    deps: Collection[dg.AssetKey] = (),
    condition: Condition = None,
) -> dg.AssetsDefinition:
    """Build what `@dg.asset` would, whose introspection takes seconds for hundreds of pipelines.

    `body` gets the stage's context and an instance of `config`. By default, the asset depends on
    the previous stage.
    """
    key = asset_key(pipeline, stage)
    parents = sorted(deps) or [asset_key(pipeline, previous_stage(stage))]
    inputs = {f"parent{number}": parent for number, parent in enumerate(parents)}
    is_skippable = stage == "production"  # The gate may leave production as it is.

    def compute(context: dg.OpExecutionContext, _inputs: object) -> Results:
        with reported(context):
            step = StageContext(context, pipeline, stage)
            with step.leased(pipeline):
                yield from body(step, config(**context.op_config) if config else None)

    result = dg.Out(dg.Nothing, is_required=not is_skippable, code_version=short(code_version))
    op = dg.OpDefinition(
        compute_fn=compute,
        name=step_name(pipeline, stage),
        ins={name: dg.In(dg.Nothing) for name in inputs},
        outs={"result": result, **{check.name: dg.Out(dg.Nothing) for check in checks}},
        config_schema=_config_schema(config) if config else None,
        required_resource_keys={STORE, KEYS, RUNNER},
        pool=TRAINING_POOL if stage in ("model", "replay") else None,
    )
    spec = dg.AssetSpec(
        key,
        deps=parents,
        description=description,
        group_name=pipeline,
        kinds=kinds,
        code_version=short(code_version),
        skippable=is_skippable,
        automation_condition=condition,
        metadata={"declared_in": dg.MetadataValue.path(declared_in)} if declared_in else {},
    )
    check_specs = {
        check.name: dg.AssetCheckSpec(
            check.name, asset=key, description=check.description, blocking=check.blocking
        )
        for check in checks
    }
    return dg.AssetsDefinition(
        node_def=op,
        specs=[spec],
        keys_by_input_name=inputs,
        keys_by_output_name={"result": key},
        check_specs_by_output_name=check_specs,
    )
