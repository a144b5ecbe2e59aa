"""The local runner's guards, tried only on files, sockets and processes that each test makes."""

import json
import logging
import os
import pickle
import socket
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from textwrap import dedent
from uuid import uuid4

import psutil
import pytest

from repro_pipelines import Compute
from repro_pipelines.errors import SetupError, TrainerError
from repro_pipelines.execution import hardware
from repro_pipelines.execution.code import trees
from repro_pipelines.execution.environments import lockfile
from repro_pipelines.execution.runners import local, sandbox
from repro_pipelines.execution.runners.jobs import Job
from repro_pipelines.execution.runners.runner import Runner
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.model import TrainingSpec
from repro_pipelines.trust.keys import Keys

pytestmark = pytest.mark.skipif(not sandbox.landlock_abi(), reason="this kernel has no Landlock")

# Earlier kernels are simulated by using an earlier version of this kernel's Landlock.
UBUNTU_24_ABI = min(4, sandbox.landlock_abi())
ABIS = sorted({min(abi, sandbox.landlock_abi()) for abi in (1, 2, 4, 7, sandbox.landlock_abi())})

PRELUDE = """
import os, socket, subprocess, sys, time

def refused(action, *arguments):
    try:
        action(*arguments)
    except OSError:
        return True
"""

PROCESS_POOLS = """
import joblib
from multiprocessing import get_context

with get_context("forkserver").Pool(2) as pool:
    assert sum(pool.map(abs, range(9))) == 36
with get_context("spawn").Manager() as manager:
    assert len(manager.list(range(9))) == 9
assert os.getpid() not in joblib.Parallel(n_jobs=2)(joblib.delayed(os.getpid)() for _ in range(4))
"""

RUN_PICKLED_JOB = """
import logging, pickle, sys

logging.basicConfig(level=logging.INFO, format="%(message)s")
session, job = pickle.loads(bytes.fromhex(sys.argv[1]))
session.run(job)
"""


def open_session(folder, root, workers=1):
    """Open a session on the lock at `root`, for a spec with only what the local runner reads."""
    store = Store(folder / "store", root)
    spec = TrainingSpec.model_construct(
        code=trees.save(store, {}),
        environment=lockfile.locked_environment(store, root),
        workers=workers,
        gpu=False,
        image=None,
    )
    runner = Runner(Path(os.environ["REPRO_CACHE"]), Keys(folder / "keys"))
    return runner.open_session(store, spec, "builder")


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    """A session whose environment has only the standard library."""
    root = tmp_path_factory.mktemp("project")
    (root / "requirements.txt").touch()
    return open_session(tmp_path_factory.mktemp("session"), root)


@pytest.fixture
def job(tmp_path):
    """Make a job that runs this Python source under these limits."""

    def make_job(source, **limits):
        folder = Path(tempfile.mkdtemp(dir=tmp_path))
        return Job(["python", "-c", PRELUDE + dedent(source)], folder, {}, Compute(**limits))

    return make_job


@pytest.fixture(params=ABIS)
def each_abi(request, monkeypatch):
    monkeypatch.setattr(sandbox, "landlock_abi", lambda: request.param)


@pytest.fixture
def printed(caplog):
    """Return the lines that jobs have printed so far."""
    caplog.set_level(logging.INFO)
    return lambda: "\n".join(caplog.messages).splitlines()


def processes_with(marker):
    processes = psutil.process_iter(["cmdline"])
    return [process for process in processes if marker in (process.info["cmdline"] or ())]


def leave_a_daemon(marker):
    """Return source that starts a detached process with this marker among its arguments."""
    daemon = "import os, time; os.fork() and os._exit(0); time.sleep(100)"
    command = f"[sys.executable, '-c', {daemon!r}, {marker!r}]"
    return f"subprocess.run({command}, start_new_session=True); print('left')"


def test_an_undeclared_file_is_closed_and_the_error_says_how_to_declare_it(
    session, job, tmp_path, each_abi
):
    undeclared = tmp_path / "extra.txt"
    undeclared.write_text("1")
    with pytest.raises(TrainerError, match=r"Permission denied.*extra\.txt.*inputs="):
        session.run(job(f"open({str(undeclared)!r})"))


