"""Work that is no asset, as a Dagster job of one step."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import dagster as dg

from repro_pipelines.orchestration.steps import StepContext, reported

Resources = Mapping[str, object]


@dataclass(frozen=True)
class OneStep:
    """The body's docstring describes the job, and what it returns is the step's output and metadata."""

    name: str
    config: type[dg.Config]
    body: Callable[[StepContext, Any], dict[str, Any]]

    def job(self, prefix: str, resources: Resources) -> dg.JobDefinition:
        name, schema = f"{prefix}_{self.name}", self.config.to_config_schema().as_field()

        @dg.op(name=f"{name}_step", config_schema=schema, required_resource_keys=set(resources))
        def op(context: dg.OpExecutionContext) -> dg.Output[dict[str, Any]]:
            with reported(context):
                found = self.body(StepContext(context), self.config(**context.op_config))
                return dg.Output(found, metadata=found)

        @dg.job(
            name=name,
            description=self.body.__doc__,
            resource_defs=resources,
            executor_def=dg.in_process_executor,
        )
        def job() -> None:
            op.alias(self.name)()

        return job
