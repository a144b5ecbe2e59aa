"""Bundles outside the store. Files are copied as bytes, so fields that this version does not know survive."""

from pathlib import Path

from repro_pipelines.errors import IntegrityError, NotFoundError, SetupError
from repro_pipelines.registry import bundles, manifests, verify
from repro_pipelines.registry.bundles import Bundle, Publication
from repro_pipelines.store.objects import Store, sha256_of_file
from repro_pipelines.store.records.base import Reference, copy_all
from repro_pipelines.store.records.model import Provenance
from repro_pipelines.trust.ledger import Ledger


def read_provenance(folder: Path) -> Provenance:
    """Needs no store and no key, and so checks no signature."""
    file = folder / bundles.PROVENANCE
    return Provenance.parse(file.read_bytes(), str(file))


def _manifest_beside(folder: Path) -> Path:
    return folder.resolve().with_name(folder.resolve().name + bundles.MANIFEST_SUFFIX)


def export(store: Store, bundle: Bundle, folder: Path) -> None:
    store.require_outside(folder)
    if folder.exists() and any(folder.iterdir()):
        raise SetupError(f"{folder} is not empty. Choose a new folder.")
    copy_all(store, {path: bundle.file(path) for path in bundle.files}, folder)
    _manifest_beside(folder).write_bytes(store.get(bundles.manifest_of(bundle.id)))


def restore(ledger: Ledger, folder: Path) -> tuple[str, list[str]]:
    """Replace each damaged or missing file of a stored bundle from a copy. A file that is right is not touched."""
    if not (beside := _manifest_beside(folder)).exists():
        raise NotFoundError(f"A copy has its manifest beside it, and there is no {beside}.")
    manifest = beside.read_bytes()
    files = manifests.signed_files(ledger.keys, manifest, str(beside))
    model, repairs = bundles.id_of(files), dict[str, bytes | Path]()
    for path, digest in files.items():
        if verify.problems(
            ledger.store, [stored := Reference(f"{bundles.folder_of(model)}/{path}", digest)]
        ):
            if not (folder / path).is_file() or sha256_of_file(folder / path) != digest:
                raise IntegrityError(
                    f"{folder / path} is not as it was signed either. Nothing was changed."
                )
            repairs[stored.path] = folder / path

    # Two stores can hold the same model under different provenance. Only this store's own may come back.
    told = f"{bundles.folder_of(model)}/{bundles.PROVENANCE}"
    provenance = (
        read_provenance(folder)
        if told in repairs
        else Provenance.parse(ledger.store.get(told), told)
    )
    claim = bundles.publication_of(provenance.spec.pipeline, provenance.training_key)
    if (
        not ledger.store.exists(claim)
        or Publication.parse(ledger.store.get(claim), claim).manifest.encode() != manifest
    ):
        raise NotFoundError(
            "This store did not publish that copy, so there is nothing to repair from it."
        )
    if (
        not ledger.store.exists(bundles.manifest_of(model))
        or ledger.store.get(bundles.manifest_of(model)) != manifest
    ):
        repairs[bundles.manifest_of(model)] = manifest
    for path, content in repairs.items():
        ledger.store.put(path, content)
    return model, list(repairs)
