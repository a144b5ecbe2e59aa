"""Making one stage of one pipeline a Dagster asset."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import dagster as dg

from repro_pipelines.orchestration.resources import KEYS, RUNNER, STORE
from repro_pipelines.orchestration.steps import (
    Stage,
    StageContext,
    before,
    key_of,
    reported,
    step_of,
)

TRAINING_POOL = "repro_training"

Results = Iterator[dg.MaterializeResult[None] | dg.AssetCheckResult]
Body = Callable[[StageContext, Any], Results]


@dataclass(frozen=True)
class Check:
    name: str
    description: str
    blocking: bool = False


@cache
def _schema_of(config: type[dg.Config]) -> Any:
    return config.to_config_schema().as_field()


def stage_asset(
    pipeline: str,
    stage: Stage,
    body: Body,
    *,
    description: str,
    kinds: set[str],
    code_version: str,
    declared_in: Path | None,
    config: type[dg.Config] | None = None,
    checks: Sequence[Check] = (),
    sources: Collection[dg.AssetKey] = (),
    condition: Any = None,
) -> dg.AssetsDefinition:
    """What `@dg.asset` would build. The decorator's introspection takes seconds over a few hundred pipelines."""
    key, code_version = key_of(pipeline, stage), code_version[:12]
    parents = sorted(sources) or [key_of(pipeline, before(stage))]
    inputs = {f"parent{number}": parent for number, parent in enumerate(parents)}

    def compute(context: dg.OpExecutionContext, _: object) -> Results:
        with reported(context):
            step = StageContext(context, pipeline, stage)
            with step.leased(pipeline):
                yield from body(step, config and config(**context.op_config))

    op = dg.OpDefinition(
        compute_fn=compute,
        name=step_of(pipeline, stage),
        ins={name: dg.In(dg.Nothing) for name in inputs},
        outs={
            # The gate may leave production as it is.
            "result": dg.Out(
                dg.Nothing, is_required=stage != "production", code_version=code_version
            ),
            **{check.name: dg.Out(dg.Nothing) for check in checks},
        },
        config_schema=_schema_of(config) if config else None,
        required_resource_keys={STORE, KEYS, RUNNER},
        pool=TRAINING_POOL if stage in ("model", "replay") else None,
    )
    spec = dg.AssetSpec(
        key,
        deps=parents,
        description=description,
        group_name=pipeline,
        kinds=kinds,
        code_version=code_version,
        skippable=stage == "production",
        automation_condition=condition,
        metadata={"declared_in": dg.MetadataValue.path(declared_in)} if declared_in else {},
    )
    return dg.AssetsDefinition(
        node_def=op,
        specs=[spec],
        keys_by_input_name=inputs,
        keys_by_output_name={"result": key},
        check_specs_by_output_name={
            check.name: dg.AssetCheckSpec(
                check.name, asset=key, description=check.description, blocking=check.blocking
            )
            for check in checks
        },
    )
