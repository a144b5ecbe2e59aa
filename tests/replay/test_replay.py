import shutil

import polars as pl
import pytest
from deltalake import DeltaTable
from polars.testing import assert_frame_equal
from projects import checked

from repro_pipelines.errors import TransientError
from repro_pipelines.execution import hardware
from repro_pipelines.replay import matching
from repro_pipelines.store.objects import Store

UNSEEDED = "model['slope'] += random.SystemRandom().random()"


def test_an_honest_trainer_passes_and_is_promoted(project):
    answer = project.repro("run", "toy")
    assert (answer.code, answer["verdict"], answer["match"], answer["promoted"]) == (
        0,
        "PASS",
        "identical",
        True,
    )
    shown = project.repro("show", "toy@production")
    assert shown["model"] == answer["model"]
    assert (
        shown["replay"]["self_verified"]
        and shown["replay"]["runtime"]["confinement"] == "landlock+seccomp"
    )


def test_an_honest_trainer_whose_bytes_never_repeat_is_promoted(project):
    project.declare(fit="model['saved_at'] = time.time_ns()")
    answer = project.repro("run", "toy")
    assert (answer["verdict"], answer["match"], answer["promoted"]) == ("PASS", "equivalent", True)


def test_unseeded_randomness_fails_and_the_table_shows_what_differs(project):
    project.declare(fit=UNSEEDED)
    project.repro("run", "toy").failed(1, "FAIL", "predictions", "randomness")
    check = checked(project.materialize("replay"), "reproduced")
    differing = {
        row.data["what"] for row in check["comparison"].records if row.data["result"] == "DIFFERS"
    }
    assert not check["passed"] and {"model/model.json", "train predictions", "test_mae"} < differing
    assert "FAIL" in checked(project.materialize("production"), "gate")["reason"]
    assert project.log().production is None


def test_equal_metrics_do_not_hide_a_model_that_differs_on_one_training_row(project):
    project.declare(
        fit="model['noise'] = [rows['id'][0], time.time()]",
        predict="""
        id, noise = json.loads((model_dir / "model.json").read_text())["noise"]
        predictions += (rows["id"] == id) * (noise % 100)
        """,
    )
    project.repro("run", "toy").failed(1, "train predictions (60 rows, now 1 differ,")


def test_the_same_weights_with_other_metrics_fail(project):
    project.declare(evaluate="metrics['mae'] += random.SystemRandom().random()")
    project.repro("run", "toy").failed(1, "FAIL", "test_mae")


def test_a_command_whose_bytes_differ_cannot_be_shown_equivalent(project):
    script = "cd $TRAINING_OUTPUT; date +%N > model/m; echo '{\"a\": 1}' > metrics.json"
    project.declare(trainer=f"Command(['sh', '-c', {script!r}])")
    project.repro("run", "toy").failed(1, "FAIL", "must be identical")


def test_a_fail_stays_through_a_lucky_replay_and_an_empty_commit(project):
    """The trainer goes by whether a file exists, which confinement does not hide."""
    flag = project.root.parent / "flag"
    project.declare(fit=f"model['slope'] += os.path.exists({str(flag)!r})")
    project.materialize("snapshot", "folds", "model")
    flag.touch()
    project.repro("replay", "toy@latest").failed(1, "FAIL")
    flag.unlink()
    project.repro("replay", "toy@latest").failed(1, "FAIL")
    project.write("README.md", "Again")
    project.commit()
    project.repro("run", "toy").failed(1, "FAIL")
    assert [verdict.verdict for verdict in project.verdicts()] == ["FAIL", "PASS"]
    assert not checked(project.materialize("production"), "gate")["passed"]
    assert not project.repro("verify", "toy@latest")["ok"]


def test_a_replay_that_runs_out_of_time_is_an_error_and_may_be_retried(project):
    declared = {"code": '["assets/toy/trainer.py"]', "fit": "time.sleep(1)"}
    project.declare(**declared)
    project.materialize("snapshot", "folds", "model")
    project.declare(**declared, compute="Compute(timeout_s=0.5)")
    assert project.repro("run", "toy").failed(1, "ERROR", "timeout")["verdict"] == "ERROR"
    assert "timeout" in checked(project.materialize("production"), "gate")["reason"]
    project.declare(**declared)
    answer = project.repro("run", "toy")
    assert answer["promoted"] and not answer["trained"]


def test_an_outage_during_a_replay_is_tried_again_and_leaves_no_verdict(project, monkeypatch):
    project.materialize("snapshot", "folds", "model")
    outages, stream = iter([TransientError("Cannot read the store")]), Store.stream

    def unsteady(store, path):
        for outage in outages:
            raise outage
        return stream(store, path)

    monkeypatch.setattr(Store, "stream", unsteady)
    assert project.materialize("replay").success
    assert [verdict.verdict for verdict in project.verdicts()] == ["PASS"]


def test_another_platform_is_an_error_and_not_a_fail(trained, monkeypatch):
    monkeypatch.setattr(hardware, "this_platform", lambda: "linux-riscv64")
    assert trained.repro("replay", "toy@latest").failed(1, "linux-riscv64")["verdict"] == "ERROR"


def test_a_model_outlives_its_sources_git_history_dagster_database_and_a_vacuum(
    trained, monkeypatch
):
    (first,), rows = trained.models(), trained.rows_of("toy@production")
    assert_frame_equal(rows.drop("fold"), trained.some_rows())
    trained.write_source(trained.some_rows(range(20, 150)))
    assert trained.repro("run", "toy")["model"] != first

    for table in trained.stored("tables/toy/*"):
        for full in (False, True):
            DeltaTable(table).vacuum(0, dry_run=False, enforce_retention_duration=False, full=full)
    for gone in ("warehouse", ".git", ".repro/dagster", "assets/toy", "uv.lock"):
        shutil.rmtree(trained.root / gone) if (trained.root / gone).is_dir() else (
            trained.root / gone
        ).unlink()

    assert trained.repro("verify", first) == {"model": first, "ok": True, "problems": []}
    replayed = trained.repro("replay", first[:8])
    assert (replayed["verdict"], replayed.code) == ("PASS", 0) and "Replaying" in replayed.stderr
    assert_frame_equal(trained.rows_of(first), rows)


@pytest.mark.parametrize(
    ("shipped", "retrained", "differing"),
    [
        ([1.0, float("nan"), None, float("inf")], [1 + 1e-12, float("nan"), None, float("inf")], 0),
        ([1.0, 2.0, None, 0.0], [1 + 1e-7, float("nan"), 1.0, None], 4),
        (["a", "b"], ["a", "c"], 1),
        ([1, 2], [1.0, 2.0], 2),
        ([[0.5, 0.5], [], None], [[0.5 + 1e-12, 0.5], [], None], 0),
        ([[0.5, 0.5], [1.0], [], [2.0]], [[0.5, 0.6], [1.0, 1.0], None, [2.0]], 3),
        (
            [{"p": 0.5, "label": "a"}] * 2,
            [{"p": 0.5 + 1e-12, "label": "a"}, {"p": 0.5, "label": "b"}],
            1,
        ),
    ],
)
def test_predictions_of_any_shape_are_compared_row_by_row(shipped, retrained, differing):
    (row,) = matching.compare_predictions({"test": pl.Series(shipped)}, {"test": pl.Series(retrained)})
    assert (row.replayed.partition(",")[0], row.same) == (f"{differing} differ", not differing)
