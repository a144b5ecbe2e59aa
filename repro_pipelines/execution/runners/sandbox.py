"""Start a command confined, and leave none of its processes behind.

The local runner runs this file as a script, with its orders as one JSON argument. It needs only the standard
library, and no privileges. Landlock limits which files the command can open; a seccomp filter takes away the
network and the kernel's other shared state.
"""

import ctypes
import errno
import fcntl
import json
import os
import platform
import select
import signal
import socket
import struct
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

_libc = ctypes.CDLL(None, use_errno=True)

# linux/landlock.h. Each ABI version adds file rights at the high end.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE, _IOCTL = 1, 2, 4, 8, 1 << 14, 1 << 15
_RIGHTS_SINCE_ABI = {1: 13, 2: 14, 3: 15, 5: 16, 9: 17}
_ABI_WITH_SCOPES, _ABI_WITH_UNIX_SOCKETS = 6, 9

# Each machine's audit architecture, and its position in the pairs below.
_MACHINES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}
_SYSCALLS = {
    "socket": (41, 198),
    "socketpair": (53, 199),
    "connect": (42, 203),
    "seccomp": (317, 277),
    "setsid": (112, 157),
    "setpgid": (109, 154),
    "io_uring_setup": (425, 425),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "shmget": (29, 194),
    "shmat": (30, 196),
    "msgget": (68, 186),
    "semget": (64, 190),
}

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 1, 36, 38
# linux/seccomp.h
_NEW_LISTENER, _NOTIFY, _RECEIVE, _SEND, _CONTINUE = 8, 0x7FC00000, 0xC0502100, 0xC0182101, 1
_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000


def _call(function: Any, *arguments: Any) -> int:
    result = function(
        *(ctypes.c_long(value) if isinstance(value, int) else value for value in arguments)
    )
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function.__name__}: {os.strerror(ctypes.get_errno())}")
    return int(result)


def _prctl(option: int, *arguments: Any) -> None:
    _call(_libc.prctl, option, *arguments, *[0] * (4 - len(arguments)))


