"""The gate and rollbacks, called directly on a real store."""

import shutil
from types import SimpleNamespace

import pytest
from projects import checked, flip_a_byte, made

from repro_pipelines import Gate
from repro_pipelines.errors import NotFoundError
from repro_pipelines.promotion.gate import decide
from repro_pipelines.promotion.rollback import roll_back
from repro_pipelines.registry import bundles, candidates, run_order
from repro_pipelines.registry.status import status_of
from repro_pipelines.store import layout
from repro_pipelines.store.records.base import now
from repro_pipelines.store.records.decisions import Comparison, Promotion, Recall
from repro_pipelines.store.records.entries import Actor
from repro_pipelines.store.records.incidents import AffectedSource, Identity, Incident, Scope
from repro_pipelines.store.records.model import Run
from repro_pipelines.training.warm_start import with_parent
from repro_pipelines.trust.keys import Keys
from repro_pipelines.trust.ledger import Ledger
from repro_pipelines.trust.policy import change_policy

ACTOR = Actor("tester", "run")
OTHER = "0" * 64
TWIN = "1" * 64
NO_BOUNDS = Gate()
LOG = "pipelines/toy/log"


@pytest.fixture
def replayed(trained):
    """A project whose model has a PASS, and has not been through the gate."""
    (verdict,) = trained.verdicts()
    shutil.rmtree(trained.store.location / LOG)
    trained.ledger.append("toy", verdict)
    return trained


class RacedLedger(Ledger):
    """A ledger that lets another writer in, once, between a decision and its append."""

    def __init__(self, project, other_writer):
        super().__init__(project.store, project.keys)
        self.other_writers = [lambda: other_writer(project)]

    def append_if_unchanged(self, name, entry):
        if self.other_writers:
            self.other_writers.pop()()
        return super().append_if_unchanged(name, entry)


def newest_candidate(project):
    return candidates.newest(project.ledger, "toy")


def later_candidate(project):
    """Return the candidate of a run that begins now, and arrives at the same model."""
    run = Run(id="later", began=now())
    number = run_order.take_number(project.store, "toy")
    return newest_candidate(project).model_copy(update={"run": run, "number": number})


def never_compare(production):
    pytest.fail("The gate asked for a comparison.")


def decision(project, gate=NO_BOUNDS, candidate=None, ledger=None, **options):
    """Put the newest candidate, or the given one, through the gate."""
    options.setdefault("compare_with", never_compare)
    candidate = candidate or newest_candidate(project)
    return decide(ledger or project.ledger, candidate, gate, ACTOR, **options)


def refusal(project, *arguments, **options):
    refused = decision(project, *arguments, **options)
    assert (refused.outcome, refused.bundle) == ("refused", None)
    return refused.reason


def put_another_model_in_production(project):
    """Log a person's promotion of a model of which the store has nothing else."""
    promotion = Promotion(
        kind="promotion",
        model=OTHER,
        manifest=OTHER,
        replaces=project.production(),
        candidate=None,
        gate=None,
        last_run=run_order.last_number(project.store, "toy"),
        **ACTOR.says("A hotfix"),
    )
    project.ledger.append("toy", promotion)


def recall(project, model=None):
    models = (model or newest_candidate(project).model,)
    project.ledger.append("toy", Recall(incident=OTHER, models=models, **ACTOR.says("Bad labels")))


def report_an_incident(project):
    affected = AffectedSource(source="points", direct=True, identity=Identity(), last_seen=None)
    incident = Incident(
        id=OTHER,
        source="points",
        scope=Scope(),
        affected_sources=(affected,),
        **ACTOR.says("Bad labels"),
    )
    project.ledger.append(layout.SHARED_LOG, incident)


def tighten_the_policy(project):
    change_policy(project.ledger, {"require_image": True}, ACTOR, "Stricter")


def test_a_model_that_passed_is_promoted_once(replayed):
    candidate = newest_candidate(replayed)
    assert [decision(replayed).outcome for _ in range(2)] == ["promoted", "unchanged"]
    (promotion,) = replayed.log().of(Promotion)
    assert (promotion.model, promotion.candidate) == (candidate.model, candidate.name)


