"""Start a command confined, and leave none of its processes behind.

The local runner runs this file as a script, with its orders as one JSON argument. It needs only
the standard library, and no privileges. Landlock limits which files the command can open; a
seccomp filter takes away the network and the kernel's other shared state.

The script starts before every call of a trainer, so it is one file and imports little.
"""

import ctypes
import errno
import fcntl
import json
import os
import select
import signal
import socket
import struct
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple, NoReturn

# linux/landlock.h. Its system calls have the same numbers on every machine.
SYS_LANDLOCK_CREATE_RULESET = 444
SYS_LANDLOCK_ADD_RULE = 445
SYS_LANDLOCK_RESTRICT_SELF = 446
LANDLOCK_CREATE_RULESET_VERSION = 1 << 0
LANDLOCK_RULE_PATH_BENEATH = 1
LANDLOCK_ACCESS_FS_EXECUTE = 1 << 0
LANDLOCK_ACCESS_FS_WRITE_FILE = 1 << 1
LANDLOCK_ACCESS_FS_READ_FILE = 1 << 2
LANDLOCK_ACCESS_FS_READ_DIR = 1 << 3
LANDLOCK_ACCESS_FS_TRUNCATE = 1 << 14
LANDLOCK_ACCESS_FS_IOCTL_DEV = 1 << 15
LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET = 1 << 0
LANDLOCK_SCOPE_SIGNAL = 1 << 1
LANDLOCK_RULESET_ATTR = struct.Struct("QQQ")  # handled_access_fs, handled_access_net, scoped
LANDLOCK_PATH_BENEATH_ATTR = struct.Struct("=Qi")  # allowed_access, parent_fd

# linux/bpf_common.h and linux/filter.h
BPF_LD = 0x00
BPF_ALU = 0x04
BPF_JMP = 0x05
BPF_RET = 0x06
BPF_W = 0x00
BPF_ABS = 0x20
BPF_AND = 0x50
BPF_JEQ = 0x10
BPF_JGE = 0x30
BPF_K = 0x00
SOCK_FILTER = struct.Struct("HBBI")  # code, jt, jf, k
SOCK_FPROG = struct.Struct("HP")  # len, filter

# linux/seccomp.h
SECCOMP_SET_MODE_FILTER = 1
SECCOMP_FILTER_FLAG_NEW_LISTENER = 1 << 3
SECCOMP_RET_ERRNO = 0x00050000
SECCOMP_RET_USER_NOTIF = 0x7FC00000
SECCOMP_RET_ALLOW = 0x7FFF0000
SECCOMP_IOCTL_NOTIF_RECV = 0xC0502100
SECCOMP_IOCTL_NOTIF_SEND = 0xC0182101
SECCOMP_USER_NOTIF_FLAG_CONTINUE = 1 << 0
SECCOMP_DATA_NR_OFFSET = 0
SECCOMP_DATA_ARCH_OFFSET = 4
SECCOMP_DATA_ARG0_OFFSET = 16
SECCOMP_DATA_ARG1_OFFSET = 24
SECCOMP_NOTIF = struct.Struct("QI28xQQ24x")  # id, pid, data.args[1], data.args[2]
SECCOMP_NOTIF_RESP = struct.Struct("QqiI")  # id, val, error, flags

# linux/prctl.h and linux/sched.h
PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38
CLONE_NEWNS = 0x00020000
CLONE_NEWUSER = 0x10000000

# linux/capability.h
LINUX_CAPABILITY_VERSION_3 = 0x20080522
CAP_USER_HEADER = struct.Struct("Ii")  # version, pid
CAP_USER_DATA_SIZE = 24

# linux/net.h and linux/un.h
SOCK_TYPE_MASK = 0xF
SOCKADDR_UN_SIZE = 110
SUN_PATH_OFFSET = 2

# linux/audit.h and asm/unistd.h
AUDIT_ARCH = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
X32_SYSCALL_BIT = 0x40000000
SYSCALL_NUMBERS = {
    "socket": {"x86_64": 41, "aarch64": 198},
    "socketpair": {"x86_64": 53, "aarch64": 199},
    "connect": {"x86_64": 42, "aarch64": 203},
    "seccomp": {"x86_64": 317, "aarch64": 277},
    "setsid": {"x86_64": 112, "aarch64": 157},
    "setpgid": {"x86_64": 109, "aarch64": 154},
    "io_uring_setup": {"x86_64": 425, "aarch64": 425},
    "add_key": {"x86_64": 248, "aarch64": 217},
    "request_key": {"x86_64": 249, "aarch64": 218},
    "keyctl": {"x86_64": 250, "aarch64": 219},
    "shmget": {"x86_64": 29, "aarch64": 194},
    "shmat": {"x86_64": 30, "aarch64": 196},
    "msgget": {"x86_64": 68, "aarch64": 186},
    "semget": {"x86_64": 64, "aarch64": 190},
}

