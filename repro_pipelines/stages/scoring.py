"""Running a stored model on any rows, confined and in the environment that it was trained in."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from uuid import uuid4

import polars as pl

from repro_pipelines.errors import DataError
from repro_pipelines.execution.runner import Runner
from repro_pipelines.execution.workbench import Scores, Workbench, workbench
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import short


@dataclass(frozen=True)
class Scorer:
    _bench: Workbench

    def predict(self, rows: pl.DataFrame) -> pl.Series:
        return self._score(rows, None, evaluate=False).predictions.popitem()[1]

    def evaluate(self, rows: pl.DataFrame, predictions: pl.Series | None = None) -> dict[str, float]:
        """This model's metrics, of its own predictions or of another's."""
        metrics = self._score(rows, predictions, evaluate=True).metrics
        return {name.partition("_")[2]: value for name, value in metrics.items()}

    def resampled(
        self, rows: pl.DataFrame, predictions: pl.Series, count: int, group: str | None
    ) -> list[dict[str, float]]:
        """`evaluate`, and then the same on bootstrap resamples of the rows or groups, which are alike in every call."""
        scores = self._score(rows, predictions, evaluate=True, resampling={"count": count, "group": group})
        return [{name.partition("_")[2]: value for name, value in scores.metrics.items()}, *scores.resamples]

    def _score(
        self, rows: pl.DataFrame, predictions: pl.Series | None, *, evaluate: bool, resampling: object = None
    ) -> Scores:
        name = f"rows{uuid4().hex[:6]}"
        with self._bench.other_rows(name, rows, predictions):
            return self._bench.score(
                self._bench.folder / "shipped", {name: name}, [name] if evaluate else [], resampling
            )


@contextmanager
def scorer(store: Store, runner: Runner, bundle: Bundle) -> Iterator[Scorer]:
    provenance = bundle.provenance
    if not provenance.spec.module:
        raise DataError(f"Model {short(bundle.id)} was trained by a Command, which has no predict.")
    with workbench(store, runner, "verifier", provenance.spec, None, provenance.compute) as bench:
        bundle.copy_weights(store, bench.folder / "shipped")
        yield Scorer(bench)
