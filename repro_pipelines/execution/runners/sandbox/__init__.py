"""Start a command confined, and leave none of its processes behind.

A runner starts this package in a Python of its own, with its orders as one JSON argument. It needs
only the standard library, and no privileges. Landlock limits which files the command can open; a
seccomp filter takes away the network and the kernel's other shared state. The process that stays
outside, the supervisor, answers the system calls that neither can decide, and sorts the listings
of folders. In a container, it is there only for those.

It starts before every call of a trainer, so it imports little, and nothing else of this project.
"""

from pathlib import Path

from .landlock import landlock_abi
from .orders import Orders, SharedMemory
from .process import SIGNAL_STATUS_BASE, TRY_MOUNTING

__all__ = [
    "FOLDER",
    "SIGNAL_STATUS_BASE",
    "TRY_MOUNTING",
    "Orders",
    "SharedMemory",
    "command",
    "landlock_abi",
]

FOLDER = Path(__file__).parent

_START = """
import sys
sys.path.append(sys.argv[1])
from sandbox.process import main
sys.exit(main(sys.argv[2]))
"""


def command(python: str, folder: Path = FOLDER) -> list[str]:
    """Return the command that starts the sandbox in `folder`. It takes one more argument."""
    return [python, "-I", "-S", "-c", _START, str(folder.parent)]
