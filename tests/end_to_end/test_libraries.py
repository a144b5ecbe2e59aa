"""Real libraries, saved as their docs say, under the default policy.

The examples are those of docs/trainers.md.
"""

import shutil
import sys

import numpy as np
import polars as pl
import pytest
from projects import examples

from repro_pipelines.execution.programs import run_uv

pytestmark = pytest.mark.slow

SHARED, FOREST, XGBOOST, LIGHTGBM, TORCH, FINE_TUNING = examples("trainers", "python")
IMPORTS = """
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
"""


def instead_of_the_forest(model, features="rows[FEATURES]"):
    code = FOREST.replace("RandomForestClassifier(n_jobs=-1, random_state=run.seed)", model)
    return IMPORTS + code.replace("rows[FEATURES]", features)


SKOPS = instead_of_the_forest("LogisticRegression()").replace(
    "import joblib", "import skops.io as joblib"
)
CASES = {
    "forest on every core": (FOREST, [], "identical"),
    "boosting": (instead_of_the_forest("HistGradientBoostingClassifier()"), [], "identical"),
    "pipeline": (
        instead_of_the_forest("make_pipeline(StandardScaler(), LogisticRegression())"),
        [],
        "identical",
    ),
    "columns from a set": (
        instead_of_the_forest("LogisticRegression()", "rows[list({'x', 'z', 'id'})]"),
        [],
        "identical",
    ),
    "tf-idf": (
        instead_of_the_forest(
            "make_pipeline(TfidfVectorizer(), LogisticRegression())", "rows['text']"
        ),
        [],
        None,
    ),
    "grid search": (
        instead_of_the_forest("GridSearchCV(LogisticRegression(), {'C': [1, 2]}, n_jobs=2)"),
        [],
        "equivalent",
    ),
    "skops": (SKOPS, ["skops"], "equivalent"),
    "xgboost": (XGBOOST, ["xgboost-cpu"], "identical"),
    "lightgbm": (LIGHTGBM, ["lightgbm"], "identical"),
    "pytorch": (TORCH, ["torch", "transformers"], "identical"),
}


@pytest.mark.parametrize("case", CASES)
def test_an_honest_trainer_passes(project, request, case):
    code, packages, match = CASES[case]
    if "torch" in packages:
        request.getfixturevalue("room_for_pytorch")
    random = np.random.default_rng(0)
    rows = pl.DataFrame(
        {"id": range(2000), "x": random.integers(0, 9, 2000), "z": random.integers(0, 9, 2000)}
    )
    project.write_source(
        rows.with_columns(
            y=(pl.col("x") + random.normal(0, 3, 2000) > 4).cast(pl.Int64),
            text=pl.format("xs{} zs{}", "x", "z"),
        )
    )
    if packages:
        run_uv(
            project.root,
            "add",
            "--no-sync",
            "--python",
            sys.executable,
            "--group=training",
            *packages,
        )
    project.declare(compute="Compute(threads=2, workers=2)")
    project.write("assets/toy/trainer.py", SHARED + code)
    project.commit()
    answer = project.repro("run", "toy")
    assert answer["promoted"] and match in (None, answer["match"]), answer


def test_a_pretrained_model_from_a_folder_is_fine_tuned_and_replayed_with_no_network(
    project, monkeypatch, room_for_pytorch
):
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    download = (
        "download",
        "sentence-transformers/all-MiniLM-L6-v2",
        "--local-dir",
        "warehouse/minilm",
    )
    files = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json")
    run_uv(project.root, "tool", "run", "--from", "huggingface_hub", "hf", *download, *files)
    shutil.rmtree(project.root / "warehouse/minilm/.cache")
    run_uv(
        project.root,
        "add",
        "--no-sync",
        "--python",
        sys.executable,
        "--group=training",
        "torch",
        "transformers",
    )

    words = [["awful", "dull", "broken", "a waste"], ["lovely", "great", "a joy", "superb"]]
    project.write_source(
        pl.DataFrame(
            [
                {"id": n, "text": f"Item {n} was {words[n % 2][n // 2 % 4]}", "y": n % 2}
                for n in range(160)
            ]
        )
    )
    project.declare(inputs='{"encoder": "warehouse/minilm"}')
    project.write("assets/toy/trainer.py", SHARED + FINE_TUNING)
    project.commit()
    answer = project.repro("run", "toy")
    assert (answer["match"], answer["promoted"]) == ("identical", True) and answer["metrics"][
        "test_auc"
    ] > 0.9, answer
    shutil.rmtree(project.root / "warehouse")
    assert project.repro("verify", "toy@production")["ok"]
