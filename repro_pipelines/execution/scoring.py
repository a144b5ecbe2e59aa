"""Running a stored model on any rows, confined and in the environment that it was trained in."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from multiprocessing.pool import ThreadPool
from pathlib import Path

import polars as pl

from repro_pipelines.errors import DataError
from repro_pipelines.execution import features, hardware, missing_columns, sample_rows
from repro_pipelines.execution.outputs import Metrics
from repro_pipelines.execution.runners.runner import Runner
from repro_pipelines.execution.workspace import TrainingWorkspace, open_workspace
from repro_pipelines.reprs import short
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.model import Provenance
from repro_pipelines.store.records.references import Reference, copy_all

_MOST_PROCESSES = 8


@dataclass(frozen=True)
class Scorer:
    """A stored model's `predict` and `evaluate`, ready to be called."""

    _workspace: TrainingWorkspace
    _weights: Path
    _provenance: Provenance
    _unneeded: set[tuple[str, ...]] = field(default_factory=set)
    """The sets of columns that a sample has shown the model to do without."""

    def predict(self, rows: pl.DataFrame) -> pl.Series:
        """Return the model's prediction for each row, in the order of the rows.

        The trainer gets them as in training: its columns, in their order and types, sorted by key.
        A column may be missing only if the model gives the same scores without it.
        """
        schema = features.schema_of(self._provenance)
        rows = features.as_in_training(rows, schema)
        missing = tuple(name for name in schema if name not in rows.schema)
        if missing and missing not in self._unneeded:
            self._require_unneeded(missing, rows)

        key = self._provenance.snapshot.key
        if not set(key).isdisjoint(missing):
            (predictions,) = self._predict_as_given([rows])
            return predictions
        order = features.key_order(rows, key)
        (predictions,) = self._predict_as_given([rows[order]])
        return predictions.gather(order.arg_sort())

    def _require_unneeded(self, missing: tuple[str, ...], rows: pl.DataFrame) -> None:
        """Refuse missing columns that matter. What the model's own sample shows is remembered."""
        key = self._provenance.snapshot.key
        own_sample = sample_rows.load(self._workspace.store, self._provenance)
        sample = self._stand_in_for_sample(missing, rows) if own_sample is None else own_sample
        sample = features.as_in_training(sample, features.schema_of(self._provenance))
        sample = sample[features.key_order(sample, key)]
        missing_columns.require_unneeded(self._predict_as_given, sample, missing, key)
        if own_sample is not None:
            self._unneeded.add(missing)

    def _stand_in_for_sample(self, missing: tuple[str, ...], rows: pl.DataFrame) -> pl.DataFrame:
        """Return some of the caller's rows, with nulls for their key.

        No other column is made up, as a model may well ignore values that it has never seen.
        """
        if not set(missing) <= set(self._provenance.snapshot.key):
            raise missing_columns.refusal(
                missing, "Only its training rows can show if that matters, and they cannot be read"
            )
        return sample_rows.choose(rows).with_columns(pl.lit(None).alias(name) for name in missing)

    def _predict_as_given(self, tables: Sequence[pl.DataFrame]) -> list[pl.Series]:
        with ExitStack() as stack:
            files = {
                f"rows{number}": stack.enter_context(self._workspace.staged(rows))
                for number, rows in enumerate(tables)
            }
            scores = self._workspace.score(self._weights, files, evaluated=())
        return list(scores.predictions.values())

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
        yield Scorer(workspace, folder, provenance)


def _batches(draws: list[int | None], at_most: int) -> list[list[int | None]]:
    """Cut the draws, in order, into one or more batches of nearly equal size."""
    count = max(1, min(at_most, len(draws)))
    bounds = [len(draws) * number // count for number in range(count + 1)]
    return [draws[start:end] for start, end in pairwise(bounds)]
