"""Checking a model against its signatures, with the store and the public keys alone."""

import json
import os
from collections import deque
from collections.abc import Iterable

from repro_pipelines.errors import CheckError, IntegrityError
from repro_pipelines.registry import bundles, models
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import Reference, short, walk
from repro_pipelines.store.records.data import Folds, Snapshot
from repro_pipelines.store.records.model import TrainingSpec
from repro_pipelines.trust.ledger import Ledger


def problems(store: Store, references: Iterable[Reference]) -> list[str]:
    """Which of these objects are missing or altered."""

    def problem(reference: Reference) -> str | None:
        try:
            reference.check(store)
        except IntegrityError as error:
            return str(error)
        return None

    return sorted(filter(None, store.each(problem, references, os.cpu_count() or 1)))


def extra_files(bundle: Bundle, paths: Iterable[str]) -> list[str]:
    """Among these paths in the bundle's folder."""
    extra = (
        path
        for path in paths
        if path.removeprefix(f"{bundles.folder_of(bundle.id)}/") not in bundle.files
    )
    return [
        f"{path} is an extra file, which the manifest does not list. Remove it." for path in extra
    ]


def contradictions(store: Store, bundle: Bundle) -> list[str]:
    """People read the provenance, and a replay runs what it refers to. A builder must not tell the two apart."""
    told, spec, metrics = bundle.provenance, bundle.file(bundles.SPEC), bundle.file(bundles.METRICS)
    folds = Folds.load(store, told.folds_record)
    snapshot = Snapshot.load(store, folds.snapshot)
    claims: dict[str, tuple[object, object]] = {
        "training key": (told.training_key, spec.sha256),
        "training spec": (told.spec, TrainingSpec.parse(spec.read(store), spec.path)),
        "weights": (told.weights, bundles.digest_of_files(bundle.weights)),
        "metrics": (told.metrics, json.loads(metrics.read(store))),
        "fit mode": (told.fit_mode, told.spec.fits[-1].name),
        "snapshot": (
            (told.snapshot, told.spec.snapshot, told.spec.snapshot_fingerprint),
            (snapshot, snapshot.identity, snapshot.fingerprint),
        ),
        "folds": ((told.folds, told.spec.folds_fingerprint), (folds, folds.fingerprint)),
    }
    untrue = [name for name, (claimed, found) in claims.items() if claimed != found]
    return [f"The provenance of model {short(bundle.id)} misstates its {name}." for name in untrue]


def damage(store: Store, bundle: Bundle) -> list[str]:
    """What is missing or altered among the bundle's files and all that it was made from, untrue, or extra."""
    found = problems(store, walk(store, bundle.references())) or contradictions(store, bundle)
    return found + extra_files(bundle, store.paths(bundles.folder_of(bundle.id)))


def usable(ledger: Ledger, model: str) -> Bundle:
    """The model, if it is not recalled and all that would be run or loaded is as it was signed."""
    bundle = bundles.open_bundle(ledger, model)
    if recalled := models.recall_in_line(ledger, bundle):
        raise CheckError(f"Model {short(model)} cannot be used. {recalled}")
    # Predicting needs no training rows, so a service need not be able to read them.
    needed = walk(
        ledger.store,
        (reference for reference in bundle.references() if reference.kind is not Folds),
    )
    if found := problems(ledger.store, needed) + extra_files(
        bundle, ledger.store.paths(bundles.folder_of(model))
    ):
        raise IntegrityError(found[0])
    return bundle


def verify(ledger: Ledger, model: str) -> list[str]:
    """Every problem with the model, what it was made from, and its pipeline's log."""
    found = []
    try:
        bundle = bundles.open_bundle(ledger, model)
        found += damage(ledger.store, bundle)
        if bundle.provenance.snapshot.table is None:
            from repro_pipelines.data import (
                rows,  # Only a reference needs Polars: its query is run again.
            )

            deque(rows.batches(ledger.store, bundle.provenance.snapshot), maxlen=0)
        log = ledger.log(bundle.provenance.spec.pipeline)
        verdict, recall = (
            log.verdict_on(model, bundle.provenance.training_key),
            log.recalled.get(model),
        )
    except IntegrityError as error:
        return [*found, str(error)]
    if verdict is None and any(getattr(entry, "model", None) == model for entry in log.void):
        found.append("Its verdict is signed with a revoked key. Replay it.")
    if recall:
        found.append(f"It is recalled: {recall.reason}")
    if verdict and verdict.verdict == "FAIL":
        found.append(f"Its replay's verdict is FAIL: {verdict.reason}")
    elif verdict and verdict.manifest not in (None, bundle.manifest):
        found.append("Its verdict is about another manifest than the one in the store.")
    return found
