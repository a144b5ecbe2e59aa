"""Running a trainer module as a command: `worker.py STEP MODULE TARGET [ARGUMENT...]`.

The step is `fit`, `score` or `evaluate`. Scoring in a process of its own shows that the saved
files, not leftover memory, make the predictions.

This file is copied into the training environment, which has Polars but neither Dagster nor this
package. It starts several times in each run, so it imports no more than it needs.
"""

import importlib
import importlib.util
import inspect
import json
import os
import random
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import polars as pl

_TRAINER_FUNCTIONS = ("fit", "predict", "evaluate")
_PREDICTION = "prediction"


@dataclass(frozen=True)
class Run:
    """What `fit` is given beside its rows.

    Attributes:
        params: The pipeline's parameters, with this run's overrides.
        seed: The seed that Python, Polars, NumPy and PyTorch have been given.
        model_dir: The folder to save the model's files in.
        val: The validation rows, if this fit holds them out.
        inputs: The path of each of the pipeline's inputs, by its name.
        threads: How many threads the trainer may use.
        workers: How many processes it may use.
        warm_start: The folder with the weights to start from, or None for a cold start.
    """

    params: dict[str, Any]
    seed: int
    model_dir: Path
    val: pl.DataFrame | None
    inputs: dict[str, Path]
    threads: int
    workers: int
    warm_start: Path | None


def main(step: str, module: str, target: str, *arguments: str) -> None:
    """Import the trainer from the working folder, and run one step with it."""
    sys.path[0] = str(Path.cwd())
    _seed()  # A module may draw at random as it is imported.
    trainer = _import_trainer(module)
    data = Path(os.environ["TRAINING_DATA"])
    files = {file.stem: file for file in sorted(data.glob("*.parquet"))}
    output = Path(os.environ["TRAINING_OUTPUT"])
    if step == "fit":
        _fit(trainer, files, output)
    elif step == "score":
        _score(trainer, files, output, target, evaluated=arguments)
    else:
        draws, group = map(json.loads, arguments)
        _evaluate(trainer, files, output, draws, group)


def _import_trainer(module: str) -> ModuleType:
    trainer = importlib.import_module(module)
    if missing := [name for name in _TRAINER_FUNCTIONS if not hasattr(trainer, name)]:
        sys.exit(
            f"{module} must define fit, predict and evaluate; it has no {' or '.join(missing)}"
        )
    return trainer


def _seed() -> None:
    """Reset the global random generator of each library that is installed."""
    seed = int(os.environ["TRAINING_SEED"])
    random.seed(seed)
    pl.set_random_seed(seed)
    if importlib.util.find_spec("numpy"):
        importlib.import_module("numpy").random.seed(seed)
    if importlib.util.find_spec("torch"):
        _seed_torch(seed)


def _seed_torch(seed: int) -> None:
    """Seed PyTorch, and on a GPU keep it to deterministic algorithms."""
    torch = importlib.import_module("torch")
    torch.manual_seed(seed)
    if os.environ["TRAINING_GPU"] == "1":
        if not torch.cuda.is_available():
            sys.exit("The pipeline asks for a GPU, and PyTorch finds none")
        torch.use_deterministic_algorithms(True)
        torch.backends.cudnn.benchmark = False


def _fit(trainer: ModuleType, files: dict[str, Path], output: Path) -> None:
    """Have the trainer fit the training rows, and save its model under `output`."""
    warm_start = os.environ.get("TRAINING_WARM_START")
    run = Run(
        params=json.loads(Path(os.environ["TRAINING_PARAMS"]).read_text()),
        seed=int(os.environ["TRAINING_SEED"]),
        model_dir=output / "model",
        val=pl.read_parquet(files["val"]) if "val" in files else None,
        inputs=_inputs(),
        threads=int(os.environ["TRAINING_THREADS"]),
        workers=int(os.environ["TRAINING_WORKERS"]),
        warm_start=Path(warm_start) if warm_start else None,
    )
    rows = pl.read_parquet(files["train"])
    _seed()
    trainer.fit(rows, run)


def _inputs() -> dict[str, Path]:
    """Return the path of each of the pipeline's inputs, by its name."""
    paths = json.loads(os.environ["TRAINING_INPUTS"])
    return {name: Path(path) for name, path in paths.items()}


def _score(
    trainer: ModuleType, files: dict[str, Path], output: Path, target: str, evaluated: Sequence[str]
) -> None:
    """Write the predictions for each file, and the metrics of those whose label is `evaluated`."""
    if importlib.util.find_spec("joblib"):
        # A forest's threads add up in any order. That breaks ties at random, which moves ranking
        # metrics.
        importlib.import_module("joblib").parallel_config(backend="sequential")
    metrics = {}
    for label, file in files.items():
        rows = pl.read_parquet(file)
        _seed()
        predictions = _predict(trainer, rows, target)
        table = pl.DataFrame({_PREDICTION: predictions})
        table.write_parquet(output / f"{label}.parquet", compression="lz4")
        if label in evaluated:
            for name, value in _metrics(trainer, rows, predictions).items():
                metrics[f"{label}_{name}"] = value
    _write_json(metrics, output / "metrics.json")


