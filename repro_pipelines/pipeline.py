"""What users declare. Nothing here reads data or touches the store."""

from __future__ import annotations

import inspect
import json
import keyword
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from repro_pipelines.errors import DeclarationError

FOLD_COLUMN = "fold"

PathLike = str | os.PathLike[str]


def _require(condition: object, message: str) -> None:
    if not condition:
        raise DeclarationError(message)


def _require_name(what: str, name: object) -> None:
    """Names become asset keys, SQL tables and folders in the store, so they must be safe as all three."""
    _require(
        isinstance(name, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name),
        f"A {what} name is up to 64 ASCII letters, digits and underscores, and starts with a letter; found {name!r}.",
    )


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def _is_count(value: object) -> bool:
    return type(value) is int and value >= 1


def _is_list_of(kind: Any, value: object) -> bool:
    return isinstance(value, list | tuple) and bool(value) and all(isinstance(item, kind) for item in value)


@dataclass(frozen=True)
class Source:
    """A table that queries refer to by `name`. A relative path starts at the project root."""

    name: str
    path: PathLike

    def __post_init__(self) -> None:
        _require_name("source", self.name)
        _require(isinstance(self.path, str | os.PathLike), f"Source {self.name} needs a path.")


class DeltaSource(Source):
    """A Delta table."""


@dataclass(frozen=True, kw_only=True)
class Csv:
    """Answers for a CSV file that can be read in more than one way. The error says which one is needed."""

    skip_rows: int = 0
    nulls: Sequence[str] | None = None
    decimal: str = "."
    text: Sequence[str] = ()


@dataclass(frozen=True)
class FileSource(Source):
    """A Parquet or CSV file, or a glob of them."""

    csv: Csv = field(default_factory=Csv, kw_only=True)


@dataclass(frozen=True, kw_only=True)
class Split:
    """The share of ids in each fold. An id keeps its fold for as long as `lineage` stays the same."""

    train: float
    val: float = 0.0
    test: float = 0.0
    seed: int = 0
    lineage: int = 1

    def __post_init__(self) -> None:
        shares = (self.train, self.val, self.test)
        _require(
            all(_is_number(share) and share >= 0 for share in shares) and math.isclose(sum(shares), 1),
            f"Split's shares must be at least 0 and add up to 1; found {shares}.",
        )
        _require(0 < self.train < 1, "Split needs a train fold, and a val or test fold to score on.")
        _require(type(self.seed) is int, f"Split's seed must be an integer; found {self.seed!r}.")
        _require(_is_count(self.lineage), f"Split's lineage counts from 1; found {self.lineage!r}.")

    @property
    def shares(self) -> dict[str, float]:
        """The folds that this split has."""
        shares = {"train": self.train, "val": self.val, "test": self.test}
        return {fold: share for fold, share in shares.items() if share}


@dataclass(frozen=True, kw_only=True)
class Gate:
    """What a model must show, beyond replaying, to be promoted."""

    at_least: Mapping[str, float] = field(default_factory=dict)
    at_most: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for bounds in (self.at_least, self.at_most):
            _require(
                isinstance(bounds, Mapping) and all(map(_is_number, bounds.values())),
                f"Gate's bounds map metric names to finite numbers; found {bounds!r}.",
            )


@dataclass(frozen=True, kw_only=True)
class Compute:
    """What each process of the trainer gets. Without `memory_gb`, that is 80% of the machine's memory."""

    threads: int = 1
    workers: int = 1
    memory_gb: float | None = None
    timeout_s: float = 24 * 3600

    def __post_init__(self) -> None:
        _require(
            _is_count(self.threads) and _is_count(self.workers),
            f"Compute's threads and workers count from 1; found {self.threads!r} and {self.workers!r}.",
        )
        limits = [self.timeout_s] if self.memory_gb is None else [self.timeout_s, self.memory_gb]
        _require(
            all(_is_number(limit) and limit > 0 for limit in limits),
            f"Compute's timeout_s and memory_gb must be above 0; found {limits}.",
        )


