"""Gradient-boosted trees over a flight's schedule and the weather at its origin."""

import pickle
from pathlib import Path
from typing import Any

import polars as pl
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss, roc_auc_score


def _features(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.drop("flight_id", "late", strict=False).cast({pl.String: pl.Categorical})


def fit(rows: pl.DataFrame, run: Any) -> None:
    model = HistGradientBoostingClassifier(
        **run.params, early_stopping=False, random_state=run.seed
    )
    model.fit(_features(rows), rows["late"])
    print(f"fitted {model.n_iter_} trees")
    (run.model_dir / "model.pkl").write_bytes(pickle.dumps(model))


def predict(rows: pl.DataFrame, model_dir: Path) -> pl.Series:
    model = pickle.loads((model_dir / "model.pkl").read_bytes())
    return pl.Series(model.predict_proba(_features(rows))[:, 1])


def evaluate(rows: pl.DataFrame, predictions: pl.Series) -> dict[str, float]:
    return {
        "auc": roc_auc_score(rows["late"], predictions),
        "log_loss": log_loss(rows["late"], predictions),
    }
