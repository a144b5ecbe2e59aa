"""A pipeline declares the processors, memory and time that its trainer gets."""

from dataclasses import dataclass
from typing import Literal, get_args

from repro_pipelines.pipeline.checks import is_count, is_number, require

CpuLevel = Literal["x86-64-v3", "native"]

_SECONDS_PER_DAY = 24 * 3600


@dataclass(frozen=True, kw_only=True)
class Compute:
    """Compute says what each call of the trainer gets, together with all its processes.

    The default is one CPU, which replays anywhere. The verifier needs as many CPUs as are declared.

    Args:
        threads: The number of threads, which the trainer sees as `run.threads`.
        workers: The number of worker processes, such as a DataLoader's, as `run.workers`.
        gpu: Whether the trainer gets the machine's NVIDIA GPUs.
        cpu: "x86-64-v3" keeps numerical libraries to AVX2, so that the model comes out the same on
            other servers. With "native" they use all that this CPU has.
        memory_gb: The memory limit in gigabytes. By default, it is 80% of the machine's memory.
        timeout_s: The time limit in seconds.

    Example:
        >>> compute = Compute(threads=8, memory_gb=16, timeout_s=3600)
    """

    threads: int = 1
    workers: int = 1
    gpu: bool = False
    cpu: CpuLevel = "x86-64-v3"
    memory_gb: float | None = None
    timeout_s: float = _SECONDS_PER_DAY

    def __post_init__(self) -> None:
        require(
            is_count(self.threads) and is_count(self.workers),
            "Compute's threads and workers count from 1; "
            f"found {self.threads!r} and {self.workers!r}.",
        )
        require(
            self.cpu in get_args(CpuLevel),
            f'Compute\'s cpu is "x86-64-v3" or "native"; found {self.cpu!r}.',
        )
        limits = [self.timeout_s]
        if self.memory_gb is not None:
            limits.append(self.memory_gb)
        require(
            all(is_number(limit) and limit > 0 for limit in limits),
            f"Compute's timeout_s and memory_gb must be above 0; found {limits}.",
        )

    @property
    def cpus(self) -> int:
        """Return the number of CPUs that the trainer sees."""
        return max(self.threads, self.workers)
