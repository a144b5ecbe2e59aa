"""The real engine, a real registry on loopback, and the real cosign."""

import json
import os
import signal
import subprocess
from pathlib import Path

import docker
import polars as pl
import pytest
import services
from projects import saved
from servers import eventually

from repro_pipelines import load_model
from repro_pipelines.execution import cpu_levels, hardware
from repro_pipelines.execution.runners import containers

pytestmark = pytest.mark.slow

TRAINER = """
if run.params["sleep"]:
    print("sleeping")
    time.sleep(run.params["sleep"])
kept = b"x" * run.params["bytes"]
if run.params["link"]:
    (run.model_dir / "link").symlink_to("/etc/hostname")

def refused(path):
    try:
        open(path, "a")
    except OSError:
        return True
status = dict(line.split(":\\t") for line in Path("/proc/self/status").read_text().splitlines())
assert os.getuid() and int(status["CapBnd"], 16) == 0 and status["NoNewPrivs"] == "1"
assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en"))] == []
assert all(map(refused, ["/anything", "assets/toy/trainer.py", "../data/train.parquet"]))
assert len(os.sched_getaffinity(0)) == 1 and "COSIGN_PASSWORD" not in os.environ
"""
DECLARED = {
    "fit": TRAINER,
    "code": '["assets/toy/trainer.py"]',
    "params": '{"ridge": 0, "sleep": 0, "bytes": 0, "link": 0}',
}


def containers_left():
    return docker.from_env().containers.list(
        all=True, filters={"label": containers.LABEL}, ignore_removed=True
    )


@pytest.fixture(scope="module")
def _built(base_image, need, _template, tmp_path_factory):
    """A project whose image is in a registry, that image's record, and the registry's folder."""
    folder = tmp_path_factory.mktemp("docker")
    with (
        services.registry(need("docker-registry"), folder) as registry,
        pytest.MonkeyPatch.context() as patch,
    ):
        repository = f"127.0.0.1:{registry.port}/training"
        settings = {
            "PATH": f"{os.environ['PATH']}:{Path(need('cosign')).parent}",
            "COSIGN_PASSWORD": "dummy",
            "REPRO_KEYS": folder / "keys",
            "REPRO_RUNNER": "docker",
            "REPRO_IMAGE_REPOSITORY": repository,
            "REPRO_IMAGE_KEY": folder / "cosign.key",
            "REPRO_BASE_IMAGE": base_image,
        }
        for name, value in settings.items():
            patch.setenv(name, str(value))
        subprocess.run(["cosign", "generate-key-pair"], cwd=folder, check=True, capture_output=True)
        project = _template.copy_to(folder / "project")
        project.declare(**DECLARED)
        project.repro("run", "toy").failed(2, "repro image build toy")
        image = project.repro("image", "build", "toy")
        assert image.code == 0, image
        yield project, image, folder
        for leftover in docker.from_env().images.list(repository):
            leftover.remove(force=True)


@pytest.fixture
def built(_built, tmp_path):
    """A copy of that project, with the record as `image` and the folder as `scratch`."""
    template, image, folder = _built
    project = template.copy_to(tmp_path / "project")
    project.image = image
    project.scratch = folder
    return project


def test_a_signed_image_trains_and_replays_locked_down_and_the_manifest_binds_it(built):
    assert built.repro("image", "build", "toy") == built.image
    assert "@sha256:" in built.image["reference"]
    assert built.image["platform"].startswith("linux/")
    built.repro("policy", "--set", "require_image=true")
    assert built.repro("run", "toy")["promoted"]
    assert containers_left() == []

    shown = built.repro("show", "toy@production")
    assert shown["provenance"]["spec"]["image"] == built.image
    ran = [*shown["provenance"]["runtime"]["containers"], *shown["replay"]["runtime"]["containers"]]
    assert len({container["id"] for container in ran}) == 4
    assert {container["exit_status"] for container in ran} == {0}
    evidence = json.loads(built.store.get(f"blobs/{built.image['evidence']}"))
    assert evidence.keys() == {"build", "signatures", "registry", "image", "contents"}
    assert evidence["registry"]["digest"] in built.image["reference"]
    assert evidence["signatures"]
    audit = built.repro("audit", "--replay")
    assert audit["problems"] == []
    assert audit["replays"]["toy"]["verdict"] == "PASS"
    assert [canary["name"].endswith("in an image") for canary in audit["canaries"]] == [True] * 3


