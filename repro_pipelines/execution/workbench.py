"""Fitting and scoring one training spec. The builder and the verifier each do it on a workbench of their own."""

import json
import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from repro_pipelines.data.folds import rows_with_folds
from repro_pipelines.errors import TrainerError, summary
from repro_pipelines.execution import environments, outputs, trees
from repro_pipelines.execution.environments import Installation
from repro_pipelines.execution.runner import Job, LocalRunner
from repro_pipelines.pipeline import FOLD_COLUMN, Compute
from repro_pipelines.store.keys import Role
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import canonical
from repro_pipelines.store.records.model import Runtime, TrainingSpec

WORKER = ("python", "../worker.py")


@dataclass(frozen=True)
class Fitted:
    folder: Path
    files: dict[str, str]
    metrics: dict[str, float] | None
    """A Command reports its own. A trainer module's come from `score`."""


@dataclass(frozen=True)
class Scores:
    metrics: dict[str, float]
    predictions: dict[str, pl.Series]


@dataclass(frozen=True)
class Workbench:
    store: Store
    runner: LocalRunner
    spec: TrainingSpec
    compute: Compute
    installation: Installation
    folder: Path
    folds: tuple[str, ...]

    @property
    def runtime(self) -> Runtime:
        return self.runner.observe(self.installation)

    @property
    def held_out(self) -> list[str]:
        return [fold for fold in self.folds if fold != "train"]

    def fit(self) -> Fitted:
        # A Command scores itself, so it needs the test fold. A module's `fit` never has it.
        visible = [fold for fold in self.folds if fold != "test" or not self.spec.module]
        output = self._run(self.spec.command, visible)
        files = outputs.model_files(output / "model")
        return Fitted(output / "model", files, None if self.spec.module else outputs.metrics(output))

    def add_rows(self, name: str, rows: pl.DataFrame, predictions: pl.Series | None = None) -> None:
        """Make other rows available to `score`. With `predictions`, it evaluates those instead of predicting."""
        _write_rows(rows, self.folder / f"data/{name}.parquet")
        if predictions is not None:
            _write_rows(predictions.to_frame(), self.folder / f"data/{name}.predictions")

    def score(self, model: Path, sets: Sequence[str], evaluated: Sequence[str] | None = None) -> Scores:
        """Predict these sets of rows with the files in `model`, and evaluate some: by default the held-out folds."""
        assert self.spec.module
        evaluated = self.held_out if evaluated is None else evaluated
        output = self._run([*WORKER, "score", self.spec.module, self.spec.target or "", *evaluated], sets, model)
        files = {name: outputs.plain_file(output / f"{name}.parquet", "predictions") for name in sets}
        try:
            predictions = {name: pl.read_parquet(file, glob=False).to_series() for name, file in files.items()}
        except pl.exceptions.PolarsError as error:
            raise TrainerError(f"The trainer's predictions do not read: {summary(error)}") from error
        return Scores(outputs.metrics(output) if evaluated else {}, predictions)

    def _run(self, command: Sequence[str], sets: Collection[str], model: Path | None = None) -> Path:
        """Lay out a fresh folder with only what this step may read, run the step, and return its output."""
        job = Path(tempfile.mkdtemp(dir=self.folder))
        trees.unpack(self.store, self.spec.code, job / "code")
        _link(
            self.folder / "data", job / "data", [file.name for file in self.folder.glob("data/*") if file.stem in sets]
        )
        _link(self.folder / "inputs", job / "inputs")
        if model:
            _link(model, job / "model")
        (job / "output/model").mkdir(parents=True)
        (job / "params.json").write_bytes(canonical(self.spec.params))
        shutil.copyfile(Path(__file__).with_name("worker.py"), job / "worker.py")
        inputs = {name: f"../inputs/{name}/{item.entry}" for name, item in self.spec.inputs.items()}
        # Relative paths, so that a model which records where it was made is the same everywhere.
        variables = {
            "TRAINING_DATA": "../data",
            "TRAINING_OUTPUT": "../output",
            "TRAINING_PARAMS": "../params.json",
            "TRAINING_INPUTS": json.dumps(inputs, sort_keys=True),
            "TRAINING_SEED": str(self.spec.seed),
            "TRAINING_THREADS": str(self.spec.threads),
            "TRAINING_WORKERS": str(self.spec.workers),
            **({"TRAINING_MODEL": "../model"} if model else {}),
        }
        self.runner.run(Job(command, job, variables), self.installation, self.compute)
        return job / "output"


def _link(source: Path, target: Path, names: Iterable[str | Path] | None = None) -> None:
    """Make these files, or all, appear under `target` without copying them."""
    if names is None:
        names = [path.relative_to(source) for path in source.rglob("*") if path.is_file()]
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        os.link(source / name, target / name)


@contextmanager
def workbench(
    store: Store, runner: LocalRunner, role: Role, spec: TrainingSpec, folds_id: str | None, limits: Compute
) -> Iterator[Workbench]:
    """Everything that the spec names, freshly read from the store and verified, in a temporary folder."""
    with tempfile.TemporaryDirectory(prefix="repro-") as name:
        folder = Path(name).resolve()
        (folder / "data").mkdir()
        folds = _write_folds(store, folds_id, folder / "data") if folds_id else ()
        for input_name, item in spec.inputs.items():
            trees.unpack(store, item.tree, folder / "inputs" / input_name)
        installation = environments.install(store, spec.environment, runner.cache / "environments" / role)
        compute = replace(limits, threads=spec.threads, workers=spec.workers)
        yield Workbench(store, runner, spec, compute, installation, folder, folds)


def _write_folds(store: Store, folds_id: str, folder: Path) -> tuple[str, ...]:
    rows = rows_with_folds(store, folds_id)
    folds = tuple(sorted(rows[FOLD_COLUMN].unique()))
    for fold in folds:
        _write_rows(rows.filter(pl.col(FOLD_COLUMN) == fold).drop(FOLD_COLUMN), folder / f"{fold}.parquet")
    return folds


def _write_rows(rows: pl.DataFrame, file: Path) -> None:
    # Row groups of a fixed size reach every trainer as the same chunks, and so sum in the same order.
    rows.rechunk().write_parquet(file, compression="lz4", row_group_size=2**18)
