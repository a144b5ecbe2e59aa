"""Running a stored model on any rows, confined and in the environment that it was trained in."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from multiprocessing.pool import ThreadPool
from pathlib import Path

import polars as pl

from repro_pipelines.data import ids
from repro_pipelines.errors import DataError, listed
from repro_pipelines.execution import hardware
from repro_pipelines.execution.outputs import Metrics
from repro_pipelines.execution.runners.runner import Runner
from repro_pipelines.execution.workspace import TrainingWorkspace, open_workspace
from repro_pipelines.reprs import short
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import Snapshot
from repro_pipelines.store.records.model import Provenance
from repro_pipelines.store.records.references import Reference, copy_all

_MOST_PROCESSES = 8


@dataclass(frozen=True)
class Scorer:
    """A stored model's `predict` and `evaluate`, ready to be called."""

    _workspace: TrainingWorkspace
    _weights: Path
    _trained_on: Snapshot

    def predict(self, rows: pl.DataFrame) -> pl.Series:
        """Return the model's prediction for each row.

        The trainer gets them as in training: its columns in their order, sorted by any key.
        """
        columns = [column.name for column in self._trained_on.columns]
        key = self._trained_on.key
        present = set(rows.columns)
        if present.isdisjoint(columns):
            raise DataError(
                f"The model learnt from the columns {listed(columns, 30)}, and these rows have "
                f"only {listed(rows.columns, 30)}."
            )
        rows = pl.DataFrame([rows.get_column(name) for name in columns if name in present])
        if not present.issuperset(key):
            return self._predict_as_given(rows)
        order = ids.sort_order(rows, key)
        return self._predict_as_given(rows[order]).gather(order.arg_sort())

    def _predict_as_given(self, rows: pl.DataFrame) -> pl.Series:
        with self._workspace.staged(rows) as file:
            scores = self._workspace.score(self._weights, {"rows": file}, evaluated=())
        return scores.predictions["rows"]

    def evaluate(
        self,
        rows: pl.DataFrame,
        predictions: Sequence[pl.Series],
        *,
        resamples: int = 0,
        group: str | None = None,
    ) -> list[list[Metrics]]:
        """Return this model's metrics for each series of predictions.

        The first list is for the rows as they are. One follows for each resample of the rows, or
        with `group`, of the groups.
        """
        workspace = self._workspace
        processes = min(hardware.usable_cpus() // workspace.compute.cpus, _MOST_PROCESSES)
        batches = _batches([None, *range(resamples)], at_most=processes)
        side_by_side = pl.DataFrame(
            {str(number): series for number, series in enumerate(predictions)}
        )
        # Unlike an executor's, these threads do not hold up a process that is interrupted.
        with (
            workspace.staged(rows) as rows_file,
            workspace.staged(side_by_side) as predictions_file,
            ThreadPool(len(batches)) as pool,
        ):
            evaluate_batch = partial(workspace.evaluate, rows_file, predictions_file, group=group)
            by_batch = pool.map(evaluate_batch, batches)
        return [by_model for by_draw in by_batch for by_model in by_draw]


@contextmanager
def open_scorer(
    store: Store, runner: Runner, provenance: Provenance, weights: Mapping[str, Reference]
) -> Iterator[Scorer]:
    """Yield a scorer for a model, with its code and weights read from the store and verified."""
    if not provenance.spec.module:
        raise DataError(
            f"Model {short(provenance.model)} was trained by a Command, which has no predict."
        )
    limits = provenance.compute.declared()
    with open_workspace(store, runner, "verifier", provenance.spec, None, limits) as workspace:
        folder = workspace.folder / "shipped"
        copy_all(store, weights, folder)
        yield Scorer(workspace, folder, provenance.snapshot)


def _batches(draws: list[int | None], at_most: int) -> list[list[int | None]]:
    """Cut the draws, in order, into one or more batches of nearly equal size."""
    count = max(1, min(at_most, len(draws)))
    bounds = [len(draws) * number // count for number in range(count + 1)]
    return [draws[start:end] for start, end in pairwise(bounds)]
