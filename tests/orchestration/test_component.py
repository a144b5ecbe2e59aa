"""A defs.yaml gives the Pipeline that Python would, or an error that names the wrong attribute."""

import importlib
import sys
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import dagster as dg
import pytest
import yaml
from jsonschema import Draft202012Validator

import repro_pipelines
from repro_pipelines import (
    Command,
    Compute,
    Csv,
    DatabaseSource,
    DeltaSource,
    FileSource,
    Gate,
    Pipeline,
    PipelineComponent,
    Predictions,
    ReproError,
    Schedule,
    Split,
    Stochastic,
    TimeSplit,
    Tolerance,
)
from repro_pipelines.data.sources import KINDS
from repro_pipelines.orchestration.yaml_attributes import form_of
from repro_pipelines.pipeline import Source
from repro_pipelines.project import blamed_on_project

SCHEMA = PipelineComponent.get_model_cls().model_json_schema()
PACKAGE = "component_project"

REQUIRED = """
name: churn
sources: [{name: customers, path: warehouse/customers}]
query: SELECT * FROM customers
key: id
split: {train: 0.8, test: 0.2}
trainer: assets.churn.trainer
"""
MINIMAL = Pipeline(
    "churn",
    sources=[DeltaSource("customers", "warehouse/customers")],
    query="SELECT * FROM customers",
    key="id",
    split=Split(train=0.8, test=0.2),
    trainer="assets.churn.trainer",
)
EVERY_FIELD = """
name: churn
sources:
  - {type: delta, name: customers, path: warehouse/customers, upstream: marts/customers}
  - type: file
    name: prices
    path: prices.csv
    csv: {skip_rows: 1, nulls: [NA], decimal: ",", text: [code]}
  - {type: database, name: orders, sql: SELECT 1, url_env: SHOP, change_query: SELECT 2}
query: SELECT * FROM customers
key: [id, day]
split:
  train: 0.5
  val: 0.25
  test: 0.25
  group: family
  stratify: churned
  seed: 3
  lineage: 2
  new_ids: train
  start_from: {type: file, name: old, path: folds.csv}
trainer: assets.churn.trainer
target: churned
rows_schema: component_project.schemas.Customers
params: {depth: 1, rate: 1.0, layers: [1, 2.0, true, null]}
seed: 7
gate:
  at_least: {test_auc: 0.7}
  at_most: {test_mae: 2}
  max_drop: {auc: 0}
  max_rise: {loss: 0.0}
  approval: true
code: [assets/churn, shared]
inputs: {encoder: warehouse/encoder}
compute: {threads: 2, workers: 3, gpu: true, memory_gb: 4, timeout_s: 60.0}
query_memory_gb: 8
pin: copy
replay: {metrics: {auc: 0.01}, predictions: 1, differing_rows: 0.1}
warm_start: {path: weights/base}
predictions:
  query: SELECT * FROM leads
  to: warehouse/scores
  sources: [{name: leads, path: warehouse/leads}]
  automation_condition: "{{ dg.AutomationCondition.eager() }}"
refit_trainval: true
refit_full: false
schedule: {cron: 0 3 * * *, timezone: Europe/Paris}
automation_condition: "{{ dg.AutomationCondition.on_cron('0 4 * * *') }}"
retrain_on_change: true
"""


def attributes_with(changes):
    return yaml.safe_load(REQUIRED) | yaml.safe_load(changes)


@pytest.fixture
def load_text(tmp_path, monkeypatch):
    """Give a function that has Dagster load a defs.yaml, as the command line does."""
    package = tmp_path / PACKAGE
    (package / "defs/churn").mkdir(parents=True)
    (package / "defs/__init__.py").touch()
    (package / "schemas.py").write_text("class Customers:\n    validate = None\n")
    monkeypatch.syspath_prepend(tmp_path)

    def load_pipelines(text, file_name="defs.yaml"):
        (package / "defs/churn" / file_name).write_text(text)
        tree = dg.ComponentTree.from_module(importlib.import_module(f"{PACKAGE}.defs"), tmp_path)
        with blamed_on_project(tmp_path, PACKAGE):
            components = tree.get_all_components(PipelineComponent)
        return [component.pipeline for component in components]

    yield load_pipelines
    for name in list(sys.modules):
        if name.partition(".")[0] == PACKAGE:
            del sys.modules[name]


