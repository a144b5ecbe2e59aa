"""What this machine is, as observed here."""

import os
import platform
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import psutil

from repro_pipelines.store.records.model import Hardware

# The features by which numerical libraries choose their kernels.
_NUMERIC_FEATURES = ("sse", "ssse", "avx", "fma", "f16c", "amx", "asimd", "sve", "bf16")
_GPU_QUERY = ("--query-gpu=index,uuid,name,driver_version", "--format=csv,noheader")
_GPU_QUERY_TIMEOUT_S = 60

MOUNTED_DRIVER = Path("/usr/local/nvidia")
"""Where some container platforms put NVIDIA's driver, with no word of it to the linker."""


class _Gpu(NamedTuple):
    number: str
    id: str
    name: str
    driver: str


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


def visible_devices() -> list[str] | None:
    """Return the numbers or ids of the GPUs that CUDA is kept to, or None if it may use all."""
    devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    if devices is None:
        return None
    return [device.strip() for device in devices.split(",") if device.strip()]


def _gpus() -> list[tuple[str, str]]:
    """Return the name and driver version of each NVIDIA GPU that CUDA may use."""
    gpus = _installed_gpus()
    devices = visible_devices()
    # A slice of a GPU has an id that does not say whose it is.
    if devices is not None and not any(device.startswith("MIG-") for device in devices):
        gpus = _choose(gpus, devices)
    return [(gpu.name, gpu.driver) for gpu in gpus]


def _choose(gpus: list[_Gpu], devices: list[str]) -> list[_Gpu]:
    """Return the GPUs with these numbers or ids. As in CUDA, an unknown one ends the list."""
    chosen = []
    for device in devices:
        matches = [gpu for gpu in gpus if device == gpu.number or gpu.id.startswith(device)]
        if len(matches) != 1:
            break
        chosen.extend(matches)
    return chosen


def _installed_gpus() -> list[_Gpu]:
    """Return every GPU that nvidia-smi reports, or none if it does not run."""
    program = shutil.which("nvidia-smi") or MOUNTED_DRIVER / "bin/nvidia-smi"
    try:
        query = subprocess.run(
            [program, *_GPU_QUERY],
            capture_output=True,
            text=True,
            check=True,
            timeout=_GPU_QUERY_TIMEOUT_S,
        )
    except (OSError, subprocess.SubprocessError):
        return []
    rows = [line.split(", ") for line in query.stdout.splitlines()]
    return [_Gpu(*row) for row in rows if len(row) == len(_Gpu._fields)]
