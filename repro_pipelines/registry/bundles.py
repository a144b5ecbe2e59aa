"""A model's files: naming them by their content, and opening them verified."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from repro_pipelines.errors import IntegrityError, listed
from repro_pipelines.registry import manifests
from repro_pipelines.reprs import short, short_repr
from repro_pipelines.store import layout
from repro_pipelines.store.layout import WEIGHTS_PREFIX
from repro_pipelines.store.objects import Store, sha256
from repro_pipelines.store.records.base import canonical
from repro_pipelines.store.records.model import Provenance
from repro_pipelines.store.records.references import Reference, copy_all
from repro_pipelines.trust.ledger import Ledger

SPEC = "training-spec.json"
METRICS = "metrics.json"
PROVENANCE = "_provenance.json"
INDEX = "files.json"


def digest_of_files(files: Mapping[str, str]) -> str:
    """Return one digest for a set of files, given the digest of each by its path."""
    return sha256(canonical(sorted(files.items())))


def id_of(files: Mapping[str, str]) -> str:
    """Return the id of the model that has these files.

    Provenance tells of one run, so it is left out: the same spec, weights and metrics are the same
    model.
    """
    return digest_of_files({path: files[path] for path in files.keys() - {PROVENANCE, INDEX}})


@dataclass(frozen=True)
class Bundle:
    """A model whose manifest and provenance have been verified. `verify` checks the rest."""

    provenance: Provenance
    manifest: str
    """The digest of the manifest."""
    files: dict[str, str]
    """The digest that the builder signed for each file, by its path."""

    @property
    def id(self) -> str:
        """The model's id."""
        return self.provenance.model

    @property
    def pipeline(self) -> str:
        """The name of the model's pipeline."""
        return self.provenance.spec.pipeline

    @property
    def declared_key(self) -> str:
        """The key that a FAIL of this model attaches to."""
        spec = self.provenance.spec
        return self.provenance.training_key if spec.format == 1 else spec.declared_key

    @property
    def declared_id(self) -> str:
        """An id that two models share if only an upgrade of this package tells them apart."""
        return id_of(self.files | {SPEC: self.declared_key})

    @property
    def weights(self) -> dict[str, str]:
        """The digest of each of the trainer's files, by its path in the trainer's folder."""
        return {
            path.removeprefix(WEIGHTS_PREFIX): digest
            for path, digest in self.files.items()
            if path.startswith(WEIGHTS_PREFIX)
        }

    @property
    def weight_files(self) -> dict[str, Reference]:
        """The stored object behind each of `weights`."""
        return {path: self.file(WEIGHTS_PREFIX + path) for path in self.weights}

    def file(self, path: str) -> Reference:
        """Return the reference to one of the bundle's files."""
        return Reference(layout.bundle_file(self.id, path), self.files[path])

    def references(self) -> list[Reference]:
        """Return the bundle's files, and the stored objects that the model was made from."""
        return [*map(self.file, self.files), *self.provenance.references()]

    def copy_weights(self, store: Store, folder: Path) -> Path:
        """Copy the trainer's files into a folder, verified, and return that folder."""
        copy_all(store, self.weight_files, folder)
        return folder

    def __repr__(self) -> str:
        return short_repr(self, "id", "pipeline")


def open_bundle(ledger: Ledger, model: str) -> Bundle:
    """Verify a model's manifest and provenance, and return its bundle."""
    manifest_path = layout.manifest(model)
    manifest = ledger.store.get(manifest_path)
    files = manifests.signed_files(ledger.keys, manifest, f"The manifest {manifest_path}")
    if id_of(files) != model:
        raise IntegrityError(
            f"{manifest_path} is the manifest of another model, {short(id_of(files))}."
        )
    if missing := sorted({SPEC, METRICS, PROVENANCE} - files.keys()):
        raise IntegrityError(f"{manifest_path} does not list {listed(missing)}.")

    reference = Reference(layout.bundle_file(model, PROVENANCE), files[PROVENANCE])
    provenance = Provenance.parse(reference.read(ledger.store), reference.path)
    if provenance.model != model:
        raise IntegrityError(
            f"{reference.path} is the provenance of another model, {short(provenance.model)}."
        )
    return Bundle(provenance, sha256(manifest), files)


def has_manifest(store: Store, model: str) -> bool:
    """Tell whether a model is in the store: published whole, and not removed since."""
    return store.exists(layout.manifest(model))
