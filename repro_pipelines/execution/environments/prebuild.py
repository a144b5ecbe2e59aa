"""Building a project's training environments ahead of its runs, as an image's build does."""

import tempfile
from pathlib import Path

from repro_pipelines.execution.environments import lockfile, virtualenv
from repro_pipelines.store.objects import Store
from repro_pipelines.trust.keys import ROLES


def prebuild(root: Path, cache: Path) -> list[Path]:
    """Build the builder's and the verifier's environment in the cache, and return their folders."""
    with tempfile.TemporaryDirectory() as folder:
        scratch = Store(folder)
        environment = lockfile.locked_environment(scratch, root)
        return [
            virtualenv.install(scratch, environment, cache / "environments" / role).folder
            for role in ROLES
        ]
