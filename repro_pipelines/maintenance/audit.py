"""Reading back a whole store, and reconciling each part with the others.

An audit needs only the public keys, and read access to the store and to reference pins' sources.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from repro_pipelines.errors import IntegrityError, NewerFormatError, SetupError, listed
from repro_pipelines.maintenance.pinned import pinned_snapshots
from repro_pipelines.maintenance.roots import find_roots
from repro_pipelines.registry import bundles, candidates, models, publishing, verify
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.registry.publishing import Publication
from repro_pipelines.reprs import short, short_repr
from repro_pipelines.store import index, layout
from repro_pipelines.store.records.base import digest_of
from repro_pipelines.store.records.data import Folds, Snapshot, Table
from repro_pipelines.store.records.decisions import (
    Candidate,
    Collection,
    Entry,
    Promotion,
    Removal,
    Verdict,
)
from repro_pipelines.store.records.references import Reference, walk
from repro_pipelines.store.sequences import History
from repro_pipelines.trust.ledger import Ledger

if TYPE_CHECKING:
    from repro_pipelines.maintenance.canaries import Canary

log = logging.getLogger(__name__)

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Audit:
    """What reading back a whole store found.

    Attributes:
        problems: What is missing or altered, or has no place in a store. Also each production
            model that no longer replays, and each canary that got another verdict than it must.
        orphans: Intact files that nothing refers to, as an interrupted run leaves them.
        models: How many models were verified.
        files: How many files the store has.
        replays: The unsigned verdict on each production model that was replayed, by pipeline.
        canaries: The canaries that the verifier was tried on.
    """

    problems: list[str]
    orphans: list[str]
    models: int
    files: int
    replays: dict[str, Verdict] = field(default_factory=dict)
    canaries: list["Canary"] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether there is no problem. Orphans are none."""
        return not self.problems

    def __repr__(self) -> str:
        return short_repr(self, "ok", "models", "files", "problems")


def audit(ledger: Ledger) -> Audit:
    """Check every file of a store, and list all that is wrong."""
    ledger.store.require_present()
    paths = ledger.store.paths("")
    log.info("Reading back %s files.", f"{len(paths):,}")
    auditor = _Auditor(ledger)

    # 1. Whatever is signed verifies, and tells what else there must be.
    shared_entries = auditor.read_log(layout.SHARED_LOG)
    auditor.open_bundles()

    # 2. Each pipeline's log, candidates, histories and index agree with each other.
    pipelines = set(models.pipelines(ledger.store))
    pipelines.update(bundle.pipeline for bundle in auditor.bundles.values())
    for name in pipelines:
        auditor.reconcile(name)

    # 3. Every file holds what it should, and has a place.
    collections = (entry for entry in shared_entries if isinstance(entry, Collection))
    freed_tables = {table for collection in collections for table in collection.tables}
    orphans = auditor.read_back(paths, pipelines, freed_tables)
    orphans += auditor.check_places(paths)

    # 4. The sources still give the rows that are pinned by reference.
    auditor.check_reference_pins()
    return Audit(sorted(auditor.problems), sorted(orphans), len(auditor.bundles), len(paths))


