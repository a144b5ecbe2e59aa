"""What every step shares: its resources, logging, failing clearly, and for a stage, its one upstream record."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal

import dagster as dg

from repro_pipelines.errors import ReproError, SetupError, TransientError, listed
from repro_pipelines.execution.runners.runner import Runner
from repro_pipelines.orchestration.resources import open_ledger, open_runner
from repro_pipelines.project import user_name
from repro_pipelines.store import leases
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.model import Run
from repro_pipelines.store.records.trust import Actor
from repro_pipelines.trust.ledger import Ledger

Stage = Literal["snapshot", "folds", "model", "replay", "production", "predictions"]
STAGES: tuple[Stage, ...] = ("snapshot", "folds", "model", "replay", "production")

RECORD = "record"
"""The metadata entry by which a materialization names what it made."""
EXIT_CODE = "exit_code"

RETRY_IF_CUT_OFF = {"dagster/max_retries": "2", "dagster/retry_on_asset_or_op_failure": "false"}
"""Tags for runs that nobody watches. They need `run_retries` enabled in dagster.yaml."""

_RETRIES = 2
_STARTERS = {
    "sensor": "dagster/sensor_name",
    "schedule": "dagster/schedule_name",
    "backfill": "dagster/backfill",
}


def before(stage: Stage) -> Stage:
    return STAGES[STAGES.index(stage) - 1]


def key_of(pipeline: str, stage: Stage) -> dg.AssetKey:
    return dg.AssetKey([pipeline, stage])


def step_of(pipeline: str, stage: Stage) -> str:
    return key_of(pipeline, stage).to_python_identifier()


def values(metadata: Any) -> dict[str, Any]:
    """Dagster's metadata as plain values."""
    return {name: entry.value for name, entry in metadata.items()}


def consumed(key: dg.AssetKey, data_version: str) -> dict[str, str]:
    """Tags that record the input that was really used. Dagster's own record the latest one."""
    return {f"dagster/input_data_version/{key.to_user_string()}": data_version}


class _ToDagster(logging.Handler):
    def __init__(self, context: dg.OpExecutionContext) -> None:
        super().__init__()
        self._context = context

    def emit(self, record: logging.LogRecord) -> None:
        self._context.log.log(record.levelno, record.getMessage())


@contextmanager
def reported(context: dg.OpExecutionContext) -> Iterator[None]:
    """Send the library's progress to the run's log, and show its errors as messages."""
    logger, handler = logging.getLogger("repro_pipelines"), _ToDagster(context)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logger.addHandler(handler)
    try:
        yield
    except OSError as error:  # A full disk under TMPDIR, for one.
        raise dg.Failure(
            str(error), {EXIT_CODE: ReproError.exit_code}, allow_retries=False
        ) from None
    except ReproError as error:
        # A retry policy would also restart a step that a person has interrupted.
        if isinstance(error, TransientError) and context.retry_number < _RETRIES:
            logger.warning("%s Trying again.", error)
            raise dg.RetryRequested(_RETRIES, seconds_to_wait=2**context.retry_number) from None
        raise dg.Failure(str(error), {EXIT_CODE: error.exit_code}, allow_retries=False) from None
    finally:
        logger.removeHandler(handler)


@dataclass(frozen=True)
class StepContext:
    """What any step works with."""

    context: dg.OpExecutionContext

    @cached_property
    def ledger(self) -> Ledger:
        return open_ledger(self.context)

    @property
    def store(self) -> Store:
        return self.ledger.store

    @property
    def runner(self) -> Runner:
        return open_runner(self.context)

    def actor(self, given: str | None = None) -> Actor:
        tags = self.context.run.tags
        started_by = (f"{kind} {tags[tag]}" for kind, tag in _STARTERS.items() if tag in tags)
        return Actor(given or next(started_by, None) or user_name(), self.context.run.run_id)

    def leased(self, pipeline: str | None) -> AbstractContextManager[None]:
        """Meanwhile, `gc` frees nothing that this work may need."""
        return leases.working(self.store, self.context.run.run_id, pipeline)


@dataclass(frozen=True)
class StageContext(StepContext):
    """One stage of one pipeline."""

    pipeline: str
    stage: Stage

    def consumed(self, data_version: str) -> dict[str, str]:
        """Tags that record which version of the stage before this one was used."""
        return consumed(key_of(self.pipeline, before(self.stage)), data_version)

    def upstream(self, newest: Callable[[], str | None]) -> str:
        """The record to work from: this run's, else its parent runs', else `newest`."""
        parent, earlier = before(self.stage), STAGES[: STAGES.index(self.stage)]
        selected = [stage for stage in earlier if self._is_selected(stage)]
        if selected and parent not in selected:
            skipped = earlier[earlier.index(selected[-1]) + 1 :]
            raise SetupError(
                f"This run makes a new {self._name(selected[-1])}, which {self._name(self.stage)} would not use. "
                f"Select {listed(map(self._name, skipped))} too."
            )
        if made := self._made(parent):
            return str(values(made[1].metadata)[RECORD])
        if record := newest():
            return record
        raise SetupError(
            f"{self._name(self.stage)} needs {self._name(parent)}. Materialize that first."
        )

    @property
    def run(self) -> Run:
        """A re-execution keeps the start of the run whose data it uses, so it cannot pass for a newer one."""
        made = self._made("snapshot")
        record = self.context.instance.get_run_record_by_id(
            made[0] if made else self.context.run.run_id
        )
        assert record
        began = record.start_time or record.create_timestamp.timestamp()
        return Run(id=self.context.run.run_id, began=datetime.fromtimestamp(began, UTC))

    def _name(self, stage: Stage) -> str:
        return key_of(self.pipeline, stage).to_user_string()

    def _is_selected(self, stage: Stage) -> bool:
        steps = self.context.run.step_keys_to_execute
        in_job = (
            key_of(self.pipeline, stage) in self.context.job_def.asset_layer.executable_asset_keys
        )
        return in_job and (not steps or step_of(self.pipeline, stage) in steps)

    def _made(self, stage: Stage) -> tuple[str, dg.AssetMaterialization] | None:
        instance = self.context.instance
        run: dg.DagsterRun | None = self.context.run
        while run:
            events = instance.get_records_for_run(
                run.run_id, of_type=dg.DagsterEventType.ASSET_MATERIALIZATION
            )
            for event in reversed(events.records):
                if event.asset_materialization and event.asset_key == key_of(self.pipeline, stage):
                    return run.run_id, event.asset_materialization
            run = instance.get_run_by_id(run.parent_run_id) if run.parent_run_id else None
        return None
