"""Keeping what the gate held back in the log, and finding what it holds back now.

These entries only inform. No decision of the gate reads them.
"""

import logging

from repro_pipelines.errors import IntegrityError, SetupError, TransientError
from repro_pipelines.promotion.decision import Decision
from repro_pipelines.registry import candidates
from repro_pipelines.store.records.decisions import Acceptance, Refusal
from repro_pipelines.store.records.entries import Actor
from repro_pipelines.store.records.references import Erasable
from repro_pipelines.trust.ledger import Ledger

log = logging.getLogger(__name__)


def record(ledger: Ledger, pipeline: str, decision: Decision, actor: Actor) -> bool:
    """Sign a decision into the log if it is news. False means that a log has grown: decide again.

    The decision holds even if the log is damaged or the verifier's key is not here.
    """
    try:
        entry = _entry_for(ledger, pipeline, decision, actor)
        if entry is None:
            return True
        _require_verifiers_key(ledger)
        return ledger.append_if_unchanged(pipeline, entry)
    except TransientError:
        raise
    except (IntegrityError, SetupError) as error:
        log.warning("The gate's decision could not be logged. %s", error)
        return True


def held_back(ledger: Ledger, pipeline: str) -> Decision | None:
    """Return the decision on the newest candidate that was judged, if it is refused or waits.

    Experiments do not count, so neither they nor older models hide it or take its place.
    """
    pipeline_log = ledger.log(pipeline)
    for candidate in candidates.newest_first(ledger, pipeline):
        if not candidate.experiment and pipeline_log.last_judgement(candidate.model):
            return _logged_hold(ledger, pipeline, candidate.model)
    return None


def _logged_hold(ledger: Ledger, pipeline: str, model: str) -> Decision | None:
    """Return the last decision that was logged on a model, if that was to refuse it or to wait."""
    judgement = ledger.log(pipeline).last_judgement(model)
    if isinstance(judgement, Refusal):
        return Decision(model, "refused", judgement.explained(ledger.store).reason)
    if isinstance(judgement, Acceptance) and judgement.awaits_approval:
        return Decision(model, "awaiting approval", judgement.reason)
    return None


def _entry_for(
    ledger: Ledger, pipeline: str, decision: Decision, actor: Actor
) -> Refusal | Acceptance | None:
    """Return the entry that a decision needs, unless the log says as much already."""
    model = decision.model
    if decision.outcome in ("promoted", "superseded"):
        return None
    logged = _logged_hold(ledger, pipeline, model)
    if decision == logged:
        return None
    if decision.outcome == "refused":
        cause = Erasable.of(decision.reason)
        return Refusal(model=model, cause=cause, **actor.says("The gate refused it."))
    if decision.outcome == "awaiting approval":
        return Acceptance(model=model, awaits_approval=True, **actor.says(decision.reason))
    if logged:
        reason = "It meets the gate again, and is in production already."
        return Acceptance(model=model, awaits_approval=False, **actor.says(reason))
    return None


def _require_verifiers_key(ledger: Ledger) -> None:
    """Refuse to sign without a key. Signing would make one, perhaps on the builder's machine."""
    keys = ledger.keys
    if not keys.identity("verifier") and not keys.can_sign_as("verifier"):
        raise SetupError(f"The verifier's private key is not in {keys.folder}.")
    keys.require_signer("verifier")
