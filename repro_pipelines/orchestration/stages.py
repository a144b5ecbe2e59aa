"""The stages of a pipeline, and the names and tags by which Dagster knows them."""

from collections.abc import Mapping
from typing import Any, Literal

import dagster as dg

Stage = Literal["snapshot", "folds", "model", "replay", "production", "predictions"]

STAGES: tuple[Stage, ...] = ("snapshot", "folds", "model", "replay", "production")
"""The stages that every pipeline has, in order."""

RECORD = "record"
"""The metadata entry by which a materialization names the record that it made."""

RUN_NUMBER = "run_number"
"""The metadata entry by which a stage hands its run's place in the store's order to the next."""

FOLLOWS_TAG = "repro/follows"
"""The tag that has the id of the run whose result this run takes further."""

RETRY_IF_CUT_OFF = {"dagster/max_retries": "2", "dagster/retry_on_asset_or_op_failure": "false"}
"""Tags for runs that nobody watches. They need `run_retries` enabled in dagster.yaml."""


def previous_stage(stage: Stage) -> Stage:
    """Return the stage whose result this one works from."""
    return STAGES[STAGES.index(stage) - 1]


def asset_key(pipeline: str, stage: Stage) -> dg.AssetKey:
    """Return the key of a stage's asset."""
    return dg.AssetKey([pipeline, stage])


def step_name(pipeline: str, stage: Stage) -> str:
    """Return the name of a stage's step, as run config has it."""
    return asset_key(pipeline, stage).to_python_identifier()


def metadata_values(metadata: Mapping[str, dg.MetadataValue[Any]]) -> dict[str, Any]:
    """Return Dagster's metadata as plain values."""
    return {name: entry.value for name, entry in metadata.items()}


def input_version_tag(key: dg.AssetKey, data_version: str) -> dict[str, str]:
    """Return the tag that records the input that was really used. Dagster's own has the latest."""
    return {f"dagster/input_data_version/{key.to_user_string()}": data_version}
