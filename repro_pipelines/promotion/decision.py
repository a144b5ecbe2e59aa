"""What the gate or a rollback decided about a model."""

from dataclasses import dataclass
from typing import Literal

from repro_pipelines.errors import CheckError
from repro_pipelines.registry.bundles import Bundle


class NotComparableError(CheckError):
    """A candidate and the production model cannot be scored on the same ids."""


@dataclass(frozen=True)
class Decision:
    """What became of a model at the gate or in a rollback, and why."""

    model: str
    outcome: Literal[
        "promoted", "rolled back", "unchanged", "superseded", "awaiting approval", "refused"
    ]
    reason: str
    bundle: Bundle | None = None
    """Set if the model is now in production."""


def unchanged(bundle: Bundle) -> Decision:
    """Return the decision on a model that may be in production, and is."""
    return Decision(bundle.id, "unchanged", "It is in production already.", bundle)
