"""Reading back a whole store, and reconciling each part with the others. It needs only public keys and read access."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from repro_pipelines.errors import IntegrityError, SetupError
from repro_pipelines.registry import bundles, candidates, models, verify
from repro_pipelines.registry.bundles import Bundle, Publication
from repro_pipelines.store import images, index
from repro_pipelines.store.records.base import Reference, blob, short, walk
from repro_pipelines.store.records.data import Folds, Snapshot, Table
from repro_pipelines.store.records.model import Scoring
from repro_pipelines.store.records.trust import (
    Candidate,
    Collection,
    Incident,
    Promotion,
    Removal,
    Verdict,
)
from repro_pipelines.store.sequences import History
from repro_pipelines.trust.ledger import Ledger
from repro_pipelines.trust.log import SHARED

log = logging.getLogger(__name__)

_BY_CONTENT = re.compile(
    r"(?:blobs|records/\w+|tables/.+/_data)/([0-9a-f]{64})(?:\.json|\.parquet)?"
)
_OTHER_KNOWN = re.compile(
    r"models/[0-9a-f]{64}(/.+|\.sigstore\.json)|tables/.+|index/.+|leases/.+|.+#\d+"
    r"|pipelines/\w+/((log|snapshots|folds/\d+)/\d{8}|log/head|(candidates|trained|images)/[\w-]+)\.json"
)

_In = TypeVar("_In")
_Out = TypeVar("_Out")


@dataclass(frozen=True)
class Audit:
    problems: list[str]
    """What is missing or altered, or has no place in a store."""
    orphans: list[str]
    """Intact files that nothing refers to, as an interrupted run leaves them."""
    models: int
    files: int


def audit(ledger: Ledger) -> Audit:
    paths, auditor = ledger.store.paths(""), _Auditor(ledger)
    log.info("Reading back %s files.", f"{len(paths):,}")

    # 1. Whatever is signed verifies, and tells what else there must be.
    auditor.open_shared_log()
    auditor.open_bundles()

    # 2. Each pipeline's log, candidates, histories and index agree with each other.
    for name in {
        *models.pipelines(ledger.store),
        *(b.provenance.spec.pipeline for b in auditor.bundles.values()),
    }:
        auditor.reconcile(name)

    # 3. Every file holds what it should, and has a place.
    orphans = auditor.read_back(paths) + auditor.place(paths)
    return Audit(sorted(auditor.problems), sorted(orphans), len(auditor.bundles), len(paths))


class _Auditor:
    """Goes on after each problem, so that one audit lists them all."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.store = store = ledger.store
        self.problems: set[str] = set()
        self.bundles: dict[str, Bundle] = {}
        self._children = index.children(store)
        self._sighted = {seen.snapshot for seen in index.source_reads(store)}
        self._freed: set[str] = set()
        self._needed: list[Reference] = []
        """What `gc` never frees."""
        self._recorded = [Scoring.reference(id) for id in index.every_scoring(store)]
        """Records whose rows it may have freed."""

    @contextmanager
    def _noting(self) -> Iterator[None]:
        try:
            yield
        except (IntegrityError, SetupError) as error:
            self.problems.add(str(error))

    def _each(self, work: Callable[[_In], _Out | None], items: Iterable[_In]) -> list[_Out]:
        """The results of the work that gives one, and has no problem."""

        def attempt(item: _In) -> _Out | None:
            with self._noting():
                return work(item)
            return None

        return [result for result in self.store.each(attempt, items) if result is not None]

    def open_shared_log(self) -> None:
        with self._noting():
            shared = self.ledger.log(SHARED)
            self._freed = {table for entry in shared.of(Collection) for table in entry.tables}
            taints = (taint for incident in shared.of(Incident) for taint in incident.taints)
            self._needed += [blob(taint.wrong_rows) for taint in taints if taint.wrong_rows]

    def open_bundles(self) -> None:
        for bundle in self._each(partial(bundles.open_bundle, self.ledger), models.ids(self.store)):
            self.bundles[bundle.id] = bundle
            self._needed += bundle.references()
        for found in self._each(partial(verify.contradictions, self.store), self.bundles.values()):
            self.problems.update(found)

    def reconcile(self, name: str) -> None:
        own = [
            bundle for bundle in self.bundles.values() if bundle.provenance.spec.pipeline == name
        ]
        indexed = {model for found in index.models(self.store, name).values() for model in found}
        offered = self._offered(name)
        judged, removed = self._logged(name)
        for id in judged - offered:
            self.problems.add(
                f"The candidate of model {short(id)} is missing from pipelines/{name}/candidates."
            )
        # Opening a model that is mentioned, and is not there, tells what it lacks.
        lost = (indexed | offered | judged) - removed - self.bundles.keys()
        self._each(partial(bundles.open_bundle, self.ledger), lost)
        self._each(partial(self._published, indexed), own)
        self._histories(name, own)
        with self._noting():
            self._needed += images.evidence(self.store, name)

    def _offered(self, name: str) -> set[str]:
        def load(file: str) -> Candidate | None:
            """One that a revoked key signed offers nothing. If its model has no other, the model is reported."""
            return next(candidates.loaded(self.ledger, name, [file]), None)

        found = self._each(load, candidates.names(self.store, name))
        self._recorded += [Folds.reference(candidate.folds) for candidate in found]
        return {candidate.model for candidate in found}

    def _logged(self, name: str) -> tuple[set[str], set[str]]:
        """The models that have been judged, and those that have been removed."""
        with self._noting():
            history = self.ledger.log(name)
            judged = {
                entry.model for entry in history.entries if isinstance(entry, Verdict | Promotion)
            }
            # A void verdict stops being a problem once its model has been replayed again.
            for void in (entry for entry in history.void if isinstance(entry, Verdict)):
                if void.model in self.bundles and not history.verdict_on(
                    void.model, void.training_key
                ):
                    self.problems.add(f"A verdict of {name} is signed with a revoked key.")
            return judged, {entry.model for entry in history.of(Removal)}
        return set(), set()

    def _published(self, indexed: set[str], bundle: Bundle) -> None:
        name, parent = bundle.provenance.spec.pipeline, bundle.provenance.spec.parent
        disowned = (
            parent
            and parent.model
            and (name, bundle.id) not in self._children.get(parent.model, ())
        )
        if bundle.id not in indexed or disowned:
            self.problems.add(
                f"Model {short(bundle.id)} is missing from the index, so `impact` would miss it."
            )
        path = bundles.publication_of(name, bundle.provenance.training_key)
        if self.store.get(path) != Publication.of(self.store, bundle.id).stored:
            self.problems.add(f"{path} was altered: it does not match the model that it published.")

    def _histories(self, name: str, own: list[Bundle]) -> None:
        """They have no holes, and hold every snapshot and fold record that a model came from."""

        def whole(history: History) -> list[str]:
            return self._each(history.at, range(1, max(history.taken, default=0) + 1))

        snapshots = set(whole(History.of_snapshots(self.store, name)))
        folds = {
            id for history in History.of_every_lineage(self.store, name) for id in whole(history)
        }
        self._recorded += [*map(Snapshot.reference, snapshots), *map(Folds.reference, folds)]
        for id in snapshots - self._sighted:
            with self._noting():
                if not Snapshot.load(self.store, id).pinned_by:
                    self.problems.add(
                        f"Snapshot {short(id)} is missing from the index, so `impact` would miss it."
                    )
        for made in (
            bundle.provenance for bundle in own if not bundle.provenance.snapshot.pinned_by
        ):
            if made.folds_record not in folds or made.folds.snapshot not in snapshots:
                histories = f"pipelines/{name}/snapshots or pipelines/{name}/folds"
                self.problems.add(
                    f"{histories} has lost the entry behind model {short(made.model)}."
                )

    def read_back(self, paths: list[str]) -> list[str]:
        """Returns the files that are named by their content, and that nothing refers to."""
        needed = {reference.path: reference for reference in walk(self.store, self._needed)}
        referred = {
            reference.path: reference for reference in walk(self.store, self._recorded)
        } | needed
        freed = self._each(partial(Table.load, self.store), self._freed)
        gone = (
            {file.path for table in freed for file in table.references()}
            - needed.keys()
            - set(paths)
        )
        expected = [reference for path, reference in referred.items() if path not in gone]
        orphans = [
            Reference(p, named[1])
            for p in paths
            if p not in referred and (named := _BY_CONTENT.fullmatch(p))
        ]
        self.problems.update(verify.problems(self.store, [*expected, *orphans]))
        tables = (reference.sha256 for reference in expected if reference.kind is Table)
        self._each(self._delta_version, (id for id in tables if id not in self._freed))
        return [orphan.path for orphan in orphans]

    def _delta_version(self, id: str) -> None:
        from repro_pipelines.data.tables import delta_log  # An empty store needs no deltalake.

        table = Table.load(self.store, id)
        if delta_log.files_at(self.store, table.path, table.version) != {
            file.name for file in table.files
        }:
            self.problems.add(
                f"{table.path}/_delta_log does not show version {table.version} as it was written."
            )

    def place(self, paths: list[str]) -> list[str]:
        """Returns what interrupted writes have left: drafts, and the files of models that were never published."""
        orphans = []
        for path in paths:
            match path.split("/", 2):
                case _ if not (_BY_CONTENT.fullmatch(path) or _OTHER_KNOWN.fullmatch(path)):
                    self.problems.add(f"{path} has no place in a store.")
                case ["models", id, _] if id not in self.bundles:
                    orphans.append(path)
                case ["models", id, _]:
                    self.problems.update(verify.extra_files(self.bundles[id], [path]))
                case _ if re.search(r"#\d+$", path):
                    orphans.append(path)
        return orphans
