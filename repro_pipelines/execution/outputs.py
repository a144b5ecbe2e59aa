"""What a trainer leaves behind. It is untrusted, and read outside the confinement, so links are refused."""

import json
import math
import os
import stat
from pathlib import Path

from repro_pipelines.errors import TrainerError
from repro_pipelines.store.objects import sha256_of_file

_MOST_METRICS_BYTES = 2**20


def plain_file(path: Path, shown_as: str) -> Path:
    if not os.path.lexists(path):
        raise TrainerError(f"The trainer's {shown_as} is missing: it must write that under $TRAINING_OUTPUT.")
    if not stat.S_ISREG(path.lstat().st_mode):
        raise TrainerError(f"The trainer's {shown_as} must be a plain file, not a link or a device.")
    return path


def model_files(folder: Path) -> dict[str, str]:
    """The digest of each file under `folder`, by its relative path."""
    files = {}
    for path in [folder] if folder.is_symlink() else sorted(folder.rglob("*")):
        if path.is_symlink() or not path.is_dir():
            name = str(path.relative_to(folder))
            if not name.isprintable() or "#" in name:
                raise TrainerError(f"The store cannot hold a model file named {name!r}. Rename it.")
            files[name] = sha256_of_file(plain_file(path, f"model/{name}"))
    if not files:
        raise TrainerError("The trainer saved no model: it must write at least one file in its model folder.")
    return files


def metrics(output: Path) -> dict[str, float]:
    file = plain_file(output / "metrics.json", "metrics.json")
    if file.stat().st_size > _MOST_METRICS_BYTES:
        raise TrainerError(f"The trainer's metrics.json is larger than {_MOST_METRICS_BYTES:,} bytes.")
    try:
        found = json.loads(file.read_bytes(), parse_int=float)
    except (ValueError, RecursionError) as error:
        raise TrainerError(f"The trainer's metrics.json is not JSON: {error}") from None
    if not isinstance(found, dict) or not found:
        raise TrainerError(f"The trainer's metrics must be names with numbers, and not empty; found {found!r:.200}.")
    for name, value in found.items():
        if not isinstance(value, float) or not math.isfinite(value):
            raise TrainerError(f"Metric {name} must be a finite number; found {json.dumps(value):.200}.")
    return dict(sorted(found.items()))
