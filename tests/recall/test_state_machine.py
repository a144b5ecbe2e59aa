"""Teams load, break, recall and mend a source in any order, beside an oracle that knows each cell.

Every step is a real command on a real project. Fault number N writes -N into some cells of `y`,
which no right row has. A recall is truthful: it names that value, or the first version that had it.
"""

import itertools
import os
import re
import shlex
import shutil
import sys
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from deltalake import DeltaTable, write_deltalake
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from recalls import date_last_commit

from repro_pipelines import Project, ReproError
from repro_pipelines.orchestration.jobs.recall import RecallConfig, recall_job
from repro_pipelines.store.records import base

pytestmark = pytest.mark.slow

EXAMPLES = int(os.environ.get("RECALL_EXAMPLES", 6))
PARTS = st.sampled_from([0, 1])
QUERIES = {
    "toy": "SELECT id, x, y FROM {source}",
    "half": "SELECT id, x, y FROM {source} WHERE part = 1",
    "kid": "SELECT id, x, y FROM {source} WHERE part = 1",
}
PIPELINES = st.sampled_from(sorted(QUERIES))


@dataclass
class Fault:
    value: int
    first_version: int
    arguments: tuple = ()
    """Those of its recall, once there is one."""
    incident: str | None = None

    @property
    def has_condition(self):
        return "--where" in self.arguments


@dataclass
class Model:
    pipeline: str
    seen: set = field(default_factory=set)
    """The faults in its rows, and in those of all that it descends from."""


class DeltaWarehouse:
    declaration = 'DeltaSource("{source}", "warehouse/table")'

    def __init__(self, root):
        self.path = root / "warehouse/table"

    def write(self, rows, at, **options):
        options = {"mode": "overwrite", "partition_by": "part", **options}
        write_deltalake(self.path, rows, **options)
        date_last_commit(self.path, at)

    def append(self, rows, _all_rows, at):
        self.write(rows, at, mode="append")

    def write_part(self, rows, part, at):
        self.write(rows.filter(part=part), at, predicate=f"part = {part}")

    def restore(self, version, _rows, _at):
        DeltaTable(self.path).restore(version)

    def compact(self):
        DeltaTable(self.path).optimize.compact()

    @property
    def version(self):
        return DeltaTable(self.path).version()


class CsvWarehouse:
    declaration = 'FileSource("{source}", "warehouse/table.csv")'
    version = -1

    def __init__(self, root):
        self.path = root / "warehouse/table.csv"

    def write(self, rows, at):
        rows.write_csv(self.path)
        os.utime(self.path, (at.timestamp(), at.timestamp()))
        self.version += 1

    def append(self, _rows, all_rows, at):
        self.write(all_rows, at)

    def write_part(self, rows, _part, at):
        self.write(rows, at)

    def restore(self, _version, rows, at):
        self.write(rows, at)

    def compact(self):
        self.path.write_bytes(self.path.read_bytes().replace(b"\r", b"").replace(b"\n", b"\r\n"))


def new_rows(ids):
    return pl.DataFrame({"id": ids}).with_columns(
        x=pl.col("id") / 10, y=pl.col("id") / 5 + 0.5, part=pl.col("id") % 2, loaded=0
    )


