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
from collections.abc import Mapping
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
    trainer: Any, folds: dict[str, Path], output: Path, target: str, resampling: Any, evaluated: tuple[str, ...]
) -> None:
    if importlib.util.find_spec("joblib"):
        # A forest's threads add up in any order. That breaks ties at random, which moves ranking metrics.
        importlib.import_module("joblib").parallel_config(backend="sequential")
    metrics: dict[str, Any] = {}
    for fold, file in folds.items():
        rows = pl.read_parquet(file)
        _seed()
        if (given := file.with_suffix(".predictions")).exists():
            predictions = pl.read_parquet(given).to_series()
        else:
            features = pl.DataFrame([column for column in rows if column.name != target])
            predictions = _one_per_row(trainer.predict(features, Path(_setting("MODEL"))), rows)
        pl.DataFrame({"prediction": predictions}).write_parquet(output / f"{fold}.parquet")
        if fold in evaluated:
            found = trainer.evaluate(rows, predictions)
            if not isinstance(found, Mapping) or not found:
                sys.exit(f"evaluate must return a dict of metrics that is not empty; for {fold} it gave {found!r}")
            metrics |= {f"{fold}_{name}": value for name, value in found.items()}
            if resampling:
                drawn = _resampled(trainer, rows, predictions, **resampling)
                (output / "resamples.json").write_text(json.dumps(drawn, default=_plain))
    (output / "metrics.json").write_text(json.dumps(metrics, default=_plain))


def _resampled(trainer: Any, rows: pl.DataFrame, predictions: pl.Series, count: int, group: str | None) -> list[Any]:
    """A group's rows are not independent, so they are drawn together."""
    numbers = pl.DataFrame({"row": range(rows.height), "unit": rows[group] if group else range(rows.height)})
    units, found = numbers.group_by("unit", maintain_order=True).agg("row")["row"], []
    for seed in range(count):
        drawn = units.sample(fraction=1, with_replacement=True, seed=seed).explode()
        try:
            found.append(dict(trainer.evaluate(rows[drawn], predictions.gather(drawn))))
        except (ValueError, ZeroDivisionError):
            found.append({})
    return found


def _one_per_row(predictions: Any, rows: pl.DataFrame) -> pl.Series:
    if predictions is None:
        sys.exit("predict must return one prediction for each row; it returned None")
    series = predictions if isinstance(predictions, pl.Series) else pl.Series(predictions)
    if len(series) != rows.height:
        sys.exit(f"predict must return one prediction for each of {rows.height} rows; it returned {len(series)}")
    return series


def _plain(value: Any) -> Any:
    """NumPy and PyTorch scalars as numbers. Anything else is left for the runner to refuse by name."""
    try:
        return float(value)
    except (TypeError, ValueError):
        return repr(value)


def main(step: str, module: str, target: str, resampling: str = "null", *evaluated: str) -> None:
    sys.path[0] = str(Path.cwd())
    _seed()
    trainer = importlib.import_module(module)
    if missing := [name for name in ("fit", "predict", "evaluate") if not hasattr(trainer, name)]:
        sys.exit(f"{module} must define fit, predict and evaluate; it has no {' or '.join(missing)}")
    folds = {file.stem: file for file in sorted(Path(_setting("DATA")).glob("*.parquet"))}
    if step == "fit":
        _fit(trainer, folds, Path(_setting("OUTPUT")))
    else:
        _score(trainer, folds, Path(_setting("OUTPUT")), target, json.loads(resampling), evaluated)


def _report(error: Exception) -> None:
    """The trainer's own frames, with the paths that it has in the project."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [f for f in report.stack if f.filename != __file__ and "importlib" not in f.filename]
    sys.exit("".join(report.format()).replace(f"{Path.cwd()}/", "").rstrip())


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Exception as error:
        _report(error)
