"""Fitting and scoring one training spec.

The builder and the verifier each do it in a workspace of their own.
"""

import json
import logging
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
from repro_pipelines.execution import job_folder, outputs
from repro_pipelines.execution.code import trees
from repro_pipelines.execution.outputs import Metrics
from repro_pipelines.execution.runners.jobs import Job
from repro_pipelines.execution.runners.runner import Runner, Session
from repro_pipelines.pipeline import FOLD_COLUMN, Compute
from repro_pipelines.store import format_1
from repro_pipelines.store.objects import Store, sha256_of_file
from repro_pipelines.store.records.base import digest_of
from repro_pipelines.store.records.metrics import named_metrics
from repro_pipelines.store.records.model import Fit, Runtime, TrainingSpec
from repro_pipelines.store.records.references import blob, copy_all, save_blob
from repro_pipelines.trust.keys import Role

log = logging.getLogger(__name__)

WORKER_SOURCE = Path(__file__).with_name("worker.py")

_FOLDS = "folds"
# Row groups of a fixed size reach every trainer as the same chunks, and so sum in the same order.
_ROW_GROUP_SIZE = 2**18


def save_worker(store: Store) -> str:
    """Store this release's worker, which a spec then names, and return its digest.

    A model is always run with the worker that it was trained with, so worker.py may change freely.
    What a worker is given, which job_folder.py defines, may not.
    """
    return save_blob(store, WORKER_SOURCE.read_bytes())


@dataclass(frozen=True)
class TrainedModel:
    """A model that a trainer has saved, with its metrics."""

    folder: Path
    files: dict[str, str]
    """The digest of each file in `folder`, by its path there."""
    metrics: Metrics
    prediction_schema: pl.Schema | None = None
    """None for a Command, which does not predict."""
    predictions: str | None = None
    """The digest of the predictions that its metrics are of."""


@dataclass(frozen=True)
class Scores:
    """A model's predictions for each set of rows, by its label, and their metrics."""

    metrics: Metrics
    predictions: dict[str, pl.Series]
    digest: str = ""
    """Equal for two sets of predictions only if they are the same to the bit."""


@dataclass(frozen=True)
class TrainingWorkspace:
    """A folder with all that one spec names, and a session that runs its trainer."""

    store: Store
    session: Session
    spec: TrainingSpec
    compute: Compute
    folder: Path

    @property
    def runtime(self) -> Runtime:
        """Where the trainer runs, as observed here."""
        return self.session.runtime

    def train(self) -> TrainedModel:
        """Run each of the spec's fits, and return the last one's model with the metrics of all."""
        metrics_by_fit = {}
        for fit in self.spec.fits:
            if len(self.spec.fits) > 1:
                log.info("Fitting %s, on %s.", fit.name, ", ".join(fit.train))
            trained = self._fit(fit)
            metrics_by_fit[fit.name] = trained.metrics
        return replace(trained, metrics=named_metrics(metrics_by_fit))

    def metrics_by_seed(self) -> tuple[Metrics, ...]:
        """Train once with each of a stochastic spec's seeds, and return the metrics of each."""
        if self.spec.stochastic is None:
            return ()
        metrics_by_seed = []
        for seed in self.spec.stochastic.seeds:
            log.info("Training with seed %s.", seed)
            reseeded = replace(self, spec=self.spec.model_copy(update={"seed": seed}))
            trained = reseeded.train()
            metrics_by_seed.append(trained.metrics)
            shutil.rmtree(trained.folder)
        return tuple(metrics_by_seed)

    def fold_files(self, labelled: Mapping[str, str] | None = None) -> dict[str, Path]:
        """Return the files of these folds by their labels, or of every fold by its name."""
        files = {file.stem: file for file in sorted(self.folder.glob(f"{_FOLDS}/*.parquet"))}
        if labelled is None:
            return files
        if missing := [fold for fold in labelled.values() if fold not in files]:
            raise IntegrityError(
                f"The training needs fold {listed(missing)}, and its rows have {listed(files)}."
            )
        return {label: files[fold] for label, fold in labelled.items()}

    @contextmanager
    def staged(self, rows: pl.DataFrame) -> Iterator[Path]:
        """Yield a file of other rows than the folds', to give to `score` or `evaluate`."""
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            file = Path(folder, "rows.parquet")
            _write_rows(rows, file)
            yield file

    def score(self, model: Path, sets: Mapping[str, Path], evaluated: Collection[str]) -> Scores:
        """Predict each labelled set of rows with the files in `model`.

        The sets whose label is in `evaluated` also get metrics, whose names start with that label.
        """
        with self._run_worker("score", evaluated, sets, model) as output:
            predictions = {label: _read_predictions(output / f"{label}.parquet") for label in sets}
            metrics = outputs.read_metrics(output) if evaluated else {}
            files = {label: sha256_of_file(output / f"{label}.parquet") for label in sets}
            return Scores(metrics, predictions, digest_of(files))

    def evaluate(
        self, rows: Path, predictions: Path, draws: Sequence[int | None], group: str | None
    ) -> list[list[Metrics]]:
        """Return, for each draw, the metrics of each column of predictions.

        A draw is a resample's seed, or None for the rows as they are.
        """
        data = {"rows": rows, "predictions": predictions}
        with self._run_worker("evaluate", [json.dumps(draws), json.dumps(group)], data) as output:
            return outputs.read_evaluations(output, draws)

    def _fit(self, fit: Fit) -> TrainedModel:
        """Run one fit, and return its model with its own metrics."""
        data = {"train": self._merged_folds(fit.train)}
        if not self.spec.module:
            # A Command scores itself, so it needs the test fold. A module's `fit` never has it.
            data |= self.fold_files(fit.scored)
        elif fit.val:
            data |= self.fold_files({"val": fit.val})
        output = self._run(self.spec.command, data)
        model = output / "model"
        files = outputs.model_files(model)
        if not self.spec.module:
            return TrainedModel(model, files, outputs.read_metrics(output))

        # A fit with nothing held out still shows that its saved files can predict.
        predicted_folds = fit.scored or {"check": fit.train[-1]}
        scores = self.score(model, self.fold_files(predicted_folds), evaluated=fit.scored)
        *_, predictions = scores.predictions.values()
        schema = pl.Schema({"prediction": predictions.dtype})
        return TrainedModel(model, files, scores.metrics, schema, scores.digest)

    def _merged_folds(self, folds: Sequence[str]) -> Path:
        """Return a file with the rows of all these folds, in key order."""
        files = list(self.fold_files({fold: fold for fold in folds}).values())
        if len(files) == 1:
            return files[0]
        merged = self.folder / f"{'+'.join(folds)}.parquet"
        if not merged.exists():
            rows = pl.read_parquet(files, glob=False)
            _write_rows(rows[ids.sort_order(rows, self.spec.key_columns)], merged)
        return merged

    @contextmanager
    def _run_worker(
        self,
        step: str,
        arguments: Iterable[str],
        data: Mapping[str, Path],
        model: Path | None = None,
    ) -> Iterator[Path]:
        """Run one of the worker's steps, yield its output folder, and then remove its files."""
        assert self.spec.module
        command = job_folder.worker_command(step, self.spec.module, self.spec.target, *arguments)
        output = self._run(command, data, model)
        yield output
        shutil.rmtree(output.parent, ignore_errors=True)

    def _run(
        self, command: Sequence[str], data: Mapping[str, Path], model: Path | None = None
    ) -> Path:
        """Run a command in a fresh job folder, and return the folder with its output."""
        folder = job_folder.create(self.folder, self.spec, data, model)
        variables = job_folder.variables(self.spec, has_model=model is not None)
        self.session.run(Job(command, folder, variables, self.compute))
        return folder / "output"


