"""Declaring a pipeline in a defs.yaml."""

from collections.abc import Callable
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any

import dagster as dg
from pydantic import Field, PrivateAttr, TypeAdapter

from repro_pipelines.errors import DeclarationError
from repro_pipelines.orchestration.definitions import build_definitions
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
    Source,
    Split,
    Stochastic,
    TimeSplit,
    Tolerance,
)
from repro_pipelines.project import import_from

_SOURCES: dict[str, type[Source]] = {
    "delta": DeltaSource,
    "file": FileSource,
    "database": DatabaseSource,
}


def _source(type: str = "delta", **fields: Any) -> Source:
    return _SOURCES[type](**_built(fields))


def _split(**fields: Any) -> Split | TimeSplit:
    """Times are ISO 8601: a date starts a fixed window, and a duration such as P30D is a rolling one."""
    if "time" not in fields:
        return Split(**_built(fields))
    read = TypeAdapter[Any](date | datetime | timedelta).validate_python
    return TimeSplit(
        **fields | {name: read(fields[name]) for name in ("val", "test", "gap") if name in fields}
    )


_NESTED: dict[str, Callable[..., Any]] = {
    "replay": lambda **fields: Stochastic(**fields) if "seeds" in fields else Tolerance(**fields),
    "predictions": Predictions,
    "split": _split,
    "start_from": _source,
    "gate": Gate,
    "compute": Compute,
    "schedule": Schedule,
    "csv": Csv,
}


class PipelineComponent(dg.Component, dg.Model, dg.Resolvable):
    """A reproducible training pipeline. The attributes are those of `repro_pipelines.Pipeline`."""

    name: str
    sources: list[dict[str, Any]] = Field(
        description="Each has a type (delta, file or database) and its fields."
    )
    query: str
    key: str | list[str]
    split: dict[str, Any]
    trainer: str | list[str] = Field(description="A module, or a command as a list.")
    target: str | None = None
    rows_schema: str | None = Field(None, description="A pandera schema, as package.module.Name.")
    params: dict[str, Any] | None = None
    seed: int | None = None
    gate: dict[str, Any] | None = None
    code: list[str] | None = None
    inputs: dict[str, str] | None = None
    compute: dict[str, Any] | None = None
    pin: str | None = None
    warm_start: str | None = None
    predictions: dict[str, str] | None = None
    replay: dict[str, Any] | None = Field(
        None, description="A Tolerance's fields, or a Stochastic's."
    )
    refit_trainval: bool | None = None
    refit_full: bool | None = None
    schedule: dict[str, str] | None = None
    retrain_on_change: bool | None = None

    _file: Path = PrivateAttr()

    @classmethod
    def load(cls, attributes: Any, context: dg.ComponentLoadContext) -> "PipelineComponent":
        component = super().load(attributes, context)
        component._file = context.path / "defs.yaml"
        return component

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        # Pipelines share their sensors and their recall job, so the first component builds for all.
        every = context.component_tree.get_all_components(PipelineComponent)
        if self is not every[0]:
            return dg.Definitions()
        pipelines = [component._pipeline(context.project_root) for component in every]
        # Python declarations beside these may define the same sources, so Dagster is left to add any that are missing.
        return build_definitions(pipelines, prefix="repro_components", define_sources=False)

    def _pipeline(self, root: Path) -> Pipeline:
        try:
            fields = _built(self.model_dump(exclude_none=True))
            fields["sources"] = [_source(**source) for source in fields["sources"]]
        except (TypeError, KeyError, ValueError) as error:
            raise DeclarationError(
                f"{self._file} has an unknown or missing attribute: {error}"
            ) from None
        if isinstance(self.trainer, list):
            fields["trainer"] = Command(self.trainer)
        if schema := fields.pop("rows_schema", None):
            module, _, name = schema.rpartition(".")
            fields["schema"] = getattr(import_from(root, module), name)
        return Pipeline(**fields, declared_in=self._file.resolve())


def _built(fields: dict[str, Any]) -> dict[str, Any]:
    return {
        name: _NESTED[name](**value) if name in _NESTED else value for name, value in fields.items()
    }