class _Auditor:
    """Goes on after each problem, so that one audit lists them all."""

    def __init__(self, ledger: Ledger) -> None:
        self.problems: set[str] = set()
        self.bundles: dict[str, Bundle] = {}
        self._ledger = ledger
        self._store = ledger.store
        self._children = index.children(self._store)
        self._indexed_snapshots = {read.snapshot for read in index.source_reads(self._store)}
        self._recorded: list[Reference] = []
        """What histories, candidates and logs refer to. `gc` may have freed the rows behind it."""

    @contextmanager
    def _noting_problems(self) -> Iterator[None]:
        try:
            yield
        except NewerFormatError:  # This release cannot judge the store at all.
            raise
        except (IntegrityError, SetupError) as error:
            self.problems.add(str(error))

    def _each(
        self, work: Callable[[_Item], _Result | None], items: Iterable[_Item]
    ) -> list[_Result]:
        """Do some work for each item, and return the results of those that have no problem."""

        def attempt(item: _Item) -> _Result | None:
            with self._noting_problems():
                return work(item)
            return None

        return [result for result in self._store.each(attempt, items) if result is not None]

    def read_log(self, name: str) -> list[Entry]:
        """Verify a whole log with its checkpoint, and return its entries if they read."""
        entries: list[Entry] = []
        with self._noting_problems():
            signed_log = self._ledger.log(name)
            entries = signed_log.entries
            for entry in (*entries, *signed_log.void):
                self._recorded += entry.references()
            signed_log.chain.verify_whole()
        return entries

    def open_bundles(self) -> None:
        """Verify every model's manifest, and hold its provenance against what it refers to."""
        opened = self._each(partial(bundles.open_bundle, self._ledger), models.ids(self._store))
        self.bundles = {bundle.id: bundle for bundle in opened}
        for contradictions in self._each(partial(verify.contradictions, self._store), opened):
            self.problems.update(contradictions)

    def reconcile(self, name: str) -> None:
        """Check that all that tells of one pipeline's models tells of the same ones."""
        indexed = set[str]().union(*index.models(self._store, name).values())
        with_candidate = self._read_candidates(name)
        entries = self.read_log(name)
        judged = {entry.model for entry in entries if isinstance(entry, Verdict | Promotion)}
        removed = {entry.model for entry in entries if isinstance(entry, Removal)}
        self._check_void_verdicts(name)

        for model in judged - with_candidate:
            self.problems.add(
                f"The candidate of model {short(model)} is missing from {layout.candidates(name)}."
            )
        # Opening a model that is mentioned, and is not there, tells what it lacks.
        lost = (indexed | with_candidate | judged) - removed - self.bundles.keys()
        self._each(partial(bundles.open_bundle, self._ledger), lost)

        present = [bundle for bundle in self.bundles.values() if bundle.pipeline == name]
        self._each(partial(self._check_publication, indexed), present)
        self._check_histories(name, present)

    def _read_candidates(self, name: str) -> set[str]:
        """Verify a pipeline's candidates, and return their models.

        One that a revoked key signed counts for nothing, so its model needs another.
        """

        def load(file: str) -> Candidate | None:
            return next(candidates.load_unrevoked(self._ledger, name, [file]), None)

        loaded = self._each(load, candidates.names(self._store, name))
        self._recorded += [Folds.reference(candidate.folds) for candidate in loaded]
        return {candidate.model for candidate in loaded}

    def _check_void_verdicts(self, name: str) -> None:
        """Report verdicts that a revoked key signed, until their models are replayed again."""
        with self._noting_problems():
            signed_log = self._ledger.log(name)
            for entry in signed_log.void:
                if not isinstance(entry, Verdict) or entry.model not in self.bundles:
                    continue
                if signed_log.verdict_on(entry.model, entry.attached_to) is None:
                    self.problems.add(f"A verdict of {name} is signed with a revoked key.")

    def _check_publication(self, indexed: set[str], bundle: Bundle) -> None:
        """Check that a model is in the index, and holds the claim on its training key."""
        is_indexed = bundle.id in indexed
        parent = bundle.provenance.spec.parent
        if parent and parent.model:
            is_indexed &= (bundle.pipeline, bundle.id) in self._children.get(parent.model, ())
        if not is_indexed:
            self.problems.add(
                f"Model {short(bundle.id)} is missing from the index, so `impact` would miss it."
            )
        path = publishing.publication_path(bundle.provenance)
        if self._store.get(path) != Publication.rebuilt(self._store, bundle.id).stored:
            self.problems.add(f"{path} was altered: it does not match the model that it published.")

    def _check_histories(self, name: str, present: list[Bundle]) -> None:
        """Check that a pipeline's histories have no holes, and hold what its models came from."""

        def read_whole(history: History) -> list[str]:
            return self._each(history.at, range(1, history.length + 1))

        snapshots = set(read_whole(History.of_snapshots(self._store, name)))
        folds = set[str]().union(*map(read_whole, History.of_every_lineage(self._store, name)))
        self._recorded += map(Snapshot.reference, snapshots)
        self._recorded += map(Folds.reference, folds)

        for id in snapshots - self._indexed_snapshots:
            with self._noting_problems():
                if not Snapshot.load(self._store, id).pinned_by:
                    self.problems.add(
                        f"Snapshot {short(id)} is missing from the index, "
                        "so `impact` would miss it."
                    )
        for bundle in present:
            provenance = bundle.provenance
            if provenance.snapshot.pinned_by:
                continue
            if provenance.folds_record not in folds or provenance.folds.snapshot not in snapshots:
                self.problems.add(
                    f"{layout.snapshot_history(name)} or {layout.lineages(name)} has lost the "
                    f"entry behind model {short(bundle.id)}."
                )

    def read_back(self, paths: list[str], pipelines: set[str], freed_tables: set[str]) -> list[str]:
        """Verify all that is referred to or named by its content, and return the orphans."""
        roots = find_roots(self._ledger, self.bundles.values(), pipelines, self._noting_problems)
        needed = {reference.path: reference for reference in walk(self._store, roots.all())}
        recorded = {reference.path: reference for reference in walk(self._store, self._recorded)}
        referred = recorded | needed

        freed = self._each(partial(Table.load, self._store), freed_tables)
        may_be_gone = {file.path for table in freed for file in table.references()}
        gone = may_be_gone - needed.keys() - set(paths)
        expected = [reference for path, reference in referred.items() if path not in gone]
        orphans = []
        for path in paths:
            if path not in referred and (digest := layout.digest_in(path)):
                orphans.append(Reference(path, digest))
        self.problems.update(verify.problems(self._store, [*expected, *orphans]))

        tables = {reference.sha256 for reference in expected if reference.kind is Table}
        self._each(self._check_delta_log, tables - freed_tables)
        return [orphan.path for orphan in orphans]

    def _check_delta_log(self, table_id: str) -> None:
        """Check that a Delta reader finds the same files in a table version as its record has."""
        from repro_pipelines.data.tables import delta_log  # An audit of no rows needs no deltalake.

        table = Table.load(self._store, table_id)
        recorded_files = {file.name for file in table.files}
        if delta_log.files_at(self._store, table.path, table.version) != recorded_files:
            self.problems.add(
                f"{layout.delta_log(table.path)} does not show version {table.version} "
                "as it was written."
            )

    def check_places(self, paths: list[str]) -> list[str]:
        """Report files that do not belong, and return those that interrupted writes have left."""
        leftovers = []
        for path in paths:
            model = layout.model_of(path)
            if not layout.has_a_place(path):
                self.problems.add(f"{path} has no place in a store.")
            elif model in self.bundles:
                self.problems.update(verify.extra_files(self.bundles[model], [path]))
            elif model or layout.draft_target(path):
                leftovers.append(path)
        return leftovers

    def check_reference_pins(self) -> None:
        """Run the query of each reference pin that a model or a pin file needs, once."""
        needs = [
            (f"model {short(id)}", bundle.provenance.snapshot)
            for id, bundle in sorted(self.bundles.items())
        ]
        with self._noting_problems():
            pinned = self._each(partial(Snapshot.load, self._store), pinned_snapshots(self._store))
            needs += [(f"a pin file of {snapshot.pipeline}", snapshot) for snapshot in pinned]

        snapshots = {}
        dependents = defaultdict(list)
        for dependent, snapshot in needs:
            if snapshot.table is None:
                key = _digest_of_read(snapshot)
                snapshots[key] = snapshot
                dependents[key].append(dependent)

        for key, snapshot in snapshots.items():
            name = f"Snapshot {short(snapshot.fingerprint)}"
            log.info("%s is pinned by reference. Running its query.", name)
            try:
                problem = verify.broken_reference(self._store, snapshot)
            except NewerFormatError:
                raise
            except SetupError as error:
                problem = f"{name} is only a reference, and could not be checked. {error}"
            if problem:
                self.problems.add(f"{problem.rstrip('.')}. Needed by: {listed(dependents[key])}.")


def _digest_of_read(snapshot: Snapshot) -> str:
    """Return a digest that is equal for snapshots that expect the same rows of the same read."""
    sources = [source.model_copy(update={"upstream": None}) for source in snapshot.sources]
    return digest_of(
        snapshot.identity, snapshot.query.as_json(), [source.as_json() for source in sources]
    )
