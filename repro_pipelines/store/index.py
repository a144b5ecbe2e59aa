"""The index from sources to models, their children and their scores.

Its objects are empty. All is in their names, so one listing answers a question.
"""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple, Self

from repro_pipelines.store import layout
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import now
from repro_pipelines.store.records.data import Snapshot, SourceVersion
from repro_pipelines.store.records.model import Provenance, Scoring

DIGITS = 16
"""How much of a digest a name holds, where it need not hold all."""
_ID_LENGTH = 64


class SourceRead(NamedTuple):
    """A pipeline read a version of a source, and got these rows. Times are in milliseconds."""

    source: str
    source_id: str
    pipeline: str
    changed_in: str
    version: str
    changed_at: int
    read_at: int
    rows: str
    """The start of the snapshot's identity."""
    snapshot: str
    commit: str | None = None
    model: str | None = None
    """Set in place of `rows` and `snapshot`, if a model read it as an input or for its split."""

    @classmethod
    def of(cls, version: SourceVersion, pipeline: str, read_at: datetime) -> Self:
        """Return a read that has given nothing yet."""
        return cls(
            source=version.name,
            source_id=version.source_id,
            pipeline=pipeline,
            changed_in=version.changed_in[:DIGITS],
            version=version.version[:DIGITS],
            changed_at=milliseconds(version.changed_at),
            read_at=milliseconds(read_at),
            rows="",
            snapshot="",
            commit=version.commit and version.commit[:DIGITS],
        )

    @property
    def is_numbered(self) -> bool:
        """Whether the source's versions are numbers, as opposed to digests."""
        return len(self.version) < DIGITS

    @property
    def content(self) -> tuple[str | None, ...]:
        """What two reads share if they are of the same rows or bytes."""
        if self.is_numbered:
            return self.source_id, self.changed_in, self.commit
        return self.source_id, self.version


class Child(NamedTuple):
    """A model that was warm-started from another."""

    pipeline: str
    model: str


def milliseconds(moment: datetime) -> int:
    """Return a time as the index holds it, in milliseconds since 1970."""
    return round(moment.timestamp() * 1000)


def _add(store: Store, folder: str, *names: str) -> None:
    store.create("/".join([folder, *names]), b"")


def _entries(store: Store, folder: str) -> Iterator[list[str]]:
    """Yield the names that lead to each object under a folder, but for unfinished writes."""
    for path in store.paths(folder):
        if "#" not in path:
            yield path.removeprefix(f"{folder}/").split("/")


def add_source_reads(store: Store, snapshot: Snapshot, snapshot_id: str) -> None:
    """Note that a snapshot's sources were read, and which assets write them."""
    for source in snapshot.sources:
        if source.upstream:
            _add(store, layout.UPSTREAMS_INDEX, source.name, source.upstream.asset.encode().hex())
    for source in snapshot.sources:
        read = SourceRead.of(source, snapshot.pipeline, snapshot.as_of or now())
        name = (
            f"{read.changed_in}_{read.version}_{read.changed_at}_{read.read_at}"
            f"_{snapshot.identity[:DIGITS]}_{snapshot_id}"
        )
        if read.commit:
            name += f"_{read.commit}"
        _add(store, layout.SOURCE_READS_INDEX, read.source, read.source_id, read.pipeline, name)


def source_reads(store: Store) -> list[SourceRead]:
    """Return every read of every source."""
    reads = []
    for *folders, name in _entries(store, layout.SOURCE_READS_INDEX):
        parts = name.split("_")
        if len(folders) != 3 or len(parts) not in (6, 7) or len(parts[5]) != _ID_LENGTH:
            continue
        source, source_id, pipeline = folders
        changed_in, version, changed_at, read_at, *rest = parts
        times = int(changed_at), int(read_at)
        reads.append(SourceRead(source, source_id, pipeline, changed_in, version, *times, *rest))
    return reads


def has_source(store: Store, name: str) -> bool:
    """Tell whether a pipeline has read a source of this name."""
    return name in store.children(layout.SOURCE_READS_INDEX)


def upstreams(store: Store) -> list[tuple[str, str]]:
    """Return each source that has named an asset as its upstream, with that asset."""
    pairs = _entries(store, layout.UPSTREAMS_INDEX)
    return [(source, bytes.fromhex(asset).decode()) for source, asset in pairs]


def add_model(store: Store, provenance: Provenance) -> None:
    """Note which rows a model was made from, and which model it was warm-started from."""
    spec = provenance.spec
    model = provenance.model
    has_outside_weights = spec.parent and spec.parent.model is None
    if not (spec.inputs or has_outside_weights or provenance.folds.imported):
        _add(store, layout.PLAIN_MODELS_INDEX, model)
    if spec.parent and spec.parent.model:
        _add(store, layout.CHILDREN_INDEX, spec.parent.model, spec.pipeline, model)
    _add(store, layout.MODELS_INDEX, spec.pipeline, f"{spec.snapshot[:DIGITS]}_{model}")


def models(store: Store, pipeline: str) -> dict[str, list[str]]:
    """Return a pipeline's models, by the start of the identity of the rows they were made from."""
    by_rows = defaultdict(list)
    for *_, name in _entries(store, f"{layout.MODELS_INDEX}/{pipeline}"):
        rows, _separator, model = name.partition("_")
        if len(model) == _ID_LENGTH:
            by_rows[rows].append(model)
    return dict(by_rows)


def plain_models(store: Store) -> set[str]:
    """Return the models that are known to have read nothing but their snapshots."""
    return set(store.children(layout.PLAIN_MODELS_INDEX))


def children(store: Store) -> dict[str, list[Child]]:
    """Return the models that were warm-started from each model."""
    by_parent = defaultdict(list)
    for parent, pipeline, model in _entries(store, layout.CHILDREN_INDEX):
        by_parent[parent].append(Child(pipeline, model))
    return dict(by_parent)


def add_scoring(store: Store, scoring: Scoring, scoring_id: str) -> None:
    """Note that a scoring gave the scores with its fingerprint."""
    _add(store, layout.SCORES_INDEX, scoring.fingerprint, scoring_id)


def scorings(store: Store, fingerprint: str) -> list[str]:
    """Return the ids of the scorings that gave exactly these scores."""
    return store.children(f"{layout.SCORES_INDEX}/{fingerprint}")


def every_scoring(store: Store) -> list[str]:
    """Return the id of every scoring."""
    return [names[-1] for names in _entries(store, layout.SCORES_INDEX)]


def add_relapse(store: Store, correction: str) -> None:
    """Note that a source has been seen to undo a correction."""
    _add(store, layout.RELAPSES_INDEX, correction)


def relapses(store: Store) -> set[str]:
    """Return the id of each correction that has been undone. Such a note can only bar a source."""
    return set(store.children(layout.RELAPSES_INDEX))
