"""A trainer that is not a Python module is declared as a command."""

from collections.abc import Sequence
from dataclasses import dataclass

from repro_pipelines.pipeline.checks import is_list_of, require


@dataclass(frozen=True)
class Command:
    """A Command runs any program as the trainer, in a copy of the committed code.

    The program reads `$TRAINING_DATA` and `$TRAINING_SEED`, and writes `model/` and `metrics.json`
    under `$TRAINING_OUTPUT`. It has no `predict`, so a replay must give identical files, and
    tolerances, refits, k folds, comparisons and predictions are refused.

    Args:
        argv: The program and its arguments.

    Example:
        >>> trainer = Command(["python", "assets/churn/train.py"])
    """

    argv: Sequence[str]

    def __post_init__(self) -> None:
        require(
            is_list_of(str, self.argv),
            'Command takes a list of strings, such as ["python", "train.py"]; '
            f"found {self.argv!r}.",
        )
