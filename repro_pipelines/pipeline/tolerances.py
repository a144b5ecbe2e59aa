"""A pipeline whose training does not repeat exactly declares how far a replay may differ."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from repro_pipelines.pipeline.checks import is_number, is_seed, require

_MIN_SEEDS = 5


@dataclass(frozen=True, kw_only=True)
class Tolerance:
    """A Tolerance lets a replay pass if it differs by no more than these absolute amounts.

    It needs `metrics` or `predictions`, and the verifier's policy must allow as much.

    Args:
        metrics: How far each metric may differ. A name covers its metric in every fold and fit. A
            metric that is not named must be the same.
        predictions: How far each row's prediction may differ. Without it, predictions are not
            compared.
        differing_rows: The share of each fold's rows that may differ further, or get another label.

    Example:
        >>> replay = Tolerance(metrics={"auc": 0.002}, predictions=0.01)
    """

    metrics: Mapping[str, float] = field(default_factory=dict)
    predictions: float | None = None
    differing_rows: float = 0.0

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
    """Stochastic lets a replay pass if its metrics are statistically equivalent to the builder's.

    The builder and the verifier each train once per seed. A result that does not show equivalence
    is a FAIL, so choose ten seeds, and margins of four times the spread between trainings.

    Args:
        seeds: Five or more distinct seeds, each from 0 to 2**32 - 1.
        margins: How far apart each metric's two means may be. A metric that is not named must be
            the same.

    Example:
        >>> replay = Stochastic(seeds=range(10), margins={"auc": 0.01})
    """

    seeds: Sequence[int]
    margins: Mapping[str, float]

    def __post_init__(self) -> None:
        seeds = tuple(self.seeds)
        object.__setattr__(self, "seeds", seeds)
        require(
            all(is_seed(seed) for seed in seeds) and len(set(seeds)) == len(seeds) >= _MIN_SEEDS,
            "Stochastic needs five or more distinct seeds.",
        )
        require(
            self.margins
            and all(is_number(margin) and margin > 0 for margin in self.margins.values()),
            "Margins are above 0.",
        )
