"""Which match holds between two trainings, and which verdict follows, without training."""

import polars as pl
import pytest

from repro_pipelines import api
from repro_pipelines.execution.workspace import Scores
from repro_pipelines.replay.trainings import Agreement, Training, match_behaviour
from repro_pipelines.replay.verdicts import Retraining, judge, machine_differences, still_stands
from repro_pipelines.store.records.decisions import Compared, Policy
from repro_pipelines.store.records.model import Input, StochasticRecord, ToleranceRecord

TOLERANCE = {"tolerance": ToleranceRecord(metrics={"mae": 0.1}, predictions=0.1, differing_rows=0)}
METRICS_ONLY = {
    "tolerance": ToleranceRecord(metrics={"mae": 0.1}, predictions=None, differing_rows=0)
}
STOCHASTIC = {"stochastic": StochasticRecord(seeds=range(5), margins={"mae": 0.1})}


@pytest.fixture
def bundle(trained):
    return api.Project(trained.root).bundle("toy@production")


def training(mae):
    metrics = {"test_mae": mae}
    return Training({}, metrics, folder=None, samples=lambda: [metrics] * 5)


@pytest.mark.parametrize(
    ("declared", "offsets", "match"),
    [
        ({}, {}, "equivalent"),
        ({}, {"prediction": 1e-6}, None),
        ({}, {"metric": 1e-6}, None),
        ({}, {"shipped_files": 1e-6}, None),
        (TOLERANCE, {}, "equivalent"),
        (
            TOLERANCE,
            {"prediction": 0.05, "metric": 0.05, "shipped_files": 0.05},
            "within tolerance",
        ),
        (TOLERANCE, {"prediction": 0.2}, None),
        (TOLERANCE, {"metric": 0.2}, None),
        (TOLERANCE, {"shipped_files": 0.2}, None),
        (METRICS_ONLY, {"prediction": 9}, "within tolerance"),
        (STOCHASTIC, {}, "equivalent"),
        (STOCHASTIC, {"prediction": 9, "metric": 0.05}, "statistically equivalent"),
        (STOCHASTIC, {"metric": 0.2}, None),
        (STOCHASTIC, {"shipped_files": 1e-6}, None),
    ],
)
def test_the_closest_match_that_was_declared_and_holds_is_given(bundle, declared, offsets, match):
    """The offsets are of the replay's prediction and metric, and of the shipped files' metric."""
    spec = bundle.provenance.spec.model_copy(update=declared)
    replayed = training(1 + offsets.get("metric", 0))
    shipped = Scores({"test_mae": 1 + offsets.get("shipped_files", 0)}, {"test": pl.Series([1.0])})
    retrained = Scores({}, {"test": pl.Series([1.0 + offsets.get("prediction", 0)])})
    closest, rows = match_behaviour(spec, training(1), replayed, shipped, retrained)
    assert closest == match
    assert all(row.same for row in rows) == (match is not None)


def row(what, same=False):
    return Compared(what=what, recorded="1", replayed="2", same=same)


def judged(bundle, agreement, machine=(), repeats_here=False, **policy):
    provenance = bundle.provenance
    retraining = Retraining(agreement, provenance.runtime, machine, repeats_here)
    return judge(retraining, provenance, Policy(**policy), self_verified=True)


def test_a_match_passes_on_any_machine_unless_the_policy_objects(bundle):
    equivalent = Agreement("equivalent", [row("model/weights")], [row("mae", same=True)])
    passed = judged(bundle, equivalent, machine=["CPU"])
    assert (passed.outcome, passed.match) == ("PASS", "equivalent")

    objected = judged(bundle, equivalent, require_identical=True, require_separate=True)
    assert objected.outcome == "ERROR"
    assert "identical files" in objected.reason
    assert "held both keys" in objected.reason


@pytest.mark.parametrize(
    ("machine", "repeats_here", "outcome", "words"),
    [
        ([], False, "FAIL", "Packages and hardware are the same. Look for randomness"),
        (["CPU"], False, "FAIL", "So do two trainings here, apart from CPU."),
        (["CPU"], True, "ERROR", "So does this machine from the builder's, in CPU."),
    ],
)
def test_a_mismatch_fails_unless_the_machine_may_be_the_cause(
    bundle, machine, repeats_here, outcome, words
):
    judgement = judged(bundle, Agreement(None, [], [row("mae")]), machine, repeats_here)
    assert (judgement.outcome, judgement.match) == (outcome, None)
    assert judgement.reason.startswith("The replay differs in mae (1, now 2).")
    assert words in judgement.reason


@pytest.mark.parametrize(
    ("builder_sorts", "verifier_sorts", "has_inputs", "may_differ"),
    [
        (True, True, True, False),
        (True, False, False, True),
        (False, True, False, True),
        (False, False, True, True),
        (False, False, False, False),
    ],
)
def test_unsorted_listings_may_explain_a_mismatch(
    bundle, builder_sorts, verifier_sorts, has_inputs, may_differ
):
    def runtime(sorts):
        return bundle.provenance.runtime.model_copy(update={"sorted_listings": sorts})

    inputs = {"parts": Input(tree="0" * 64, entry="parts")} if has_inputs else {}
    spec = bundle.provenance.spec.model_copy(update={"inputs": inputs})
    built = bundle.provenance.model_copy(update={"spec": spec, "runtime": runtime(builder_sorts)})
    assert bool(machine_differences(built, runtime(verifier_sorts))) == may_differ


def test_a_mismatch_in_files_alone_fails_and_shows_only_the_first_of_them(bundle):
    files = [row(f"model/{number}") for number in range(30)]
    metric = row("mae", same=True)
    judgement = judged(bundle, Agreement(None, files, [metric]))
    assert judgement.outcome == "FAIL"
    assert "its files must be identical" in judgement.reason
    assert judgement.comparison == (*files[:20], metric)


@pytest.mark.parametrize(
    ("fields", "policy", "stands"),
    [
        ({}, Policy(), True),
        ({}, Policy(require_separate=True), False),
        ({"manifest": "0" * 64}, Policy(), False),
        ({"verdict": "ERROR"}, Policy(), False),
        ({"verdict": "FAIL", "manifest": "0" * 64}, Policy(require_separate=True), True),
    ],
)
def test_a_fail_always_stands_and_a_pass_while_it_counts(trained, bundle, fields, policy, stands):
    (passed,) = trained.verdicts()
    assert still_stands(passed.model_copy(update=fields), bundle, policy) == stands
