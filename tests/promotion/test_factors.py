"""Naming what differs in how two models were made."""

import pytest

from repro_pipelines import api
from repro_pipelines.promotion.factors import differences
from repro_pipelines.store.records.model import Input, Parent, Tree

OTHER = "0" * 64


@pytest.fixture
def provenance(trained):
    return api.Project(trained.root).bundle("toy@production").provenance


def changed(record, **fields):
    return record.model_copy(update=fields)


def with_changed(provenance, part, **fields):
    return changed(provenance, **{part: changed(getattr(provenance, part), **fields)})


def test_a_model_does_not_differ_from_itself(trained, provenance):
    assert differences(trained.store, provenance, provenance) == {}


@pytest.mark.parametrize(
    ("part", "fields", "expected"),
    [
        ("spec", {"params": {"ridge": 0}}, {"parameters": "ridge 0.0 -> 0"}),
        ("spec", {"params": {"ridge": 0.0, "cap": None}}, {"parameters": "cap absent -> null"}),
        ("spec", {"seed": 8}, {"parameters": "(seed) 7 -> 8"}),
        (
            "spec",
            {"module": None, "command": ("sh", "a b")},
            {"code": 'trainer "assets.toy.trainer" -> "sh \'a b\'"'},
        ),
        (
            "spec",
            {"inputs": {"words": Input(tree=OTHER, entry="words.txt")}},
            {"inputs": "their files differ"},
        ),
        (
            "spec",
            {"parent": Parent(model=None, weights=OTHER, files={})},
            {"parent": "they start from other weights"},
        ),
        ("spec", {"gpu": True}, {"environment": "gpu false -> true"}),
        ("runtime", {"runner": "docker"}, {"environment": 'runner "local" -> "docker"'}),
        ("snapshot", {"fingerprint": OTHER}, {"data": "other rows from the same sources"}),
        ("folds", {"fingerprint": OTHER}, {"split": "the same rows are in other folds"}),
    ],
)
def test_one_change_is_named_under_its_factor_alone(trained, provenance, part, fields, expected):
    other = with_changed(provenance, part, **fields)
    assert differences(trained.store, provenance, other) == expected


def test_the_worker_of_the_first_release_is_named_and_counts_as_a_factor(trained, provenance):
    old = with_changed(provenance, "spec", format=1, worker=None)
    change = f'worker "that of release 0.1.0" -> "{provenance.spec.worker[:12]}"'
    assert differences(trained.store, old, provenance) == {"environment": change}


def test_another_split_is_named_by_its_setting(trained, provenance):
    other = with_changed(provenance, "folds", split=provenance.folds.split | {"train": 0.5})
    assert differences(trained.store, provenance, other) == {"split": "train 0.6 -> 0.5"}


def test_other_rows_are_the_querys_doing_unless_a_source_changed(trained, provenance):
    query = changed(provenance.snapshot.query, text="SELECT id FROM points")
    other = with_changed(provenance, "snapshot", query=query, fingerprint=OTHER)
    assert differences(trained.store, provenance, other) == {"query": "its text differs"}

    (source,) = provenance.snapshot.sources
    other = with_changed(other, "snapshot", sources=(changed(source, version="3", changed_in="3"),))
    assert differences(trained.store, provenance, other)["data"] == "points 0 -> 3"


def test_an_edited_trainer_is_named_and_an_edited_declaration_is_not(trained, provenance):
    tree = Tree.load(trained.store, provenance.spec.code)
    edited = {"assets/toy/trainer.py", provenance.declaration}
    files = [changed(file, sha256=OTHER) if file.path in edited else file for file in tree.files]
    other = with_changed(provenance, "spec", code=Tree(files=files).save(trained.store))
    assert differences(trained.store, provenance, other) == {"code": "assets/toy/trainer.py"}
