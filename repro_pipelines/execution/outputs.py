"""What a trainer leaves behind. It is untrusted, and read outside the confinement, so links are refused."""

import json
import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from repro_pipelines.errors import TrainerError
from repro_pipelines.pipeline.checks import is_number
from repro_pipelines.store.objects import sha256_of_file

MOST_FILES, MOST_DEPTH, MOST_BYTES, _MOST_METRICS_BYTES = 10_000, 32, 50 * 10**9, 10**6

Metrics = dict[str, float]


def plain_file(path: Path, shown_as: str) -> Path:
    if not os.path.lexists(path):
        raise TrainerError(
            f"The trainer's {shown_as} is missing: it must write that under $TRAINING_OUTPUT."
        )
    if not stat.S_ISREG(path.lstat().st_mode):
        raise TrainerError(
            f"The trainer's {shown_as} must be a plain file, not a link or a device."
        )
    return path


def model_files(folder: Path) -> dict[str, str]:
    """The digest of each file under `folder`, by its relative path."""
    found, size = [], 0
    for path in _walk(folder):
        name = str(path.relative_to(folder))
        if not name.isprintable() or "#" in name:
            raise TrainerError(f"The store cannot hold a model file named {name!r}. Rename it.")
        found.append(path)
        size += plain_file(path, f"model/{name}").stat().st_size
        if size > MOST_BYTES:
            raise TrainerError(
                f"The trainer's model is larger than the limit of {MOST_BYTES / 1e9:g} GB."
            )
    files = {str(path.relative_to(folder)): sha256_of_file(path) for path in sorted(found)}
    if not files:
        raise TrainerError(
            "The trainer saved no model: it must write at least one file in its model folder."
        )
    return files


def _walk(folder: Path) -> Iterator[Path]:
    """Everything but folders. It stops at a limit, before the rest is even listed."""
    pending, entries = [(folder, 0)], 0
    while pending:
        path, depth = pending.pop()
        if path.is_symlink() or not path.is_dir():
            yield path
            continue
        if depth > MOST_DEPTH:
            raise TrainerError(
                f"The trainer's model is nested deeper than the limit of {MOST_DEPTH} folders."
            )
        with os.scandir(path) as listing:
            for entry in listing:
                if (entries := entries + 1) > MOST_FILES:
                    raise TrainerError(
                        f"The trainer's model has more than the limit of {MOST_FILES:,} files."
                    )
                pending.append((Path(entry.path), depth + 1))


def _json(output: Path, name: str, most_bytes: int) -> Any:
    if (file := plain_file(output / name, name)).stat().st_size > most_bytes:
        raise TrainerError(
            f"The trainer's {name} is larger than the limit of {most_bytes:,} bytes."
        )
    try:
        return json.loads(file.read_bytes(), parse_int=float)
    except (ValueError, RecursionError) as error:
        raise TrainerError(f"The trainer's {name} is not flat JSON: {error}") from None


def metrics(output: Path) -> Metrics:
    return _finite(_json(output, "metrics.json", _MOST_METRICS_BYTES))


def evaluations(output: Path, draws: Sequence[int | None]) -> list[list[Metrics]]:
    """For each draw, each model's metrics. A resample may lack some."""
    found = _json(output, "evaluations.json", 100 * _MOST_METRICS_BYTES)
    return [
        [
            _finite(m) if seed is None else {name: m[name] for name in m if is_number(m[name])}
            for m in models
        ]
        for seed, models in zip(draws, found, strict=True)
    ]


def _finite(found: Any) -> Metrics:
    if not isinstance(found, dict) or not found:
        raise TrainerError(
            f"The trainer's metrics must be names with numbers, and not empty; found {found!r:.200}."
        )
    for name, value in found.items():
        if not is_number(value):
            raise TrainerError(
                f"Metric {name} must be a finite number; found {json.dumps(value):.200}."
            )
    return dict(sorted(found.items()))