def test_a_container_has_the_cpu_level_the_sorted_listings_and_the_moved_clock(built):
    observing = """
        model["variables"] = dict(os.environ)
        model["order"] = os.listdir(run.inputs["parts"])
        model["slope"] += run.params["by_year"] * time.gmtime().tm_year
        """
    names = [f"{number:02}.txt" for number in range(30)]
    for name in names:
        built.write(f"warehouse/parts/{name}", name)
    declared = {
        "fit": observing,
        "code": DECLARED["code"],
        "params": '{"ridge": 0, "by_year": 0}',
        "inputs": '{"parts": "warehouse/parts"}',
    }
    built.declare(**declared)
    assert built.repro("image", "build", "toy").code == 0
    assert built.repro("run", "toy")["verdict"] == "PASS"
    level = cpu_levels.VARIABLES[cpu_levels.level_on(hardware.this_platform(), "x86-64-v3")]
    assert saved(built)["variables"].items() >= level.items()
    assert saved(built)["order"] == names
    runtime = built.verdicts()[-1].runtime
    assert (runtime.runner, runtime.sorted_listings) == ("docker", True)

    built.declare(**declared, compute="Compute(cpu='native')")
    answer = built.repro("run", "toy", "--set", "by_year=1")
    answer.failed(1, "FAIL", "depends on the clock")
    assert saved(built, answer["model"])["variables"].keys().isdisjoint(level)


def point_at(project, reference):
    """Change the store's record of the pipeline's image."""
    (record,) = project.stored("pipelines/toy/images/*")
    record.write_text(json.dumps({**project.image, "reference": reference}))


def test_a_tag_an_unsigned_digest_or_an_image_of_other_code_blocks_the_run(built):
    other = built.copy_to(built.root.parent / "other")
    other.declare(**DECLARED | {"fit": "pass"})
    of_other_code = other.repro("image", "build", "toy")["reference"]
    repository = of_other_code.partition("@")[0]
    client = docker.from_env()
    client.images.get(os.environ["REPRO_BASE_IMAGE"]).tag(repository, "unsigned")
    client.images.push(repository, "unsigned")
    unsigned = f"{repository}@{client.images.get_registry_data(f'{repository}:unsigned').id}"
    client.images.remove(f"{repository}:unsigned")

    for reference, cause in (
        (f"{repository}:latest", "reference"),
        (unsigned, "signature"),
        (of_other_code, "other code"),
    ):
        point_at(built, reference)
        built.repro("run", "toy").failed(1, cause)
    assert built.models() == []


def test_a_digest_that_has_drifted_or_another_key_blocks_the_replay(built, tmp_path):
    built.materialize("snapshot", "folds", "model")
    digest = built.image["reference"].rpartition(":")[2]
    # An engine that has the image has already checked it against the digest. A verifier elsewhere
    # must pull it.
    docker.from_env().images.get(built.image["reference"]).remove(force=True)
    manifest = (
        built.scratch / f"registry/docker/registry/v2/blobs/sha256/{digest[:2]}/{digest}/data"
    )
    subprocess.run(["cosign", "generate-key-pair"], cwd=tmp_path, check=True, capture_output=True)
    for file, changed, cause in (
        (manifest, manifest.read_bytes().replace(b"  ", b" \t", 1), digest),
        (built.keys.folder / "image.pub", (tmp_path / "cosign.pub").read_bytes(), "signature"),
    ):
        original = file.read_bytes()
        file.write_bytes(changed)
        answer = built.repro("replay", "toy@latest")
        file.write_bytes(original)
        assert answer.failed(1, cause)["verdict"] == "ERROR"


def test_predict_reads_the_models_inputs_in_a_container(built):
    built.write("warehouse/offset.txt", "10")
    built.declare(
        inputs='{"offset": "warehouse/offset.txt"}',
        predict='predictions += float(inputs["offset"].read_text())',
    )
    trainer = built.root / "assets/toy/trainer.py"
    trainer.write_text(trainer.read_text().replace("model_dir):", "model_dir, inputs):"))
    built.commit()
    built.repro("image", "build", "toy")
    assert built.repro("run", "toy")["promoted"]
    with load_model("toy@production", built.root) as model:
        assert model.predict(pl.DataFrame({"x": [0]})).item() == 10


def test_limits_hold_links_are_refused_and_no_container_is_left(built):
    built.declare(**DECLARED, compute="Compute(timeout_s=8, memory_gb=0.4)")
    for change, cause in (
        ("sleep=100", "timeout of 8 s"),
        ("bytes=900000000", "memory limit"),
        ("link=1", "not a link"),
    ):
        built.repro("run", "toy", "--set", change).failed(2, cause)
        assert containers_left() == []


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_a_cancelled_or_killed_run_leaves_no_container(built, signal_number):
    with built.start("run", "toy", "--set", "sleep=200") as process:
        assert "| sleeping\n" in process.stderr
        (container,) = containers_left()
        assert container.attrs["HostConfig"]["PidsLimit"]
        assert container.attrs["HostConfig"]["Memory"]
        process.send_signal(signal_number)
        process.communicate()
    eventually(lambda: containers_left() == [], 20)
