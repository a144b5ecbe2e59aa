"""Guards are tried only on files, sockets and processes that each test makes."""

import signal
import socket
import tempfile
from uuid import uuid4

import psutil
import pytest

from repro_pipelines.execution.runners import local, sandbox

pytestmark = pytest.mark.skipif(not sandbox.landlock_abi(), reason="this kernel has no Landlock")


def running(marker):
    return [p for p in psutil.process_iter(["cmdline"]) if marker in (p.info["cmdline"] or ())]


def leave_a_daemon(marker):
    sleeper = f"[sys.executable, '-c', 'import os, time; os.fork() and os._exit(0); time.sleep(100)', {marker!r}]"
    return f"subprocess.run({sleeper}, start_new_session=True)"


def test_a_trainer_that_reads_an_undeclared_file_is_not_promoted(project):
    project.write("warehouse/extra.txt", "1")
    project.declare(fit=f"open({str(project.root / 'warehouse/extra.txt')!r})")
    project.repro("run", "toy").failed(2, "Permission denied", "extra.txt", "inputs=")
    assert project.models() == []


def test_a_trainer_reaches_no_key_store_or_secret_and_cannot_change_its_inputs(
    project, monkeypatch
):
    monkeypatch.setenv("DATABASE_PASSWORD", "hunter2")
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as shared:
        closed = [project.keys.folder / "builder.key", project.root / "uv.lock", shared.name]
        project.declare(
            fit=f"""
            def refused(action, *arguments):
                try:
                    action(*arguments)
                except OSError:
                    return True
            assert all(refused(open, path) for path in {list(map(str, closed))})
            assert refused(os.listdir, {str(project.store.location)!r})
            assert refused(open, "../../data/test.parquet")
            assert refused(open, "../data/train.parquet", "w")
            assert refused(open, sys.prefix + "/added", "w")
            assert "hunter2" not in str(os.environ)
            """
        )
        assert project.repro("run", "toy")["promoted"]


@pytest.mark.parametrize("kind", ["SOCK_STREAM", "SOCK_DGRAM"])
def test_a_trainer_that_opens_a_connection_is_not_promoted(project, kind):
    with socket.socket(type=getattr(socket, kind)) as server:
        server.bind(("127.0.0.1", 0))
        if kind == "SOCK_STREAM":
            server.listen()
        project.declare(fit=f"socket.socket(type=socket.{kind}).connect({server.getsockname()})")
        project.repro("run", "toy").failed(2, "cannot open a network connection")


@pytest.mark.parametrize("abi", sorted({1, min(4, sandbox.landlock_abi()), sandbox.landlock_abi()}))
def test_a_unix_socket_outside_is_closed_to_the_trainer_on_old_and_new_kernels(
    project, monkeypatch, abi
):
    monkeypatch.setattr(sandbox, "landlock_abi", lambda: abi)
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as server:
        server.bind(f"{folder}/s")
        server.listen()
        project.declare(fit=f"socket.socket(socket.AF_UNIX).connect({server.getsockname()!r})")
        project.repro("run", "toy").failed(2, "A trainer can")


POOLS = """
import joblib
from multiprocessing import get_context
with get_context("forkserver").Pool(2) as pool, get_context("spawn").Manager() as manager:
    model["sums"] = [sum(pool.map(abs, range(9))), len(manager.list(range(9)))]
assert os.getpid() not in joblib.Parallel(n_jobs=run.workers)(joblib.delayed(os.getpid)() for _ in range(4))
"""


@pytest.mark.parametrize("old_and_restricted", [False, True])
def test_process_pools_run_confined(project, monkeypatch, old_and_restricted):
    """The second case is Ubuntu 24.04 or a container: an early Landlock, and no user namespaces."""
    if old_and_restricted:
        abi = min(sandbox.landlock_abi(), 4)
        monkeypatch.setattr(sandbox, "landlock_abi", lambda: abi)
        monkeypatch.setattr(local, "_can_mount", lambda: False)
    project.declare(compute="Compute(workers=2)", fit=POOLS)
    assert project.repro("run", "toy")["promoted"]
    assert ("shared /dev/shm" in project.verdicts()[0].runtime.confinement) == (
        not local._can_mount()
    )


def test_a_timeout_ends_the_whole_process_tree(project):
    marker = uuid4().hex
    project.declare(
        compute="Compute(timeout_s=3)",
        fit=f"{leave_a_daemon(marker)}; print('left'); time.sleep(100)",
    )
    answer = project.repro("run", "toy").failed(2, "timeout of 3 s")
    assert "| left" in answer.stderr and running(marker) == []


def test_no_process_outlives_a_trainer_that_succeeds(project):
    marker = uuid4().hex
    project.declare(fit=leave_a_daemon(marker))
    assert project.repro("run", "toy")["promoted"] and running(marker) == []


def test_no_process_outlives_a_run_that_is_killed(project):
    marker = uuid4().hex
    project.declare(fit=f"{leave_a_daemon(marker)}; print('left'); time.sleep(100)")
    with project.start("run", "toy") as process:
        assert "| left\n" in process.stderr and running(marker)
        daemons = running(marker)
        process.send_signal(signal.SIGKILL)
    assert psutil.wait_procs(daemons, timeout=10)[1] == []


def test_the_memory_limit_counts_the_trainers_children(project):
    hog = "[sys.executable, '-c', 'import time; kept = b\"x\" * 200_000_000; time.sleep(60)']"
    project.declare(
        compute="Compute(memory_gb=0.5)",
        fit=f"[p.wait() for p in [subprocess.Popen({hog}) for _ in range(3)]]",
    )
    project.repro("run", "toy").failed(2, "memory limit of 0.5 GB")


def test_without_confinement_the_gate_refuses_unless_the_verifier_allows_it(project, monkeypatch):
    """A kernel without Landlock is simulated."""
    monkeypatch.setattr(sandbox, "landlock_abi", lambda: 0)
    project.repro("run", "toy").failed(1, "unconfined", "Docker", "allow_unconfined=true")
    project.repro("policy", "--set", "allow_unconfined=true")
    assert project.repro("run", "toy")["promoted"]
    assert project.verdicts()[-1].runtime.confinement == "none"
