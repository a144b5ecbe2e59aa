"""Checking a model against its signatures, with the store and the public keys alone."""

import json
import os
from collections.abc import Iterable

from repro_pipelines.errors import CheckError, IntegrityError
from repro_pipelines.registry import bundles
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.registry.recalled import Recalled
from repro_pipelines.reprs import short
from repro_pipelines.store import layout
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import Folds, Snapshot
from repro_pipelines.store.records.model import TrainingSpec
from repro_pipelines.store.records.references import Reference, walk
from repro_pipelines.trust.ledger import Ledger
from repro_pipelines.trust.log import Log


def problems(store: Store, references: Iterable[Reference]) -> list[str]:
    """Say which of these objects are missing or altered."""

    def problem(reference: Reference) -> str | None:
        try:
            reference.check(store)
        except IntegrityError as error:
            return str(error)
        return None

    return sorted(filter(None, store.each(problem, references, os.cpu_count() or 1)))


def extra_files(bundle: Bundle, paths: Iterable[str]) -> list[str]:
    """Say which of these paths in a bundle's folder the manifest does not list."""
    folder = f"{layout.bundle(bundle.id)}/"
    return [
        f"{path} is an extra file, which the manifest does not list. Remove it."
        for path in paths
        if path.removeprefix(folder) not in bundle.files
    ]


def contradictions(store: Store, bundle: Bundle) -> list[str]:
    """Say where a provenance disagrees with what it refers to.

    People read the provenance, and a replay runs what it refers to. A builder must not be able to
    tell the two different things.
    """
    provenance = bundle.provenance
    spec_file = bundle.file(bundles.SPEC)
    spec = TrainingSpec.parse(spec_file.read(store), spec_file.path)
    metrics = json.loads(bundle.file(bundles.METRICS).read(store))
    folds = Folds.load(store, provenance.folds_record)
    snapshot = Snapshot.load(store, folds.snapshot)
    is_true = {
        "training key": provenance.training_key == spec_file.sha256,
        "training spec": provenance.spec == spec,
        "weights": provenance.weights == bundles.digest_of_files(bundle.weights),
        "metrics": provenance.metrics == metrics,
        "fit mode": provenance.fit_mode == provenance.spec.fits[-1].name,
        "snapshot": (
            provenance.snapshot == snapshot
            and provenance.spec.snapshot == snapshot.identity
            and provenance.spec.snapshot_fingerprint == snapshot.fingerprint
        ),
        "folds": (
            provenance.folds == folds and provenance.spec.folds_fingerprint == folds.fingerprint
        ),
    }
    return [
        f"The provenance of model {short(bundle.id)} misstates its {claim}."
        for claim, holds in is_true.items()
        if not holds
    ]


def damage(store: Store, bundle: Bundle) -> list[str]:
    """Say what is missing, altered, untrue or extra in a bundle and all that it was made from."""
    damaged = problems(store, walk(store, bundle.references()))
    if not damaged:
        damaged = contradictions(store, bundle)
    return damaged + extra_files(bundle, store.paths(layout.bundle(bundle.id)))


def usable_bundle(ledger: Ledger, model: str) -> Bundle:
    """Return a model's bundle, if it is not recalled and all that would run is as it was signed."""
    store = ledger.store
    bundle = bundles.open_bundle(ledger, model)
    if recalled := Recalled(ledger).why(bundle):
        raise CheckError(f"Model {short(model)} cannot be used. {recalled}")
    # Predicting needs no training rows, so a service need not be able to read them.
    needed = [
        reference
        for reference in bundle.references()
        if reference.kind is not Folds and reference != bundle.provenance.sample
    ]
    damaged = problems(store, walk(store, needed))
    damaged += extra_files(bundle, store.paths(layout.bundle(model)))
    if damaged:
        raise IntegrityError(damaged[0])
    return bundle


def verify(ledger: Ledger, model: str) -> list[str]:
    """Return every problem with a model, what it was made from, and its pipeline's log."""
    all_problems = []
    try:
        # 1. The builder signed it.
        bundle = bundles.open_bundle(ledger, model)

        # 2. Every byte behind it is as it was signed.
        all_problems += damage(ledger.store, bundle)
        if problem := broken_reference(ledger.store, bundle.provenance.snapshot):
            all_problems.append(problem)

        # 3. It is not recalled.
        if recalled := Recalled(ledger).why(bundle):
            all_problems.append(recalled)

        # 4. Its log is whole, and holds nothing else against it.
        log = ledger.log(bundle.pipeline)
        log.chain.verify_whole()
        all_problems += _held_against(log, bundle)
    except IntegrityError as error:
        all_problems.append(str(error))
    return all_problems


def broken_reference(store: Store, snapshot: Snapshot) -> str | None:
    """Say why a snapshot that is pinned by reference no longer gives its rows, if that is so.

    Only running its query shows it, since a source's log outlives the files that it lists.
    """
    if snapshot.table:
        return None
    from repro_pipelines.data import rows  # Nothing else here needs Polars.

    try:
        for _ in rows.batches(store, snapshot):
            continue
    except IntegrityError as error:
        return str(error)
    return None


def _held_against(log: Log, bundle: Bundle) -> list[str]:
    """Say what a log has against a model."""
    objections = []
    verdict = log.verdict_on(bundle.id, bundle.declared_key)
    if verdict is None and any(getattr(entry, "model", None) == bundle.id for entry in log.void):
        objections.append("Its verdict is signed with a revoked key. Replay it.")
    if verdict and verdict.verdict == "FAIL":
        objections.append(f"Its replay's verdict is FAIL: {verdict.reason}")
    elif verdict and verdict.manifest not in (None, bundle.manifest):
        objections.append("Its verdict is about another manifest than the one in the store.")
    return objections
