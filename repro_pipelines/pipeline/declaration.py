"""A Pipeline ties the other declarations together."""

import inspect
import keyword
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from pathlib import Path
from types import FrameType, UnionType
from typing import Any, Literal

from repro_pipelines.pipeline.checks import (
    is_json,
    is_list_of,
    is_seed,
    require,
    require_name,
    with_plain_numbers,
)
from repro_pipelines.pipeline.command import Command
from repro_pipelines.pipeline.compute import Compute
from repro_pipelines.pipeline.gate import Gate
from repro_pipelines.pipeline.load_time import load_time
from repro_pipelines.pipeline.predictions import Predictions
from repro_pipelines.pipeline.project_root import nearest_project
from repro_pipelines.pipeline.schedule import Schedule
from repro_pipelines.pipeline.source import PathLike, Source
from repro_pipelines.pipeline.split import Split, TimeSplit
from repro_pipelines.pipeline.tolerances import Stochastic, Tolerance

DEFAULT_QUERY_MEMORY_GB = 2


def _declaring_file() -> Path:
    """Return the file whose code is making a Pipeline."""
    frame = inspect.currentframe()
    while frame and _is_constructor_frame(frame):
        frame = frame.f_back
    return Path(frame.f_code.co_filename if frame else "").resolve()


def _is_constructor_frame(frame: FrameType) -> bool:
    """Return whether a frame is in this module, as `__init__` is, or in `dataclasses`."""
    return frame.f_globals is globals() or frame.f_globals.get("__name__") == "dataclasses"


