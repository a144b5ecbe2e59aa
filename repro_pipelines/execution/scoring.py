"""Running a stored model on any rows, confined and in the environment that it was trained in."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool
from pathlib import Path

import polars as pl

from repro_pipelines.errors import DataError
from repro_pipelines.execution import hardware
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
    _workspace: TrainingWorkspace
    _weights: Path

    def predict(self, rows: pl.DataFrame) -> pl.Series:
        with self._workspace.staged(rows) as file:
            return self._workspace.score(self._weights, {"rows": file}, ()).predictions["rows"]

    def evaluate(
        self,
        rows: pl.DataFrame,
        predictions: Sequence[pl.Series],
        *,
        resamples: int = 0,
        group: str | None = None,
    ) -> list[list[Metrics]]:
        """This model's metrics for each of the predictions: on the rows, then on resamples of the rows or groups."""
        workspace, draws = self._workspace, [None, *range(resamples)]
        processes = max(
            1, min(hardware.usable_cpus() // workspace.compute.cpus, _MOST_PROCESSES, len(draws))
        )
        shares = [
            draws[len(draws) * n // processes : len(draws) * (n + 1) // processes]
            for n in range(processes)
        ]
        side_by_side = pl.DataFrame(
            {str(number): series for number, series in enumerate(predictions)}
        )
        # Unlike an executor's, these threads do not hold up a process that is interrupted.
        with (
            workspace.staged(rows) as file,
            workspace.staged(side_by_side) as predicted,
            ThreadPool(processes) as pool,
        ):
            found = pool.map(
                lambda share: workspace.evaluate(file, predicted, share, group), shares
            )
        return [draw for share in found for draw in share]


@contextmanager
def open_scorer(
    store: Store, runner: Runner, provenance: Provenance, weights: Mapping[str, Reference]
) -> Iterator[Scorer]:
    if not provenance.spec.module:
        raise DataError(
            f"Model {short(provenance.model)} was trained by a Command, which has no predict."
        )
    with open_workspace(
        store, runner, "verifier", provenance.spec, None, provenance.compute.declared()
    ) as workspace:
        copy_all(store, weights, workspace.folder / "shipped")
        yield Scorer(workspace, workspace.folder / "shipped")