# How many file rights Landlock has from each version on. New ones are added at the high end.
_RIGHT_COUNT_SINCE_ABI = {1: 13, 2: 14, 3: 15, 5: 16, 9: 17}
_ABI_WITH_SCOPES = 6
_ABI_WITH_UNIX_SOCKETS = 9
_READ_RIGHTS = (
    LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR
)
# Landlock refuses a rule that gives a single file any other right.
_SINGLE_FILE_RIGHTS = (
    LANDLOCK_ACCESS_FS_EXECUTE
    | LANDLOCK_ACCESS_FS_WRITE_FILE
    | LANDLOCK_ACCESS_FS_READ_FILE
    | LANDLOCK_ACCESS_FS_TRUNCATE
    | LANDLOCK_ACCESS_FS_IOCTL_DEV
)

_PROCESS_GROUP_SYSCALLS = ("setsid", "setpgid")
_SHARED_STATE_SYSCALLS = (
    "io_uring_setup",
    "add_key",
    "request_key",
    "keyctl",
    "shmget",
    "shmat",
    "msgget",
    "semget",
)
_AWAITED_SIGNALS = {signal.SIGTERM, signal.SIGCHLD}

# Exit statuses, as a shell gives them.
_CANNOT_START = 127
SIGNAL_STATUS_BASE = 128

TRY_MOUNTING = "--try-mounting"

SharedMemory = Literal["private", "shared"] | None

_libc = ctypes.CDLL(None, use_errno=True)


class Orders(NamedTuple):
    """What to run, and what it may use."""

    command: Sequence[str]
    environment: dict[str, str]
    readable: list[str]
    writable: list[str]
    shared_memory: SharedMemory
    """Whether the command gets a /dev/shm of its own, the machine's, or none."""
    abi: int
    """The version of Landlock to use. With 0, the command is not confined."""
    cpus: int
    memory: int
    parent: int
    """The id of the runner's process. The command ends when that does."""


def _call(function: Any, *arguments: Any) -> int:
    """Call a function of the C library, and raise OSError if it fails."""
    words = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result = function(*words)
    if result < 0:
        error = ctypes.get_errno()
        raise OSError(error, f"{function.__name__}: {os.strerror(error)}")
    return int(result)


def _prctl(option: int, value: int) -> None:
    _call(_libc.prctl, option, value, 0, 0, 0)


def landlock_abi() -> int:
    """Return the version of Landlock that this machine has, or 0 if it cannot confine."""
    if sys.platform != "linux" or os.uname().machine not in AUDIT_ARCH:
        return 0
    try:
        return _call(
            _libc.syscall, SYS_LANDLOCK_CREATE_RULESET, None, 0, LANDLOCK_CREATE_RULESET_VERSION
        )
    except OSError:
        return 0


def _restrict_files(abi: int, readable: list[str], writable: list[str]) -> None:
    """Close every path but these to this process and its children."""
    right_count = max(count for since, count in _RIGHT_COUNT_SINCE_ABI.items() if since <= abi)
    all_rights = (1 << right_count) - 1
    scopes = 0
    if abi >= _ABI_WITH_SCOPES:
        scopes = LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET | LANDLOCK_SCOPE_SIGNAL
    attributes = LANDLOCK_RULESET_ATTR.pack(all_rights, 0, scopes)
    ruleset = _call(_libc.syscall, SYS_LANDLOCK_CREATE_RULESET, attributes, len(attributes), 0)
    for path in readable:
        _grant(ruleset, Path(path), _READ_RIGHTS)
    for path in writable:
        _grant(ruleset, Path(path), all_rights)
    _call(_libc.syscall, SYS_LANDLOCK_RESTRICT_SELF, ruleset, 0)


def _grant(ruleset: int, path: Path, rights: int) -> None:
    """Give these rights at and under the path, if it exists."""
    if not path.exists():
        return
    if not path.is_dir():
        rights &= _SINGLE_FILE_RIGHTS
    rule = LANDLOCK_PATH_BENEATH_ATTR.pack(rights, os.open(path, os.O_PATH))
    _call(_libc.syscall, SYS_LANDLOCK_ADD_RULE, ruleset, LANDLOCK_RULE_PATH_BENEATH, rule, 0)


