"""The three things that a deployment binds: the store, the keys and the runner."""

from pathlib import Path
from typing import Any, Self, TypeVar, cast

import dagster as dg
from pydantic import Field

from repro_pipelines.execution.runners.runner import Runner
from repro_pipelines.project import Settings
from repro_pipelines.store.objects import Store
from repro_pipelines.trust.keys import Keys
from repro_pipelines.trust.ledger import Ledger

Context = dg.OpExecutionContext | dg.SensorEvaluationContext

_Resource = TypeVar("_Resource")
_made: dict[str, Any] = {}


def _shared(resource: _Resource) -> _Resource:
    """Dagster merges two sets of definitions only if they bind a key to the very same object."""
    return cast(_Resource, _made.setdefault(repr(resource), resource))


class StoreResource(dg.ConfigurableResource[None]):
    """Where snapshots, folds, bundles and logs are kept."""

    location: str = Field(description="The store's folder, or its s3:// URL.")
    project: str | None = Field(
        None, description="Where sources' relative paths start; by default the project."
    )

    @classmethod
    def from_environment(cls, root: Path) -> Self:
        return _shared(cls(location=str(Settings.of(root).store), project=str(root)))


class KeysResource(dg.ConfigurableResource[None]):
    """The builder's and the verifier's keys."""

    folder: str = Field(
        description="Holds ROLE.pub for both roles, and ROLE.key for those played here."
    )

    @classmethod
    def from_environment(cls, root: Path) -> Self:
        return _shared(cls(folder=str(Settings.of(root).keys)))


class RunnerResource(dg.ConfigurableResource[None]):
    """How trainers are run."""

    cache: str = Field(description="Where training environments are kept.")
    docker: bool = Field(
        False, description="Train in the signed image that `repro image build` made."
    )

    @classmethod
    def from_environment(cls, root: Path) -> Self:
        settings = Settings.of(root)
        return _shared(cls(cache=str(settings.cache), docker=settings.docker))


STORE, KEYS, RUNNER = "repro_store", "repro_keys", "repro_runner"


def resources_of(
    root: Path,
    store: StoreResource | None = None,
    keys: KeysResource | None = None,
    runner: RunnerResource | None = None,
) -> dict[str, object]:
    """What is not given is set by the environment."""
    if store and not store.project:
        store = _shared(StoreResource(location=store.location, project=str(root)))
    return {
        STORE: store or StoreResource.from_environment(root),
        KEYS: keys or KeysResource.from_environment(root),
        RUNNER: runner or RunnerResource.from_environment(root),
    }


def open_store(context: Context) -> Store:
    resource: StoreResource = getattr(context.resources, STORE)
    return Store(resource.location, Path(resource.project) if resource.project else None)


def open_ledger(context: Context) -> Ledger:
    store = open_store(context)
    folder = Path(getattr(context.resources, KEYS).folder)
    return Ledger(store, Keys.apart_from(store, folder))


def open_runner(context: Context) -> Runner:
    resource: RunnerResource = getattr(context.resources, RUNNER)
    return Runner(Path(resource.cache), open_ledger(context).keys, resource.docker)
