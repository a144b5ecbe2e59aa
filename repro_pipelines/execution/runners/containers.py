"""The Docker runner: each job in a container that has nothing but its inputs."""

import json
import logging
import os
import random
import shutil
import signal
import threading
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import docker
from docker.types import DeviceRequest, Mount

from repro_pipelines.errors import SetupError
from repro_pipelines.execution import hardware
from repro_pipelines.execution.environments import docker_engine, image_build, image_trust
from repro_pipelines.execution.runners import jobs, sandbox
from repro_pipelines.execution.runners.jobs import Job
from repro_pipelines.execution.runners.listing_order import ListingOrder
from repro_pipelines.execution.runners.sandbox import SIGNAL_STATUS_BASE
from repro_pipelines.store.records.model import Container, Runtime, TrainingSpec
from repro_pipelines.trust.keys import Keys

log = logging.getLogger(__name__)

LABEL = "repro-pipelines.job"
_JOB_FOLDER = Path("/job")
_BYTECODE = shutil.ignore_patterns("__pycache__")
_NOBODY = 65534
_MAX_PROCESSES = 4096
_MAX_VERSION_CHARACTERS = 20
_WRONG_PYTHON_STATUS = 126
# Inside a container, only the kernel's memory killer sends SIGKILL.
_OUT_OF_MEMORY_STATUS = SIGNAL_STATUS_BASE + signal.SIGKILL

# The container's first process. It ends, and all others with it, when our end of its stdin closes,
# which also happens if we are killed.
_ENTRYPOINT = f"""
import os, platform, subprocess, sys, threading

def exit_when_stdin_closes():
    os.read(0, 1)
    os._exit(1)

expected_python, *command = sys.argv[1:]
with open("../output/.python", "w") as file:
    file.write(platform.python_version())
if not platform.python_version().startswith(expected_python + "."):
    os._exit({_WRONG_PYTHON_STATUS})
threading.Thread(target=exit_when_stdin_closes, daemon=True).start()
status = subprocess.call(command, stdin=subprocess.DEVNULL)
os._exit(status if status >= 0 else {SIGNAL_STATUS_BASE} - status)
"""


