"""What a step works with: its resources and, for a stage, its one upstream record."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

import dagster as dg

from repro_pipelines.errors import SetupError, listed
from repro_pipelines.execution.runners.runner import Runner
from repro_pipelines.orchestration.resources import open_ledger, open_runner
from repro_pipelines.orchestration.stages import (
    RECORD,
    RUN_NUMBER,
    STAGES,
    Stage,
    asset_key,
    input_version_tag,
    metadata_values,
    previous_stage,
    step_name,
)
from repro_pipelines.project import user_name
from repro_pipelines.registry import run_order
from repro_pipelines.store import leases
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.entries import Actor
from repro_pipelines.store.records.model import Run
from repro_pipelines.trust.ledger import Ledger

_STARTER_TAGS = {
    "sensor": "dagster/sensor_name",
    "schedule": "dagster/schedule_name",
    "backfill": "dagster/backfill",
}


@dataclass(frozen=True)
class StepContext:
    """What any step works with."""

    context: dg.OpExecutionContext

    @cached_property
    def ledger(self) -> Ledger:
        """The step's store and keys."""
        return open_ledger(self.context)

    @property
    def store(self) -> Store:
        """The step's store."""
        return self.ledger.store

    @property
    def runner(self) -> Runner:
        """How the step runs trainers."""
        return open_runner(self.context, self.ledger.keys)

    @property
    def run_id(self) -> str:
        """The id of the step's run."""
        return self.context.run.run_id

    def actor(self, name: str | None = None) -> Actor:
        """Return who acts: the person named, else what started the run, else this user."""
        return Actor(name or self._starter() or user_name(self.store.project), self.run_id)

    def leased(self, pipeline: str | None) -> AbstractContextManager[None]:
        """Keep `gc` from freeing anything that the step may need meanwhile."""
        return leases.working(self.store, self.run_id, pipeline)

    def _starter(self) -> str | None:
        tags = self.context.run.tags
        for kind, tag in _STARTER_TAGS.items():
            if tag in tags:
                return f"{kind} {tags[tag]}"
        return None


@dataclass(frozen=True)
class _Materialized:
    """The record that a stage made, and the run that it made it in."""

    run_id: str
    record: str
    run_number: int


@dataclass(frozen=True)
class StageContext(StepContext):
    """What one stage of one pipeline works with."""

    pipeline: str
    stage: Stage

    def input_version_tag(self, data_version: str) -> dict[str, str]:
        """Return the tag that records which version of the previous stage was used."""
        return input_version_tag(asset_key(self.pipeline, previous_stage(self.stage)), data_version)

    def upstream(self, newest: Callable[[], str | None]) -> str:
        """Return the record to work from: this run's, else its parent runs', else `newest`."""
        self._require_no_skipped_stage()
        previous = previous_stage(self.stage)
        if materialized := self._materialized(previous):
            return materialized.record
        if record := newest():
            return record
        raise SetupError(
            f"{self._name(self.stage)} needs {self._name(previous)}. Materialize that first."
        )

    def run_number(self) -> int:
        """Return the previous stage's run number, or take the next. Call it before reading rows.

        A re-execution so keeps the number of the run whose rows it uses, and cannot pass for newer.
        """
        if self.stage != "snapshot":
            previous = self._materialized(previous_stage(self.stage))
            if previous:
                return previous.run_number
        return run_order.take_number(self.store, self.pipeline)

    @property
    def run(self) -> Run:
        """This run, as a candidate records it.

        A re-execution keeps the start of the run whose data it uses, so it cannot pass for newer.
        """
        snapshot = self._materialized("snapshot")
        first_run = snapshot.run_id if snapshot else self.run_id
        record = self.context.instance.get_run_record_by_id(first_run)
        assert record
        began = record.start_time or record.create_timestamp.timestamp()
        return Run(id=self.run_id, began=datetime.fromtimestamp(began, UTC))

    def _require_no_skipped_stage(self) -> None:
        """Refuse a selection whose earlier stage makes something that this one would not use."""
        earlier = STAGES[: STAGES.index(self.stage)]
        selected = [stage for stage in earlier if self._is_selected(stage)]
        if not selected:
            return
        last = selected[-1]
        if skipped := earlier[earlier.index(last) + 1 :]:
            raise SetupError(
                f"This run makes a new {self._name(last)}, which {self._name(self.stage)} would "
                f"not use. Select {listed(map(self._name, skipped))} too."
            )

    def _name(self, stage: Stage) -> str:
        return asset_key(self.pipeline, stage).to_user_string()

    def _is_selected(self, stage: Stage) -> bool:
        in_job = self.context.job_def.asset_layer.executable_asset_keys
        if asset_key(self.pipeline, stage) not in in_job:
            return False
        steps = self.context.run.step_keys_to_execute
        return not steps or step_name(self.pipeline, stage) in steps

    def _materialized(self, stage: Stage) -> _Materialized | None:
        """Find what a stage made in this run, or else in the runs that this one executes again."""
        instance = self.context.instance
        key = asset_key(self.pipeline, stage)
        run: dg.DagsterRun | None = self.context.run
        while run:
            events = instance.get_records_for_run(
                run.run_id, of_type=dg.DagsterEventType.ASSET_MATERIALIZATION
            )
            for event in reversed(events.records):
                if event.asset_materialization and event.asset_key == key:
                    values = metadata_values(event.asset_materialization.metadata)
                    return _Materialized(run.run_id, values[RECORD], values.get(RUN_NUMBER, 0))
            run = instance.get_run_by_id(run.parent_run_id) if run.parent_run_id else None
        return None
