"""Work that is no asset, as a Dagster job of one step."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import dagster as dg

from repro_pipelines.orchestration.context import StepContext
from repro_pipelines.orchestration.metadata import Metadata
from repro_pipelines.orchestration.reporting import reported
from repro_pipelines.orchestration.resources import Resources

Config = TypeVar("Config", bound=dg.Config)
Result = TypeVar("Result")


@dataclass(frozen=True)
class OneStepJob(Generic[Config, Result]):
    """A function from a config to a result, which runs as a job so that the UI shows it."""

    name: str
    description: str
    config: type[Config]
    body: Callable[[StepContext, Config], Result]
    describe: Callable[[Result], Metadata] = vars
    """What the UI shows of the result. By default, that is its fields."""

    def definition(self, prefix: str, resources: Resources) -> dg.JobDefinition:
        """Return the job, named PREFIX_NAME. Its one step is named NAME."""
        job_name = f"{prefix}_{self.name}"

        @dg.op(
            name=f"{job_name}_step",
            config_schema=self.config.to_config_schema().as_field(),
            required_resource_keys=set(resources),
        )
        def op(context: dg.OpExecutionContext) -> dg.Output[Any]:
            with reported(context):
                result = self.body(StepContext(context), self.config(**context.op_config))
                return dg.Output(result, metadata=self.describe(result))

        @dg.job(
            name=job_name,
            description=self.description,
            # The result is for a caller in this process, and is not kept.
            resource_defs={**resources, "io_manager": dg.mem_io_manager},
            executor_def=dg.in_process_executor,
        )
        def job() -> None:
            op.alias(self.name)()

        return job
