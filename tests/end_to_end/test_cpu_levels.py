"""Real libraries give the same predictions on this CPU, on qemu's Haswell, and as golden values.

Each fit runs inside a confined trainer, so with the variables that a real training gets.
"""

import json
import platform
import sys

import pytest

from repro_pipelines.execution.programs import run_uv

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 has CPU levels"),
]

GOLDEN_GLIBC = ("glibc", "2.36")
PINNED = ["numpy==2.4.6", "scipy==1.17.1", "scikit-learn==1.9.1"]

SCRIPT = """
import hashlib, warnings
import numpy as np
from sklearn.datasets import load_breast_cancer

warnings.simplefilter("ignore")
x, y = load_breast_cancer(return_X_y=True)
{fit}
print(*(hashlib.sha256(np.ascontiguousarray(p)).hexdigest()[:8] for p in predictions))
"""

# qemu 7.2 crashes in NumPy's argsort, which scikit-learn's own boosting needs.
LINEAR_MLP_AND_BOOSTING = """
from lightgbm import LGBMClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.neural_network import MLPClassifier
from xgboost import XGBClassifier

models = [
    LogisticRegression(),
    MLPClassifier(max_iter=10, random_state=0),
    XGBClassifier(n_estimators=10),
    LGBMClassifier(n_estimators=10, verbose=-1),
]
predictions = [model.fit(x, y).predict_proba(x) for model in models]
predictions.append(RidgeClassifier().fit(x, y).decision_function(x))
"""

PYTORCH = """
import torch
from torch import nn

torch.manual_seed(0)
x = torch.tensor((x - x.mean(0)) / x.std(0), dtype=torch.float32)
y = torch.tensor(y, dtype=torch.float32)
dense = [nn.Linear(30, 64), nn.GELU(), nn.Dropout(0.1), nn.LayerNorm(64), nn.Linear(64, 1)]
convolving = [nn.Unflatten(1, (1, 5, 6)), nn.Conv2d(1, 16, 3), nn.Flatten(), nn.Linear(192, 1)]
predictions = []
for model in (nn.Sequential(*dense), nn.Sequential(*convolving)):
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    for _ in range(5):
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(model(x)[:, 0], y).backward()
        optimizer.step()
    predictions.append(model.eval()(x).detach().numpy())
"""

ON_BOTH_CPUS = """
script = [sys.executable, "assets/toy/script.py"]
for cpu, emulator in (("here", []), ("Haswell", ["qemu-x86_64", "-cpu", "Haswell"])):
    model[cpu] = subprocess.run([*emulator, *script], capture_output=True, text=True).stdout.strip()
sys.exit(json.dumps(model))  # This spares the replay.
"""


@pytest.mark.parametrize(
    ("fit", "packages", "golden"),
    [
        (
            LINEAR_MLP_AND_BOOSTING,
            ["xgboost-cpu==3.2.0", "lightgbm==4.7.0"],
            "e7816ce4 e4a61d4c 267c0b6a a1aafd45 cbfc51b8",
        ),
        (PYTORCH, ["torch==2.16.0"], "fdef3f85 8cc80bdd"),
    ],
    ids=["linear models, an MLP and boosted trees", "PyTorch"],
)
def test_another_cpu_gives_the_same_predictions(project, need, request, fit, packages, golden):
    need("qemu-x86_64")
    if fit == PYTORCH:
        request.getfixturevalue("room_for_pytorch")
    add = ("add", "--no-sync", "--python", sys.executable, "--group=training")
    run_uv(project.root, *add, *PINNED, *packages)
    project.write("assets/toy/script.py", SCRIPT.format(fit=fit))
    project.declare(fit=ON_BOTH_CPUS)

    error = project.repro("run", "toy")["error"]
    digests = json.loads(error[error.index("{") : error.index("}") + 1])
    assert digests["here"] == digests["Haswell"] != ""
    if platform.libc_ver() == GOLDEN_GLIBC:
        assert digests["here"] == golden
