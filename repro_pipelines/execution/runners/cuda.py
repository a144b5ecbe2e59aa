"""What a confined trainer needs to reach NVIDIA's GPUs.

This follows the sources of PyTorch and Triton, and reports of what the driver does. It has not been
run on a GPU.
"""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from repro_pipelines.execution import hardware

_DRIVER_LIBRARY = "libcuda.so.1"
_DEVICE_VARIABLES = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")


@dataclass(frozen=True)
class GpuAccess:
    """The paths and variables that a trainer gets beside the usual ones."""

    readable: list[Path]
    writable: list[Path]
    variables: dict[str, str]


def gpu_access() -> GpuAccess:
    """Return what gives a trainer the driver and the GPUs that this process would have."""
    variables = {name: os.environ[name] for name in _DEVICE_VARIABLES if name in os.environ}
    # CUDA reads the PCI tree, opens its devices, and names its threads through /proc.
    readable = [Path("/sys")]
    writable = [*Path("/dev").glob("nvidia*"), Path("/proc")]

    cached = _drivers_in_linker_cache()
    named = _drivers_in(os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    mounted = _drivers_in([str(hardware.MOUNTED_DRIVER / name) for name in ("lib64", "lib")])
    driver = next(iter([*named, *cached, *mounted]), None)
    if driver:
        # It loads its other libraries from beside itself.
        readable += [driver.parent, driver.resolve().parent]
        # Only where it must be, as this variable also puts a folder ahead of the lock's libraries.
        if driver not in cached[:1]:
            variables["LD_LIBRARY_PATH"] = str(driver.parent)
    return GpuAccess(readable, writable, variables)


def _drivers_in(folders: list[str]) -> list[Path]:
    """Return the driver's library in each of these folders that has it."""
    libraries = [Path(folder, _DRIVER_LIBRARY) for folder in folders]
    return [library for library in libraries if library.is_absolute() and library.exists()]


def _drivers_in_linker_cache() -> list[Path]:
    """Return each copy of the driver's library that programs find without being told."""
    try:
        listing = subprocess.run(["/sbin/ldconfig", "-p"], capture_output=True).stdout
    except OSError:
        return []
    paths = [Path(line.rpartition(" => ")[2]) for line in os.fsdecode(listing).splitlines()]
    return [path for path in paths if path.name == _DRIVER_LIBRARY]
