"""What one step of a trainer is given: its folder, its variables and the worker's command line.

None of the three may change, as stored workers and users' Commands depend on them. Paths are
relative, so that a model which records where it was made is the same everywhere.
"""

import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from repro_pipelines.store.records.base import canonical
from repro_pipelines.store.records.model import TrainingSpec

# These have the same name in a workspace as in each of its jobs.
WORKER = "worker.py"
INPUTS = "inputs"
PARENT = "parent"


def worker_command(step: str, module: str, target: str | None, *arguments: str) -> tuple[str, ...]:
    """Return the command that has the worker run one step of a trainer module."""
    return ("python", f"../{WORKER}", step, module, target or "", *arguments)


def create(
    workspace: Path, spec: TrainingSpec, data: Mapping[str, Path], model: Path | None
) -> Path:
    """Lay out a fresh folder in a workspace with only what one step may read, and return it.

    `data` has each file of rows by its label. A step that is given a model gets no parent.
    """
    job = Path(tempfile.mkdtemp(dir=workspace))
    (job / "data").mkdir()
    for label, file in data.items():
        os.link(file, job / f"data/{label}.parquet")
    _link_files(workspace / INPUTS, job / INPUTS)
    if model:
        _link_files(model, job / "model")
    else:
        _link_files(workspace / PARENT, job / PARENT)
    (job / "output/model").mkdir(parents=True)
    (job / "params.json").write_bytes(canonical(spec.params))
    if spec.module:
        os.link(workspace / WORKER, job / WORKER)
    return job


def variables(spec: TrainingSpec, *, has_model: bool) -> dict[str, str]:
    """Return the variables that tell a step its settings, and where its files are."""
    inputs = {name: f"../{INPUTS}/{name}/{item.entry}" for name, item in spec.inputs.items()}
    values = {
        "TRAINING_DATA": "../data",
        "TRAINING_OUTPUT": "../output",
        "TRAINING_PARAMS": "../params.json",
        "TRAINING_INPUTS": json.dumps(inputs, sort_keys=True),
        "TRAINING_SEED": str(spec.seed),
        "TRAINING_THREADS": str(spec.threads),
        "TRAINING_GPU": str(int(spec.gpu)),
        "TRAINING_WORKERS": str(spec.workers),
    }
    if spec.parent:
        values["TRAINING_WARM_START"] = f"../{PARENT}"
    if has_model:
        values["TRAINING_MODEL"] = "../model"
    return values


def _link_files(source: Path, target: Path) -> None:
    """Make the files under `source` appear under `target` without copying them."""
    for path in source.rglob("*"):
        if path.is_file():
            link = target / path.relative_to(source)
            link.parent.mkdir(parents=True, exist_ok=True)
            os.link(path, link)
