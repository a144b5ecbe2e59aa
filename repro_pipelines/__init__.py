"""Provably reproducible training runs, native to Dagster."""

from importlib import import_module
from typing import TYPE_CHECKING

from repro_pipelines.errors import ReproError
from repro_pipelines.pipeline import (
    Command,
    Compute,
    Csv,
    DatabaseSource,
    DeltaSource,
    FileSource,
    Gate,
    Pipeline,
    Predictions,
    Schedule,
    Split,
    Stochastic,
    TimeSplit,
    Tolerance,
)

if TYPE_CHECKING:
    from repro_pipelines.api import LoadedModel, Project, load_model
    from repro_pipelines.data.fingerprint import fingerprint
    from repro_pipelines.orchestration.component import PipelineComponent
    from repro_pipelines.orchestration.definitions import build_definitions
    from repro_pipelines.orchestration.resources import KeysResource, RunnerResource, StoreResource
    from repro_pipelines.project import load_pipelines

__all__ = [
    "Command",
    "Compute",
    "Csv",
    "DatabaseSource",
    "DeltaSource",
    "FileSource",
    "Gate",
    "KeysResource",
    "LoadedModel",
    "Pipeline",
    "PipelineComponent",
    "Predictions",
    "Project",
    "ReproError",
    "RunnerResource",
    "Schedule",
    "Split",
    "Stochastic",
    "StoreResource",
    "TimeSplit",
    "Tolerance",
    "build_definitions",
    "fingerprint",
    "load_model",
    "load_pipelines",
]

# Dagster and Polars take a second to import, which commands that only read the store do not pay.
_LAZY = {
    **dict.fromkeys(("LoadedModel", "Project", "load_model"), "api"),
    "fingerprint": "data.fingerprint",
    "build_definitions": "orchestration.definitions",
    "PipelineComponent": "orchestration.component",
    "KeysResource": "orchestration.resources",
    "RunnerResource": "orchestration.resources",
    "StoreResource": "orchestration.resources",
    "load_pipelines": "project",
}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
