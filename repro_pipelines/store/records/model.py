"""Records of training: what went in, where it ran, and what came out."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal

from repro_pipelines.pipeline import Compute
from repro_pipelines.store.objects import sha256
from repro_pipelines.store.records.base import (
    Digest,
    Record,
    Reference,
    RelativePath,
    Value,
    blob,
    canonical,
)
from repro_pipelines.store.records.data import Folds, Snapshot


class TreeFile(Value, frozen=True):
    path: RelativePath
    sha256: Digest
    executable: bool = False


class Tree(Record, frozen=True):
    """A set of files: the code export, or one of a pipeline's inputs."""

    folder = "trees"

    files: tuple[TreeFile, ...]

    def references(self) -> Iterable[Reference]:
        return [blob(file.sha256) for file in self.files]


class Input(Value, frozen=True):
    tree: Digest
    entry: RelativePath
    """The file or folder in the tree that the trainer is pointed to."""


class Environment(Value, frozen=True):
    """What to install. `packages` is the digest of a pylock.toml that holds the `training` group."""

    python: str
    platform: str
    packages: Digest


class Fit(Value, frozen=True):
    """One call of the trainer's `fit`."""

    name: str
    train: tuple[str, ...]
    val: str | None
    """The fold that `fit` may look at."""
    scored: dict[str, str]
    """The fold behind each prefix of its metrics."""


class TrainingSpec(Record, frozen=True):
    """Everything that decides the weights. Its digest is the training key."""

    pipeline: str
    code: Digest
    module: str | None
    command: tuple[str, ...]
    params: dict[str, Any]
    seed: int
    key_columns: tuple[str, ...]
    target: str | None
    snapshot: Digest
    snapshot_fingerprint: Digest
    folds_fingerprint: Digest
    fits: tuple[Fit, ...]
    """In order. The last one's model is shipped."""
    inputs: dict[str, Input]
    environment: Environment
    threads: int
    workers: int

    @property
    def key(self) -> str:
        return sha256(canonical(self.as_json()))

    def references(self) -> Iterable[Reference]:
        trees = [self.code, *(item.tree for item in self.inputs.values())]
        return [*map(Tree.reference, trees), blob(self.environment.packages)]


class Hardware(Value, frozen=True):
    platform: str
    cpu: str
    cpu_features: tuple[str, ...]
    cpu_count: int
    memory_bytes: int


class Runtime(Value, frozen=True):
    """Where a training ran, as observed by whoever ran it."""

    runner: Literal["local"]
    confinement: Literal["landlock+seccomp", "none"]
    python: str
    installed: dict[str, str]
    hardware: Hardware


class Run(Value, frozen=True):
    """A Dagster run."""

    id: str
    began: datetime


class Provenance(Record, frozen=True):
    """`_provenance.json`: how a model came to be, readable with no store."""

    model: Digest
    weights: Digest
    fit_mode: str
    metrics: dict[str, float]
    """Those of the shipped weights have plain names. Those of other fits start with the fit's name and a colon."""
    training_key: Digest
    spec: TrainingSpec
    commit: str
    lock: Digest
    compute: Compute
    runtime: Runtime
    run: Run
    started: datetime
    finished: datetime
    built_with: str
    folds_record: Digest
    folds: Folds
    snapshot: Snapshot

    def references(self) -> Iterable[Reference]:
        return [*self.spec.references(), blob(self.lock), Folds.reference(self.folds_record)]
