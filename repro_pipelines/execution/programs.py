"""Calling git, uv and cosign."""

import os
import subprocess
from pathlib import Path

from uv import find_uv_bin

from repro_pipelines.errors import SetupError

# Each of these would make uv accept a stale lock, skip a hash, or work on another project.
_UV_OVERRIDES = (
    "UV_FROZEN",
    "UV_LOCKED",
    "UV_NO_VERIFY_HASHES",
    "UV_PROJECT",
    "UV_WORKING_DIR",
    "VIRTUAL_ENV",
)


def run_git(root: Path, *arguments: str | Path, input: bytes | None = None) -> bytes:
    return _call(
        ["git", "--literal-pathspecs", "--no-optional-locks", *arguments],
        root,
        dict(os.environ),
        input,
    )


def run_uv(folder: Path, *arguments: str | Path) -> bytes:
    environment = {name: value for name, value in os.environ.items() if name not in _UV_OVERRIDES}
    return _call(
        [find_uv_bin(), "--color=never", "--no-python-downloads", *arguments],
        folder,
        environment,
        None,
    )


def run_cosign(*arguments: str | Path) -> bytes:
    return _call(["cosign", *arguments], Path.cwd(), dict(os.environ), None)


def _call(
    command: list[str | Path], folder: Path, environment: dict[str, str], input: bytes | None
) -> bytes:
    name = Path(command[0]).name
    try:
        done = subprocess.run(
            command, cwd=folder, env=environment, input=input or b"", capture_output=True
        )
    except OSError as error:
        raise SetupError(f"Cannot run {name} in {folder}: {error}") from error
    if done.returncode:
        raise SetupError(
            f"{name} failed in {folder}: {done.stderr.decode(errors='replace').strip()}"
        )
    return done.stdout
