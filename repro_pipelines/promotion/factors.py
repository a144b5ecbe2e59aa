"""Which of the things that decide a model differ between two."""

import shlex
from collections.abc import Mapping

from repro_pipelines.errors import listed
from repro_pipelines.reprs import short
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import canonical
from repro_pipelines.store.records.model import Provenance, TrainingSpec, Tree, runtime_differences


def differences(store: Store, a: Provenance, b: Provenance) -> dict[str, str]:
    """Say what differs in how two models were made, for each factor that does."""
    details_by_factor = {
        "code": _code(store, a, b),
        "query": _query(a, b),
        "parameters": _changes(_parameters(a.spec), _parameters(b.spec)),
        "data": _data(a, b),
        "split": _split(a, b),
        "inputs": [] if a.spec.inputs == b.spec.inputs else ["their files differ"],
        "parent": _parent(a, b),
        "environment": _environment(a, b),
    }
    return {factor: listed(details) for factor, details in details_by_factor.items() if details}


def _changes(old: Mapping[str, object], new: Mapping[str, object]) -> list[str]:
    """Describe each setting that differs.

    Values are compared as JSON: to a trainer, 1 and 1.0 may mean one feature and all of them.
    """
    changes = []
    for name in {**old, **new}:
        before = _as_json(old, name)
        after = _as_json(new, name)
        if before != after:
            changes.append(f"{name} {before} -> {after}")
    return changes


def _as_json(settings: Mapping[str, object], name: str) -> str:
    return canonical(settings[name]).decode() if name in settings else "absent"


def _have_same_query(a: Provenance, b: Provenance) -> bool:
    return a.snapshot.query.is_same_as(b.snapshot.query)


def _query(a: Provenance, b: Provenance) -> list[str]:
    if _have_same_query(a, b):
        return []
    first, second = a.snapshot.query, b.snapshot.query
    if first.text != second.text:
        return ["its text differs"]
    if first.meaning == second.meaning:
        return ["its helpers or constants differ"]
    return [f"engine {first.engine} -> {second.engine}"]


def _code(store: Store, a: Provenance, b: Provenance) -> list[str]:
    """Name the files that differ, and the trainer if it is another one."""
    differing_files = _code_files(store, a.spec) ^ _code_files(store, b.spec)
    # An edit to the declaration shows as whatever it declares.
    paths = {path for path, _ in differing_files} - {a.declaration, b.declaration}
    return sorted(paths) + _changes({"trainer": _trainer(a.spec)}, {"trainer": _trainer(b.spec)})


def _code_files(store: Store, spec: TrainingSpec) -> set[tuple[str, str]]:
    return {(file.path, file.sha256) for file in Tree.load(store, spec.code).files}


def _trainer(spec: TrainingSpec) -> str:
    return spec.module or shlex.join(spec.command)


def _parameters(spec: TrainingSpec) -> dict[str, object]:
    """Return the trainer's parameters, and in brackets the other settings that steer it."""
    return spec.params | {
        "(seed)": spec.seed,
        "(shipped fit)": spec.fits[-1].name,
        "(target)": spec.target,
        "(key)": spec.key_columns,
    }


def _data(a: Provenance, b: Provenance) -> list[str]:
    """Name the sources that changed. Rows that differ only as the query does are its doing."""
    if a.snapshot.identity == b.snapshot.identity:
        return []
    sources_of_b = {source.name: source for source in b.snapshot.sources}
    changed_sources = []
    for old in a.snapshot.sources:
        new = sources_of_b.get(old.name)
        if new and not (new.has_rows_of(old) or old.has_rows_of(new)):
            changed_sources.append(f"{old.name} {short(old.version)} -> {short(new.version)}")
    if not changed_sources and _have_same_query(a, b):
        return ["other rows from the same sources"]
    return changed_sources


def _split(a: Provenance, b: Provenance) -> list[str]:
    """Describe how the splits differ, or else the folds that one split gave the same rows.

    Folds also depend on the order in which ids arrived, which two pipelines need not share.
    """
    if a.folds.split != b.folds.split:
        return _changes(a.folds.split, b.folds.split)
    if a.snapshot.identity == b.snapshot.identity and a.folds.fingerprint != b.folds.fingerprint:
        return ["the same rows are in other folds"]
    return []


def _parent(a: Provenance, b: Provenance) -> list[str]:
    if _starting_weights(a.spec) == _starting_weights(b.spec):
        return []
    return ["they start from other weights"]


def _starting_weights(spec: TrainingSpec) -> str | None:
    return spec.parent.weights if spec.parent else None


def _environment(a: Provenance, b: Provenance) -> list[str]:
    of_runtimes = runtime_differences(a.runtime, b.runtime, gpu=a.spec.gpu or b.spec.gpu)
    return of_runtimes + _changes(_execution_settings(a), _execution_settings(b))


def _execution_settings(provenance: Provenance) -> dict[str, object]:
    spec = provenance.spec
    return {
        "threads": spec.threads,
        "workers": spec.workers,
        "gpu": spec.gpu,
        "cpu": spec.cpu,
        "runner": provenance.runtime.runner,
        "worker": _worker(spec),
    }


def _worker(spec: TrainingSpec) -> str | None:
    """Name the script that seeds and calls a trainer module. A command has none.

    Format 1 does not name its own, which is another script and so may give other weights.
    """
    if spec.worker:
        return short(spec.worker)
    return "that of release 0.1.0" if spec.module else None