def landlock_abi() -> int:
    """The version of Landlock that this machine has, or 0 if it cannot confine."""
    if sys.platform != "linux" or platform.machine() not in _MACHINES:
        return 0
    try:
        return _call(_libc.syscall, _CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def _restrict_files(abi: int, readable: list[str], writable: list[str]) -> None:
    everything = (1 << max(count for since, count in _RIGHTS_SINCE_ABI.items() if since <= abi)) - 1
    scopes = 0b11 if abi >= _ABI_WITH_SCOPES else 0  # Abstract sockets and signals stay inside.
    attributes = struct.pack("QQQ", everything, 0, scopes)
    ruleset = _call(_libc.syscall, _CREATE_RULESET, attributes, len(attributes), 0)
    for paths, rights in ((readable, _EXECUTE | _READ_FILE | _READ_DIR), (writable, everything)):
        for path in filter(Path.exists, map(Path, paths)):
            applicable = (
                everything
                if path.is_dir()
                else _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL
            )
            handle = os.open(path, os.O_PATH)
            _call(
                _libc.syscall,
                _ADD_RULE,
                ruleset,
                1,
                struct.pack("=Qi", rights & applicable, handle),
                0,
            )
    _call(_libc.syscall, _RESTRICT_SELF, ruleset, 0)


def _restrict_syscalls(abi: int, supervisor: socket.socket) -> None:
    architecture, position = _MACHINES[platform.machine()]
    number = {name: pair[position] for name, pair in _SYSCALLS.items()}

    # Classic BPF over struct seccomp_data: the number is at 0, the architecture at 4, arguments from 16.
    def step(code: int, value: int, if_true: int = 0, if_false: int = 0) -> bytes:
        return struct.pack("HBBI", code, if_true, if_false, value)

    def load(offset: int) -> bytes:
        return step(0x20, offset)

    def answer(error: int) -> bytes:
        return step(0x06, 0x50000 | error)

    def when(value: int, *then: bytes, test: int = 0x15) -> bytes:
        return step(test, value, 0, len(b"".join(then)) // 8) + b"".join(then)

    allow, no_network = step(0x06, 0x7FFF0000), answer(errno.ENETUNREACH)
    # A datagram socket can send to any address without connecting.
    only_streams = [load(24), step(0x54, 0xF), when(socket.SOCK_STREAM, allow), no_network]
    # Process pools talk over Unix sockets, but so do a local database and the Docker engine.
    asks = abi < _ABI_WITH_UNIX_SOCKETS
    unix = only_streams if asks else [allow]
    shared_state = (
        "io_uring_setup",
        "add_key",
        "request_key",
        "keyctl",
        "shmget",
        "shmat",
        "msgget",
        "semget",
    )
    calls = b"".join(
        [
            load(0),
            when(
                0x40000000, answer(errno.ENOSYS), test=0x35
            ),  # x32 has the same calls under other numbers.
            when(number["socket"], load(16), when(socket.AF_UNIX, *unix), no_network),
            when(number["socketpair"], *unix),
            when(number["connect"], step(0x06, _NOTIFY) if asks else allow),
            # These report success and do nothing, so one signal to the process group ends everything.
            *(when(number[name], answer(0)) for name in ("setsid", "setpgid")),
            *(when(number[name], answer(errno.ENOSYS)) for name in shared_state),
            allow,
        ]
    )
    program = ctypes.create_string_buffer(
        load(4) + when(architecture, calls) + answer(errno.ENOSYS)
    )
    described = struct.pack("HP", len(program) // 8, ctypes.addressof(program))
    listener = _call(_libc.syscall, number["seccomp"], 1, _NEW_LISTENER if asks else 0, described)
    if asks:
        socket.send_fds(supervisor, [b"."], [listener])


def _judge_connections(channel: socket.socket, writable: list[str]) -> None:
    """Where Landlock does not govern Unix sockets, allow a connection only inside the command's own folders."""
    for listener in socket.recv_fds(channel, 1, 1)[1]:
        while select.select([listener], [], []):
            with suppress(OSError):  # The caller has been interrupted, or has ended.
                id, pid, _, address, length = struct.unpack_from(
                    "QII24xQQ", fcntl.ioctl(listener, _RECEIVE, bytes(80))
                )
                allowed = False
                with suppress(OSError), Path(f"/proc/{pid}/mem").open("rb", buffering=0) as memory:
                    name = os.pread(memory.fileno(), min(length, 110), address)[2:].partition(
                        b"\0"
                    )[0]
                    path = Path(f"/proc/{pid}/cwd", os.fsdecode(name)).resolve()
                    allowed = bool(name) and any(map(path.is_relative_to, writable))
                fcntl.ioctl(
                    listener,
                    _SEND,
                    struct.pack(
                        "QqiI", id, 0, *((0, _CONTINUE) if allowed else (-errno.EACCES, 0))
                    ),
                )


def _mount_private_shared_memory(size: int) -> None:
    user, group = os.getuid(), os.getgid()
    _call(_libc.unshare, _CLONE_NEWUSER | _CLONE_NEWNS)
    for name, text in (
        ("setgroups", "deny"),
        ("uid_map", f"{user} {user} 1"),
        ("gid_map", f"{group} {group} 1"),
    ):
        Path("/proc/self", name).write_text(text)
    _call(_libc.mount, b"tmpfs", b"/dev/shm", b"tmpfs", 0, f"size={size}".encode())


def _confine(orders: dict[str, Any], supervisor: socket.socket) -> None:
    # Process pools keep their semaphores in /dev/shm.
    if orders["shared_memory"] == "private":
        _mount_private_shared_memory(orders["memory"])
    writable = [*orders["writable"], *(["/dev/shm"] if orders["shared_memory"] else [])]
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    _restrict_files(orders["abi"], orders["readable"], writable)
    _call(_libc.capset, struct.pack("Ii", 0x20080522, 0), bytes(24))
    _restrict_syscalls(orders["abi"], supervisor)


def _keep_to_cpus(count: int) -> None:
    """Start from the CPU that the scheduler chose, so that concurrent trainers do not all crowd the first."""
    cpus = sorted(os.sched_getaffinity(0))
    start = cpus.index(_libc.sched_getcpu())
    os.sched_setaffinity(0, (cpus[start:] + cpus[:start])[:count])


def _become(orders: dict[str, Any], supervisor: socket.socket) -> None:
    try:
        os.setpgid(0, 0)
        for number in (signal.SIGPIPE, signal.SIGINT):
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        if sys.platform == "linux":
            _keep_to_cpus(orders["cpus"])
        if orders["abi"]:
            _confine(orders, supervisor)
        os.execvpe(orders["command"][0], orders["command"], orders["environment"])
    except Exception as error:
        print(f"Cannot start {orders['command'][0]}: {error}", file=sys.stderr, flush=True)
    os._exit(127)


def main(orders: dict[str, Any]) -> int:
    awaited = {signal.SIGTERM, signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    if sys.platform == "linux":
        _prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    if os.getppid() != orders["parent"]:
        return 1
    ours, theirs = socket.socketpair()
    if (child := os.fork()) == 0:
        _become(orders, theirs)
    theirs.close()
    threading.Thread(
        target=_judge_connections, args=(ours, orders["writable"]), daemon=True
    ).start()
    with suppress(OSError):  # Whichever of the two gets there first makes the group.
        os.setpgid(child, child)

    status = None
    while status is None and signal.sigwait(awaited) == signal.SIGCHLD:
        while status is None and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            status = os.waitstatus_to_exitcode(ended[1]) if ended[0] == child else None
    with suppress(ProcessLookupError, ChildProcessError):
        os.killpg(child, signal.SIGKILL)
        while True:
            os.waitpid(-child, 0)
    return 1 if status is None else status if status >= 0 else 128 - status


if __name__ == "__main__":
    if sys.argv[1] == "--try-mounting":
        _mount_private_shared_memory(4096)
        sys.exit()
    sys.exit(main(json.loads(sys.argv[1])))
