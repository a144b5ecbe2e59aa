"""Which verdict a replay gives, and whether an earlier one still stands.

These are pure functions. The verifier does the training and the signing.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from repro_pipelines.errors import listed
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.replay import clock
from repro_pipelines.replay.trainings import Agreement, all_same
from repro_pipelines.reprs import short
from repro_pipelines.store.records.decisions import Compared, Match, Outcome, Policy, Verdict
from repro_pipelines.store.records.model import Provenance, Runtime, runtime_differences
from repro_pipelines.store.records.references import Erasable
from repro_pipelines.trust.policy import objections

MATCHES_AT_REAL_TIME = (
    f"The replay's clock was {clock.SHIFT.days} days after the builder's, "
    "and a training at the real time matches."
)

_MOST_FILES_SHOWN = 20
_MOST_DIFFERENCES_NAMED = 5
_MEANINGS: dict[Match, str] = {
    "identical": "The weights are identical, and so are the metrics.",
    "equivalent": "The files differ, but every prediction and metric is the same.",
    "within tolerance": (
        "It differs by no more than the tolerances that were declared before training."
    ),
    "statistically equivalent": (
        "Over the registered seeds, every metric is equivalent within its margin."
    ),
}


@dataclass(frozen=True)
class Retraining:
    """What the verifier observed when it trained a model again."""

    agreement: Agreement
    runtime: Runtime
    machine_differences: Sequence[str]
    """How the verifier's packages and hardware differ from the builder's."""
    repeats_here: bool
    """Whether a further training matched this one. Only another machine's mismatch asks for one."""
    matches_at_real_time: bool = False
    """Whether a further training matched the builder's, once the clock was no longer moved."""


@dataclass(frozen=True)
class Judgement:
    """A verdict that is not signed yet."""

    outcome: Outcome
    reason: str
    match: Match | None = None
    comparison: tuple[Compared, ...] = ()
    runtime: Runtime | None = None
    error: Erasable | None = None


def machine_differences(provenance: Provenance, runtime: Runtime) -> list[str]:
    """Describe what, apart from the trainer, could make a model come out otherwise here."""
    spec = provenance.spec
    differences = runtime_differences(provenance.runtime, runtime, gpu=spec.gpu)
    sides_sorted = [provenance.runtime.sorted_listings, runtime.sorted_listings]
    # Where neither side sorts, only inputs are likely enough to be listed to excuse a mismatch.
    if not all(sides_sorted) and (any(sides_sorted) or spec.inputs):
        differences.append("the order of a folder's files (not sorted on both)")
    return differences


def judge(
    retraining: Retraining, provenance: Provenance, policy: Policy, *, self_verified: bool
) -> Judgement:
    """Return the verdict that a retraining gives."""
    agreement = retraining.agreement
    match = agreement.match
    runtime = retraining.runtime
    table = (*agreement.files[:_MOST_FILES_SHOWN], *agreement.behaviour)

    # 1. A match is a PASS, unless the policy objects to it.
    if match:
        reasons = list(objections(policy, provenance, match, runtime, self_verified=self_verified))
        if reasons:
            return Judgement("ERROR", " ".join(reasons), match, table, runtime)
        return Judgement("PASS", _MEANINGS[match], match, table, runtime)

    # 2. A FAIL stays for ever, so a difference that the machine may have caused is an ERROR.
    differences = _describe_differences(agreement)
    if retraining.repeats_here:
        reason = (
            f"{differences} So does this machine from the builder's, in "
            f"{listed(retraining.machine_differences)}. Replay it on one that is alike."
        )
        return Judgement("ERROR", reason, None, table, runtime)

    # 3. Nothing but the trainer can be the cause.
    advice = _advice_on_fail(retraining, provenance.model)
    return Judgement("FAIL", f"{differences} {advice}", None, table, runtime)


def _describe_differences(agreement: Agreement) -> str:
    differing = [
        f"{row.what} ({row.recorded}, now {row.replayed})"
        for row in (*agreement.behaviour, *agreement.files)
        if not row.same
    ]
    return f"The replay differs in {listed(differing, _MOST_DIFFERENCES_NAMED)}."


def _advice_on_fail(retraining: Retraining, model: str) -> str:
    if retraining.matches_at_real_time:
        return (
            f"{MATCHES_AT_REAL_TIME} So the model depends on the clock. "
            "Take the date from the rows, or from a parameter."
        )
    if retraining.machine_differences:
        context = f"So do two trainings here, apart from {listed(retraining.machine_differences)}"
    else:
        context = "Packages and hardware are the same"
    if all_same(retraining.agreement.behaviour):
        cause = "A Command has no predict, so its files must be identical"
    else:
        cause = "Look for randomness that does not come from the run's seed, or for the time of day"
    return f"{context}. {cause}; `repro replay {short(model)} --diagnose` tells more."


def incomplete(error: Exception) -> Judgement:
    """Return the verdict on a replay that an error stopped.

    The error's text may quote a cell's value, so it stays out of the signed entry.
    """
    return Judgement("ERROR", "The replay could not be completed.", error=Erasable.of(str(error)))


def still_stands(verdict: Verdict, bundle: Bundle, policy: Policy) -> bool:
    """Tell whether an earlier verdict makes another replay needless.

    A FAIL always does, and an ERROR never. A PASS does if it is about this manifest, and today's
    policy has no objection to it.
    """
    if verdict.verdict == "FAIL":
        return True
    if verdict.verdict != "PASS" or verdict.manifest != bundle.manifest:
        return False
    policy_objections = objections(
        policy,
        bundle.provenance,
        verdict.match,
        verdict.runtime,
        self_verified=verdict.self_verified,
    )
    return not any(policy_objections)
