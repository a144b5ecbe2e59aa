"""The manifest: the builder's signed SLSA provenance statement about every file of a bundle."""

from typing import Any

from repro_pipelines.store.records.model import Provenance
from repro_pipelines.trust import signatures
from repro_pipelines.trust.keys import Keys

SLSA_PROVENANCE = "https://slsa.dev/provenance/v1"


def sign(keys: Keys, provenance: Provenance, files: dict[str, str]) -> bytes:
    """Return the manifest of a model whose files have these digests."""
    return signatures.sign(keys, "builder", files, SLSA_PROVENANCE, _predicate(provenance))


def signed_files(keys: Keys, manifest: bytes, path: str) -> dict[str, str]:
    """Verify a manifest, and return the digest that the builder signed for each file."""
    return signatures.verify(keys, "builder", SLSA_PROVENANCE, manifest, path).subjects


def _predicate(provenance: Provenance) -> dict[str, Any]:
    """Restate a provenance in SLSA's terms."""
    document = provenance.as_json()
    return {
        "buildDefinition": {
            "buildType": signatures.predicate_type("training"),
            "externalParameters": document["spec"],
            "internalParameters": {**document["runtime"], "compute": document["compute"]},
            "resolvedDependencies": _dependencies(provenance),
        },
        "runDetails": {
            "builder": {"id": "urn:repro-pipelines:builder", "version": provenance.built_with},
            "metadata": {
                "invocationId": provenance.run.id,
                "startedOn": document["started"],
                "finishedOn": document["finished"],
            },
            "byproducts": [
                _resource("model", provenance.model),
                _resource("weights", provenance.weights),
                {"name": "metrics", "uri": "metrics.json", "annotations": provenance.metrics},
            ],
        },
    }


def _dependencies(provenance: Provenance) -> list[dict[str, Any]]:
    """Return what went into a training, as in-toto resource descriptors."""
    spec = provenance.spec
    dependencies: list[dict[str, Any]] = [
        {"name": "commit", "digest": {"gitCommit": provenance.commit}},
        _resource("code", spec.code),
        _resource("lock", provenance.lock),
        _resource("snapshot", spec.snapshot_fingerprint),
        _resource("folds", spec.folds_fingerprint),
    ]
    if spec.worker:
        dependencies.append(_resource("worker", spec.worker))
    if spec.image:
        dependencies.append({"name": "image", "uri": spec.image.reference})
    if spec.parent:
        dependencies.append(_resource("parent", spec.parent.weights))
    return dependencies


def _resource(name: str, digest: str) -> dict[str, Any]:
    return {"name": name, "digest": {"sha256": digest}}