@pytest.mark.parametrize(
    ("other_writer", "cause"),
    [
        (report_an_incident, "Bad labels"),
        (tighten_the_policy, "demands a signed image"),
        (recall, "It is recalled"),
    ],
)
def test_what_is_logged_just_before_the_gate_appends_stops_the_promotion(
    replayed, other_writer, cause
):
    assert cause in refusal(replayed, ledger=RacedLedger(replayed, other_writer))
    assert replayed.production() is None


def test_a_gate_that_loses_the_race_to_another_does_not_promote_again(replayed):
    assert decision(replayed, ledger=RacedLedger(replayed, decision)).outcome == "unchanged"
    assert len(replayed.log().of(Promotion)) == 1


@pytest.mark.parametrize("approved_for", [None, "It looks good"])
@pytest.mark.parametrize(
    ("gate", "cause"),
    [
        (Gate(at_most={"test_mae": 0.01}), "must be at most 0.01"),
        (Gate(at_least={"val_mae": 100}), "must be at least 100"),
        (Gate(at_least={"test_auc": 0.5}), "metric test_auc is missing"),
    ],
)
def test_bounds_bind_the_gate_and_a_person_alike(replayed, gate, cause, approved_for):
    assert cause in refusal(replayed, gate, approved_for=approved_for)
    assert replayed.production() is None


def test_only_a_person_promotes_an_experiment(replayed):
    experiment = newest_candidate(replayed).model_copy(update={"experiment": True})
    assert "only a person promotes it" in refusal(replayed, candidate=experiment)
    promoted = decision(replayed, candidate=experiment, approved_for="It looks good")
    assert (promoted.outcome, promoted.reason) == ("promoted", "It looks good")


def test_a_gate_with_approval_promotes_only_for_a_person(replayed):
    gate = Gate(approval=True)
    assert decision(replayed, gate).outcome == "awaiting approval"
    assert replayed.production() is None
    assert decision(replayed, gate, approved_for="It looks good").outcome == "promoted"


def test_a_run_from_before_a_persons_decision_is_superseded(replayed):
    put_another_model_in_production(replayed)
    assert decision(replayed).outcome == "superseded"
    assert decision(replayed, candidate=later_candidate(replayed)).outcome == "promoted"


def test_only_a_person_puts_back_a_model_that_a_person_took_out(trained):
    put_another_model_in_production(trained)
    superseded = decision(trained, candidate=later_candidate(trained))
    assert superseded.outcome == "superseded"
    assert "tester took it out of production (A hotfix)" in superseded.reason
    assert decision(trained, approved_for="False alarm").outcome == "promoted"


def test_a_model_stays_out_if_a_person_took_out_another_of_its_declared_key(replayed):
    twin = "1" * 64
    (verdict,) = replayed.verdicts()
    replayed.ledger.append("toy", verdict.model_copy(update={"model": twin}))
    put_another_model_in_production(replayed)
    replayed.ledger.append("toy", replayed.log().production.model_copy(update={"replaces": twin}))
    superseded = decision(replayed, candidate=later_candidate(replayed))
    assert "took it out of production" in superseded.reason


def revoke_the_verifiers_key(project):
    """Revoke the current key, and sign the model's PASS again, as the next run's replay does."""
    verdict = project.verdicts()[0]
    keys = project.keys
    (key,) = (key for key in keys.public_keys if (key.role, key.state) == ("verifier", "current"))
    keys.revoke(key.id)
    project.ledger.append("toy", verdict)


def log_promotion(project, model, **fields):
    """Log a promotion like the first, which was automatic, of any model."""
    first = project.log().of(Promotion)[0]
    fields = {"model": model, "replaces": project.production(), **fields}
    project.ledger.append("toy", first.model_copy(update=fields))