@contextmanager
def open_workspace(
    store: Store,
    runner: Runner,
    role: Role,
    spec: TrainingSpec,
    folds_id: str | None,
    limits: Compute,
) -> Iterator[TrainingWorkspace]:
    """Yield a temporary workspace with all that the spec names, read from the store and verified.

    Without folds it can only score, so it does not get a warm start's parent either.
    """
    with tempfile.TemporaryDirectory(prefix="repro-") as temporary:
        folder = Path(temporary).resolve()
        if folds_id:
            _write_folds(store, folds_id, folder / _FOLDS, role)
        if spec.module:
            worker = blob(spec.worker).read(store) if spec.worker else format_1.worker()
            (folder / job_folder.WORKER).write_bytes(worker)
        for name, item in spec.inputs.items():
            trees.unpack(store, item.tree, folder / job_folder.INPUTS / name)
        if spec.parent and folds_id:
            copy_all(store, spec.parent.references(), folder / job_folder.PARENT)
        compute = replace(
            limits, threads=spec.threads, workers=spec.workers, gpu=spec.gpu, cpu=spec.cpu
        )
        session = runner.open_session(store, spec, role)
        yield TrainingWorkspace(store, session, spec, compute, folder)


def _write_folds(store: Store, folds_id: str, folder: Path, role: Role) -> None:
    """Write a file for each fold. The verifier first checks that the rows are as recorded."""
    rows = with_folds(store, folds_id)
    if role == "verifier":
        require_as_recorded(store, folds_id, rows)
    folder.mkdir()
    by_fold = rows.partition_by(FOLD_COLUMN, as_dict=True, include_key=False)
    for (fold,), fold_rows in by_fold.items():
        _write_rows(fold_rows, folder / f"{fold}.parquet")


def _write_rows(rows: pl.DataFrame, file: Path) -> None:
    rows.rechunk().write_parquet(file, compression="lz4", row_group_size=_ROW_GROUP_SIZE)


def _read_predictions(file: Path) -> pl.Series:
    outputs.require_plain_file(file, "predictions")
    try:
        return pl.read_parquet(file, glob=False).to_series()
    except pl.exceptions.PolarsError as error:
        raise TrainerError(f"The trainer's predictions do not read: {summary(error)}") from error
