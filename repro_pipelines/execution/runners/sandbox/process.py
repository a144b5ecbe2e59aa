"""Running the command as a child, and ending every process that it leaves."""

import json
import os
import signal
import socket
import sys
import threading
from contextlib import suppress
from typing import NoReturn

from . import confinement, files, kernel, listings, sockets, supervisor
from .orders import Orders

# linux/prctl.h
PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36

_AWAITED_SIGNALS = {signal.SIGTERM, signal.SIGCHLD}

# Exit statuses, as a shell gives them.
_CANNOT_START = 127
SIGNAL_STATUS_BASE = 128

TRY_MOUNTING = "--try-mounting"


def main(argument: str) -> int:
    """Carry out orders that are given as JSON, or only try mounting. Returns the exit status."""
    if argument == TRY_MOUNTING:
        confinement.mount_private_shared_memory(size=4096)
        return 0
    return _run(Orders(**json.loads(argument)))


def _keep_to_cpus(count: int) -> None:
    """Keep this process to `count` CPUs.

    They start at the one that the scheduler chose, so concurrent trainers do not crowd the first.
    """
    cpus = sorted(os.sched_getaffinity(0))
    start = cpus.index(kernel.libc.sched_getcpu())
    rotated = cpus[start:] + cpus[:start]
    os.sched_setaffinity(0, rotated[:count])


def _exec_command(orders: Orders, channel: socket.socket) -> NoReturn:
    """Replace this process with the command, confined and in a process group of its own."""
    program = orders.command[0]
    try:
        os.setpgid(0, 0)
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        if sys.platform == "linux":
            _keep_to_cpus(orders.cpus)
        listener = confinement.confine(orders)
        if listener is not None:
            socket.send_fds(channel, [b"."], [listener])
        os.execvpe(program, list(orders.command), orders.environment or os.environ)
    except Exception as error:
        print(f"Cannot start {program}: {error}", file=sys.stderr, flush=True)
    os._exit(_CANNOT_START)


def _wait_for(child: int) -> int:
    """Return the child's exit status, or 1 if SIGTERM comes first. Orphans are reaped meanwhile."""
    while signal.sigwait(_AWAITED_SIGNALS) == signal.SIGCHLD:
        while True:
            pid, wait_status = os.waitpid(-1, os.WNOHANG)
            if pid == child:
                code = os.waitstatus_to_exitcode(wait_status)
                return code if code >= 0 else SIGNAL_STATUS_BASE - code
            if pid == 0:
                break
    return 1


def _end_process_group(group: int) -> None:
    """Kill every process in the group, and wait until none is left."""
    with suppress(ProcessLookupError, ChildProcessError):
        os.killpg(group, signal.SIGKILL)
        while True:
            os.waitpid(-group, 0)


def _run(orders: Orders) -> int:
    """Run the command as a child, supervise it to its end, and return its exit status."""
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED_SIGNALS)
    if sys.platform == "linux":
        kernel.prctl(PR_SET_PDEATHSIG, signal.SIGTERM)
        kernel.prctl(PR_SET_CHILD_SUBREAPER, 1)
    if os.getppid() != orders.parent:  # The runner ended before its end could be signalled.
        return 1

    supervisor_end, child_end = socket.socketpair()
    child = os.fork()
    if child == 0:
        _exec_command(orders, child_end)
    child_end.close()
    handlers = sockets.handlers(orders) | files.handlers(orders)
    if orders.unsorted_marker:
        handlers["getdents64"] = listings.SortedListings(orders.unsorted_marker)
    threading.Thread(target=supervisor.serve, args=(supervisor_end, handlers), daemon=True).start()
    with suppress(OSError):  # Whichever of the two gets there first makes the group.
        os.setpgid(child, child)

    status = _wait_for(child)
    _end_process_group(child)
    return status
