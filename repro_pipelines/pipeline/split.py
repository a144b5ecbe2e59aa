"""How rows are divided into folds."""

import math
from dataclasses import dataclass

from repro_pipelines.pipeline.checks import is_count, is_number, require

FOLD_COLUMN = "fold"


@dataclass(frozen=True, kw_only=True)
class Split:
    """The share of ids in each fold. An id keeps its fold for as long as `lineage` stays the same."""

    train: float
    val: float = 0.0
    test: float = 0.0
    seed: int = 0
    lineage: int = 1

    def __post_init__(self) -> None:
        shares = (self.train, self.val, self.test)
        require(
            all(is_number(share) and share >= 0 for share in shares) and math.isclose(sum(shares), 1),
            f"Split's shares must be at least 0 and add up to 1; found {shares}.",
        )
        require(0 < self.train < 1, "Split needs a train fold, and a val or test fold to score on.")
        require(type(self.seed) is int, f"Split's seed must be an integer; found {self.seed!r}.")
        require(is_count(self.lineage), f"Split's lineage counts from 1; found {self.lineage!r}.")

    @property
    def shares(self) -> dict[str, float]:
        """The folds that this split has."""
        shares = {"train": self.train, "val": self.val, "test": self.test}
        return {fold: share for fold, share in shares.items() if share}
