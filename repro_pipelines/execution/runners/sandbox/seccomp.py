"""Writing a seccomp filter in classic BPF, and installing it."""

import ctypes
import errno
import struct

from . import kernel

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
SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV = 1 << 5
SECCOMP_RET_ERRNO = 0x00050000
SECCOMP_RET_USER_NOTIF = 0x7FC00000
SECCOMP_RET_ALLOW = 0x7FFF0000
SECCOMP_DATA_NR_OFFSET = 0
SECCOMP_DATA_ARCH_OFFSET = 4
SECCOMP_DATA_ARGS_OFFSET = 16
SECCOMP_DATA_ARG_SIZE = 8

# asm/unistd.h
X32_SYSCALL_BIT = 0x40000000

Rules = dict[str, bytes]
"""The instructions that decide a system call, by its name. Any other call is allowed."""


def _statement(code: int, value: int) -> bytes:
    """Return one instruction that does not jump."""
    return SOCK_FILTER.pack(code, 0, 0, value)


def _load(offset: int) -> bytes:
    """Return the instruction that loads a word of the system call's struct seccomp_data."""
    return _statement(BPF_LD | BPF_W | BPF_ABS, offset)


def _return(action: int) -> bytes:
    return _statement(BPF_RET | BPF_K, action)


def _if(comparison: int, value: int, body: bytes) -> bytes:
    """Return instructions that skip `body` unless the loaded word compares so with `value`."""
    length = len(body) // SOCK_FILTER.size
    return SOCK_FILTER.pack(BPF_JMP | comparison | BPF_K, 0, length, value) + body


def fail_with(error: int) -> bytes:
    """Return the instruction that ends a call with this errno."""
    return _return(SECCOMP_RET_ERRNO | error)


ALLOW = _return(SECCOMP_RET_ALLOW)
ASK_SUPERVISOR = _return(SECCOMP_RET_USER_NOTIF)
NO_SUCH_CALL = fail_with(errno.ENOSYS)


def by_argument(
    index: int, cases: dict[int, bytes], otherwise: bytes, mask: int = 0xFFFFFFFF
) -> bytes:
    """Return instructions that choose a case by the masked bits of one argument."""
    instructions = _load(SECCOMP_DATA_ARGS_OFFSET + index * SECCOMP_DATA_ARG_SIZE)
    instructions += _statement(BPF_ALU | BPF_AND | BPF_K, mask)
    for value, body in cases.items():
        instructions += _if(BPF_JEQ, value, body)
    return instructions + otherwise


def _program(rules: Rules) -> bytes:
    """Return the whole filter, which refuses the calls of any other architecture."""
    decision = _load(SECCOMP_DATA_NR_OFFSET)
    # x32 has the same calls under other numbers.
    decision += _if(BPF_JGE, X32_SYSCALL_BIT, NO_SUCH_CALL)
    for name, body in rules.items():
        if name in kernel.SYSCALLS:
            decision += _if(BPF_JEQ, kernel.SYSCALLS[name], body)
    decision += ALLOW
    architecture = kernel.AUDIT_ARCH[kernel.MACHINE]
    return _load(SECCOMP_DATA_ARCH_OFFSET) + _if(BPF_JEQ, architecture, decision) + NO_SUCH_CALL


def install(rules: Rules, *, uninterrupted: bool = False) -> int | None:
    """Filter the calls of this process and its children, for good.

    If a rule asks the supervisor, this returns the file descriptor that it must listen on. With
    `uninterrupted`, which needs Linux 5.19, no signal ends a call that it has begun to answer.
    """
    instructions = _program(rules)
    buffer = ctypes.create_string_buffer(instructions)
    program = SOCK_FPROG.pack(len(instructions) // SOCK_FILTER.size, ctypes.addressof(buffer))
    is_supervised = ASK_SUPERVISOR in rules.values()
    flags = SECCOMP_FILTER_FLAG_NEW_LISTENER if is_supervised else 0
    if uninterrupted:
        flags |= SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
    listener = kernel.syscall("seccomp", SECCOMP_SET_MODE_FILTER, flags, program)
    return listener if is_supervised else None
