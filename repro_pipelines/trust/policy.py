"""The verifier's policy: changing it, and holding a replay against it.

The verifier does that before it signs, and the gate does it again.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import pydantic

from repro_pipelines.errors import RevokedError, SetupError, listed
from repro_pipelines.store import layout
from repro_pipelines.store.records.decisions import Match, Policy, PolicyChange
from repro_pipelines.store.records.entries import Actor
from repro_pipelines.store.records.model import (
    Provenance,
    Runtime,
    TrainingSpec,
    runtime_differences,
)
from repro_pipelines.trust.ledger import Ledger


def change_policy(ledger: Ledger, changes: Mapping[str, Any], actor: Actor, reason: str) -> Policy:
    """Sign the current policy with these settings changed, and return it."""
    while True:
        try:
            current = ledger.shared_log.policy
        except RevokedError:
            current = Policy()
        policy = _changed(current, changes)
        entry = PolicyChange(policy=policy, **actor.says(reason))
        if ledger.append_if_unchanged(layout.SHARED_LOG, entry):
            return policy


def _changed(policy: Policy, changes: Mapping[str, Any]) -> Policy:
    try:
        return Policy.model_validate({**dict(policy), **changes})
    except pydantic.ValidationError as error:
        wrong = listed(f"{problem['loc'][0]} ({problem['msg']})" for problem in error.errors())
        raise SetupError(
            f"The policy cannot have {wrong}. `repro policy` lists its settings."
        ) from None


def objections(
    policy: Policy,
    provenance: Provenance,
    match: Match | None,
    runtime: Runtime | None,
    *,
    self_verified: bool,
) -> Iterator[str]:
    """Yield each reason for which a replay that matched does not count."""
    spec = provenance.spec
    is_confined = runtime is not None and runtime.confinement != "none"
    if not is_confined and not policy.allow_unconfined:
        yield (
            "It ran unconfined, so it may have read anything: this machine has no Landlock. There "
            "are two ways on: train in Docker (REPRO_RUNNER=docker), or accept it with "
            "`repro policy --set allow_unconfined=true`."
        )
    if policy.require_identical and match != "identical":
        yield f"The policy demands identical files, and these are only {match}."
    if policy.require_image and spec.image is None:
        yield "The policy demands a signed image. Train with REPRO_RUNNER=docker."
    if policy.require_separate and self_verified:
        yield "The policy demands separate verification, and one process held both keys."
    if policy.require_same_hardware and runtime:
        differences = runtime_differences(provenance.runtime, runtime, gpu=spec.gpu)
        if differences:
            yield (
                "The policy demands the builder's hardware, and this differs in "
                f"{listed(differences)}."
            )

    needed = _caps_needed(spec, match)
    too_low = [f"--set {cap}={value:g}" for cap, value in needed if value > getattr(policy, cap)]
    if too_low:
        yield (
            f"It is {match} only by bounds that are wider than the policy's. "
            f"The verifier can allow that with `repro policy {' '.join(too_low)}`."
        )


def _caps_needed(spec: TrainingSpec, match: Match | None) -> Iterator[tuple[str, float]]:
    """Yield each cap of the policy that a match rests on, with the least value that allows it."""
    if match == "within tolerance" and spec.tolerance:
        tolerance = spec.tolerance
        yield "max_metric_tolerance", max(tolerance.metrics.values(), default=0)
        yield "max_prediction_tolerance", tolerance.predictions or 0
        # Not comparing predictions lets every row differ.
        yield "max_differing_rows", 1 if tolerance.predictions is None else tolerance.differing_rows
    if match == "statistically equivalent" and spec.stochastic:
        yield "max_stochastic_margin", max(spec.stochastic.margins.values())
