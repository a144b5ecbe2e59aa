"""Which of the things that decide a model differ between two."""

import shlex
from collections.abc import Mapping
from typing import Any

from repro_pipelines.errors import listed
from repro_pipelines.reprs import short
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import canonical
from repro_pipelines.store.records.model import Provenance, TrainingSpec, Tree, runtime_differences


def differences(store: Store, a: Provenance, b: Provenance) -> dict[str, str]:
    """What differs, by factor."""
    found = {
        "code": _code(store, a, b),
        "query": [] if a.snapshot.query.text == b.snapshot.query.text else ["its text differs"],
        "parameters": _changed(_settings(a.spec), _settings(b.spec)),
        "data": _data(a, b),
        "split": _split(a, b),
        "inputs": [] if a.spec.inputs == b.spec.inputs else ["their files differ"],
        "parent": []
        if (a.spec.parent and a.spec.parent.weights) == (b.spec.parent and b.spec.parent.weights)
        else ["they start from other weights"],
        "environment": [
            *runtime_differences(a.runtime, b.runtime, gpu=a.spec.gpu or b.spec.gpu),
            *_changed(_surroundings(a), _surroundings(b)),
        ],
    }
    return {factor: listed(details) for factor, details in found.items() if details}


def _changed(then: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """As JSON tells values apart: to a trainer, 1 and 1.0 may mean one feature and all of them."""
    old, new = (
        {name: canonical(value).decode() for name, value in side.items()} for side in (then, now)
    )
    pairs = ((name, old.get(name, "absent"), new.get(name, "absent")) for name in old | new)
    return [f"{name} {before} -> {after}" for name, before, after in pairs if before != after]


def _code(store: Store, a: Provenance, b: Provenance) -> list[str]:
    files = [
        {(file.path, file.sha256) for file in Tree.load(store, side.spec.code).files}
        for side in (a, b)
    ]
    trainers = [{"trainer": side.spec.module or shlex.join(side.spec.command)} for side in (a, b)]
    # An edit to the declaration shows as whatever it declares.
    return sorted(
        {path for path, _ in files[0] ^ files[1]} - {a.declaration, b.declaration}
    ) + _changed(*trainers)


def _settings(spec: TrainingSpec) -> dict[str, Any]:
    declared = {
        "seed": spec.seed,
        "shipped fit": spec.fits[-1].name,
        "target": spec.target,
        "key": spec.key_columns,
    }
    return spec.params | {f"({name})": value for name, value in declared.items()}


def _surroundings(side: Provenance) -> dict[str, Any]:
    return {name: getattr(side.spec, name) for name in ("threads", "workers", "gpu")} | {
        "runner": side.runtime.runner,
        "worker": side.spec.worker and short(side.spec.worker),
    }


def _data(a: Provenance, b: Provenance) -> list[str]:
    """Rows that differ only because the query does are the query's doing."""
    if a.snapshot.identity == b.snapshot.identity:
        return []
    theirs = {seen.name: seen for seen in b.snapshot.sources}
    moved = [
        f"{old.name} {short(old.version)} -> {short(new.version)}"
        for old in a.snapshot.sources
        if (new := theirs.get(old.name)) and old.content != new.content
    ]
    return moved or (
        ["other rows from the same sources"]
        if a.snapshot.query.text == b.snapshot.query.text
        else []
    )


def _split(a: Provenance, b: Provenance) -> list[str]:
    """Folds also depend on the order in which ids arrived, which two pipelines need not share."""
    redrawn = (
        a.snapshot.identity == b.snapshot.identity and a.folds.fingerprint != b.folds.fingerprint
    )
    if a.folds.split != b.folds.split:
        return _changed(a.folds.split, b.folds.split)
    return ["the same rows are in other folds"] if redrawn else []
