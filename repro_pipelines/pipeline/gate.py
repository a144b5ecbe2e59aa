"""A gate says what a model must show to be promoted."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from repro_pipelines.pipeline.checks import is_number, require


@dataclass(frozen=True, kw_only=True)
class Gate:
    """A Gate says what a model must show, beyond a replay that passes, to be promoted.

    Args:
        at_least: The lowest allowed value of each of the model's own metrics, such as `test_auc`.
        at_most: The highest allowed value of each of the model's own metrics.
        max_drop: How far each metric may fall below production's, on rows that neither model
            trained on. Metrics are named as `evaluate` names them, such as `auc`.
        max_rise: How far each metric may rise above production's, where lower is better.
        approval: Whether only a person promotes, with `repro promote`.

    Example:
        >>> gate = Gate(at_least={"test_auc": 0.7}, max_rise={"log_loss": 0.01})
    """

    at_least: Mapping[str, float] = field(default_factory=dict)
    at_most: Mapping[str, float] = field(default_factory=dict)
    max_drop: Mapping[str, float] = field(default_factory=dict)
    max_rise: Mapping[str, float] = field(default_factory=dict)
    approval: bool = False

    def __post_init__(self) -> None:
        for bounds in (self.at_least, self.at_most, self.max_drop, self.max_rise):
            require(
                isinstance(bounds, Mapping) and all(is_number(bound) for bound in bounds.values()),
                f"Gate's bounds map metric names to finite numbers; found {bounds!r}.",
            )

    @property
    def compares_with_production(self) -> bool:
        """Return whether a candidate is compared with the production model."""
        return bool(self.max_drop or self.max_rise)