class Team(RuleBasedStateMachine):
    def __init__(self, project, warehouse, clock):
        super().__init__()
        self.project = project
        self.api = Project(project.root)
        self.warehouse = warehouse(project.root)
        self.clock = clock
        self.source = "table0"
        self.rows = new_rows(range(40))
        self.versions = {}
        self.faults = []
        self.models = {}
        clock.skew = timedelta()

    def teardown(self):
        if (
            self.models and not sys.exception()
        ):  # Hypothesis may have left out the rules that would show a fault.
            self.let_the_sensor_look()
            self.train("toy")
            self.no_model_of_a_recalled_cell_loads()
        shutil.rmtree(self.project.root)

    # What the oracle knows

    @property
    def present(self):
        """The faults that the source has now."""
        return {int(-y) for y in self.rows["y"] if y < 0}

    @property
    def recalled(self):
        return [fault for fault in self.faults if fault.incident]

    def written(self):
        self.versions[self.warehouse.version] = self.rows

    def declare(self):
        for name, query in QUERIES.items():
            self.project.declare(
                name,
                sources=f"[{self.warehouse.declaration.format(source=self.source)}]",
                query=repr(query.format(source=self.source)),
                warm_start='"toy@production"' if name == "kid" else "None",
            )

    def note(self, model, pipeline):
        """Note the wrong cells in a model's own rows, as read back, and in its parent's."""
        if model in self.models:
            return
        cells = {int(-y) for y in self.api.rows(model)["y"] if y < 0}
        parent = self.api.show(model).bundle.provenance.spec.parent
        inherited = self.models[parent.model].seen if parent else set()
        self.models[model] = Model(pipeline, cells | inherited)

    def note_new_models(self):
        for status in reversed(self.api.models()):
            self.note(status.model, status.bundle.pipeline)

    def is_tainted(self, model):
        return any(fault.value in self.models[model].seen for fault in self.recalled)

    # The warehouse

    @initialize(part=PARTS, by_condition=st.booleans(), progress=st.sampled_from([1, 2, 0]))
    def start(self, part, by_condition, progress):
        """Put a wrong model in production, and perhaps get as far as its recall or correction."""
        self.warehouse.write(self.rows, self.clock.now())
        self.written()
        self.declare()
        self.train("toy")
        self.corrupt(part)
        self.train("toy")
        if progress >= 1:
            self.recall(by_condition)
        if progress >= 2:
            self.correct()

    @rule()
    def append(self):
        added = new_rows(range(self.rows.height, self.rows.height + 2))
        self.rows = pl.concat([self.rows, added])
        self.warehouse.append(added, self.rows, self.clock.now())
        self.written()

    @rule(part=PARTS)
    def reload_a_partition(self, part):
        self.warehouse.write_part(self.rows, part, self.clock.now())
        self.written()

    @rule()
    def restamp(self):
        self.rows = self.rows.with_columns(pl.col("loaded") + 1)
        self.warehouse.write(self.rows, self.clock.now())
        self.written()

    @rule()
    def compact(self):
        self.warehouse.compact()
        self.written()

    @rule(data=st.data())
    def restore(self, data):
        earlier = sorted(self.versions)[:-1]
        version = data.draw(st.sampled_from(earlier))
        self.rows = self.versions[version]
        self.warehouse.restore(version, self.rows, self.clock.now())
        self.written()

    @precondition(lambda self: len(self.faults) < 2)
    @rule(part=PARTS)
    def corrupt(self, part):
        value = len(self.faults) + 1
        wrong = pl.when(pl.col("id") == 2 * value + part).then(-value).otherwise("y")
        self.rows = self.rows.with_columns(y=wrong)
        self.warehouse.write_part(self.rows, part, self.clock.now())
        self.written()
        self.faults.append(Fault(value, self.warehouse.version))

    # The team

    @rule(hours=st.sampled_from([-30, 30]))
    def skew_the_clocks(self, hours):
        self.clock.skew = timedelta(hours=hours)

    @rule()
    def rename_the_source(self):
        self.source += "x"
        self.declare()

    @rule(pipeline=PIPELINES)
    def train(self, pipeline):
        self.run(pipeline)

    def run(self, pipeline):
        answer = self.project.repro("run", pipeline)
        self.note_new_models()
        if any(fault.value in self.present for fault in self.recalled):
            assert not answer.get("promoted"), answer
        return answer

    @precondition(lambda self: len(self.recalled) < len(self.faults))
    @rule(by_condition=st.booleans())
    def recall(self, by_condition):
        fault = next(fault for fault in self.faults if not fault.incident)
        # Nothing but a condition can recognize wrong cells in a file that has been edited since.
        if by_condition or isinstance(self.warehouse, CsvWarehouse):
            scope = ("--where", f"y = -{fault.value}")
        else:
            scope = ("--from-version", fault.first_version)
        listed = self.project.repro("impact", self.source, *scope)["models"]
        reached = {id for id, model in self.models.items() if fault.value in model.seen}
        assert reached <= {entry["model"] for entry in listed}

        fault.arguments = (*scope, "--reason", f"Fault {fault.value}", "--yes")
        self.continue_recall(fault)

    def continue_recall(self, fault, *more):
        answer = self.project.repro("recall", self.source, *fault.arguments, *more)
        fault.incident = answer["incident"]
        self.note_new_models()
        return answer

    @precondition(lambda self: self.recalled)
    @rule()
    def let_the_sensor_look(self):
        for fault in self.recalled:
            config = RecallConfig(source=self.source, incident=fault.incident, confirm=True)
            with self.api._launcher() as launcher:
                job = recall_job(launcher.pipelines, launcher.asset_graph)
                plan = launcher.run_job(job, config).plan
            if fault.value in self.present:
                assert plan.waiting_for, plan.summary

    @precondition(lambda self: self.recalled)
    @rule()
    def correct(self):
        self.rows = self.rows.with_columns(y=pl.col("id") / 5 + 0.5)
        self.warehouse.write(self.rows, self.clock.now())
        self.written()
        for fault in self.recalled:
            word = () if fault.has_condition else ("--corrected",)
            assert self.continue_recall(fault, *word)["waiting_for"] == []

        # Each refusal names the command that lifts it.
        answer = self.run("toy")
        for _ in range(4):
            if advice := re.search(r"`repro (recall .*?)`", answer.get("error", "")):
                self.project.repro(*shlex.split(advice[1]), "--corrected", "--yes")
                answer = self.run("toy")
        assert answer.code == 0, answer
        self.api.load_model(answer["model"]).close()

    @precondition(lambda self: self.models)
    @rule(data=st.data(), command=st.sampled_from(["rollback", "promote"]))
    def put_back(self, data, command):
        model = list(self.models)[data.draw(st.integers(0, 9)) % len(self.models)]
        pipeline = self.models[model].pipeline
        target = (pipeline, "--to", model) if command == "rollback" else (model,)
        answer = self.project.repro(command, *target)
        assert not (self.is_tainted(model) and answer.code == 0), answer

    @rule()
    def collect(self):
        assert self.project.repro("gc", "--older-than", 0, "--delete").code == 0

    @invariant()
    def no_model_of_a_recalled_cell_loads(self):
        for model in filter(self.is_tainted, self.models):
            with pytest.raises(ReproError, match=r"recalled|Expected one model"):
                self.api.load_model(model)


@pytest.fixture
def clock(monkeypatch):
    """The time that this package and the warehouse's writers go by, which a rule can skew."""

    class Clock(datetime):
        skew = timedelta()

        @classmethod
        def now(cls, zone=UTC):
            return datetime.now(zone) + cls.skew

    monkeypatch.setattr(base, "datetime", Clock)
    return Clock


@pytest.mark.parametrize("warehouse", [DeltaWarehouse, CsvWarehouse])
def test_no_order_of_events_lets_a_recalled_cell_into_use(project, tmp_path, clock, warehouse):
    numbers = itertools.count()
    run_state_machine_as_test(
        lambda: Team(project.copy_to(tmp_path / f"team {next(numbers)}"), warehouse, clock),
        settings=settings(
            max_examples=EXAMPLES,
            stateful_step_count=15,
            phases=[Phase.generate],  # Shrinking would take hours.
            suppress_health_check=list(HealthCheck),
        ),
    )
