"""The verifier's policy: what it objects to, and how it is changed."""

import pytest

from repro_pipelines import api
from repro_pipelines.errors import SetupError
from repro_pipelines.store.records.decisions import Policy, PolicyChange
from repro_pipelines.store.records.entries import Actor
from repro_pipelines.store.records.model import Image, StochasticRecord, ToleranceRecord
from repro_pipelines.trust.keys import Keys
from repro_pipelines.trust.ledger import Ledger
from repro_pipelines.trust.policy import change_policy, objections

ACTOR = Actor("tester", "run")


@pytest.fixture
def provenance(trained):
    return api.Project(trained.root).bundle("toy@production").provenance


@pytest.fixture
def ledger(store, tmp_path):
    return Ledger(store, Keys(tmp_path / "keys"))


def changed(record, **fields):
    return record.model_copy(update=fields)


def declaring(provenance, **fields):
    return changed(provenance, spec=changed(provenance.spec, **fields))


def objected(provenance, match="identical", *, runtime=None, self_verified=False, **settings):
    """Return all that a policy with these settings has against a replay."""
    runtime = runtime or provenance.runtime
    policy = Policy(**settings)
    return " ".join(objections(policy, provenance, match, runtime, self_verified=self_verified))


def test_the_default_policy_accepts_an_identical_or_equivalent_replay(provenance):
    assert not objected(provenance, "identical", self_verified=True)
    assert not objected(provenance, "equivalent", self_verified=True)


def test_an_unconfined_replay_counts_only_if_the_policy_allows_it(provenance):
    unconfined = changed(provenance.runtime, confinement="none")
    assert "ran unconfined" in objected(provenance, runtime=unconfined)
    assert not objected(provenance, runtime=unconfined, allow_unconfined=True)


def test_a_replay_with_no_runtime_is_taken_as_unconfined(provenance):
    (objection,) = objections(Policy(), provenance, "identical", None, self_verified=False)
    assert "ran unconfined" in objection


def test_the_policy_can_demand_identical_files(provenance):
    assert "only equivalent" in objected(provenance, "equivalent", require_identical=True)
    assert not objected(provenance, "identical", require_identical=True)


def test_the_policy_can_demand_an_image(provenance):
    digest = "0" * 64
    image = Image(reference=f"toy@sha256:{digest}", platform="", builder="", evidence=digest)
    assert "signed image" in objected(provenance, require_image=True)
    assert not objected(declaring(provenance, image=image), require_image=True)


def test_the_policy_can_demand_a_separate_verifier(provenance):
    assert "held both keys" in objected(provenance, self_verified=True, require_separate=True)
    assert not objected(provenance, self_verified=False, require_separate=True)


def test_the_policy_can_demand_the_builders_hardware(provenance):
    hardware = changed(provenance.runtime.hardware, cpu="Another CPU")
    elsewhere = changed(provenance.runtime, hardware=hardware)
    assert "Another CPU" in objected(provenance, runtime=elsewhere, require_same_hardware=True)
    assert not objected(provenance, runtime=elsewhere)
    assert not objected(provenance, require_same_hardware=True)


CAPS = {"max_metric_tolerance": 0.2, "max_prediction_tolerance": 0.3, "max_differing_rows": 0.4}


@pytest.mark.parametrize("cap", CAPS)
def test_a_tolerance_counts_up_to_each_cap_and_no_further(provenance, cap):
    tolerance = ToleranceRecord(metrics={"a": 0.1, "b": 0.2}, predictions=0.3, differing_rows=0.4)
    tolerant = declaring(provenance, tolerance=tolerance)
    assert not objected(tolerant, "within tolerance", **CAPS)

    stricter = CAPS | {cap: CAPS[cap] - 0.01}
    advice = f"`repro policy --set {cap}={CAPS[cap]}`"
    assert advice in objected(tolerant, "within tolerance", **stricter)
    assert not objected(tolerant, "equivalent", **stricter)


def test_a_tolerance_that_ignores_predictions_lets_every_row_differ(provenance):
    tolerance = ToleranceRecord(metrics={"a": 0.1}, predictions=None, differing_rows=0)
    tolerant = declaring(provenance, tolerance=tolerance)
    assert "max_differing_rows=1`" in objected(tolerant, "within tolerance", **CAPS)


def test_a_stochastic_match_counts_only_if_its_widest_margin_is_allowed(provenance):
    declared = StochasticRecord(seeds=range(5), margins={"a": 0.1, "b": 0.2})
    stochastic = declaring(provenance, stochastic=declared)
    match = "statistically equivalent"
    assert "max_stochastic_margin=0.2" in objected(stochastic, match, max_stochastic_margin=0.1)
    assert not objected(stochastic, match, max_stochastic_margin=0.2)


def test_a_change_is_signed_and_keeps_the_other_settings(ledger):
    change_policy(ledger, {"require_image": True}, ACTOR, "First")
    policy = change_policy(ledger, {"max_metric_tolerance": "0.5"}, ACTOR, "Second")
    assert policy == Policy(require_image=True, max_metric_tolerance=0.5)
    assert ledger.shared_log.policy == policy
    assert [entry.reason for entry in ledger.shared_log.of(PolicyChange)] == ["First", "Second"]


def test_a_change_does_not_undo_one_that_was_made_after_the_policy_was_read(ledger):
    assert ledger.shared_log.policy == Policy()
    change_policy(Ledger(ledger.store, ledger.keys), {"require_image": True}, ACTOR, "Other")
    policy = change_policy(ledger, {"require_identical": True}, ACTOR, "Own")
    assert policy == Policy(require_image=True, require_identical=True)


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("max_tolerance", 1),
        ("max_metric_tolerance", -1),
        ("max_metric_tolerance", float("nan")),
        ("require_image", "perhaps"),
    ],
)
def test_a_setting_that_makes_no_sense_is_refused_and_not_signed(ledger, setting, value):
    with pytest.raises(SetupError, match=setting):
        change_policy(ledger, {setting: value}, ACTOR, "Typo")
    ledger.refresh()
    assert ledger.shared_log.of(PolicyChange) == []
