"""The manifest: the builder's signed SLSA provenance statement about every file of a bundle."""

from dataclasses import asdict
from typing import Any

from repro_pipelines.store.records.model import Provenance
from repro_pipelines.trust import signatures
from repro_pipelines.trust.keys import Keys

SLSA_PROVENANCE = "https://slsa.dev/provenance/v1"


def sign(keys: Keys, provenance: Provenance, files: dict[str, str]) -> bytes:
    return signatures.sign(keys, "builder", files, SLSA_PROVENANCE, _predicate(provenance))


def signed_files(keys: Keys, manifest: bytes, path: str) -> dict[str, str]:
    """The digest that the builder signed for each file of the bundle."""
    return signatures.verify(keys, "builder", SLSA_PROVENANCE, manifest, path).subjects


def _predicate(provenance: Provenance) -> dict[str, Any]:
    spec, recorded = provenance.spec, provenance.as_json()

    def described(**digests: str) -> list[dict[str, Any]]:
        return [{"name": name, "digest": {"sha256": digest}} for name, digest in digests.items()]

    return {
        "buildDefinition": {
            "buildType": signatures.predicate_type("training"),
            "externalParameters": spec.as_json(),
            "internalParameters": {**recorded["runtime"], "compute": asdict(provenance.compute)},
            "resolvedDependencies": [
                {"name": "commit", "digest": {"gitCommit": provenance.commit}},
                *([{"name": "image", "uri": spec.image.reference}] if spec.image else []),
                *described(
                    **({"parent": spec.parent.weights} if spec.parent else {}),
                    code=spec.code,
                    lock=provenance.lock,
                    snapshot=spec.snapshot_fingerprint,
                    folds=spec.folds_fingerprint,
                ),
            ],
        },
        "runDetails": {
            "builder": {"id": "urn:repro-pipelines:builder", "version": provenance.built_with},
            "metadata": {
                "invocationId": provenance.run.id,
                "startedOn": recorded["started"],
                "finishedOn": recorded["finished"],
            },
            "byproducts": [
                *described(model=provenance.model, weights=provenance.weights),
                {"name": "metrics", "uri": "metrics.json", "annotations": provenance.metrics},
            ],
        },
    }
