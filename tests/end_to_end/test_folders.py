"""A folder of files through whole runs. The classifier is that of docs/folders.md."""

import random
import shlex
import sys

import polars as pl
import pytest
from projects import examples, made

from repro_pipelines.execution.programs import run_uv

pytestmark = pytest.mark.slow

SIDE = 24


def draw(file, shape):
    """Write a noisy picture of a disc or a bar. Pillow goes by the content, which is a PGM's."""
    noise = random.Random(file.name)
    middle = SIDE / 2 + noise.uniform(-2, 2)

    def shade(x, y):
        distance = abs(complex(x - middle, y - middle)) if shape == "disc" else 3 * abs(y - middle)
        return 150 * (distance < 7) + noise.randrange(100)

    pixels = bytes(shade(x, y) for y in range(SIDE) for x in range(SIDE))
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(f"P5 {SIDE} {SIDE} 255\n".encode() + pixels)


def test_the_manuals_classifier_is_promoted_and_scores_new_pictures(project):
    labels = {f"camera-{n % 3}/{n}.png": ("disc", "bar")[n % 2] for n in range(100)}
    for path, shape in labels.items():
        draw(project.root / "warehouse/photos" / path, shape)
    table = pl.DataFrame({"path": list(labels), "label": list(labels.values())})
    table.write_csv(project.root / "warehouse/labels.csv")

    install, commands = examples("folders", "sh")
    run_uv(project.root, *shlex.split(install)[1:], "--python", sys.executable)
    for code in examples("folders", "python"):
        project.write(code.splitlines()[0].removeprefix("# "), code)
    project.commit()
    draw(project.root / "inbox/new.png", "bar")
    draw(project.root / "inbox/later/other.png", "disc")
    run, *scorings = (project.repro(*shlex.split(line)[1:]) for line in commands.splitlines())

    assert run["promoted"] and [scoring.code for scoring in scorings] == [0, 0], (run, scorings)
    assert pl.read_delta(project.root / "scores/one").rows() == [("new.png", "bar")]
    scores = pl.read_delta(project.root / "scores/all")
    assert scores.rows() == [("later/other.png", "disc"), ("new.png", "bar")]


FIELDS = {
    "sources": '[FolderSource("notes", "warehouse/notes")]',
    "query": '"SELECT path, size AS x, 2 * size AS y FROM notes"',
    "key": '"path"',
}


def write_notes(project):
    for n in range(30):
        project.write(f"warehouse/notes/{n:02}.txt", "x" * (n + 1))


def test_a_folder_is_watched_and_a_wrong_file_is_traced_and_recalled(project):
    write_notes(project)
    project.declare(**FIELDS)
    first = project.repro("run", "toy")["model"]
    (project.root / "warehouse/notes/00.txt").touch()
    project.write("warehouse/notes/.DS_Store", "")
    assert project.triggered(2) == []

    assert project.repro("impact", "notes", "--where", "path = 'none.txt'")["models"] == []
    (affected,) = project.repro("impact", "notes", "--where", "path = '07.txt'")["models"]
    assert (affected["model"], affected["affected"]) == (first, "yes")

    project.write("warehouse/notes/30.txt", "one more")
    assert project.triggered(2) == ["toy"]
    second = project.repro("run", "toy")["model"]

    recall = ("recall", "notes", "--where", "path = '07.txt'", "--yes")
    assert {entry["model"] for entry in project.repro(*recall)["models"]} == {first, second}
    project.write("warehouse/notes/31.txt", "adding a file corrects nothing")
    assert project.repro(*recall)["waiting_for"] == ["notes"]
    (project.root / "warehouse/notes/07.txt").unlink()
    assert project.repro(*recall)["waiting_for"] == []
    assert project.production() not in (None, first, second)


def test_a_component_declares_a_folder(project):
    write_notes(project)
    project.write(
        "assets/defs/sizes/defs.yaml",
        f"""
        type: repro_pipelines.PipelineComponent
        attributes:
          name: sizes
          sources: [{{type: folder, name: notes, path: warehouse/notes}}]
          query: {FIELDS["query"]}
          key: path
          split: {{train: 0.8, test: 0.2}}
          trainer: assets.toy.trainer
        """,
    )
    project.commit()
    result = project.materialize("snapshot", name="sizes")
    assert made(result, "snapshot")["dagster/row_count"] == 30
