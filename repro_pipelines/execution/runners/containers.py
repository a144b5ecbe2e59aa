"""The Docker runner: each job in a container that has nothing but its inputs."""

import logging
import os
import random
import threading
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import docker
from docker.types import DeviceRequest, Mount

from repro_pipelines.errors import SetupError
from repro_pipelines.execution import hardware
from repro_pipelines.execution.environments import image_build
from repro_pipelines.execution.runners import jobs
from repro_pipelines.execution.runners.jobs import Job
from repro_pipelines.store.records.model import Container, Runtime, TrainingSpec
from repro_pipelines.trust.keys import Keys

log = logging.getLogger(__name__)

LABEL = "repro-pipelines.job"
_NOBODY = 65534
_MOST_PROCESSES = 4096
_WRONG_PYTHON = 126

# The container's first process. It ends, and all with it, when our end of its stdin closes: also if we are killed.
_FIRST_PROCESS = f"""
import os, platform, subprocess, sys, threading
open("../output/.python", "w").write(platform.python_version())
if not platform.python_version().startswith(sys.argv[1] + "."):
    os._exit({_WRONG_PYTHON})
threading.Thread(target=lambda: (os.read(0, 1), os._exit(1)), daemon=True).start()
status = subprocess.call(sys.argv[2:], stdin=subprocess.DEVNULL)
os._exit(status if status >= 0 else 128 - status)
"""


@dataclass
class ContainerSession:
    spec: TrainingSpec
    image: str
    installed: dict[str, str]
    python: str = ""
    containers: list[Container] = field(default_factory=list)

    @classmethod
    def verified(cls, spec: TrainingSpec, keys: Keys) -> Self:
        assert spec.image
        log.info("Verifying %s.", spec.image.reference)
        evidence = image_build.verified(spec.image.reference, keys, spec.code, spec.environment)
        return cls(spec, spec.image.reference, evidence["contents"]["installed"])

    @property
    def runtime(self) -> Runtime:
        return Runtime(
            runner="docker",
            confinement="container",
            containers=tuple(self.containers),
            python=self.python,
            installed=self.installed,
            hardware=hardware.observe(),
        )

    def run(self, job: Job) -> None:
        with image_build.engine() as client:
            container = client.containers.create(
                self.image, **self._options(job, client.info()["NCPU"])
            )
            try:
                status, last_lines = _attend(client, container, job)
            finally:
                with suppress(docker.errors.APIError):  # It removes itself when it ends.
                    container.remove(force=True)
        self.containers.append(Container(id=container.id, exit_status=status))
        if (told := job.folder / "output/.python").is_file() and not told.is_symlink():
            self.python = told.read_text()[:20]
        if status == _WRONG_PYTHON:
            raise SetupError(
                f"The image has Python {self.python}. Build it on a base with {self.spec.environment.python}."
            )
        if status == 128 + 9:  # Inside a container, only the kernel's memory killer sends SIGKILL.
            raise job.out_of_memory()
        if status:
            raise jobs.failure(status, last_lines)

    def _options(self, job: Job, cpus: int) -> dict[str, Any]:
        job.require_cpus(cpus)
        user, group = (os.getuid(), os.getgid()) if os.getuid() else (_NOBODY, _NOBODY)
        image_build.open_to_all(job.folder)
        for folder in (job.folder / "output", job.folder / "output/model"):
            os.chown(folder, user, group)
        return {
            "entrypoint": ["python3", "-I", "-c", _FIRST_PROCESS, self.spec.environment.python],
            "command": ["python3" if word == "python" else word for word in job.command[:1]]
            + [*job.command[1:]],
            "working_dir": "/job/code",
            "environment": {
                **job.environment(Path("/job")),
                "PYTHONUSERBASE": image_build.PACKAGES,
            },
            "mounts": [
                Mount(f"/job/{p.name}", str(p), "bind", read_only=p.name != "output")
                for p in job.folder.iterdir()
            ],
            "tmpfs": dict.fromkeys(("/job/home", "/job/tmp"), "exec,mode=1777"),
            "user": f"{user}:{group}",
            "hostname": "trainer",
            "network_mode": "none",
            "read_only": True,
            "cap_drop": ["ALL"],
            "security_opt": ["no-new-privileges"],
            "cpuset_cpus": ",".join(
                map(str, random.SystemRandom().sample(range(cpus), job.compute.cpus))
            ),
            "mem_limit": job.memory,
            "memswap_limit": job.memory,
            "shm_size": job.memory,
            "pids_limit": _MOST_PROCESSES,
            "device_requests": [DeviceRequest(count=-1, capabilities=[["gpu"]])]
            if job.compute.gpu
            else [],
            "stdin_open": True,
            "auto_remove": True,
            "labels": {LABEL: self.spec.pipeline},
        }


def _attend(client: docker.DockerClient, container: Any, job: Job) -> tuple[int, list[str]]:
    """Start the container, and return its exit status and last lines."""
    reading, writing = os.pipe()
    output = container.attach(stream=True, logs=True)

    def forward() -> None:
        with suppress(Exception), os.fdopen(writing, "wb", buffering=0) as pipe:
            for chunk in output:
                pipe.write(chunk)

    # The engine answers a wait's headers at once, so this one is in place before the container can end and vanish.
    url = f"{client.api.base_url}/v{client.api.api_version}/containers/{container.id}/wait"
    with (
        closing(container.attach_socket(params={"stdin": 1, "stream": 1})),
        client.api.post(url, params={"condition": "removed"}, stream=True, timeout=None) as ending,
        os.fdopen(reading, "rb"),
    ):
        threading.Thread(target=forward, daemon=True).start()
        container.start()
        last_lines = jobs.watch(job, reading, lambda: True)
        return ending.json()["StatusCode"], last_lines
