"""Trying the verifier on tiny models whose verdicts are known: a PASS, a FAIL and an ERROR.

The real builder, runner and verifier do the work, in a scratch store with keys of its own.
"""

import logging
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from repro_pipelines.data import snapshots
from repro_pipelines.data.sources.files import FileSource
from repro_pipelines.data.splits.folds import assign_folds
from repro_pipelines.execution.code import trees
from repro_pipelines.execution.runners.runner import Runner, Session
from repro_pipelines.pipeline import Command, Pipeline, Split
from repro_pipelines.registry import bundles
from repro_pipelines.replay import verifier
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import now
from repro_pipelines.store.records.data import Folds, Snapshot
from repro_pipelines.store.records.decisions import Candidate, Outcome
from repro_pipelines.store.records.entries import Actor
from repro_pipelines.store.records.model import ComputeRecord, Run, TrainingSpec, Tree
from repro_pipelines.store.records.references import blob, save_blob, walk
from repro_pipelines.training import builder, specs
from repro_pipelines.trust.keys import Keys, Role
from repro_pipelines.trust.ledger import Ledger
from repro_pipelines.trust.policy import change_policy

log = logging.getLogger(__name__)

_NAME = "canary"
_TRAINER = Path(__file__).with_name("canary_trainer.py")
_ROWS = 40
_ACTOR = Actor("audit", run=_NAME)


@dataclass(frozen=True)
class Canary:
    """A model whose verdict is known, and the verdict that the verifier gave it.

    Attributes:
        name: What the model is like, and how it was run.
        expected: The verdict that it must get.
        verdict: The verdict that it got.
        reason: The verifier's reason.
    """

    name: str
    expected: Outcome
    verdict: Outcome
    reason: str


def run_canaries(
    ledger: Ledger, runner: Runner, production: Iterable[TrainingSpec]
) -> list[Canary]:
    """Replay three canaries for each way in which these models are run.

    They borrow a model's environment or image, so they install nothing that a replay would not.
    With no model, they run as a Command in an empty environment, which Docker has no image for.
    """
    examples: dict[str, TrainingSpec | None] = {_way_of(spec): spec for spec in production}
    if not examples and not runner.docker:
        examples[_way_of(None)] = None
    canaries = []
    for way, example in examples.items():
        log.info("Trying the verifier on canaries %s.", way)
        with tempfile.TemporaryDirectory(prefix="repro-") as folder:
            canaries += _run_three(_Scratch(Path(folder), ledger, runner, example), way)
    return canaries


def _way_of(spec: TrainingSpec | None) -> str:
    if spec and spec.image:
        return "in an image"
    return "as a trainer module" if spec and spec.module else "as a Command"


def _run_three(scratch: "_Scratch", way: str) -> list[Canary]:
    def replay(candidate: Candidate, name: str, expected: Outcome) -> Canary:
        verdict = verifier.replay(scratch.ledger, scratch.runner, candidate, _ACTOR, again=True)
        return Canary(f"{name}, {way}", expected, verdict.verdict, verdict.reason)

    repeatable = scratch.train(repeats=True)
    passing = replay(repeatable, "a model that repeats", "PASS")
    failing = replay(scratch.train(repeats=False), "a model with random weights", "FAIL")
    scratch.alter_weights(repeatable)
    damaged = replay(repeatable, "a model with an altered file", "ERROR")
    return [passing, failing, damaged]


class _InVerifiersEnvironment(Runner):
    """Trains where replays run, which spares a verifier's machine the builder's environment."""

    def open_session(self, store: Store, spec: TrainingSpec, role: Role) -> Session:
        return super().open_session(store, spec, "verifier")


class _Scratch:
    """A project with a few rows, a store and keys, all in one temporary folder."""

    def __init__(
        self, folder: Path, real: Ledger, runner: Runner, example: TrainingSpec | None
    ) -> None:
        self._store = Store(folder / "store", folder)
        self._example = example
        self.ledger = Ledger(self._store, Keys(folder / "keys"))
        self.runner = runner

        # The policy's other settings could only object to a canary, which says nothing.
        if real.shared_log.policy.allow_unconfined:
            change_policy(self.ledger, {"allow_unconfined": True}, _ACTOR, "As in the real store.")
        if example:
            needed = [Tree.reference(example.code), blob(example.environment.packages)]
            if example.image:
                needed.append(blob(example.image.evidence))
            for reference in walk(real.store, needed):
                self._store.put(reference.path, reference.read(real.store))

        is_module = bool(example and example.module and not example.image)
        self._pipeline = _write_project(folder, is_module=is_module)
        snapshot_id = snapshots.take(self._store, self._pipeline)
        self._folds_id = assign_folds(self._store, self._pipeline, snapshot_id)

    def train(self, *, repeats: bool) -> Candidate:
        """Have the builder train and sign a canary."""
        origin = builder.Origin(
            commit=_NAME,
            lock=save_blob(self._store, b""),
            declaration=_NAME,
            compute=ComputeRecord.of(self._pipeline.compute),
        )
        run = Run(id=_ACTOR.run, began=now())
        runner = _InVerifiersEnvironment(**vars(self.runner))
        spec = self._spec(repeats=repeats)
        bundle, _ = builder.find_or_train(self.ledger, runner, spec, self._folds_id, origin, run)
        return Candidate(
            pipeline=_NAME, model=bundle.id, folds=self._folds_id, run=run, experiment=True
        )

    def alter_weights(self, candidate: Candidate) -> None:
        """Change a canary's stored files behind its signature."""
        for file in bundles.open_bundle(self.ledger, candidate.model).weight_files.values():
            self._store.put(file.path, file.read(self._store) + b"0")

    def _spec(self, *, repeats: bool) -> TrainingSpec:
        trainer = trees.FileOnDisk(_TRAINER, executable=False)
        code = trees.save(self._store, {_TRAINER.name: trainer})
        folds = Folds.load(self._store, self._folds_id)
        snapshot = Snapshot.load(self._store, folds.snapshot)
        params = {"repeats": repeats}
        spec = specs.build_spec(self._store, self._pipeline, code, snapshot, folds, params)
        example = self._example
        if example:
            spec = spec.model_copy(update={"environment": example.environment})
        if example and example.image:
            spec = spec.model_copy(update={"image": example.image, "code": example.code})
        return spec


def _write_project(folder: Path, *, is_module: bool) -> Pipeline:
    """Write a project's files, and return its pipeline.

    An image holds only its own project's code, so the Command carries its source with it.
    """
    (folder / "pyproject.toml").touch()
    (folder / "requirements.txt").touch()
    (folder / "rows.csv").write_text("\n".join(["id", *map(str, range(_ROWS))]))
    return Pipeline(
        _NAME,
        sources=[FileSource("numbers", "rows.csv")],
        query="SELECT id FROM numbers",
        key="id",
        split=Split(train=0.5, test=0.5),
        trainer=_TRAINER.stem if is_module else Command(["python", "-c", _TRAINER.read_text()]),
        params={"repeats": True},
        declared_in=folder / "pipeline.py",
    )
