"""Records of training: what went in, where it ran, and what came out."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any, Literal

import pydantic

from repro_pipelines.errors import listed
from repro_pipelines.pipeline import Compute, Stochastic, Tolerance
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
from repro_pipelines.store.records.data import Column, Folds, Snapshot, SourceVersion

IMAGE_BY_DIGEST = r"^[a-z0-9][a-z0-9._-]*(:[0-9]+/)?[a-z0-9._/-]*@sha256:[0-9a-f]{64}$"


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
    """What to install. `packages` is the digest of a blob that pins each one by hash."""

    python: str
    platform: str
    packages: Digest
    packages_format: Literal["pylock.toml", "requirements.txt"]


class Image(Value, frozen=True):
    """A signed container image, by digest only."""

    reference: Annotated[str, pydantic.StringConstraints(pattern=IMAGE_BY_DIGEST)]
    platform: str
    builder: str
    evidence: Digest
    """A blob with the build's metadata, cosign's verification and what the registry gave back."""


class Parent(Value, frozen=True):
    """What a warm start began from. Weights from outside the store have no model."""

    model: Digest | None
    weights: Digest
    files: dict[RelativePath, Digest]

    def references(self) -> dict[str, Reference]:
        return {
            path: Reference(f"models/{self.model}/model/{path}", digest)
            if self.model
            else blob(digest)
            for path, digest in self.files.items()
        }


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
    parent: Parent | None
    gpu: bool
    image: Image | None
    tolerance: Tolerance | None
    stochastic: Stochastic | None

    @property
    def key(self) -> str:
        return sha256(canonical(self.as_json()))

    def references(self) -> Iterable[Reference]:
        trees = [self.code, *(item.tree for item in self.inputs.values())]
        blobs = [self.environment.packages, *([self.image.evidence] if self.image else [])]
        weights = self.parent.references().values() if self.parent else ()
        return [*map(Tree.reference, trees), *map(blob, blobs), *weights]


class Hardware(Value, frozen=True):
    platform: str
    cpu: str
    cpu_features: tuple[str, ...]
    cpu_count: int
    memory_bytes: int
    gpus: tuple[str, ...]
    gpu_driver: str | None


class Container(Value, frozen=True):
    id: str
    exit_status: int


class Runtime(Value, frozen=True):
    """Where a training ran, as observed by whoever ran it."""

    runner: Literal["local", "docker"]
    confinement: Literal[
        "landlock+seccomp", "landlock+seccomp, shared /dev/shm", "container", "none"
    ]
    containers: tuple[Container, ...] = ()
    python: str
    installed: dict[str, str]
    hardware: Hardware


def runtime_differences(then: Runtime, now: Runtime, *, gpu: bool) -> list[str]:
    """What could make the same training give other numbers."""
    pairs: dict[str, tuple[object, object]] = {
        "platform": (then.hardware.platform, now.hardware.platform),
        "CPU": (then.hardware.cpu, now.hardware.cpu),
        "CPU count": (then.hardware.cpu_count, now.hardware.cpu_count),
        "Python": (then.python, now.python),
        **{
            name: (then.installed.get(name), now.installed.get(name))
            for name in then.installed | now.installed
        },
    }
    if gpu:
        pairs["GPU"] = (listed(then.hardware.gpus), listed(now.hardware.gpus))
        pairs["GPU driver"] = (then.hardware.gpu_driver, now.hardware.gpu_driver)
    found = [
        f"{name} ({old or 'absent'}, now {new or 'absent'})"
        for name, (old, new) in pairs.items()
        if old != new
    ]
    features = sorted(set(then.hardware.cpu_features) ^ set(now.hardware.cpu_features))
    return [*found, *([f"CPU features ({listed(features)})"] if features else [])]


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
    samples: tuple[dict[str, float], ...]
    """For a stochastic pipeline, the metrics of each registered seed."""
    training_key: Digest
    spec: TrainingSpec
    commit: str
    lock: Digest
    declaration: str
    compute: Compute
    runtime: Runtime
    run: Run
    started: datetime
    finished: datetime
    duration_s: float
    built_with: dict[str, str]
    """This package's version and build, and the libraries that made the snapshot."""
    prediction_schema: tuple[Column, ...] | None
    parent: dict[str, Any] | None
    """The parent's provenance with its own parent cut to a stub, or just a stub if it has none."""
    folds_record: Digest
    folds: Folds
    snapshot: Snapshot

    def references(self) -> Iterable[Reference]:
        return [*self.spec.references(), blob(self.lock), Folds.reference(self.folds_record)]


class Scoring(Record, frozen=True):
    """Which model made a table of scores, and from which rows."""

    folder = "scorings"

    model: Digest
    pipeline: str
    input_fingerprint: Digest
    sources: tuple[SourceVersion, ...]
    fingerprint: Digest
    rows: int
    table: str
    run: str
    at: datetime