@dataclass
class ContainerSession:
    """Runs one spec's jobs in its signed image, and remembers each container."""

    spec: TrainingSpec
    image: str
    installed: dict[str, str]
    listing_order: ListingOrder
    python_version: str = ""
    """As the last container reported it."""
    containers: list[Container] = field(default_factory=list)

    @classmethod
    def open(cls, spec: TrainingSpec, keys: Keys) -> Self:
        """Verify and pull the spec's image, and return a session on it."""
        assert spec.image
        reference = spec.image.reference
        log.info("Verifying %s.", reference)
        evidence = image_trust.verify(reference, keys, spec.code, spec.environment)
        return cls(spec, reference, evidence.contents["installed"], ListingOrder.of(spec))

    @property
    def runtime(self) -> Runtime:
        """Where the jobs have run so far."""
        return Runtime(
            runner="docker",
            confinement="container",
            containers=tuple(self.containers),
            python=self.python_version,
            installed=self.installed,
            hardware=hardware.observe(),
            sorted_listings=self.listing_order.is_sorted,
        )

    def run(self, job: Job) -> None:
        """Run the job to its end, logging what it prints. Its container is removed either way."""
        with docker_engine.connect() as client:
            engine_cpus = client.info()["NCPU"]
            job.require_cpus(engine_cpus)
            shutil.copytree(sandbox.FOLDER, job.folder / sandbox.FOLDER.name, ignore=_BYTECODE)
            user = _hand_over_folder(job)
            options = self._container_options(job, user, engine_cpus)
            container = client.containers.create(self.image, **options)
            try:
                status, last_lines = _start_and_wait(client, container, job)
            finally:
                with suppress(docker.errors.APIError):  # It removes itself when it ends.
                    container.remove(force=True)

        self.containers.append(Container(id=container.id, exit_status=status))
        self.listing_order.observe(job)
        version_file = job.folder / "output/.python"
        if version_file.is_file() and not version_file.is_symlink():
            self.python_version = version_file.read_text()[:_MAX_VERSION_CHARACTERS]
        if status == _WRONG_PYTHON_STATUS:
            raise SetupError(
                f"The image has Python {self.python_version}. "
                f"Build it on a base with {self.spec.environment.python}."
            )
        if status == _OUT_OF_MEMORY_STATUS:
            raise job.memory_error()
        if status:
            raise jobs.exit_error(status, last_lines)

    def _command(self, job: Job) -> list[str]:
        """Return the job's command, inside a sandbox that only sorts its listings of folders."""
        command = list(job.command)
        if command[0] == "python":
            command[0] = "python3"
        orders = sandbox.Orders(
            command=command,
            environment=None,
            readable=[],
            writable=[],
            shared_memory=None,
            abi=0,
            unsorted_marker=self.listing_order.marker(_JOB_FOLDER),
            cpus=job.compute.cpus,
            memory=job.memory,
            parent=1,
        )
        start = sandbox.command("python3", _JOB_FOLDER / sandbox.FOLDER.name)
        return [*start, json.dumps(orders._asdict())]

    def _container_options(self, job: Job, user: str, engine_cpus: int) -> dict[str, Any]:
        """Return the arguments for Docker that give the job its files and limits, and no more."""
        environment = job.environment(_JOB_FOLDER)
        environment["PYTHONUSERBASE"] = image_build.PACKAGES_PREFIX
        mounts = [
            Mount(f"/job/{path.name}", str(path), "bind", read_only=path.name != "output")
            for path in job.folder.iterdir()
        ]
        cpus = random.SystemRandom().sample(range(engine_cpus), job.compute.cpus)

        return {
            "entrypoint": ["python3", "-I", "-c", _ENTRYPOINT, self.spec.environment.python],
            "command": self._command(job),
            "working_dir": "/job/code",
            "environment": environment,
            "mounts": mounts,
            "tmpfs": dict.fromkeys(("/job/home", "/job/tmp"), "exec,mode=1777"),
            "user": user,
            "hostname": "trainer",
            "network_mode": "none",
            "read_only": True,
            "cap_drop": ["ALL"],
            "security_opt": ["no-new-privileges"],
            "cpuset_cpus": ",".join(map(str, cpus)),
            "mem_limit": job.memory,
            "memswap_limit": job.memory,
            "shm_size": job.memory,
            "pids_limit": _MAX_PROCESSES,
            "device_requests": [gpu_request()] if job.compute.gpu else [],
            "stdin_open": True,
            "auto_remove": True,
            "labels": {LABEL: self.spec.pipeline},
        }


def gpu_request() -> DeviceRequest:
    """Return the request for the GPUs that this process may use."""
    devices = hardware.visible_devices()
    if devices is None:
        return DeviceRequest(count=-1, capabilities=[["gpu"]])
    return DeviceRequest(device_ids=devices, capabilities=[["gpu"]])


def _hand_over_folder(job: Job) -> str:
    """Let the container's user read the job's files and write its output. Returns `uid:gid`.

    That user is the current one, unless that is root.
    """
    is_root = os.getuid() == 0
    uid = _NOBODY if is_root else os.getuid()
    gid = _NOBODY if is_root else os.getgid()
    docker_engine.make_world_readable(job.folder)
    os.chown(job.folder / "output", uid, gid)
    os.chown(job.folder / "output/model", uid, gid)
    return f"{uid}:{gid}"


def _start_and_wait(client: docker.DockerClient, container: Any, job: Job) -> tuple[int, list[str]]:
    """Start the container, and return its exit status and last lines."""
    read_end, write_end = os.pipe()
    output = container.attach(stream=True, logs=True)

    def forward_output() -> None:
        with suppress(Exception), os.fdopen(write_end, "wb", buffering=0) as pipe:
            for chunk in output:
                pipe.write(chunk)

    # The engine answers a wait's headers at once, so this request is in place before the container
    # can end and vanish.
    url = f"{client.api.base_url}/v{client.api.api_version}/containers/{container.id}/wait"
    with (
        closing(container.attach_socket(params={"stdin": 1, "stream": 1})),
        client.api.post(url, params={"condition": "removed"}, stream=True, timeout=None) as wait,
        os.fdopen(read_end, "rb"),
    ):
        threading.Thread(target=forward_output, daemon=True).start()
        container.start()
        last_lines = jobs.watch(job, read_end, is_running=lambda: True)
        return wait.json()["StatusCode"], last_lines