@pytest.fixture
def load(load_text):
    """Give a function that loads the one pipeline that some attributes declare."""

    def load_pipeline(attributes):
        document = {"type": "repro_pipelines.PipelineComponent", "attributes": attributes}
        (pipeline,) = load_text(yaml.safe_dump(document, sort_keys=False))
        return pipeline

    return load_pipeline


def test_the_attributes_are_the_fields_of_a_pipeline():
    names = {field.name for field in fields(Pipeline) if field.init}
    assert set(SCHEMA["properties"]) == names - {"schema", "declared_in"} | {"rows_schema"}
    assert SCHEMA["required"] == ["name", "sources", "query", "key", "split", "trainer"]
    assert all(attribute["description"] for attribute in SCHEMA["properties"].values())


def test_a_yaml_with_every_field_gives_the_pipeline_that_python_does(load, tmp_path):
    attributes = yaml.safe_load(EVERY_FIELD)
    assert set(attributes) == set(SCHEMA["properties"])
    Draft202012Validator(SCHEMA).validate(attributes)

    loaded = load(attributes)

    expected = Pipeline(
        "churn",
        sources=[
            DeltaSource("customers", "warehouse/customers", upstream="marts/customers"),
            FileSource(
                "prices",
                "prices.csv",
                csv=Csv(skip_rows=1, nulls=["NA"], decimal=",", text=["code"]),
            ),
            DatabaseSource("orders", "SELECT 1", "SHOP", change_query="SELECT 2"),
        ],
        query="SELECT * FROM customers",
        key=["id", "day"],
        split=Split(
            train=0.5,
            val=0.25,
            test=0.25,
            group="family",
            stratify="churned",
            seed=3,
            lineage=2,
            new_ids="train",
            start_from=FileSource("old", "folds.csv"),
        ),
        trainer="assets.churn.trainer",
        target="churned",
        schema=importlib.import_module(f"{PACKAGE}.schemas").Customers,
        params={"depth": 1, "rate": 1.0, "layers": [1, 2.0, True, None]},
        seed=7,
        gate=Gate(
            at_least={"test_auc": 0.7},
            at_most={"test_mae": 2},
            max_drop={"auc": 0},
            max_rise={"loss": 0.0},
            approval=True,
        ),
        code=["assets/churn", "shared"],
        inputs={"encoder": "warehouse/encoder"},
        compute=Compute(threads=2, workers=3, gpu=True, memory_gb=4, timeout_s=60.0),
        query_memory_gb=8,
        replay=Tolerance(metrics={"auc": 0.01}, predictions=1, differing_rows=0.1),
        warm_start=Path("weights/base"),
        predictions=Predictions(
            query="SELECT * FROM leads",
            to="warehouse/scores",
            sources=[DeltaSource("leads", "warehouse/leads")],
            automation_condition=dg.AutomationCondition.eager(),
        ),
        refit_trainval=True,
        schedule=Schedule("0 3 * * *", "Europe/Paris"),
        automation_condition=dg.AutomationCondition.on_cron("0 4 * * *"),
        retrain_on_change=True,
    )
    assert loaded == expected
    # Unlike equality, the text tells 1 from 1.0.
    assert repr(loaded) == repr(expected)
    assert loaded.declared_in == (tmp_path / PACKAGE / "defs/churn/defs.yaml").resolve()