def test_a_trainer_reaches_no_key_store_project_file_or_shared_memory(session, job, printed):
    store, keys, root = session.private_folders
    Keys(keys).private_key("builder")
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as shared:
        files = [str(keys / "builder.key"), str(root / "requirements.txt"), shared.name]
        session.run(job(f"print([refused(open, file) for file in {files}])"))
    session.run(job(f"print(refused(os.listdir, {str(store)!r}))"))
    assert printed() == ["| [True, True, True]", "| True"]


def test_a_trainer_writes_its_output_but_neither_its_inputs_nor_its_environment(session, job):
    copying = job("""
        assert refused(open, "../rows.txt", "w")
        assert refused(open, sys.prefix + "/added", "w")
        open("../output/copy.txt", "w").write(open("../rows.txt").read())
        """)
    (copying.folder / "rows.txt").write_text("rows")
    session.run(copying)
    assert (copying.folder / "output/copy.txt").read_text() == "rows"


def test_a_trainer_empties_no_file_but_its_own(session, job, tmp_path, each_abi):
    outside = tmp_path / "outside.txt"
    emptying = job(f"""
        os.symlink({str(outside)!r}, "link")
        for path in ({str(outside)!r}, "../rows.txt", "link"):
            assert refused(os.truncate, path, 0)
            for mode in (os.O_RDONLY, os.O_WRONLY, os.O_RDWR, os.O_ACCMODE):
                assert refused(os.open, path, mode | os.O_TRUNC)
        open("../output/own.txt", "w").write("longer")
        open("../output/own.txt", "w").write("rows")
        os.truncate("../output/own.txt", 3)
        """)
    kept = [outside, emptying.folder / "rows.txt"]
    for file in kept:
        file.write_text("rows")
    session.run(emptying)
    assert [file.read_text() for file in kept] == ["rows", "rows"]
    assert (emptying.folder / "output/own.txt").read_text() == "row"


def test_a_trainer_moves_and_links_files_between_its_own_folders(session, job, each_abi):
    moving = job("""
        temporary = os.environ["TMPDIR"]
        os.makedirs(f"{temporary}/best/epoch")
        open(f"{temporary}/best/weights", "w").write("weights")
        os.replace(f"{temporary}/best", "../output/model")
        output = os.open("../output", os.O_RDONLY)
        os.rename("model/weights", "moved", src_dir_fd=output, dst_dir_fd=output)
        os.link("../output/moved", "../output/model/linked")
        os.link("moved", "model/epoch/linked", src_dir_fd=output, dst_dir_fd=output)
        try:
            os.replace("absent", "../output/absent")
        except FileNotFoundError:
            pass
        """)
    session.run(moving)
    for name in ("moved", "model/linked", "model/epoch/linked"):
        assert (moving.folder / "output" / name).read_text() == "weights"
    assert list((moving.folder / "tmp").iterdir()) == []


def test_a_trainer_moves_and_links_nothing_into_or_out_of_its_folders(
    session, job, tmp_path, each_abi
):
    outside = tmp_path / "outside.txt"
    moving = job(f"""
        open("own.txt", "w")
        os.symlink({str(tmp_path)!r}, "folder")
        os.symlink({str(outside)!r}, "file")
        for path in ({str(outside)!r}, "../rows.txt", "folder/outside.txt", "../home"):
            for action in (os.replace, os.link):
                assert refused(action, path, "../output/taken")
                assert refused(action, "own.txt", path)
        assert refused(os.link, "own.txt", "folder/added")
        here = os.open(".", os.O_RDONLY)
        assert refused(lambda: os.link("file", "../output/taken", src_dir_fd=here))
        """)
    kept = [outside, moving.folder / "rows.txt"]
    for file in kept:
        file.write_text("rows")
    session.run(moving)
    assert [file.read_text() for file in kept] == ["rows", "rows"]


