"""Whether a model is recalled. `recalls_of` is the one answer, and it rests on signed records."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from repro_pipelines.errors import CheckError
from repro_pipelines.registry import bundles, lineage, models
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.registry.incidents import IncidentState, read_incidents
from repro_pipelines.registry.lineage import Lineage
from repro_pipelines.reprs import short
from repro_pipelines.store import index
from repro_pipelines.trust.ledger import Ledger
from repro_pipelines.trust.log import Log


@dataclass(frozen=True)
class Cause:
    """Why an incident bars a model, or a training."""

    reason: str
    """The incident's."""
    route: str
    """How the fault got there, as a sentence. It is empty if only the log says so."""


Causes = dict[str, Cause]
"""By the id of the incident."""


def recalls_of(
    model: str | None,
    made_from: Lineage,
    incidents: Iterable[IncidentState],
    log: Log,
    upstream: Mapping[str, Causes],
) -> Causes:
    """Return the incidents that bar a model. If there is none, it is not recalled.

    Args:
        model: Its id, or None for a training whose model is not known yet.
        made_from: What it read and built on.
        incidents: Every incident.
        log: Its pipeline's log.
        upstream: The same answer for each model that it builds on.
    """
    # 1. A recall has named it.
    causes = {recall.incident: Cause(recall.reason, "") for recall in log.recalls_of(model)}

    # 2. A model that it builds on is recalled.
    for other in made_from.upstream_models:
        relation = "started from" if other == made_from.parent else "read the scores of"
        for id, cause in upstream[other].items():
            causes[id] = Cause(cause.reason, f"It {relation} model {short(other)}.")

    # 3. It read a version that is covered, or has the rows that such a version gave.
    for state in incidents:
        if route := _route_of(state, made_from, log):
            causes[state.incident.id] = Cause(state.incident.reason, route)

    # 4. The gate has since seen a right version give the same model.
    cleared = log.reinstatements_of(model)
    return {id: cause for id, cause in causes.items() if id not in cleared}


def _route_of(state: IncidentState, made_from: Lineage, log: Log) -> str | None:
    """Say how an incident reaches what a training read itself, if it does."""
    for read in made_from.reads:
        if state.covers(read):
            return f"It read version {short(read.version)} of {read.name}."
    if has_suspect_rows(state, made_from, log) and not state.ends_at(made_from.sources):
        return f"It has the very rows that {state.incident.source} gave while it was wrong."
    return None


def has_suspect_rows(state: IncidentState, made_from: Lineage, log: Log) -> bool:
    """Tell whether a wrong version gave a training's rows, and nothing has cleared them since."""
    if made_from.rows not in state.rows or not any(map(state.cases_of, made_from.sources)):
        return False
    return (state.incident.id, made_from.rows) not in log.reinstated_rows


class Recalled:
    """Asks `recalls_of` about a store's models, and remembers the answers for one operation."""

    def __init__(self, ledger: Ledger, incidents: Mapping[str, IncidentState] | None = None):
        """`incidents` stands in for those in the log, to tell what a recall would do."""
        self._ledger = ledger
        self._planned = incidents
        self._answers: dict[str, Causes] = {}

    @cached_property
    def incidents(self) -> Mapping[str, IncidentState]:
        """Every incident by its id."""
        return read_incidents(self._ledger) if self._planned is None else self._planned

    def why(self, bundle: Bundle) -> str | None:
        """Say that a model is recalled and why, if it is."""
        for cause in self.causes(bundle).values():
            return f"It is recalled ({cause.reason}). {cause.route}".rstrip()
        return None

    def require_not(self, bundle: Bundle) -> None:
        """Refuse a model that is recalled."""
        if reason := self.why(bundle):
            raise CheckError(reason)

    def require_clear(self, made_from: Lineage) -> None:
        """Refuse a training whose model would be recalled, and say what to do about it."""
        for id, cause in self.causes_of_training(made_from).items():
            raise CheckError(
                f"What it is made from is recalled ({cause.reason}). {cause.route} "
                + self._remedy(id, made_from)
            )

    def causes(self, bundle: Bundle) -> Causes:
        """Return the incidents that bar a model."""
        self._work_out(bundle.id, bundle)
        return self._answers[bundle.id]

    def causes_of_training(self, made_from: Lineage) -> Causes:
        """Return the incidents that would bar the model of a training."""
        for model in made_from.upstream_models:
            self._work_out(model, None)
        return self._answer(None, made_from)

    def causes_by_id(self, model: str) -> Causes:
        """Return the incidents that bar a model, whose files may be gone."""
        self._work_out(model, None)
        return self._answers[model]

    def _work_out(self, model: str, bundle: Bundle | None) -> None:
        """Answer for a model, after all that it builds on. A line of those may be very long."""
        lineages: dict[str, Lineage | None] = {}
        pending = [model]
        while pending:
            current = pending[-1]
            if current in self._answers:
                pending.pop()
            elif current not in lineages:
                made_from = self._lineage_of(current, bundle if current == model else None)
                lineages[current] = made_from
                pending += made_from.upstream_models if made_from else ()
            elif made_from := lineages[current]:
                self._answers[current] = self._answer(current, made_from)
            else:
                self._answers[current] = self._named_in_any_log(current)

    def _lineage_of(self, model: str, bundle: Bundle | None) -> Lineage | None:
        """Return what a model was made from, or None if the store does not have the model."""
        if bundle is None:
            if not bundles.has_manifest(self._ledger.store, model):
                return None
            bundle = bundles.open_bundle(self._ledger, model)
        if not self.incidents:  # Then nothing that it read or built on can be covered.
            return Lineage(bundle.pipeline, rows="", sources=())
        return lineage.of_model(self._ledger.store, bundle.provenance)

    def _answer(self, model: str | None, made_from: Lineage) -> Causes:
        log = self._ledger.log(made_from.pipeline)
        return recalls_of(model, made_from, self.incidents.values(), log, self._answers)

    def _named_in_any_log(self, model: str) -> Causes:
        """Return what is left to say of a model that `gc` has removed."""
        causes: Causes = {}
        for pipeline in models.pipelines(self._ledger.store):
            causes |= self._answer(model, Lineage(pipeline, rows="", sources=()))
        return causes

    def _remedy(self, incident: str, made_from: Lineage) -> str:
        """Say what lets a barred training go on."""
        state = self.incidents.get(incident)
        if state is None or any(
            incident in self._answers[model] for model in made_from.upstream_models
        ):
            return "Replace that model first, and any scores that it made."
        command = state.incident.command(self._ledger.store)
        if state.waiting:
            return f"Once that is put right, `{command}` carries on, or says how to."
        if state.is_undone(index.relapses(self._ledger.store)):
            return f"The correction has been undone. Put that right, and run `{command}` again."
        covered = [read for read in made_from.reads if state.covers(read)]
        if not covered:
            return f"If the source is right as it stands, say so: `{command} --corrected`."
        name = covered[0].name
        return (
            "The recall has ended, but not for this version. If it is a pinned or an earlier one, "
            f"run on the source as it is now. If {name} is right as it stands, say so: "
            f"`repro recall {name} --corrected`."
        )
