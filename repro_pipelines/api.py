"""`Project`: every use case of this package, from Python. The command line only calls it.

Dagster and Polars take a second to import, so each method imports only what it needs.
"""

import logging
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from repro_pipelines.errors import DataError, NotFoundError, ReproError, SetupError
from repro_pipelines.integrations import mlflow_mirror
from repro_pipelines.pipeline import PathLike, is_json, nearest_project, with_plain_numbers
from repro_pipelines.project import (
    Settings,
    absolute_path,
    activated,
    current_root,
    location_of,
    setting,
    user_name,
)
from repro_pipelines.recall.findings import Affected
from repro_pipelines.recall.scopes import Fault, Moment, parse_scope
from repro_pipelines.registry import models, status, verify
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.registry.status import Listing, ModelStatus
from repro_pipelines.results import PromotionResult, RecallResult, RunResult, SnapshotResult
from repro_pipelines.store import pins
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.decisions import Entry, Policy, Verdict
from repro_pipelines.store.records.entries import Actor
from repro_pipelines.store.records.incidents import DEFAULT_REASON
from repro_pipelines.store.records.model import Image, Scoring
from repro_pipelines.trust.keys import Keys
from repro_pipelines.trust.ledger import Ledger

if TYPE_CHECKING:
    import polars as pl

    from repro_pipelines.data.diff import Diff
    from repro_pipelines.execution.runners.runner import Runner
    from repro_pipelines.inference.loading import LoadedModel
    from repro_pipelines.maintenance.audit import Audit
    from repro_pipelines.maintenance.copies import Restoration
    from repro_pipelines.maintenance.gc import GcResult
    from repro_pipelines.orchestration.launch import Launcher
    from repro_pipelines.promotion.compare import ModelComparison
    from repro_pipelines.replay.diagnosis import Diagnosis
    from repro_pipelines.training.trial import Trial

log = logging.getLogger(__name__)