@dataclass(frozen=True)
class Pipeline:
    """A Pipeline declares how rows become a model that is replayed and then promoted.

    Every module-level Pipeline in `assets/*/pipeline.py` is loaded. Relative paths start at the
    project root. A declaration that cannot work is refused at once.

    Args:
        name: Up to 64 ASCII letters, digits and underscores, starting with a letter.
        sources: The tables that the query reads.
        query: DuckDB SQL over the sources' names, or a function that takes them as LazyFrames by
            keyword.
        key: One or more columns that identify a row: unique, and never null.
        split: How the rows are divided into folds.
        trainer: The name of a module with `fit`, `predict` and `evaluate`, or a command.
        target: The column that `predict` never sees.
        schema: A `pandera.polars` schema. Rows that fail it are shown, and never trained on.
        params: JSON values, which the trainer gets as `run.params`. A NumPy number becomes the
            Python one that equals it.
        seed: The trainer's seed, from 0 to 2**32 - 1.
        gate: What a model must show to be promoted. By default, a replay that passes is enough.
        code: The paths that training may import. By default, that is the trainer's folder.
        inputs: Files or folders by name, such as a checkpoint: hashed, stored once, and read-only.
        compute: The processors, memory and time that the trainer gets.
        query_memory_gb: The memory that SQL may use before it spills to disk.
        pin: "copy" stores each snapshot's rows. "reference" stores only their fingerprint and the
            tables' versions, so a model replays only while its sources keep those versions.
        replay: How far a replay may differ. By default, it must be identical or equivalent.
        warm_start: The weights that training starts from: "production", a model in the store, or
            a Path to weights from outside it.
        predictions: Rows to score with the production model.
        refit_trainval: Whether to fit again on train and val, and ship that model.
        refit_full: Whether to fit again on all folds, and ship that model.
        schedule: When to retrain. A plain cron line is in UTC.
        automation_condition: A Dagster AutomationCondition on `NAME/snapshot` that starts a run.
        retrain_on_change: Whether a change to a source starts a run. By default it does, unless
            there is a schedule or an automation condition.
        declared_in: The file that declares the pipeline, which must be committed before training.
            By default, it is the caller's.

    Example:
        >>> churn = Pipeline(
        ...     "churn",
        ...     sources=[DeltaSource("customers", "warehouse/customers")],
        ...     query="SELECT * FROM customers",
        ...     key="id",
        ...     target="churned",
        ...     split=Split(train=0.8, test=0.2),
        ...     trainer="assets.churn.trainer",
        ...     gate=Gate(at_least={"test_auc": 0.7}),
        ... )
    """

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
    query_memory_gb: float = DEFAULT_QUERY_MEMORY_GB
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
    loaded_at: float = field(default_factory=load_time, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        require_name("pipeline", self.name)
        require(
            not keyword.iskeyword(self.name),
            f"{self.name!r} is a Python keyword; choose another name.",
        )
        if isinstance(self.params, Mapping):
            object.__setattr__(self, "params", with_plain_numbers(dict(self.params)))
        self._check_types()
        self._check_names()
        self._check_fits()
        if self.pin == "reference":
            self._check_reference_pin()

    @property
    def follows_sources(self) -> bool:
        """Return whether a change to a source starts a run."""
        if self.retrain_on_change is None:
            return self.schedule is None and self.automation_condition is None
        return self.retrain_on_change

    @property
    def key_columns(self) -> tuple[str, ...]:
        """Return the columns of the key, also where it was declared as one name."""
        if isinstance(self.key, str):
            return (self.key,)
        return tuple(self.key)

    @cached_property
    def root(self) -> Path:
        """Return the root of the project that this pipeline is declared in."""
        return nearest_project(self.declared_in.parent) or Path.cwd()

    def _check_types(self) -> None:
        """Refuse a field whose value is of the wrong kind."""
        self._expect(
            "sources",
            is_list_of(Source, self.sources),
            "a list of sources",
        )
        for source in self.sources:
            # Whatever it is in place of text might show a secret.
            self._refuse_if(
                not isinstance(source.location, str),
                f"the location of source {source.name} must be a property that gives text",
            )
        self._expect(
            "query", isinstance(self.query, str) or callable(self.query), "SQL text or a function"
        )
        self._expect(
            "key",
            isinstance(self.key, str) or is_list_of(str, self.key),
            "one or more column names",
        )
        self._expect_type("split", Split | TimeSplit, "a Split or a TimeSplit")
        self._expect_type("replay", Tolerance | Stochastic | None, "a Tolerance or a Stochastic")
        self._expect_type("warm_start", str | Path | None, '"production", a model or a Path')
        self._expect_type("predictions", Predictions | None, "a Predictions")
        self._expect("pin", self.pin in ("copy", "reference"), '"copy" or "reference"')
        self._expect(
            "trainer",
            isinstance(self.trainer, Command) or _is_module_name(self.trainer),
            "a module's name or a Command",
        )
        self._expect_type("target", str | None, "a column name")
        self._expect(
            "schema", self.schema is None or hasattr(self.schema, "validate"), "a pandera schema"
        )
        self._expect(
            "params",
            isinstance(self.params, Mapping) and is_json(dict(self.params)),
            "a dict of JSON",
        )
        self._expect("seed", is_seed(self.seed), "an integer from 0 to 2**32 - 1")
        self._expect_type("gate", Gate, "a Gate")
        self._expect(
            "code", self.code is None or is_list_of(str | os.PathLike, self.code), "a list of paths"
        )
        self._expect_type("inputs", Mapping, "a dict of names and paths")
        self._expect_type("schedule", Schedule | str | None, "a Schedule or a cron line")
        self._expect_type("compute", Compute, "a Compute")
        self._expect(
            "query_memory_gb",
            type(self.query_memory_gb) in (int, float) and 0.05 <= self.query_memory_gb < math.inf,
            "a number from 0.05",
        )

    def _check_names(self) -> None:
        """Refuse names that clash or are not safe."""
        source_names = [source.name for source in self.sources]
        for field_name, names in (("sources", source_names), ("key", self.key_columns)):
            self._refuse_if(
                len(set(names)) < len(names), f"a name repeats in {field_name}: {names}"
            )
        self._refuse_if(self.target in self.key_columns, "the target is part of the key")
        for name in self.inputs:
            require_name("pipeline input", name)

    def _check_fits(self) -> None:
        """Refuse what needs a `predict`, a fold or unseen rows that this pipeline does not have."""
        folds = self.split.folds
        cross_validates = "train" not in folds
        fits_again = self.refit_trainval or self.refit_full or cross_validates
        trains_on_all_rows = self.refit_full or (fits_again and "test" not in folds)
        scores_rows = (
            self.gate.compares_with_production or fits_again or self.replay or self.predictions
        )
        compares_predictions = (
            isinstance(self.replay, Tolerance) and self.replay.predictions is not None
        )

        self._refuse_if(
            isinstance(self.trainer, Command) and scores_rows,
            "predictions, comparisons, tolerances, refits and k folds score rows, "
            "but a Command has no predict",
        )
        self._refuse_if(
            self.gate.compares_with_production and trains_on_all_rows,
            "its gate compares on unseen rows, but its model trains on all",
        )
        self._refuse_if(
            self.refit_trainval and not cross_validates and folds != ["train", "val", "test"],
            "refit_trainval needs a val and a test fold",
        )
        self._refuse_if(
            self.replay and trains_on_all_rows and not compares_predictions,
            "its shipped model has no metrics, so only a Tolerance on predictions can check it",
        )

    def _check_reference_pin(self) -> None:
        """Refuse a reference to rows that a replay could not get again."""
        without_history = [source.name for source in self.sources if not source.has_history]
        self._refuse_if(
            without_history, f"a reference needs history, which {without_history} do not have"
        )
        self._refuse_if(
            any(source.own_classes() for source in self.sources),
            "a reference needs Delta or Iceberg sources, which a replay can read by itself",
        )
        self._refuse_if(
            callable(self.query), "a reference needs a SQL query, which a replay can run by itself"
        )

    def _expect(self, field_name: str, valid: bool, expected: str) -> None:
        """Refuse a field unless it is valid, saying what was expected and what was found."""
        value = getattr(self, field_name)
        self._refuse_if(not valid, f"{field_name} must be {expected}; found {value!r}")

    def _expect_type(self, field_name: str, field_type: type | UnionType, expected: str) -> None:
        self._expect(field_name, isinstance(getattr(self, field_name), field_type), expected)

    def _refuse_if(self, condition: object, problem: str) -> None:
        require(not condition, f"Pipeline {self.name}: {problem}.")


def _is_module_name(name: object) -> bool:
    return isinstance(name, str) and all(part.isidentifier() for part in name.split("."))
