"""The local runner: one confined process tree, with a memory limit and a timeout."""

import codecs
import json
import logging
import os
import select
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from repro_pipelines.errors import SetupError, TrainerError
from repro_pipelines.execution import confine, hardware
from repro_pipelines.execution.environments import Installation
from repro_pipelines.pipeline import Compute
from repro_pipelines.store.records.model import Runtime

log = logging.getLogger(__name__)

_LIBRARIES = ("bin", "sbin", "lib", "lib32", "lib64", "libexec")
# Not /usr or /etc whole: projects live in /usr/src, and secrets in /etc.
_SYSTEM = [
    *(Path(prefix, folder) for prefix in ("/", "/usr", "/usr/local") for folder in _LIBRARIES),
    *(Path("/usr/share", name) for name in ("zoneinfo", "locale", "i18n", "fonts", "perl", "perl5")),
    *(Path("/etc", name) for name in ("ld.so.cache", "passwd", "group", "nsswitch.conf", "os-release")),
    *(Path("/etc", name) for name in ("mime.types", "fonts", "ssl/openssl.cnf", "ssl/certs")),
    *(Path("/sys", name) for name in ("devices/system", "fs/cgroup", "kernel/mm")),
    *map(Path, ("/proc", "/dev/zero", "/dev/random", "/dev/urandom")),
]
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "POLARS_MAX_THREADS",
)
_TICK_S = 0.1

_NO_FILES = "A trainer can open only its code, rows and inputs. Declare other files in code=[...] or inputs={...}."
_NO_NETWORK = "A trainer cannot open a network connection. Declare what it needs as a source or in inputs={...}."
_HINTS = {
    "ModuleNotFoundError": "A trainer can import only the lock's `training` group and what code=[...] names.",
    "Network is unreachable": _NO_NETWORK,
    "name resolution": _NO_NETWORK,
    "gaierror": _NO_NETWORK,
    "Permission denied": _NO_FILES,
    "No such file": _NO_FILES,
}


@dataclass(frozen=True)
class Job:
    command: Sequence[str]
    folder: Path
    """Holds `code`, where the command starts, and whatever else it may read."""
    variables: Mapping[str, str]


