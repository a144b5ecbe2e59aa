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
from typing import Any

import psutil

from repro_pipelines.errors import SetupError
from repro_pipelines.execution import hardware
from repro_pipelines.execution.code import trees
from repro_pipelines.execution.environments.virtualenv import Installation
from repro_pipelines.execution.runners import jobs, sandbox
from repro_pipelines.execution.runners.jobs import Job
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.model import Runtime, TrainingSpec

_LAUNCHER = (sys.executable, "-I", "-S", sandbox.__file__)
_LIBRARIES = ("bin", "sbin", "lib", "lib32", "lib64", "libexec")
# Not /usr or /etc whole: projects live in /usr/src, and secrets in /etc.
_SYSTEM = [
    *(Path(prefix, folder) for prefix in ("/", "/usr", "/usr/local") for folder in _LIBRARIES),
    *(
        Path("/usr/share", name)
        for name in ("zoneinfo", "locale", "i18n", "fonts", "perl", "perl5")
    ),
    *(
        Path("/etc", name)
        for name in ("ld.so.cache", "passwd", "group", "nsswitch.conf", "os-release")
    ),
    *(Path("/etc", name) for name in ("mime.types", "fonts", "ssl/openssl.cnf", "ssl/certs")),
    *(Path("/sys", name) for name in ("devices/system", "fs/cgroup", "kernel/mm")),
    *map(Path, ("/proc", "/dev/zero", "/dev/random", "/dev/urandom")),
]


@cache
def _can_mount() -> bool:
    """Tried in a process of its own, as some systems refuse only the steps after entering a namespace."""
    return subprocess.run([*_LAUNCHER, "--try-mounting"], capture_output=True).returncode == 0


@dataclass(frozen=True)
class LocalSession:
    store: Store
    spec: TrainingSpec
    installation: Installation
    private: tuple[Path, ...]
    """Folders that no trainer may be able to read."""

    @property
    def runtime(self) -> Runtime:
        shared = self._shared_memory == "shared"
        confined: Any = "landlock+seccomp, shared /dev/shm" if shared else "landlock+seccomp"
        return Runtime(
            runner="local",
            confinement=confined if sandbox.landlock_abi() else "none",
            python=self.installation.version,
            installed=self.installation.installed,
            hardware=hardware.observe(),
        )

    @property
    def _shared_memory(self) -> str | None:
        """The machine's own /dev/shm can carry files in and out, so only a trainer with workers gets it."""
        if _can_mount() and not Path(tempfile.gettempdir()).is_relative_to("/dev/shm"):
            return "private"
        return "shared" if self.spec.workers > 1 else None

    def run(self, job: Job) -> None:
        """Run the job to its end, logging what it prints. No process of it outlives this call."""
        job.require_cpus(hardware.usable_cpus())
        trees.unpack(self.store, self.spec.code, job.folder / "code")
        writable = [job.folder / name for name in ("code", "output", "home", "tmp")]
        for folder in writable:
            folder.mkdir(exist_ok=True)
        # CUDA opens its devices, names its threads through /proc, and reads the PCI tree.
        gpu = [*Path("/dev").glob("nvidia*"), Path("/proc")] if job.compute.gpu else []
        programs = f"{self.installation.python.parent}:/usr/local/bin:/usr/bin:/bin"
        orders = {
            "command": job.command,
            "environment": {"PATH": programs, **job.environment(job.folder)},
            "readable": [*map(str, self._readable()), str(job.folder), *(["/sys"] if gpu else [])],
            "writable": [*map(str, writable + gpu), os.devnull],
            "shared_memory": self._shared_memory,
            "abi": sandbox.landlock_abi(),
            "cpus": job.compute.cpus,
            "memory": job.memory,
            "parent": os.getpid(),
        }
        with subprocess.Popen(
            [*_LAUNCHER, json.dumps(orders)],
            cwd=job.folder / "code",
            env={name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as process:

            def goes_on() -> bool:
                if _uses_more_than(process.pid, job.memory):
                    raise job.out_of_memory()
                return process.poll() is None

            assert process.stdout
            try:
                last_lines = jobs.watch(job, process.stdout.fileno(), goes_on)
                process.wait()
            finally:
                process.terminate()
        if process.returncode:
            raise jobs.failure(process.returncode, last_lines)

    def _readable(self) -> list[Path]:
        readable = [
            *_SYSTEM,
            self.installation.folder,
            *(self.installation.base / folder for folder in _LIBRARIES),
        ]
        for private in self.private:
            if exposed := [
                path for path in readable if private.resolve().is_relative_to(path.resolve())
            ]:
                raise SetupError(
                    f"Move {private} out of {exposed[0]}, which trainers must be able to read."
                )
        return readable


def _uses_more_than(pid: int, limit: int) -> bool:
    def total(measure: str, field: str) -> int:
        used = 0
        for process in tree:
            with suppress(psutil.Error):
                found = getattr(process, measure)()
                used += getattr(found, field, found.rss)
        return used

    try:
        tree = psutil.Process(pid).children(recursive=True)
    except psutil.NoSuchProcess:
        return False
    # RSS is cheap to read, but counts the pages that forked workers share once for each of them.
    return total("memory_info", "rss") > limit and total("memory_full_info", "pss") > limit