@pytest.mark.parametrize("abi", [0, 1, sandbox.landlock_abi()])
def test_every_program_lists_a_folder_by_name(session, job, printed, monkeypatch, abi):
    """The folder takes several reads, and is changed while it is read."""
    monkeypatch.setattr(sandbox, "landlock_abi", lambda: abi)
    listing = job("""
        import glob, pathlib, random
        names = [f"{number:04}" + "x" * 100 for number in range(700)]
        os.mkdir("many")
        for name in random.sample(names, len(names)):
            open(f"many/{name}", "w")
        assert os.listdir("many") == glob.glob("*", root_dir="many") == names
        assert [path.name for path in pathlib.Path("many").glob("*")] == names
        assert subprocess.check_output(["ls", "-U", "many"], text=True).split() == names
        folder = os.open("many", os.O_RDONLY)
        assert os.listdir(folder) == os.listdir(folder) == names

        removed = []
        for entry in os.scandir("many"):
            assert entry.is_file() and entry.inode() == os.stat(entry).st_ino
            os.remove(entry)
            removed.append(entry.name)
            if len(removed) % 300 == 0:
                assert os.listdir("many") == names[len(removed) :]
        print(removed == names, os.listdir("many"))
        """)
    session.run(listing)
    assert printed() == ["| True []"]
    assert session.runtime.sorted_listings


def test_a_signal_loses_no_part_of_a_listing(session, job, printed):
    listing = job("""
        import signal
        names = [f"{number:03}" + "x" * 200 for number in range(400)]
        for name in names:
            open(name, "w")
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.siginterrupt(signal.SIGALRM, False)
        signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
        print(all(os.listdir() == names for _ in range(50)))
        signal.setitimer(signal.ITIMER_REAL, 0)
        """)
    session.run(listing)
    assert printed() == ["| True"]


def test_a_folder_that_a_trainer_can_only_point_at_is_not_listed(session, job, printed, tmp_path):
    session.run(job(f"print(refused(os.listdir, os.open({str(tmp_path)!r}, os.O_PATH)))"))
    pointing = job(f"""
        import ctypes
        folder = os.open({str(tmp_path)!r}, os.O_PATH)
        print(ctypes.CDLL(None).getdents64(folder, ctypes.create_string_buffer(4096), 4096))
        """)
    session.run(pointing)
    assert printed() == ["| True", "| -1"]


def test_a_trainer_inherits_no_variable(session, job, monkeypatch):
    monkeypatch.setenv("DATABASE_PASSWORD", "hunter2")
    dumping = job("import json; json.dump(dict(os.environ), open('../output/variables', 'w'))")
    session.run(dumping)
    variables = json.loads((dumping.folder / "output/variables").read_text())
    assert "hunter2" not in str(variables)
    assert variables == {"PATH": variables["PATH"], **dumping.environment(dumping.folder)}


def test_a_private_folder_that_trainers_could_read_stops_the_job(session, job):
    exposed = replace(session, private_folders=(session.installation.folder / "keys",))
    with pytest.raises(SetupError, match="which trainers must be able to read"):
        exposed.run(job("pass"))


@pytest.mark.parametrize("kind", ["SOCK_STREAM", "SOCK_DGRAM"])
def test_a_trainer_cannot_open_a_network_connection(session, job, kind):
    with socket.socket(type=getattr(socket, kind)) as server:
        server.bind(("127.0.0.1", 0))
        if kind == "SOCK_STREAM":
            server.listen()
        connecting = job(f"socket.socket(type=socket.{kind}).connect({server.getsockname()})")
        with pytest.raises(TrainerError, match="cannot open a network connection"):
            session.run(connecting)


def test_a_unix_socket_outside_is_closed_to_the_trainer(session, job, each_abi):
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as server:
        server.bind(f"{folder}/s")
        server.listen()
        connecting = job(f"socket.socket(socket.AF_UNIX).connect({server.getsockname()!r})")
        with pytest.raises(TrainerError, match="A trainer can"):
            session.run(connecting)


def test_a_trainer_connects_to_a_unix_socket_of_its_own(session, job, printed, each_abi):
    connecting = job("""
        server = socket.socket(socket.AF_UNIX)
        server.bind("../tmp/s")
        server.listen()
        socket.socket(socket.AF_UNIX).connect("../tmp/s")
        print("connected")
        """)
    session.run(connecting)
    assert printed() == ["| connected"]


