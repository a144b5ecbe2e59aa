"""What any model must show to go into production, through the gate or by a rollback.

Each check raises a CheckError that says why the model is refused.
"""

from repro_pipelines.errors import CheckError, listed
from repro_pipelines.registry import bundles, verify
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.reprs import short
from repro_pipelines.store.records.decisions import Verdict
from repro_pipelines.trust.ledger import Ledger
from repro_pipelines.trust.log import Log
from repro_pipelines.trust.policy import objections


def intact_bundle(ledger: Ledger, model: str) -> Bundle:
    """Return a model's bundle, if every byte behind it is as the builder signed it."""
    bundle = bundles.open_bundle(ledger, model)
    if problems := verify.damage(ledger.store, bundle):
        raise CheckError(listed(problems, 3))
    return bundle


def require_pass(ledger: Ledger, log: Log, bundle: Bundle) -> Verdict:
    """Return a model's verdict, if it is a PASS that counts today."""
    # 1. The verifier has passed exactly this model and manifest.
    verdict = log.standing_verdict(bundle.id, bundle.declared_key, bundle.manifest)
    if verdict is None:
        raise CheckError(_no_verdict_message(log, bundle.id))
    if verdict.verdict != "PASS":
        reason = verdict.explained(ledger.store).reason
        raise CheckError(f"Its verdict is {verdict.verdict}: {reason}")
    if verdict.manifest != bundle.manifest:
        raise CheckError(
            "Its verdict is about another manifest than the one in the store. Replay it."
        )

    # 2. The verdict is a second opinion.
    if ledger.keys.roles_share_a_signer():
        raise CheckError(
            "Its verdict is signed with the builder's key. Give the verifier a key of its own."
        )

    # 3. The replay meets the verifier's policy as it is now.
    policy_objections = objections(
        ledger.shared_log.policy,
        bundle.provenance,
        verdict.match,
        verdict.runtime,
        self_verified=verdict.self_verified,
    )
    if objection := next(policy_objections, None):
        raise CheckError(objection)
    return verdict


def _no_verdict_message(log: Log, model: str) -> str:
    sentences = [f"There is no verdict on model {short(model)}."]
    if verdicts := log.of(Verdict):
        sentences.append(f"The newest is about another model, {short(verdicts[-1].model)}.")
    sentences.append("Replay it.")
    return " ".join(sentences)
