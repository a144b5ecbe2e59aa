"""Which recalled models a run has shown to be made from right rows."""

from repro_pipelines.errors import CheckError
from repro_pipelines.promotion import eligibility
from repro_pipelines.registry import bundles
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.registry.status import why_ancestor_recalled
from repro_pipelines.store.records.decisions import Candidate, Verdict
from repro_pipelines.trust.ledger import Ledger
from repro_pipelines.trust.log import Log


def next_to_reinstate(ledger: Ledger, log: Log, candidate: Candidate, bundle: Bundle) -> str | None:
    """Return a recalled model that a candidate clears, given that its own lineage is clear.

    That is its own model, or a twin: an upgrade of this package trains the same rows again under a
    new id, so no run arrives at the older model any more.
    """
    for model, recall in log.recalled.items():
        if candidate.run.began <= recall.at:
            continue
        if model == bundle.id or _is_sound_twin(ledger, log, model, bundle.declared_key):
            return model
    return None


def _is_sound_twin(ledger: Ledger, log: Log, model: str, declared_key: str) -> bool:
    """Tell whether a model has this declared key, and passes what the gate asks before a recall."""
    if not any(verdict.attached_to == declared_key for verdict in log.about(model, Verdict)):
        return False
    if not bundles.has_manifest(ledger.store, model):
        return False
    try:
        twin = eligibility.intact_bundle(ledger, model)
        eligibility.require_pass(ledger, log, twin)
        return twin.declared_key == declared_key and not why_ancestor_recalled(ledger, twin)
    except CheckError:
        return False
