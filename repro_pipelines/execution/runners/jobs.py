"""What both runners share: a job, the variables it gets, and watching it to its end."""

import codecs
import logging
import os
import select
import signal
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from repro_pipelines.errors import SetupError, TrainerError
from repro_pipelines.execution import cpu_levels
from repro_pipelines.execution.runners.sandbox import SIGNAL_STATUS_BASE
from repro_pipelines.pipeline import Compute

log = logging.getLogger(__name__)

_CPU_VARIABLES = ("PYTHON_CPU_COUNT", "LOKY_MAX_CPU_COUNT")
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "POLARS_MAX_THREADS",
)
_GB = 2**30
_DEFAULT_MEMORY_SHARE = 0.8

_TICK_S = 0.1
_READ_BYTES = 2**16
_MAX_PENDING_CHARACTERS = 2**20
_KEPT_LINES = 20
_CAUSE_LINES = 3
_MAX_CAUSE_CHARACTERS = 1000

_NO_FILES = (
    "A trainer can open only its code, rows and inputs. "
    "Declare other files in code=[...] or inputs={...}."
)
_NO_NETWORK = (
    "A trainer cannot open a network connection. "
    "Declare what it needs as a source or in inputs={...}."
)
_HINT_BY_SYMPTOM = {
    "ModuleNotFoundError": (
        "A trainer can import only the lock's `training` group and what code=[...] names."
    ),
    "Network is unreachable": _NO_NETWORK,
    "name resolution": _NO_NETWORK,
    "gaierror": _NO_NETWORK,
    "Read-only file system": (
        "In a container, a trainer writes only under its output folder, HOME and TMPDIR."
    ),
    "Permission denied": _NO_FILES,
    "No such file": _NO_FILES,
}


@dataclass(frozen=True)
class Job:
    """One command of a trainer, with its files and its limits."""

    command: Sequence[str]
    folder: Path
    """Holds `output`, and all that the command may read."""
    variables: Mapping[str, str]
    compute: Compute

    @property
    def memory(self) -> int:
        """The job's memory limit, in bytes."""
        if self.compute.memory_gb:
            return int(self.compute.memory_gb * _GB)
        return int(psutil.virtual_memory().total * _DEFAULT_MEMORY_SHARE)

    def require_cpus(self, available: int) -> None:
        """Refuse to run on fewer CPUs than the job asks for."""
        if self.compute.cpus > available:
            raise SetupError(
                f"This training needs {self.compute.cpus} CPUs, and {available} are available here."
            )

    def environment(self, folder: Path) -> dict[str, str]:
        """Return all the variables that the trainer sees, with the job's files at `folder`.

        Nothing is inherited, so no secret is.
        """
        environment = {
            "HOME": str(folder / "home"),
            "TMPDIR": str(folder / "tmp"),
            "USER": "trainer",
            "LANG": "C.UTF-8",
            "TZ": "UTC",
            "PYTHONPATH": ".",
            "PYTHONHASHSEED": "0",
            "PYTHONUNBUFFERED": "1",
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        if self.compute.gpu:
            environment["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
        else:
            environment["CUDA_VISIBLE_DEVICES"] = ""
        for name in _CPU_VARIABLES:
            environment[name] = str(self.compute.cpus)
        for name in _THREAD_VARIABLES:
            environment[name] = str(self.compute.threads)
        environment.update(cpu_levels.VARIABLES[self.compute.cpu])
        environment.update(self.variables)
        return environment

    def memory_error(self) -> TrainerError:
        """Return the error for a trainer that passed its memory limit."""
        return TrainerError(
            f"The trainer passed its memory limit of {self.memory / _GB:.3g} GB and was ended. "
            "Raise Compute(memory_gb=...)."
        )

    def timeout_error(self) -> TrainerError:
        """Return the error for a trainer that ran out of time."""
        return TrainerError(
            f"The trainer hit its timeout of {self.compute.timeout_s:g} s and was ended. "
            "Raise Compute(timeout_s=...)."
        )


def watch(job: Job, output: int, is_running: Callable[[], bool]) -> list[str]:
    """Log what the job writes to the file descriptor `output`, and return its last lines.

    This ends when the output closes, when it is idle and `is_running` says no, or at the timeout.
    `is_running` is asked once a tick, and may raise to end the job.
    """
    output_log = _OutputLog()
    started = time.monotonic()
    last_tick = started
    try:
        while True:
            readable, _, _ = select.select([output], [], [], _TICK_S)
            if readable:
                chunk = os.read(output, _READ_BYTES)
                if not chunk:
                    break
                output_log.add(chunk)
            if time.monotonic() - last_tick < _TICK_S:
                continue
            last_tick = time.monotonic()
            output_log.flush()
            if last_tick - started > job.compute.timeout_s:
                raise job.timeout_error()
            if not is_running() and not readable:
                break
    finally:
        output_log.add(b"\n")
        output_log.flush()
    return list(output_log.last_lines)


class _OutputLog:
    """Logs output in batches of whole lines, as each message is a write to Dagster's database."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._pending = ""
        self.last_lines: deque[str] = deque(maxlen=_KEPT_LINES)

    def add(self, chunk: bytes) -> None:
        """Keep a piece of output until the next flush."""
        text = self._decoder.decode(chunk).replace("\r", "\n").replace("\0", "")
        self._pending = (self._pending + text)[-_MAX_PENDING_CHARACTERS:]

    def flush(self) -> None:
        """Log the lines that are complete, as one message."""
        complete, _, self._pending = self._pending.rpartition("\n")
        lines = [line for line in complete.splitlines() if line.strip()]
        if lines:
            self.last_lines.extend(lines)
            log.info("%s", "\n".join(f"| {line}" for line in lines))


def exit_error(status: int, last_lines: list[str]) -> TrainerError:
    """Return the error for a trainer that failed: how it ended, why, and what may help."""
    signal_number = status - SIGNAL_STATUS_BASE
    if signal_number in signal.valid_signals():
        ending = f"was ended by a signal ({signal.strsignal(signal_number)})"
    else:
        ending = f"exited with status {status}"
    cause = _cause(last_lines)
    message = f"The trainer {ending}: {cause.rstrip('.')}."
    if hint := _hint(cause, last_lines):
        message += f" {hint}"
    return TrainerError(message)


def _cause(last_lines: list[str]) -> str:
    """Return what follows a traceback's last frame, or else the very last lines.

    The frames themselves are indented, and already in the log.
    """
    frames = [number for number, line in enumerate(last_lines) if line.startswith("  File ")]
    tail = last_lines[frames[-1] :] if frames else last_lines[-_CAUSE_LINES:]
    cause = " ".join(line for line in tail if not line.startswith(" "))
    return cause[:_MAX_CAUSE_CHARACTERS] if cause else "it gave no reason"


def _hint(cause: str, last_lines: list[str]) -> str | None:
    """Return advice for a failure that confinement is known to cause."""
    # SemLock shows only in a frame. Its error is merely about a file.
    if any("SemLock" in line for line in last_lines):
        return "Here a process pool needs Compute(workers=...) above 1."
    for symptom, hint in _HINT_BY_SYMPTOM.items():
        if symptom in cause:
            return hint
    return None