def _statement(code: int, value: int) -> bytes:
    """Return one instruction of classic BPF that does not jump."""
    return SOCK_FILTER.pack(code, 0, 0, value)


def _load(offset: int) -> bytes:
    """Return the instruction that loads a word of the system call's struct seccomp_data."""
    return _statement(BPF_LD | BPF_W | BPF_ABS, offset)


def _return(action: int) -> bytes:
    return _statement(BPF_RET | BPF_K, action)


def _return_errno(error: int) -> bytes:
    return _return(SECCOMP_RET_ERRNO | error)


def _if(comparison: int, value: int, body: bytes) -> bytes:
    """Return instructions that skip `body` unless the loaded word compares so with `value`."""
    length = len(body) // SOCK_FILTER.size
    return SOCK_FILTER.pack(BPF_JMP | comparison | BPF_K, 0, length, value) + body


def seccomp_filter(machine: str, *, supervise_connections: bool) -> bytes:
    """Return the BPF program that decides each of the command's system calls.

    Process pools talk over Unix sockets, but so do a local database and the Docker engine. Where
    Landlock cannot tell them apart, `supervise_connections` has the supervisor decide each one.
    """
    numbers = {name: by_machine[machine] for name, by_machine in SYSCALL_NUMBERS.items()}
    allow = _return(SECCOMP_RET_ALLOW)
    no_network = _return_errno(errno.ENETUNREACH)
    no_such_call = _return_errno(errno.ENOSYS)

    on_unix_socket = allow
    on_connect = allow
    if supervise_connections:
        # Only streams, as a datagram socket can send to any address without connecting.
        on_unix_socket = (
            _load(SECCOMP_DATA_ARG1_OFFSET)
            + _statement(BPF_ALU | BPF_AND | BPF_K, SOCK_TYPE_MASK)
            + _if(BPF_JEQ, socket.SOCK_STREAM, allow)
            + no_network
        )
        on_connect = _return(SECCOMP_RET_USER_NOTIF)
    on_socket = (
        _load(SECCOMP_DATA_ARG0_OFFSET) + _if(BPF_JEQ, socket.AF_UNIX, on_unix_socket) + no_network
    )

    rules = _load(SECCOMP_DATA_NR_OFFSET)
    # x32 has the same calls under other numbers.
    rules += _if(BPF_JGE, X32_SYSCALL_BIT, no_such_call)
    rules += _if(BPF_JEQ, numbers["socket"], on_socket)
    rules += _if(BPF_JEQ, numbers["socketpair"], on_unix_socket)
    rules += _if(BPF_JEQ, numbers["connect"], on_connect)
    # These report success and do nothing, so one signal to the process group ends everything.
    for name in _PROCESS_GROUP_SYSCALLS:
        rules += _if(BPF_JEQ, numbers[name], _return_errno(0))
    for name in _SHARED_STATE_SYSCALLS:
        rules += _if(BPF_JEQ, numbers[name], no_such_call)
    rules += allow
    return _load(SECCOMP_DATA_ARCH_OFFSET) + _if(BPF_JEQ, AUDIT_ARCH[machine], rules) + no_such_call


def _restrict_syscalls(abi: int, supervisor: socket.socket) -> None:
    """Install the seccomp filter, and send its listener to the supervisor if it has one."""
    machine = os.uname().machine
    supervised = abi < _ABI_WITH_UNIX_SOCKETS
    instructions = seccomp_filter(machine, supervise_connections=supervised)
    buffer = ctypes.create_string_buffer(instructions)
    program = SOCK_FPROG.pack(len(instructions) // SOCK_FILTER.size, ctypes.addressof(buffer))
    flags = SECCOMP_FILTER_FLAG_NEW_LISTENER if supervised else 0
    sys_seccomp = SYSCALL_NUMBERS["seccomp"][machine]
    listener = _call(_libc.syscall, sys_seccomp, SECCOMP_SET_MODE_FILTER, flags, program)
    if supervised:
        socket.send_fds(supervisor, [b"."], [listener])


def _supervise_connections(channel: socket.socket, writable: list[str]) -> None:
    """Answer each `connect` of the command, if it sends a listener over the channel."""
    _, listeners, _, _ = socket.recv_fds(channel, bufsize=1, maxfds=1)
    for listener in listeners:
        while select.select([listener], [], []):
            with suppress(OSError):  # The caller has been interrupted, or has ended.
                _answer_connect(listener, writable)


def _answer_connect(listener: int, writable: list[str]) -> None:
    """Let the next `connect` go on only if its socket is inside the command's own folders."""
    request = fcntl.ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, bytes(SECCOMP_NOTIF.size))
    request_id, pid, address, length = SECCOMP_NOTIF.unpack(request)
    path = _socket_path(pid, address, length)
    if path and any(path.is_relative_to(folder) for folder in writable):
        response = SECCOMP_NOTIF_RESP.pack(request_id, 0, 0, SECCOMP_USER_NOTIF_FLAG_CONTINUE)
    else:
        response = SECCOMP_NOTIF_RESP.pack(request_id, 0, -errno.EACCES, 0)
    fcntl.ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, response)


