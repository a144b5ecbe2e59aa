"""The declaration that ties the others together."""

import inspect
import keyword
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from repro_pipelines.pipeline.checks import is_json, is_list_of, require, require_name
from repro_pipelines.pipeline.policies import (
    Command,
    Compute,
    Gate,
    Schedule,
    Stochastic,
    Tolerance,
)
from repro_pipelines.pipeline.sources import (
    DatabaseSource,
    DeltaSource,
    FileSource,
    PathLike,
    Predictions,
    Source,
)
from repro_pipelines.pipeline.split import Split, TimeSplit

LOCKS = ("uv.lock", "pylock.toml", "requirements.txt")


def _declaring_file() -> Path:
    frame = inspect.currentframe()
    while frame and (
        frame.f_globals is globals() or frame.f_globals.get("__name__") == "dataclasses"
    ):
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
    split: Split | TimeSplit
    trainer: str | Command
    target: str | None = None
    schema: Any = None
    params: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    gate: Gate = field(default_factory=Gate)
    code: Sequence[PathLike] | None = None
    inputs: Mapping[str, PathLike] = field(default_factory=dict)
    compute: Compute = field(default_factory=Compute)
    pin: Literal["copy", "reference"] = "copy"
    replay: Tolerance | Stochastic | None = None
    warm_start: str | Path | None = None
    predictions: Predictions | None = None
    refit_trainval: bool = False
    refit_full: bool = False
    schedule: Schedule | str | None = None
    automation_condition: Any = None
    retrain_on_change: bool | None = None
    declared_in: Path = field(default_factory=_declaring_file, repr=False, compare=False)

    def __post_init__(self) -> None:
        require_name("pipeline", self.name)
        require(
            not keyword.iskeyword(self.name),
            f"{self.name!r} is a Python keyword; choose another name.",
        )
        trainer, sources = self.trainer, self.sources
        for name, valid, expected in (
            (
                "sources",
                is_list_of(DeltaSource | FileSource | DatabaseSource, sources),
                "a list of sources",
            ),
            (
                "query",
                isinstance(self.query, str) or callable(self.query),
                "SQL text or a function",
            ),
            (
                "key",
                isinstance(self.key, str) or is_list_of(str, self.key),
                "one or more column names",
            ),
            ("split", isinstance(self.split, Split | TimeSplit), "a Split or a TimeSplit"),
            (
                "replay",
                isinstance(self.replay, Tolerance | Stochastic | None),
                "a Tolerance or a Stochastic",
            ),
            (
                "warm_start",
                isinstance(self.warm_start, str | Path | None),
                '"production", a model or a Path',
            ),
            ("predictions", isinstance(self.predictions, Predictions | None), "a Predictions"),
            ("pin", self.pin in ("copy", "reference"), '"copy" or "reference"'),
            (
                "trainer",
                isinstance(trainer, Command) or _is_module(trainer),
                "a module's name or a Command",
            ),
            ("target", isinstance(self.target, str | None), "a column name"),
            ("schema", self.schema is None or hasattr(self.schema, "validate"), "a pandera schema"),
            (
                "params",
                isinstance(self.params, Mapping) and is_json(dict(self.params)),
                "a dict of JSON",
            ),
            (
                "seed",
                type(self.seed) is int and 0 <= self.seed < 2**32,
                "an integer from 0 to 2**32 - 1",
            ),
            ("gate", isinstance(self.gate, Gate), "a Gate"),
            (
                "code",
                self.code is None or is_list_of(str | os.PathLike, self.code),
                "a list of paths",
            ),
            ("inputs", isinstance(self.inputs, Mapping), "a dict of names and paths"),
            (
                "schedule",
                isinstance(self.schedule, Schedule | str | None),
                "a Schedule or a cron line",
            ),
            ("compute", isinstance(self.compute, Compute), "a Compute"),
        ):
            require(
                valid,
                f"Pipeline {self.name}: {name} must be {expected}; found {getattr(self, name)!r}.",
            )
        for what, names in (
            ("sources", [source.name for source in sources]),
            ("key", self.key_columns),
        ):
            require(
                len(set(names)) == len(names),
                f"Pipeline {self.name}: a name repeats in {what}: {names}.",
            )
        require(
            self.target not in self.key_columns,
            f"Pipeline {self.name}: the target is part of the key.",
        )
        for name in self.inputs:
            require_name("pipeline input", name)
        self._check_combinations()

    def _check_combinations(self) -> None:
        folds, reference = self.split.folds, self.pin == "reference"
        several_fits = self.refit_trainval or self.refit_full or "train" not in folds
        holds_nothing_out = self.refit_full or ("test" not in folds and several_fits)
        without_history = [
            source.name for source in self.sources if not isinstance(source, DeltaSource)
        ]
        for conflict, problem in (
            (
                isinstance(self.trainer, Command)
                and (self.gate.compares or several_fits or self.replay or self.predictions),
                "predictions, comparisons, tolerances, refits and k folds score rows, but a Command has no predict",
            ),
            (
                self.gate.compares and holds_nothing_out,
                "its gate compares on unseen rows, but its model trains on all",
            ),
            (
                self.refit_trainval and "train" in folds and len(folds) < 3,
                "refit_trainval needs a val and a test fold",
            ),
            (
                self.replay
                and holds_nothing_out
                and getattr(self.replay, "predictions", None) is None,
                "its shipped model has no metrics, so only a Tolerance on predictions can check it",
            ),
            (
                reference and without_history,
                f"a reference needs history, which {without_history} do not have",
            ),
            (
                reference and callable(self.query),
                "a reference needs a SQL query, which a replay can run by itself",
            ),
        ):
            require(not conflict, f"Pipeline {self.name}: {problem}.")

    @property
    def follows_sources(self) -> bool:
        """Whether a change to a source starts a run. By default it does, unless something else starts them."""
        if self.retrain_on_change is None:
            return self.schedule is None and self.automation_condition is None
        return self.retrain_on_change

    @property
    def key_columns(self) -> tuple[str, ...]:
        return (self.key,) if isinstance(self.key, str) else tuple(self.key)

    @cached_property
    def root(self) -> Path:
        """The project that this pipeline is declared in."""
        return nearest_project(self.declared_in.parent) or Path.cwd()


def nearest_project(start: Path) -> Path | None:
    """The closest folder, from `start` upwards, that has a pyproject.toml, or failing that a lock."""
    folders = (start, *start.parents)
    return next(
        (f for name in ("pyproject.toml", *LOCKS) for f in folders if (f / name).is_file()), None
    )


def _is_module(name: object) -> bool:
    return isinstance(name, str) and all(part.isidentifier() for part in name.split("."))
