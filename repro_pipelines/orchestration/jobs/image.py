"""The job that builds a pipeline's training image."""

from collections.abc import Sequence

import dagster as dg
from pydantic import Field

from repro_pipelines.errors import NotFoundError
from repro_pipelines.execution.code import checkout
from repro_pipelines.execution.environments import lockfile
from repro_pipelines.orchestration.context import StepContext
from repro_pipelines.orchestration.jobs.one_step import OneStepJob
from repro_pipelines.pipeline import Pipeline
from repro_pipelines.store.records.model import Image


class ImageConfig(dg.Config):
    """Says which pipeline's image to build, where to push it, and how to sign it."""

    pipeline: str
    repository: str
    key: str = Field(
        description="A cosign key file or KMS URI. A file's password comes from COSIGN_PASSWORD."
    )
    base: str | None = None


def image_job(pipelines: Sequence[Pipeline]) -> OneStepJob[ImageConfig, Image]:
    """Return the job that builds the image of any of these pipelines."""
    by_name = {pipeline.name: pipeline for pipeline in pipelines}

    def build(step: StepContext, config: ImageConfig) -> Image:
        # Docker's client is slow to import, and only this job needs it.
        from repro_pipelines.execution.environments import image_build

        if config.pipeline not in by_name:
            raise NotFoundError(f"There is no pipeline {config.pipeline!r}.")
        pipeline = by_name[config.pipeline]
        with step.leased(pipeline.name):
            code = checkout.export(step.store, pipeline).code
            environment = lockfile.locked_environment(step.store, pipeline.root)
            return image_build.build(
                step.ledger,
                pipeline.name,
                code,
                environment,
                repository=config.repository,
                base=config.base or f"python:{environment.python}-slim",
                key=config.key,
            )

    return OneStepJob(
        "image",
        "Builds, pushes, signs and verifies the image for a pipeline's committed code and lock.",
        ImageConfig,
        build,
    )
