"""The audit replays production and tries the verifier on canaries, and signs and stores nothing."""

import os
import subprocess
import sys
from pathlib import Path

import dagster as dg
import pytest
from projects import failure

from repro_pipelines import Project, build_definitions, load_pipelines
from repro_pipelines.errors import DeclarationError, TransientError
from repro_pipelines.registry import verify
from repro_pipelines.replay import matching, verifier

REPRODUCED = dg.AssetCheckKey(dg.AssetKey(["toy", "replay"]), "reproduced")
AS_EXPECTED = [("PASS", "PASS"), ("FAIL", "FAIL"), ("ERROR", "ERROR")]


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def outcomes(audit):
    return [(canary.expected, canary.verdict) for canary in audit.canaries]


def run_job(project, **config):
    """Run the weekly job, and return its result with the state of the check afterwards."""
    with project.dagster() as (definitions, instance):
        result = definitions.resolve_job_def("repro_audit").execute_in_process(
            {"ops": {"audit": {"config": config}}} if config else None,
            instance=instance,
            raise_on_error=False,
        )
        return result, instance.get_latest_asset_check_evaluation_record(REPRODUCED).evaluation


@pytest.fixture
def flag(project):
    """A file whose presence, which confinement does not hide, changes production's weights."""
    flag = project.root.parent / "flag"
    project.declare(fit=f"model['slope'] += os.path.exists({str(flag)!r})")
    assert project.repro("run", "toy")["promoted"]
    return flag


def test_a_plain_audit_runs_no_trainer_and_imports_no_dagster(trained):
    script = """
import sys
from repro_pipelines import Project
audit = Project().audit()
assert (audit.ok, audit.replays, audit.canaries) == (True, {}, [])
assert not {"dagster", "repro_pipelines.execution.workspace"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=trained.root, check=True)


@pytest.mark.slow
def test_an_auditor_with_public_keys_replays_production_and_leaves_nothing(trained, own_keys):
    keys = Path(os.environ["REPRO_KEYS"])
    for file in keys.glob("*.key"):
        file.unlink()
    trained.write("assets/toy/pipeline.py", "raise RuntimeError")
    before = contents(trained.store.location), contents(keys)

    answer = trained.repro("audit", "--replay")
    assert (answer.code, answer["ok"]) == (0, True)
    replay = answer["replays"]["toy"]
    assert (replay["model"], replay["verdict"]) == (trained.production(), "PASS")
    assert [(each["expected"], each["verdict"]) for each in answer["canaries"]] == AS_EXPECTED
    assert (contents(trained.store.location), contents(keys)) == before


@pytest.mark.slow
def test_a_model_that_stops_replaying_fails_its_check_and_gets_no_verdict(project, flag):
    model = project.production()
    before = contents(project.store.location)
    flag.touch()
    result, check = run_job(project)
    assert "in production for toy, no longer replays" in failure(result)
    assert (check.passed, check.metadata["model"].value) == (False, model)
    project.repro("audit", "--replay").failed(1, "no longer replays", "differs")
    assert contents(project.store.location) == before

    flag.unlink()
    result, check = run_job(project)
    assert result.success
    assert check.passed


@pytest.mark.slow
def test_a_pass_of_production_does_not_hide_a_candidates_fail(trained):
    trained.declare(fit="model['slope'] += random.SystemRandom().random()")
    trained.repro("run", "toy").failed(1, "FAIL")
    result, check = run_job(trained)
    assert result.success
    assert not check.passed


@pytest.mark.slow
def test_replays_can_be_turned_off_and_the_canaries_still_run(project, flag, monkeypatch):
    flag.touch()
    result, _ = run_job(project, replay=False)
    assert outcomes(result.output_for_node("audit")) == AS_EXPECTED
    monkeypatch.setenv("REPRO_AUDIT_REPLAYS", "false")
    result, check = run_job(project)
    assert result.success
    assert check.passed
    assert "3 canaries" in project.printed("audit", "--canaries")


def test_the_argument_overrules_the_setting_which_must_be_true_or_false(project, monkeypatch):
    monkeypatch.setenv("REPRO_AUDIT_REPLAYS", "false")
    with project.dagster():
        pipelines = load_pipelines("assets")
        os.environ["REPRO_AUDIT_REPLAYS"] = "maybe"
        with pytest.raises(DeclarationError, match="REPRO_AUDIT_REPLAYS is true or false"):
            build_definitions(pipelines)
        job = build_definitions(pipelines, audit_replays=False).resolve_job_def("repro_audit")
    assert "replays" not in job.description


@pytest.mark.slow
def test_a_verifier_that_overlooks_differences_and_damage_is_caught(trained, monkeypatch):
    """The faults are put into the verifier's own functions."""
    monkeypatch.setattr(matching, "distances", lambda old, new: old * 0)
    monkeypatch.setattr(verify, "damage", lambda store, bundle: [])
    audit = Project(trained.root).audit(canaries=True)
    assert outcomes(audit) == [("PASS", "PASS"), ("FAIL", "PASS"), ("ERROR", "PASS")]
    assert len(audit.problems) == 2
    assert audit.replays == {}


@pytest.mark.slow
def test_canaries_run_before_anything_is_in_production(project):
    project.repro("snapshot", "toy")
    audit = Project(project.root).audit(replay=True)
    assert (audit.ok, audit.replays, outcomes(audit)) == (True, {}, AS_EXPECTED)


def test_what_stops_the_replays_is_listed_with_the_stores_other_problems(trained, monkeypatch):
    """The outage is simulated."""

    def outage(*_arguments, **_options):
        raise TransientError("The store is down.")

    monkeypatch.setattr(verifier, "unsigned_verdict", outage)
    (trained.store.location / "stray").touch()
    problems = Project(trained.root).audit(replay=True).problems
    assert len(problems) == 3
    assert sum("The store is down." in problem for problem in problems) == 2
