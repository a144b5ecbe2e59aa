"""Fitting and scoring one training spec. The builder and the verifier each do it on a workbench of their own."""

import json
import logging
import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from repro_pipelines.data import ids
from repro_pipelines.data.rows import require_as_recorded, with_folds
from repro_pipelines.errors import IntegrityError, TrainerError, listed, summary
from repro_pipelines.execution import outputs
from repro_pipelines.execution.code import trees
from repro_pipelines.execution.outputs import Metrics
from repro_pipelines.execution.runners.jobs import Job
from repro_pipelines.execution.runners.runner import Runner, Session
from repro_pipelines.pipeline import FOLD_COLUMN, Compute
from repro_pipelines.store import format_1
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import canonical
from repro_pipelines.store.records.metrics import (
    named_metrics,
)
from repro_pipelines.store.records.model import Runtime, TrainingSpec
from repro_pipelines.store.records.references import blob, copy_all, save_blob
from repro_pipelines.trust.keys import Role

log = logging.getLogger(__name__)

WORKER = ("python", "../worker.py")


def save_worker(store: Store) -> str:
    """Store this release's worker, which a spec then names, and return its digest.

    A model is always run with the worker that it was trained with, so worker.py may change freely.
    How a job's folder is laid out and how a worker is called may not: stored workers depend on it.
    """
    return save_blob(store, Path(__file__).with_name("worker.py").read_bytes())


@dataclass(frozen=True)
class Trained:
    """The model to ship, and the metrics of every fit."""

    folder: Path
    files: dict[str, str]
    metrics: Metrics
    prediction_schema: pl.Schema | None = None


@dataclass(frozen=True)
class Scores:
    metrics: Metrics
    predictions: dict[str, pl.Series]


