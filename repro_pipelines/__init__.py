"""Provably reproducible training runs, native to Dagster."""

from importlib import import_module

# Importing `typing` would be most of the time in which Ctrl-C can still show a traceback.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from repro_pipelines.api import Project, load_model
    from repro_pipelines.data.fingerprint import fingerprint
    from repro_pipelines.data.sources.database import DatabaseSource
    from repro_pipelines.data.sources.delta import DeltaSource
    from repro_pipelines.data.sources.files import FileSource
    from repro_pipelines.data.sources.folder import FolderSource
    from repro_pipelines.data.sources.formats import Csv
    from repro_pipelines.data.sources.iceberg import IcebergSource
    from repro_pipelines.errors import ReproError
    from repro_pipelines.inference.loading import LoadedModel
    from repro_pipelines.orchestration.component import PipelineComponent
    from repro_pipelines.orchestration.definitions import build_definitions
    from repro_pipelines.orchestration.resources import KeysResource, RunnerResource, StoreResource
    from repro_pipelines.pipeline import (
        Changes,
        Command,
        Compute,
        Gate,
        Pipeline,
        Predictions,
        Schedule,
        Source,
        Split,
        Stochastic,
        TimeSplit,
        Tolerance,
        Version,
    )
    from repro_pipelines.project import load_pipelines

__all__ = [
    "Changes",
    "Command",
    "Compute",
    "Csv",
    "DatabaseSource",
    "DeltaSource",
    "FileSource",
    "FolderSource",
    "Gate",
    "IcebergSource",
    "KeysResource",
    "LoadedModel",
    "Pipeline",
    "PipelineComponent",
    "Predictions",
    "Project",
    "ReproError",
    "RunnerResource",
    "Schedule",
    "Source",
    "Split",
    "Stochastic",
    "StoreResource",
    "TimeSplit",
    "Tolerance",
    "Version",
    "build_definitions",
    "fingerprint",
    "load_model",
    "load_pipelines",
]

# Each name is imported when it is first used, as Dagster and Polars take a second. Those that are
# not listed here are declarations.
_MODULES = {
    "Csv": "data.sources.formats",
    "DatabaseSource": "data.sources.database",
    "DeltaSource": "data.sources.delta",
    "FileSource": "data.sources.files",
    "FolderSource": "data.sources.folder",
    "IcebergSource": "data.sources.iceberg",
    "KeysResource": "orchestration.resources",
    "LoadedModel": "inference.loading",
    "PipelineComponent": "orchestration.component",
    "Project": "api",
    "ReproError": "errors",
    "RunnerResource": "orchestration.resources",
    "StoreResource": "orchestration.resources",
    "build_definitions": "orchestration.definitions",
    "fingerprint": "data.fingerprint",
    "load_model": "api",
    "load_pipelines": "project",
}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = import_module(f"{__name__}.{_MODULES.get(name, 'pipeline')}")
    return getattr(module, name)
