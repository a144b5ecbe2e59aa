"""The three things that a deployment binds: the store, the keys and the runner."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self, TypeVar, cast

import dagster as dg
from pydantic import Field

from repro_pipelines.execution.runners.runner import Runner
from repro_pipelines.project import Settings
from repro_pipelines.store.objects import Store
from repro_pipelines.trust.keys import Keys
from repro_pipelines.trust.ledger import Ledger

STORE = "repro_store"
KEYS = "repro_keys"
RUNNER = "repro_runner"

Context = dg.OpExecutionContext | dg.SensorEvaluationContext
Resources = Mapping[str, object]

_Resource = TypeVar("_Resource")
_interned_resources: dict[str, Any] = {}


def _interned(resource: _Resource) -> _Resource:
    """Return one object for all equal resources.

    Dagster merges two sets of definitions only if they bind a key to the very same object.
    """
    return cast(_Resource, _interned_resources.setdefault(repr(resource), resource))


class StoreResource(dg.ConfigurableResource[None]):
    """Where snapshots, folds, bundles and logs are kept."""

    location: str = Field(description="The store's folder, or its s3:// URL.")
    project: str | None = Field(
        default=None, description="Where sources' relative paths start; by default the project."
    )

    @classmethod
    def from_environment(cls, root: Path) -> Self:
        """Return the store that REPRO_STORE names for the project at `root`."""
        return _interned(cls(location=str(Settings.in_run(root).store), project=str(root)))


class KeysResource(dg.ConfigurableResource[None]):
    """The builder's and the verifier's keys."""

    folder: str = Field(
        description="Holds ROLE.pub for both roles, and ROLE.key for those played here."
    )

    @classmethod
    def from_environment(cls, root: Path) -> Self:
        """Return the keys that REPRO_KEYS names for the project at `root`."""
        return _interned(cls(folder=str(Settings.in_run(root).keys)))


class RunnerResource(dg.ConfigurableResource[None]):
    """How trainers are run."""

    cache: str = Field(description="Where training environments are kept.")
    docker: bool = Field(
        default=False, description="Train in the signed image that `repro image build` made."
    )

    @classmethod
    def from_environment(cls, root: Path) -> Self:
        """Return the runner that REPRO_RUNNER and REPRO_CACHE set for the project at `root`."""
        settings = Settings.in_run(root)
        return _interned(cls(cache=str(settings.cache), docker=settings.docker))


def resources_of(
    root: Path,
    store: StoreResource | None = None,
    keys: KeysResource | None = None,
    runner: RunnerResource | None = None,
) -> Resources:
    """Return all three resources by their keys. One that is not given is set by the environment."""
    if store and not store.project:
        store = _interned(StoreResource(location=store.location, project=str(root)))
    return {
        STORE: store or StoreResource.from_environment(root),
        KEYS: keys or KeysResource.from_environment(root),
        RUNNER: runner or RunnerResource.from_environment(root),
    }


def open_ledger(context: Context) -> Ledger:
    """Open the store and the keys that a step or a sensor is bound to."""
    store_resource: StoreResource = getattr(context.resources, STORE)
    keys_resource: KeysResource = getattr(context.resources, KEYS)
    project = Path(store_resource.project) if store_resource.project else None
    store = Store(store_resource.location, project)
    return Ledger(store, Keys.outside_store(store, Path(keys_resource.folder)))


def open_runner(context: Context, keys: Keys) -> Runner:
    """Return the runner that a step is bound to."""
    resource: RunnerResource = getattr(context.resources, RUNNER)
    return Runner(Path(resource.cache), keys, resource.docker)
