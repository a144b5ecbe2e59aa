"""Reading what a trainer leaves behind.

It is untrusted, and read outside the confinement, so links are refused and sizes are limited.
"""

import json
import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from repro_pipelines.errors import TrainerError
from repro_pipelines.pipeline.checks import is_number
from repro_pipelines.store.objects import sha256_of_file

_MAX_MODEL_FILES = 10_000
_MAX_MODEL_DEPTH = 32
_MAX_MODEL_BYTES = 50 * 10**9
_MAX_METRICS_BYTES = 10**6
_MAX_EVALUATIONS_BYTES = 10**8

Metrics = dict[str, float]


def require_plain_file(path: Path, shown_as: str) -> Path:
    """Return the path if it is a regular file. An error calls it `shown_as`."""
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
    """Return the digest of each file under `folder`, by its relative path.

    Every limit is checked before any file is read.
    """
    paths = []
    total_bytes = 0
    for path in _walk(folder):
        name = str(path.relative_to(folder))
        if not name.isprintable() or "#" in name:
            raise TrainerError(f"The store cannot hold a model file named {name!r}. Rename it.")
        total_bytes += require_plain_file(path, f"model/{name}").stat().st_size
        if total_bytes > _MAX_MODEL_BYTES:
            raise TrainerError(
                f"The trainer's model is larger than the limit of {_MAX_MODEL_BYTES / 1e9:g} GB."
            )
        paths.append(path)
    if not paths:
        raise TrainerError(
            "The trainer saved no model: it must write at least one file in its model folder."
        )
    return {str(path.relative_to(folder)): sha256_of_file(path) for path in sorted(paths)}


def read_metrics(output: Path) -> Metrics:
    """Return the metrics in the output folder's metrics.json, sorted by name."""
    return _validate_metrics(_read_json(output / "metrics.json", _MAX_METRICS_BYTES))


def read_evaluations(output: Path, draws: Sequence[int | None]) -> list[list[Metrics]]:
    """Return each model's metrics for each draw, from the output folder's evaluations.json.

    A draw is a resample's seed, or None for the rows as they are. Only a resample may lack metrics.
    """
    reported = _read_json(output / "evaluations.json", _MAX_EVALUATIONS_BYTES)
    by_draw = []
    for seed, by_model in zip(draws, reported, strict=True):
        clean = _validate_metrics if seed is None else _drop_undefined
        by_draw.append([clean(model_metrics) for model_metrics in by_model])
    return by_draw


def _walk(folder: Path) -> Iterator[Path]:
    """Yield everything under `folder` but folders. At a limit it stops, and lists no more."""
    pending = [(folder, 0)]
    entry_count = 0
    while pending:
        path, depth = pending.pop()
        if path.is_symlink() or not path.is_dir():
            yield path
            continue
        if depth > _MAX_MODEL_DEPTH:
            raise TrainerError(
                "The trainer's model is nested deeper than the limit of "
                f"{_MAX_MODEL_DEPTH} folders."
            )
        with os.scandir(path) as entries:
            for entry in entries:
                entry_count += 1
                if entry_count > _MAX_MODEL_FILES:
                    raise TrainerError(
                        "The trainer's model has more than the limit of "
                        f"{_MAX_MODEL_FILES:,} files."
                    )
                pending.append((Path(entry.path), depth + 1))


def _read_json(file: Path, max_bytes: int) -> Any:
    """Parse one of the trainer's JSON files, with every number as a float."""
    if require_plain_file(file, file.name).stat().st_size > max_bytes:
        raise TrainerError(
            f"The trainer's {file.name} is larger than the limit of {max_bytes:,} bytes."
        )
    try:
        return json.loads(file.read_bytes(), parse_int=float)
    except (ValueError, RecursionError) as error:
        raise TrainerError(f"The trainer's {file.name} is not flat JSON: {error}") from None


def _validate_metrics(reported: Any) -> Metrics:
    """Return the metrics sorted by name, if there are any and each is a finite number."""
    if not isinstance(reported, dict) or not reported:
        raise TrainerError(
            "The trainer's metrics must be names with numbers, and not empty; "
            f"found {reported!r:.200}."
        )
    for name, value in reported.items():
        if not is_number(value):
            raise TrainerError(
                f"Metric {name} must be a finite number; found {json.dumps(value):.200}."
            )
    return dict(sorted(reported.items()))


def _drop_undefined(reported: Any) -> Metrics:
    """Return only the metrics that are finite numbers."""
    return {name: reported[name] for name in reported if is_number(reported[name])}
