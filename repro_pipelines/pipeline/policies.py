"""When a pipeline runs, what its trainer gets, and what its models must show."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from zoneinfo import ZoneInfo

from repro_pipelines.errors import DeclarationError
from repro_pipelines.pipeline.checks import is_count, is_list_of, is_number, require


@dataclass(frozen=True, kw_only=True)
class Gate:
    """What a model must show, beyond replaying, to be promoted."""

    at_least: Mapping[str, float] = field(default_factory=dict)
    at_most: Mapping[str, float] = field(default_factory=dict)
    max_drop: Mapping[str, float] = field(default_factory=dict)
    """How far each of `evaluate`'s metrics may fall below production's, on rows that neither model trained on."""
    max_rise: Mapping[str, float] = field(default_factory=dict)
    """The same, for metrics where lower is better."""
    approval: bool = False
    """Only a person promotes."""

    @property
    def compares(self) -> bool:
        return bool(self.max_drop or self.max_rise)

    def __post_init__(self) -> None:
        for bounds in (self.at_least, self.at_most, self.max_drop, self.max_rise):
            require(
                isinstance(bounds, Mapping) and all(map(is_number, bounds.values())),
                f"Gate's bounds map metric names to finite numbers; found {bounds!r}.",
            )


@dataclass(frozen=True, kw_only=True)
class Compute:
    """What each process of the trainer gets. Without `memory_gb`, that is 80% of the machine's memory."""

    threads: int = 1
    workers: int = 1
    gpu: bool = False
    memory_gb: float | None = None
    timeout_s: float = 24 * 3600

    @property
    def cpus(self) -> int:
        return max(self.threads, self.workers)

    def __post_init__(self) -> None:
        require(
            is_count(self.threads) and is_count(self.workers),
            f"Compute's threads and workers count from 1; found {self.threads!r} and {self.workers!r}.",
        )
        limits = [self.timeout_s] if self.memory_gb is None else [self.timeout_s, self.memory_gb]
        require(
            all(is_number(limit) and limit > 0 for limit in limits),
            f"Compute's timeout_s and memory_gb must be above 0; found {limits}.",
        )


@dataclass(frozen=True, kw_only=True)
class Tolerance:
    """How far a replay may stray, as absolute differences. A metric's name covers it in every fold and fit."""

    metrics: Mapping[str, float] = field(default_factory=dict)
    predictions: float | None = None
    """For each row. Without it, predictions are not compared."""
    differing_rows: float = 0.0
    """The share of rows that may stray further, or get another label."""

    def __post_init__(self) -> None:
        bounds = [*self.metrics.values(), self.predictions or 0, self.differing_rows]
        require(
            all(is_number(bound) and bound >= 0 for bound in bounds),
            f"Tolerances are at least 0; found {bounds}.",
        )
        require(
            self.metrics or self.predictions is not None,
            "A Tolerance needs metrics or predictions.",
        )


@dataclass(frozen=True, kw_only=True)
class Stochastic:
    """Builder and verifier each train once per seed, and each metric's means must be shown to be within its margin."""

    seeds: Sequence[int]
    margins: Mapping[str, float]

    def __post_init__(self) -> None:
        object.__setattr__(self, "seeds", tuple(self.seeds))
        valid = all(type(seed) is int and 0 <= seed < 2**32 for seed in self.seeds)
        require(
            valid and len(set(self.seeds)) == len(self.seeds) >= 5,
            "Stochastic needs five or more distinct seeds.",
        )
        require(
            self.margins and all(is_number(m) and m > 0 for m in self.margins.values()),
            "Margins are above 0.",
        )


@dataclass(frozen=True)
class Command:
    """Any program as a trainer.

    It reads `$TRAINING_DATA` and `$TRAINING_SEED`, and writes `model/` and `metrics.json` under
    `$TRAINING_OUTPUT`.
    """

    argv: Sequence[str]

    def __post_init__(self) -> None:
        require(
            is_list_of(str, self.argv),
            f'Command takes a list of strings, such as ["python", "train.py"]; found {self.argv!r}.',
        )


@dataclass(frozen=True)
class Schedule:
    """When to retrain: a cron line, in an IANA time zone."""

    cron: str
    timezone: str = "UTC"

    def __post_init__(self) -> None:
        try:
            ZoneInfo(self.timezone)
        except (KeyError, OSError, TypeError, ValueError):
            raise DeclarationError(
                f'{self.timezone!r} is not a time zone, such as "Europe/Paris".'
            ) from None
