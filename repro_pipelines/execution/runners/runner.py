"""Choosing where a training runs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from repro_pipelines.errors import SetupError
from repro_pipelines.execution import hardware
from repro_pipelines.execution.environments import virtualenv
from repro_pipelines.execution.runners.jobs import Job
from repro_pipelines.execution.runners.local import LocalSession
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.model import Runtime, TrainingSpec
from repro_pipelines.trust.keys import Keys, Role


class Session(Protocol):
    """An environment that is ready to run one spec's jobs."""

    @property
    def runtime(self) -> Runtime: ...

    def run(self, job: Job) -> None: ...


@dataclass(frozen=True)
class Runner:
    cache: Path
    keys: Keys
    docker: bool = False
    """Whether new models are trained in an image. A model that was is always run in it."""

    def session(self, store: Store, spec: TrainingSpec, role: Role) -> Session:
        if spec.gpu and not hardware.observe().gpus:
            raise SetupError(
                "This training needs a GPU, and there is none here. It is never run on a CPU instead."
            )
        if spec.image:
            from repro_pipelines.execution.runners.containers import ContainerSession

            return ContainerSession.verified(spec, self.keys)
        if spec.environment.platform != (here := hardware.this_platform()):
            raise SetupError(
                f"The model was trained on {spec.environment.platform}, and this is {here}. Run it there."
            )
        installation = virtualenv.install(
            store, spec.environment, self.cache / "environments" / role
        )
        return LocalSession(
            store, spec, installation, (Path(store.location), self.keys.folder, store.project)
        )