def test_a_trainer_makes_the_socket_calls_that_cuda_starts_with(session, job, each_abi):
    """Python makes them here. The driver looks for an optional daemon, and listens itself."""
    starting = job(f"""
        import errno
        daemon = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        assert daemon.connect_ex("../absent/control") == errno.ENOENT
        server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        server.bind("\\0{uuid4().hex}")
        server.listen()
        if {sandbox.landlock_abi()} >= 6:
            socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET).connect(server.getsockname())
        open("../output/started", "w")
        """)
    session.run(starting)
    assert (starting.folder / "output/started").exists()


@pytest.mark.parametrize("kind", ["SOCK_STREAM", "SOCK_SEQPACKET"])
def test_an_abstract_socket_outside_is_closed_to_the_trainer(session, job, printed, each_abi, kind):
    with socket.socket(socket.AF_UNIX, getattr(socket, kind)) as server:
        server.bind(f"\0{uuid4().hex}")
        server.listen()
        client = f"socket.socket(socket.AF_UNIX, socket.{kind})"
        session.run(job(f"print(refused({client}.connect, {server.getsockname()!r}))"))
    assert printed() == ["| True"]


@pytest.mark.parametrize("found_by", ["LD_LIBRARY_PATH", "its usual mount"])
def test_only_a_gpu_trainer_loads_the_driver(
    session, job, printed, need, tmp_path, monkeypatch, found_by
):
    """The driver is simulated, by a library with one function."""
    library = tmp_path / "nvidia/lib64/libcuda.so.1"
    library.parent.mkdir(parents=True)
    compiling = [need("cc"), "-shared", "-xc", "-", "-o", library]
    subprocess.run(compiling, input=b"int simulated() { return 7; }", check=True)
    if found_by == "LD_LIBRARY_PATH":
        monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}:{library.parent}", prepend=":")
    else:
        monkeypatch.setattr(hardware, "MOUNTED_DRIVER", tmp_path / "nvidia")
    (tmp_path / "other.txt").touch()

    loading = f"""
        import ctypes
        assert refused(open, {str(tmp_path / "other.txt")!r})
        print(ctypes.CDLL("libcuda.so.1").simulated())
        """
    session.run(job(loading, gpu=True))
    session.run(job(f"print(refused(open, {str(library)!r}))"))
    assert printed() == ["| 7", "| True"]


