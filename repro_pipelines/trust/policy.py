"""Holding a replay against the verifier's policy. The verifier does it before signing, and the gate again."""

from collections.abc import Iterator

from repro_pipelines.errors import listed
from repro_pipelines.store.records.model import Provenance, Runtime, runtime_differences
from repro_pipelines.store.records.trust import Match, Policy

_SET = "The verifier can allow that with `repro policy --set {}`."


def objections(
    policy: Policy,
    provenance: Provenance,
    match: Match | None,
    runtime: Runtime | None,
    *,
    self_verified: bool,
) -> Iterator[str]:
    """Why a replay that matched does not count."""
    spec = provenance.spec
    if (runtime is None or runtime.confinement == "none") and not policy.allow_unconfined:
        yield (
            "It ran unconfined, so it may have read anything: this machine has no Landlock. There are two ways on: "
            "train in Docker (REPRO_RUNNER=docker), or accept it with `repro policy --set allow_unconfined=true`."
        )
    if policy.require_identical and match != "identical":
        yield f"The policy demands identical files, and these are only {match}."
    if policy.require_image and spec.image is None:
        yield "The policy demands a signed image. Train with REPRO_RUNNER=docker."
    if policy.require_separate and self_verified:
        yield "The policy demands separate verification, and one process held both keys."
    if (
        policy.require_same_hardware
        and runtime
        and (found := runtime_differences(provenance.runtime, runtime, gpu=spec.gpu))
    ):
        yield f"The policy demands the builder's hardware, and this differs in {listed(found)}."

    declared = {}
    if match == "within tolerance" and spec.tolerance:
        declared["max_metric_tolerance"] = max(spec.tolerance.metrics.values(), default=0)
        declared["max_prediction_tolerance"] = spec.tolerance.predictions or 0
        # Not comparing predictions lets every row differ.
        declared["max_differing_rows"] = (
            1 if spec.tolerance.predictions is None else spec.tolerance.differing_rows
        )
    if match == "statistically equivalent" and spec.stochastic:
        declared["max_stochastic_margin"] = max(spec.stochastic.margins.values())
    if wider := [
        f"{cap}={value:g}" for cap, value in declared.items() if value > getattr(policy, cap)
    ]:
        yield f"It is {match} only by bounds that are wider than the policy's. {_SET.format(' --set '.join(wider))}"
