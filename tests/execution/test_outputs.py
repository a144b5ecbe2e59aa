"""What is accepted from a trainer's output folder, and what is refused."""

import hashlib
import os

import pytest

from repro_pipelines.errors import TrainerError
from repro_pipelines.execution import outputs


@pytest.fixture
def model(tmp_path):
    """A model folder with one file."""
    folder = tmp_path / "model"
    folder.mkdir()
    (folder / "weights").write_bytes(b"1")
    return folder


def test_a_models_files_are_listed_in_order_with_their_digests(model):
    (model / "parts").mkdir()
    (model / "parts/a %41 é").write_bytes(b"2")
    assert list(outputs.model_files(model).items()) == [
        ("parts/a %41 é", hashlib.sha256(b"2").hexdigest()),
        ("weights", hashlib.sha256(b"1").hexdigest()),
    ]


def test_a_model_needs_a_file(tmp_path):
    (tmp_path / "empty folder").mkdir()
    with pytest.raises(TrainerError, match="saved no model"):
        outputs.model_files(tmp_path)


@pytest.mark.parametrize("target", ["weights", ".", "nowhere"])
def test_a_link_in_a_model_is_refused(model, target):
    (model / "link").symlink_to(target)
    with pytest.raises(TrainerError, match="model/link must be a plain file, not a link"):
        outputs.model_files(model)


def test_a_model_folder_that_is_a_link_is_refused(model, tmp_path):
    (tmp_path / "link").symlink_to(model)
    with pytest.raises(TrainerError, match="not a link"):
        outputs.model_files(tmp_path / "link")


def test_a_pipe_in_a_model_is_refused(model):
    os.mkfifo(model / "pipe")
    with pytest.raises(TrainerError, match="model/pipe must be a plain file"):
        outputs.model_files(model)


@pytest.mark.parametrize("name", ["a#1", "a\nb"])
def test_a_name_that_the_store_cannot_hold_is_refused(model, name):
    (model / name).touch()
    with pytest.raises(TrainerError, match="Rename it"):
        outputs.model_files(model)


def test_a_model_may_be_nested_32_folders_deep_and_no_deeper(model):
    deepest = model.joinpath(*["d"] * 32)
    deepest.mkdir(parents=True)
    assert list(outputs.model_files(model)) == ["weights"]
    (deepest / "d").mkdir()
    with pytest.raises(TrainerError, match="limit of 32 folders"):
        outputs.model_files(model)


def test_a_model_with_more_than_10_000_files_is_refused(model):
    for number in range(10_000):
        (model / str(number)).hardlink_to(model / "weights")
    with pytest.raises(TrainerError, match="limit of 10,000 files"):
        outputs.model_files(model)


def test_files_that_together_pass_50_gb_are_refused_without_being_read(model):
    for name in ("first", "second"):
        with (model / name).open("wb") as sparse:
            sparse.truncate(30 * 10**9)
    with pytest.raises(TrainerError, match="limit of 50 GB"):
        outputs.model_files(model)


def test_metrics_are_floats_sorted_by_name(tmp_path):
    (tmp_path / "metrics.json").write_text('{"rows": 3, "mae": 0.5}')
    metrics = outputs.read_metrics(tmp_path)
    assert list(metrics.items()) == [("mae", 0.5), ("rows", 3.0)]
    assert isinstance(metrics["rows"], float)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{}", "not empty"),
        ("[1]", "names with numbers"),
        ('{"mae": NaN}', "mae must be a finite number; found NaN"),
        ('{"mae": 1e999}', "mae must be a finite number"),
        ('{"mae": null}', "mae must be a finite number"),
        ('{"mae": true}', "mae must be a finite number"),
        ('{"mae": ', "not flat JSON"),
        pytest.param("[" * 100_000, "not flat JSON", id="deeply nested"),
        pytest.param('{"mae": 1}' + " " * 10**6, "limit of 1,000,000 bytes", id="too large"),
    ],
)
def test_metrics_that_are_not_a_few_finite_numbers_are_refused(tmp_path, content, message):
    (tmp_path / "metrics.json").write_text(content)
    with pytest.raises(TrainerError, match=message):
        outputs.read_metrics(tmp_path)


def test_a_metrics_file_that_is_missing_or_a_link_is_refused(tmp_path):
    with pytest.raises(TrainerError, match=r"metrics\.json is missing"):
        outputs.read_metrics(tmp_path)
    (tmp_path / "elsewhere.json").write_text('{"mae": 1}')
    (tmp_path / "metrics.json").symlink_to("elsewhere.json")
    with pytest.raises(TrainerError, match="not a link"):
        outputs.read_metrics(tmp_path)


def test_only_a_resample_may_lack_a_metric(tmp_path):
    (tmp_path / "evaluations.json").write_text(
        '[[{"auc": 0.9, "mae": 1}], [{"auc": NaN, "mae": 2}]]'
    )
    assert outputs.read_evaluations(tmp_path, [None, 7]) == [[{"auc": 0.9, "mae": 1}], [{"mae": 2}]]
    with pytest.raises(TrainerError, match="auc must be a finite number"):
        outputs.read_evaluations(tmp_path, [7, None])
