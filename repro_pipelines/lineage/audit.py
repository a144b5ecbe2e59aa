"""Reading back a whole store, and reconciling each part with the others. It needs only public keys and read access."""

import logging
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from repro_pipelines.errors import IntegrityError, RevokedError, SetupError
from repro_pipelines.registry import bundles, candidates, models, verify
from repro_pipelines.registry.bundles import Bundle, Publication
from repro_pipelines.store import index
from repro_pipelines.store.keys import Keys
from repro_pipelines.store.log import SHARED, Log
from repro_pipelines.store.objects import Store, numbered
from repro_pipelines.store.records.base import Pointer, Reference, Sequence, blob, short, walk
from repro_pipelines.store.records.data import Folds, Snapshot, Table
from repro_pipelines.store.records.model import Image, Scoring
from repro_pipelines.store.records.trust import Collection, Incident, Promotion, Removal, Verdict

log = logging.getLogger(__name__)

_BY_CONTENT = re.compile(r"(?:blobs|records/\w+|tables/.+/_data)/([0-9a-f]{64})(?:\.json|\.parquet)?")
_OTHER_KNOWN = re.compile(
    r"models/[0-9a-f]{64}(/.+|\.sigstore\.json)|tables/.+|index/.+|leases/.+|.+#\d+"
    r"|pipelines/\w+/((log|snapshots|folds/\d+)/\d{8}|log/head|(candidates|trained|images)/[\w-]+)\.json"
)


@dataclass(frozen=True)
class Audit:
    problems: list[str]
    """What is missing or altered, or has no place in a store."""
    orphans: list[str]
    """Intact files that nothing refers to, as an interrupted run leaves them."""
    models: int
    files: int


def audit(store: Store, keys: Keys) -> Audit:
    return _Auditor(store, keys).run()