@pytest.mark.parametrize("kind", ["rollback", "promotion"])
@pytest.mark.parametrize("promoted_by_an_older_key", [False, True])
@pytest.mark.usefixtures("own_keys")
def test_a_model_that_a_person_took_out_stays_out_once_their_key_is_revoked(
    trained, kind, promoted_by_an_older_key
):
    if promoted_by_an_older_key:
        trained.keys.rotate("verifier")
    log_promotion(trained, OTHER, kind=kind, candidate=None)
    revoke_the_verifiers_key(trained)

    superseded = decision(trained, candidate=later_candidate(trained))
    assert "took it out of production" in superseded.reason
    assert (superseded.outcome, trained.production()) == ("superseded", None)
    with pytest.raises(NotFoundError, match="no earlier production model"):
        roll_back(trained.ledger, "toy", None, ACTOR, "Alerts")
    assert decision(trained, approved_for="False alarm").outcome == "promoted"


@pytest.mark.usefixtures("own_keys")
def test_history_shows_a_rollback_of_a_revoked_key_as_void(trained):
    trained.keys.rotate("verifier")
    log_promotion(trained, OTHER, kind="rollback", candidate=None)
    revoke_the_verifiers_key(trained)
    entries = trained.repro("history", "toy")["entries"]
    assert [(entry["kind"], entry["void"]) for entry in entries] == [
        ("verdict", False),
        ("promotion", False),
        ("rollback", True),
        ("verdict", False),
    ]
    assert "rollback (void)" in trained.printed("history", "toy")


@pytest.mark.usefixtures("own_keys")
def test_no_warm_start_begins_at_a_model_that_a_revoked_rollback_took_out(trained):
    trained.keys.rotate("verifier")
    spec = bundles.open_bundle(trained.ledger, trained.production()).provenance.spec
    spec = spec.model_copy(update={"seed": 1})
    pipeline = SimpleNamespace(name="toy", warm_start="production")
    assert with_parent(trained.ledger, pipeline, spec).parent
    log_promotion(trained, OTHER, kind="rollback", candidate=None)
    revoke_the_verifiers_key(trained)
    assert with_parent(trained.ledger, pipeline, spec).parent is None


@pytest.mark.usefixtures("own_keys")
def test_gc_keeps_the_models_that_a_revoked_key_promoted(trained):
    trained.write_source(trained.some_rows(range(90)))
    assert trained.repro("run", "toy")["promoted"]
    revoke_the_verifiers_key(trained)
    assert trained.repro("gc", "--older-than", 0)["models"] == []


@pytest.mark.usefixtures("own_keys")
def test_a_twin_stays_out_once_the_key_is_revoked(trained):
    (verdict,) = trained.verdicts()
    trained.ledger.append("toy", verdict.model_copy(update={"model": TWIN}))
    log_promotion(trained, TWIN)
    put_another_model_in_production(trained)
    revoke_the_verifiers_key(trained)
    assert "took it out" in decision(trained, candidate=later_candidate(trained)).reason


@pytest.mark.usefixtures("own_keys")
def test_an_earlier_run_stays_superseded_once_the_key_is_revoked(replayed):
    put_another_model_in_production(replayed)
    revoke_the_verifiers_key(replayed)
    assert decision(replayed).outcome == "superseded"
    assert decision(replayed, candidate=later_candidate(replayed)).outcome == "promoted"


@pytest.mark.usefixtures("own_keys")
def test_a_missed_comparison_still_refuses_once_its_key_is_revoked(replayed):
    put_another_model_in_production(replayed)
    comparison = Comparison(
        model=newest_candidate(replayed).model,
        production=OTHER,
        rows=20,
        fingerprint=OTHER,
        metrics={"mae": 2},
        production_metrics={"mae": 1},
        **ACTOR.says("Scored"),
    )
    replayed.ledger.append("toy", comparison)
    revoke_the_verifiers_key(replayed)
    gate = Gate(max_rise={"mae": 0.5})
    candidate = later_candidate(replayed)
    assert "mae is 2, and must be at most 1.5" in refusal(replayed, gate, candidate)
    recall(replayed, OTHER)
    assert decision(replayed, gate, candidate).outcome == "promoted"


def test_margins_need_no_comparison_without_another_model_in_production(replayed):
    gate = Gate(max_rise={"mae": 0})
    assert [decision(replayed, gate).outcome for _ in range(2)] == ["promoted", "unchanged"]


