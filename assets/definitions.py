"""What Dagster loads: every Pipeline in assets/*/pipeline.py."""

from pathlib import Path

import dagster as dg

import resources
from repro_pipelines import build_definitions, load_pipelines


@dg.definitions
def defs() -> dg.Definitions:
    pipelines = load_pipelines(Path(__file__).parent)
    return dg.Definitions.merge(
        build_definitions(pipelines, store=resources.store, keys=resources.keys, runner=resources.runner),
        # Trainers get processes of their own anyway, so a process for each step would only add start-up time.
        dg.Definitions(executor=dg.in_process_executor),
    )
