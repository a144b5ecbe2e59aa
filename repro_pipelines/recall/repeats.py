"""What it means when a person gives a recall again that has ended."""

from repro_pipelines.recall.inspection import Inspection
from repro_pipelines.registry.incidents import Case
from repro_pipelines.registry.screening import removed_by, why_undone


def was_premature(case: Case, seen: Inspection) -> bool:
    """Tell whether a person ended a recall on a version that had the marks of the fault.

    They may have had their reasons, but giving the recall again then takes their word back.
    """
    correction = case.corrections[0]
    if not correction.by_person:
        return False
    if correction.matches is not None:
        return correction.matches > 0
    is_afterthought = correction.run != case.incident.run
    return is_afterthought and any(map(correction.is_at, seen.recalled_reads))


def may_be_back_unseen(case: Case, seen: Inspection) -> bool:
    """Tell whether a source has moved on since its correction in a way that no check can judge."""
    if case.incident.scope.has_end or seen.source is None or seen.version is None:
        return False
    correction = case.correction_for(seen.version)
    if correction.is_at(seen.version) or correction.matches == 0:
        return False
    removed = removed_by(seen.store, correction)
    return not why_undone(seen.store, case, correction, removed, seen.source)
