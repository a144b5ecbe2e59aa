"""Where this project keeps things. Set the variables in the environment or in a .env file."""

from pathlib import Path

from repro_pipelines import KeysResource, RunnerResource, StoreResource

ROOT = Path(__file__).resolve().parent.parent

# REPRO_STORE; by default .repro/store
store = StoreResource.from_environment(ROOT)

# REPRO_KEYS; by default ~/.config/repro_pipelines/keys
keys = KeysResource.from_environment(ROOT)

# REPRO_CACHE, by default ~/.cache/repro_pipelines; and REPRO_RUNNER, local or docker
runner = RunnerResource.from_environment(ROOT)