@dataclass(frozen=True)
class TrainingWorkspace:
    store: Store
    session: Session
    spec: TrainingSpec
    compute: Compute
    folder: Path

    @property
    def runtime(self) -> Runtime:
        return self.session.runtime

    def train(self) -> Trained:
        found, schema = dict[str, Metrics](), None
        for fit in self.spec.fits:
            if len(self.spec.fits) > 1:
                log.info("Fitting %s, on %s.", fit.name, ", ".join(fit.train))
            # A Command scores itself, so it needs the test fold. A module's `fit` never has it.
            visible = {"val": fit.val} if self.spec.module else fit.scored
            sets = {"train": self._together(fit.train), **self.folds(visible)}
            output = self._run(self.spec.command, sets)
            files = outputs.model_files(output / "model")
            if not self.spec.module:
                found[fit.name] = outputs.read_metrics(output)
                continue
            # A fit with nothing held out still shows that its saved files can predict.
            scores = self.score(
                output / "model", self.folds(fit.scored or {"check": fit.train[-1]}), fit.scored
            )
            found[fit.name], schema = (
                scores.metrics,
                pl.Schema({"prediction": scores.predictions.popitem()[1].dtype}),
            )
        return Trained(output / "model", files, named_metrics(found), schema)

    def samples(self) -> tuple[Metrics, ...]:
        """The metrics of one training for each of a stochastic spec's seeds."""
        found = []
        for seed in self.spec.stochastic.seeds if self.spec.stochastic else ():
            log.info("Training with seed %s.", seed)
            trained = replace(self, spec=self.spec.model_copy(update={"seed": seed})).train()
            found.append(trained.metrics)
            shutil.rmtree(trained.folder)
        return tuple(found)

    def folds(self, labelled: Mapping[str, str | None] | None = None) -> dict[str, Path]:
        """The files of these folds by their labels, or of every fold by its name."""
        every = {file.stem: file for file in sorted(self.folder.glob("folds/*.parquet"))}
        if missing := [fold for fold in (labelled or {}).values() if fold and fold not in every]:
            raise IntegrityError(
                f"The training needs fold {listed(missing)}, and its rows have {listed(every)}."
            )
        return (
            every
            if labelled is None
            else {label: every[fold] for label, fold in labelled.items() if fold}
        )

    def _together(self, folds: Sequence[str]) -> Path:
        """The rows of all these folds, in key order."""
        first, *others = self.folds({fold: fold for fold in folds}).values()
        if not others:
            return first
        if not (file := self.folder / f"{'+'.join(folds)}.parquet").exists():
            rows = pl.read_parquet([first, *others], glob=False)
            _write_rows(rows[ids.order(rows, self.spec.key_columns)], file)
        return file

    @contextmanager
    def staged(self, rows: pl.DataFrame) -> Iterator[Path]:
        """Other rows than the folds', as a file for `score` and `evaluate`."""
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            _write_rows(rows, file := Path(folder, "rows.parquet"))
            yield file

    def score(self, model: Path, sets: Mapping[str, Path], evaluated: Collection[str]) -> Scores:
        """Predict each labelled set of rows with the files in `model`. Metrics start with an evaluated label."""
        with self._worker("score", evaluated, sets, model) as output:
            files = {
                label: outputs.require_plain_file(output / f"{label}.parquet", "predictions")
                for label in sets
            }
            try:
                predictions = {
                    label: pl.read_parquet(file, glob=False).to_series()
                    for label, file in files.items()
                }
            except pl.exceptions.PolarsError as error:
                raise TrainerError(
                    f"The trainer's predictions do not read: {summary(error)}"
                ) from error
            return Scores(outputs.read_metrics(output) if evaluated else {}, predictions)

    def evaluate(
        self, rows: Path, predictions: Path, draws: Sequence[int | None], group: str | None
    ) -> list[list[Metrics]]:
        """For each draw, the metrics of each column of predictions. A draw is a resample's seed, or None for none."""
        sets = {"rows": rows, "predictions": predictions}
        with self._worker("evaluate", map(json.dumps, (draws, group)), sets) as output:
            return outputs.read_evaluations(output, draws)

    @contextmanager
    def _worker(
        self,
        step: str,
        arguments: Iterable[str],
        sets: Mapping[str, Path],
        model: Path | None = None,
    ) -> Iterator[Path]:
        assert self.spec.module
        output = self._run(
            [*WORKER, step, self.spec.module, self.spec.target or "", *arguments], sets, model
        )
        yield output
        shutil.rmtree(output.parent, ignore_errors=True)

    def _run(
        self, command: Sequence[str], sets: Mapping[str, Path], model: Path | None = None
    ) -> Path:
        """Lay out a fresh folder with only what this step may read, run the step, and return its output."""
        job = Path(tempfile.mkdtemp(dir=self.folder))
        (job / "data").mkdir()
        for label, file in sets.items():
            os.link(file, job / f"data/{label}.parquet")
        _link(self.folder / "inputs", job / "inputs")
        if model:
            _link(model, job / "model")
        else:
            _link(self.folder / "parent", job / "parent")
        (job / "output/model").mkdir(parents=True)
        (job / "params.json").write_bytes(canonical(self.spec.params))
        if self.spec.module:
            os.link(self.folder / "worker.py", job / "worker.py")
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
def open_workspace(
    store: Store,
    runner: Runner,
    role: Role,
    spec: TrainingSpec,
    folds_id: str | None,
    limits: Compute,
) -> Iterator[TrainingWorkspace]:
    """Everything that the spec names, freshly read from the store and verified, in a temporary folder."""
    with tempfile.TemporaryDirectory(prefix="repro-") as name:
        folder = Path(name).resolve()
        if folds_id:
            _write_folds(store, folds_id, folder / "folds", role)
        if spec.module:
            worker = blob(spec.worker).read(store) if spec.worker else format_1.worker()
            (folder / "worker.py").write_bytes(worker)
        for input_name, item in spec.inputs.items():
            trees.unpack(store, item.tree, folder / "inputs" / input_name)
        if spec.parent and folds_id:
            copy_all(store, spec.parent.references(), folder / "parent")
        compute = replace(limits, threads=spec.threads, workers=spec.workers, gpu=spec.gpu)
        yield TrainingWorkspace(
            store, runner.open_session(store, spec, role), spec, compute, folder
        )


def _write_folds(store: Store, folds_id: str, folder: Path, role: Role) -> None:
    found = with_folds(store, folds_id)
    if role == "verifier":
        require_as_recorded(store, folds_id, found)
    folder.mkdir()
    for (fold,), own in found.partition_by(FOLD_COLUMN, as_dict=True, include_key=False).items():
        _write_rows(own, folder / f"{fold}.parquet")


def _write_rows(rows: pl.DataFrame, file: Path) -> None:
    # Row groups of a fixed size reach every trainer as the same chunks, and so sum in the same order.
    rows.rechunk().write_parquet(file, compression="lz4", row_group_size=2**18)