@dataclass(frozen=True)
class Command:
    """Any program as a trainer.

    It reads `$TRAINING_DATA` and `$TRAINING_SEED`, and writes `model/` and `metrics.json` under
    `$TRAINING_OUTPUT`.
    """

    argv: Sequence[str]

    def __post_init__(self) -> None:
        _require(
            _is_list_of(str, self.argv),
            f'Command takes a list of strings, such as ["python", "train.py"]; found {self.argv!r}.',
        )


def _declaring_file() -> Path:
    frame = inspect.currentframe()
    while frame and (frame.f_globals is globals() or frame.f_globals.get("__name__") == "dataclasses"):
        frame = frame.f_back
    return Path(frame.f_code.co_filename if frame else "").resolve()


@dataclass(frozen=True)
class Pipeline:
    """From sources to a promoted model. docs/pipelines.md describes each field."""

    name: str
    _: KW_ONLY
    sources: Sequence[Source]
    query: str | Callable[..., Any]
    key: str | Sequence[str]
    split: Split
    trainer: str | Command
    target: str | None = None
    schema: Any = None
    params: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    gate: Gate = field(default_factory=Gate)
    code: Sequence[PathLike] | None = None
    inputs: Mapping[str, PathLike] = field(default_factory=dict)
    compute: Compute = field(default_factory=Compute)
    declared_in: Path = field(default_factory=_declaring_file, repr=False, compare=False)

    def __post_init__(self) -> None:
        _require_name("pipeline", self.name)
        _require(not keyword.iskeyword(self.name), f"{self.name!r} is a Python keyword; choose another name.")
        trainer, sources = self.trainer, self.sources
        for name, valid, expected in (
            ("sources", _is_list_of(DeltaSource | FileSource, sources), "a list of sources"),
            ("query", isinstance(self.query, str) or callable(self.query), "SQL text or a function"),
            ("key", isinstance(self.key, str) or _is_list_of(str, self.key), "one or more column names"),
            ("split", isinstance(self.split, Split), "a Split"),
            ("trainer", isinstance(trainer, Command) or _is_module(trainer), "a module's name or a Command"),
            ("target", isinstance(self.target, str | None), "a column name"),
            ("schema", self.schema is None or hasattr(self.schema, "validate"), "a pandera schema"),
            ("params", isinstance(self.params, Mapping) and is_json(dict(self.params)), "a dict of JSON"),
            ("seed", type(self.seed) is int and 0 <= self.seed < 2**32, "an integer from 0 to 2**32 - 1"),
            ("gate", isinstance(self.gate, Gate), "a Gate"),
            ("code", self.code is None or _is_list_of(str | os.PathLike, self.code), "a list of paths"),
            ("inputs", isinstance(self.inputs, Mapping), "a dict of names and paths"),
            ("compute", isinstance(self.compute, Compute), "a Compute"),
        ):
            _require(valid, f"Pipeline {self.name}: {name} must be {expected}; found {getattr(self, name)!r}.")
        for what, names in (("sources", [source.name for source in sources]), ("key", self.key_columns)):
            _require(len(set(names)) == len(names), f"Pipeline {self.name}: a name repeats in {what}: {names}.")
        _require(self.target not in self.key_columns, f"Pipeline {self.name}: the target is part of the key.")
        for name in self.inputs:
            _require_name("pipeline input", name)

    @property
    def key_columns(self) -> tuple[str, ...]:
        return (self.key,) if isinstance(self.key, str) else tuple(self.key)

    @cached_property
    def root(self) -> Path:
        """The project that this pipeline is declared in."""
        return nearest_project(self.declared_in.parent) or Path.cwd()


def nearest_project(start: Path) -> Path | None:
    """The closest folder, from `start` upwards, that has a pyproject.toml."""
    return next((folder for folder in (start, *start.parents) if (folder / "pyproject.toml").is_file()), None)


def _is_module(name: object) -> bool:
    return isinstance(name, str) and all(part.isidentifier() for part in name.split("."))


def is_json(value: object) -> bool:
    """Whether JSON holds the value as it is. It would quietly turn a dict's integer keys into text."""
    if isinstance(value, dict):
        return all(isinstance(key, str) and is_json(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(is_json, value))
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        return False
    return True
