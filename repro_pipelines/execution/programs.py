"""Calling git, uv and cosign. Each call returns its stdout, or raises SetupError with stderr."""

import os
import subprocess
from collections.abc import Mapping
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
    """Run git in `root`. Paths among the arguments are taken literally, never as patterns."""
    command = ["git", "--literal-pathspecs", "--no-optional-locks", *arguments]
    return _run(command, root, os.environ, input)


def run_uv(folder: Path, *arguments: str | Path) -> bytes:
    """Run the uv that is installed with this package in `folder`. It never downloads a Python."""
    command = [find_uv_bin(), "--color=never", "--no-python-downloads", *arguments]
    environment = {name: value for name, value in os.environ.items() if name not in _UV_OVERRIDES}
    return _run(command, folder, environment)


def run_cosign(*arguments: str | Path) -> bytes:
    """Run cosign in the current folder."""
    return _run(["cosign", *arguments], Path.cwd(), os.environ)


def _run(
    command: list[str | Path],
    folder: Path,
    environment: Mapping[str, str],
    input: bytes | None = None,
) -> bytes:
    program = Path(command[0]).name
    try:
        # An empty input, rather than none, keeps the program from reading this process's stdin.
        process = subprocess.run(
            command, cwd=folder, env=environment, input=input or b"", capture_output=True
        )
    except OSError as error:
        raise SetupError(f"Cannot run {program} in {folder}: {error}") from error
    if process.returncode:
        reason = process.stderr.decode(errors="replace").strip()
        raise SetupError(f"{program} failed in {folder}: {reason}")
    return process.stdout