class Project:
    """A project's pipelines, and the store of their models.

    A model is named by its id, a unique start of that, "NAME@production" or "NAME@latest". Bad
    input or set-up raises a `ReproError`. An answer about a model, such as a FAIL or the gate's
    refusal, is in the result. Each call sees the project's code and store as they are then.

    Args:
        root: The project's folder. By default, the project around the current folder. With
            REPRO_STORE set, reading needs no project.

    Example:
        project = Project()
        result = project.run("churn")
        rows = project.rows(result.model)
    """

    def __init__(self, root: PathLike | None = None) -> None:
        self.root = current_root(or_store=True) if root is None else absolute_path(root).resolve()
        if not self.root.is_dir():
            raise SetupError(f"There is no project at {self.root}: it is not a folder.")
        self._settings = Settings.of(self.root)
        self.store = Store(self._settings.store, self.root)
        if self._settings.has_default_store and not Path(self._settings.store).exists():
            _require_project(self.root)

    @classmethod
    def init(cls, folder: PathLike) -> "Project":
        """Make a committed project with no pipeline yet."""
        from repro_pipelines.scaffold import create_project

        return cls(create_project(absolute_path(folder)))

    def __repr__(self) -> str:
        return f"Project({str(self.root)!r})"

    @property
    def keys(self) -> Keys:
        """The signing keys, which can be listed, rotated and revoked."""
        return Keys.outside_store(self.store, self._settings.keys)

    # Training

    def run(
        self,
        name: str,
        params: Mapping[str, Any] | None = None,
        *,
        snapshot: str | None = None,
        as_of: Moment | None = None,
        raise_on_error: bool = True,
    ) -> RunResult:
        """Snapshot a pipeline's rows, train, replay and promote.

        With `params`, `snapshot` or `as_of` the run is an experiment, which only a person promotes.

        Args:
            name: The pipeline.
            params: Values that override some of its parameters.
            snapshot: The start of an earlier snapshot's fingerprint, to train on that.
            as_of: A time, to train on the sources as they were then. It is in UTC unless it has a
                zone, and a date alone means the start of that day.
            raise_on_error: If False, an error in a step is the result's `error`, and not raised.
        """
        from repro_pipelines.orchestration import runs
        from repro_pipelines.orchestration.assets.snapshot import SnapshotConfig

        config = SnapshotConfig(snapshot=snapshot, as_of=None if as_of is None else str(as_of))
        if snapshot is not None:
            self._require_store()
        with self._launcher() as launcher:
            result = runs.run_pipeline(launcher, self._ledger(), name, params or {}, config)
        if result.model:
            self._try_to_sync_mlflow()
        if result.error and raise_on_error and not result.was_judged:
            raise result.error
        return result

    def try_(self, name: str, params: Mapping[str, Any] | None = None) -> "Trial":
        """Train the working tree once, committed or not, and return its validation metrics."""
        from repro_pipelines.training.trial import run_trial

        with self._launcher() as launcher:
            pipeline = launcher.declaration(name)
            overrides = with_plain_numbers(dict(params or {}))
            return run_trial(self._ledger(), self._runner(), pipeline, overrides)

    def snapshot(self, name: str) -> SnapshotResult:
        """Snapshot a pipeline's rows, without training."""
        from repro_pipelines.orchestration import runs

        with self._launcher() as launcher:
            return runs.take_snapshot(launcher, self.store, name)

    def replay(self, model: str) -> Verdict:
        """Train a model again from the store alone, and return the signed verdict that counts."""
        from repro_pipelines.orchestration import runs

        id = self.resolve(model)
        with self._launcher() as launcher:
            return runs.replay(launcher, self._ledger(), id)

    def diagnose(self, model: str) -> "Diagnosis":
        """Train a model twice here, and tell if the trainer or the environment makes it differ."""
        from repro_pipelines.replay.diagnosis import diagnose

        return diagnose(self.store, self._runner(), self.bundle(model))

    def pin(self, name: str, snapshot: str | None = None) -> pins.Pin:
        """Write pins/NAME.json. While that is committed, the pipeline trains on one snapshot.

        Args:
            name: The pipeline.
            snapshot: The start of a fingerprint, or a model. By default, the newest snapshot.
        """
        from repro_pipelines.registry.snapshots import pin_for

        with self._reading() as ledger:
            pin = pin_for(ledger, name, snapshot)
        pins.write(self.root, name, pin)
        return pin

    def unpin(self, name: str) -> None:
        """Remove a pipeline's pin file. Once that is committed, it follows its sources again."""
        with self._reading():
            models.require_pipeline(self.store, name)
        pins.remove(self.root, name)

    # Asking

    def resolve(self, model: str) -> str:
        """Return the id of the model that a name stands for."""
        with self._reading() as ledger:
            return models.resolve(ledger, model)

    def bundle(self, model: str) -> Bundle:
        """Return a model's signed list of files, and its provenance."""
        with self._reading() as ledger:
            return models.open_model(ledger, model)

    def show(self, model: str) -> ModelStatus:
        """Return a model with its verdict, and whether it is in production or recalled."""
        with self._reading() as ledger:
            return status.status_of(ledger, models.open_model(ledger, model))

    def models(self, pipeline: str | None = None) -> list[ModelStatus]:
        """Return the models of one pipeline or all, newest first, but for any that is damaged."""
        return self.listing(pipeline).models

    def listing(self, pipeline: str | None = None, *, newest: int | None = None) -> Listing:
        """Return the same with what is damaged, or only the `newest` and those in production."""
        if pipeline:
            with self._reading():
                models.require_pipeline(self.store, pipeline)
        listing = status.listing(self._ledger(), pipeline, newest)
        if not listing.models:
            self._require_store()
        return listing

    def history(self, pipeline: str) -> list[Entry]:
        """Return a pipeline's signed log, oldest first: who decided what, when and why.

        An entry is `void` if its key was revoked. It lets no model in, but may still keep one out.
        """
        with self._reading() as ledger:
            models.require_pipeline(self.store, pipeline)
            entries = ledger.log(pipeline).history
        return [entry.explained(self.store) for entry in entries]

    def rows(self, model: str) -> "pl.DataFrame":
        """Return the exact rows that a model was made from, sorted by key, with a `fold` column."""
        from repro_pipelines.data.rows import with_folds

        return with_folds(self.store, self.bundle(model).provenance.folds_record)

    def write_rows(self, model: str, out: PathLike) -> Bundle:
        """Write what `rows` returns to a Parquet file, and return the model that they are of."""
        file = absolute_path(out)
        if file.suffix.lower() != ".parquet":
            raise DataError(f"The rows are written as Parquet, so {out} must end in .parquet.")
        self.store.require_outside(file)
        bundle = self.bundle(model)
        self.rows(bundle.id).write_parquet(file, mkdir=True)
        return bundle

    def diff(self, a: str, b: str) -> "Diff":
        """Return what changed from A to B, each a model or the start of a fingerprint."""
        from repro_pipelines.registry.snapshots import diff_snapshots

        with self._reading() as ledger:
            return diff_snapshots(ledger, a, b)

    def compare(self, a: str, b: str, *, attribute: bool = False) -> "ModelComparison":
        """Return how two models differ, and their scores on rows that neither trained on.

        With `attribute`, each model's recipe is trained on the other's data, as an experiment, and
        the gap is split into data and recipe.
        """
        from repro_pipelines.promotion.compare import compare

        first = self.bundle(a)
        second = self.bundle(b)
        crossed_bundles = None
        if attribute:
            from repro_pipelines.orchestration.jobs.attribution import CrossConfig, cross_job

            with self._launcher() as launcher:
                job = cross_job(launcher.sources)
                crossed = launcher.run_job(job, CrossConfig(a=first.id, b=second.id))
            crossed_bundles = self.bundle(crossed.a_on_b), self.bundle(crossed.b_on_a)
        return compare(self._ledger(), self._runner(), first, second, crossed_bundles)

    # Deciding

    def promote(self, model: str, reason: str | None = None) -> PromotionResult:
        """Approve a model and put it through the gate. The result says if it was `promoted`."""
        with self._reading() as ledger:
            id = models.resolve(ledger, model)
            name = models.pipeline_of(ledger, id)
        return self._decide(name, model=id, approve=True, reason=reason)

    def rollback(
        self, name: str, to: str | None = None, reason: str | None = None
    ) -> PromotionResult:
        """Return to a model that was in production: `to`, or the last one that is not recalled."""
        self._require_store()
        return self._decide(name, model=to, rollback=True, reason=reason)

    def impact(
        self,
        source: str,
        *,
        from_version: int | None = None,
        to_version: int | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
        where: str | None = None,
    ) -> list[Affected]:
        """Return the models that a source has reached, those in production first.

        Args:
            source: The name of a source or an input, or the key of an asset upstream of sources.
            from_version: The first version that was wrong.
            to_version: The last version that was wrong.
            since: When it began to be wrong: a date or a time, in UTC unless it has a zone.
            until: When it was last wrong.
            where: A SQL condition. Only versions that had such rows count.
        """
        from repro_pipelines.recall.declared import Declared
        from repro_pipelines.recall.impact import impact, needs_project

        fault = Fault(source, parse_scope(from_version, to_version, since, until), where)
        if not needs_project(self.store, fault):
            return impact(self._ledger(), fault, Declared())
        self._require_store()
        with self._launcher() as launcher:
            return impact(self._ledger(), fault, launcher.declared)

    def recall(
        self,
        source: str,
        *,
        from_version: int | None = None,
        to_version: int | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
        where: str | None = None,
        reason: str = DEFAULT_REASON,
        corrected: bool = False,
        dry_run: bool = False,
    ) -> RecallResult:
        """Bar the models that `impact` would list, and replace them once the source is corrected.

        The same call again continues the same recall.

        Args:
            source: As for `impact`, like the versions, the times and `where`.
            reason: Why, for the signed log.
            corrected: The source is right as it stands. By itself, this ends its open recall.
            dry_run: Only return the plan.
        """
        from repro_pipelines.orchestration import runs

        fault = Fault(source, parse_scope(from_version, to_version, since, until), where)
        self._require_store()
        use_case = runs.plan_recall if dry_run else runs.recall
        with self._launcher() as launcher:
            result = use_case(launcher, self._ledger(), fault, reason, corrected=corrected)
        if result.applied:
            self._try_to_sync_mlflow()
        return result

    # Using a model

    def load_model(self, model: str) -> "LoadedModel":
        """Verify a model's signatures and every byte that it will run, unless it is recalled."""
        from repro_pipelines.inference.loading import LoadedModel

        with self._reading() as ledger:
            bundle = verify.usable_bundle(ledger, models.resolve(ledger, model))
        return LoadedModel(self.store, self._runner(), bundle)

    def predict(
        self, model: str, input: PathLike, out: PathLike, *, csv: Mapping[str, Any] | None = None
    ) -> Scoring:
        """Score a table into a Delta table, and return the record that names the model.

        Args:
            model: The model.
            input: The path or URL of a Delta table, a file, a folder or a glob.
            out: The Delta table to write.
            csv: What a source would declare in `Csv(...)`, such as {"nulls": ["NA"]}.
        """
        from repro_pipelines.orchestration.jobs.predict import PREDICT, PredictConfig

        if not isinstance(input, str | Path):
            raise DataError(
                f"Expected the path of the rows to score; found a {type(input).__name__}. "
                "`load_model(...).predict` takes rows that are in memory."
            )
        config = PredictConfig(
            model=self.resolve(model),
            input=location_of(input),
            out=location_of(out),
            csv=dict(csv or {}),
        )
        with self._launcher() as launcher:
            return launcher.run_job(PREDICT, config)

    def scoring_of(self, scores: PathLike) -> Scoring:
        """Return the record of which model made a table of scores, and from what."""
        from repro_pipelines.data import sources
        from repro_pipelines.inference.scorings import scoring_of

        source = sources.source_at(location_of(scores), root=self.root)
        rows = sources.ResolvedSources.now([source], self.root).rows()
        with self._reading():
            return scoring_of(self.store, rows)

    def export(self, model: str, folder: PathLike) -> Bundle:
        """Copy a model's bundle into a new folder, with its manifest beside that."""
        from repro_pipelines.maintenance import copies

        bundle = self.bundle(model)
        copies.export(self._ledger(), bundle, absolute_path(folder))
        return bundle

    def sync_mlflow(self) -> dict[str, int]:
        """Bring MLflow up to date, and return how many versions each pipeline has gained there."""
        uri = setting(self.root, mlflow_mirror.URI_SETTING)
        if uri is None:
            raise SetupError(f"Set {mlflow_mirror.URI_SETTING} to the address of an MLflow server.")
        self._require_store()
        with activated(self._settings):  # MLflow reads its credentials from the environment.
            return mlflow_mirror.mirror(self._ledger(), uri)

    # Looking after the store

    def verify(self, model: str) -> list[str]:
        """Check every signature and byte behind a model, and return the problems."""
        with self._reading() as ledger:
            return verify.verify(ledger, models.resolve(ledger, model))

    def audit(self, *, replay: bool = False, canaries: bool = False) -> "Audit":
        """Read back the whole store, and return all that is missing, altered or orphaned.

        It needs only the public keys, and signs and stores nothing.

        Args:
            replay: Also run the canaries, and train each production model again.
            canaries: Also try the verifier on tiny models that must get PASS, FAIL and ERROR.
        """
        from repro_pipelines.maintenance.audit import audit

        ledger = self._ledger()
        result = audit(ledger)
        if not (replay or canaries):
            return result
        from repro_pipelines.maintenance.self_check import with_self_check

        actor = Actor(user_name(self.root), run="")
        pipelines = dict.fromkeys(models.pipelines(self.store))
        return with_self_check(result, ledger, self._runner(), actor, pipelines, replay=replay)

    def restore(self, folder: PathLike) -> "Restoration":
        """Repair a stored bundle to its signed bytes, from a copy that `export` made."""
        from repro_pipelines.orchestration.jobs.maintenance import RESTORE, RestoreConfig

        config = RestoreConfig(folder=str(absolute_path(folder)))
        self._require_store()
        with self._launcher() as launcher:
            return launcher.run_job(RESTORE, config)

    def gc(
        self,
        *,
        delete: bool = False,
        older_than_days: float | None = None,
        promoted_too: bool = False,
    ) -> "GcResult":
        """Find what no kept model, ancestor, pin or running job needs.

        Args:
            delete: Free it. Without this, nothing is changed.
            older_than_days: Also remove models this old that were never promoted.
            promoted_too: With that, also those that are no longer in production.
        """
        from repro_pipelines.orchestration.jobs.maintenance import GC, GcConfig

        config = GcConfig(delete=delete, older_than_days=older_than_days, promoted_too=promoted_too)
        with self._launcher() as launcher:
            return launcher.run_job(GC, config)

    def policy(self) -> Policy:
        """Return the verifier's policy."""
        self._require_store()
        return self._ledger().shared_log.policy

    def set_policy(self, changes: Mapping[str, Any], reason: str = "Set by hand.") -> Policy:
        """Sign a change to some of the policy's settings, and return the new policy."""
        from repro_pipelines.orchestration.jobs.policy import POLICY, PolicyConfig

        changes = with_plain_numbers(dict(changes))
        if not is_json(changes):
            raise DataError(f"A policy's settings are JSON values; found {changes!r}.")
        with self._launcher() as launcher:
            return launcher.run_job(POLICY, PolicyConfig(changes=dict(changes), reason=reason))

    # Deploying

    def build_image(
        self,
        name: str,
        *,
        repository: str | None = None,
        key: PathLike | None = None,
        base: str | None = None,
    ) -> Image:
        """Build, push, sign and verify the image for a pipeline's committed code and lock.

        Args:
            name: The pipeline.
            repository: Where to push the image. By default REPRO_IMAGE_REPOSITORY.
            key: A cosign key file or KMS URI. By default REPRO_IMAGE_KEY.
            base: The image to build on. By default REPRO_BASE_IMAGE, or else python:X.Y-slim.
        """
        from repro_pipelines.orchestration.jobs.image import ImageConfig, image_job

        config = ImageConfig(
            pipeline=name,
            repository=repository or self._required_setting("REPRO_IMAGE_REPOSITORY", "repository"),
            key=location_of(key) if key else self._required_setting("REPRO_IMAGE_KEY", "key"),
            base=base or setting(self.root, "REPRO_BASE_IMAGE"),
        )
        with self._launcher() as launcher:
            return launcher.run_job(image_job([launcher.declaration(name)]), config)

    def bake(self) -> str:
        """Write down the commit, code and lock for an image with no .git, and return the commit."""
        from repro_pipelines.execution.code import checkout

        return checkout.bake(self.root).commit

    def build_environments(self) -> list[Path]:
        """Build the training environments ahead of runs, and return their folders."""
        from repro_pipelines.execution.environments.prebuild import prebuild

        return prebuild(self.root, self._settings.cache)

    def _required_setting(self, variable: str, argument: str) -> str:
        value = setting(self.root, variable)
        if value is None:
            raise SetupError(f"No {argument} was given, and {variable} is not set.")
        return value

    def _ledger(self) -> Ledger:
        return Ledger(self.store, self.keys)

    def _runner(self) -> "Runner":
        from repro_pipelines.execution.runners.runner import Runner

        return Runner(self._settings.cache, self.keys, self._settings.docker)

    def _launcher(self) -> AbstractContextManager["Launcher"]:
        from repro_pipelines.orchestration.launch import open_launcher

        return open_launcher(self._settings)

    def _require_store(self) -> None:
        """Refuse a REPRO_STORE that leads nowhere. A project's own store just starts out empty."""
        if not self._settings.has_default_store:
            self.store.require_present()

    @contextmanager
    def _reading(self) -> Iterator[Ledger]:
        """Open the ledger, and where something is not found, say so if the whole store is not."""
        try:
            yield self._ledger()
        except NotFoundError:
            self._require_store()
            raise

    def _decide(self, name: str, **config: Any) -> PromotionResult:
        from repro_pipelines.orchestration import runs
        from repro_pipelines.orchestration.assets.production import ProductionConfig

        with self._launcher() as launcher:
            result = runs.decide(launcher, name, ProductionConfig(**config))
        self._try_to_sync_mlflow()
        return result

    def _try_to_sync_mlflow(self) -> None:
        """Sync MLflow if one is set. An outage fails nothing, as the next pass catches up."""
        if setting(self.root, mlflow_mirror.URI_SETTING):
            try:
                self.sync_mlflow()
            except ReproError as error:
                log.warning("%s", error)


def _require_project(folder: Path) -> None:
    """Refuse a folder that is not a project's root, as it would seem to have no models."""
    root = nearest_project(folder)
    if root != folder:
        hint = f"Its project is {root}." if root else "It has no pyproject.toml."
        raise SetupError(f"There is no project at {folder}. {hint}")


def load_model(model: str, project: Project | PathLike | None = None) -> "LoadedModel":
    """Verify a model's signatures and every byte that it will run, and return it ready to use.

    It refuses a recalled model, and does not import Dagster.

    Args:
        model: An id, a unique start of one, "NAME@production" or "NAME@latest".
        project: A `Project`, or its folder.

    Example:
        scores = load_model("churn@production").predict(rows)
    """
    if not isinstance(project, Project):
        project = Project(project)
    return project.load_model(model)
