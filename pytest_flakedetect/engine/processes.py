"""What the system tells of other processes. Only Linux does; elsewhere none is found."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import sys
from collections.abc import Iterator

# Linux has ignored this limit, on file locks, since 2.4. Every descendant inherits its value,
# even one that starts a session of its own or clears its environment, so it serves as a mark.
_UNUSED_LIMIT = 10
_FUTEX_NUMBERS = {"x86_64": 202, "aarch64": 98}


def _running() -> list[int]:
    with contextlib.suppress(OSError):
        return [int(name) for name in os.listdir("/proc") if name.isdecimal()]
    return []


def _read(pid: int, name: str) -> str:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/{name}", "rb") as file:
        return os.fsdecode(file.read())
    return ""


def _parent_of(pid: int) -> int | None:
    fields = _read(pid, "stat").rpartition(") ")[2].split()
    return int(fields[1]) if fields else None


def arguments_of(pid: int) -> list[str]:
    return _read(pid, "cmdline").split("\0")


def variables_of(pid: int) -> dict[str, str]:
    """The environment that it was started with."""
    pairs = (entry.partition("=") for entry in _read(pid, "environ").split("\0"))
    return {name: value for name, _, value in pairs if name}


def lineage(pid: int) -> Iterator[int]:
    """The process, its parent, and so on."""
    while (parent := _parent_of(pid)) is not None:
        yield pid
        pid = parent


def ancestors() -> Iterator[int]:
    """The processes that started this one, nearest first."""
    return lineage(os.getppid())


def children(parent: int) -> set[int]:
    return {pid for pid in _running() if _parent_of(pid) == parent}


def is_deadlocked(pid: int) -> bool:
    """Each of its threads waits for another with no timeout, and no alarm or child can end that."""
    if sys.platform != "linux":
        return False
    # `futex` is told to wait (0 or 9) for a thread of the same process (0x80), with no timeout.
    endless_wait = rf"{_FUTEX_NUMBERS.get(os.uname().machine)} \S+ 0x1?8[09] \S+ 0x0 "
    threads = _waits_of(pid)
    if not threads or not all(re.match(endless_wait, call) for call, _ in threads):
        return False
    caught = re.search(r"^SigCgt:\s*(\w+)", _read(pid, "status"), re.MULTILINE)
    may_be_signalled = not caught or int(caught[1], 16) >> (signal.SIGALRM - 1) & 1 or children(pid)
    # Threads are read one by one, so a second look must show that none has run meanwhile.
    return not may_be_signalled and threads == _waits_of(pid)


def _waits_of(pid: int) -> list[tuple[str, str]]:
    """Each thread's system call, and its figures, which change whenever it runs."""
    with contextlib.suppress(OSError):
        folders = [f"task/{thread}" for thread in os.listdir(f"/proc/{pid}/task")]
        return [(_read(pid, f"{f}/syscall"), _read(pid, f"{f}/schedstat")) for f in folders]
    return []


def mark(pid: int, number: int) -> None:
    """Give a process that has just started, and all that it starts, this number."""
    if sys.platform == "linux":
        import resource

        with contextlib.suppress(OSError, ValueError):
            resource.prlimit(pid, _UNUSED_LIMIT, (number, resource.RLIM_INFINITY))


def marked(number: int) -> list[int]:
    line = re.compile(rf"^Max file locks +{number} ", re.MULTILINE)
    return [pid for pid in _running() if line.search(_read(pid, "limits"))]
