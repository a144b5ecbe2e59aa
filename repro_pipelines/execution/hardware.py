"""What this machine is, as observed here."""

import os
import platform
import subprocess
from pathlib import Path

import psutil

from repro_pipelines.store.records.model import Hardware

# The features by which numerical libraries choose their kernels.
_NUMERIC_FEATURES = ("sse", "ssse", "avx", "fma", "f16c", "amx", "asimd", "sve", "bf16")
_GPU_QUERY = ("nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader")
_GPU_QUERY_TIMEOUT_S = 60


def this_platform() -> str:
    """Return the operating system and the architecture, such as `linux-x86_64`."""
    return f"{platform.system()}-{platform.machine()}".lower()


def usable_cpus() -> int:
    """Return how many CPUs this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def observe() -> Hardware:
    """Return this machine's CPU, memory and GPUs."""
    cpu_info = _cpu_info()
    # x86 calls them flags, and ARM Features.
    features = cpu_info.get("flags", cpu_info.get("Features", "")).split()
    gpus = _gpus()
    drivers = [driver for _, driver in gpus]
    return Hardware(
        platform=this_platform(),
        cpu=cpu_info.get("model name") or platform.processor() or platform.machine(),
        cpu_features=tuple(sorted(name for name in features if name.startswith(_NUMERIC_FEATURES))),
        cpu_count=usable_cpus(),
        memory_bytes=psutil.virtual_memory().total,
        gpus=tuple(name for name, _ in gpus),
        gpu_driver=drivers[0] if drivers else None,
    )


def _cpu_info() -> dict[str, str]:
    """Return the fields of /proc/cpuinfo for the last CPU, or none where there is no such file."""
    file = Path("/proc/cpuinfo")
    if not file.exists():
        return {}
    fields = {}
    for line in file.read_text().splitlines():
        name, _, value = line.partition(":")
        fields[name.strip()] = value.strip()
    return fields


def _gpus() -> list[tuple[str, str]]:
    """Return each NVIDIA GPU's name and driver version."""
    try:
        query = subprocess.run(
            _GPU_QUERY, capture_output=True, text=True, check=True, timeout=_GPU_QUERY_TIMEOUT_S
        )
    except (OSError, subprocess.SubprocessError):
        return []
    gpus = []
    for line in query.stdout.splitlines():
        name, comma, driver = line.rpartition(",")
        if comma:
            gpus.append((name.strip(), driver.strip()))
    return gpus
