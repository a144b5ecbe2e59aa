"""A verified model in this process: its files in a private folder, and its predictions."""

import atexit
import os
import shutil
import tempfile
import weakref
from collections.abc import Collection
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from repro_pipelines.errors import SetupError
from repro_pipelines.execution.runners.runner import Runner
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.reprs import short, short_repr
from repro_pipelines.store.objects import Store

if TYPE_CHECKING:
    import polars as pl

    from repro_pipelines.execution.scoring import Scorer

_open_folders: dict[Path, int] = {}
"""The folder of each model that is not closed, with the id of the process that made it."""


def _remove_folder(folder: Path) -> None:
    """Delete a model's folder, unless this is a fork of the process that made it and uses it."""
    if _open_folders.pop(folder, None) == os.getpid():
        shutil.rmtree(folder, ignore_errors=True)


@atexit.register
def _remove_open_folders() -> None:
    for folder in list(_open_folders):
        _remove_folder(folder)


def _close_in_process(cleanup: ExitStack, pid: int) -> None:
    if os.getpid() == pid:
        cleanup.close()


def _without_extra_columns(rows: Any, features: Collection[str]) -> Any:
    """Drop a pandas frame's extra columns, whose Python objects might not convert to Polars."""
    if not hasattr(rows, "loc") or not hasattr(rows, "columns"):
        return rows
    is_feature = [str(name) in features for name in rows.columns]
    return rows.loc[:, is_feature] if any(is_feature) else rows


class LoadedModel:
    """A model whose signatures and bytes were verified, and that was not recalled, when loaded.

    Attributes:
        id: The model's id.
        provenance: What it was made from.
        folder: A private copy of the trainer's files, for loading them in this process. It lasts
            until `close` is called or the process ends, even if this object is dropped.

    Example:
        with load_model("churn@production") as model:
            scores = model.predict(rows)
    """

    def __init__(self, store: Store, runner: Runner, bundle: Bundle) -> None:
        self.id = bundle.id
        self.provenance = bundle.provenance
        self.folder = Path(tempfile.mkdtemp(prefix="repro-"))
        self._store = store
        self._runner = runner
        self._bundle = bundle
        # Nobody else can have the path of the scorer's files, so they go with this object.
        self._scorer_cleanup = ExitStack()
        self._close_scorer = weakref.finalize(
            self, _close_in_process, self._scorer_cleanup, os.getpid()
        )
        _open_folders[self.folder] = os.getpid()
        try:
            bundle.copy_weights(store, self.folder)
        except BaseException:
            self.close()
            raise

    def predict(self, rows: Any) -> "pl.Series":
        """Return one prediction for each row, from a confined process in the training environment.

        Args:
            rows: A Polars, Arrow or pandas table. Its columns and rows may be in any order, and
                columns that the model does not know are ignored.

        Raises:
            DataError: If a column cannot have its training type without a value changing, or is
                missing and would change the scores.
        """
        from repro_pipelines.data.fingerprint import as_polars

        if not self._close_scorer.alive:
            raise SetupError(f"Model {short(self.id)} has been closed. Load it again.")
        known = {column.name for column in self.provenance.snapshot.columns}
        rows = _without_extra_columns(rows, known - {self.provenance.spec.target})
        return self._scorer.predict(as_polars(rows).lazy().collect())

    def close(self) -> None:
        """Delete `folder`, and whatever `predict` has set up."""
        self._close_scorer()
        _remove_folder(self.folder)

    @cached_property
    def _scorer(self) -> "Scorer":
        from repro_pipelines.execution.scoring import open_scorer

        weights = self._bundle.weight_files
        scorer = open_scorer(self._store, self._runner, self.provenance, weights)
        return self._scorer_cleanup.enter_context(scorer)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return short_repr(self, "id", "folder")
