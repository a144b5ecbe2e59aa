"""A store in format 1, with its public keys. It is never regenerated: every later release must open it."""

import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from projects import Project as Toy

from repro_pipelines import Project
from repro_pipelines.execution.environments import interpreter_for
from repro_pipelines.execution.hardware import this_platform


@pytest.fixture
def old(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("store-format-1.tar.gz"), tmp_path)
    monkeypatch.setenv("REPRO_STORE", str(tmp_path / "store"))
    monkeypatch.setenv("REPRO_KEYS", str(tmp_path / "keys"))
    return Project(tmp_path)


def test_a_store_in_format_1_verifies_whole(old):
    found = old.audit()
    assert (found.problems, found.orphans, found.models) == ([], [], 2)
    assert [entry.kind for entry in old.history("toy")] == ["verdict", "promotion", "verdict", "promotion", "rollback"]
    assert old.rows("toy@production").drop("fold").equals(Toy.some_rows())
    assert old.diff("toy@production", "toy@latest").added == 10 and len(old.impact("points")) == 2


def test_a_model_in_format_1_loads_and_predicts(old):
    spec = old.bundle("toy@production").provenance.spec
    find = [sys.executable, "-m", "uv", "python", "find", interpreter_for(spec.environment)]
    if spec.environment.platform != this_platform() or subprocess.run(find, capture_output=True).returncode:
        pytest.skip(f"the model needs Python {spec.environment.python} on {spec.environment.platform}")
    train = old.rows("toy@production").filter(fold="train")
    slope = (train["x"] * train["y"]).sum() / (train["x"] ** 2).sum()
    assert old.load_model("toy@production").predict(pl.DataFrame({"x": [2.0]})).item() == pytest.approx(2 * slope)
