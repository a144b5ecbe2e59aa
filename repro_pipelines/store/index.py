"""From sources to models, their children and their scores. All is in the objects' names, so one listing answers."""

from collections import defaultdict
from typing import NamedTuple

from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import now
from repro_pipelines.store.records.data import Snapshot
from repro_pipelines.store.records.model import Scoring, TrainingSpec

_SIGHTINGS, _UPSTREAMS = "index/sightings", "index/upstreams"
_MODELS, _CHILDREN, _SCORES = "index/models", "index/children", "index/scores"


class SourceRead(NamedTuple):
    """A pipeline read a version of a source, and got these rows. Times are milliseconds since 1970."""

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

    @property
    def is_numbered(self) -> bool:
        return len(self.version) < 16

    @property
    def content(self) -> str:
        """Equal only for equal rows. A database's state is just what its cheap query says."""
        return self.data_version if self.is_numbered else f"{self.version}@{self.source_id}"

    @property
    def data_version(self) -> str:
        return f"{self.changed_in}@{self.source_id}"


def milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


def source_reads_of(snapshot: Snapshot, id: str) -> list[SourceRead]:
    """As of now."""
    return [
        SourceRead(
            source=seen.name,
            source_id=seen.source_id,
            pipeline=snapshot.pipeline,
            changed_in=seen.changed_in[:16],
            version=seen.version[:16],
            changed_at=milliseconds(seen.changed_at.timestamp()),
            read_at=milliseconds(now().timestamp()),
            rows=snapshot.identity[:16],
            snapshot=id,
        )
        for seen in snapshot.sources
    ]


def add_source_reads(store: Store, snapshot: Snapshot, id: str) -> None:
    for seen, sighting in zip(snapshot.sources, source_reads_of(snapshot, id), strict=True):
        if seen.upstream:
            store.create(f"{_UPSTREAMS}/{seen.name}/{seen.upstream.asset.encode().hex()}", b"")
        store.create(
            f"{_SIGHTINGS}/{'/'.join(sighting[:3])}/{'_'.join(map(str, sighting[3:]))}", b""
        )


def source_reads(store: Store) -> list[SourceRead]:
    found = []
    for path in store.paths(_SIGHTINGS):
        match path.split("/")[2:-1], path.rpartition("/")[2].split("_"):
            case [source, place, pipeline], [
                changed_in,
                version,
                changed_at,
                read_at,
                rows,
                id,
            ] if len(id) == 64:
                found.append(
                    SourceRead(
                        source,
                        place,
                        pipeline,
                        changed_in,
                        version,
                        int(changed_at),
                        int(read_at),
                        rows,
                        id,
                    )
                )
    return found


def has_source(store: Store, name: str) -> bool:
    return name in store.children(_SIGHTINGS)


def upstreams(store: Store) -> list[tuple[str, str]]:
    """Each source that has named an asset as its upstream, with that asset."""
    pairs = (path.split("/")[2:] for path in store.paths(_UPSTREAMS) if "#" not in path)
    return [(source, bytes.fromhex(asset).decode()) for source, asset in pairs]


def children(store: Store) -> dict[str, list[tuple[str, str]]]:
    """The warm starts of each model, as pipeline and model."""
    found = defaultdict(list)
    for parent, pipeline, model in (
        path.split("/")[2:] for path in store.paths(_CHILDREN) if "#" not in path
    ):
        found[parent].append((pipeline, model))
    return dict(found)


def add_model(store: Store, spec: TrainingSpec, model: str) -> None:
    if spec.parent and spec.parent.model:
        store.create(f"{_CHILDREN}/{spec.parent.model}/{spec.pipeline}/{model}", b"")
    store.create(f"{_MODELS}/{spec.pipeline}/{spec.snapshot[:16]}_{model}", b"")


def models(store: Store, pipeline: str) -> dict[str, list[str]]:
    """The pipeline's models, by the rows that they were made from."""
    found = defaultdict(list)
    for path in store.paths(f"{_MODELS}/{pipeline}"):
        rows, _, model = path.rpartition("/")[2].partition("_")
        if len(model) == 64:
            found[rows].append(model)
    return dict(found)


def add_scoring(store: Store, scoring: Scoring, id: str) -> None:
    store.create(f"{_SCORES}/{scoring.fingerprint}/{id}", b"")


def scorings(store: Store, fingerprint: str) -> list[str]:
    """The records of the runs that gave exactly these scores."""
    return store.children(f"{_SCORES}/{fingerprint}")


def every_scoring(store: Store) -> list[str]:
    return [path.rpartition("/")[2] for path in store.paths(_SCORES) if "#" not in path]
