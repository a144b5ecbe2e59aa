"""A model's files: naming them by their content, publishing them, and opening them again."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from repro_pipelines.errors import IntegrityError, RevokedError, listed
from repro_pipelines.registry import manifests
from repro_pipelines.store import index
from repro_pipelines.store.objects import Store, sha256
from repro_pipelines.store.records.base import Digest, Reference, Value, canonical, copy_all, short
from repro_pipelines.store.records.model import Provenance, TrainingSpec
from repro_pipelines.trust.ledger import Ledger

SPEC, METRICS, PROVENANCE, INDEX = (
    "training-spec.json",
    "metrics.json",
    "_provenance.json",
    "files.json",
)
MANIFEST_SUFFIX = ".sigstore.json"
_WEIGHTS = "model/"
_ROLES = {SPEC: "spec", METRICS: "metrics", PROVENANCE: "provenance"}


def folder_of(model: str) -> str:
    return f"models/{model}"


def manifest_of(model: str) -> str:
    return f"models/{model}{MANIFEST_SUFFIX}"


def digest_of_files(files: Mapping[str, str]) -> str:
    return sha256(canonical(sorted(files.items())))


def id_of(files: Mapping[str, str]) -> str:
    """Provenance tells of one run, so it is left out: the same spec, weights and metrics are the same model."""
    return digest_of_files(
        {path: digest for path, digest in files.items() if path not in (PROVENANCE, INDEX)}
    )


def _readable(value: object) -> str:
    return json.dumps(value, indent=2, sort_keys=True, allow_nan=False) + "\n"


@dataclass(frozen=True)
class Draft:
    """A trained model that is not in the store yet."""

    spec: TrainingSpec
    metrics: dict[str, float]
    folder: Path
    weights: dict[str, str]

    @property
    def documents(self) -> dict[str, bytes]:
        return {SPEC: canonical(self.spec.as_json()), METRICS: _readable(self.metrics).encode()}

    @property
    def files(self) -> dict[str, str]:
        weights = {_WEIGHTS + path: digest for path, digest in self.weights.items()}
        return weights | {path: sha256(data) for path, data in self.documents.items()}


class Publication(Value, frozen=True):
    """Claims a training key. It carries the files that differ between two runs that made the same model."""

    model: Digest
    provenance: str
    index: str
    manifest: str

    @classmethod
    def of(cls, store: Store, model: str) -> Self:
        """As it must have been, going by the model's files."""
        paths = (
            f"{folder_of(model)}/{PROVENANCE}",
            f"{folder_of(model)}/{INDEX}",
            manifest_of(model),
        )
        provenance, listing, manifest = (store.get(path).decode(errors="replace") for path in paths)
        return cls(model=model, provenance=provenance, index=listing, manifest=manifest)

    @property
    def stored(self) -> bytes:
        return canonical(self.as_json())


@dataclass(frozen=True)
class Bundle:
    """A model whose manifest and provenance have been verified. `registry.verify` checks the rest."""

    provenance: Provenance
    manifest: str
    files: dict[str, str]

    @property
    def id(self) -> str:
        return self.provenance.model

    @property
    def weights(self) -> dict[str, str]:
        return {
            path.removeprefix(_WEIGHTS): d
            for path, d in self.files.items()
            if path.startswith(_WEIGHTS)
        }

    def file(self, path: str) -> Reference:
        return Reference(f"{folder_of(self.id)}/{path}", self.files[path])

    def references(self) -> list[Reference]:
        return [*map(self.file, self.files), *self.provenance.references()]

    @property
    def weight_files(self) -> dict[str, Reference]:
        return {path: self.file(_WEIGHTS + path) for path in self.weights}

    def copy_weights(self, store: Store, folder: Path) -> Path:
        copy_all(store, self.weight_files, folder)
        return folder


