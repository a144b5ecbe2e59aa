"""Choosing GPUs. There is no real one here: a script stands in for nvidia-smi."""

import os

import pytest

from repro_pipelines.execution import hardware
from repro_pipelines.execution.runners.containers import gpu_request

NVIDIA_SMI = """#!/bin/sh
echo "0, GPU-aaaa-1111, NVIDIA H200, 580.1"
echo "1, GPU-bbbb-2222, NVIDIA L4, 580.1"
"""


@pytest.fixture
def driver(tmp_path):
    """The folder of a driver with two GPUs."""
    program = tmp_path / "bin/nvidia-smi"
    program.parent.mkdir()
    program.write_text(NVIDIA_SMI)
    program.chmod(0o755)
    return tmp_path


@pytest.mark.parametrize(
    ("visible", "names"),
    [
        (None, ("NVIDIA H200", "NVIDIA L4")),
        ("1", ("NVIDIA L4",)),
        ("1, 0", ("NVIDIA L4", "NVIDIA H200")),
        ("GPU-bb", ("NVIDIA L4",)),
        ("0,-1,1", ("NVIDIA H200",)),
        ("", ()),
        ("MIG-cccc-3333", ("NVIDIA H200", "NVIDIA L4")),
    ],
)
def test_only_the_visible_gpus_are_recorded(driver, monkeypatch, visible, names):
    monkeypatch.setenv("PATH", str(driver / "bin"), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert hardware.observe().gpus == names


def test_a_container_asks_for_only_the_visible_gpus(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert gpu_request().count == -1
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
    assert (gpu_request().count, gpu_request().device_ids) == (0, ["2", "3"])


def test_a_mounted_driver_is_found_though_it_is_not_on_the_path(driver, monkeypatch):
    monkeypatch.setenv("PATH", str(driver / "absent"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(hardware, "MOUNTED_DRIVER", driver)
    assert hardware.observe().gpu_driver == "580.1"
