"""This package holds what users declare. Nothing here reads data or touches the store."""

from repro_pipelines.pipeline.checks import is_json, with_plain_numbers
from repro_pipelines.pipeline.command import Command
from repro_pipelines.pipeline.compute import Compute, CpuLevel
from repro_pipelines.pipeline.declaration import DEFAULT_QUERY_MEMORY_GB, Pipeline
from repro_pipelines.pipeline.gate import Gate
from repro_pipelines.pipeline.predictions import Predictions
from repro_pipelines.pipeline.project_root import LOCKFILE_NAMES, nearest_project
from repro_pipelines.pipeline.schedule import Schedule
from repro_pipelines.pipeline.source import Changes, PathLike, Source, Version
from repro_pipelines.pipeline.split import FOLD_COLUMN, GAP, Split, TimeSplit
from repro_pipelines.pipeline.tolerances import Stochastic, Tolerance

__all__ = [
    "DEFAULT_QUERY_MEMORY_GB",
    "FOLD_COLUMN",
    "GAP",
    "LOCKFILE_NAMES",
    "Changes",
    "Command",
    "Compute",
    "CpuLevel",
    "Gate",
    "PathLike",
    "Pipeline",
    "Predictions",
    "Schedule",
    "Source",
    "Split",
    "Stochastic",
    "TimeSplit",
    "Tolerance",
    "Version",
    "is_json",
    "nearest_project",
    "with_plain_numbers",
]
