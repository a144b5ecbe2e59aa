"""What users declare. Nothing here reads data or touches the store."""

from repro_pipelines.pipeline.checks import is_json
from repro_pipelines.pipeline.declaration import LOCKS, Pipeline, nearest_project
from repro_pipelines.pipeline.policies import (
    Command,
    Compute,
    Gate,
    Schedule,
    Stochastic,
    Tolerance,
)
from repro_pipelines.pipeline.sources import (
    Csv,
    DatabaseSource,
    DeltaSource,
    FileSource,
    PathLike,
    Predictions,
    Source,
)
from repro_pipelines.pipeline.split import FOLD_COLUMN, GAP, Split, TimeSplit

__all__ = [
    "FOLD_COLUMN",
    "GAP",
    "LOCKS",
    "Command",
    "Compute",
    "Csv",
    "DatabaseSource",
    "DeltaSource",
    "FileSource",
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
    "is_json",
    "nearest_project",
]
