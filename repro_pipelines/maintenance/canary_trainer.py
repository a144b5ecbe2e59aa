"""The canaries' trainer, as a module or as a Command. It runs confined, without this package.

With the parameter `repeats` off, its model is different each time, and its metrics are not. So only
a comparison of files and predictions can tell.
"""

import json
import os
from pathlib import Path
from typing import Any


def fit(_rows: Any, run: Any) -> None:
    """Save the model."""
    _save(run.model_dir, run.params)


def predict(rows: Any, model_dir: Path) -> list[float]:
    """Return the model's one weight for each row."""
    return [float((model_dir / "weight").read_text())] * len(rows)


def evaluate(_rows: Any, _predictions: Any) -> dict[str, float]:
    """Return the same metrics for any model."""
    return {"score": 1.0}


def _save(model_dir: Path, params: dict[str, Any]) -> None:
    weight = 1 if params["repeats"] else int(os.urandom(6).hex(), 16)
    (model_dir / "weight").write_text(str(weight))


def _run_as_command() -> None:
    output = Path(os.environ["TRAINING_OUTPUT"])
    _save(output / "model", json.loads(Path(os.environ["TRAINING_PARAMS"]).read_text()))
    (output / "metrics.json").write_text(json.dumps(evaluate(None, None)))


if __name__ == "__main__":
    _run_as_command()
