"""How rows are divided into folds."""

import math
from dataclasses import dataclass, fields
from datetime import date, timedelta
from typing import Any, Literal

from repro_pipelines.pipeline.checks import is_count, is_number, require
from repro_pipelines.pipeline.sources import Source

FOLD_COLUMN = "fold"
GAP = "gap"
"""The fold of the rows that a time split neither trains nor scores on."""


@dataclass(frozen=True, kw_only=True)
class _Splitting:
    group: str | None = None
    """A column whose equal values never land in two folds."""
    lineage: int = 1
    """Folds are kept for as long as this stays the same. Raising it draws them anew."""

    def __post_init__(self) -> None:
        require(is_count(self.lineage), f"A split's lineage counts from 1; found {self.lineage!r}.")
        require(
            all(isinstance(name, str) for name in self.columns.values()),
            "A split names each column as text.",
        )

    @property
    def columns(self) -> dict[str, str]:
        """The columns that the split reads, by their roles."""
        roles = {"group": "group", "stratum": "stratify", "time": "time"}
        return {
            role: column for role, name in roles.items() if (column := getattr(self, name, None))
        }

    @property
    def described(self) -> dict[str, Any]:
        """What cannot change within a lineage. The rules for ids that have no fold yet can."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        kept = {
            name: value
            for name, value in values.items()
            if value and name not in ("new_ids", "start_from")
        }
        return {
            name: str(value) if isinstance(value, date | timedelta) else value
            for name, value in kept.items()
        }


@dataclass(frozen=True, kw_only=True)
class Split(_Splitting):
    """Random folds: shares of train, val and test, or `k` equal folds beside an optional test share."""

    train: float = 0.0
    val: float = 0.0
    test: float = 0.0
    k: int | None = None
    stratify: str | None = None
    seed: int = 0
    new_ids: Literal["assign", "train", "refuse"] = "assign"
    start_from: Source | None = None
    """A table of keys with a `fold` column, whose ids keep the folds that it gives them."""

    def __post_init__(self) -> None:
        super().__post_init__()
        shares = (self.train, self.val, self.test)
        require(
            all(is_number(share) and share >= 0 for share in shares),
            f"Split's shares are numbers from 0 to 1; found {shares}.",
        )
        if self.k is None:
            require(
                math.isclose(sum(shares), 1), f"Split's shares must add up to 1; found {shares}."
            )
            require(
                0 < self.train < 1, "Split needs a train fold, and a val or test fold to score on."
            )
        else:
            require(is_count(self.k) and self.k > 1, f"Split's k counts from 2; found {self.k!r}.")
            require(
                not (self.train or self.val) and self.test < 1,
                "Beside k, Split takes only a test share below 1.",
            )
        rules = ("assign", "refuse") if self.k else ("assign", "train", "refuse")
        require(
            self.new_ids in rules,
            f"This Split's new_ids is one of {rules}; found {self.new_ids!r}.",
        )
        require(type(self.seed) is int, f"Split's seed must be an integer; found {self.seed!r}.")
        require(
            isinstance(self.start_from, Source | None),
            "Split's start_from is a source, such as a FileSource.",
        )

    @property
    def shares(self) -> dict[str, float]:
        equal = {
            f"fold{number + 1}": (1 - self.test) / (self.k or 1) for number in range(self.k or 0)
        }
        shares = {"train": self.train, "val": self.val, **equal, "test": self.test}
        return {fold: share for fold, share in shares.items() if share}

    @property
    def folds(self) -> list[str]:
        return list(self.shares)


@dataclass(frozen=True, kw_only=True)
class TimeSplit(_Splitting):
    """Folds in order of time. A date starts a fixed window; a timedelta is a rolling one, back from the newest row."""

    time: str
    val: date | timedelta | None = None
    test: date | timedelta | None = None
    gap: timedelta = timedelta(0)
    """Rows this close before a held-out window are left out."""

    def __post_init__(self) -> None:
        super().__post_init__()
        windows = [window for window in (self.val, self.test) if window is not None]
        rolling = all(isinstance(window, timedelta) and window > timedelta(0) for window in windows)
        require(
            windows and (rolling or all(isinstance(window, date) for window in windows)),
            f"TimeSplit needs val or test, as dates or else as positive timedeltas; found {windows}.",
        )
        require(
            isinstance(self.gap, timedelta) and self.gap >= timedelta(0),
            "TimeSplit's gap is a timedelta.",
        )

    @property
    def folds(self) -> list[str]:
        return ["train", *(fold for fold in ("val", "test") if getattr(self, fold) is not None)]
