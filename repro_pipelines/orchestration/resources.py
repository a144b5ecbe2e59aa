"""The three things that a deployment binds: the store, the keys and the runner."""

from pathlib import Path
from typing import Self

import dagster as dg
from pydantic import Field

from repro_pipelines.execution.runner import LocalRunner
from repro_pipelines.project import Settings
from repro_pipelines.store.keys import Keys
from repro_pipelines.store.objects import Store


class StoreResource(dg.ConfigurableResource[None]):
    """Where snapshots, folds, bundles and logs are kept."""

    location: str = Field(description="The store's folder.")

    @classmethod
    def from_environment(cls, root: Path) -> Self:
        return cls(location=str(Settings.of(root).store))


class KeysResource(dg.ConfigurableResource[None]):
    """The builder's and the verifier's keys."""

    folder: str = Field(description="Holds ROLE.pub for both roles, and ROLE.key for those played here.")

    @classmethod
    def from_environment(cls, root: Path) -> Self:
        return cls(folder=str(Settings.of(root).keys))


class RunnerResource(dg.ConfigurableResource[None]):
    """How trainers are run."""

    cache: str = Field(description="Where training environments are kept.")
    allow_unconfined: bool = Field(False, description="Accept a replay on a machine that cannot confine it.")

    @classmethod
    def from_environment(cls, root: Path) -> Self:
        settings = Settings.of(root)
        return cls(cache=str(settings.cache), allow_unconfined=settings.allow_unconfined)


STORE, KEYS, RUNNER = "repro_store", "repro_keys", "repro_runner"


def open_store(context: dg.AssetExecutionContext | dg.SensorEvaluationContext) -> Store:
    return Store(Path(getattr(context.resources, STORE).location))


def open_keys(context: dg.AssetExecutionContext | dg.SensorEvaluationContext) -> Keys:
    return Keys.apart_from(open_store(context), Path(getattr(context.resources, KEYS).folder))


def open_runner(context: dg.AssetExecutionContext) -> LocalRunner:
    resource: RunnerResource = getattr(context.resources, RUNNER)
    private = (open_store(context).location, open_keys(context).folder)
    return LocalRunner(Path(resource.cache), resource.allow_unconfined, private)
