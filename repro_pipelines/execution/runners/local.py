"""The local runner: one confined process tree, with a memory limit and a timeout."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

import psutil

from repro_pipelines.errors import SetupError
from repro_pipelines.execution import hardware
from repro_pipelines.execution.code import trees
from repro_pipelines.execution.environments.virtualenv import Installation
from repro_pipelines.execution.runners import cuda, jobs, sandbox
from repro_pipelines.execution.runners.jobs import Job
from repro_pipelines.execution.runners.listing_order import ListingOrder
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.model import Runtime, TrainingSpec

_SANDBOX_COMMAND = sandbox.command(sys.executable)
_WRITABLE_FOLDERS = ("code", "output", "home", "tmp")

# What trainers read of the system. Not all /usr or /etc: projects are in /usr/src, secrets in /etc.
_SYSTEM_PREFIXES = ("/", "/usr", "/usr/local")
_PROGRAM_FOLDERS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "include")
_SYSTEM_DATA = (
    "/usr/share/zoneinfo",
    "/usr/share/locale",
    "/usr/share/i18n",
    "/usr/share/fonts",
    "/usr/share/perl",
    "/usr/share/perl5",
    "/etc/ld.so.cache",
    "/etc/passwd",
    "/etc/group",
    "/etc/nsswitch.conf",
    "/etc/os-release",
    "/etc/mime.types",
    "/etc/fonts",
    "/etc/ssl/openssl.cnf",
    "/etc/ssl/certs",
    "/sys/devices/system",
    "/sys/fs/cgroup",
    "/sys/kernel/mm",
    "/proc",
    "/dev/zero",
    "/dev/random",
    "/dev/urandom",
)


@dataclass(frozen=True)
class LocalSession:
    """Runs one spec's jobs in a virtual environment on this machine."""

    store: Store
    spec: TrainingSpec
    installation: Installation
    private_folders: tuple[Path, ...]
    """Folders that no trainer may be able to read."""
    listing_order: ListingOrder

    @property
    def runtime(self) -> Runtime:
        """Where the jobs run, and how well they are confined."""
        return Runtime(
            runner="local",
            confinement=self._confinement(),
            python=self.installation.python_version,
            installed=self.installation.installed,
            hardware=hardware.observe(),
            sorted_listings=self.listing_order.is_sorted,
        )

    def run(self, job: Job) -> None:
        """Run the job to its end, logging what it prints. No process of it outlives this call."""
        job.require_cpus(hardware.usable_cpus())
        trees.unpack(self.store, self.spec.code, job.folder / "code")
        for name in _WRITABLE_FOLDERS:
            (job.folder / name).mkdir(exist_ok=True)

        with _start_sandbox(self._orders(job), job.folder / "code") as process:

            def is_running() -> bool:
                if _exceeds_memory(process.pid, job.memory):
                    raise job.memory_error()
                return process.poll() is None

            assert process.stdout
            try:
                last_lines = jobs.watch(job, process.stdout.fileno(), is_running)
                process.wait()
            finally:
                process.terminate()
        self.listing_order.observe(job)
        if process.returncode:
            raise jobs.exit_error(process.returncode, last_lines)

    def _confinement(
        self,
    ) -> Literal["landlock+seccomp", "landlock+seccomp, shared /dev/shm", "none"]:
        if not sandbox.landlock_abi():
            return "none"
        if self._shared_memory() == "shared":
            return "landlock+seccomp, shared /dev/shm"
        return "landlock+seccomp"

    def _shared_memory(self) -> sandbox.SharedMemory:
        """Choose the trainer's /dev/shm.

        The machine's own can carry files in and out, so only a trainer with workers gets it.
        """
        if _can_mount() and not Path(tempfile.gettempdir()).is_relative_to("/dev/shm"):
            return "private"
        return "shared" if self.spec.workers > 1 else None

    def _orders(self, job: Job) -> sandbox.Orders:
        """Return what the sandbox is to run for this job, and what that may use."""
        readable = _runtime_paths(self.installation)
        writable = [job.folder / name for name in _WRITABLE_FOLDERS]
        writable.append(Path(os.devnull))
        search_path = f"{self.installation.python.parent}:/usr/local/bin:/usr/bin:/bin"
        environment = {"PATH": search_path, **job.environment(job.folder)}
        if job.compute.gpu:
            access = cuda.gpu_access()
            readable += access.readable
            writable += access.writable
            environment |= access.variables
        _require_hidden(self.private_folders, readable)
        readable.append(job.folder)

        return sandbox.Orders(
            command=job.command,
            environment=environment,
            readable=[str(path) for path in readable],
            writable=[str(path) for path in writable],
            shared_memory=self._shared_memory(),
            abi=sandbox.landlock_abi(),
            unsorted_marker=self.listing_order.marker(job.folder),
            cpus=job.compute.cpus,
            memory=job.memory,
            parent=os.getpid(),
        )


@cache
def _can_mount() -> bool:
    """Return whether the sandbox can mount a /dev/shm of its own here.

    It is tried in a new process, as some systems refuse only the steps after entering a namespace.
    """
    attempt = subprocess.run([*_SANDBOX_COMMAND, sandbox.TRY_MOUNTING], capture_output=True)
    return attempt.returncode == 0


def _runtime_paths(installation: Installation) -> list[Path]:
    """Return what any trainer must be able to read: parts of the system, and its Python."""
    paths = [Path(prefix, folder) for prefix in _SYSTEM_PREFIXES for folder in _PROGRAM_FOLDERS]
    paths.extend(Path(path) for path in _SYSTEM_DATA)
    paths.append(installation.folder)
    paths.extend(installation.base_prefix / folder for folder in _PROGRAM_FOLDERS)
    return paths


def _require_hidden(private_folders: tuple[Path, ...], readable: list[Path]) -> None:
    """Refuse a private folder that lies under a readable path."""
    for folder in private_folders:
        for path in readable:
            if folder.resolve().is_relative_to(path.resolve()):
                raise SetupError(
                    f"Move {folder} out of {path}, which trainers must be able to read."
                )


def _start_sandbox(orders: sandbox.Orders, folder: Path) -> subprocess.Popen[bytes]:
    """Start the sandbox in `folder`, with its stdout and stderr in one pipe."""
    return subprocess.Popen(
        [*_SANDBOX_COMMAND, json.dumps(orders._asdict())],
        cwd=folder,
        env={name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )


def _exceeds_memory(pid: int, limit: int) -> bool:
    """Return whether the process's descendants together use more than `limit` bytes."""
    try:
        processes = psutil.Process(pid).children(recursive=True)
    except psutil.NoSuchProcess:
        return False
    # RSS is cheap to read, but counts the pages that forked workers share once for each of them.
    return _total_rss(processes) > limit and _total_pss(processes) > limit


def _total_rss(processes: list[psutil.Process]) -> int:
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def _total_pss(processes: list[psutil.Process]) -> int:
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            memory = process.memory_full_info()
            total += getattr(memory, "pss", memory.rss)  # Only Linux reports PSS.
    return total
