"""All that a training was made from, as far as a recall can reach it."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from repro_pipelines.store.index import DIGITS
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import (
    INPUT,
    OUTSIDE_WEIGHTS,
    Folds,
    Snapshot,
    SourceVersion,
    input_digest,
)
from repro_pipelines.store.records.model import Provenance, TrainingSpec, Tree


@dataclass(frozen=True)
class Lineage:
    """What one training read, and the models that it builds on."""

    pipeline: str
    rows: str
    """The start of its snapshot's identity."""
    sources: tuple[SourceVersion, ...]
    """What the snapshot was taken from."""
    other_reads: tuple[SourceVersion, ...] = ()
    """The table that its split was imported from, and its inputs."""
    parent: str | None = None

    @property
    def reads(self) -> tuple[SourceVersion, ...]:
        """Everything that it read."""
        return (*self.sources, *self.other_reads)

    @property
    def upstream_models(self) -> list[str]:
        """The model that it started from, and those whose scores it read."""
        scorers = [model for read in self.reads for model in read.scored_by]
        return [self.parent, *scorers] if self.parent else scorers


def of_snapshot(snapshot: Snapshot) -> Lineage:
    """Return the lineage that any training on a snapshot has at least."""
    return Lineage(snapshot.pipeline, snapshot.identity[:DIGITS], snapshot.sources)


def of_training(
    store: Store,
    spec: TrainingSpec,
    snapshot: Snapshot,
    folds: Folds,
    inputs: Iterable[SourceVersion],
) -> Lineage:
    """Return the lineage of a training, given what was recorded of where its inputs were."""
    recorded = {version.name: version for version in inputs}
    imported = [folds.imported] if folds.imported else []
    input_reads = [
        (recorded.get(name) or _unplaced_input(name, files)).model_copy(update={"files": files})
        for name, files in input_files(store, spec).items()
    ]
    return Lineage(
        pipeline=spec.pipeline,
        rows=snapshot.identity[:DIGITS],
        sources=snapshot.sources,
        other_reads=(*imported, *input_reads),
        parent=spec.parent.model if spec.parent else None,
    )


def of_model(store: Store, provenance: Provenance) -> Lineage:
    """Return the lineage of the training that made a model."""
    return of_training(
        store, provenance.spec, provenance.snapshot, provenance.folds, provenance.inputs
    )


def input_files(store: Store, spec: TrainingSpec) -> dict[str, dict[str, str]]:
    """Return the digest of each file of each of a spec's inputs, outside weights included."""
    files = {}
    for name, item in spec.inputs.items():
        files[name] = {file.path: file.sha256 for file in Tree.load(store, item.tree).files}
    if spec.parent and spec.parent.model is None:
        files[OUTSIDE_WEIGHTS] = spec.parent.files
    return files


def _unplaced_input(name: str, files: dict[str, str]) -> SourceVersion:
    """Return an input of format 1, which did not record where it was."""
    digest = input_digest(files)
    return SourceVersion(
        name=name,
        connector=INPUT,
        location="",
        version=digest,
        version_kind="content-digest",
        changed_in=digest,
        changed_at=datetime.fromtimestamp(0, UTC),
    )
