"""Putting a trained model into the store, so that each training key has exactly one.

The weights are written first. Then a publication claims the training key, and the first claim
wins. It carries the remaining files, so any later run can complete what an interrupted one began.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from repro_pipelines.errors import IntegrityError, RevokedError
from repro_pipelines.registry import bundles, manifests
from repro_pipelines.registry.bundles import INDEX, METRICS, PROVENANCE, SPEC, Bundle
from repro_pipelines.store import index, layout
from repro_pipelines.store.layout import WEIGHTS_PREFIX
from repro_pipelines.store.objects import Store, sha256
from repro_pipelines.store.records.base import Digest, Value, canonical
from repro_pipelines.store.records.model import Provenance, TrainingSpec
from repro_pipelines.trust.ledger import Ledger

_ROLES = {SPEC: "spec", METRICS: "metrics", PROVENANCE: "provenance"}


@dataclass(frozen=True)
class Draft:
    """A trained model that is not in the store yet."""

    spec: TrainingSpec
    metrics: dict[str, float]
    folder: Path
    weights: dict[str, str]
    """The digest of each file in `folder`, by its path there."""

    @property
    def documents(self) -> dict[str, bytes]:
        """The content of the files beside the weights that the model's id covers."""
        return {SPEC: canonical(self.spec.as_json()), METRICS: _indented(self.metrics).encode()}

    @property
    def files(self) -> dict[str, str]:
        """The digest of each file that the model's id covers, by its path in the bundle."""
        weights = {WEIGHTS_PREFIX + path: digest for path, digest in self.weights.items()}
        return weights | {path: sha256(data) for path, data in self.documents.items()}


class Publication(Value, frozen=True):
    """A claim on a training key, with the files that differ between runs that made one model."""

    model: Digest
    provenance: str
    index: str
    manifest: str

    @classmethod
    def read(cls, store: Store, path: str) -> Self | None:
        """Return the claim at a path, if there is one."""
        content = store.get_if_present(path)
        return None if content is None else cls.parse(content, path)

    @classmethod
    def rebuilt(cls, store: Store, model: str) -> Self:
        """Return the claim as it must have been, going by the model's stored files."""

        def text(path: str) -> str:
            return store.get(path).decode(errors="replace")

        return cls(
            model=model,
            provenance=text(layout.bundle_file(model, PROVENANCE)),
            index=text(layout.bundle_file(model, INDEX)),
            manifest=text(layout.manifest(model)),
        )

    @property
    def stored(self) -> bytes:
        """The claim as it is stored."""
        return canonical(self.as_json())


def publication_path(provenance: Provenance) -> str:
    """Return where the claim on a model's training key is."""
    return layout.publication(provenance.spec.pipeline, provenance.training_key)


def claims(store: Store) -> dict[str, str]:
    """Return the path of each model's claim, whether or not its publication was completed."""
    pipelines = store.children(layout.PIPELINES)
    paths = [path for name in pipelines for path in store.sizes(layout.publications(name))]
    publications = store.each(lambda path: Publication.parse(store.get(path), path), paths)
    return {claim.model: path for claim, path in zip(publications, paths, strict=True)}


def published_model(ledger: Ledger, spec: TrainingSpec) -> Bundle | None:
    """Return the model that a training key has. A publication that was cut off is completed."""
    store = ledger.store
    path = layout.publication(spec.pipeline, spec.key)
    publication = Publication.read(store, path)
    if publication is None:
        return None
    model = publication.model
    if not bundles.has_manifest(store, model):
        store.put(layout.bundle_file(model, PROVENANCE), publication.provenance.encode())
        store.put(layout.bundle_file(model, INDEX), publication.index.encode())
        index.add_model(store, Provenance.parse(publication.provenance.encode(), path))
        # A model is listed from the moment that it has a manifest, so that comes last.
        store.put(layout.manifest(model), publication.manifest.encode())
    try:
        bundle = bundles.open_bundle(ledger, model)
    except RevokedError:
        # Nothing vouches for that model now, so the key is free to be trained and signed anew.
        store.delete(layout.manifest(model))
        store.delete(path)
        return None
    if bundle.provenance.training_key != spec.key:
        raise IntegrityError(
            f"{path} was altered: it names a model that was trained from other inputs."
        )
    return bundle


def publish(ledger: Ledger, draft: Draft, provenance: Provenance) -> Bundle:
    """Store a draft and return its bundle, or another run's if that claimed the key first."""
    store = ledger.store
    model = provenance.model
    contents: dict[str, bytes | Path] = {**draft.documents}
    for path in draft.weights:
        contents[WEIGHTS_PREFIX + path] = draft.folder / path

    provenance_text = _indented(provenance.as_json())
    digests = draft.files | {PROVENANCE: sha256(provenance_text.encode())}
    index_text = _index(contents | {PROVENANCE: provenance_text.encode()}, digests)
    digests[INDEX] = sha256(index_text.encode())
    manifest = manifests.sign(ledger.keys, provenance, digests)

    store.each(lambda path: store.put(layout.bundle_file(model, path), contents[path]), contents)
    publication = Publication(
        model=model, provenance=provenance_text, index=index_text, manifest=manifest.decode()
    )
    store.create(layout.publication(draft.spec.pipeline, draft.spec.key), publication.stored)

    winner = published_model(ledger, draft.spec)
    assert winner
    if winner.id != model:
        for path in contents:
            store.delete(layout.bundle_file(model, path))
    return winner


def _index(contents: dict[str, bytes | Path], digests: dict[str, str]) -> str:
    """Return the text of files.json, which has each file's role, size and digest."""
    rows = []
    for path, content in sorted(contents.items()):
        size = len(content) if isinstance(content, bytes) else content.stat().st_size
        role = _ROLES.get(path, "weights")
        rows.append({"path": path, "role": role, "size": size, "sha256": digests[path]})
    return _indented(rows)


def _indented(value: object) -> str:
    """Return JSON as people like to read it."""
    return json.dumps(value, indent=2, sort_keys=True, allow_nan=False) + "\n"
