"""Bundles outside the store: exporting one, and repairing the stored one from such a copy.

Files are copied as bytes, so fields that this release does not know survive.
"""

from dataclasses import dataclass
from pathlib import Path

from repro_pipelines.errors import IntegrityError, NotFoundError, SetupError
from repro_pipelines.maintenance.roots import find_roots
from repro_pipelines.registry import bundles, manifests, publishing, verify
from repro_pipelines.registry.bundles import PROVENANCE, Bundle
from repro_pipelines.registry.publishing import Publication
from repro_pipelines.reprs import short_repr
from repro_pipelines.store import layout
from repro_pipelines.store.objects import sha256_of_file
from repro_pipelines.store.records.model import Provenance
from repro_pipelines.store.records.references import Reference, copy_all
from repro_pipelines.trust.ledger import Ledger


@dataclass(frozen=True)
class Restoration:
    """What was repaired from a copy.

    Attributes:
        model: The id of the copy's model.
        repaired: The paths in the store that were written again.
    """

    model: str
    repaired: list[str]

    def __repr__(self) -> str:
        return short_repr(self, "model", "repaired")


def is_copy(folder: Path) -> bool:
    """Tell whether a folder is a bundle."""
    return (folder / PROVENANCE).is_file()


def read_provenance(folder: Path) -> Provenance:
    """Read a copy's provenance. This needs no store and no key, and so checks no signature."""
    file = folder / PROVENANCE
    return Provenance.parse(file.read_bytes(), str(file))


def _manifest_beside(folder: Path) -> Path:
    folder = folder.resolve()
    return folder.with_name(folder.name + layout.MANIFEST_SUFFIX)


def export(ledger: Ledger, bundle: Bundle, folder: Path) -> None:
    """Copy a bundle's files into a new folder, verified, and its manifest beside that."""
    store = ledger.store
    store.require_outside(folder)
    if folder.exists() and any(folder.iterdir()):
        raise SetupError(f"{folder} is not empty. Choose a new folder.")
    prefix = f"{layout.bundle(bundle.id)}/"
    files = find_roots(ledger, [bundle]).bundle_files
    copy_all(store, {file.path.removeprefix(prefix): file for file in files}, folder)
    _manifest_beside(folder).write_bytes(store.get(layout.manifest(bundle.id)))


def restore(ledger: Ledger, folder: Path) -> Restoration:
    """Replace each damaged or missing file of a stored bundle from a copy, and touch no other."""
    store = ledger.store

    # 1. The builder signed the copy's manifest.
    manifest_file = _manifest_beside(folder)
    if not manifest_file.exists():
        raise NotFoundError(f"A copy has its manifest beside it, and there is no {manifest_file}.")
    manifest = manifest_file.read_bytes()
    files = manifests.signed_files(ledger.keys, manifest, str(manifest_file))
    model = bundles.id_of(files)

    # 2. The copy has the signed bytes of each file that the store has lost.
    repairs: dict[str, bytes | Path] = {}
    for path, digest in files.items():
        stored = Reference(layout.bundle_file(model, path), digest)
        if not verify.problems(store, [stored]):
            continue
        copy = folder / path
        if not copy.is_file() or sha256_of_file(copy) != digest:
            raise IntegrityError(f"{copy} is not as it was signed either. Nothing was changed.")
        repairs[stored.path] = copy
    if store.get_if_present(layout.manifest(model)) != manifest:
        repairs[layout.manifest(model)] = manifest

    # 3. It is this store's own. Another store can hold the same model with another provenance.
    provenance_path = layout.bundle_file(model, PROVENANCE)
    if provenance_path in repairs:
        provenance = read_provenance(folder)
    else:
        provenance = Provenance.parse(store.get(provenance_path), provenance_path)
    publication = Publication.read(store, publishing.publication_path(provenance))
    if publication is None or publication.manifest.encode() != manifest:
        raise NotFoundError(
            "This store did not publish that copy, so there is nothing to repair from it."
        )

    for path, content in repairs.items():
        store.put(path, content)
    return Restoration(model, list(repairs))
