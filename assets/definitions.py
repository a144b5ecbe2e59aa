"""What Dagster loads: every Pipeline in assets/*/pipeline.py, and whatever is under assets/defs."""

from pathlib import Path

import dagster as dg

import resources
from repro_pipelines import build_definitions, load_pipelines


@dg.definitions
def defs() -> dg.Definitions:
    here = Path(__file__).parent
    pipelines = load_pipelines(here)
    return dg.Definitions.merge(
        dg.load_from_defs_folder(path_within_project=here)
        if (here / "defs").is_dir()
        else dg.Definitions(),
        build_definitions(
            pipelines, store=resources.store, keys=resources.keys, runner=resources.runner
        ),
        # Trainers get processes of their own anyway, so a process for each step would only add
        # start-up time.
        dg.Definitions(executor=dg.in_process_executor),
    )