SPELLINGS = [
    ("trainer: [python, train.py]", {"trainer": Command(["python", "train.py"])}),
    ("schedule: 0 3 * * *", {"schedule": "0 3 * * *"}),
    ("warm_start: production", {"warm_start": "production"}),
    ("pin: reference", {"pin": "reference"}),
    ("split: {k: 5, test: 0}", {"split": Split(k=5, test=0)}),
    (
        "split: {time: day, val: '2026-01-01', test: '2026-03-01T12:00:00Z'}",
        {
            "split": TimeSplit(
                time="day", val=date(2026, 1, 1), test=datetime(2026, 3, 1, 12, tzinfo=UTC)
            )
        },
    ),
    (
        "split: {time: day, test: P30D, gap: '{{ datetime.timedelta(days=7) }}'}",
        {"split": TimeSplit(time="day", test=timedelta(30), gap=timedelta(7))},
    ),
    (
        "replay: {seeds: '{{ range(5) }}', margins: {auc: 1}}",
        {"replay": Stochastic(seeds=range(5), margins={"auc": 1})},
    ),
    (
        "sources: [{type: file, name: t, path: t.csv, csv: {nulls: NA}}]",
        {"sources": [FileSource("t", "t.csv", csv=Csv(nulls=["NA"]))]},
    ),
    ("{gate: null, seed: null, target: null, compute: {gpu: null}}", {}),
    # YAML reads 1e-3 as text, and rendering makes it a number.
    (
        "{params: {rate: 1e-3}, gate: {at_most: {loss: 1e-3}}}",
        {"params": {"rate": 0.001}, "gate": Gate(at_most={"loss": 0.001})},
    ),
    (
        "sources: [{name: t, path: '{{ env.LAKE }}/t'}]",
        {"sources": [DeltaSource("t", "lake/t")]},
    ),
    (
        "{seed: '{{ env.COUNT }}', compute: {threads: '{{ env.COUNT }}'}}",
        {"seed": 4, "compute": Compute(threads=4)},
    ),
    ("refit_full: '{{ env.SWITCH }}'", {"refit_full": True}),
    ("seed: '{{ env.NOT_SET_ANYWHERE }}'", {}),
    ("""gate: '{{ {"approval": true} }}'""", {"gate": Gate(approval=True)}),
]


@pytest.mark.parametrize(("changes", "expected_fields"), SPELLINGS)
def test_each_spelling_loads_and_passes_the_schema(load, monkeypatch, changes, expected_fields):
    monkeypatch.setenv("LAKE", "lake")
    monkeypatch.setenv("COUNT", "4")
    monkeypatch.setenv("SWITCH", "true")
    attributes = attributes_with(changes)
    Draft202012Validator(SCHEMA).validate(attributes)

    loaded = load(attributes)

    expected = replace(MINIMAL, **expected_fields)
    assert loaded == expected
    assert repr(loaded.split.stored_fields) == repr(expected.split.stored_fields)


def test_a_template_sees_the_project_root(load, tmp_path):
    loaded = load(attributes_with("inputs: {encoder: '{{ context.project_root }}/encoder'}"))
    assert loaded.inputs == {"encoder": f"{tmp_path.resolve()}/encoder"}


MISTAKES_IN_SHAPE = [
    ("targt: y", "attributes.targt is not an attribute of a Pipeline"),
    ("keys: [id]", "attributes.keys is not an attribute"),
    ("declared_in: other.py", "attributes.declared_in is not an attribute"),
    ("gate: {utmost: {loss: 1}}", "attributes.gate.utmost is not an attribute of a Gate"),
    ("gate: {at_most: {loss: true}}", "attributes.gate.at_most.loss must be a number; found True"),
    ("compute: {threads: 1.5}", "attributes.compute.threads must be an integer"),
    ("seed: true", "attributes.seed must be an integer"),
    ("key: 7", "attributes.key must be text or a list; found 7"),
    ("query: null", "attributes.query is missing"),
    ("split: {time: day, tset: P1D}", "attributes.split.tset is not an attribute of a TimeSplit"),
    ("split: {time: day, test: 0.2}", "attributes.split.test must be a date such as"),
    ("split: {time: day, test: P1D, gap: 7}", "attributes.split.gap must be a duration"),
    ("replay: {margins: {auc: 1}}", "attributes.replay.seeds is missing"),
    ("trainer: [python, [train.py]]", "attributes.trainer[1] must be text"),
    ("sources: [{name: t}]", "attributes.sources[0].path is missing"),
    (
        "split: {k: 2, start_from: {type: file, name: t, path: t, csv: {null_words: [NA]}}}",
        "attributes.split.start_from.csv.null_words is not an attribute of a Csv",
    ),
]
MISTAKES_IN_VALUE = [
    ("compute: {threads: many}", "attributes.compute.threads must be an integer; found 'many'"),
    ("pin: link", "attributes.pin must be 'copy' or 'reference'"),
    ("sources: [{type: csv, name: t, path: t}]", "attributes.sources[0].type must be 'delta' or"),
    ("automation_condition: eager", "attributes.automation_condition must be a template"),
    ("rows_schema: Customers", "attributes.rows_schema must be package.module.Name"),
    ("rows_schema: component_project.schemas.Orders", "attributes.rows_schema: module"),
    ("rows_schema: component_project.nowhere.Orders", "attributes.rows_schema: Cannot load"),
    ("split: {train: 0.5, test: 0.4}", "attributes.split: Split's shares must add up to 1"),
    ("target: id", "Pipeline churn: the target is part of the key"),
]