@dataclass(frozen=True)
class LocalRunner:
    cache: Path
    allow_unconfined: bool = False
    private: tuple[Path, ...] = ()
    """Folders that no trainer may be able to read."""

    def observe(self, installation: Installation) -> Runtime:
        return Runtime(
            runner="local",
            confinement="landlock+seccomp" if confine.landlock_abi() else "none",
            python=installation.version,
            installed=installation.installed,
            hardware=hardware.observe(),
        )

    def run(self, job: Job, installation: Installation, compute: Compute) -> None:
        """Run the job to its end, logging what it prints. No process of it outlives this call."""
        cpus = max(compute.threads, compute.workers)
        if cpus > hardware.usable_cpus():
            raise SetupError(f"This training needs {cpus} CPUs, and {hardware.usable_cpus()} are available here.")
        memory = int(compute.memory_gb * 2**30 if compute.memory_gb else psutil.virtual_memory().total * 0.8)
        writable = [job.folder / name for name in ("code", "output", "home", "tmp")]
        for folder in writable:
            folder.mkdir(exist_ok=True)
        orders = {
            "command": job.command,
            "environment": {**_environment(job, installation, compute, cpus), **job.variables},
            "readable": [*map(str, self._readable(installation)), str(job.folder)],
            "writable": [*map(str, writable), os.devnull],
            "abi": confine.landlock_abi(),
            "cpus": cpus,
            "memory": memory,
            "parent": os.getpid(),
        }
        with subprocess.Popen(
            [sys.executable, "-I", "-S", confine.__file__, json.dumps(orders)],
            cwd=job.folder / "code",
            env={name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as process:
            try:
                last_lines = _watch(process, memory, compute.timeout_s)
            finally:
                process.terminate()
        if process.returncode:
            raise _failure(process.returncode, last_lines)

    def _readable(self, installation: Installation) -> list[Path]:
        readable = [*_SYSTEM, installation.folder, *(installation.base / folder for folder in _LIBRARIES)]
        for private in self.private:
            if exposed := [path for path in readable if private.resolve().is_relative_to(path.resolve())]:
                raise SetupError(f"Move {private} out of {exposed[0]}, which trainers must be able to read.")
        return readable


def _environment(job: Job, installation: Installation, compute: Compute, cpus: int) -> dict[str, str]:
    """All that the trainer sees. Nothing is inherited, so no secret is."""
    return {
        "PATH": f"{installation.python.parent}:/usr/local/bin:/usr/bin:/bin",
        "HOME": str(job.folder / "home"),
        "TMPDIR": str(job.folder / "tmp"),
        "LANG": "C.UTF-8",
        "TZ": "UTC",
        "PYTHONPATH": ".",
        "PYTHONHASHSEED": "0",
        "PYTHONUNBUFFERED": "1",
        "PYTHONDONTWRITEBYTECODE": "1",
        **dict.fromkeys(("PYTHON_CPU_COUNT", "LOKY_MAX_CPU_COUNT"), str(cpus)),
        **dict.fromkeys(_THREAD_VARIABLES, str(compute.threads)),
    }


def _watch(process: "subprocess.Popen[bytes]", memory: int, timeout_s: float) -> list[str]:
    """Relay output and enforce the limits until the process ends. Returns the last lines of output."""
    assert process.stdout
    output, relay = process.stdout.fileno(), _Relay()
    started = checked = time.monotonic()
    try:
        while True:
            if select.select([output], [], [], _TICK_S)[0]:
                if not (chunk := os.read(output, 2**16)):
                    process.wait()
                    break
                relay.add(chunk)
            elif process.poll() is not None:
                break
            if (now := time.monotonic()) - checked < _TICK_S:
                continue
            checked = now
            relay.flush()
            if now - started > timeout_s:
                raise TrainerError(
                    f"The trainer hit its timeout of {timeout_s:g} s and was ended. Raise Compute(timeout_s=...)."
                )
            if _uses_more_than(process.pid, memory):
                raise TrainerError(
                    f"The trainer passed its memory limit of {memory / 2**30:.3g} GB and was ended. "
                    "Raise Compute(memory_gb=...)."
                )
    finally:
        relay.add(b"\n")
        relay.flush()
    return list(relay.last_lines)


class _Relay:
    """Logs output in batches of whole lines, as each message costs a write to Dagster's database."""

    def __init__(self) -> None:
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._pending = ""
        self.last_lines: deque[str] = deque(maxlen=20)

    def add(self, chunk: bytes) -> None:
        self._pending = (self._pending + self._decode(chunk).replace("\r", "\n").replace("\0", ""))[-(2**20) :]

    def flush(self) -> None:
        text, _, self._pending = self._pending.rpartition("\n")
        if lines := [line for line in text.splitlines() if line.strip()]:
            self.last_lines += lines
            log.info("%s", "\n".join(f"| {line}" for line in lines))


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


def _failure(status: int, last_lines: list[str]) -> TrainerError:
    ended = f"exited with status {status}"
    if status - 128 in signal.valid_signals():
        ended = f"was ended by a signal ({signal.strsignal(status - 128)})"
    # A traceback's frames are indented, and already in the log. What follows the last one is the cause.
    frames = [number for number, line in enumerate(last_lines) if line.startswith("  File ")]
    after = last_lines[frames[-1] :] if frames else last_lines[-3:]
    cause = " ".join(line for line in after if not line.startswith(" "))[:1000] or "it gave no reason"
    hint = next((f" {hint}" for sign, hint in _HINTS.items() if sign in cause), "")
    return TrainerError(f"The trainer {ended}: {cause.rstrip('.')}.{hint}")