def open_bundle(ledger: Ledger, model: str) -> Bundle:
    manifest, path = ledger.store.get(manifest_of(model)), f"{folder_of(model)}/{PROVENANCE}"
    files = manifests.signed_files(ledger.keys, manifest, f"The manifest {manifest_of(model)}")
    if id_of(files) != model:
        raise IntegrityError(
            f"{manifest_of(model)} is the manifest of another model, {short(id_of(files))}."
        )
    if missing := sorted({SPEC, METRICS, PROVENANCE} - files.keys()):
        raise IntegrityError(f"{manifest_of(model)} does not list {listed(missing)}.")
    provenance = Provenance.parse(Reference(path, files[PROVENANCE]).read(ledger.store), path)
    if provenance.model != model:
        raise IntegrityError(
            f"{path} is the provenance of another model, {short(provenance.model)}."
        )
    return Bundle(provenance, sha256(manifest), files)


def publication_of(pipeline: str, training_key: str) -> str:
    return f"pipelines/{pipeline}/trained/{training_key}.json"


def claims(store: Store) -> dict[str, str]:
    """Where each model has won a training key, whether or not its publication was completed."""
    paths = [
        path
        for name in store.children("pipelines")
        for path in store.sizes(f"pipelines/{name}/trained")
    ]
    return dict(
        store.each(lambda path: (Publication.parse(store.get(path), path).model, path), paths)
    )


def trained(ledger: Ledger, spec: TrainingSpec) -> Bundle | None:
    """The model that this training key has. A publication that was interrupted is completed."""
    path = publication_of(spec.pipeline, spec.key)
    if not ledger.store.exists(path):
        return None
    found = Publication.parse(ledger.store.get(path), path)
    if not ledger.store.exists(manifest_of(found.model)):
        ledger.store.put(f"{folder_of(found.model)}/{PROVENANCE}", found.provenance.encode())
        ledger.store.put(f"{folder_of(found.model)}/{INDEX}", found.index.encode())
        index.add_model(ledger.store, spec, found.model)
        # A model is listed from the moment that it has a manifest, so that comes last.
        ledger.store.put(manifest_of(found.model), found.manifest.encode())
    try:
        bundle = open_bundle(ledger, found.model)
    except RevokedError:
        # Nothing vouches for that model now, so the key is free to be trained and signed anew.
        ledger.store.delete(manifest_of(found.model))
        ledger.store.delete(path)
        return None
    if bundle.provenance.training_key != spec.key:
        raise IntegrityError(
            f"{path} was altered: it names a model that was trained from other inputs."
        )
    return bundle


def publish(ledger: Ledger, draft: Draft, provenance: Provenance) -> Bundle:
    """Store the draft. If another run has published this training key meanwhile, return its model instead."""
    folder, told = folder_of(provenance.model), _readable(provenance.as_json())
    contents: dict[str, bytes | Path] = {
        _WEIGHTS + path: draft.folder / path for path in draft.weights
    }
    contents |= draft.documents
    files = draft.files | {PROVENANCE: sha256(told.encode())}
    listing = _readable(
        [
            {
                "path": path,
                "role": _ROLES.get(path, "weights"),
                "size": _size(content),
                "sha256": files[path],
            }
            for path, content in sorted((contents | {PROVENANCE: told.encode()}).items())
        ]
    )
    manifest = manifests.sign(ledger.keys, provenance, files | {INDEX: sha256(listing.encode())})

    ledger.store.each(lambda path: ledger.store.put(f"{folder}/{path}", contents[path]), contents)
    publication = Publication(
        model=provenance.model, provenance=told, index=listing, manifest=manifest.decode()
    )
    ledger.store.create(publication_of(draft.spec.pipeline, draft.spec.key), publication.stored)
    bundle = trained(ledger, draft.spec)
    assert bundle
    if bundle.id != provenance.model:
        for path in contents:
            ledger.store.delete(f"{folder}/{path}")
    return bundle


def _size(content: bytes | Path) -> int:
    return len(content) if isinstance(content, bytes) else content.stat().st_size