def test_only_a_gpu_trainer_gets_the_visible_devices(session, job, printed, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    for gpu in (True, False):
        session.run(job("print([os.environ['CUDA_VISIBLE_DEVICES']])", gpu=gpu))
    assert printed() == ["| ['3']", "| ['']"]


def test_a_trainer_compiles_against_the_headers_of_c_and_python(session, job, need):
    """Triton and torch.compile do."""
    compiling = job(f"""
        import sysconfig
        open("module.c", "w").write("#include <Python.h>")
        headers = sysconfig.get_path("include")
        command = [{need("cc")!r}, "-shared", "-I", headers, "module.c", "-o", "../output/module"]
        subprocess.run(command, check=True)
        """)
    session.run(compiling)
    assert (compiling.folder / "output/module").exists()


@pytest.mark.parametrize("old_and_restricted", [False, True])
def test_process_pools_run_confined(project, monkeypatch, old_and_restricted):
    """The second case is Ubuntu 24.04 or a container: an early Landlock, and no user namespaces."""
    if old_and_restricted:
        monkeypatch.setattr(sandbox, "landlock_abi", lambda: UBUNTU_24_ABI)
        monkeypatch.setattr(local, "_can_mount", lambda: False)
    session = open_session(project.root.parent, project.root, workers=2)
    # The pools' sockets go under the job's folder, and a socket's path must be short.
    with tempfile.TemporaryDirectory() as folder:
        command = ["python", "-c", PRELUDE + PROCESS_POOLS]
        session.run(Job(command, Path(folder), {}, Compute(workers=2)))
    shares_memory = "shared /dev/shm" in session.runtime.confinement
    assert shares_memory == (not local._can_mount())


def test_a_trainer_gets_the_cpus_that_it_asks_for_or_does_not_start(session, job, printed):
    session.run(job("print(len(os.sched_getaffinity(0)))"))
    assert printed() == ["| 1"]
    with pytest.raises(SetupError, match="are available here"):
        session.run(job("pass", threads=hardware.usable_cpus() + 1))


def test_a_timeout_ends_the_whole_process_tree(session, job, printed):
    marker = uuid4().hex
    with pytest.raises(TrainerError, match=r"timeout of 1\.5 s"):
        session.run(job(f"{leave_a_daemon(marker)}; time.sleep(100)", timeout_s=1.5))
    assert printed() == ["| left"]
    assert processes_with(marker) == []


def test_no_process_outlives_a_trainer_that_succeeds(session, job, printed):
    marker = uuid4().hex
    session.run(job(leave_a_daemon(marker)))
    assert printed() == ["| left"]
    assert processes_with(marker) == []


def test_no_process_outlives_a_runner_that_is_killed(session, job):
    marker = uuid4().hex
    pickled = pickle.dumps((session, job(f"{leave_a_daemon(marker)}; time.sleep(100)")))
    command = [sys.executable, "-c", RUN_PICKLED_JOB, pickled.hex()]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as runner:
        assert "| left\n" in runner.stderr
        daemons = processes_with(marker)
        runner.kill()
    assert daemons
    _, alive = psutil.wait_procs(daemons, timeout=10)
    assert alive == []


def test_the_memory_limit_counts_the_trainers_children(session, job):
    three_children = job(
        """
        command = [sys.executable, "-c", "import time; kept = b'x' * 50_000_000; time.sleep(60)"]
        for child in [subprocess.Popen(command) for _ in range(3)]:
            child.wait()
        """,
        memory_gb=0.125,
    )
    with pytest.raises(TrainerError, match=r"memory limit of 0\.125 GB"):
        session.run(three_children)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("raise ValueError('no luck')", r"exited with status 1: ValueError: no luck\.$"),
        ("sys.exit(3)", "exited with status 3: it gave no reason"),
        ("os.kill(os.getpid(), 11)", r"ended by a signal \(Segmentation fault"),
        ("import absent", "No module named 'absent'.*`training` group"),
    ],
)
def test_a_failure_says_how_the_trainer_ended_and_why(session, job, source, message):
    with pytest.raises(TrainerError, match=message):
        session.run(job(source))


def test_a_program_that_cannot_start_is_named(session, job):
    with pytest.raises(TrainerError, match="Cannot start no-such-program"):
        session.run(replace(job(""), command=["no-such-program"]))


def test_a_kernel_without_landlock_runs_the_job_and_records_no_confinement(
    session, job, printed, monkeypatch
):
    """A kernel without Landlock is simulated."""
    monkeypatch.setattr(sandbox, "landlock_abi", lambda: 0)
    session.run(job("print('ran')"))
    assert printed() == ["| ran"]
    assert session.runtime.confinement == "none"


@pytest.mark.slow
def test_a_whole_run_promotes_only_a_trainer_that_keeps_to_its_own_files(project):
    project.write("warehouse/extra.txt", "1")
    project.declare(fit=f"open({str(project.root / 'warehouse/extra.txt')!r})")
    project.repro("run", "toy").failed(2, "Permission denied", "extra.txt", "inputs=")
    assert project.models() == []

    checks = f"""
        assert refused(open, {str(project.keys.folder / "builder.key")!r})
        assert refused(os.listdir, {str(project.store.location)!r})
        assert refused(open, "../../data/test.parquet")
        assert refused(open, "../data/train.parquet", "w")
        """
    project.declare(fit=PRELUDE + dedent(checks))
    assert project.repro("run", "toy")["promoted"]


def test_without_confinement_the_gate_refuses_unless_the_verifier_allows_it(project, monkeypatch):
    """A kernel without Landlock is simulated."""
    monkeypatch.setattr(sandbox, "landlock_abi", lambda: 0)
    project.repro("run", "toy").failed(1, "unconfined", "Docker", "allow_unconfined=true")
    project.repro("policy", "--set", "allow_unconfined=true")
    assert project.repro("run", "toy")["promoted"]
    assert project.verdicts()[-1].runtime.confinement == "none"
