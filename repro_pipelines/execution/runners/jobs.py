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
from repro_pipelines.pipeline import Compute

log = logging.getLogger(__name__)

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
    "Read-only file system": "In a container, a trainer writes only under its output folder, HOME and TMPDIR.",
    "Permission denied": _NO_FILES,
    "No such file": _NO_FILES,
}


@dataclass(frozen=True)
class Job:
    command: Sequence[str]
    folder: Path
    """Holds `output`, and all that the command may read."""
    variables: Mapping[str, str]
    compute: Compute

    @property
    def memory(self) -> int:
        chosen = self.compute.memory_gb
        return int(chosen * 2**30 if chosen else psutil.virtual_memory().total * 0.8)

    def require_cpus(self, available: int) -> None:
        if self.compute.cpus > available:
            raise SetupError(
                f"This training needs {self.compute.cpus} CPUs, and {available} are available here."
            )

    def environment(self, folder: Path) -> dict[str, str]:
        """All that the trainer sees, with the job at `folder`. Nothing is inherited, so no secret is."""
        return {
            "HOME": str(folder / "home"),
            "TMPDIR": str(folder / "tmp"),
            "USER": "trainer",
            "LANG": "C.UTF-8",
            "TZ": "UTC",
            "PYTHONPATH": ".",
            "PYTHONHASHSEED": "0",
            "PYTHONUNBUFFERED": "1",
            "PYTHONDONTWRITEBYTECODE": "1",
            **(
                {"CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
                if self.compute.gpu
                else {"CUDA_VISIBLE_DEVICES": ""}
            ),
            **dict.fromkeys(("PYTHON_CPU_COUNT", "LOKY_MAX_CPU_COUNT"), str(self.compute.cpus)),
            **dict.fromkeys(_THREAD_VARIABLES, str(self.compute.threads)),
            **self.variables,
        }

    def out_of_memory(self) -> TrainerError:
        return TrainerError(
            f"The trainer passed its memory limit of {self.memory / 2**30:.3g} GB and was ended. "
            "Raise Compute(memory_gb=...)."
        )


def watch(job: Job, output: int, on_tick: Callable[[], bool]) -> list[str]:
    """Log what comes from `output` until it closes or `on_tick` returns False. Returns the last lines."""
    relay, timeout_s = _Relay(), job.compute.timeout_s
    started = checked = time.monotonic()
    try:
        while True:
            if readable := select.select([output], [], [], _TICK_S)[0]:
                if not (chunk := os.read(output, 2**16)):
                    break
                relay.add(chunk)
            if (now := time.monotonic()) - checked < _TICK_S:
                continue
            checked = now
            relay.flush()
            if now - started > timeout_s:
                raise TrainerError(
                    f"The trainer hit its timeout of {timeout_s:g} s and was ended. Raise Compute(timeout_s=...)."
                )
            if not on_tick() and not readable:
                break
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
        self._pending = (self._pending + self._decode(chunk).replace("\r", "\n").replace("\0", ""))[
            -(2**20) :
        ]

    def flush(self) -> None:
        text, _, self._pending = self._pending.rpartition("\n")
        if lines := [line for line in text.splitlines() if line.strip()]:
            self.last_lines += lines
            log.info("%s", "\n".join(f"| {line}" for line in lines))


def failure(status: int, last_lines: list[str]) -> TrainerError:
    ended = f"exited with status {status}"
    if status - 128 in signal.valid_signals():
        ended = f"was ended by a signal ({signal.strsignal(status - 128)})"
    # A traceback's frames are indented, and already in the log. What follows the last one is the cause.
    frames = [number for number, line in enumerate(last_lines) if line.startswith("  File ")]
    after = last_lines[frames[-1] :] if frames else last_lines[-3:]
    cause = (
        " ".join(line for line in after if not line.startswith(" "))[:1000] or "it gave no reason"
    )
    hint = next((f" {hint}" for sign, hint in _HINTS.items() if sign in cause), "")
    if any(
        "SemLock" in line for line in last_lines
    ):  # It shows in a frame, and its error is only about a file.
        hint = " Here a process pool needs Compute(workers=...) above 1."
    return TrainerError(f"The trainer {ended}: {cause.rstrip('.')}.{hint}")
