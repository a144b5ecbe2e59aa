"""What users declare. Nothing here reads data or touches the store."""

from repro_pipelines.pipeline.checks import is_json
from repro_pipelines.pipeline.declaration import Pipeline, nearest_project
from repro_pipelines.pipeline.policies import Command, Compute, Gate, Schedule
from repro_pipelines.pipeline.sources import Csv, DatabaseSource, DeltaSource, FileSource, PathLike, Source
from repro_pipelines.pipeline.split import FOLD_COLUMN, GAP, Split, TimeSplit

__all__ = [
    "FOLD_COLUMN",
    "GAP",
    "Command",
    "Compute",
    "Csv",
    "DatabaseSource",
    "DeltaSource",
    "FileSource",
    "Gate",
    "PathLike",
    "Pipeline",
    "Schedule",
    "Source",
    "Split",
    "TimeSplit",
    "is_json",
    "nearest_project",
]
