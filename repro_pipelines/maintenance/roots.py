"""The objects from which all that a store must hold can be reached.

The audit checks what these lead to, `gc` keeps it, and an export copies from it. A new kind of
record that refers to stored objects is added here, and all three then know of it.
"""

from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from repro_pipelines.registry import run_order
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.store import images, index
from repro_pipelines.store.records.data import Folds, Snapshot
from repro_pipelines.store.records.incidents import Correction, Incident
from repro_pipelines.store.records.model import Scoring
from repro_pipelines.store.records.references import Reference
from repro_pipelines.store.sequences import History
from repro_pipelines.trust.ledger import Ledger


@dataclass(frozen=True)
class Roots:
    """Where to start walking, by the reason for which it is kept."""

    bundle_files: list[Reference] = field(default_factory=list)
    """The models' own files."""
    inputs: list[Reference] = field(default_factory=list)
    """What the models were made from: code, locks, workers, parents, folds and rows."""
    working_set: list[Reference] = field(default_factory=list)
    """What later work builds on or answers from: the newest rows, images, incidents, scorings."""

    def all(self) -> list[Reference]:
        """Return every root."""
        return [*self.bundle_files, *self.inputs, *self.working_set]


def find_roots(
    ledger: Ledger,
    bundles: Iterable[Bundle],
    pipelines: Collection[str] | None = None,
    guard: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> Roots:
    """Return the roots of some models and, if pipelines are given, of the store around them.

    Args:
        ledger: The store.
        bundles: The models to keep.
        pipelines: Every pipeline of the store, or None for the models alone.
        guard: Wraps each part that can meet damage. By default, damage raises.
    """
    store = ledger.store
    roots = Roots()
    for bundle in bundles:
        roots.bundle_files.extend(map(bundle.file, bundle.files))
        roots.inputs.extend(bundle.provenance.references())
    if pipelines is None:
        return roots

    for name in pipelines:
        roots.working_set.extend(run_order.references(store, name))
        with guard():
            roots.working_set.extend(images.evidence(store, name))
        with guard():
            if snapshot := History.of_snapshots(store, name).newest():
                roots.working_set.append(Snapshot.reference(snapshot))
            for history in History.of_every_lineage(store, name):
                if folds := history.newest():
                    roots.working_set.append(Folds.reference(folds))
    with guard():
        for entry in ledger.shared_log.of_any(Incident, Correction):
            roots.working_set.extend(entry.references())
    roots.working_set.extend(map(Scoring.reference, index.every_scoring(store)))
    return roots