def test_the_first_comparison_with_production_counts_unless_production_is_recalled(replayed):
    put_another_model_in_production(replayed)
    gate = Gate(max_rise={"mae": 0.5})
    candidate = later_candidate(replayed)
    ledger = replayed.ledger

    def sign_comparison(production, mae=2):
        comparison = Comparison(
            model=candidate.model,
            production=production,
            rows=20,
            fingerprint=OTHER,
            metrics={"mae": mae},
            production_metrics={"mae": 1},
            **ACTOR.says("Scored"),
        )
        ledger.append("toy", comparison)

    sign_comparison("1" * 64, mae=1)
    missed = "mae is 2, and must be at most 1.5"
    assert missed in refusal(replayed, gate, candidate, ledger, compare_with=sign_comparison)
    sign_comparison(OTHER, mae=1)
    assert missed in refusal(replayed, gate, candidate)
    recall(replayed, OTHER)
    assert decision(replayed, gate, candidate).outcome == "promoted"


def test_a_rollback_returns_only_to_a_model_that_has_been_in_production(trained):
    first = trained.production()
    never_promoted = roll_back(trained.ledger, "toy", OTHER, ACTOR, "Alerts")
    assert "never been in production" in never_promoted.reason

    put_another_model_in_production(trained)
    assert roll_back(trained.ledger, "toy", None, ACTOR, "Alerts").outcome == "rolled back"
    assert (trained.production(), trained.log().production.replaces) == (first, OTHER)
    assert roll_back(trained.ledger, "toy", first, ACTOR, "Alerts").outcome == "unchanged"
    with pytest.raises(NotFoundError, match="no earlier production model"):
        roll_back(trained.ledger, "toy", None, ACTOR, "Alerts")


@pytest.mark.parametrize(
    ("other_writer", "cause"),
    [(tighten_the_policy, "demands a signed image"), (recall, "It is recalled")],
)
def test_what_is_logged_just_before_a_rollback_appends_stops_it(trained, other_writer, cause):
    put_another_model_in_production(trained)
    refused = roll_back(RacedLedger(trained, other_writer), "toy", None, ACTOR, "Alerts")
    assert cause in refused.reason
    assert (refused.outcome, trained.production()) == ("refused", OTHER)


def promote_with_key(project, model, declared_key):
    verdict = project.verdicts()[0]
    fields = {"model": model, "declared_key": declared_key}
    project.ledger.append("toy", verdict.model_copy(update=fields))
    log_promotion(project, model)


def test_a_rollback_passes_over_the_twins_of_the_model_that_it_takes_out(trained):
    first = trained.production()
    promote_with_key(trained, OTHER, declared_key=OTHER)
    promote_with_key(trained, TWIN, declared_key=OTHER)
    rolled_back = roll_back(trained.ledger, "toy", None, ACTOR, "Alerts")
    assert (rolled_back.outcome, trained.production()) == ("rolled back", first)


def test_a_rollback_goes_to_a_twin_only_if_that_is_named(trained):
    first = trained.production()
    promote_with_key(trained, TWIN, declared_key=trained.verdicts()[0].declared_key)
    with pytest.raises(NotFoundError, match=f"{first[:12]} has the same rows.*--to"):
        roll_back(trained.ledger, "toy", None, ACTOR, "Alerts")
    assert roll_back(trained.ledger, "toy", first, ACTOR, "Alerts").outcome == "rolled back"


def test_a_rollback_to_a_damaged_model_is_refused(trained):
    put_another_model_in_production(trained)
    flip_a_byte(*trained.stored("models/*/model/model.json"))
    assert "was altered" in roll_back(trained.ledger, "toy", None, ACTOR, "Alerts").reason
    assert trained.production() == OTHER


@pytest.mark.parametrize(
    "pattern",
    [
        "tables/toy/snapshots/_data/*",
        "tables/toy/folds-1/_data/*",
        "models/*/model/model.json",
        "models/*/metrics.json",
        "models/*/_provenance.json",
        "models/*.sigstore.json",
    ],
)
def test_a_changed_byte_is_named_by_the_gate_the_replay_and_verify(replayed, pattern):
    (file,) = replayed.stored(pattern)
    flip_a_byte(file)
    cause = f"{file.name} was altered"
    assert cause in refusal(replayed)
    assert cause in replayed.repro("verify", "toy@latest").failed(1)["problems"][0]
    assert replayed.repro("replay", "toy@latest").failed(1, cause)["verdict"] == "ERROR"
    assert replayed.log().production is None


