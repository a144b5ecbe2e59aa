"""When a warm start's ancestor has seen rows that are now held out."""

from dataclasses import replace
from datetime import datetime

import pytest

from repro_pipelines.errors import CheckError
from repro_pipelines.registry import bundles
from repro_pipelines.store.records.model import Fit
from repro_pipelines.training import leakage, warm_start
from repro_pipelines.training.leakage import FoldSelection

HELD_OUT = FoldSelection(
    pipeline="toy",
    sources=frozenset({"points", "id of points"}),
    split={"lineage": 1},
    folds=frozenset({"val", "test"}),
    cutoffs={"test": datetime(2026, 1, 1)},
)


@pytest.mark.parametrize(
    ("ancestor", "may_overlap"),
    [
        pytest.param({}, False, id="the same lineage"),
        pytest.param({"folds": {"train", "val"}}, True, id="a refit"),
        pytest.param({"cutoffs": {"test": datetime(2025, 1, 1)}}, False, id="earlier windows"),
        pytest.param({"cutoffs": {"test": datetime(2062, 1, 1)}}, True, id="later windows"),
        pytest.param({"as_of": datetime(2025, 1, 1)}, True, id="an earlier time"),
        pytest.param({"split": {"lineage": 2}}, True, id="another lineage"),
        pytest.param({"split": {"lineage": 2}, "sources": {"old"}}, True, id="a moved source"),
        pytest.param({"pipeline": "other"}, True, id="another pipeline"),
        pytest.param(
            {"pipeline": "other", "sources": {"alias", "id of points"}}, True, id="an alias"
        ),
        pytest.param({"pipeline": "other", "sources": {"images"}}, False, id="other tables"),
    ],
)
def test_ids_are_compared_unless_the_records_rule_out_an_overlap(ancestor, may_overlap):
    trained_on = replace(HELD_OUT, **{"folds": {"train"}, **ancestor})
    assert leakage.may_overlap(trained_on, HELD_OUT) == may_overlap


@pytest.fixture
def check_child(trained):
    """Check a child of the production model, in another pipeline that has the same folds."""
    parent = bundles.open_bundle(trained.ledger, trained.production())
    provenance = parent.provenance

    def check(scored_on, key=("id",)):
        fit = Fit(name="fit", train=("val",), val=None, scored={"test": scored_on})
        cold = provenance.spec.model_copy(update={"pipeline": "other", "fits": (fit,)})
        spec = warm_start.from_production(cold, [parent], is_recalled=lambda _: False)
        snapshot = provenance.snapshot.model_copy(update={"key": key})
        leakage.require_unseen(trained.ledger, spec, snapshot, provenance.folds)

    return check


def test_only_rows_that_an_ancestor_trained_on_refuse_a_warm_start(check_child):
    check_child("test")
    with pytest.raises(CheckError, match="trained on 60 rows that are now held out"):
        check_child("train")


def test_an_ancestor_whose_ids_cannot_be_compared_is_refused(check_child):
    with pytest.raises(CheckError, match="has another key"):
        check_child("test", key=("x",))