def _predict(trainer: ModuleType, rows: pl.DataFrame, target: str) -> pl.Series:
    """Return the trainer's prediction for each row. It is not shown the target."""
    features = pl.DataFrame([column for column in rows if column.name != target])
    keywords = {"inputs": _inputs()} if _asks_for_inputs(trainer.predict) else {}
    predictions = trainer.predict(features, Path(os.environ["TRAINING_MODEL"]), **keywords)
    if predictions is None:
        sys.exit("predict must return one prediction for each row; it returned None")
    series = predictions if isinstance(predictions, pl.Series) else pl.Series(predictions)
    if len(series) != rows.height:
        sys.exit(
            f"predict must return one prediction for each of {rows.height} rows; "
            f"it returned {len(series)}"
        )
    return series


def _asks_for_inputs(predict: Callable[..., Any]) -> bool:
    """Tell whether `predict` has a parameter named `inputs`, besides its rows and its folder."""
    try:
        signature = inspect.signature(predict)
        signature.bind_partial("rows", "model_dir", inputs={})
    except (TypeError, ValueError, NameError):  # Some callables have no signature that reads.
        return False
    parameter = signature.parameters.get("inputs")
    return parameter is not None and parameter.kind is not parameter.VAR_KEYWORD


def _metrics(trainer: ModuleType, rows: pl.DataFrame, predictions: pl.Series) -> dict[str, Any]:
    """Return the trainer's metrics for these predictions, of which there must be some."""
    metrics = trainer.evaluate(rows, predictions)
    if not isinstance(metrics, Mapping) or not metrics:
        sys.exit(f"evaluate must return a dict of metrics that is not empty; it gave {metrics!r}")
    return dict(metrics)


def _evaluate(
    trainer: ModuleType,
    files: dict[str, Path],
    output: Path,
    draws: list[int | None],
    group: str | None,
) -> None:
    """Write the metrics of several models' predictions, for each draw.

    A draw is the seed of a bootstrap resample, or None for the rows as they are.
    """
    rows = pl.read_parquet(files["rows"]).rechunk()
    side_by_side = pl.read_parquet(files["predictions"]).rechunk()
    by_model = [column.alias(_PREDICTION) for column in side_by_side]
    units = _sampling_units(rows, group)
    by_draw = []
    for seed in draws:
        if seed is None:
            by_draw.append(_evaluate_rows(trainer, rows, by_model))
        else:
            by_draw.append(_evaluate_resample(trainer, rows, by_model, _resample(units, seed)))
    _write_json(by_draw, output / "evaluations.json")


def _sampling_units(rows: pl.DataFrame, group: str | None) -> pl.Series:
    """Return what a resample draws from: row numbers, or a list of them for each group.

    A group's rows are not independent, so they are drawn together.
    """
    row_numbers = pl.int_range(rows.height, dtype=pl.UInt32, eager=True).alias("row")
    if not group:
        return row_numbers
    groups = row_numbers.to_frame().group_by(rows[group].alias("unit"), maintain_order=True)
    return groups.agg("row")["row"]


def _resample(units: pl.Series, seed: int) -> pl.Series:
    """Return the row numbers of one bootstrap resample."""
    row_numbers = units.sample(fraction=1, with_replacement=True, seed=seed)
    if row_numbers.dtype == pl.List:
        row_numbers = row_numbers.explode()
    return row_numbers.sort()  # In order, they are gathered much faster.


def _evaluate_rows(
    trainer: ModuleType, rows: pl.DataFrame, by_model: list[pl.Series]
) -> list[dict[str, Any]]:
    """Return each model's metrics on the rows as they are."""
    metrics = []
    for predictions in by_model:
        _seed()  # An `evaluate` that draws at random draws the same for every model.
        metrics.append(_metrics(trainer, rows, predictions))
    return metrics


def _evaluate_resample(
    trainer: ModuleType, rows: pl.DataFrame, by_model: list[pl.Series], row_numbers: pl.Series
) -> list[dict[str, Any]]:
    """Return each model's metrics on a resample, or none for any if one's are undefined."""
    resample = rows[row_numbers]
    metrics = []
    try:
        for predictions in by_model:
            _seed()
            metrics.append(dict(trainer.evaluate(resample, predictions.gather(row_numbers))))
    except (ValueError, ZeroDivisionError):  # A resample with one class, say, has no AUC.
        return [{} for _ in by_model]
    return metrics


def _write_json(metrics: object, file: Path) -> None:
    file.write_text(json.dumps(metrics, default=_as_number))


def _as_number(value: Any) -> float | str:
    """Convert a NumPy or PyTorch scalar. Anything else is left for the runner to refuse by name."""
    try:
        return float(value)
    except (TypeError, ValueError):
        return repr(value)


def _trainer_traceback(error: Exception) -> str:
    """Return a traceback of the trainer's own frames, with the paths that it has in the project."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [
        frame
        for frame in report.stack
        if frame.filename != __file__ and "importlib" not in frame.filename
    ]
    return "".join(report.format()).replace(f"{Path.cwd()}/", "").rstrip()


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Exception as error:
        sys.exit(_trainer_traceback(error))
