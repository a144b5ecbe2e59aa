"""Replaying at a later date, so that a model which depends on the date fails now."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

import polars as pl

from repro_pipelines.execution.runners.jobs import Job
from repro_pipelines.execution.runners.runner import Session
from repro_pipelines.execution.workspace import TrainingWorkspace
from repro_pipelines.replay.matching import compare_predictions
from repro_pipelines.replay.trainings import all_same
from repro_pipelines.store.records.base import now
from repro_pipelines.store.records.decisions import Compared
from repro_pipelines.store.records.model import Provenance, Runtime, TrainingSpec

SHIFT = timedelta(days=555, hours=7, minutes=23)
"""From the builder's start to the verifier's: another year, quarter, day, weekday and hour."""

_HOOK_SOURCE = Path(__file__).with_name("clock_hook.py")
_HOOK_FOLDER = "clock"


def is_moved_for(spec: TrainingSpec) -> bool:
    """Tell whether a spec replays at a later date.

    A Command does not, as its files must be identical and may note the date. Nor does a model of
    format 1, which was never held to this.
    """
    return spec.module is not None and spec.format > 1


def at_later_date(workspace: TrainingWorkspace, provenance: Provenance) -> TrainingWorkspace:
    """Return the workspace with a clock that starts `SHIFT` after the builder's did.

    So a model is replayed at the same date, whenever that is done.
    """
    offset = provenance.started + SHIFT - now()
    return replace(workspace, session=_MovedClockSession(workspace.session, offset))


def predictions_that_move(
    workspace: TrainingWorkspace, provenance: Provenance, model: Path
) -> list[Compared]:
    """Compare what a model's files predict today and at the later date, if the clock parts them."""

    def predict(at: TrainingWorkspace) -> Mapping[str, pl.Series]:
        return at.score(model, workspace.fold_files(), ()).predictions

    today = predict(workspace)
    rows = list(compare_predictions(today, predict(at_later_date(workspace, provenance))))
    if all_same(rows) or not all_same(compare_predictions(today, predict(workspace))):
        return []
    return rows


def install_hook(job_folder: Path, offset: timedelta) -> dict[str, str]:
    """Put what moves the clock in a job's folder, and return the variables that turn it on."""
    (job_folder / _HOOK_FOLDER).mkdir()
    shutil.copyfile(_HOOK_SOURCE, job_folder / _HOOK_FOLDER / "sitecustomize.py")
    return {
        "PYTHONPATH": f"../{_HOOK_FOLDER}:.",
        "TRAINING_CLOCK_OFFSET": str(round(offset.total_seconds())),
    }


@dataclass(frozen=True)
class _MovedClockSession:
    """Runs each job in another session, with its wall clock moved."""

    session: Session
    offset: timedelta

    @property
    def runtime(self) -> Runtime:
        return self.session.runtime

    def run(self, job: Job) -> None:
        variables = install_hook(job.folder, self.offset)
        self.session.run(replace(job, variables={**job.variables, **variables}))
