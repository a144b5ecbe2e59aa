"""What a runner asks of the sandbox."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

SharedMemory = Literal["private", "shared"] | None


class Orders(NamedTuple):
    """What to run, and what it may use."""

    command: Sequence[str]
    environment: dict[str, str] | None
    """None for the variables that the sandbox itself has."""
    readable: list[str]
    writable: list[str]
    shared_memory: SharedMemory
    """Whether the command gets a /dev/shm of its own, the machine's, or none."""
    abi: int
    """The version of Landlock to use. With 0, the command is not confined."""
    unsorted_marker: str | None
    """With a path, folders are listed by name, and it is made if they cannot be."""
    cpus: int
    memory: int
    parent: int
    """The id of the runner's process. The command ends when that does."""
