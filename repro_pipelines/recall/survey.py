"""One look at a store, a project and their sources, from which one plan is made."""

from repro_pipelines.data import snapshots
from repro_pipelines.recall.declared import Declared
from repro_pipelines.recall.impact import Descent
from repro_pipelines.recall.inspection import Inspection
from repro_pipelines.recall.present import Present
from repro_pipelines.recall.reads import Reads
from repro_pipelines.registry import lineage
from repro_pipelines.registry.incidents import Case, IncidentState, read_incidents
from repro_pipelines.registry.recalled import Recalled
from repro_pipelines.store import index
from repro_pipelines.trust.ledger import Ledger


class Survey:
    """All that a plan is worked out from. Each thing is read once."""

    def __init__(self, ledger: Ledger, declared: Declared) -> None:
        self.ledger = ledger
        self.store = ledger.store
        self.declared = declared
        self.incidents = read_incidents(ledger)
        self.reads = Reads(ledger.store)
        self.present = Present(ledger.store.project, declared)
        self.descent = Descent(ledger, self.reads)

    def inspect(self, case: Case, name: str | None = None) -> Inspection:
        """Look at a case's source, or at the project's source of another name in its place."""
        return Inspection(self.store, self.reads, self.present, case, name)

    def names_of(self, case: Case) -> set[str]:
        """Return a source's name in an incident, and the one that it has now."""
        source = self.present.declared_as(case.name, case.source.last_seen)
        return {case.name, source.name} if source else {case.name}

    def asset_of(self, case: Case) -> str:
        """Return the asset that stands for a source in Dagster's graph."""
        source = self.present.declared_as(case.name, case.source.last_seen)
        return source.upstream if source and source.upstream else case.name

    def is_open(self, state: IncidentState) -> bool:
        """Tell whether an incident waits for a correction, or a run has seen one undone."""
        return bool(state.waiting) or state.is_undone(index.relapses(self.store))

    def is_unfinished(self, state: IncidentState) -> bool:
        """Tell whether an incident is open, or bars a pipeline's newest rows or production."""
        if self.is_open(state):
            return True
        recalled = Recalled(self.ledger)
        id = state.incident.id
        for name in self.declared.reads:
            production = self.ledger.log(name).production_model
            if production and id in recalled.causes_by_id(production):
                return True
            newest = snapshots.newest(self.store, name)
            if newest and id in recalled.causes_of_training(lineage.of_snapshot(newest)):
                return True
        return False
