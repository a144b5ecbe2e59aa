"""Run a trainer module as a command: `worker.py fit`, then `worker.py score` in a new process.

This file is copied into the training environment, which has Polars but neither Dagster nor this package.
Scoring in a process of its own shows that the saved files, not leftover memory, make the predictions.
"""

import importlib
import importlib.util
import json
import os
import random
import sys
import traceback
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl


@dataclass(frozen=True)
class Run:
    """What `fit` is given beside its rows."""

    params: dict[str, Any]
    seed: int
    model_dir: Path
    val: pl.DataFrame | None
    inputs: dict[str, Path]
    threads: int
    workers: int
    warm_start: Path | None


def _setting(name: str) -> str:
    return os.environ[f"TRAINING_{name}"]


def _seed() -> None:
    seed = int(_setting("SEED"))
    random.seed(seed)
    pl.set_random_seed(seed)
    if importlib.util.find_spec("numpy"):
        importlib.import_module("numpy").random.seed(seed)
    if importlib.util.find_spec("torch"):
        torch = importlib.import_module("torch")
        torch.manual_seed(seed)
        if _setting("GPU") == "1":
            if not torch.cuda.is_available():
                sys.exit("The pipeline asks for a GPU, and PyTorch finds none")
            torch.use_deterministic_algorithms(True)
            torch.backends.cudnn.benchmark = False


def _fit(trainer: Any, folds: dict[str, Path], output: Path) -> None:
    run = Run(
        params=json.loads(Path(_setting("PARAMS")).read_text()),
        seed=int(_setting("SEED")),
        model_dir=output / "model",
        val=pl.read_parquet(folds["val"]) if "val" in folds else None,
        inputs={name: Path(path) for name, path in json.loads(_setting("INPUTS")).items()},
        threads=int(_setting("THREADS")),
        workers=int(_setting("WORKERS")),
        warm_start=Path(_setting("WARM_START")) if "TRAINING_WARM_START" in os.environ else None,
    )
    rows = pl.read_parquet(folds["train"])
    _seed()
    trainer.fit(rows, run)


def _score(
    trainer: Any, folds: dict[str, Path], output: Path, target: str, *evaluated: str
) -> None:
    if importlib.util.find_spec("joblib"):
        # A forest's threads add up in any order. That breaks ties at random, which moves ranking metrics.
        importlib.import_module("joblib").parallel_config(backend="sequential")
    metrics: dict[str, Any] = {}
    for fold, file in folds.items():
        rows = pl.read_parquet(file)
        _seed()
        features = pl.DataFrame([column for column in rows if column.name != target])
        predictions = _one_per_row(trainer.predict(features, Path(_setting("MODEL"))), rows)
        pl.DataFrame({"prediction": predictions}).write_parquet(
            output / f"{fold}.parquet", compression="lz4"
        )
        if fold in evaluated:
            metrics |= {
                f"{fold}_{name}": value
                for name, value in _metrics(trainer, rows, predictions).items()
            }
    (output / "metrics.json").write_text(json.dumps(metrics, default=_plain))


def _evaluate(
    trainer: Any, files: dict[str, Path], output: Path, draws: list[int | None], group: str | None
) -> None:
    """Several models' predictions, for each draw: the rows as they are, or the bootstrap resample of that seed."""
    rows, models = (pl.read_parquet(files[name]).rechunk() for name in ("rows", "predictions"))
    series = [column.alias("prediction") for column in models]
    numbers = pl.int_range(rows.height, dtype=pl.UInt32, eager=True).alias("row")
    # A group's rows are not independent, so they are drawn together.
    units = (
        numbers.to_frame().group_by(rows[group].alias("unit"), maintain_order=True).agg("row")
        if group
        else None
    )

    def each_model() -> Iterator[pl.Series]:
        for predictions in series:
            _seed()  # An `evaluate` that draws at random draws the same for every model.
            yield predictions

    def evaluated(seed: int | None) -> list[dict[str, Any]]:
        if seed is None:
            return [_metrics(trainer, rows, predictions) for predictions in each_model()]
        drawn = (numbers if units is None else units["row"]).sample(
            fraction=1, with_replacement=True, seed=seed
        )
        drawn = (
            drawn if units is None else drawn.explode()
        ).sort()  # In order, they are gathered much faster.
        resample = rows[drawn]
        try:
            return [
                dict(trainer.evaluate(resample, predictions.gather(drawn)))
                for predictions in each_model()
            ]
        except (ValueError, ZeroDivisionError):  # A resample with one class, say, has no AUC.
            return [{}] * len(series)

    (output / "evaluations.json").write_text(
        json.dumps(list(map(evaluated, draws)), default=_plain)
    )


def _metrics(trainer: Any, rows: pl.DataFrame, predictions: pl.Series) -> dict[str, Any]:
    found = trainer.evaluate(rows, predictions)
    if not isinstance(found, Mapping) or not found:
        sys.exit(f"evaluate must return a dict of metrics that is not empty; it gave {found!r}")
    return dict(found)


def _one_per_row(predictions: Any, rows: pl.DataFrame) -> pl.Series:
    if predictions is None:
        sys.exit("predict must return one prediction for each row; it returned None")
    series = predictions if isinstance(predictions, pl.Series) else pl.Series(predictions)
    if len(series) != rows.height:
        sys.exit(
            f"predict must return one prediction for each of {rows.height} rows; it returned {len(series)}"
        )
    return series


def _plain(value: Any) -> Any:
    """NumPy and PyTorch scalars as numbers. Anything else is left for the runner to refuse by name."""
    try:
        return float(value)
    except (TypeError, ValueError):
        return repr(value)


def main(step: str, module: str, target: str, *arguments: str) -> None:
    sys.path[0] = str(Path.cwd())
    _seed()
    trainer = importlib.import_module(module)
    if missing := [name for name in ("fit", "predict", "evaluate") if not hasattr(trainer, name)]:
        sys.exit(
            f"{module} must define fit, predict and evaluate; it has no {' or '.join(missing)}"
        )
    folds = {file.stem: file for file in sorted(Path(_setting("DATA")).glob("*.parquet"))}
    output = Path(_setting("OUTPUT"))
    if step == "fit":
        _fit(trainer, folds, output)
    elif step == "score":
        _score(trainer, folds, output, target, *arguments)
    else:
        _evaluate(trainer, folds, output, *map(json.loads, arguments))


def _report(error: Exception) -> None:
    """The trainer's own frames, with the paths that it has in the project."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [
        f for f in report.stack if f.filename != __file__ and "importlib" not in f.filename
    ]
    sys.exit("".join(report.format()).replace(f"{Path.cwd()}/", "").rstrip())


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Exception as error:
        _report(error)
