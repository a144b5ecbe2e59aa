"""What this machine is, as observed here."""

import os
import platform
import subprocess
from pathlib import Path

import psutil

from repro_pipelines.store.records.model import Hardware

# The features by which numerical libraries choose their kernels.
_NUMERIC_FEATURES = ("sse", "ssse", "avx", "fma", "f16c", "amx", "asimd", "sve", "bf16")


def this_platform() -> str:
    return f"{platform.system()}-{platform.machine()}".lower()


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def observe() -> Hardware:
    report = Path("/proc/cpuinfo")
    lines = report.read_text().splitlines() if report.exists() else []
    cpu = {
        name.strip(): value.strip() for name, _, value in (line.partition(":") for line in lines)
    }
    features = (cpu.get("flags") or cpu.get("Features", "")).split()
    gpus = _gpus()
    return Hardware(
        platform=this_platform(),
        cpu=cpu.get("model name") or platform.processor() or platform.machine(),
        cpu_features=tuple(sorted(name for name in features if name.startswith(_NUMERIC_FEATURES))),
        cpu_count=usable_cpus(),
        memory_bytes=psutil.virtual_memory().total,
        gpus=tuple(name.strip() for name, _ in gpus),
        gpu_driver=gpus[0][1].strip() if gpus else None,
    )


def _gpus() -> list[list[str]]:
    """Each NVIDIA GPU's name and driver version."""
    try:
        query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
        listing = subprocess.run(
            query, capture_output=True, text=True, check=True, timeout=60
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    return [line.rsplit(",", 1) for line in listing.splitlines() if "," in line]
