"""Which incident a person's command is about, and whether it continues that or starts anew."""

from dataclasses import replace

from repro_pipelines.errors import DataError
from repro_pipelines.recall.endings import Word
from repro_pipelines.recall.inspection import Inspection
from repro_pipelines.recall.scopes import Fault
from repro_pipelines.recall.survey import Survey
from repro_pipelines.registry.incidents import Case, IncidentState
from repro_pipelines.registry.screening import removed_by, why_undone
from repro_pipelines.store.records.incidents import DEFAULT_REASON, Scope

# A bare --corrected


def confirmation(survey: Survey, fault: Fault, reason: str) -> tuple[IncidentState, Word] | None:
    """Return what a bare `--corrected` says, and of which incident.

    None means that it is a new recall, of all that has been read until now.
    """
    state = _to_confirm(survey, fault, reason)
    if state is None:
        return None
    word = Word(reason=None if reason == DEFAULT_REASON else reason)
    named = [case for case in state.cases if fault.source in survey.names_of(case)]
    if derived := [case.name for case in named if not case.source.direct]:
        return state, replace(word, corrected_by_name=derived)
    if not named and fault.source != state.incident.source:
        return state, replace(word, corrected=True, other_name=fault.source)
    return state, replace(word, states_the_fault=True, corrected=True)


def _to_confirm(survey: Survey, fault: Fault, reason: str) -> IncidentState | None:
    incidents = [state for state in survey.incidents.values() if _involves(survey, state, fault)]
    meant = [state for state in incidents if survey.is_open(state)]
    meant = meant or [state for state in incidents if survey.is_unfinished(state)]
    meant = [state for state in meant if _is_about(survey, state, fault)][-1:] or meant
    commands = dict.fromkeys(
        f"{state.incident.command(survey.store)} --corrected" for state in meant
    )
    if len(commands) > 1:
        raise DataError(
            f"{fault.source} has {len(commands)} recalls that are not finished. Say which is "
            "corrected:\n" + "\n".join(commands)
        )
    meant = meant or [state for state in incidents if _was_confirmed_with(state, reason)]
    return meant[-1] if meant else None


def _involves(survey: Survey, state: IncidentState, fault: Fault) -> bool:
    """Tell whether an incident names a source, or has ended and still concerns it."""
    if fault.source in {state.incident.source}.union(*map(survey.names_of, state.cases)):
        return True
    version = None if state.waiting else survey.present.version(fault.source, None)
    return version is not None and any(case.concerns(version) for case in state.cases)


def _was_confirmed_with(state: IncidentState, reason: str) -> bool:
    """Tell whether a bare `--corrected` with this reason repeats what has been said of an incident.

    If it came with the recall itself, then it is that recall that is being given again.
    """
    incident = state.incident
    corrections = [entry for case in state.cases for entry in case.corrections]
    if reason == incident.reason and incident.scope == Scope() and incident.where is None:
        return all(entry.run != incident.run for entry in corrections)
    return reason in {DEFAULT_REASON, *(entry.reason for entry in corrections)}


# The same command again


def same_recall(survey: Survey, fault: Fault, reason: str) -> IncidentState | None:
    """Return an incident of this very fault that is open, or else the newest with this reason."""
    newest_first = reversed(survey.incidents.values())
    same = [state for state in newest_first if _is_about(survey, state, fault)]
    with_reason = [state for state in same if state.incident.reason == reason]
    still_open = [state for state in (*with_reason, *same) if survey.is_open(state)]
    return next(iter(still_open or with_reason), None)


def _is_about(survey: Survey, state: IncidentState, fault: Fault) -> bool:
    incident = state.incident
    direct = [case for case in state.cases if case.source.direct]
    names = {incident.source}.union(*map(survey.names_of, direct))
    if fault.source not in names or incident.scope != fault.scope:
        return False
    return incident.read_where(survey.store) == fault.where


def starts_anew(survey: Survey, state: IncidentState, *, corrected: bool) -> bool:
    """Tell whether giving an incident's recall again reports a fault that it does not cover."""
    is_under_way = survey.is_unfinished(state) if corrected else survey.is_open(state)
    if is_under_way:
        return False
    for case in state.cases:
        if not case.source.direct:
            continue
        seen = survey.inspect(case)
        if _may_be_back_unseen(case, seen) or (not corrected and was_premature(case, seen)):
            return True
    return False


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


def _may_be_back_unseen(case: Case, seen: Inspection) -> bool:
    """Tell whether a source has moved on since its correction in a way that no check can judge."""
    if case.incident.scope.has_end or seen.source is None or seen.version is None:
        return False
    correction = case.correction_for(seen.version)
    if correction.is_at(seen.version) or correction.matches == 0 or seen.matches == 0:
        return False
    removed = removed_by(seen.store, correction)
    return not why_undone(seen.store, case, correction, removed, seen.source)