@pytest.mark.parametrize(("changes", "message"), MISTAKES_IN_SHAPE + MISTAKES_IN_VALUE)
def test_a_mistake_is_an_error_that_names_the_file_and_the_attribute(load, changes, message):
    with pytest.raises(ReproError) as refusal:
        load(attributes_with(changes))
    assert f"defs/churn/defs.yaml: {message}" in str(refusal.value)


def document_with(lines):
    """Return the text of a component whose further attributes start on line 9."""
    attributes = textwrap.indent(REQUIRED + lines, "  ")
    return f"type: repro_pipelines.PipelineComponent\nattributes:{attributes}\n"


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (
            "gate: {at_least: {test_m: 100}}\ngate: {approval: false}",
            "attributes.gate is set on line 9 and again on line 10",
        ),
        ("gate: {at_least: {m: 100, 'm': 1}}", "attributes.gate.at_least.m is set on line 9"),
        ("params: {layers: [{size: 1, size: 2}]}", "attributes.params.layers[0].size is set"),
    ],
)
def test_a_repeated_key_is_refused_at_any_depth(load_text, lines, message):
    with pytest.raises(ReproError) as refusal:
        load_text(document_with(lines))
    assert f"defs/churn/defs.yaml: {message}" in str(refusal.value)


@pytest.mark.parametrize("file_name", ["defs.yaml", "defs.yml", "component.yaml"])
def test_a_repeated_key_is_refused_in_any_document_that_dagster_reads(load_text, file_name):
    text = document_with("") + "---\n" + document_with("key: other")
    with pytest.raises(ReproError, match=rf"{file_name}: attributes\.key is set on line 16"):
        load_text(text, file_name)


def test_merged_keys_and_other_documents_repeat_nothing(load_text):
    merging = document_with("params: {a: &base {x: 1, y: 2}, b: {<<: *base, y: 3}}")
    first, second = load_text(merging + "---\n" + document_with("seed: 1"))
    assert first.params["b"] == {"x": 1, "y": 3}
    assert second.seed == 1


def test_a_file_without_attributes_is_told_what_is_missing(load):
    with pytest.raises(ReproError, match=r"defs\.yaml: attributes\.name is missing"):
        load({})


@pytest.mark.parametrize("changes", [changes for changes, _ in MISTAKES_IN_SHAPE])
def test_the_schema_that_dg_checks_with_refuses_a_wrong_shape_at_any_depth(changes):
    assert not Draft202012Validator(SCHEMA).is_valid(attributes_with(changes))


def test_a_new_field_needs_no_mapping():
    @dataclass(frozen=True, kw_only=True)
    class LaterGate(Gate):
        later_columns: Sequence[str] = ()

    form = form_of(LaterGate, Path())
    assert form.read({"later_columns": ["city"]}, "gate") == LaterGate(later_columns=["city"])
    assert form.json_schema()["properties"]["later_columns"]["anyOf"][0]["type"] == "array"


def test_every_kind_of_source_has_a_type():
    classes = [getattr(repro_pipelines, name) for name in dir(repro_pipelines) if "Source" in name]
    kinds = {kind for kind in classes if issubclass(kind, Source)} - {Source}
    assert set(KINDS.values()) == kinds