class _Auditor:
    def __init__(self, store: Store, keys: Keys) -> None:
        self.store, self.keys = store, keys
        self.problems: set[str] = set()
        self.children = index.children(store)
        self.roots: list[Reference] = []
        self.kept: list[Reference] = []
        self.bundles: dict[str, Bundle] = {}

    @contextmanager
    def noting(self) -> Iterator[None]:
        try:
            yield
        except (IntegrityError, SetupError) as error:
            self.problems.add(str(error))

    def run(self) -> Audit:
        paths, freed = self.store.paths(""), set[str]()
        log.info("Reading back %s files.", f"{len(paths):,}")
        with self.noting():
            shared = Log.read(self.store, self.keys, SHARED)
            freed = {table for entry in shared.of(Collection) for table in entry.tables}
            self.kept += [
                blob(t.wrong_rows) for incident in shared.of(Incident) for t in incident.taints if t.wrong_rows
            ]
        for id in models.ids(self.store):
            with self.noting():
                self.bundles[id] = bundles.open_bundle(self.store, self.keys, id)
                self.kept += self.bundles[id].references()
        self.roots += [Scoring.reference(path[-64:]) for path in self.store.paths("index/scores")]
        sighted = {seen.snapshot for seen in index.sightings(self.store)}
        for name in {*models.pipelines(self.store), *(b.provenance.spec.pipeline for b in self.bundles.values())}:
            self._models(name)
            self._data(name, sighted)

        # Everything that is referred to must be there, unless `gc` has freed it and no kept model needs it.
        needed = {reference.path: reference for reference in walk(self.store, self.kept)}
        everything = {reference.path: reference for reference in walk(self.store, self.roots)} | needed
        excused = {file.path for id in freed for file in self._files_of(id)} - needed.keys()
        expected = [reference for path, reference in everything.items() if path not in excused]
        # Whatever is named by its content must match its name, referred to or not.
        unreferenced = [
            Reference(p, named[1]) for p in paths if p not in everything and (named := _BY_CONTENT.fullmatch(p))
        ]
        present = set(paths)
        with ThreadPoolExecutor() as pool:
            checked = [*expected, *unreferenced, *(everything[path] for path in excused & present & everything.keys())]
            self.problems.update(filter(None, pool.map(lambda found: verify.problem(self.store, found), checked)))
        for reference in (
            reference for reference in expected if reference.kind is Table and reference.sha256 not in freed
        ):
            with self.noting():
                self._delta_version(Table.load(self.store, reference.sha256))

        orphans = [reference.path for reference in unreferenced]
        for path in paths:
            parts = path.split("/")
            if not (_BY_CONTENT.fullmatch(path) or _OTHER_KNOWN.fullmatch(path)):
                self.problems.add(f"{path} has no place in a store.")
            elif re.search(r"#\d+$", path) or (parts[0] == "models" and parts[2:] and parts[1] not in self.bundles):
                orphans.append(path)
        for bundle in self.bundles.values():
            self.problems.update(verify.extra_files(self.store, bundle))
        return Audit(sorted(self.problems), sorted(orphans), len(self.bundles), len(paths))

    def _files_of(self, table: str) -> list[Reference]:
        with self.noting():
            return list(Table.load(self.store, table).references())
        return []

    def _models(self, name: str) -> None:
        """Every model that anything mentions is there, or is recorded as removed."""
        folder, offered, history = f"pipelines/{name}", set[str](), None
        mentioned = {model for found in index.models(self.store, name).values() for model in found}
        indexed, removed = set(mentioned), set[str]()
        for file in self.store.sizes(f"{folder}/candidates"):
            # A revoked key's candidate offers nothing. If its model has no other, the model is reported.
            with self.noting(), suppress(RevokedError):
                candidate = candidates.load(self.store, self.keys, name, file.rpartition("/")[2].removesuffix(".json"))
                offered.add(candidate.model)
                self.roots.append(Folds.reference(candidate.folds))
        with self.noting():
            entries = (history := Log.read(self.store, self.keys, name)).entries
            removed = {entry.model for entry in history.of(Removal)}
            mentioned |= (judged := {entry.model for entry in entries if isinstance(entry, Verdict | Promotion)})
            self.problems.update(
                f"The candidate of model {short(id)} is missing from {folder}/candidates." for id in judged - offered
            )
            self.problems.update(
                f"A {entry.kind} of {name} is signed with a revoked key."
                for entry in history.void
                if self._is_unreplaced(entry, history)
            )
        for id in (mentioned | offered) - removed - self.bundles.keys():
            with self.noting():
                bundles.open_bundle(self.store, self.keys, id)

        own = {id: bundle for id, bundle in self.bundles.items() if bundle.provenance.spec.pipeline == name}
        for id, bundle in own.items():
            parent = bundle.provenance.spec.parent
            if id not in indexed or (parent and parent.model and (name, id) not in self.children.get(parent.model, ())):
                self.problems.add(f"Model {short(id)} is missing from the index, so `impact` would miss it.")
            with self.noting():
                path = bundles.publication_of(name, bundle.provenance.training_key)
                if self.store.get(path) != Publication.of(self.store, id).stored:
                    self.problems.add(f"{path} was altered: it does not match the model that it published.")
        for path in self.store.sizes(f"{folder}/images"):
            with self.noting():
                self.kept.append(blob(Image.parse(self.store.get(path), path).evidence))

    def _is_unreplaced(self, entry: object, history: Log) -> bool:
        """A void verdict stops being a problem once its model has been replayed again."""
        return (
            isinstance(entry, Verdict)
            and entry.model in self.bundles
            and not history.verdict_on(entry.model, entry.training_key)
        )

    def _data(self, name: str, sighted: set[str]) -> None:
        """Sequences have no holes, and hold every snapshot and fold record that a model came from."""
        folder = f"pipelines/{name}"
        snapshots = self._sequence(f"{folder}/snapshots")
        folds = {
            id
            for lineage in self.store.children(f"{folder}/folds")
            for id in self._sequence(f"{folder}/folds/{lineage}")
        }
        self.roots += [*map(Snapshot.reference, snapshots), *map(Folds.reference, folds)]
        for id in snapshots - sighted:
            with self.noting():
                if not Snapshot.load(self.store, id).pinned_by:
                    self.problems.add(
                        f"Snapshot {short(id)} is missing from index/sightings, so `impact` would miss it."
                    )
        for made in (b.provenance for b in self.bundles.values() if b.provenance.spec.pipeline == name):
            if not made.snapshot.pinned_by and (made.folds_record not in folds or made.folds.snapshot not in snapshots):
                self.problems.add(
                    f"{folder}/snapshots or {folder}/folds has lost the entry behind model {short(made.model)}."
                )

    def _sequence(self, folder: str) -> set[str]:
        ids = set()
        for number in range(1, max(Sequence.open(self.store, folder).taken, default=0) + 1):
            with self.noting():
                ids.add(Pointer.parse(self.store.get(numbered(folder, number)), numbered(folder, number)).record)
        return ids

    def _delta_version(self, table: Table) -> None:
        from repro_pipelines.data import delta_log

        if delta_log.files_at(self.store, table.path, table.version) != {file.name for file in table.files}:
            self.problems.add(f"{table.path}/_delta_log does not show version {table.version} as it was written.")
