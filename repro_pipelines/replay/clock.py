"""Replaying at a later date, so that a model which depends on the date fails now."""

import shutil
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

from repro_pipelines.execution.runners.jobs import Job
from repro_pipelines.execution.runners.runner import Session
from repro_pipelines.execution.workspace import TrainingWorkspace
from repro_pipelines.store.records.base import now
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
