"""Records of training: what went in, where it ran, and what came out."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any, Literal, Self

import pydantic

from repro_pipelines.errors import listed
from repro_pipelines.pipeline import Compute, Stochastic, Tolerance
from repro_pipelines.store import layout
from repro_pipelines.store.objects import sha256
from repro_pipelines.store.records.base import Digest, Format, RelativePath, Value, canonical
from repro_pipelines.store.records.data import Column, Folds, Snapshot, SourceVersion
from repro_pipelines.store.records.references import Record, Reference, blob

IMAGE_BY_DIGEST = r"^[a-z0-9][a-z0-9._-]*(:[0-9]+/)?[a-z0-9._/-]*@sha256:[0-9a-f]{64}$"


class TreeFile(Value, frozen=True):
    """One file of a tree. Its content is a blob."""

    always_stored = ("executable",)

    path: RelativePath
    sha256: Digest
    executable: bool = False


class Tree(Record, frozen=True):
    """A set of files: the code export, or one of a pipeline's inputs.

    Its id is part of training keys, so its format must never change.
    """

    folder = "trees"

    files: tuple[TreeFile, ...]

    def references(self) -> Iterable[Reference]:
        return [blob(file.sha256) for file in self.files]


class Input(Value, frozen=True):
    """A file or folder that a pipeline declares in `inputs`."""

    tree: Digest
    entry: RelativePath
    """The file or folder in the tree that the trainer is pointed to."""


class Environment(Value, frozen=True):
    """What to install for a trainer."""

    python: str
    platform: str
    packages: Digest
    """A blob that pins each package by its hash."""
    packages_format: Literal["pylock.toml", "requirements.txt"]


class Image(Value, frozen=True):
    """A signed container image, known by its digest only."""

    shown = ("reference",)

    reference: Annotated[str, pydantic.StringConstraints(pattern=IMAGE_BY_DIGEST)]
    platform: str
    builder: str
    evidence: Digest
    """A blob with the build's metadata, cosign's verification and what the registry gave back."""


class Parent(Value, frozen=True):
    """The weights that a warm start began from."""

    shown = ("model", "weights")

    model: Digest | None
    """None for weights from outside the store."""
    weights: Digest
    files: dict[RelativePath, Digest]
    declared_model: Digest | None = None
    """The id that `model` would have if its declared key were its training key."""

    def references(self) -> dict[str, Reference]:
        """Return each file of the weights, by its path in the trainer's folder."""
        if self.model is None:
            return {path: blob(digest) for path, digest in self.files.items()}
        return {
            path: Reference(layout.bundle_file(self.model, layout.WEIGHTS_PREFIX + path), digest)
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


class ToleranceRecord(Value, frozen=True):
    """A declared Tolerance, as a spec stores it."""

    metrics: dict[str, float]
    predictions: float | None
    differing_rows: float

    @classmethod
    def of(cls, tolerance: Tolerance) -> Self:
        """Record a declaration."""
        return cls.model_validate(tolerance, from_attributes=True)


class StochasticRecord(Value, frozen=True):
    """A declared Stochastic, as a spec stores it."""

    seeds: tuple[int, ...]
    margins: dict[str, float]

    @classmethod
    def of(cls, stochastic: Stochastic) -> Self:
        """Record a declaration."""
        return cls.model_validate(stochastic, from_attributes=True)


class ComputeRecord(Value, frozen=True):
    """A declared Compute, as a provenance stores it."""

    threads: int
    workers: int
    gpu: bool
    memory_gb: float | None
    timeout_s: float

    @classmethod
    def of(cls, compute: Compute) -> Self:
        """Record a declaration."""
        return cls.model_validate(compute, from_attributes=True)

    def declared(self) -> Compute:
        """Return the declaration that was recorded."""
        return Compute(**dict(self))


class TrainingSpec(Record, frozen=True):
    """Everything that decides the weights. Its digest is the training key."""

    shown = ("pipeline", "key", "params", "seed")

    format: Format = 2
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
    tolerance: ToleranceRecord | None
    stochastic: StochasticRecord | None
    worker: Digest | None = None
    """A blob of the script that seeds and calls a trainer module.

    Format 1 does not name its own.
    """
    cpu: Literal["x86-64-v3", "native"] = "native"
    """The level of instructions that numerical libraries keep to."""

    @property
    def key(self) -> str:
        """The training key. A key that has a model reuses it."""
        return sha256(canonical(self.as_json()))

    @property
    def declared_key(self) -> str:
        """The digest of the spec without what an upgrade of this package changes in it.

        A FAIL attaches to this key, so no upgrade lets one go. In format 1 it is the training key.
        """
        parent = self.parent
        if parent and parent.declared_model:
            parent = parent.model_copy(
                update={"model": parent.declared_model, "declared_model": None}
            )
        as_in_format_1 = {"format": 1, "worker": None, "cpu": "native", "parent": parent}
        return self.model_copy(update=as_in_format_1).key

    def references(self) -> Iterable[Reference]:
        yield Tree.reference(self.code)
        for item in self.inputs.values():
            yield Tree.reference(item.tree)
        yield blob(self.environment.packages)
        if self.worker:
            yield blob(self.worker)
        if self.image:
            yield blob(self.image.evidence)
        if self.parent:
            yield from self.parent.references().values()


class Hardware(Value, frozen=True):
    """A machine, as a training observed it."""

    shown = ("platform", "cpu", "cpu_count", "gpus")

    platform: str
    cpu: str
    cpu_features: tuple[str, ...]
    cpu_count: int
    memory_bytes: int
    gpus: tuple[str, ...]
    gpu_driver: str | None


class Container(Value, frozen=True):
    """A container that ran one call of a trainer."""

    id: str
    exit_status: int


class Runtime(Value, frozen=True):
    """Where a training ran, as observed by whoever ran it."""

    always_stored = ("containers",)
    shown = ("runner", "confinement", "python", "hardware")

    runner: Literal["local", "docker"]
    confinement: Literal[
        "landlock+seccomp", "landlock+seccomp, shared /dev/shm", "container", "none"
    ]
    containers: tuple[Container, ...] = ()
    python: str
    installed: dict[str, str]
    hardware: Hardware
    sorted_listings: bool = False
    """Whether the trainer saw the files of each folder in the order of their names."""


def runtime_differences(old: Runtime, new: Runtime, *, gpu: bool) -> list[str]:
    """Describe what could make the same training give other numbers in two runtimes."""
    pairs: dict[str, tuple[object, object]] = {
        "platform": (old.hardware.platform, new.hardware.platform),
        "CPU": (old.hardware.cpu, new.hardware.cpu),
        "CPU count": (old.hardware.cpu_count, new.hardware.cpu_count),
        "Python": (old.python, new.python),
    }
    for package in old.installed | new.installed:
        pairs[package] = (old.installed.get(package), new.installed.get(package))
    if gpu:
        pairs["GPU"] = (listed(old.hardware.gpus), listed(new.hardware.gpus))
        pairs["GPU driver"] = (old.hardware.gpu_driver, new.hardware.gpu_driver)

    differences = [
        f"{name} ({before or 'absent'}, now {after or 'absent'})"
        for name, (before, after) in pairs.items()
        if before != after
    ]
    features = sorted(set(old.hardware.cpu_features) ^ set(new.hardware.cpu_features))
    if features:
        differences.append(f"CPU features ({listed(features)})")
    return differences


class Run(Value, frozen=True):
    """A Dagster run."""

    id: str
    began: datetime


class Provenance(Record, frozen=True, extra="ignore"):
    """How a model came to be: a bundle's `_provenance.json`, which is readable with no store.

    It only describes, so a field that a later release adds to it can safely be passed over.
    """

    shown = ("model", "commit", "snapshot", "metrics")

    format: Format = 2
    model: Digest
    weights: Digest
    fit_mode: str
    metrics: dict[str, float]
    """The shipped weights' have plain names. Another fit's start with its name and a colon."""
    samples: tuple[dict[str, float], ...]
    """For a stochastic pipeline, the metrics of each registered seed."""
    training_key: Digest
    spec: TrainingSpec
    commit: str
    lock: Digest
    declaration: str
    compute: ComputeRecord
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
    inputs: tuple[SourceVersion, ...] = ()
    """Where each of the spec's inputs was. Their files are in the spec's trees."""
    predictions: Digest | None = None
    """A digest of the shipped fit's predictions, which spares the verifier making them twice."""
    sample_rows: Digest | None = None
    """A Parquet file of a few training rows, which show whether `predict` needs a column.

    A Command, a model of a reference pin and a model of format 1 have none.
    """

    @property
    def sample(self) -> Reference | None:
        """The file that `sample_rows` is the digest of."""
        if self.sample_rows is None:
            return None
        return Reference(layout.sample(self.spec.pipeline, self.sample_rows), self.sample_rows)

    def references(self) -> Iterable[Reference]:
        references = [*self.spec.references(), blob(self.lock), Folds.reference(self.folds_record)]
        if self.sample:
            references.append(self.sample)
        return references


class Scoring(Record, frozen=True):
    """Which model made a table of scores, and from which rows."""

    folder = "scorings"
    shown = ("model", "rows", "table", "at")

    model: Digest
    pipeline: str
    input_fingerprint: Digest
    sources: tuple[SourceVersion, ...]
    fingerprint: Digest
    rows: int
    table: str
    run: str
    at: datetime
