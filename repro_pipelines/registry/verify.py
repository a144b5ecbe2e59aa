"""Checking a model against its signatures, with the store and the public keys alone."""

from collections import deque
from concurrent.futures import ThreadPoolExecutor

from repro_pipelines.errors import CheckError, IntegrityError
from repro_pipelines.registry import bundles, models
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.store.keys import Keys
from repro_pipelines.store.log import Log
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import Reference, short, walk
from repro_pipelines.store.records.data import Folds


def problem(store: Store, reference: Reference) -> str | None:
    try:
        reference.check(store)
    except IntegrityError as error:
        return str(error)
    return None


def extra_files(store: Store, bundle: Bundle) -> list[str]:
    folder = bundles.folder_of(bundle.id)
    extra = [path for path in store.paths(folder) if path.removeprefix(f"{folder}/") not in bundle.files]
    return [f"{path} is an extra file, which the manifest does not list. Remove it." for path in extra]


def damage(store: Store, bundle: Bundle) -> list[str]:
    """What is missing or altered among the bundle's files and all that it was made from, and what is extra."""
    with ThreadPoolExecutor() as pool:
        found = pool.map(lambda reference: problem(store, reference), walk(store, bundle.references()))
        return sorted(filter(None, found)) + extra_files(store, bundle)


def usable(store: Store, keys: Keys, model: str) -> Bundle:
    """The model, if it is not recalled and all that would be run or loaded is as it was signed."""
    bundle = bundles.open_bundle(store, keys, model)
    if recalled := models.recall_in_line(store, keys, bundle):
        raise CheckError(f"Model {short(model)} cannot be used. {recalled}")
    # Predicting needs no training rows, so a service need not be able to read them.
    for reference in walk(store, (found for found in bundle.references() if found.kind is not Folds)):
        reference.check(store)
    if extra := extra_files(store, bundle):
        raise IntegrityError(extra[0])
    return bundle


def verify(store: Store, keys: Keys, model: str) -> list[str]:
    """Every problem with the model, what it was made from, and its pipeline's log."""
    problems = []
    try:
        bundle = bundles.open_bundle(store, keys, model)
        problems += damage(store, bundle)
        if bundle.provenance.snapshot.table is None:
            from repro_pipelines.data import rows  # Only a reference needs Polars: its query is run again.

            deque(rows.batches(store, bundle.provenance.snapshot), maxlen=0)
        log = Log.read(store, keys, bundle.provenance.spec.pipeline)
        verdict, recall = log.verdict_on(model, bundle.provenance.training_key), log.recalled.get(model)
    except IntegrityError as error:
        return [*problems, str(error)]
    if verdict is None and any(getattr(entry, "model", None) == model for entry in log.void):
        problems.append("Its verdict is signed with a revoked key. Replay it.")
    if recall:
        problems.append(f"It is recalled: {recall.reason}")
    if verdict and verdict.verdict == "FAIL":
        problems.append(f"Its replay's verdict is FAIL: {verdict.reason}")
    elif verdict and verdict.manifest not in (None, bundle.manifest):
        problems.append("Its verdict is about another manifest than the one in the store.")
    return problems
