"""Have Linux pause each system call that may change something, until another process answers.

The filter needs no privileges, cannot be lifted, and binds C code and child processes too.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import os
import re
import struct
import sys
from collections.abc import Iterator
from typing import NamedTuple

from pytest_flakedetect.engine.guard.rules import WRITING_FLAGS

assert sys.platform == "linux"  # type checkers skip the rest elsewhere

# Each machine's mark in the filter, and its column in the table below.
_MACHINES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}
# fmt: off
_NUMBERS: dict[str, tuple[int, int | None]] = {
    "open": (2, None), "creat": (85, None), "openat": (257, 56), "truncate": (76, 45),
    "rename": (82, None), "renameat": (264, 38), "renameat2": (316, 276),
    "mkdir": (83, None), "mkdirat": (258, 34), "mknod": (133, None), "mknodat": (259, 33),
    "link": (86, None), "linkat": (265, 37), "symlink": (88, None), "symlinkat": (266, 36),
    "rmdir": (84, None), "unlink": (87, None), "unlinkat": (263, 35),
    "chmod": (90, None), "fchmod": (91, 52), "fchmodat": (268, 53), "fchmodat2": (452, 452),
    "chown": (92, None), "fchown": (93, 55), "lchown": (94, None), "fchownat": (260, 54),
    "utime": (132, None), "utimes": (235, None), "futimesat": (261, None), "utimensat": (280, 88),
    "setxattr": (188, 5), "lsetxattr": (189, 6), "fsetxattr": (190, 7),
    "removexattr": (197, 14), "lremovexattr": (198, 15), "fremovexattr": (199, 16),
    "connect": (42, 203), "sendto": (44, 206), "bind": (49, 200), "kill": (62, 129),
}
# fmt: on
_SECCOMP = (317, 277)
# These pause only if the argument at that place has one of those bits: a write, an address.
_ONLY_IF = {"open": (1, WRITING_FLAGS), "openat": (2, WRITING_FLAGS), "sendto": (5, 0xFFFFFFFF)}
# io_uring_setup, openat2, setxattrat and removexattrat would get round the calls above. Programs
# fall back on those where the kernel lacks the newer ones, so we say that it does.
_ABSENT = (425, 437, 463, 466)
_OTHER_CONVENTIONS = 0x40000000

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_ALLOW, _PAUSE, _UNKNOWN_CALL = 0x7FFF0000, 0x7FC00000, 0x00050000 | errno.ENOSYS
_SET_FILTER, _NEW_LISTENER, _GO_ON = 1, 8, 1
_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_REQUEST, _ANSWER = struct.Struct("=QIIiIQ6Q"), struct.Struct("=QqiI")
_DIE_WITH_PARENT, _ADOPT_ORPHANS, _NO_NEW_PRIVILEGES = 1, 36, 38

_libc = ctypes.CDLL(None, use_errno=True)
_MACHINE = _MACHINES.get(os.uname().machine)
_NAMES = {numbers[_MACHINE[1]]: name for name, numbers in _NUMBERS.items() if _MACHINE}


class Call(NamedTuple):
    id: int
    thread: int
    name: str
    args: tuple[int, ...]


class _Program(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("steps", ctypes.c_char_p))


def is_available() -> bool:
    """Letting a paused call go on needs Linux 5.5."""
    release = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    return _MACHINE is not None and release >= (5, 5) and ctypes.sizeof(ctypes.c_void_p) == 8


def _steps(mark: int) -> Iterator[tuple[int, int, int, int]]:
    """Each is an operation, how many steps to skip if it holds and if not, and its operand."""
    yield from ((_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, mark), (_RETURN, 0, 0, _UNKNOWN_CALL))
    yield (_LOAD, 0, 0, 0)
    yield from ((_IF_AT_LEAST, 0, 1, _OTHER_CONVENTIONS), (_RETURN, 0, 0, _UNKNOWN_CALL))
    for absent in _ABSENT:
        yield from ((_IF_EQUAL, 0, 1, absent), (_RETURN, 0, 0, _UNKNOWN_CALL))
    for number, name in _NAMES.items():
        if number is None:
            continue
        if name in _ONLY_IF:
            place, bits = _ONLY_IF[name]
            yield from ((_IF_EQUAL, 0, 4, number), (_LOAD, 0, 0, 16 + 8 * place))
            yield from ((_IF_ANY_BIT, 0, 1, bits), (_RETURN, 0, 0, _PAUSE), (_RETURN, 0, 0, _ALLOW))
        else:
            yield from ((_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, _PAUSE))
    yield (_RETURN, 0, 0, _ALLOW)


def _set(option: int, value: int) -> None:
    _libc.prctl(*map(ctypes.c_ulong, (option, value, 0, 0, 0)))


def install() -> int | None:
    """Gives the descriptor on which the paused calls arrive, or None if a sandbox forbids it."""
    assert _MACHINE is not None
    mark, column = _MACHINE
    steps = [struct.pack("=HBBI", *step) for step in _steps(mark)]
    program = _Program(len(steps), b"".join(steps))
    _set(_NO_NEW_PRIVILEGES, 1)
    numbers = map(ctypes.c_long, (_SECCOMP[column], _SET_FILTER, _NEW_LISTENER))
    listener: int = _libc.syscall(*numbers, ctypes.byref(program))
    return listener if listener >= 0 else None


def adopt_orphans() -> None:
    _set(_ADOPT_ORPHANS, 1)


def end_with_parent(signal: int) -> None:
    _set(_DIE_WITH_PARENT, signal)


def paused_calls(listener: int) -> Iterator[Call]:
    while True:
        request = bytearray(_REQUEST.size)
        try:
            fcntl.ioctl(listener, _RECEIVE, request)
        except (FileNotFoundError, InterruptedError):  # the caller was interrupted, or has ended
            continue
        number, thread, _, call, _, _, *args = _REQUEST.unpack(request)
        yield Call(number, thread, _NAMES[call], tuple(args))


def answer(listener: int, call: Call, error: int) -> None:
    """Fail the call with this error number, or with 0 let it go on."""
    with contextlib.suppress(FileNotFoundError):  # the caller was interrupted, or has ended
        fcntl.ioctl(listener, _SEND, _ANSWER.pack(call.id, 0, -error, 0 if error else _GO_ON))