@pytest.mark.parametrize("name", ["model/extra.py", ".hidden", "model/extra#1"])
def test_an_extra_file_in_the_bundle_is_refused(replayed, name):
    (weights_folder,) = replayed.stored("models/*/model")
    (weights_folder.parent / name).write_text("print()")
    assert f"{name} is an extra file" in refusal(replayed)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"verdict": "FAIL"}, "Its verdict is FAIL"),
        ({"manifest": OTHER}, "another manifest"),
    ],
)
def test_only_a_pass_of_this_manifest_counts_even_for_a_person(replayed, fields, cause):
    (verdict,) = replayed.verdicts()
    replayed.ledger.append("toy", verdict.model_copy(update=fields))
    assert cause in refusal(replayed, approved_for="It looks good")


def log_an_error(project, verdict):
    project.ledger.append("toy", verdict.model_copy(update={"verdict": "ERROR", "match": None}))


def test_a_later_error_does_not_hide_a_pass(replayed):
    (verdict,) = replayed.verdicts()
    log_an_error(replayed, verdict)
    promoted = decision(replayed, approved_for="It looks good")
    assert promoted.outcome == "promoted"
    assert status_of(replayed.ledger, promoted.bundle).verdict == verdict

    put_another_model_in_production(replayed)
    assert roll_back(replayed.ledger, "toy", None, ACTOR, "Alerts").outcome == "rolled back"


def test_a_pass_behind_an_error_must_meet_todays_policy(replayed):
    tighten_the_policy(replayed)
    log_an_error(replayed, replayed.verdicts()[0])
    assert "demands a signed image" in refusal(replayed, approved_for="It looks good")


def test_an_error_refuses_a_model_that_has_no_pass_of_its_manifest(replayed):
    (verdict,) = replayed.verdicts()
    shutil.rmtree(replayed.store.location / LOG)
    replayed.ledger.append("toy", verdict.model_copy(update={"manifest": OTHER}))
    log_an_error(replayed, verdict)
    assert "Its verdict is ERROR" in refusal(replayed, approved_for="It looks good")


def test_another_models_verdict_does_not_count(trained):
    first = trained.production()
    trained.write_source(trained.some_rows(range(120)))
    trained.materialize("snapshot", "folds", "model")
    assert f"about another model, {first[:12]}" in refusal(trained)

    log = trained.store.location / LOG
    shutil.copy(log / "00000001.json", log / "00000003.json")
    result = trained.materialize("production")
    check = checked(result, "gate")
    assert "does not belong in its place" in check["reason"]
    assert not check["passed"]
    assert not made(result, "production")


@pytest.mark.slow
def test_the_verdict_on_a_model_does_not_count_once_it_is_published_again(replayed):
    for path in ("models", "pipelines/toy/trained"):
        shutil.rmtree(replayed.store.location / path)
    assert made(replayed.materialize("model"), "model")["model"] == replayed.verdicts()[0].model
    assert "another manifest" in refusal(replayed)


def test_a_verdict_signed_with_the_builders_key_does_not_count(replayed, tmp_path, monkeypatch):
    (verdict,) = replayed.verdicts()
    shared_keys = shutil.copytree(replayed.keys.folder, tmp_path / "shared keys")
    for suffix in ("key", "pub"):
        shutil.copy(shared_keys / f"builder.{suffix}", shared_keys / f"verifier.{suffix}")
    shutil.rmtree(replayed.store.location / LOG)
    assert Ledger(replayed.store, Keys(shared_keys)).append_if_unchanged("toy", verdict)

    reason = refusal(replayed)
    assert "must be signed with the verifier's key, but names the builder's key" in reason
    monkeypatch.setenv("REPRO_KEYS", str(shared_keys))
    assert "signed with the builder's key" in refusal(replayed)
