"""Which recalled models and rows a run has shown to be untouched by the fault."""

from repro_pipelines.errors import CheckError
from repro_pipelines.promotion import eligibility
from repro_pipelines.registry import bundles
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.registry.lineage import Lineage
from repro_pipelines.registry.recalled import Recalled, has_suspect_rows
from repro_pipelines.store.records.decisions import Reinstatement, Verdict
from repro_pipelines.store.records.entries import Actor
from repro_pipelines.trust.ledger import Ledger

_REASON = "The corrected source gives the same rows."


def next_reinstatement(
    ledger: Ledger, recalled: Recalled, made_from: Lineage, bundle: Bundle, actor: Actor
) -> Reinstatement | None:
    """Return an entry that a run has earned, given that no incident bars what it read.

    That is for its rows, its model, or a twin: an upgrade of this package trains the same rows
    again under a new id, so no run arrives at the older model any more.
    """
    log = ledger.log(bundle.pipeline)
    incidents = recalled.incidents
    suspecting = [id for id in incidents if has_suspect_rows(incidents[id], made_from, log)]
    if suspecting:
        return Reinstatement(
            model=bundle.id, incidents=tuple(suspecting), rows=made_from.rows, **actor.says(_REASON)
        )

    twins = (_sound_twin(ledger, recalled, model, bundle) for model in log.recalled)
    for model in (bundle, *filter(None, twins)):
        cleared = [
            id for id in recalled.causes(model) if _clears(ledger, recalled, id, made_from, model)
        ]
        if cleared:
            return Reinstatement(model=model.id, incidents=tuple(cleared), **actor.says(_REASON))
    return None


def require_reinstated(recalled: Recalled, bundle: Bundle) -> None:
    """Refuse a model that is still recalled, though the run that arrived at it is not."""
    if why := recalled.why(bundle):
        raise CheckError(
            f"{why} Only the version that ended the recall can reinstate it. If the source is "
            "right as it stands, say so: `repro recall SOURCE --corrected`."
        )


def _clears(
    ledger: Ledger, recalled: Recalled, incident: str, made_from: Lineage, model: Bundle
) -> bool:
    """Tell whether a run clears a model of an incident.

    If their rows are from the incident's source, only the version that ended it does.
    """
    state = recalled.incidents.get(incident)
    if state is None:
        return False
    sources = (*made_from.sources, *model.provenance.snapshot.sources)
    if not any(map(state.cases_of, sources)) or state.ends_at(made_from.sources):
        return True
    return (incident, made_from.rows) in ledger.log(model.pipeline).reinstated_rows


def _sound_twin(ledger: Ledger, recalled: Recalled, model: str, bundle: Bundle) -> Bundle | None:
    """Return a model if it has a bundle's declared key, and only its own recall against it."""
    log = ledger.log(bundle.pipeline)
    key = bundle.declared_key
    is_twin = any(verdict.attached_to == key for verdict in log.about(model, Verdict))
    if model == bundle.id or not is_twin or not bundles.has_manifest(ledger.store, model):
        return None
    try:
        twin = eligibility.intact_bundle(ledger, model)
        eligibility.require_pass(ledger, log, twin)
    except CheckError:
        return None
    parent = twin.provenance.spec.parent
    has_recalled_parent = parent and parent.model and recalled.causes_by_id(parent.model)
    return twin if twin.declared_key == key and not has_recalled_parent else None