def _socket_path(pid: int, address: int, length: int) -> Path | None:
    """Return the file that a sockaddr_un in the process's memory names, if it names one."""
    try:
        with Path(f"/proc/{pid}/mem").open("rb", buffering=0) as memory:
            sockaddr = os.pread(memory.fileno(), min(length, SOCKADDR_UN_SIZE), address)
        name = sockaddr[SUN_PATH_OFFSET:].partition(b"\0")[0]
        return Path(f"/proc/{pid}/cwd", os.fsdecode(name)).resolve() if name else None
    except (OSError, RuntimeError):  # The second is for a loop of links.
        return None


def _mount_private_shared_memory(size: int) -> None:
    """Mount an empty /dev/shm, in namespaces where the user and group stay who they are."""
    user = os.getuid()
    group = os.getgid()
    _call(_libc.unshare, CLONE_NEWUSER | CLONE_NEWNS)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    _call(_libc.mount, b"tmpfs", b"/dev/shm", b"tmpfs", 0, f"size={size}".encode())


def _drop_capabilities() -> None:
    header = CAP_USER_HEADER.pack(LINUX_CAPABILITY_VERSION_3, 0)
    _call(_libc.capset, header, bytes(CAP_USER_DATA_SIZE))


def _confine(orders: Orders, supervisor: socket.socket) -> None:
    """Take from this process, for good, all that the orders do not give it."""
    writable = list(orders.writable)
    # Process pools keep their semaphores in /dev/shm.
    if orders.shared_memory:
        writable.append("/dev/shm")
    if orders.shared_memory == "private":
        _mount_private_shared_memory(orders.memory)
    _prctl(PR_SET_NO_NEW_PRIVS, 1)
    _restrict_files(orders.abi, orders.readable, writable)
    _drop_capabilities()
    _restrict_syscalls(orders.abi, supervisor)


def _keep_to_cpus(count: int) -> None:
    """Keep this process to `count` CPUs.

    They start at the one that the scheduler chose, so concurrent trainers do not crowd the first.
    """
    cpus = sorted(os.sched_getaffinity(0))
    start = cpus.index(_libc.sched_getcpu())
    rotated = cpus[start:] + cpus[:start]
    os.sched_setaffinity(0, rotated[:count])


def _exec_command(orders: Orders, supervisor: socket.socket) -> NoReturn:
    """Replace this process with the command, confined and in a process group of its own."""
    program = orders.command[0]
    try:
        os.setpgid(0, 0)
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        if sys.platform == "linux":
            _keep_to_cpus(orders.cpus)
        if orders.abi:
            _confine(orders, supervisor)
        os.execvpe(program, list(orders.command), orders.environment)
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


def main(orders: Orders) -> int:
    """Run the command as a child, supervise it to its end, and return its exit status."""
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED_SIGNALS)
    if sys.platform == "linux":
        _prctl(PR_SET_PDEATHSIG, signal.SIGTERM)
        _prctl(PR_SET_CHILD_SUBREAPER, 1)
    if os.getppid() != orders.parent:  # The runner ended before its end could be signalled.
        return 1

    supervisor_end, child_end = socket.socketpair()
    child = os.fork()
    if child == 0:
        _exec_command(orders, child_end)
    child_end.close()
    threading.Thread(
        target=_supervise_connections, args=(supervisor_end, orders.writable), daemon=True
    ).start()
    with suppress(OSError):  # Whichever of the two gets there first makes the group.
        os.setpgid(child, child)

    status = _wait_for(child)
    _end_process_group(child)
    return status


if __name__ == "__main__":
    if sys.argv[1] == TRY_MOUNTING:
        _mount_private_shared_memory(size=4096)
    else:
        sys.exit(main(Orders(**json.loads(sys.argv[1]))))
