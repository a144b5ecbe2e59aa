"""A split says how rows are divided into folds."""

import math
from dataclasses import MISSING, Field, dataclass, fields
from datetime import date, timedelta
from typing import Any, ClassVar, Literal

from repro_pipelines.pipeline.checks import is_count, is_number, require
from repro_pipelines.pipeline.source import Source

FOLD_COLUMN = "fold"
GAP = "gap"
"""This is the fold of the rows that a time split neither trains nor scores on."""

_COLUMN_FIELDS_BY_ROLE = {"group": "group", "stratum": "stratify", "time": "time"}

# These are rules for ids that have no fold yet, so they may change within a lineage.
_NEW_ID_FIELDS = ("new_ids", "start_from")


@dataclass(frozen=True, kw_only=True)
class _BaseSplit:
    """This holds what random splits and time splits have in common."""

    _RELEASED_FIELDS: ClassVar[tuple[str, ...]]
    """These are the fields that release 0.1.0 described. A new field never joins them."""

    group: str | None = None
    lineage: int = 1

    def __post_init__(self) -> None:
        require(is_count(self.lineage), f"A split's lineage counts from 1; found {self.lineage!r}.")
        require(
            all(isinstance(name, str) for name in self.columns.values()),
            "A split names each column as text.",
        )

    @property
    def columns(self) -> dict[str, str]:
        """Return the columns that the split reads, by their roles."""
        columns = {}
        for role, field_name in _COLUMN_FIELDS_BY_ROLE.items():
            if column := getattr(self, field_name, None):
                columns[role] = column
        return columns

    @property
    def stored_fields(self) -> dict[str, Any]:
        """Return the fields that cannot change within a lineage, as they are stored.

        The result is compared with what earlier releases stored, so a declaration must give the
        same result in every release.
        """
        description = {}
        for field in fields(self):
            if not self._is_described(field):
                continue
            value = getattr(self, field.name)
            description[field.name] = str(value) if isinstance(value, date | timedelta) else value
        return description

    def _is_described(self, field: Field[Any]) -> bool:
        """Return whether to store a field: a released one if truthy, a later one if not default."""
        if field.name in _NEW_ID_FIELDS:
            return False
        value = getattr(self, field.name)
        if field.name in self._RELEASED_FIELDS:
            return bool(value)
        default = field.default if field.default_factory is MISSING else field.default_factory()
        return bool(value != default)


@dataclass(frozen=True, kw_only=True)
class Split(_BaseSplit):
    """A Split draws folds at random. An id keeps its fold for ever, also if it leaves and returns.

    Give either shares of train, val and test that add up to 1, or `k` and an optional test share.

    Args:
        group: A column whose equal values never land in two folds.
        lineage: Folds are kept for as long as this stays the same. Raising it draws them anew,
            which a change to the split or the key needs.
        train: The share to train on.
        val: The share that `fit` gets as `run.val`, and that gives the `val_` metrics.
        test: The share that `fit` never sees, and that gives the `test_` metrics.
        k: The number of equal folds to cross-validate on, in place of train and val.
        stratify: A column for each of whose values the shares hold, as nearly as whole rows allow.
        seed: The seed of the draw.
        new_ids: What happens to ids that arrive later: "assign" draws their folds, "train" puts
            them in train, and "refuse" stops the run. With `k`, there is no "train".
        start_from: A table of keys with a `fold` column. Its ids keep the folds that it gives them.

    Example:
        >>> held_out = Split(train=0.7, val=0.15, test=0.15, stratify="label")
        >>> cross_validated = Split(k=5, test=0.1, group="customer")
    """

    _RELEASED_FIELDS = ("group", "lineage", "train", "val", "test", "k", "stratify", "seed")

    train: float = 0.0
    val: float = 0.0
    test: float = 0.0
    k: int | None = None
    stratify: str | None = None
    seed: int = 0
    new_ids: Literal["assign", "train", "refuse"] = "assign"
    start_from: Source | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_shares()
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

    def _check_shares(self) -> None:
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
                self.train == 0 and self.val == 0 and self.test < 1,
                "Beside k, Split takes only a test share below 1.",
            )

    @property
    def shares(self) -> dict[str, float]:
        """Return the share of each fold that has one, in the folds' order."""
        if self.k is None:
            shares = {"train": self.train, "val": self.val}
        else:
            equal_share = (1 - self.test) / self.k
            shares = {f"fold{number}": equal_share for number in range(1, self.k + 1)}
        shares["test"] = self.test
        return {fold: share for fold, share in shares.items() if share}

    @property
    def folds(self) -> list[str]:
        """Return the names of the folds, in order."""
        return list(self.shares)


@dataclass(frozen=True, kw_only=True)
class TimeSplit(_BaseSplit):
    """A TimeSplit holds out the newest rows. As time passes, rows move only towards train.

    Give `val`, `test` or both: as dates for fixed windows, or as timedeltas for rolling ones.
    Rolling windows refuse a few rows that are dated long after all others.

    Args:
        group: A column whose equal values never land in two folds. A group belongs to its earliest
            fold, and its later rows are left out.
        lineage: Folds are kept for as long as this stays the same. Raising it draws them anew,
            which a change to the split or the key needs.
        time: The column that orders the rows.
        val: The start of the validation window, or its length. A time without a zone is in the
            column's zone.
        test: The start of the test window, or its length back from the newest row.
        gap: Rows this close before a held-out window are left out.

    Example:
        >>> fixed = TimeSplit(time="day", val=date(2026, 1, 1), test=date(2026, 3, 1))
        >>> rolling = TimeSplit(time="day", test=timedelta(days=30), gap=timedelta(days=7))
    """

    _RELEASED_FIELDS = ("group", "lineage", "time", "val", "test", "gap")

    time: str
    val: date | timedelta | None = None
    test: date | timedelta | None = None
    gap: timedelta = timedelta(0)

    def __post_init__(self) -> None:
        super().__post_init__()
        windows = [window for window in (self.val, self.test) if window is not None]
        fixed = all(isinstance(window, date) for window in windows)
        rolling = all(isinstance(window, timedelta) and window > timedelta(0) for window in windows)
        require(
            windows and (fixed or rolling),
            "TimeSplit needs val or test, as dates or else as positive timedeltas; "
            f"found {windows}.",
        )
        require(
            isinstance(self.gap, timedelta) and self.gap >= timedelta(0),
            "TimeSplit's gap is a timedelta.",
        )

    @property
    def rolling_windows(self) -> dict[str, timedelta]:
        """Return the length of each rolling window, the newest first. Fixed ones have none."""
        windows = {"test": self.test, "val": self.val}
        return {fold: length for fold, length in windows.items() if isinstance(length, timedelta)}

    @property
    def folds(self) -> list[str]:
        """Return the names of the folds, in order of time."""
        folds = ["train"]
        if self.val is not None:
            folds.append("val")
        if self.test is not None:
            folds.append("test")
        return folds
