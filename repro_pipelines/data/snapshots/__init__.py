"""A pipeline's snapshots: taking one, finding an earlier one, and checking that one is usable."""

from repro_pipelines.data.snapshots.checks import require_stored, require_usable
from repro_pipelines.data.snapshots.finding import find, newest
from repro_pipelines.data.snapshots.taking import as_declared_now, pin, take, take_as_of

__all__ = [
    "as_declared_now",
    "find",
    "newest",
    "pin",
    "require_stored",
    "require_usable",
    "take",
    "take_as_of",
]
