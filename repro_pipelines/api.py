"""What the commands answer, for notebooks and services. Dagster is loaded only to write, or to ask its graph."""

import logging
import os
import shutil
import tempfile
import weakref
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from repro_pipelines.errors import ReproError
from repro_pipelines.integrations import mlflow_mirror
from repro_pipelines.maintenance.audit import Audit, audit
from repro_pipelines.pipeline import PathLike, nearest_project
from repro_pipelines.project import Settings, current_root, setting
from repro_pipelines.recall import impact
from repro_pipelines.recall.scopes import parse_scope
from repro_pipelines.registry import bundles, models, status, verify
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.registry.status import ModelStatus
from repro_pipelines.store import index
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import Folds, Snapshot
from repro_pipelines.store.records.model import Provenance, Scoring
from repro_pipelines.store.records.trust import Entry
from repro_pipelines.trust.keys import Keys
from repro_pipelines.trust.ledger import Ledger

if TYPE_CHECKING:
    import polars as pl

    from repro_pipelines.data.diff import Diff
    from repro_pipelines.execution.runners.runner import Runner
    from repro_pipelines.execution.scoring import Scorer
    from repro_pipelines.orchestration.launch import Launcher
    from repro_pipelines.promotion.compare import ModelComparison

log = logging.getLogger(__name__)


class Project:
    """A project's store and keys. A model is an id, the start of one, NAME@production or NAME@latest."""

    def __init__(self, root: PathLike | None = None) -> None:
        """By default, the project around the current folder. With REPRO_STORE set, there need not be one."""
        if root is None:
            root = (
                (nearest_project(Path.cwd()) or Path.cwd())
                if os.environ.get("REPRO_STORE")
                else current_root()
            )
        self.root = Path(root).resolve()
        self._settings = Settings.of(self.root)
        self.store = Store(self._settings.store, self.root)
        self.keys = Keys.apart_from(self.store, self._settings.keys)
        self.ledger = Ledger(self.store, self.keys)

    @cached_property
    def runner(self) -> "Runner":
        from repro_pipelines.execution.runners.runner import Runner

        return Runner(self._settings.cache, self.keys, self._settings.docker)

    @cached_property
    def dagster(self) -> "Launcher":
        from repro_pipelines.orchestration.launch import Launcher

        return Launcher(self.root)

    def resolve(self, model: str) -> str:
        return models.resolve(self.ledger, model)

    def bundle(self, model: str) -> Bundle:
        return bundles.open_bundle(self.ledger, self.resolve(model))

    def models(self, pipeline: str | None = None) -> list[ModelStatus]:
        """Newest first. `audit` lists those that do not open."""
        return status.listing(self.ledger, pipeline).models

    def show(self, model: str) -> ModelStatus:
        return status.status_of(self.ledger, self.bundle(model))

    def history(self, pipeline: str) -> list[Entry]:
        models.require_pipeline(self.store, pipeline)
        return self.ledger.log(pipeline).entries

    def verify(self, model: str) -> list[str]:
        """The problems, if there are any."""
        return verify.verify(self.ledger, self.resolve(model))

    def audit(self) -> Audit:
        return audit(self.ledger)

    def rows(self, model: str) -> "pl.DataFrame":
        """The exact rows that the model was made from, with a `fold` column."""
        from repro_pipelines.data.rows import with_folds

        return with_folds(self.store, self.bundle(model).provenance.folds_record)

    def snapshot(self, wanted: str, pipeline: str | None = None) -> tuple[str, Folds | None]:
        """The id of a snapshot, given by its fingerprint or as a model, and its folds if it has any."""
        from repro_pipelines.data import snapshots
        from repro_pipelines.data.splits import folds

        if "@" in wanted or any(id.startswith(wanted) for id in models.ids(self.store)):
            made_with = self.bundle(wanted).provenance.folds
            return made_with.snapshot, made_with
        id = snapshots.find(self.store, wanted, pipeline)
        snapshots.require_stored(self.store, snapshot := Snapshot.load(self.store, id))
        return id, folds.of_snapshot(self.store, snapshot)

    def diff(self, a: str, b: str) -> "Diff":
        from repro_pipelines.data import diff

        (old, old_folds), (new, new_folds) = self.snapshot(a), self.snapshot(b)
        found = diff.diff(
            self.store, Snapshot.load(self.store, old), Snapshot.load(self.store, new)
        )
        found.fold_moves = (
            diff.fold_moves(self.store, old_folds, new_folds) if old_folds and new_folds else None
        )
        return found

    def impact(
        self,
        source: str,
        *,
        from_version: int | None = None,
        to_version: int | None = None,
        since: str | None = None,
        until: str | None = None,
        where: str | None = None,
    ) -> list[impact.Affected]:
        scope = parse_scope(from_version, to_version, since, until, where)
        # Only a source that names its upstream can be downstream of anything.
        known = not index.upstreams(self.store) and index.has_source(self.store, source)
        downstream = None if known else self.dagster.downstream_of(source)
        return impact.impact(self.ledger, source, scope, downstream).models

    def compare(self, a: str, b: str, *, attribute: bool = False) -> "ModelComparison":
        """`attribute` trains each model's recipe on the other's data, as experiments."""
        from repro_pipelines.promotion.compare import compare

        one, other, crossings = self.bundle(a), self.bundle(b), None
        if attribute:
            trained = self.dagster.one_step("cross", {"a": one.id, "b": other.id})
            crossings = self.bundle(trained["a_on_b"]), self.bundle(trained["b_on_a"])
        return compare(self.ledger, self.runner, one, other, crossings)

    def scoring_of(self, scores: PathLike) -> Scoring:
        """Which model made a table of scores, and from what."""
        from repro_pipelines.data import sources
        from repro_pipelines.inference.scorings import scoring_of

        return scoring_of(self.store, sources.at_path(str(scores)).rows())

    def sync_mlflow(self) -> None:
        """If one is set. An outage is no reason to fail: the store has it all, and the next pass catches up."""
        if uri := setting(self.root, mlflow_mirror.URI):
            try:
                mlflow_mirror.mirror(self.ledger, uri)
            except ReproError as error:
                log.warning("%s", error)

    def load_model(self, model: str) -> "LoadedModel":
        return LoadedModel(self, verify.usable(self.ledger, self.resolve(model)))


class LoadedModel:
    """A model whose signatures and bytes have been verified, and that was not recalled when it was loaded."""

    def __init__(self, project: Project, bundle: Bundle) -> None:
        self.id = bundle.id
        self.provenance: Provenance = bundle.provenance
        self.folder = Path(tempfile.mkdtemp(prefix="repro-"))
        """A private copy of the trainer's files, for loading them in this process."""
        self._project, self._bundle, self._opened = project, bundle, ExitStack()
        self._opened.callback(shutil.rmtree, self.folder, ignore_errors=True)
        self.close = weakref.finalize(self, self._opened.close)
        bundle.copy_weights(project.store, self.folder)

    @cached_property
    def _scorer(self) -> "Scorer":
        from repro_pipelines.execution.scoring import open_scorer

        return self._opened.enter_context(
            open_scorer(
                self._project.store,
                self._project.runner,
                self._bundle.provenance,
                self._bundle.weight_files,
            )
        )

    def predict(self, rows: Any) -> "pl.Series":
        """For a Polars, Arrow or pandas table. It runs confined, in the environment that the model was trained in."""
        from repro_pipelines.data.fingerprint import as_polars

        return self._scorer.predict(as_polars(rows).lazy().collect())


def load_model(model: str, project: PathLike | None = None) -> LoadedModel:
    return Project(project).load_model(model)
