"""Fitting and scoring one training spec. The builder and the verifier each do it on a workbench of their own."""

import json
import logging
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from repro_pipelines.data import keys
from repro_pipelines.data.rows import with_folds
from repro_pipelines.errors import TrainerError, summary
from repro_pipelines.execution import outputs, trees
from repro_pipelines.execution.jobs import Job
from repro_pipelines.execution.runner import Runner, Session
from repro_pipelines.pipeline import FOLD_COLUMN, Compute
from repro_pipelines.store.keys import Role
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records import fits
from repro_pipelines.store.records.base import canonical
from repro_pipelines.store.records.model import Runtime, TrainingSpec

log = logging.getLogger(__name__)

WORKER = ("python", "../worker.py")


@dataclass(frozen=True)
class Trained:
    """The model to ship, and the metrics of every fit."""

    folder: Path
    files: dict[str, str]
    metrics: dict[str, float]
    prediction_schema: pl.Schema | None = None


@dataclass(frozen=True)
class Scores:
    metrics: dict[str, float]
    predictions: dict[str, pl.Series]
    resamples: list[dict[str, float]]


@dataclass(frozen=True)
class Workbench:
    store: Store
    session: Session
    spec: TrainingSpec
    compute: Compute
    folder: Path

    @property
    def runtime(self) -> Runtime:
        return self.session.runtime

    def train(self) -> Trained:
        found, schema = dict[str, dict[str, float]](), None
        for fit in self.spec.fits:
            if len(self.spec.fits) > 1:
                log.info("Fitting %s, on %s.", fit.name, ", ".join(fit.train))
            # A Command scores itself, so it needs the test fold. A module's `fit` never has it.
            visible = {"val": fit.val} if self.spec.module else fit.scored
            sets = {"train": self._together(fit.train), **{label: fold for label, fold in visible.items() if fold}}
            output = self._run(self.spec.command, sets)
            files = outputs.model_files(output / "model")
            if not self.spec.module:
                found[fit.name] = outputs.metrics(output)
                continue
            # A fit with nothing held out still shows that its saved files can predict.
            scores = self.score(output / "model", fit.scored or {"check": fit.train[-1]}, fit.scored)
            found[fit.name], schema = scores.metrics, pl.Schema({"prediction": scores.predictions.popitem()[1].dtype})
        return Trained(output / "model", files, fits.named_metrics(found), schema)

    def samples(self) -> tuple[dict[str, float], ...]:
        """The metrics of one training for each of a stochastic spec's seeds."""
        found = []
        for seed in self.spec.stochastic.seeds if self.spec.stochastic else ():
            log.info("Training with seed %s.", seed)
            trained = replace(self, spec=self.spec.model_copy(update={"seed": seed})).train()
            found.append(trained.metrics)
            shutil.rmtree(trained.folder)
        return tuple(found)

    def _together(self, folds: Sequence[str]) -> str:
        """The name of a set of rows that has all these folds, in key order."""
        name = "+".join(folds)
        if not (file := self.folder / f"data/{name}.parquet").exists():
            rows = pl.concat(pl.read_parquet(self.folder / f"data/{fold}.parquet") for fold in folds)
            _write_rows(rows[keys.order(rows, self.spec.key_columns)], file)
        return name

    @contextmanager
    def other_rows(self, name: str, rows: pl.DataFrame, predictions: pl.Series | None) -> Iterator[None]:
        """Make other rows available to `score`. With `predictions`, it evaluates those instead of predicting."""
        _write_rows(rows, self.folder / f"data/{name}.parquet")
        if predictions is not None:
            _write_rows(predictions.to_frame(), self.folder / f"data/{name}.predictions")
        try:
            yield
        finally:
            for file in self.folder.glob(f"data/{name}.*"):
                file.unlink()

    def score(
        self, model: Path, sets: Mapping[str, str], evaluated: Collection[str], resampling: object = None
    ) -> Scores:
        """Predict with the files in `model`. `sets` maps labels to rows; metrics start with an evaluated label."""
        assert self.spec.module
        command = [*WORKER, "score", self.spec.module, self.spec.target or "", json.dumps(resampling), *evaluated]
        output = self._run(command, sets, model)
        files = {name: outputs.plain_file(output / f"{name}.parquet", "predictions") for name in sets}
        try:
            predictions = {name: pl.read_parquet(file, glob=False).to_series() for name, file in files.items()}
        except pl.exceptions.PolarsError as error:
            raise TrainerError(f"The trainer's predictions do not read: {summary(error)}") from error
        scores = Scores(
            outputs.metrics(output) if evaluated else {}, predictions, outputs.resamples(output) if resampling else []
        )
        shutil.rmtree(output.parent, ignore_errors=True)
        return scores

    def _run(self, command: Sequence[str], sets: Mapping[str, str], model: Path | None = None) -> Path:
        """Lay out a fresh folder with only what this step may read, run the step, and return its output."""
        job = Path(tempfile.mkdtemp(dir=self.folder))

        (job / "data").mkdir()
        for label, name in sets.items():
            for file in self.folder.glob(f"data/{name}.*"):
                os.link(file, job / "data" / f"{label}{file.suffix}")
        _link(self.folder / "inputs", job / "inputs")
        if model:
            _link(model, job / "model")
        elif self.spec.parent:
            _link(self.folder / "parent", job / "parent")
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
            "TRAINING_GPU": str(int(self.spec.gpu)),
            "TRAINING_WORKERS": str(self.spec.workers),
            **({"TRAINING_WARM_START": "../parent"} if self.spec.parent else {}),
            **({"TRAINING_MODEL": "../model"} if model else {}),
        }
        self.session.run(Job(command, job, variables, self.compute))
        return job / "output"


def _link(source: Path, target: Path) -> None:
    """Make the files under `source` appear under `target` without copying them."""
    for name in (path.relative_to(source) for path in source.rglob("*") if path.is_file()):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        os.link(source / name, target / name)


@contextmanager
def workbench(
    store: Store, runner: Runner, role: Role, spec: TrainingSpec, folds_id: str | None, limits: Compute
) -> Iterator[Workbench]:
    """Everything that the spec names, freshly read from the store and verified, in a temporary folder."""
    with tempfile.TemporaryDirectory(prefix="repro-") as name:
        folder = Path(name).resolve()
        (folder / "data").mkdir()
        if folds_id:
            _write_folds(store, folds_id, folder / "data")
        for input_name, item in spec.inputs.items():
            trees.unpack(store, item.tree, folder / "inputs" / input_name)
        for path, weights in spec.parent.references().items() if spec.parent and folds_id else ():
            weights.check(store, copy_to=folder / "parent" / path)
        compute = replace(limits, threads=spec.threads, workers=spec.workers, gpu=spec.gpu)
        yield Workbench(store, runner.session(store, spec, role), spec, compute, folder)


def _write_folds(store: Store, folds_id: str, folder: Path) -> None:
    rows = with_folds(store, folds_id)
    for fold in rows[FOLD_COLUMN].unique():
        _write_rows(rows.filter(pl.col(FOLD_COLUMN) == fold).drop(FOLD_COLUMN), folder / f"{fold}.parquet")


def _write_rows(rows: pl.DataFrame, file: Path) -> None:
    # Row groups of a fixed size reach every trainer as the same chunks, and so sum in the same order.
    rows.rechunk().write_parquet(file, compression="lz4", row_group_size=2**18)
