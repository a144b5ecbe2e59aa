"""Choosing where a training runs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from repro_pipelines.errors import SetupError
from repro_pipelines.execution import hardware
from repro_pipelines.execution.environments import virtualenv
from repro_pipelines.execution.runners.jobs import Job
from repro_pipelines.execution.runners.listing_order import ListingOrder
from repro_pipelines.execution.runners.local import LocalSession
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.model import Runtime, TrainingSpec
from repro_pipelines.trust.keys import Keys, Role


class Session(Protocol):
    """An environment that is ready to run one spec's jobs."""

    @property
    def runtime(self) -> Runtime:
        """Where the jobs run, as observed here."""

    def run(self, job: Job) -> None:
        """Run the job to its end, and raise TrainerError if it fails or passes a limit."""


@dataclass(frozen=True)
class Runner:
    """Opens the session that a training spec calls for: a container or a local process."""

    cache: Path
    keys: Keys
    docker: bool = False
    """Whether new models are trained in an image. A model that was is always run in it."""

    def open_session(self, store: Store, spec: TrainingSpec, role: Role) -> Session:
        """Prepare the spec's environment for this role, or refuse if this machine cannot run it."""
        if spec.gpu and not hardware.observe().gpus:
            raise SetupError(
                "This training needs a GPU, and there is none here. "
                "It is never run on a CPU instead."
            )
        if spec.image:
            from repro_pipelines.execution.runners.containers import ContainerSession

            return ContainerSession.open(spec, self.keys)

        platform = hardware.this_platform()
        if spec.environment.platform != platform:
            raise SetupError(
                f"The model was trained on {spec.environment.platform}, and this is {platform}. "
                "Run it there."
            )
        cache = self.cache / "environments" / role
        installation = virtualenv.install(store, spec.environment, cache)
        private_folders = (Path(store.location), self.keys.folder, store.project)
        return LocalSession(store, spec, installation, private_folders, ListingOrder.of(spec))
