"""The job that builds a pipeline's training image."""

from collections.abc import Sequence
from typing import Any

import dagster as dg
from pydantic import Field

from repro_pipelines.errors import NotFoundError
from repro_pipelines.execution.code import checkout
from repro_pipelines.execution.environments import lockfile
from repro_pipelines.orchestration.jobs.one_step import OneStep
from repro_pipelines.orchestration.steps import StepContext
from repro_pipelines.pipeline import Pipeline


class ImageConfig(dg.Config):
    pipeline: str
    repository: str
    key: str = Field(
        description="A cosign key file or KMS URI. A file's password comes from COSIGN_PASSWORD."
    )
    base: str | None = None


def image_step(pipelines: Sequence[Pipeline]) -> OneStep:
    def build(work: StepContext, config: ImageConfig) -> dict[str, Any]:
        """Builds, pushes, signs and verifies the image for a pipeline's committed code and lock."""
        from repro_pipelines.execution.environments import (
            image_build,  # It imports Docker's client.
        )

        if (
            pipeline := next((found for found in pipelines if found.name == config.pipeline), None)
        ) is None:
            raise NotFoundError(f"There is no pipeline {config.pipeline!r}.")
        store = work.store
        with work.leased(pipeline.name):
            code, environment = (
                checkout.export(store, pipeline).code,
                lockfile.locked(store, pipeline.root),
            )
            where = {
                "repository": config.repository,
                "base": config.base or f"python:{environment.python}-slim",
            }
            return image_build.build(
                work.ledger, pipeline.name, code, environment, key=config.key, **where
            ).as_json()

    return OneStep("image", ImageConfig, build)
