"""The job that trains what `repro compare --attribute` needs."""

from collections.abc import Sequence
from dataclasses import dataclass

import dagster as dg

from repro_pipelines.orchestration.context import StepContext
from repro_pipelines.orchestration.jobs.one_step import OneStepJob
from repro_pipelines.pipeline import Source
from repro_pipelines.promotion.attribution import cross
from repro_pipelines.registry import models
from repro_pipelines.store.records.base import now
from repro_pipelines.store.records.model import Run


class CrossConfig(dg.Config):
    """Names the two models whose recipes and data are crossed."""

    a: str
    b: str


@dataclass(frozen=True)
class CrossedModels:
    """The ids of the models of A's recipe on B's data, and of B's recipe on A's."""

    a_on_b: str
    b_on_a: str


def cross_job(declared: Sequence[Source]) -> OneStepJob[CrossConfig, CrossedModels]:
    """Return the job for a project with these sources."""

    def cross_both_ways(step: StepContext, config: CrossConfig) -> CrossedModels:
        run = Run(id=step.run_id, began=now())
        a = models.open_model(step.ledger, config.a)
        b = models.open_model(step.ledger, config.b)
        with step.leased(a.pipeline), step.leased(b.pipeline):
            a_on_b = cross(step.ledger, step.runner, a, b, run, declared)
            b_on_a = cross(step.ledger, step.runner, b, a, run, declared)
        return CrossedModels(a_on_b.id, b_on_a.id)

    return OneStepJob(
        "cross",
        "Trains each of two models' recipes on the other's data, as experiments.",
        CrossConfig,
        cross_both_ways,
    )
