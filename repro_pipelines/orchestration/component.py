"""A Dagster Component declares a pipeline in a defs.yaml."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import dagster as dg
from pydantic import BaseModel, ConfigDict

from repro_pipelines.orchestration.definitions import build_definitions
from repro_pipelines.orchestration.yaml_attributes import pipeline_json_schema, read_pipeline
from repro_pipelines.orchestration.yaml_duplicates import require_unique_keys
from repro_pipelines.pipeline import Pipeline

# Dagster reads the first of these that a component's folder has.
_FILE_NAMES = ("defs.yaml", "defs.yml", "component.yaml")


class PipelineAttributes(dg.Model):
    """These are the attributes of a pipeline, as its defs.yaml has them."""

    # They can be checked only once their templates are rendered, so this model takes them as they
    # are, and gives `dg` their schema.
    model_config = ConfigDict(extra="allow", json_schema_extra=pipeline_json_schema())


class PipelineComponent(dg.Component, dg.Resolvable):
    """A PipelineComponent declares a reproducible training pipeline in a defs.yaml.

    Its attributes are the fields of `repro_pipelines.Pipeline`, and a nested declaration is a
    mapping of its own fields. These few are written differently:

    - A source has a `type`: delta, which is the default, iceberg, file, folder, database, or the
      dotted name of your own class.
    - A `trainer` that is a command is a list.
    - `schema` is `rows_schema`, a dotted name.
    - Dates and durations are in ISO 8601, such as 2026-01-31 and P30D.
    - A `warm_start` from outside the store is `{path: ...}`.
    - An `automation_condition` is a template, such as "{{ dg.AutomationCondition.eager() }}".

    Example:
        ```yaml
        type: repro_pipelines.PipelineComponent
        attributes:
          name: churn
          sources: [{type: delta, name: customers, path: warehouse/customers}]
          query: SELECT * FROM customers
          key: id
          target: churned
          split: {train: 0.8, test: 0.2}
          trainer: assets.churn.trainer
        ```
    """

    pipeline: Pipeline
    """This is the pipeline that the attributes declare, once the component is loaded."""

    def __init__(self, attributes: Mapping[str, Any] | None = None) -> None:
        self._attributes = attributes or {}

    @classmethod
    def model(cls) -> type[BaseModel]:
        """Return the model that Dagster parses the attributes with."""
        return PipelineAttributes

    @classmethod
    def resolve_from_model(cls, context: dg.ResolutionContext, model: BaseModel) -> Self:
        """Return a component that holds the attributes, with their templates rendered."""
        return cls(context.resolve_value(model.model_extra or {}))

    @classmethod
    def load(cls, attributes: BaseModel | None, context: dg.ComponentLoadContext) -> Self:
        """Return the component of one defs.yaml, or raise an error that names a wrong attribute."""
        files = [context.path / name for name in _FILE_NAMES]
        file = next(filter(Path.exists, files), files[0])
        if file.exists():
            require_unique_keys(file)
        component = super().load(attributes, context)
        component.pipeline = read_pipeline(component._attributes, file, context.project_root)
        return component

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        """Return the definitions of all the project's pipeline components, if this is the first.

        Pipelines share their sensors and their recall job, so one component builds for all.
        """
        components = context.component_tree.get_all_components(PipelineComponent)
        if self is not components[0]:
            return dg.Definitions()
        pipelines = [component.pipeline for component in components]
        # Python declarations beside these may define the same sources, so Dagster is left to add
        # any that are missing.
        return build_definitions(pipelines, prefix="repro_components", define_sources=False)
